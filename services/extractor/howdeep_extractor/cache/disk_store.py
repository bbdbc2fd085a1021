"""Cache entries in one SQLite file that processes can share. The oldest leave first."""

import sqlite3
import threading
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path

from howdeep_extractor.cache.store import StoreError

_SCHEMA = """
    PRAGMA page_size = 8192;  -- Wastes the least on entries of 4,096 floats.
    PRAGMA auto_vacuum = INCREMENTAL;
    PRAGMA journal_mode = WAL;
    PRAGMA synchronous = OFF;  -- Entries carry checksums, and a damaged file is replaced.
    PRAGMA journal_size_limit = 33554432;
    CREATE TABLE IF NOT EXISTS entries (key BLOB UNIQUE, value BLOB);
"""
_LOCK_SECONDS = 0.5
_DAMAGE = (sqlite3.SQLITE_CORRUPT, sqlite3.SQLITE_NOTADB, sqlite3.SQLITE_ERROR)


class DiskStore:
    def __init__(self, path: Path, cap_bytes: int) -> None:
        self._path, self._cap_bytes = path, cap_bytes
        self._lock = threading.Lock()
        self._connection: sqlite3.Connection | None = None

    @contextmanager
    def _database(self) -> Iterator[sqlite3.Connection]:
        with self._lock:
            try:
                if self._connection is None:
                    self._path.parent.mkdir(parents=True, exist_ok=True)
                    self._connection = sqlite3.connect(
                        self._path, _LOCK_SECONDS, check_same_thread=False
                    )
                    self._connection.executescript(_SCHEMA)
                yield self._connection
            except (sqlite3.Error, OSError, MemoryError) as error:
                self._disconnect()
                primary_code = (getattr(error, "sqlite_errorcode", None) or 0) & 0xFF
                if primary_code in _DAMAGE:
                    for part in self._path.parent.glob(f"{self._path.name}*"):
                        with suppress(OSError):
                            part.unlink()
                raise StoreError(error) from error

    def get(self, keys: Sequence[bytes]) -> list[bytes | None]:
        query = f"SELECT key, value FROM entries WHERE key IN ({','.join('?' * len(keys))})"
        with self._database() as database:
            found = dict(database.execute(query, keys))
        return [found.get(key) for key in keys]

    def put(self, entries: Mapping[bytes, bytes]) -> None:
        with self._database() as database:
            try:
                with database:
                    database.executemany("REPLACE INTO entries VALUES (?, ?)", entries.items())
                    self._evict(database)
            except sqlite3.OperationalError as error:
                if error.sqlite_errorcode not in (sqlite3.SQLITE_FULL, sqlite3.SQLITE_BUSY):
                    raise

    def _evict(self, database: sqlite3.Connection) -> None:
        sizes = """
            SELECT (page_count - freelist_count) * page_size, page_count * page_size
            FROM pragma_page_count, pragma_freelist_count, pragma_page_size
        """
        oldest = "SELECT rowid FROM entries ORDER BY rowid LIMIT 16"
        delete_oldest = f"DELETE FROM entries WHERE rowid IN ({oldest})"
        used, on_disk = database.execute(sizes).fetchone()
        while used > self._cap_bytes and database.execute(delete_oldest).rowcount:
            used, on_disk = database.execute(sizes).fetchone()
        # Free pages are reused; only a cap that was lowered makes it worth returning them.
        if on_disk > 1.1 * self._cap_bytes:
            database.commit()
            database.executescript("PRAGMA incremental_vacuum")

    def _disconnect(self) -> None:
        if self._connection:
            self._connection.close()
        self._connection = None

    def close(self) -> None:
        with self._lock:
            self._disconnect()
