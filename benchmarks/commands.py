"""Each command and the analysis service at a usual size and at ten times that, cold.

python -m benchmarks.commands. The model is `pixels`, so that the network hides nothing else.
"""

import os
import tempfile
import time
from pathlib import Path

from benchmarks.harness.photos import write_distinct_photos
from benchmarks.harness.processes import howdeep, service

SIZES = (300, 3_000)
LINES = [
    "--help",
    "layers vgg16",
    "stimuli images --sets 1 --set-size {third} --out sets",
    "preview images --out seen",
    "extract images --model pixels --out features.h5",
    "simulate images --model pixels --layer pixels --participants 30 --out simulated.csv",
    "behavior simulated.csv",
    "analyze images simulated.csv --model pixels --out local",
    "analyze images simulated.csv --model pixels --out remote --server {url}",
    "report local",
]


def seconds_of_each(images: int) -> list[float]:
    with (
        tempfile.TemporaryDirectory() as scratch,
        service("analysis", HOWDEEP_HOME=f"{scratch}/server") as server,
    ):
        write_distinct_photos(Path(scratch, "images"), images, seed=0)
        seconds = []
        for number, line in enumerate(LINES):
            os.environ["HOWDEEP_HOME"], started = f"{scratch}/home{number}", time.perf_counter()
            howdeep(*line.format(third=images // 3, url=server.url).split(), cwd=scratch)
            seconds.append(time.perf_counter() - started)
    return seconds


if __name__ == "__main__":
    print(f"| seconds | {SIZES[0]:,} images | {SIZES[1]:,} images |\n|---|---|---|")
    for line, small, large in zip(LINES, *map(seconds_of_each, SIZES), strict=True):
        print(f"| {line} | {small:.2f} | {large:.2f} |")
