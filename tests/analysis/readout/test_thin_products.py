import numpy as np
import pytest
from sklearn.preprocessing import scale
from threadpoolctl import threadpool_info

from benchmarks.harness.simulated import SimulatedLayer
from howdeep_analysis import ReadoutCV
from howdeep_analysis.readout import thin_products


@pytest.mark.parametrize("images", [100, 1024, 2500])
@pytest.mark.parametrize("rows", [1, 7])
def test_tiles_give_the_plain_products(images, rows, monkeypatch):
    monkeypatch.setattr(thin_products, "LARGE", 0)
    random = np.random.default_rng(0)
    features, vectors, coefficients = (
        random.standard_normal(shape, np.float32)
        for shape in [(images, 384), (rows, 384), (rows, images)]
    )
    assert thin_products.suits(features, rows)
    exact = features.astype(float)
    np.testing.assert_allclose(
        thin_products.outputs(vectors, features), vectors @ exact.T, atol=1e-3
    )
    np.testing.assert_allclose(
        thin_products.combination(coefficients, features), coefficients @ exact, atol=1e-3
    )


def test_a_tiled_fit_equals_a_plain_one_and_gives_blas_its_threads_back(monkeypatch):
    is_target = np.arange(2500) % 2 == 0
    features = scale(SimulatedLayer(seed=0, units=256).features(is_target).astype(float))
    plain, threads = ReadoutCV().fit(features, is_target), threadpool_info()
    monkeypatch.setattr(thin_products, "LARGE", 0)
    tiled = ReadoutCV().fit(features, is_target)
    assert tiled.C_ == plain.C_ and threadpool_info() == threads
    assert np.linalg.norm(tiled.coef_ - plain.coef_) < 1e-3 * np.linalg.norm(plain.coef_)
