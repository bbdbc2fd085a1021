"""Writes small ONNX graphs by hand."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from onnx import GraphProto, NodeProto, TensorProto, helper, numpy_helper

from howdeep_extractor.engines.onnx_sessions import Session, open_session
from howdeep_extractor.models.weights import Array

OPSET = 20
IR_VERSION = 10


class Graph:
    """Values are names; an array or a list given in place of one becomes a constant."""

    def __init__(self, parent: "Graph | None" = None) -> None:
        """A graph with a `parent` is a loop's body and may use the parent's values."""
        self._prefix = "body_" if parent else ""
        self._nodes: list[NodeProto] = []
        self._constants: list[TensorProto] = parent._constants if parent else []
        self._weights: dict[str, Array] = parent._weights if parent else {}

    def op(self, kind: str, *inputs: str | Array | list[int], **attributes: Any) -> str:
        return self.ops(kind, 1, *inputs, **attributes)[0]

    def ops(
        self, kind: str, outputs: int, *inputs: str | Array | list[int], **attributes: Any
    ) -> list[str]:
        names = [f"{self._prefix}{kind}_{len(self._nodes)}_{i}" for i in range(outputs)]
        sources = [value if isinstance(value, str) else self._constant(value) for value in inputs]
        self._nodes.append(helper.make_node(kind, sources, names, **attributes))
        return names

    def _constant(self, value: Array | list[int]) -> str:
        array, name = np.ascontiguousarray(value), f"constant_{len(self._constants)}"
        if array.dtype != np.float32:
            self._constants.append(numpy_helper.from_array(array, name))
            return name
        # Weights go to the runtime directly; through protobuf they would be copied three times.
        tensor = TensorProto(name=name, data_type=TensorProto.FLOAT, dims=array.shape)
        tensor.data_location = TensorProto.EXTERNAL
        tensor.external_data.add(key="location", value="memory")
        self._constants.append(tensor)
        self._weights[name] = array
        return name

    def proto(
        self, inputs: Mapping[str, int], output: str, kind: int = TensorProto.FLOAT
    ) -> GraphProto:
        """`inputs` gives the number of axes of each, and `kind` their type."""
        return helper.make_graph(
            self._nodes,
            f"{self._prefix}graph",
            [helper.make_tensor_value_info(name, kind, [None] * n) for name, n in inputs.items()],
            [helper.make_tensor_value_info(output, TensorProto.FLOAT, None)],
            [] if self._prefix else self._constants,
        )

    def session(self, inputs: Mapping[str, int], output: str) -> Session:
        model = helper.make_model(
            self.proto(inputs, output),
            opset_imports=[helper.make_opsetid("", OPSET)],
            ir_version=IR_VERSION,
        )
        return open_session(model.SerializeToString(), weights=self._weights)
