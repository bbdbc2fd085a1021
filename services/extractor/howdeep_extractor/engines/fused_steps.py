"""Each step of a chain with its weights laid out for its kernel, and the arrays that it needs.

A step takes and gives float32 maps of (images, height, width, channels).
"""

import math
from collections.abc import Callable

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from howdeep_extractor.engines import kernels
from howdeep_extractor.engines.kernels import PATCH, ROWS
from howdeep_extractor.engines.vectors import BLOCK, LINE
from howdeep_extractor.models.chains import ChainWeights, Conv, Dense, Pool, Shape, Step
from howdeep_proto.arrays import Floats

Forward = Callable[[Floats], Floats]


def prepare(step: Step, shape: Shape, weights: ChainWeights) -> Forward:
    """`shape` is what the step takes in, channels first as in torch."""
    if isinstance(step, Pool):
        return _Pooling(step, shape)
    weight, bias = (np.ascontiguousarray(weights[f"{step.name}.{it}"]) for it in ("weight", "bias"))
    if isinstance(step, Dense):
        return _FullyConnected(weight, bias)
    fits_tiles = (step.kernel, step.stride, step.padding) in [(3, 1, 1), (5, 1, 2)]
    if fits_tiles and shape[0] % LINE == 0:
        return _TiledConvolution(weight, bias)
    return _DirectConvolution(step, weight, bias)


def _aligned(*shape: int) -> Floats:
    """Empty, and starting on a cache line: a vector that lies across two takes longer to move."""
    size = math.prod(shape)
    spare = np.empty(size + LINE, np.float32)
    start = -(spare.ctypes.data // spare.itemsize) % LINE
    return spare[start : start + size].reshape(shape)


def _in_blocks(weight: Floats) -> Floats:
    """torch's (outputs, inputs, height, width) -> (blocks, height, width, inputs, BLOCK)."""
    blocks = weight.reshape(-1, BLOCK, *weight.shape[1:]).transpose(0, 3, 4, 2, 1)
    packed = _aligned(*blocks.shape)
    packed[...] = blocks
    return packed


class _Pooling:
    def __init__(self, step: Pool, shape: Shape) -> None:
        self._size, self._side = step.kernel, step.output(shape)[1]

    def __call__(self, maps: Floats) -> Floats:
        out = _aligned(len(maps), self._side, self._side, maps.shape[3])
        kernels.pool(maps, self._size, out)
        return out


class _FullyConnected:
    def __init__(self, weight: Floats, bias: Floats) -> None:
        self._weight, self._bias = weight, bias

    def __call__(self, maps: Floats) -> Floats:
        units, inputs = self._weight.shape
        rows = maps.transpose(0, 3, 1, 2).reshape(len(maps), inputs)  # In torch's order.
        out = np.empty((len(maps), units), np.float32)
        columns, products = _aligned(inputs, LINE), _aligned(units, LINE)
        for start in range(0, len(rows), LINE):
            count = min(LINE, len(rows) - start)
            columns[:, :count], columns[:, count:] = rows[start : start + count].T, 0
            kernels.multiply(self._weight, columns, products)
            out[start : start + count] = products[:, :count].T
        return np.maximum(out + self._bias, 0).reshape(len(maps), 1, 1, units)


class _DirectConvolution:
    def __init__(self, step: Conv, weight: Floats, bias: Floats) -> None:
        self._step, self._bias = step, bias
        self._filters = _in_blocks(weight).reshape(len(weight) // BLOCK, step.kernel, -1, BLOCK)

    def __call__(self, maps: Floats) -> Floats:
        step, channels = self._step, maps.shape[3]
        border = step.padding, step.padding
        padded = np.pad(maps, [(0, 0), border, border, (0, 0)])
        rows = padded.reshape(*padded.shape[:2], -1)
        runs = sliding_window_view(rows, step.kernel * channels, axis=2, writeable=True)
        runs = runs[:, :, :: step.stride * channels]
        out = _aligned(len(maps), runs.shape[2], runs.shape[2], step.channels)
        for image, result in zip(runs, out, strict=True):
            kernels.convolve_directly(image, self._filters, self._bias, step.stride, result)
        return out


def _filter_transform(size: int) -> Floats:
    """(36, size * size): a filter as a polynomial, at the points of `kernels._to_points`.

    Each finite point's value is divided by the product of its distances to the other four.
    """
    points = np.array([0, 1, -1, 2, -2])
    distances = np.prod(points[:, None] - points + np.eye(5), axis=1, keepdims=True)
    along_one_axis = np.vstack(
        [np.vander(points, size, increasing=True) / distances, np.eye(size)[-1]]
    )
    return np.kron(along_one_axis, along_one_axis).astype(np.float32)


class _TiledConvolution:
    def __init__(self, weight: Floats, bias: Floats) -> None:
        outputs, inputs, size, _ = weight.shape
        blocks = outputs // BLOCK
        self._bias, self._tile = bias, PATCH + 1 - size
        self._filters = _aligned(blocks, PATCH, PATCH, inputs, BLOCK)
        np.matmul(
            _filter_transform(size),
            _in_blocks(weight).reshape(blocks, size * size, -1),
            out=self._filters.reshape(blocks, PATCH * PATCH, -1),
        )
        # Few tiles stay in the cache, but each group reads all the filters again.
        self._most_tiles = max(24, outputs // 4)

    def __call__(self, maps: Floats) -> Floats:
        images, side, _, inputs = maps.shape
        tiles = images * math.ceil(side / self._tile) ** 2
        group = ROWS * math.ceil(tiles / math.ceil(tiles / self._most_tiles) / ROWS)
        # One spare tile and line make each stride an odd number of lines, which spreads a patch's
        # 36 points over the cache's sets.
        points = _aligned(PATCH, PATCH, group + 1, inputs + LINE)
        points[:, :, group - ROWS :] = 0  # Rows past the last tile are multiplied too.
        products, half = _aligned(PATCH, PATCH, group + 1, BLOCK), _aligned(PATCH, PATCH, LINE)
        out = _aligned(images, side, side, len(self._bias))
        kernels.convolve_by_tiles(
            maps, self._filters, self._bias, self._tile, out, points, products, half
        )
        return out
