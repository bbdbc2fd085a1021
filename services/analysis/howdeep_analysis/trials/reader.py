"""Trial files as people have them -> one tidy table and an account of how it was made."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache, partial
from pathlib import Path

import numpy as np
import pandas as pd

from howdeep_analysis.trials.audit import TrialAudit
from howdeep_analysis.trials.checks import check_participants, check_practice
from howdeep_analysis.trials.classes import label_images
from howdeep_analysis.trials.exclusions import drop_copies, drop_displays, exclude
from howdeep_analysis.trials.files import trial_sheets
from howdeep_analysis.trials.images import drop_unmatched, is_file_name, match_images
from howdeep_analysis.trials.outcomes import named_answers, read_outcomes
from howdeep_analysis.trials.rows import SheetReader
from howdeep_proto.arrays import Doubles
from howdeep_proto.errors import InputError, listing
from howdeep_proto.images.folders import ImageFile, TrialFiles, trial_files
from howdeep_proto.images.names import ImageNames
from howdeep_proto.options.trials import TrialOptions
from howdeep_proto.task import Task

_COLUMNS = ["participant", "image", "label", "target", "correct", "timeout", "rt_ms", "condition"]


@dataclass(frozen=True)
class Trials:
    table: pd.DataFrame
    """A row per trial, timeouts included; no rows if the file was a table of scores.

    participant, image, label, condition: text, "" if there are no labels or conditions.
        Among trials with a condition, those without have "(none)"
    target, timeout: bool
    correct: 1, 0, or for a timeout what `--timeouts` says: NaN (left out), 0 or 0.5
    rt_ms: NaN where there is none, and for timeouts
    measure: only for a --measure column; NaN likewise. If the files say nothing of right and
        wrong, `correct` is NaN throughout
    choice: only where the task is to name the class: a position in `Task.answers`, or `NO_ANSWER`
    """
    images: pd.DataFrame
    """A row per image that has a human score, sorted by name.

    image, label, target: as above
    human_score: mean of `correct`, or the score that the file gave
    n_trials: how many trials that is the mean of; 0 for a table of scores
    rt_ms: mean RT of the correct responses, or NaN
    measure: its mean, or NaN
    group: text, and only with `--group-column`; the images with an empty cell share ""
    """
    task: Task | None
    """Its classes are spelt as in `label`. Never None if images were given."""
    audit: TrialAudit
    is_go_no_go: bool = False  # Then the RT limits remove RTs, not trials.

    @property
    def scored(self) -> pd.DataFrame:
        """The trials that count: `correct` is never NaN, and every image is in `images`."""
        return self.table[self.table["correct"].notna()]


def read_trials(
    source: Path | TrialFiles, options: TrialOptions, images: Sequence[ImageFile] | None = None
) -> Trials:
    """Reads a file, or every trial file under a folder.

    With `images`, each `image` is the name of one of them and has a label, and every answer is
    right for some. Images that nobody saw are counted in the audit and appear nowhere else.
    """
    audit = TrialAudit()
    files = trial_files(source) if isinstance(source, Path) else source
    known = None if images is None else ImageNames(image.name for image in images)
    rows = match_images(_gather(files, known, options, audit), known, audit)
    if is_scores := rows["has_score"].all():
        rows = audit.without(rows, rows["score"].isna(), "no score", "no_score")
    else:
        rows = drop_displays(drop_copies(rows, audit), images is not None, audit)
        check_participants(rows, options)
        _note_participants(rows, audit)
        if images is None and rows["participant"].nunique() > 1 and rows["image"].is_unique:
            audit.assume(
                "No image name occurs twice. If the names hold a prefix that changes with the "
                "trial, there are fewer images than names; --images finds them."
            )
    if images is not None:
        rows = drop_unmatched(rows, images, options, audit)
    rows["label"], task = label_images(rows, images is not None, options, audit)
    rows["target"] = rows["label"].isin(task.targets if task else ())

    is_go_no_go = False
    if is_scores:
        table = rows[:0].assign(timeout=False, rt_ms=np.nan)[_COLUMNS]
        per_image = _given_scores(rows, audit)
    else:
        if rows["is_only_measured"].all():
            audit.assume("No column says what was answered, so there is no accuracy.")
            rows = rows.assign(timeout=False, rt_ms=rows["rt"].where(rows["rt"] > 0))
        else:
            rows, is_go_no_go = read_outcomes(rows, task, options, audit)
        rows = exclude(rows, is_go_no_go, options, audit)
        if rows["timeout"].all():
            raise InputError("No trial has a response. Check --response-column and --rt-column.")
        table = rows[_COLUMNS].reset_index(drop=True)
        if options.measure_column:
            table["measure"] = _measured(rows, options.measure_column, audit)
        if task and task.named:
            table["choice"] = named_answers(rows, task, options)
        per_image = _mean_scores(table)
    if options.group_column not in (None, "none"):
        per_image["group"] = per_image["image"].map(_group_of_each_image(rows))
    audit.rows_kept = len(rows)
    if images is not None:
        if task and (absent := sorted(set(task.named) - set(per_image["label"]))):
            raise InputError(
                f"No image of {listing(absent)} has a score. Check the timeouts and the exclusions."
            )
        if task and task.targets and per_image["target"].nunique() < 2:
            raise InputError("Only one class has scores. Check the timeouts and the exclusions.")
        unseen = sorted({image.name for image in images} - set(per_image["image"]))
        audit.assume(f"{len(unseen):,} images have no human score: {listing(unseen)}.", unseen)
        audit.exclude("images", len(unseen))
    return Trials(table, per_image, task, audit, is_go_no_go)


def _gather(
    files: TrialFiles, known: ImageNames | None, options: TrialOptions, audit: TrialAudit
) -> pd.DataFrame:
    """Every file's trials, or scores, in one frame."""
    marks, is_image = Counter[str](), cache(partial(is_file_name, known=known))
    readers = (SheetReader(sheet, options, audit) for sheet in trial_sheets(files, options, audit))
    parts = [part for reader in readers if (part := reader.trials(is_image, marks))]
    if not parts:
        raise InputError(f"No trials are left. {' '.join(audit.lines())}")
    rows = pd.DataFrame({name: np.concatenate([part[name] for part in parts]) for name in parts[0]})
    if rows["has_score"].nunique() > 1:
        scores = listing(rows["file"][rows["has_score"]].unique())
        raise InputError(f"{scores}: a table of scores among files of trials. Move it away.")
    for rule in options.drop:
        is_idle = all(step.reason != f"--drop {rule}" for step in audit.dropped)
        audit.assume(f"--drop {rule} matched no trial.", is_idle)
    check_practice(marks, len(rows))
    if (rows["condition"] != "").any():
        rows["condition"] = rows["condition"].replace("", "(none)")
    return rows.rename(columns={"image": "shown"})


def _note_participants(rows: pd.DataFrame, audit: TrialAudit) -> None:
    files = rows.groupby("participant")["file"].nunique()
    spread = files.index[files > 1]
    audit.assume(f"Several files have the same participant: {listing(spread)}.", len(spread))
    alike = files.index[files.index.str.casefold().str.lstrip("0").duplicated(keep=False)]
    audit.assume(f"Ids that look alike are different participants: {listing(alike)}.", len(alike))


def _measured(rows: pd.DataFrame, name: str, audit: TrialAudit) -> Doubles:
    values = rows["measure"].mask(rows["timeout"])
    # The range shows up a code such as -1 or 999 for no answer.
    extent = f"from {values.min():g} to {values.max():g}"
    audit.assume(f"{values.count():,} trials have a {name!r}, {extent}.", values.count())
    return values.to_numpy(float)


def _mean_scores(table: pd.DataFrame) -> pd.DataFrame:
    scored = table[table.filter(["correct", "measure"]).notna().any(axis=1)]
    scored = scored.assign(rt_ms=scored["rt_ms"].where(scored["correct"] == 1))
    means = {name: (name, "mean") for name in ("rt_ms", "measure") if name in table}
    return scored.groupby(["image", "label", "target"], as_index=False).agg(
        human_score=("correct", "mean"), n_trials=("correct", "size"), **means
    )


def _given_scores(rows: pd.DataFrame, audit: TrialAudit) -> pd.DataFrame:
    if (again := rows["image"].duplicated()).any():
        raise InputError(
            f"{listing(rows['image'][again].unique())}: more than one score. If each row is a "
            "trial, name the column with --correct-column; else choose rows with --keep."
        )
    audit.assume("Each row gives an image's human score; higher means easier for people.")
    scores = rows[["image", "label", "target"]].assign(human_score=rows["score"])
    return scores.assign(n_trials=0, rt_ms=np.nan).sort_values("image", ignore_index=True)


def _group_of_each_image(rows: pd.DataFrame) -> "pd.Series[str]":
    groups = rows.drop_duplicates(["image", "group"]).set_index("image")["group"]
    if len(mixed := groups.index[groups.index.duplicated()].unique()):
        raise InputError(
            f"{listing(mixed)}: more than one group, the first {listing(groups[mixed[:1]])}. "
            "--group-column must name a column that is the same on all rows of an image."
        )
    return groups
