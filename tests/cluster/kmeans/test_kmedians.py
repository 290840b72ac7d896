"""KMedians against NumPy's medians."""

import numpy as np
import pytest
import scipy.sparse
from numpy.testing import assert_allclose, assert_array_equal
from scipy.spatial.distance import cdist
from sklearn.metrics import adjusted_rand_score
from sklearn.utils.estimator_checks import parametrize_with_checks

from gpuclust.cluster import KMedians
from tests.support.kmeans_data import (
    RANDOM_INIT_FAILURES,
    make_gaussian_clusters,
    make_low_rank_rows,
)


@pytest.mark.parametrize("rounded", [False, True])
def test_matches_reference_iteration(device, rounded):
    X, k = (
        (make_low_rank_rows(2000, 11), 40) if device == "cpu" else (make_low_rank_rows(200, 5), 6)
    )
    X = (4 * X).round() if rounded else X
    model, centers = KMedians(k, init=X[:k], max_iter=6).fit(X), X[:k]
    for _ in range(6):
        labels = cdist(X, centers, "cityblock").argmin(axis=1)
        centers = np.array([np.median(X[labels == index], axis=0) for index in range(k)])
    distances = cdist(X, centers, "cityblock")
    assert_array_equal(model.cluster_centers_, centers)
    assert_array_equal(model.labels_, distances.argmin(axis=1))
    assert model.inertia_ == pytest.approx(distances.min(axis=1).sum())


def test_transform_is_manhattan():
    X = make_low_rank_rows(100, 11)
    model = KMedians(4, random_state=0).fit(X)
    assert_allclose(model.transform(X), cdist(X, model.cluster_centers_, "cityblock"), rtol=1e-6)


def test_weights_act_like_repeats():
    X, repeats = make_low_rank_rows(200, 11), np.arange(1, 201) % 4
    weighted = KMedians(3, init=X[:3]).fit(X, sample_weight=repeats)
    repeated = KMedians(3, init=X[:3]).fit(np.repeat(X, repeats, axis=0))
    assert_array_equal(weighted.cluster_centers_, repeated.cluster_centers_)


def test_outliers_and_offsets_do_not_move_the_centers():
    X, groups = make_gaussian_clusters()
    X = (X + 1e5).astype("f4")
    X[-3:] += 1e9
    model = KMedians(3, init=X[:3]).fit(X)
    assert adjusted_rand_score(model.labels_[:-3], groups[:-3]) == 1
    assert_allclose(model.cluster_centers_ - 1e5, 10 * np.eye(3, 16), atol=0.5)


def test_medians_of_extreme_columns():
    X = np.column_stack(
        [2.0 ** np.arange(-300, 301), np.full(601, 3.0), 1 + np.arange(601) % 2 * 2e-16]
    )
    assert_array_equal(KMedians(1).fit(X).cluster_centers_[0], np.median(X, axis=0))


def test_sparse_input_raises():
    with pytest.raises(TypeError, match="dense data is required"):
        KMedians(2).fit(scipy.sparse.eye_array(5))


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
# With 2 clusters, the different draws of the sample-weight check happen to give the same fit.
@parametrize_with_checks(
    [KMedians(3, n_init=2)], expected_failed_checks=lambda _: RANDOM_INIT_FAILURES
)
def test_estimator_checks(estimator, check):
    check(estimator)
