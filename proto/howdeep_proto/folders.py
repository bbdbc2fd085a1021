"""Finds the images in a folder and accounts for every other file."""

import hashlib
import logging
import os
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from howdeep_proto.errors import InputError, TooLargeError, listing
from howdeep_proto.limits import MAX_IMAGE_BYTES, MEGABYTE

log = logging.getLogger("howdeep")

IMAGE_ENDINGS = frozenset(
    {".jpg", ".jpeg", ".jpe", ".jfif", ".png", ".tif", ".tiff", ".webp", ".bmp", ".gif"}
    | {".pnm", ".ppm", ".pgm", ".pbm", ".pfm"}
)


@dataclass(frozen=True)
class ImageFile:
    name: str
    """The path under its folder, with forward slashes."""
    path: Path

    @property
    def label(self) -> str | None:
        """Its class: the top sub-folder, if it lies in one."""
        folder, slash, _ = self.name.partition("/")
        return folder if slash else None

    @cached_property
    def sha256(self) -> str:
        return hashlib.sha256(self.read()).hexdigest()

    def read(self) -> bytes:
        try:
            check_file_size(self.name, self.path.stat().st_size)
            return self.path.read_bytes()
        except OSError as error:
            raise InputError(f"Can't read the image {self.name!r}: {error.strerror}.") from error


@dataclass(frozen=True)
class ImageFolder:
    images: list[ImageFile]
    """Sorted by name."""
    passed_over: list[str]
    """Hidden files and folders, and files with other endings."""


def check_file_size(name: str, size: int) -> None:
    if size > MAX_IMAGE_BYTES:
        raise TooLargeError(
            f"The image {name!r} has {size // MEGABYTE} MB, over the limit of "
            f"{MAX_IMAGE_BYTES // MEGABYTE} MB. Scale it down."
        )


def scan_folder(root: Path) -> ImageFolder:
    """Every image under `root`, which may also be one file. Logs what it passes over."""
    if root.is_file():
        return ImageFolder([ImageFile(_as_text(root.name), root)], [])
    if not root.is_dir():
        raise InputError(f"There is no folder {str(root)!r}. Check the path.")
    found = ImageFolder([], [])
    _walk(root, "", frozenset(), found)
    found.images.sort(key=lambda image: image.name)
    found.passed_over.sort()
    if not found.images:
        raise InputError(
            f"{str(root)!r} holds no images. howdeep reads JPEG, PNG, TIFF, WebP, BMP, GIF and PNM."
        )
    if others := found.passed_over:
        log.warning(
            "Passed over %d that are no images in %s: %s", len(others), root, listing(others)
        )
    return found


def _walk(folder: Path, prefix: str, parents: frozenset[Path], found: ImageFolder) -> None:
    # Links are followed, as labs assemble sets from them; `parents` stops a loop.
    parents |= {folder.resolve()}
    with os.scandir(folder) as entries:
        for entry in entries:
            path, name = folder / entry.name, prefix + _as_text(entry.name)
            hidden = entry.name.startswith(".") or entry.name == "__MACOSX"
            if not hidden and entry.is_dir() and path.resolve() not in parents:
                _walk(path, f"{name}/", parents, found)
            elif not hidden and path.suffix.lower() in IMAGE_ENDINGS:
                found.images.append(ImageFile(name, path))
            else:
                found.passed_over.append(name)


def _as_text(file_name: str) -> str:
    """A file name need not be valid UTF-8, but every output must be."""
    return os.fsencode(file_name).decode(errors="backslashreplace")
