"""Fits many linear classifiers to the same features at once.

Problem k finds the weights w and the unpenalised intercept b that minimise

    |w|^2 / 2 + sum_i costs[k, i] * loss(signs[k, i] * (w . x_i + b))

so a fold is a row of costs with zeros, and all folds and values of C share each matrix product.
The method is preconditioned conjugate gradients with a line search that needs no product.

At a large C, each image that reaches the hinge cuts a step short. So the hinge is softened and
moved, image by image, to where the soft one pushes as hard as the real one (the method of
multipliers). The solution is the same and takes a third of the steps.
"""

from collections.abc import Callable
from contextlib import nullcontext
from dataclasses import dataclass, fields

import numpy as np
from numpy.typing import NDArray

from howdeep_analysis.readout import thin_products
from howdeep_analysis.readout.blas import single_threaded_blas
from howdeep_analysis.readout.feature_matrix import (
    Array,
    Design,
    GramDesign,
    like,
    namespace,
    on_host,
    row_dots,
)
from howdeep_proto.errors import InputError
from howdeep_proto.options.readout import Classifier

MAX_STEPS = 1000
_TINY = 1e-30

Heartbeat = Callable[[], None]
"""Called at every step. It may raise to stop the work."""


def unwatched() -> None:
    """The default heartbeat."""


def _squared_hinge(margins: Array, costs: Array) -> tuple[Array, Array]:
    """Minus the first derivative, and the second."""
    curvatures = 2 * costs * (margins < 1)
    return curvatures * (1 - margins), curvatures


def _logistic(margins: Array, costs: Array) -> tuple[Array, Array]:
    doubts = 1 / (1 + namespace(margins).exp(margins.clip(max=60)))
    forces = costs * doubts
    return forces, forces * (1 - doubts)


Loss = Callable[[Array, Array], tuple[Array, Array]]


@dataclass(frozen=True)
class Solution:
    """A row per problem."""

    weights: NDArray[np.float64]
    intercepts: NDArray[np.float64]
    decisions: NDArray[np.float64]
    """(problems, images), also for the images that cost nothing."""
    converged: NDArray[np.bool_]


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
    """The problems that are not finished."""

    problems: Array
    signs: Array
    costs: Array
    softness: Array
    anchors: Array
    """The forces on the images when the hinges were last moved."""
    at: _Point
    direction: _Point
    pull: Array
    """Minus the last gradient, with the intercept's as `intercept_pull`."""
    intercept_pull: Array
    promise: Array
    """The last gradient's squared length; infinite where the search is to start afresh."""

    def only(self, rows: Array) -> "_Search":
        return _Search(*(getattr(self, field.name)[rows] for field in fields(self)))


def solve(
    design: Design,
    signs: NDArray[np.float64],
    costs: NDArray[np.float64],
    classifier: Classifier,
    tolerance: float,
    heartbeat: Heartbeat = unwatched,
) -> Solution:
    """`signs` (+1 or -1) and `costs` are (problems, images).

    `tolerance` is roughly the relative error that is left in the weights.
    """
    loss = _squared_hinge if classifier == "svm" else _logistic
    search = _start(design, signs, costs, soften=classifier == "svm")
    found = search.at[search.problems]
    converged = np.zeros(len(costs), dtype=bool)
    # Where the best weights are all zero, no relative error can be reached.
    rounding = 1e-13 * search.costs.sum(axis=1, keepdims=True)
    tiled = not isinstance(design, GramDesign) and thin_products.suits(design.features, len(costs))
    with single_threaded_blas() if tiled else nullcontext():
        for step in range(1, MAX_STEPS + 1):
            heartbeat()
            error = _advance(design, search, loss)
            at = search.at
            square = row_dots(at.vectors, design.covectors(at.vectors, at.outputs))
            done = (error <= tolerance**2 * square + rounding[search.problems])[:, 0]
            if done.any() or step == MAX_STEPS:
                rows = search.problems
                found.vectors[rows], found.intercepts[rows] = at.vectors, at.intercepts
                found.outputs[rows] = at.outputs
                converged[rows[done].tolist()] = True
                search = search.only(~done)
            if done.all():
                break
    outputs, intercepts = on_host(found.outputs), on_host(found.intercepts)
    # At a tiny C the outputs are no larger than float32's error in the intercept: refine it.
    forces, curvatures = loss(signs * (outputs + intercepts), costs)
    intercepts = intercepts + row_dots(signs, forces) / curvatures.sum(axis=1)[:, None].clip(_TINY)
    weights = on_host(design.weights(found.vectors))
    if not np.isfinite(weights).all():
        raise InputError("The readout overflowed. Use smaller values of C, or scale the features.")
    return Solution(weights, intercepts[:, 0], outputs + intercepts, converged)


def _start(
    design: Design, signs: NDArray[np.float64], costs: NDArray[np.float64], soften: bool
) -> _Search:
    def full(width: int, value: float = 0) -> Array:
        return like(np.full((len(costs), width), value), design.features)

    # Measured: the more the images outnumber the units, the less a soft hinge helps.
    softness = design.mean_square / 1.5 * min(1, design.units / design.images) if soften else 0
    width = design.axes.vectors.shape[1]
    origin = _Point(full(width), full(1), full(design.images))
    return _Search(
        problems=namespace(design.features).arange(len(costs), device=design.features.device),
        signs=like(signs, design.features),
        costs=like(costs, design.features),
        softness=full(1, softness),
        anchors=full(design.images),
        at=origin,
        direction=origin,
        pull=full(width),
        intercept_pull=full(1),
        promise=full(1, np.inf),
    )


def _advance(design: Design, search: _Search, loss: Loss) -> Array:
    """Takes one step. Returns an estimate of the weights' squared error."""
    xp, at, signs = namespace(search.costs), search.at, search.signs
    costs = search.costs / (1 + 2 * search.softness * search.costs)
    margins = signs * (at.outputs + at.intercepts) - search.softness * search.anchors
    forces, curvatures = loss(margins, costs)
    signed = signs * forces
    pull = design.combine(signed) - at.vectors
    intercept_pull = signed.sum(axis=1, keepdims=True)

    guess = _newton_guess(design, pull, intercept_pull, curvatures)
    covectors = design.covectors(guess.vectors, guess.outputs)
    promise = abs(row_dots(pull, covectors)) + intercept_pull * guess.intercepts + _TINY
    overlap = row_dots(search.pull, covectors) + search.intercept_pull * guess.intercepts
    polak_ribiere = ((promise - overlap) / search.promise).clip(min=0)
    direction = guess.plus(polak_ribiere, search.direction)

    covectors = design.covectors(direction.vectors, direction.outputs)
    length, forces = _line_search(
        lambda shift: loss(margins + shift, costs),
        rates=signs * (direction.outputs + direction.intercepts),
        penalty=(row_dots(at.vectors, covectors), row_dots(direction.vectors, covectors)),
        start=(forces, curvatures),
    )
    search.at, search.direction = at.plus(length, direction), direction
    search.pull, search.intercept_pull = pull, intercept_pull

    # Hinges move once that gains more than another step would; each time they also harden.
    change = forces - search.anchors
    misplaced = search.softness * row_dots(change, change)
    move = promise < misplaced / 2
    search.anchors = search.anchors + move * change
    search.softness = xp.where(move, search.softness / 1.1, search.softness)
    search.promise = xp.where(move, xp.inf, promise)
    return promise + misplaced


def _newton_guess(design: Design, pull: Array, intercept_pull: Array, curvatures: Array) -> _Point:
    """Newton's step if the loss curved alike at all images, and all lesser axes were alike."""
    axes = design.axes
    curvature = curvatures.sum(axis=1, keepdims=True)
    # With no image at its hinge nothing holds the intercept, and nothing pulls it either.
    intercepts = intercept_pull / curvature.clip(min=_TINY)
    shrink = 1 / (1 + curvature * axes.variances)
    rest = shrink[:, :1] if len(axes.variances) else 1
    vectors = rest * pull + ((pull @ axes.covectors.T) * (shrink - rest)) @ axes.vectors
    return _Point(vectors, intercepts, design.outputs(vectors))


def _line_search(
    loss_after: Callable[[Array], tuple[Array, Array]],
    rates: Array,
    penalty: tuple[Array, Array],
    start: tuple[Array, Array],
) -> tuple[Array, Array]:
    """The best step's length, by Newton's method inside a bracket, and the forces there.

    Margins change at `rates`; `penalty` is the slope and the curvature of |w|^2 / 2.
    """
    xp = namespace(rates)
    (forces, curvatures), squares = start, rates * rates
    slope = penalty[0] - row_dots(forces, rates)
    flat = 0.05 * abs(slope)
    length = xp.zeros_like(slope)
    low, high = length - 1e9, length + 1e9
    settled = slope == 0
    for _ in range(12):
        low, high = xp.where(slope < 0, length, low), xp.where(slope > 0, length, high)
        newton = length - slope / (penalty[1] + row_dots(curvatures, squares)).clip(min=_TINY)
        trial = xp.where((low < newton) & (newton < high), newton, (low + high) / 2)
        length = xp.where(settled, length, trial)
        forces, curvatures = loss_after(length * rates)
        slope = penalty[0] + length * penalty[1] - row_dots(forces, rates)
        settled = abs(slope) <= flat
        if settled.all():
            break
    return length, forces
