"""Each image's class, and which classes are the targets."""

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
        if is_target(written).any() and differ.any():
            raise InputError(
                f"The label column and the folder disagree on the class of "
                f"{listing(rows['image'][differ].unique())}. Mend one, or choose the column "
                "with --label-column NAME or the folders with --label-column none."
            )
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
    if not matched and not options.target and is_target(labels).nunique() == 1:
        return labels, None
    task = Task.of(labels.unique(), options.target)
    audit.assume(f"Classes come from {source}. The target is {listing(task.targets, 20)}.")
    return labels, task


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
