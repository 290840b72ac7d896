"""The assignment step of Lloyd's algorithm: the nearest center of each row."""

from collections.abc import Callable

import numpy as np

from gpuclust._arrays import Array, Tuning, map_blocks, to_host
from gpuclust._solvers.kmeans.center_ordering import order_by_proximity
from gpuclust._solvers.kmeans.dataset import KMeansDataset
from gpuclust._solvers.kmeans.dense_dataset import DenseDataset
from gpuclust._solvers.kmeans.exhaustive_assignment import ExhaustiveAssignment
from gpuclust._solvers.kmeans.hamerly import HamerlyAssignment, should_use_hamerly
from gpuclust_kernels.cluster.kmeans.assignment import (
    MAX_GROUPS,
    ROUND_UP,
    AssignmentState,
    make_bounds_updater,
)
from gpuclust_kernels.runtime import thread_pool

# A block's rows stay in the cache between the check of their bounds and the tile.
_MAX_BLOCK_ROWS, _MIN_BLOCK_ROWS = 2**14, 2**10
# Limits a block to about half a second, so that Ctrl-C is handled.
_MAX_BLOCK_PRODUCTS = 2**33
_MAX_DRIFT = 1e19
# A GPU scores all centers of dense rows faster than it maintains bounds.
_SCORES_ALL_CENTERS = Tuning(cpu=False, gpu=True)


class BoundedAssignment:
    """Labels rows exactly, skipping groups of centers by the triangle inequality (Yinyang k-means).

    If `reused`, the host groups nearby centers, and each row keeps a lower bound per group.
    Otherwise all centers form one group.
    """

    def __init__(self, dataset: KMeansDataset, centers: Array, *, reused: bool) -> None:
        xp, n_rows, k, target = dataset.xp, dataset.n_rows, len(centers), dataset.target
        self._dataset, self._centers = dataset, centers.copy()
        # The bounds take about as much memory as the rows, at most.
        max_groups = min(MAX_GROUPS, max(dataset.n_words, 8)) if reused else 1
        bits = (max(target.PANEL, -(-k // max_groups)) - 1).bit_length()
        n_groups, n_slots = -(-k >> bits), -(-k // target.PANEL) * target.PANEL
        indices = xp.arange(n_slots, dtype=np.int32)
        if n_groups > 1:
            indices[:k] = xp.asarray(order_by_proximity(to_host(centers)))
        indices[k:] = -1
        self._indices, self._bits = indices, bits
        self._group_offsets = xp.minimum(xp.arange(n_groups + 1) << bits, n_slots)
        self._slots = xp.argsort(indices[:k]).astype(np.int32)
        self._labels, self._estimates = xp.zeros(n_rows, np.int32), xp.empty(n_rows)
        self._upper = xp.zeros(n_rows, np.float32)
        lanes = target.LANES
        self._lower = xp.zeros((n_rows, -(-n_groups // lanes) * lanes), np.float32)
        self._lower[:, n_groups:] = np.inf
        balanced_size = max(n_rows // (4 * thread_pool.get_thread_count()) + 1, _MIN_BLOCK_ROWS)
        max_size = _MAX_BLOCK_PRODUCTS // (n_slots * dataset.n_words) + 1
        self._block_size = min(balanced_size, max_size, _MAX_BLOCK_ROWS)

    def _compute_drifts(self, centers: Array) -> tuple[Array, Array]:
        """Return each center's shift in prefilter units, and the largest shift in each group."""
        dataset, xp = self._dataset, self._dataset.xp
        scale = dataset.margins.stretch * ROUND_UP
        drifts = dataset.compute_shifts(self._centers, centers) * scale
        drifts = xp.minimum(drifts, _MAX_DRIFT).astype(np.float32)
        by_slot = xp.zeros(self._lower.shape[1] << self._bits, np.float32)
        by_slot[self._slots] = drifts
        return drifts, by_slot.reshape(self._lower.shape[1], -1).max(axis=1)

    def __call__(self, centers: Array) -> Array:
        """Return the labels, in an array that the next call overwrites."""
        dataset, drifts = self._dataset, self._compute_drifts(centers)
        self._centers = centers.copy()
        bounds = self._labels, self._estimates, self._upper, self._lower, self._slots, self._bits
        state = AssignmentState(dataset.make_pairs(centers), dataset.margins, *bounds)
        score_groups = dataset.make_group_scorer(centers, self._indices, self._group_offsets)
        check = make_bounds_updater(dataset.metric, dataset.get_upper_bound_function(centers))

        def search_block(block: slice) -> None:
            masks = dataset.xp.empty(block.stop - block.start, np.int64)
            check(len(masks), block.start, state, *drifts, masks, cost=5 + dataset.n_words / 16)
            score_groups(block.start, masks, state)

        map_blocks(search_block, centers, dataset.n_rows, self._block_size)
        return self._labels


def make_assignment(
    dataset: KMeansDataset, centers: Array, *, reused: bool
) -> Callable[[Array], Array]:
    """Return a function from centers to labels, in an array that its next call overwrites."""
    if should_use_hamerly(dataset, centers, reused=reused):
        return HamerlyAssignment(dataset, centers)
    if isinstance(dataset, DenseDataset) and _SCORES_ALL_CENTERS.get_for(centers):
        return ExhaustiveAssignment(dataset, centers)
    return BoundedAssignment(dataset, centers, reused=reused)


def find_nearest_centers(
    dataset: KMeansDataset, centers: Array, rows: Array | None = None
) -> Array:
    """Return the nearest center of all rows, or of ascending `rows`. Ties go to the lowest."""
    rows = dataset.rows if rows is None else rows
    if should_use_hamerly(dataset, centers, reused=False):
        return HamerlyAssignment(dataset, centers).label_rows(rows)[0]
    subset = dataset if len(rows) == dataset.n_rows else dataset.take_subset(rows)
    return make_assignment(subset, centers, reused=False)(centers)
