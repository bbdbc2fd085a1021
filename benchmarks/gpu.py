"""A GPU's numbers against the CPU's, and its speed against hooks. Needs only this checkout.

python -m benchmarks.gpu [numbers] [speed] [served] [paper]

All four take under 8 minutes on an H100. `paper` analyses 82,100 generated images and needs 30 GB
of disk. Without a GPU the same code runs on the CPU, on a few images.
"""

import os
import sys
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
import torch

import howdeep
from benchmarks.harness.photos import DIFFERENT_PICTURES, write_distinct_photos, write_photos
from benchmarks.harness.processes import service
from benchmarks.harness.timing import race, report
from benchmarks.peers.gpu_hooks import GpuHooks, WholeMaps, loader
from howdeep.sources import open_source
from howdeep_extractor.engines.devices import find_device
from howdeep_extractor.engines.probes import TOLERANCES, worst_error
from howdeep_extractor.models.catalogue import find_network
from howdeep_proto.errors import MissingDependencyError
from howdeep_proto.images.folders import ImageFile, scan_folder
from howdeep_proto.options.features import FeatureSpec
from howdeep_proto.settings import Settings

DEVICE = find_device("auto")
ON_GPU = DEVICE != "cpu"
IMAGES = 16_384 if ON_GPU else 32


def weighted(model: str) -> str:
    """Untrained if its weights can't be had: the speed is the same."""
    try:
        return model if find_network(model, Settings().home).weights_file else ""
    except MissingDependencyError:
        return f"untrained:{model}"


def rows_of(images: list[ImageFile], model: str, **settings: object) -> list[np.ndarray]:
    with open_source(settings=Settings(cache_gb=0, **settings)) as source:
        batches = list(source.features(images, FeatureSpec(model=model)))
    return [np.concatenate([it.features[name] for it in batches]) for name in batches[0].features]


def numbers(scratch: Path) -> None:
    """Every row of many requests at once, so that lanes that spoil each other's memory show."""
    pictures = DIFFERENT_PICTURES  # The files repeat them.
    images = scan_folder(write_photos(scratch / "numbers", 8 * pictures if ON_GPU else 4)).images
    random = np.random.default_rng()
    requests = [random.permutation(len(images))[:size] for size in random.integers(1, 300, 24)]
    for model in map(weighted, ["vgg16", "resnet50", "vit_base_patch16_224"][: 3 if ON_GPU else 1]):
        expected = rows_of(images[:pictures], model, device="cpu", engine="torch")

        def error_of(request: np.ndarray, precision: str, model=model, expected=expected) -> float:
            found = rows_of([images[i] for i in request], model, precision=precision)
            return max(
                worst_error([it[row] for it in found], [it[i % pictures] for it in expected])
                for row, i in enumerate(request)
            )

        for asked in ("float32", "auto"):
            with ThreadPoolExecutor(6) as pool:
                error = max(
                    pool.map(partial(error_of, precision=asked), requests[: 24 * ON_GPU + 1])
                )
            with open_source(settings=Settings(precision=asked)) as source:
                used = source.provenance(model)
            print(
                f"{model}, {used.device}, {asked}: {used.precision}, worst row off by {error:.1e}"
            )
            assert used.device == DEVICE and error < TOLERANCES[used.precision], used.note


def stream(folder: Path, model: str, url: str | None = None, **settings: object) -> None:
    """Each call has a new sample of units, so nothing is cached."""
    spec = FeatureSpec(model=model, seed=time.monotonic_ns() % 2**32)
    with open_source(url, Settings(**settings)) as source:
        for _ in source.features(scan_folder(folder).images, spec):
            pass


def speed(scratch: Path) -> None:
    few = IMAGES // 32
    small = write_photos(scratch / "few", few)
    name = torch.cuda.get_device_name() if ON_GPU else "the CPU"
    vgg16, resnet50 = weighted("vgg16"), weighted("resnet50")
    cases = [(vgg16, "float16"), (resnet50, "float16")] if ON_GPU else []
    for model, precision in [*cases, (vgg16, "float32")]:
        os.environ["HOWDEEP_PRECISION"] = precision
        count = IMAGES // 4 if precision == "float32" else IMAGES
        folder = write_photos(scratch / f"{model}-{precision}".replace(":", "-"), count)
        batches = loader(folder, 128)
        rivals = {
            "howdeep.extract": lambda model=model, folder=folder: howdeep.extract(
                folder, model, seed=time.monotonic_ns() % 2**32
            ),
            "streamed, embedded cache": partial(stream, folder, model),
            "streamed, no cache": partial(stream, folder, model, cache_gb=0),
            "tuned hooks": partial(GpuHooks(model, DEVICE, precision).through, batches),
        }
        if precision == "float32":  # The network is the limit, so the cache does not matter.
            del rivals["streamed, embedded cache"], rivals["streamed, no cache"]
        stream(small, model)
        report(f"{model}, {precision}, {count} JPEGs, {name}", race(rivals), count)
    del os.environ["HOWDEEP_PRECISION"]
    copying = WholeMaps(vgg16, DEVICE, "float16" if ON_GPU else "float32")
    seconds = race({"whole maps": partial(copying.through, loader(small, 32))})
    report(f"Copying whole maps to the host, {few} JPEGs", seconds, few)


def served(scratch: Path) -> None:
    folder, model = write_photos(scratch / "served", IMAGES // 2), weighted("vgg16")
    with service("extractor") as server:
        stream(write_photos(scratch / "few", IMAGES // 32), model, server.url)
        seconds = race({"one client": partial(stream, folder, model, server.url)})
    report(f"POST /features, {model}, {IMAGES // 2} JPEGs", seconds, IMAGES // 2)


def paper(scratch: Path) -> None:
    training, stimuli = (80_000, 2_100) if ON_GPU else (200, 60)
    for seed, (part, count) in enumerate({"train": training, "images": stimuli}.items()):
        write_distinct_photos(scratch / part, count, seed)
    names = [image.name for image in scan_folder(scratch / "images").images]
    random = np.random.default_rng(0)
    trials = pd.DataFrame(
        (f"simulated-{person}", name, int(random.random() < 0.77))
        for person in range(281)
        for name in names[person % 7 :: 7]
    ).set_axis(["participant", "image", "correct"], axis=1)
    started, seen = time.perf_counter(), set()

    def progress(stage: str, done: int, total: int) -> None:
        if stage not in seen:
            seen.add(stage)
            print(f"{time.perf_counter() - started:6.1f} s: {stage}")

    folders = {"train": scratch / "train", "out": scratch / "out"}
    options = {"model": weighted("vgg16"), "unit_samples": 1, "progress": progress}
    run = partial(howdeep.analyze, scratch / "images", trials, **folders, **options)
    report("The paper's analysis, simulated trials", race({"howdeep": run}, 1), training + stimuli)


PARTS = {part.__name__: part for part in (numbers, speed, served, paper)}

if __name__ == "__main__":
    sys.stdout.reconfigure(line_buffering=True)
    for part in sys.argv[1:] or PARTS:
        with tempfile.TemporaryDirectory() as home:
            os.environ["HOWDEEP_HOME"] = home
            PARTS[part](Path(home))
