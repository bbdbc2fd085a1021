import threading
import time
import weakref
from types import SimpleNamespace

import pytest

from howdeep_extractor.scheduling import batcher
from howdeep_extractor.scheduling.batcher import Batcher, Work
from howdeep_extractor.scheduling.runner_pool import RunnerPool
from howdeep_proto.errors import BusyError


class Lane:
    """One lane, held in its first batch until the test has queued what it wants."""

    def __init__(self, fits=99):
        self.batches, self.fits = [], fits
        self.started, self.go = threading.Event(), threading.Event()
        self.batcher = Batcher(self.compute, lanes=1, size=8)
        self.submit("first", ["first"])
        assert self.started.wait(30)

    def compute(self, batch):
        self.started.set()
        assert self.go.wait(30)
        if len(batch) > self.fits:
            raise MemoryError
        self.batches.append([work.key for work in batch])
        return [ValueError() if work.key == "bad" else f"row {work.key}" for work in batch]

    def submit(self, owner, keys, group="group"):
        return self.batcher.submit(owner, [Work(key, group, None) for key in keys])

    def finish(self, work):
        self.go.set()
        return [piece.result.exception(30) or piece.result.result() for piece in work]


def test_requests_of_one_group_share_a_batch_and_a_failure_stays_alone():
    lane = Lane()
    work = lane.submit("a", [1]) + lane.submit("b", ["bad"]) + lane.submit("c", [2], "other group")
    one, bad, two, three = lane.finish(work + lane.submit("d", [3]))
    assert (one, two, three) == ("row 1", "row 2", "row 3") and isinstance(bad, ValueError)
    assert lane.batches[1:] == [[1, "bad", 3], [2]]


def test_one_image_overtakes_a_thousand_even_if_it_is_among_them():
    lane = Lane()
    long = lane.submit("long", range(1000))
    lane.finish(lane.submit("new", ["new"]) + lane.submit("shared", [999]) + long)
    assert lane.batches[1] == ["new", 999]
    assert sum(map(len, lane.batches)) == 1002


def test_the_same_image_twice_at_once_is_computed_once():
    lane = Lane()
    rows = lane.finish(lane.submit("a", ["first", 1, 1]) + lane.submit("b", [1]))
    assert rows == ["row first", "row 1", "row 1", "row 1"]
    assert lane.batches == [["first"], [1]]


def test_abandoned_work_is_dropped_unless_another_wants_it():
    lane = Lane()
    abandoned = lane.submit("gone", range(100))
    wanted = lane.submit("stays", [50]) + lane.submit("last", range(200, 230))
    lane.batcher.withdraw("gone")
    assert lane.finish(wanted)[0] == "row 50"
    assert [work.key for work in abandoned if work.taken] == [50]


def test_running_out_of_memory_shrinks_the_batch_for_a_while(monkeypatch):
    lane = Lane(fits=3)
    assert lane.finish(lane.submit("a", range(16))) == [f"row {i}" for i in range(16)]
    assert max(map(len, lane.batches)) == 2
    later = time.monotonic() + batcher.SHRUNK_SECONDS
    monkeypatch.setattr(batcher, "time", SimpleNamespace(monotonic=lambda: later))
    lane.fits = 99
    lane.finish(lane.submit("later", range(8)))
    assert len(lane.batches[-1]) == 8
    lane.fits = 0
    assert isinstance(lane.finish(lane.submit("b", ["huge"]))[0], MemoryError)


def test_a_lane_keeps_its_thread_between_requests():
    lane = Batcher(lambda batch: [threading.current_thread()], lanes=1, size=8)
    threads = {lane.submit(i, [Work(i, "group", None)])[0].result.result(30) for i in range(50)}
    assert len(threads) == 1


class Model:
    def __init__(self):
        self.hook = self  # A cycle, as in a real network.


def test_the_pool_evicts_the_idle_and_never_holds_more_than_its_capacity():
    pool = RunnerPool(2, patience_s=0)
    with pool.lease("a", Model) as model:
        first = weakref.ref(model)
    del model
    with pool.lease("b", Model), pool.lease("c", Model):
        assert first() is None
        with pytest.raises(BusyError), pool.lease("d", Model):
            pass


def test_loading_one_model_does_not_stall_another():
    pool, loading, served = RunnerPool(2), threading.Event(), threading.Event()
    overtaken = []

    def load_slowly():
        with pool.lease("slow", lambda: loading.set() or overtaken.append(served.wait(30))):
            pass

    thread = threading.Thread(target=load_slowly)
    thread.start()
    assert loading.wait(30)
    with pool.lease("quick", Model):
        served.set()
    thread.join()
    assert overtaken == [True]
