"""Features as .npz or .h5, written batch by batch so that memory stays flat."""

import json
import shutil
import zipfile
from collections.abc import Callable, Iterable, Mapping
from pathlib import Path
from typing import IO, Any

import numpy as np

from howdeep_proto import __version__
from howdeep_proto.contract.features import FeatureBatch
from howdeep_proto.options.features import FeatureSpec

FORMAT_VERSION = 1


class _Labels:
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
    labels = _Labels(spec)
    labels.add(batch)
    widths = {layer: values.shape[1] for layer, values in batch.features.items()}
    _zip(file, labels, widths, lambda layer, entry: entry.write(batch.features[layer].tobytes()))


def write_npz(batches: Iterable[FeatureBatch], spec: FeatureSpec, path: Path) -> None:
    """A zip holds one layer after another, so they wait in scratch files beside `path`."""
    labels, widths, scratch = _Labels(spec), {}, dict[str, Path]()
    for batch in batches:
        labels.add(batch)
        for layer, values in batch.features.items():
            widths[layer] = values.shape[1]
            part = scratch.setdefault(layer, path.with_suffix(f".{len(scratch)}"))
            with part.open("ab") as file:
                file.write(values.data)

    def copy(layer: str, entry: IO[bytes]) -> None:
        with scratch[layer].open("rb") as part:
            shutil.copyfileobj(part, entry, 2**20)
        scratch[layer].unlink()

    with path.open("wb") as file:
        _zip(file, labels, widths, copy)


def _zip(
    file: IO[bytes],
    labels: _Labels,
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


def write_h5(batches: Iterable[FeatureBatch], spec: FeatureSpec, path: Path) -> None:
    import h5py

    labels = _Labels(spec)
    with h5py.File(path, "w", track_order=True, rdcc_nbytes=0) as file:
        for batch in batches:
            start = len(labels.texts["images"])
            labels.add(batch)
            for layer, values in batch.features.items():
                if layer not in file:
                    width = values.shape[1]
                    chunks = (max(1, 2**16 // width), width)
                    file.create_dataset(
                        layer, (0, width), "f4", maxshape=(None, width), chunks=chunks
                    )
                file[layer].resize(start + len(values), axis=0)
                file[layer][start:] = values
        for name, texts in labels.texts.items():
            file.create_dataset(name, data=texts, dtype=h5py.string_dtype())
        file.attrs["howdeep"] = json.dumps(labels.about)
