"""One file -> sheets of text. Its content decides the format, not its ending."""

import csv
import io
import json
import math
import re
import sqlite3
import zipfile
import zlib
from collections.abc import Iterable, Iterator, Sequence
from contextlib import closing
from dataclasses import replace
from itertools import islice
from pathlib import Path

import charset_normalizer
from python_calamine import CalamineError, CalamineWorkbook, CellError

from howdeep_analysis.trials.columns import holds_trials, roles_in
from howdeep_analysis.trials.records import json_records
from howdeep_analysis.trials.sheet import (
    MAX_COLUMNS,
    MAX_FILE_BYTES,
    MAX_ROWS,
    Sheet,
    as_text,
    check_size,
    clean,
)
from howdeep_proto.errors import InputError, TooLargeError
from howdeep_proto.limits import MEGABYTE
from howdeep_proto.options.experiment import STUDY_APPLICATION_ID
from howdeep_proto.options.trials import TrialOptions

_HEADER_WITHIN = 100
# In order of preference: the library's own ranking takes some short UTF-8 files for Windows-1252.
_ENCODINGS = ["utf_8", "utf_32", "utf_16", "cp1252"]
_CELL_ADDRESS = re.compile(rb"""\br=["']([A-Z]+)(\d+)""")

# One cell may hold a whole session, as psiTurk's do.
csv.field_size_limit(MAX_FILE_BYTES)


def read_sheets(path: Path, file: str, options: TrialOptions) -> list[Sheet]:
    try:
        data = path.read_bytes()
        if data.startswith(b"SQLite format 3\0"):
            return list(_database(path, file))
        if data.startswith((b"PK\3\4", b"\xd0\xcf\x11\xe0")):
            return list(_workbook(data, file, options))
        readings = charset_normalizer.from_bytes(data, threshold=math.inf, cp_isolation=_ENCODINGS)
        if not readings:
            raise InputError(f"{file!r} is no text in a known encoding. Save it as UTF-8.")
        text = str(min(readings, key=lambda reading: _ENCODINGS.index(reading.encoding)))
        if re.match(r"\s*(\{|\[\s*[\[{\]])", text):
            return [Sheet.from_records(file, json_records(text, options))]
        return [_delimited(text, file, options)]
    except OSError as error:
        raise InputError(f"Can't read {file!r}: {error.strerror}.") from error
    except (
        CalamineError,
        RecursionError,
        json.JSONDecodeError,
        sqlite3.Error,
        zipfile.BadZipFile,
        zlib.error,
    ) as error:
        raise InputError(f"{file!r} is damaged or cut off ({error}). Save it again.") from error


def _split(text: str, delimiter: str) -> Iterator[list[str]]:
    return csv.reader(io.StringIO(text, newline=""), delimiter=delimiter, skipinitialspace=True)


def _find_delimiter(top: str, options: TrialOptions) -> str:
    """The most frequent one that gives a header. Not spaces first: a title may pass for one."""
    delimiters = sorted(",;\t|", key=top.count, reverse=True)
    for delimiter in [*delimiters, " "]:
        if _find_header(_split(top, delimiter), options)[1]:
            return delimiter
    return delimiters[0]


def _delimited(text: str, file: str, options: TrialOptions) -> Sheet:
    delimiter = _find_delimiter(text[: MEGABYTE // 8], options)
    lines = max(text.count("\n"), text.count("\r"), 1)
    check_size(file, lines, text.count(delimiter) // lines)
    rows = list(_split(text, delimiter))
    sheet = _below_header(file, rows, options)
    if holds_trials(sheet.header, options):
        _check_whole(sheet, rows[len(rows) - len(sheet) :], delimiter, text)
    return sheet


def _check_whole(sheet: Sheet, rows: Sequence[Sequence[str]], delimiter: str, text: str) -> None:
    """Stops at signs that cells have slipped into other columns or swallowed other rows."""
    width = max(index for index, name in enumerate(sheet.header) if name) + 1
    has_quotes = '"' in text
    for position, row in enumerate(rows):
        if len(row) > len(sheet.header) and any(map(clean, row[width:])):
            raise InputError(
                f"{sheet.place(position)} has {len(row)} cells, but the header has {width}. "
                f"Put quotes around cells that hold {delimiter!r}, or name every column."
            )
        if has_quotes and any(_holds_rows(cell, delimiter, width) for cell in row if "\n" in cell):
            raise InputError(f"{sheet.place(position)} opens a quote that is not closed. Close it.")
    if len(rows) > 1 and text[-1] not in "\r\n":
        shortest = min(len(row) for row in rows[:-1] if row) if any(rows[:-1]) else 0
        if 1 < len(rows[-1]) < min(shortest, width) and not rows[-1][0].startswith("#"):
            raise InputError(
                f"{sheet.place(len(rows) - 1)} is cut off. Copy the file again, or delete that row."
            )


def _holds_rows(cell: str, delimiter: str, width: int) -> bool:
    if delimiter == " " or cell.lstrip()[:1] in "<[{":
        return False
    return any(line.count(delimiter) == width - 1 for line in cell.splitlines()[1:])


def _find_header(rows: Iterable[Sequence[str]], options: TrialOptions) -> tuple[int, bool]:
    """The first row that names an image and an outcome, and True; else the likeliest row."""
    fits = []
    for position, row in enumerate(islice(rows, _HEADER_WITHIN)):
        names = [clean(cell[:200]) for cell in row[:MAX_COLUMNS]]
        if holds_trials(names, options):
            return position, True
        # Width counts only up to three, or a long row of values would beat its header.
        fits.append((len(roles_in(names, options)), min(sum(map(bool, names)), 3)))
    return fits.index(max(fits)) if fits else 0, False


def _below_header(file: str, rows: Sequence[Sequence[str]], options: TrialOptions) -> Sheet:
    top = _find_header(rows, options)[0]
    return Sheet.from_rows(file, rows[top] if rows else [], rows[top + 1 :], first=top + 2)


def _workbook(data: bytes, file: str, options: TrialOptions) -> Iterator[Sheet]:
    if data.startswith(b"PK"):
        _check_unpacked_size(data, file)
    with CalamineWorkbook.from_filelike(io.BytesIO(data)) as workbook:
        for title in workbook.sheet_names:
            sheet = workbook.get_sheet_by_name(title, load_merged_cells=False)
            rows = [
                [cell.value if isinstance(cell, CellError) else as_text(cell) for cell in row]
                for row in sheet.to_python(skip_empty_area=False, preserve_errors=True)
            ]
            yield replace(_below_header(file, rows, options), title=title)


def _check_unpacked_size(data: bytes, file: str) -> None:
    """A small workbook can unpack to gigabytes, and one far cell makes a vast grid."""
    with zipfile.ZipFile(io.BytesIO(data)) as archive:
        if "xl/workbook.xml" not in archive.namelist():
            raise InputError(f"{file!r} is no Excel workbook. Unpack it, or save it as xlsx.")
        if sum(part.file_size for part in archive.infolist()) > 2 * MAX_FILE_BYTES:
            raise TooLargeError(
                f"{file!r} unpacks to more than the limit of {2 * MAX_FILE_BYTES // MEGABYTE} MB. "
                "Save it as CSV."
            )
        cells = 0
        for part in archive.infolist():
            if "sheet" not in part.filename:
                continue
            height, letters = 0, set()
            for address in _CELL_ADDRESS.finditer(archive.read(part)):
                letters.add(address[1])
                height = max(height, int(address[2][:12]))
            width = max(map(_column_number, letters), default=0)
            cells += height * width
            check_size(file, height, cells // max(height, 1))


def _column_number(letters: bytes) -> int:
    """A is 1 and AA is 27."""
    digits = (letter - ord("A") + 1 for letter in reversed(letters[:8]))
    return sum(digit * 26**place for place, digit in enumerate(digits))


def _database(path: Path, file: str) -> Iterator[Sheet]:
    with closing(sqlite3.connect(f"{path.resolve().as_uri()}?mode=ro", uri=True)) as database:
        if database.execute("PRAGMA application_id").fetchone()[0] == STUDY_APPLICATION_ID:
            raise InputError(
                f"{file!r} is a study, with its practice and mistimed trials. Use the table that "
                "`howdeep experiment export` writes."
            )
        # Stored tables only: views and virtual tables would run the file's own SQL.
        tables = "SELECT name FROM sqlite_master WHERE type = 'table' AND rootpage > 0"
        stored = "SELECT name FROM pragma_table_xinfo(?) WHERE hidden = 0"
        for (title,) in database.execute(tables).fetchall():
            header = [name for (name,) in database.execute(stored, [title])]
            query = f"SELECT {', '.join(map(_quoted, header))} FROM {_quoted(title)} LIMIT ?"
            rows = [list(map(as_text, row)) for row in database.execute(query, [MAX_ROWS + 1])]
            yield replace(Sheet.from_rows(file, header, rows, first=1), title=title)


def _quoted(name: str) -> str:
    return '"' + name.replace('"', '""') + '"'
