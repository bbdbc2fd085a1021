"""Bounds the networks in memory. Loading one never holds up another."""

import gc
import threading
from collections import OrderedDict
from collections.abc import Callable, Hashable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field

from howdeep_extractor import metrics
from howdeep_extractor.scheduling.runner import Runner
from howdeep_proto.errors import BusyError


@dataclass
class _Slot:
    users: int = 0
    runner: Runner | None = None
    loading: threading.Lock = field(default_factory=threading.Lock)


class RunnerPool:
    def __init__(self, capacity: int, patience_s: float | None = None) -> None:
        """While every slot is in use a newcomer waits, for `patience_s` or for ever."""
        self._capacity, self._patience_s = capacity, patience_s
        self._slots: OrderedDict[Hashable, _Slot] = OrderedDict()
        self._changed = threading.Condition()

    @contextmanager
    def lease(self, key: Hashable, load: Callable[[], Runner]) -> Iterator[Runner]:
        with self._changed:
            if not self._changed.wait_for(lambda: self._has_room_for(key), self._patience_s):
                raise BusyError(f"All {self._capacity} model slots are in use. Try again shortly.")
            slot = self._slots.setdefault(key, _Slot())
            self._slots.move_to_end(key)
            slot.users += 1
            is_full = len(self._slots) == self._capacity
            metrics.LOADED_MODELS.set(len(self._slots))
        try:
            with slot.loading:
                if slot.runner is None:
                    if is_full:
                        gc.collect()  # Hooks tie an evicted network into reference cycles.
                    slot.runner = load()
            yield slot.runner
        finally:
            with self._changed:
                slot.users -= 1
                self._changed.notify_all()

    def _has_room_for(self, key: Hashable) -> bool:
        if key in self._slots or len(self._slots) < self._capacity:
            return True
        for oldest, slot in self._slots.items():
            if not slot.users:
                del self._slots[oldest]
                return True
        return False
