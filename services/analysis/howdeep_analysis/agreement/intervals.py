"""Intervals from resampled correlations, and inference on the largest of them."""

from dataclasses import dataclass
from statistics import NormalDist

import numpy as np

from howdeep_analysis.agreement.ranks import Array, divide
from howdeep_analysis.agreement.resampling import Resampled

ALPHA = 0.05
Z = NormalDist().inv_cdf(1 - ALPHA / 2)

Interval = tuple[float, float, float]
"""Value, low, high."""


@dataclass(frozen=True)
class Peak:
    """Among rows ordered from shallow to deep."""

    rho: Resampled
    row: int
    chances: Array
    """Per row: the share of draws in which it is the best."""
    contenders: Array
    """The rows that can't be ruled out as the best, `row` among them."""
    agrees: bool
    """Some row is above 0, allowing for how many were tried."""
    drop: Interval
    """`row` minus the last row."""


def rho_intervals(rho: Resampled) -> Array:
    return fisher_intervals(rho.value, rho.errors().std(axis=1))


def fisher_intervals(values: Array, standard_errors: Array) -> Array:
    """(rows, 3): value, low, high. Symmetric on Fisher's scale, so within -1 and 1."""
    inside = values.clip(-1 + 1e-12, 1 - 1e-12)
    centre, reach = np.arctanh(inside), Z * standard_errors / (1 - inside**2)
    low, high = np.tanh(centre - reach), np.tanh(centre + reach)
    return np.column_stack([values, np.minimum(low, values), np.maximum(high, values)])


def leads_over_last(rho: Resampled) -> Array:
    """(rows, 3): each row minus the last, with a plain interval."""
    return plain_intervals(rho - rho[[-1]])


def plain_intervals(statistic: Resampled) -> Array:
    return _around(statistic.value, Z * statistic.errors().std(axis=1))


def simultaneous_intervals(statistic: Resampled) -> Array:
    """(rows, 3). In 95% of studies all of them hold."""
    errors = statistic.errors()
    reach = _margins(np.vstack([errors, -errors]), ALPHA)[: len(errors)]
    return _around(statistic.value, np.maximum(reach, Z * errors.std(axis=1)))


def _around(values: Array, reach: Array) -> Array:
    return np.column_stack([values, values - reach, values + reach])


def find_peak(rho: Resampled) -> Peak:
    last = len(rho) - 1
    # Of equal rows the deepest is the peak, so that equality never reads as a drop.
    peak = last - int(rho.value[::-1].argmax())
    in_the_running, shortfalls = [], []
    for row in range(len(rho)):
        leads = rho - rho[[row]]
        errors = leads.errors()
        in_the_running.append(not (leads.value > _margins(errors, ALPHA)).any())
        shortfalls.append((leads.value[:, None] + errors).max(axis=0))
    best = np.equal(shortfalls, np.min(shortfalls, axis=0))
    contenders = np.flatnonzero(in_the_running)
    drop = _picked_difference(rho, peak, contenders, rho, last, np.array([last]))
    # The last row is judged by the interval of the drop alone, so that the two never conflict.
    others = contenders[contenders != last]
    return Peak(
        rho=rho,
        row=peak,
        chances=(best / best.sum(axis=0)).mean(axis=1),
        contenders=others if drop[1] > 0 else np.append(others, last),
        agrees=bool((rho.value > _margins(rho.errors(), ALPHA / 2)).any()),
        drop=drop,
    )


def peak_difference(first: Peak, second: Peak) -> Interval:
    return _picked_difference(
        first.rho, first.row, first.contenders, second.rho, second.row, second.contenders
    )


def _picked_difference(
    first: Resampled,
    first_peak: int,
    first_contenders: Array,
    second: Resampled,
    second_peak: int,
    second_contenders: Array,
) -> Interval:
    """One picked row minus another.

    Picking the best of several inflates it. So the lower end is wide enough to hold for whichever
    contender `first` had offered, and the upper end for whichever `second` had.
    """
    value = float(first.value[first_peak] - second.value[second_peak])
    below = _margins((first[first_contenders] - second[[second_peak]]).errors(), ALPHA / 2)
    above = _margins((second[second_contenders] - first[[first_peak]]).errors(), ALPHA / 2)
    return (
        value,
        value - float(below[first_contenders == first_peak][0]),
        value + float(above[second_contenders == second_peak][0]),
    )


def _margins(errors: Array, alpha: float) -> Array:
    """Per row, a bound such that in all but `alpha` of the draws no row's error exceeds its own."""
    deviation = errors.std(axis=1)
    largest = divide(errors, deviation[:, None]).max(axis=0)
    # Chance in the draws must not make several rows easier to clear than a single one.
    margins: Array = deviation * max(
        np.quantile(largest, 1 - alpha), NormalDist().inv_cdf(1 - alpha)
    )
    return margins
