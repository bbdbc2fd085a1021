"""The names of timm's and torchvision's classifiers, and what is published under each.

A bare name is timm's if timm knows it.
"""

import re
from collections.abc import Iterable
from difflib import get_close_matches
from functools import cache
from typing import Any, NamedTuple

import timm
import torchvision

from howdeep_extractor.models.training_data import describe_weights
from howdeep_proto.errors import InputError, NotFoundError, listing
from howdeep_proto.options.features import InputFormat

TIMM, TORCHVISION = "timm", "torchvision"

_CLASSIC_TAG = "tv_in1k"
_SUGGESTIONS = 3


class Published(NamedTuple):
    input: InputFormat
    weights_at: str | None
    weights_in_words: str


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


def locate(architecture: str, also_known: Iterable[str] = ()) -> tuple[str, str]:
    prefix, _, name = re.sub(f"^{TIMM}/", f"{TIMM}:", architecture).rpartition(":")
    for library in (TIMM, TORCHVISION):
        if prefix in ("", library) and name in _names_in(library):
            return library, name
    close = _near_misses(name, {*also_known, *_names_in(TIMM), *_names_in(TORCHVISION)})
    hint = f" Did you mean {listing(close)}?" if close else ""
    raise NotFoundError(
        f"There is no model {architecture!r}.{hint} `howdeep models --all` lists them."
    )


def _near_misses(name: str, known: set[str]) -> list[str]:
    """The shortest names that hold all its words, as for `dinov2-small`; else those spelt alike."""
    name = re.sub(r"^\w{4,}/", "", name.lower())  # An owner on Hugging Face.
    words = re.findall("[a-z0-9]+", name)
    holding = [other for other in known if words and all(word in other for word in words)]
    holding.sort(key=lambda other: ("." in other, len(other), other))
    return holding[:_SUGGESTIONS] or get_close_matches(name, known, _SUGGESTIONS)


def timm_config(name: str) -> Any:
    return timm.models.get_pretrained_cfg(name) or timm.models.PretrainedCfg()


def full_name(architecture: str) -> str:
    """With library and tag, so that it keeps its meaning when their defaults change."""
    library, name = locate(architecture)
    if library == TIMM and "." not in name and (tag := timm_config(name).tag):
        name = f"{name}.{tag}"
    return f"{library}:{name}"


def published(architecture: str) -> Published:
    library, name = locate(architecture)
    if library == TORCHVISION:
        weights = torchvision.models.get_model_weights(name).DEFAULT
        config, weights_at = weights.transforms(), weights.url
        size, interpolation = config.crop_size[0], config.interpolation.value
        tag = "swag_ft_in1k" if "SWAG" in weights.name else "in1k"
        in_words = describe_weights(f"{TORCHVISION}'s {weights}", tag)
        is_classic = weights.name == "IMAGENET1K_V1"
    else:
        config = timm_config(name)
        (channels, size, width), interpolation = config.input_size, config.interpolation
        if (channels, size) != (3, width):
            raise InputError(f"{architecture} does not take square colour images. Choose another.")
        on_hub = f"{config.hf_hub_id}/{config.hf_hub_filename or 'model.safetensors'}"
        weights_at = on_hub if config.hf_hub_id else config.url or None
        in_words = describe_weights(f"{TIMM}/{config.architecture}.{config.tag}", config.tag or "")
        is_classic = config.tag == _CLASSIC_TAG
    # For a bare name, both libraries now give weights from a newer recipe than most papers used.
    if not is_classic and (classic := f"{name}.{_CLASSIC_TAG}") in _names_in(TIMM):
        in_words += f" by a newer recipe than the classic {classic}"
    input = InputFormat(size=size, interpolation=interpolation, mean=config.mean, std=config.std)
    return Published(input, weights_at, in_words if weights_at else "")
