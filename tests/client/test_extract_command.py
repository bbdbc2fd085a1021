import json
import os
import signal
import subprocess

import h5py
import numpy as np
import pytest
from PIL import Image

import howdeep
from benchmarks.harness.holding import Hold, howdeep_after
from benchmarks.harness.photos import write_photos
from benchmarks.harness.processes import howdeep as command
from benchmarks.memory import peak_megabytes
from howdeep_extractor.engines.devices import find_device
from howdeep_extractor.engines.fused_engine import FusedEngine
from howdeep_proto.errors import InputError
from howdeep_proto.images.folders import scan_folder
from tests.extractor.pictures import write_pictures

NAMES = [
    "a.1.jpg",
    "a.2.jpg",
    "cats/IMG.PNG",
    "cats/é [red]=1.png",
    "dogs/IMG.PNG",
    "img10.png",
    "img2.png",
]


@pytest.fixture
def folder(tmp_path):
    return write_pictures(tmp_path / "images", NAMES)


def test_each_row_belongs_to_its_name_in_both_formats(folder, tmp_path):
    for other in ("Thumbs.db", "cats/._IMG.PNG", ".DS_Store"):
        (folder / other).write_bytes(b"junk")
    options = ["--model", "vgg16", "--layers", "conv1_2,conv1_1", "--units", 50, "--seed", 3]
    done = command("extract", folder, *options, "--out", tmp_path / "f.npz")
    assert "Passed over 3" in done.stderr and "Thumbs.db" in done.stderr
    assert "timm/vgg16.tv_in1k, trained on ImageNet-1k" in done.stderr
    assert "Sampled 50 units each from 2 of 2 layers" in done.stderr
    assert "7 cached" in command("extract", folder, *options, "--out", tmp_path / "f.h5").stderr
    npz, h5 = np.load(tmp_path / "f.npz"), h5py.File(tmp_path / "f.h5")
    assert list(npz["images"]) == list(h5["images"].asstr()) == NAMES
    for row, name in enumerate(NAMES):
        alone = howdeep.extract(folder / name, "vgg16", "conv1_2", units=50, seed=3)["conv1_2"]
        assert np.array_equal(npz["conv1_2"][[row]], alone)
        assert np.array_equal(h5["conv1_2"][[row]], alone)
    about = json.loads(npz.zip.comment)
    assert about == json.loads(h5.attrs["howdeep"]) and about["settings"]["seed"] == 3
    assert about["provenance"]["weights_sha256"].startswith("57b026918159a6bf")


@pytest.mark.parametrize(
    ("options", "env", "message"),
    [
        (["--model", "pixels"], {}, "'zebra.jpg'"),
        (["--model", "vgg16", "--layers", "conv9"], {}, "howdeep layers vgg16"),
        (["--model", "pixels", "--units", "0"], {}, "--units: give 1 to"),
        (["--model", "pixels"], {"HOWDEEP_DEVICE": "cuda:99"}, "'cuda:99' is absent"),
        (["--model", "pixels"], {"HOWDEEP_DEVICE": "tpu"}, "HOWDEEP_DEVICE: give auto"),
        (["--model", "vgg19"], {"HF_HUB_OFFLINE": "1", "HF_HUB_CACHE": "none"}, "Can't download"),
    ],
)
def test_bad_input_gives_one_line_and_leaves_the_old_output(
    options, env, message, folder, tmp_path
):
    (folder / "zebra.jpg").write_bytes(b"junk")
    out = tmp_path / "out" / "f.npz"
    out.parent.mkdir()
    out.write_text("earlier")
    done = command("extract", folder, *options, "--out", out, env=env, check=False, cwd=tmp_path)
    last = done.stderr.splitlines()[-1]
    assert done.returncode and last.startswith("howdeep: ") and message in last
    assert "Traceback" not in done.stderr
    assert list(out.parent.iterdir()) == [out] and out.read_text() == "earlier"


def test_skip_bad_lists_what_it_left_out(folder, tmp_path):
    (folder / "b.jpg").write_bytes(b"junk")
    (folder / "c.jpg").symlink_to("nowhere")
    command("extract", folder, "--model", "pixels", "--skip-bad", "--out", tmp_path / "f.npz")
    npz = np.load(tmp_path / "f.npz")
    assert list(npz["images"]) == NAMES and list(npz["failed_images"]) == ["b.jpg", "c.jpg"]
    assert npz["pixels"].shape == (7, 4096)


def test_a_value_that_is_not_finite_is_never_returned_or_cached(folder, monkeypatch):
    run = FusedEngine.run
    with monkeypatch.context() as patch:
        patch.setattr(FusedEngine, "run", lambda *given: [rows + np.inf for rows in run(*given)])
        with pytest.raises(InputError, match=r"The image '.+' overflows the network"):
            howdeep.extract(folder, "untrained:alexnet:7", "conv1")
    assert np.isfinite(howdeep.extract(folder, "untrained:alexnet:7", "conv1")["conv1"]).all()


def test_links_are_followed_but_not_round_a_loop_and_odd_names_survive(folder):
    (folder / "cats" / "loop").symlink_to(folder)
    (folder / "wolves").symlink_to(folder / "dogs")
    (folder / os.fsdecode(b"caf\xe9.png")).write_bytes(b"")
    found = scan_folder(folder)
    assert {image.name for image in found.images} == {*NAMES, "wolves/IMG.PNG", "caf\\xe9.png"}
    assert found.passed_over == ["cats/loop"]


@pytest.mark.parametrize("how", [signal.SIGTERM, signal.SIGKILL])
def test_an_interrupted_run_resumes_with_no_cache(how, tmp_path, monkeypatch):
    monkeypatch.setenv("HOWDEEP_CACHE_GB", "0")
    images = write_pictures(tmp_path / "images", ["a.png"])
    for number in range(1500):
        os.link(images / "a.png", images / f"{number}.png")
    out = tmp_path / "out" / "f.npz"
    arguments = ["extract", images, "--model", "pixels", "--units", "9", "--out", out]
    # The layout and two batches are in the journal, and a third is in the draft alone.
    noting = Hold("howdeep.resuming:PartialOutput._note", tmp_path, calls=3)
    held = [*howdeep_after(noting.script), *arguments]
    process = subprocess.Popen(held, stderr=subprocess.PIPE, text=True)
    noting.wait_for(process)
    process.send_signal(how)
    said = process.communicate()[1]
    assert how == signal.SIGKILL or (process.returncode == 143 and "A rerun goes on" in said)
    assert "Traceback" not in said and list(out.parent.iterdir()) == [
        out.with_name("f.npz.partial")
    ]
    assert "Resuming after" in command(*arguments).stderr
    assert list(out.parent.iterdir()) == [out]
    rows = howdeep.Features.load(out)["pixels"]
    assert len(rows) == 1501 and rows.any() and (rows == rows[0]).all()


def test_memory_does_not_grow_with_the_images(tmp_path):
    few, many = (
        peak_megabytes(write_photos(tmp_path / str(n), n), "pixels", "pixels") for n in (400, 4000)
    )
    assert many < 1.2 * few


def test_listing_and_preview(folder, tmp_path):
    assert "alexnet" in command("models").stdout
    assert "conv5_2 512 x 14 x 14 100,352 0.80" in " ".join(
        command("layers", "vgg16").stdout.split()
    )
    command("preview", folder, "--grey", "--out", tmp_path / "out")
    seen = np.asarray(Image.open(tmp_path / "out" / "seen" / "a.1.jpg.png"))
    assert seen.shape == (224, 224, 3) and (seen[..., 0] == seen[..., 2]).all()
    assert "holds other files" in command("preview", folder, "--out", folder, check=False).stderr


def test_redirected_output_on_windows_takes_any_name(folder, tmp_path):
    """Simulated by the encoding that it has there."""
    arguments = "extract", folder, "--model", "pixels", "--out", tmp_path / "猫.npz"
    assert "\\u732b.npz" in command(*arguments, env={"PYTHONIOENCODING": "cp1252"}).stdout


def test_the_device_is_found_by_itself():
    import torch

    gpu = (
        "cuda"
        if torch.cuda.is_available()
        else "mps"
        if torch.backends.mps.is_available()
        else None
    )
    assert find_device("auto") == (gpu or "cpu")
