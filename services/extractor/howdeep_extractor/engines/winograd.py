"""A 3x3 convolution and its ReLU in standard ONNX operators, by Winograd's F(4x4, 3x3).

Direct convolution already runs at the CPU's peak, so only fewer multiplications help. Here a tile
of 6x6 inputs gives 4x4 outputs from 36 products per pair of channels, not 144. Activations are the
rows that `stages` describes.
"""

import math

import numpy as np
from onnx import TensorProto

from howdeep_extractor.engines.graph_builder import Graph
from howdeep_proto.arrays import Floats, Indices

ZERO_ROW = -1

_TILES_PER_PRODUCT = 200
"""Enough to pay for reading the weights, and few enough to stay in the CPU's cache."""


def _evaluation(terms: int) -> Floats:
    """A polynomial's coefficients -> its values at five points and infinity (Toom-Cook)."""
    # Points near 1 in size keep rounding small.
    finite = np.vander([1, -1, 0, 1 / 2, -2], terms, increasing=True)
    return np.vstack([finite, np.eye(terms)[-1]]).astype(np.float32)


_OF_INPUT = np.linalg.inv(_evaluation(6).astype(np.float64)).T.astype(np.float32)
"""(6, 6), along one axis. The other two act on flattened tiles."""
_OF_FILTER = np.kron(_evaluation(3), _evaluation(3))
_OF_OUTPUT = np.pad(np.kron(_evaluation(4), _evaluation(4)).T, ((0, 1), (0, 0)))
"""(17, 36): a 17th output of zeros supplies the next step's zero row without a copy."""


def windows(table: Indices, size: int, stride: int) -> Indices:
    """(size * size, windows): the rows under each cell of each window."""
    views = np.lib.stride_tricks.sliding_window_view(table, (size, size))[::stride, ::stride]
    return views.reshape(-1, size * size).T


def convolve(
    graph: Graph, weight: Floats, bias: Floats, table: Indices
) -> tuple[str, Indices, int]:
    """Adds it to `graph`. Gives the output, its table, and how many images to run at once."""
    (channels, inputs), side = weight.shape[:2], len(table)
    across = math.ceil(side / 4)
    strips = math.ceil(across**2 / _TILES_PER_PRODUCT)
    per_strip = math.ceil(across**2 / strips)
    tiles = windows(np.pad(table, (1, 4 * across + 1 - side), constant_values=ZERO_ROW), 6, 4)
    tiles = np.pad(tiles, ((0, 0), (0, strips * per_strip - across**2)), constant_values=ZERO_ROW)
    filters = (_OF_FILTER @ weight.transpose(2, 3, 1, 0).reshape(9, -1)).reshape(36, inputs, -1)

    strip = Graph(parent=graph)
    cells = strip.op("Gather", "x", "tiles")
    if strips > 1:
        outputs = _with_few_channels(strip, cells, filters, np.tile(bias, per_strip))
    else:
        outputs = _with_many_channels(strip, cells, filters, bias)
    body = strip.proto({"tiles": 2}, strip.op("Relu", outputs), TensorProto.INT64)
    by_strip = tiles.reshape(36, strips, per_strip).transpose(1, 0, 2)
    rows = graph.op("Scan", by_strip, body=body, num_scan_inputs=1)
    rows = graph.op("Reshape", rows, [strips * 17 * per_strip, -1, channels])

    y, x = np.indices((side, side))
    in_strip, tile = np.divmod(y // 4 * across + x // 4, per_strip)
    table = (in_strip * 17 + y % 4 * 4 + x % 4) * per_strip + tile
    return rows, table, max(1, _TILES_PER_PRODUCT // across**2)


def _with_few_channels(strip: Graph, cells: str, filters: Floats, biases: Floats) -> str:
    """For one image's large map. Moving the tiles costs the most, so they are never split."""
    down = strip.op("MatMul", _OF_INPUT, strip.op("Reshape", cells, [6, -1]))
    points = strip.op("MatMul", _OF_INPUT, strip.op("Reshape", down, [6, 6, -1]))
    products = strip.op("MatMul", strip.op("Reshape", points, [36, -1, filters.shape[1]]), filters)
    biases = np.outer(_OF_OUTPUT[:, 0], biases)
    return strip.op("Gemm", _OF_OUTPUT, strip.op("Reshape", products, [36, -1]), biases)


def _with_many_channels(strip: Graph, cells: str, filters: Floats, bias: Floats) -> str:
    """Moving the weights costs the most, and the runtime packs them ahead only for 2-D products."""
    points = strip.op("MatMul", np.kron(_OF_INPUT, _OF_INPUT), strip.op("Reshape", cells, [36, -1]))
    points = strip.op("Reshape", points, [-1, filters.shape[1]])
    first, *others = strip.ops("Split", 36, points, num_outputs=36)
    # The first point, (1, 1), reaches every output with weight 1, so it can carry the bias.
    products = [strip.op("Gemm", first, filters[0], bias)]
    products += [strip.op("Gemm", *pair) for pair in zip(others, filters[1:], strict=True)]
    stacked = strip.op("Reshape", strip.op("Concat", *products, axis=0), [36, -1])
    return strip.op("Gemm", _OF_OUTPUT, stacked)
