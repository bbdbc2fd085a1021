"""Joins trials, stimuli and training images by name and class, and records what they were."""

import hashlib
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd

from howdeep_analysis.results import ImageSet
from howdeep_analysis.scoring.model_scores import LabelledImages
from howdeep_analysis.trials.reader import Trials, read_trials
from howdeep_proto.errors import InputError, listing
from howdeep_proto.images.folders import ImageFile, TrialFiles
from howdeep_proto.options.analysis import AnalysisOptions
from howdeep_proto.options.trials import TrialOptions
from howdeep_proto.progress import Notify


@dataclass(frozen=True)
class Inputs:
    trials: Trials
    trial_files: dict[str, str]
    images: pd.DataFrame
    """In the order of `stimuli`."""
    stimuli: LabelledImages
    training: LabelledImages | None
    stimulus_set: ImageSet
    training_set: ImageSet | None
    audit: list[str]


def read_inputs(
    images: Sequence[ImageFile],
    training: Sequence[ImageFile] | None,
    source: TrialFiles,
    options: AnalysisOptions,
    notify: Notify,
) -> Inputs:
    trials = read_trials(source, options.part(TrialOptions), images)
    for line in trials.audit.lines():
        notify(line)
    by_name = {image.name: image for image in images}
    seen = [by_name[name] for name in trials.images["image"]]
    table = trials.images.assign(sha256=[image.sha256 for image in seen])
    first = ["image", "label", "human_score", "n_trials"]
    stimuli = LabelledImages(seen, table["target"].to_numpy(bool))
    stimulus_set = _image_set(stimuli, table["label"].tolist())
    classes = [f"Stimuli: {stimulus_set}."]
    labelled = training_set = None
    if training is not None:
        assert trials.task, "Images were given, so their classes are known."
        labelled = _label_training(training, trials.task.targets)
        training_set = _image_set(labelled, [str(image.label) for image in training])
        classes.append(f"Training images: {training_set}.")
    for line in classes:
        notify(line)
    return Inputs(
        trials=trials,
        trial_files={
            name: hashlib.sha256(source.files[name].read_bytes()).hexdigest()
            for name in trials.audit.files
        },
        images=table[first + [name for name in table if name not in first]],
        stimuli=stimuli,
        training=labelled,
        stimulus_set=stimulus_set,
        training_set=training_set,
        audit=trials.audit.lines() + classes,
    )


def _label_training(images: Sequence[ImageFile], targets: Sequence[str]) -> LabelledImages:
    if loose := [image.name for image in images if image.label is None]:
        raise InputError(
            f"The training images {listing(loose)} have no class. Put them in one sub-folder "
            "per class."
        )
    classes = sorted({str(image.label) for image in images})
    known = {name.casefold() for name in classes}
    # Under another spelling, a target class would pass for a distractor.
    if absent := [name for name in targets if name.casefold() not in known]:
        raise InputError(
            f"The training folder has no sub-folder for the target class {listing(absent)}, only "
            f"{listing(classes)}. Add or rename one."
        )
    wanted = {name.casefold() for name in targets}
    if known == wanted:
        raise InputError(
            f"The training folder holds only targets ({listing(classes)}). Add a sub-folder of "
            "distractors."
        )
    return LabelledImages(images, np.array([str(i.label).casefold() in wanted for i in images]))


def _image_set(images: LabelledImages, labels: list[str]) -> ImageSet:
    counts = sorted(Counter(zip(labels, images.is_target.tolist(), strict=True)).items())
    listed = "".join(f"{image.sha256}  {image.name}\n" for image in images.images)
    return ImageSet(
        targets={label: count for (label, is_target), count in counts if is_target},
        distractors={label: count for (label, is_target), count in counts if not is_target},
        sha256=hashlib.sha256(listed.encode()).hexdigest(),
    )
