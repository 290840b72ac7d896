"""Selects the exact search algorithm for a dataset, and caches it between queries."""

from typing import Any

from gpuclust._arrays import Array, Csr, Tuning
from gpuclust._arrays.sparse import to_csr, to_dense
from gpuclust._base.blocks import Blocks
from gpuclust._distances.core.blockwise_dataset import BlockwiseDataset
from gpuclust._distances.core.metric_dataset import MetricDataset
from gpuclust._distances.core.metric_spec import MetricSpec
from gpuclust._search.exact.base import Search
from gpuclust._search.exact.dense import DenseSearch
from gpuclust._search.exact.int8_search import build_int8_search, has_similar_norms, should_try_int8
from gpuclust._search.exact.precomputed import PrecomputedSearch, check_distances
from gpuclust._search.exact.sparse import SparseSearch, densify_if_narrow
from gpuclust_kernels.distances.metrics import add_absolute, add_square, keep_max_absolute

_IVF_LIST_SIZE, _MAX_IVF_LISTS = 256, 2048
# With fewer rows or queries, building IVF lists costs more than it saves.
MIN_ROWS_FOR_IVF, _MIN_QUERIES_FOR_IVF = 8192, 2048
_MIN_ROWS_FOR_BVH, MAX_FEATURES_FOR_BVH = 512, 7
# Building a prefilter takes about as long as this many brute-force queries.
_MAX_BRUTE_FORCE_QUERIES = Tuning(cpu=4, gpu=0)


def make_dataset(points: Array | Csr | Blocks, spec: MetricSpec, *, square: bool = True) -> Any:
    """Return the `MetricDataset` of validated rows, or the `BlockwiseDataset` of `Blocks`."""
    if isinstance(points, Blocks):
        return BlockwiseDataset(points, spec)
    if spec.metric is None:
        check_distances(points, square)
        return MetricDataset(points, spec)
    return MetricDataset(densify_if_narrow(points), spec)


def should_use_bvh(dataset: MetricDataset) -> bool:
    """Return whether a bounding volume hierarchy is the fastest exact search."""
    metric = dataset.metric
    return (
        metric is not None
        and metric.step in (add_square, add_absolute, keep_max_absolute)
        and not (dataset.sparse or dataset.is_brute_force)
        and dataset.n_features <= MAX_FEATURES_FOR_BVH
        and dataset.n_rows >= _MIN_ROWS_FOR_BVH
    )


def should_use_prefilter(dataset: MetricDataset) -> bool:
    """Return whether `DenseSearch` is the fastest exact search."""
    is_dense = dataset.metric is not None and not (dataset.sparse or dataset.is_brute_force)
    return is_dense and not should_use_bvh(dataset)


def _choose_list_count(dataset: MetricDataset, n_queries: int) -> int:
    metric = dataset.metric
    can_prune = metric is not None and metric.norm == 2 and should_use_prefilter(dataset)
    if can_prune and dataset.n_rows >= MIN_ROWS_FOR_IVF and n_queries >= _MIN_QUERIES_FOR_IVF:
        return min(dataset.n_rows // _IVF_LIST_SIZE, _MAX_IVF_LISTS)
    return 1


def build_exact_search(
    dataset: MetricDataset, n_queries: int, *, allow_int8: bool = True
) -> Search:
    """Build the fastest exact search for `n_queries` queries."""
    if dataset.metric is None:
        return PrecomputedSearch(dataset)
    if dataset.is_brute_force:
        # Imported lazily to keep the common cases' import time low.
        from gpuclust._search.exact.brute_force import BruteForceSearch

        return BruteForceSearch(dataset)
    if should_use_bvh(dataset):
        from gpuclust._search.exact.bvh import TreeSearch

        return TreeSearch(dataset)
    if dataset.sparse:
        return SparseSearch(dataset) if dataset.metric.additive else Search(dataset)
    n_lists = _choose_list_count(dataset, n_queries)
    tries_int8 = allow_int8 and should_try_int8(dataset, n_queries)
    search = build_int8_search(dataset, n_lists) if tries_int8 else None
    return search or DenseSearch.build_fastest(dataset, n_lists, exact=True)


class InMemoryIndex:
    """Stored rows that answer exact queries. Each search is built on first use."""

    def __init__(self, points: Array | Csr | Blocks, spec: MetricSpec) -> None:
        self.dataset = make_dataset(points, spec)
        self._searches: dict[tuple[int, bool], Search] = {}
        self._n_queries = 0

    def prepare_search(self, points: Array | Csr | None) -> tuple[Any, Any]:
        """Return a search and its query dataset. `points=None` queries the stored rows."""
        dataset = queries = self.dataset
        if points is not None and dataset.metric is None:
            queries = make_dataset(points, dataset.metric_spec, square=False)
            return PrecomputedSearch(queries), queries
        if points is not None:
            if isinstance(points, Csr):
                points = points if dataset.sparse else to_dense(points)
            elif dataset.sparse:
                points = to_csr(points)
            queries = make_dataset(points, dataset.metric_spec)
        self._n_queries += queries.n_rows
        max_queries = _MAX_BRUTE_FORCE_QUERIES.get_for(dataset.rows.values)
        if self._n_queries <= max_queries and should_use_prefilter(dataset):
            return Search(dataset), queries
        n_queries = queries.n_rows
        allow_int8 = (
            should_use_prefilter(dataset)
            and should_try_int8(dataset, n_queries)
            and has_similar_norms(dataset, queries)
        )
        key = _choose_list_count(dataset, n_queries), allow_int8
        if key not in self._searches:
            self._searches[key] = build_exact_search(dataset, n_queries, allow_int8=allow_int8)
        return self._searches[key], queries
