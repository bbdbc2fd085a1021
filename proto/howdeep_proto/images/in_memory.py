"""Images that Python hands over: paths, arrays, tensors and PIL images."""

import io
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from os import PathLike
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image, ImageOps

from howdeep_proto.arrays import as_array
from howdeep_proto.errors import InputError
from howdeep_proto.images.folders import ImageFile, scan_folder

_CHANNELS = (1, 3, 4)


@dataclass(eq=False)
class ImageInMemory(ImageFile):
    """Reads as a lossless file, so it takes the path of every other image, cache included."""

    picture: Any = field(default=None, repr=False)

    def _bytes(self) -> bytes:
        is_pil, file = isinstance(self.picture, Image.Image), io.BytesIO()
        try:
            image = ImageOps.exif_transpose(self.picture) if is_pil else self._from_array()
            if "transparency" in image.info:  # A TIFF has no transparent colour.
                image = image.convert("RGBA")
            image.save(file, "TIFF", compression="raw")
        except (OSError, ValueError) as error:
            raise InputError(
                f"The image {self.name!r} can't be read ({error}). Give it as 8-bit RGB."
            ) from error
        return file.getvalue()

    def _from_array(self) -> Image.Image:
        what = f"The image {self.name!r}"
        values = as_array(self.picture, what)
        if values.ndim == 3 and values.shape[2] not in _CHANNELS:
            values = values.transpose(1, 2, 0)  # torch puts channels first.
        is_picture = values.ndim == 2 or (values.ndim == 3 and values.shape[2] in _CHANNELS)
        if not is_picture or not values.size:
            raise InputError(
                f"{what} is a {type(self.picture).__name__} of shape {values.shape}. Give a path, "
                "a PIL image, or an array of shape (height, width, 3)."
            )
        if values.dtype != np.uint8:
            if values.dtype.kind not in "fb" or not 0 <= values.min() <= values.max() <= 1:
                raise InputError(
                    f"{what} holds {values.dtype} whose black and white are unknown. Give uint8, "
                    "or floats from 0 to 1, before any normalisation."
                )
            values = np.rint(values * np.float32(255)).astype(np.uint8)
        return Image.fromarray(values[..., 0] if values.shape[2:] == (1,) else values)


def gather_images(images: Any) -> list[ImageFile]:
    """From a folder, one image, several, or a dict of them by name. Others are named 0, 1, ..."""
    if isinstance(images, str | PathLike):
        return scan_folder(Path(images)).images
    if isinstance(images, Mapping):
        return [_image(str(name), image) for name, image in images.items()]
    if _is_one_image(images):
        images = [images]
    if not isinstance(images, Iterable):
        raise InputError(
            f"Can't take images from a {type(images).__name__}. Give a folder, or a list of paths, "
            "arrays or PIL images."
        )
    return [
        _image(str(image if isinstance(image, str | PathLike) else position), image)
        for position, image in enumerate(images)
    ]


def _is_one_image(images: Any) -> bool:
    shape = tuple(getattr(images, "shape", ()))
    if len(shape) == 3 and shape[0] in _CHANNELS[1:] and shape[2] not in _CHANNELS:
        raise InputError(
            f"The shape {shape} may be one colour image or several grey ones. Give a list of them."
        )
    is_colour = len(shape) == 3 and shape[2] in _CHANNELS
    return isinstance(images, Image.Image) or is_colour or len(shape) == 2


def _image(name: str, image: Any) -> ImageFile:
    if isinstance(image, str | PathLike):
        return ImageFile(name, Path(image).expanduser())
    return ImageInMemory(name, Path(), picture=image)
