"""find_duplicates, compared with SciPy's components of the thresholded distance matrix."""

import numpy as np
import pandas as pd
import pytest
import scipy.sparse
from scipy.spatial.distance import cdist

from gpuclust import config_context
from gpuclust.neighbors import find_duplicates
from tests.support.datasets import make_read_only
from tests.support.duplicates import compute_expected_groups


def make_rows(row_count, column_count):
    """Return shuffled random rows with equal copies, scaled copies, noisy copies and a chain."""
    random = np.random.default_rng(0)
    X = random.normal(size=(row_count, column_count))
    X[:20], X[20:30] = X[100:110].repeat(2, axis=0), 3 * X[110:120]
    X[30:50] = X[120:140] + 0.002 * random.normal(size=(20, column_count))
    X[50:70] = X[140] + 0.04 * np.arange(20)[:, None] * np.eye(column_count)[0]
    X[70:73] = 0
    return make_read_only(random.permutation(X).astype(np.float32))


@pytest.mark.parametrize("threshold", [0, 0.05])
def test_groups_match_scipy(device, threshold):
    X = make_rows(300, 12)
    expected = compute_expected_groups(cdist(X, X), threshold)
    assert expected.max() + 1 == (32 if threshold else 12)
    np.testing.assert_array_equal(find_duplicates(X, threshold), expected)


@pytest.mark.parametrize(
    ("metric", "shape", "threshold"),
    [
        ("cosine", (300, 12), 1e-4),
        ("euclidean", (600, 3), 0.05),
        pytest.param("cityblock", (300, 12), 0.05, marks=pytest.mark.full),
        pytest.param("canberra", (300, 12), 0.3, marks=pytest.mark.full),
        pytest.param("cosine", (9000, 12), 0.03, marks=pytest.mark.full),
    ],
)
def test_metrics_and_search_methods(metric, shape, threshold):
    X = make_rows(*shape)
    distances, is_zero = cdist(X, X, metric), ~X.any(axis=1)
    distances[np.ix_(is_zero, is_zero)] = 0
    expected = compute_expected_groups(distances, threshold)
    np.testing.assert_array_equal(find_duplicates(X, threshold, metric=metric), expected)


def test_containers_give_the_same_groups():
    X = make_rows(300, 12)
    expected = compute_expected_groups(cdist(X, X), 0.05)
    wide = scipy.sparse.hstack([scipy.sparse.csr_array(X), scipy.sparse.csr_array((300, 200))])
    for rows in (pd.DataFrame(X), pd.Series(list(X)), np.asfortranarray(X), wide):
        np.testing.assert_array_equal(find_duplicates(rows, 0.05), expected)
    actual = find_duplicates(cdist(X, X), 0.05, metric="precomputed")
    np.testing.assert_array_equal(actual, expected)


def test_threshold_is_inclusive_and_signed_zeros_are_equal():
    X = np.array([[0.0], [3.0], [-0.0], [3.5]], np.float32)
    assert find_duplicates(X).tolist() == [0, -1, 0, -1]
    assert find_duplicates(X, 0.5).tolist() == [0, 1, 0, 1]
    assert find_duplicates(X, np.nextafter(0.5, 0)).tolist() == [0, -1, 0, -1]
    assert find_duplicates(X[:1], 1).tolist() == [-1]
    assert find_duplicates(X[[1, 1]], 1).tolist() == [0, 0]


def test_large_groups_need_linear_memory():
    """The groups have 10**10 pairs of equal rows and 10**7 pairs of nearly equal ones."""
    X = np.zeros((103_000, 12), np.float32)
    X[100_000:] = 1 + 1e-3 * np.random.default_rng(0).random((3000, 12))
    with config_context(memory_limit=32e6):
        groups = find_duplicates(X, 0.01)
    np.testing.assert_array_equal(groups, np.repeat([0, 1], [100_000, 3000]))


@pytest.mark.parametrize("threshold", [-1, np.nan, np.inf, "0.1", None])
def test_invalid_threshold(threshold):
    with pytest.raises(ValueError, match="'threshold'"):
        find_duplicates([[0.0], [1.0]], threshold)
