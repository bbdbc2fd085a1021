"""The CPU engine for the paper's networks, on kernels of our own. It needs no torch.

`fused_steps` lays out each step's weights, `kernels` holds the loops, `vectors` the type that they
compute with, and `kernel_cache` compiles them.
"""

import math
import threading
from collections.abc import Sequence
from functools import lru_cache
from typing import TYPE_CHECKING

import numpy as np

from howdeep_extractor.engines.engine import Engine
from howdeep_extractor.models.chains import Chain, ChainWeights, with_inputs
from howdeep_extractor.models.networks import Network
from howdeep_proto.arrays import Floats, Indices
from howdeep_proto.contract.sampling import Tap
from howdeep_proto.images.pixels import Pixels

if TYPE_CHECKING:
    from howdeep_extractor.engines.fused_steps import Forward

_LARGE_MAP = 28 * 28
"""Maps with more positions go through one image at a time, so that they stay in the cache.

Smaller ones go together: their layers' weights are large, and are then read once for all.
"""


class FusedEngine(Engine):
    name = "fused"

    def __init__(self, chain: Chain, network: Network) -> None:
        self._chain, self._network = chain, network
        self._steps = with_inputs(chain)
        self._large_steps = sum(math.prod(shape[1:]) > _LARGE_MAP for _, shape in self._steps)
        self._prepared: list[Forward] = []
        self._preparing = threading.Lock()
        input = network.outline.input
        # For a whole image: NumPy is slow along an axis of three.
        self._mean, self._std = (
            np.tile(255 * np.array(values, np.float32), (input.size, input.size, 1))
            for values in (input.mean, input.std)
        )

    def run(self, pixels: Pixels, taps: Sequence[Tap]) -> list[Floats]:
        names = [step.name for step in self._chain]
        depth = max(names.index(tap.layer.name) for tap in taps) + 1
        steps = list(zip(names, self._first_steps(depth), strict=False))
        large, small = steps[: self._large_steps], steps[self._large_steps :]
        found = [np.empty((len(pixels), tap.width), np.float32) for tap in taps]

        def through(steps: list[tuple[str, "Forward"]], maps: Floats, images: slice) -> Floats:
            for name, forward in steps:
                maps = forward(maps)
                for tap, rows in zip(taps, found, strict=True):
                    if tap.layer.name == name:
                        rows[images] = _read(maps, tap)
            return maps

        shrunk = []
        for index, image in enumerate(pixels):
            maps = through(large, (image[None] - self._mean) / self._std, slice(index, index + 1))
            if small:
                shrunk.append(maps)
        if small:
            through(small, np.concatenate(shrunk), slice(None))
        return found

    def _first_steps(self, count: int) -> "list[Forward]":
        """Made when first needed: a cached run loads no Numba, and a shallow one no dense layer."""
        if len(self._prepared) < count:
            from howdeep_extractor.engines.fused_steps import prepare

            with self._preparing:
                weights = ChainWeights(self._chain, self._network)
                for step, shape in self._steps[len(self._prepared) : count]:
                    self._prepared.append(prepare(step, shape, weights))
        return self._prepared[:count]


def _read(maps: Floats, tap: Tap) -> Floats:
    """(images, height, width, channels) -> (images, tap.width)."""
    if tap.units == "mean":
        return np.asarray(maps.mean((1, 2), dtype=np.float64), np.float32)
    if tap.units == "all":
        return maps.transpose(0, 3, 1, 2).reshape(len(maps), -1)
    return maps.reshape(len(maps), -1).take(_channels_last(tap), axis=1)


@lru_cache(maxsize=256)
def _channels_last(tap: Tap) -> Indices:
    """Where a sample's units lie in a flat map of ours. A tap counts them channels first."""
    channels = tap.layer.shape[0]
    channel, position = np.divmod(tap.indices(), tap.layer.size // channels)
    return np.asarray(position * channels + channel)
