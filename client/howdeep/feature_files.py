"""Features as .npz or .h5, written batch by batch so that memory stays flat."""

import json
import shutil
from collections.abc import Iterable
from pathlib import Path
from typing import IO

from howdeep_proto.contract.feature_files import Labels, write_zip
from howdeep_proto.contract.features import FeatureBatch
from howdeep_proto.options.features import FeatureSpec


def write_npz(batches: Iterable[FeatureBatch], spec: FeatureSpec, path: Path) -> None:
    """A zip holds one layer after another, so they wait in scratch files beside `path`."""
    labels, widths, scratch = Labels(spec), {}, dict[str, Path]()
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
        write_zip(file, labels, widths, copy)


def write_h5(batches: Iterable[FeatureBatch], spec: FeatureSpec, path: Path) -> None:
    import h5py

    labels = Labels(spec)
    with h5py.File(path, "w", track_order=True, rdcc_nbytes=0) as file:
        for batch in batches:
            start = len(labels.texts["images"])
            labels.add(batch)
            for layer, values in batch.features.items():
                if layer not in file:
                    width = values.shape[1]
                    chunk = (max(1, 2**16 // width), width)
                    file.create_dataset(
                        layer, (0, width), "f4", maxshape=(None, width), chunks=chunk
                    )
                file[layer].resize(start + len(values), axis=0)
                file[layer][start:] = values
        for name, texts in labels.texts.items():
            file.create_dataset(name, data=texts, dtype=h5py.string_dtype())
        file.attrs["howdeep"] = json.dumps(labels.about)
