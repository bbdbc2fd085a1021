import os
import shutil

import pytest

from howdeep_extractor.engines.stored_graph import GRAPH, ExportError, StoredGraph


class Exporter:
    def __init__(self, fault=""):
        self.calls, self.fault = 0, fault

    def __call__(self, path):
        self.calls += 1
        path.write_bytes(b"w" * 100_000)
        return self.fault


@pytest.mark.parametrize("harm", [shutil.rmtree, lambda it: (it / GRAPH).write_bytes(b"w")])
def test_a_graph_is_exported_once_and_again_after_harm(tmp_path, harm):
    stored, export = StoredGraph(tmp_path / "key", 1e9), Exporter()
    graph = stored.load(export)
    assert (stored.load(export), export.calls) == (graph, 1)
    harm(stored.folder)
    assert (stored.load(export), export.calls) == (graph, 2)


def test_of_a_faulty_graph_only_the_verdict_is_kept(tmp_path):
    export = Exporter("it is off")
    for _ in range(2):
        with pytest.raises(ExportError, match="it is off"):
            StoredGraph(tmp_path / "key", 1e9).load(export)
    assert export.calls == 1 and not any(tmp_path.rglob(GRAPH))


@pytest.mark.parametrize(("cap", "kept"), [(250_000, ["4", "5"]), (0, ["5"])])
def test_graphs_stay_under_their_cap_but_for_the_newest(tmp_path, cap, kept):
    for seed in range(6):
        StoredGraph(tmp_path / str(seed), cap).load(Exporter())
        for folder in tmp_path.iterdir():
            os.utime(folder, (0, int(folder.name)))  # Clocks of file systems are coarse.
    assert sorted(folder.name for folder in tmp_path.iterdir()) == kept
