"""Turns concurrent requests into batches for one engine.

A batch is whatever is waiting, with no timer. The order is self-clocked fair queueing: the n-th
image of a request is due n steps after the request arrived, so a short request overtakes a long
one and neither starves.
"""

import math
import threading
import time
from bisect import insort
from collections.abc import Callable, Hashable, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass, field
from typing import Any
from weakref import WeakValueDictionary

from howdeep_extractor import metrics

SHRUNK_SECONDS = 60
"""How long batches stay small after memory ran out: another program may give it back."""


@dataclass(eq=False)
class Work:
    """One image to compute. Requests that want the same `key` at once share one."""

    key: Hashable
    plan: Hashable
    """Only work of one plan can share a batch."""
    payload: Any
    result: Future[Any] = field(default_factory=Future)
    taken: bool = False


@dataclass(eq=False)
class _Chunk:
    due: int
    owner: object
    work: list[Work]


class Batcher:
    def __init__(self, compute: Callable[[list[Work]], list[Any]], lanes: int, size: int) -> None:
        """`compute` gives a result or an exception for each piece of work."""
        self._compute, self._lanes, self._size = compute, lanes, size
        # Lasting threads: CUDA's streams and convolution plans belong to the thread that made them.
        self._threads = ThreadPoolExecutor(lanes, "howdeep-lane")
        self._too_many, self._shrunk_until = 0, 0.0
        self._lock = threading.Lock()
        self._queue: list[_Chunk] = []
        self._known: WeakValueDictionary[Hashable, Work] = WeakValueDictionary()
        self._clock = self._running = self._busy_lanes = 0

    def submit(self, owner: object, wanted: Sequence[Work]) -> list[Work]:
        """The work to wait for, in order: the given piece, or an equal one that is under way."""
        with self._lock:
            shared = [self._known.setdefault(work.key, work) for work in wanted]
            # Work that waits in a long request's queue is queued again here, so it is not held up.
            waiting = [work for work in dict.fromkeys(shared) if not work.taken]
            rounds = math.ceil(len(waiting) / (self._lanes * self._size))
            parts = min(len(waiting), rounds * self._lanes)
            for part in range(parts):
                start, end = (len(waiting) * edge // parts for edge in (part, part + 1))
                chunk = _Chunk(self._clock + end, owner, waiting[start:end])
                insort(self._queue, chunk, key=lambda queued: queued.due)
            metrics.QUEUED.inc(len(waiting))
            for _ in range(min(parts, self._lanes - self._busy_lanes)):
                self._busy_lanes += 1
                self._threads.submit(self._drive_lane)
        return shared

    def withdraw(self, owner: object) -> None:
        """Drops the work that has not started, unless another request wants it too."""
        with self._lock:
            metrics.QUEUED.dec(
                sum(len(chunk.work) for chunk in self._queue if chunk.owner is owner)
            )
            self._queue = [chunk for chunk in self._queue if chunk.owner is not owner]

    def _drive_lane(self) -> None:
        finished = 0
        while batch := self._take(finished):
            for work, result in zip(batch, self._compute_shrinking(batch), strict=True):
                with self._lock:
                    self._known.pop(work.key, None)
                failed = isinstance(result, Exception)
                (work.result.set_exception if failed else work.result.set_result)(result)
            finished = len(batch)

    def _take(self, finished: int) -> list[Work]:
        with self._lock:
            self._running -= finished
            # A fair share: one lane with all the work would leave the others idle.
            outstanding = self._running + sum(len(chunk.work) for chunk in self._queue)
            room = min(self._size, math.ceil(outstanding / self._lanes))
            batch: list[Work] = []
            left = []
            for chunk in self._queue:
                fits = len(batch) + len(chunk.work) <= room
                if batch and not (fits and chunk.work[0].plan == batch[0].plan):
                    left.append(chunk)
                    continue
                if not batch:
                    self._clock = max(self._clock, chunk.due)
                metrics.QUEUED.dec(len(chunk.work))
                for work in chunk.work:
                    if not work.taken:
                        work.taken = True
                        batch.append(work)
            self._queue = left
            self._running += len(batch)
            self._busy_lanes -= not batch
            return batch

    def _compute_shrinking(self, batch: list[Work]) -> list[Any]:
        if len(batch) < self._too_many or time.monotonic() >= self._shrunk_until:
            try:
                return self._compute(batch)
            except Exception as error:
                if not isinstance(error, MemoryError) or len(batch) == 1:
                    return [error] * len(batch)
                self._too_many, self._shrunk_until = len(batch), time.monotonic() + SHRUNK_SECONDS
        half = len(batch) // 2
        return self._compute_shrinking(batch[:half]) + self._compute_shrinking(batch[half:])
