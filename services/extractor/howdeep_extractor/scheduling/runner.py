"""One network in service: decodes a batch, runs it, checks the numbers and caches them."""

from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from functools import partial

import numpy as np

from howdeep_extractor import metrics
from howdeep_extractor.cache.feature_cache import Cache
from howdeep_extractor.engines.engine import Engine
from howdeep_extractor.scheduling.batcher import Batcher, Work
from howdeep_proto.arrays import Floats
from howdeep_proto.contract.sampling import Tap
from howdeep_proto.images.pixels import BadImage, Pixels, unnamed_input
from howdeep_proto.options.features import InputFormat, Preprocessing
from howdeep_proto.parallel import CORES

Outcome = list[Floats] | BadImage
"""For one image: a row per tap, or what is wrong with it."""

# Shared by all lanes, which bounds how many large photographs are in memory at once.
_DECODERS = ThreadPoolExecutor(CORES, "howdeep-decoder")


@dataclass(frozen=True)
class PendingImage:
    """It has no name: requests that share an image each know it by their own."""

    data: bytes
    preprocessing: Preprocessing
    taps: tuple[Tap, ...]
    store_under: tuple[bytes | None, ...]
    """A cache key per tap; None where the cache has it already."""


class Runner:
    def __init__(self, engine: Engine, input: InputFormat, cache: Cache) -> None:
        self.engine, self.cache = engine, cache
        # Not a method: that cycle would keep an evicted network in memory.
        compute = partial(_compute, engine, input, cache)
        self.batcher = Batcher(compute, engine.lanes, engine.batch_size)


def _compute(engine: Engine, input: InputFormat, cache: Cache, batch: list[Work]) -> list[Outcome]:
    images: list[PendingImage] = [work.payload for work in batch]
    with metrics.STAGE_SECONDS.labels("decode").time():
        decoded = list(_DECODERS.map(partial(_decode, input), images))
    sound = [pixels for pixels in decoded if not isinstance(pixels, BadImage)]
    computed = iter(_run(engine, sound, images[0].taps) if sound else [])
    outcomes = [item if isinstance(item, BadImage) else next(computed) for item in decoded]
    fresh: dict[bytes, Floats] = {}
    for image, rows in zip(images, outcomes, strict=True):
        if not isinstance(rows, BadImage):
            fresh |= {key: row for key, row in zip(image.store_under, rows, strict=True) if key}
    with metrics.STAGE_SECONDS.labels("cache_write").time():
        cache.write(fresh)
    return outcomes


def _decode(input: InputFormat, image: PendingImage) -> Pixels | BadImage:
    try:
        return unnamed_input(image.data, image.preprocessing, input)
    except BadImage as fault:
        return BadImage(fault.reason, fault.kind)  # The traceback would keep the pixels alive.


def _run(engine: Engine, images: list[Pixels], taps: tuple[Tap, ...]) -> list[Outcome]:
    with metrics.STAGE_SECONDS.labels("network").time():
        layers = engine.run(np.stack(images), taps)
    metrics.BATCH_SIZE.observe(len(images))
    metrics.COMPUTED.inc(len(images))
    finite = np.all([np.isfinite(values).all(axis=1) for values in layers], axis=0)
    is_halved = engine.precision == "float16"
    advice = "Set HOWDEEP_PRECISION=float32" if is_halved else "Check the weights"
    overflow = BadImage(f"overflows the network. {advice}.")
    return [[values[i] for values in layers] if finite[i] else overflow for i in range(len(images))]
