import json
import zipfile
from pathlib import Path

import h5py
import numpy as np
import pytest
import scipy.io
import torch

import howdeep
from howdeep import Features, HowdeepError
from tests.extractor.pictures import picture

NAMES = ["animal/é 1.png", "animal/b.png", "car/c.png"]
RANDOM = np.random.default_rng(0)
LAYERS = {"layer9": RANDOM.random((3, 4, 5, 6)), "layer10": RANDOM.random((3, 200))}


@pytest.fixture(scope="module")
def extracted():
    images = {name: picture(seed) for seed, name in enumerate(NAMES)}
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("HOWDEEP_ENGINE", "torch")
        return [
            howdeep.extract(images, "untrained:test_resnet", "global_pool,layer4.0@3", units=units)
            for units in (100, "all")
        ]


@pytest.mark.parametrize("ending", ["npz", "h5", "mat"])
def test_a_file_gives_back_all_that_was_extracted(ending, extracted, tmp_path):
    sample, _ = extracted
    sample.save(tmp_path / f"f.{ending}")
    loaded = Features.load(tmp_path / f"f.{ending}")
    assert (loaded.images, list(loaded), loaded.header) == (NAMES, list(sample), sample.header)
    assert all(np.array_equal(loaded[layer], sample[layer]) for layer in sample)
    assert [path.name for path in tmp_path.iterdir()] == [f"f.{ending}"]


def test_other_programs_find_each_unit_in_its_layer(extracted, tmp_path):
    sample, whole = extracted
    for ending in ("npz", "h5", "mat"):
        sample.save(tmp_path / f"f.{ending}")
    mat, name = scipy.io.loadmat(tmp_path / "f.mat", simplify_cells=True), "layer4.0@3"
    assert list(mat["images"]) == NAMES and json.loads(mat["howdeep"])["format_version"] == 2
    with np.load(tmp_path / "f.npz") as npz, h5py.File(tmp_path / "f.h5") as h5:
        found = [(it[name], it[f"shapes/{name}"], it[f"indices/{name}"]) for it in (npz, h5)]
        found.append((mat["layer4_0_3"], mat["shapes"]["layer4_0_3"], mat["indices"]["layer4_0_3"]))
        for values, shape, indices in found:
            assert tuple(shape) == (96, 5, 5)
            assert np.array_equal(values, whole[name][:, np.asarray(indices)])
        assert "indices/global_pool" not in npz  # It was kept whole.


def write_h5(path, arrays, **options):
    with h5py.File(path, "w", **options) as file:
        file.update(arrays)


@pytest.mark.parametrize(
    ("name", "write"),
    [
        ("f.npz", lambda path: np.savez(path, images=NAMES, **LAYERS)),
        ("f.npz", lambda path: np.savez_compressed(path, **LAYERS, images=NAMES)),
        (
            "f.npz",
            lambda path: np.savez(
                path, images=NAMES, **{k: np.asfortranarray(v, ">f8") for k, v in LAYERS.items()}
            ),
        ),
        ("f.h5", lambda path: write_h5(path, {"images": NAMES} | LAYERS)),
        ("f.h5", lambda path: write_h5(path, {"images": NAMES} | LAYERS, track_order=True)),
        ("f.mat", lambda path: scipy.io.savemat(path, {"images": NAMES} | LAYERS)),
    ],
)
def test_files_from_elsewhere_keep_their_order_and_numbers(name, write, tmp_path):
    write(tmp_path / name)
    loaded = Features.load(tmp_path / name)
    assert (loaded.images, list(loaded), loaded.provenance) == (NAMES, list(LAYERS), None)
    assert all(np.array_equal(loaded[layer], LAYERS[layer]) for layer in LAYERS)
    assert loaded.shapes == {"layer9": (4, 5, 6), "layer10": (200,)}


@pytest.mark.parametrize("ending", ["npz", "h5"])
def test_format_version_1_opens(ending):
    loaded = Features.load(Path(__file__).with_name(f"version_1.{ending}"))
    assert (loaded.images, loaded["pixels"].shape) == (["animal/0.png", "car/1.png"], (2, 8))
    assert (loaded.provenance.model, loaded.header.settings.units) == ("pixels", 8)


def newer(path):
    np.savez(path, images=NAMES, **LAYERS)
    with zipfile.ZipFile(path, "a") as archive:
        archive.comment = b'{"format_version": 3}'


def cut_short(path):
    np.savez(path, images=NAMES, **LAYERS)
    path.write_bytes(path.read_bytes()[:-900])


@pytest.mark.parametrize(
    ("name", "write", "message"),
    [
        ("f.npz", newer, "newer howdeep"),
        ("f.npz", cut_short, "Can't read"),
        ("f.npz", lambda path: None, "There is no file"),
        ("f.npz", lambda path: np.savez(path, **LAYERS), "no array `images`"),
        ("f.npz", lambda path: np.savez(path, images=[1, 2, 3], **LAYERS), "is not text"),
        ("f.npz", lambda path: np.savez(path, images=np.array(NAMES, object)), "pickled"),
        ("f.mat", lambda path: path.write_text("text"), "Can't read"),
        ("f.h5", lambda path: write_h5(path, {"b": [[1]], "a": [[2]]}), "track_order=True"),
        ("f.h5", lambda path: write_h5(path, {"a": h5py.ExternalLink("g.h5", "a")}), "a link"),
        ("f.npy", lambda path: np.save(path, LAYERS["layer9"]), "End its name in"),
    ],
)
def test_a_file_that_is_no_good_says_why(name, write, message, tmp_path):
    write(tmp_path / name)
    with pytest.raises(HowdeepError, match=message):
        Features.load(tmp_path / name)


def test_tensors_and_paths_are_taken():
    tensor = torch.ones(1, 2, dtype=torch.bfloat16, requires_grad=True)
    features = Features([Path("animal", "a.png")], {"fc": tensor})
    assert features.images == ["animal/a.png"] and features["fc"].tolist() == [[1, 1]]


@pytest.mark.parametrize(
    ("images", "layers", "message"),
    [
        ("folder", LAYERS, "list of names"),
        ([1, 2, 3], LAYERS, "list of names"),
        (NAMES, LAYERS["layer9"], "dict of arrays"),
        (NAMES, {1: LAYERS["layer9"]}, "can't name a layer"),
        (NAMES, {"fc": LAYERS["layer10"].T}, "each of the 3 images, images first"),
        (NAMES, {"fc": [1, 2, 3]}, r"shape \(3,\)"),
        (NAMES, {"fc": [[1], [2, 3], []]}, "is no array"),
        (NAMES, {"fc": [["a"]] * 3}, "real numbers"),
    ],
)
def test_wrong_arrays_are_a_howdeep_error(images, layers, message):
    with pytest.raises(HowdeepError, match=message):
        Features(images, layers)
