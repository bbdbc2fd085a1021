import pytest

from benchmarks.harness.photographs import build, photographs


@pytest.fixture(scope="session")
def stimuli(tmp_path_factory):
    """Two sets of 8, 2 practice images and 42 for training. Tests must not change it."""
    root = tmp_path_factory.mktemp("stimuli")
    build(photographs(root / "photos", 30), root / "stimuli", sets=2)
    return root / "stimuli"


@pytest.fixture(scope="session")
def consent(tmp_path_factory):
    path = tmp_path_factory.mktemp("texts") / "consent.txt"
    path.write_text("Tübingen lab <img src=x onerror=alert(1)>\r\n\r\nYou may stop.", "utf-8-sig")
    return path
