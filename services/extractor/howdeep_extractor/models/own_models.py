"""The user's own models: a folder each under HOWDEEP_HOME/models."""

import json
import re
import shutil
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from safetensors.numpy import save_file

from howdeep_extractor.models.weights import Array
from howdeep_proto.errors import ConflictError, InputError, NotFoundError
from howdeep_proto.files.outputs import new_folder
from howdeep_proto.files.versions import check_version
from howdeep_proto.message import Message

FORMAT_VERSION = 1

# Lower case only, as some file systems would take two spellings for one folder.
_NAME = re.compile(r"[a-z0-9][a-z0-9_.-]{0,63}")
_RECORD, _WEIGHTS, _TRAINED_ON = "model.json", "weights.safetensors", "trained_on.txt"


class Record(Message):
    format_version: int = FORMAT_VERSION
    architecture: str
    classes: int | None = None
    training: dict[str, Any] | None = None
    """The settings and the course of `howdeep finetune`."""


def names(home: Path) -> list[str]:
    folders = (path.parent.name for path in home.glob(f"models/*/{_RECORD}"))
    return sorted(name for name in folders if _NAME.fullmatch(name))


def find(name: str, home: Path) -> Record | None:
    path = home / "models" / name / _RECORD
    if not _NAME.fullmatch(name) or not path.exists():
        return None
    try:
        stored = json.loads(path.read_bytes())
        what = f"The model {name!r}"
        check_version(stored["format_version"], FORMAT_VERSION, what, ConflictError)
        return Record.model_validate(stored)
    except (ValueError, LookupError, TypeError) as error:
        raise ConflictError(
            f"The {_RECORD} of {name!r} is damaged. Add the model again."
        ) from error


def weights_path(name: str, home: Path) -> Path:
    return home / "models" / name / _WEIGHTS


def trained_on(name: str, home: Path) -> list[str]:
    if find(name, home) is None:
        return []
    return (home / "models" / name / _TRAINED_ON).read_text().splitlines()


def check_new_name(name: str, home: Path) -> None:
    if not _NAME.fullmatch(name):
        rule = "up to 64 lower-case letters, digits, '-', '_', '.'"
        raise InputError(f"{name!r} can't name a model. Use {rule}.")
    if name in names(home):
        remedy = f"Choose another name, or run `howdeep models remove {name}`."
        raise ConflictError(f"You already have a model {name!r}. {remedy}")


def save(
    name: str, home: Path, record: Record, weights: Mapping[str, Array], fingerprints: Sequence[str]
) -> None:
    with new_folder(home / "models" / name, _RECORD) as draft:
        save_file({key: array.copy(order="C") for key, array in weights.items()}, draft / _WEIGHTS)
        (draft / _TRAINED_ON).write_text("".join(f"{line}\n" for line in fingerprints))
        (draft / _RECORD).write_text(record.model_dump_json(indent=2), "utf-8")


def remove(name: str, home: Path) -> None:
    if name not in names(home):
        raise NotFoundError(f"You have no model {name!r}. `howdeep models` lists yours.")
    shutil.rmtree(home / "models" / name)
