import numpy as np
import pytest
from hypothesis import assume, given
from hypothesis import strategies as st
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.svm import LinearSVC
from threadpoolctl import threadpool_limits

from benchmarks.harness.simulated import SimulatedLayer
from howdeep_analysis.readout import devices, layer_scores
from howdeep_analysis.readout.folds import draw_folds, groups_per_class
from howdeep_analysis.readout.layer_scores import Examples, cross_fit, train_and_score
from howdeep_proto.options.readout import ReadoutOptions


def sample(images=200, units=300, separation=3.5):
    is_target = np.arange(images) % 2 == 0
    features = SimulatedLayer(2, units, separation).features(is_target)
    return Examples(features, is_target, np.arange(images))


def fitted(stimuli, **options):
    return cross_fit(stimuli, ReadoutOptions(**options), np.random.RandomState(0))


@given(
    st.lists(st.tuples(st.booleans(), st.integers(0, 40)), min_size=4, max_size=80),
    st.integers(2, 12),
    st.integers(0, 100),
)
def test_folds_hold_each_image_once_keep_groups_and_spread_classes(images, count, seed):
    is_target, groups = map(np.array, zip(*images, strict=True))
    assume(min(groups_per_class(is_target, groups)) >= 2)
    folds = draw_folds(is_target, groups, count, np.random.RandomState(seed))
    assert 2 <= len(folds) <= count and (folds.sum(axis=0) == 1).all()
    assert all(set(groups[fold]).isdisjoint(groups[~fold]) for fold in folds)
    assert all(len(set(is_target[~fold])) == 2 for fold in folds)
    per_class = [groups_per_class(is_target[fold], groups[fold]) for fold in folds]
    assert np.ptp(per_class, axis=0).max() <= 1


def test_cross_fitting_equals_a_scikit_learn_loop():
    stimuli = sample()
    stimuli.features[0] *= 30  # Would show in the others' z-scores if it were not held out.
    expected = np.zeros(200)
    for fold in draw_folds(stimuli.answers, stimuli.groups, 10, np.random.RandomState(0)):
        svm = LinearSVC(C=1e-3, dual=False, intercept_scaling=300, tol=1e-9)
        model = make_pipeline(StandardScaler(), svm)
        model.fit(stimuli.features[~fold], stimuli.answers[~fold])
        expected[fold] = model.decision_function(stimuli.features[fold]) / np.linalg.norm(svm.coef_)
    expected *= np.where(stimuli.answers, 1, -1)
    np.testing.assert_allclose(fitted(stimuli, c_grid="1e-3").scores, expected, 1e-3, 3e-3)


def test_noise_and_shuffled_labels_are_at_chance():
    assert fitted(sample(400, separation=0)).accuracy == pytest.approx(0.5, abs=0.07)
    readout = fitted(sample(400))
    assert readout.accuracy > 0.8
    assert (readout.shuffled > 0).mean() == pytest.approx(0.5, abs=0.1)


def test_copies_that_share_a_fold_do_not_score_each_other():
    twice = sample(100, separation=0)[np.tile(np.arange(100), 2)]
    assert fitted(twice).accuracy < 0.65
    assert fitted(Examples(twice.features, twice.answers, np.arange(200))).accuracy > 0.85


def test_threads_and_rounding_change_neither_c_nor_the_scores(monkeypatch):
    stimuli = sample(300, 600)
    expected = fitted(stimuli)
    monkeypatch.setattr(layer_scores, "_MOST_VALUES_SIDE_BY_SIDE", 0)
    # Another order of the units is another order of every sum.
    reordered = Examples(stimuli.features[:, ::-1].copy(), stimuli.answers, stimuli.groups)
    with threadpool_limits(2):
        found = fitted(reordered)
    assert found.Cs == expected.Cs
    np.testing.assert_allclose(found.scores, expected.scores, atol=2e-4 * expected.scores.std())


def test_repeats_steady_the_scores():
    def spread(repeats):
        options = ReadoutOptions(folds=3, fold_repeats=repeats)
        runs = [cross_fit(sample(90), options, np.random.RandomState(seed)) for seed in range(3)]
        return np.std([run.scores for run in runs], axis=0).mean()

    assert spread(6) < 0.7 * spread(1)


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("targets", [4, 30])
def test_a_dead_layer_scores_zero(targets):
    dead = Examples(np.full((60, 80), 0.1, np.float32), np.arange(60) < targets, np.arange(60))
    readout = fitted(dead)
    assert not readout.scores.any() and readout.accuracy == 0.5 and readout.converged


def test_a_whole_readout_on_torch_tensors_gives_numpys_scores(monkeypatch):
    """The path of a GPU, on torch's CPU."""
    answers = np.arange(300) % 2
    features = np.random.default_rng(0).normal(3 + 0.3 * answers[:, None], 2, (300, 80))

    def scores():
        images = Examples(features.astype(np.float32), answers, np.arange(300))
        parts = images[50:], images[:50], ReadoutOptions(), np.random.RandomState(0)
        return train_and_score(*parts).scores

    expected = scores()
    monkeypatch.setattr(devices, "_gpu_for", lambda device, values: "cpu")
    np.testing.assert_allclose(scores(), expected, atol=1e-3)
