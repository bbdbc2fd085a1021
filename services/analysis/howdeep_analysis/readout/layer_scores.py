"""Decision scores from one layer's features, with a training set or cross-fitted."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from howdeep_analysis.readout import many_classes
from howdeep_analysis.readout.blas import single_threaded_blas
from howdeep_analysis.readout.classifier import (
    FINAL_TOLERANCE,
    Boundaries,
    Choice,
    choose,
    distances,
    fit,
)
from howdeep_analysis.readout.devices import fitted_on
from howdeep_analysis.readout.feature_matrix import Array, fastest_form, like, namespace, on_host
from howdeep_analysis.readout.folds import draw_folds
from howdeep_analysis.readout.solver import Heartbeat, unwatched
from howdeep_proto.arrays import Doubles, Flags, Floats, Indices
from howdeep_proto.options.readout import ReadoutOptions
from howdeep_proto.parallel import map_in_threads
from howdeep_proto.task import TARGET

DEVIATION_FLOOR = 0.01
"""The authors' value. It keeps a unit that hardly ever fires from being blown up."""

_MOST_VALUES_SIDE_BY_SIDE = 2**24
_MOST_THREADS = 4  # More would only wait for the interpreter's lock.


@dataclass(frozen=True)
class Readout:
    margins: Doubles
    """(stimuli, rivals): distance from the boundary between the true class and each other one.

    Positive on the true class's side, and all zero for a layer whose units never vary.
    """
    shuffled_margins: Doubles
    """The same after training on shuffled labels; the signs follow the true labels."""
    Cs: list[float]
    """The C of each fit: one per sample of units and, if cross-fitted, per fold."""
    converged: bool
    at_edge: bool
    """Accuracy still rose at the edge of the widest grid, in at least half of the fits."""
    units: int

    @property
    def scores(self) -> Doubles:
        return scores_of(self.margins)

    @property
    def shuffled(self) -> Doubles:
        return scores_of(self.shuffled_margins)

    @property
    def accuracy(self) -> float:
        return accuracy_of(self.margins)

    @property
    def C(self) -> float:
        """The median of `Cs`."""
        return sorted(self.Cs)[(len(self.Cs) - 1) // 2]


@dataclass(frozen=True)
class Examples:
    features: Floats
    """(images, units)"""
    answers: Indices
    """The right one for each image."""
    groups: Indices

    @property
    def classes(self) -> int:
        return max(2, int(self.answers.max()) + 1)

    def __getitem__(self, rows: Flags | slice) -> "Examples":
        return Examples(self.features[rows], self.answers[rows], self.groups[rows])


def scores_of(margins: Doubles) -> Doubles:
    """The margin over the best rival, which is positive where the readout is right."""
    scores: Doubles = margins.min(axis=-1)
    return scores


def accuracy_of(margins: Doubles) -> float:
    """Classes that tie exactly share the answer."""
    return float(np.mean((scores_of(margins) >= 0) / (1 + (margins == 0).sum(axis=-1))))


def train_and_score(
    training: Examples,
    stimuli: Examples,
    options: ReadoutOptions,
    random: np.random.RandomState,
    device: str = "cpu",
    heartbeat: Heartbeat = unwatched,
    tolerance: float = FINAL_TOLERANCE,
) -> Readout:
    """May overwrite the training features with their z-scores: at full size a copy is 1.3 GB."""
    answers = training.answers
    tests = draw_folds(answers, training.groups, options.c_folds, random)
    labellings = np.stack([answers, shuffle_evenly(answers, random)])

    def train(features: Array) -> tuple[Floats, Choice, Boundaries]:
        mean, deviation = _standardise(features)
        matrix = fastest_form(features)
        if training.classes == 2:
            choice = choose(matrix, answers == TARGET, ~tests, tests, options, heartbeat=heartbeat)
            fitted = fit(matrix, labellings == TARGET, choice, options, heartbeat, tolerance)
        else:
            choice = many_classes.choose(
                matrix, answers, ~tests, tests, options, heartbeat=heartbeat
            )
            fitted = many_classes.fit(matrix, labellings, choice, options, heartbeat, tolerance)
        return (stimuli.features - mean) / deviation, choice, fitted

    z_scores, choice, fitted = fitted_on(device, training.features, train)
    outputs = fitted.weights.astype(np.float32) @ z_scores.T
    # Shuffled classes have the same mean, so the boundary midway between them passes through it.
    is_true = np.arange(len(outputs)) < len(outputs) // 2
    decisions = outputs + (fitted.intercepts * is_true)[:, None]
    true, shuffled = (
        _margins(decisions[rows], fitted.weights[rows], stimuli.answers)
        for rows in (is_true, ~is_true)
    )
    return Readout(true, shuffled, [choice.C], fitted.converged, choice.at_edge, z_scores.shape[1])


def _standardise(features: Array) -> tuple[Floats, Floats]:
    """Turns each unit into z-scores, in place. Gives the means and the deviations."""
    xp = namespace(features)
    mean = on_host(features.mean(axis=0, dtype=xp.float64)).astype(np.float32)
    features -= like(mean, features)
    squares = on_host(xp.einsum("ij,ij->j", features, features)).astype(np.float32)
    variance = squares / len(features)
    # In a layer that is faint throughout, a fixed floor would turn z-scoring off.
    floor = min(DEVIATION_FLOOR, 0.1 * float(variance.mean()) ** 0.5) or DEVIATION_FLOOR
    deviation = np.sqrt(variance).clip(min=floor)
    features /= like(deviation, features)
    return mean, deviation


def _margins(decisions: Doubles, weights: Doubles, answers: Indices) -> Doubles:
    """From a row per class, or of two classes the target's alone."""
    if len(weights) == 1:
        return (np.where(answers == TARGET, 1, -1) * distances(decisions, weights)).T
    return many_classes.margins_of(many_classes.evidence(decisions, weights), answers)


def shuffle_evenly(answers: Indices, random: np.random.RandomState) -> Indices:
    """The same labels in another order, with each true class getting its share of each.

    A plain shuffle agrees or disagrees with the truth by chance, and a deep layer magnifies that.
    """
    by_class = np.lexsort((random.permutation(len(answers)), answers))
    sizes = np.bincount(answers)
    spread = np.concatenate([(np.arange(size) + random.random_sample()) / size for size in sizes])
    shuffled = np.empty_like(answers)
    shuffled[by_class] = np.sort(answers)[np.argsort(spread)]
    return shuffled


def cross_fit(
    stimuli: Examples,
    options: ReadoutOptions,
    random: np.random.RandomState,
    device: str = "cpu",
    heartbeat: Heartbeat = unwatched,
) -> Readout:
    """Each fold is scored by a readout that has seen nothing of it, not even for the z-scores."""
    folds = [
        fold
        for _ in range(options.fold_repeats)
        for fold in draw_folds(stimuli.answers, stimuli.groups, options.folds, random)
    ]
    parts = fit_many(stimuli, [(~fold, fold) for fold in folds], options, random, device, heartbeat)
    totals = np.zeros((2, len(stimuli.answers), stimuli.classes - 1))
    for fold, part in zip(folds, parts, strict=True):
        totals[:, fold] += part.margins, part.shuffled_margins
    return pooled(parts, *totals / options.fold_repeats)


def fit_many(
    images: Examples,
    splits: Sequence[tuple[Flags, Flags]],
    options: ReadoutOptions,
    random: np.random.RandomState,
    device: str,
    heartbeat: Heartbeat,
    tolerance: float = FINAL_TOLERANCE,
) -> list[Readout]:
    """A readout for each split into images to train on and images to score."""
    seeds = random.randint(2**31, size=len(splits), dtype=np.int64)

    def score(index: int) -> Readout:
        (trained, scored), own_random = splits[index], np.random.RandomState(seeds[index])
        return train_and_score(
            images[trained], images[scored], options, own_random, device, heartbeat, tolerance
        )

    if images.features.size > _MOST_VALUES_SIDE_BY_SIDE:
        return [score(index) for index in range(len(splits))]
    with single_threaded_blas():
        return map_in_threads(score, range(len(splits)), most_threads=_MOST_THREADS)


def pooled(parts: Sequence[Readout], margins: Doubles, shuffled: Doubles) -> Readout:
    """One readout that has these margins and sums up how its parts were fitted."""
    return Readout(
        margins,
        shuffled,
        Cs=[C for part in parts for C in part.Cs],
        converged=all(part.converged for part in parts),
        at_edge=2 * sum(part.at_edge for part in parts) >= len(parts),
        units=parts[0].units,
    )
