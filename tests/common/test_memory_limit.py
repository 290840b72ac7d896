"""Every fit stays within `memory_limit` or raises `MemoryError`, and memory scales with input."""

import contextlib
import gc
import tracemalloc

import numpy as np
import pandas as pd
import pytest
import scipy.sparse
from numpy._core.multiarray import get_handler_name
from numpy.testing import assert_allclose, assert_array_equal
from scipy.spatial.distance import cdist

from gpuclust import HDBSCAN, UMAP, NearestNeighbors, config_context, knn_graph
from gpuclust._arrays import Device, use_device
from gpuclust._arrays.allocation import get_remaining_bytes
from gpuclust._arrays.lapack import call_linalg
from gpuclust._search.exact import base
from gpuclust._search.exact.pair_count import compute_mean_lower_bound
from gpuclust.metrics import pairwise_distances
from gpuclust.preprocessing import StandardScaler
from gpuclust_kernels.runtime import thread_pool
from tests.support.estimator_registry import (
    NAMES,
    assert_results_close,
    collect_results,
    make_estimator,
    make_sample,
)

pytestmark = pytest.mark.filterwarnings("ignore:.*(connected|components)")
# Python objects and NumPy's iteration buffers, which the limit does not count.
OVERHEAD_BYTES = 200_000


def measure_peak(function, limit=np.inf):
    """Return tracemalloc's peak during a call, and whether the call raised `MemoryError`."""
    with config_context(memory_limit=limit):
        tracemalloc.start()
        try:
            function()
        except MemoryError as error:
            return tracemalloc.get_traced_memory()[1], "memory_limit has" in str(error)
        else:
            return tracemalloc.get_traced_memory()[1], False
        finally:
            tracemalloc.stop()


def measure_warm_peak(function, limit=np.inf):
    """Call `measure_peak` twice, because the first call may compile and import."""
    with config_context(memory_limit=limit), contextlib.suppress(MemoryError):
        function()
    return measure_peak(function, limit)


@pytest.mark.parametrize("name", NAMES)
def test_a_fit_stays_within_the_limit_or_raises(name, full):
    has_raised_by_case = []
    cases = [(400, 5, 4e7), (400, 5, 3e5), (20_000, 5, 8e5)]
    for row_count, column_count, limit in cases + full * [(20_000, 4, 3e6), (3000, 200, 4e6)]:
        X = make_sample(name, row_count, column_count)[0]
        peak, has_raised = measure_warm_peak(lambda X=X: make_estimator(name).fit(X), limit)
        # A streamed fit's labels and weights are exempt.
        exempt_bytes = 32 * row_count * (name in ("GaussianMixture", "KMeans"))
        assert peak <= limit + exempt_bytes + OVERHEAD_BYTES, (row_count, column_count, limit)
        has_raised_by_case.append(has_raised)
    assert not has_raised_by_case[0]


@pytest.mark.parametrize(
    "name",
    [n if n == "DBSCAN" else pytest.param(n, marks=pytest.mark.full) for n in NAMES],
)
def test_a_gpu_fit_stays_within_the_limit_or_raises(cuda, counters, name):
    X = make_sample(name, 300)[0]
    gc.collect()
    counters.reset()
    baseline = counters.live_bytes
    make_estimator(name).fit(X)
    limit = max((counters.peak_bytes - baseline) // 2, 2**16)
    gc.collect()
    counters.reset()
    with config_context(memory_limit=limit), contextlib.suppress(MemoryError):
        make_estimator(name).fit(X)
    # Allocations below 4 KiB are never rejected.
    assert counters.peak_bytes - baseline <= limit + 2**15


def test_hdbscan_raises_or_is_unchanged():
    X = np.random.default_rng(0).normal(size=(5000, 10))
    expected = HDBSCAN().fit(X).probabilities_
    unlimited_peak = measure_peak(lambda: HDBSCAN().fit(X))[0]
    with config_context(memory_limit=0.9 * unlimited_peak):
        assert_array_equal(HDBSCAN().fit(X).probabilities_, expected)
    with config_context(memory_limit=5e5), pytest.raises(MemoryError, match=r"has 0\.48 MiB"):
        HDBSCAN().fit(X)


def test_streamed_fits_of_wide_rows_stay_within_the_limit():
    X = make_sample("UMAP", 600, 1024)[0]
    frame = pd.DataFrame(X[:, :256].astype(np.int64))
    for model, limit in (StandardScaler(), 1e6), (UMAP(5, n_epochs=10), 2.4e6):
        peak, has_raised = measure_warm_peak(lambda model=model: model.fit(X), limit)
        assert not has_raised
        assert peak <= limit + OVERHEAD_BYTES
    with config_context(memory_limit=6e5):
        assert_allclose(StandardScaler().fit(frame).mean_, frame.mean(), atol=1e-12)


def test_allocator_counts_all_threads_and_is_removed_afterwards():
    arrays = []
    with config_context(memory_limit=10**6), use_device(Device()), thread_pool.use_threads(3):
        thread_pool.run_chunks(lambda *_: arrays.append(np.zeros(1000)), 100, 1)
        assert get_remaining_bytes(None) == 200_000
        arrays[0].resize(2000, refcheck=False)
        assert get_remaining_bytes(None) == 192_000
        with pytest.raises(MemoryError):
            np.empty(24_001)
        del arrays[1:]
        assert get_remaining_bytes(None) == 984_000
    assert get_handler_name(np.empty(10**6)) == "default_allocator"
    # This array outlives its allocator's Python object.
    gc.collect()
    arrays[0].resize(3000, refcheck=False)
    assert not arrays.pop().any()


def test_lapack_workspace_is_counted():
    matrix = np.eye(200)
    limit = config_context(memory_limit=2 * matrix.nbytes)
    with limit, pytest.raises(MemoryError, match="memory_limit has"), use_device(Device()):
        call_linalg("eigh", matrix)


def create_wide_matrix(row_count, seed, density=0.005):
    """Return sparse rows that use 2,000 of 2**24 columns, and those columns as an array."""
    columns = np.sort(np.random.default_rng(0).choice(2**24, 2000, replace=False))
    columns[-1] = 2**24 - 1
    compact = scipy.sparse.random_array((row_count, 2000), density=density, rng=seed, format="csr")
    parts = compact.data, columns[compact.indices], compact.indptr
    return scipy.sparse.csr_array(parts, shape=(row_count, 2**24)), compact.toarray()


@pytest.mark.parametrize("metric", ["cosine", "euclidean"])
def test_search_among_many_empty_columns(device, metric):
    (stored, dense_stored), (queries, dense_queries) = map(create_wide_matrix, (60, 20), (1, 2))
    expected = cdist(dense_queries, dense_stored, metric)
    with config_context(memory_limit=2e6):
        model = NearestNeighbors(metric=metric).fit(stored)
        assert_allclose(model.kneighbors(queries)[0], np.sort(expected)[:, :5], atol=1e-12)
        assert_allclose(pairwise_distances(queries, stored, metric=metric), expected, atol=1e-12)


def test_memory_scales_with_the_nonzeros():
    X = create_wide_matrix(300, 1)[0]
    for function in (
        lambda: knn_graph(X, 5, metric="cosine"),
        lambda: knn_graph(X, 5, metric="cosine", method="approximate"),
        lambda: UMAP(metric="cosine", init="pca", n_epochs=10).fit(X),
    ):
        assert measure_warm_peak(function)[0] < 2**23


@pytest.mark.parametrize(
    "name", ["AgglomerativeClustering", "ClassicalMDS", "LocallyLinearEmbedding"]
)
def test_empty_columns_cost_no_memory_and_change_no_result(name):
    X, dense = create_wide_matrix(80, 1, density=0.05)
    with config_context(memory_limit=1e7):
        model = make_estimator(name).fit(X)
    assert_results_close(
        collect_results(model, X[:5]),
        collect_results(make_estimator(name).fit(dense), dense[:5]),
        1e-6,
    )


@pytest.mark.parametrize("dense_fraction", [1, 0.05])
def test_huge_radius_query_raises_after_a_sample(monkeypatch, dense_fraction):
    X = np.random.default_rng(0).random((200_000, 2))
    X[: int(len(X) * (1 - dense_fraction))] *= 1e6
    model, query_counts = NearestNeighbors(radius=2).fit(X), []
    collect = base.Search._collect_pages

    def count_queries(self, queries, radius, size, batches=None):
        query_counts.append(queries.n_rows if batches is None else len(batches[0]))
        assert sum(query_counts) < len(X) / 100
        return collect(self, queries, radius, size, batches)

    monkeypatch.setattr(base.Search, "_collect_pages", count_queries)
    with config_context(memory_limit=2e8), pytest.raises(MemoryError, match=r"at least .* pairs"):
        model.radius_neighbors(X)


def test_rare_dense_queries_do_not_raise():
    stored, queries = np.zeros((20_000, 2)), np.ones((10_000, 2))
    # These rows are in the sample, whose mean therefore overestimates the result 300 times.
    queries[np.random.default_rng(0).choice(len(queries), 32, replace=False)[:3]] = 0
    with config_context(memory_limit=3e7):
        assert NearestNeighbors(radius=1).fit(stored).radius_neighbors_graph(queries).nnz == 60_000


def test_mean_lower_bound():
    samples = np.random.default_rng(0).pareto(1.5, (200, 2048))  # The mean is 2.
    bounds = [compute_mean_lower_bound(values) for values in samples]
    assert 0.7 < min(bounds) < max(bounds) < 2
    assert compute_mean_lower_bound(np.full(32, 100)) == pytest.approx(
        100 * (1e-9 / 32) ** (1 / 32)
    )
