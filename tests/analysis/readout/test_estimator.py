import numpy as np
import pytest
from sklearn.base import clone
from sklearn.exceptions import ConvergenceWarning
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import GridSearchCV, GroupKFold
from sklearn.preprocessing import scale
from sklearn.svm import LinearSVC
from sklearn.utils.estimator_checks import check_estimator

from benchmarks.harness.simulated import SimulatedLayer
from howdeep_analysis import ReadoutCV
from howdeep_analysis.readout import solver


def data(images, units):
    is_target = np.arange(images) % 2 == 0
    return scale(SimulatedLayer(1, units).features(is_target).astype(float)), is_target


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.SkipTestWarning")
@pytest.mark.filterwarnings("error::sklearn.exceptions.ConvergenceWarning")
@pytest.mark.parametrize("classifier", ["svm", "logistic"])
def test_scikit_learns_own_checks(classifier):
    check_estimator(ReadoutCV(classifier=classifier))


@pytest.mark.parametrize("shape", [(150, 400), (500, 60)])
@pytest.mark.parametrize(
    ("classifier", "peer"),
    [
        # A large intercept_scaling all but frees LinearSVC's intercept.
        ("svm", LinearSVC(dual=False, intercept_scaling=300, tol=1e-9)),
        ("logistic", LogisticRegression(tol=1e-9)),
    ],
)
def test_it_equals_a_grid_search(shape, classifier, peer):
    features, is_target = data(*shape)
    features += 0.5
    Cs = [1e-4, 1e-3, 1e-2]
    ours = ReadoutCV(Cs, classifier=classifier).fit(features, is_target)
    search = GridSearchCV(peer, {"C": Cs}, refit=False).fit(features, is_target)
    accuracies = search.cv_results_["mean_test_score"]
    np.testing.assert_allclose(ours.scores_, accuracies, atol=0.015)
    peer = clone(peer).set_params(C=ours.C_).fit(features, is_target)
    expected = peer.decision_function(features)
    np.testing.assert_allclose(
        ours.decision_function(features), expected, atol=2e-3 * expected.std()
    )
    np.testing.assert_allclose(ours.coef_, peer.coef_, atol=2e-3 * abs(peer.coef_).max())


def masked_signal():
    """The class shows only in a small difference of two units, which takes a large C to read."""
    random, is_target = np.random.default_rng(0), np.arange(400) % 2 == 0
    shared = random.normal(size=400)
    return np.c_[shared + 0.1 * is_target, shared], is_target


def test_the_grid_widens_only_while_its_edge_wins():
    Cs = [1e-2, 1e-1]
    narrow, wide = (ReadoutCV(Cs, widen=widen).fit(*masked_signal()) for widen in (False, True))
    assert narrow.Cs_.tolist() == Cs and narrow.C_ == 0.1
    assert wide.Cs_.max() > wide.C_ > 0.1
    assert wide.score(*masked_signal()) == 1 > narrow.score(*masked_signal())
    assert ReadoutCV([0.01], widen=True).fit(*masked_signal()).Cs_.tolist() == [0.01]


def test_the_grid_widens_downward_too_and_by_three_steps_at_most():
    random, is_target = np.random.default_rng(0), np.arange(600) % 2 == 0
    independent = random.normal(size=(600, 250)) + 0.15 * is_target[:, None]
    assert ReadoutCV([0.01, 0.1], widen=True).fit(independent, is_target).C_ < 0.01
    assert ReadoutCV([1e-5, 1e-4], widen=True).fit(*masked_signal()).Cs_.max() == 0.1


def test_one_standard_error_passes_over_near_ties_but_not_a_clear_win():
    Cs = np.logspace(-5, -1, 17)
    best, steady = (
        np.array([ReadoutCV(Cs, rule=rule).fit(*data(n, 300)).C_ for n in (100, 150, 200)])
        for rule in ("best", "one-se")
    )
    assert (steady <= best).all() and (steady < best).any()
    assert ReadoutCV([1e-3, 1], rule="one-se").fit(*masked_signal()).C_ == 1


@pytest.mark.parametrize("classifier", ["svm", "logistic"])
@pytest.mark.parametrize("C", [1e-5, 1e-2])
@pytest.mark.parametrize("rare", [True, False])
def test_unbalanced_classes_do_not_shift_the_boundary(classifier, C, rare):
    shares = []
    for seed in range(8):
        layer = SimulatedLayer(seed, units=1000, separation=2.5)
        is_target, balanced = (np.arange(300) % 6 == 0) == rare, np.arange(400) % 2 == 0
        model = ReadoutCV([C], classifier=classifier).fit(layer.features(is_target), is_target)
        shares.append(model.predict(layer.features(balanced)).mean())
    assert np.mean(shares) == pytest.approx(0.5, abs=0.05)


def test_it_takes_a_splitter_with_groups_and_names_as_classes():
    features, is_target = data(100, 30)
    labels = np.where(is_target, "animal", "scene")
    model = ReadoutCV(cv=GroupKFold(3)).fit(features, labels, groups=np.arange(100) // 10)
    assert (model.predict(features) == labels).mean() > 0.7
    with pytest.raises(ValueError, match="every training fold"):
        ReadoutCV(cv=GroupKFold(2)).fit(features, labels, groups=is_target)


@pytest.mark.parametrize("bad", [{"Cs": []}, {"Cs": [0]}, {"Cs": 10}, {"classifier": "tree"}])
def test_bad_parameters_are_refused(bad):
    with pytest.raises(ValueError, match=r"c_grid|classifier"):
        ReadoutCV(**bad).fit(*data(20, 3))


def test_it_warns_when_it_did_not_converge(monkeypatch):
    monkeypatch.setattr(solver, "MAX_STEPS", 2)
    with pytest.warns(ConvergenceWarning):
        assert not ReadoutCV().fit(*data(60, 80)).converged_
