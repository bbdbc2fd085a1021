"""The CUDA paths, and as much of their logic as a CPU can run."""

import numpy as np
import pytest
import torch

from howdeep_extractor.engines import torch_engine
from howdeep_extractor.engines.choice import open_engine
from howdeep_extractor.engines.exported_engine import ExportedEngine
from howdeep_extractor.engines.probes import probe_images, worst_error
from howdeep_extractor.models.catalogue import find_network
from howdeep_proto.contract.sampling import Tap
from howdeep_proto.errors import MissingDependencyError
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
    gpu = open_engine(network, Settings(engine=engine, precision=precision), "cuda", False)
    assert (gpu.name, gpu.device) == (engine, "cuda")
    for count in (1, 11):
        found = gpu.run(pixels[:count], taps)
        assert worst_error(found, [rows[:count] for rows in expected]) < tolerance


@pytest.mark.skipif(torch.cuda.is_available(), reason="needs a machine without a GPU")
@pytest.mark.filterwarnings("ignore:Specified provider")
def test_onnx_runtime_does_not_fall_back_to_the_cpu_quietly(home):
    with pytest.raises(MissingDependencyError, match="can't use cuda"):
        ExportedEngine(find_network("untrained:test_resnet", home), "cuda", 1e9)


@pytest.mark.parametrize(("tolerance", "precision"), [(5e-3, "float16"), (1e-5, "float32")])
def test_float16_is_chosen_only_when_it_is_close(tolerance, precision, home, monkeypatch):
    monkeypatch.setattr(torch_engine, "FLOAT16_TOLERANCE", tolerance)
    engine = torch_engine.TorchEngine(find_network("untrained:test_resnet", home), "cpu", "auto")
    engine.choose_precision()
    assert engine.precision == precision and bool(engine.note) == (precision == "float32")


def test_overflow_counts_as_an_infinite_error():
    assert worst_error([np.float32([1]), np.float32([np.nan])], [np.float32([1])] * 2) == np.inf
