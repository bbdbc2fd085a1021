"""Each step of a chain as a small ONNX graph.

Between steps, activations are `rows` of shape (rows, images, channels), in whatever order the
last step found cheapest. A constant table says which row holds which position, so nothing is ever
transposed back. The last row is zero and stands for all padding.
"""

import math
from dataclasses import dataclass

import numpy as np

from howdeep_extractor.engines.graph_builder import Graph
from howdeep_extractor.engines.onnx_sessions import Session
from howdeep_extractor.engines.winograd import ZERO_ROW, convolve, windows
from howdeep_extractor.models.chains import ChainWeights, Conv, Dense, Pool, Shape, Step
from howdeep_proto.arrays import Floats, Indices

_WHOLE_BATCH = 2**31


@dataclass(frozen=True)
class Stage:
    name: str
    session: Session
    table: Indices
    """(height, width): the row of its output that holds each position."""
    images_at_once: int

    def run(self, rows: Floats) -> Floats:
        output: Floats = self.session.run(None, {"x": rows})[0]
        return output


@dataclass(frozen=True)
class _DenseStage(Stage):
    weight: Floats
    """An input of the graph: as a constant, its 400 MB would be copied on loading."""

    def run(self, rows: Floats) -> Floats:
        if rows.shape[1] == 1:  # A lone image would take a kernel that rounds differently.
            return self.run(rows.repeat(2, axis=1))[:, :1]
        output: Floats = self.session.run(None, {"x": rows, "weight": self.weight})[0]
        return output


def build_stage(step: Step, shape: Shape, weights: ChainWeights, before: Stage | None) -> Stage:
    """The first stage takes one image as (1, 3, height, width); the others take rows."""
    graph = Graph()
    if isinstance(step, Pool):
        assert before is not None
        output, table = _pool(graph, step, before.table)
        return Stage(step.name, graph.session({"x": 3}, output), table, before.images_at_once)
    weight, bias = weights[f"{step.name}.weight"], weights[f"{step.name}.bias"]
    if isinstance(step, Dense):
        assert before is not None
        session = graph.session({"x": 3, "weight": 2}, _dense(graph, weight, bias, before.table))
        return _DenseStage(step.name, session, _in_order(1), _WHOLE_BATCH, weight)
    if before and (step.kernel, step.stride, step.padding) == (3, 1, 1):
        output, table, at_once = convolve(graph, weight, bias, before.table)
    else:
        side = step.output(shape)[1]
        output, table, at_once = _direct(graph, step, weight, bias, before), _in_order(side), 1
    return Stage(step.name, graph.session({"x": 3 if before else 4}, output), table, at_once)


def _in_order(side: int) -> Indices:
    return np.arange(side * side).reshape(side, side)


def _direct(graph: Graph, step: Conv, weight: Floats, bias: Floats, before: Stage | None) -> str:
    maps = "x"
    if before:
        maps = graph.op("Transpose", graph.op("Gather", "x", before.table), perm=[2, 3, 0, 1])
    maps = graph.op("Conv", maps, weight, bias, pads=[step.padding] * 4, strides=[step.stride] * 2)
    maps = graph.op("Transpose", graph.op("Relu", maps), perm=[0, 2, 3, 1])
    rows = graph.op("Reshape", maps, [-1, 1, step.channels])
    return graph.op("Concat", rows, np.zeros((1, 1, step.channels), np.float32), axis=0)


def _pool(graph: Graph, step: Pool, table: Indices) -> tuple[str, Indices]:
    cells = windows(table, step.kernel, stride=2)
    pooled = graph.op("Max", *(graph.op("Gather", "x", [*rows, ZERO_ROW]) for rows in cells))
    return pooled, _in_order(math.isqrt(cells.shape[1]))


def _dense(graph: Graph, weight: Floats, bias: Floats, table: Indices) -> str:
    columns = graph.op("Transpose", graph.op("Gather", "x", table.ravel()), perm=[2, 0, 1])
    columns = graph.op("Reshape", columns, [weight.shape[1], -1])
    # On the left, the weights stream from memory once and need no repacking.
    units = graph.op("Relu", graph.op("Gemm", "weight", columns, bias[:, None]))
    return graph.op("Unsqueeze", graph.op("Transpose", units), [0])
