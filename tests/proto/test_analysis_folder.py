import json
import shutil
from pathlib import Path

import pytest

from howdeep_proto.analysis_folder import figure_name, new_analysis_folder, read_results
from howdeep_proto.errors import ConflictError

STORED = Path(__file__).parents[1] / "analysis" / "report" / "version_1"
MINE = {"notes.txt", "figures/mine.svg", "figures/drafts/accuracy.svg"}


def write(folder, names):
    for name in names:
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(folder.name)


def files(folder):
    return {path.relative_to(folder).as_posix() for path in folder.rglob("*") if path.is_file()}


@pytest.fixture
def earlier(tmp_path):
    out = shutil.copytree(STORED, tmp_path / "earlier")
    model = next(iter(read_results(out)["models"]))
    figures = [
        "figures/accuracy.svg",
        "figures/rt.png",
        f"figures/{figure_name('scores', model)}.pdf",
    ]
    write(out, ["report.html", "methods.md", *figures, *MINE])
    return out


@pytest.mark.parametrize("drawn", [set(), {"report.html", "methods.md", "figures/accuracy.svg"}])
def test_nothing_that_was_drawn_earlier_stays_beside_new_results(earlier, drawn):
    with new_analysis_folder(earlier) as draft:
        write(draft, files(STORED) | drawn)
    assert files(earlier) == files(STORED) | drawn | MINE
    assert {name for name in files(earlier) if (earlier / name).read_text() == "earlier"} == MINE


def test_a_failure_leaves_the_earlier_analysis_whole(earlier):
    before = files(earlier)
    with pytest.raises(KeyboardInterrupt), new_analysis_folder(earlier):
        raise KeyboardInterrupt
    assert files(earlier) == before


def test_a_report_is_not_drawn_over_results_that_came_meanwhile(earlier):
    with pytest.raises(ConflictError, match="Another run"), new_analysis_folder(earlier) as draft:
        write(draft, ["report.html"])
        (earlier / "results.json").write_text(json.dumps(read_results(earlier) | {"notes": ["!"]}))
    assert (earlier / "report.html").read_text() == "earlier"


def test_any_model_can_name_its_figures(tmp_path):
    for model in ("猫" * 200, "猫" * 199 + "犬"):
        (tmp_path / f"{figure_name('confusions', model)}.svg").touch(exist_ok=False)
