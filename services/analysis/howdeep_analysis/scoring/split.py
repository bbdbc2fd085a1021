"""Which images train the readout and which are scored, once copies are accounted for."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import compress

import numpy as np

from howdeep_analysis.readout.classifier import is_unbalanced
from howdeep_analysis.readout.folds import groups_per_class
from howdeep_analysis.scoring.leakage import Leakage, group_copies, list_copies
from howdeep_proto.arrays import Indices
from howdeep_proto.errors import InputError, listing
from howdeep_proto.files.memo import Memo
from howdeep_proto.images.folders import ImageFile
from howdeep_proto.options.readout import ReadoutOptions
from howdeep_proto.progress import Progress
from howdeep_proto.task import TARGET

LEAST_PER_CLASS = 4
"""Two folds, and two more inside each to choose C."""


@dataclass(frozen=True)
class LabelledImages:
    images: Sequence[ImageFile]
    answers: Indices
    """The right one for each image, as a position in `Task.answers`."""


@dataclass(frozen=True)
class Split:
    images: list[ImageFile]
    """The stimuli, then the training images that are no copies of them."""
    answers: Indices
    groups: Indices
    stimuli: int
    leakage: Leakage
    notes: list[str]

    @property
    def is_cross_fitted(self) -> bool:
        return self.stimuli == len(self.images)

    @property
    def training(self) -> slice:
        """The images that readouts learn from."""
        return slice(0 if self.is_cross_fitted else self.stimuli, None)

    @property
    def is_unbalanced(self) -> bool:
        return is_unbalanced(self.answers[self.training] == TARGET)


def split_images(
    stimuli: LabelledImages,
    training: LabelledImages | None,
    options: ReadoutOptions,
    memo: Memo,
    progress: Progress,
) -> Split:
    parts = [stimuli, training] if training else [stimuli]
    images = [image for part in parts for image in part.images]
    answers = np.concatenate([part.answers for part in parts]).astype(np.intp)
    groups = group_copies(images, options.copies == "near", memo, progress)
    count = len(stimuli.images)
    leakage = list_copies(images, groups, count)
    kept = (np.arange(len(images)) < count) | (groups >= count)
    fitted = groups >= count if training else kept
    least = _check_classes(answers[fitted], groups[fitted], bool(training), leakage)

    notes = []
    if removed := [name for name, _ in leakage.removed]:
        notes.append(
            f"Copies of stimuli were left out of the training set ({len(removed)}): "
            f"{listing(removed)}."
        )
    if twins := [name for names in leakage.sharing_a_fold for name in names]:
        outcome = "" if training else " and shared a fold"
        notes.append(f"{len(twins)} stimuli are copies of each other{outcome}: {listing(twins)}.")
    if not training and least < options.folds:
        notes.append(f"One class has only {least} different images, so there were {least} folds.")
    if is_unbalanced(answers[fitted] == TARGET):
        notes.append(
            f"{np.mean(answers[fitted] == TARGET):.0%} of the images that trained the readout are "
            "targets, so cross-validation placed its boundary midway between the classes."
        )
    return Split(list(compress(images, kept)), answers[kept], groups[kept], count, leakage, notes)


def _check_classes(answers: Indices, groups: Indices, training: bool, leakage: Leakage) -> int:
    """Returns how many different images the smaller class has."""
    distractors, targets = groups_per_class(answers, groups).tolist()
    if min(distractors, targets) >= LEAST_PER_CLASS:
        return int(min(distractors, targets))
    way_out = "Add images" if training else "Add images or name a training set with --train"
    if training and leakage.removed:
        way_out = f"{len(leakage.removed)} copies of stimuli were left out. Train on other images"
    if leakage.removed or distractors + targets < len(groups):
        way_out += ". Copies count as one; if yours only look alike, pass --copies exact"
    raise InputError(
        f"The {'training set has' if training else 'stimuli have'} {targets} different targets and "
        f"{distractors} distractors, and a readout needs {LEAST_PER_CLASS} of each. {way_out}."
    )
