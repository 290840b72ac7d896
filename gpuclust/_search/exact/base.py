"""The base class of exact searches, which differ only in how they generate candidates."""

from collections.abc import Iterable
from typing import Any

import numpy as np

from gpuclust._arrays import Array, Csr, Device, get_device, get_namespace, to_host
from gpuclust._arrays.allocation import exempt_host_bytes
from gpuclust._base.memory import get_usable_memory, limit_batch_size, require_memory
from gpuclust._base.progress import track_progress
from gpuclust._distances.core.metric_dataset import MetricDataset, allocate_topk
from gpuclust._distances.core.topk import TopKSelector
from gpuclust._search.exact.pair_count import sample_pair_count_bounds
from gpuclust_kernels.neighbors import candidate_handlers
from gpuclust_kernels.neighbors.candidate_handlers import KnnState
from gpuclust_kernels.neighbors.radius_search import (
    PAGE,
    Pages,
    RadiusState,
    join_pages,
    make_radius_handler,
)
from gpuclust_kernels.runtime.primitives import SLICE, Function
from gpuclust_kernels.topk.sorted_lists import TopK, insert_sorted
from gpuclust_kernels.topk.threshold_selection import GroupMinima

_BATCH_BYTES = 2**27
# A radius search first allocates this many pages, in at most this fraction of the memory.
_PAGES_PER_QUERY, _EXTRA_PAGES, _PAGE_MEMORY_FRACTION = 4, 2**17, 1 / 8
_PAGE_BYTES = 12 * PAGE + 8
_MIN_BATCH_SIZE = 16
# Fewer pairs are counted exactly in about a second, so sampling would save no time.
_MIN_PAIRS_FOR_SAMPLING = 2**27
#: The peak memory of a radius search for each pair that it returns.
BYTES_PER_PAIR = 40
RADIUS_HINT = "Use a smaller radius, or query in batches."

#: Each query's search radius, or None if it is unbounded.
type Radii = Array | None


def _require_pair_memory(device: Device, pair_count: int, page_count: int = 0) -> None:
    size = max(BYTES_PER_PAIR * pair_count, 12 * pair_count + page_count * _PAGE_BYTES)
    require_memory(device, size, f"A result of at least {pair_count:,} pairs", RADIUS_HINT)


def exempt_neighbor_lists(query_count: int, k: int) -> None:
    """Exempt a streamed search's host `TopK`, padded to `SLICE`, and its result from the limit."""
    exempt_host_bytes(query_count * (12 * (k + SLICE) + 28 * k))


def check_result_memory(queries: MetricDataset, k: int) -> None:
    """Raise a `MemoryError` if the result of a k-NN search does not fit."""
    subject = f"Finding {k:,} neighbors for {queries.n_rows:,} rows"
    hint = "Request fewer neighbors, or query in batches."
    require_memory(get_device(queries.points), 16 * queries.n_rows * k, subject, hint)


def split_rows(rows: Array, size: int) -> list[Array]:
    """Split row indices into batches of at most `size`."""
    return [rows[index : index + size] for index in range(0, len(rows), size)]


def allocate_minima(like: Array, n_workers: int, k: int, n_groups: int, dtype: type) -> GroupMinima:
    """Allocate at least `n_groups` minima for each worker of a threshold selection."""
    shape = n_workers, -(-n_groups // SLICE) * SLICE
    return GroupMinima(get_namespace(like).empty(shape, dtype), int(k))


class Search:
    """Finds neighbors among the rows of a dataset by brute force.

    Subclasses override `visit_candidates` to prune candidates first.
    """

    def __init__(self, dataset: MetricDataset) -> None:
        self.dataset, self.xp, self.n_rows = dataset, dataset.xp, dataset.n_rows
        #: The estimated nanoseconds per query.
        self.query_cost = dataset.n_rows * dataset.cost
        self.knn_handler = candidate_handlers.make_knn_handler(dataset.distance, insert_sorted)

    def visit_candidates(
        self, queries: MetricDataset, rows: Array, handler: Function, state: Any, radius: Radii
    ) -> None:
        """Call `handler` on at least the stored rows within each query's `radius`, if known."""
        kernel = candidate_handlers.make_scan_kernel(handler)
        kernel(len(rows), self.n_rows, state, cost=self.query_cost)

    def order_queries(self, queries: MetricDataset) -> Array:
        """Return the query indices in the most efficient order for searching."""
        return self.xp.arange(queries.n_rows, dtype=np.int32)

    def get_batch_size(self, queries: MetricDataset, k: int) -> int:
        """Return the number of queries per batch that keeps the working memory small."""
        query_bytes = 48 * k + (0 if queries.sparse else 4 * queries.n_features)
        size, device = max(256, _BATCH_BYTES // query_bytes), get_device(queries.points)
        return limit_batch_size(device, size, query_bytes + 48 * SLICE, _MIN_BATCH_SIZE)

    def split_queries(
        self, queries: MetricDataset, k: int, verbose: object = False
    ) -> Iterable[Array]:
        """Split the queries into batches of row indices."""
        parts = split_rows(self.order_queries(queries), self.get_batch_size(queries, k))
        return track_progress(parts, "Neighbors", verbose)

    def split_masked_rows(self, mask: Array) -> list[Array]:
        """Split the stored rows that `mask` selects into batches of queries."""
        order = self.order_queries(self.dataset)
        return split_rows(order[mask[order]], self.get_batch_size(self.dataset, 1))

    def refine_candidates(
        self, queries: MetricDataset, rows: Array, candidates: TopK, k: int
    ) -> TopK:
        """Return the `k` nearest of each query's candidates."""
        topk = allocate_topk(rows, len(rows), k, np.float64)
        state = KnnState(self.dataset.make_pairs(queries, rows), topk)
        kernel = candidate_handlers.make_refine_kernel(self.knn_handler)
        kernel(len(rows), candidates, state, cost=candidates.k * self.dataset.cost)
        return topk

    def find_topk(self, queries: MetricDataset, rows: Array, k: int, radius: Radii = None) -> TopK:
        """Return the exact `k` nearest of `rows`. Those beyond `radius` may be omitted."""
        selector = TopKSelector(rows, len(rows), k, np.float64)
        handler = candidate_handlers.make_knn_handler(self.dataset.distance, selector.insert)
        state = KnnState(self.dataset.make_pairs(queries, rows), selector.state)
        self.visit_candidates(queries, rows, handler, state, radius)
        return selector.to_topk()

    def find_self_topk(self, k: int, first_column: int = 0) -> TopK:
        """Return each stored row's `k` nearest, including itself, from `first_column` on."""
        columns, shape = slice(first_column, k), (self.dataset.n_rows, k - first_column)
        result = TopK(self.xp.empty(shape), self.xp.empty(shape, np.int32), shape[1])
        for rows in self.split_queries(self.dataset, k):
            topk = self.find_topk(self.dataset, rows, k)
            result.values[rows] = topk.values[:, columns]
            result.indices[rows] = topk.indices[:, columns]
        return result

    def compute_kth_distances(self, k: int) -> Array:
        """Return each stored row's float64 distance to its `k`-th nearest, counting itself."""
        return self.find_self_topk(k, k - 1).values.reshape(-1)

    def allocate_result(self, queries: MetricDataset, k: int) -> tuple[Array, Array]:
        """Allocate distances and int32 indices."""
        check_result_memory(queries, k)
        shape, dtype = (queries.n_rows, k), np.result_type(queries.dtype, self.dataset.dtype)
        return self.xp.empty(shape, dtype), self.xp.empty(shape, np.int32)

    def find_nearest(
        self, queries: MetricDataset | None, k: int, verbose: object = False
    ) -> tuple[Array, Array]:
        """Return sorted distances and indices. `queries=None` finds each row's nearest others."""
        search_k, queries = k + (queries is None), queries or self.dataset
        result = self.allocate_result(queries, k)
        for rows in self.split_queries(queries, search_k, verbose):
            topk = self.find_topk(queries, rows, search_k)
            candidate_handlers.write_result(len(rows), rows, topk, *result, cost=3 * k)
        return result

    def _collect_pages(
        self, queries: MetricDataset, radius: float, size: int, batches: list[Array] | None = None
    ) -> Pages:
        xp, handler = self.xp, make_radius_handler(self.dataset.distance)
        counts, last = xp.zeros((2, queries.n_rows), np.int64)
        entries = xp.empty((size, PAGE)), xp.empty((size, PAGE), np.int32)
        pages = Pages(counts, last, xp.zeros(1, np.int64), xp.empty(size, np.int64), *entries)
        for batch_index, rows in enumerate(batches or self.split_queries(queries, 1)):
            if batch_index:
                _require_pair_memory(get_device(rows), int(counts.sum()))
            state = RadiusState(self.dataset.make_pairs(queries, rows), np.float64(radius), pages)
            self.visit_candidates(queries, rows, handler, state, xp.full(len(rows), float(radius)))
        return pages

    def _check_result_size(self, queries: MetricDataset, radius: float) -> None:
        """Raise a `MemoryError` if a sample of the queries shows that the result cannot fit."""
        device, max_pairs = get_device(queries.points), queries.n_rows * self.n_rows
        max_bytes = BYTES_PER_PAIR * max_pairs
        if max_pairs < _MIN_PAIRS_FOR_SAMPLING or max_bytes <= get_usable_memory(device, max_bytes):
            return

        def count_neighbors(host_rows: Array) -> Array:
            rows = device.put(host_rows)
            return to_host(self._collect_pages(queries, radius, 0, [rows]).counts[rows])

        for pair_count in sample_pair_count_bounds(count_neighbors, queries.n_rows):
            _require_pair_memory(device, pair_count)

    def find_in_radius(self, queries: MetricDataset, radius: float) -> Csr:
        """Return the float64 distances up to `radius`, with each row sorted by index."""
        xp, device, n_rows = self.xp, get_device(queries.points), queries.n_rows
        self._check_result_size(queries, radius)
        size = min(n_rows * _PAGES_PER_QUERY + _EXTRA_PAGES, n_rows * -(-self.n_rows // PAGE))
        usable_bytes = get_usable_memory(device, size * _PAGE_BYTES / _PAGE_MEMORY_FRACTION)
        size = int(min(size, _PAGE_MEMORY_FRACTION * usable_bytes / _PAGE_BYTES))
        pages, offsets = self._collect_pages(queries, radius, size), xp.zeros(n_rows + 1, np.int64)
        offsets[1:] = xp.cumsum(pages.counts)
        total, used = int(offsets[-1]), int(pages.used[0])
        _require_pair_memory(device, total, used)
        if used > size:
            del pages
            pages = self._collect_pages(queries, radius, used)
        result = Csr(xp.empty(total), xp.empty(total, np.int32), offsets, (n_rows, self.n_rows))
        descents, cost = xp.empty(n_rows, np.int32), 5 + total / n_rows
        join_pages(n_rows, pages, offsets, result.data, result.indices, descents, cost=cost)
        del pages
        if not descents.any():
            return result
        order = xp.argsort(result.get_entry_rows() << 32 | result.indices)
        return Csr(result.data[order], result.indices[order], offsets, result.shape)
