"""The layout of a feature file, which the command writes and the extractor sends."""

import json
import zipfile
from collections.abc import Callable, Mapping
from typing import IO, Any

import numpy as np

from howdeep_proto import __version__
from howdeep_proto.contract.features import FeatureBatch
from howdeep_proto.options.features import FeatureSpec

FORMAT_VERSION = 1


class Labels:
    """What a file holds besides the numbers."""

    def __init__(self, spec: FeatureSpec) -> None:
        self.texts: dict[str, list[str]] = {"images": []}
        self.about: dict[str, Any] = {"format_version": FORMAT_VERSION, "howdeep": __version__}
        self.about["settings"] = spec.model_dump(include={*FeatureSpec.model_fields} - {"layers"})

    def add(self, batch: FeatureBatch) -> None:
        self.about["provenance"] = batch.provenance.model_dump(exclude_none=True)
        self.texts["images"] += batch.names
        for failure in batch.failures:
            self.texts.setdefault("failed_images", []).append(failure.name)
            self.texts.setdefault("errors", []).append(failure.error)


def write_npz_batch(batch: FeatureBatch, spec: FeatureSpec, file: IO[bytes]) -> None:
    labels = Labels(spec)
    labels.add(batch)
    widths = {layer: values.shape[1] for layer, values in batch.features.items()}
    write_zip(
        file, labels, widths, lambda layer, entry: entry.write(batch.features[layer].tobytes())
    )


def write_zip(
    file: IO[bytes],
    labels: Labels,
    widths: Mapping[str, int],
    write_values: Callable[[str, IO[bytes]], object],
) -> None:
    with zipfile.ZipFile(file, "w") as archive:
        # In the comment, so that every array but `images` is a layer.
        archive.comment = json.dumps(labels.about).encode()
        for name, texts in labels.texts.items():
            with archive.open(f"{name}.npy", "w", force_zip64=True) as entry:
                np.save(entry, np.array(texts, str))
        for layer, width in widths.items():
            shape = (len(labels.texts["images"]), width)
            with archive.open(f"{layer}.npy", "w", force_zip64=True) as entry:
                header = {"descr": "<f4", "fortran_order": False, "shape": shape}
                np.lib.format.write_array_header_1_0(entry, header)
                write_values(layer, entry)
