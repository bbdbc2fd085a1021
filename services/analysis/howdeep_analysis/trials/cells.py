"""Truth values, numbers and reaction times as people and programs write them."""

import math
import re
import unicodedata
from collections.abc import Callable

import numpy as np
from numpy.typing import NDArray

from howdeep_analysis.trials.audit import TrialAudit
from howdeep_analysis.trials.sheet import Texts, each
from howdeep_proto.errors import InputError, listing

Numbers = NDArray[np.float64]
Place = Callable[[int], str]
"""Says where the cell with this index is."""

_MISSING = frozenset(
    {"", "na", "n/a", "n.a.", "#n/a", "<na>", "nan", "null", "none", "undefined", "[]", "\\n"}
    | {".", "-", "--", "\N{EN DASH}", "\N{EM DASH}"}
    | {"timeout", "time out", "timed out", "too slow", "no response", "no_response", "noresponse"}
)
_TRUE = "true t yes y correct right hit cr wahr ja vrai oui verdadero waar"
_FALSE = "false f no n incorrect wrong error miss fa falsch nein faux non falso onwaar"
_TRUTHS = dict.fromkeys(_TRUE.split(), 1.0) | dict.fromkeys(_FALSE.split(), 0.0)
_ZERO_OR_ONE = re.compile(r"\+?([01])(?:[.,]0*)?(?:e\+?0+)?")
_GROUPED = {mark: re.compile(rf"[-+]?[1-9]\d{{0,2}}(?:[{mark}]\d{{3}})+") for mark in ".,"}
_SPACED_THOUSANDS = re.compile(r"(?<=\d)[\s'\u2019](?=\d{3}(?!\d))")
_MS_PER = {"ms": 1.0, "s": 1000.0}


def is_missing(cell: str) -> bool:
    return cell.casefold() in _MISSING


def truth(cell: str) -> float | None:
    """1, 0, NaN for a missing value, or None for anything else."""
    if digit := _ZERO_OR_ONE.fullmatch(cell.casefold()):
        return float(digit[1])
    return math.nan if is_missing(cell) else _TRUTHS.get(cell.casefold())


def first_of_list(cell: str) -> str:
    """PsychoPy writes `['left', 'left']` and `[0.43, 0.61]` when it stores all keys."""
    if len(cell) > 2 and cell[0] == "[" and cell[-1] == "]":
        return cell[1:-1].split(", ")[0].strip("'\"")
    return cell


def read_truths(cells: Texts, place: Place) -> Numbers:
    advice = (
        "Expected 1 or 0, true or false, yes or no. Name the right column with --correct-column; "
        "one with the right key is an --answer-column, one with a mean per image a --score-column."
    )
    return _read(cells, truth, place, advice)


def read_numbers(cells: Texts, place: Place, advice: str) -> Numbers:
    return _read(cells, _number, place, f"Expected a number. {advice}")


def read_times(cells: Texts, place: Place, unit: str | None, audit: TrialAudit) -> Numbers:
    """In ms. Zero and -1, which programs write for no response, become NaN.

    `unit` is None if only the size of the values can tell it.
    """
    if written := {match[1] for cell in set(cells) if (match := re.search(r"\d\s?(m?s)$", cell))}:
        unit = min(written)
        cells = each(lambda cell: cell.removesuffix(min(written)), cells)
    cells = _without_thousands_marks(each(first_of_list, cells), audit)
    times = read_numbers(cells, place, "Name the right column with --rt-column, or `none`.")
    if (times <= 0).any():
        audit.assume("A reaction time of 0 or less is taken for none.")
        times[times <= 0] = np.nan
    if np.isnan(times).all():
        return times
    median = np.nanmedian(times)
    if unit is None and 20 <= median < 100:
        raise InputError(
            f"{place(0)} and below: with a median of {median:g}, the reaction times could be "
            "in ms or in s. Say which with --rt-unit."
        )
    unit = unit or ("s" if median < 20 else "ms")
    audit.assume(f"Reaction times are in {unit}.")
    # Rounded, or 0.42 s could fall into the bin below that of 420 ms.
    return np.round(times * _MS_PER[unit], 6)


def _read(cells: Texts, parse: Callable[[str], float | None], place: Place, advice: str) -> Numbers:
    values = each(parse, cells)
    if bad := [index for index, value in enumerate(values) if value is None]:
        found = listing(dict.fromkeys(cell[:40] for cell in cells[bad]))
        raise InputError(f"{place(bad[0])}: can't read {found}. {advice}")
    return np.asarray(values, dtype=float)


def _number(cell: str) -> float | None:
    if is_missing(cell):
        return math.nan
    text = unicodedata.normalize("NFKC", cell).replace("\N{MINUS SIGN}", "-")
    text = _SPACED_THOUSANDS.sub("", text)
    if "," in text and "." in text:
        thousands_mark = min(",.", key=text.rindex)
        text = text.replace(thousands_mark, "")
    try:
        value = float(text.removesuffix("%").replace(",", "."))
    except ValueError:
        return None
    if not math.isfinite(value) or "_" in text:
        return None
    return value / 100 if text.endswith("%") else value


def _without_thousands_marks(cells: Texts, audit: TrialAudit) -> Texts:
    """`1,234` among 432 and 517 is 1234; among 0,432 and 0,517 it is left a decimal."""
    distinct = set(cells)
    for mark, grouped in _GROUPED.items():
        marked = {cell for cell in distinct if mark in cell and not is_missing(cell)}
        if not marked or not all(grouped.fullmatch(cell) for cell in marked):
            continue
        others = [value for cell in distinct - marked if (value := _number(cell) or 0) > 0]
        if others and np.median(others) >= 100 and all(cell.index(mark) < 3 for cell in marked):
            audit.assume(f"In reaction times, {mark!r} separates thousands.")
            return np.array([cell.replace(mark, "") for cell in cells], object)
    return cells
