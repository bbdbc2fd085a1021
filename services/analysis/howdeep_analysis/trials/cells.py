"""Truth values, numbers and reaction times as people and programs write them."""

import fnmatch
import math
import re
import unicodedata
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from howdeep_analysis.trials.audit import TrialAudit
from howdeep_analysis.trials.sheet import Numbers, Texts, each
from howdeep_proto.errors import InputError, listing
from howdeep_proto.options.trials import TrialOptions

_MISSING = frozenset(
    {"", "na", "n/a", "n.a.", "#n/a", "<na>", "nan", "null", "none", "undefined", "[]", "\\n"}
    | {".", "-", "--", "\N{EN DASH}", "\N{EM DASH}"}
    | {"timeout", "time out", "timed out", "too slow", "no response", "no_response", "noresponse"}
)
_TRUE = "true t yes y correct right hit cr wahr ja vrai oui verdadero waar"
_FALSE = "false f no n incorrect wrong error miss fa falsch nein faux non falso onwaar"
_TRUTHS = dict.fromkeys(_TRUE.split(), 1.0) | dict.fromkeys(_FALSE.split(), 0.0)
_ZERO_OR_ONE = re.compile(r"\+?([01])(?:[.,]0*)?(?:e\+?0+)?")
_SPACED_THOUSANDS = re.compile(r"(?<=\d)[\s'\u2019](?=\d{3}(?!\d))")
_FIRST_ITEM = re.compile(r"""\[\s*(?:"([^"]*)"|'([^']*)'|([^,]*))(?:,.*)?\]""")
_UNIT_IN_NAME = re.compile(r"(?:(ms)(?:ec)?|[\W_](s)(?:ec|econds)?)\W?$")
_MS_PER = {"ms": 1.0, "s": 1000.0}
_TRUTH_ADVICE = (
    "Expected 1 or 0, true or false, yes or no. Name the right column with --{}-column; "
    "one with the right key is an --answer-column, one with a mean per image a --score-column."
)
_NUMBER_ADVICE = "Expected a number. Name the right column with --{}-column, or `none`."

is_time = re.compile(r"[^-1-9]*[1-9]").match
"""Whether the cell holds a number above 0."""


class Column(NamedTuple):
    name: str
    cells: Texts
    place: Callable[[int], str]
    """Says where the cell with this index is."""


def is_filled(cell: str) -> bool:
    return cell.casefold() not in _MISSING


def one_of(values: str) -> Callable[[str], object]:
    """A test for `a,b*`: in any letter case, and `*` stands for any text."""
    globs = (re.sub(r"[\[?]", r"[\g<0>]", value.strip()) for value in values.split(","))
    return re.compile("|".join(map(fnmatch.translate, globs)), re.IGNORECASE).match


def truth(cell: str) -> float | None:
    """1, 0, NaN for a missing value, or None for anything else."""
    if digit := _ZERO_OR_ONE.fullmatch(cell.casefold()):
        return float(digit[1])
    return _TRUTHS.get(cell.casefold()) if is_filled(cell) else math.nan


def first_of_list(cell: str) -> str:
    """All keys of a trial may be stored, as in `['left', 'up']` and `[0.43,0.61]`."""
    return "".join(items.groups("")) if (items := _FIRST_ITEM.fullmatch(cell)) else cell


def read(
    role: str, column: Column, options: TrialOptions, unit: str | None, audit: TrialAudit
) -> Numbers | Texts:
    """Numbers for `correct`, `timeout`, `score`, `measure` and `rt`, whose `unit` is the
    dialect's. Else text.
    """
    if role in ("correct", "timeout"):
        return _parse(column, truth, _TRUTH_ADVICE.format(role))
    if role == "score":
        return numbers(column, _NUMBER_ADVICE.format(role))
    if role == "measure":
        return numbers(column, "--measure needs a number in each trial, or an empty cell.")
    if role == "rt":
        return _times(column, options.rt_unit, unit, audit)

    def tidy(cell: str) -> str:
        # "none" is a likely name for a class or a condition.
        if role not in ("participant", "response") and not is_filled(cell) and cell != "none":
            return ""
        # pandas and R write the id 7 as 7.0 once its column has a gap.
        cell = re.sub(r"^(-?\d+)\.0$", r"\1", cell)
        return cell.casefold() if role in ("response", "answer") else cell

    return np.asarray(each(tidy, column.cells))


def numbers(column: Column, advice: str) -> Numbers:
    return _parse(column, _number, advice)


def _times(column: Column, flag: str, unit: str | None, audit: TrialAudit) -> Numbers:
    """In ms. The unit is that of the cells, `--rt-unit`, the name, the dialect, or the size."""
    if in_name := _UNIT_IN_NAME.search(column.name.lower()):
        unit = "".join(in_name.groups(""))
    unit, cells = unit if flag == "auto" else flag, each(first_of_list, column.cells)
    if written := {match[1] for cell in set(cells) if (match := re.search(r"\d\s?(m?s)$", cell))}:
        unit = min(written)
        cells = each(lambda cell: cell.removesuffix(min(written)), cells)
    column = column._replace(cells=_without_thousands_marks(cells, audit))
    times = numbers(column, _NUMBER_ADVICE.format("rt"))
    if not (times > 0).any():
        return times
    median = np.median(times[times > 0])
    is_unclear = unit is None and 20 <= median < 100
    unit = unit or ("s" if median < 20 else "ms")
    if flag == "auto" and (is_unclear or not 10 <= median * _MS_PER[unit] <= 60_000):
        raise InputError(
            f"{column.place(0)} and below, column {column.name!r}: a median reaction time of "
            f"{median:g} may not be in {unit}. Give the unit with --rt-unit."
        )
    audit.assume(f"Reaction times are in {unit}.")
    # Rounded, or 0.42 s could fall into the bin below that of 420 ms.
    return np.round(times * _MS_PER[unit], 6)


def _parse(column: Column, parse: Callable[[str], float | None], advice: str) -> Numbers:
    name, cells, place = column
    if bad := [cell for cell in dict.fromkeys(cells) if parse(cell) is None]:
        where, found = place(list(cells).index(bad[0])), listing(cell[:40] for cell in bad)
        raise InputError(f"{where}, column {name!r}: can't read {found}. {advice}")
    return np.asarray(each(parse, cells, float))


def _number(cell: str) -> float | None:
    if not is_filled(cell):
        return math.nan
    text = unicodedata.normalize("NFKC", cell).replace("\N{MINUS SIGN}", "-")
    text = _SPACED_THOUSANDS.sub("", text)
    if "," in text and "." in text:
        thousands_mark = min(",.", key=text.rindex)
        text = text.replace(thousands_mark, "")
    try:
        value = float(text.removesuffix("%").replace(",", ".")) / (100 if "%" in text else 1)
    except ValueError:
        return None
    return value if math.isfinite(value) and "_" not in text else None


def _without_thousands_marks(cells: Texts, audit: TrialAudit) -> Texts:
    """`1,234` among 432 and 517 is 1234; among 0,432 and 0,517 it is left a decimal."""
    for mark in ".,":
        marked = {cell for cell in set(cells) if mark in cell and is_filled(cell)}
        if marked and all(re.fullmatch(rf"\+?[1-9]\d?([{mark}]\d{{3}})+", c) for c in marked):
            others = [value for cell in set(cells) - marked if (value := _number(cell) or 0) > 0]
            if others and np.median(others) >= 100:
                audit.assume(f"In reaction times, {mark!r} separates thousands.")
                return np.array([cell.replace(mark, "") for cell in cells], object)
    return cells
