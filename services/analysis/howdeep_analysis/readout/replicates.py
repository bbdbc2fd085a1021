"""A layer's score as the mean of several readouts, and refits that show how much it could vary.

Resampling stimuli can't show what moves a whole layer's scores at once: the training images, the
units and the choice of C. Differences between the samples of units show some of that, and
readouts trained on two disjoint halves of the training images show the rest.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np

from howdeep_analysis.readout.classifier import ROUGH_TOLERANCE
from howdeep_analysis.readout.folds import draw_folds, groups_per_class
from howdeep_analysis.readout.layer_scores import (
    Examples,
    Readout,
    cross_fit,
    fit_many,
    pooled,
    scores_of,
    train_and_score,
)
from howdeep_analysis.readout.solver import Heartbeat, unwatched
from howdeep_proto.arrays import Doubles
from howdeep_proto.options.readout import ReadoutOptions

PAIRS = 4
"""Of half-size readouts."""
MANY_TRAINING_IMAGES = 10_000
"""Beyond this they add so little variance that one pair measures it well enough."""
_HALVES_FOLDS = 3
"""Cross-fitted, each image weighs the same in a half whatever the folds, so few will do."""


@dataclass(frozen=True)
class Contrasts:
    """Pairs of readouts whose differences show how a statistic would vary with new readouts."""

    scores: Doubles
    """(..., contrasts, 2, stimuli)"""
    weights: Doubles
    """The variance is the sum of these times the squared differences."""

    @classmethod
    def none(cls, curves: int, stimuli: int) -> "Contrasts":
        """Takes the scores as fixed."""
        return cls(np.zeros((curves, 0, 2, stimuli)), np.zeros(0))

    @property
    def freedom(self) -> float:
        return float(self.weights.sum() ** 2 / (self.weights**2).sum()) if self.weights.size else 0

    def differences(self, statistic: Doubles) -> Doubles:
        """(curves, contrasts, 2, draws) -> (curves, contrasts, draws), times the weights' roots."""
        scaled: Doubles = (statistic[:, :, 0] - statistic[:, :, 1]) * self.weights[:, None] ** 0.5
        return scaled


def contrasts_of(samples: Doubles, halves: Doubles) -> Contrasts:
    """From the (samples, stimuli) scores that were averaged and (pairs, 2, stimuli) of halves.

    Margins, with their further axis, serve as well.
    """
    # A difference has twice a readout's variance. Half the images double it, and a mean divides it.
    weights = [1 / (2 * 2 * len(halves)) for _ in halves]
    if (count := len(samples)) > 1:
        neighbours = np.stack([samples, np.roll(samples, 1, axis=0)], axis=1)
        halves = np.concatenate([halves, neighbours])
        weights += [1 / (2 * count * count)] * count
    return Contrasts(halves, np.array(weights))


@dataclass(frozen=True)
class Replicates:
    readouts: list[Readout]
    """Each has its own sample of units, folds and C."""
    half_margins: Doubles
    """(pairs, 2, stimuli, rivals). There are no pairs if a class is too small to halve."""

    @property
    def halves(self) -> Doubles:
        return scores_of(self.half_margins)

    def mean(self) -> Readout:
        margins = _mean_at_equal_spread(np.array([it.margins for it in self.readouts]))
        shuffled = _mean_at_equal_spread(np.array([it.shuffled_margins for it in self.readouts]))
        return pooled(self.readouts, margins, shuffled)

    def contrasts(self) -> Contrasts | None:
        margins = self.margin_contrasts()
        return margins and Contrasts(scores_of(margins.scores), margins.weights)

    def margin_contrasts(self) -> Contrasts | None:
        """With a last axis of rivals."""
        samples = np.array([readout.margins for readout in self.readouts])
        return contrasts_of(samples, self.half_margins) if len(self.half_margins) else None


def fit_replicates(
    sample: Callable[[int], Examples],
    stimuli: int,
    is_sampled: bool,
    options: ReadoutOptions,
    device: str = "cpu",
    heartbeat: Heartbeat = unwatched,
    pairs: int = PAIRS,
) -> Replicates:
    """`sample(k)` gives a fresh copy of the k-th sample of units, for the stimuli and then for any
    training images. Only one is in memory at a time.
    """
    readouts: list[Readout] = []
    halves: list[Doubles] = []
    count = options.unit_samples
    while len(readouts) < count:
        number = len(readouts)
        images = sample(number)
        if len(images.answers) - stimuli > MANY_TRAINING_IMAGES:
            # Refits of a whole layer would differ only by the choice of C, which is steady now.
            count, pairs = count if is_sampled else 1, min(pairs, 1)
        # Every layer and model gets the same folds, so that their curves differ by features alone.
        for pair in range(number, pairs, count):
            random = np.random.RandomState([options.fold_seed, pair, 1])
            halve_units = is_sampled and count == 1
            halves += _fit_halves(images, stimuli, halve_units, options, random, device, heartbeat)
        random = np.random.RandomState([options.fold_seed, number] if number else options.fold_seed)
        if stimuli == len(images.answers):
            readouts.append(cross_fit(images, options, random, device, heartbeat))
        else:
            parts = images[stimuli:], images[:stimuli]
            readouts.append(train_and_score(*parts, options, random, device, heartbeat))
            del parts
        del images
    readouts *= options.unit_samples // count
    return Replicates(readouts, np.reshape(halves, (-1, 2, *readouts[0].margins.shape)))


def _fit_halves(
    images: Examples,
    stimuli: int,
    halve_units: bool,
    options: ReadoutOptions,
    random: np.random.RandomState,
    device: str,
    heartbeat: Heartbeat,
) -> list[Doubles]:
    """The stimuli's margins from each of two disjoint halves of the training images.

    A score from a single sample of units varies with that sample, so then the units are halved too.
    """
    is_stimulus = np.arange(len(images.answers)) < stimuli
    folds = is_stimulus[None]
    if is_stimulus.all():
        folds = draw_folds(images.answers, images.groups, _HALVES_FOLDS, random)
    # Dealt within each fold, so that the halves stay even when one is held out.
    first = np.zeros(len(is_stimulus), bool)
    for part in folds if is_stimulus.all() else ~folds:
        first[part] = draw_folds(images.answers[part], images.groups[part], 2, random)[0]
    halves = [[(half & ~fold, fold) for fold in folds] for half in (first, ~first)]
    for trained, _ in (split for splits in halves for split in splits):
        sizes = groups_per_class(images.answers[trained], images.groups[trained], images.classes)
        if sizes.min() < 2:
            return []

    margins = np.zeros((2, stimuli, images.classes - 1))
    for side, splits in enumerate(halves):
        own = images
        if halve_units and images.features.shape[1] > 1:
            own = replace(images, features=images.features[:, side::2])
        fits = fit_many(own, splits, options, random, device, heartbeat, ROUGH_TOLERANCE)
        for fold, readout in zip(folds, fits, strict=True):
            margins[side, fold[:stimuli]] = readout.margins
    return list(margins)


def _mean_at_equal_spread(margins: Doubles) -> Doubles:
    """Over the first axis. A smaller C spreads distances further, and would outvote the rest."""
    spreads = np.sqrt((margins**2).mean(axis=(1, 2), keepdims=True))
    mean: Doubles = (margins * (spreads.mean() / np.where(spreads > 0, spreads, 1))).mean(axis=0)
    return mean
