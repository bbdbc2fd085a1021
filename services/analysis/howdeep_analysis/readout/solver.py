"""Fits many linear classifiers to the same features at once.

Problem k finds the weights w and the unpenalised intercept b that minimise

    |w|^2 / 2 + sum_i costs[k, i] * loss(signs[k, i] * (w . x_i + b))

so a fold is a row of costs with zeros, and all folds and values of C share each matrix product.
The method is nonlinear conjugate gradients (Polak-Ribiere), preconditioned with the features'
leading principal axes, with a line search that needs no product.

At a large C the squared hinge bends so sharply that each image which reaches it cuts a step short.
The SVM therefore uses the method of multipliers: it minimises a smoothed hinge, shifted for each
image by a multiplier, and moves the multipliers toward the dual variables. The solution is the
same and takes a third of the steps.
"""

from collections.abc import Callable
from contextlib import nullcontext
from dataclasses import astuple, dataclass, fields, replace

import numpy as np

from howdeep_analysis.readout.blas import single_threaded_blas
from howdeep_analysis.readout.feature_matrix import (
    Array,
    FeatureMatrix,
    like,
    namespace,
    on_host,
    row_dots,
)
from howdeep_proto.arrays import Doubles, Flags
from howdeep_proto.errors import InputError, is_out_of_memory
from howdeep_proto.options.readout import Classifier

MAX_STEPS = 1000
_MAX_LINE_STEPS = 12
_SMOOTHING_DECAY = 1.1
_TINY = 1e-30

Heartbeat = Callable[[], None]
"""Called at every step. It may raise to stop the work."""
Loss = Callable[[Array, Array], tuple[Array, Array]]
"""Margins and costs -> the duals (minus the first derivative) and the curvatures (the second)."""


def unwatched() -> None:
    """The default heartbeat."""


def _squared_hinge(margins: Array, costs: Array) -> tuple[Array, Array]:
    curvatures = 2 * costs * (margins < 1)
    return curvatures * (1 - margins), curvatures


def _logistic(margins: Array, costs: Array) -> tuple[Array, Array]:
    chance_of_error = 1 / (1 + namespace(margins).exp(margins.clip(max=60)))
    duals = costs * chance_of_error
    return duals, duals * (1 - chance_of_error)


@dataclass(frozen=True)
class Solution:
    """A row per problem."""

    weights: Doubles
    intercepts: Doubles
    decisions: Doubles
    """(problems, images), also for the images that cost nothing."""
    converged: Flags


@dataclass
class _Point:
    """Per problem: a vector, an intercept, and the vector's outputs, which save a product."""

    vectors: Array
    intercepts: Array
    outputs: Array

    def plus(self, factors: Array, other: "_Point") -> "_Point":
        return _Point(
            self.vectors + factors * other.vectors,
            self.intercepts + factors * other.intercepts,
            self.outputs + factors * other.outputs,
        )

    def __getitem__(self, rows: Array) -> "_Point":
        return _Point(self.vectors[rows], self.intercepts[rows], self.outputs[rows])


@dataclass
class _Search:
    """The problems that are not finished, a row each."""

    problems: Array
    signs: Array
    costs: Array
    smoothing: Array
    """The inverse of the augmented Lagrangian's penalty; 0 leaves the loss as it is."""
    multipliers: Array
    iterate: _Point
    direction: _Point
    residual: Array
    """The last negative gradient."""
    intercept_residual: Array
    residual_norm: Array
    """Its squared preconditioned norm. Infinity restarts the conjugate directions."""

    def only(self, rows: Array) -> "_Search":
        return _Search(*(getattr(self, field.name)[rows] for field in fields(self)))


def solve(
    matrix: FeatureMatrix,
    signs: Doubles,
    costs: Doubles,
    classifier: Classifier,
    tolerance: float,
    heartbeat: Heartbeat = unwatched,
) -> Solution:
    """`signs` (+1 or -1) and `costs` are (problems, images).

    `tolerance` is roughly the relative error that is left in the weights. Problems that do not
    fit in memory together are solved in halves.
    """
    try:
        return _solve_together(matrix, signs, costs, classifier, tolerance, heartbeat)
    except (MemoryError, RuntimeError) as error:
        if len(costs) == 1 or not is_out_of_memory(error):
            raise
    middle = len(costs) // 2
    halves = [
        astuple(solve(matrix, signs[rows], costs[rows], classifier, tolerance, heartbeat))
        for rows in (slice(middle), slice(middle, None))
    ]
    return Solution(*map(np.concatenate, zip(*halves, strict=True)))


def _solve_together(
    matrix: FeatureMatrix,
    signs: Doubles,
    costs: Doubles,
    classifier: Classifier,
    tolerance: float,
    heartbeat: Heartbeat,
) -> Solution:
    loss = _squared_hinge if classifier == "svm" else _logistic
    search = _start(matrix, signs, costs, classifier)
    found = search.iterate[search.problems]
    converged = np.zeros(len(costs), dtype=bool)
    # Where the best weights are all zero, no relative error can be reached.
    rounding = 1e-13 * search.costs.sum(axis=1, keepdims=True)
    with single_threaded_blas() if matrix.is_tiled(len(costs)) else nullcontext():
        for step in range(1, MAX_STEPS + 1):
            heartbeat()
            squared_error = _step(matrix, search, loss)
            now, rows = search.iterate, search.problems
            squared_length = row_dots(now.vectors, matrix.covectors(now.vectors, now.outputs))
            done = (squared_error <= tolerance**2 * squared_length + rounding[rows])[:, 0]
            if done.any() or step == MAX_STEPS:
                found.vectors[rows], found.intercepts[rows] = now.vectors, now.intercepts
                found.outputs[rows] = now.outputs
                converged[rows[done].tolist()] = True
                search = search.only(~done)
            if done.all():
                break
    outputs, intercepts = on_host(found.outputs), on_host(found.intercepts)
    # At a tiny C the outputs are no larger than float32's error in the intercept: refine it.
    duals, curvatures = loss(signs * (outputs + intercepts), costs)
    intercepts = intercepts + row_dots(signs, duals) / curvatures.sum(axis=1)[:, None].clip(_TINY)
    weights = on_host(matrix.weights(found.vectors))
    if not np.isfinite(weights).all():
        raise InputError("The readout overflowed. Use smaller values of C, or scale the features.")
    return Solution(weights, intercepts[:, 0], outputs + intercepts, converged)


def _start(
    matrix: FeatureMatrix, signs: Doubles, costs: Doubles, classifier: Classifier
) -> _Search:
    def full(width: int, value: float = 0) -> Array:
        return like(np.full((len(costs), width), value), matrix.features)

    # The more the images outnumber the units, the less smoothing helps.
    smoothing = matrix.mean_square / 1.5 * min(1, matrix.units / matrix.images)
    width = matrix.axes.vectors.shape[1]
    origin = _Point(full(width), full(1), full(matrix.images))
    # The best intercept for zero weights. From any other, a class against many starts with a
    # gradient that is nearly all in the Gram matrix's null space, where rounding takes over.
    lean = (row_dots(signs, costs) / costs.sum(axis=1, keepdims=True).clip(_TINY)).round(9)
    intercepts = lean if classifier == "svm" else 2 * np.arctanh(lean.clip(-0.999, 0.999))
    return _Search(
        problems=namespace(matrix.features).arange(len(costs), device=matrix.features.device),
        signs=like(signs, matrix.features),
        costs=like(costs, matrix.features),
        smoothing=full(1, smoothing if classifier == "svm" else 0),
        multipliers=full(matrix.images),
        iterate=replace(origin, intercepts=like(intercepts, matrix.features)),
        direction=origin,
        residual=full(width),
        intercept_residual=full(1),
        residual_norm=full(1, np.inf),
    )


def _step(matrix: FeatureMatrix, search: _Search, loss: Loss) -> Array:
    """Takes one step. Returns an estimate of the weights' squared error."""
    now, signs = search.iterate, search.signs
    costs = search.costs / (1 + 2 * search.smoothing * search.costs)
    margins = signs * (now.outputs + now.intercepts) - search.smoothing * search.multipliers
    duals, curvatures = loss(margins, costs)
    signed_duals = signs * duals
    residual = matrix.combine(signed_duals) - now.vectors
    intercept_residual = signed_duals.sum(axis=1, keepdims=True)

    descent = _precondition(matrix, residual, intercept_residual, curvatures)
    covectors = matrix.covectors(descent.vectors, descent.outputs)
    norm = abs(row_dots(residual, covectors)) + intercept_residual * descent.intercepts + _TINY
    overlap = row_dots(search.residual, covectors) + search.intercept_residual * descent.intercepts
    polak_ribiere = ((norm - overlap) / search.residual_norm).clip(min=0)
    direction = descent.plus(polak_ribiere, search.direction)

    covectors = matrix.covectors(direction.vectors, direction.outputs)
    length, duals = _line_search(
        lambda shift: loss(margins + shift, costs),
        rates=signs * (direction.outputs + direction.intercepts),
        penalty_slope=row_dots(now.vectors, covectors),
        penalty_curvature=row_dots(direction.vectors, covectors),
        start=(duals, curvatures),
    )
    search.iterate, search.direction = now.plus(length, direction), direction
    search.residual, search.intercept_residual = residual, intercept_residual
    search.residual_norm = norm
    return norm + _update_multipliers(search, duals)


def _update_multipliers(search: _Search, duals: Array) -> Array:
    """Returns the squared error that the multipliers caused before the update.

    They are updated once that error outweighs the gradient's. This changes the objective, so the
    conjugate directions restart.
    """
    xp, change = namespace(duals), duals - search.multipliers
    squared_error = search.smoothing * row_dots(change, change)
    is_due = search.residual_norm < squared_error / 2
    search.multipliers = search.multipliers + is_due * change
    search.smoothing = xp.where(is_due, search.smoothing / _SMOOTHING_DECAY, search.smoothing)
    search.residual_norm = xp.where(is_due, xp.inf, search.residual_norm)
    return squared_error


def _precondition(
    matrix: FeatureMatrix, residual: Array, intercept_residual: Array, curvatures: Array
) -> _Point:
    """Newton's step for an approximate Hessian.

    It takes the loss to curve alike at all images, and gives all minor axes the variance of the
    smallest leading one.
    """
    axes = matrix.axes
    curvature = curvatures.sum(axis=1, keepdims=True)
    # If no image is inside the margin, the intercept's residual is zero too.
    intercepts = intercept_residual / curvature.clip(min=_TINY)
    leading = 1 / (1 + curvature * axes.variances)
    minor = leading[:, :1] if len(axes.variances) else 1
    vectors = minor * residual + ((residual @ axes.covectors.T) * (leading - minor)) @ axes.vectors
    return _Point(vectors, intercepts, matrix.outputs(vectors))


def _line_search(
    loss_after: Callable[[Array], tuple[Array, Array]],
    rates: Array,
    penalty_slope: Array,
    penalty_curvature: Array,
    start: tuple[Array, Array],
) -> tuple[Array, Array]:
    """The best step's length, by Newton's method inside a bracket, and the duals there.

    Margins change at `rates`. The penalty is |w|^2 / 2, and `start` is the loss at length 0.
    """
    xp = namespace(rates)
    (duals, curvatures), squared_rates = start, rates * rates
    slope = penalty_slope - row_dots(duals, rates)
    flat_enough = 0.05 * abs(slope)
    length = xp.zeros_like(slope)
    low, high = length - 1e9, length + 1e9
    settled = slope == 0
    for _ in range(_MAX_LINE_STEPS):
        low, high = xp.where(slope < 0, length, low), xp.where(slope > 0, length, high)
        curvature = penalty_curvature + row_dots(curvatures, squared_rates)
        newton = length - slope / curvature.clip(min=_TINY)
        trial = xp.where((low < newton) & (newton < high), newton, (low + high) / 2)
        length = xp.where(settled, length, trial)
        duals, curvatures = loss_after(length * rates)
        slope = penalty_slope + length * penalty_curvature - row_dots(duals, rates)
        settled = abs(slope) <= flat_enough
        if settled.all():
            break
    return length, duals
