"""Rows prepared for exact distance computations under one metric."""

import dataclasses
import functools
from typing import Any

import numpy as np

from gpuclust._arrays import Array, Csr, get_namespace
from gpuclust._arrays.sparse import take_rows
from gpuclust._distances.core.metric_spec import MetricSpec, resolve_builtin_metric
from gpuclust_kernels.distances import metrics
from gpuclust_kernels.distances.inverted_index import read_stored_distance
from gpuclust_kernels.distances.metrics import NO_PREFILTER, DenseRows, Pairs, SparseRows
from gpuclust_kernels.distances.stable_minkowski import make_minkowski_distance
from gpuclust_kernels.runtime.kernel import get_target
from gpuclust_kernels.runtime.primitives import Function
from gpuclust_kernels.topk.sorted_lists import INVALID_INDEX, TopK

_EUCLIDEAN = resolve_builtin_metric("euclidean")


class MetricDataset:
    """Validated rows, dense or `Csr`, prepared for one metric, by default the Euclidean."""

    n_rows: int
    n_features: int

    def __init__(self, points: Array | Csr, spec: MetricSpec = _EUCLIDEAN) -> None:
        if spec.adapter is not None:
            spec = spec._replace(p=spec.adapter.get_power(points.shape[1]))
        #: A `Csr` if `sparse` is true, else an array.
        self.points: Any = points
        self.metric_spec = spec
        self.metric = metric = spec.metric
        #: The dtype of the reported distances.
        self.dtype = np.dtype(spec.dtype or points.dtype)
        self.xp = xp = get_namespace(points)
        self.n_rows, self.n_features = points.shape
        self.sparse = isinstance(points, Csr)
        self.distance: Function = read_stored_distance if self.sparse else metrics.read_distance
        #: Whether a search must compute all distances, because the metric has no prefilter.
        self.is_brute_force = metric is not None and metric.norm == NO_PREFILTER and not self.sparse
        if self.is_brute_force:
            self.distance = metrics.read_block_distance
        elif metric == metrics.MINKOWSKI_ABOVE_2:
            self.distance = make_minkowski_distance(self.sparse)
        elif metric is not None:
            self.distance = metrics.make_distance_function(metric, self.sparse)
        angular = metric is not None and metric.angular
        means, squares = xp.zeros((2, self.n_rows if angular else 1))
        self.rows: Any = DenseRows(points, means, squares)
        #: The estimated nanoseconds per exact distance.
        self.cost = 20 + self.n_features / 4
        if isinstance(points, Csr):
            parts = points.indices, points.indptr, int(self.n_features)
            self.rows = SparseRows(points.data, means, squares, *parts)
            self.cost = 20 + 6 * len(points.data) / self.n_rows
        if metric is not None and angular:
            n_rows, rows, cost = self.n_rows, self.rows, self.cost
            if metric.centered:
                metrics.make_row_mean_kernel(self.sparse)(n_rows, rows, cost=4 * cost)
            metrics.make_squared_norm_kernel(metric, self.sparse)(n_rows, rows, cost=cost)

    @functools.cached_property
    def all_rows(self) -> Array:
        """All row indices in order. Functions that receive this same object skip the gather."""
        return self.xp.arange(self.n_rows, dtype=np.int32)

    def take_rows(self, rows: Array) -> Array:
        """Return dense rows for reading. On the CPU, consecutive rows are a view."""
        if rows is self.all_rows:
            return self.points
        if self.xp is np and len(rows) and (rows[1:] - rows[:-1] == 1).all():
            return self.points[rows[0] : rows[-1] + 1]
        return self.points[rows]

    def to_euclidean(self) -> Array | Csr:
        """Return rows whose Euclidean distances order like the metric's: unit rows, if angular.

        For a full-row metric this is an approximation, with missing values set to column means.
        """
        points, metric = self.points, self.metric
        if metric is not None and metric.full_row:
            is_finite = self.xp.isfinite(points)
            means = self.xp.where(is_finite, points, 0).sum(axis=0) / is_finite.sum(axis=0).clip(
                1, None
            )
            return self.xp.where(is_finite, points, means)
        if metric is None or not metric.angular:
            return points
        squares = self.rows.squared_norms
        scales = ((squares > 0) / self.xp.sqrt(squares + (squares == 0))).astype(points.dtype)
        if self.sparse:
            return dataclasses.replace(points, data=points.data * scales[points.get_entry_rows()])
        if metric.centered:
            points = points - self.rows.means.astype(points.dtype)[:, None]
        return points * scales[:, None]

    def find_zero_rows(self) -> Array:
        """Return the mask of rows with zero norm, under an angular metric."""
        return self.rows.squared_norms == 0

    def take_subset(self, rows: Array) -> "MetricDataset":
        """Return the dataset of `rows`. A precomputed matrix also keeps only those columns."""
        if self.metric is None:
            if self.sparse:
                raise TypeError("Precomputed distances must be dense here: all pairs are needed.")
            return MetricDataset(self.points[rows[:, None], rows], self.metric_spec)
        return MetricDataset(take_rows(self.points, rows), self.metric_spec)

    def make_pairs(self, queries: "MetricDataset", rows: Array) -> Pairs:
        """Return the kernel argument for distances from `rows` of `queries` to this dataset."""
        return Pairs(queries.rows, self.rows, rows, np.float64(self.metric_spec.p))


def allocate_topk(like: Array, n_rows: int, k: int, dtype: type) -> TopK:
    """Return a `TopK` with `k` empty slots per row, on the device of `like`."""
    xp, lanes = get_namespace(like), get_target(like).LANES
    shape = n_rows, -(-k // lanes) * lanes
    return TopK(xp.full(shape, np.inf, dtype), xp.full(shape, INVALID_INDEX, np.int32), int(k))
