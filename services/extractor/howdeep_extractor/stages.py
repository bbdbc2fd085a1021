"""Each step of a chain as a small ONNX graph, with 3x3 convolutions rewritten by Winograd.

Direct convolution already runs at the CPU's peak, so only fewer multiplications help.
Winograd's F(4x4, 3x3) gets a tile of 4x4 outputs from 36 products per pair of channels, not 144.

Between steps, activations are `rows` of shape (rows, images, channels), in whatever order the
last step found cheapest. A constant table says which row holds which position, so nothing is ever
transposed back. The last row is zero and stands for all padding.
"""

import math
from dataclasses import dataclass

import numpy as np
from onnx import TensorProto

from howdeep_extractor.chains import Conv, Dense, Pool, Shape, Step
from howdeep_extractor.graph_builder import Graph
from howdeep_extractor.networks import ChainWeights
from howdeep_extractor.onnx_sessions import Session
from howdeep_extractor.sampling import Indices
from howdeep_proto.messages import Floats

_POINTS = np.array([1, -1, 0, 1 / 2, -2])
"""Toom-Cook interpolation at these and infinity; values near 1 in size keep rounding small."""
_TILES_PER_PRODUCT = 200
"""Enough to pay for reading the weights, and few enough to stay in the CPU's cache."""
_ZERO_ROW = -1
_WHOLE_BATCH = 2**31


@dataclass(frozen=True)
class Stage:
    name: str
    session: Session
    table: Indices
    """(height, width): the row of its output that holds each position."""
    images_at_once: int

    def run(self, rows: Floats) -> Floats:
        if self.images_at_once == _WHOLE_BATCH and rows.shape[1] == 1:
            # A lone image would take a kernel that rounds differently.
            return self.run(rows.repeat(2, axis=1))[:, :1]
        output: Floats = self.session.run(None, {"x": rows})[0]
        return output


def build_stage(step: Step, shape: Shape, weights: ChainWeights, before: Stage | None) -> Stage:
    """The first stage takes one image as (1, 3, height, width); the others take rows."""
    graph = Graph()
    if isinstance(step, Pool):
        assert before is not None
        output, table = _pool(graph, step, before.table)
        return Stage(step.name, graph.session("x", 3, output), table, before.images_at_once)
    weight, bias = weights[f"{step.name}.weight"], weights[f"{step.name}.bias"]
    if isinstance(step, Dense):
        assert before is not None
        output, table = _dense(graph, weight, bias, before.table), np.zeros((1, 1), np.int64)
        at_once = _WHOLE_BATCH
    elif before and (step.kernel, step.stride, step.padding) == (3, 1, 1):
        output, table = _winograd(graph, weight, bias, before.table)
        at_once = max(1, _TILES_PER_PRODUCT // math.ceil(len(table) / 4) ** 2)
    else:
        side = step.output(shape)[1]
        output, table = _direct(graph, step, weight, bias, before), _in_order(side)
        at_once = 1
    return Stage(step.name, graph.session("x", 3 if before else 4, output), table, at_once)


def _in_order(side: int) -> Indices:
    return np.arange(side * side).reshape(side, side)


def _windows(table: Indices, size: int, stride: int) -> Indices:
    """(size * size, windows): the rows under each cell of each window."""
    windows = np.lib.stride_tricks.sliding_window_view(table, (size, size))[::stride, ::stride]
    return windows.reshape(-1, size * size).T


def _direct(graph: Graph, step: Conv, weight: Floats, bias: Floats, before: Stage | None) -> str:
    maps = "x"
    if before:
        maps = graph.op("Transpose", graph.op("Gather", "x", before.table), perm=[2, 3, 0, 1])
    maps = graph.op("Conv", maps, weight, bias, pads=[step.padding] * 4, strides=[step.stride] * 2)
    maps = graph.op("Transpose", graph.op("Relu", maps), perm=[0, 2, 3, 1])
    rows = graph.op("Reshape", maps, [-1, 1, step.channels])
    return graph.op("Concat", rows, np.zeros((1, 1, step.channels), np.float32), axis=0)


def _pool(graph: Graph, step: Pool, table: Indices) -> tuple[str, Indices]:
    cells = _windows(table, step.kernel, stride=2)
    pooled = graph.op("Max", *(graph.op("Gather", "x", [*rows, _ZERO_ROW]) for rows in cells))
    return pooled, _in_order(math.isqrt(cells.shape[1]))


def _dense(graph: Graph, weight: Floats, bias: Floats, table: Indices) -> str:
    columns = graph.op("Transpose", graph.op("Gather", "x", table.ravel()), perm=[2, 0, 1])
    columns = graph.op("Reshape", columns, [weight.shape[1], -1])
    # On the left, the weights stream from memory once and need no repacking.
    units = graph.op("Relu", graph.op("Gemm", weight, columns, bias[:, None]))
    return graph.op("Unsqueeze", graph.op("Transpose", units), [0])


def _transforms() -> tuple[Floats, Floats, Floats]:
    """For flattened tiles: of the input (36, 36), the filter (36, 9) and the output (16, 36)."""

    def evaluation(terms: int) -> Floats:
        return np.vstack([np.vander(_POINTS, terms, increasing=True), np.eye(terms)[-1]])

    matrices = np.linalg.inv(evaluation(6)).T, evaluation(3), evaluation(4).T
    of_input, of_filter, of_output = (np.kron(m, m).astype(np.float32) for m in matrices)
    return of_input, of_filter, of_output


def _winograd(graph: Graph, weight: Floats, bias: Floats, table: Indices) -> tuple[str, Indices]:
    (channels, inputs), side = weight.shape[:2], len(table)
    across = math.ceil(side / 4)
    padded = np.pad(table, (1, 4 * across + 1 - side), constant_values=_ZERO_ROW)
    tiles = _windows(padded, size=6, stride=4)
    strips = math.ceil(across**2 / _TILES_PER_PRODUCT)
    per_strip = math.ceil(across**2 / strips)
    tiles = np.pad(tiles, ((0, 0), (0, strips * per_strip - across**2)), constant_values=_ZERO_ROW)

    of_input, of_filter, of_output = _transforms()
    filters = of_filter @ weight.transpose(2, 3, 1, 0).reshape(9, -1)
    # The point (1, 1) reaches every output cell with weight 1, so its product carries the bias.
    biases: list[list[Floats]] = [[bias]] + [[]] * 35

    strip = Graph(parent=graph)
    cells = strip.op("Reshape", strip.op("Gather", "x", "tiles"), [36, -1])
    points = strip.op("Reshape", strip.op("MatMul", of_input, cells), [-1, inputs])
    # One product per point, not a batched one: the runtime then packs the weights only once.
    products = [
        strip.op("Gemm", point, filter.reshape(inputs, channels), *its_bias)
        for point, filter, its_bias in zip(
            strip.ops("Split", 36, points, num_outputs=36), filters, biases, strict=True
        )
    ]
    stacked = strip.op("Reshape", strip.op("Concat", *products, axis=0), [36, -1])
    with_zero_row = np.pad(of_output, ((0, 1), (0, 0)))
    outputs = strip.op("Relu", strip.op("Gemm", with_zero_row, stacked))

    body = strip.proto("tiles", TensorProto.INT64, 2, outputs)
    by_strip = tiles.reshape(36, strips, per_strip).transpose(1, 0, 2)
    rows = graph.op("Scan", by_strip, body=body, num_scan_inputs=1)
    rows = graph.op("Reshape", rows, [strips * 17 * per_strip, -1, channels])

    y, x = np.indices((side, side))
    in_strip, tile = np.divmod(y // 4 * across + x // 4, per_strip)
    return rows, (in_strip * 17 + y % 4 * 4 + x % 4) * per_strip + tile
