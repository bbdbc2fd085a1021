"""How many cores there are, and how a list of work is shared among them."""

from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import TypeVar

from joblib import cpu_count

from howdeep_proto.progress import Progress, silent

CORES: int = cpu_count()
"""Respects a container's quota."""

Item = TypeVar("Item")
Result = TypeVar("Result")


def map_in_threads(
    work: Callable[[Item], Result],
    items: Sequence[Item],
    progress: Progress = silent,
    stage: str = "",
    most_threads: int = CORES,
) -> list[Result]:
    """The results in order. An error, in `work` or in `progress`, drops what has not started."""
    results: list[Result] = []
    pool = ThreadPoolExecutor(min(most_threads, CORES))
    try:
        for result in pool.map(work, items):
            results.append(result)
            progress(stage, len(results), len(items))
    finally:
        pool.shutdown(cancel_futures=True)
    return results
