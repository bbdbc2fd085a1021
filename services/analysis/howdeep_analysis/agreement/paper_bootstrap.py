"""The uncertainty of Eberhardt, Cader and Serre (2016), kept for comparison with ours."""

import numpy as np

from howdeep_analysis.agreement.ranks import Array, correlate, correlate_pairs, ranks
from howdeep_analysis.agreement.resampling import Tallies, count_picks

RUNS = 300
PAIRS = 1000
SHARE_DRAWN = 180 / 204


def paper_bootstrap(model: Array, people: Tallies, rng: np.random.Generator) -> tuple[Array, float]:
    """(curves, 3) mean, low and high of rho over the runs, and the inter-subject agreement."""
    count = people.counts.shape[1]
    weights = count_picks(count, round(count * SHARE_DRAWN), RUNS, rng)
    runs = ranks(people.weighted_means(weights).T)
    rhos = correlate(ranks(model), runs)
    first = rng.integers(RUNS, size=PAIRS)
    second = (first + rng.integers(1, RUNS, size=PAIRS)) % RUNS
    return (
        np.column_stack([rhos.mean(axis=1), *np.percentile(rhos, [2.5, 97.5], axis=1)]),
        float(correlate_pairs(runs[first], runs[second]).mean()),
    )
