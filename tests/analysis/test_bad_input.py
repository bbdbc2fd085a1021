"""Bad input gets one line that names it, runs no network and leaves nothing behind."""

import shutil

import pytest

from benchmarks.harness.processes import howdeep
from howdeep import HowdeepError, analyze
from tests.analysis.studies import QUICK, contents, draw_classes, images_computed


@pytest.fixture
def trials(tmp_path, monkeypatch):
    """Nothing is cached, so a network that ran would be noticed."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("HOWDEEP_CACHE_GB", "0")
    return draw_classes(tmp_path / "images", {"animal": 12, "car": 12}, seed=3)


def refused(folder, trials, message, most_computed=0, **options):
    before, computed = (contents(folder), sorted(folder.iterdir())), images_computed()
    with pytest.raises(HowdeepError, match=message) as error:
        analyze("images", trials, **{"out": "out"} | options)
    assert "\n" not in str(error.value)
    assert (contents(folder), sorted(folder.iterdir())) == before
    assert images_computed() - computed <= most_computed


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"model": ["vgg16", "vgg61"]}, "'vgg61'"),
        ({"layers": "conv1_1,conv9"}, "'conv9'"),
        ({"model": "vgg16,pixels", "layers": "pixels,fc6,fc77"}, "'fc77'.*Did you mean 'fc7'"),
        ({"model": "vgg16,pixels", "layers": "fc7"}, "'pixels' has none of the layers"),
        ({"layers": "fc7@1"}, "--unit-samples"),
        ({"target": "bird"}, "'bird'"),
        ({"drop": "image=car/*"}, "only targets"),
        ({"fold": 3}, "fold"),
        ({"train": "nowhere"}, "'nowhere'"),
        ({"out": "images/results"}, "lies in the input 'images'"),
    ],
)
def test_bad_options(tmp_path, trials, options, message):
    refused(tmp_path, trials, message, **options)


def test_a_trial_that_names_a_missing_image(tmp_path, trials):
    (tmp_path / "images/car/5.png").unlink()
    refused(tmp_path, trials, "car/5.png")


def test_an_undecodable_image(tmp_path, trials):
    (tmp_path / "images/car/5.png").write_bytes(b"not a picture")
    refused(tmp_path, trials, "The image 'car/5.png' can't be decoded")


@pytest.mark.parametrize(
    ("classes", "message"),
    [
        ({"animals": 3, "car": 3}, "no sub-folder for the target class 'animal'"),
        ({"animal": 3}, "only targets"),
        ({"animal": 3, "car": 3, ".": 1}, "'0.png' have no class"),
    ],
)
def test_bad_training_folders(tmp_path, trials, classes, message):
    draw_classes(tmp_path / "train", classes)
    refused(tmp_path, trials, message, train="train")


@pytest.mark.parametrize("name", ["thesis.tex", "results.json"])
def test_a_folder_with_other_files_is_left_alone(tmp_path, trials, name):
    (tmp_path / "out").mkdir()
    (tmp_path / "out" / name).write_text("{}")
    refused(tmp_path, trials, "other files|not howdeep's")


def test_a_failure_at_the_very_end_keeps_the_earlier_analysis(tmp_path, trials, finished):
    def interrupt(stage, done, total):
        if stage == "Figures" and done:
            raise HowdeepError("interrupted")

    shutil.copytree(finished.folder, tmp_path / "out")
    refused(tmp_path, trials, "interrupted", most_computed=100, progress=interrupt, **QUICK)


def test_the_command_exits_with_one_line(study, tmp_path):
    arguments = study.images, study.trials, "--layers", "conv9", "--out", tmp_path / "out"
    done = howdeep("analyze", *arguments, check=False)
    assert (done.returncode, done.stdout) == (1, "")
    assert done.stderr.splitlines()[-1].startswith("howdeep: ")
    assert "Traceback" not in done.stderr
    assert not any(tmp_path.iterdir())
