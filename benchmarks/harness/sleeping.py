"""A simulated GPU: an engine that only sleeps, so that the path around it can be timed anywhere.

python -m benchmarks.harness.sleeping PORT SECONDS_PER_IMAGE serves an extractor with one.
"""

import sys
import threading
import time
from collections.abc import Sequence

import numpy as np

from benchmarks.harness.processes import Server, free_port
from howdeep_extractor import extractor
from howdeep_extractor.engines.devices import AllDevices
from howdeep_extractor.engines.engine import GPU_BATCH_SIZE, GPU_GRANULE, Engine
from howdeep_proto.arrays import Floats
from howdeep_proto.contract.sampling import Tap
from howdeep_proto.images.pixels import Pixels

H100_SECONDS = 1e-4
"""About what VGG16 takes for an image."""


class SleepingEngine(Engine):
    name, device = "sleeping", "cuda"
    lanes, batch_size, granule = 4, GPU_BATCH_SIZE, GPU_GRANULE

    def __init__(self, seconds_per_image: float) -> None:
        self.seconds_per_image, self.useful, self.padded = seconds_per_image, 0, 0
        self._device = threading.Lock()
        self._rows = np.random.default_rng(0).random((self.batch_size, 2**16), np.float32)

    def run(self, pixels: Pixels, taps: Sequence[Tap]) -> list[Floats]:
        with self._device:
            self.useful += len(pixels)
            self.padded += self.padded_size(len(pixels))
            time.sleep(self.padded_size(len(pixels)) * self.seconds_per_image)
        return np.split(self._rows[: len(pixels)], np.cumsum([tap.width for tap in taps]), 1)[:-1]


def install(seconds_per_image: float, devices: int = 1) -> list[SleepingEngine]:
    """Every network that this process loads from now on runs on these."""
    engines = [SleepingEngine(seconds_per_image) for _ in range(devices)]
    extractor.open_engine = lambda *arguments: AllDevices(engines)
    return engines


def sleeping_extractor(seconds_per_image: float, **env: str) -> Server:
    port = free_port()
    return Server([sys.executable, "-m", __name__, port, seconds_per_image], port, env)


if __name__ == "__main__":
    from howdeep.commands import serve

    install(float(sys.argv[2]))
    serve.extractor(port=int(sys.argv[1]))
