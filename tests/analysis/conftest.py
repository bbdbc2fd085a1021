from types import SimpleNamespace

import pytest

import howdeep
from tests.analysis.studies import QUICK, draw_classes


@pytest.fixture(scope="session")
def study(tmp_path_factory):
    folder = tmp_path_factory.mktemp("study")
    table = draw_classes(folder / "images", {"animal": 30, "car": 18, "tree": 12})
    table.to_csv(folder / "trials.csv", index=False)
    return SimpleNamespace(images=folder / "images", trials=folder / "trials.csv", table=table)


@pytest.fixture(scope="session")
def finished(study, tmp_path_factory):
    """An analysis with its folder. Copy the folder before changing it."""
    out = tmp_path_factory.mktemp("finished") / "out"
    return howdeep.analyze(study.images, study.trials, out=out, **QUICK)
