"""The anomalous-pattern initialization against Mirkin's definition."""

import numpy as np
import pytest
import scipy.sparse
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.datasets import load_digits
from sklearn.metrics import adjusted_rand_score

from gpuclust._solvers.kmeans.anomalous_pattern_init import find_anomalous_centers
from gpuclust._solvers.kmeans.dense_dataset import prepare_dataset
from gpuclust.cluster import KMeans, KMedians, MiniBatchKMeans
from gpuclust_kernels.distances.metrics import SQUARED_EUCLIDEAN
from tests.support.datasets import make_clusters, make_read_only


def find_reference_patterns(X, k):
    origin, patterns = X.mean(axis=0), []
    while len(X):
        mean_distances = ((X - origin) ** 2).sum(axis=1)
        center, before = X[mean_distances.argmax()], None
        while not np.array_equal(
            inside := ((X - center) ** 2).sum(axis=1) <= mean_distances, before
        ):
            center, before = X[inside].mean(axis=0), inside
        patterns.append((inside.sum(), center))
        X = X[~inside]
    return np.array([center for _, center in sorted(patterns, key=lambda pair: -pair[0])[:k]])


def init_centers(X, k):
    return find_anomalous_centers(prepare_dataset(X, SQUARED_EUCLIDEAN, k), np.ones(len(X)), k)


def test_matches_reference_patterns():
    X = load_digits().data.copy()
    assert_allclose(init_centers(X, 10), find_reference_patterns(X, 10), atol=1e-9)


def test_fit_uses_pattern_centers(device):
    X = make_read_only(make_clusters(90, 16, 4)[0])
    model = KMeans(3, init="intelligent", max_iter=1).fit(X)
    expected = KMeans(3, init=find_reference_patterns(X, 3), max_iter=1, device="cpu").fit(X)
    assert_allclose(model.cluster_centers_, expected.cluster_centers_, atol=1e-5)


@pytest.mark.parametrize("kind", [KMeans, MiniBatchKMeans])
def test_outliers_get_no_center(kind):
    X, labels = make_clusters(600, 10, 5)
    X = np.vstack([X, -25 * np.eye(10)[7:]]) + 1.7e9
    model = kind(5, init="intelligent", random_state=0).fit(X)
    assert adjusted_rand_score(model.labels_[:600], labels) == 1


def test_weights_are_repeats_and_sparse_is_dense():
    X = np.pad(load_digits().data[:300], [(0, 0), (0, 100)])
    weights, model = np.arange(300) % 3, KMeans(6, init="intelligent", max_iter=1)
    expected = model.fit(X.repeat(weights, axis=0)).cluster_centers_
    for form in (X, scipy.sparse.csr_matrix(X)):
        assert_allclose(model.fit(form, sample_weight=weights).cluster_centers_, expected)


def test_missing_patterns_are_replaced_by_farthest_rows():
    X = np.array([[-10.0], [-9], [-6], [8], [8.5], [8.5]])
    assert_allclose(init_centers(X, 4), [[-25 / 3], [25 / 3], [-6], [-10]])


def test_terminates_on_high_dimensional_noise():
    X = np.random.default_rng(0).normal(size=(300, 400))
    farthest = np.argsort(-((X - X.mean(axis=0)) ** 2).sum(axis=1))[:2]
    assert_array_equal(init_centers(X, 2), X[farthest])


def test_kmedians_rejects_intelligent_init():
    with pytest.raises(ValueError, match="'init' parameter"):
        KMedians(2, init="intelligent").fit(np.eye(3))
