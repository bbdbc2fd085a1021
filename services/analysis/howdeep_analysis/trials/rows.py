"""One sheet -> the rows that are trials, with a column per role."""

import fnmatch
import re
from pathlib import PurePosixPath
from typing import Any

import numpy as np

from howdeep_analysis.trials import cells
from howdeep_analysis.trials.audit import TrialAudit
from howdeep_analysis.trials.columns import (
    ROLES,
    check_named_columns,
    choose_column,
    find_column,
    plain,
    roles_in,
)
from howdeep_analysis.trials.images import names_an_image
from howdeep_analysis.trials.sheet import Mask, Sheet, Texts, clean, each
from howdeep_proto.errors import InputError, listing
from howdeep_proto.options.trials import TrialOptions

_PRACTICE_FLAGS = frozenset({"practice", "ispractice", "practicetrial", "ispracticetrial"})
_PHASE_COLUMNS = frozenset(
    {"phase", "block", "blocktype", "task", "trialtype", "testpart", "section", "condition"}
)
_PRACTICE = re.compile(r"practi[cs]e(?!d)", re.IGNORECASE)
_WHOLE_NUMBER = re.compile(r"-?\d+\.0")
_PRACTICE_LOOP = re.compile(r"prac[^.]*\.this(Trial)?N$", re.IGNORECASE)


def trial_rows(sheet: Sheet, options: TrialOptions, audit: TrialAudit) -> dict[str, Any]:
    """Role -> array, for the roles that the sheet has, plus `file` and `row`.

    `correct`, `timeout`, `rt` and `score` are numbers; the rest is text. Empty if no row is left.
    """
    check_named_columns(sheet, options)
    candidates = roles_in(sheet.header, options)

    def without(rows: Mask, reason: str) -> Sheet:
        audit.drop(reason, int(rows.sum()))
        return sheet.select(~rows) if rows.any() else sheet

    sheet = without(_repeats_header(sheet, candidates["image"][0]), "repeats of the header")
    shown = [each(names_an_image, sheet.column(index), bool) for index in candidates["image"]]
    sheet = without(~np.any(shown, axis=0), "no image (instructions, fixation, empty rows)")
    for rule in options.keep:
        sheet = without(~_matching(sheet, rule, "--keep", options), f"not --keep {rule}")
    for rule in options.drop:
        sheet = without(_matching(sheet, rule, "--drop", options), f"--drop {rule}")
    if options.practice == "drop":
        sheet = without(_practice(sheet), "practice (--practice keep)")
    if not len(sheet):
        return {}

    rows: dict[str, Any] = {"file": np.full(len(sheet), sheet.file, object), "row": sheet.numbers}
    names: dict[str, str] = {}
    for role in _wanted(candidates, options):
        component = names.get("correct", "").rpartition(".")[0]
        if (index := choose_column(sheet, role, candidates[role], component)) is not None:
            names[role] = sheet.header[index]
            rows[role] = _values(sheet, index, role, options, audit)
    audit.assume(f"Columns: {', '.join(f'{role} is {name!r}' for role, name in names.items())}.")
    if {"trial_type", "trial_index"} <= set(sheet.header):
        rows["plugin"] = sheet.column(sheet.header.index("trial_type"))
    if "score" not in rows:
        rows["participant"] = _participants(sheet, rows, options, audit)
    return rows


def _wanted(candidates: dict[str, list[int]], options: TrialOptions) -> list[str]:
    if "score" in candidates and (
        options.score_column or not {"correct", "response"} & candidates.keys()
    ):
        roles = ["image", "label", "score", "group"]
    else:
        roles = [role for role in ROLES if role != "score"]
    if options.participant_from not in (None, "column") and "participant" in roles:
        roles.remove("participant")
    return [role for role in roles if role in candidates]


def _values(sheet: Sheet, index: int, role: str, options: TrialOptions, audit: TrialAudit) -> Any:
    texts, name = sheet.column(index), sheet.header[index]

    def place(row: int) -> str:
        return f"{sheet.place(row)}, column {name!r}"

    if role in ("correct", "timeout"):
        return cells.read_truths(texts, place)
    if role == "score":
        return cells.read_numbers(texts, place, "Name the right column with --score-column.")
    if role == "rt":
        if options.rt_unit != "auto":
            return cells.read_times(texts, place, options.rt_unit, audit)
        times = cells.read_times(texts, place, _unit_by_name(sheet, name), audit)
        known = times[~np.isnan(times)]
        if known.size and not 10 <= np.median(known) <= 60_000:
            raise InputError(
                f"{sheet.file!r}, column {name!r}: a median reaction time of "
                f"{np.median(known):g} ms is unlikely. Give the unit with --rt-unit."
            )
        return times
    if role == "response":
        texts = each(cells.first_of_list, texts)
    # pandas and R write the id 7 as 7.0 once its column has a gap.
    return each(lambda cell: cell[:-2] if _WHOLE_NUMBER.fullmatch(cell) else cell, texts)


def _unit_by_name(sheet: Sheet, name: str) -> str | None:
    if plain(name).endswith(("ms", "msec")) or "time_elapsed" in sheet.header:
        return "ms"
    in_seconds = re.search(r"[\W_](s|sec|seconds)\W?$", name, re.IGNORECASE)
    return (
        "s" if in_seconds or (name.endswith(".rt") and "psychopyVersion" in sheet.header) else None
    )


def _repeats_header(sheet: Sheet, image: int) -> Mask:
    """Files that were joined end to end."""
    repeats: Mask = sheet.column(image) == sheet.header[image]
    for row in np.flatnonzero(repeats).tolist():
        if [clean(cell).strip('"') for cell in sheet.cells[row]] != sheet.header:
            raise InputError(
                f"{sheet.place(row)} starts a table with other columns. Save it as its own file."
            )
    return repeats


def _matching(sheet: Sheet, rule: str, flag: str, options: TrialOptions) -> Mask:
    name, _, values = (part.strip() for part in rule.partition("="))
    candidates = roles_in(sheet.header, options)
    if name in sheet.header or name not in (*candidates, "participant"):
        column = sheet.column(find_column(sheet, name, flag))
    elif name in candidates:
        column = sheet.column(choose_column(sheet, name, candidates[name]) or candidates[name][0])
    else:
        column = np.full(len(sheet), _id_from_name(sheet.file, options), object)
    globs = (re.sub(r"[\[?]", r"[\g<0>]", value.strip()) for value in values.split(","))
    pattern = re.compile("|".join(map(fnmatch.translate, globs)), re.IGNORECASE)
    matches: Mask = each(pattern.match, column, bool)
    return matches


def _practice(sheet: Sheet) -> Mask:
    practice = np.zeros(len(sheet), bool)
    for index, name in enumerate(sheet.header):
        if plain(name) in _PRACTICE_FLAGS:
            practice |= each(lambda cell: cells.truth(cell) == 1, sheet.column(index), bool)
        elif _PRACTICE_LOOP.search(name):
            practice |= ~each(cells.is_missing, sheet.column(index), bool)
        elif plain(name) in _PHASE_COLUMNS:
            practice |= each(_PRACTICE.match, sheet.column(index), bool)
    return practice


def _participants(
    sheet: Sheet, rows: dict[str, Any], options: TrialOptions, audit: TrialAudit
) -> Texts:
    ids: Texts = rows.get("participant", np.full(len(sheet), "", object))
    named = set(ids) - {""}
    if not named:
        if options.participant_from == "column":
            raise InputError(
                f"{sheet.file!r} has no participant ids. Name them with --participant-column."
            )
        source = {"prefix": "start of its name", "folder": "folder"}
        audit.assume(
            "A file's participant is given by its "
            f"{source.get(options.participant_from or '', 'name')} (--participant-from)."
        )
        rows["id_is_file_name"] = np.full(len(sheet), options.participant_from is None)
        # jsPsych numbers the screens of a run, so numbers that never recur mean one person.
        if "trial_index" in sheet.header:
            screens = sheet.column(sheet.header.index("trial_index"))
            rows["is_one_run"] = np.full(len(sheet), len(set(screens)) == len(screens))
        return np.full(len(sheet), _id_from_name(sheet.file, options), object)
    if len(named) > 1 and "" in ids:
        raise InputError(
            f"{sheet.place(list(ids).index(''))} has no participant, and the file holds several "
            f"({listing(sorted(named), 3)}). Fill in the id, or use --drop participant=."
        )
    return ids if len(named) > 1 else np.full(len(sheet), named.pop(), object)


def _id_from_name(file: str, options: TrialOptions) -> str:
    path = PurePosixPath(file)
    if options.participant_from == "folder":
        if len(path.parts) == 1:
            raise InputError(f"--participant-from folder: {file!r} lies in no sub-folder.")
        return path.parts[0]
    is_bids = options.participant_from is None and path.name.startswith("sub-")
    if is_bids or options.participant_from == "prefix":
        return path.stem.partition("_")[0]
    return str(path.with_suffix(""))
