import pytest

from howdeep import HowdeepError, analyze
from tests.analysis.studies import QUICK, draw_classes


def test_an_image_that_changes_during_the_search_for_copies_spoils_no_later_run(
    tmp_path, monkeypatch
):
    monkeypatch.setenv("HOWDEEP_HOME", str(tmp_path / "home"))
    trials = draw_classes(tmp_path / "images", {"animal": 12, "car": 12}, seed=3)
    changing, other = sorted((tmp_path / "images" / "animal").iterdir())[:2]
    original = changing.read_bytes()

    def overwrite(stage, done, total):
        if stage == "Looking for copies":
            changing.write_bytes(other.read_bytes())

    with pytest.raises(HowdeepError, match="changed meanwhile"):
        analyze(tmp_path / "images", trials, progress=overwrite, **QUICK)
    changing.write_bytes(original)
    later = analyze(tmp_path / "images", trials, **QUICK)
    monkeypatch.setenv("HOWDEEP_HOME", str(tmp_path / "untouched"))
    assert later.results == analyze(tmp_path / "images", trials, **QUICK).results
