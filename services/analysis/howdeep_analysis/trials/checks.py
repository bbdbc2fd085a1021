"""Checks that know no software. Each stop says what was seen and names a flag that settles it."""

import re
from collections import Counter
from shlex import quote

import numpy as np
import pandas as pd

from howdeep_analysis.trials.cells import is_filled, truth
from howdeep_analysis.trials.screens import Found, Screens
from howdeep_analysis.trials.sheet import Mask, Sheet, each
from howdeep_proto.arrays import Indices
from howdeep_proto.errors import InputError, listing
from howdeep_proto.options.trials import TrialOptions

_PRACTICE = re.compile(r"(?i)practi[cs]e(?!d)|(?<![a-z])prac(?!ti)|training|warm.?up|^is.?train$")
_TRAIN = re.compile(r"(?i)(?<![a-z])train(?![a-z])")
_NEAR_MAXIMUM = 0.99  # A deadline is logged to within a frame or so.
_PILE = 3
_TOO_MANY_WRONG, _TOO_MANY_RIGHT = 8, 50


def stop_at(rows: pd.DataFrame, odd: "Mask | pd.Series[bool]", what: str, advice: str) -> None:
    """Stops if any of the trials is odd."""
    if odd.any():
        first = rows[odd].iloc[0]
        where = f"{first['file']!r}, row {first['row']}"
        raise InputError(f"{odd.sum():,} trials {what}, the first in {where}. {advice}")


def check_screens(
    sheet: Sheet, seen: Screens, found: Found, stays: Mask, wanted: Mask, options: TrialOptions
) -> None:
    """Rows that may have been put into trials wrongly. `stays` is per trial, `wanted` per row."""

    def stop(rows: Mask, message: str) -> None:
        if rows.any():
            raise InputError(f"{sheet.place(rows.argmax())} (of {rows.sum():,} in all) {message}")

    every_row, outcome = np.arange(len(sheet)), found.outcome_row
    if options.consecutive_rows == "error":
        answers = set(seen.response[seen.right & seen.responded]) or set(seen.response)
        is_answer = (seen.responded & each(answers.__contains__, seen.response, bool))[outcome]
        # Of two trials in a row with one image, one has no answer and the other has, or is gone.
        idle = stays & ~is_answer
        pairs = seen.again & (idle != np.roll(idle, 1))
        events = set(seen.response[outcome[idle & (pairs | np.roll(pairs, -1))]]) - {""}
        codes = f" --no-response={quote(','.join(sorted(events)))}" if events else ""
        stop(
            np.isin(every_row, outcome[pairs]),
            "has the image of the row before, and only one of the two has an answer. If they are "
            f"one trial, use --consecutive-rows one-trial{codes}; else --consecutive-rows trials.",
        )
    late = np.isin(every_row, found.late_row[stays])
    stop(
        late & (options.late_responses == "error"),
        "holds a response that came after the screen that waited for it. Use --late-responses "
        "count, which leaves out their RTs, or --late-responses ignore.",
    )
    second_attempt = (seen.image != "") & (seen.kind == seen.kind[outcome][seen.trial])
    unused = ~np.isin(every_row, outcome) & ~late & ~second_attempt
    wanted = wanted & np.append(stays, True)[seen.trial] & (options.unmatched == "error")
    stop(
        unused & wanted & seen.responded & seen.judged,
        "holds a judged response, but no image of its own. If these are no trials, use "
        "--unmatched drop; else name the column of their images with --image-column.",
    )


def check_unread_columns(sheet: Sheet, rows: Indices, seen: Screens) -> None:
    """With no response or RT found, a column with gaps at some errors may show timeouts."""
    wrong = (seen.judged & ~seen.right)[rows]
    for name, cells in zip(sheet.header, sheet.cells[rows].T, strict=True):
        gaps = ~each(is_filled, cells, bool) & seen.judged[rows]
        if 0 < gaps.sum() < wrong.sum() and wrong[gaps].all():
            raise InputError(
                f"In {sheet.file!r}, {name!r} is empty only in some wrong trials, as for timeouts. "
                "Name it with --response-column or --rt-column; else use --rt-column none."
            )


def practice_marks(sheet: Sheet, found: Found) -> Counter[str]:
    """Ways to drop what looks like practice -> how many of the trials each drops."""
    marks = Counter[str]()
    if _PRACTICE.search(sheet.file):
        marks["name only the other files"] = len(found.image_row)
    for name, cells in zip(sheet.header, sheet.cells.T, strict=True):
        values = {*cells[found.image_row], *cells[found.outcome_row]}
        text = "\n".join(sorted(cell for cell in values if "<" not in cell))  # HTML only talks.
        # A train is also a vehicle, so that word counts only beside "test".
        if word := _PRACTICE.search(text) or ("test" in text.lower() and _TRAIN.search(text)):
            marked, rule = set(filter(word.re.search, values)), f"*{word[0].lower()}*"
        elif _PRACTICE.search(name) and not name.endswith((".started", ".stopped")):
            # The column marks a row by being true there or, as a loop's counter, by being filled.
            is_flag = all(map(is_filled, values))
            marked = {c for c in values if (truth(c.strip()) == 1 if is_flag else is_filled(c))}
            rule = ",".join(sorted(marked))
        else:
            continue
        rows = each(marked.__contains__, cells, bool)
        count = (rows[found.image_row] | rows[found.outcome_row]).sum()
        marks[f"use --drop {quote(f'{name}={rule}')}"] += int(count)
    return marks


def check_practice(marks: Counter[str], trials: int) -> None:
    for advice, count in marks.most_common():
        if 0 < count < trials:  # What marks every trial is the study's name or the like.
            raise InputError(
                f"{count:,} trials seem to be marked as practice or training. If they are, "
                f"{advice}; if not, use --practice known."
            )


def check_participants(rows: pd.DataFrame, options: TrialOptions) -> None:
    """Many people who would be taken for one, and one who would count twice."""
    people, showing = rows["participant"].nunique(), ["participant", "shown", "condition"]
    is_guess = rows["id_is_file"] & ~rows["is_one_run"]
    if people == 1 and is_guess.all() and rows.duplicated("shown").mean() >= 0.5:
        raise InputError(
            f"{rows['file'].iloc[0]!r} has no participant column, but its images recur. Name the "
            "column with --participant-column, or use --participant-from file for one person."
        )
    again = rows.duplicated(showing) & ~rows.duplicated([*showing, "file"])
    if options.repeats == "auto" and len(few := set(rows["participant"][again])) < people / 4:
        what = f"of only {listing(sorted(few))} repeat an image from another file"
        stop_at(rows, again, what, "Use --repeats first, or --repeats keep to count both.")


def check_disguised_timeouts(
    rows: pd.DataFrame, silent: Mask, meaningful: set[str], options: TrialOptions
) -> None:
    """A code for no response that would pass for a key, or a deadline that would pass for an RT."""
    without_timeouts = ~rows["file"].isin(rows["file"][silent])[~silent]
    marks_timeouts = rows["file"].isin(rows["file"][rows["timeout"] == 1])[~silent]
    rows = rows[~silent]
    right, rt = rows["correct"] == 1, rows["rt"]
    slowest = (rt >= _NEAR_MAXIMUM * rt.max()) & (rt > rt.median())
    slowest &= ~marks_timeouts  # Such a file has said that these were in time.
    if right.any() and options.no_response != ("none",):
        facts = pd.DataFrame({"right": right, "slowest": slowest, "untimed": rt.isna()})
        by_code = facts[rows["has_response"]].groupby(rows["response"])
        shares, piled = by_code.mean(), by_code.size() >= _PILE
        never_right = (shares["right"] == 0) & ~shares.index.isin(meaningful)
        never_timed = (shares["untimed"] == 1) & (piled | (rt.count() > 0))
        suspect = never_right & ((shares["slowest"] > 0) | never_timed)
        codes = shares.index[suspect | (piled & (shares["slowest"] == 1))]
        what = f"have the response {listing(codes)}, whose RT is missing or the longest"
        advice = f"If that is a timeout, use --no-response={quote(','.join(codes))}; else "
        stop_at(rows, rows["response"].isin(codes), what, advice + "--no-response none.")
    # A file that shows no timeouts may have logged the deadline for them.
    slowest &= without_timeouts & ~rows["has_response"]
    slowest &= rt > rt[right].fillna(0).max() if right.any() else rt == rt.max()
    if slowest.sum() >= _PILE and not options.deadline_ms:
        advice = f"If they had no response, use --deadline-ms {int(rt[slowest].min())}; else "
        stop_at(rows, slowest, "share the longest RT", advice + "give that flag a longer time.")


def check_outcomes_vary(marked: "pd.Series[float]", options: TrialOptions) -> None:
    """Programs write a `correct` column even where nothing was scored."""
    right, wrong = (marked == 1).sum(), (marked == 0).sum()
    is_all_right = not wrong and right >= _TOO_MANY_RIGHT and not options.correct_column
    if is_all_right or (not right and wrong >= _TOO_MANY_WRONG):
        confirm = "; if it was, confirm the column with --correct-column NAME" if right else ""
        raise InputError(
            f"Every response is marked {'right' if right else 'wrong'}, as if nothing was scored. "
            f"Use --correct-column none --responses KEY=CLASS,... to judge by class{confirm}."
        )
