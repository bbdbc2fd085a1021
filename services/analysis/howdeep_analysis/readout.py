"""One linear readout: cross-validation chooses C and the boundary, then all images are fit."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from howdeep_analysis.design import Design
from howdeep_analysis.folds import Flags
from howdeep_analysis.solver import Heartbeat, solve, unwatched
from howdeep_proto.readout_options import Classifier

Doubles = NDArray[np.float64]

MAX_WIDENINGS = 3
"""Powers of ten by which the grid of C may grow."""
TIE = 0.001
"""Accuracies this close count as equal, and the smaller C wins."""
BALANCED_SHARE = 0.45
"""If the smaller class has less than this share, cross-validation places the boundary."""

# Fits that only rank the values of C need fewer digits than the one that is kept.
_TRIAL_TOLERANCE, _FINAL_TOLERANCE = 3e-3, 5e-5


@dataclass(frozen=True)
class Choice:
    C: float
    threshold: float
    """The distance from the fitted boundary at which the classes are told apart."""
    accuracies: dict[float, float]
    """Cross-validated balanced accuracy of each C that was tried, in ascending order of C."""
    at_edge: bool
    converged: bool


@dataclass(frozen=True)
class Boundaries:
    weights: Doubles
    """(labellings, units)"""
    intercepts: Doubles
    converged: bool


def choose(
    design: Design,
    is_target: Flags,
    trains: Flags,
    tests: Flags,
    grid: Sequence[float],
    classifier: Classifier,
    widenings: int = MAX_WIDENINGS,
    heartbeat: Heartbeat = unwatched,
) -> Choice:
    """`trains` and `tests` are (folds, images). A grid of one value is never widened."""
    unbalanced = is_unbalanced(is_target)
    fold_costs = _class_weights(is_target, trains)
    tested_targets = is_target[np.nonzero(tests)[1]]
    accuracies: dict[float, float] = {}
    thresholds: dict[float, float] = {}
    converged, untried = True, sorted(set(grid))
    for _ in range(widenings + 1):
        costs = np.concatenate([C * fold_costs for C in untried])
        signs = np.tile(np.where(is_target, 1.0, -1.0), (len(costs), 1))
        fits = solve(design, signs, costs, classifier, _TRIAL_TOLERANCE, heartbeat)
        converged &= bool(fits.converged.all())
        all_distances = distances(fits.decisions, fits.weights).reshape(-1, *tests.shape)
        for C, held_out in zip(untried, all_distances[:, tests], strict=True):
            accuracies[C], thresholds[C] = _judge(held_out, tested_targets, unbalanced)
        accuracies = dict(sorted(accuracies.items()))
        if not (untried := _beyond_the_edge(accuracies)):
            break
    best = next(C for C in accuracies if accuracies[C] >= max(accuracies.values()) - TIE)
    # The small class is overfitted more, by a margin that shrinks as the training set grows.
    threshold = thresholds[best] * float(trains.mean())
    return Choice(best, threshold, accuracies, bool(untried), converged)


def fit(
    design: Design,
    labellings: Flags,
    choice: Choice,
    classifier: Classifier,
    heartbeat: Heartbeat = unwatched,
) -> Boundaries:
    """A boundary for each row of `labellings`. The choice was made for the first."""
    costs = choice.C * _class_weights(labellings, np.ones_like(labellings))
    signs = np.where(labellings, 1.0, -1.0)
    fits = solve(design, signs, costs, classifier, _FINAL_TOLERANCE, heartbeat)
    intercepts = fits.intercepts.copy()
    intercepts[0] -= choice.threshold * np.linalg.norm(fits.weights[0])
    return Boundaries(fits.weights, intercepts, choice.converged and bool(fits.converged.all()))


def distances(decisions: Doubles, weights: Doubles) -> Doubles:
    """Decision values over the length of their row's weights; zero where there is no boundary."""
    lengths = np.linalg.norm(weights, axis=1, keepdims=True)
    return decisions / np.where(lengths > 0, lengths, np.inf)


def is_unbalanced(is_target: Flags) -> bool:
    return bool(min(is_target.mean(), 1 - is_target.mean()) < BALANCED_SHARE)


def _class_weights(is_target: Flags, trains: Flags) -> Doubles:
    """Within each row, both classes weigh the same and the weights average 1."""
    targets = (trains & is_target).sum(axis=1, keepdims=True)
    images = trains.sum(axis=1, keepdims=True)
    weights: Doubles = trains * images / (2 * np.where(is_target, targets, images - targets))
    return weights


def _judge(held_out: Doubles, is_target: Flags, move_boundary: bool) -> tuple[float, float]:
    """Balanced accuracy, and the threshold that it was measured at.

    An image very near the threshold counts as partly right, so rounding can't tip the choice of C.
    """
    targets, distractors = held_out[is_target], held_out[~is_target]
    blur = 0.1 * np.sqrt((targets.var() + distractors.var()) / 2) or 1e-30
    threshold = (targets.mean() + distractors.mean()) / 2 if move_boundary else 0.0
    hits = np.tanh((targets - threshold) / blur).mean()
    rejections = np.tanh((threshold - distractors) / blur).mean()
    return float(2 + hits + rejections) / 4, float(threshold)


def _beyond_the_edge(accuracies: dict[float, float]) -> list[float]:
    """The next C to try, if the first or last one is clearly the best."""
    grid = list(accuracies)
    for edge, factor in ((grid[0], 0.1), (grid[-1], 10)):
        others = [accuracy for C, accuracy in accuracies.items() if edge != C]
        if others and accuracies[edge] > max(others) + TIE:
            return [float(f"{edge * factor:.12g}")]
    return []
