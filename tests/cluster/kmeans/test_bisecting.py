"""Bisecting k-means against scikit-learn."""

import pickle

import numpy as np
import pytest
import scipy.sparse
import sklearn.cluster
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.exceptions import ConvergenceWarning
from sklearn.metrics import adjusted_rand_score
from sklearn.utils.estimator_checks import parametrize_with_checks

from gpuclust.cluster import BisectingKMeans
from tests.support.datasets import make_clusters, make_read_only
from tests.support.kmeans_data import RANDOM_INIT_FAILURES

X = make_read_only(make_clusters(200, 14)[0], "f8")


def assert_equals_scikit_learn(data, weights=None, **options):
    actual = BisectingKMeans(random_state=1, **options).fit(data, sample_weight=weights)
    expected = sklearn.cluster.BisectingKMeans(random_state=1, **options)
    expected.fit(data.copy(), sample_weight=weights)
    assert_array_equal(actual.labels_, expected.labels_)
    assert_allclose(actual.cluster_centers_, expected.cluster_centers_, atol=1e-12)
    assert_allclose(actual.inertia_, expected.inertia_)
    assert_array_equal(actual.predict(data * 0.7), expected.predict(data * 0.7))
    assert_array_equal(actual.predict(data[:1]), actual.labels_[:1])


def test_equals_scikit_learn(device):
    assert_equals_scikit_learn(X[:60], n_clusters=4)


@pytest.mark.parametrize("strategy", ["biggest_inertia", "largest_cluster"])
@pytest.mark.parametrize("init", ["random", "k-means++", lambda X, k, random_state: X[:k].copy()])
def test_options_equal_scikit_learn(strategy, init):
    weights = np.random.default_rng(0).uniform(0.5, 2, len(X))
    assert_equals_scikit_learn(X, weights, init=init, n_init=2, bisecting_strategy=strategy)


def test_one_cluster_and_wide_sparse_rows():
    assert_equals_scikit_learn(X, n_clusters=1)
    padding = scipy.sparse.csr_matrix((len(X), 200))
    assert_equals_scikit_learn(scipy.sparse.hstack([X * (X > 0), padding], "csr"), n_clusters=5)


def test_offsets_and_small_scales():
    data, labels = make_clusters()
    shifted = (data + 1e5).astype("f4")
    model = pickle.loads(pickle.dumps(BisectingKMeans(3, n_init=3, random_state=0).fit(shifted)))
    assert adjusted_rand_score(model.labels_, labels) == 1
    assert_array_equal(model.predict(shifted), model.labels_)
    small, usual = (BisectingKMeans(random_state=0).fit(X * scale) for scale in (1e-6, 1))
    assert_array_equal(small.labels_, usual.labels_)


@pytest.mark.parametrize("strategy", ["biggest_inertia", "largest_cluster"])
def test_clusters_of_equal_rows_are_skipped(strategy):
    labels = np.repeat(np.arange(4), [90, 2, 2, 1])
    data, options = np.eye(4)[labels], {"bisecting_strategy": strategy, "random_state": 0}
    assert adjusted_rand_score(BisectingKMeans(4, **options).fit_predict(data), labels) == 1
    with pytest.warns(ConvergenceWarning, match="distinct clusters"):
        model = BisectingKMeans(6, **options).fit(data)
    assert model.cluster_centers_.shape == (6, 4)
    assert_array_equal(model.cluster_centers_[model.predict(data)], data)


def test_rows_without_weight_move_no_center():
    data = np.array([[0.0], [4], [10], [500], [900]])
    model = BisectingKMeans(3, random_state=0).fit(data, sample_weight=[1, 1, 1, 0, 0])
    assert_array_equal(np.sort(model.cluster_centers_, axis=0), data[:3])


@pytest.mark.parametrize(
    ("name", "value"),
    [("init", X[:8]), ("n_init", "auto"), ("bisecting_strategy", "any"), ("n_clusters", 201)],
)
def test_bad_parameters(name, value):
    with pytest.raises(ValueError, match=name):
        BisectingKMeans(**{name: value}).fit(X)


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
@parametrize_with_checks(
    [BisectingKMeans(2, n_init=2)], expected_failed_checks=lambda _: RANDOM_INIT_FAILURES
)
def test_estimator_checks(estimator, check):
    check(estimator)
