"""Keeps a table that howdeep writes from replacing real data."""

from collections.abc import Callable
from pathlib import Path

from howdeep_proto.errors import InputError


def refuse_to_replace(target: Path, is_ours: Callable[[list[bytes]], bool]) -> None:
    """`is_ours` gets the file's lines."""
    if target.is_file() and (lines := target.read_bytes().splitlines()) and not is_ours(lines):
        raise InputError(f"{str(target)!r} holds other data. Name another file, or delete it.")
