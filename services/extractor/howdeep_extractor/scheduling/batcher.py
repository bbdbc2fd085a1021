"""Turns concurrent requests into batches for one engine, which runs one in each lane (a thread).

A batch is whatever is waiting, with no timer. The order is self-clocked fair queueing: the n-th
full batch of a request is due n ticks after the request arrived, and the clock jumps to whatever is
being served. So a short request overtakes a long one and neither starves.
"""

import math
import threading
import time
from bisect import insort
from collections.abc import Callable, Hashable, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from itertools import pairwise
from typing import Any
from weakref import WeakValueDictionary

from howdeep_extractor import metrics
from howdeep_proto.errors import OutOfMemoryError, is_out_of_memory
from howdeep_proto.progress import log

SHRUNK_SECONDS = 60
"""How long batches stay small after memory ran out: another program may give it back."""


@dataclass(eq=False)
class Work:
    """One image to compute. Requests that want the same `key` at once share one."""

    key: Hashable
    group: Any
    """Only work of one group can share a batch."""
    payload: Any
    receivers: list[Callable[[Any], None]]
    """Each gets the result or the exception. Futures are too slow for the rate of a GPU."""
    taken: bool = False


@dataclass(eq=False)
class _Chunk:
    """A part of one request that stays together in a batch."""

    due: float
    owner: object
    work: list[Work]
    batch_size: int


class Batcher:
    def __init__(
        self, compute: Callable[[list[Work]], list[Any]], lanes: int, granule: int = 1
    ) -> None:
        """`compute` gives a result or an exception for each piece of work.

        Lanes with a `granule` share a GPU, which pads batches to a multiple of it and is fastest
        with full ones. Others are cores, which should all have the same amount of work.
        """
        self._compute, self._lanes, self._granule = compute, lanes, granule
        # Lasting threads: CUDA's streams and convolution plans belong to the thread that made them.
        self._threads = ThreadPoolExecutor(lanes, "howdeep-lane")
        self._size_that_failed, self._shrunk_until = 0, 0.0
        self._lock = threading.Lock()
        self._queue: list[_Chunk] = []
        self._unfinished: WeakValueDictionary[Hashable, Work] = WeakValueDictionary()
        self._clock = 0.0
        self._images_running = self._busy_lanes = 0

    def submit(self, owner: object, wanted: Sequence[Work], batch_size: int) -> None:
        with self._lock:
            shared = [self._share(work) for work in wanted]
            # Work that waits in a long request's queue is queued again here, so it is not held up.
            waiting = [work for work in dict.fromkeys(shared) if not work.taken]
            cuts = self._cuts(len(waiting), batch_size)
            for start, end in pairwise(cuts):
                chunk = _Chunk(
                    self._clock + end / batch_size, owner, waiting[start:end], batch_size
                )
                insort(self._queue, chunk, key=lambda queued: queued.due)
            metrics.QUEUED.inc(len(waiting))
            for _ in range(min(len(cuts) - 1, self._lanes - self._busy_lanes)):
                self._busy_lanes += 1
                self._threads.submit(self._drive_lane)

    def _share(self, work: Work) -> Work:
        """This work, or an equal one that is under way and takes over its receivers."""
        first = self._unfinished.setdefault(work.key, work)
        if first is not work:
            first.receivers += work.receivers
        return first

    def _cuts(self, images: int, batch_size: int) -> list[int]:
        """Where a request's even chunks start and end."""
        granule = self._granule if batch_size >= self._granule else 1
        granules = math.ceil(images / granule)
        chunks = math.ceil(granules / (batch_size // granule))
        if self._granule == 1:
            chunks = min(images, chunks + -chunks % self._lanes)
        return [0, *(min(images, granules * n // chunks * granule) for n in range(1, chunks + 1))]

    def withdraw(self, owner: object) -> None:
        """Drops the work that has not started, unless another request wants it too."""
        with self._lock:
            self._dequeue({chunk for chunk in self._queue if chunk.owner is owner})

    def _dequeue(self, chunks: set[_Chunk]) -> None:
        self._queue = [chunk for chunk in self._queue if chunk not in chunks]
        metrics.QUEUED.dec(sum(len(chunk.work) for chunk in chunks))

    def _drive_lane(self) -> None:
        batch: list[Work] = []
        while True:
            with self._lock:
                self._images_running -= len(batch)
                batch = self._take_batch()
                self._images_running += len(batch)
                if not batch:
                    self._busy_lanes -= 1
                    return
            self._deliver(batch, self._compute_in_parts(batch))

    def _deliver(self, batch: list[Work], results: list[Any]) -> None:
        with self._lock:  # From here on nobody can join this work.
            for work in batch:
                del self._unfinished[work.key]
        for work, result in zip(batch, results, strict=True):
            while work.receivers:  # Emptied, as a chunk that is still queued may keep the work.
                try:
                    work.receivers.pop(0)(result)
                except Exception:  # The lane serves other requests too.
                    log.exception("A result could not be delivered.")

    def _take_batch(self) -> list[Work]:
        """The chunk that is due first, and as many later ones of its group as fit."""
        # No more than a fair share: one lane with all the work would leave the others idle.
        outstanding = self._images_running + sum(len(chunk.work) for chunk in self._queue)
        share = math.ceil(outstanding / self._lanes) if self._granule == 1 else outstanding
        batch: list[Work] = []
        served = set()
        for chunk in self._queue:
            if not batch:
                self._clock = max(self._clock, chunk.due)
            elif (
                len(batch) + len(chunk.work) > min(share, chunk.batch_size)
                or chunk.work[0].group != batch[0].group
            ):
                continue
            served.add(chunk)
            for work in chunk.work:
                if not work.taken:  # Else it went with another request's chunk.
                    work.taken = True
                    batch.append(work)
        self._dequeue(served)
        return batch

    def _compute_in_parts(self, batch: list[Work]) -> list[Any]:
        """Whole if it fits in memory, else in halves."""
        if len(batch) < self._size_that_failed or time.monotonic() >= self._shrunk_until:
            try:
                return self._compute(batch)
            except Exception as error:
                if not is_out_of_memory(error):
                    return [error] * len(batch)
                if len(batch) == 1:
                    return [OutOfMemoryError("Memory ran out. Free some and try again.")]
                self._size_that_failed = len(batch)
                self._shrunk_until = time.monotonic() + SHRUNK_SECONDS
        half = len(batch) // 2
        return self._compute_in_parts(batch[:half]) + self._compute_in_parts(batch[half:])
