"""Writes feature files batch by batch, so that memory stays flat."""

import math
import zipfile
from collections.abc import Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import IO, Any, NamedTuple, cast

import numpy as np

from howdeep_proto.arrays import Floats, raw_bytes
from howdeep_proto.byte_parts import Part, PartsWriter
from howdeep_proto.contract.features import Failure
from howdeep_proto.errors import InputError, TooLargeError, listing
from howdeep_proto.feature_files import layout
from howdeep_proto.feature_files.layout import Header

_MOST_MATLAB_BYTES = 2**31 - 2**10
_MOST_COMMENT_BYTES = 2**16 - 1
_BLOCK_BYTES = 2**22

Texts = dict[str, list[str]]


class Rows(NamedTuple):
    names: Sequence[str]
    features: Mapping[str, Floats]
    failures: Sequence[Failure]


def write_features(path: Path, header: Header, batches: Iterable[Rows]) -> None:
    """Scratch files go beside `path`, so it should come from `new_file`."""
    format, texts = layout.format_of(path.name), Texts({layout.IMAGES: []})
    arrays = (_noting_names(batch, texts) for batch in batches)
    if format == "h5":
        _write_h5(path, header, arrays, texts)
        return
    if format == "mat":
        layout.scipy_io()  # Fails before the network runs.
    layers = _layer_by_layer(arrays, path)
    with path.open("wb") as file:
        (_write_npz if format == "npz" else _write_mat)(file, header, layers, texts)


def npz_reply(header: Header, batch: Rows) -> list[Part]:
    """Without the shapes and indices, which every reply would repeat. Copies no array."""
    file, texts = PartsWriter(), Texts({layout.IMAGES: []})
    _write_zip(cast(IO[bytes], file), header, _noting_names(batch, texts), texts)
    return file.parts


def _noting_names(batch: Rows, texts: Texts) -> Mapping[str, Floats]:
    if taken := layout.RESERVED.intersection(batch.features):
        raise InputError(f"In a feature file, {listing(taken)} can't name a layer. Rename it.")
    texts[layout.IMAGES] += batch.names
    for failure in batch.failures:
        texts.setdefault(layout.FAILED_IMAGES, []).append(failure.name)
        texts.setdefault(layout.ERRORS, []).append(failure.error)
    return batch.features


def _about_layers(header: Header) -> dict[str, Mapping[str, np.ndarray[Any, Any]]]:
    shapes = {text: np.array(layer.shape) for text, layer in header.layers.items()}
    groups = {layout.SHAPES: shapes, layout.INDICES: header.indices()}
    return {group: arrays for group, arrays in groups.items() if arrays}


class _Spooled(NamedTuple):
    """One layer's rows in a scratch file."""

    path: Path
    row_shape: tuple[int, ...]

    def blocks(self) -> Iterator[bytes]:
        with self.path.open("rb") as file:
            while block := file.read(_BLOCK_BYTES):
                yield block
        self.path.unlink()


def _layer_by_layer(batches: Iterable[Mapping[str, Floats]], beside: Path) -> dict[str, _Spooled]:
    """These formats hold one layer after another, so the rows wait in scratch files."""
    layers: dict[str, _Spooled] = {}
    for batch in batches:
        for layer, values in batch.items():
            fresh = _Spooled(beside.with_suffix(f".{len(layers)}"), values.shape[1:])
            with layers.setdefault(layer, fresh).path.open("ab") as file:
                file.write(values.data)
    return layers


def _write_npz(
    file: IO[bytes], header: Header, layers: Mapping[str, _Spooled], texts: Texts
) -> None:
    entries: dict[str, Any] = dict(layers)
    for group, members in _about_layers(header).items():
        entries |= {f"{group}/{layer}": values for layer, values in members.items()}
    _write_zip(file, header, entries, texts)


def _write_zip(file: IO[bytes], header: Header, entries: Mapping[str, Any], texts: Texts) -> None:
    if len(comment := header.as_text().encode()) > _MOST_COMMENT_BYTES:
        raise TooLargeError(f"An .npz can't describe {len(header.layers)} layers. Use an .h5 file.")
    with zipfile.ZipFile(file, "w") as archive:
        archive.comment = comment
        lists = {name: np.array(lines, str) for name, lines in texts.items()}
        for name, values in {**lists, **entries}.items():
            with archive.open(f"{name}.npy", "w", force_zip64=True) as entry:
                if isinstance(values, _Spooled):
                    shape = (len(texts[layout.IMAGES]), *values.row_shape)
                    _write_floats(entry, shape, values.blocks())
                elif values.dtype == np.float32:
                    _write_floats(entry, values.shape, [raw_bytes(values)])
                else:
                    np.save(entry, values)


def _write_floats(npy: IO[bytes], shape: tuple[int, ...], blocks: Iterable[Part]) -> None:
    about = {"descr": "<f4", "fortran_order": False, "shape": shape}
    np.lib.format.write_array_header_1_0(npy, about)
    npy.writelines(blocks)


def _write_mat(
    file: IO[bytes], header: Header, layers: Mapping[str, _Spooled], texts: Texts
) -> None:
    variables = {layout.matlab_name(layer) for layer in layers} - layout.RESERVED
    if len(variables) < len(layers):
        raise InputError("Two layers would get the same name in MATLAB. Write an .h5 file.")

    def save(name: str, value: object) -> None:
        layout.scipy_io().savemat(file, {name: value}, long_field_names=True, oned_as="column")

    for name, lines in texts.items():
        save(name, np.array(lines, object))  # A cell array: a matrix of characters is padded.
    for layer, rows in layers.items():
        if rows.path.stat().st_size > _MOST_MATLAB_BYTES:
            raise TooLargeError(f"{layer!r} is over a .mat file's 2 GB a layer. Write an .h5 file.")
        values = np.fromfile(rows.path, np.float32).reshape(-1, *rows.row_shape)
        rows.path.unlink()
        save(layout.matlab_name(layer), values)
    for group, members in _about_layers(header).items():
        save(group, {layout.matlab_name(layer): values for layer, values in members.items()})
    save(layout.HEADER, header.as_text())


def _write_h5(
    path: Path, header: Header, batches: Iterable[Mapping[str, Floats]], texts: Texts
) -> None:
    import h5py

    with h5py.File(path, "w", track_order=True, rdcc_nbytes=0) as file:
        for batch in batches:
            for layer, values in batch.items():
                if "/" in layer:
                    raise InputError(f"In HDF5, {layer!r} would name a group. Write an .npz file.")
                if layer not in file:
                    row = values.shape[1:]
                    chunk = (max(1, 2**16 // math.prod(row)), *row)
                    file.create_dataset(layer, (0, *row), "f4", maxshape=(None, *row), chunks=chunk)
                start = len(file[layer])
                file[layer].resize(start + len(values), axis=0)
                file[layer][start:] = values
        for name, lines in texts.items():
            file.create_dataset(name, data=lines, dtype=h5py.string_dtype())
        for group, members in _about_layers(header).items():
            file.create_group(group).update(members)
        file.attrs[layout.HEADER] = header.as_text()
