import numpy as np
import pandas as pd
import pytest
from scipy import linalg, stats

from howdeep_analysis.behavior.anova import compare_conditions


def accuracies(people, conditions, seed=0, effect=0.02):
    rng = np.random.default_rng(seed)
    noise = rng.normal(0, 0.01, (people, conditions)) * np.arange(1, conditions + 1)
    return rng.normal(0.7, 0.05, (people, 1)) + effect * np.arange(conditions) + noise


def compared(table):
    parts = {
        str(name): pd.DataFrame({"participant": range(len(table)), "correct": column}).dropna()
        for name, column in enumerate(table.T)
    }
    return compare_conditions(parts, [])


def test_the_same_people_in_two_conditions_get_the_paired_test():
    table = accuracies(12, 2)
    anova, paired = compared(table), stats.ttest_rel(*table.T)
    assert anova.repeated_measures and (anova.df_between, anova.df_within) == pytest.approx((1, 11))
    assert (anova.p, anova.pairs[0].p) == pytest.approx([paired.pvalue] * 2)
    assert anova.pairs[0].interval == pytest.approx(paired.confidence_interval())


def test_more_conditions_get_the_textbooks_f_with_greenhouse_and_geissers_epsilon():
    table = accuracies(10, 4)
    effects = table.mean(axis=0) - table.mean()
    residuals = table - table.mean(axis=1, keepdims=True) - effects
    f = (10 * (effects**2).sum() / 3) / ((residuals**2).sum() / 27)
    roots = np.linalg.eigvalsh(np.cov(linalg.helmert(4) @ table.T))
    epsilon = roots.sum() ** 2 / (3 * (roots**2).sum())
    anova = compared(table)
    assert (anova.f, anova.p) == pytest.approx((f, stats.f.sf(f, 3 * epsilon, 27 * epsilon)))
    assert anova.pairs[0].p == pytest.approx(min(1, 6 * stats.ttest_rel(*table.T[:2]).pvalue))


def test_people_who_miss_conditions_keep_the_false_alarm_rate():
    def p(seed):
        table = accuracies(20, 3, seed, effect=0)
        table[:5, 0] = table[12:, 2] = np.nan
        return compared(table).p

    assert 0.01 <= np.mean([p(seed) < 0.05 for seed in range(300)]) <= 0.07
