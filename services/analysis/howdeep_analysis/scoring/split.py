"""Which images train the readout and which are scored, allowing for copies and families."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from itertools import compress

import numpy as np

from howdeep_analysis.readout.classifier import is_unbalanced
from howdeep_analysis.readout.folds import groups_per_class
from howdeep_analysis.scoring.families import find_families
from howdeep_analysis.scoring.feature_rows import appearances_of_rows, equal_rows, without_pictures
from howdeep_analysis.scoring.leakage import Leakage, appearances_of, group_copies, list_copies
from howdeep_proto.arrays import Indices
from howdeep_proto.errors import InputError, listing
from howdeep_proto.files.memo import Memo
from howdeep_proto.images.folders import ImageFile
from howdeep_proto.options.readout import ReadoutOptions
from howdeep_proto.progress import Progress

LEAST_PER_CLASS = 4
"""Two folds, and two more inside each to choose C."""


@dataclass(frozen=True)
class LabelledImages:
    images: Sequence[ImageFile]
    answers: Indices
    """The right one for each image, as a position in `Task.answers`."""
    sources: Sequence[str] | None = None
    """Where each image comes from, if the user has said so."""
    named: tuple[str, ...] = ()
    """`Task.named`."""


@dataclass(frozen=True)
class Split:
    images: list[ImageFile]
    """The stimuli, then the training images that are no copies of them."""
    answers: Indices
    groups: Indices
    """Copies and families have one number. They share a fold and are resampled together."""
    stimuli: int
    leakage: Leakage
    families_found_by: list[str]
    """Empty if the only groups are copies."""
    named: tuple[str, ...] = ()
    """`Task.named`."""

    @property
    def is_cross_fitted(self) -> bool:
        return self.stimuli == len(self.images)

    @property
    def training(self) -> slice:
        """The images that readouts learn from."""
        return slice(0 if self.is_cross_fitted else self.stimuli, None)

    @property
    def smallest_class(self) -> int:
        """In groups of the images that readouts learn from."""
        return int(groups_per_class(self.answers[self.training], self.groups[self.training]).min())

    @property
    def families(self) -> list[list[str]]:
        """The names of the stimuli that are related, family by family."""
        related = list_copies(self.images, self.groups, self.stimuli).sharing_a_fold
        return related if self.families_found_by else []

    @property
    def is_unbalanced(self) -> bool:
        return is_unbalanced(self.answers[self.training])


def split_images(
    stimuli: LabelledImages,
    training: LabelledImages | None,
    options: ReadoutOptions,
    memo: Memo,
    progress: Progress,
) -> Split:
    parts = [stimuli, training] if training else [stimuli]
    images = [image for part in parts for image in part.images]
    answers, count = (
        np.concatenate([it.answers for it in parts]).astype(np.intp),
        len(stimuli.images),
    )
    near = options.copies == "near"
    if rows := without_pictures(images):
        copies = equal_rows(rows) if near else group_copies(rows, False, memo, progress)
        appearances = partial(appearances_of_rows, rows)
    else:
        copies = group_copies(images, near, memo, progress, options.group_pattern is None)
        appearances = partial(appearances_of, images, memo, progress)
    families = find_families(
        [image.name for image in images],
        answers,
        count,
        copies,
        stimuli.sources,
        options.group_pattern,
        appearances,
    )
    groups = families.groups
    leakage = Leakage(
        removed=list_copies(images, groups, count).removed,
        sharing_a_fold=list_copies(images, copies, count).sharing_a_fold,
    )
    kept = (np.arange(len(images)) < count) | (groups >= count)
    fitted = groups >= count if training else kept
    _check_classes(
        answers[fitted], groups[fitted], stimuli.named, bool(training), leakage, families.found_by
    )
    images, answers, groups = list(compress(images, kept)), answers[kept], groups[kept]
    return Split(images, answers, groups, count, leakage, families.found_by, stimuli.named)


def _check_classes(
    answers: Indices,
    groups: Indices,
    named: tuple[str, ...],
    training: bool,
    leakage: Leakage,
    found_by: list[str],
) -> None:
    sizes = groups_per_class(answers, groups, len(named) or 2)
    if sizes.min() >= LEAST_PER_CLASS:
        return
    found = f"{sizes[1]} different targets and {sizes[0]} distractors"
    if named:
        small = listing(compress(named, sizes < LEAST_PER_CLASS))
        found = f"under {LEAST_PER_CLASS} different images of {small}"
    way_out = "Add images" if training else "Add images or name a training set with --train"
    if training and leakage.removed:
        kind = "copies or relatives" if found_by else "copies"
        way_out = f"{len(leakage.removed)} {kind} of stimuli were left out. Train on other images"
    if found_by:
        way_out += ". A family counts as one image; --group-pattern says what a family is"
    elif leakage.removed or sizes.sum() < len(groups):
        way_out += ". Copies count as one; if yours only look alike, pass --copies exact"
    raise InputError(
        f"The {'training set has' if training else 'stimuli have'} {found}, and a readout "
        f"needs {LEAST_PER_CLASS} of each. {way_out}."
    )
