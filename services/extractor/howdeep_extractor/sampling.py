"""A layer, and which of its units are read. docs/models.md defines the draw for other languages."""

import hashlib
import math
from dataclasses import dataclass
from functools import lru_cache

import numpy as np

from howdeep_proto.arrays import Indices
from howdeep_proto.message import Message
from howdeep_proto.options.features import LayerRef, Units

SAMPLER_VERSION = 1


class Layer(Message):
    name: str
    shape: tuple[int, ...]
    channel_axis: int = 0
    default: bool = True

    @property
    def size(self) -> int:
        return math.prod(self.shape)


@lru_cache(maxsize=256)
def sample_units(layer: str, size: int, units: int, seed: int) -> Indices:
    """The first `units` distinct values of a SHAKE-256 stream modulo `size`, sorted.

    No library's generator is involved, and a smaller sample is a subset of a larger one.
    """
    stream = hashlib.shake_256(f"howdeep-units-{SAMPLER_VERSION}:{seed}:{size}:{layer}".encode())
    draws = 2 * units
    while True:
        values = (np.frombuffer(stream.digest(8 * draws), "<u8") % size).astype(np.int64)
        distinct, first_seen = np.unique(values, return_index=True)
        if len(distinct) >= units:
            return distinct[np.sort(np.argsort(first_seen)[:units])]
        draws *= 2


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
        is_averaged = units == "mean" and len(layer.shape) > 1
        return cls(layer, "mean" if is_averaged else "all", 0)

    @property
    def width(self) -> int:
        if self.units == "mean":
            return self.layer.shape[self.layer.channel_axis]
        return self.layer.size if self.units == "all" else self.units

    @property
    def mean_axes(self) -> list[int]:
        """The axes of a batch that `mean` averages over."""
        axes = range(len(self.layer.shape))
        return [axis + 1 for axis in axes if axis != self.layer.channel_axis]

    def indices(self) -> Indices:
        """Flat positions in the layer's shape of the units that it reads."""
        if isinstance(self.units, str):
            return np.arange(self.layer.size)
        return sample_units(self.layer.name, self.layer.size, self.units, self.seed)
