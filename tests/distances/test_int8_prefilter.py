"""Exact search on int8 codes: the lower bounds, the results, and the choice of codes or floats."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.spatial.distance import cdist
from sklearn.datasets import load_digits

from gpuclust._distances.core.metric_dataset import MetricDataset
from gpuclust._distances.metric_resolution import resolve_metric
from gpuclust._distances.prefilter.encoder import Normalization
from gpuclust._search.exact.dense import DenseSearch
from gpuclust._search.exact.dispatch import InMemoryIndex
from gpuclust_kernels.backends.cpu.simd_features import BYTE_PRODUCTS
from gpuclust_kernels.distances.prefilter import INT8_PRODUCTS
from tests.support.datasets import compute_exact_knn

pytestmark = pytest.mark.skipif(not BYTE_PRODUCTS, reason="needs AVX2")
DIGITS = load_digits().data.astype(np.float32)


def make_dataset(X, metric="euclidean"):
    return MetricDataset(np.ascontiguousarray(X, np.float32), resolve_metric(metric))


def compute_scores(X, error_ratio):
    """Return the tile's scores of all pairs of at most 64 rows, and their squared distances."""
    dataset, identity = make_dataset(X), Normalization(np.zeros(X.shape[1]), 1.0)
    search = DenseSearch(dataset, INT8_PRODUCTS, 1, 0, identity, error_ratio)
    encoded = search.prefilter.encode_rows(dataset, dataset.all_rows)
    topk = search.database.select_candidates(encoded, len(X))
    squares = cdist(dataset.points, dataset.points, "sqeuclidean")
    return topk.values[:, : len(X)], np.take_along_axis(squares, topk.indices[:, : len(X)], axis=1)


@pytest.mark.parametrize("error_ratio", [0.001, 0.05, 0.5])
@pytest.mark.parametrize("n_features", [33, 50, 700])
def test_scores_are_lower_bounds_at_mixed_scales(error_ratio, n_features):
    rng = np.random.default_rng(0)
    X = rng.standard_t(2, (64, n_features)) * 10.0 ** rng.integers(-3, 4, (64, 1))
    X[0], X[1], X[2] = 0, X[3], -X[3]
    scores, squares = compute_scores(X, error_ratio)
    assert (scores <= squares).all()


def test_bound_is_tight_when_both_errors_lengthen_the_distance():
    # The first feature sets the step to 1. The others round from ±2.51 to ±3.
    X = np.column_stack([[63, 63], np.outer([2.51, -2.51], np.ones(39))])
    scores, squares = compute_scores(X, 0.49 / 5.02)
    assert (0.995 * squares[:, 1] < scores[:, 1]).all()
    assert (scores[:, 1] <= squares[:, 1]).all()


@pytest.mark.parametrize("n_lists", [1, 20])
@pytest.mark.parametrize("k", [9, 70])
@pytest.mark.parametrize("offset", [0, 1e4], ids=["resolved", "unresolved"])
def test_cpu_search_breaks_ties_by_index(n_lists, k, offset):
    X = DIGITS[:600] // 6 + offset * (np.arange(600) % 2)[:, None]
    X[::50] = X[0]
    queries = np.vstack([X[:30], X[:30] + 1, np.full((1, 64), -1e5)])
    search = DenseSearch(make_dataset(X), INT8_PRODUCTS, n_lists, 0, error_ratio=0.03)
    assert_array_equal(search.find_nearest(None, k)[1], compute_exact_knn(X, k)[1])
    actual = search.find_nearest(make_dataset(queries), k)[1]
    assert_array_equal(actual, compute_exact_knn(X, k, queries=queries)[1])


def test_cosine_search_is_exact():
    X = DIGITS[:600]
    search = DenseSearch(make_dataset(X, "cosine"), INT8_PRODUCTS, 20, 0, error_ratio=0.03)
    assert_allclose(search.find_nearest(None, 9)[0], compute_exact_knn(X, 9, "cosine")[0], 1e-6)


def test_radius_includes_its_boundary():
    dataset, expected = make_dataset(DIGITS[:400]), cdist(DIGITS[:400], DIGITS[:400])
    assert (expected == 25).any()
    result = DenseSearch(dataset, INT8_PRODUCTS, 9, 0, error_ratio=0.03).find_in_radius(dataset, 25)
    assert_array_equal(result.indices, np.nonzero(expected <= 25)[1])


@pytest.mark.parametrize(
    ("cluster_offset", "query_scale", "query_count", "expects_int8"),
    [(0, 1, 1100, True), (100, 1, 1100, False), (0, 30, 1100, False), (0, 1, 100, False)],
    ids=["typical", "tight-clusters", "distant-queries", "few-queries"],
)
def test_codes_are_selected_only_where_faster(
    cluster_offset, query_scale, query_count, expects_int8
):
    X = np.random.default_rng(0).normal(size=(5100, 64)).astype(np.float32)
    X[::2] += cluster_offset
    stored, queries = X[:4000], X[-query_count:] * query_scale
    search, dataset = InMemoryIndex(stored, resolve_metric("euclidean")).prepare_search(queries)
    assert (search.prefilter.score is INT8_PRODUCTS) == expects_int8
    expected = compute_exact_knn(stored, 5, queries=queries[:100])[1]
    assert_array_equal(search.find_nearest(dataset, 5)[1][:100], expected)
