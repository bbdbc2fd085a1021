"""Generated photographs. An animal is brighter on the left, anything else on the right."""

import zlib

import numpy as np
from PIL import Image

from howdeep_experiment.stimuli.building import build_stimuli
from howdeep_proto.options.experiment import StimulusOptions


def picture(name, size=(96, 64)):
    random = np.random.default_rng(zlib.crc32(name.encode()))
    levels = random.integers(0, 150, (12, 12, 3), np.uint8)
    levels[:, slice(6) if name.startswith("animal") else slice(6, None)] += 60
    return Image.fromarray(levels).resize(size, Image.Resampling.BICUBIC)


def save(root, name, image=None):
    path = root / name
    path.parent.mkdir(parents=True, exist_ok=True)
    (image or picture(name)).save(path)
    return path


def photographs(root, count=12, folders=("animal", "scene")):
    for folder in folders:
        for number in range(count):
            save(root, f"{folder}/{folder.rpartition('/')[2]}{number}.jpg")
    return root


def build(root, out, exclude=None, **options):
    options = {"size": 64, "set_size": 8, "practice": 2} | options
    return build_stimuli(root, out, StimulusOptions(**options), exclude)
