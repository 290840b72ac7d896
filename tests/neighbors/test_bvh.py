"""The BVH search for low-dimensional rows, compared with brute force."""

import numpy as np
import pytest
from scipy.spatial.distance import cdist
from sklearn.metrics.pairwise import haversine_distances

from gpuclust._distances.metric_resolution import resolve_metric
from gpuclust._search.exact.bvh import TreeSearch
from gpuclust._search.exact.dispatch import build_exact_search, make_dataset
from gpuclust.cluster import k_distance_curve
from gpuclust.neighbors import NearestNeighbors, knn_graph
from tests.support.datasets import compute_exact_knn, make_read_only
from tests.support.density_data import DATASETS_2D


def test_low_dimensional_rows_use_the_bvh():
    def build_search(n_features):
        return build_exact_search(
            make_dataset(np.zeros((600, n_features)), resolve_metric("euclidean")), 600
        )

    assert isinstance(build_search(2), TreeSearch)
    assert not isinstance(build_search(50), TreeSearch)


@pytest.mark.parametrize("name", DATASETS_2D)
def test_neighbors_are_exact_with_ties_by_index(device, name):
    distances, indices = knn_graph(DATASETS_2D[name], 6)
    expected = compute_exact_knn(DATASETS_2D[name], 6)
    np.testing.assert_allclose(distances, expected[0], rtol=1e-14)
    np.testing.assert_array_equal(indices[1:], expected[1][1:])


@pytest.mark.parametrize("name", DATASETS_2D)
@pytest.mark.parametrize("k", [1, 5, 40, 700])
def test_kth_distances(name, k):
    expected = np.sort(np.sort(cdist(DATASETS_2D[name], DATASETS_2D[name]))[:, k - 1])
    np.testing.assert_allclose(
        k_distance_curve(DATASETS_2D[name], k).distances, expected, rtol=1e-14
    )


@pytest.mark.parametrize(
    ("metric", "n_features"),
    [
        ("cityblock", 5),
        *(
            pytest.param(metric, n_features, marks=pytest.mark.full)
            for metric, n_features in [("chebyshev", 3), ("sqeuclidean", 1), ("euclidean", 7)]
        ),
    ],
)
def test_queries_inside_and_outside(metric, n_features):
    random = np.random.default_rng(1)
    X, queries = (
        make_read_only(random.random((900, n_features))),
        make_read_only(random.normal(size=(70, n_features)) * 3),
    )
    distances, indices = NearestNeighbors(metric=metric).fit(X).kneighbors(queries)
    expected = compute_exact_knn(X, 5, metric, queries)
    np.testing.assert_allclose(distances, expected[0], rtol=1e-6)
    np.testing.assert_array_equal(indices, expected[1])


def test_radius_includes_its_boundary():
    X = DATASETS_2D["grid"]
    actual = NearestNeighbors(radius=5).fit(X).radius_neighbors_graph(X[:50])
    np.testing.assert_array_equal(actual.toarray(), cdist(X[:50], X) <= 5)


def test_haversine_crosses_the_date_line_and_the_poles():
    X = np.random.default_rng(2).uniform(-1, 1, (800, 2)) * [np.pi / 2, np.pi]
    expected = np.sort(haversine_distances(X))[:, 1:5]
    np.testing.assert_allclose(knn_graph(X, 4, metric="haversine")[0], expected, rtol=1e-9)
