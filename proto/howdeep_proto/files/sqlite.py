"""SQLite takes its open modes only in a URI."""

from pathlib import PurePath
from typing import Literal


def sqlite_uri(path: PurePath, mode: Literal["ro", "rw", "rwc"]) -> str:
    """`path` is absolute. SQLite allows no host, so a network drive's stays part of the path."""
    place = path.as_uri().removeprefix("file:")
    return f"file:{place if place.startswith('///') else '//' + place}?mode={mode}"
