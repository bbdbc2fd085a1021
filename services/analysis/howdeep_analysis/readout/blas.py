"""Shares the CPU's cores among our own threads, in place of BLAS's."""

import os
import threading
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from typing import Any, TypeVar

from threadpoolctl import threadpool_limits

# More threads would only wait for the interpreter's lock.
_MOST_THREADS = 4

Result = TypeVar("Result")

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


def side_by_side(
    work: Callable[..., Result], arguments: Iterable[tuple[Any, ...]], heartbeat: Callable[[], None]
) -> list[Result]:
    """Small jobs, a core each."""
    results = []
    with single_threaded_blas():
        threads = ThreadPoolExecutor(min(_MOST_THREADS, os.cpu_count() or 1))
        try:
            for job in [threads.submit(work, *values) for values in arguments]:
                heartbeat()
                results.append(job.result())
        finally:
            threads.shutdown(cancel_futures=True)
    return results
