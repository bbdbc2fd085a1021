"""Images from one source must not straddle folds, and unrelated ones must pass untouched."""

import re
import shlex
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from PIL import Image

from benchmarks.harness.simulated import write_images
from howdeep import analyze
from howdeep.demo.drawing import draw_stimuli
from howdeep_analysis.scoring.split import LabelledImages, split_images
from howdeep_proto.errors import InputError
from howdeep_proto.files.memo import Memo
from howdeep_proto.images.folders import ImageFile, scan_folder
from howdeep_proto.options.readout import ReadoutOptions
from howdeep_proto.progress import silent
from tests.analysis.studies import QUICK, only_svg

ANIMALS = ("animal", "target", "bear", "bird", "cat", "dog", "elephant")


def labelled(images):
    return LabelledImages(images, np.array([image.label in ANIMALS for image in images], int))


@pytest.fixture
def split(home):
    def run(images, training=None, **options):
        parts = labelled(images), training and labelled(training)
        return split_images(*parts, ReadoutOptions(**options), Memo(home / "readouts"), silent)

    return run


def renamed(images, name):
    return [ImageFile(f"{it.label}/{name(i)}.png", it.path) for i, it in enumerate(images)]


def straddling(groups, size):
    """How many families are cut, when each `size` images in a row are one."""
    return int((np.ptp(groups.reshape(-1, size), axis=1) > 0).sum())


def textures(side):
    rng, (y, x) = np.random.default_rng(0), np.indices((side, side))
    patterns = [np.sin(x / 2) > 0, np.sin((x + y) / 5) > 0, (x // 8 + y // 8) % 2 == 0]
    patterns += [np.hypot(x % 14 - 7, y % 14 - 7) < 4]
    colours = rng.integers(0, 230, (4, 2, 3), np.uint8)
    drawn = [Image.fromarray(pair[it * 1]) for it, pair in zip(patterns, colours, strict=True)]
    noise = (rng.integers(0, 256, (cells, cells, 3), np.uint8) for cells in (5, 12, 40, side))
    return drawn + [Image.fromarray(it).resize((side, side)) for it in noise]


@pytest.fixture(scope="module")
def textured(shared_data, tmp_path_factory):
    """Each silhouette filled with 8 textures, shape by shape."""
    folder, fills, images = tmp_path_factory.mktemp("textured"), textures(224), []
    for shape in scan_folder(shared_data / "silhouettes" / "images").images:
        with Image.open(shape.path) as picture:
            outside = picture.convert("L")
        (folder / shape.label).mkdir(exist_ok=True)
        for number, fill in enumerate(fills):
            name = f"{shape.label}/{shape.path.stem}_texture{number}.jpg"
            Image.composite(Image.new("RGB", fill.size, "white"), fill, outside).save(folder / name)
            images.append(ImageFile(name, folder / name))
    return images


@pytest.mark.parametrize("telling_names", [True, False])
def test_no_textured_silhouette_straddles_folds(textured, split, telling_names):
    numbers = np.random.default_rng(0).permutation(len(textured))
    found = split(textured if telling_names else renamed(textured, numbers.__getitem__))
    assert straddling(found.groups, 8) == 0
    assert 140 <= len(found.families) <= 160


def test_relatives_of_stimuli_leave_the_training_set(textured, split):
    training = [image for i, image in enumerate(textured) if i % 8]
    found = split(textured[::16], training)
    assert {image.name for image in training[:7]} <= dict(found.leakage.removed).keys()
    assert 80 * 7 <= len(found.leakage.removed) <= 95 * 7


def test_a_column_does_not_hide_relatives_in_the_training_set(textured, home):
    stimuli = replace(labelled(textured[::16]), sources=[str(number) for number in range(80)])
    training = labelled([image for i, image in enumerate(textured) if i % 8])
    found = split_images(stimuli, training, ReadoutOptions(), Memo(home / "readouts"), silent)
    assert len(found.leakage.removed) >= 80 * 7


def test_ordinary_photographs_silhouettes_and_drawings_pass_untouched(shared_data, split, tmp_path):
    draw_stimuli(tmp_path / "drawn", 100, seed=0)
    photographs = scan_folder(shared_data / "delorme2004" / "images").images
    silhouettes = scan_folder(shared_data / "silhouettes" / "images").images
    two_classes = [
        ImageFile(f"{'animal' if it.label in ANIMALS else 'other'}/{it.path.name}", it.path)
        for it in silhouettes
    ]
    names = [lambda i: f"IMG_{i:04}", lambda i: f"n0{i // 20}_{i % 20}", lambda i: f"{i} (1)"]
    sets = [photographs, silhouettes, two_classes, scan_folder(tmp_path / "drawn").images]
    for images in sets + [renamed(photographs, name) for name in names]:
        assert not split(images).families_found_by


@pytest.fixture
def unrelated(tmp_path):
    images = write_images(tmp_path / "images", 96, 0).images
    return sorted(images, key=lambda image: image.label)


def test_views_are_found_by_names_that_the_pictures_confirm(unrelated, split, tmp_path):
    views = []
    for number, source in enumerate(unrelated[::4]):
        tint = np.random.default_rng(number).uniform(0.2, 1, 3)
        with Image.open(source.path) as picture:
            tinted = Image.fromarray((np.asarray(picture) * tint).astype(np.uint8))
        for view in range(4):
            tinted.rotate(90 * view).save(path := tmp_path / f"{number}_{view}.png")
            views.append(ImageFile(f"{source.label}/{path.name}", path))
    found = split(views)
    assert straddling(found.groups, 4) == 0 and len(found.families) == 24


def test_names_alone_make_it_ask_and_its_advice_works(unrelated, split):
    images = renamed(unrelated, lambda i: f"obj{i // 4 % 12}_view{i % 4}")
    with pytest.raises(InputError, match="may come from one source") as stop:
        split(images)
    [pattern] = shlex.split(re.search(r"--group-pattern ('.+?')", str(stop.value))[1])
    found = split(images, group_pattern=pattern)
    assert straddling(found.groups, 4) == 0 and len(found.families) == 24
    assert not split(images, group_pattern="none").families


@pytest.mark.parametrize(
    ("pattern", "message"), [("(", "can't be used"), ("^(x)", "matches none"), ("(.)", "family")]
)
def test_a_bad_pattern_is_explained(unrelated, split, pattern, message):
    with pytest.raises(InputError, match=message):
        split(renamed(unrelated, lambda i: f"a{i}"), group_pattern=pattern)


@only_svg()
def test_a_column_gives_the_families_and_the_methods_say_so(study, tmp_path):
    trials = study.table.assign(scene=pd.factorize(study.table["image"])[0] // 2)
    analysis = analyze(study.images, trials, group_column="scene", out=tmp_path, **QUICK)
    assert len(analysis.results["families"]) == 30 and "30 families" in analysis.notes[0]
    assert "identified by the column scene" in (tmp_path / "methods.md").read_text()
