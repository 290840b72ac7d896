"""The update step of Lloyd's algorithm. Updaters recompute only what has changed."""

import abc

import numpy as np

from gpuclust._arrays import Array, Tuning
from gpuclust._arrays.sparse import pad_columns
from gpuclust._distances.prefilter.packed_database import group_by_label
from gpuclust._solvers.kmeans.dataset import KMeansDataset
from gpuclust._solvers.kmeans.split_reduction import (
    compute_split_medians,
    count_group_splits,
    count_splits,
)
from gpuclust_kernels.cluster.kmeans import center_update as kernels
from gpuclust_kernels.cluster.kmeans.center_update import Groups, Sums
from gpuclust_kernels.cluster.kmeans.means import Accumulators, divide_sums, make_row_mover
from gpuclust_kernels.runtime import thread_pool

# The partial sums of the splits may take an eighth of the memory of float32 rows.
_VALUES_PER_SUM = 32
# On the CPU, the thread count applies.
_CONCURRENT_ITEMS = Tuning(cpu=0, gpu=8192)


class CenterUpdater(abc.ABC):
    """Computes centers from labels. A cluster without weight has size 0 and keeps its center."""

    def __init__(self, dataset: KMeansDataset, weights: Array, k: int) -> None:
        self.dataset, self.weights, self.k, self.xp = dataset, weights, k, dataset.xp
        self.sizes = self.xp.zeros(k, np.int64)
        #: The labels of the previous call, initially -1.
        self._labels = self.xp.full(dataset.n_rows, -1, np.int32)

    @abc.abstractmethod
    def __call__(self, labels: Array, centers: Array) -> Array:
        """Return the new centers."""

    def update_buffer(self, labels: Array, centers: Array) -> Array:
        """Return the new centers, in an array that the next call may overwrite."""
        return self(labels, centers)

    def get_sizes(self) -> Array:
        """Return each cluster's number of rows with positive weight, at the last call."""
        return self.sizes

    def _group_rows(self, labels: Array) -> tuple[Groups, Array]:
        """Return the rows with positive weight by cluster, and a mask of changed clusters."""
        xp, k = self.xp, self.k
        previous, self._labels = self._labels, labels.copy()
        changed, is_moved = xp.zeros(k + 1, np.int32), labels != previous
        changed[xp.where(is_moved, labels, k)] = changed[xp.where(is_moved, previous, k)] = 1
        order, offsets = group_by_label(xp, xp.where(self.weights > 0, labels, k), k)
        self.sizes = xp.diff(offsets)
        return Groups(order, self.weights[order], offsets), changed

    def _merge_centers(self, new_centers: Array, centers: Array) -> Array:
        """Return `new_centers`, except that empty clusters keep their `centers`."""
        new_centers = new_centers[:, : self.dataset.n_features].astype(centers.dtype)
        return self.xp.where(self.sizes[:, None] > 0, new_centers, centers)


class MeanUpdater(CenterUpdater):
    """Weighted means, from running sums that are updated only for rows that change cluster."""

    def __init__(self, dataset: KMeansDataset, weights: Array, k: int) -> None:
        super().__init__(dataset, weights, k)
        zeros, budget = self.xp.zeros, dataset.operand.values.size // _VALUES_PER_SUM
        self._split_count = count_splits(weights, dataset.n_rows, k * dataset.n_features, budget)
        size = self._split_count * k
        sums = Sums(zeros((size, dataset.n_features)), zeros((size, dataset.n_features)))
        self._state = Accumulators(sums, Sums(zeros(size), zeros(size)), zeros(size, np.int64))
        self._buffer: Array | None = None
        # Each range of clusters scans all labels of its split, so only as many as run concurrently.
        item_count = _CONCURRENT_ITEMS.get_for(weights) or thread_pool.get_thread_count()
        self._range_count = min(k, -(-item_count // self._split_count))

    def update_sums(self, labels: Array) -> None:
        """Update the running sums to `labels`."""
        dataset, range_count, rows = self.dataset, self._range_count, self.dataset.operand
        arguments = (self.k, range_count, rows, self.weights, labels, self._labels, self._state)
        cost = (dataset.n_rows + rows.values.size / 8) / range_count
        make_row_mover(dataset.is_sparse)(self._split_count * range_count, *arguments, cost=cost)
        self._labels[...] = labels

    def _add_splits(self, values: Array) -> Array:
        if self._split_count == 1:
            return values
        summed: Array = values.reshape(self._split_count, self.k, *values.shape[1:]).sum(axis=0)
        return summed

    def compute_totals(self) -> Array:
        """Return each cluster's total weight."""
        totals = self._add_splits(self._state.totals.high + self._state.totals.low)
        return totals * (self._add_splits(self._state.sizes) > 0)

    def compute_statistics(self) -> tuple[Array, Array, Array]:
        """Return each cluster's weighted sum, total weight and size."""
        sums = self._add_splits(self._state.sums.high + self._state.sums.low)
        return sums, self.compute_totals(), self._add_splits(self._state.sizes)

    def _compute_means(self, labels: Array, centers: Array, out: Array) -> Array:
        self.update_sums(labels)
        n_vectors = -(-out.shape[1] // self.dataset.target.LANES)
        divide_sums(self.k * n_vectors, self._state, centers, self.sizes, out, cost=8)
        return out

    def update_buffer(self, labels: Array, centers: Array) -> Array:
        if self._buffer is None:
            self._buffer = self.xp.empty_like(centers)
        return self._compute_means(labels, centers, self._buffer)

    def __call__(self, labels: Array, centers: Array) -> Array:
        return self._compute_means(labels, centers, self.xp.empty_like(centers))


class MedianUpdater(CenterUpdater):
    """Weighted medians by column. If the weight splits evenly, the mean of the middle values."""

    def __init__(self, dataset: KMeansDataset, weights: Array, k: int) -> None:
        super().__init__(dataset, weights, k)
        self._values, lanes = dataset.operand.values, dataset.target.LANES
        if dataset.n_features % lanes:
            self._values = pad_columns(self._values, lanes, self._values.dtype)
        self._medians = self.xp.zeros((k, self._values.shape[1]))

    def __call__(self, labels: Array, centers: Array) -> Array:
        n_items, cost = self._medians.size // self.dataset.target.LANES, 40 * len(labels) / self.k
        groups, changed = self._group_rows(labels)
        if (n_splits := count_group_splits(labels, self.k, self.dataset.n_features)) > 1:
            self._medians = compute_split_medians(self._values, groups, n_splits)
        else:
            kernels.find_medians(n_items, self._values, groups, changed, self._medians, cost=cost)
        return self._merge_centers(self._medians, centers)
