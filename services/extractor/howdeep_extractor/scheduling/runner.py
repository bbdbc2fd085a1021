"""One network in service: decodes a batch, runs it, checks the numbers and caches them."""

import os
from dataclasses import dataclass, field
from functools import partial
from typing import NamedTuple

import numpy as np

from howdeep_extractor import metrics
from howdeep_extractor.cache.feature_cache import Cache
from howdeep_extractor.engines.engine import Engine
from howdeep_extractor.scheduling.batcher import Batcher, Work
from howdeep_extractor.scheduling.decoders import decoders_of
from howdeep_proto.arrays import Floats
from howdeep_proto.contract.sampling import Tap
from howdeep_proto.images.pixels import BadImage, Pixels
from howdeep_proto.options.features import InputFormat, Preprocessing


@dataclass(frozen=True)
class Recipe:
    """What the images of a batch have in common. The names are the cache's."""

    cache: Cache
    setup: str
    tap_names: tuple[str, ...]
    preprocessing: Preprocessing = field(compare=False)
    taps: tuple[Tap, ...] = field(compare=False)


class PendingImage(NamedTuple):
    """It has no name: requests that share an image each know it by their own."""

    sha256: str
    data: bytes | Pixels


class Row(NamedTuple):
    """An image's place in the arrays of its batch, one for each tap."""

    arrays: list[Floats]
    position: int


class Runner:
    """Its work has a Recipe for a group and a PendingImage for a payload, and gives a Row."""

    def __init__(self, engine: Engine, input: InputFormat) -> None:
        self.engine = engine
        # Not a method: that cycle would keep an evicted network in memory.
        self.batcher = Batcher(partial(_compute, engine, input), engine.lanes, engine.granule)


def _compute(engine: Engine, input: InputFormat, batch: list[Work]) -> list[Row | BadImage]:
    recipe: Recipe = batch[0].group
    files, for_gpu = [work.payload.data for work in batch], engine.device != "cpu"
    with metrics.STAGE_SECONDS.labels("decode").time():
        decoders = decoders_of(os.getpid())
        pixels, faults = decoders.decode(files, recipe.preprocessing, input, for_gpu)
    outcomes: dict[int, Row | BadImage] = {**faults}
    if sound := [position for position in range(len(batch)) if position not in faults]:
        with metrics.STAGE_SECONDS.labels("network").time():
            arrays = engine.run(pixels[sound] if faults else pixels, recipe.taps)
        metrics.BATCH_SIZE.observe(len(sound))
        metrics.COMPUTED.inc(len(sound))
        is_finite = np.all([np.isfinite(values).all(axis=1) for values in arrays], axis=0)
        for row, position in enumerate(sound):
            outcomes[position] = Row(arrays, row) if is_finite[row] else _overflow(engine)
        images = [batch[position].payload.sha256 for position in np.compress(is_finite, sound)]
        kept = arrays if is_finite.all() else [values[is_finite] for values in arrays]
        recipe.cache.write(recipe.setup, images, dict(zip(recipe.tap_names, kept, strict=True)))
    return [outcomes[position] for position in range(len(batch))]


def _overflow(engine: Engine) -> BadImage:
    is_halved = engine.precision == "float16"
    advice = "Set HOWDEEP_PRECISION=float32" if is_halved else "Check the weights"
    return BadImage(f"overflows the network. {advice}.")
