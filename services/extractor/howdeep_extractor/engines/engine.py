"""What every engine offers, and how two engines' numbers are compared."""

from abc import ABC, abstractmethod
from collections.abc import Sequence

import numpy as np
from joblib import cpu_count
from PIL import Image

from howdeep_extractor.sampling import Tap
from howdeep_proto.arrays import Floats
from howdeep_proto.errors import UnavailableError
from howdeep_proto.images.pixels import Pixels

CORES: int = cpu_count()
"""Respects a container's quota."""

GPU_BATCH_SIZES = (1, 8, 32, 128)
"""Batches are padded to these, as cuDNN plans anew for each size that it meets."""


class DeviceFullError(UnavailableError, MemoryError):
    def __init__(
        self, message: str = "The device is out of memory. Free some and try again."
    ) -> None:
        super().__init__(message)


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
        return [self._read(pixels, tap) / np.float32(255) for tap in taps]

    @staticmethod
    def _read(pixels: Pixels, tap: Tap) -> Floats:
        channel, row, column = np.unravel_index(tap.indices(), tap.layer.shape)
        values = pixels.mean((1, 2)) if tap.units == "mean" else pixels[:, row, column, channel]
        return np.ascontiguousarray(values, np.float32)


def padded_size(images: int) -> int:
    return next((size for size in GPU_BATCH_SIZES if size >= images), images)


def probe_images(count: int, size: int) -> Pixels:
    """Seeded noise summed over scales, which like a photograph has structure at each of them."""
    random = np.random.default_rng(0)

    def noise(side: int) -> Pixels:
        cells = Image.fromarray(random.integers(0, 256, (side, side, 3), np.uint8))
        return np.asarray(cells.resize((size, size), Image.Resampling.BICUBIC))

    means = np.array([np.mean([noise(side) for side in (3, 9, 27, 81)], 0) for _ in range(count)])
    return np.asarray(np.clip(128 + 2 * (means - 128), 0, 255), np.uint8)


def worst_error(found: Sequence[Floats], expected: Sequence[Floats]) -> float:
    """The largest relative L2 error of any layer; infinite if a value is not finite."""
    errors = [
        np.linalg.norm(ours - theirs) / max(float(np.linalg.norm(theirs)), 1e-30)
        for ours, theirs in zip(found, expected, strict=True)
    ]
    return float(np.max(errors)) if np.isfinite(errors).all() else np.inf
