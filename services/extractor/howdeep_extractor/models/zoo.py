"""Every timm and torchvision classifier. A bare name is timm's if timm knows it."""

import re
import threading
import warnings
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from functools import cache
from pathlib import Path
from typing import Any

import timm
import torch
import torchvision
from torch import nn

from howdeep_extractor.models.networks import Network, Trainable
from howdeep_extractor.models.outline import Outline
from howdeep_extractor.models.tracing import trace_layers
from howdeep_extractor.models.watching import Watched, freeze_through
from howdeep_extractor.models.weights import Weights
from howdeep_proto.errors import InputError, NotFoundError, TooLargeError, listing, suggestion
from howdeep_proto.limits import MAX_MODEL_PARAMETERS
from howdeep_proto.options.features import InputFormat

TIMM, TORCHVISION = "timm", "torchvision"

# Constructors draw from torch's one global generator.
_GENERATOR_LOCK = threading.Lock()

# Own weights may have no classifier, which is then built with no outputs.
warnings.filterwarnings("ignore", "Initializing zero-element tensors")


@cache
def _names_in(library: str) -> frozenset[str]:
    if library == TIMM:
        return frozenset([*timm.list_models(), *timm.list_pretrained()])
    return frozenset(torchvision.models.list_models(torchvision.models))


def names() -> dict[str, str]:
    """Each name that has published weights, and its library."""
    found = dict.fromkeys(timm.list_pretrained(), TIMM)
    return found | {f"{TORCHVISION}:{name}": TORCHVISION for name in sorted(_names_in(TORCHVISION))}


def knows(architecture: str) -> bool:
    return any(architecture in _names_in(library) for library in (TIMM, TORCHVISION))


def _locate(architecture: str, also_known: Iterable[str] = ()) -> tuple[str, str]:
    prefix, _, name = architecture.rpartition(":")
    for library in (TIMM, TORCHVISION):
        if prefix in ("", library) and name in _names_in(library):
            return library, name
    known = [*also_known, *timm.list_models(), *_names_in(TORCHVISION)]
    raise NotFoundError(
        f"There is no model {architecture!r}.{suggestion(architecture, known)} "
        "`howdeep models --all` lists them."
    )


def _timm_config(name: str) -> Any:
    return timm.models.get_pretrained_cfg(name) or timm.models.PretrainedCfg()


def full_name(architecture: str) -> str:
    """With library and tag, so that it keeps its meaning when their defaults change."""
    library, name = _locate(architecture)
    if library == TIMM and "." not in name and (tag := _timm_config(name).tag):
        name = f"{name}.{tag}"
    return f"{library}:{name}"


def _published(architecture: str) -> tuple[InputFormat, str | None]:
    """Its own preprocessing, and where its weights are."""
    library, name = _locate(architecture)
    if library == TORCHVISION:
        weights = torchvision.models.get_model_weights(name).DEFAULT
        config, weights_at = weights.transforms(), weights.url
        size, interpolation = config.crop_size[0], config.interpolation.value
    else:
        config = _timm_config(name)
        (channels, size, width), interpolation = config.input_size, config.interpolation
        if (channels, size) != (3, width):
            raise InputError(f"{architecture} does not take square colour images. Choose another.")
        on_hub = f"{config.hf_hub_id}/{config.hf_hub_filename or 'model.safetensors'}"
        weights_at = on_hub if config.hf_hub_id else config.url or None
    input = InputFormat(size=size, interpolation=interpolation, mean=config.mean, std=config.std)
    return input, weights_at


def outline(architecture: str, classes: int | None, also_known: Iterable[str]) -> Outline:
    _locate(architecture, also_known)
    input, weights_at = _published(architecture)
    layers = trace_layers(untrained(architecture, classes=classes), input)
    return Outline(input=input, layers=layers, weights_at=weights_at)


@contextmanager
def _constructing(architecture: str, seed: int = 0) -> Iterator[None]:
    """Seeds the constructors, and stops a giant before it has filled the memory."""
    parameters = 0

    def count(module: nn.Module, name: str, parameter: nn.Parameter) -> None:
        nonlocal parameters
        parameters += parameter.numel()
        if parameters > MAX_MODEL_PARAMETERS:
            raise TooLargeError(
                f"{architecture} has over {MAX_MODEL_PARAMETERS:,} parameters. Choose another."
            )

    with (
        _GENERATOR_LOCK,
        torch.random.fork_rng(devices=[]),
        nn.modules.module.register_module_parameter_registration_hook(count),
    ):
        torch.default_generator.manual_seed(seed)
        yield


def untrained(architecture: str, seed: int = 0, classes: int | None = None) -> nn.Module:
    library, name = _locate(architecture)
    options: dict[str, Any] = {} if classes is None else {"num_classes": classes}
    # torchvision sets these only when it loads weights.
    if library == TORCHVISION and name.startswith("vit_"):
        options["image_size"] = _published(architecture)[0].size
    if library == TORCHVISION and name in ("googlenet", "inception_v3"):
        options |= {"transform_input": True, "init_weights": False, "aux_logits": False}
    with _constructing(architecture, seed):
        build = timm.create_model if library == TIMM else torchvision.models.get_model
        network: nn.Module = build(name, **options)
    # Residual branches often start scaled to zero, which would make each block a copy of the last.
    for module in network.modules():
        if isinstance(module, nn.BatchNorm2d):
            module.reset_parameters()
    for name, scale in network.named_parameters():
        if re.search(r"\.(gamma|layer_scale)(_?\d)?$", name):
            nn.init.ones_(scale)
    return network.eval()


def pretrained(architecture: str, file: Path) -> nn.Module:
    """Through the library's own loader, which knows each checkpoint's quirks."""
    library, name = _locate(architecture)
    network: nn.Module
    with _constructing(architecture):
        if library == TIMM:
            source = {"file": str(file), "custom_load": False}
            network = timm.create_model(name, pretrained=True, pretrained_cfg_overlay=source)
        else:
            network = torchvision.models.get_model(name, weights="DEFAULT")  # Finds `file` itself.
    return network.eval()


def classifier_keys(architecture: str) -> list[str]:
    """The parameters whose size depends on the number of classes."""
    telltale = 1009  # A prime, so no other layer has this width.
    state = untrained(architecture, classes=telltale).state_dict()
    return [key for key, tensor in state.items() if tensor.shape[:1] == (telltale,)]


def with_weights(architecture: str, classes: int | None, weights: Weights) -> nn.Module:
    """Refuses weights that would leave any part of the network random, or go unused."""
    network = untrained(architecture, classes=classes)
    wanted = network.state_dict()
    unfit = [
        key
        for key, tensor in wanted.items()
        if tensor.numel() and not key.endswith("num_batches_tracked")
        if key not in weights or weights[key].shape != tensor.shape
    ]
    # Auxiliary classifiers serve only in training.
    unfit += [key for key in weights if key not in wanted and not key.lower().startswith("aux")]
    if unfit:
        raise InputError(
            f"The weights do not fit {architecture}: see {listing(unfit, 3)}. Name the network "
            f"that they were saved from with --like, such as {TORCHVISION}:NAME or {TIMM}:NAME."
        )
    tensors = {key: torch.tensor(weights[key]) for key in wanted if key in weights}
    network.load_state_dict(tensors, strict=False)
    return network


def trainable(network: Network, freeze: str | None, seed: int) -> Trainable:
    architecture, input = network.architecture, network.outline.input
    whole = untrained(architecture.name, seed, classes=2)
    head_keys, start = classifier_keys(architecture.name), architecture.build(network).state_dict()
    body = {key: start[key] for key in whole.state_dict() if key not in head_keys}
    whole.load_state_dict(body, strict=False)
    if freeze:
        freeze_through(freeze, whole, input)
    head = [whole.get_parameter(key) for key in head_keys]
    return Trainable(Watched(nn.Identity(), input), whole, head, whole)
