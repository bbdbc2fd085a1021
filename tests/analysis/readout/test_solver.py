import numpy as np
import pytest
from scipy.optimize import minimize
from sklearn.linear_model import LogisticRegression

from benchmarks.harness.simulated import SimulatedLayer
from howdeep_analysis.readout import solver
from howdeep_analysis.readout.devices import fitted_on
from howdeep_analysis.readout.feature_matrix import FeatureMatrix, GramMatrix, fastest_form
from howdeep_analysis.readout.solver import solve
from howdeep_proto.errors import MissingDependencyError

CS = (1e-6, 1e-3, 0.1, 1)


def problems(images, units):
    """Centred features, unequal classes, and for each C another fold left out."""
    is_target = np.arange(images) % 3 == 0
    features = SimulatedLayer(0, units).features(is_target)
    features -= features.mean(axis=0)
    costs = np.array([C * (np.arange(images) % 5 != fold) for fold, C in enumerate(CS)])
    costs *= np.where(is_target, 2, 1)
    return features, np.tile(np.where(is_target, 1.0, -1.0), (len(CS), 1)), costs


def svm_by_scipy(features, signs, costs):
    """LinearSVC penalises its intercept, so the exact objective goes to a general optimiser."""
    features = features.astype(float)

    def objective(point):
        weights = point[:-1]
        slack = np.maximum(1 - signs * (features @ weights + point[-1]), 0)
        slopes = -2 * costs * slack * signs
        gradient = np.append(weights + slopes @ features, slopes.sum())
        return (weights @ weights / 2 + costs @ slack**2) / costs.max(), gradient / costs.max()

    start, tight = np.zeros(features.shape[1] + 1), {"ftol": 1e-16, "gtol": 1e-9}
    point = minimize(objective, start, jac=True, method="L-BFGS-B", options=tight).x
    return point[:-1], point[-1]


def logistic_by_sklearn(features, signs, costs):
    model = LogisticRegression(C=1, solver="newton-cholesky", tol=1e-12)
    model.fit(features.astype(float), signs, sample_weight=costs)
    return model.coef_[0], model.intercept_[0]


def relative_error(found, expected):
    return np.linalg.norm(found - expected) / np.linalg.norm(expected)


@pytest.mark.parametrize("classifier", ["svm", "logistic"])
@pytest.mark.parametrize(("images", "units"), [(90, 200), (120, 110), (400, 40), (60, 1)])
def test_both_forms_reach_the_optimum(classifier, images, units):
    features, signs, costs = problems(images, units)
    reference = svm_by_scipy if classifier == "svm" else logistic_by_sklearn
    expected = [reference(features, *problem) for problem in zip(signs, costs, strict=True)]
    for form in (FeatureMatrix, GramMatrix) if images < units else (FeatureMatrix,):
        found = solve(form(features), signs, costs, classifier, 5e-5)
        assert found.converged.all()
        for row, (weights, intercept) in enumerate(expected):
            assert relative_error(found.weights[row], weights) < 1e-3
            assert relative_error(found.decisions[row], features @ weights + intercept) < 1e-3


@pytest.mark.parametrize("classifier", ["svm", "logistic"])
@pytest.mark.parametrize("form", [FeatureMatrix, GramMatrix])
@pytest.mark.parametrize("device", ["cpu", "cuda"])
def test_torch_gives_what_numpy_gives(form, classifier, device):
    import torch

    if device == "cuda" and not torch.cuda.is_available():
        pytest.skip("needs a GPU")
    features, signs, costs = problems(90, 200)
    expected = solve(form(features), signs, costs, classifier, 5e-5)
    found = solve(form(torch.from_numpy(features).to(device)), signs, costs, classifier, 5e-5)
    assert found.converged.all()
    assert max(map(relative_error, found.weights, expected.weights)) < 5e-4
    assert max(map(relative_error, found.decisions, expected.decisions)) < 5e-4


def test_problems_that_do_not_fit_in_memory_together_are_solved_in_parts():
    class Cramped(FeatureMatrix):
        def combine(self, coefficients):
            if 1 < len(coefficients) <= len(CS):
                raise RuntimeError("CUDA error: CUBLAS_STATUS_ALLOC_FAILED")
            return super().combine(coefficients)

    features, signs, costs = problems(90, 200)
    expected = solve(FeatureMatrix(features), signs, costs, "svm", 5e-5)
    found = solve(Cramped(features), signs, costs, "svm", 5e-5)
    assert found.converged.tolist() == [True] * len(CS)
    assert max(map(relative_error, found.decisions, expected.decisions)) < 5e-4


def test_an_absent_gpu_is_an_error():
    with pytest.raises(MissingDependencyError, match="cuda:99"):
        fitted_on("cuda:99", np.zeros((2, 2), np.float32), FeatureMatrix)


def test_a_gpu_that_was_too_full_for_its_check_is_checked_later(monkeypatch):
    import torch

    def fail(*given):
        raise RuntimeError(failures.pop(0))

    failures, features = ["CUDA out of memory", "no kernel image"], np.zeros((2, 2), np.float32)
    monkeypatch.setattr(torch.cuda, "device_count", lambda: 99)
    monkeypatch.setattr(torch, "from_numpy", fail)
    assert fitted_on("cuda:98", features, type) is np.ndarray
    with pytest.raises(MissingDependencyError, match="no kernel image"):
        fitted_on("cuda:98", features, type)


def test_it_says_which_problems_did_not_converge(monkeypatch):
    monkeypatch.setattr(solver, "MAX_STEPS", 8)
    features, signs, costs = problems(90, 200)
    found = solve(FeatureMatrix(features), signs, costs, "svm", 5e-5)
    assert found.converged[0] and not found.converged[-1]
    assert found.weights[-1].any()


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("classifier", ["svm", "logistic"])
@pytest.mark.parametrize("form", [FeatureMatrix, GramMatrix])
def test_dead_features_give_zero_weights(form, classifier):
    features, signs, costs = problems(30, 50)
    found = solve(form(0 * features), signs, costs, classifier, 5e-5)
    assert found.converged.all()
    assert not found.weights.any() and np.isfinite(found.decisions).all()


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("classifier", ["svm", "logistic"])
def test_many_units_of_low_rank_and_repeated_images(classifier):
    few, signs, costs = problems(60, 3)
    few[30:] = few[:30]
    features = np.tile(few, 50) / np.float32(50**0.5)
    expected = solve(FeatureMatrix(few), signs, costs, classifier, 5e-5)
    found = solve(fastest_form(features), signs, costs, classifier, 5e-5)
    assert found.converged.all()
    assert max(map(relative_error, found.decisions, expected.decisions)) < 1e-3
