"""Exact search among dense rows: prefilter tiles over the IVF lists that cannot be pruned."""

import functools
from collections.abc import Callable, Iterable, Iterator
from typing import Any

import numpy as np

from gpuclust._arrays import Array, Tuning, get_device, matmul
from gpuclust._base.batching import scale_batch_size
from gpuclust._base.memory import get_usable_memory, limit_batch_size
from gpuclust._distances.core.metric_dataset import MetricDataset, allocate_topk
from gpuclust._distances.core.topk import MAX_SORTED_K, TopKSelector
from gpuclust._distances.prefilter.encoder import Normalization, Prefilter, list_scores
from gpuclust._distances.prefilter.packed_database import PackedDatabase, group_by_label
from gpuclust._search.exact.base import Radii, Search, allocate_minima, split_rows
from gpuclust._search.exact.ivf import IvfIndex, train_ivf
from gpuclust._search.exact.split_database import count_splits, make_split_plan, merge_splits
from gpuclust_kernels.distances.prefilter import Encoded, Plan, Score
from gpuclust_kernels.neighbors import candidate_handlers, ivf_pruning
from gpuclust_kernels.neighbors.candidate_handlers import KnnState, PrefilterState
from gpuclust_kernels.neighbors.ivf_pruning import Hyperplanes, QueryBounds
from gpuclust_kernels.runtime.primitives import Function
from gpuclust_kernels.topk.sorted_lists import TopK

# With this few rows, even a prefilter that rejects nothing costs little.
_MAX_UNTESTED_ROWS = 256
_TEST_QUERIES, _TEST_K = 24, 16
_FIRST_PROBES = Tuning(cpu=4, gpu=2)
_MIN_ROWS_PER_ADJACENT = 64
# The search radius is estimated as the distance at this rank in a sample, which is sized so that
# the radius covers 1.5 k rows. It then covers fewer than k rows for at most one query in thirty.
_ESTIMATE_RANK, _ESTIMATE_FACTOR = 32, 1.5
_MIN_QUERIES_FOR_ESTIMATE = 64
# If the sample needs more rows per neighbor than this, probing the nearest lists is cheaper.
_MAX_SAMPLE_PER_NEIGHBOR = 32
# Threshold selection needs a query's scores in cache, and at most this many of them per neighbor.
_MAX_ROWS_FOR_THRESHOLD, _MAX_ROWS_PER_NEIGHBOR = Tuning(cpu=8191, gpu=0), 1000
_SCORES_PER_BLOCK, _GROUPS_PER_NEIGHBOR = 2**20, 4
_PRODUCTS_PER_BLOCK = 2**22
_HYPERPLANES_PER_ITEM = Tuning(cpu=32, gpu=1)
# Small enough that a task's products stay in cache while each list reads its column.
_MAX_PRUNED_TASK_SIZE = 384

#: Returns the plans to run, given each query's score limit.
type Planner = Callable[[Array], Iterable[Plan]]


def _get_kth_distances(topk: TopK) -> Array:
    return topk.values[:, topk.k - 1].copy()


class DenseSearch(Search):
    """Exact with a float score or an `error_ratio`. The number of IVF lists affects only speed."""

    def __init__(
        self,
        dataset: MetricDataset,
        score: Score,
        n_lists: int,
        seed: int,
        normalization: Normalization | None = None,
        error_ratio: float | None = None,
    ) -> None:
        super().__init__(dataset)
        self.prefilter = prefilter = Prefilter(dataset, score, normalization, error_ratio)
        encoded = prefilter.encode_rows(dataset, dataset.all_rows)
        if n_lists > 1:
            rng = np.random.default_rng(seed)
            normalize = functools.partial(prefilter.normalize_rows, dataset)
            self.ivf = train_ivf(prefilter, encoded, normalize, n_lists, rng)
        else:
            self.ivf = IvfIndex(PackedDatabase(prefilter, encoded))
        self.database = self.ivf.database

    @classmethod
    def build_fastest(
        cls,
        dataset: MetricDataset,
        n_lists: int,
        seed: int = 0,
        *,
        exact: bool,
        normalization: Normalization | None = None,
    ) -> "DenseSearch":
        """Build the search with the fastest score that can resolve this dataset's neighbors."""
        *fast, precise = list_scores(dataset, exact=exact)
        if exact and fast and dataset.n_rows <= _MAX_UNTESTED_ROWS:
            return cls(dataset, fast[0], n_lists, seed, normalization)
        for score in fast:
            search = cls(dataset, score, n_lists, seed, normalization)
            if search._can_resolve():
                return search
        return cls(dataset, precise, n_lists, seed, normalization)

    def sample_radii(self) -> tuple[Array, Array]:
        """Return a few stored rows, and the radius of a typical neighborhood around each."""
        rows = self.xp.arange(0, self.n_rows, -(-self.n_rows // _TEST_QUERIES), dtype=np.int32)
        topk = self.scan_all(self.dataset, rows, min(self.n_rows, _TEST_K))
        return rows, _get_kth_distances(topk)

    def _can_resolve(self) -> bool:
        prefilter, (rows, distances) = self.prefilter, self.sample_radii()
        encoded = prefilter.encode_rows(self.dataset, rows)
        limits = prefilter.compute_limits(prefilter.compute_margins(encoded), distances)
        return prefilter.can_resolve(encoded, limits, distances > 0)

    def order_queries(self, queries: MetricDataset) -> Array:
        if queries is self.dataset:
            return self.database.order
        rows = super().order_queries(queries)
        if self.database.n_lists == 1:
            return rows
        n_features = self.prefilter.n_features
        max_size = _PRODUCTS_PER_BLOCK // n_features + 1
        size = scale_batch_size(rows, max_size, 12 * n_features + 128, len(rows))
        blocks = (self.prefilter.encode_rows(queries, batch) for batch in split_rows(rows, size))
        assigned = self.xp.concatenate([self.ivf.assign_lists(block) for block in blocks])
        return group_by_label(self.xp, assigned, self.database.n_lists)[0]

    def get_batch_size(self, queries: MetricDataset, k: int) -> int:
        size, query_bytes = super().get_batch_size(queries, k), 96 * k + 12 * queries.n_features
        return scale_batch_size(self.database.order, size, query_bytes, queries.n_rows)

    def probe_lists(
        self, queries: MetricDataset, rows: Array, k: int, n_extra: int, n_probes: int
    ) -> TopK:
        """Refine the `k + n_extra` best scores in each query's nearest lists, and keep `k`."""
        encoded = self.prefilter.encode_rows(queries, rows)
        candidates = self.ivf.select_candidates(encoded, k + n_extra, n_probes)
        return self.refine_candidates(queries, rows, candidates, k)

    def _bound_radius(self, queries: MetricDataset, rows: Array, k: int) -> Array | None:
        """Return a radius that contains `k` rows for each query, or None if that is not cheap."""
        if self.database.n_lists > 1:
            n_probes = _FIRST_PROBES.get_for(rows) + 3 * k * self.database.n_lists // self.n_rows
            return _get_kth_distances(self.probe_lists(queries, rows, k, 0, n_probes))
        if queries is not self.dataset or self.n_rows < _MIN_ROWS_PER_ADJACENT * k:
            return None
        # Use the adjacent rows: in sorted input, every candidate would otherwise enter the top k.
        firsts = self.xp.clip(rows - k // 2, 0, self.n_rows - k)
        adjacent = (firsts[:, None] + self.xp.arange(k)).astype(np.int32)
        candidates = TopK(self.xp.empty((1, 1)), adjacent, k)
        return _get_kth_distances(self.refine_candidates(queries, rows, candidates, k))

    def _estimate_radius(self, queries: MetricDataset, rows: Array, size: int) -> Array:
        sampled = np.random.default_rng(0).choice(self.n_rows, size, replace=False)
        sample = get_device(rows).put(sampled.astype(np.int32))
        database = PackedDatabase(self.prefilter, self.prefilter.encode_rows(self.dataset, sample))
        best = database.select_candidates(self.prefilter.encode_rows(queries, rows), _ESTIMATE_RANK)
        last = sample[self.xp.minimum(best.indices[:, _ESTIMATE_RANK - 1], size - 1)]
        candidates = TopK(best.values, last.reshape(-1, 1), 1)
        return _get_kth_distances(self.refine_candidates(queries, rows, candidates, 1))

    def find_topk(self, queries: MetricDataset, rows: Array, k: int, radius: Radii = None) -> TopK:
        is_split, is_flat = count_splits(self.database, rows, k) > 1, self.database.n_lists == 1
        if is_split and k > MAX_SORTED_K:
            return self.scan_all(queries, rows, k, radius)
        if radius is None and not is_split:
            max_rows = min(_MAX_ROWS_FOR_THRESHOLD.get_for(rows), _MAX_ROWS_PER_NEIGHBOR * k)
            if is_flat and self.n_rows <= max_rows:
                return self._select_by_threshold(queries, rows, k)
            size = int(self.n_rows * _ESTIMATE_RANK / (_ESTIMATE_FACTOR * k))
            is_cheap = is_flat or size <= _MAX_SAMPLE_PER_NEIGHBOR * k
            is_useful = k > MAX_SORTED_K and size > 2 * _ESTIMATE_RANK
            if is_cheap and is_useful and len(rows) >= _MIN_QUERIES_FOR_ESTIMATE:
                return self._search_estimated_radius(queries, rows, k, size)
        radius = self._bound_radius(queries, rows, k) if radius is None else radius
        if is_split and not self._can_prune(radius):
            return self.scan_all(queries, rows, k, radius)
        return super().find_topk(queries, rows, k, radius)

    def _search_estimated_radius(
        self, queries: MetricDataset, rows: Array, k: int, size: int
    ) -> TopK:
        """Search within a radius estimated from `size` rows, and repeat where it was too small."""
        radius = self._estimate_radius(queries, rows, size)
        topk = super().find_topk(queries, rows, k, radius)
        if len(missed := self.xp.flatnonzero(topk.values[:, k - 1] > radius)):
            rows = rows[missed]
            retried = super().find_topk(queries, rows, k, self._bound_radius(queries, rows, k))
            topk.values[missed, :k] = retried.values[:, :k]
            topk.indices[missed, :k] = retried.indices[:, :k]
        return topk

    def _select_by_threshold(self, queries: MetricDataset, rows: Array, k: int) -> TopK:
        """Store blocks of scores and refine the lowest first, as the sparse search does."""
        database, prefilter, n_slots = self.database, self.prefilter, self.database.n_slots
        size = max(_SCORES_PER_BLOCK // n_slots, 3 * prefilter.target.TILE_TASKS)
        size = limit_batch_size(get_device(rows), min(size, len(rows)), 16 * n_slots)
        scores = self.xp.empty((size, n_slots), np.float32)
        limits = self.xp.full(size, np.inf, np.float32)
        groups = allocate_minima(rows, size, k, min(_GROUPS_PER_NEIGHBOR * k, n_slots), np.float32)
        selector = TopKSelector(rows, len(rows), k, np.float64)
        encoded = prefilter.encode_rows(queries, rows)
        knn_state = KnnState(self.dataset.make_pairs(queries, rows), selector.state)
        state = PrefilterState(knn_state, prefilter.compute_margins(encoded))
        cost = n_slots / 2 + k * self.dataset.cost
        tile, select = candidate_handlers.make_threshold_kernels(
            prefilter.score, prefilter.metric, self.dataset.distance, selector.insert
        )
        for first in range(0, len(rows), size):
            block = Encoded(*(part[first : first + size] for part in encoded))
            database.run_tile(tile, database.make_full_plan(len(block.bias)), block, limits, scores)
            select(len(block.bias), first, scores, groups, state, cost=cost)
        return selector.to_topk()

    def scan_all(self, queries: MetricDataset, rows: Array, k: int, radius: Radii = None) -> TopK:
        """Return the `k` nearest without pruning lists. For few queries, split the database."""
        n_splits = count_splits(self.database, rows, k)
        plan = make_split_plan(self.database, len(rows), n_splits)
        if n_splits > 1:
            rows = self.xp.tile(rows, n_splits)
            radius = None if radius is None else self.xp.tile(radius, n_splits)
        topk = allocate_topk(rows, len(rows), k, np.float64)
        state = KnnState(self.dataset.make_pairs(queries, rows), topk)
        encoded = self.prefilter.encode_rows(queries, rows)
        self._run_tile(encoded, self.knn_handler, state, radius, lambda _: [plan])
        return merge_splits(topk, n_splits) if n_splits > 1 else topk

    def _can_prune(self, radius: Radii) -> bool:
        return radius is not None and self.database.n_lists > 1 and self.prefilter.metric.norm == 2

    def visit_candidates(
        self, queries: MetricDataset, rows: Array, handler: Function, state: Any, radius: Radii
    ) -> None:
        prefilter, database = self.prefilter, self.database
        if not self._can_prune(radius):
            plan, encoded = database.make_full_plan(len(rows)), prefilter.encode_rows(queries, rows)
            self._run_tile(encoded, handler, state, radius, lambda _: [plan])
            return
        normalized = prefilter.normalize_rows(queries, rows)
        encoded = prefilter.encode_normalized(normalized)
        is_stored = queries is self.dataset
        assigned = database.labels[rows] if is_stored else self.ivf.assign_lists(encoded)
        planner = functools.partial(self._iter_pruned_plans, normalized, assigned)
        self._run_tile(encoded, handler, state, radius, planner)

    def _run_tile(
        self, queries: Encoded, handler: Function, state: Any, radius: Radii, planner: Planner
    ) -> None:
        prefilter, margins = self.prefilter, self.prefilter.compute_margins(queries)
        limits = prefilter.compute_limits(margins, radius)
        tile = candidate_handlers.make_refine_tile(prefilter.score, prefilter.metric, handler)
        for plan in planner(limits):
            self.database.run_tile(tile, plan, queries, limits, PrefilterState(state, margins))

    def _get_block_size(self, n_columns: int) -> int:
        max_entries = _PRODUCTS_PER_BLOCK * self.prefilter.target.TILE_TASKS // 8
        usable_bytes = get_usable_memory(get_device(self.dataset.points), max_entries)
        return int(min(max_entries, usable_bytes / 64)) // n_columns + 1

    @functools.cached_property
    def _hyperplanes(self) -> Hyperplanes:
        xp, centers, n_lists = self.xp, self.ivf.centers, self.database.n_lists
        offsets = xp.full((n_lists, n_lists), np.inf, np.float32)
        size = self._get_block_size(max(n_lists, self.prefilter.n_features))
        chunk = _HYPERPLANES_PER_ITEM.get_for(offsets)
        n_chunks = -(-n_lists // chunk)
        for rows in split_rows(self.database.order, size):
            products = matmul(self.prefilter.normalize_rows(self.dataset, rows), centers.T)
            indptr = xp.searchsorted(self.database.labels[rows], xp.arange(n_lists + 1))
            arguments, cost = (chunk, products, indptr, offsets), 10 * len(rows) / n_lists
            ivf_pruning.update_hyperplanes(n_lists * n_chunks, *arguments, cost=cost)
        precise = centers.astype(np.float64)
        squares = (precise * precise).sum(axis=1) * (1 + 1e-9) + 1e-30
        distances = xp.sqrt(squares[:, None] + squares - 2 * matmul(precise, precise.T))
        return Hyperplanes(
            xp.ascontiguousarray(offsets.T), (distances * (1 + 1e-6)).astype(np.float32)
        )

    def _iter_pruned_plans(
        self, normalized: Array, assigned: Array, limits: Array
    ) -> Iterator[Plan]:
        xp, centers, database = self.xp, self.ivf.centers, self.database
        center_norms = xp.sqrt((centers * centers).sum(axis=1)) + np.float32(1e-15)
        radius = xp.sqrt(limits)
        row_norms = xp.sqrt(self.prefilter.compute_squared_norms(normalized))
        error = (2 * row_norms + radius) * np.float32(self.prefilter.rounding)
        size = self._get_block_size(database.n_lists)
        for first in range(0, len(limits), size):
            block = slice(first, first + size)
            products = matmul(normalized[block], centers.T)
            bounds = QueryBounds(assigned[block], radius[block], error[block], center_norms)
            is_visited, cost = xp.empty(products.shape, np.int8), database.n_lists / 2
            ivf_pruning.mark_lists(
                len(products), products, self._hyperplanes, bounds, is_visited, cost=cost
            )
            task_size = min(database.get_task_size(len(products)), _MAX_PRUNED_TASK_SIZE)
            n_tasks = -(-len(products) // task_size)
            cursors = xp.zeros(n_tasks * database.n_lists + 1, np.int64)
            arguments = len(cursors) - 1, task_size, first, is_visited
            ivf_pruning.list_visits(*arguments, cursors[1:], cursors[:0], cost=task_size / 2)
            cursors = xp.cumsum(cursors)
            offsets = cursors[:: database.n_lists].copy()
            visits = xp.empty(int(cursors[-1]), np.int64)
            ivf_pruning.list_visits(*arguments, cursors, visits, cost=task_size / 2)
            yield Plan(visits, offsets, database.list_offsets)
