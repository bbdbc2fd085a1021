"""A readout of three or more classes: each against the rest, with one C for all.

Every class, fold and value of C is a row of the same batch for the solver.
"""

from itertools import product

import numpy as np

from howdeep_analysis.readout.classifier import (
    FINAL_TOLERANCE,
    MAX_WIDENINGS,
    ROUGH_TOLERANCE,
    Boundaries,
    Choice,
    Validation,
    class_weights,
    search_grid,
    softly_right,
)
from howdeep_analysis.readout.feature_matrix import FeatureMatrix
from howdeep_analysis.readout.solver import Heartbeat, Solution, solve, unwatched
from howdeep_proto.arrays import Doubles, Flags, Indices
from howdeep_proto.options.readout import ReadoutOptions

_PROBLEMS_AT_ONCE = 100
"""Enough for efficient products. More would only take memory."""
_SIZE_NOISE = 0.1**2
"""A variance of log sizes. Far below it, classes differ for other reasons than their size."""


def choose(
    matrix: FeatureMatrix,
    answers: Indices,
    trains: Flags,
    tests: Flags,
    options: ReadoutOptions,
    widenings: int = MAX_WIDENINGS,
    heartbeat: Heartbeat = unwatched,
) -> Choice:
    """By balanced many-way accuracy. `trains` and `tests` are (folds, images)."""
    sizes, tested = np.bincount(answers), answers[np.nonzero(tests)[1]]
    fold_costs = [class_weights(answers, train) for train in trains]

    def validate(Cs: list[float]) -> dict[float, Validation]:
        held_out: dict[float, list[Doubles]] = {C: [] for C in Cs}
        converged, at_once = True, max(1, _PROBLEMS_AT_ONCE // len(sizes))
        wanted = list(product(Cs, range(len(tests))))
        for start in range(0, len(wanted), at_once):
            batch = wanted[start : start + at_once]
            costs = np.array([C * fold_costs[fold] for C, fold in batch])
            labellings = np.tile(answers, (len(batch), 1))
            fits = _solve(matrix, labellings, costs, options, ROUGH_TOLERANCE, heartbeat)
            converged &= bool(fits.converged.all())
            parts = (np.split(rows, len(batch)) for rows in (fits.decisions, fits.weights))
            for (C, fold), decisions, weights in zip(batch, *parts, strict=True):
                held_out[C].append(evidence(decisions[:, tests[fold]], weights))
        return {C: _judge(np.vstack(held_out[C]), tested, sizes, converged) for C in Cs}

    return search_grid(validate, trains, options, widenings)


def fit(
    matrix: FeatureMatrix,
    labellings: Indices,
    choice: Choice,
    options: ReadoutOptions,
    heartbeat: Heartbeat = unwatched,
    tolerance: float = FINAL_TOLERANCE,
) -> Boundaries:
    """A boundary per class for each row of `labellings`. The choice was made for the first."""
    costs = choice.C * np.array([class_weights(answers) for answers in labellings])
    fits = _solve(matrix, labellings, costs, options, tolerance, heartbeat)
    first, intercepts = slice(labellings.max() + 1), fits.intercepts.copy()
    intercepts[first] -= choice.threshold * _usual_length(fits.weights[first])
    return Boundaries(fits.weights, intercepts, choice.converged and bool(fits.converged.all()))


def evidence(decisions: Doubles, weights: Doubles) -> Doubles:
    """(classes, images) decision values -> (images, classes), on a scale that C does not set.

    A difference between two classes is about the distance from the boundary between them.
    """
    return decisions.T / (_usual_length(weights) or np.inf)


def margins_of(evidence: Doubles, answers: Indices) -> Doubles:
    """(images, classes - 1): by how much the true class leads each rival, in their order."""
    images = np.arange(len(answers))[:, None]
    rivals = rivals_of(answers, evidence.shape[1])
    margins: Doubles = evidence[images, answers[:, None]] - evidence[images, rivals]
    return margins


def rivals_of(answers: Indices, classes: int) -> Indices:
    """(images, classes - 1): the class that each column of the margins stands for."""
    columns = np.arange(classes - 1)
    rivals: Indices = columns + (columns >= answers[:, None])
    return rivals


def _solve(
    matrix: FeatureMatrix,
    labellings: Indices,
    costs: Doubles,
    options: ReadoutOptions,
    tolerance: float,
    heartbeat: Heartbeat,
) -> Solution:
    """Each row of `labellings` and `costs` becomes a problem per class."""
    classes = np.arange(labellings.max() + 1)
    signs = np.where(labellings[:, None] == classes[:, None], 1.0, -1.0).reshape(-1, matrix.images)
    costs = costs.repeat(len(classes), axis=0)
    return solve(matrix, signs, costs, options.classifier, tolerance, heartbeat)


def _usual_length(weights: Doubles) -> float:
    """The root mean square length of the difference between two classes' weights."""
    return float(np.sqrt(2 * weights.var(axis=0, ddof=1).sum()))


def _judge(held_out: Doubles, answers: Indices, sizes: Indices, converged: bool) -> Validation:
    weights = class_weights(answers)
    thresholds = _handicaps(held_out, weights, sizes)
    scores = margins_of(held_out - thresholds, answers).min(axis=1)
    return Validation(weights * softly_right(scores, scores.std()), thresholds, converged)


def _handicaps(held_out: Doubles, weights: Doubles, sizes: Indices) -> Doubles:
    """Per class, the evidence that it gains or loses by its number of training images.

    A small class is overfitted more, so on new images its evidence falls short. A threshold for
    each class would be too noisy: they share one slope over log size, that at which the held-out
    images go to small classes as often as to large ones.
    """
    if not (np.ptp(sizes) and np.ptp(held_out, axis=1).any()):
        return np.zeros(len(sizes))
    from scipy.optimize import brentq  # Slow to import, and only unequal classes need it.
    from scipy.special import softmax

    scarcity, blur = np.log(sizes).mean() - np.log(sizes), 0.1 * held_out.std(axis=1).mean()

    def lean_to_small_classes(slope: float) -> float:
        return float(weights @ softmax((held_out - slope * scarcity) / blur, axis=1) @ scarcity)

    steepest = 10 * np.ptp(held_out) / abs(scarcity).max() * len(sizes)
    slope = brentq(lean_to_small_classes, -steepest, steepest, xtol=1e-3 * blur)
    handicaps: Doubles = slope * scarcity * scarcity.var() / (scarcity.var() + _SIZE_NOISE)
    return handicaps
