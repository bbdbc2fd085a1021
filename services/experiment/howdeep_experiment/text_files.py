"""Reads a text file that a user wrote."""

from pathlib import Path

from howdeep_proto.errors import InputError


def read_text(path: Path) -> str:
    try:
        return path.read_text(encoding="utf-8-sig")
    except UnicodeDecodeError as error:
        raise InputError(f"{str(path)!r} is not UTF-8 text. Save it as that.") from error
