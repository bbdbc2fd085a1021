"""The fused engine's loops, which Numba compiles for this processor.

Maps are (images, height, width, channels), and a vector holds neighbouring channels. Nearly all
the time goes to `_add_products`; the rest brings it numbers that are already in the cache. Each sum
runs over one image in a fixed order, so a result never depends on the rest of the batch.

Indices are checked only under `NUMBA_BOUNDSCHECK=1`. `fused_steps` makes arrays that fit.
"""

from typing import Any

from numba import float32, intp

from howdeep_extractor.engines.kernel_cache import inlined, kernel
from howdeep_extractor.engines.vectors import BLOCK, LINE, as_vectors, maximum, zero_of
from howdeep_proto.arrays import Floats

ROWS = 6
"""How many rows `_add_products` takes at once."""
PATCH = 6
"""The side of the square of inputs behind one of Winograd's tiles."""

Vector = Any
Vectors = Any
"""An array of vectors."""
Six = tuple[Vector, ...]

_1D, _2D, _3D, _4D = float32[::1], float32[:, ::1], float32[:, :, ::1], float32[:, :, :, ::1]


@inlined
def _add_products(sums: Six, rows: Floats, panel: Vectors) -> Six:
    """`sums` + `rows` (6, depth) @ `panel` (depth, 1). Each vector that is read serves six rows."""
    a, b, c, d, e, f = sums
    for k in range(len(panel)):
        vector = panel[k, 0]
        a = a + rows[0, k] * vector
        b = b + rows[1, k] * vector
        c = c + rows[2, k] * vector
        d = d + rows[3, k] * vector
        e = e + rows[4, k] * vector
        f = f + rows[5, k] * vector
    return a, b, c, d, e, f


@inlined
def _six_of(vector: Vector) -> Six:
    return vector, vector, vector, vector, vector, vector


@inlined
def _read_six(line: Vectors) -> Six:
    return line[0], line[1], line[2], line[3], line[4], line[5]


@inlined
def _write_six(line: Vectors, six: Six) -> None:
    line[0], line[1], line[2], line[3], line[4], line[5] = six


@inlined
def _rectified(six: Six) -> Six:
    a, b, c, d, e, f = six
    return maximum(a, 0), maximum(b, 0), maximum(c, 0), maximum(d, 0), maximum(e, 0), maximum(f, 0)


@kernel(float32[:, :, :], _4D, _1D, intp, _3D)
def convolve_directly(
    runs: Floats, filters: Floats, bias: Floats, stride: int, out: Floats
) -> None:
    """One image's convolution and ReLU, for a first layer: its three channels fill no vector.

    `runs[y, x]` is the part of the padded image's row y that lies under output column x.
    `filters` is (blocks, kernel rows, run, BLOCK).
    """
    panels, biases, maps = (
        as_vectors(filters, BLOCK),
        as_vectors(bias, BLOCK),
        as_vectors(out, BLOCK),
    )
    side = len(out)
    for y in range(side):
        for start in range(0, side, ROWS):
            x = min(start, side - ROWS)  # The last six overlap those before.
            for block in range(len(panels)):
                sums = _six_of(biases[block])
                for row in range(panels.shape[1]):
                    sums = _add_products(sums, runs[y * stride + row, x:], panels[block, row])
                _write_six(maps[y, x:, block], _rectified(sums))


@kernel(_2D, _2D, _2D)
def multiply(weights: Floats, columns: Floats, out: Floats) -> None:
    """`out` = `weights` @ `columns`, where each of the LINE columns is an image.

    With images in the vectors, the weights need no repacking and stream from memory once.
    """
    panel, products = as_vectors(columns, LINE), as_vectors(out, LINE)
    for start in range(0, len(weights), ROWS):
        unit = min(start, len(weights) - ROWS)
        _write_six(
            products[unit:, 0], _add_products(_six_of(zero_of(panel)), weights[unit:], panel)
        )


@kernel(_4D, intp, _4D)
def pool(inputs: Floats, size: int, out: Floats) -> None:
    """The maximum of each window of `size` by `size`, at a stride of 2."""
    maps, pooled = as_vectors(inputs, LINE), as_vectors(out, LINE)
    images, side, _, lines = pooled.shape
    for image in range(images):
        for y in range(side):
            for x in range(side):
                for line in range(lines):
                    largest = maps[image, 2 * y, 2 * x, line]
                    for row in range(2 * y, 2 * y + size):
                        for column in range(2 * x, 2 * x + size):
                            largest = maximum(largest, maps[image, row, column, line])
                    pooled[image, y, x, line] = largest


@inlined
def _to_points(inputs: Six) -> Six:
    """Winograd's input transform along one axis, for the points 0, 1, -1, 2, -2 and infinity."""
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

    Output n sums each product times its point to the power n. Infinity's goes to the last one.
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
def _locate(index: int, across: int, tile: int) -> tuple[int, int, int]:
    """The image, top and left of a batch's tile."""
    image, within = divmod(index, across * across)
    return image, within // across * tile, within % across * tile


@inlined
def _padded(row: Vectors, x: int) -> Vector:
    return row[x] if 0 <= x < len(row) else zero_of(row)


@inlined
def _transform_patch(image: Vectors, top: int, left: int, points: Vectors, half: Vectors) -> None:
    """A patch of (height, width, lines), zero past the edges -> `points` (6, 6, lines)."""
    for line in range(image.shape[2]):
        for i in range(PATCH):
            inputs = _six_of(zero_of(image))
            if 0 <= top + i < len(image):
                row = image[top + i, :, line]
                inputs = (
                    _padded(row, left),
                    _padded(row, left + 1),
                    _padded(row, left + 2),
                    _padded(row, left + 3),
                    _padded(row, left + 4),
                    _padded(row, left + 5),
                )
            _write_six(half[i, :, 0], _to_points(inputs))
        for j in range(PATCH):
            _write_six(points[:, j, line], _to_points(_read_six(half[:, j, 0])))


@inlined
def _finish_tile(products: Vectors, bias: Vector, tile: int, out: Vectors, half: Vectors) -> None:
    """`products` (6, 6) -> `out` (tile, tile), or less at the map's edge, with bias and ReLU."""
    for j in range(PATCH):
        half[0, j], half[1, j], half[2, j], half[3, j] = _from_points(
            _read_six(products[:, j]), tile
        )
    for i in range(len(out)):
        a, b, c, d = _from_points(_read_six(half[i]), tile)
        width = out.shape[1]
        out[i, 0] = maximum(a + bias, 0)
        if width > 1:
            out[i, 1] = maximum(b + bias, 0)
        if width > 2:
            out[i, 2] = maximum(c + bias, 0)
        if width > 3:
            out[i, 3] = maximum(d + bias, 0)


@kernel(_4D, float32[:, :, :, :, ::1], _1D, intp, _4D, _4D, _4D, _3D)
def convolve_by_tiles(
    inputs: Floats,
    filters: Floats,
    bias: Floats,
    tile: int,
    out: Floats,
    points: Floats,
    products: Floats,
    half: Floats,
) -> None:
    """A convolution that keeps the map's size, and its ReLU, by Winograd's method.

    A direct convolution already runs at the processor's peak, so only fewer multiplications help.
    Each 6x6 patch of inputs is transformed to 36 points. At each point the convolution is a matrix
    product over channels, and 36 products transform back to a `tile` of outputs. A 3x3 kernel gives
    4x4 outputs, for which the direct way takes 144 products; a 5x5 kernel gives 2x2, for 100.

    The three passes are fused: a group of tiles goes through all of them while it is in the cache.
    `filters` is (blocks, 6, 6, channels, BLOCK), already transformed. The last three arrays are
    scratch: `points` is (6, 6, group + 1, channels + LINE), `products` is (6, 6, group + 1, BLOCK)
    and `half`, for a transform between its two axes, is (6, 6, LINE).
    """
    maps, outputs, biases = as_vectors(inputs, LINE), as_vectors(out, LINE), as_vectors(bias, LINE)
    point_lines, product_lines = as_vectors(points, LINE), as_vectors(products, LINE)
    panels, sums, halves = (
        as_vectors(filters, BLOCK),
        as_vectors(products, BLOCK),
        as_vectors(half, LINE),
    )
    across, padding, lines = (out.shape[1] + tile - 1) // tile, (PATCH - tile) // 2, BLOCK // LINE
    tiles, group = len(out) * across * across, points.shape[2] - 1
    for first in range(0, tiles, group):
        count = min(group, tiles - first)
        for t in range(count):
            image, top, left = _locate(first + t, across, tile)
            _transform_patch(
                maps[image], top - padding, left - padding, point_lines[:, :, t], halves
            )
        for block in range(len(panels)):
            for i in range(PATCH):
                for j in range(PATCH):
                    for t in range(0, count, ROWS):
                        six = _add_products(
                            _six_of(zero_of(sums)), points[i, j, t:], panels[block, i, j]
                        )
                        _write_six(sums[i, j, t:, 0], six)
            for t in range(count):
                image, top, left = _locate(first + t, across, tile)
                for part in range(lines):
                    line = block * lines + part
                    target = outputs[image, top : top + tile, left : left + tile, line]
                    _finish_tile(
                        product_lines[:, :, t, part], biases[line], tile, target, halves[:, :, 0]
                    )
