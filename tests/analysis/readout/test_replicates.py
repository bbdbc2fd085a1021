import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.stats import spearmanr

from benchmarks.harness.simulated import SimulatedLayer
from howdeep_analysis.readout import layer_scores, replicates
from howdeep_analysis.readout.layer_scores import Examples, cross_fit, shuffle_evenly
from howdeep_analysis.readout.replicates import contrasts_of, fit_replicates
from howdeep_proto.options.readout import ReadoutOptions


def layer(answers, groups=None, units=400):
    """Sample k is the k-th quarter of its units."""
    features = SimulatedLayer(2, units, 4).features(answers == 1)
    groups = np.arange(len(answers)) if groups is None else groups
    return lambda number: Examples(features[:, number::4].copy(), answers, groups)


def test_one_sample_is_the_papers_readout_and_several_are_averaged_at_equal_spread():
    sample, options = layer(np.arange(200) % 2), ReadoutOptions(folds=3, unit_samples=1)
    single = fit_replicates(sample, 200, True, options).mean()
    plain = cross_fit(sample(0), options, np.random.RandomState(0))
    np.testing.assert_allclose(single.scores, plain.scores)

    several = fit_replicates(sample, 200, True, ReadoutOptions(folds=3))
    units = sum(it.scores / np.linalg.norm(it.scores) for it in several.readouts)
    assert np.corrcoef(several.mean().scores, units)[0, 1] == pytest.approx(1)
    assert several.mean().accuracy > single.accuracy


@pytest.mark.parametrize("stimuli", [120, 40])
def test_halves_share_no_family_with_each_other_or_with_what_they_score(stimuli, monkeypatch):
    calls, fit_many = [], layer_scores.fit_many

    def recording(images, splits, *rest):
        calls.append([[set(images.groups[part]) for part in split] for split in splits])
        return fit_many(images, splits, *rest)

    monkeypatch.setattr(replicates, "fit_many", recording)
    groups = np.arange(120) // 2
    found = fit_replicates(layer(groups % 2, groups), stimuli, True, ReadoutOptions(folds=2))
    assert found.halves.shape == (4, 2, stimuli) and found.halves.all() and len(calls) == 8
    for first, second in zip(calls[::2], calls[1::2], strict=True):
        for (one, scored), (other, _) in zip(first, second, strict=True):
            assert len(one) + len(other) + len(scored) == len(one | other | scored) == 60
            assert abs(len(one) - len(other)) <= 2


def test_the_contrasts_give_the_variance_of_the_mean_score():
    """Training images add a variance of 1, so 2 at half their number; each sample adds 4."""
    rng = np.random.default_rng(0)
    samples, halves = rng.normal(0, 2, (4, 10**5)), rng.normal(0, 2**0.5, (4, 2, 10**5))
    contrasts = contrasts_of(samples, halves)
    variance = (contrasts.differences(contrasts.scores[None]) ** 2).sum(axis=1).mean()
    assert variance == pytest.approx(1 + 4 / 4, rel=0.02)


def test_a_large_training_set_gets_few_refits(monkeypatch):
    monkeypatch.setattr(replicates, "MANY_TRAINING_IMAGES", 50)
    whole, sampled = (
        fit_replicates(layer(np.arange(100) % 2), 20, is_sampled, ReadoutOptions())
        for is_sampled in (False, True)
    )
    assert [len({*map(id, it.readouts)}) for it in (whole, sampled)] == [1, 4]
    assert whole.contrasts().scores.shape == sampled.contrasts().scores.shape == (1 + 4, 2, 20)


def test_a_class_that_is_too_small_to_halve_has_no_contrasts():
    found = fit_replicates(layer((np.arange(60) < 4) * 1), 60, True, ReadoutOptions())
    assert found.contrasts() is None


@given(st.integers(1, 60), st.integers(1, 60), st.integers(0, 99))
def test_a_shuffle_gives_each_class_its_share_of_the_labels(targets, distractors, seed):
    answers = np.random.default_rng(seed).permutation([1] * targets + [0] * distractors)
    shuffled = shuffle_evenly(answers, np.random.RandomState(seed))
    assert shuffled.sum() == targets
    assert abs(shuffled[answers == 1].sum() - targets**2 / len(answers)) <= 1


def test_shuffled_labels_lean_to_neither_class():
    """People find the larger class easier, so a lean toward it would pass for agreement."""
    answers = (np.arange(600) % 100 < 31) * 1
    images, options = layer(answers)(0), ReadoutOptions(folds=2, c_folds=2)
    runs = [cross_fit(images, options, np.random.RandomState(seed)).shuffled for seed in range(30)]
    assert abs(np.mean([spearmanr(run, answers).statistic for run in runs])) < 0.05
    assert np.mean(np.array(runs) > 0) == pytest.approx(0.5, abs=0.04)


def test_without_pairs_the_readouts_are_the_same():
    sample, options = layer(np.arange(60) % 2), ReadoutOptions(unit_samples=1, folds=2)
    full, bare = (fit_replicates(sample, 60, True, options, pairs=pairs) for pairs in (4, 0))
    assert (len(full.halves), len(bare.halves)) == (4, 0)
    assert np.array_equal(full.mean().margins, bare.mean().margins)
