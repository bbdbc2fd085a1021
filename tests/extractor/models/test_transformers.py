"""Class tokens, the pooled embedding, other sizes and names, against timm itself."""

import numpy as np
import pytest
import timm
import torch
from PIL import Image
from safetensors.torch import save_file

import howdeep
from howdeep_extractor.finetune.finetuning import finetune
from howdeep_extractor.models import zoo
from howdeep_extractor.models.catalogue import find_network
from howdeep_extractor.models.importing import add_model
from howdeep_extractor.models.training_data import describe_weights
from howdeep_extractor.models.zoo_names import published
from howdeep_proto.errors import InputError, NotFoundError
from howdeep_proto.images.folders import scan_folder
from howdeep_proto.options.finetune import FinetuneOptions
from howdeep_proto.progress import silent
from howdeep_proto.settings import Settings
from tests.extractor.pictures import picture, relative_error, write_pictures

PICTURES = [picture(seed, (300, 300)) for seed in range(3)]


def as_timm_takes_them(model, size):
    config = timm.data.resolve_model_data_config(model)
    transform = timm.data.create_transform(
        **config | {"crop_pct": 1, "input_size": (3, size, size)}
    )
    return torch.stack([transform(image) for image in PICTURES])


@pytest.mark.parametrize(
    ("name", "size", "engine"),
    [("vit_tiny_patch16_224", 224, "onnx"), ("vit_small_patch14_reg4_dinov2", 56, "torch")],
)
def test_tokens_and_the_embedding_match_timm(name, size, engine, monkeypatch):
    monkeypatch.setenv("HOWDEEP_ENGINE", engine)
    model = timm.create_model(name, pretrained=True, img_size=size).eval()
    with torch.no_grad():
        images = as_timm_takes_them(model, size)
        embedding = model.forward_head(model.forward_features(images), pre_logits=True)
        blocks = model.get_intermediate_layers(images, n=12, return_prefix_tokens=True)
    cls, mean, sample = (
        howdeep.extract(PICTURES, f"timm/{name}", units=units, size=size)
        for units in ("cls", "mean", 4096)
    )
    assert list(sample) == ["patch_embed", *(f"blocks.{i}" for i in range(12)), "norm", "embedding"]
    assert list(cls) == list(sample)[1:] and cls.provenance.engine == engine
    for number, (patches, prefix) in enumerate(blocks):
        layer, flat = f"blocks.{number}", torch.cat([prefix, patches], 1).flatten(1)
        assert relative_error(cls[layer], prefix[:, 0].numpy()) < 1e-4
        assert relative_error(mean[layer], patches.mean(1).numpy()) < 1e-4
        assert relative_error(sample[layer], flat.numpy()[:, sample.indices[layer]]) < 1e-4
    for features in (cls, mean, sample):
        assert relative_error(features["embedding"], embedding.numpy()) < 1e-4
    depths = [layer.depth for layer in sample.header.layers.values()]
    assert depths[-2:] == [14 / 15, 1]


@pytest.mark.parametrize(
    ("name", "last", "size"),
    [
        ("test_resnet", "global_pool", 64),
        ("test_convnext", "embedding", 96),
        ("test_vit", "embedding", 96),
        ("test_vit3", "attn_pool", 64),
        ("mobilenetv3_small_050", "act2", 224),
    ],
)
def test_the_last_layer_is_what_the_classifier_sees(name, last, size, tmp_path, monkeypatch):
    monkeypatch.setenv("HOWDEEP_HOME", str(tmp_path))
    monkeypatch.setenv("HOWDEEP_ENGINE", "torch")
    torch.manual_seed(0)
    model = timm.create_model(name, num_classes=3).eval()
    save_file(model.state_dict(), tmp_path / "weights.safetensors")
    add_model("mine", tmp_path / "weights.safetensors", name, tmp_path)
    if hasattr(model, "set_input_size"):
        model.set_input_size(size)
    with torch.no_grad():
        maps = model.forward_features(as_timm_takes_them(model, size))
        expected = model.forward_head(maps, pre_logits=True).numpy()
    features = howdeep.extract(PICTURES, "mine", size=size)
    assert list(features)[-1] == last and relative_error(features[last], expected) < 1e-4


@pytest.mark.parametrize(
    ("name", "size", "layer", "prefix", "class_token"),
    [
        ("deit_tiny_distilled_patch16_224", 64, "blocks.0", 2, True),
        ("test_vit3", 64, "blocks.0", 1, False),
        ("test_vit3", 64, "patch_embed", 0, False),
        ("convit_tiny", None, "blocks.9", 0, False),
        ("convit_tiny", None, "blocks.10", 1, True),
    ],
)
def test_prefix_tokens_are_found_where_they_are(name, size, layer, prefix, class_token, home):
    found = find_network(name, home, size).outline.layer(layer, name)
    assert (found.prefix_tokens, found.class_token) == (prefix, class_token)


@pytest.mark.parametrize(
    ("model", "options", "message"),
    [
        ("test_resnet", {"units": "cls"}, "test_resnet has no class token"),
        ("test_vit", {"units": "cls", "layers": "patch_embed"}, "'patch_embed' has no class token"),
        ("test_vit", {"size": 70}, "multiple of that as --size, such as 80"),
        ("cait_xxs24_224", {"size": 64}, "does not run at 64 pixels"),
        ("vgg16", {"size": 256}, "only 224"),
        ("pixels", {"size": 5}, "size: "),
    ],
)
def test_what_a_model_does_not_allow(model, options, message):
    with pytest.raises(InputError, match=message):
        howdeep.extract(PICTURES, model, **options)


def test_weights_without_a_classifier_end_in_the_embedding_too():
    layers = zoo.outline("efficientvit_m0", 0, None, []).defaults
    assert layers[-1].is_vector and layers[-1].size == 192


def test_a_transformer_is_refused_another_size_before_it_is_fine_tuned(tmp_path):
    names = [f"{label}/{i}.png" for label in ("animal", "car") for i in range(3)]
    images = scan_folder(write_pictures(tmp_path, names)).images
    options = FinetuneOptions(model="untrained:test_vit", size=64)
    with pytest.raises(InputError, match="only at its own size"):
        finetune(images, "tuned", options, Settings(), silent)


def test_each_size_has_its_own_features():
    small, large = (howdeep.extract(PICTURES, "pixels", units="all", size=it) for it in (32, 40))
    expected = np.asarray(PICTURES[0].resize((40, 40), Image.Resampling.BILINEAR)) / 255
    assert np.allclose(large["pixels"][0], expected.transpose(2, 0, 1).ravel())
    assert small.shapes == {"pixels": (3, 32, 32)}


@pytest.mark.parametrize(
    ("name", "meant"),
    [
        ("facebook/dinov2-small", "vit_small_patch14_dinov2"),
        ("resent50", "resnet50"),
        ("timm/resnet50.tv", "resnet50.tv_in1k"),
        ("VGG-16", "vgg16"),
    ],
)
def test_a_near_miss_gets_suggestions(name, meant, home):
    with pytest.raises(NotFoundError, match=f"Did you mean '{meant}'"):
        find_network(name, home)


def test_weights_are_named_in_full_with_their_data():
    assert published("vit_base_patch16_clip_224").weights_in_words == (
        "timm/vit_base_patch16_clip_224.laion2b_ft_in12k_in1k, trained on LAION-2B, then "
        "fine-tuned on ImageNet-12k and ImageNet-1k"
    )
    for name in ("resnet50", "torchvision:resnet50"):
        assert published(name).weights_in_words.endswith("than the classic resnet50.tv_in1k")
    for name in ("resnet50.tv_in1k", "torchvision:resnet18"):
        assert published(name).weights_in_words.endswith("trained on ImageNet-1k")
    assert describe_weights("x", "new_ft_in1k") == (
        "x, trained on data that its model card names, then fine-tuned on ImageNet-1k"
    )
