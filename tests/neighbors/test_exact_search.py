"""Exact neighbor search against SciPy's distances and scikit-learn, on both devices."""

import pickle

import numpy as np
import pytest
import scipy.sparse
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from scipy.spatial.distance import cdist
from sklearn import neighbors
from sklearn.datasets import load_digits
from sklearn.utils.estimator_checks import parametrize_with_checks

from gpuclust import KNeighborsTransformer, NearestNeighbors, knn_graph
from gpuclust._distances.metric_resolution import resolve_metric
from gpuclust._distances.prefilter.packed_database import PackedDatabase
from gpuclust._search import duplicates
from gpuclust._search import knn_graph as _knn_graph
from gpuclust._search.exact import base, dispatch, split_database
from gpuclust._search.exact import dense as _dense
from tests.support.datasets import (
    BAD_DATA,
    CONTAINERS,
    compute_exact_knn,
    make_clusters,
    make_read_only,
)

RANDOM = np.random.default_rng(0)
POINTS = make_read_only(RANDOM.normal(size=(150, 21)))
DIGITS = make_read_only(load_digits().data)
SPARSE = scipy.sparse.random(130, 200, 0.1, "csr", "f4", 0)
METRICS = [
    ("euclidean", {}),
    ("cosine", {}),
    ("correlation", {}),
    ("cityblock", {}),
    pytest.param("sqeuclidean", {}, marks=pytest.mark.full),
    pytest.param("chebyshev", {}, marks=pytest.mark.full),
    pytest.param("minkowski", {"p": 1.5}, marks=pytest.mark.full),
    pytest.param("minkowski", {"p": 3}, marks=pytest.mark.full),
]


def assert_same(actual, expected, rtol=1e-6):
    assert_array_equal(actual[1], expected[1])
    assert_allclose(actual[0], expected[0], rtol=rtol, atol=1e-14)


@pytest.fixture
def small_ivf_lists(monkeypatch):
    """Lower the thresholds so that small inputs use IVF lists."""
    monkeypatch.setattr(dispatch, "MIN_ROWS_FOR_IVF", 100)
    monkeypatch.setattr(dispatch, "_MIN_QUERIES_FOR_IVF", 10)
    monkeypatch.setattr(dispatch, "_IVF_LIST_SIZE", 24)


@pytest.mark.parametrize(("metric", "parameters"), METRICS)
def test_dense_metrics(device, metric, parameters):
    actual = knn_graph(POINTS, 7, metric=metric, metric_params=parameters)
    assert_same(actual, compute_exact_knn(POINTS, 7, metric, **parameters))
    assert (actual[0].dtype, actual[1].dtype) == (np.float32, np.int64)


@pytest.mark.parametrize(("metric", "parameters"), METRICS)
def test_sparse_metrics(device, metric, parameters):
    actual = knn_graph(SPARSE, 7, metric=metric, metric_params=parameters)
    assert_same(actual, compute_exact_knn(SPARSE.toarray(), 7, metric, **parameters))


@pytest.mark.parametrize("p", [1.5, np.inf])
def test_minkowski_powers(p):
    actual = NearestNeighbors(p=p).fit(POINTS).kneighbors()
    assert_same(actual, compute_exact_knn(POINTS, 5, "minkowski", p=p))


@pytest.mark.small
def test_ties_break_by_index(device):
    assert_same(knn_graph(DIGITS[:200] // 8, 9), compute_exact_knn(DIGITS[:200] // 8, 9))


@pytest.mark.parametrize("k", [65, 140, 399])
def test_large_k_breaks_ties_by_index(device, k):
    X = DIGITS[:400, 20:34] // 6
    queries = X[: 400 if device == "cpu" else 70]
    actual = NearestNeighbors(n_neighbors=k).fit(X).kneighbors(queries)
    assert_same(actual, compute_exact_knn(X, k, queries=queries))


@pytest.mark.parametrize("k", [65, 200])
def test_large_k_sorts_runs_of_equal_distances(device, k):
    # Each query has about 100 rows at each of three distances.
    X = np.eye(14, dtype="f4")[np.arange(300) % 3] * (1 + np.arange(300) % 3)[:, None].astype("f4")
    actual = NearestNeighbors(n_neighbors=k).fit(X).kneighbors(X[:9] / 2)
    assert_same(actual, compute_exact_knn(X, k, queries=X[:9] / 2))


def test_underestimated_radius_is_searched_again(device, monkeypatch):
    monkeypatch.setattr(_dense, "_ESTIMATE_FACTOR", 0.9)
    monkeypatch.setattr(_dense, "_MAX_ROWS_PER_NEIGHBOR", 0)
    assert_same(knn_graph(POINTS, 65), compute_exact_knn(POINTS, 65))


@pytest.mark.parametrize("k", [3, 70])
def test_imprecise_scores_do_not_change_the_result(k):
    # float32 products cannot rank the rows within such tight, distant clusters.
    X = make_read_only(POINTS + 1e5 * (np.arange(150) % 2)[:, None].astype("f8"), "f8")
    assert_same(knn_graph(X, k), compute_exact_knn(X, k))


def test_scoring_in_several_launches(monkeypatch):
    monkeypatch.setattr(_dense, "_SCORES_PER_BLOCK", 4096)
    assert_same(knn_graph(POINTS, 7, n_jobs=2), compute_exact_knn(POINTS, 7))


@pytest.mark.parametrize(
    "device",
    ["cpu", pytest.param("cuda", marks=[pytest.mark.cuda, pytest.mark.full])],
    indirect=True,
)
@pytest.mark.parametrize("k", [64, 65, 129])
def test_large_k_on_sparse_rows_breaks_ties_by_index(device, k):
    X = (SPARSE > 0.6).astype("f4")
    assert_same(knn_graph(X, k), compute_exact_knn(X.toarray(), k))


def test_large_k_on_sorted_rows():
    X = make_read_only(np.arange(450)[:, None] * np.ones(21))
    assert_same(
        NearestNeighbors(n_neighbors=70).fit(X).kneighbors(X[-9:]),
        compute_exact_knn(X, 70, queries=X[-9:]),
    )


@pytest.mark.parametrize("metric", ["euclidean", "cosine", "correlation"])
def test_sparse_columns_of_every_density(metric):
    rng = np.random.default_rng(0)
    X = make_read_only(
        rng.normal(size=(300, 140)) * (rng.random((300, 140)) < np.geomspace(0.01, 1, 140))
    )
    X = make_read_only(np.vstack([X, X[:9], X[:9]]))
    assert_same(
        knn_graph(scipy.sparse.csr_matrix(X), 7, metric=metric), compute_exact_knn(X, 7, metric)
    )


def test_gpu_tile_is_independent_of_thread_order(cuda):
    with cuda.schedule(reverse=True, interleave=True):
        assert_same(knn_graph(POINTS, 7), compute_exact_knn(POINTS, 7))


@settings(max_examples=60, deadline=None, derandomize=True, database=None)
@given(
    st.integers(2, 400), st.integers(1, 40), st.floats(0, 1), st.integers(-12, 12), st.booleans()
)
def test_any_shape_k_and_scale(n, d, fraction, exponent, tied):
    X = np.random.default_rng(n * d).normal(size=(n, d))
    X = make_read_only((X.round() if tied else X) * 4.0**exponent)
    k = 1 + int(fraction * (n - 2))
    assert_same(knn_graph(X, k), compute_exact_knn(X, k))


@pytest.mark.parametrize("metric", ["euclidean", "cosine"])
def test_pruned_search_is_exact(device, small_ivf_lists, metric):
    X, queries = DIGITS[:700], DIGITS[700:800]
    search = NearestNeighbors(n_neighbors=12, metric=metric).fit(X)
    assert_allclose(search.kneighbors()[0], compute_exact_knn(X, 12, metric)[0], rtol=1e-6)
    assert_allclose(
        search.kneighbors(queries)[0], compute_exact_knn(X, 12, metric, queries)[0], rtol=1e-6
    )


@settings(max_examples=40, deadline=None, derandomize=True, database=None)
@given(st.integers(1, 30), st.integers(1, 60), st.sampled_from([0, 1e3, 1e6]), st.booleans())
def test_pruning_never_changes_the_answer(d, k, offset, tied):
    X = make_clusters(500, d, 5, seed=k)[0] + offset * (np.arange(500) % 2)[:, None]
    X = make_read_only(X.round() if tied else X)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(dispatch, "MIN_ROWS_FOR_IVF", 100)
        patch.setattr(dispatch, "_MIN_QUERIES_FOR_IVF", 10)
        patch.setattr(dispatch, "_IVF_LIST_SIZE", 24)
        assert_same(knn_graph(X, k, method="exact"), compute_exact_knn(X, k))


def test_pruning_skips_most_lists(small_ivf_lists, monkeypatch):
    fractions, run = [], PackedDatabase.run_tile

    def record_fraction(database, tile, plan, queries, *rest):
        fractions.append(len(plan.visits) / len(queries.bias) / database.n_lists)
        run(database, tile, plan, queries, *rest)

    monkeypatch.setattr(PackedDatabase, "run_tile", record_fraction)
    monkeypatch.setattr(dispatch, "MAX_FEATURES_FOR_BVH", 0)
    knn_graph(make_read_only(np.random.default_rng(0).random((3000, 3))), 5, method="exact")
    assert fractions[-1] < 0.1


@pytest.mark.parametrize("n_features", [3, 20])
def test_offset_that_centering_cannot_remove(device, n_features):
    X = np.random.default_rng(0).normal(size=(500, n_features))
    X = make_read_only(X + np.repeat([1e4, -1e4], 250)[:, None])
    assert_same(knn_graph(X, 5), compute_exact_knn(X, 5))


@pytest.mark.parametrize(("scale", "offset"), [(1, 1.7e9), (1e-100, 0), (1e100, 0)])
def test_float64_is_not_rounded(device, scale, offset):
    X = make_clusters(100, 14)[0] * scale + offset
    actual, expected = knn_graph(X, 5), compute_exact_knn(X, 5)
    assert_array_equal(actual[1], expected[1])
    assert_allclose(actual[0], expected[0], rtol=1e-13)


def test_far_queries_and_outliers():
    X = make_read_only(np.vstack([POINTS, np.full(21, 1e30)]))
    queries = make_read_only([np.full(21, 3e30), POINTS[0], np.full(21, -1e4)])
    assert_same(
        NearestNeighbors().fit(X).kneighbors(queries), compute_exact_knn(X, 5, queries=queries)
    )


@pytest.mark.parametrize("metric", ["euclidean", "cosine", "correlation", "manhattan"])
@pytest.mark.parametrize("X", [POINTS + np.float32(100), SPARSE], ids=["dense", "sparse"])
def test_a_stored_row_is_found_first_at_zero(device, metric, X):
    distances, indices = NearestNeighbors(metric=metric).fit(X).kneighbors(X[:40])
    assert_array_equal(indices[:, 0], np.arange(40))
    assert not distances[:, 0].any()


@pytest.mark.parametrize("container", [np.asarray, scipy.sparse.csr_matrix])
def test_zero_rows_under_cosine(device, container):
    X = np.random.default_rng(0).normal(size=(60, 140)).astype("f4")
    X[:3] = 0
    distances, indices = knn_graph(container(X), 5, metric="cosine")
    assert_array_equal(distances[:3], [[0, 0, 1, 1, 1]] * 3)
    assert_array_equal(indices[0], [1, 2, 3, 4, 5])
    assert_same((distances[3:], indices[3:] - 3), compute_exact_knn(X[3:], 5, "cosine"))


def test_duplicates_are_not_their_own_neighbors(device):
    distances, indices = knn_graph(np.full((40, 4), 3, "f4"), 3)
    assert not distances.any()
    assert indices[[0, 2, 39]].tolist() == [[1, 2, 3], [0, 1, 3], [0, 1, 2]]


@pytest.mark.parametrize("metric", ["euclidean", "cosine"])
def test_excess_duplicates_are_excluded_from_the_search(device, monkeypatch, metric):
    monkeypatch.setattr(duplicates, "_MIN_ROWS", 100)
    monkeypatch.setattr(duplicates, "_SAMPLE_SIZE", 100)
    X = make_read_only(POINTS[np.random.default_rng(0).geometric(0.2, 200)])
    dataset = dispatch.make_dataset(X, resolve_metric(metric))
    assert duplicates.has_many_duplicates(dataset)
    assert (
        len(duplicates.select_first_copies(dataset, 7)[0])
        == np.unique(X, axis=0, return_counts=True)[1].clip(0, 8).sum()
    )
    assert_same(knn_graph(X, 7, metric=metric), compute_exact_knn(X, 7, metric))
    assert sorted(_knn_graph.build_graph(dataset, 7, "auto", 0.9, 0).order) == list(range(200))


@pytest.mark.parametrize("k", [7, 70])
def test_single_queries_agree_before_and_after_the_prefilter_is_built(monkeypatch, k):
    monkeypatch.setattr(split_database, "_MIN_CPU_WORDS", 500)
    X = DIGITS[:300] // 8
    search = NearestNeighbors(n_neighbors=k, n_jobs=3).fit(X)
    for query in X[:7, None]:
        assert_same(search.kneighbors(query), compute_exact_knn(X, k, queries=query))


@pytest.mark.parametrize("container", CONTAINERS.values(), ids=CONTAINERS)
@pytest.mark.parametrize("copies", [1, 3], ids=["narrow", "wide"])
def test_containers(container, copies):
    X = np.tile(DIGITS[:80].astype("f8"), copies)
    assert_same(knn_graph(container(X), 4), compute_exact_knn(X, 4), rtol=1e-14)


def test_half_precision_booleans_and_memory_maps(tmp_path):
    np.save(tmp_path / "X.npy", DIGITS[:80])
    for X in DIGITS[:80].astype("f2"), DIGITS[:80] > 7, np.load(tmp_path / "X.npy", mmap_mode="r"):
        assert_same(knn_graph(X, 4), compute_exact_knn(X, 4))


def test_dense_and_sparse_mix(device):
    dense = SPARSE.toarray()
    expected = compute_exact_knn(dense[:100], 5, queries=dense[100:])
    assert_same(NearestNeighbors().fit(SPARSE[:100]).kneighbors(dense[100:]), expected)
    assert_same(NearestNeighbors().fit(dense[:100]).kneighbors(SPARSE[100:]), expected)


def test_precomputed(device):
    matrix = cdist(POINTS, POINTS).astype("f4")
    assert_same(knn_graph(matrix, 6, metric="precomputed"), compute_exact_knn(POINTS, 6))
    search = NearestNeighbors(metric="precomputed").fit(matrix[:100, :100])
    expected = compute_exact_knn(POINTS[:100], 5, queries=POINTS[100:])
    assert_same(search.kneighbors(matrix[100:, :100]), expected)


def test_precomputed_sparse_keeps_stored_zeros(device):
    X = make_read_only(np.vstack([POINTS[:50], POINTS[:5]]))
    stored = neighbors.KNeighborsTransformer(n_neighbors=8, algorithm="kd_tree").fit_transform(X)
    before = stored.indices.copy()
    assert_allclose(knn_graph(stored, 8, metric="precomputed")[0], compute_exact_knn(X, 8)[0])
    assert_array_equal(stored.indices, before)
    with pytest.raises(ValueError, match="stores fewer"):
        knn_graph(stored, 9, metric="precomputed")


@pytest.mark.parametrize("is_self_query", [True, False])
def test_radius_includes_its_boundary(device, small_ivf_lists, is_self_query):
    X, queries = DIGITS[:400], None if is_self_query else DIGITS[400:450]
    matrix = cdist(X if is_self_query else queries, X)
    if is_self_query:
        np.fill_diagonal(matrix, np.inf)
    assert (matrix == 25).any()
    search = NearestNeighbors(radius=25).fit(X)
    distances, indices = search.radius_neighbors(queries, sort_results=True)
    for row, expected in enumerate(matrix):
        inside = np.argsort(expected, kind="stable")[: (expected <= 25).sum()]
        assert_same((distances[row], indices[row]), (expected[inside], inside))
    assert_array_equal(search.radius_neighbors_graph(queries).toarray(), matrix <= 25)


@pytest.mark.parametrize("n_extra_pages", [0, 9, 10_000])
@pytest.mark.parametrize("n_features", [2, 64])
def test_radius_results_are_sorted_with_any_page_capacity(
    device, monkeypatch, n_features, n_extra_pages
):
    monkeypatch.setattr(base, "_PAGES_PER_QUERY", 0)
    monkeypatch.setattr(base, "_EXTRA_PAGES", n_extra_pages)
    X, radius = (DIGITS[:550, 20:22], 2) if n_features == 2 else (DIGITS[:400], 35)
    queries = np.vstack([X[:40], X[:1] + 99])
    distances, indices = NearestNeighbors(radius=radius).fit(X).radius_neighbors(queries)
    assert max(map(len, indices)) > 2 * base.PAGE
    for row, expected in enumerate(cdist(queries, X)):
        inside = np.flatnonzero(expected <= radius)
        assert_same((distances[row], indices[row]), (expected[inside], inside))


def test_radius_on_sparse_rows(device):
    graph = NearestNeighbors(radius=0.8, metric="cosine").fit(SPARSE).radius_neighbors_graph(SPARSE)
    assert_array_equal(graph.toarray(), cdist(SPARSE.toarray(), SPARSE.toarray(), "cosine") <= 0.8)


@pytest.mark.parametrize("mode", ["distance", "connectivity"])
def test_transformer_matches_scikit_learn(device, mode):
    estimator, reference = (
        KNeighborsTransformer(mode=mode),
        neighbors.KNeighborsTransformer(mode=mode),
    )
    pairs = [(estimator.fit_transform(POINTS), reference.fit_transform(POINTS))]
    pairs.append((estimator.transform(POINTS[:9] + 1), reference.transform(POINTS[:9] + 1)))
    for actual, expected in pairs:
        assert type(actual) is scipy.sparse.csr_matrix
        assert_array_equal(actual.indptr, expected.indptr)
        assert_array_equal(actual.indices, expected.indices)
        assert_allclose(actual.data, expected.data, atol=1e-5)


def test_transformer_lists_each_duplicate_first():
    graph = KNeighborsTransformer(n_neighbors=2).fit_transform(np.ones((9, 2)))
    assert_array_equal(graph.indices[::3], np.arange(9))


@pytest.mark.parametrize("X", [POINTS, SPARSE], ids=["dense", "sparse"])
def test_pickle_holds_no_index(device, X):
    search = NearestNeighbors(metric="cosine").fit(X)
    expected = search.kneighbors(X[:9])
    stored = pickle.dumps(search)
    assert b"Search" not in stored
    assert b"_arrays" not in stored
    assert_same(pickle.loads(stored).kneighbors(X[:9]), expected, rtol=0)


@pytest.mark.parametrize(("X", "message"), BAD_DATA.values(), ids=BAD_DATA)
def test_bad_data(device, X, message):
    with pytest.raises(ValueError, match=message):
        knn_graph(X, 1)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"n_neighbors": 150}, "below n_samples"),
        ({"n_neighbors": 0}, "n_neighbors"),
        ({"n_neighbors": 2.0}, "n_neighbors"),
        ({"metric": "nearest"}, "metric"),
        ({"metric_params": {"p": 3}}, "does not take"),
        ({"metric": "precomputed"}, "square"),
        ({"method": "fast"}, "method"),
        ({"target_recall": 1.1}, "target_recall"),
        ({"random_state": "seed"}, "random_state"),
        ({"device": "gpu"}, "device"),
        ({"n_jobs": 0}, "n_jobs"),
    ],
)
def test_bad_parameters(arguments, message):
    with pytest.raises(ValueError, match=message):
        knn_graph(POINTS, **{"n_neighbors": 3} | arguments)


def test_too_many_neighbors_raise_as_in_scikit_learn():
    search = NearestNeighbors().fit(POINTS[:5])
    assert search.kneighbors(POINTS[:1])[1].shape == (1, 5)
    with pytest.raises(ValueError, match="n_neighbors < n_samples_fit"):
        search.kneighbors()


def test_oversize_result_raises_before_the_search():
    with pytest.raises(MemoryError, match=r"GiB.*fewer neighbors"):
        knn_graph(np.zeros((2_000_000, 1), "f4"), 1_999_999)


@parametrize_with_checks(
    [NearestNeighbors(), NearestNeighbors(metric="precomputed"), KNeighborsTransformer()]
)
def test_estimator_checks(estimator, check):
    check(estimator)
