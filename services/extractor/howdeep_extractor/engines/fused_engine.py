"""The CPU engine for the paper's networks. It runs a chain on `kernels`, and needs no torch."""

import math
import threading
from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np

from howdeep_extractor.engines.engine import Engine
from howdeep_extractor.models.chains import Chain, ChainWeights, Shape, with_inputs
from howdeep_extractor.models.networks import Network
from howdeep_proto.arrays import Floats, Indices
from howdeep_proto.contract.sampling import Tap, keeping_indices
from howdeep_proto.images.pixels import Pixels

if TYPE_CHECKING:
    from howdeep_extractor.kernels.steps import Forward

_SMALL_MAP = 28 * 28
"""Larger maps go through one image at a time, so that they stay in the cache.

Small ones go together: their layers' weights are large, and are then read once for many images.
"""


@dataclass(frozen=True)
class _Stage:
    name: str
    forward: "Forward"
    shape: Shape
    """One image's output: (height, width, channels)."""


class FusedEngine(Engine):
    name = "fused"

    def __init__(self, chain: Chain, network: Network) -> None:
        self._chain, self._network = chain, network
        self._steps = with_inputs(chain)
        self._large_steps = sum(math.prod(shape[1:]) > _SMALL_MAP for _, shape in self._steps)
        self._stages: list[_Stage] = []
        self._preparing = threading.Lock()
        input = network.outline.input
        # For a whole image: NumPy is slow along an axis of three.
        self._mean, self._std = (
            np.tile(255 * np.array(values, np.float32), (input.size, input.size, 1))
            for values in (input.mean, input.std)
        )

    def run(self, pixels: Pixels, taps: Sequence[Tap]) -> list[Floats]:
        read = {tap.layer.name for tap in taps}
        depth = max(i for i, step in enumerate(self._chain, 1) if step.name in read)
        stages = self._first_stages(depth)
        large, small = stages[: self._large_steps], stages[self._large_steps :]
        found = [np.empty((len(pixels), tap.width), np.float32) for tap in taps]
        buffers = _two_buffers(large, small, len(pixels))

        def through(stages: list[_Stage], maps: Floats, first: int) -> Floats:
            for index, stage in enumerate(stages):
                shape = len(maps), *stage.shape
                out = buffers[index % 2][: math.prod(shape)].reshape(shape)
                stage.forward(maps, out)
                maps = out
                for tap, rows in zip(taps, found, strict=True):
                    if tap.layer.name == stage.name:
                        rows[first : first + len(maps)] = _read(maps, tap)
            return maps

        shrunk = []
        for index, image in enumerate(pixels):
            maps = through(large, (image[None] - self._mean) / self._std, index)
            if small:
                shrunk.append(maps.copy())
        if small:
            through(small, np.concatenate(shrunk), 0)
        return found

    def _first_stages(self, count: int) -> list[_Stage]:
        """Made when first needed: a cached run loads no Numba, and a shallow one no dense layer."""
        if len(self._stages) < count:
            from howdeep_extractor.kernels.steps import prepare

            with self._preparing:
                weights = ChainWeights(self._chain, self._network)
                for step, shape in self._steps[len(self._stages) : count]:
                    channels, *sides = step.output(shape)
                    output = *(sides or (1, 1)), channels
                    self._stages.append(_Stage(step.name, prepare(step, weights), output))
        return self._stages[:count]


def _two_buffers(large: list[_Stage], small: list[_Stage], images: int) -> list[Floats]:
    """Stages write to each in turn. Fresh memory for each would cost page faults."""
    from howdeep_extractor.kernels.products import aligned

    sizes = [math.prod(stage.shape) for stage in large]
    sizes += [images * math.prod(stage.shape) for stage in small]
    return [aligned(max(sizes)), aligned(max(sizes))]


def _read(maps: Floats, tap: Tap) -> Floats:
    """(images, height, width, channels) -> (images, tap.width)."""
    if tap.units == "mean":
        return np.asarray(maps.mean((1, 2), dtype=np.float64), np.float32)
    if tap.units == "all":
        return maps.transpose(0, 3, 1, 2).reshape(len(maps), -1)
    return maps.reshape(len(maps), -1).take(_channels_last(tap), axis=1)


@keeping_indices
def _channels_last(tap: Tap) -> Indices:
    """Where a sample's units lie in a flat map of ours. A tap counts them channels first."""
    channels = tap.layer.shape[0]
    channel, position = np.divmod(tap.indices(), tap.layer.size // channels)
    return np.asarray(position * channels + channel)
