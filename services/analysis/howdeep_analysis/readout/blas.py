"""Holds BLAS to one thread while our own threads use the cores."""

import threading
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager

from threadpoolctl import threadpool_limits

# The limit on BLAS holds for the whole process, so the first user sets it and the last undoes it.
_lock, _limit, _users = threading.Lock(), ExitStack(), 0


@contextmanager
def single_threaded_blas() -> Iterator[None]:
    """BLAS's own threads spin while idle, and stall on small products when cores are busy."""
    global _users
    with _lock:
        if not _users:
            _limit.enter_context(threadpool_limits(1, "blas"))
        _users += 1
    try:
        yield
    finally:
        with _lock:
            _users -= 1
            if not _users:
                _limit.close()
