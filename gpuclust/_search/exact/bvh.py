"""Exact search among low-dimensional dense rows, in a bounding volume hierarchy (BVH)."""

import itertools
from typing import Any

import numpy as np

from gpuclust._arrays import Array, get_device, to_host
from gpuclust._distances.core.metric_dataset import MetricDataset
from gpuclust._distances.pairwise.base import get_block_size
from gpuclust._search.exact.base import Radii, Search
from gpuclust_kernels.neighbors import bvh_build, bvh_traversal
from gpuclust_kernels.neighbors.bvh_build import LOOKUP_BITS, STOP, Grid, SortedRows, Tree
from gpuclust_kernels.runtime.primitives import SLICE, Function

_KEY_BITS = 31 + 32
_MAX_GRID_BITS = 24
_MAX_FLOAT_BITS = np.array(np.finfo(np.float64).max).view(np.int64).item()


def _pad_to_slice(n_rows: int) -> int:
    return -(-n_rows // SLICE) * SLICE


def _sort_by_morton_code(dataset: MetricDataset) -> SortedRows:
    xp, points, n_features = dataset.xp, dataset.points, int(dataset.n_features)
    ends = xp.stack([xp.stack([column.min(), column.max()]) for column in points.T])
    low, high = to_host(ends).astype(np.float64).T
    index_bits = int(dataset.n_rows).bit_length()
    bits = min((_KEY_BITS - index_bits) // n_features, _MAX_GRID_BITS)
    shifts = np.arange(LOOKUP_BITS)
    lookup = ((np.arange(2**LOOKUP_BITS)[:, None] >> shifts & 1) << shifts * n_features).sum(axis=1)
    scale, put = 2**bits / max((high - low).max(), 1e-200), get_device(points).put
    grid = Grid(put(low), np.float64(scale), bits, index_bits, put(lookup))
    keys = xp.empty(dataset.n_rows, np.int64)
    bvh_build.compute_morton_key(dataset.n_rows, points, grid, keys, cost=3 * n_features)
    keys.sort()
    order = (keys & (2**index_bits - 1)).astype(np.int32)
    return SortedRows(points, keys, index_bits, order, xp.empty_like(order))


class TreeSearch(Search):
    """Rows are sorted into *slots*: `order[slot]` is a row index; `n_slots` includes padding."""

    def __init__(self, dataset: MetricDataset) -> None:
        super().__init__(dataset)
        assert dataset.metric is not None
        self.metric, self.n_features = dataset.metric, int(dataset.n_features)
        #: The arguments by which traversal kernels are specialized.
        self.specialization = self.metric.step, self.n_features
        #: The estimated nanoseconds per query of a short traversal.
        self.traversal_cost = 30 * 2**self.n_features
        rows = _sort_by_morton_code(dataset)
        self.order, self.n_slots = rows.order, _pad_to_slice(self.n_rows)
        levels = self._build_levels(rows)
        self._level_offsets = [0, *itertools.accumulate(map(len, levels))]
        self._nodes = self.xp.concatenate(levels)
        columns = self._gather_columns(dataset, self.order)
        boxes, splits = self.compute_node_ranges(columns), self.xp.empty(len(self._nodes))
        self.tree = Tree(columns, self._nodes, boxes, splits)
        bvh_build.find_split(len(self._nodes), self.tree, cost=5)

    def _build_levels(self, rows: SortedRows) -> list[Array]:
        xp, n_nodes = self.xp, 0
        levels: list[Array] = []
        level = xp.zeros((1, 4), np.int32)
        level[0, STOP] = self.n_rows
        while len(level):
            n_nodes += len(level)
            children, used = xp.empty((2 * len(level), 4), np.int32), xp.zeros(1, np.int64)
            arguments = rows, len(levels), level, n_nodes, children, used
            bvh_build.split_node(len(level), *arguments, cost=30)
            levels.append(level)
            level = children[: int(used[0])]
        return levels

    def _gather_columns(self, dataset: MetricDataset, rows: Array) -> Array:
        columns = self.xp.empty((self.n_features, _pad_to_slice(len(rows))))
        bvh_build.gather_columns(columns.shape[1], dataset.points, rows, columns, cost=5)
        return columns

    def compute_node_ranges(self, values: Array) -> Array:
        """Return each node's minimum and maximum of `values`, whose last axis is the slots."""
        values = values.reshape(-1, values.shape[-1])
        ranges = self.xp.empty((len(self._nodes), 2 * len(values)), values.dtype)
        for first, stop in reversed(list(itertools.pairwise(self._level_offsets))):
            bvh_build.compute_node_range(stop - first, first, self._nodes, values, ranges, cost=20)
        return ranges

    def to_row_order(self, by_slot: Array) -> Array:
        """Permute values from slot order to row order."""
        values = self.xp.empty(self.n_rows, by_slot.dtype)
        values[self.order] = by_slot[: self.n_rows]
        return values

    def to_distances(self, totals: Array) -> Array:
        """Convert a traversal's totals to distances."""
        distances = self.xp.empty_like(totals)
        bvh_traversal.make_finish_kernel(self.metric.finish)(len(totals), totals, distances, cost=5)
        return distances

    def find_max_total(self, distance: float) -> np.float64:
        """Return the largest total within `distance`, by searching its bits one byte at a time."""
        bits = 0
        for shift in (55, 47, 39, 31, 23, 15, 7, 0):
            steps = self.xp.arange(256 if shift else 128) << shift
            totals = self.xp.minimum(bits + steps, _MAX_FLOAT_BITS).view(np.float64)
            bits += (int((self.to_distances(totals) <= distance).sum()) - 1) << shift
        return np.int64(min(bits, _MAX_FLOAT_BITS)).view(np.float64)

    def compute_kth_totals(self, k: int) -> Array:
        """Return, by slot, the total to the `k`-th nearest row, counting the row itself."""
        size = min(_pad_to_slice(get_block_size(self.order, k)), self.n_slots)
        smallest, totals = self.xp.empty((size // SLICE, k, SLICE)), self.xp.empty(self.n_slots)
        kernel = bvh_traversal.make_kth_total_kernel(*self.specialization)
        cost = self.traversal_cost + k * (10 + k / 4)
        for first in range(0, self.n_slots, size):
            kernel(min(size, self.n_slots - first), first, self.tree, smallest, totals, cost=cost)
        return totals[: self.n_rows]

    def compute_kth_distances(self, k: int) -> Array:
        return self.to_row_order(self.to_distances(self.compute_kth_totals(k)))

    def order_queries(self, queries: MetricDataset) -> Array:
        return self.order if queries is self.dataset else _sort_by_morton_code(queries).order

    def visit_candidates(
        self, queries: MetricDataset, rows: Array, handler: Function, state: Any, radius: Radii
    ) -> None:
        radius = self.xp.full(len(rows), np.inf) if radius is None else radius
        kernel = bvh_traversal.make_candidate_kernel(self.metric, self.n_features, handler)
        arguments = self.tree, self.order, self._gather_columns(queries, rows), radius, state
        kernel(len(rows), *arguments, cost=10 * self.traversal_cost)
