"""A table of text cells, whatever format it came from."""

import unicodedata
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, Self

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike, NDArray

from howdeep_proto.files.tables import unescape
from howdeep_proto.files.text import as_text, check_size

Texts = NDArray[np.object_]
Mask = NDArray[np.bool_]
Numbers = NDArray[np.float64]


@dataclass(frozen=True)
class Sheet:
    file: str  # Its name under the folder that was read.
    header: list[str]
    cells: Texts  # (rows, columns)
    numbers: NDArray[np.int64]  # Each row's number as a spreadsheet would show it, for messages.
    title: str = ""  # The name of the workbook's sheet or the database's table.
    _cleaned: dict[int, Texts] = field(default_factory=dict, init=False)

    @classmethod
    def from_rows(
        cls, file: str, header: Sequence[str], rows: list[list[str]], first: int, title: str = ""
    ) -> Self:
        width = len(header)
        check_size(file, len(rows), width)
        cells = np.full((len(rows), width), "", dtype=object)
        for position, row in enumerate(rows):
            cells[position, : len(row)] = row[:width]
        return cls(file, [*map(clean, header)], cells, np.arange(len(rows)) + first, title)

    @classmethod
    def from_records(cls, file: str, records: Iterable[Mapping[str, Any]], title: str = "") -> Self:
        header, kept = dict[str, Any](), []
        for record in records:
            header.update(record)
            kept.append(record)
            check_size(file, len(kept), len(header))
        rows = [[as_text(record.get(name)) for name in header] for record in kept]
        return cls.from_rows(file, list(header), rows, 1, title)

    def __len__(self) -> int:
        return len(self.cells)

    def column(self, index: int) -> Texts:
        if index not in self._cleaned:
            self._cleaned[index] = each(clean, self.cells[:, index])
        return self._cleaned[index]

    def blank(self) -> Texts:
        return np.full(len(self), "", object)

    def select(self, rows: Mask) -> Self:
        return replace(self, cells=self.cells[rows], numbers=self.numbers[rows])

    def place(self, row: int | np.intp) -> str:
        return f"{self.file!r}, row {self.numbers[row]}"


def each(function: Callable[[Any], Any], values: ArrayLike, dtype: Any = object) -> Any:
    """`function` of every value, as an array. Columns repeat themselves, so each is done once."""
    codes, distinct = pd.factorize(np.asarray(values, object))
    return np.fromiter(map(function, distinct), dtype, len(distinct))[codes]


def clean(cell: str) -> str:
    cell = unicodedata.normalize("NFC", unescape(cell)).strip().strip("\ufeff\u200b")
    # ="001" is how exporters make a spreadsheet keep leading zeros.
    return cell[2:-1] if cell.startswith('="') and cell.endswith('"') else cell
