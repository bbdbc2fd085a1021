"""Joins trials, stimuli and training images by name and class, and records what they were."""

import hashlib
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass

import pandas as pd

from howdeep_analysis.covariates import read_covariates
from howdeep_analysis.results import ImageSet
from howdeep_analysis.scoring.split import LabelledImages
from howdeep_analysis.trials.audit import TrialAudit
from howdeep_analysis.trials.reader import Trials, read_trials
from howdeep_proto.errors import InputError, listing
from howdeep_proto.images.folders import ImageFile, TrialFiles, folder_labels
from howdeep_proto.images.names import ImageNames
from howdeep_proto.options.analysis import AnalysisOptions, is_table
from howdeep_proto.progress import Notify
from howdeep_proto.task import TARGET, Task


@dataclass(frozen=True)
class Inputs:
    trials: Trials
    images: pd.DataFrame
    """In the order of `stimuli`."""
    covariates: pd.DataFrame
    """By image. It has no columns without a table of them."""
    stimuli: LabelledImages
    training: LabelledImages | None
    stimulus_set: ImageSet
    training_set: ImageSet | None
    audit: list[str]

    @property
    def people(self) -> pd.DataFrame:
        """The trials, or if there are none, `image` and `score`."""
        scores = self.images[["image"]].assign(score=self.images["human_score"])
        return self.trials.table if len(self.trials.table) else scores


def read_inputs(
    images: Sequence[ImageFile],
    training: Sequence[ImageFile] | None,
    source: TrialFiles,
    options: AnalysisOptions,
    notify: Notify,
) -> Inputs:
    trials = read_trials(source, options, images)
    covariates = _read_covariates(images, source, options, trials.audit)
    for line in trials.audit.lines():
        notify(line)
    by_name = {image.name: image for image in images}
    seen = [by_name[name] for name in trials.images["image"]]
    table = trials.images.assign(sha256=[image.sha256 for image in seen])
    first = ["image", "label", "human_score", "n_trials"]
    task, labels = trials.task, table["label"].tolist()
    assert task, "Images were given, so their classes are known."
    sources = table["group"].tolist() if "group" in table else None
    stimuli = LabelledImages(seen, task.right_answers(labels), sources, task.named)
    stimulus_set = _image_set(stimuli, labels, task)
    classes = [f"Stimuli: {stimulus_set}."]
    labelled = training_set = None
    if training is not None:
        _check_training_classes(folder_labels(training), task)
        if task.named:
            training = _of_the_classes(training, task, classes)
        labels = folder_labels(training)
        labelled = LabelledImages(training, task.right_answers(labels))
        training_set = _image_set(labelled, labels, task)
        classes.append(f"Training images: {training_set}.")
    for line in classes:
        notify(line)
    return Inputs(
        trials=trials,
        images=table[first + [name for name in table if name not in first]],
        covariates=covariates,
        stimuli=stimuli,
        training=labelled,
        stimulus_set=stimulus_set,
        training_set=training_set,
        audit=trials.audit.lines() + classes,
    )


def _read_covariates(
    images: Sequence[ImageFile], source: TrialFiles, options: AnalysisOptions, audit: TrialAudit
) -> pd.DataFrame:
    tables = []
    for file in filter(is_table, options.control_for):
        if file not in source.covariates:
            raise InputError(f"--control-for: the table {file!r} was not sent. Add it to the job.")
        known = ImageNames(image.name for image in images)
        tables.append(read_covariates(source.covariates[file], file, known, audit))
    covariates = pd.concat(tables, axis=1) if tables else pd.DataFrame()
    if len(again := covariates.columns[covariates.columns.duplicated()]):
        raise InputError(f"--control-for: two tables have the column {listing(again)}. Rename one.")
    return covariates


def _check_training_classes(labels: list[str], task: Task) -> None:
    classes = sorted(set(labels))
    known = {name.casefold() for name in classes}
    if absent := [name for name in task.named if name.casefold() not in known]:
        raise InputError(
            f"The training folder has no sub-folder for the class {listing(absent)}, only "
            f"{listing(classes)}. Add or rename one."
        )
    # Under another spelling, a target class would pass for a distractor.
    if absent := [name for name in task.targets if name.casefold() not in known]:
        raise InputError(
            f"The training folder has no sub-folder for the target class {listing(absent)}, only "
            f"{listing(classes)}. Add or rename one."
        )
    if task.targets and (task.right_answers(classes) == TARGET).all():
        raise InputError(
            f"The training folder holds only targets ({listing(classes)}). Add a sub-folder of "
            "distractors."
        )


def _of_the_classes(training: Sequence[ImageFile], task: Task, audit: list[str]) -> list[ImageFile]:
    """A readout must not give answers that people could not."""
    named, labels = {name.casefold() for name in task.named}, folder_labels(training)
    if others := sorted({label for label in labels if label.casefold() not in named}):
        audit.append(f"Training classes that no stimulus has are left out: {listing(others)}.")
    return [it for it, label in zip(training, labels, strict=True) if label.casefold() in named]


def _image_set(images: LabelledImages, labels: list[str], task: Task) -> ImageSet:
    counts = sorted(Counter(zip(labels, images.answers.tolist(), strict=True)).items())
    listed = "".join(f"{image.sha256}  {image.name}\n" for image in images.images)
    digest = hashlib.sha256(listed.encode()).hexdigest()
    if task.named:
        sizes = Counter(task.named[answer] for answer in sorted(images.answers))
        return ImageSet(targets={}, distractors={}, classes=sizes, sha256=digest)
    return ImageSet(
        targets={label: count for (label, answer), count in counts if answer == TARGET},
        distractors={label: count for (label, answer), count in counts if answer != TARGET},
        sha256=digest,
    )
