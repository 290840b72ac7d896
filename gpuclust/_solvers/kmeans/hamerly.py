"""The assignment step for few centers, which would leave the distance tile mostly empty."""

import functools
import math

import numpy as np

from gpuclust._arrays import Array, Tuning
from gpuclust._arrays.sparse import pad_columns
from gpuclust._base.validation import is_safe_squared_norm
from gpuclust._solvers.kmeans.dataset import KMeansDataset
from gpuclust_kernels.cluster.kmeans import hamerly as kernels
from gpuclust_kernels.cluster.kmeans.hamerly import HamerlyBounds, PackedCenters
from gpuclust_kernels.distances.metrics import SQUARED_EUCLIDEAN
from gpuclust_kernels.distances.simd_euclidean import compute_center_distances
from gpuclust_kernels.runtime.primitives import SLICE

_MAX_CENTERS = Tuning(cpu=16, gpu=0)
# While the centers fit in the L1 cache, labeling a row takes less time than encoding it.
_MAX_CENTER_BYTES = Tuning(cpu=2**15, gpu=0)
# Above this many row-center pairs, one bound per group of centers skips more than one per row.
_MAX_ITERATED_PAIRS = 2**19
_MAX_ROW_LANE_VALUES = 64
_CHUNK_NANOSECONDS = 2e4


def has_few_centers(dataset: KMeansDataset, centers: Array) -> bool:
    """Return whether `HamerlyAssignment` is supported, and fastest for one pass over any rows."""
    return dataset.metric is SQUARED_EUCLIDEAN and len(centers) <= _MAX_CENTERS.get_for(centers)


def should_use_hamerly(dataset: KMeansDataset, centers: Array, *, reused: bool) -> bool:
    """Return whether `HamerlyAssignment` is faster than the distance tile."""
    if dataset.metric is not SQUARED_EUCLIDEAN:
        return False
    k, lanes = len(centers), dataset.target.LANES
    # Sparse rows have no encoding, so their cost does not depend on the centers' size.
    n_bytes = 1 if dataset.is_sparse else -(-k // lanes) * lanes * (centers.nbytes // k)
    is_cached = n_bytes <= _MAX_CENTER_BYTES.get_for(centers)
    if has_few_centers(dataset, centers):
        # Each SIMD register of centers takes a pass over the row, whereas the tile takes one.
        return is_cached or k <= lanes or not reused
    return is_cached and not (reused and dataset.n_rows * k > _MAX_ITERATED_PAIRS)


class HamerlyAssignment:
    """Labels rows exactly. Repeated calls skip the rows whose label cannot have changed."""

    def __init__(self, dataset: KMeansDataset, centers: Array) -> None:
        (k, n_features), sparse = centers.shape, dataset.is_sparse
        dtype = np.result_type(float if sparse else dataset.points.dtype, centers.dtype)
        self._dataset, self._pairs = dataset, dataset.make_pairs(centers.copy())
        values, info = pad_columns(centers.T, dataset.target.LANES, dtype), np.finfo(dtype)
        squares = np.full(values.shape[1], np.inf, dtype)
        squares[:k] = self._pairs.stored.squared_norms if sparse else 0
        # `compute_sparse_distance` allows ten bits to cancel.
        rtol = np.float64(info.eps) * (n_features + 16) * (1024 if sparse else 1)
        atol, max_score = np.float64(info.tiny) * n_features, np.float64(info.max) / 2
        self._packed = PackedCenters(values, squares, rtol, atol, max_score)
        is_small = n_features < dataset.target.LANES or centers.size <= _MAX_ROW_LANE_VALUES
        self._use_row_lanes = (k <= 2 or is_small) and not sparse
        self._label, self._relabel = kernels.make_assignment_kernels(sparse, self._use_row_lanes)
        self._row_cost = 2 + k * dataset.distance_cost / 16
        self._chunk_size = SLICE * math.ceil(_CHUNK_NANOSECONDS / SLICE / self._row_cost)

    def label_rows(self, rows: Array) -> tuple[Array, Array]:
        """Return the labels of `rows`, and partial sums of their distances, without bounds."""
        labels = np.empty(len(rows) + SLICE, np.int32)
        sums = np.empty(-(-len(rows) // self._dataset.target.LANES))
        self._label(len(rows), self._pairs, self._packed, rows, labels, sums, cost=self._row_cost)
        return labels[: len(rows)], sums

    def fill_distances(self, out: Array) -> None:
        """Write the Euclidean distances from all dense rows to all centers."""
        cost = out.shape[1] + self._row_cost
        if self._use_row_lanes:
            compute_center_distances(len(out), self._pairs, out, cost=cost)
        else:
            kernels.fill_dense_distances(len(out), self._pairs, self._packed, out, cost=cost)

    @functools.cached_property
    def _bounds(self) -> HamerlyBounds:
        n_rows, k = self._dataset.n_rows, len(self._pairs.stored.values)
        labels, pending = np.zeros(n_rows, np.int32), np.empty(n_rows, np.int32)
        return HamerlyBounds(labels, np.zeros(n_rows), np.zeros(k), pending, np.empty(k))

    def __call__(self, centers: Array) -> Array:
        """Move the centers, and return the labels in an array that the next call overwrites."""
        stored, packed, bounds, size = (
            self._pairs.stored,
            self._packed,
            self._bounds,
            self._chunk_size,
        )
        kernels.move_centers(1, centers, stored.values, packed, bounds)
        if self._dataset.is_sparse:
            squares = self._dataset.make_pairs(centers).stored.squared_norms
            stored.squared_norms[:] = packed.squares[: len(centers)] = squares
        chunk_count, cost = -(-len(bounds.labels) // size), size * self._row_cost / 2
        self._relabel(chunk_count, size, self._pairs, packed, bounds, cost=cost)
        return bounds.labels


def label_unchecked_rows(dataset: KMeansDataset, centers: Array) -> Array | None:
    """Label dense rows whose distances prove that `check_values` would pass, or return None."""
    if dataset.is_sparse or not should_use_hamerly(dataset, centers, reused=False):
        return None
    # If these are neither tiny nor huge, then moderate distances bound all other values.
    peaks = float(abs(centers).max()), float(abs(dataset.take_dense(dataset.rows[-1:])).max())
    if not all(is_safe_squared_norm(peak * peak) for peak in peaks):
        return None
    labels, sums = HamerlyAssignment(dataset, centers).label_rows(dataset.rows)
    return labels if is_safe_squared_norm(sums.max() + 1) else None
