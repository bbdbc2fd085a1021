import dataclasses
import threading
from concurrent.futures import ThreadPoolExecutor
from itertools import pairwise

import numpy as np
import pytest
import timm
import torch
from PIL import Image

import howdeep
from howdeep.sources import open_source
from howdeep_extractor.engines import exporting
from howdeep_extractor.engines.exported_engine import ExportedEngine
from howdeep_extractor.engines.probes import probe_images
from howdeep_extractor.models import networks, zoo
from howdeep_extractor.models.catalogue import find_network
from howdeep_extractor.models.tracing import trace_layers
from howdeep_proto.contract.sampling import Tap, sample_units
from howdeep_proto.errors import InputError, MissingDependencyError, NotFoundError, TooLargeError
from howdeep_proto.options.features import InputFormat
from tests.extractor.pictures import relative_error, write_pictures


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    names = [f"{i}.png" for i in range(5)]
    return write_pictures(tmp_path_factory.mktemp("images"), names, size=(300, 300))


def timm_outputs(name, folder, layers):
    """With timm's own preprocessing, less its border crop."""
    model, outputs = timm.create_model(name, pretrained=True).eval(), {}
    for layer in layers:
        model.get_submodule(layer).register_forward_hook(
            lambda _, __, output, layer=layer: outputs.update({layer: output.numpy().copy()})
        )
    transform = timm.data.create_transform(
        **timm.data.resolve_model_data_config(model) | {"crop_pct": 1}
    )
    with torch.inference_mode():
        model(torch.stack([transform(Image.open(path)) for path in sorted(folder.iterdir())]))
    return outputs


@pytest.mark.parametrize(
    ("name", "layers", "mean_axes"),
    [("resnet18", 10, (2, 3)), ("resnet50", 18, (2, 3))],
)
def test_default_layers_match_timm(name, layers, mean_axes, folder):
    features = howdeep.extract(folder, name)
    assert (features.provenance.engine, len(features.layers)) == ("onnx", layers)
    truth = timm_outputs(name, folder, features.layers)
    assert list(truth) == list(features.layers)  # The order in which they ran.
    for layer, maps in truth.items():
        flat = maps.reshape(5, -1)
        units = sample_units(layer, flat.shape[1], min(4096, flat.shape[1]), 0)
        assert relative_error(features[layer], flat[:, units]) < 1e-4, layer
    third = list(truth)[2]
    means = howdeep.extract(folder, name, third, units="mean")
    assert relative_error(means[third], truth[third].mean(mean_axes)) < 1e-4


def test_another_module_is_read_before_it_is_overwritten(folder):
    layers = ["bn1", "layer1.0.bn2", "fc"]
    features = howdeep.extract(folder, "resnet18", layers, units="all")
    assert features.provenance.engine == "torch" and "default layers" in features.provenance.note
    for layer, maps in timm_outputs("resnet18", folder, layers).items():
        assert features[layer].min() < 0
        assert relative_error(features[layer], maps.reshape(5, -1)) < 1e-4


def test_a_module_that_runs_twice_needs_its_call_named(folder):
    model = "untrained:torchvision:resnet18"
    with pytest.raises(InputError, match=r"'layer1\.0\.relu:1', 'layer1\.0\.relu:2'"):
        howdeep.extract(folder, model, "layer1.0.relu")
    found = howdeep.extract(folder, model, "layer1.0.relu:1,layer1.0.relu:2,layer1.0", units="all")
    assert np.array_equal(found["layer1.0.relu:2"], found["layer1.0"])
    assert not np.array_equal(found["layer1.0.relu:1"], found["layer1.0"])


def test_a_token_axis_is_not_taken_for_the_batch():
    class TokensFirst(torch.nn.Module):
        def __init__(self):
            super().__init__()
            self.tokens_first, self.images_first = torch.nn.ReLU(), torch.nn.ReLU()

        def forward(self, images):
            tokens = self.tokens_first(images.mean((2, 3))[None])
            return self.images_first(tokens.transpose(0, 1))

    assert [layer.name for layer in trace_layers(TokensFirst(), InputFormat())] == ["images_first"]


@pytest.mark.parametrize("model", ["test_resnet", "test_convnext", "pit_ti_224"])
def test_each_untrained_block_is_a_layer_that_does_something(model, folder, monkeypatch):
    monkeypatch.setenv("HOWDEEP_ENGINE", "torch")
    layers = list(howdeep.extract(folder, f"untrained:{model}", units="all").layers.values())
    assert len(layers) > 5
    for before, after in pairwise(layers):
        assert before.shape != after.shape or relative_error(after, before) > 1e-3


def test_channels_last_maps_are_recognised(home):
    first = find_network("torchvision:swin_t", home).outline.defaults[0]
    assert (first.shape, first.channel_axis) == ((56, 56, 96), 2)


@pytest.mark.parametrize(("fault", "note"), [("raises", "export failed"), ("differs", "is off by")])
def test_torch_serves_when_the_export_is_no_good(fault, note, folder, tmp_path, monkeypatch):
    monkeypatch.setenv("HOWDEEP_HOME", str(tmp_path))
    export = exporting.export

    def faulty(network, path):
        if fault == "raises":
            raise RuntimeError("an operator is missing")
        export(dataclasses.replace(network, seed=99), path)

    monkeypatch.setattr(exporting, "export", faulty)
    provenance = howdeep.extract(folder, "untrained:test_resnet").provenance
    assert provenance.engine == "torch" and note in provenance.note


@pytest.mark.parametrize(
    ("model", "layer"), [("vgg16", "conv1_2"), ("test_resnet", "layer1.0.bn1")]
)
def test_an_untrained_network_depends_on_its_seed_alone(model, layer, folder, monkeypatch):
    monkeypatch.setenv("HOWDEEP_CACHE_GB", "0")
    first, same, other = (
        howdeep.extract(folder, f"untrained:{model}{seed}", layer) for seed in ("", ":0", ":1")
    )
    assert np.array_equal(first[layer], same[layer]) and first[layer].std() > 0
    assert relative_error(first[layer], other[layer]) > 0.3
    assert first.provenance.weights_sha256 != other.provenance.weights_sha256


def test_the_pixel_control_is_the_pixels(tmp_path):
    write_pictures(tmp_path, ["a.png"], size=(224, 224))
    planes = np.asarray(Image.open(tmp_path / "a.png")).transpose(2, 0, 1) / 255
    assert np.allclose(howdeep.extract(tmp_path, "pixels", units="all")["pixels"], planes.ravel())
    assert np.allclose(
        howdeep.extract(tmp_path, "pixels", units="mean")["pixels"], planes.mean((1, 2))
    )


@pytest.mark.parametrize("name", ["vgg61", "hf-hub:timm/resnet18", "local-dir:.", "../models", ""])
def test_a_model_is_only_ever_a_known_name(name, folder):
    with pytest.raises(NotFoundError, match="howdeep models"):
        howdeep.extract(folder, name)


def test_a_giant_is_refused(home, monkeypatch):
    monkeypatch.setattr(zoo, "MAX_MODEL_PARAMETERS", 10**6)
    with pytest.raises(TooLargeError, match="parameters"):
        find_network("resnet34", home)


def test_a_graph_that_is_damaged_under_a_running_engine_changes_no_number(tmp_path):
    network = find_network("untrained:test_resnet", tmp_path)
    engine, pixels = ExportedEngine(network, "cpu", 1e9), probe_images(2, 160)
    taps = [Tap.of(layer, 50, 0) for layer in network.outline.defaults]
    before = engine.run(pixels, taps)
    [weights] = tmp_path.glob("graphs/*/graph.onnx.data")
    with weights.open("r+b") as file:
        file.write(bytes(weights.stat().st_size))
    for count in (len(taps), len(taps) - 1):  # The open session, then a new one.
        for found, expected in zip(engine.run(pixels, taps[:count]), before, strict=False):
            assert relative_error(found, expected) < 1e-6


def test_a_download_holds_up_no_other_model(folder, monkeypatch):
    waiting, served = threading.Event(), threading.Event()

    def slow_download(location):
        waiting.set()
        raise MissingDependencyError(f"overtaken: {served.wait(30)}")

    monkeypatch.setattr(networks, "fetch", slow_download)
    with open_source() as source, ThreadPoolExecutor() as pool:
        slow = pool.submit(source.provenance, "vgg19")
        assert waiting.wait(30)
        source.provenance("pixels")
        served.set()
        assert str(slow.exception()) == "overtaken: True"
