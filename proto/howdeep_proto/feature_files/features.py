"""`howdeep.Features`."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from os import PathLike
from pathlib import Path, PurePath
from typing import Any, Self

import numpy as np

from howdeep_proto.arrays import Floats, Indices, as_array
from howdeep_proto.contract.features import Failure, Provenance
from howdeep_proto.errors import InputError
from howdeep_proto.feature_files.draft import Draft
from howdeep_proto.feature_files.layout import Header
from howdeep_proto.feature_files.reading import read_features
from howdeep_proto.feature_files.writing import texts_of
from howdeep_proto.files.outputs import new_file

_BATCH_VALUES = 2**23


class Features(Mapping[str, Floats]):
    """`features["conv5_2"][i]` belongs to `features.images[i]`.

    `images` are names, in which a first folder is the class. `layers` has an array or a tensor
    per layer, images first, in order of depth.
    """

    def __init__(
        self,
        images: Iterable[str | PathLike[str]],
        layers: Mapping[str, Any],
        *,
        header: Header | None = None,
        skipped: Sequence[Failure] = (),
    ) -> None:
        self.images = _names(images)
        if not isinstance(layers, Mapping) or not layers:
            raise InputError("Give the layers as a dict of arrays, such as {'fc7': values}.")
        self.layers = {name: _checked(name, it, len(self.images)) for name, it in layers.items()}
        self.header = header or Header()
        self.skipped = list(skipped)
        """With `skip_bad`, the images that have no row, and why."""

    @classmethod
    def load(cls, path: str | PathLike[str], name: str | None = None) -> Self:
        """From an .npz, .h5 or .mat file. `name` stands in for a path that does not say which."""
        images, layers, header = read_features(Path(path).expanduser(), name or str(path))
        return cls(images, layers, header=header)

    def save(self, path: str | PathLike[str]) -> None:
        """As .npz, .h5 or .mat, in float32."""
        target, texts = Path(path).expanduser(), texts_of(self.images, self.skipped)
        row_shapes = {layer: values.shape[1:] for layer, values in self.layers.items()}
        with new_file(target) as place:
            draft = Draft.create(place, self.header, texts, row_shapes)
            for part in self.parts():
                draft.append(self.rows(part))
            draft.finish().replace(place)

    @property
    def provenance(self) -> Provenance | None:
        """What produced the numbers, if howdeep did."""
        return self.header.provenance

    @property
    def shapes(self) -> dict[str, tuple[int, ...]]:
        """Of each whole layer, for one image."""
        known = self.header.layers
        return {k: known[k].shape if k in known else it.shape[1:] for k, it in self.layers.items()}

    @property
    def indices(self) -> dict[str, Indices]:
        """For each layer of which only some units were kept, their flat positions in its shape."""
        return self.header.indices()

    def parts(self) -> list[slice]:
        """Runs of images whose rows fit in memory."""
        step = max(
            1, _BATCH_VALUES * len(self.images) // sum(it.size for it in self.layers.values())
        )
        return [slice(start, start + step) for start in range(0, len(self.images), step)]

    def rows(self, part: slice) -> dict[str, Floats]:
        return {k: np.ascontiguousarray(it[part], np.float32) for k, it in self.layers.items()}

    def __getitem__(self, layer: str) -> Floats:
        return np.asarray(self.layers[layer])

    def __contains__(self, layer: object) -> bool:
        return layer in self.layers

    def __iter__(self) -> Iterator[str]:
        return iter(self.layers)

    def __len__(self) -> int:
        return len(self.layers)

    def __repr__(self) -> str:
        model = f"{self.provenance.model} " if self.provenance else ""
        return f"<{model}features of {len(self.images)} images: {[*self.layers]}>"


def _names(images: Any) -> list[str]:
    names = list(images) if isinstance(images, Iterable) and not isinstance(images, str) else []
    if not names or not all(isinstance(name, str | PathLike) for name in names):
        raise InputError("Give the images as a list of names, such as ['animal/cat.jpg', ...].")
    return [str(name) if isinstance(name, str) else PurePath(name).as_posix() for name in names]


def _checked(name: object, values: Any, images: int) -> Any:
    if not isinstance(name, str) or not name:
        raise InputError(f"{name!r} can't name a layer. Use text, such as 'fc7'.")
    # An HDF5 dataset stays on disk.
    array = values if hasattr(values, "read_direct") else as_array(values, f"The layer {name!r}")
    if array.dtype.kind not in "fiub":
        raise InputError(f"The layer {name!r} holds {array.dtype}. Give real numbers.")
    if array.ndim < 2 or len(array) != images or not array.size:
        raise InputError(
            f"The layer {name!r} has the shape {array.shape}. Give it a row of units for each of "
            f"the {images:,} images, images first."
        )
    return array
