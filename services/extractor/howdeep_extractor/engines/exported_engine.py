"""ONNX Runtime on a graph exported from torch, with the sampling added inside the graph."""

import threading
from collections.abc import Iterable, Sequence
from functools import lru_cache
from pathlib import Path
from typing import Any

import numpy as np
import onnx
from onnx import TensorProto, helper, numpy_helper

from howdeep_extractor.engines.engine import GPU_BATCH_SIZE, GPU_GRANULE, Engine
from howdeep_extractor.engines.onnx_sessions import RUNTIME, Session, open_session
from howdeep_extractor.engines.probes import TOLERANCES, probe_images, worst_error
from howdeep_extractor.engines.stored_graph import (
    GRAPH,
    ExportError,
    Graph,
    StoredGraph,
    read_graph,
)
from howdeep_extractor.models.architectures import zoo_versions
from howdeep_extractor.models.networks import Network
from howdeep_proto.arrays import Floats
from howdeep_proto.contract.sampling import Layer, Tap
from howdeep_proto.errors import UnavailableError, is_out_of_memory
from howdeep_proto.files.memo import key_of
from howdeep_proto.images.pixels import Pixels
from howdeep_proto.progress import log

_NO_UNITS = np.empty(0, np.int64)


class ExportedEngine(Engine):
    name = "onnx"
    batch_size = 4

    def __init__(self, network: Network, device: str, cap_bytes: float) -> None:
        """`cap_bytes` bounds the graphs of all networks on disk."""
        self._network = network
        self._opening = threading.Lock()
        # A session holds its own copy of the weights.
        self._session = lru_cache(maxsize=2)(self._open)
        outputs = [layer.name for layer in network.outline.defaults]
        key = key_of(network.identity, outputs, zoo_versions(), RUNTIME)
        self._stored = StoredGraph(network.home / "graphs" / key, cap_bytes)
        self._stored.load(self._export_and_check)
        if device != "cpu":
            self.device, self.lanes = device, 2
            self.batch_size, self.granule = GPU_BATCH_SIZE, GPU_GRANULE
            first = Tap.of(network.outline.defaults[0], 1, 0)
            self.run(probe_images(1, network.outline.input.size), [first])

    def _export_and_check(self, path: Path) -> str:
        """What is wrong with the graph, or nothing."""
        from howdeep_extractor.engines.exporting import export
        from howdeep_extractor.engines.torch_engine import TorchEngine

        log.info("Exporting %s to ONNX, once.", self._network.name)
        outline = self._network.outline
        taps = [Tap.of(layer, 4096, 0) for layer in outline.defaults]
        pixels = probe_images(3, outline.input.size)
        expected = TorchEngine(self._network, "cpu").run(pixels, taps)
        try:
            export(self._network, path)
            session = _session_of(read_graph(path.parent), outline.defaults, False, "cpu")
            # Neither size is the exported example's, so a graph with a fixed batch fails here.
            error = max(
                worst_error(_run(session, pixels[:n], taps), [rows[:n] for rows in expected])
                for n in (1, 3)
            )
        except Exception as failure:
            if isinstance(failure, OSError) or is_out_of_memory(failure):
                raise  # Not the network's fault, so not to be remembered.
            return f"its ONNX export failed ({type(failure).__name__})"
        return "" if error <= TOLERANCES["float32"] else f"its ONNX graph is off by {error:.1e}"

    def run(self, pixels: Pixels, taps: Sequence[Tap]) -> list[Floats]:
        layers, count = self._network.outline.defaults, len(pixels)
        depth = max(layers.index(tap.layer) for tap in taps) + 1
        with self._opening:
            session = self._session(depth, any(tap.units == "mean" for tap in taps))
        if self.device != "cpu":
            pixels = np.resize(pixels, (self.padded_size(count), *pixels.shape[1:]))
        return [np.ascontiguousarray(rows[:count]) for rows in _run(session, pixels, taps)]

    def _open(self, depth: int, with_means: bool) -> Session:
        try:
            graph = self._stored.load(self._export_and_check)
        except ExportError as error:
            raise UnavailableError(f"Can't run {self._network.name!r}: {error}.") from error
        return _session_of(graph, self._network.outline.defaults[:depth], with_means, self.device)


def _run(session: Session, pixels: Pixels, taps: Sequence[Tap]) -> list[Floats]:
    # A layer's taps share one Gather: their units go in end to end and are split again.
    names = [given.name.removeprefix("units of ") for given in session.get_inputs()[1:]]
    sampled = {
        name: [tap for tap in taps if tap.layer.name == name and tap.units != "mean"]
        for name in names
    }
    feeds = {
        f"units of {name}": np.concatenate([_NO_UNITS, *(tap.indices() for tap in group)])
        for name, group in sampled.items()
    }
    values = session.run(None, {"pixels": pixels} | feeds)
    outputs = dict(zip((output.name for output in session.get_outputs()), values, strict=True))
    found = {tap: outputs[f"mean of {tap.layer.name}"] for tap in taps if tap.units == "mean"}
    for name, group in sampled.items():
        ends = np.cumsum([tap.width for tap in group], dtype=int)
        found |= zip(group, np.split(outputs[f"sample of {name}"], ends, 1), strict=False)
    return [found[tap] for tap in taps]


def _session_of(graph: Graph, layers: Sequence[Layer], with_means: bool, device: str) -> Session:
    model = _sampling_model(graph[GRAPH], layers, with_means)
    return open_session(model.SerializeToString(), device, files=graph)


def _sampling_model(
    graph_file: bytes, layers: Sequence[Layer], with_means: bool
) -> onnx.ModelProto:
    """The graph up to the last of `layers`. The units are inputs, so it serves every seed."""
    model = onnx.load_from_string(graph_file)
    graph = model.graph
    maps = [output.name for output in graph.output]
    del graph.output[:]

    def add(kind: str, inputs: list[str], output: str, **attributes: Any) -> None:
        graph.node.append(helper.make_node(kind, inputs, [output], **attributes))
        if output.startswith(("sample of", "mean of")):
            graph.output.append(helper.make_tensor_value_info(output, TensorProto.FLOAT, None))

    def constant(name: str, values: Iterable[int]) -> None:
        graph.initializer.append(numpy_helper.from_array(np.fromiter(values, np.int64), name))

    for layer, whole in zip(layers, maps, strict=False):
        parts = "flat", "units", "axes", "positions", "patches"
        flat, units, axes, positions, patches = (f"{part} of {layer.name}" for part in parts)
        graph.input.append(helper.make_tensor_value_info(units, TensorProto.INT64, [None]))
        add("Flatten", [whole], flat)
        add("Gather", [flat, units], f"sample of {layer.name}", axis=1)
        if with_means and (mean_axes := Tap(layer, "mean", 0).mean_axes):
            if layer.prefix_tokens:
                constant(positions, range(layer.prefix_tokens, layer.shape[0]))
                add("Gather", [whole, positions], patches, axis=1)
            averaged = patches if layer.prefix_tokens else whole
            constant(axes, mean_axes)
            add("ReduceMean", [averaged, axes], f"mean of {layer.name}", keepdims=0)
    # The runtime would run nodes that feed no output.
    needed = {output.name for output in graph.output}
    for position, node in reversed(list(enumerate(graph.node))):
        if needed.intersection(node.output):
            needed.update(node.input)
        else:
            del graph.node[position]
    return model
