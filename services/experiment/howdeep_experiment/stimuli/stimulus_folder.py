"""The folder that `howdeep stimuli` writes and `howdeep experiment` reads."""

import json
from pathlib import Path

from pydantic import ValidationError

from howdeep_proto import __version__
from howdeep_proto.errors import InputError, validation_message
from howdeep_proto.files.versions import check_version
from howdeep_proto.images.folders import ImageFile
from howdeep_proto.message import Message
from howdeep_proto.options.experiment import StimulusOptions

FORMAT_VERSION = 1
INDEX = "stimuli.json"
DATABASE = "experiment.sqlite"
PRACTICE = 0
"""The number of the practice set, and of the practice block."""


class Stimulus(Message):
    name: str
    """Its path under images/ or practice/."""
    label: str
    is_target: bool
    set_number: int
    sha256: str


class StimulusIndex(Message):
    format_version: int = FORMAT_VERSION
    howdeep: str = __version__
    options: StimulusOptions
    stimuli: tuple[Stimulus, ...]


def folder_of(set_number: int | None) -> str:
    """Where the images of a set go. Those in no set are for training."""
    return {None: "train", PRACTICE: "practice"}.get(set_number, "images")


def read_index(folder: Path) -> StimulusIndex:
    path = folder / INDEX
    if not path.is_file():
        raise InputError(
            f"{str(folder)!r} has no {INDEX}. Name a folder that `howdeep stimuli` wrote."
        )
    try:
        stored = json.loads(path.read_bytes())
        check_version(stored["format_version"], FORMAT_VERSION, repr(str(path)))
        return StimulusIndex.model_validate(stored)
    except (ValueError, KeyError, TypeError) as error:
        reason = validation_message(error.errors()) if isinstance(error, ValidationError) else error
        raise InputError(f"{str(path)!r} is damaged ({reason}). Restore it from a copy.") from error


def read_images(folder: Path, index: StimulusIndex) -> dict[str, bytes]:
    """The PNG file of every stimulus by its digest, which says nothing of its class."""
    files = {}
    for stimulus in index.stimuli:
        name = f"{folder_of(stimulus.set_number)}/{stimulus.name}"
        image = ImageFile(name, folder / name)
        files[stimulus.sha256] = image.read()
        if image.sha256 != stimulus.sha256:
            raise InputError(
                f"The image {name!r} has changed since `howdeep stimuli` wrote it. Restore it, or "
                "change the photograph and make the stimuli again."
            )
    return files
