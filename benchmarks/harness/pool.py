"""Real features of a pool of small photographs, from which simulated studies draw their images."""

import io
from dataclasses import dataclass
from pathlib import Path
from zipfile import ZipFile

import numpy as np
from PIL import Image

ANIMALS = {"bird", "cat", "deer", "dog", "frog", "horse"}
LAYERS = ("layer2.1", "layer3.0", "layer3.1", "layer4.0")
VIEWS, SIZE, KEPT_UNITS = 4, 64, 2048


@dataclass(frozen=True)
class Pool:
    labels: np.ndarray
    """The class of each photograph."""
    features: np.ndarray
    """(layers, photographs, views, units), as float16."""

    def answers(self, classes: int) -> np.ndarray:
        """Per photograph: of two classes, whether it is an animal; otherwise its own class."""
        if classes == 2:
            return np.isin(self.labels, list(ANIMALS)).astype(int)
        return np.unique(self.labels, return_inverse=True)[1]


def load_pool(archive: Path, folder: Path) -> Pool:
    """`archive` is a zip with a folder per class. The features are computed once, into `folder`."""
    with ZipFile(archive) as photographs:
        names = sorted(
            name for name in photographs.namelist() if Path(name).suffix in (".png", ".jpg")
        )
        if not (path := folder / "features.npy").exists():
            pixels = [
                Image.open(io.BytesIO(photographs.read(name))).convert("RGB") for name in names
            ]
            folder.mkdir(parents=True, exist_ok=True)
            np.save(path, _features(pixels))
    return Pool(np.array([Path(name).parent.name for name in names]), np.load(path, mmap_mode="r"))


def _features(photographs: list[Image.Image]) -> np.ndarray:
    import timm
    import torch

    rng, outputs = np.random.default_rng(0), {}
    network = timm.create_model("resnet18", pretrained=True).eval()
    for name in LAYERS:
        network.get_submodule(name).register_forward_hook(
            lambda module, inputs, output, name=name: outputs.update({name: output.flatten(1)})
        )
    mean, std = (255 * torch.tensor(network.pretrained_cfg[key]) for key in ("mean", "std"))
    features = np.empty((len(LAYERS), len(photographs) * VIEWS, KEPT_UNITS), np.float16)
    for start in range(0, len(photographs), 50):
        views = [_view(it, rng) for it in photographs[start : start + 50] for _ in range(VIEWS)]
        with torch.inference_mode():
            network(((torch.tensor(np.array(views)) - mean) / std).permute(0, 3, 1, 2))
        for layer, name in enumerate(LAYERS):
            units = np.random.default_rng(layer).permutation(outputs[name].shape[1])[:KEPT_UNITS]
            features[layer, start * VIEWS :][: len(views)] = outputs[name][:, units].numpy()
    return features.reshape(len(LAYERS), len(photographs), VIEWS, KEPT_UNITS)


def _view(photograph: Image.Image, rng: np.random.Generator) -> np.ndarray:
    """A random crop of most of it, so that the views of one photograph form a family."""
    side = photograph.width * rng.uniform(0.85, 1)
    left, top = rng.uniform(0, photograph.width - side, 2)
    box = (left, top, left + side, top + side)
    return np.asarray(photograph.resize((SIZE, SIZE), Image.Resampling.BICUBIC, box))
