"""Exact search among sparse rows, with an inverted index as the prefilter."""

from typing import Any

import numpy as np

from gpuclust._arrays import Array, Csr, get_device
from gpuclust._arrays.sparse import to_dense
from gpuclust._base.memory import limit_batch_size
from gpuclust._distances.core.inverted_index import build_inverted_index
from gpuclust._distances.core.metric_dataset import MetricDataset
from gpuclust._distances.core.topk import TopKSelector
from gpuclust._search.exact.base import Radii, Search, allocate_minima
from gpuclust_kernels.distances import inverted_index
from gpuclust_kernels.neighbors.candidate_handlers import KnnState
from gpuclust_kernels.runtime.kernel import Kernel, get_target
from gpuclust_kernels.runtime.primitives import Function
from gpuclust_kernels.topk.buffered_selection import TopKBuffer
from gpuclust_kernels.topk.sorted_lists import TopK

# Rows with this few features are faster, and not much larger, as a dense array.
_MAX_DENSIFIED_FEATURES = 128
# Exact sparse distances are slow, so a tight selection threshold is worthwhile.
_GROUPS_PER_NEIGHBOR = 16
_SCRATCH_BYTES_PER_TASK = 2**21
_LAUNCH_NANOSECONDS_PER_WORKER = 1e8


def densify_if_narrow(points: Array | Csr) -> Array | Csr:
    """Return sparse rows with few features as a dense array, and other input unchanged."""
    if isinstance(points, Csr) and points.shape[1] <= _MAX_DENSIFIED_FEATURES:
        return to_dense(points)
    return points


class SparseSearch(Search):
    """For additive metrics. The cost is proportional to the number of columns that rows share."""

    def __init__(self, dataset: MetricDataset) -> None:
        super().__init__(dataset)
        assert dataset.metric is not None
        self.metric = dataset.metric
        self.postings, self.query_cost = build_inverted_index(dataset)

    def _count_workers(self, rows: Array) -> int:
        worker_bytes = 8 * len(self.postings.row_totals)
        per_task = _SCRATCH_BYTES_PER_TASK // worker_bytes
        n_workers = min(len(rows), int(get_target(rows).TASKS * max(1, min(per_task, 16))))
        return limit_batch_size(get_device(rows), n_workers, 2 * worker_bytes)

    def _run_workers(
        self, kernel: Kernel, rows: Array, n_workers: int, query_cost: float, *state: Any
    ) -> None:
        scratch = self.xp.zeros((n_workers, len(self.postings.row_totals)))
        per_worker = int(_LAUNCH_NANOSECONDS_PER_WORKER / query_cost) + 1
        for first in range(0, len(rows), n_workers * per_worker):
            stop = min(first + n_workers * per_worker, len(rows))
            cost = (stop - first) / n_workers * query_cost
            kernel(n_workers, first, stop, self.postings, scratch, *state, cost=cost)

    def visit_candidates(
        self, queries: MetricDataset, rows: Array, handler: Function, state: Any, radius: Radii
    ) -> None:
        k = state.topk.k if isinstance(state, KnnState) else 0
        size = min(_GROUPS_PER_NEIGHBOR * max(k, 1), self.n_rows)
        n_workers = self._count_workers(rows)
        groups = allocate_minima(rows, n_workers, k, size, np.float64)
        is_buffered = k > 0 and isinstance(state.topk, TopKBuffer)
        kernel = inverted_index.make_candidate_kernel(self.metric, handler, is_buffered)
        cost = self.query_cost + k * self.dataset.cost
        self._run_workers(kernel, rows, n_workers, cost, groups, state)

    def find_topk(self, queries: MetricDataset, rows: Array, k: int, radius: Radii = None) -> TopK:
        if self.metric.centered or not self.metric.angular:
            return super().find_topk(queries, rows, k, radius)
        selector = TopKSelector(rows, len(rows), k, np.float64)
        state = KnnState(self.dataset.make_pairs(queries, rows), selector.state)
        kernel = inverted_index.make_product_knn_kernel(self.metric, selector.insert)
        self._run_workers(kernel, rows, self._count_workers(rows), self.query_cost, state)
        return selector.to_topk()
