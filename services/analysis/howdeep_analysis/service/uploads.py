"""Uploaded files under their digests. Those that no job uses are bounded in time and in size."""

import hashlib
import os
import secrets
import shutil
import threading
import time
from collections.abc import Callable, Collection, Iterable
from contextlib import suppress
from pathlib import Path
from typing import BinaryIO

from howdeep_analysis.service.disk_space import DISK_FULL, DiskSpace
from howdeep_proto.errors import InputError, TooLargeError
from howdeep_proto.files.caps import SLACK, oldest_first, remove, size_on_disk

GRACE_S = 24 * 3600
"""How long an upload waits for the job that will refer to it."""
SHORT_GRACE_S = 10 * 60
"""The same, while others need its room."""


class Uploads:
    def __init__(
        self, folder: Path, cap_bytes: float, disk: DiskSpace, used: Callable[[], Collection[str]]
    ) -> None:
        """`used` gives the digests that jobs refer to. `cap_bytes` bounds all other files."""
        self._folder, self._cap_bytes, self._disk, self._used = folder, cap_bytes, disk, used
        self._measuring = threading.Lock()
        self._allowance = 0.0
        """The bytes that may come in before the folder is measured again."""

    def path(self, digest: str) -> Path:
        return self._folder / digest[:2] / digest

    def add(self, digest: str, data: BinaryIO) -> None:
        found = hashlib.file_digest(data, "sha256").hexdigest()  # type: ignore[call-overload]
        if found != digest:
            raise InputError(
                f"The file sent as {digest[:64]!r} has the SHA-256 {found}. Name each file by its "
                "digest, and do not change it during the upload."
            )
        self.make_room(size_on_disk(data.seek(0, os.SEEK_END)))
        data.seek(0)
        # Not `new_file`, whose scratch folder takes most of the time of a small upload.
        draft = self.path(found).with_suffix(f".{secrets.token_hex(8)}")
        draft.parent.mkdir(parents=True, exist_ok=True)
        try:
            with draft.open("wb") as file:
                shutil.copyfileobj(data, file)
            draft.replace(self.path(found))
        finally:
            draft.unlink(missing_ok=True)

    def join(self, digests: Iterable[str], path: Path) -> None:
        with path.open("wb") as whole:
            for digest in digests:
                whole.write(self.path(digest).read_bytes())

    def lacking(self, digests: Iterable[str]) -> list[str]:
        """Those that are not here. The others get a new period of grace."""
        absent = []
        for digest in digests:
            try:
                os.utime(self.path(digest))
            except FileNotFoundError:
                absent.append(digest)
        return absent

    def make_room(self, size: int) -> None:
        """Removes the oldest unused files as needed, and raises if that is not enough."""
        with self._measuring:
            if size > min(self._allowance, self._disk.spare_bytes()):
                self._allowance = 0
                room = self._room_after_removing(size + SLACK * self._cap_bytes, size)
                if size > self._disk.spare_bytes():
                    raise TooLargeError(DISK_FULL)
                if size > room:
                    raise TooLargeError(
                        f"The server holds {self._cap_bytes / 1e9:g} GB of uploads that belong to "
                        f"no job yet. Try again in {SHORT_GRACE_S // 60} minutes, or raise "
                        "HOWDEEP_UPLOADS_GB there."
                    )
                self._allowance = min(room, size + SLACK * self._cap_bytes)
            self._allowance -= size

    def _room_after_removing(self, under_cap: float, on_disk: int) -> float:
        waiting = oldest_first(self._unused(self._folder.glob("*/*")))
        room = self._cap_bytes - sum(entry.size for entry in waiting)
        for entry in waiting:
            if room >= under_cap and self._disk.spare_bytes() >= on_disk:
                break
            if remove_if_untouched(entry.path, time.time() - SHORT_GRACE_S):
                room += entry.size
        return room

    def sweep(self) -> None:
        grace_s = GRACE_S if self._disk.spare_bytes() >= 0 else SHORT_GRACE_S
        for path in self._unused(self._folder.glob("*/*")):
            remove_if_untouched(path, time.time() - grace_s)

    def remove_unused(self, digests: Iterable[str], untouched_since: float) -> None:
        """A submission touches its files, so one that arrives meanwhile keeps them."""
        for path in self._unused(map(self.path, digests)):
            remove_if_untouched(path, untouched_since)

    def _unused(self, paths: Iterable[Path]) -> list[Path]:
        used = self._used()
        return [path for path in paths if path.name not in used]


def remove_if_untouched(path: Path, since: float) -> bool:
    with suppress(FileNotFoundError):  # Another worker was quicker.
        if path.stat().st_mtime >= since:
            return False
        remove(path)
    return True
