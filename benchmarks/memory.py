"""The peak memory of `howdeep extract` on 2,000 and on 20,000 images."""

import os
import subprocess
import sys
import tempfile
from pathlib import Path

from benchmarks.harness.photos import write_photos

# A child's peak starts at its parent's size, so a small process stands between.
_MEASURE = (
    "import resource, subprocess, sys; subprocess.run(sys.argv[1:], check=True);"
    "print(resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss)"
)


def peak_megabytes(images: Path, model: str, layer: str, ending: str = "npz") -> float:
    with tempfile.TemporaryDirectory() as home:
        options = ["--model", model, "--layers", layer, "--out", f"{home}/features.{ending}"]
        command = [sys.executable, "-m", "howdeep", "extract", str(images), *options]
        done = subprocess.run(
            [sys.executable, "-c", _MEASURE, *command],
            env=os.environ | {"HOWDEEP_HOME": home},
            capture_output=True,
            check=True,
        )
    return int(done.stdout.split()[-1]) / 1024


if __name__ == "__main__":
    for count in (2_000, 20_000):
        with tempfile.TemporaryDirectory() as folder:
            write_photos(Path(folder), count)
            for ending in ("npz", "h5"):
                peak = peak_megabytes(Path(folder), "vgg16", "conv1_1", ending)
                print(f"{count:,} images to .{ending}: {peak:.0f} MB", flush=True)
