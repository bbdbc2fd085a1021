"""Scratch folders. Those of a killed process go when the next one is made beside them.

Each has a lock file next to it, and the system frees the lock however its holder ends.
"""

import hashlib
import secrets
import shutil
import socket
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from filelock import FileLock

_PREFIX = ".howdeep-"
_THIS_HOST = _PREFIX + hashlib.sha256(socket.gethostname().encode()).hexdigest()[:6]
_OTHER_HOSTS_GRACE_S = 7 * 24 * 3600
"""Some network drives keep each host's locks to itself, so a free lock proves nothing there."""


@contextmanager
def locked(path: Path, wait: bool = True) -> Iterator[None]:
    """Leaves no file behind. Without `wait`, a lock that is held raises `TimeoutError`."""
    with FileLock(path, blocking=wait):
        try:
            yield
        finally:
            with suppress(OSError):  # Windows refuses, and there the release removes it.
                path.unlink()


@contextmanager
def scratch_folder(parent: Path, private: bool = False) -> Iterator[Path]:
    """On Windows, a file that is moved out of a `private` one stays readable by its owner alone."""
    parent.mkdir(parents=True, exist_ok=True)
    remove_abandoned(parent)
    folder = parent / f"{_THIS_HOST}{secrets.token_hex(4)}"
    with locked(folder.with_suffix(".lock")):
        try:
            folder.mkdir(0o700 if private else 0o777)
            yield folder
        finally:
            shutil.rmtree(folder, ignore_errors=True)


def remove_abandoned(parent: Path, of_any_host: bool = False) -> None:
    for path in parent.glob(f"{_PREFIX}*"):
        with suppress(OSError):  # In use, gone already, or another user's.
            is_old = time.time() - path.stat().st_mtime > _OTHER_HOSTS_GRACE_S
            if of_any_host or is_old or path.name.startswith(_THIS_HOST):
                with locked(path.with_suffix(".lock"), wait=False):
                    shutil.rmtree(path.with_suffix(""))
