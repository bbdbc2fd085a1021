import threading
import time
from concurrent.futures import Future
from types import SimpleNamespace

import pytest
from hypothesis import given
from hypothesis import strategies as st

from benchmarks.harness.sleeping import SleepingEngine
from howdeep_extractor.scheduling import batcher
from howdeep_extractor.scheduling.batcher import Batcher, Work


def submit(batcher, owner, keys, group="group", size=8):
    """A future for each key, whose result may be an exception."""
    futures = [Future() for _ in keys]
    work = [Work(key, group, None, [it.set_result]) for key, it in zip(keys, futures, strict=True)]
    batcher.submit(owner, work, size)
    return futures


class Lane:
    """One lane, held in its first batch until the test has queued what it wants."""

    def __init__(self, fits=99, full=MemoryError):
        self.batches, self.fits, self.full = [], fits, full
        self.started, self.go = threading.Event(), threading.Event()
        self.batcher = Batcher(self.compute, lanes=1)
        self.submit("first", ["first"])
        assert self.started.wait(30)

    def compute(self, batch):
        self.started.set()
        assert self.go.wait(30)
        if len(batch) > self.fits:
            raise self.full
        self.batches.append([work.key for work in batch])
        return [ValueError() if work.key == "bad" else f"row {work.key}" for work in batch]

    def submit(self, owner, keys, group="group", size=8):
        return submit(self.batcher, owner, keys, group, size)

    def finish(self, work):
        self.go.set()
        return [piece.result(30) for piece in work]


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
    assert [key for key, work in enumerate(abandoned) if work.done()] == [50]
    assert [key for batch in lane.batches[1:] for key in batch if key < 100] == [50]


def test_a_receiver_that_fails_does_not_stop_the_lane(caplog):
    lane = Lane()
    lane.batcher.submit("broken", [Work(1, "group", None, [float])], 8)
    assert lane.finish(lane.submit("a", [1, 2])) == ["row 1", "row 2"]
    assert "could not be delivered" in caplog.text


def test_costly_images_count_as_whole_batches():
    lane = Lane()
    lane.finish(lane.submit("costly", "ab", "wide", size=1) + lane.submit("cheap", range(7)))
    assert lane.batches[1:] == [[*range(7)], ["a"], ["b"]]


@given(st.integers(64, 2000))
def test_little_of_a_gpus_batches_is_padding(images):
    sizes, engine = [], SleepingEngine(0)
    gpu = Batcher(lambda batch: sizes.append(len(batch)) or batch, engine.lanes, engine.granule)
    for work in submit(gpu, "a", range(images), size=engine.batch_size):
        work.result(30)
    assert sum(sizes) == images > 0.95 * sum(map(engine.padded_size, sizes))
    assert min(sizes) >= engine.batch_size / 2 and max(sizes) <= engine.batch_size


@pytest.mark.parametrize(
    "full",
    [
        MemoryError(),
        RuntimeError("CUDA out of memory. Tried to allocate 2.00 GiB"),
        RuntimeError("MPS backend out of memory"),
        RuntimeError("DefaultCPUAllocator: can't allocate memory: you tried to allocate 9 bytes"),
        RuntimeError("CUDA error: CUBLAS_STATUS_ALLOC_FAILED when calling `cublasCreate(handle)`"),
        Exception("Failed to allocate memory for requested buffer of size 9"),
    ],
)
def test_running_out_of_memory_shrinks_the_batch_for_a_while(full, monkeypatch):
    lane = Lane(fits=3, full=full)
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
    lane = Batcher(lambda batch: [threading.current_thread()], lanes=1)
    threads = {submit(lane, i, [i])[0].result(30) for i in range(50)}
    assert len(threads) == 1
