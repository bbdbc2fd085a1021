"""What every engine offers, and the one that needs no network."""

from abc import ABC, abstractmethod
from collections.abc import Sequence

import numpy as np

from howdeep_proto.arrays import Floats
from howdeep_proto.contract.sampling import Tap
from howdeep_proto.images.pixels import Pixels
from howdeep_proto.parallel import CORES

GPU_BATCH_SIZE, GPU_GRANULE = 64, 4


class Engine(ABC):
    name: str
    device = "cpu"
    precision = "float32"
    note: str | None = None
    lanes = CORES
    """How many threads should call `run` at once."""
    batch_size = 16
    granule = 1
    """A GPU pads batches to a multiple of this, as cuDNN plans anew for each size that it meets."""
    can_halve = False
    """Whether `precision` may be set to float16."""

    @abstractmethod
    def run(self, pixels: Pixels, taps: Sequence[Tap]) -> list[Floats]:
        """(images, size, size, 3) -> (images, tap.width) per tap, in one pass that stops early."""

    @property
    def capacity(self) -> int:
        """How many images it works on at once."""
        return self.lanes * self.batch_size

    def padded_size(self, images: int) -> int:
        return images if images == 1 else images + -images % self.granule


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
