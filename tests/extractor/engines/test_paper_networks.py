"""Each engine against torchvision's own modules, with hooks and nothing of ours."""

from itertools import product

import huggingface_hub
import numpy as np
import pytest
import torch
import torchvision
from safetensors.torch import load_file, save_file

from howdeep_extractor.engines.choice import open_engine
from howdeep_extractor.kernels import direct
from howdeep_extractor.models import downloads
from howdeep_extractor.models.catalogue import find_network
from howdeep_proto.contract.sampling import Tap
from howdeep_proto.settings import Settings
from tests.extractor.pictures import picture, relative_error

PIXELS = np.stack([picture(seed, (224, 224)) for seed in range(5)])
TIMM_KEYS = {
    "classifier.0": "pre_logits.fc1",
    "classifier.3": "pre_logits.fc2",
    "classifier.6": "head.fc",
}


def timm_key(key):
    module, _, kind = key.rpartition(".")
    return f"{TIMM_KEYS.get(module, module)}.{kind}"


def plain_torch(name, state):
    """The output of each ReLU."""
    with torch.device("meta"):
        model = torchvision.models.get_model(name).eval()
    model.load_state_dict(state, assign=True)
    outputs = []
    for module in model.modules():
        if isinstance(module, torch.nn.ReLU):
            module.register_forward_hook(
                lambda _, __, output: outputs.append(output.numpy().copy())
            )
    images = torch.tensor(PIXELS).permute(0, 3, 1, 2).contiguous() / 255
    with torch.inference_mode():
        model(
            torchvision.transforms.Normalize([0.485, 0.456, 0.406], [0.229, 0.224, 0.225])(images)
        )
    return outputs


@pytest.fixture(scope="module")
def network_and_truth(request, home, tmp_path_factory):
    """VGG16 has its real weights; the others, seeded files where downloads would have put them."""
    name, folder = request.param, tmp_path_factory.mktemp("weights")
    with torch.device("meta"):
        shapes = {k: v.shape for k, v in torchvision.models.get_model(name).state_dict().items()}
    with pytest.MonkeyPatch.context() as patch:
        if name == "vgg16":
            stored = load_file(find_network(name, home).weights_file)
            state = {key: stored[timm_key(key)].reshape(shape) for key, shape in shapes.items()}
        else:
            torch.manual_seed(0)
            limits = {
                key: (6 / shape[1:].numel()) ** 0.5 / 2 ** (len(shape) == 1)
                for key, shape in shapes.items()
            }
            state = {
                key: torch.empty(shapes[key]).uniform_(-limit, limit)
                for key, limit in limits.items()
            }
        if name == "alexnet":
            patch.setenv("TORCH_HOME", str(folder))
            (folder / "hub" / "checkpoints").mkdir(parents=True)
            url = torchvision.models.AlexNet_Weights.IMAGENET1K_V1.url
            torch.save(state, folder / "hub" / "checkpoints" / url.rpartition("/")[2])
        if name == "vgg19":
            patch.setattr(huggingface_hub.constants, "HF_HUB_CACHE", str(folder))
            repository = folder / "models--timm--vgg19.tv_in1k"
            for part in ("refs", "snapshots/0"):
                (repository / part).mkdir(parents=True)
            (repository / "refs" / "main").write_text("0")
            stored = {timm_key(key): tensor for key, tensor in state.items()}
            stored["pre_logits.fc1.weight"] = state["classifier.0.weight"].view(4096, 512, 7, 7)
            save_file(stored, repository / "snapshots" / "0" / "model.safetensors")
        yield find_network(name, home), plain_torch(name, state)
    downloads.fetch.cache_clear()


@pytest.mark.parametrize(
    ("network_and_truth", "asked"),
    [
        *product(["vgg16", "vgg19"], ["auto", "torch"]),
        *product(["alexnet"], ["auto", "torch", "onnx"]),  # Exporting a VGG takes too long.
    ],
    indirect=["network_and_truth"],
    scope="module",
)
def test_every_layer_matches_plain_torch_whatever_the_batch(network_and_truth, asked):
    network, truth = network_and_truth
    engine = open_engine(network, Settings(engine=asked), "cpu", other_modules=False)
    assert engine.name == {"auto": "fused"}.get(asked, asked)
    layers = network.outline.defaults
    assert len(layers) == {"vgg16": 15, "vgg19": 18, "alexnet": 7}[network.name]
    assert [layer.shape for layer in layers] == [maps.shape[1:] for maps in truth]
    flat = [maps.reshape(len(maps), -1) for maps in truth]

    sampled = [Tap.of(layer, 4096, 0) for layer in layers]
    for count in (1, 5):
        for tap, found, maps in zip(
            sampled, engine.run(PIXELS[:count], sampled), flat, strict=True
        ):
            assert relative_error(found, maps[:count, tap.indices()]) < 1e-4, tap

    taps = [Tap.of(layer, units, 0) for layer in layers for units in ("all", "mean")][::-1]
    found = engine.run(PIXELS[:2], taps)[::-1]
    for whole, mean, maps in zip(found[::2], found[1::2], truth, strict=True):
        assert relative_error(whole, maps[:2].reshape(2, -1)) < 1e-4
        assert relative_error(mean, maps[:2].reshape(2, maps.shape[1], -1).mean(2)) < 1e-4


def test_the_cpu_path_is_bit_identical_across_batches_and_stops_early(home, monkeypatch):
    network = find_network("untrained:alexnet", home)
    engine = open_engine(network, Settings(), "cpu", other_modules=False)
    taps = [Tap.of(layer, 4096, 0) for layer in network.outline.defaults]
    pixels = np.concatenate([PIXELS] * 4)[: engine.batch_size]
    together = engine.run(pixels, taps)
    for start, end in [(0, 1), (1, 3), (3, 15), (15, 16)]:
        for part, whole in zip(engine.run(pixels[start:end], taps), together, strict=True):
            assert np.array_equal(part, whole[start:end])

    monkeypatch.setattr(direct, "_multiply", None)
    assert np.array_equal(engine.run(pixels[:1], taps[:5])[4], together[4][:1])
