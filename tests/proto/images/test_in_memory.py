import io

import numpy as np
import pytest
import torch
from PIL import Image

from howdeep_proto.errors import InputError
from howdeep_proto.images.in_memory import gather_images
from tests.extractor.pictures import decode, encoded, picture

ARRAYS = np.stack([picture(seed) for seed in range(2)])
TENSORS = torch.tensor(ARRAYS).permute(0, 3, 1, 2)


def pixels(images):
    return np.stack([decode(image.read(), image.name) for image in gather_images(images)])


@pytest.mark.parametrize(
    "images",
    [ARRAYS, list(ARRAYS), ARRAYS / 255, TENSORS, (TENSORS / 255).requires_grad_(), list(TENSORS)],
)
def test_arrays_and_tensors_keep_their_pixels(images):
    assert np.array_equal(pixels(images), ARRAYS)


def test_one_image_grey_ones_and_names():
    assert np.array_equal(pixels(ARRAYS[0]), pixels(picture(0)))
    assert np.array_equal(pixels(ARRAYS[..., 0]), ARRAYS[..., [0, 0, 0]])
    assert [it.name for it in gather_images([picture(0), "a/b.png"])] == ["0", "a/b.png"]
    assert [it.label for it in gather_images({"animal/1": ARRAYS[0]})] == ["animal"]


def turned():
    exif = Image.Exif()
    exif[274] = 6
    return encoded(picture(0), "JPEG", exif=exif)


@pytest.mark.parametrize(
    "file",
    [
        turned(),
        encoded(picture(0).quantize(8), transparency=3),
        encoded(picture(0).convert("CMYK"), "JPEG"),
        encoded(picture(0).convert("1")),
        encoded(Image.merge("LA", picture(0).split()[:2])),
        encoded(Image.fromarray(ARRAYS[0, ..., 0].astype(np.uint16) * 257)),
    ],
    ids=range(6),
)
def test_a_pil_image_is_seen_as_its_file_is(file):
    assert np.array_equal(pixels([Image.open(io.BytesIO(file))])[0], decode(file, "file"))


@pytest.mark.parametrize(
    ("images", "message"),
    [
        (None, "from a NoneType"),
        ([None], "'0' is a NoneType"),
        ([[[1, 2], [3]]], "is no array"),
        (ARRAYS[None], r"shape \(2, 64, 96, 3\)"),
        (ARRAYS / 127 - 1, "before any normalisation"),
        (ARRAYS * np.nan, "floats from 0 to 1"),
        (ARRAYS.astype(int), "Give uint8"),
        (TENSORS[0], "one colour image or several grey ones"),
    ],
)
def test_what_is_no_image_is_refused(images, message):
    with pytest.raises(InputError, match=message):
        pixels(images)
