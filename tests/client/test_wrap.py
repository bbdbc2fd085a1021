import numpy as np
import pytest
import timm
import torch
from torch import nn
from torchvision import transforms

import howdeep
from tests.extractor.pictures import picture

PICTURES = [picture(seed) for seed in range(20)]
PREPROCESS = transforms.Compose([transforms.Resize((12, 16)), transforms.ToTensor()])


class Recurrent(nn.Module):
    def __init__(self):
        super().__init__()
        torch.manual_seed(0)
        self.stem, self.loop = nn.Conv2d(3, 5, 3), nn.Conv2d(5, 5, 3, padding=1)
        self.drop, self.rows, self.unused = nn.Dropout(), nn.GRU(5, 4), nn.ReLU()

    def steps(self, images):
        state = self.stem(images).relu_()
        for _ in range(3):
            state = self.loop(self.drop(state))
            yield state.clone()
            state.relu_()
        yield self.rows(state.mean(3).permute(2, 0, 1))[0].transpose(0, 1)

    def forward(self, images):
        return list(self.steps(images))


def test_a_recurrent_network_gives_a_layer_per_step_and_is_left_as_it_was():
    module = Recurrent()
    module.stem.eval()
    model = howdeep.wrap(module, layers=["rows", "loop"], preprocess=PREPROCESS)
    whole, means = (howdeep.extract(PICTURES, model, units=units) for units in ("all", "mean"))
    assert module.training and not module.stem.training
    assert not any(part._forward_hooks for part in module.modules())

    with torch.no_grad():
        expected = module.eval()(torch.stack([PREPROCESS(image) for image in PICTURES]))
    assert list(whole) == ["loop:1", "loop:2", "loop:3", "rows"]
    assert [layer.depth for layer in whole.header.layers.values()] == [0.25, 0.5, 0.75, 1]
    for layer, maps in zip(whole, expected, strict=True):
        assert np.allclose(whole[layer], maps.flatten(1), atol=1e-6) and whole[layer].min() < 0
        assert np.allclose(means[layer], maps.mean((2, 3) if maps.ndim == 4 else 1), atol=1e-6)


def test_a_change_of_weights_or_preprocessing_is_never_served_stale():
    module, scale = Recurrent(), [1]
    model = howdeep.wrap(module, "stem", lambda image: scale[0] * PREPROCESS(image))
    first = howdeep.extract(PICTURES, model)
    scale[0] = 2
    second = howdeep.extract(PICTURES, model)
    nn.init.zeros_(module.stem.weight)
    third = howdeep.extract(PICTURES, model)
    assert not np.allclose(first["stem"], second["stem"]) and not np.ptp(third["stem"], 0).any()
    assert first.provenance.identity != second.provenance.identity
    assert first.provenance.weights_sha256 == second.provenance.weights_sha256
    assert first.provenance.weights_sha256 != third.provenance.weights_sha256


def test_a_wrapped_transformer_has_its_class_token_on_any_grid():
    module = timm.create_model("test_vit", img_size=(32, 48), reg_tokens=2).eval()
    preprocess = transforms.Compose([transforms.Resize((32, 48)), transforms.ToTensor()])
    model = howdeep.wrap(module, ["patch_embed", "norm"], preprocess)
    with torch.no_grad():
        tokens = module.forward_features(torch.stack([preprocess(it) for it in PICTURES]))
    cls, mean = (howdeep.extract(PICTURES, model, units=units) for units in ("cls", "mean"))
    assert list(cls) == ["norm"] and np.allclose(cls["norm"], tokens[:, 0], atol=1e-5)
    assert np.allclose(mean["norm"], tokens[:, 3:].mean(1), atol=1e-5)


def test_grey_and_skip_bad_work_as_for_any_model():
    model = howdeep.wrap(Recurrent(), "stem", PREPROCESS)
    found = howdeep.extract(["none.png", PICTURES[0]], model, grey=True, skip_bad=True)
    assert found.images == ["1"] and [it.name for it in found.skipped] == ["none.png"]
    assert np.allclose(found["stem"], howdeep.extract(PICTURES[0].convert("L"), model)["stem"])


@pytest.mark.parametrize(
    ("given", "options", "message"),
    [
        ({"module": "resnet18"}, {}, "Give a torch.nn.Module"),
        ({"layers": []}, {}, r"such as \['stem'"),
        ({"layers": [nn.ReLU()]}, {}, "names of its modules"),
        ({"layers": ["stemm"]}, {}, "Did you mean 'stem'"),
        ({"layers": ["unused"]}, {}, "no module 'unused' that runs"),
        ({"preprocess": None}, {}, "Give `preprocess`"),
        ({"preprocess": np.asarray}, {}, "gives a ndarray"),
        ({"preprocess": lambda image: image / 255}, {}, "`preprocess` fails on"),
        ({"preprocess": lambda image: torch.rand(3, 8, 8)}, {}, "is random"),
        ({"preprocess": transforms.ToTensor()}, {}, "resize every image to one size"),
        ({"preprocess": lambda image: PREPROCESS(image)[:1]}, {}, "Recurrent fails on a batch"),
        ({"preprocess": lambda image: PREPROCESS(image) * 1e38 * 9}, {}, "not finite for '0'"),
        ({"name": "pixels"}, {}, "another `name`"),
        ({}, {"size": 64}, "decides `fit` and `size`"),
    ],
)
def test_a_slip_is_a_howdeep_error(given, options, message):
    usual = {"module": Recurrent(), "layers": ["stem"], "preprocess": PREPROCESS}
    with pytest.raises(howdeep.HowdeepError, match=message):
        howdeep.extract(PICTURES, howdeep.wrap(**usual | given), **options)


def test_a_bare_module_is_told_to_be_wrapped():
    with pytest.raises(howdeep.HowdeepError, match=r"howdeep\.wrap"):
        howdeep.extract(PICTURES, Recurrent())
