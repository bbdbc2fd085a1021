"""Finds the images in a folder and accounts for every other file."""

import hashlib
import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

from howdeep_proto.errors import ConflictError, InputError, TooLargeError, listing
from howdeep_proto.limits import MAX_IMAGE_BYTES, MEGABYTE
from howdeep_proto.progress import log

IMAGE_ENDINGS = frozenset(
    {".jpg", ".jpeg", ".jpe", ".jfif", ".png", ".tif", ".tiff", ".webp", ".bmp", ".gif"}
    | {".pnm", ".ppm", ".pgm", ".pbm", ".pfm"}
)
TRIAL_ENDINGS = frozenset(
    {".csv", ".tsv", ".txt", ".dat", ".iqdat", ".xlsx", ".xlsm", ".xls", ".ods"}
    | {".json", ".jsonl", ".db", ".sqlite", ".sqlite3"}
)


@dataclass(unsafe_hash=True)
class ImageFile:
    """Every read gives the bytes of the first, so results may be stored under its digest."""

    name: str
    """The path under its folder, with forward slashes."""
    path: Path
    known_sha256: str = field(default="", compare=False)

    @property
    def label(self) -> str | None:
        """Its class: the top sub-folder, if it lies in one."""
        folder, slash, _ = self.name.partition("/")
        return folder if slash else None

    @property
    def sha256(self) -> str:
        if not self.known_sha256:
            self.read()
        return self.known_sha256

    def read(self) -> bytes:
        data = self._bytes()
        digest = hashlib.sha256(data).hexdigest()
        self.known_sha256 = self.known_sha256 or digest
        if digest != self.known_sha256:
            raise ConflictError(f"The image {self.name!r} changed meanwhile. Run it again.")
        return data

    def _bytes(self) -> bytes:
        return read_file(self.name, self.path)


@dataclass(frozen=True)
class ImageFolder:
    images: list[ImageFile]
    """Sorted by name."""
    passed_over: list[str]
    """Hidden files and folders, and files with other endings."""


class TrialFiles(NamedTuple):
    files: dict[str, Path]
    """By name under their folder. A path says nothing: on a server it is named by a digest."""
    passed_over: list[str]
    covariates: Mapping[str, Path] = {}
    """The tables that --control-for names."""


def check_file_size(name: str, size: int) -> None:
    if size > MAX_IMAGE_BYTES:
        raise TooLargeError(
            f"The file {name!r} has {size // MEGABYTE} MB, over the limit of "
            f"{MAX_IMAGE_BYTES // MEGABYTE} MB. Make it smaller."
        )


def read_file(name: str, path: Path) -> bytes:
    try:
        with path.open("rb", buffering=0) as file:
            check_file_size(name, os.fstat(file.fileno()).st_size)
            return file.readall()
    except OSError as error:
        raise InputError(f"Can't read {name!r}: {error.strerror}.") from error


def scan_folder(root: Path) -> ImageFolder:
    """Every image under `root`, which may also be one file. Logs what it passes over."""
    if root.suffix.lower() in TRIAL_ENDINGS and root.is_file():
        raise InputError(f"{str(root)!r} is a table. Name the images first, then the trials.")
    files, others = _find(root, IMAGE_ENDINGS)
    if not files:
        raise InputError(
            f"{str(root)!r} holds no images. howdeep reads JPEG, PNG, TIFF, WebP, BMP, GIF and PNM."
        )
    if others:
        log.warning("Passed over %d non-images in %s: %s", len(others), root, listing(others))
    return ImageFolder([ImageFile(name, path) for name, path in files.items()], others)


def folder_labels(images: Sequence[ImageFile]) -> list[str]:
    """Each image's class, where classes can come only from sub-folders."""
    if loose := [image.name for image in images if image.label is None]:
        raise InputError(
            f"The images {listing(loose)} have no class. Put them in one sub-folder per class."
        )
    return [str(image.label) for image in images]


def trial_files(*roots: Path) -> TrialFiles:
    """The files that may hold trials, named from the folder that holds all the roots.

    A file of another ending is read too if it is named and no other has a usual one.
    """
    if len(roots) == 1:
        return TrialFiles(*_find(roots[0], TRIAL_ENDINGS))
    # A link keeps its own name, which may be the participant's id.
    paths = [Path(os.path.normpath(root.expanduser().absolute())) for root in roots]
    top = os.path.commonpath([path.parent for path in paths])
    files, others = dict[str, Path](), set[str]()
    for root, path in zip(roots, paths, strict=True):
        found, rest = _find(root, TRIAL_ENDINGS)
        folder = Path(_as_text(os.path.relpath(path if path.is_dir() else path.parent, top)))
        files |= {(folder / name).as_posix(): file for name, file in found.items()}
        others |= {(folder / name).as_posix() for name in rest}
    usual = [name for name in files if Path(name).suffix.lower() in TRIAL_ENDINGS] or files
    others |= files.keys() - usual
    return TrialFiles({name: files[name] for name in sorted(usual)}, sorted(others))


def _find(root: Path, endings: frozenset[str]) -> tuple[dict[str, Path], list[str]]:
    """The files with these endings by name, and the names of the rest; both sorted."""
    root = root.expanduser()
    if root.is_file():
        return {_as_text(root.name): root}, []
    if not root.is_dir():
        raise InputError(f"There is no file or folder {str(root)!r}. Check the path.")
    files, others = {}, []

    def walk(folder: Path, prefix: str, parents: frozenset[Path]) -> None:
        # Links are followed, as labs assemble sets from them; `parents` stops a loop.
        parents |= {folder.resolve()}
        for entry in list(os.scandir(folder)):
            path, name = folder / entry.name, prefix + _as_text(entry.name)
            # `~$` marks the lock file of a workbook that is open.
            hidden = entry.name.startswith((".", "~$")) or entry.name == "__MACOSX"
            if not hidden and entry.is_dir() and path.resolve() not in parents:
                walk(path, f"{name}/", parents)
            elif not hidden and path.suffix.lower() in endings:
                files[name] = path
            else:
                others.append(name)

    walk(root, "", frozenset())
    return dict(sorted(files.items())), sorted(others)


def _as_text(file_name: str) -> str:
    """A file name need not be valid UTF-8, but every output must be."""
    return os.fsencode(file_name).decode(errors="backslashreplace")
