"""What a person sees, on an emulated terminal."""

import io
import re
from pathlib import Path

import pyte
import pytest
from rich.console import Console

import howdeep
from howdeep.cli import COMMANDS, app
from howdeep.commands import terminal
from howdeep.commands.analyze import print_analysis
from howdeep_proto.progress import log

VERSION_1 = Path(__file__).parents[1] / "analysis" / "report" / "version_1"


class Terminal:
    def __init__(self):
        self.seconds, self._written = 0, io.StringIO()
        self.console = Console(
            file=self._written,
            width=80,
            force_terminal=True,
            highlight=False,
            color_system="standard",
            get_time=lambda: self.seconds,
            _environ={},
        )

    def lines(self):
        self.screen = pyte.Screen(80, 200)
        pyte.Stream(self.screen).feed(self._written.getvalue().replace("\n", "\r\n"))
        return [line.rstrip() for line in self.screen.display if line.strip()]


@pytest.fixture
def seen(monkeypatch):
    seen = Terminal()
    monkeypatch.setattr(terminal, "stderr", seen.console)
    monkeypatch.setattr(terminal, "stdout", seen.console)
    return seen


@pytest.mark.parametrize("command", COMMANDS)
def test_help_shows_defaults_as_they_are_typed(command):
    console = Console(file=io.StringIO(), width=400)
    app.help_print([command], console=console)
    defaults = re.findall(r"\[default: (.*?)\]", console.file.getvalue())
    assert not [it for it in defaults if re.search(r"""[('" ]|True|False|None""", it)]
    expected = {"analyze": "vgg16", "extract": "vgg16", "experiment": "1100,1600"}
    assert command not in expected or expected[command] in defaults


def test_extract_needs_no_model():
    _, arguments, _ = app.parse_args(["extract", "a", "--out", "a.npz", "--layers", "fc7"])
    assert (arguments.kwargs["out"], arguments.kwargs["flags"].model) == (Path("a.npz"), "vgg16")


def test_dir_lists_the_public_names():
    assert {"analyze", "extract", "wrap", "Features"} <= set(dir(howdeep))
    assert all(hasattr(howdeep, name) for name in dir(howdeep))


@pytest.mark.parametrize(
    ("seconds_a_step", "pace"), [(0.25, "4.0/s, 0:00:24 left"), (90, "90.0 s each, 2:24:00 left")]
)
def test_a_bar_shows_one_pace_and_goes_when_its_stage_ends(seen, seconds_a_step, pace):
    with terminal.show_progress() as progress:
        progress("Reading", 0, 1)
        progress("Reading", 1, 1)
        for done in range(5):
            seen.seconds += seconds_a_step
            progress("Readouts", done, 100)
        progress("Figures", 0, 7)  # A new bar redraws them all.
        log.info("Read 10 rows.")
        note, bar, *_ = seen.lines()
        assert note == "Read 10 rows." and bar.startswith("Readouts") and bar.endswith(pace)
    assert seen.lines() == ["Read 10 rows."]


def test_the_verdict_stands_out_at_the_end(seen, monkeypatch):
    monkeypatch.setattr("howdeep.commands.analyze.stdout", seen.console)
    analysis = howdeep.read_analysis(VERSION_1)
    print_analysis(analysis)
    lines = seen.lines()
    rows = [row for row in seen.screen.buffer.values() if row[0].bold]
    bold = ["".join(row[column].data for column in range(80)).rstrip() for row in rows]
    assert " ".join(bold).split() == analysis.verdict.split()
    assert [line for line in lines if not line.startswith("Report: ")][-1] == bold[-1]
    assert analysis.audit[0] not in lines
