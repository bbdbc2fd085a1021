"""The CUDA paths. test_devices.py has as much of their logic as a CPU can run."""

import gc
import subprocess
import sys
from contextlib import contextmanager
from functools import partial

import numpy as np
import pytest
import torch

import howdeep
from benchmarks.harness.photos import write_photos
from howdeep_analysis.readout.layer_scores import Examples, train_and_score
from howdeep_extractor.engines.choice import open_engine
from howdeep_extractor.engines.exported_engine import ExportedEngine
from howdeep_extractor.engines.probes import probe_images, worst_error
from howdeep_extractor.models.catalogue import find_network
from howdeep_proto.contract.sampling import Tap
from howdeep_proto.errors import MissingDependencyError
from howdeep_proto.options.readout import ReadoutOptions
from howdeep_proto.settings import Settings

needs_gpu = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a CUDA GPU")


@needs_gpu
@pytest.mark.parametrize("model", ["untrained:vgg16", "untrained:resnet18"])
@pytest.mark.parametrize(
    ("engine", "precision", "tolerance"),
    [("torch", "float32", 1e-4), ("torch", "auto", 5e-3), ("onnx", "float32", 1e-4)],
)
def test_cuda_matches_the_cpu(model, engine, precision, tolerance, home):
    network = find_network(model, home)
    taps = [
        Tap.of(layer, units, 0) for layer in network.outline.defaults for units in (4096, "mean")
    ]
    pixels = probe_images(11, 224)
    expected = open_engine(network, Settings(), "cpu", False).run(pixels, taps)
    gpu = open_engine(
        network, Settings(engine=engine, precision=precision, device="cuda"), "cuda", False
    )
    assert (gpu.name, gpu.device) == (engine, "cuda:0")
    for count in (1, 11):
        found = gpu.run(pixels[:count], taps)
        assert worst_error(found, [rows[:count] for rows in expected]) < tolerance


@contextmanager
def only_gpu_bytes(count):
    gc.collect()
    torch.cuda.empty_cache()
    share = (torch.cuda.memory_reserved() + count) / torch.cuda.mem_get_info()[1]
    torch.cuda.set_per_process_memory_fraction(share)
    try:
        yield
    finally:
        torch.cuda.set_per_process_memory_fraction(1.0)


@needs_gpu
def test_a_nearly_full_gpu_gives_the_same_rows(tmp_path, monkeypatch):
    monkeypatch.setenv("HOWDEEP_CACHE_GB", "0")
    run = partial(howdeep.extract, write_photos(tmp_path, 64), "untrained:vgg16")
    expected = run()
    failures = torch.cuda.memory_stats()["num_ooms"]
    with only_gpu_bytes(6e8):
        found = run()
    assert torch.cuda.memory_stats()["num_ooms"] > failures
    assert worst_error([*found.layers.values()], [*expected.layers.values()]) < 5e-3


@needs_gpu
def test_a_readout_is_the_cpus_on_a_free_gpu_and_on_a_full_one(caplog):
    random, answers = np.random.default_rng(0), np.arange(6000) % 2
    features = (random.standard_normal((6000, 2048)) + 0.05 * answers[:, None]).astype("float32")

    def scores(device):
        images = Examples(features.copy(), answers, np.arange(6000))
        parts = images[500:], images[:500], ReadoutOptions(), np.random.RandomState(0)
        return train_and_score(*parts, device).scores

    expected = scores("cpu")
    np.testing.assert_allclose(scores("cuda"), expected, atol=2e-3)
    assert "out of memory" not in caplog.text
    with only_gpu_bytes(0):
        np.testing.assert_allclose(scores("cuda"), expected, atol=2e-3)


@needs_gpu
def test_a_dead_gpu_fails_ready(tmp_path):
    """In a process of its own, which reads out of bounds and so loses the GPU for good."""
    script = """if True:
        import contextlib, torch
        from starlette.testclient import TestClient
        from benchmarks.harness.photos import new_photos
        from howdeep_extractor.service.app import create_app
        from howdeep_proto.settings import Settings

        with TestClient(create_app(Settings()), "http://localhost") as client:
            for _ in range(2):
                form = {"model": "untrained:resnet18"}
                reply = client.post("/features", data=form, files={"images": new_photos(1)[0]})
                print(reply.status_code, client.get("/ready").status_code, flush=True)
                with contextlib.suppress(RuntimeError):
                    torch.ones(1).cuda()[torch.tensor([5]).cuda()].item()
    """
    done = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert done.stdout.split() == ["200", "200", "503", "503"], done.stderr


@pytest.mark.skipif(torch.cuda.is_available(), reason="needs a machine without a GPU")
@pytest.mark.filterwarnings("ignore:Specified provider")
def test_onnx_runtime_does_not_fall_back_to_the_cpu_quietly(home):
    with pytest.raises(MissingDependencyError, match="can't use cuda"):
        ExportedEngine(find_network("untrained:test_resnet", home), "cuda", 1e9)


def test_overflow_counts_as_an_infinite_error():
    assert worst_error([np.float32([1]), np.float32([np.nan])], [np.float32([1])] * 2) == np.inf
