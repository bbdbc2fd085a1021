"""What an image looks like, in the few numbers by which its relatives are recognised."""

from base64 import b64decode, b64encode
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np
from PIL import Image

from howdeep_proto.arrays import Flags, Floats, Indices

_COLOUR_SIDE, _OUTLINE_SIDE, _WORKING_SIDE = 12, 24, 96
_BACKGROUND_TOLERANCE = 12
"""Grey levels. JPEG leaves about this much ringing around a figure."""
_FRAMED_SHARE = 0.85
"""A figure that covers more may be a photograph in a frame."""
_SAME_OUTLINE, _SIMILAR_OUTLINE = 0.96, 0.85
_TILE = 1024


def appearance(image: Image.Image) -> str:
    """A colour thumbnail and, on a plain background, the figure's outline; as text."""
    small = image.resize((_WORKING_SIDE,) * 2, Image.Resampling.BOX)
    colours = small.reduce(_WORKING_SIDE // _COLOUR_SIDE).tobytes()
    return b64encode(colours + _outline(np.asarray(small, np.int16))).decode()


def _outline(pixels: np.ndarray) -> bytes:
    """How much of each cell the figure covers, whatever fills it. Empty without a background."""
    if (background := _background(pixels)) is None:
        return b""
    is_figure = abs(pixels - background).max(axis=2) > _BACKGROUND_TOLERANCE
    from scipy import ndimage

    # A texture may have patches of the background's colour: close the gaps, then fill the holes.
    closed = ndimage.minimum_filter(ndimage.maximum_filter(is_figure, 5), 5)
    filled = ndimage.binary_fill_holes(closed)
    mask = Image.fromarray(filled.astype(np.uint8) * 255)
    return mask.reduce(_WORKING_SIDE // _OUTLINE_SIDE).tobytes()


def _background(pixels: np.ndarray) -> np.ndarray | None:
    """A colour that makes up most of the border, or a grey, such as white, that makes up some."""
    border = np.concatenate([pixels[0], pixels[-1], pixels[:, 0], pixels[:, -1]])
    greys = np.bincount(border[np.ptp(border, axis=1) <= 2, 1], minlength=1)
    if greys.max() >= 0.08 * len(border):
        return np.full(3, greys.argmax())
    median: np.ndarray = np.median(border, axis=0)
    is_median = abs(border - median).max(axis=1) <= _BACKGROUND_TOLERANCE
    return median if is_median.mean() >= 0.6 else None


@dataclass(frozen=True)
class Appearances:
    """Each array of floats has a row of length 1 or 0 per image, so products are likenesses."""

    layouts: Floats
    """The thumbnail, whatever its brightness and contrast."""
    palettes: Floats
    """Its histogram of colours, which another view of an object keeps."""
    outlines: Floats
    is_framed: Flags
    source: str = "pictures"

    @classmethod
    def of(cls, texts: Sequence[str]) -> "Appearances":
        cut = 3 * _COLOUR_SIDE**2
        padded = (b64decode(text).ljust(cut + _OUTLINE_SIDE**2, b"\0") for text in texts)
        levels = np.frombuffer(b"".join(padded), np.uint8).reshape(len(texts), -1)
        colours = levels[:, :cut]
        bins = (colours.reshape(len(texts), -1, 3) // 52) @ np.array([25, 5, 1], np.uint8)
        counts = np.array([np.bincount(row, minlength=125) for row in bins], np.float32)
        outlines = levels[:, cut:]
        is_framed = outlines.mean(axis=1) > 255 * _FRAMED_SHARE
        return cls(_unit_rows(colours), _unit_rows(counts**0.5), _unit_rows(outlines), is_framed)

    def nearest(self, images: Indices, groups: Indices) -> Iterator[Indices]:
        """By each kind of likeness, the closest image outside each one's group; -1 for none."""
        for rows in (self.layouts, self.palettes, self.outlines):
            likeness = rows[images] @ rows.T
            likeness[groups[images, None] == groups] = 0
            yield np.where(likeness.max(axis=1) > 0, likeness.argmax(axis=1), -1)

    def similar_outlines(self, images: Indices) -> Indices:
        """For each of `images`, the other with the closest outline; itself if none is close."""
        likeness = self.outlines[images] @ self.outlines.T
        likeness[np.arange(len(images)), images] = _SIMILAR_OUTLINE
        closest: Indices = likeness.argmax(axis=1)
        return closest

    def same_outlines(self, first: int) -> tuple[Indices, Indices]:
        """Pairs of images with the same outline, of which one is among the `first`."""
        figures = np.flatnonzero(self.outlines.any(axis=1))
        outlines, pairs = self.outlines[figures], [np.empty((2, 0), np.intp)]
        for start in range(0, np.count_nonzero(figures < first), _TILE):
            tile = figures[start : start + _TILE]
            is_same = self.outlines[tile[tile < first]] @ outlines.T > _SAME_OUTLINE
            # An outline that many share is an aperture or a frame, not a source.
            is_same[is_same.sum(axis=1) > len(self.outlines) / 10] = False
            rows, columns = np.nonzero(is_same)
            pairs.append(np.array([tile[rows], figures[columns]]))
        one, other = np.hstack(pairs)
        return one, other


def _unit_rows(rows: np.ndarray) -> Floats:
    """Centred. A row that is flat has no direction and stays zero."""
    centred = rows.astype(np.float32)
    centred -= centred.mean(axis=1, keepdims=True)
    centred /= np.linalg.norm(centred, axis=1, keepdims=True).clip(min=1)
    return centred
