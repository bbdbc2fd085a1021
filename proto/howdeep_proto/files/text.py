"""Files that people wrote or saved: bytes become text, and text or a workbook becomes rows."""

import csv
import io
import math
import re
import zipfile
import zlib
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

import charset_normalizer
from python_calamine import CalamineError, CalamineWorkbook, CellError

from howdeep_proto.errors import InputError, TooLargeError
from howdeep_proto.limits import MEGABYTE

MAX_FILE_BYTES = 256 * MEGABYTE
MAX_CELLS_PER_FILE = 30_000_000
MAX_COLUMNS = 5_000
MAX_ROWS = 3_000_000

# In order of preference: the library's own ranking takes some short UTF-8 files for Windows-1252.
_ENCODINGS = ["utf_8", "utf_32", "utf_16", "cp1252"]
_CELL_ADDRESS = re.compile(rb"""\br=["']([A-Z]+)(\d+)""")

# One cell may hold a whole session, as psiTurk's do.
csv.field_size_limit(MAX_FILE_BYTES)


def read_bytes(path: Path, name: str) -> bytes:
    try:
        return path.read_bytes()
    except OSError as error:
        raise InputError(f"Can't read {name!r}: {error.strerror}.") from error


def decode(data: bytes, name: str) -> str:
    """With `\\n` for every kind of line break."""
    readings = charset_normalizer.from_bytes(data, threshold=math.inf, cp_isolation=_ENCODINGS)
    text = str(min(readings, key=lambda r: _ENCODINGS.index(r.encoding), default="\0"))
    if "\0" in text:
        raise InputError(f"{name!r} is damaged or no text in a known encoding. Save it as UTF-8.")
    return text.replace("\r\n", "\n").replace("\r", "\n")


def split_rows(text: Iterable[str], delimiter: str, strict: bool = False) -> Iterator[list[str]]:
    """From a text or its lines. If `strict`, a stray quote raises `csv.Error`."""
    lines = io.StringIO(text) if isinstance(text, str) else text
    return csv.reader(lines, delimiter=delimiter, skipinitialspace=True, strict=strict)


def is_workbook(data: bytes) -> bool:
    return data.startswith((b"PK\3\4", b"\xd0\xcf\x11\xe0"))


def workbook_rows(data: bytes, name: str) -> Iterator[tuple[str, list[list[str]]]]:
    """Each sheet's title and rows."""
    try:
        if data.startswith(b"PK"):
            _check_unpacked_size(data, name)
        with CalamineWorkbook.from_filelike(io.BytesIO(data)) as workbook:
            for title in workbook.sheet_names:
                sheet = workbook.get_sheet_by_name(title, load_merged_cells=False)
                rows = sheet.to_python(skip_empty_area=False, preserve_errors=True)
                yield title, [list(map(as_text, row)) for row in rows]
    except (CalamineError, zipfile.BadZipFile, zlib.error) as error:
        raise damaged(name, error) from error


def damaged(name: str, error: Exception) -> InputError:
    return InputError(f"{name!r} is damaged or cut off ({error}). Save it again.")


def as_text(value: Any) -> str:
    """A typed cell as a CSV file would hold it. Spreadsheets store 7 as 7.0."""
    if isinstance(value, float) and value.is_integer():
        return str(int(value))
    return "" if value is None else str(value.value if isinstance(value, CellError) else value)


def check_size(name: str, rows: int, columns: int) -> None:
    if rows > MAX_ROWS or columns > MAX_COLUMNS or rows * columns > MAX_CELLS_PER_FILE:
        raise TooLargeError(
            f"{name!r} is over the limit of {MAX_ROWS:,} rows, {MAX_COLUMNS:,} columns and "
            f"{MAX_CELLS_PER_FILE:,} cells in one file. Remove what is not needed, or split it."
        )


def _check_unpacked_size(data: bytes, name: str) -> None:
    """A small workbook can unpack to gigabytes, and one far cell makes a vast grid."""
    with zipfile.ZipFile(io.BytesIO(data)) as archive:
        if {"xl/workbook.xml", "content.xml"}.isdisjoint(archive.namelist()):
            raise InputError(f"{name!r} is no Excel workbook. Unpack it, or save it as xlsx.")
        if sum(part.file_size for part in archive.infolist()) > 2 * MAX_FILE_BYTES:
            limit = f"the limit of {2 * MAX_FILE_BYTES // MEGABYTE} MB"
            raise TooLargeError(f"{name!r} unpacks to more than {limit}. Save it as CSV.")
        cells = 0
        for part in (part for part in archive.namelist() if "sheet" in part):
            height, letters = 0, set()
            for address in _CELL_ADDRESS.finditer(archive.read(part)):
                letters.add(address[1])
                height = max(height, int(address[2][:12]))
            cells += height * max(map(_column_number, letters), default=0)
            check_size(name, height, cells // max(height, 1))


def _column_number(letters: bytes) -> int:
    """A is 1 and AA is 27."""
    digits = (letter - ord("A") + 1 for letter in reversed(letters[:8]))
    return sum(digit * 26**place for place, digit in enumerate(digits))
