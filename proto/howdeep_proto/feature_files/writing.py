"""What goes into a feature file, and how it is packed as .npz. `Draft` writes the files."""

import io
import zipfile
from collections.abc import Iterable, Mapping, Sequence
from typing import IO, Any, NamedTuple, cast

import numpy as np
from numpy.typing import NDArray

from howdeep_proto.arrays import Floats, raw_bytes
from howdeep_proto.byte_parts import Part, PartsWriter
from howdeep_proto.contract.features import Failure
from howdeep_proto.errors import InputError, TooLargeError, listing
from howdeep_proto.feature_files import layout
from howdeep_proto.feature_files.layout import Header

_MOST_COMMENT_BYTES = 2**16 - 1

Texts = dict[str, list[str]]
"""The arrays of a file that hold text, by name."""


class Rows(NamedTuple):
    names: Sequence[str]
    features: Mapping[str, Floats]
    failures: Sequence[Failure]


def texts_of(names: Iterable[str], failures: Sequence[Failure]) -> Texts:
    texts = {layout.IMAGES: list(names)}
    if failures:
        texts[layout.FAILED_IMAGES] = [failure.name for failure in failures]
        texts[layout.ERRORS] = [failure.error for failure in failures]
    return texts


def check_layer_names(layers: Iterable[str]) -> None:
    if taken := layout.RESERVED.intersection(layers):
        raise InputError(f"In a feature file, {listing(taken)} can't name a layer. Rename it.")


def npz_reply(header: Header, batch: Rows) -> list[Part]:
    """Without the shapes and indices, which every reply would repeat. Copies no array."""
    check_layer_names(batch.features)
    file = PartsWriter()
    write_npz(cast(IO[bytes], file), header, texts_of(batch.names, batch.failures), batch.features)
    return file.parts


def write_npz(
    file: IO[bytes],
    header: Header,
    texts: Texts,
    arrays: Mapping[str, NDArray[Any]],
    placed: Sequence[zipfile.ZipInfo] = (),
) -> None:
    """`placed` are entries that lie in the file already, before its current position."""
    with zipfile.ZipFile(file, "w") as archive:

        def add(name: str, values: NDArray[Any]) -> None:
            with archive.open(f"{name}.npy", "w", force_zip64=True) as entry:
                if values.dtype == np.float32:
                    entry.writelines([npy_header(values.shape), raw_bytes(values)])
                else:
                    np.save(entry, values)

        archive.comment = npz_comment(header)
        for name, lines in texts.items():
            add(name, np.array(lines, str))
        archive.filelist += placed
        for name, values in arrays.items():
            add(name, values)


def npz_comment(header: Header) -> bytes:
    if len(comment := header.as_text().encode()) > _MOST_COMMENT_BYTES:
        raise TooLargeError(f"An .npz can't describe {len(header.layers)} layers. Use an .h5 file.")
    return comment


def npy_header(shape: tuple[int, ...]) -> bytes:
    """Of an array of float32."""
    about, header = {"descr": "<f4", "fortran_order": False, "shape": shape}, io.BytesIO()
    np.lib.format.write_array_header_1_0(header, about)
    return header.getvalue()
