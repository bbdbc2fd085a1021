import io
import struct

import numpy as np
import png
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image
from torchvision.transforms import functional

from howdeep_proto.errors import HowdeepError, InputError, TooLargeError
from howdeep_proto.images.pixels import decoded, network_input
from howdeep_proto.options.features import InputFormat, Preprocessing
from tests.extractor.pictures import decode, encoded, picture

COLOUR = picture(0)
GREY = np.asarray(COLOUR.convert("L"))


def pixels(data, **options):
    return network_input(data, "a.img", Preprocessing(**options), InputFormat()).astype(int)


@pytest.mark.parametrize(
    ("image", "format"),
    [
        (Image.fromarray(GREY.astype(np.uint16) * 257), "PNG"),
        (Image.fromarray(GREY.astype(np.uint16) * 257), "TIFF"),
        (Image.fromarray((GREY.astype(np.uint16) * 257).astype(">u2")), "TIFF"),
        (Image.fromarray(GREY.astype(np.uint16) * 257), "PPM"),
        (Image.fromarray(GREY.astype(np.float32) / 255), "TIFF"),
        (Image.fromarray(GREY.astype(np.float32) / 255), "PPM"),
        (Image.fromarray(GREY.astype(np.float32)), "TIFF"),
        (Image.fromarray(GREY.astype(np.int32)), "TIFF"),
        (Image.fromarray(GREY).convert("LA"), "PNG"),
        (Image.fromarray(GREY).convert("P"), "BMP"),
        (Image.fromarray(GREY), "GIF"),
    ],
)
def test_grey_of_any_depth_equals_its_8_bit_twin(image, format):
    assert np.array_equal(decode(encoded(image, format), "a"), np.dstack([GREY] * 3))


@pytest.mark.parametrize(
    ("mode", "format"),
    [("RGB", "BMP"), ("RGB", "PPM"), ("RGB", "WEBP"), ("RGBA", "TIFF"), ("CMYK", "TIFF")],
)
def test_colour_in_any_format_equals_its_twin(mode, format):
    assert np.array_equal(decode(encoded(COLOUR.convert(mode), format, lossless=True), "a"), COLOUR)


@pytest.mark.parametrize(
    ("bits", "zero_is", "samples"),
    [(12, 1, b"\x00\x0f\xff"), (16, 0, b"\xff\xff\x00\x00"), (8, 0, b"\xff\x00")],
)
def test_a_tiff_says_which_values_are_black_and_white(bits, zero_is, samples):
    tags = {256: 2, 257: 1, 258: bits, 262: zero_is, 273: 8, 278: 1, 279: len(samples)}
    directory = b"".join(struct.pack("<HHII", tag, 3, 1, value) for tag, value in tags.items())
    data = struct.pack("<2sHI4sH", b"II", 42, 12, samples, len(tags)) + directory + bytes(4)
    assert np.asarray(decode(data, "a"))[0, :, 0].tolist() == [0, 255]


def test_a_cmyk_jpeg_is_not_inverted():
    data = encoded(COLOUR.convert("CMYK"), "JPEG", quality=100)
    assert np.abs(np.asarray(decode(data, "a"), int) - COLOUR).mean() < 2


@pytest.mark.parametrize("format", ["PNG", "TIFF", "WEBP"])
def test_orientation_is_applied_once(format):
    exif = Image.Exif()
    exif[0x0112] = 6
    data = encoded(COLOUR.transpose(Image.Transpose.ROTATE_90), format, exif=exif, lossless=True)
    assert np.array_equal(decode(data, "a"), COLOUR)


def test_the_eight_orientations_agree(shared_data):
    files = sorted((shared_data / "image-formats" / "exif").glob("*.jpg"))
    first, *others = (pixels(file.read_bytes()) for file in files)
    assert len(others) == 7
    # Each has its own number printed on it. Any wrong turn or flip gives more than 25.
    assert all(np.abs(other - first).mean() < 4 for other in others)
    assert np.abs(first[:, ::-1] - first).mean() > 25


def test_every_png_type_matches_an_independent_decoder(shared_data):
    files = sorted((shared_data / "image-formats" / "pngsuite").glob("*.png"))
    assert len(files) > 20
    for file in files:
        width, height, rows, info = png.Reader(bytes=file.read_bytes()).asRGBA()
        stored = np.reshape(list(rows), (height, width, 4)).transpose(2, 0, 1)
        *colour, alpha = stored / (2 ** info["bitdepth"] - 1)
        expected = 255 * (np.dstack(colour) * alpha[..., None] + (1 - alpha[..., None]) * [1, 0, 1])
        assert np.abs(decode(file.read_bytes(), file.name, "#ff00ff") - expected).max() < 2, file


@pytest.mark.parametrize("size", [(300, 500), (640, 480), (100, 100)])
def test_the_default_is_the_centre_square_resized_with_antialiasing(size):
    noise = np.random.default_rng(0).integers(0, 256, (size[1], size[0], 3), np.uint8)
    square = functional.center_crop(torch.tensor(noise).permute(2, 0, 1).float(), min(size))
    expected = functional.resize(square, [224, 224], antialias=True).permute(1, 2, 0).numpy()
    assert np.abs(pixels(encoded(Image.fromarray(noise))) - expected).max() < 1.1


def test_pad_stretch_grey_and_luminance():
    data = encoded(Image.new("RGB", (100, 50), "red"))
    padded = pixels(data, fit="pad", background="blue")
    assert (padded[:56] == [0, 0, 255]).all() and (padded[56:168] == [255, 0, 0]).all()
    assert (pixels(data, fit="stretch") == [255, 0, 0]).all()
    assert (pixels(data, grey=True) == 76).all()
    for level in (20, 128, 240):  # The ends clip.
        assert abs(pixels(encoded(COLOUR), grey=True, luminance=level).mean() - level) <= 0.5


@pytest.mark.parametrize(
    "data",
    [
        b"",
        b"%!PS-Adobe-3.0 EPSF-3.0\n%%BoundingBox: 0 0 1 1\n",
        encoded(COLOUR, "JPEG")[:-500],
        encoded(COLOUR)[:-500],
        encoded(Image.fromarray(GREY.astype(np.float32) - 100), "TIFF"),
        encoded(Image.fromarray(np.full((4, 4), np.nan, np.float32)), "TIFF"),
        encoded(Image.fromarray(np.full((4, 4), 1.3, np.float32)), "TIFF"),
    ],
    ids=["empty", "eps", "cut jpeg", "cut png", "negative", "nan", "just over 1"],
)
def test_a_bad_image_is_named(data):
    with pytest.raises(InputError, match=r"'a\.img'"):
        pixels(data)


@pytest.mark.parametrize("side", [9_000, 60_000])
def test_too_many_pixels_are_refused_from_the_header(side):
    with pytest.raises(TooLargeError, match="80 megapixels"):
        pixels(f"P6 {side} {side} 255 ".encode())


@given(
    st.sampled_from(["PNG", "JPEG", "GIF", "BMP", "WEBP", "PPM"]),
    st.integers(0, 200),
    st.binary(max_size=4),
)
def test_damage_gives_pixels_or_our_own_error(format, position, junk):
    data = encoded(COLOUR, format)
    try:
        assert pixels(data[:position] + junk + data[position + len(junk) :]).shape == (224, 224, 3)
    except HowdeepError as error:
        assert "'a.img'" in str(error)


def test_transparency_in_strips_is_that_of_the_whole_image():
    image = Image.fromarray(np.random.default_rng(0).integers(0, 256, (700, 500, 4), np.uint8))
    image.save(file := io.BytesIO(), "PNG", compress_level=0)
    whole = Image.alpha_composite(Image.new("RGBA", image.size, "#204060"), image).convert("RGB")
    with decoded(file.getvalue(), "", "#204060") as found:
        assert (found.mode, found.tobytes()) == ("RGB", whole.tobytes())
