"""The feature cache: an entry per image and layer. Whatever goes wrong in it is a miss."""

import hashlib
import threading
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager

from xxhash import xxh3_64_digest, xxh3_64_intdigest

from howdeep_extractor import metrics
from howdeep_extractor.cache.disk_store import DiskStore
from howdeep_extractor.cache.store import Store, StoreError
from howdeep_proto.arrays import Floats
from howdeep_proto.contract.features import NumericalIdentity
from howdeep_proto.contract.sampling import Tap
from howdeep_proto.options.features import Preprocessing
from howdeep_proto.progress import log
from howdeep_proto.settings import Settings

_PROBE_SECONDS = 1
_CHECKSUM_BYTES = 8
_ENTRIES_PER_CALL = 120
"""Keeps each call far below a store's timeout, and its data in the CPU's cache."""


def recipe(numerics: NumericalIdentity, preprocessing: Preprocessing, tap: Tap) -> bytes:
    """A hash of everything, other than the image, that changes a layer's numbers."""
    units = tap.layer.model_dump_json(), tap.units, tap.seed
    parts = *numerics, preprocessing.model_dump_json(), *units
    return hashlib.sha256(repr(parts).encode()).hexdigest()[:32].encode()


def entry_key(image_sha256: str, recipe: bytes) -> bytes:
    return b"howdeep:1:%b:%b" % (image_sha256.encode(), recipe)


def _checksum(key: bytes, values: memoryview) -> bytes:
    """Seeded by the key, so that a sound entry in the wrong place fails too."""
    return xxh3_64_digest(values, seed=xxh3_64_intdigest(key))


class Cache:
    def __init__(self, store: Store | None) -> None:
        self._store = store
        self._failing = threading.Lock()  # Held from a failure until the probe succeeds.
        self._closed = threading.Event()
        metrics.CACHE_UP.set(store is not None)

    @classmethod
    def open(cls, settings: Settings) -> "Cache":
        if settings.redis_url:
            from howdeep_extractor.cache.redis_store import RedisStore

            return cls(RedisStore(settings.redis_url))
        cap = int(settings.cache_gb * 1e9)
        return cls(DiskStore(settings.home / "cache" / "features.sqlite", cap) if cap else None)

    def read_into(self, keys: Sequence[bytes], rows: Sequence[Floats]) -> list[bool]:
        """Fills each row from the entry under its key; tells which were there."""
        hits = [False] * len(keys)
        for store, part in self._parts(len(keys)):
            with self._watching(store):
                for position, entry in enumerate(store.get(keys[part]), part.start):
                    row = rows[position].data.cast("B")
                    if isinstance(entry, bytes) and len(entry) == len(row) + _CHECKSUM_BYTES:
                        row[:] = memoryview(entry)[:-_CHECKSUM_BYTES]
                        hits[position] = entry[-_CHECKSUM_BYTES:] == _checksum(keys[position], row)
        metrics.CACHE_LOOKUPS.labels("hit").inc(sum(hits))
        metrics.CACHE_LOOKUPS.labels("miss").inc(len(keys) - sum(hits))
        return hits

    def write(self, rows: Mapping[bytes, Floats]) -> None:
        items = [(key, row.data) for key, row in rows.items()]
        for store, part in self._parts(len(items)):
            with self._watching(store):
                store.put({key: b"".join((row, _checksum(key, row))) for key, row in items[part]})

    def _parts(self, count: int) -> Iterator[tuple[Store, slice]]:
        for start in range(0, count, _ENTRIES_PER_CALL):
            if self._store and not self._failing.locked() and not self._closed.is_set():
                yield self._store, slice(start, start + _ENTRIES_PER_CALL)

    @contextmanager
    def _watching(self, store: Store) -> Iterator[None]:
        """After a failure, requests skip the store until a probe, which delays nobody, succeeds."""
        try:
            yield
        except StoreError as error:
            if self._failing.acquire(blocking=False):
                log.warning("The cache fails (%s); working without it until it is back.", error)
                metrics.CACHE_UP.set(0)
                threading.Thread(target=self._probe, args=(store,), daemon=True).start()

    def _probe(self, store: Store) -> None:
        while not self._closed.wait(_PROBE_SECONDS):
            try:
                store.get([b"howdeep:probe"])
            except StoreError:
                continue
            log.info("The cache is back.")
            metrics.CACHE_UP.set(1)
            self._failing.release()
            return

    def close(self) -> None:
        self._closed.set()
        if self._store:
            self._store.close()
