"""Selects the distance matrix implementation for a metric and an input format."""

from typing import Any

import numpy as np

from gpuclust._arrays import Array, Csr, Tuning, get_device, to_host
from gpuclust._arrays.sparse import to_csr, to_dense
from gpuclust._distances.core.inverted_index import build_inverted_index
from gpuclust._distances.core.metric_dataset import MetricDataset
from gpuclust._distances.pairwise.base import DistanceMatrix, get_block_size
from gpuclust._distances.pairwise.expanded_euclidean import ProductMatrix
from gpuclust_kernels.distances import pairwise
from gpuclust_kernels.distances.full_row_metrics import DTW, PairRange, make_full_row_kernel
from gpuclust_kernels.distances.metrics import MINKOWSKI_ABOVE_2, subtract_product
from gpuclust_kernels.distances.stable_minkowski import MIN_TOTAL, make_rescale_kernel
from gpuclust_kernels.runtime.kernel import get_target
from gpuclust_kernels.runtime.primitives import SLICE

_WORKERS_PER_TASK = 128
_MAX_SCRATCH = 2**25
# Keeps a launch of a full-row metric short enough for a GPU's watchdog and for Ctrl-C.
_LAUNCH_NANOSECONDS_PER_WORKER = 2e6
# Sparse rows above this density are faster on the dense tile, provided that the copy is small.
_MIN_TILED_DENSITY = 1 / 12
_MAX_DENSIFIED_SIZE = 2**26
# A CPU thread fuses the two sparse passes on one cached scratch row. A GPU needs a thread per pair
# in the second pass, so it launches both, on blocks that are small enough for its cache.
_FUSE_SPARSE_PASSES = Tuning(cpu=True, gpu=False)
_SPARSE_BLOCK_DIVISOR = Tuning(cpu=1, gpu=8)


class _FullRowMatrix(DistanceMatrix):
    def __init__(self, queries: MetricDataset, stored: MetricDataset, dtype: Any) -> None:
        super().__init__(queries, stored, dtype)
        spec, xp, target = stored.metric_spec, self.xp, get_target(stored.points)
        assert spec.metric is not None
        assert spec.adapter is not None
        self.kernel = make_full_row_kernel(spec.metric)
        self.argument = spec.adapter.get_step_argument(stored)
        padded = xp.full((-(-stored.n_rows // SLICE) * SLICE, stored.n_features), np.nan)
        padded[: stored.n_rows] = stored.points
        groups = padded.reshape(-1, SLICE, stored.n_features)
        self.interleaved = xp.ascontiguousarray(groups.transpose(0, 2, 1))
        self.cost, depth = 2 + stored.n_features / 2, 1
        if spec.metric is DTW:
            depth = stored.n_features // self.argument.channels + 1
            self.cost += queries.n_features * min(depth, 2 * float(self.argument.window) + 4) / 3
        max_workers = max(1, _MAX_SCRATCH // (depth * SLICE)) * SLICE
        pairs = queries.n_rows * len(padded)
        self.n_workers = min(target.TASKS * _WORKERS_PER_TASK, max_workers, pairs)
        # Scratch values are interleaved over the SIMD lanes, or over adjacent GPU threads.
        pitch = Tuning(cpu=target.LANES, gpu=SLICE).get_for(padded)
        self.scratch = xp.empty((self.n_workers // pitch, depth, pitch))

    def fill_rows(self, rows: Array, out: Array, upper: bool = False) -> None:
        pairs, budget = len(rows) * len(self.interleaved) * SLICE, _LAUNCH_NANOSECONDS_PER_WORKER
        size = self.n_workers * (int(budget / self.cost) + 1)
        arguments = self.queries.points, rows, self.interleaved, self.argument, self.scratch, out
        for first in range(0, pairs, size):
            span = PairRange(first, min(first + size, pairs), self.n_workers, int(upper))
            cost = (span.stop - first) / self.n_workers * self.cost
            self.kernel(self.n_workers, span, *arguments, cost=cost)


class _SparseMatrix(DistanceMatrix):
    def __init__(self, queries: MetricDataset, stored: MetricDataset, dtype: Any) -> None:
        super().__init__(queries, stored, dtype)
        assert stored.metric is not None
        self.metric = stored.metric
        # Uncentered products are summed in the same order in both triangles, so are symmetric.
        self.prefers_symmetry = self.metric.centered or self.metric.step is not subtract_product
        if self.metric.additive:
            self.postings, self.query_cost = build_inverted_index(stored)

    def fill_rows(self, rows: Array, out: Array, upper: bool = False) -> None:
        xp, n_slots = self.xp, -(-self.shape[1] // SLICE) * SLICE
        is_fused = _FUSE_SPARSE_PASSES.get_for(rows)
        size = get_block_size(rows, n_slots * _SPARSE_BLOCK_DIVISOR.get_for(rows))
        size = min(size, max(len(rows), 1))
        n_scratch = min(size, get_target(rows).TASKS) if is_fused else size
        scratch, metric = (xp.empty(n_scratch), xp.empty((n_scratch, n_slots))), self.metric
        for start in range(0, len(rows), size):
            pairs = self.stored.make_pairs(self.queries, rows[start : start + size])
            block = out[start : start + size]
            if not metric.additive:
                pairwise.make_merge_kernel(metric)(block.size, pairs, block, cost=self.stored.cost)
                continue
            overlaps = pairwise.Overlaps(self.postings, *scratch)
            arguments = pairs, overlaps, pairs.rows * np.int32(upper), block
            if is_fused:
                cost = len(block) / n_scratch * (self.query_cost / 4 + n_slots / 2)
                kernel = pairwise.make_fused_sparse_kernel(metric, self.dtype.type)
                kernel(n_scratch, *arguments, cost=cost)
            else:
                pairwise.make_gather_kernel(metric)(len(block), pairs, overlaps)
                kernel = pairwise.make_finish_kernel(metric, self.dtype.type)
                kernel(len(block) * n_slots, *arguments)


class _MinkowskiMatrix(DistanceMatrix):
    """Minkowski distances, recomputed where their powers overflowed or underflowed."""

    def __init__(self, unscaled: DistanceMatrix) -> None:
        super().__init__(unscaled.queries, unscaled.stored, unscaled.dtype)
        self.unscaled, self.prefers_symmetry = unscaled, unscaled.prefers_symmetry

    def _recompute_unstable(self, rows: Array, out: Array) -> None:
        pairs = self.stored.make_pairs(self.queries, rows)
        kernel = make_rescale_kernel(self.stored.sparse)
        kernel(out.size, pairs, np.float64(MIN_TOTAL ** (1 / pairs.p)), out, cost=5)

    def fill_rows(self, rows: Array, out: Array, upper: bool = False) -> None:
        self.unscaled.fill_rows(rows, out)
        self._recompute_unstable(rows, out)

    def fill_symmetric(self, out: Array) -> None:
        self.unscaled.fill_symmetric(out)
        self._recompute_unstable(self.queries.all_rows, out)


class _CallableMatrix(DistanceMatrix):
    """Calls a Python function on each pair, on the host."""

    def fill_rows(self, rows: Array, out: Array, upper: bool = False) -> None:
        spec = self.stored.metric_spec
        queries, stored = to_host(self.queries.points).view(), to_host(self.stored.points).view()
        queries.flags.writeable = stored.flags.writeable = False
        distances, others, parameters = np.zeros(out.shape), list(stored), spec.parameters
        for position, row in enumerate(to_host(rows).tolist()):
            first, query = row if upper else 0, queries[row]
            values = [spec.name(query, other, **parameters) for other in others[first:]]
            if values[0] is None or np.size(values[0]) != 1:
                raise TypeError(f"The metric must return one number; it returned {values[0]!r}.")
            distances[position, first:] = np.ravel(values)
        out[...] = get_device(out).put(distances)


class _PrecomputedMatrix(DistanceMatrix):
    """A precomputed matrix: the queries' rows are the distances."""

    def __init__(self, queries: MetricDataset, dtype: Any) -> None:
        super().__init__(queries, queries, dtype)
        if queries.sparse:
            raise TypeError("Precomputed distances must be dense here: all pairs are needed.")
        self.shape = queries.points.shape

    def fill_rows(self, rows: Array, out: Array, upper: bool = False) -> None:
        out[...] = self.queries.points[rows]

    def compute_full(self, hint: str = "") -> Array:
        return self.queries.points


def _should_densify(points: Array | Csr) -> bool:
    if not isinstance(points, Csr):
        return True
    size = points.shape[0] * points.shape[1]
    return size <= _MAX_DENSIFIED_SIZE and len(points.data) >= _MIN_TILED_DENSITY * size


def _convert_format(dataset: MetricDataset, sparse: bool) -> MetricDataset:
    if dataset.sparse == sparse:
        return dataset
    convert = to_csr if sparse else to_dense
    return MetricDataset(convert(dataset.points), dataset.metric_spec)


def make_distance_matrix(
    queries: MetricDataset, stored: MetricDataset, dtype: Any = None
) -> DistanceMatrix:
    """Return the lazy matrix between two datasets of one metric, by default in their dtype."""
    dtype = np.result_type(queries.dtype, stored.dtype) if dtype is None else dtype
    spec = stored.metric_spec
    if spec.metric is None:
        return _PrecomputedMatrix(queries, dtype)
    if spec.metric.full_row:
        return (_CallableMatrix if callable(spec.name) else _FullRowMatrix)(queries, stored, dtype)
    sparse = not (_should_densify(queries.points) and _should_densify(stored.points))
    same, stored = queries is stored, _convert_format(stored, sparse)
    queries = stored if same else _convert_format(queries, sparse)
    matrix = (_SparseMatrix if sparse else ProductMatrix)(queries, stored, dtype)
    return _MinkowskiMatrix(matrix) if spec.metric == MINKOWSKI_ABOVE_2 else matrix
