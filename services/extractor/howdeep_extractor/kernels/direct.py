"""The steps that are computed as they are defined: a first convolution, pools and dense layers."""

import numpy as np
from numba import intp
from numpy.lib.stride_tricks import sliding_window_view

from howdeep_extractor.kernels.compiling import floats, inlined, kernel
from howdeep_extractor.kernels.products import (
    ROWS,
    Six,
    add_products,
    aligned,
    in_blocks,
    six_of,
    write_six,
)
from howdeep_extractor.kernels.vectors import BLOCK, LINE, as_vectors, maximum, zero_of
from howdeep_proto.arrays import Floats


class DirectConvolution:
    """Any convolution and its ReLU. It serves first layers, whose three channels fill no vector."""

    def __init__(self, weight: Floats, bias: Floats, stride: int, padding: int) -> None:
        blocks = in_blocks(weight)
        self._filters = blocks.reshape(*blocks.shape[:2], -1, BLOCK)
        self._bias, self._stride, self._border = bias, stride, (padding, padding)

    def __call__(self, maps: Floats, out: Floats) -> None:
        run, step = self._filters.shape[2], self._stride * maps.shape[3]
        for image, result in zip(maps, out, strict=True):
            padded = np.pad(image, [self._border, self._border, (0, 0)])
            runs = sliding_window_view(padded.reshape(len(padded), -1), run, 1, writeable=True)
            _convolve(runs[:, ::step], self._filters, self._bias, self._stride, result)


@inlined
def _rectified(six: Six) -> Six:
    a, b, c, d, e, f = six
    return maximum(a, 0), maximum(b, 0), maximum(c, 0), maximum(d, 0), maximum(e, 0), maximum(f, 0)


@kernel(floats(3, contiguous=False), floats(4), floats(1), intp, floats(3))
def _convolve(runs: Floats, filters: Floats, bias: Floats, stride: int, out: Floats) -> None:
    """`runs[y, x]` is the part of the padded image's row y that output column x sees.

    `filters` is (blocks, kernel rows, run, BLOCK).
    """
    panels, biases = as_vectors(filters, BLOCK), as_vectors(bias, BLOCK)
    outputs, side = as_vectors(out, BLOCK), len(out)
    for y in range(side):
        for start in range(0, side, ROWS):
            x = min(start, side - ROWS)  # The last six overlap those before.
            for block in range(len(panels)):
                sums = six_of(biases[block])
                for row in range(panels.shape[1]):
                    sums = add_products(sums, runs[y * stride + row, x:], panels[block, row])
                write_six(outputs[y, x:, block], _rectified(sums))


class FullyConnected:
    """With its ReLU. A vector holds images here, so the weights need no repacking."""

    def __init__(self, weight: Floats, bias: Floats) -> None:
        self._weight, self._bias = weight, bias

    def __call__(self, maps: Floats, out: Floats) -> None:
        units, inputs = self._weight.shape
        rows = maps.transpose(0, 3, 1, 2).reshape(len(maps), inputs)  # In torch's order.
        columns, products = aligned(inputs, LINE), aligned(units, LINE)
        for start in range(0, len(rows), LINE):
            count = min(LINE, len(rows) - start)
            columns[:, :count], columns[:, count:] = rows[start : start + count].T, 0
            _multiply(self._weight, columns, products)
            out[start : start + count, 0, 0] = np.maximum(products[:, :count].T + self._bias, 0)


@kernel(floats(2), floats(2), floats(2))
def _multiply(weight: Floats, columns: Floats, out: Floats) -> None:
    """`out` = `weight` @ `columns`, of which there are LINE."""
    panel, products = as_vectors(columns, LINE), as_vectors(out, LINE)
    for start in range(0, len(weight), ROWS):
        unit = min(start, len(weight) - ROWS)
        write_six(products[unit:, 0], add_products(six_of(zero_of(panel)), weight[unit:], panel))


@kernel(intp, floats(4), floats(4))
def pool(size: int, maps: Floats, out: Floats) -> None:
    """The maximum of each window of `size` by `size`, at a stride of 2."""
    inputs, outputs = as_vectors(maps, LINE), as_vectors(out, LINE)
    images, side, _, lines = outputs.shape
    for image in range(images):
        for y in range(side):
            for x in range(side):
                for line in range(lines):
                    largest = inputs[image, 2 * y, 2 * x, line]
                    for row in range(2 * y, 2 * y + size):
                        for column in range(2 * x, 2 * x + size):
                            largest = maximum(largest, inputs[image, row, column, line])
                    outputs[image, y, x, line] = largest
