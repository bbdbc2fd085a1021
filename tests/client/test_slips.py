"""A newcomer's slips lose nothing and say what to do."""

import socket
import sqlite3
from pathlib import Path

import pytest

import howdeep
from benchmarks.harness.processes import howdeep as command
from howdeep_proto.options.trials import TrialOptions
from tests.extractor.pictures import write_pictures

REAL = "participant,image,correct\np1,0.png,1\n"


@pytest.fixture
def lab(tmp_path):
    write_pictures(tmp_path / "images", [f"{('animal', 'car')[i % 2]}/{i}.png" for i in range(12)])
    (tmp_path / "real.csv").write_text(REAL)
    study = sqlite3.connect(tmp_path / "study.sqlite")
    study.executescript(
        (Path(__file__).parents[1] / "experiment/session/version_1/study.sql").read_text()
    )
    study.close()
    return tmp_path


SIMULATE = "simulate images --model pixels --layer pixels --participants 2 --out"


@pytest.mark.parametrize("start", [SIMULATE, "experiment export study.sqlite --out"])
def test_only_its_own_earlier_table_is_replaced(start, lab):
    assert "holds other data" in command(*start.split(), "real.csv", cwd=lab, check=False).stderr
    assert (lab / "real.csv").read_text() == REAL
    for _ in range(2):
        command(*start.split(), "new.csv", cwd=lab)


@pytest.mark.parametrize(
    ("line", "advice"),
    [
        ("behavior study.sqlite", "howdeep experiment export"),
        ("behavior real.csv --max-rt 2", "looks like seconds"),
        ("behavior real.csv --min-accuracy 60", "--min-accuracy: "),
        ("analyze real.csv images --out out", "images first"),
        ("analyze images real.csv", "--out is needed"),
        ("extract images --model vgg16 --out f.npz --layers fc6 fc7", "Did not expect 'fc7'"),
        ("serve extractor --port {busy}", "another --port"),
        ("analyse", "analyze"),
    ],
)
def test_one_line_of_advice(line, advice, lab):
    with socket.create_server(("127.0.0.1", 0)) as busy:
        done = command(*line.format(busy=busy.getsockname()[1]).split(), cwd=lab, check=False)
    [message] = done.stderr.splitlines()
    assert done.returncode and advice in message


def test_python_takes_what_python_users_write(lab, monkeypatch):
    monkeypatch.setenv("HOME", str(lab))
    assert list(howdeep.extract("~/images", "pixels", units="ALL")) == ["pixels"]
    options = TrialOptions.checked(responses={"s": "animal"}, keep={"run": 1})
    assert (options.responses, options.keep) == (("s=animal",), ("run=1",))
    with pytest.raises(howdeep.HowdeepError, match="paths or a data frame"):
        howdeep.analyze(lab / "images", {"image": ["a.jpg"]})
