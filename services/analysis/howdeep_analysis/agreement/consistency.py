"""How well people agree with each other, and whether a readout makes their errors."""

import numpy as np

from howdeep_analysis.agreement.partial import unexplained_in_each_row
from howdeep_analysis.agreement.ranks import Array, correlate_pairs, divide, ranks
from howdeep_analysis.agreement.resampling import Tallies, in_batches

SPLITS = 200
FEWEST_SHARED_IMAGES = 20
MOST_PAIRED_PARTICIPANTS = 300
"""Pairs grow with the square of this; their mean is steady long before."""


def split_half_rhos(people: Tallies, splits: Array, controls: Array | None = None) -> Array:
    """Rho between the two halves of each (participants, splits) column, on the images both saw.

    A split with too few such images, or with a half whose scores are all equal, is left out.
    With (controls, images) values it is the partial rho.
    """
    rhos = []
    for half in in_batches(splits):
        halves = half, 1 - half
        counts = [(people.counts @ weights).T for weights in halves]
        shared = (counts[0] > 0) & (counts[1] > 0)
        first, second = (
            _ranks_among(divide((people.sums @ weights).T, count), shared)
            for weights, count in zip(halves, counts, strict=True)
        )
        usable = (shared.sum(axis=1) >= FEWEST_SHARED_IMAGES) & first.any(1) & second.any(1)
        if controls is not None and len(controls):
            held = np.stack([_ranks_among(control, shared) for control in controls], axis=1)
            first, second = unexplained_in_each_row(np.stack([first, second]), held)
        rhos.append(correlate_pairs(first, second)[usable])
    return np.concatenate(rhos)


def _ranks_among(values: Array, present: Array) -> Array:
    """Centred ranks of the present values in each row, and 0 for the others."""
    absent = (~present).sum(axis=1, keepdims=True)
    result: Array = (ranks(np.where(present, values, np.inf)) + absent / 2) * present
    return result


def readout_kappas(scores: Array, people: Tallies) -> Array:
    """Per row, the mean of Cohen's kappa with each participant; NaN if it is defined for none."""
    right = (np.sign(scores) + 1) / 2
    kappas, defined = _kappa(
        trials=people.counts.sum(axis=0),
        first=right @ people.counts,
        second=people.sums.sum(axis=0),
        both=right @ people.sums,
    )
    return _mean_where(kappas, defined)


def human_kappa(people: Tallies, chosen: Array) -> Array:
    """(1,): its mean over the pairs of `chosen` participants who share enough images, or NaN."""
    counts = people.counts[:, chosen].toarray().astype(np.float32)
    seen, right = (
        np.sign(counts),
        divide(people.sums[:, chosen].toarray(), counts).astype(np.float32),
    )
    shared, right_of_shared, both = (
        (a.T @ b).astype(np.float64) for a, b in ((seen, seen), (right, seen), (right, right))
    )
    kappas, defined = _kappa(shared, right_of_shared, right_of_shared.T, both)
    pairs = np.triu(defined & (shared >= FEWEST_SHARED_IMAGES), 1)
    return _mean_where(kappas.reshape(1, -1), pairs.reshape(1, -1))


def _kappa(trials: Array, first: Array, second: Array, both: Array) -> tuple[Array, Array]:
    """Kappa and whether it is defined, from the numbers of trials on which each was right."""
    chance_disagreement = first * (trials - second) + second * (trials - first)
    kappas = divide(2 * (both * trials - first * second), chance_disagreement)
    return kappas, chance_disagreement > 0


def _mean_where(values: Array, defined: Array) -> Array:
    counts = defined.sum(axis=1)
    return np.where(counts, divide((values * defined).sum(axis=1), counts), np.nan)
