"""Recognises an image after resizing, re-encoding, greying, a centre crop or a luminance shift.

A fingerprint is a tiny grey thumbnail of the centre square, as text. Fingerprints of near copies
are close, not equal: compare them with `find_copies` and `copy_groups`.
"""

import base64
from collections.abc import Iterator, Sequence

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from howdeep_proto.arrays import Doubles, Floats, Indices
from howdeep_proto.errors import InputError

Thumbnails = NDArray[np.uint8]

MATCHING_VERSION = 2
"""Raise it when a change here alters any fingerprint or match: remembered ones then lapse."""

_FORMAT = "1:"
"""Fine-tuned models store fingerprints, so every earlier format must stay readable."""
_SIDE = 24
_TILE = 1024
_SKETCH_LIKENESS = 0.8


def fingerprint(image: Image.Image) -> str:
    """The fingerprint of an image as `pixels.decode` returns it."""
    side = min(image.size)
    left, top = (image.width - side) // 2, (image.height - side) // 2
    square = (left, top, left + side, top + side)
    thumbnail = image.convert("L").crop(square).resize((_SIDE, _SIDE), Image.Resampling.BILINEAR)
    return _FORMAT + base64.b64encode(thumbnail.tobytes()).decode()


def find_copies(fingerprints: Sequence[str], among: Sequence[str]) -> Indices:
    """For each fingerprint, the index in `among` of a near copy of it, or -1."""
    found = np.full(len(fingerprints), -1)
    for rows, columns in _matches(_thumbnails(fingerprints), _thumbnails(among)):
        found[rows] = columns
    return found


def copy_groups(fingerprints: Sequence[str]) -> Indices:
    """For each fingerprint, the index of the first one to which a chain of near copies leads."""
    thumbnails = _thumbnails(fingerprints)
    groups = np.arange(len(fingerprints))
    for rows, columns in _matches(thumbnails, thumbnails, one_set=True):
        # Union-find on all pairs at once: each root is hung under the lowest that it meets.
        groups = join_groups(groups, rows, columns)
    return groups


def join_groups(groups: Indices, first: Indices, second: Indices) -> Indices:
    """Each image's group is the index of its first member. Joins those of each pair of images."""
    groups = groups.copy()
    while (groups[first] != groups[second]).any():
        ends = groups[first], groups[second]
        np.minimum.at(groups, np.maximum(*ends), np.minimum(*ends))
        while (groups[groups] != groups).any():
            groups = groups[groups]
    return groups


def _thumbnails(fingerprints: Sequence[str]) -> Thumbnails:
    if not all(text.startswith(_FORMAT) for text in fingerprints):
        raise InputError("These image fingerprints come from a newer howdeep. Upgrade it.")
    levels = b"".join(base64.b64decode(text.removeprefix(_FORMAT)) for text in fingerprints)
    return np.frombuffer(levels, np.uint8).reshape(len(fingerprints), _SIDE, _SIDE)


def _matches(
    first: Thumbnails, second: Thumbnails, one_set: bool = False
) -> Iterator[tuple[Indices, Indices]]:
    """Pairs of near copies, tile by tile. Sketches rule out nearly all; edges decide the rest."""
    sketches, other_sketches = _sketches(first), _sketches(second)
    for top in range(0, len(first), _TILE):
        for left in range(top if one_set else 0, len(second), _TILE):
            likeness = sketches[top : top + _TILE] @ other_sketches[left : left + _TILE].T
            if one_set and left == top:
                np.fill_diagonal(likeness, 0)
            rows = np.flatnonzero(likeness.max(axis=1) > _SKETCH_LIKENESS)
            if not len(rows):
                continue
            columns = np.flatnonzero(likeness[rows].max(axis=0) > _SKETCH_LIKENESS)
            edges, other_edges = _edges(first[top + rows]), _edges(second[left + columns])
            thresholds = np.maximum(_threshold(edges)[:, None], _threshold(other_edges))
            alike = likeness[np.ix_(rows, columns)] > _SKETCH_LIKENESS
            at_rows, at_columns = np.nonzero(alike & (edges @ other_edges.T > thresholds))
            yield top + rows[at_rows], left + columns[at_columns]


def _sketches(thumbnails: Thumbnails) -> Floats:
    """The 8 x 8 coarsest cosine waves, weighted by their frequency as edges are."""
    frequencies = np.arange(8, dtype=np.float32)
    waves = np.cos(np.pi / _SIDE * np.outer(frequencies, np.arange(_SIDE, dtype=np.float32) + 0.5))
    basis = np.kron(waves, waves).T * np.hypot(frequencies, frequencies[:, None]).ravel()
    tiles = np.split(thumbnails.reshape(-1, _SIDE**2), range(_TILE, len(thumbnails), _TILE))
    return _unit_rows(np.concatenate([tile @ basis for tile in tiles]))


def _edges(thumbnails: Thumbnails) -> Floats:
    """Steps between neighbours, which neither luminance nor contrast changes."""
    levels = thumbnails.astype(np.float32)
    steps = np.concatenate([np.diff(levels, axis=1), np.diff(levels, axis=2).mT], axis=1)
    return _unit_rows(steps.reshape(len(levels), -1))


def _threshold(edges: Floats) -> Doubles:
    """The correlation that makes a copy. Plain shapes resemble each other, so theirs is higher."""
    share_with_edges = np.abs(edges).sum(axis=1) ** 2 / edges.shape[1]  # Participation ratio.
    return np.asarray(np.interp(share_with_edges, [0.12, 0.25], [0.98, 0.88]))


def _unit_rows(rows: Floats) -> Floats:
    """A blank image has no direction: it stays near zero and matches nothing."""
    unit: Floats = rows / np.linalg.norm(rows, axis=1, keepdims=True).clip(min=1)
    return unit
