"""A feature file that is laid out in advance, so each row is written once, to its final place.

Memory stays flat, and an interrupted writer can go on where it was.
"""

import math
import os
import shutil
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Self
from zipfile import ZipInfo

import numpy as np
from zlib_ng.zlib_ng import crc32  # Several times as fast as zlib's, which would set the pace.

from howdeep_proto.arrays import Floats, raw_bytes
from howdeep_proto.errors import InputError, TooLargeError
from howdeep_proto.feature_files import layout
from howdeep_proto.feature_files.layout import Header
from howdeep_proto.feature_files.writing import (
    Texts,
    check_layer_names,
    npy_header,
    npz_comment,
    write_npz,
)

_MOST_MATLAB_BYTES = 2**31 - 2**10
_COPIED_BYTES = 2**25

Shapes = Mapping[str, tuple[int, ...]]


@dataclass
class Draft:
    path: Path
    header: Header
    texts: Texts
    """It has room for a row for each of its images."""
    row_shapes: Shapes
    starts: Mapping[str, int]
    """Each layer's first byte."""
    rows: int = field(default=0, init=False)
    """How many are written."""

    def __post_init__(self) -> None:
        self.checksums = {layer: crc32(npy_header(it)) for layer, it in self._shapes().items()}
        """Of each layer so far, as an .npz file needs them at the end."""

    @classmethod
    def create(cls, path: Path, header: Header, texts: Texts, row_shapes: Shapes) -> Self:
        """Refuses what the format or the disk can't hold, before any row is computed for it."""
        check_layer_names(row_shapes)
        shapes = {layer: (len(texts[layout.IMAGES]), *row) for layer, row in row_shapes.items()}
        path.write_bytes(b"")
        size, free = sum(map(_bytes_of, shapes.values())), shutil.disk_usage(path).free
        if size > free:
            raise TooLargeError(
                f"The features need {size / 1e9:.1f} GB, and their disk has {free / 1e9:.1f} GB "
                "free. Write them elsewhere, or ask for fewer layers or --units."
            )
        format = layout.format_of(path.name)
        if format == "npz":
            npz_comment(header)
        elif format == "mat":
            _check_for_matlab(shapes)
        starts = _lay_out_h5(path, header, texts, shapes) if format == "h5" else _in_turn(shapes)
        return cls(path, header, texts, row_shapes, starts)

    def append(self, features: Mapping[str, Floats]) -> None:
        with self.path.open("r+b") as file:
            for layer, values in features.items():
                file.seek(self._place(layer, self.rows))
                file.write(raw_bytes(values))
        self.count_as_written(features)

    def count_as_written(self, features: Mapping[str, Floats]) -> None:
        for layer, values in features.items():
            self.checksums[layer] = crc32(raw_bytes(values), self.checksums[layer])
        self.rows += len(values)

    def read(self, start: int, stop: int) -> dict[str, Floats]:
        return {layer: self._read(layer, start, stop) for layer in self.starts}

    def copy(self, path: Path, texts: Texts) -> Self:
        """The same rows with other texts, for when some images gave none."""
        other = self.create(path, self.header, texts, self.row_shapes)
        step = 1 + _COPIED_BYTES // sum(map(_bytes_of, self.row_shapes.values()))
        for start in range(0, self.rows, step):
            other.append(self.read(start, min(start + step, self.rows)))
        return other

    def finish(self) -> Path:
        """The whole file: at `path`, or beside it. The rows stay as they are."""
        assert self.rows == len(self.texts[layout.IMAGES])
        format = layout.format_of(self.path.name)
        if format == "mat":
            return self._write_mat(self.path.with_suffix(".whole"))
        if format == "npz":
            self._finish_npz()
        return self.path

    def _shapes(self) -> Shapes:
        count = len(self.texts[layout.IMAGES])
        return {layer: (count, *row) for layer, row in self.row_shapes.items()}

    def _place(self, layer: str, row: int) -> int:
        return self.starts[layer] + row * _bytes_of(self.row_shapes[layer])

    def _read(self, layer: str, start: int, stop: int) -> Floats:
        shape = (stop - start, *self.row_shapes[layer])
        offset = self._place(layer, start)
        return np.fromfile(self.path, "<f4", math.prod(shape), offset=offset).reshape(shape)

    def _finish_npz(self) -> None:
        entries = []
        with self.path.open("r+b") as file:
            for layer, shape in self._shapes().items():
                entry, heading = _zip_entry(layer, shape, self.checksums[layer])
                entry.header_offset = file.seek(self.starts[layer] - len(heading))
                file.write(heading)
                entries.append(entry)
            file.truncate(file.seek(self._place(layer, self.rows)))
            about = {
                f"{group}/{layer}": values
                for group, members in _about_layers(self.header).items()
                for layer, values in members.items()
            }
            write_npz(file, self.header, self.texts, about, placed=entries)

    def _write_mat(self, path: Path) -> Path:
        def variables() -> Iterator[tuple[str, object]]:
            for name, lines in self.texts.items():
                yield name, np.array(lines, object)  # Cells: a matrix of characters is padded.
            for layer in self.starts:
                yield layout.matlab_name(layer), self._read(layer, 0, self.rows)
            for group, members in _about_layers(self.header).items():
                yield group, {layout.matlab_name(layer): it for layer, it in members.items()}
            yield layout.HEADER, self.header.as_text()

        with path.open("wb") as file:
            for name, value in variables():
                savemat = layout.scipy_io().savemat
                savemat(file, {name: value}, long_field_names=True, oned_as="column")
        return path


def _bytes_of(shape: tuple[int, ...]) -> int:
    return 4 * math.prod(shape)


def _about_layers(header: Header) -> dict[str, Mapping[str, np.ndarray[Any, Any]]]:
    shapes = {text: np.array(layer.shape) for text, layer in header.layers.items()}
    groups = {layout.SHAPES: shapes, layout.INDICES: header.indices()}
    return {group: arrays for group, arrays in groups.items() if arrays}


def _zip_entry(layer: str, shape: tuple[int, ...], checksum: int) -> tuple[ZipInfo, bytes]:
    """With all the bytes that go before its rows."""
    entry, npy = ZipInfo(f"{layer}.npy"), npy_header(shape)
    entry.CRC, entry.external_attr = checksum, 0o600 << 16
    entry.file_size = entry.compress_size = len(npy) + _bytes_of(shape)
    return entry, entry.FileHeader(zip64=True) + npy


def _in_turn(shapes: Shapes) -> dict[str, int]:
    """One layer after another, as in an .npz file."""
    starts, end = {}, 0
    for layer, shape in shapes.items():
        starts[layer] = end + len(_zip_entry(layer, shape, 0)[1])
        end = starts[layer] + _bytes_of(shape)
    return starts


def _lay_out_h5(path: Path, header: Header, texts: Texts, shapes: Shapes) -> dict[str, int]:
    """Writes all but the rows. HDF5 never opens it again, so no kill can leave it inconsistent."""
    import h5py

    starts = {}
    with h5py.File(path, "w", track_order=True) as file:
        for layer, shape in shapes.items():
            if "/" in layer:
                raise InputError(f"In HDF5, {layer!r} would name a group. Write an .npz file.")
            at_once = h5py.h5p.create(h5py.h5p.DATASET_CREATE)
            at_once.set_alloc_time(h5py.h5d.ALLOC_TIME_EARLY)
            array = file.create_dataset(layer, shape, "<f4", dcpl=at_once, fill_time="never")
            starts[layer] = array.id.get_offset()
        for name, lines in texts.items():
            file.create_dataset(name, data=lines, dtype=h5py.string_dtype())
        for group, members in _about_layers(header).items():
            file.create_group(group).update(members)
        file.attrs[layout.HEADER] = header.as_text()
    with path.open("r+b") as written:
        os.fsync(written.fileno())  # Unlike the rows, this part has no checksum.
    return starts


def _check_for_matlab(shapes: Shapes) -> None:
    layout.scipy_io()
    if len({layout.matlab_name(layer) for layer in shapes} - layout.RESERVED) < len(shapes):
        raise InputError("Two layers would get the same name in MATLAB. Write an .h5 file.")
    for layer, shape in shapes.items():
        if _bytes_of(shape) > _MOST_MATLAB_BYTES:
            raise TooLargeError(f"{layer!r} is over a .mat file's 2 GB a layer. Write an .h5 file.")
