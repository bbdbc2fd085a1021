"""Bounds the memory of loaded networks. Loading one never holds up another.

When the next in line does not fit, the networks that were used longest ago take no new requests.
Once theirs are done they make way, so a busy service gives every network its turn.
"""

import gc
import math
import threading
import time
from collections import OrderedDict
from collections.abc import Callable, Hashable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field

from howdeep_extractor import metrics
from howdeep_extractor.scheduling.runner import Runner
from howdeep_proto.errors import BusyError

TURN_PER_LOADING_TIME = 4
"""A network keeps taking requests for this many times as long as it took to load."""
PLACE_KEPT_S = 5
"""Others go on making way for this long after a request was told to try again."""
_LARGEST_SHARE = 0.9
"""A network that is larger than the budget counts as this much, so that small ones still run."""


@dataclass(eq=False)
class _Slot:
    key: Hashable
    size: float
    users: int = 0
    runner: Runner | None = None
    turn_ends: float = math.inf
    loading: threading.Lock = field(default_factory=threading.Lock)


class RunnerPool:
    def __init__(self, budget_bytes: float) -> None:
        self._budget = budget_bytes
        self._slots: OrderedDict[Hashable, _Slot] = OrderedDict()
        self._line: list[_Slot] = []
        self._turned_away: _Slot | None = None
        self._place_kept_until = 0.0
        self._changed = threading.Condition()
        self._has_evicted = False

    @contextmanager
    def lease(
        self, key: Hashable, size: int, load: Callable[[], Runner], patience_s: float | None = None
    ) -> Iterator[Runner]:
        """`size` is the network's memory in bytes. With no `patience_s` it waits for ever."""
        slot = self._wait_for(_Slot(key, min(size, _LARGEST_SHARE * self._budget)), patience_s)
        try:
            with slot.loading:
                if slot.runner is None:
                    started = time.monotonic()
                    if self._has_evicted:
                        self._has_evicted = False
                        gc.collect()  # Hooks tie an evicted network into reference cycles.
                    slot.runner = load()
                    now = time.monotonic()
                    slot.turn_ends = now + TURN_PER_LOADING_TIME * (now - started)
            yield slot.runner
        finally:
            with self._changed:
                slot.users -= 1
                if slot.runner is None and not slot.users:
                    del self._slots[key]
                metrics.LOADED_MODELS.set(len(self._slots))
                self._changed.notify_all()

    def _wait_for(self, wanted: _Slot, patience_s: float | None) -> _Slot:
        deadline = math.inf if patience_s is None else time.monotonic() + patience_s
        with self._changed:
            self._line.append(wanted)
            try:
                while not self._admits(wanted):
                    if (now := time.monotonic()) >= deadline:
                        if wanted.key not in self._slots:
                            self._turned_away, self._place_kept_until = wanted, now + PLACE_KEPT_S
                        raise BusyError(
                            "Other models fill the memory for models. Try again shortly."
                        )
                    # Nobody tells when a kept place runs out.
                    self._changed.wait(min(deadline - now, PLACE_KEPT_S / 5))
            finally:
                self._line.remove(wanted)
                self._changed.notify_all()
            if self._turned_away and self._turned_away.key == wanted.key:
                self._turned_away = None
            slot = self._slots.setdefault(wanted.key, wanted)
            self._slots.move_to_end(wanted.key)
            slot.users += 1
            return slot

    def _admits(self, wanted: _Slot) -> bool:
        """Evicts if that makes room."""
        first = next((it for it in self._line if it.key not in self._slots), None)
        if slot := self._slots.get(wanted.key):
            is_place_kept = time.monotonic() < self._place_kept_until
            coming = first or (self._turned_away if is_place_kept else None)
            must_make_way = coming is not None and slot in self._in_the_way(coming)
            return not must_make_way or time.monotonic() < slot.turn_ends
        if not (in_the_way := self._in_the_way(wanted)):
            return True
        if wanted is not first or any(slot.users for slot in in_the_way):
            return False
        for slot in in_the_way:
            del self._slots[slot.key]
        self._has_evicted = True
        return True

    def _in_the_way(self, wanted: _Slot) -> list[_Slot]:
        """Few networks whose leaving makes room: idle ones before busy ones, the oldest first."""
        excess = sum(slot.size for slot in self._slots.values()) + wanted.size - self._budget
        leaving = []
        for slot in sorted(self._slots.values(), key=lambda slot: slot.users > 0):
            if excess > 0:
                leaving.append(slot)
                excess -= slot.size
        for slot in list(leaving):
            if excess + slot.size <= 0:  # The later ones make enough room.
                leaving.remove(slot)
                excess += slot.size
        return leaving
