"""Reads the user's list of photographs to leave out."""

import csv
import re
from collections.abc import Iterator, Mapping, Sequence
from itertools import chain
from pathlib import Path

from python_calamine import CalamineError, CalamineWorkbook

from howdeep_experiment.text_files import read_text
from howdeep_proto.errors import InputError, listing
from howdeep_proto.files.tables import unescape
from howdeep_proto.images.names import ImageNames, has_image_ending, path_parts

_HEADING = re.compile(
    r"(source|(exclude|excluded)?[ _]?(image|photo|photograph|picture|stimulus|file)?s?"
    r"[ _]?(name|path)?s?|stimuli)"
)
_REMARK = re.compile(r"^#|\s#\s")
_WORKBOOKS = (".xlsx", ".xlsm", ".xls", ".ods")


def read_exclusions(path: Path, output_names: Mapping[str, str]) -> set[str]:
    """The photographs that the file names, out of `output_names` (source name -> stimulus name).

    An entry that names no photograph is an error: passing over it would leave in an image that
    somebody wanted out.
    """
    known = ImageNames(output_names)
    for source, output in output_names.items():
        known.add(source, known_as=output)
    rows = _workbook_rows(path) if path.suffix.lower() in _WORKBOOKS else _text_rows(path, known)
    found, unknown = set(), []
    for number, entry in _entries(list(rows), known):
        matches = _matches(entry, known)
        if len(matches) > 1:
            raise InputError(
                f"{entry!r} in line {number} of {str(path)!r} could be any of "
                f"{listing(matches)}. Write it with its folder."
            )
        found.update(matches)
        if not matches:
            unknown.append(f"line {number}: {entry[:200]}")
    if unknown:
        raise InputError(
            f"{str(path)!r} names photographs that are not there: {listing(unknown)}. Correct "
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


def _text_rows(path: Path, known: ImageNames) -> Iterator[list[str]]:
    lines = iter(read_text(path).splitlines())
    for line in lines:
        # A name may itself hold a # or a separator.
        bare = _REMARK.split(line.strip(" "))[0].rstrip(" ")
        texts = (line.strip(), bare.strip())
        if names := [text for text in texts if known.ending_in(path_parts(text.strip("'")))]:
            yield names[:1]
            continue
        separator = next((mark for mark in "\t;" if mark in bare), ",")
        rest = chain([bare], lines)  # A quoted cell may go on over further lines.
        reader = csv.reader(rest, delimiter=separator, skipinitialspace=True, strict=True)
        try:
            yield [cell.strip() for cell in next(reader)]
        except csv.Error as error:
            raise InputError(f"Check the quotes in {line[:200]!r} in {str(path)!r}.") from error
        yield from [[]] * (reader.line_num - 1)


def _workbook_rows(path: Path) -> Iterator[list[str]]:
    try:
        with CalamineWorkbook.from_path(path) as workbook:
            sheets = (
                workbook.get_sheet_by_name(name, load_merged_cells=False)
                for name in workbook.sheet_names
            )
            filled = [rows for sheet in sheets if (rows := sheet.to_python(skip_empty_area=False))]
    except CalamineError as error:
        raise InputError(f"Can't read {str(path)!r} ({error}). Save it as CSV.") from error
    if len(filled) > 1:
        raise InputError(f"{str(path)!r} has several sheets. Save the list in a file of its own.")
    for row in filled[0] if filled else []:
        cells = [str(cell).removesuffix(".0").strip() for cell in row]
        yield [] if "".join(cells).startswith("#") else cells


def _matches(entry: str, photographs: ImageNames) -> list[str]:
    entry = unescape(entry)
    path = path_parts(entry.strip("'"))
    if any(has_image_ending(word) for folder in path[:-1] for word in folder.split()):
        return []  # Several paths with spaces between them.
    found = photographs.find(path, moved=False)
    return [entry] if entry in found else found
