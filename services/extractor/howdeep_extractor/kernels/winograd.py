"""Convolution by Winograd's method, with its three passes fused.

A direct convolution already runs at the processor's peak, so only fewer multiplications help. The
output is cut into tiles, and the 9x9 patch of inputs behind each tile is transformed to 81 points.
At each point the convolution is one matrix product over channels, and the 81 products transform
back to the tile. A 3x3 filter gives a tile of 7x7, for which the direct way takes 441 products, and
seven divides the side of each of VGG's maps. A 5x5 filter gives a tile of 5x5.

Along each axis this is Toom and Cook's product of polynomials, transposed. They are evaluated at
four pairs of opposite points, which share their even and their odd part, and at infinity.

The transforms are cheap only while their numbers are in the cache. So a small group of tiles goes
through all three passes before the next begins.
"""

import math

import numpy as np
from numba import intp

from howdeep_extractor.kernels.compiling import floats, inlined, kernel
from howdeep_extractor.kernels.products import (
    ROWS,
    Vector,
    Vectors,
    add_products,
    aligned,
    in_blocks,
    six_of,
    write_six,
)
from howdeep_extractor.kernels.vectors import BLOCK, LANES, LINE, as_vectors, maximum, zero_of
from howdeep_proto.arrays import Floats

PATCH = 9

_RUN = 64
"""Channels are summed in runs of this many, which rounds half as much as one long sum."""

_ROOTS = np.array([0.25, 0.6875, 1.125, 2.125])
"""The positive points. With these VGG16 is off by about 1e-5; powers of two round twice as much."""
_POWERS = np.vander(_ROOTS, PATCH - 2, increasing=True).T.astype(np.float32)
"""(power, root)."""
_ZERO_AT_ALL = np.poly(_ROOTS**2)[::-1].astype(np.float32)
"""The polynomial in x squared that is zero at all eight points, from its constant term up."""
_ZERO_AT_OTHERS = np.array([np.poly(np.delete(_ROOTS, k) ** 2)[::-1] for k in range(4)], np.float32)
"""For each pair of points, the one that is zero at the other six."""


class TiledConvolution:
    """A 3x3 or 5x5 convolution that keeps the map's size, and its ReLU."""

    def __init__(self, weight: Floats, bias: Floats) -> None:
        outputs, inputs, size, _ = weight.shape
        blocks = outputs // BLOCK
        self._bias, self._tile = bias, PATCH + 1 - size
        self._filters = aligned(blocks, PATCH, PATCH, inputs, BLOCK)
        np.matmul(
            _filter_transform(size),
            in_blocks(weight).reshape(blocks, size * size, -1),
            out=self._filters.reshape(blocks, PATCH * PATCH, -1),
        )
        # Only a small group stays in the cache, but each group reads all the filters again.
        self._largest_group = min(max(24, outputs // 4), 64)

    def __call__(self, maps: Floats, out: Floats) -> None:
        images, side, _, inputs = maps.shape
        tiles = images * math.ceil(side / self._tile) ** 2
        groups = math.ceil(tiles / self._largest_group)
        group = ROWS * math.ceil(tiles / groups / ROWS)
        # A spare tile and a spare line spread a patch's 81 points over the cache's sets.
        points = aligned(PATCH, PATCH, group + 1, inputs + LINE)
        points[:, :, group - ROWS :] = 0  # Up to five rows past the last tile are multiplied too.
        products, halfway = aligned(PATCH, PATCH, group + 1, BLOCK), aligned(PATCH, PATCH, LANES)
        _convolve(maps, self._filters, self._bias, self._tile, out, points, products, halfway)


def _filter_transform(size: int) -> Floats:
    """(81, size * size). A point's value is divided by the product of its distances to the rest."""
    points = np.outer(_ROOTS, [1, -1]).ravel()
    distances = np.subtract.outer(points, points) + np.eye(len(points))
    finite = np.vander(points, size, increasing=True) / distances.prod(axis=1, keepdims=True)
    along_one_axis = np.vstack([finite, np.eye(size)[-1]])
    return np.kron(along_one_axis, along_one_axis).astype(np.float32)


@inlined
def _dot(factors: Floats, four: tuple[Vector, ...]) -> Vector:
    return factors[0] * four[0] + factors[1] * four[1] + factors[2] * four[2] + factors[3] * four[3]


@inlined
def _to_points(inputs: Vectors, points: Vectors) -> None:
    """The input transform along one axis. The two arrays may be the same."""
    evens = inputs[0], inputs[2], inputs[4], inputs[6]
    odds = inputs[1], inputs[3], inputs[5], inputs[7]
    points[8] = _dot(_ZERO_AT_ALL, evens) + inputs[8]
    for k in range(4):
        even, odd, root = _dot(_ZERO_AT_OTHERS[k], evens), _dot(_ZERO_AT_OTHERS[k], odds), _ROOTS[k]
        points[2 * k], points[2 * k + 1] = odd + root * even, odd - root * even


@inlined
def _from_points(products: Vectors, tile: int, out: Vectors) -> None:
    """The output transform along one axis, of which the first `tile` values count.

    Output n sums each product times its point to the power n. Infinity's goes to the last output.
    The two arrays may be the same.
    """
    a, b, c, d = products[0], products[1], products[2], products[3]
    e, f, g, h = products[4], products[5], products[6], products[7]
    sums, differences = (a + b, c + d, e + f, g + h), (a - b, c - d, e - f, g - h)
    for n in range(0, PATCH - 2, 2):
        out[n] = _dot(_POWERS[n], sums)
    for n in range(1, PATCH - 2, 2):
        out[n] = _dot(_POWERS[n], differences)
    out[tile - 1] = out[tile - 1] + products[8]


@inlined
def _transform_patch(image: Vectors, y: int, x: int, points: Vectors, halfway: Vectors) -> None:
    """The patch of `image` whose corner is (y, x), zero past the edges -> (9, 9, channels)."""
    side = len(image)
    for channels in range(image.shape[2]):
        plane = image[:, :, channels]
        if min(y, x) >= 0 and max(y, x) + PATCH <= side:
            patch = plane[y:, x:]
        else:
            patch = halfway
            for i in range(PATCH):
                for j in range(PATCH):
                    is_inside = 0 <= y + i < side and 0 <= x + j < side
                    patch[i, j] = plane[y + i, x + j] if is_inside else zero_of(plane)
        for i in range(PATCH):
            _to_points(patch[i], halfway[i])
        for j in range(PATCH):
            _to_points(halfway[:, j], points[:, j, channels])


@inlined
def _multiply(points: Floats, tiles: int, panel: Vectors, products: Vectors) -> None:
    """At one point, (tiles, channels) @ (channels, one block of outputs).

    Filters come from main memory, so each turn of six tiles fetches its share of the next run.
    """
    zeros, turns = six_of(zero_of(panel)), (tiles + ROWS - 1) // ROWS
    pace = (panel.itemsize + turns - 1) // turns
    for start in range(0, len(panel), _RUN):
        rows, run = points[:, start:], panel[start : start + _RUN]
        for turn in range(turns):
            t, ahead = turn * ROWS, len(run) * (run.itemsize + turn * pace)
            a, b, c, d, e, f = add_products(zeros, rows[t:], run, ahead, pace)
            out = products[t:, 0]
            if start:
                a, b, c = a + out[0], b + out[1], c + out[2]
                d, e, f = d + out[3], e + out[4], f + out[5]
            write_six(out, (a, b, c, d, e, f))


@inlined
def _finish(products: Vectors, bias: Vector, tile: int, out: Vectors, halfway: Vectors) -> None:
    """(9, 9) -> `out`, with bias and ReLU. It is a whole tile, or less at the map's edge."""
    for j in range(PATCH):
        _from_points(products[:, j], tile, halfway[:, j])
    for i in range(len(out)):
        _from_points(halfway[i], tile, halfway[i])
        for j in range(out.shape[1]):
            out[i, j] = maximum(halfway[i, j] + bias, 0)


@inlined
def _locate(index: int, across: int, tile: int) -> tuple[int, int, int]:
    """The image and corner of a batch's tile."""
    image, within = divmod(index, across * across)
    return image, within // across * tile, within % across * tile


@kernel(floats(4), floats(5), floats(1), intp, floats(4), floats(4), floats(4), floats(3))
def _convolve(
    maps: Floats,
    filters: Floats,
    bias: Floats,
    tile: int,
    out: Floats,
    points: Floats,
    products: Floats,
    between_axes: Floats,
) -> None:
    """The last three arrays are scratch. Products go a BLOCK at a time, transforms a register."""
    inputs, outputs = as_vectors(maps, LANES), as_vectors(out, LANES)
    point_vectors, product_vectors = as_vectors(points, LANES), as_vectors(products, LANES)
    panels, product_blocks = as_vectors(filters, BLOCK), as_vectors(products, BLOCK)
    biases, halfway = as_vectors(bias, LANES), as_vectors(between_axes, LANES)[:, :, 0]
    across, border = (out.shape[1] + tile - 1) // tile, (PATCH - tile) // 2
    tiles, group = len(out) * across * across, points.shape[2] - 1
    for first in range(0, tiles, group):
        count = min(group, tiles - first)
        for t in range(count):
            image, y, x = _locate(first + t, across, tile)
            _transform_patch(inputs[image], y - border, x - border, point_vectors[:, :, t], halfway)
        for block in range(len(panels)):
            for i in range(PATCH):
                for j in range(PATCH):
                    _multiply(points[i, j], count, panels[block, i, j], product_blocks[i, j])
            for t in range(count):
                image, y, x = _locate(first + t, across, tile)
                for part in range(BLOCK // LANES):
                    k = block * BLOCK // LANES + part
                    square = outputs[image, y : y + tile, x : x + tile, k]
                    _finish(product_vectors[:, :, t, part], biases[k], tile, square, halfway)
