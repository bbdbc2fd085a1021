"""Which units of a layer are read. docs/models.md defines the draw for other languages."""

import hashlib
from dataclasses import dataclass
from functools import lru_cache

import numpy as np
from numpy.typing import NDArray

from howdeep_extractor.models.outline import Layer
from howdeep_proto.options.features import Units

SAMPLER_VERSION = 1

Indices = NDArray[np.int64]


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
        whole = len(layer.shape) == 1 if units == "mean" else units == "all" or units >= layer.size
        if whole:
            return cls(layer, "all", 0)
        return cls(layer, units, 0 if units == "mean" else seed)

    @property
    def width(self) -> int:
        if self.units == "mean":
            return self.layer.shape[self.layer.channel_axis]
        return self.layer.size if self.units == "all" else self.units

    @property
    def mean_axes(self) -> list[int]:
        """The axes of a batch that `mean` averages over."""
        return [
            axis + 1 for axis in range(len(self.layer.shape)) if axis != self.layer.channel_axis
        ]

    def indices(self) -> Indices:
        """Flat positions in the layer's shape of the units that it reads."""
        if isinstance(self.units, str):
            return np.arange(self.layer.size)
        return sample_units(self.layer.name, self.layer.size, self.units, self.seed)
