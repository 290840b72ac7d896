"""OPTICS against scikit-learn and its definition."""

import numpy as np
import pytest
from scipy.spatial.distance import cdist
from sklearn import cluster as reference
from sklearn.metrics import adjusted_rand_score
from sklearn.neighbors import kneighbors_graph

from gpuclust.cluster import OPTICS
from tests.support.density_data import DATASETS_2D, make_planar_blobs


def assert_matches_sklearn(model, matrix, **parameters):
    expected = reference.OPTICS(metric="precomputed", **parameters).fit(matrix)
    for name in ("ordering_", "predecessor_", "labels_", "cluster_hierarchy_"):
        np.testing.assert_array_equal(getattr(model, name), getattr(expected, name), err_msg=name)
    for name in ("reachability_", "core_distances_"):
        np.testing.assert_allclose(getattr(model, name), getattr(expected, name), rtol=1e-12)


@pytest.mark.parametrize("n_features", [2, 10])
@pytest.mark.parametrize("parameters", [{}, {"min_samples": 0.04, "max_eps": 0.7}], ids=str)
def test_all_equals_scikit_learn(device, n_features, parameters):
    X = make_planar_blobs(560, n_features)
    assert_matches_sklearn(OPTICS(**parameters).fit(X), cdist(X, X), **parameters)


def test_small_tied_data_equals_scikit_learn():
    X = DATASETS_2D["grid"][:150]
    assert_matches_sklearn(OPTICS(min_samples=7).fit(X), cdist(X, X), min_samples=7)


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.EfficiencyWarning")
def test_precomputed():
    X = make_planar_blobs(150, 2)
    for matrix in cdist(X, X), kneighbors_graph(X, 9, mode="distance"):
        assert_matches_sklearn(OPTICS(metric="precomputed").fit(matrix), matrix)


@pytest.mark.parametrize("name", DATASETS_2D)
def test_each_step_takes_a_most_reachable_row(name):
    X = DATASETS_2D[name]
    model, distances = OPTICS().fit(X), cdist(X, X)
    core, reachability, is_pending = (
        np.sort(distances)[:, 4],
        np.full(len(X), np.inf),
        np.ones(len(X), bool),
    )
    actual, expected = [], []
    for row in model.ordering_:
        actual.append(reachability[row])
        expected.append(reachability[is_pending].min())
        is_pending[row] = False
        reachability = np.minimum(reachability, np.maximum(distances[row], core[row]))
    assert not is_pending.any()
    np.testing.assert_allclose(actual, expected, rtol=1e-14)
    np.testing.assert_allclose(model.reachability_[model.ordering_], expected, rtol=1e-14)


@pytest.mark.parametrize("seed", range(5))
@pytest.mark.parametrize("correct", [True, False])
def test_xi_clusters_match_sklearn(seed, correct):
    k, max_eps = 3 + 2 * seed, np.inf if seed % 2 else 0.5
    model = OPTICS(min_samples=k, max_eps=max_eps, predecessor_correction=correct)
    model.fit(make_planar_blobs(700, 2, seed))
    for xi, size in (0, 2), (0.01, 30), (0.05, 4), (0.3, 0.01):
        expected = reference.cluster_optics_xi(
            reachability=model.reachability_,
            predecessor=model.predecessor_,
            ordering=model.ordering_,
            min_samples=k,
            min_cluster_size=size,
            xi=xi,
            predecessor_correction=correct,
        )
        labels, hierarchy = model.xi_clusters(xi, size)
        np.testing.assert_array_equal(labels, expected[0])
        np.testing.assert_array_equal(hierarchy, expected[1].reshape(-1, 2))


@pytest.mark.parametrize("eps", [0.1, 0.3, 1])
def test_cuts_hold_dbscans_core_rows(eps):
    X = make_planar_blobs(700, 2)
    labels, dbscan = OPTICS().fit(X).labels_at(eps), reference.DBSCAN(eps).fit(X)
    core = dbscan.core_sample_indices_
    assert adjusted_rand_score(labels[core], dbscan.labels_[core]) == 1
    assert (labels[dbscan.labels_ < 0] == -1).all()
    np.testing.assert_array_equal(OPTICS(cluster_method="dbscan", eps=eps).fit_predict(X), labels)


def test_an_infinite_cut_is_one_cluster():
    assert not OPTICS(cluster_method="dbscan").fit_predict(make_planar_blobs(100, 2)).any()


def test_warns_when_all_reachability_is_infinite():
    with pytest.warns(UserWarning, match="All reachability values are inf"):
        assert (OPTICS(max_eps=1e-9).fit_predict(make_planar_blobs(100, 2)) == -1).all()


@pytest.mark.parametrize(
    "bad",
    [
        {"min_samples": 1},
        {"min_samples": 11},
        {"min_cluster_size": 1.5},
        {"max_eps": -1},
        {"xi": 2},
        {"cluster_method": "x"},
        {"eps": 2, "max_eps": 1, "cluster_method": "dbscan"},
    ],
    ids=str,
)
def test_bad_parameters(bad):
    with pytest.raises(ValueError, match=next(iter(bad))):
        OPTICS(**bad).fit(np.eye(10))
