"""A layer, and which of its units are read. docs/models.md defines the draw for other languages."""

import hashlib
import math
import threading
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, ParamSpec, TypeVar

import numpy as np
from cachetools import LRUCache, cached

from howdeep_proto.arrays import Floats, Indices
from howdeep_proto.errors import InputError
from howdeep_proto.limits import MAX_SAMPLED_UNITS_PER_IMAGE
from howdeep_proto.message import Reply
from howdeep_proto.options.features import LayerRef, Units

SAMPLER_VERSION = 1


class Layer(Reply):
    name: str
    shape: tuple[int, ...]
    """For one image, such as (channels, height, width), (tokens, channels) or (units,)."""
    channel_axis: int = 0
    prefix_tokens: int = 0
    """How many class and register tokens come before those of the patches."""
    class_token: bool = False
    """Its first token is the class token."""
    default: bool = True

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def is_vector(self) -> bool:
        """It has no positions or tokens to choose from."""
        return max(self.shape) == self.size


AnyLayer = TypeVar("AnyLayer", bound=Layer)
Arguments = ParamSpec("Arguments")
Result = TypeVar("Result")


def layers_with(units: Units, layers: Sequence[AnyLayer], model: str) -> list[AnyLayer]:
    """Those of a model's default layers that have these units."""
    if units != "cls":
        return list(layers)
    if not any(layer.class_token for layer in layers):
        raise InputError(f"{model} has no class token. Use --units mean, or a number.")
    return [layer for layer in layers if layer.class_token or layer.is_vector]


def keeping_indices(find: Callable[Arguments, Result]) -> Callable[Arguments, Result]:
    """Remembers arrays that are made from a sample, up to about those of the largest request."""
    most_bytes = 9 * MAX_SAMPLED_UNITS_PER_IMAGE
    recent: LRUCache[Any, Any] = LRUCache(most_bytes, lambda array: 1000 + array.nbytes)
    return cached(recent, lock=threading.Lock())(find)


@keeping_indices
def sample_units(layer: str, size: int, units: int, seed: int) -> Indices:
    """The first `units` distinct values of a SHAKE-256 stream modulo `size`, sorted.

    No library's generator is involved, and a smaller sample is a subset of a larger one.
    """
    stream = hashlib.shake_256(f"howdeep-units-{SAMPLER_VERSION}:{seed}:{size}:{layer}".encode())
    # A little more than it takes on average, which is far more than `units` as they near `size`.
    draws = 16 + math.ceil(1.1 * size * math.log(size / (size - units + 0.5)))
    while True:
        values = (np.frombuffer(stream.digest(8 * draws), "<u8") % size).astype(np.int64)
        # By value and then by position. One plain sort is ten times as fast as np.unique's.
        ordered, positions = np.divmod(np.sort(values * draws + np.arange(draws)), draws)
        is_first = np.diff(ordered, prepend=-1) > 0
        if is_first.sum() >= units:
            first_seen = positions[is_first]
            return np.asarray(ordered[is_first][first_seen <= np.sort(first_seen)[units - 1]])
        draws += draws // 2


@dataclass(frozen=True)
class Tap:
    """One way of reading one layer."""

    layer: Layer
    units: Units
    seed: int

    @classmethod
    def of(cls, layer: Layer, units: Units, seed: int) -> "Tap":
        """Requests that give the same numbers give equal taps, and so share the cache."""
        if LayerRef(layer.name, units, seed).is_sample_of(layer.shape):
            return cls(layer, units, seed)
        if isinstance(units, int) or layer.is_vector:
            return cls(layer, "all", 0)
        if units == "cls" and not layer.class_token:
            raise InputError(
                f"The layer {layer.name!r} has no class token. Leave it out, or use --units mean."
            )
        return cls(layer, units, 0)

    @property
    def width(self) -> int:
        if isinstance(self.units, int):
            return self.units
        return self.layer.size if self.units == "all" else self.layer.shape[self.layer.channel_axis]

    @property
    def mean_axes(self) -> list[int]:
        """The axes of a batch that `mean` averages over, once the prefix tokens are left out."""
        axes = range(len(self.layer.shape))
        return [axis + 1 for axis in axes if axis != self.layer.channel_axis]

    def indices(self) -> Indices:
        """Flat positions in the layer's shape of the units that it reads."""
        if isinstance(self.units, str):
            return np.arange(self.width if self.units == "cls" else self.layer.size)
        return sample_units(self.layer.name, self.layer.size, self.units, self.seed)

    def read(self, rows: np.ndarray[Any, Any]) -> Floats:
        """(images, layer.size) -> (images, width)."""
        if self.units == "mean":
            maps = rows.reshape(-1, *self.layer.shape)[:, self.layer.prefix_tokens :]
            rows = maps.mean(tuple(self.mean_axes), dtype=np.float64)
        elif self.units != "all":
            rows = rows.take(self.indices(), axis=1)
        return np.ascontiguousarray(rows, np.float32)
