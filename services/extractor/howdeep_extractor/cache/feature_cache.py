"""The feature cache. Whatever goes wrong in it is a miss.

An entry holds all the taps of one image that were computed together, end to end: an entry for each
tap would cost more than a GPU takes for the network. The list of those taps is the entry's layout.
A directory of recent layouts lets a request find its taps in the entries of other requests.
"""

import hashlib
import json
from collections.abc import Mapping, Sequence
from functools import lru_cache
from itertools import accumulate

import numpy as np
from xxhash import xxh3_64_digest, xxh3_64_intdigest

from howdeep_extractor import metrics
from howdeep_extractor.cache.disk_store import DiskStore
from howdeep_extractor.cache.store import Store, Value
from howdeep_extractor.cache.write_behind import WriteBehind
from howdeep_proto.arrays import Flags, Floats
from howdeep_proto.contract.features import NumericalIdentity
from howdeep_proto.contract.sampling import Tap
from howdeep_proto.limits import MAX_CACHED_UNITS, MAX_LAYERS_PER_REQUEST, MEGABYTE
from howdeep_proto.options.features import Preprocessing
from howdeep_proto.settings import Settings

Layout = dict[str, int]
"""Each tap's name and width, in the order in which they lie in an entry."""

_CHECKSUM_BYTES = 8
_KNOWN_LAYOUTS = 32
_BYTES_PER_READ, _ENTRIES_PER_READ = 4 * MEGABYTE, 256
"""Keeps each call far below a store's timeout, and its data in the CPU's cache."""


def _digest(*parts: object) -> str:
    return hashlib.sha256(repr(parts).encode()).hexdigest()[:24]


def setup_name(numerics: NumericalIdentity, preprocessing: Preprocessing) -> str:
    """A hash of everything, other than the image and the tap, that changes the numbers."""
    return _digest(*numerics, preprocessing.model_dump_json())


@lru_cache(MAX_LAYERS_PER_REQUEST)
def tap_name(tap: Tap) -> str:
    return _digest(tap.layer.model_dump_json(), tap.units, tap.seed)


def _keys(setup: str, layout: Layout, images: Sequence[str]) -> list[bytes]:
    prefix = f"howdeep:2:{_digest(setup, layout)}:"
    return [(prefix + image).encode() for image in images]


def _directory_key(setup: str) -> bytes:
    return f"howdeep:2:{setup}:layouts".encode()


def _checksum(key: bytes, content: Value) -> bytes:
    """Seeded by the key, so that a sound entry in the wrong place fails too."""
    return xxh3_64_digest(content, seed=xxh3_64_intdigest(key))


def _content(key: bytes, entry: Value | None) -> memoryview | None:
    """None unless the entry is sound."""
    if entry is None:
        return None
    content = memoryview(entry)[:-_CHECKSUM_BYTES]
    return content if entry[-_CHECKSUM_BYTES:] == _checksum(key, content) else None


class Cache:
    """Images are named by their SHA-256. Arrays are (images, width), by the name of their tap."""

    def __init__(self, store: Store | None) -> None:
        self._store = None if store is None else WriteBehind(store)
        metrics.CACHE_UP.set(store is not None)

    @classmethod
    def open(cls, settings: Settings) -> "Cache":
        if settings.redis_url:
            from howdeep_extractor.cache.redis_store import RedisStore

            return cls(RedisStore(settings.redis_url))
        cap = int(settings.cache_gb * 1e9)
        return cls(DiskStore(settings.home / "cache", cap) if cap else None)

    def read_into(self, setup: str, images: Sequence[str], arrays: Mapping[str, Floats]) -> Flags:
        """Fills the rows that the cache has. Tells which, as (images, taps)."""
        hits = np.zeros((len(images), len(arrays)), bool)
        own = {name: array.shape[1] for name, array in arrays.items()}
        self._fill(setup, own, images, arrays, hits)
        if not hits.all():
            for layout in self._layouts(setup):
                if [*layout] != [*own]:
                    self._fill(setup, layout, images, arrays, hits)
        metrics.CACHE_LOOKUPS.labels("hit").inc(int(hits.sum()))
        metrics.CACHE_LOOKUPS.labels("miss").inc(int((~hits).sum()))
        return hits

    def _fill(
        self,
        setup: str,
        layout: Layout,
        images: Sequence[str],
        arrays: Mapping[str, Floats],
        hits: Flags,
    ) -> None:
        """From the entries of one layout, for the images that lack any of its taps."""
        offered = [name in layout for name in arrays]
        lacking = np.flatnonzero(~hits[:, offered].all(axis=1)).tolist()
        if not lacking:
            return
        width = sum(layout.values())
        wanted = [
            (arrays[name], slice(end - layout[name], end))
            for name, end in zip(layout, accumulate(layout.values()), strict=True)
            if name in arrays
        ]
        keys = _keys(setup, layout, images)
        step = max(1, min(_BYTES_PER_READ // (4 * width), _ENTRIES_PER_READ))
        for start in range(0, len(lacking), step):
            part = lacking[start : start + step]
            contents = self._get([keys[image] for image in part])
            found = {image: it for image, it in zip(part, contents, strict=True) if it}
            for image, content in found.items():
                values = np.frombuffer(content, np.float32)
                for rows, stretch in wanted:
                    rows[image] = values[stretch]
            hits[[*found]] |= offered

    def write(self, setup: str, images: Sequence[str], arrays: Mapping[str, Floats]) -> None:
        """Copies the rows and returns; they are stored in the background."""
        layout = {name: array.shape[1] for name, array in arrays.items()}
        width = sum(layout.values())
        if not self._store or not images or width > MAX_CACHED_UNITS:
            return
        block = np.empty((len(images), 4 * width + _CHECKSUM_BYTES), np.uint8)
        np.concatenate([*arrays.values()], 1, out=block[:, :-_CHECKSUM_BYTES].view(np.float32))
        entries: dict[bytes, Value] = {}
        for key, row in zip(_keys(setup, layout, images), block, strict=True):
            entry = entries[key] = row.data
            entry[-_CHECKSUM_BYTES:] = _checksum(key, entry[:-_CHECKSUM_BYTES])
        # Two writers at once may lose a layout. Its entries then serve only their own request.
        others = [it for it in self._layouts(setup) if [*it] != [*layout]]
        key, directory = _directory_key(setup), json.dumps([layout, *others][:_KNOWN_LAYOUTS])
        entries[key] = directory.encode() + _checksum(key, directory.encode())
        self._store.put(entries)

    def _layouts(self, setup: str) -> list[Layout]:
        """The latest first."""
        [directory] = self._get([_directory_key(setup)])
        return list(json.loads(bytes(directory))) if directory else []

    def _get(self, keys: list[bytes]) -> list[memoryview | None]:
        entries = self._store.get(keys) if self._store else [None] * len(keys)
        return [_content(key, entry) for key, entry in zip(keys, entries, strict=True)]

    def flush(self) -> None:
        if self._store:
            self._store.flush()

    def close(self) -> None:
        if self._store:
            self._store.close()
