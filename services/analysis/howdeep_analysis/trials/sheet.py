"""A table of text cells, whatever format it came from, and the limits on its size."""

import unicodedata
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from howdeep_proto.errors import TooLargeError
from howdeep_proto.files.tables import unescape
from howdeep_proto.limits import MEGABYTE

MAX_FILE_BYTES = 256 * MEGABYTE
MAX_TOTAL_BYTES = 2048 * MEGABYTE
MAX_FILES = 20_000
MAX_CELLS_PER_FILE = 30_000_000
MAX_COLUMNS = 5_000
MAX_ROWS = 3_000_000

Texts = NDArray[np.object_]
Mask = NDArray[np.bool_]


@dataclass(frozen=True)
class Sheet:
    file: str
    """Its name under the folder that was read."""
    header: list[str]
    cells: Texts
    """(rows, columns)"""
    numbers: NDArray[np.int64]
    """Each row's number as a spreadsheet would show it, for messages."""
    title: str = ""
    """The name of the workbook's sheet or the database's table."""

    @classmethod
    def from_rows(
        cls, file: str, header: Sequence[str], rows: Sequence[Sequence[str]], first: int
    ) -> Self:
        width = len(header)
        check_size(file, len(rows), width)
        cells = np.full((len(rows), width), "", dtype=object)
        for position, row in enumerate(rows):
            cells[position, : len(row)] = row[:width]
        return cls(file, [clean(name) for name in header], cells, np.arange(len(rows)) + first)

    @classmethod
    def from_records(cls, file: str, records: Iterable[Mapping[str, Any]]) -> Self:
        header: dict[str, Any] = {}
        kept = []
        for record in records:
            header.update(record)
            kept.append(record)
            check_size(file, len(kept), len(header))
        rows = [[as_text(record.get(name)) for name in header] for record in kept]
        return cls.from_rows(file, list(header), rows, first=1)

    def __len__(self) -> int:
        return len(self.cells)

    def column(self, index: int) -> Texts:
        cells: Texts = each(clean, self.cells[:, index])
        return cells

    def select(self, rows: Mask) -> Self:
        return replace(self, cells=self.cells[rows], numbers=self.numbers[rows])

    def place(self, row: int) -> str:
        return f"{self.file!r}, row {self.numbers[row]}"


def check_size(file: str, rows: int, columns: int) -> None:
    if rows > MAX_ROWS or columns > MAX_COLUMNS or rows * columns > MAX_CELLS_PER_FILE:
        raise TooLargeError(
            f"{file!r} is over the limit of {MAX_ROWS:,} rows, {MAX_COLUMNS:,} columns and "
            f"{MAX_CELLS_PER_FILE:,} cells in one file. Remove what is not needed, or split it."
        )


def each(function: Callable[[Any], Any], values: Iterable[Any], dtype: Any = object) -> Any:
    """`function` of every value, as an array. Columns repeat themselves, so each is done once."""
    values = list(values)
    done = {value: function(value) for value in dict.fromkeys(values)}
    return np.fromiter(map(done.__getitem__, values), dtype, len(values))


def clean(cell: str) -> str:
    cell = unicodedata.normalize("NFC", unescape(cell)).strip().strip("\ufeff\u200b")
    # ="001" is how exporters make a spreadsheet keep leading zeros.
    return cell[2:-1] if cell.startswith('="') and cell.endswith('"') else cell


def as_text(value: Any) -> str:
    """A typed cell as a CSV file would hold it. Spreadsheets store 7 as 7.0."""
    if isinstance(value, float) and value.is_integer():
        return str(int(value))
    return "" if value is None else str(value)
