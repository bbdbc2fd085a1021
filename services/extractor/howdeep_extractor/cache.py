"""The feature cache: an entry per image and layer. Whatever goes wrong in it is a miss."""

import hashlib
import logging
import threading
from collections.abc import Mapping, Sequence
from typing import Protocol

from xxhash import xxh3_64_digest, xxh3_64_intdigest

from howdeep_extractor import metrics
from howdeep_extractor.sampling import SAMPLER_VERSION, Tap
from howdeep_proto.messages import Floats, Preprocessing, Provenance
from howdeep_proto.settings import Settings

log = logging.getLogger("howdeep")

_PROBE_SECONDS = 1
_CHECKSUM_BYTES = 8


class StoreError(Exception):
    """The store is down, frozen or damaged."""


class Store(Protocol):
    def get(self, keys: Sequence[bytes]) -> list[bytes | None]: ...

    def put(self, entries: Mapping[bytes, bytes]) -> None:
        """A full store drops them quietly: it can still be read."""

    def close(self) -> None: ...


def recipe(identity: str, provenance: Provenance, preprocessing: Preprocessing, tap: Tap) -> bytes:
    """A hash of everything, other than the image, that changes a layer's numbers."""
    parts = (
        identity,
        provenance.engine,
        provenance.device,
        provenance.precision,
        provenance.decoder,
        preprocessing.model_dump_json(),
        tap.layer.model_dump_json(),
        (SAMPLER_VERSION, tap.units, tap.seed),
    )
    return hashlib.sha256(repr(parts).encode()).hexdigest()[:32].encode()


def entry_key(image_sha256: str, recipe: bytes) -> bytes:
    return b"howdeep:1:%b:%b" % (image_sha256.encode(), recipe)


def _checksum(key: bytes, values: bytes | memoryview) -> bytes:
    """Seeded by the key, so that a sound entry in the wrong place fails too."""
    return xxh3_64_digest(values, seed=xxh3_64_intdigest(key))


class Cache:
    def __init__(self, store: Store | None) -> None:
        self._store = store
        self._failing = threading.Lock()
        self._closed = threading.Event()
        metrics.CACHE_UP.set(store is not None)

    @classmethod
    def open(cls, settings: Settings) -> "Cache":
        if settings.redis_url:
            from howdeep_extractor.redis_store import RedisStore

            return cls(RedisStore(settings.redis_url))
        from howdeep_extractor.disk_store import DiskStore

        cap = int(settings.cache_gb * 1e9)
        return cls(DiskStore(settings.home / "cache" / "features.sqlite", cap) if cap else None)

    def get(self, keys: Sequence[bytes]) -> list[memoryview | None]:
        """The float32 bytes under each key."""
        found: list[memoryview | None] = [None] * len(keys)
        if self._store and not self._failing.locked():
            try:
                for position, entry in enumerate(self._store.get(keys)):
                    if isinstance(entry, bytes):
                        values = memoryview(entry)[:-_CHECKSUM_BYTES]
                        if entry[-_CHECKSUM_BYTES:] == _checksum(keys[position], values):
                            found[position] = values
            except StoreError as error:
                self._pass_by(self._store, error)
        misses = sum(values is None for values in found)
        metrics.CACHE_LOOKUPS.labels("miss").inc(misses)
        metrics.CACHE_LOOKUPS.labels("hit").inc(len(keys) - misses)
        return found

    def put(self, rows: Mapping[bytes, Floats]) -> None:
        if self._store and rows and not self._failing.locked():
            entries = {
                key: b"".join((row.data, _checksum(key, row.data))) for key, row in rows.items()
            }
            try:
                self._store.put(entries)
            except StoreError as error:
                self._pass_by(self._store, error)

    def _pass_by(self, store: Store, error: StoreError) -> None:
        """Requests skip the store until a probe, which delays nobody, finds it well."""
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
