import gc
import os
import sys
from pathlib import Path

import pytest
from hypothesis import HealthCheck, settings

from benchmarks.harness.processes import missing, redis_server

settings.register_profile(
    "seeded",
    derandomize=True,
    deadline=None,
    max_examples=50,
    database=None,
    suppress_health_check=[HealthCheck.too_slow],
)
settings.load_profile("seeded")


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    """A file's tests share fixtures, and so a worker. Some files share a costly one too."""
    joins = {"test_commands": "test_delorme", "test_figures": "test_page"}
    for item in items:
        item.add_marker(pytest.mark.xdist_group(joins.get(item.path.stem, item.path.stem)))


def pytest_collection_finish():
    """Each search for garbage among the imported libraries would stall the tests' own servers."""
    gc.freeze()


@pytest.hookimpl(tryfirst=True)
def pytest_runtest_setup():
    """A new module's weights come from torch's own generator, which starts anywhere."""
    if torch := sys.modules.get("torch"):
        torch.manual_seed(0)


@pytest.fixture(scope="session", autouse=True)
def home(tmp_path_factory):
    """One HOWDEEP_HOME for the run, so that graphs and features are made once."""
    with pytest.MonkeyPatch.context() as patch:
        for name in [name for name in os.environ if name.startswith("HOWDEEP_")]:
            patch.delenv(name)
        path = tmp_path_factory.mktemp("home")
        patch.setenv("HOWDEEP_HOME", str(path))
        yield path


@pytest.fixture(scope="session")
def shared_data():
    path = Path(__file__).parents[2] / "shared" / "data"
    if not path.is_dir():
        missing("other people's data in ../shared/data, which the project does not hold")
    return path


@pytest.fixture(scope="session")
def delorme(shared_data):
    return shared_data / "delorme2004"


@pytest.fixture
def redis():
    with redis_server() as server:
        yield server
