"""The array code against SciPy, scikit-learn and plain loops."""

import warnings

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import linalg, stats
from sklearn.metrics import cohen_kappa_score

from howdeep_analysis.agreement import consistency
from howdeep_analysis.agreement.jackknife import jackknife
from howdeep_analysis.agreement.ranks import ranks, weighted_rho
from howdeep_analysis.agreement.resampling import (
    Resampled,
    Tallies,
    draw,
    draw_halves,
    draw_weights,
    resample_rho,
    stagger,
)
from howdeep_analysis.readout.replicates import Contrasts

seeds = st.integers(0, 2**32 - 1)


def tallies(outcomes):
    """From (images, participants), NaN where unseen."""
    image, person = np.nonzero(~np.isnan(outcomes))
    return Tallies.of(image, person, outcomes[image, person], outcomes.shape)


@given(seeds, st.integers(1, 60), st.sampled_from([1, 2, 5, 10**6]))
def test_ranks_are_scipys(seed, n, levels):
    values = np.random.default_rng(seed).integers(levels, size=(4, n)) - 0.5
    np.testing.assert_array_equal(ranks(values) + (n + 1) / 2, stats.rankdata(values, axis=1))


@given(seeds, st.integers(3, 60), st.sampled_from([2, 5, 10**6]))
def test_weights_are_repeated_images(seed, n, levels):
    rng = np.random.default_rng(seed)
    model = np.vstack([rng.normal(size=n), rng.integers(3, size=n), np.zeros(n)])
    human, weights = rng.integers(levels, size=n), rng.integers(4, size=(n, 3))
    with warnings.catch_warnings(action="ignore"):
        expected = [
            [stats.spearmanr(row.repeat(w), human.repeat(w)).statistic for w in weights.T]
            for row in model
        ]
    np.testing.assert_allclose(
        weighted_rho(model, human, weights), np.nan_to_num(expected), atol=1e-5
    )


def test_single_precision_holds_for_many_images():
    rng = np.random.default_rng(0)
    human = rng.normal(size=50_000)
    model, weights = human + rng.normal(size=50_000), rng.poisson(size=50_000)
    expected = stats.spearmanr(model.repeat(weights), human.repeat(weights)).statistic
    assert weighted_rho(model[None], human, weights[:, None]).item() == pytest.approx(
        expected, abs=1e-4
    )


def test_every_draw_equals_a_scipy_loop():
    rng = np.random.default_rng(0)
    outcomes, model = rng.integers(2, size=(50, 9)) * 1.0, rng.normal(size=(3, 50))
    draws = draw(tallies(outcomes), np.arange(50) % 2, np.arange(50), 60, rng)
    ours = resample_rho(model, Contrasts.none(3, 50), tallies(outcomes), draws)

    def rho(model, human):
        return stats.spearmanr(model.T, human).statistic[-1, :-1]

    def score(image, half):
        return outcomes[image, draws.participants[:, half % 60] == 1].mean()

    for number, counts in enumerate(draws.images.T.astype(int)):
        expected = [
            rho(model.repeat(counts, axis=1), outcomes.mean(axis=1).repeat(counts)),
            rho(model, [score(image, number) for image in range(50)]),
            rho(model, [score(image, number - image) for image in range(50)]),
        ]
        found = ours.over_images, ours.over_participants, ours.over_trials
        np.testing.assert_allclose([part[:, number] for part in found], expected, atol=1e-5)


@pytest.mark.parametrize(
    ("people", "trials", "shrinkage", "freedom", "variance"),
    [
        (3, 2, 1, 10**6, 16 + 9 - 4),
        (3, 2, 0.5, 10**6, 16 + (9 - 4) / 0.25),
        (2, 3, 1, 10**6, 16),
        # Satterthwaite: the participants' variance of 9 is estimated with 4 degrees of freedom.
        (3, 2, 1, 4, 21 * (stats.t.ppf(0.975, 4 * (21 / 9) ** 2) / stats.norm.ppf(0.975)) ** 2),
    ],
)
def test_errors_count_each_source_of_noise_once(people, trials, shrinkage, freedom, variance):
    # Columns of a Hadamard matrix have mean 0 and variance 1, and are exactly uncorrelated.
    noise = linalg.hadamard(8)[1:4, None, :]
    parts = 7 + noise * np.array([4, people, trials])[:, None, None]
    refits = np.zeros((1, 0)), np.zeros((1, 0, 2))
    errors = Resampled(np.zeros(1), *parts, *refits, 10**9, 0, freedom, shrinkage).errors()
    assert (errors.mean(), errors.var()) == pytest.approx((0, variance), abs=1e-3)


def test_weighted_means_fall_back_where_nobody_was_drawn():
    people = tallies(np.array([[1, 0, 0], [1, np.nan, 0], [np.nan, np.nan, 1]]))
    assert people.weighted_means(np.array([[3], [1], [0]])).ravel().tolist() == [0.75, 1, 1]


@given(seeds, st.lists(st.integers(0, 3), min_size=1, max_size=30))
def test_draws_stay_within_their_stratum(seed, strata):
    strata = np.array(strata)
    rng = np.random.default_rng(seed)
    weights, halves = draw_weights(strata, 5, rng), draw_halves(strata, 5, rng)
    for stratum, size in zip(*np.unique_counts(strata), strict=True):
        assert (weights[strata == stratum].sum(axis=0) == max(size - 1, 1)).all()
        assert set(halves[strata == stratum].sum(axis=0)) <= {size // 2, (size + 1) // 2}


def test_image_sets_are_found_despite_missing_trials():
    seen = np.array([[1, 0, 1, 0], [0, 0, 1, 0], [0, 1, 0, 1], [0, 1, 0, 0]])
    assert tallies(np.where(seen, 0.0, np.nan)).image_sets().tolist() == [0, 1, 0, 1]


def test_staggering_keeps_each_images_draws_and_parts_the_images():
    staggered = stagger(np.tile(np.arange(7), (5, 1)))
    assert (np.sort(staggered, axis=0) == np.arange(7)[:, None]).all()
    assert all(len(set(row)) == 5 for row in staggered)


def test_two_participants_are_the_two_halves_on_the_images_they_share():
    outcomes = np.random.default_rng(0).integers(4, size=(80, 2)) / 4
    outcomes[:10, 0] = outcomes[70:, 1] = np.nan
    splits = draw_halves(np.zeros(2), consistency.SPLITS, np.random.default_rng(0))
    rhos = consistency.split_half_rhos(tallies(outcomes), splits)
    assert len(rhos) == consistency.SPLITS
    np.testing.assert_allclose(rhos, stats.spearmanr(*outcomes[10:70].T).statistic)


def test_kappas_are_scikit_learns():
    rng = np.random.default_rng(0)
    model = rng.normal(0.7, size=90)
    outcomes = (model[:, None] + rng.normal(size=(90, 2)) > 0) * 1.0
    outcomes[:20, 0] = np.nan
    people, (first, second) = tallies(outcomes), outcomes.T
    np.testing.assert_allclose(
        consistency.readout_kappas(model[None], people),
        (cohen_kappa_score(model[20:] > 0, first[20:]) + cohen_kappa_score(model > 0, second)) / 2,
    )
    np.testing.assert_allclose(
        consistency.human_kappa(people, np.arange(2)), [cohen_kappa_score(first[20:], second[20:])]
    )


@pytest.mark.parametrize(("noise", "variance"), [(0, 1 + 2 * 3**2), (2, 1 + 2 * 5), (4, 1)])
def test_errors_add_only_what_moves_a_whole_layer(noise, variance):
    images = np.tile([[1.0, -1.0]], 5000)
    refits = np.array([[3.0, -3.0]]), np.tile([noise, -noise], (1, 2, 1))
    parts = np.zeros(1), images, 0 * images, 0 * images, *refits
    assert Resampled(*parts, 10**9, 10**9, 10**9, 1).errors().var() == pytest.approx(variance, 0.03)


def test_the_jackknife_of_a_mean_is_its_standard_error():
    outcomes = np.random.default_rng(0).normal(size=(20, 1))
    found = jackknife(
        lambda people: np.array([people.sums.sum() / people.counts.sum()]),
        tallies(outcomes),
        np.arange(20),
        np.random.default_rng(0),
    )
    expected = stats.sem(outcomes) * stats.t.ppf(0.975, 19) / stats.norm.ppf(0.975)
    assert found.standard_errors() == pytest.approx(expected)


@given(seeds)
def test_leaving_out_entries_keeps_sums_and_counts_together(seed):
    rng = np.random.default_rng(seed)
    outcomes = rng.choice([0, 1, np.nan], (9, 4))
    people = tallies(outcomes)[rng.permutation(9)]
    image, person = people.counts.nonzero()
    kept = rng.random(len(image)) < 0.5
    mask = np.zeros((9, 4))
    mask[image, person] = kept
    np.testing.assert_array_equal(people.only(kept).sums.toarray(), people.sums.toarray() * mask)
    np.testing.assert_array_equal(people.only(kept).counts.toarray(), mask)
