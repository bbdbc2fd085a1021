"""A store that delays nobody: it writes in the background, and is passed by while it fails."""

import threading
from collections.abc import Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

from howdeep_extractor import metrics
from howdeep_extractor.cache.store import Store, StoreError, Value
from howdeep_proto.limits import MAX_UNWRITTEN_CACHE_BYTES
from howdeep_proto.progress import log

_WRITERS = 3
_PROBE_SECONDS = 1


class WriteBehind:
    """Raises no StoreError. What was put can be read at once, written or not."""

    def __init__(self, store: Store) -> None:
        self._store = store
        self._writers = ThreadPoolExecutor(_WRITERS, "howdeep-cache")
        self._unwritten: dict[bytes, Value] = {}
        self._unwritten_bytes = 0
        self._written = threading.Condition()
        self._failing = threading.Lock()  # Held from a failure until the probe succeeds.
        self._closed = threading.Event()

    def get(self, keys: Sequence[bytes]) -> list[Value | None]:
        # Memory first: an entry leaves it only when the store has it.
        values = [self._unwritten.get(key) for key in keys]
        others = [position for position, value in enumerate(values) if value is None]
        if others and not self._failing.locked() and not self._closed.is_set():
            with self._watching():
                stored = self._store.get([keys[position] for position in others])
                for position, value in zip(others, stored, strict=True):
                    values[position] = value
        return values

    def put(self, entries: Mapping[bytes, Value]) -> None:
        """Waits only when the store has fallen far behind."""
        size = sum(map(len, entries.values()))
        with self._written:
            self._written.wait_for(lambda: self._unwritten_bytes < MAX_UNWRITTEN_CACHE_BYTES)
            if not self._failing.locked() and not self._closed.is_set():
                self._writers.submit(self._write, entries, size)
                self._unwritten |= entries
                self._unwritten_bytes += size

    def _write(self, entries: Mapping[bytes, Value], size: int) -> None:
        try:
            if not self._failing.locked():
                with self._watching(), metrics.STAGE_SECONDS.labels("cache_write").time():
                    self._store.put(entries)
        finally:
            with self._written:
                for key, value in entries.items():
                    if self._unwritten.get(key) is value:  # Else a newer one is on its way.
                        del self._unwritten[key]
                self._unwritten_bytes -= size
                self._written.notify_all()

    @contextmanager
    def _watching(self) -> Iterator[None]:
        try:
            yield
        except StoreError as error:
            if self._failing.acquire(blocking=False):
                log.warning("The cache fails (%s); working without it until it is back.", error)
                metrics.CACHE_UP.set(0)
                threading.Thread(target=self._probe, daemon=True).start()

    def _probe(self) -> None:
        while not self._closed.wait(_PROBE_SECONDS):
            try:
                self._store.get([b"howdeep:probe"])
            except StoreError:
                continue
            log.info("The cache is back.")
            metrics.CACHE_UP.set(1)
            self._failing.release()
            return

    def flush(self) -> None:
        with self._written:
            self._written.wait_for(lambda: not self._unwritten_bytes)

    def close(self) -> None:
        """Writes what is left."""
        with self._written:
            self._closed.set()
        self._writers.shutdown()
        self._store.close()
