"""ONNX Runtime on a graph exported from torch, with the sampling added inside the graph."""

import threading
from collections.abc import Iterable, Sequence
from functools import lru_cache
from pathlib import Path
from typing import Any

import numpy as np
import onnx
from filelock import FileLock
from onnx import TensorProto, helper, numpy_helper
from xxhash import xxh3_64

from howdeep_extractor.engines.engine import GPU_BATCH_SIZES, DeviceFullError, Engine, padded_size
from howdeep_extractor.engines.onnx_sessions import RUNTIME, Session, open_session
from howdeep_extractor.engines.probes import probe_images, worst_error
from howdeep_extractor.models.architectures import zoo_versions
from howdeep_extractor.models.networks import Network
from howdeep_proto.arrays import Floats
from howdeep_proto.contract.sampling import Layer, Tap
from howdeep_proto.files.memo import Memo, key_of
from howdeep_proto.images.pixels import Pixels
from howdeep_proto.progress import log

TOLERANCE = 1e-4

_NO_UNITS = np.empty(0, np.int64)


class ExportError(Exception):
    """Says why this network has no ONNX graph."""


class ExportedEngine(Engine):
    name = "onnx"
    batch_size = 4

    def __init__(self, network: Network, device: str) -> None:
        self._network = network
        self._opening = threading.Lock()
        # A session holds its own copy of the weights.
        self._session = lru_cache(maxsize=2)(self._open)
        outputs = [layer.name for layer in network.outline.defaults]
        key = key_of(network.identity, outputs, zoo_versions(), RUNTIME)
        folder = network.home / "graphs" / key
        self._path = folder / "graph.onnx"
        try:
            folder.mkdir(parents=True, exist_ok=True)
            with FileLock(folder / "lock"):
                verdicts = Memo(folder)
                if (fault := verdicts.get(_key_of_files(self._path))) is None:
                    fault = self._export_and_check()
                    verdicts.put(_key_of_files(self._path), fault)
        except OSError as error:
            raise ExportError(f"its ONNX graph can't be stored ({error.strerror})") from error
        if fault:
            raise ExportError(fault)
        if device != "cpu":
            self.device, self.lanes, self.batch_size = device, 2, GPU_BATCH_SIZES[-1]
            self._session.cache_clear()
            first = Tap.of(network.outline.defaults[0], 1, 0)
            self.run(probe_images(1, network.outline.input.size), [first])

    def _export_and_check(self) -> str:
        """What is wrong with the graph, or nothing."""
        from howdeep_extractor.engines.exporting import export
        from howdeep_extractor.engines.torch_engine import TorchEngine

        log.info("Exporting %s to ONNX, once.", self._network.name)
        outline = self._network.outline
        taps = [Tap.of(layer, 4096, 0) for layer in outline.defaults]
        pixels = probe_images(3, outline.input.size)
        expected = TorchEngine(self._network, "cpu", "float32").run(pixels, taps)
        try:
            export(self._network, self._path)
            # Neither size is the exported example's, so a graph with a fixed batch fails here.
            error = max(
                worst_error(self.run(pixels[:count], taps), [rows[:count] for rows in expected])
                for count in (1, 3)
            )
        except (OSError, MemoryError):
            raise  # Not the network's fault, so not to be remembered.
        except Exception as failure:
            return f"its ONNX export failed ({type(failure).__name__})"
        return "" if error <= TOLERANCE else f"its ONNX graph is off by {error:.1e}"

    def run(self, pixels: Pixels, taps: Sequence[Tap]) -> list[Floats]:
        layers, count = self._network.outline.defaults, len(pixels)
        depth = max(layers.index(tap.layer) for tap in taps) + 1
        with self._opening:
            session = self._session(depth, any(tap.units == "mean" for tap in taps))
        if self.device != "cpu":
            pixels = np.resize(pixels, (padded_size(count), *pixels.shape[1:]))
        # A layer's taps share one Gather: their units go in end to end and are split again.
        sampled = {
            layer.name: [tap for tap in taps if tap.layer == layer and tap.units != "mean"]
            for layer in layers[:depth]
        }
        feeds = {
            f"units of {name}": np.concatenate([_NO_UNITS, *(tap.indices() for tap in group)])
            for name, group in sampled.items()
        }
        try:
            values = session.run(None, {"pixels": pixels} | feeds)
        except Exception as error:
            # ONNX Runtime has no type or code of its own for this.
            if "allocate memory" in str(error) or "out of memory" in str(error):
                raise DeviceFullError from None
            raise
        outputs = dict(zip((output.name for output in session.get_outputs()), values, strict=True))
        found = {tap: outputs[f"mean of {tap.layer.name}"] for tap in taps if tap.units == "mean"}
        for name, group in sampled.items():
            ends = np.cumsum([tap.width for tap in group], dtype=int)
            found |= zip(group, np.split(outputs[f"sample of {name}"], ends, 1), strict=False)
        return [np.ascontiguousarray(found[tap][:count]) for tap in taps]

    def _open(self, depth: int, with_means: bool) -> Session:
        model = _sampling_model(self._path, self._network.outline.defaults[:depth], with_means)
        return open_session(model.SerializeToString(), self.device, folder=self._path.parent)


def _key_of_files(graph: Path) -> str:
    """A verdict counts only for the very files that were checked."""
    digest = xxh3_64()
    for part in sorted(graph.parent.glob(f"{graph.name}*")):
        with part.open("rb") as file:
            while block := file.read(2**20):
                digest.update(block)
    return key_of(digest.hexdigest())


def _sampling_model(path: Path, layers: Sequence[Layer], with_means: bool) -> onnx.ModelProto:
    """The graph up to the last of `layers`. The units are inputs, so it serves every seed."""
    model = onnx.load(path, load_external_data=False)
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
