"""Cache entries in a folder that processes can share. The oldest leave first.

The entries of one `put` are one file, a piece, which is written with no lock held. An SQLite index
says where each entry lies. A piece is in the index before its file exists and until it is gone, so
a crash leaves no file that the cap does not count.
"""

import json
import sqlite3
import threading
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from itertools import accumulate
from pathlib import Path

from howdeep_extractor.cache.store import StoreError, Value

_SCHEMA = """
    PRAGMA journal_mode = WAL;
    PRAGMA synchronous = OFF;  -- Entries carry checksums, and a damaged index is replaced.
    PRAGMA journal_size_limit = 4194304;
    -- `total` counts the bytes of this piece and of all before it.
    CREATE TABLE IF NOT EXISTS pieces (id INTEGER PRIMARY KEY AUTOINCREMENT, size, total);
    CREATE TABLE IF NOT EXISTS entries (key TEXT PRIMARY KEY, piece, start, size) WITHOUT ROWID;
    CREATE INDEX IF NOT EXISTS by_piece ON entries (piece);
"""
# Rows travel as one JSON text: Python hands over its interpreter's lock for each row of a query.
_FIND = """
    SELECT json_group_array(json_array(piece, start, size, asked.key))
    FROM json_each(?) AS asked JOIN entries ON entries.key = asked.value
"""
_ADD_ENTRIES = """
    REPLACE INTO entries
    SELECT key, ?, json_extract(value, '$[0]'), json_extract(value, '$[1]') FROM json_each(?)
"""
_ADD_PIECE = """
    INSERT INTO pieces (size, total)
    SELECT :size, :size + coalesce((SELECT total FROM pieces ORDER BY id DESC LIMIT 1), 0)
"""
_OLDEST = """
    SELECT id, (SELECT total FROM pieces ORDER BY id DESC LIMIT 1) - total + size
    FROM pieces ORDER BY id LIMIT 1
"""
_INDEX_FILE = "pieces.sqlite"
_FILE_OVERHEAD, _INDEX_OVERHEAD = 4096, 350
_LOCK_SECONDS = 0.5
_DAMAGE = (sqlite3.SQLITE_CORRUPT, sqlite3.SQLITE_NOTADB, sqlite3.SQLITE_ERROR)
_BAD_PLACE = (OSError, TypeError, MemoryError)
"""What reading raises for a lost piece, or for a start or size that damage has changed."""


class DiskStore:
    def __init__(self, folder: Path, cap_bytes: int) -> None:
        self._folder, self._cap_bytes = folder, cap_bytes
        self._lock = threading.Lock()
        self._connection: sqlite3.Connection | None = None

    def get(self, keys: Sequence[bytes]) -> list[bytes | None]:
        with self._index() as index:
            [(places,)] = index.execute(_FIND, [json.dumps([key.decode() for key in keys])])
        by_piece: dict[int, list[list[int]]] = {}
        for piece, *place in json.loads(places):
            by_piece.setdefault(piece, []).append(place)
        values: list[bytes | None] = [None] * len(keys)
        for piece, entries in by_piece.items():
            with suppress(*_BAD_PLACE), self._path(piece).open("rb", buffering=0) as file:
                for start, size, position in entries:
                    file.seek(start)
                    values[position] = file.read(size)
        return values

    def put(self, entries: Mapping[bytes, Value]) -> None:
        sizes = [len(value) for value in entries.values()]
        starts = accumulate(sizes, initial=0)
        places = {key.decode(): place for key, *place in zip(entries, starts, sizes, strict=False)}
        size = sum(sizes) + _FILE_OVERHEAD + _INDEX_OVERHEAD * len(entries)
        if size > self._cap_bytes:
            return
        try:
            with self._index(writing=True) as index:
                piece = index.execute(_ADD_PIECE, {"size": size}).lastrowid or 0
                index.execute(_ADD_ENTRIES, [piece, json.dumps(places)])
                self._evict(index)
            with self._path(piece).open("wb") as file:
                file.writelines(entries.values())
            with self._index() as index:
                is_kept = index.execute("SELECT 1 FROM pieces WHERE id = ?", [piece]).fetchall()
            if not is_kept:  # Other writers evicted it before its file was there.
                self._path(piece).unlink(missing_ok=True)
        except FileNotFoundError:  # Somebody deleted the folder, and the index with it.
            self.close()
        except (_NoRoomError, OSError):
            pass

    def _evict(self, index: sqlite3.Connection) -> None:
        while True:
            [(oldest, used)] = index.execute(_OLDEST)
            if used <= self._cap_bytes:
                return
            self._path(oldest).unlink(missing_ok=True)
            index.execute("DELETE FROM entries WHERE piece = ?", [oldest])
            index.execute("DELETE FROM pieces WHERE id = ?", [oldest])

    def _path(self, piece: int) -> Path:
        return self._folder / f"{piece}.piece"

    @contextmanager
    def _index(self, writing: bool = False) -> Iterator[sqlite3.Connection]:
        """One transaction."""
        with self._lock:
            try:
                with self._connection or self._connect() as connection:
                    yield connection
            except (sqlite3.Error, OSError, MemoryError) as error:
                self._disconnect()
                primary_code = (getattr(error, "sqlite_errorcode", None) or 0) & 0xFF
                is_held = primary_code == sqlite3.SQLITE_BUSY or isinstance(error, PermissionError)
                if writing and (is_held or primary_code == sqlite3.SQLITE_FULL):
                    raise _NoRoomError from error
                if primary_code in _DAMAGE:
                    self._remove(f"{_INDEX_FILE}*")
                raise StoreError(error) from error

    def _connect(self) -> sqlite3.Connection:
        path = self._folder / _INDEX_FILE
        if not path.exists():
            self._folder.mkdir(parents=True, exist_ok=True)
            # What a new index would not count: the last one's pieces, and the cache of 0.1.0.
            self._remove("*.piece")
            self._remove("features.sqlite*")
        self._connection = sqlite3.connect(path, _LOCK_SECONDS, check_same_thread=False)
        self._connection.executescript(_SCHEMA)
        return self._connection

    def _remove(self, pattern: str) -> None:
        """Never the whole folder, which may be a link or hold other things."""
        for path in self._folder.glob(pattern):
            with suppress(OSError):
                path.unlink()

    def _disconnect(self) -> None:
        if self._connection:
            self._connection.close()
        self._connection = None

    def close(self) -> None:
        with self._lock:
            self._disconnect()


class _NoRoomError(Exception):
    """The disk is full, or somebody holds the index or, on Windows, the oldest piece.

    What is stored can still be read.
    """
