"""SelfOrganizingMap against a reference batch update, and against R's kohonen."""

import numpy as np
import pytest
import scipy.sparse
from numpy.testing import assert_allclose, assert_array_equal
from scipy.spatial.distance import cdist
from sklearn.datasets import load_iris

from gpuclust.cluster import SelfOrganizingMap, _som
from tests.support.datasets import make_clusters, make_read_only


@pytest.mark.parametrize(("topology", "max_adjacent"), [("rectangular", 8), ("hexagonal", 6)])
def test_follows_the_batch_rule(device, topology, max_adjacent):
    X, weights = make_read_only(make_clusters(90, 16)[0]), np.arange(90) % 3 + 0.5
    settings = {"topology": topology, "sigma": 0.7, "final_sigma": 0.7, "random_state": 0}
    units = SelfOrganizingMap(3, 4, n_epochs=1, device="cpu", **settings)
    units = units.fit(X, sample_weight=weights).cluster_centers_
    model = SelfOrganizingMap(3, 4, n_epochs=3, **settings).fit(X, sample_weight=weights)
    y, x = np.divmod(np.arange(12), 4)
    positions = np.c_[x, y] if max_adjacent == 8 else np.c_[x + y % 2 / 2, y * 3**0.5 / 2]
    grid_distances = cdist(positions, positions)
    for _ in range(2):
        influence = (
            np.exp(-(grid_distances**2) / (2 * 0.7**2))[:, cdist(X, units).argmin(axis=1)] * weights
        )
        units = influence @ X / influence.sum(axis=1, keepdims=True)
    assert_allclose(model.cluster_centers_, units, atol=1e-5)
    assert_allclose(model.positions_, positions)

    distances, adjacent = cdist(X, units), (grid_distances > 0) & (grid_distances < 1.42)
    assert adjacent.sum(axis=1).max() == max_adjacent
    first = distances.argmin(axis=1)
    assert_array_equal(model.labels_, first)
    assert_array_equal(model.predict(X), first)
    assert model.quantization_error_ == pytest.approx(np.average(distances.min(1), weights=weights))
    assert model.quantization_error(X) == pytest.approx(distances.min(axis=1).mean())
    u_matrix = (cdist(units, units) * adjacent).sum(axis=1) / adjacent.sum(axis=1)
    assert_allclose(model.u_matrix_, u_matrix.reshape(3, 4), rtol=1e-5)


def test_topographic_error():
    X = np.random.default_rng(0).normal(size=(500, 5))
    model = SelfOrganizingMap(6, 6).fit(X)
    pairs = model.positions_[cdist(X, model.cluster_centers_).argsort(axis=1)[:, :2]]
    topographic_error = (abs(pairs[:, 0] - pairs[:, 1]).max(axis=1) > 1).mean()
    assert 0.05 < topographic_error == model.topographic_error_ == model.topographic_error(X)


def test_iris_is_fitted_as_well_as_by_r():
    X = load_iris().data
    model = SelfOrganizingMap(5, 5, topology="hexagonal").fit((X - X.mean(0)) / X.std(0, ddof=1))
    # kohonen 3.0.11 gives 0.370 to 0.395 over ten seeds.
    assert 0.36 < model.quantization_error_ < 0.395
    assert model.topographic_error_ < 0.1


def test_a_chain_follows_a_curve():
    angles = np.linspace(0.2, 0.8, 400) * 2 * np.pi
    steps = np.diff(SelfOrganizingMap(1, 20).fit_predict(np.c_[np.cos(angles), np.sin(angles)]))
    assert set(steps) in ({0, 1}, {0, -1})


def test_coarse_epochs_on_a_sample_preserve_quality(monkeypatch):
    X = np.random.default_rng(0).normal(size=(9000, 3))
    X[::2] += 100
    weights, model = np.arange(9000) % 2, SelfOrganizingMap(6, 6, random_state=0)
    sampled = model.fit(X, sample_weight=weights).quantization_error_
    assert abs(model.cluster_centers_).max() < 5
    monkeypatch.setattr(_som, "_COARSE_ROWS", 9000)
    assert sampled < 1.01 * model.fit(X[1::2]).quantization_error_


def test_sparse_is_dense():
    X = np.pad(make_clusters(60)[0], [(0, 0), (0, 130)])
    dense, sparse = (SelfOrganizingMap(3, 3).fit(rows) for rows in (X, scipy.sparse.csr_array(X)))
    assert_allclose(sparse.cluster_centers_, dense.cluster_centers_, atol=1e-9)


@pytest.mark.parametrize("shape", [(1, 1), (40, 40)])
def test_any_number_of_units_for_few_rows(shape):
    model = SelfOrganizingMap(*shape, final_sigma=0.05).fit([[0.0, 1], [2, 1]])
    assert np.isfinite(model.u_matrix_).all()
    assert model.quantization_error_ == pytest.approx(float(shape == (1, 1)))
