"""Outputs appear whole or not at all."""

import json
import os
import shutil
from collections.abc import Callable, Collection, Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

from howdeep_proto.errors import ConflictError, InputError
from howdeep_proto.files.scratch import locked, remove_abandoned, scratch_folder

_LOCK, _SWAP, _MOVES = ".howdeep.lock", ".howdeep.swap", "moves.json"


@contextmanager
def new_file(target: Path) -> Iterator[Path]:
    """A path to write to, which becomes `target` if the block ends well."""
    check_is_no_folder(target)
    with scratch_folder(target.parent) as scratch:
        yield scratch / target.name
        replace_file(scratch / target.name, target)


@contextmanager
def new_files(targets: Sequence[Path]) -> Iterator[list[Path]]:
    """Like `new_file`. If one of them is in use, none is replaced."""
    with ExitStack() as stack:
        yield [stack.enter_context(new_file(target)) for target in targets]
        for target in filter(Path.exists, targets):
            try:
                target.open("r+b").close()
            except PermissionError as error:
                raise _in_use(target) from error


def check_is_no_folder(target: Path) -> None:
    if target.is_dir():
        raise InputError(f"{str(target)!r} is a folder. Name a file to write.")


def replace_file(draft: Path, target: Path) -> None:
    try:
        draft.replace(target)
    except PermissionError as error:
        raise _in_use(target) from error


def _in_use(path: Path) -> ConflictError:
    return ConflictError(
        f"Can't replace {str(path)!r}, so nothing was changed. Close the program that has it "
        "open, such as Excel, or check its permissions. Then run the command again."
    )


@contextmanager
def new_folder(
    target: Path,
    marker: str,
    outdated: Callable[[Path], Collection[str]] = lambda draft: (),
    shared_folder: str = "",
) -> Iterator[Path]:
    """An empty folder whose entries move into `target`, all or none, if the block ends well.

    `marker` is a file that this kind of output always holds. A target that has it is an earlier
    output: entries of the same name are replaced, those that are `outdated` by the draft go, and
    the user's other files stay, also in its `shared_folder`. Any other target must be empty, so
    that no file of the user's is overwritten.
    """
    target = target.resolve()
    if target.is_file():
        raise InputError(f"{str(target)!r} is a file. Name a folder to write to.")
    if target.is_dir():
        remove_abandoned(target.parent)
        with _turn_to_change(target, marker):
            pass  # Refuses the target before the work is done.
    with scratch_folder(target if target.exists() else target.parent) as scratch:
        draft = scratch / "draft"
        draft.mkdir()
        yield draft
        with suppress(OSError):  # Another run may be quicker.
            if not target.exists():
                draft.rename(target)
                return
        target.mkdir(exist_ok=True)
        with _turn_to_change(target, marker):
            incoming = [entry.name for entry in draft.iterdir()]
            if shared_folder in incoming and (target / shared_folder).is_dir():
                incoming.remove(shared_folder)
                members = (draft / shared_folder).iterdir()
                incoming += [f"{shared_folder}/{member.name}" for member in members]
            # While entries move there is no marker, so nobody takes the folder for whole.
            incoming.sort(key=lambda name: name == marker)
            _swap(draft, target, incoming, [*reversed(incoming), *outdated(draft)])


@contextmanager
def _turn_to_change(target: Path, marker: str) -> Iterator[None]:
    with locked(target / _LOCK):
        _undo_swap(target)
        if not (target / marker).exists() and any(target.glob("[!.]*")):
            raise InputError(
                f"The folder {str(target)!r} holds other files. Name a new or empty one."
            )
        yield


def _swap(draft: Path, target: Path, incoming: Sequence[str], outgoing: Sequence[str]) -> None:
    """The moves are written down first, so that they can be undone even after a kill."""
    present = [name for name in dict.fromkeys(outgoing) if os.path.lexists(target / name)]
    moves = [(name, f"{_SWAP}/{number}") for number, name in enumerate(present)]
    moves += [(f"{_SWAP}/new/{name}", name) for name in incoming]
    swap = target / _SWAP
    try:
        swap.mkdir()
        draft.rename(swap / "new")
        (swap / _MOVES).write_text(json.dumps(moves))
        for source, destination in moves:
            try:
                (target / source).rename(target / destination)
            except PermissionError as error:
                raise _in_use(target / source) from error
        (swap / _MOVES).unlink()
    finally:
        _undo_swap(target)


def _undo_swap(target: Path) -> None:
    """Takes back the moves of a swap that did not finish, and removes what is left of any."""
    try:
        moves = json.loads((target / _SWAP / _MOVES).read_bytes())
    except (FileNotFoundError, ValueError):
        moves = []
    for move in reversed(moves):
        source, destination = (Path(os.path.normpath(target / name)) for name in move)
        is_inside = source.is_relative_to(target) and destination.is_relative_to(target)
        if is_inside and os.path.lexists(destination) and not os.path.lexists(source):
            destination.rename(source)
    (target / _SWAP / _MOVES).unlink(missing_ok=True)
    shutil.rmtree(target / _SWAP, ignore_errors=True)
