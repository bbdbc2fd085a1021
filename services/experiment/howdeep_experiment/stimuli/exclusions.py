"""Reads the user's list of photographs to leave out."""

import csv
import re
from collections import deque
from collections.abc import Iterator, Mapping, Sequence
from itertools import chain
from pathlib import Path

from howdeep_proto.errors import InputError, listing
from howdeep_proto.files.tables import unescape
from howdeep_proto.files.text import decode, is_workbook, read_bytes, split_rows, workbook_rows
from howdeep_proto.images.names import ImageNames, has_image_ending, path_parts

_HEADING = re.compile(
    r"(source|(exclude|excluded)?[ _]?(image|photo|photograph|picture|stimulus|file)?s?"
    r"[ _]?(name|path)?s?|stimuli)"
)
_REMARK = re.compile(r"^#|\s#\s")


def read_exclusions(path: Path, output_names: Mapping[str, str]) -> set[str]:
    """The photographs that the file names, out of `output_names` (source name -> stimulus name).

    An entry that names no photograph is an error: passing over it would leave in an image that
    somebody wanted out.
    """
    known = ImageNames(output_names)
    for source, output in output_names.items():
        known.add(source, known_as=output)
    name = str(path)
    data = read_bytes(path, name)
    rows = (
        _sheet_rows(data, name)
        if is_workbook(data)
        else _text_rows(decode(data, name), name, known)
    )
    found, unknown = set(), []
    for number, entry in _entries([[cell.strip() for cell in row] for row in rows], known):
        matches = _matches(entry, known)
        if len(matches) > 1:
            raise InputError(
                f"{entry!r} in line {number} of {name!r} could be any of "
                f"{listing(matches)}. Write it with its folder."
            )
        found.update(matches)
        if not matches:
            unknown.append(f"line {number}: {entry[:200]}")
    if unknown:
        raise InputError(
            f"{name!r} names photographs that are not there: {listing(unknown)}. Correct "
            "these lines, put a # in front, or give a table's column the heading 'image'."
        )
    return found


def _entries(rows: Sequence[Sequence[str]], known: ImageNames) -> Iterator[tuple[int, str]]:
    """Line numbers and names: the column under a heading such as `image`, else every file name."""
    start, column = 0, None
    for number, cells in enumerate(rows, 1):
        if any(map(has_image_ending, cells)):
            break
        headings = [i for i, cell in enumerate(cells) if cell and _HEADING.fullmatch(cell.lower())]
        if headings:
            start, column = number, headings[0]
            break
    for number, cells in enumerate(rows[start:], start + 1):
        filled = [cell for cell in cells if cell]
        if column is not None and column < len(cells) and cells[column]:
            names = [cells[column], *filter(has_image_ending, cells[len(rows[start - 1]) :])]
        else:
            bare_names = [*filled[:1], *(cell for cell in filled[1:] if _matches(cell, known))]
            names = list(filter(has_image_ending, filled)) or bare_names
        yield from ((number, name) for name in names)


def _text_rows(text: str, name: str, known: ImageNames) -> Iterator[list[str]]:
    """A row per line, so that rows keep their lines' numbers."""
    lines = deque(text.split("\n"))
    while lines:
        line = lines.popleft()
        # A name may itself hold a # or a separator.
        bare = _REMARK.split(line.strip(" "))[0].rstrip(" ")
        texts = (line.strip(), bare.strip())
        if names := [text for text in texts if known.ending_in(path_parts(text.strip("'")))]:
            yield names[:1]
            continue
        separator = next((mark for mark in "\t;" if mark in bare), ",")
        before = len(lines)
        further = (lines.popleft() for _ in range(before))
        try:
            yield next(split_rows(chain([bare], further), separator, strict=True))
        except csv.Error as error:
            raise InputError(f"Check the quotes in {line[:200]!r} in {name!r}.") from error
        yield from [[]] * (before - len(lines))


def _sheet_rows(data: bytes, name: str) -> Iterator[list[str]]:
    filled = [rows for _, rows in workbook_rows(data, name) if rows]
    if len(filled) > 1:
        raise InputError(f"{name!r} has several sheets. Save the list in a file of its own.")
    for row in chain(*filled):
        yield [] if "".join(row).lstrip().startswith("#") else row


def _matches(entry: str, photographs: ImageNames) -> list[str]:
    entry = unescape(entry)
    path = path_parts(entry.strip("'"))
    if any(has_image_ending(word) for folder in path[:-1] for word in folder.split()):
        return []  # Several paths with spaces between them.
    found = photographs.find(path, moved=False)
    return [entry] if entry in found else found
