"""`howdeep.extract`."""

import logging
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from os import PathLike
from pathlib import Path
from typing import Any

import numpy as np

from howdeep.sources import open_source
from howdeep_proto.arrays import Floats
from howdeep_proto.contract.features import Failure, FeatureBatch, Provenance
from howdeep_proto.contract.source import FeatureSource
from howdeep_proto.errors import InputError
from howdeep_proto.images.folders import ImageFile, scan_folder
from howdeep_proto.options.features import FeatureSpec
from howdeep_proto.progress import Progress, silent

log = logging.getLogger("howdeep")

AnyPath = str | PathLike[str]


@dataclass(frozen=True, repr=False, eq=False)
class Features(Mapping[str, Floats]):
    """`features["conv5_2"][i]` belongs to `features.images[i]`."""

    images: list[str]
    layers: dict[str, Floats]
    """Layer name -> (images, units)."""
    provenance: Provenance
    skipped: list[Failure]
    """With `skip_bad`, the images that have no row, and why."""

    def __getitem__(self, layer: str) -> Floats:
        return self.layers[layer]

    def __iter__(self) -> Iterator[str]:
        return iter(self.layers)

    def __len__(self) -> int:
        return len(self.layers)

    def __repr__(self) -> str:
        return f"<{self.provenance.model} features of {len(self.images)} images: {[*self.layers]}>"


def extract(
    images: AnyPath | Iterable[AnyPath],
    model: str = "vgg16",
    layers: str | Sequence[str] = (),
    *,
    extractor: str | None = None,
    skip_bad: bool = False,
    progress: Progress = silent,
    **options: Any,
) -> Features:
    """Layer activations for a folder of images, one file, or a list of files.

    `extractor` is the URL of a running extractor. `options` are the flags of `howdeep extract`:
    `units`, `seed`, `fit`, `background`, `grey` and `luminance`.
    """
    spec = FeatureSpec.checked(model=model, layers=layers, **options)
    if isinstance(images, str | PathLike):
        files = scan_folder(Path(images)).images
    else:
        files = [ImageFile(str(path), Path(path).expanduser()) for path in images]
    names: list[str] = []
    skipped: list[Failure] = []
    arrays: dict[str, Floats] = {}
    with open_source(extractor) as source:
        for batch in watched_batches(source, files, spec, skip_bad, progress):
            for layer, values in batch.features.items():
                if layer not in arrays:
                    arrays[layer] = np.empty((len(files), values.shape[1]), np.float32)
                arrays[layer][len(names) : len(names) + len(values)] = values
            names += batch.names
            skipped += batch.failures
    rows = {layer: values[: len(names)] for layer, values in arrays.items()}
    return Features(names, rows, batch.provenance, skipped)


def watched_batches(
    source: FeatureSource,
    images: Sequence[ImageFile],
    spec: FeatureSpec,
    skip_bad: bool,
    progress: Progress,
) -> Iterator[FeatureBatch]:
    """Reports progress, skipped images and how much came from the cache."""
    batches, stage = source.features(images, spec, skip_bad), f"{spec.model} features"
    good = failed = cached = 0
    progress(stage, 0, len(images))
    for batch in batches:
        for failure in batch.failures:
            log.warning("Skipped: %s", failure.error)
        good, failed = good + len(batch.names), failed + len(batch.failures)
        cached += sum(batch.cached)
        progress(stage, good + failed, len(images))
        yield batch
    if not good:
        raise InputError("No image could be read. Name a folder or files that hold images.")
    log.info("Images: %d computed, %d cached, %d skipped.", good - cached, cached, failed)
