"""Reads the user's list of photographs to leave out."""

import csv
import re
import unicodedata
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from itertools import chain
from pathlib import Path

from python_calamine import CalamineError, CalamineWorkbook

from howdeep_experiment.text_files import read_text
from howdeep_proto.errors import InputError, listing
from howdeep_proto.files.tables import unescape
from howdeep_proto.images.folders import IMAGE_ENDINGS

_HEADING = re.compile(
    r"(source|(exclude|excluded)?[ _]?(image|photo|photograph|picture|stimulus|file)?s?"
    r"[ _]?(name|path)?s?|stimuli)"
)
_REMARK = re.compile(r"^#|\s#\s")
_MOST_FOLDERS = 100
_WORKBOOKS = (".xlsx", ".xlsm", ".xls", ".ods")


def read_exclusions(path: Path, output_names: Mapping[str, str]) -> set[str]:
    """The photographs that the file names, out of `output_names` (source name -> stimulus name).

    An entry that names no photograph is an error: passing over it would leave in an image that
    somebody wanted out.
    """
    finder = _Finder(output_names)
    rows = _workbook_rows(path) if path.suffix.lower() in _WORKBOOKS else _text_rows(path, finder)
    found, unknown = set(), []
    for number, entry in _entries(list(rows), finder):
        matches = finder.find(entry)
        if len(matches) > 1:
            raise InputError(
                f"{entry!r} in line {number} of {str(path)!r} could be any of "
                f"{listing(sorted(matches))}. Write it with its folder."
            )
        found |= matches
        if not matches:
            unknown.append(f"line {number}: {entry[:200]}")
    if unknown:
        raise InputError(
            f"{str(path)!r} names photographs that are not there: {listing(unknown)}. Correct "
            "these lines, put a # in front, or give a table's column the heading 'image'."
        )
    return found


def _entries(rows: Sequence[Sequence[str]], finder: "_Finder") -> Iterator[tuple[int, str]]:
    """Line numbers and names: the column under a heading such as `image`, else every file name."""
    start, column = 0, None
    for number, cells in enumerate(rows, 1):
        if any(map(_has_ending, cells)):
            break
        headings = [i for i, cell in enumerate(cells) if cell and _HEADING.fullmatch(cell.lower())]
        if headings:
            start, column = number, headings[0]
            break
    for number, cells in enumerate(rows[start:], start + 1):
        filled = [cell for cell in cells if cell]
        if column is not None and column < len(cells) and cells[column]:
            names = [cells[column], *filter(_has_ending, cells[len(rows[start - 1]) :])]
        else:
            bare_names = [*filled[:1], *filter(finder.find, filled[1:])]
            names = list(filter(_has_ending, filled)) or bare_names
        yield from ((number, name) for name in names)


def _text_rows(path: Path, finder: "_Finder") -> Iterator[list[str]]:
    lines = iter(read_text(path).splitlines())
    for line in lines:
        # A name may itself hold a # or a separator.
        bare = _REMARK.split(line.strip(" "))[0].rstrip(" ")
        if whole := next(filter(finder.is_known, (line.strip(), bare.strip())), None):
            yield [whole]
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


def _has_ending(text: str) -> bool:
    return Path(text.strip("'")).suffix.lower() in IMAGE_ENDINGS


class _Finder:
    """Finds photographs by the end of their path, as it was or as `stimuli` wrote it."""

    def __init__(self, output_names: Mapping[str, str]) -> None:
        self._sources = output_names.keys()
        self._whole: dict[tuple[str, ...], set[str]] = defaultdict(set)
        self._ends: dict[tuple[str, ...], set[str]] = defaultdict(set)
        for source, output in output_names.items():
            for parts in map(_parts, (source, output, source.rpartition(".")[0])):
                self._whole[parts].add(source)
                for start in range(len(parts)):
                    self._ends[parts[start:]].add(source)

    def is_known(self, line: str) -> bool:
        """Whether the line is a name as it stands, with nothing around it."""
        return _parts(line.strip("'")) in self._ends

    def find(self, entry: str) -> set[str]:
        entry = unescape(entry)
        if entry in self._sources:
            return {entry}
        parts = _parts(entry.strip("'"))[-_MOST_FOLDERS:]
        if any(_has_ending(word) for folder in parts[:-1] for word in folder.split()):
            return set()  # Several paths with spaces between them.
        # A longer path must hold the whole name: `dog/1.jpg` is not `cat/1.jpg`.
        longer = (self._whole.get(parts[start:]) for start in range(len(parts) - 1))
        return self._ends.get(parts) or next(filter(None, longer), set())


def _parts(name: str) -> tuple[str, ...]:
    folded = unicodedata.normalize("NFKC", name).casefold()
    return tuple(part for part in re.split(r"[\\/]", folded) if part not in ("", "."))
