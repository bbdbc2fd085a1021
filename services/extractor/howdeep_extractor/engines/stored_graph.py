"""A network's exported graph on disk, where it may be damaged or removed at any time.

Sessions are opened from bytes that were checked, never from the files, which ONNX Runtime would
keep mapped.
"""

import json
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from xxhash import xxh3_64_hexdigest

from howdeep_proto.files.caps import keep_under_cap, mark_used, remove
from howdeep_proto.files.memo import key_of
from howdeep_proto.files.scratch import scratch_folder

GRAPH = "graph.onnx"

Graph = dict[str, bytes]
"""By name, `GRAPH` and the files of its weights."""


class ExportError(Exception):
    """Says why this network has no ONNX graph."""


@dataclass(frozen=True)
class StoredGraph:
    folder: Path
    cap_bytes: float
    """Of this folder and its siblings."""

    def load(self, export: Callable[[Path], str]) -> Graph:
        """`export` writes the graph to a path, and returns what is wrong with it or nothing."""
        graph, fault = Graph(), None
        with suppress(OSError, ValueError):
            graph = read_graph(self.folder)
            fault = json.loads((self.folder / _name_of_verdict(graph)).read_bytes())
            mark_used(self.folder)
        if fault is None:
            try:
                graph, fault = self._replace(export)
            except OSError as error:
                raise ExportError(f"its ONNX graph can't be stored ({error.strerror})") from error
        if fault:
            raise ExportError(fault)
        return graph

    def _replace(self, export: Callable[[Path], str]) -> tuple[Graph, str]:
        with scratch_folder(self.folder.parent) as scratch:
            draft = scratch / "draft"
            draft.mkdir()
            if fault := export(draft / GRAPH):
                for path in list(draft.iterdir()):  # Only the verdict is worth keeping.
                    remove(path)
            graph = read_graph(draft)
            (draft / _name_of_verdict(graph)).write_text(json.dumps(fault))
            remove(self.folder)
            with suppress(OSError):  # Another process has just stored its own.
                draft.rename(self.folder)
        keep_under_cap(self.folder.parent, self.cap_bytes, sum(map(len, graph.values())))
        return graph, fault


def read_graph(folder: Path) -> Graph:
    return {path.name: path.read_bytes() for path in folder.glob(f"{GRAPH}*")}


def _name_of_verdict(graph: Graph) -> str:
    """A verdict counts only for the very bytes that were checked."""
    return key_of({name: xxh3_64_hexdigest(data) for name, data in graph.items()})
