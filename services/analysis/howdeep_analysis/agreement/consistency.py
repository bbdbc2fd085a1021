"""How well people agree with each other, and whether a readout makes their errors."""

import numpy as np

from howdeep_analysis.agreement.ranks import Array, correlate_pairs, divide, ranks
from howdeep_analysis.agreement.resampling import Tallies, draw_halves, in_batches

SPLITS = 200
FEWEST_SHARED_IMAGES = 20
# Pairs grow with the square of this; their mean is steady long before.
_MOST_PAIRED_PARTICIPANTS = 300


def split_half_rhos(people: Tallies, rng: np.random.Generator) -> Array:
    """Rho between random halves of each image set's participants, on the images that both saw.

    A split with too few such images, or with a half whose scores are all equal, is left out.
    """
    rhos = []
    for half in in_batches(draw_halves(people.image_sets(), SPLITS, rng)):
        halves = half, 1 - half
        counts = [(people.counts @ weights).T for weights in halves]
        shared = (counts[0] > 0) & (counts[1] > 0)
        first, second = (
            _ranks_among(divide((people.sums @ weights).T, count), shared)
            for weights, count in zip(halves, counts, strict=True)
        )
        usable = (shared.sum(axis=1) >= FEWEST_SHARED_IMAGES) & first.any(1) & second.any(1)
        rhos.append(correlate_pairs(first, second)[usable])
    return np.concatenate(rhos)


def _ranks_among(values: Array, present: Array) -> Array:
    """Centred ranks of the present values in each row, and 0 for the others."""
    absent = (~present).sum(axis=1, keepdims=True)
    result: Array = (ranks(np.where(present, values, np.inf)) + absent / 2) * present
    return result


def readout_kappas(model: Array, people: Tallies) -> list[Array]:
    """Per curve, Cohen's kappa with each participant for whom it is defined."""
    right = (np.sign(model) + 1) / 2
    kappas, defined = _kappa(
        trials=people.counts.sum(axis=0),
        first=right @ people.counts,
        second=people.sums.sum(axis=0),
        both=right @ people.sums,
    )
    return [row[keep] for row, keep in zip(kappas, defined, strict=True)]


def human_kappas(people: Tallies, rng: np.random.Generator) -> Array:
    """Cohen's kappa for each pair of participants who share enough images."""
    chosen = np.sort(rng.permutation(people.counts.shape[1])[:_MOST_PAIRED_PARTICIPANTS])
    counts = people.counts[:, chosen].toarray()
    seen, right = np.sign(counts), divide(people.sums[:, chosen].toarray(), counts)
    shared, right_of_shared = seen.T @ seen, right.T @ seen
    kappas, defined = _kappa(shared, right_of_shared, right_of_shared.T, right.T @ right)
    result: Array = kappas[np.triu(defined & (shared >= FEWEST_SHARED_IMAGES), 1)]
    return result


def _kappa(trials: Array, first: Array, second: Array, both: Array) -> tuple[Array, Array]:
    """Kappa and whether it is defined, from the numbers of trials on which each was right."""
    chance_disagreement = first * (trials - second) + second * (trials - first)
    return divide(
        2 * (both * trials - first * second), chance_disagreement
    ), chance_disagreement > 0
