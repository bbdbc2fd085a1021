from pathlib import Path

import numpy as np
import pytest
from sklearn.base import clone
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import GridSearchCV
from sklearn.multiclass import OneVsRestClassifier
from sklearn.preprocessing import scale
from sklearn.svm import LinearSVC

from benchmarks.harness.simulated import SimulatedLayer
from howdeep_analysis import ReadoutCV
from howdeep_analysis.readout.layer_scores import Examples, accuracy_of, train_and_score
from howdeep_analysis.readout.replicates import fit_replicates
from howdeep_analysis.scoring.leakage import Leakage
from howdeep_analysis.scoring.model_scores import LayerScores
from howdeep_analysis.scoring.split import Split
from howdeep_analysis.simulation.power import power_table
from howdeep_proto.contract.features import LayerInfo
from howdeep_proto.images.folders import ImageFile
from howdeep_proto.options.observers import Simulation
from howdeep_proto.options.readout import ReadoutOptions


def examples(answers, units=100, seed=1, separation=3.5):
    features = SimulatedLayer(seed, units, separation).class_features(answers)
    return Examples(features, answers, np.arange(len(answers)))


@pytest.mark.parametrize("shape", [(100, 200), (250, 40)])
@pytest.mark.parametrize(
    ("classifier", "peer"),
    [
        ("svm", LinearSVC(dual=False, intercept_scaling=300, tol=1e-9)),
        ("logistic", LogisticRegression(tol=1e-9)),
    ],
)
def test_it_equals_a_grid_search_of_one_against_the_rest(shape, classifier, peer):
    images = examples(np.arange(shape[0]) % 5, shape[1])
    data, Cs = (scale(images.features.astype(float)), images.answers), [1e-3, 1e-2]
    ours, peer = ReadoutCV(Cs, classifier=classifier).fit(*data), OneVsRestClassifier(clone(peer))
    search = GridSearchCV(peer, {"estimator__C": Cs}, refit=False).fit(*data)
    np.testing.assert_allclose(ours.scores_, search.cv_results_["mean_test_score"], atol=0.025)
    expected = peer.set_params(estimator__C=ours.C_).fit(*data).decision_function(data[0])
    np.testing.assert_allclose(
        ours.decision_function(data[0]), expected, atol=3e-3 * expected.std()
    )


@pytest.mark.parametrize("C", [1e-8, 1e-6, 1e-2])
def test_a_score_is_the_margin_over_the_best_rival_on_a_scale_that_c_does_not_set(C):
    images, options = examples(np.arange(250) % 10, 256, 1, 8), ReadoutOptions(c_grid=[C])
    new, answers = images.features[150:], images.answers[150:]
    mean, deviation = images.features[:150].mean(axis=0), images.features[:150].std(axis=0)
    model = ReadoutCV([C]).fit((images.features[:150] - mean) / deviation, images.answers[:150])
    decisions = model.decision_function((new - mean) / deviation)
    own = np.eye(10, dtype=bool)[answers]
    apart = np.linalg.norm(model.coef_[:, None] - model.coef_, axis=2)[np.triu_indices(10, 1)]
    lead = decisions[own] - np.where(own, -np.inf, decisions).max(axis=1)

    readout = train_and_score(images[:150], images[150:], options, np.random.RandomState(0))
    assert readout.converged
    np.testing.assert_allclose(readout.scores, lead / np.sqrt((apart**2).mean()), atol=0.01)
    assert readout.accuracy == np.mean(decisions.argmax(axis=1) == answers) > 0.3


@pytest.mark.parametrize("C", [1e-5, 1e-2])
def test_small_classes_get_their_share_of_the_answers(C):
    answers = np.concatenate([np.repeat(range(6), [12, 12, 60, 60, 60, 60]), np.arange(300) % 6])
    shares = []
    for seed in range(6):
        features = examples(answers, 300, seed).features
        model = ReadoutCV([C]).fit(features[:-300], answers[:-300])
        shares.append(np.mean(model.predict(features[-300:]) < 2))
    assert np.mean(shares) == pytest.approx(1 / 3, abs=0.06)


def test_classes_of_six_images_get_contrasts_and_shuffled_labels_give_chance():
    answers, options = np.arange(48) % 8, ReadoutOptions(folds=3, c_grid=[1e-3])
    found = [
        fit_replicates(lambda _, seed=seed: examples(answers, 200, seed), 48, False, options)
        for seed in range(6)
    ]
    assert found[0].contrasts().scores.shape == (8, 2, 48)
    assert np.mean([it.mean().accuracy for it in found]) > 0.25
    shuffled = [accuracy_of(it.mean().shuffled_margins) for it in found]
    assert np.mean(shuffled) == pytest.approx(1 / 8, abs=0.05)


def test_power_finds_the_layer_that_naming_observers_use():
    answers, options = np.arange(120) % 4, ReadoutOptions(folds=2, c_grid=[1e-3], unit_samples=1)
    images = [ImageFile(f"{n:03}", Path(), "") for n in range(120)]
    split = Split(images, answers, np.arange(120), 120, Leakage([], []), [], tuple("abcd"))
    layers = [
        LayerScores(
            LayerInfo(name=name, shape=(100,), depth=seed / 2),
            False,
            fit_replicates(lambda _, seed=seed: examples(answers, seed=seed), 120, False, options),
        )
        for seed, name in enumerate(["used", "last"], 1)
    ]
    clear, blind = (
        power_table(split, layers, layers[0], [20], 3, Simulation(noise=noise))[0]
        for noise in (1, 100)
    )
    assert (clear.drop_found, blind.drop_found) == (1, 0)
    assert blind.accuracy == pytest.approx(1 / 4, abs=0.02)


def test_a_dead_layer_is_at_chance():
    answers = np.repeat(range(4), [6, 8, 8, 12])
    dead = Examples(np.ones((34, 5), np.float32), answers, np.arange(34))
    readout = train_and_score(dead[answers >= 0], dead, ReadoutOptions(), np.random.RandomState(0))
    assert not readout.scores.any() and readout.accuracy == 1 / 4
