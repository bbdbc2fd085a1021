"""Outputs appear whole or not at all."""

import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory

from howdeep_proto.errors import InputError


@contextmanager
def _beside(target: Path) -> Iterator[Path]:
    """A scratch folder on the target's file system, so that a rename is atomic."""
    target.parent.mkdir(parents=True, exist_ok=True)
    with TemporaryDirectory(prefix=".howdeep-", dir=target.parent) as scratch:
        yield Path(scratch)


@contextmanager
def new_file(target: Path) -> Iterator[Path]:
    """A path to write to, which becomes `target` if the block ends well."""
    if target.is_dir():
        raise InputError(f"{str(target)!r} is a folder. Name a file to write.")
    with _beside(target) as scratch:
        yield scratch / target.name
        (scratch / target.name).replace(target)


@contextmanager
def new_folder(target: Path, marker: str) -> Iterator[Path]:
    """An empty folder whose entries move into `target` if the block ends well.

    `marker` is a file that this kind of output always holds. A target that has it is an earlier
    output: entries of the same name are replaced and the user's other files stay. Any other
    target must be empty, so that no file of the user's is overwritten.
    """
    target = target.resolve()
    if target.is_file():
        raise InputError(f"{str(target)!r} is a file. Name a folder to write to.")
    if target.is_dir() and not (target / marker).exists() and any(target.glob("[!.]*")):
        raise InputError(f"The folder {str(target)!r} holds other files. Name a new or empty one.")
    with _beside(target / marker if target.exists() else target) as scratch:
        draft = scratch / "draft"
        draft.mkdir()
        yield draft
        if not target.exists():
            draft.replace(target)
            return
        # The marker goes last, as it says that the output is whole.
        for entry in sorted(draft.iterdir(), key=lambda entry: entry.name == marker):
            if (target / entry.name).is_dir():
                shutil.rmtree(target / entry.name)
            entry.replace(target / entry.name)
