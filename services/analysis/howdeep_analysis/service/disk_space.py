"""A full disk refuses new work, and leaves the way out open."""

import errno
import random
import shutil
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from howdeep_proto.limits import MEGABYTE, MIN_FREE_DISK_BYTES

DISK_FULL = "The server's disk is full. Delete old jobs, or free space there in another way."

_RESERVE_BYTES = 16 * MEGABYTE


def means_disk_full(error: BaseException) -> bool:
    return isinstance(error, OSError) and error.errno in (errno.ENOSPC, errno.EDQUOT)


class DiskSpace:
    """Holds some space in reserve, because SQLite must write even to start or to delete a row."""

    def __init__(self, folder: Path) -> None:
        self._folder, self._reserve = folder, folder / "reserve"
        self._lent = threading.Lock()

    def spare_bytes(self) -> int:
        """Negative when the disk counts as full."""
        return shutil.disk_usage(self._folder).free - MIN_FREE_DISK_BYTES

    @contextmanager
    def using_reserve(self) -> Iterator[None]:
        with self._lent:
            if self.spare_bytes() < 0:
                self._reserve.unlink(missing_ok=True)
            try:
                yield
            finally:
                self._refill()

    def _refill(self) -> None:
        """As far as there is room. The database keeps a little to record how a job ended."""
        with suppress(OSError), self._reserve.open("ab") as file:
            room = shutil.disk_usage(self._folder).free - MEGABYTE
            # Not zeros, which some file systems would not store.
            file.write(random.randbytes(max(0, min(_RESERVE_BYTES - file.tell(), room))))
