"""Spearman's rho for many curves and draws at once.

Ties get their mean rank. Where either side has no variance, rho is 0: that is the right value for
a draw, and callers rule it out beforehand for an estimate.
"""

from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy.sparse import csr_array

Array = NDArray[Any]


def ranks(values: Array) -> Array:
    """(rows, n) -> each row's ranks, less their mean."""
    rows, n = values.shape
    order = np.argsort(values)
    order += n * np.arange(rows)[:, None]
    ordered = np.sort(values)
    opens_tie = np.ones(values.shape, bool)
    np.not_equal(ordered[:, 1:], ordered[:, :-1], out=opens_tie[:, 1:])
    starts = np.flatnonzero(opens_tie)
    sizes = np.diff(starts, append=values.size)
    result = np.empty((rows, n))
    result.ravel()[order.ravel()] = np.repeat(starts + (sizes - n) / 2, sizes)
    result -= n * np.arange(rows)[:, None]
    return result


def correlate(first: Array, second: Array) -> Array:
    """Centred rows, (a, n) and (b, n) -> (a, b) correlations."""
    squares = np.outer(np.vecdot(first, first), np.vecdot(second, second))
    return divide(first @ second.T, np.sqrt(squares))


def correlate_pairs(first: Array, second: Array) -> Array:
    """Centred rows, both (rows, n) -> the correlation of each row with its counterpart."""
    squares = np.vecdot(first, first) * np.vecdot(second, second)
    return divide(np.vecdot(first, second), np.sqrt(squares))


def divide(numerator: Array, denominator: Array) -> Array:
    """0 where the denominator is."""
    result: Array = numerator / np.where(denominator == 0, np.inf, denominator)
    return result


def weighted_rho(model: Array, human: Array, weights: Array) -> Array:
    """(curves, draws): rho when image i occurs `weights[i, draw]` times.

    `model` is (curves, images) and `human` is (images,). A draw never changes the order of the
    images, so nothing is sorted again: an image's rank is the weight that comes before it.
    """
    weights = weights.astype(np.float32, copy=False)
    total = weights.sum(axis=0)
    group, sizes = _tie_groups(human, weights)
    human_ranks = np.cumsum(sizes, axis=0) - (sizes + total) / 2
    weighted_human = weights * human_ranks[group]

    order = np.argsort(model, kind="stable")
    products = _sweep(order, weights, weighted_human, total)
    squares = np.tile(_rank_squares(weights), (len(model), 1))
    tied = np.flatnonzero((np.diff(np.take_along_axis(model, order, 1)) == 0).any(axis=1))
    if tied.size:
        # A tie's mean rank is halfway between its ranks in one order and in the opposite one.
        opposite = np.argsort(-model[tied], kind="stable")[:, ::-1]
        products[tied] = (products[tied] + _sweep(opposite, weights, weighted_human, total)) / 2
        squares[tied] = [_rank_squares(_tie_groups(row, weights)[1]) for row in model[tied]]
    return divide(products, np.sqrt(squares * _rank_squares(sizes)))


def _sweep(order: Array, weights: Array, weighted_human: Array, total: Array) -> Array:
    """Sums rank times `weighted_human`, from each curve's lowest image to its highest.

    One step handles all curves and draws and stays in the processor's cache, which makes this
    loop several times faster than `cumsum` over the whole array.
    """
    rank = np.tile(-total / 2, (len(order), 1))
    products = np.zeros_like(rank)
    for images in order.T:
        rank += weights[images]
        step = weighted_human[images]
        step *= rank
        products += step
    # `rank` was that of an image's last copy; its mean rank is half its weight lower.
    result: Array = products - np.einsum("id,id->d", weights, weighted_human) / 2
    return result


def _tie_groups(values: Array, weights: Array) -> tuple[Array, Array]:
    """Each image's group of equal values, from low to high, and the (groups, draws) weights."""
    group = np.unique(values, return_inverse=True)[1]
    members = csr_array((np.ones(len(group), np.float32), (group, np.arange(len(group)))))
    return group, members @ weights


def _rank_squares(sizes: Array) -> Array:
    """The sum of squared centred ranks, from the sizes of the ties."""
    cubes = np.einsum("id,id,id->d", sizes, sizes, sizes, dtype=np.float64)
    result: Array = (sizes.sum(axis=0).astype(np.float64) ** 3 - cubes) / 12
    return result
