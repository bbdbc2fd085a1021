from types import SimpleNamespace

import pytest

from benchmarks.harness.holding import Hold, prepared
from tests.analysis.studies import draw_classes


@pytest.fixture(scope="session")
def lab(tmp_path_factory):
    """A small drawn study."""
    folder = tmp_path_factory.mktemp("lab")
    table = draw_classes(folder / "images", {"animal": 20, "car": 20}, seed=5)
    table.to_csv(folder / "trials.csv", index=False)
    return SimpleNamespace(images=folder / "images", trials=folder / "trials.csv", table=table)


@pytest.fixture(scope="session")
def server(tmp_path_factory):
    """An analysis service with its own home and its own extractor."""
    home = tmp_path_factory.mktemp("server")
    ending = Hold("howdeep_analysis.pipeline.write_tables", tmp_path_factory.mktemp("hold"))
    with prepared("analysis", ending.script, HOWDEEP_HOME=home) as running:
        running.home, running.ending = home, ending
        yield running


@pytest.fixture
def held(server):
    """The server's jobs stop after their statistics, until `held.allow()`."""
    server.ending.allow(0)
    yield server.ending
    server.ending.allow()
