"""Opens feature files, whoever wrote them. Large arrays stay on disk where the format allows."""

import json
import struct
import zipfile
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from howdeep_proto.errors import HowdeepError, InputError, listing
from howdeep_proto.feature_files import layout
from howdeep_proto.feature_files.layout import Header
from howdeep_proto.files.versions import check_version

_LOCAL_ZIP_HEADER = struct.Struct("<26xHH")
"""It ends in the lengths of the two fields that lie between it and the data."""
_SMALL_HDF5_BYTES = 2048
"""HDF5 packs smaller arrays into earlier gaps, and appends the others."""

Arrays = dict[str, Any]


class Stored(NamedTuple):
    images: list[str]
    layers: Arrays
    header: Header


def read_features(path: Path, name: str) -> Stored:
    """`name` gives the format, and is what errors call the file."""
    read = {"npz": _read_npz, "h5": _read_h5, "mat": _read_mat}[layout.format_of(name)]
    if not path.is_file():
        raise InputError(f"There is no file {name!r}. Check the path.")
    try:
        arrays, text = read(path, name)
        header = _header(text, name)
        if layout.IMAGES not in arrays:
            raise InputError(
                f"{name!r} has no array `images`, only {listing(arrays)}. Add one that names each "
                "row's image, such as animal/cat.jpg."
            )
        images = _texts(arrays[layout.IMAGES], name)
    except HowdeepError:
        raise
    except Exception as error:  # Each library has errors of its own for a damaged file.
        raise InputError(f"Can't read {name!r} ({error}). Save it again.") from error
    if read is _read_mat:
        true_names = {layout.matlab_name(layer): layer for layer in header.layers}
        arrays = {true_names.get(key, key): values for key, values in arrays.items()}
    layers = {key: it for key, it in arrays.items() if key.partition("/")[0] not in layout.RESERVED}
    return Stored(images, layers, header)


def _header(text: str, name: str) -> Header:
    if not text:
        return Header()
    stored = json.loads(text)
    check_version(stored.get("format_version"), layout.FORMAT_VERSION, f"The file {name!r}")
    return Header.model_validate(stored | {"format_version": layout.FORMAT_VERSION})


def _texts(array: Any, name: str) -> list[str]:
    # MATLAB's cells are arrays themselves.
    cells = [np.asarray(cell).item() for cell in np.ravel(array)]
    if not all(isinstance(cell, str | bytes) for cell in cells):
        raise InputError(f"`images` in {name!r} is not text. Give the images' names there.")
    return [cell.decode() if isinstance(cell, bytes) else cell for cell in cells]


def _read_npz(path: Path, name: str) -> tuple[Arrays, str]:
    with zipfile.ZipFile(path) as archive:
        arrays = {
            entry.filename.removesuffix(".npy"): _npz_array(archive, entry, path, name)
            for entry in archive.infolist()
        }
        return arrays, archive.comment.decode()


def _npz_array(archive: zipfile.ZipFile, entry: zipfile.ZipInfo, path: Path, name: str) -> Any:
    """`np.load` would read all of it; an array that is not compressed can be mapped."""
    with archive.open(entry) as member:
        is_usual = np.lib.format.read_magic(member) == (1, 0)
        if is_usual:
            shape, by_columns, dtype = np.lib.format.read_array_header_1_0(member)
            if dtype.hasobject:
                raise InputError(
                    f"{entry.filename!r} in {name!r} is pickled, which is not safe to load. Save "
                    "it as numbers or text, as with np.array(names, str)."
                )
        if not is_usual or entry.compress_type != zipfile.ZIP_STORED or 0 in shape:
            member.seek(0)
            return np.lib.format.read_array(member)
        start = entry.header_offset + _LOCAL_ZIP_HEADER.size + member.tell()
    with path.open("rb") as file:
        file.seek(entry.header_offset)
        start += sum(_LOCAL_ZIP_HEADER.unpack(file.read(_LOCAL_ZIP_HEADER.size)))
    return np.memmap(path, dtype, "r", start, shape, "F" if by_columns else "C")


def _read_h5(path: Path, name: str) -> tuple[Arrays, str]:
    import h5py

    file = h5py.File(path)  # Its datasets keep it open.
    arrays = {}
    for key in (key for key in file if key not in (layout.SHAPES, layout.INDICES)):
        # Links and external storage would read other files of the machine that serves.
        is_here = isinstance(file.get(key, getlink=True), h5py.HardLink)
        array = file[key] if is_here else None
        if not isinstance(array, h5py.Dataset) or array.external or array.is_virtual:
            raise InputError(f"{key!r} in {name!r} is a group or a link. Save it as one array.")
        arrays[key] = array
    if not file["/"].id.get_create_plist().get_link_creation_order():
        arrays = _as_written(arrays, name)
    return arrays, file.attrs.get(layout.HEADER, "")


def _as_written(arrays: Arrays, name: str) -> Arrays:
    """By default HDF5 lists by name, which would put `layer10` before `layer2`."""
    places = {key: it.id.get_offset() for key, it in arrays.items() if key not in layout.RESERVED}
    unsure = [key for key in places if not places[key] or arrays[key].nbytes < _SMALL_HDF5_BYTES]
    if unsure and len(places) > 1:
        raise InputError(
            f"{name!r} does not record the order of its layers. Write it with "
            "h5py.File(path, 'w', track_order=True), or as an .npz file."
        )
    return dict(sorted(arrays.items(), key=lambda item: places.get(item[0]) or 0))


def _read_mat(path: Path, name: str) -> tuple[Arrays, str]:
    try:
        variables = layout.scipy_io().loadmat(path, appendmat=False)
    except NotImplementedError:
        raise InputError(f"{name!r} is in MATLAB's format 7.3. Save it with -v7.") from None
    arrays = {key: values for key, values in variables.items() if not key.startswith("__")}
    if (images := arrays.get(layout.IMAGES)) is not None and images.dtype.kind == "U":
        arrays[layout.IMAGES] = np.strings.rstrip(images)  # A matrix of characters is padded.
    return arrays, arrays[layout.HEADER].item() if layout.HEADER in arrays else ""
