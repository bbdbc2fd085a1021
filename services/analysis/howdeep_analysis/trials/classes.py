"""Each image's class, and what the task was."""

import numpy as np
import pandas as pd

from howdeep_analysis.trials.audit import TrialAudit
from howdeep_analysis.trials.sheet import each
from howdeep_proto.errors import InputError, listing
from howdeep_proto.options.trials import TrialOptions
from howdeep_proto.task import Task, target_names


def label_images(
    rows: pd.DataFrame, matched: bool, options: TrialOptions, audit: TrialAudit
) -> tuple["pd.Series[str]", Task | None]:
    """Each row's label, and the task. Without `matched` images, neither may be known."""
    written = _one_label_each(rows)
    folders, is_written = rows["folder"], (written != "").any()
    if matched:
        folders = rows["image"].str.replace("/.*|^[^/]*$", "", regex=True)
    wanted = target_names(options.target)

    def is_target(labels: "pd.Series[str]") -> "pd.Series[bool]":
        return pd.Series(each(lambda label: label.casefold() in wanted, labels, bool), rows.index)

    # The folder in a trial file's own path is weaker evidence than its label column.
    folders_may_decide = not options.label_column and (matched or not is_written)
    if folders_may_decide and is_target(folders).any():
        labels, source = folders, "the images' folders"
        differ = (written != "") & (is_target(written) != is_target(folders))
        _stop_if_any(rows, differ & bool(is_target(written).any()))
    elif is_written:
        labels, source = written, "the label column"
    elif matched and folders.nunique() > 1:
        labels, source = folders, "the images' folders"
    elif matched or options.target:
        raise InputError(
            "The images' classes are not known. Put the images in one sub-folder per class, "
            "or name the column that holds them with --label-column."
        )
    else:
        return written, None

    if (labels == "").any():
        raise InputError(
            f"{listing(rows['image'][labels == ''].unique())}: no class in {source}. "
            "Give one, or leave those rows out with --drop."
        )
    is_one_sided = not options.target and is_target(labels).nunique() == 1
    if not matched and is_one_sided and not _responses_name(labels, rows, options):
        return labels, None
    task = (Task.two_sided if options.two_way else Task.of)(labels.unique(), options.target)
    if task.targets:
        audit.assume(f"Classes come from {source}. The target is {listing(task.targets, 20)}.")
        return labels, task
    if matched and folders_may_decide:
        is_a_class = folders.str.casefold().isin(labels.str.casefold().unique())
        _stop_if_any(rows, is_a_class & (folders.str.casefold() != labels.str.casefold()))
    audit.assume(
        f"Classes come from {source}. With no --target, the task is to name one of the "
        f"{len(task.classes):,} classes."
    )
    return pd.Series(np.take(task.classes, task.right_answers(labels)), rows.index, str), task


def _responses_name(labels: "pd.Series[str]", rows: pd.DataFrame, options: TrialOptions) -> bool:
    """Whether they show a label column to hold the classes of a task, and not something else."""
    names = {label.casefold() for label in labels.unique()}
    words = set(filter(is_word, names)) & set(rows["response"].unique())
    return len(names) > 1 and (len(words) > 2 or bool(options.responses))


def is_word(name: str) -> bool:
    """A digit may be a class's code or just a button, so only --responses can tie the two."""
    return bool(name.strip("-0123456789"))


def _stop_if_any(rows: pd.DataFrame, differ: "pd.Series[bool]") -> None:
    if differ.any():
        raise InputError(
            f"The label column and the folder disagree on the class of "
            f"{listing(rows['image'][differ].unique())}. Mend one, or choose the column "
            "with --label-column NAME or the folders with --label-column none."
        )


def _one_label_each(rows: pd.DataFrame) -> "pd.Series[str]":
    """The label column with gaps filled from the image's other rows, in one letter case."""
    given = rows.loc[rows["label"] != "", ["image", "label"]].drop_duplicates()
    spelling = {label.casefold(): label for label in sorted(set(given["label"]))}
    given["label"] = [spelling[label.casefold()] for label in given["label"]]
    given = given.drop_duplicates()
    if (twice := given["image"].duplicated()).any():
        raise InputError(
            f"{listing(given['image'][twice].unique())}: more than one class in the label "
            "column. Name the right column with --label-column, or `none`. Images that only "
            "share a name can be told apart if the image folder is given."
        )
    label_of = dict(zip(given["image"], given["label"], strict=True))
    return pd.Series(each(lambda name: label_of.get(name, ""), rows["image"]), rows.index, str)
