"""Images that are known only by their features, and which of them are copies or look alike."""

import hashlib
from collections.abc import Sequence
from dataclasses import dataclass, field
from itertools import groupby
from pathlib import Path

import numpy as np

from howdeep_analysis.scoring.appearance import Appearances
from howdeep_proto.arrays import Floats, Indices
from howdeep_proto.contract.sampling import sample_units
from howdeep_proto.errors import InputError
from howdeep_proto.feature_files.features import Features
from howdeep_proto.images.fingerprints import join_groups
from howdeep_proto.images.folders import ImageFile

_SKETCHED_UNITS, _SKETCH_SIZE = 2048, 64
_AXES_OF_SEARCH = 8
_ROUNDING = 1e-4
"""Of the images' spread. Another batch or device moves an image's features by about 1e-6."""


@dataclass(eq=False, kw_only=True)
class FeatureRow(ImageFile):
    """It has no picture. Its digest is that of its features."""

    features: Features = field(repr=False)
    row: int
    sketches: Floats = field(repr=False)
    """(layers, size): random projections, which roughly keep the distances between images."""


def feature_rows(features: Features, layers: Sequence[str]) -> list[FeatureRow]:
    """Reads every value once, and refuses those that are not finite."""
    random = np.random.default_rng(0)
    projection = random.standard_normal((_SKETCHED_UNITS, _SKETCH_SIZE), np.float32)
    found = []
    for part in features.parts():
        names, arrays = features.images[part], features.rows(part)
        digests, sketches = [hashlib.sha256() for _ in names], []
        for layer in layers:
            values = arrays[layer].reshape(len(names), -1)
            if (broken := np.flatnonzero(~np.isfinite(values).all(axis=1))).size:
                raise InputError(
                    f"The layer {layer!r} is infinite or not a number for {names[broken[0]]!r}. "
                    "Mend the features, or leave that image out."
                )
            for digest, row in zip(digests, values, strict=True):
                digest.update(row.data)
            units = values.take(_some_units(layer, values.shape[1]), axis=1)
            sketches.append(units @ projection[: units.shape[1]])
        found += [
            FeatureRow(
                name.replace("\\", "/"),
                Path(),
                digest.hexdigest(),
                features=features,
                row=row,
                sketches=sketch,
            )
            for row, (name, digest, sketch) in enumerate(
                zip(names, digests, np.stack(sketches, axis=1), strict=True), part.start
            )
        ]
    return found


def _some_units(layer: str, width: int) -> Indices:
    return sample_units(layer, width, min(width, _SKETCHED_UNITS), seed=0)


def without_pictures(images: Sequence[ImageFile]) -> list[FeatureRow]:
    return [image for image in images if isinstance(image, FeatureRow)]


def values_of(rows: Sequence[FeatureRow], layer: str) -> Floats:
    """(rows, all the layer's units). Neighbours are read together, as they lie on disk."""
    runs = groupby(enumerate(rows), lambda it: (id(it[1].features), it[1].row - it[0]))
    parts = []
    for _, members in runs:
        run = [row for _, row in members]
        values = run[0].features.layers[layer][run[0].row : run[-1].row + 1]
        parts.append(np.asarray(values, np.float32).reshape(len(run), -1))
    return parts[0] if len(parts) == 1 else np.concatenate(parts)


def equal_rows(rows: Sequence[FeatureRow]) -> Indices:
    """For each row, the index of the first with the same features, but for rounding."""
    from scipy.spatial import KDTree  # Slow to import, and analyses of images do without it.

    sketches = np.array([row.sketches[:, :_AXES_OF_SEARCH] for row in rows], np.float64)
    spreads = sketches.std(axis=0).mean(axis=1, keepdims=True)
    points = (sketches / np.where(spreads, spreads, 1)).mean(axis=1)
    # Equal points go in once, or a constant network would give a pair for every two images.
    distinct, firsts, distinct_of = np.unique(points, True, True, axis=0)
    one, other = KDTree(distinct).query_pairs(_ROUNDING, output_type="ndarray").T
    return join_groups(firsts[distinct_of], firsts[one], firsts[other])


def appearances_of_rows(rows: Sequence[FeatureRow]) -> Appearances:
    """The first layer stands in for the picture. In a deeper one, a whole category looks alike."""
    layouts = np.array([row.sketches[0] for row in rows])
    layouts -= layouts.mean(axis=0)
    layouts /= np.linalg.norm(layouts, axis=1, keepdims=True).clip(min=np.finfo(np.float32).tiny)
    none, is_framed = layouts[:, :0], np.zeros(len(rows), bool)
    return Appearances(layouts, none, none, is_framed, source="features")
