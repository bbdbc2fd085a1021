"""Convolution by Winograd's method, with its three passes fused.

A direct convolution already runs at the processor's peak, so only fewer multiplications help. The
output is cut into tiles, and the 6x6 patch of inputs behind each tile is transformed to 36 points.
At each point the convolution is one matrix product over channels, and the 36 products transform
back to the tile. A 3x3 filter gives a tile of 4x4, for which the direct way takes 144 products; a
5x5 filter gives 2x2, for 100. Larger patches save a little more, but round several times worse.

The transforms are cheap only while their numbers are in the cache. So a small group of tiles goes
through all three passes before the next begins.
"""

import math

import numpy as np
from numba import intp

from howdeep_extractor.kernels.compiling import floats, inlined, kernel
from howdeep_extractor.kernels.products import (
    ROWS,
    Six,
    Vector,
    Vectors,
    add_products,
    aligned,
    in_blocks,
    read_six,
    six_of,
    write_six,
)
from howdeep_extractor.kernels.vectors import BLOCK, LINE, as_vectors, maximum, zero_of
from howdeep_proto.arrays import Floats

PATCH = 6
POINTS = (0, 1, -1, 2, -2)
"""Where filters and patches are evaluated as polynomials. The sixth point is infinity."""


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
        self._largest_group = max(24, outputs // 4)

    def __call__(self, maps: Floats, out: Floats) -> None:
        images, side, _, inputs = maps.shape
        tiles = images * math.ceil(side / self._tile) ** 2
        groups = math.ceil(tiles / self._largest_group)
        group = ROWS * math.ceil(tiles / groups / ROWS)
        # A spare tile and a spare line spread a patch's 36 points over the cache's sets.
        points = aligned(PATCH, PATCH, group + 1, inputs + LINE)
        points[:, :, group - ROWS :] = 0  # Up to five rows past the last tile are multiplied too.
        products, halfway = aligned(PATCH, PATCH, group + 1, BLOCK), aligned(PATCH, PATCH, LINE)
        _convolve(maps, self._filters, self._bias, self._tile, out, points, products, halfway)


def _filter_transform(size: int) -> Floats:
    """(36, size * size). A point's value is divided by the product of its distances to the rest."""
    distances = np.subtract.outer(POINTS, POINTS) + np.eye(len(POINTS))
    finite = np.vander(POINTS, size, increasing=True) / distances.prod(axis=1, keepdims=True)
    along_one_axis = np.vstack([finite, np.eye(size)[-1]])
    return np.kron(along_one_axis, along_one_axis).astype(np.float32)


@inlined
def _to_points(inputs: Six) -> Six:
    """The input transform along one axis. Opposite points share an even and an odd part."""
    a, b, c, d, e, f = inputs
    even_1, odd_1 = e - 4 * c, d - 4 * b
    even_2, odd_2 = e - c, d - b
    return (
        4 * (a - c) + even_2,
        even_1 + odd_1,
        even_1 - odd_1,
        even_2 + 2 * odd_2,
        even_2 - 2 * odd_2,
        (f - d) - 4 * odd_2,
    )


@inlined
def _from_points(products: Six, tile: int) -> tuple[Vector, ...]:
    """The output transform along one axis, of which the first `tile` values count.

    Output n sums each product times its point to the power n. Infinity's goes to the last output.
    """
    at_0, at_1, at_minus_1, at_2, at_minus_2, at_infinity = products
    even_1, odd_1 = at_1 + at_minus_1, at_1 - at_minus_1
    even_2, odd_2 = at_2 + at_minus_2, at_2 - at_minus_2
    second = odd_1 + 2 * odd_2
    return (
        at_0 + even_1 + even_2,
        second + at_infinity if tile == 2 else second,
        even_1 + 4 * even_2,
        odd_1 + 8 * odd_2 + at_infinity,
    )


@inlined
def _padded(row: Vectors, x: int) -> Vector:
    return row[x] if 0 <= x < len(row) else zero_of(row)


@inlined
def _transform_patch(image: Vectors, y: int, x: int, points: Vectors, halfway: Vectors) -> None:
    """The patch of `image` whose corner is (y, x), zero past the edges -> (6, 6, lines)."""
    for line in range(image.shape[2]):
        for i in range(PATCH):
            inputs = six_of(zero_of(image))
            if 0 <= y + i < len(image):
                row = image[y + i, :, line]
                a, b, c = _padded(row, x), _padded(row, x + 1), _padded(row, x + 2)
                inputs = a, b, c, _padded(row, x + 3), _padded(row, x + 4), _padded(row, x + 5)
            write_six(halfway[i], _to_points(inputs))
        for j in range(PATCH):
            write_six(points[:, j, line], _to_points(read_six(halfway[:, j])))


@inlined
def _multiply(points: Floats, tiles: int, panels: Vectors, products: Vectors) -> None:
    """At each point, (tiles, channels) @ (channels, one block of outputs)."""
    zeros = six_of(zero_of(products))
    for i in range(PATCH):
        for j in range(PATCH):
            for t in range(0, tiles, ROWS):
                sums = add_products(zeros, points[i, j, t:], panels[i, j])
                write_six(products[i, j, t:, 0], sums)


@inlined
def _finish(products: Vectors, bias: Vector, tile: int, out: Vectors, halfway: Vectors) -> None:
    """(6, 6) -> `out`, with bias and ReLU. It is a whole tile, or less at the map's edge."""
    for j in range(PATCH):
        column = _from_points(read_six(products[:, j]), tile)
        halfway[0, j], halfway[1, j], halfway[2, j], halfway[3, j] = column
    height, width = out.shape
    for i in range(height):
        a, b, c, d = _from_points(read_six(halfway[i]), tile)
        out[i, 0] = maximum(a + bias, 0)
        if width > 1:
            out[i, 1] = maximum(b + bias, 0)
        if width > 2:
            out[i, 2] = maximum(c + bias, 0)
        if width > 3:
            out[i, 3] = maximum(d + bias, 0)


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
    """The last three arrays are scratch. Products go a BLOCK at a time, and transforms a LINE."""
    inputs, outputs, biases = as_vectors(maps, LINE), as_vectors(out, LINE), as_vectors(bias, LINE)
    point_lines, product_lines = as_vectors(points, LINE), as_vectors(products, LINE)
    panels, halfway = as_vectors(filters, BLOCK), as_vectors(between_axes, LINE)[:, :, 0]
    across, border = (out.shape[1] + tile - 1) // tile, (PATCH - tile) // 2
    tiles, group = len(out) * across * across, points.shape[2] - 1
    for first in range(0, tiles, group):
        count = min(group, tiles - first)
        for t in range(count):
            image, y, x = _locate(first + t, across, tile)
            _transform_patch(inputs[image], y - border, x - border, point_lines[:, :, t], halfway)
        for block in range(len(panels)):
            _multiply(points, count, panels[block], as_vectors(products, BLOCK))
            for t in range(count):
                image, y, x = _locate(first + t, across, tile)
                for part in range(BLOCK // LINE):
                    line = block * BLOCK // LINE + part
                    square = outputs[image, y : y + tile, x : x + tile, line]
                    _finish(product_lines[:, :, t, part], biases[line], tile, square, halfway)
