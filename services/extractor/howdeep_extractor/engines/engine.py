"""What every engine offers, and the one that needs no network."""

from abc import ABC, abstractmethod
from collections.abc import Sequence

import numpy as np

from howdeep_proto.arrays import Floats
from howdeep_proto.contract.sampling import Tap
from howdeep_proto.errors import UnavailableError
from howdeep_proto.images.pixels import Pixels
from howdeep_proto.parallel import CORES

GPU_BATCH_SIZES = (1, 8, 32, 128)
"""Batches are padded to these, as cuDNN plans anew for each size that it meets."""


class DeviceFullError(UnavailableError, MemoryError):
    def __init__(self) -> None:
        super().__init__("The device is out of memory. Free some and try again.")


class Engine(ABC):
    name: str
    device = "cpu"
    precision = "float32"
    note: str | None = None
    lanes = CORES
    """How many threads should call `run` at once."""
    batch_size = 16

    @abstractmethod
    def run(self, pixels: Pixels, taps: Sequence[Tap]) -> list[Floats]:
        """(images, size, size, 3) -> (images, tap.width) per tap, in one pass that stops early.

        Raises DeviceFullError if the batch does not fit on the device.
        """


class PixelEngine(Engine):
    """The control without a network: values from 0 to 1."""

    name = "numpy"

    def run(self, pixels: Pixels, taps: Sequence[Tap]) -> list[Floats]:
        found = []
        for tap in taps:
            channel, row, column = np.unravel_index(tap.indices(), tap.layer.shape)
            values = pixels.mean((1, 2)) if tap.units == "mean" else pixels[:, row, column, channel]
            found.append(np.ascontiguousarray(values, np.float32) / np.float32(255))
        return found


def padded_size(images: int) -> int:
    return next((size for size in GPU_BATCH_SIZES if size >= images), images)
