"""`howdeep.extract`."""

from collections.abc import Iterator, Sequence
from itertools import chain
from typing import Any

import numpy as np

from howdeep.sources import open_models, split_models
from howdeep.wrapping import WrappedModel
from howdeep_proto.arrays import Floats
from howdeep_proto.contract.features import Failure
from howdeep_proto.contract.source import FeatureSource
from howdeep_proto.errors import InputError
from howdeep_proto.feature_files.features import Features
from howdeep_proto.feature_files.layout import Header
from howdeep_proto.feature_files.writing import Rows
from howdeep_proto.images.folders import ImageFile
from howdeep_proto.images.in_memory import gather_images
from howdeep_proto.options.features import FeatureSpec
from howdeep_proto.progress import Progress, log, silent


def extract(
    images: Any,
    model: str | WrappedModel = "vgg16",
    layers: str | Sequence[str] = (),
    *,
    extractor: str | None = None,
    skip_bad: bool = False,
    progress: Progress = silent,
    **options: Any,
) -> Features:
    """Layer activations for a folder of images, one image, or a list or dict of them.

    An image is a path, a PIL image, or an array or tensor of uint8 or of floats from 0 to 1.
    `extractor` is the URL of a running extractor. `options` are the flags of `howdeep extract`:
    `units`, `seed`, `size`, `fit`, `background`, `grey` and `luminance`.
    """
    [name], wrapped = split_models([model])
    spec = FeatureSpec.checked(model=name, layers=layers, **options)
    files = gather_images(images)
    names: list[str] = []
    skipped: list[Failure] = []
    arrays: dict[str, Floats] = {}
    with open_models(wrapped, spec, extractor) as source:
        header, batches = start_extraction(source, files, spec, skip_bad, progress)
        for batch in batches:
            for layer, values in batch.features.items():
                if layer not in arrays:
                    arrays[layer] = np.empty((len(files), values.shape[1]), np.float32)
                arrays[layer][len(names) : len(names) + len(values)] = values
            names += batch.names
            skipped += batch.failures
    rows = {layer: values[: len(names)] for layer, values in arrays.items()}
    return Features(names, rows, header=header, skipped=skipped)


def start_extraction(
    source: FeatureSource,
    images: Sequence[ImageFile],
    spec: FeatureSpec,
    skip_bad: bool,
    progress: Progress,
) -> tuple[Header, Iterator[Rows]]:
    """Reports the weights, any sampling, progress, skipped images and what came from the cache."""
    if not images:
        raise InputError("There are no images. Name a folder or files that hold some.")
    model, stage = source.describe(spec.model, spec.layers, spec.size), f"{spec.model} features"
    batches = source.features(images, spec, skip_bad)
    progress(stage, 0, len(images))
    first = next(batches)
    header = Header.of(spec, model, first.provenance)

    def watched() -> Iterator[Rows]:
        good = failed = cached = 0
        for batch in chain([first], batches):
            for failure in batch.failures:
                log.warning("Skipped: %s", failure.error)
            good, failed = good + len(batch.names), failed + len(batch.failures)
            cached += sum(batch.cached)
            progress(stage, good + failed, len(images))
            yield Rows(batch.names, batch.features, batch.failures)
        if not good:
            raise InputError("No image could be read. Name a folder or files that hold images.")
        log.info("Images: %d computed, %d cached, %d skipped.", good - cached, cached, failed)

    if first.provenance.weights:
        log.info("%s: %s.", spec.model, first.provenance.weights)
    if sampled := [text for text, tap in header.taps().items() if isinstance(tap.units, int)]:
        kept = f"{spec.units:,} units each from {len(sampled)} of {len(header.layers)} layers"
        log.info("Sampled %s. --units all keeps every unit.", kept)
    return header, watched()
