"""Analyses of feature files, arrays and wrapped modules."""

from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest
import torch
from PIL import Image
from torchvision.transforms.functional import resize, to_tensor

import howdeep
from howdeep import Features, HowdeepError
from tests.analysis.studies import draw_classes, only_svg

QUICK = {"units": 300, "unit_samples": 2, "folds": 3, "c_folds": 2, "draws": 200}
MODEL = {"model": "untrained:test_vit", "size": 64}
LAYERS = "norm,blocks.0,embedding"


@pytest.fixture(scope="module")
def lab(tmp_path_factory):
    folder = tmp_path_factory.mktemp("lab")
    trials = draw_classes(folder / "images", {"animal": 20, "car": 20})
    draw_classes(folder / "train", {"animal": 12, "car": 12}, seed=1)
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("HOWDEEP_ENGINE", "torch")
        whole, train = (
            howdeep.extract(folder / name, **MODEL, layers=LAYERS, units="all")
            for name in ("images", "train")
        )
        yield SimpleNamespace(folder=folder, trials=trials, whole=whole, train=train)


def plain(features, rows=slice(None)):
    """As another program would give them."""
    layers = {name: features[name][rows] for name in ("blocks.0", "norm")}
    return Features(np.array(features.images)[rows], layers)


@pytest.mark.parametrize(
    ("ending", "units", "trained"),
    [("npz", 300, False), ("h5", "cls", True), ("mat", "mean", False)],
)
def test_whole_layers_give_the_analysis_of_the_images(ending, units, trained, lab, tmp_path):
    lab.whole.save(tmp_path / f"f.{ending}")
    options = QUICK | {"units": units}
    train = (lab.folder / "train", lab.train) if trained else (None, None)
    from_images = howdeep.analyze(
        lab.folder / "images", lab.trials, train=train[0], layers=LAYERS, **MODEL, **options
    )
    from_file = howdeep.analyze(tmp_path / f"f.{ending}", lab.trials, train=train[1], **options)
    assert list(from_file.layers["layer"]) == ["blocks.0", "norm", "embedding"]
    pd.testing.assert_frame_equal(from_file.scores, from_images.scores, atol=1e-3)
    pd.testing.assert_frame_equal(from_file.layers, from_images.layers, atol=0.01)
    assert "pixels" in from_images.results["models"]
    assert list(from_file.results["models"]) == [MODEL["model"]]


def test_class_tokens_leave_out_the_default_layers_that_have_none(lab):
    found = howdeep.analyze(lab.folder / "images", lab.trials, **MODEL, **QUICK | {"units": "cls"})
    assert list(found.layers["layer"]) == [*(f"blocks.{i}" for i in range(6)), "norm", "embedding"]
    assert found.layers["rho"].iloc[-1] == found.layers["rho"].iloc[-2]
    assert set(found.layers["units"]) == {64}


@only_svg()
def test_the_order_of_the_rows_changes_nothing_and_the_report_claims_no_more_than_is_known(
    lab, tmp_path
):
    in_order = howdeep.analyze(plain(lab.whole), lab.trials, **QUICK, out=tmp_path)
    shuffled = plain(lab.whole, np.random.default_rng(0).permutation(40))
    assert howdeep.analyze(shuffled, lab.trials, **QUICK).layers.equals(in_order.layers)
    assert list(in_order.layers["depth"]) == [0.5, 1]
    methods, page = ((tmp_path / name).read_text() for name in ("methods.md", "report.html"))
    assert "computed elsewhere (2 layers" in methods and "no record of how the images" in methods
    for claim in (
        "centre square",
        "weights with",
        "raw pixels",
        "What the network saw",
        "image/jpeg",
    ):
        assert claim not in methods and claim not in page


@only_svg()
def test_a_file_that_was_sampled_gives_one_sample_and_says_so(lab, tmp_path):
    sample = howdeep.extract(lab.folder / "images", **MODEL, layers="norm@4", units=300, grey=True)
    found = howdeep.analyze(sample, lab.trials, **QUICK, out=tmp_path)
    methods = (tmp_path / "methods.md").read_text()
    assert "one sample of 300 units from each larger layer (seed 4)" in methods
    assert "a new sample of units" not in methods and "All units" not in methods
    assert "centre square, turned grey" in methods and "64 × 64 pixels" in methods  # noqa: RUF001
    assert list(found.layers["layer"]) == ["norm"]


def test_equal_features_share_a_fold_or_leave_the_training_set(lab):
    stimuli, train = plain(lab.whole, np.arange(40)), plain(lab.train, np.arange(24))
    for values, others in zip(stimuli.layers.values(), train.layers.values(), strict=True):
        values[1] = values[0]
        others[3] = values[5] * np.float32(1 + 1e-6)  # As from another batch or device.
    [crossed] = howdeep.analyze(stimuli, lab.trials, **QUICK).results["models"].values()
    assert crossed["copies_sharing_a_fold"] == [stimuli.images[:2]]
    [trained] = (
        howdeep.analyze(stimuli, lab.trials, train=train, **QUICK).results["models"].values()
    )
    assert trained["copies_removed"] == [[train.images[3], stimuli.images[5]]]


def test_families_are_found_by_names_and_features():
    random, views = np.random.default_rng(0), ("left", "right", "top")
    names = [
        f"{it}/{it}{n}_{view}.png" for it in ("animal", "car") for n in range(8) for view in views
    ]
    values = random.normal(size=(16, 200)).repeat(3, axis=0) + random.normal(0, 0.5, (48, 200))
    scores = pd.DataFrame({"image": names, "score": random.random(48)})
    results = howdeep.analyze(Features(names, {"fc": values}), scores, **QUICK).results
    assert results["families_found_by"] == ["their names and features"]
    assert sorted(results["families"]) == [names[start : start + 3] for start in range(0, 48, 3)]


def test_other_numbers_under_the_same_names_are_fitted_anew(lab):
    first, swapped = (
        howdeep.analyze(Features(lab.whole.images, layers), lab.trials, **QUICK | {"units": "all"})
        for layers in (
            {"a": lab.whole["norm"], "b": lab.whole["blocks.0"]},
            {"b": lab.whole["norm"], "a": lab.whole["blocks.0"]},
        )
    )
    assert list(swapped.layers["layer"]) == ["b", "a"]
    assert first.layers["rho"].equals(swapped.layers["rho"]) and first.layers["rho"].is_unique


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"seed": 1}, r"their seed \(0 and 1\)"),
        ({"grey": True}, "their grey"),
        ({"size": 96}, r"their size \(64 and 96\)"),
        ({"model": "untrained:test_vit:1"}, "their weights"),
        ({"units": 200}, "the shape of 'norm'"),
        ({"layers": "blocks.0"}, "their layers"),
    ],
)
def test_training_features_must_be_of_the_same_units(change, message, lab):
    usual = MODEL | {"layers": "norm", "units": 300}
    stimuli = howdeep.extract(lab.folder / "images", **usual)
    train = howdeep.extract(lab.folder / "train", **usual | change)
    with pytest.raises(HowdeepError, match=message):
        howdeep.analyze(stimuli, lab.trials, train=train)


def test_what_features_cannot_do_is_refused(lab):
    features, names = plain(lab.whole), lab.whole.images
    broken = np.where(np.arange(40)[:, None] == 3, np.nan, lab.whole["norm"])
    for stimuli, options, message in [
        (features, {"grey": True}, "--grey needs images"),
        (features, {"model": "resnet18"}, "--model needs images"),
        (features, {"untrained": True}, "--untrained needs images"),
        (features, {"units": "mean"}, "needs whole layers"),
        (features, {"layers": "nrom"}, "Did you mean 'norm'"),
        (features, {"train": lab.folder / "train"}, "both as images, or both as features"),
        (Features(names, {"fc": broken}), {}, f"not a number for '{names[3]}'"),
        (Features(names[:1] * 40, features.layers), {}, "more than once"),
        (Features(names, {"fc@1": broken, "fc@2": broken}), {}, "several samples"),
        (lab.whole["norm"], {}, "howdeep.Features"),
    ]:
        with pytest.raises(HowdeepError, match=message):
            howdeep.analyze(stimuli, lab.trials, **options)


@only_svg()
def test_a_wrapped_module_and_images_in_memory_beside_a_named_model(lab, tmp_path):
    torch.manual_seed(0)
    step = torch.nn.Conv2d(3, 3, 3)
    module = torch.nn.Sequential(step, torch.nn.Tanh(), step)
    model = howdeep.wrap(module, ["0"], lambda it: resize(to_tensor(it), [16, 16]), name="mine")
    images = {
        name: np.asarray(Image.open(lab.folder / "images" / name)) for name in lab.whole.images
    }
    both = howdeep.analyze(images, lab.trials, model=[model, "pixels"], **QUICK, out=tmp_path)
    assert list(both.layers["layer"]) == ["0:1", "0:2", "pixels"]
    alone = howdeep.analyze(howdeep.extract(images, model, units="all"), lab.trials, **QUICK)
    assert np.allclose(alone.layers["rho"], both.layers["rho"][:2])
    assert "input size, except for mine" in (tmp_path / "methods.md").read_text()
    for options, message in [
        ({"server": "unused"}, "can't go to a"),
        ({"untrained": True}, "wrap an"),
    ]:
        with pytest.raises(HowdeepError, match=message):
            howdeep.analyze(images, lab.trials, model=model, **options)
