"""One linear readout: cross-validation chooses C and the boundary, then all images are fit."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from howdeep_analysis.readout.feature_matrix import FeatureMatrix
from howdeep_analysis.readout.solver import Heartbeat, solve, unwatched
from howdeep_proto.arrays import Doubles, Flags, Indices
from howdeep_proto.options.readout import ReadoutOptions

MAX_WIDENINGS = 3
"""Powers of ten by which the grid of C may grow."""
TIE = 0.001
"""Accuracies this close always count as equal."""
BALANCED_SHARE = 0.45
"""If the smaller class has less than this share, cross-validation places the boundary."""

# Fits that only rank the values of C need fewer digits than the one that is kept.
ROUGH_TOLERANCE, FINAL_TOLERANCE = 3e-3, 5e-5


@dataclass(frozen=True)
class Choice:
    C: float
    threshold: float | Doubles
    """The distance from the fitted boundary at which classes are told apart; of many, one each."""
    accuracies: dict[float, float]
    """Cross-validated balanced accuracy of each C that was tried, in ascending order of C."""
    at_edge: bool
    converged: bool


@dataclass(frozen=True)
class Validation:
    """How one C did on the held-out images."""

    credits: Doubles
    """What each image adds to the balanced accuracy, which is their mean."""
    threshold: float | Doubles
    converged: bool


@dataclass(frozen=True)
class Boundaries:
    weights: Doubles
    """(labellings, units)"""
    intercepts: Doubles
    converged: bool


def choose(
    matrix: FeatureMatrix,
    is_target: Flags,
    trains: Flags,
    tests: Flags,
    options: ReadoutOptions,
    widenings: int = MAX_WIDENINGS,
    heartbeat: Heartbeat = unwatched,
) -> Choice:
    """For two classes. `trains` and `tests` are (folds, images)."""
    fold_costs = np.array([class_weights(is_target, train) for train in trains])
    tested = is_target[np.nonzero(tests)[1]]

    def validate(Cs: list[float]) -> dict[float, Validation]:
        costs = np.concatenate([C * fold_costs for C in Cs])
        signs = np.tile(np.where(is_target, 1.0, -1.0), (len(costs), 1))
        fits = solve(matrix, signs, costs, options.classifier, ROUGH_TOLERANCE, heartbeat)
        by_fold = distances(fits.decisions, fits.weights).reshape(-1, *tests.shape)
        found = {}
        for C, held_out in zip(Cs, by_fold[:, tests], strict=True):
            midway = (held_out[tested].mean() + held_out[~tested].mean()) / 2
            threshold = midway if is_unbalanced(is_target) else 0.0
            credits = _credits(held_out - threshold, tested)
            found[C] = Validation(credits, threshold, bool(fits.converged.all()))
        return found

    return search_grid(validate, trains, options, widenings)


def search_grid(
    validate: Callable[[list[float]], dict[float, Validation]],
    trains: Flags,
    options: ReadoutOptions,
    widenings: int,
) -> Choice:
    """The smallest C that ties with the best."""
    tried: dict[float, Validation] = {}
    untried = list(options.c_grid)
    for _ in range(widenings + 1):
        tried |= validate(untried)
        credits = {C: it.credits for C, it in tried.items()}
        tied = _tied_with_the_best(credits, standard_errors=int(options.c_rule == "one-se"))
        if not (untried := _beyond_the_edge(tied, sorted(credits))):
            break
    # The small class is overfitted more, by a margin that shrinks as the training set grows.
    # The square root gave the most even answers on the Delorme data.
    threshold = tried[tied[0]].threshold * float(trains.mean() ** 0.5)
    accuracies = {C: float(credits[C].mean()) for C in sorted(credits)}
    converged = all(it.converged for it in tried.values())
    return Choice(tied[0], threshold, accuracies, bool(untried), converged)


def fit(
    matrix: FeatureMatrix,
    labellings: Flags,
    choice: Choice,
    options: ReadoutOptions,
    heartbeat: Heartbeat = unwatched,
    tolerance: float = FINAL_TOLERANCE,
) -> Boundaries:
    """A boundary for each row of `labellings`. The choice was made for the first."""
    costs = choice.C * np.array([class_weights(is_target) for is_target in labellings])
    signs = np.where(labellings, 1.0, -1.0)
    fits = solve(matrix, signs, costs, options.classifier, tolerance, heartbeat)
    intercepts = fits.intercepts.copy()
    intercepts[0] -= choice.threshold * np.linalg.norm(fits.weights[0])
    return Boundaries(fits.weights, intercepts, choice.converged and bool(fits.converged.all()))


def distances(decisions: Doubles, weights: Doubles) -> Doubles:
    """Decision values over the length of their row's weights; zero where there is no boundary."""
    lengths = np.linalg.norm(weights, axis=1, keepdims=True)
    return decisions / np.where(lengths > 0, lengths, np.inf)


def is_unbalanced(answers: Flags | Indices) -> bool:
    sizes = np.bincount(answers, minlength=2)
    return bool(sizes.min() / (sizes.min() + sizes.max()) < BALANCED_SHARE)


def softly_right(scores: Doubles, spread: float) -> Doubles:
    """An image very near the boundary is partly right, so rounding can't tip the choice of C."""
    right: Doubles = (1 + np.tanh(scores / (0.1 * spread or 1e-30))) / 2
    return right


def class_weights(answers: Flags | Indices, included: Flags | None = None) -> Doubles:
    """All classes weigh the same, and the weights of the included images average 1."""
    included = np.ones(len(answers), bool) if included is None else included
    sizes = np.bincount(answers, included)
    weights: Doubles = included * sizes.mean() / sizes[answers.astype(int)]
    return weights


def _credits(held_out: Doubles, is_target: Flags) -> Doubles:
    spread = np.sqrt((held_out[is_target].var() + held_out[~is_target].var()) / 2)
    right = softly_right(np.where(is_target, held_out, -held_out), spread)
    return right * class_weights(is_target)


def _tied_with_the_best(credits: dict[float, Doubles], standard_errors: int) -> list[float]:
    """Ascending. The standard error is that of the difference, image by image."""
    best = max(credits.values(), key=np.mean)
    shortfalls = {C: best - credits[C] for C in sorted(credits)}
    return [
        C
        for C, shortfall in shortfalls.items()
        if shortfall.mean() <= max(TIE, standard_errors * shortfall.std() / len(best) ** 0.5)
    ]


def _beyond_the_edge(tied: list[float], grid: list[float]) -> list[float]:
    """The next C to try, if the first or last of several is the best with no tie."""
    is_fixed, has_clear_winner = len(grid) == 1, len(tied) == 1
    if is_fixed or not has_clear_winner or tied[0] not in (grid[0], grid[-1]):
        return []
    factor = 0.1 if tied[0] == grid[0] else 10
    return [float(f"{tied[0] * factor:.12g}")]  # Without the product's rounding error.
