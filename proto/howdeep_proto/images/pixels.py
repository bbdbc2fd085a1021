"""From the bytes of an image file to the pixels that a network sees."""

import io
import warnings
from collections.abc import Iterator
from contextlib import closing, contextmanager

import numpy as np
import PIL
from numpy.typing import NDArray
from PIL import ExifTags, Image, ImageOps

from howdeep_proto.errors import HowdeepError, InputError, OutOfMemoryError, TooLargeError
from howdeep_proto.images.decoding_memory import bytes_to_decode, room_for
from howdeep_proto.limits import MAX_IMAGE_PIXELS, MAX_IMAGE_SIDE
from howdeep_proto.options.features import InputFormat, Preprocessing

DECODER_VERSION = f"1/pillow-{PIL.__version__}"
"""Part of every cache key: raise the first number when this file changes any pixel."""

Pixels = NDArray[np.uint8]

# Without this list Pillow hands EPS files to Ghostscript.
_FORMATS = ("JPEG", "PNG", "TIFF", "WEBP", "BMP", "GIF", "PPM")
_WHITE_IS_ZERO = 0
_PIXELS_PER_STRIP = 2**17
_MOST_BYTES_TO_OPEN_WEBP = 8 * MAX_IMAGE_PIXELS
"""libwebp sets two canvases aside before it tells their size."""
_TOO_LARGE = (
    f"has over {MAX_IMAGE_PIXELS // 10**6} megapixels, or a side of over {MAX_IMAGE_SIDE:,} "
    "pixels. Scale it down."
)

# Our own limit is lower and is an error.
warnings.filterwarnings("ignore", category=Image.DecompressionBombWarning)


class BadImage(Exception):
    """What is wrong with an image, where its name is not known. `reason` follows the name."""

    def __init__(self, reason: str, kind: type[HowdeepError] = InputError) -> None:
        self.reason, self.kind = reason, kind

    def named(self, name: str) -> HowdeepError:
        return self.kind(f"The image {name!r} {self.reason}")


def network_input(data: bytes, name: str, options: Preprocessing, format: InputFormat) -> Pixels:
    """(size, size, 3): exactly what the network gets, before its normalisation."""
    with decoded(data, name, options.background) as image:
        return np.asarray(prepare(image, options, format))


def unnamed_input(
    data: bytes, options: Preprocessing, format: InputFormat, most_pixels: int = MAX_IMAGE_PIXELS
) -> Pixels:
    """As `network_input`, but raises `BadImage`."""
    with _decoded(data, options.background, most_pixels) as image:
        return np.asarray(prepare(image, options, format))


@contextmanager
def decoded(
    data: bytes, name: str, background: str = "#ffffff", most_pixels: int = MAX_IMAGE_PIXELS
) -> Iterator[Image.Image]:
    """The first frame as upright 8-bit RGB, with transparency laid on `background`.

    It counts against the process's bound on decoding, and is closed when the block ends.
    """
    try:
        with _decoded(data, background, most_pixels) as image:
            yield image
    except BadImage as fault:
        raise fault.named(name) from fault


@contextmanager
def _decoded(data: bytes, background: str, most_pixels: int) -> Iterator[Image.Image]:
    try:
        stored = _open(data, most_pixels)
        size = bytes_to_decode(stored)
        with room_for(size):
            image = _load(stored, data, background, size)
            try:
                yield image
            finally:
                image.close()
    except MemoryError as error:
        raise OutOfMemoryError(
            "Memory ran out while an image was decoded. Try again with more of it free."
        ) from error


def _open(data: bytes, most_pixels: int) -> Image.Image:
    """Reads the header only."""
    try:
        image = Image.open(io.BytesIO(data), formats=_FORMATS)
    except (Image.DecompressionBombError, Image.DecompressionBombWarning) as error:
        raise BadImage(_TOO_LARGE, TooLargeError) from error
    except MemoryError:
        raise
    except Exception as error:
        raise _damage(error, _MOST_BYTES_TO_OPEN_WEBP if data[8:12] == b"WEBP" else 0) from error
    if image.width * image.height > most_pixels or max(image.size) > MAX_IMAGE_SIDE:
        raise BadImage(_TOO_LARGE, TooLargeError)
    return image


def _load(stored: Image.Image, data: bytes, background: str, bytes_needed: int) -> Image.Image:
    try:
        return _upright_rgb(stored, data, background)
    except Exception as error:
        stored.close()  # The traceback would keep its pixels.
        if isinstance(error, BadImage | MemoryError):
            raise
        raise _damage(error, bytes_needed) from error


def _damage(error: Exception, bytes_needed: int) -> BadImage:
    """Pillow's readers raise nearly any type on a damaged file."""
    # A codec that is refused memory reports damage too. Then this raises MemoryError.
    np.empty(bytes_needed, np.uint8)
    unknown = "not a JPEG, PNG, TIFF, WebP, BMP, GIF or PNM that can be read"
    cause = unknown if isinstance(error, PIL.UnidentifiedImageError) else error
    return BadImage(f"can't be decoded ({cause}). Save it again or remove it.")


def _upright_rgb(stored: Image.Image, data: bytes, background: str) -> Image.Image:
    """May close `stored`, to free its memory early."""
    _rescale_transparent_colour(stored, data)
    stored.load()
    ImageOps.exif_transpose(stored, in_place=True)
    if stored.mode == "RGB" and not stored.has_transparency_data:
        return stored
    with closing(stored):
        is_deep = stored.mode == "F" or stored.mode.startswith("I")
        image = _to_8_bits(stored) if is_deep else stored
        image = image.convert("RGBA" if image.has_transparency_data else "RGB")
    return _laid_on(background, image) if image.mode == "RGBA" else image


def _laid_on(background: str, image: Image.Image) -> Image.Image:
    """In strips: Pillow blends with the GIL held, which for a huge image stalls a whole service."""
    flat, rows = Image.new("RGB", image.size, None), max(1, _PIXELS_PER_STRIP // image.width)
    for top in range(0, image.height, rows):
        strip = image.crop((0, top, image.width, min(top + rows, image.height)))
        canvas = Image.new("RGBA", strip.size, background)
        flat.paste(Image.alpha_composite(canvas, strip), (0, top))
    return flat


def prepare(image: Image.Image, options: Preprocessing, format: InputFormat) -> Image.Image:
    """An RGB image as a square of the model's size."""
    size, resampling = format.size, Image.Resampling[format.interpolation.upper()]
    target = (size, size)
    if options.fit == "crop":
        side = min(image.size)
        left, top = (image.width - side) // 2, (image.height - side) // 2
        image = image.crop((left, top, left + side, top + side))
    elif options.fit == "pad":
        scale = size / max(image.size)
        target = (max(1, round(image.width * scale)), max(1, round(image.height * scale)))
    image = image.resize(target, resampling)
    if options.luminance is not None:
        image = _shift_luminance(image, options.luminance, options.grey)
    if target != (size, size):
        canvas = Image.new("RGB", (size, size), options.background)
        canvas.paste(image, ((size - image.width) // 2, (size - image.height) // 2))
        image = canvas
    return image.convert("L").convert("RGB") if options.grey else image


def retouch(image: Image.Image, options: Preprocessing) -> Image.Image:
    """Only the options that keep an image's shape, for a model that resizes it by itself."""
    if options.luminance is not None:
        return _shift_luminance(image, options.luminance, options.grey)
    return image.convert("L").convert("RGB") if options.grey else image


def _rescale_transparent_colour(image: Image.Image, data: bytes) -> None:
    """Pillow brings a PNG's samples to 8 bits but leaves its transparent colour as stored."""
    colour = image.info.get("transparency")
    if image.format != "PNG" or colour is None:
        return
    depth = data[24]  # IHDR is always the first chunk.
    if image.mode == "RGB" and depth == 16:
        image.info["transparency"] = tuple(level >> 8 for level in colour)
    elif image.mode == "L" and colour < 2**depth:
        image.info["transparency"] = colour * 255 // (2**depth - 1)


def _to_8_bits(image: Image.Image) -> Image.Image:
    """Pillow's own conversion clips 16-bit grey to white and turns 0-to-1 floats black."""
    values = np.asarray(image)
    tags = getattr(image, "tag_v2", {})  # A TIFF's.
    low, high = float(values.min()), float(values.max())
    if image.mode == "F":
        # Just over 1 could be either convention, so it is left to fail below.
        white = 1 if high < 2 else 255
    elif image.mode == "I" and tags:
        white = 255 if high <= 255 else 65535  # 32-bit and signed integers have no agreed white.
    else:
        white = 2 ** tags.get(ExifTags.Base.BitsPerSample, (16,))[0] - 1
    slack = white / 510
    if not -slack <= low <= high <= white + slack:
        raise BadImage(
            f"has values from {low:g} to {high:g}, so its black and white are unknown. "
            "Save it with 8 or 16 bits, or as floats from 0 to 1."
        )
    levels = np.multiply(values, 255 / white, dtype=np.float32)
    levels = np.rint(levels, out=levels).clip(0, 255, out=levels).astype(np.uint8)
    if tags.get(ExifTags.Base.PhotometricInterpretation) == _WHITE_IS_ZERO:
        levels = 255 - levels
    grey = Image.fromarray(levels)
    if "transparency" in image.info:
        grey.putalpha(Image.fromarray(values != image.info["transparency"]).convert("L"))
    return grey


def _shift_luminance(image: Image.Image, level: int, grey: bool) -> Image.Image:
    """Adds the offset that brings the mean luma nearest to `level` after clipping."""
    if grey:
        image = image.convert("L").convert("RGB")
    counts = np.reshape(image.histogram(), (3, 256))
    luma_counts = np.array([0.299, 0.587, 0.114]) @ counts / (image.width * image.height)
    tables = np.clip(np.arange(-255, 256)[:, None] + np.arange(256), 0, 255)
    best = tables[np.abs(tables @ luma_counts - level).argmin()]
    return image.point(best.tolist() * 3)
