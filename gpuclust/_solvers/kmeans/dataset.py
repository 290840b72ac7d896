"""Rows prepared for repeated comparison with changing centers."""

import abc
import copy
import math
from collections.abc import Callable
from typing import Any, Self

import numpy as np

from gpuclust._arrays import Array, Csr, to_host
from gpuclust._arrays.sparse import pad_columns, take_rows
from gpuclust._distances.core.metric_dataset import MetricDataset
from gpuclust._distances.core.metric_spec import MetricSpec
from gpuclust_kernels.cluster.kmeans import assignment, sparse_assignment
from gpuclust_kernels.cluster.kmeans.assignment import AssignmentState
from gpuclust_kernels.cluster.kmeans.sparse_assignment import Columns
from gpuclust_kernels.distances.metrics import DenseRows, Metric, Pairs
from gpuclust_kernels.neighbors import candidate_handlers
from gpuclust_kernels.neighbors.candidate_handlers import Margins
from gpuclust_kernels.runtime.kernel import get_target
from gpuclust_kernels.runtime.primitives import Function

#: Called with `(first_row, group_masks, state)`; scores the masked groups of a block of rows.
GroupScorer = Callable[[int, Array, AssignmentState], None]
_UNUSED_P = np.float64(2)


class KMeansDataset(abc.ABC):
    """Rows under a metric whose distance is a row's contribution to the inertia."""

    distance: Function
    n_rows: int
    n_features: int

    def __init__(self, points: Array | Csr, metric: Metric) -> None:
        self.metric = metric
        self._set_points(points)

    def _set_points(self, points: Array | Csr) -> None:
        base = self.metric_dataset = self._make_metric_dataset(points)
        self.points, self.xp, self.is_sparse = points, base.xp, base.sparse
        self.n_rows, self.n_features = points.shape
        #: The rows as a kernel argument, and the nanoseconds that one exact distance takes.
        self.operand, self.distance_cost = base.rows, base.cost
        self.rows = self.xp.arange(self.n_rows, dtype=np.int32)
        self.target = get_target(self.rows)

    def _make_metric_dataset(self, points: Array | Csr) -> MetricDataset:
        return MetricDataset(points, MetricSpec("centers", self.metric))

    def take_subset(self, rows: Array) -> Self:
        """Return the dataset of `rows`, with the same settings."""
        points, subset = self.points, copy.copy(self)
        if isinstance(points, Csr):
            subset._set_points(take_rows(points, rows))
        else:
            subset._set_points(self.xp.take(points, rows, axis=0))
        return subset

    def make_pairs(self, centers: Array) -> Pairs:
        """Return the kernel argument for exact distances from the rows to `centers`."""
        # Only angular metrics read the centers' `means` and `squares`.
        unused = self.operand.means
        return Pairs(self.operand, DenseRows(centers, unused, unused), self.rows, _UNUSED_P)

    def compute_distances(self, centers: Array, labels: Array) -> Array:
        """Return the float64 distance from each row to its center."""
        out, kernel = (
            self.xp.empty(self.n_rows),
            assignment.make_label_distance_kernel(self.distance),
        )
        kernel(self.n_rows, self.make_pairs(centers), labels, out, cost=self.distance_cost)
        return out

    def get_upper_bound_function(self, centers: Array) -> Function:
        """Return the fastest kernel function that is a tight upper bound on `distance`."""
        return self.distance

    def compute_inertia(self, centers: Array, labels: Array, weights: Array) -> float:
        """Return the weighted sum of the distances from the rows to their centers."""
        return float((self.compute_distances(centers, labels) * weights).sum())

    def compute_shifts(self, previous: Array, current: Array) -> Array:
        """Return each center's shift, unsquared so that it obeys the triangle inequality."""
        old, new = self._make_metric_dataset(previous), self._make_metric_dataset(current)
        out, kernel = (
            self.xp.empty(len(previous)),
            assignment.make_label_distance_kernel(old.distance),
        )
        rows = self.xp.arange(len(out), dtype=np.int32)
        kernel(len(out), new.make_pairs(old, rows), rows, out, cost=old.cost)
        return self.xp.sqrt(out) if self.metric.norm == 2 else out

    @property
    @abc.abstractmethod
    def margins(self) -> Margins:
        """The scale and error bound that convert an unsquared distance to prefilter units."""

    @property
    @abc.abstractmethod
    def n_words(self) -> int:
        """The approximate number of multiplications in one row-center score."""

    @abc.abstractmethod
    def compute_distance_matrix(self, centers: Array) -> Array:
        """Return the matrix of unsquared distances from every row to every center."""

    @abc.abstractmethod
    def take_dense(self, rows: Array) -> Array:
        """Return `rows` as a dense array."""

    @abc.abstractmethod
    def make_group_scorer(self, centers: Array, indices: Array, offsets: Array) -> GroupScorer:
        """Pack center `indices[slot]` into each slot, in groups that start at `offsets`."""

    @abc.abstractmethod
    def search_centers(self, centers: Array, handler: Function, state: Any, limits: Array) -> None:
        """Pass each row's candidate centers to `handler`. `limits` must start infinite."""


class SparseDataset(KMeansDataset):
    """`Csr` rows, under the squared Euclidean distance."""

    points: Csr
    distance = staticmethod(sparse_assignment.compute_sparse_distance)

    def _set_points(self, points: Array | Csr) -> None:
        super()._set_points(points)
        self.operand = self.operand._replace(squared_norms=self.xp.empty(self.n_rows))
        sparse_assignment.compute_squared_norms(self.n_rows, self.operand, cost=self.n_words)
        self._margins: Margins | None = None

    @property
    def margins(self) -> Margins:
        if self._margins is None:
            values = self.points.data
            peak = float(to_host(abs(values).max())) if len(values) else 1.0
            stretch = np.float64(math.ldexp(1.0, -math.frexp(peak)[1]))
            self._margins = Margins(stretch, self.xp.full(self.n_rows, 1e-17, np.float32))
        return self._margins

    @property
    def n_words(self) -> int:
        return len(self.points.data) // int(self.n_rows) + 1

    def _compute_squared_norms(self, centers: Array) -> Array:
        return self.xp.square(centers, dtype=np.float64).sum(axis=1)

    def make_pairs(self, centers: Array) -> Pairs:
        pairs = super().make_pairs(centers)
        squares = self._compute_squared_norms(centers)
        return pairs._replace(stored=pairs.stored._replace(squared_norms=squares))

    def compute_distance_matrix(self, centers: Array) -> Array:
        out = self.xp.empty((self.n_rows, len(centers)), self.points.dtype)
        pairs, lanes = self.make_pairs(centers), self.target.LANES
        squares = pad_columns(pairs.stored.squared_norms[None], lanes, np.dtype(np.float64))[0]
        columns = Columns(pad_columns(centers.T, lanes, centers.dtype), squares, self.rows)
        n_items, cost = self.n_rows * len(squares) // lanes, 20 + 2 * self.n_words
        sparse_assignment.fill_distance_matrix(n_items, pairs, columns, out, cost=cost)
        return out

    def take_dense(self, rows: Array) -> Array:
        out = self.xp.zeros((len(rows), self.n_features), self.points.dtype)
        rows = rows.astype(np.int32, copy=False)
        sparse_assignment.expand_rows(len(rows), self.operand, rows, out, cost=self.n_words)
        return out

    def make_group_scorer(self, centers: Array, indices: Array, offsets: Array) -> GroupScorer:
        xp, filled = self.xp, self.xp.maximum(indices, 0)
        squares = xp.where(indices >= 0, self._compute_squared_norms(centers)[filled], np.nan)
        columns = Columns(xp.ascontiguousarray(centers[filled].T), squares, indices)
        shrink_factor = np.float64(1 - (self.n_features + 16) * 2.0**-50)

        def score_groups(first: int, masks: Array, state: AssignmentState) -> None:
            arguments = first, masks, columns, shrink_factor, state
            cost = self.n_words * len(indices) / 4
            sparse_assignment.make_sparse_scorer()(len(masks), *arguments, cost=cost)

        return score_groups

    def search_centers(self, centers: Array, handler: Function, state: Any, limits: Array) -> None:
        cost = 2 * self.n_words * len(centers)
        candidate_handlers.make_scan_kernel(handler)(self.n_rows, len(centers), state, cost=cost)
