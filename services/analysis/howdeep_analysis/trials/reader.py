"""Trial files as people have them -> one tidy table and an account of how it was made."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from howdeep_analysis.trials.audit import TrialAudit
from howdeep_analysis.trials.cells import is_missing
from howdeep_analysis.trials.classes import label_images
from howdeep_analysis.trials.exclusions import (
    check_participants,
    drop_copies,
    drop_displays,
    exclude,
    without,
)
from howdeep_analysis.trials.files import trial_sheets
from howdeep_analysis.trials.images import drop_unmatched, match_images
from howdeep_analysis.trials.outcomes import read_outcomes
from howdeep_analysis.trials.rows import trial_rows
from howdeep_analysis.trials.sheet import each
from howdeep_proto.errors import InputError, listing
from howdeep_proto.images.folders import ImageFile, TrialFiles, trial_files
from howdeep_proto.options.trials import TrialOptions
from howdeep_proto.task import Task

_COLUMNS = ["participant", "image", "label", "target", "correct", "timeout", "rt_ms", "condition"]
_TIMEOUT_SCORES = {
    "drop": (np.nan, "are left out of the scores"),
    "wrong": (0.0, "count as wrong"),
    "half": (0.5, "count as half right"),
}
# What stands in for a column that a file lacks.
_ABSENT: dict[str, Any] = {
    **dict.fromkeys(["file", "participant", "image", "label", "condition"], ""),
    **dict.fromkeys(["response", "answer", "plugin", "group"], ""),
    **dict.fromkeys(["correct", "timeout", "rt", "score"], np.nan),
    "row": 0,
    "id_is_file_name": False,
    "is_one_run": False,
}


@dataclass(frozen=True)
class Trials:
    table: pd.DataFrame
    """A row per trial, timeouts included; no rows if the file was a table of scores.

    participant, image, label, condition: text, "" where there is no label or condition
    target, timeout: bool
    correct: 1, 0, or for a timeout what `--timeouts` says: NaN (left out), 0 or 0.5
    rt_ms: NaN where there is none, and for timeouts
    """
    images: pd.DataFrame
    """A row per image that has a human score, sorted by name.

    image, label, target: as above
    human_score: mean of `correct`, or the score that the file gave
    n_trials: how many trials that is the mean of; 0 for a table of scores
    rt_ms: mean RT of the correct responses, or NaN
    group: text, and only with `--group-column`; the images with an empty cell share ""
    """
    task: Task | None
    """Its classes are spelt as in `label`. Never None if images were given."""
    audit: TrialAudit

    @property
    def scored(self) -> pd.DataFrame:
        """The trials that count: `correct` is never NaN, and every image is in `images`."""
        return self.table[self.table["correct"].notna()]


def read_trials(
    source: Path | TrialFiles, options: TrialOptions, images: Sequence[ImageFile] | None = None
) -> Trials:
    """Reads a file, or every trial file under a folder.

    With `images`, each `image` is the name of one of them and has a label, and both targets and
    distractors occur. Images that nobody saw are counted in the audit and appear nowhere else.
    """
    audit = TrialAudit()
    files = trial_files(source) if isinstance(source, Path) else source
    rows, is_scores = _gather(files, options, audit)
    rows["shown"] = rows["image"]
    rows["image"], rows["folder"] = match_images(rows, images)
    if is_scores:
        rows = without(rows, rows["score"].isna(), "no score", audit)
    else:
        rows = drop_displays(drop_copies(rows, audit), images is not None, audit)
        check_participants(rows, audit)
    if images is not None:
        rows = drop_unmatched(rows, images, options, audit)
    rows["label"], task = label_images(rows, images is not None, options, audit)
    rows["target"] = rows["label"].isin(task.targets if task else ())

    if is_scores:
        table = rows[:0].assign(timeout=False, rt_ms=np.nan)[_COLUMNS]
        per_image = _given_scores(rows, audit)
    else:
        rows = _score(rows, task, options, audit)
        table = rows[_COLUMNS].reset_index(drop=True)
        per_image = _mean_scores(table)
    if options.group_column not in (None, "none"):
        per_image["group"] = per_image["image"].map(_group_of_each_image(rows))
    audit.rows_kept = len(rows)
    if images is not None:
        _check_coverage(per_image, images, audit)
    return Trials(table, per_image, task, audit)


def _gather(
    files: TrialFiles, options: TrialOptions, audit: TrialAudit
) -> tuple[pd.DataFrame, bool]:
    """Every file's rows in one frame, and whether they are scores in place of trials."""
    parts = [trial_rows(sheet, options, audit) for sheet in trial_sheets(files, options, audit)]
    parts = [part for part in parts if part]
    if not parts:
        raise InputError(f"No trials are left. {' '.join(audit.lines())}")
    scores = [part["file"][0] for part in parts if "score" in part]
    if 0 < len(scores) < len(parts):
        raise InputError(
            f"{listing(scores)}: a table of scores among files of trials. Move it away."
        )
    for rule in options.drop:
        if not any(step.reason == f"--drop {rule}" for step in audit.dropped):
            audit.assume(f"--drop {rule} matched no row.")

    sizes = [len(part["row"]) for part in parts]
    columns = {}
    for name, absent in _ABSENT.items():
        filler = np.full(max(sizes), absent, object if absent == "" else None)
        pieces = (part.get(name, filler[:size]) for part, size in zip(parts, sizes, strict=True))
        columns[name] = np.concatenate(list(pieces))
    for name in ("response", "answer"):
        columns[name] = each(str.casefold, columns[name])
    # "none" is a likely name for a class or a condition.
    for name in ("label", "condition", "answer", "group"):
        columns[name] = each(lambda c: "" if is_missing(c) and c != "none" else c, columns[name])
    rows = pd.DataFrame(columns)
    # A column that is empty throughout says nothing about who responded.
    filled = {"response": not all(map(is_missing, set(columns["response"])))}
    filled["rt"] = bool(rows["rt"].notna().any())
    for name, is_filled in filled.items():
        rows[f"has_{name}"] = np.repeat([is_filled and name in part for part in parts], sizes)
    return rows, bool(scores)


def _score(
    rows: pd.DataFrame, task: Task | None, options: TrialOptions, audit: TrialAudit
) -> pd.DataFrame:
    correct, timeout = read_outcomes(rows, task, options, audit)
    score, wording = _TIMEOUT_SCORES[options.timeouts]
    rows = rows.assign(
        correct=np.where(timeout, score, correct), timeout=timeout, rt_ms=rows["rt"].mask(timeout)
    )
    rows = exclude(rows, options, audit)
    if rows["timeout"].all():
        raise InputError("No trial has a response. Check --response-column and --rt-column.")
    if timeouts := rows["timeout"].sum():
        audit.assume(f"{timeouts:,} timeouts {wording} (--timeouts).")
    return rows


def _mean_scores(table: pd.DataFrame) -> pd.DataFrame:
    scored = table[table["correct"].notna()]
    scored = scored.assign(rt_ms=scored["rt_ms"].where(scored["correct"] == 1))
    return scored.groupby(["image", "label", "target"], as_index=False).agg(
        human_score=("correct", "mean"), n_trials=("correct", "size"), rt_ms=("rt_ms", "mean")
    )


def _given_scores(rows: pd.DataFrame, audit: TrialAudit) -> pd.DataFrame:
    if (again := rows["image"].duplicated()).any():
        raise InputError(
            f"{listing(rows['image'][again].unique())}: more than one score. If each row is a "
            "trial, name the column with --correct-column; else choose rows with --keep."
        )
    audit.assume("Each row gives an image's human score; higher means easier for people.")
    scores = rows[["image", "label", "target"]].assign(
        human_score=rows["score"], n_trials=0, rt_ms=np.nan
    )
    return scores.sort_values("image", ignore_index=True)


def _group_of_each_image(rows: pd.DataFrame) -> "pd.Series[str]":
    groups = rows.drop_duplicates(["image", "group"]).set_index("image")["group"]
    if len(mixed := groups.index[groups.index.duplicated()].unique()):
        raise InputError(
            f"{listing(mixed)}: more than one group, the first {listing(groups[mixed[:1]])}. "
            "--group-column must name a column that is the same on all rows of an image."
        )
    return groups


def _check_coverage(scores: pd.DataFrame, images: Sequence[ImageFile], audit: TrialAudit) -> None:
    if scores["target"].nunique() < 2:
        raise InputError("Only one class has scores. Check the timeouts and the exclusions.")
    if unseen := sorted({image.name for image in images} - set(scores["image"])):
        audit.assume(f"{len(unseen):,} images have no human score: {listing(unseen)}.")
