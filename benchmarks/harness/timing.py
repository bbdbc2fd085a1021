"""Times rivals in turns, so that drift in the machine's speed hits all of them alike."""

import statistics
import time
from collections.abc import Callable, Mapping


def race(rivals: Mapping[str, Callable[[], object]], rounds: int = 3) -> dict[str, float]:
    """The median seconds of each rival."""
    seconds: dict[str, list[float]] = {name: [] for name in rivals}
    for _ in range(rounds):
        for name, run in rivals.items():
            started = time.perf_counter()
            run()
            seconds[name].append(time.perf_counter() - started)
    return {name: statistics.median(times) for name, times in seconds.items()}


def report(title: str, seconds: Mapping[str, float], images: int | None = None) -> None:
    """Prints a Markdown table, whose last column compares each rival with the first: ours."""
    ours = next(iter(seconds.values()))
    print(f"\n### {title}\n\n| | seconds | images/s | time over ours |\n|---|---|---|---|")
    for name, time_s in seconds.items():
        rate = f"{images / time_s:,.1f}" if images else ""
        print(f"| {name} | {time_s:.3f} | {rate} | {time_s / ours:.2f} |", flush=True)
