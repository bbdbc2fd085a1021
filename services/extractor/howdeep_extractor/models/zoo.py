"""Builds any timm or torchvision classifier."""

import re
import threading
import warnings
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import timm
import torch
import torchvision
from timm.layers.helpers import to_2tuple
from torch import nn

from howdeep_extractor.models.networks import Network, Trainable
from howdeep_extractor.models.outline import Outline
from howdeep_extractor.models.tracing import EMBEDDING, trace_layers
from howdeep_extractor.models.watching import Watched, freeze_through
from howdeep_extractor.models.weights import Weights
from howdeep_extractor.models.zoo_names import TIMM, TORCHVISION, locate, published, timm_config
from howdeep_proto.errors import (
    HowdeepError,
    InputError,
    TooLargeError,
    listing,
)
from howdeep_proto.limits import MAX_MODEL_PARAMETERS

# Constructors draw from torch's one global generator.
_GENERATOR_LOCK = threading.Lock()

# Own weights may have no classifier, which is then built with no outputs.
warnings.filterwarnings("ignore", "Initializing zero-element tensors")


def outline(
    architecture: str, classes: int | None, size: int | None, also_known: Iterable[str]
) -> Outline:
    locate(architecture, also_known)
    own, weights_at, in_words = published(architecture)
    input = own.model_copy(update={"size": size or own.size})
    network = untrained(architecture, classes=classes)
    try:
        layers = trace_layers(resized(architecture, network, input.size), input)
    except Exception as error:  # Each architecture fails in its own way at a size that it lacks.
        if input == own or isinstance(error, HowdeepError):
            raise
        raise InputError(
            f"{architecture} does not run at {size} pixels a side. Leave out --size to use its "
            f"own {own.size}."
        ) from error
    return Outline(
        input=input,
        layers=layers,
        parameters=sum(weight.numel() for weight in network.parameters()),
        weights_at=weights_at,
        weights_in_words=in_words,
    )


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
    library, name = locate(architecture)
    options: dict[str, Any] = {} if classes is None else {"num_classes": classes}
    # torchvision sets these only when it loads weights.
    if library == TORCHVISION and name.startswith("vit_"):
        options["image_size"] = published(architecture).input.size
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
    return _finished(network)


def pretrained(architecture: str, file: Path) -> nn.Module:
    """Through the library's own loader, which knows each checkpoint's quirks."""
    library, name = locate(architecture)
    network: nn.Module
    with _constructing(architecture):
        if library == TIMM:
            source = {"file": str(file), "custom_load": False}
            network = timm.create_model(name, pretrained=True, pretrained_cfg_overlay=source)
        else:
            network = torchvision.models.get_model(name, weights="DEFAULT")  # Finds `file` itself.
    return _finished(network)


def resized(architecture: str, network: nn.Module, size: int) -> nn.Module:
    """For images of this size. timm's loader resamples position embeddings to fit."""
    if not _needs_rebuilding(architecture, size):
        return network
    patch, _ = to_2tuple(getattr(getattr(network, "patch_embed", None), "patch_size", 1))
    if size % patch:  # It would run, blind to the last rows and columns.
        raise InputError(
            f"{architecture} has patches of {patch} pixels. Give a multiple of that as --size, "
            f"such as {size + -size % patch}."
        )
    source = {"state_dict": network.state_dict(), "num_classes": network.num_classes}
    with _constructing(architecture):
        name = locate(architecture)[1]
        return _finished(
            timm.create_model(name, pretrained=True, pretrained_cfg_overlay=source, img_size=size)
        )


def _needs_rebuilding(architecture: str, size: int) -> bool:
    library, name = locate(architecture)
    is_other_size = size != published(architecture).input.size
    return is_other_size and library == TIMM and timm_config(name).fixed_input_size


def _finished(network: nn.Module) -> nn.Module:
    """In evaluation mode, with a module through which its classifier's input passes."""
    network.add_module(EMBEDDING, embedding := nn.Identity())
    _classifier(network).register_forward_pre_hook(lambda _, ins: (embedding(ins[0]), *ins[1:]))
    return network.eval()


def _classifier(network: Any) -> Any:
    if not hasattr(network, "get_classifier"):  # torchvision's.
        return [it for it in network.modules() if isinstance(it, nn.Linear | nn.Conv2d)][-1]
    try:
        heads = network.get_classifier()
    except AttributeError:  # A few look inside a head that, without classes, is an identity.
        heads = network.head
    return heads[0] if isinstance(heads, tuple | nn.ModuleList) else heads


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
    if _needs_rebuilding(architecture.name, input.size):
        raise InputError(f"{network.name} is fine-tuned only at its own size. Leave out --size.")
    whole = untrained(architecture.name, seed, classes=2)
    head_keys, start = classifier_keys(architecture.name), architecture.build(network).state_dict()
    body = {key: start[key] for key in whole.state_dict() if key not in head_keys}
    whole.load_state_dict(body, strict=False)
    if freeze:
        freeze_through(freeze, whole, input)
    head = [whole.get_parameter(key) for key in head_keys]
    return Trainable(Watched(nn.Identity(), input), whole, head, whole)
