"""Time and peak memory of scoring at the paper's size, on simulated images and features.

    python -m benchmarks.scale [--images 80000] [--stimuli 2100] [--layers 15]

It needs 5.4 GB of disk per layer under HOWDEEP_HOME, and leaves nothing there.
"""

import argparse
import resource
import sys
import time
from dataclasses import replace
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np

from benchmarks.harness.simulated import SimulatedLayer, SimulatedSource, score_images, write_images
from howdeep_proto.options.features import FeatureSpec
from howdeep_proto.options.readout import ReadoutOptions
from howdeep_proto.settings import Settings

UNITS = 4096


def measure(folder: Path, images: int, stimuli: int, layers: int) -> None:
    sets = [write_images(folder / "stimuli", stimuli, 0), write_images(folder / "train", images, 1)]
    separations = np.linspace(1.5, 4.5, layers)
    source = SimulatedSource(
        {f"layer{i}": SimulatedLayer(i, UNITS + 1, float(s)) for i, s in enumerate(separations)}
    )
    settings = Settings(home=folder)
    print("\n| run | stage | seconds |\n|---|---|---|")
    for run in ("first", "second"):
        starts = {"Starting": time.perf_counter()}

        def progress(stage: str, done: int, total: int, starts: dict[str, float] = starts) -> None:
            starts.setdefault(stage, time.perf_counter())

        # Fresh objects, as in a new process: they remember their digests.
        fresh = [
            replace(part, images=[replace(image, known_sha256="") for image in part.images])
            for part in sets
        ]
        spec = FeatureSpec(model="simulated", units=UNITS)
        split, scores = score_images(source, spec, *fresh, ReadoutOptions(), settings, progress)
        seconds = np.diff([*starts.values(), time.perf_counter()])
        for stage, time_s in zip(starts, seconds, strict=True):
            print(f"| {run} | {stage} | {time_s:.1f} |", flush=True)

    print(f"\nTaken for copies: {len(split.leakage.removed)} of {images:,} images.")
    for layer in scores.layers:
        fit = layer.readout
        print(f"{layer.layer.name}: accuracy {fit.accuracy:.3f}, C {fit.C:g}, {fit.converged=}")
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    print(f"Peak memory: {peak / (1e9 if sys.platform == 'darwin' else 1e9 / 1024):.2f} GB")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--images", type=int, default=80_000)
    parser.add_argument("--stimuli", type=int, default=2100)
    parser.add_argument("--layers", type=int, default=15)
    options = parser.parse_args()
    home = Settings().home
    home.mkdir(parents=True, exist_ok=True)
    with TemporaryDirectory(dir=home) as folder:
        measure(Path(folder), options.images, options.stimuli, options.layers)


if __name__ == "__main__":
    main()
