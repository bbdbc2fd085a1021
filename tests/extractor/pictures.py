"""Small seeded images for the extractor's tests."""

import io

import numpy as np
from PIL import Image

from howdeep_proto.images.pixels import decoded


def picture(seed, size=(96, 64)):
    cells = np.random.default_rng(seed).integers(0, 256, (12, 12, 3), np.uint8)
    return Image.fromarray(cells).resize(size, Image.Resampling.BICUBIC)


def encoded(image, format="PNG", **options):
    file = io.BytesIO()
    image.save(file, format, **options)
    return file.getvalue()


def decode(*arguments):
    with decoded(*arguments) as image:
        return image.copy()


def write_pictures(folder, names, first_seed=0, size=(96, 64)):
    for seed, name in enumerate(names, first_seed):
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        picture(seed, size).save(folder / name)
    return folder


def relative_error(found, expected):
    assert np.shape(found) == np.shape(expected)
    return np.linalg.norm(np.asarray(found) - expected) / np.linalg.norm(expected)
