"""CSV files in which users' text stays text when a spreadsheet opens them.

A cell that a spreadsheet would run as a formula gets an apostrophe in front. So does a cell that
already looks like such a cell, which makes the step exactly reversible.
"""

import csv
import re
from collections.abc import Collection
from pathlib import Path
from typing import Any

import pandas as pd

_FORMULA = re.compile(r"'*(?:[\t\r\n]|\s*[-=+@])")
_NEGATIVE_NUMBER = re.compile(r"-(?:\d+(?:\.\d*)?|\.\d+)(?:[eE][-+]?\d+)?", re.ASCII)


def escape(cell: Any) -> Any:
    is_formula = isinstance(cell, str) and _FORMULA.match(cell)
    return f"'{cell}" if is_formula and not _NEGATIVE_NUMBER.fullmatch(cell) else cell


def unescape(cell: str) -> str:
    return cell[1:] if cell.startswith("'") and escape(cell[1:]) == cell else cell


def write_csv(table: pd.DataFrame, path: Path) -> None:
    """UTF-8, without the index. Numbers keep every digit; a missing value is an empty cell."""
    safe = table.rename(columns=escape)
    for name in safe.select_dtypes(exclude=["number", "bool"]):
        safe[name] = safe[name].astype(object).map(escape)
    text = safe.to_csv(index=False, lineterminator="\n")
    # Python leaves these unquoted, but some readers would start a new cell or row at them.
    if re.search(r"[\r\t;]", text):
        text = safe.to_csv(index=False, lineterminator="\n", quoting=csv.QUOTE_NONNUMERIC)
    path.write_text(text, encoding="utf-8", newline="")


def read_csv(path: Path, text: Collection[str]) -> pd.DataFrame:
    """What `write_csv` wrote. Columns named in `text` stay text, so `001` and `NA` survive."""
    header = pd.read_csv(path, nrows=0).columns
    table = pd.read_csv(
        path,
        converters={escape(name): unescape for name in text},
        keep_default_na=False,
        na_values={name: [""] for name in header if unescape(name) not in text},
    )
    return table.rename(columns=unescape)
