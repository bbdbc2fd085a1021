"""Tests whether accuracy differs between conditions, with the test that the design calls for."""

from itertools import combinations

import numpy as np
import pandas as pd
from scipy import special

from howdeep_analysis.behavior.results import Anova, Pair

ALPHA = 0.05


def compare_conditions(parts: dict[str, pd.DataFrame], notes: list[str]) -> Anova | None:
    """`parts` holds each condition's trials. Adds to `notes` why there is no test."""
    accuracies = pd.DataFrame(
        {name: part.groupby("participant")["correct"].mean() for name, part in parts.items()}
    )
    if accuracies.count().min() < 2:
        notes.append("No ANOVA: it takes at least two participants in every condition.")
    elif (accuracies.max() - accuracies.min()).max() < 1e-12:
        notes.append("No ANOVA: accuracy does not vary within the conditions.")
    elif accuracies.count(axis=1).max() == 1:
        return _between_groups(accuracies)
    elif anova := _repeated_measures(accuracies):
        return anova
    else:
        notes.append("No ANOVA: two conditions differ by the same amount for every participant.")
    return None


def _between_groups(accuracies: pd.DataFrame) -> Anova:
    from scipy import stats

    names = list(accuracies.columns)
    groups = [accuracies[name].dropna() for name in names]
    test, tukey = stats.f_oneway(*groups), stats.tukey_hsd(*groups)
    bounds = tukey.confidence_interval(1 - ALPHA)
    low, high = np.asarray(bounds.low), np.asarray(bounds.high)
    pairs = [
        Pair(
            first=names[i],
            second=names[j],
            difference=tukey.statistic[i, j],
            interval=(low[i, j], high[i, j]),
            p=tukey.pvalue[i, j],
        )
        for i, j in combinations(range(len(names)), 2)
    ]
    return Anova(
        f=test.statistic,
        df_between=len(groups) - 1,
        df_within=sum(map(len, groups)) - len(groups),
        p=test.pvalue,
        pairs=pairs,
    )


def _repeated_measures(accuracies: pd.DataFrame) -> Anova | None:
    """Box's ANOVA-type statistic, which allows for people who did only some of the conditions.

    If everybody did all, it is the repeated-measures F with Greenhouse and Geisser's correction,
    and the pairs are paired t-tests.
    """
    names, counts = list(accuracies.columns), accuracies.count().to_numpy()
    means, freedom = accuracies.mean().to_numpy(), counts.min() - 1
    residuals = np.nan_to_num(accuracies.to_numpy() - means) / np.sqrt(counts * (counts - 1))
    centred = residuals - residuals.mean(axis=1, keepdims=True)
    covariance = centred.T @ centred
    compared = list(combinations(range(len(names)), 2))
    pairs = []
    for i, j in compared:
        difference, error = means[i] - means[j], np.linalg.norm(residuals[:, i] - residuals[:, j])
        if error < 1e-12:
            return None
        pair_freedom = min(counts[i], counts[j]) - 1
        reach = error * special.stdtrit(pair_freedom, 1 - ALPHA / 2 / len(compared))
        p = 2 * special.stdtr(pair_freedom, -abs(difference) / error)
        pairs.append(
            Pair(
                first=names[i],
                second=names[j],
                difference=difference,
                interval=(difference - reach, difference + reach),
                p=min(1, p * len(compared)),
            )
        )
    f = ((means - means.mean()) ** 2).sum() / np.trace(covariance)
    df_between = np.trace(covariance) ** 2 / (covariance**2).sum()
    return Anova(
        repeated_measures=True,
        f=f,
        df_between=df_between,
        df_within=df_between * freedom,
        p=special.fdtrc(df_between, df_between * freedom, f),
        pairs=pairs,
    )
