"""Keeps a folder of things that are safe to lose under a size. What was used longest ago goes."""

import os
import shutil
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

SLACK = 0.02
"""The share of a cap that a process may add before it measures the folder again."""
_BLOCK_BYTES = 4096

_unmeasured_bytes: dict[Path, float] = {}


class Entry(NamedTuple):
    last_used: float
    size: int
    path: Path


def size_on_disk(size: int) -> int:
    """Even the smallest file takes a block."""
    return max(size, _BLOCK_BYTES)


def mark_used(path: Path) -> None:
    with suppress(OSError):  # Gone, or read-only.
        os.utime(path)


def oldest_first(paths: Iterable[Path]) -> list[Entry]:
    """Each path is a file, or a folder of files."""
    entries = []
    for path in paths:
        with suppress(OSError):  # Another process has removed it.
            files = list(path.iterdir()) if path.is_dir() else [path]
            size = sum(size_on_disk(file.stat().st_size) for file in files)
            entries.append(Entry(path.stat().st_mtime, size, path))
    return sorted(entries)


def remove(path: Path) -> None:
    with suppress(OSError):  # Another process was quicker or, on Windows, has it open.
        shutil.rmtree(path) if path.is_dir() else path.unlink()


def keep_under_cap(folder: Path, cap_bytes: float, added_bytes: int) -> None:
    """Call it after each addition. The newest entry stays, as do hidden ones, which are scratch."""
    unmeasured = _unmeasured_bytes.get(folder, cap_bytes) + size_on_disk(added_bytes)
    is_due = unmeasured > SLACK * cap_bytes
    _unmeasured_bytes[folder] = 0 if is_due else unmeasured
    if is_due:
        kept = 0
        for entry in reversed(oldest_first(folder.glob("[!.]*"))):
            if kept and kept + entry.size > (1 - SLACK) * cap_bytes:
                remove(entry.path)
            kept += entry.size
