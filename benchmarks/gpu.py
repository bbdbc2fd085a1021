"""The GPU's numbers against the CPU's, and its speed against two peers. Needs only this checkout.

python -m benchmarks.gpu [IMAGES] [--paper]

Without a GPU it runs the same code on the CPU, on few images. --paper adds a whole analysis of
82,100 generated images, which needs 30 GB of disk.
"""

import argparse
import os
import tempfile
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
import torch
from torch.utils.data import DataLoader

import howdeep
from benchmarks.harness.photos import write_distinct_photos, write_photos
from benchmarks.harness.timing import race, report
from benchmarks.peers.hooks import CORES, Hooks, decode
from howdeep.sources import open_source
from howdeep_extractor.engines.choice import find_device
from howdeep_extractor.engines.probes import worst_error
from howdeep_extractor.models.catalogue import find_network
from howdeep_proto.contract.source import FeatureSource
from howdeep_proto.errors import MissingDependencyError
from howdeep_proto.images.folders import scan_folder
from howdeep_proto.options.features import FeatureSpec
from howdeep_proto.settings import Settings


class Files(torch.utils.data.Dataset):
    def __init__(self, folder: Path) -> None:
        self.paths = sorted(folder.iterdir())

    def __len__(self) -> int:
        return len(self.paths)

    def __getitem__(self, index: int) -> torch.Tensor:
        return decode(self.paths[index].read_bytes())


class WholeMaps(Hooks):
    """Copies each map to the host and samples there, as thingsvision does."""

    def read(self, module, inputs, output) -> None:
        super().read(module, inputs, output.to("cpu", copy=True))


def through_loader(hooks: Hooks, loader: DataLoader, device: str) -> None:
    with torch.inference_mode():
        for images in loader:
            torch.cat(hooks(images.to(device, non_blocking=True)), dim=1).cpu()


def features(source: FeatureSource, folder: Path, model: str) -> list[np.ndarray]:
    batches = list(source.features(scan_folder(folder).images, FeatureSpec(model=model)))
    return [
        np.concatenate([batch.features[name] for batch in batches]) for name in batches[0].features
    ]


def check_numbers(model: str, folder: Path, device: str) -> None:
    with open_source(settings=Settings(device="cpu", cache_gb=0)) as source:
        expected = features(source, folder, model)
    for precision, tolerance in {"float32": 1e-4, "auto": 5e-3}.items():
        settings = Settings(device=device, engine="torch", precision=precision, cache_gb=0)
        with open_source(settings=settings) as source:
            error = worst_error(features(source, folder, model), expected)
            used = source.provenance(model).precision
        print(
            f"{device}, {precision} ({used}): worst layer off by {error:.1e} from ONNX on the CPU"
        )
        assert error < tolerance


def speed(model: str, scratch: Path, count: int, device: str) -> None:
    on_gpu = device != "cpu"
    folders = [write_photos(scratch / f"round{turn}", count) for turn in range(3)]
    loader = DataLoader(
        Files(folders[0]),
        128 if on_gpu else 8,
        num_workers=CORES,
        pin_memory=on_gpu,
        persistent_workers=True,
    )
    torch.backends.cudnn.benchmark = True

    def peer(hooks: Hooks) -> None:
        torch.backends.cudnn.allow_tf32 = True  # torch's default, which our engine turns off.
        through_loader(hooks, loader, device)

    def ours(source: FeatureSource, folder: Path) -> None:
        for _ in source.features(scan_folder(folder).images, FeatureSpec(model=model)):
            pass

    with open_source() as caching, open_source(settings=Settings(cache_gb=0)) as plain:
        for source in (caching, plain):
            ours(source, scratch / "few")
        rivals = {
            "howdeep": lambda: ours(caching, folders.pop()),
            "howdeep, cache off": partial(ours, plain, folders[0]),
            "torch hooks with a DataLoader": partial(peer, Hooks(model, True, device)),
            "whole maps copied to the host": partial(peer, WholeMaps(model, False, device)),
        }
        name = torch.cuda.get_device_name() if on_gpu else "the CPU"
        report(f"{model}, 15 layers, {count} JPEGs, on {name}", race(rivals), count)


def paper_analysis(model: str, scratch: Path, training: int) -> None:
    stimuli = max(60, round(training * 2_100 / 80_000))
    for seed, (part, count) in enumerate({"train": training, "images": stimuli}.items()):
        write_distinct_photos(scratch / part, count, seed)
    names = [image.name for image in scan_folder(scratch / "images").images]
    random = np.random.default_rng(0)
    trials = pd.DataFrame(
        (f"simulated-{person}", name, int(random.random() < 0.77))
        for person in range(281)
        for name in names[person % 7 :: 7]
    ).set_axis(["participant", "image", "correct"], axis=1)
    folders = {"train": scratch / "train", "out": scratch / "out"}
    run = partial(howdeep.analyze, scratch / "images", trials, model=model, **folders)
    report("A whole analysis, simulated trials", race({"howdeep": run}, 1), training + stimuli)


def main() -> None:
    device = find_device("auto")
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("images", type=int, nargs="?", default=32 if device == "cpu" else 8192)
    parser.add_argument("--paper", action="store_true")
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as home:
        os.environ["HOWDEEP_HOME"], scratch = home, Path(home)
        try:
            model = find_network("vgg16", scratch).weights_file and "vgg16"
        except MissingDependencyError:
            model = "untrained:vgg16"
        check_numbers(model, write_photos(scratch / "few", 11), device)
        speed(model, scratch, arguments.images, device)
        if arguments.paper:
            paper_analysis(model, scratch, 200 if device == "cpu" else 80_000)


if __name__ == "__main__":
    main()
