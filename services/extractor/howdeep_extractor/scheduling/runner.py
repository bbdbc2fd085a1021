"""One network in service: decodes a batch, runs it, checks the numbers and caches them."""

from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass

import numpy as np

from howdeep_extractor import metrics
from howdeep_extractor.cache.feature_cache import Cache
from howdeep_extractor.engines.engine import CORES, Engine
from howdeep_extractor.sampling import Tap
from howdeep_extractor.scheduling.batcher import Batcher, Work
from howdeep_proto.arrays import Floats
from howdeep_proto.errors import HowdeepError, InputError
from howdeep_proto.images.pixels import Pixels, network_input
from howdeep_proto.options.features import InputFormat, Preprocessing

UNNAMED = "\0"
"""Stands for the file's name in errors: requests that share an image each know it by their own."""

# Shared by all lanes, which bounds how many large photographs are in memory at once.
_DECODERS = ThreadPoolExecutor(CORES, "howdeep-decoder")


@dataclass(frozen=True)
class Task:
    data: bytes
    preprocessing: Preprocessing
    taps: tuple[Tap, ...]
    store_under: tuple[bytes | None, ...]
    """A cache key per tap; None where the cache has it already."""


class Runner:
    def __init__(self, engine: Engine, input: InputFormat, cache: Cache) -> None:
        self.engine = engine
        self.batcher = Batcher(
            lambda batch: _compute(batch, engine, input, cache), engine.lanes, engine.batch_size
        )


def _compute(
    batch: list[Work], engine: Engine, input: InputFormat, cache: Cache
) -> list[list[Floats] | HowdeepError]:
    """For each image, a row per tap or its own error."""
    tasks: list[Task] = [work.payload for work in batch]

    def decode(task: Task) -> Pixels | HowdeepError:
        try:
            return network_input(task.data, UNNAMED, task.preprocessing, input)
        except HowdeepError as error:
            return type(error)(str(error))  # The traceback would keep the whole batch alive.

    with metrics.STAGE_SECONDS.labels("decode").time():
        decoded = list(_DECODERS.map(decode, tasks))
    images = {i: pixels for i, pixels in enumerate(decoded) if isinstance(pixels, np.ndarray)}
    results: dict[int, list[Floats] | HowdeepError] = {
        i: error for i, error in enumerate(decoded) if isinstance(error, HowdeepError)
    }
    if images:
        with metrics.STAGE_SECONDS.labels("network").time():
            layers = engine.run(np.stack(list(images.values())), tasks[0].taps)
        metrics.BATCH_SIZE.observe(len(images))
        metrics.COMPUTED.inc(len(images))
        finite = np.all([np.isfinite(values).all(axis=1) for values in layers], axis=0)
        fresh: dict[bytes, Floats] = {}
        for row, i in enumerate(images):
            if finite[row]:
                results[i] = rows = [values[row] for values in layers]
                fresh |= {k: v for k, v in zip(tasks[i].store_under, rows, strict=True) if k}
            else:
                advice = (
                    "Check the weights"
                    if engine.precision == "float32"
                    else "Set HOWDEEP_PRECISION=float32"
                )
                results[i] = InputError(
                    f"The network overflows on the image {UNNAMED!r}. {advice}."
                )
        with metrics.STAGE_SECONDS.labels("cache_write").time():
            cache.write(fresh)
    return [results[i] for i in range(len(tasks))]
