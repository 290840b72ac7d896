"""The loop of Lloyd's algorithm, for any assignment step and update step."""

import itertools
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from gpuclust._arrays import Array, get_namespace, to_host
from gpuclust._arrays.synchronization import get_check_interval
from gpuclust._base.progress import track_progress
from gpuclust._distances.prefilter.packed_database import group_by_label
from gpuclust._solvers.kmeans.split_reduction import count_group_splits, split_offsets
from gpuclust_kernels.cluster.kmeans import convergence
from gpuclust_kernels.cluster.kmeans.convergence import ITEM_COLUMNS, History, has_stopped
from gpuclust_kernels.common.grouped_sum import sum_groups
from gpuclust_kernels.runtime.kernel import get_target

#: Maps `(assignment, centers)` to new centers. An assignment is labels, or the sums of blocks.
Update = Callable[[Any, Array], Array]


def compute_group_means(points: Array, labels: Array, fallback: Array) -> Array:
    """Return each label's mean, summed in float64, or its row of `fallback` if it has no points."""
    xp, (n_groups, n_features) = get_namespace(points), fallback.shape
    order, offsets = group_by_label(xp, labels, n_groups)
    n_splits = count_group_splits(order, n_groups, n_features)
    sums = xp.empty((n_groups * n_splits, n_features))
    n_vectors = -(-n_features // get_target(points).LANES)
    cost = 10 + 3 * len(points) / len(sums)
    sum_groups(
        len(sums) * n_vectors, points, order, split_offsets(offsets, n_splits), sums, cost=cost
    )
    sums = sums.reshape(n_groups, n_splits, n_features).sum(axis=1) if n_splits > 1 else sums
    sizes = xp.diff(offsets)[:, None]
    return xp.where(sizes > 0, (sums / xp.maximum(sizes, 1)).astype(fallback.dtype), fallback)


class StoppingCriterion(NamedTuple):
    """Ends the iteration when the sum of the centers' squared shifts is at most `tolerance`.

    `get_sizes()` returns the clusters' sizes at the last update. If one is zero,
    `relocate_empty_clusters(labels, centers)` repeats that update.
    """

    tolerance: float
    get_sizes: Callable[[], Array]
    relocate_empty_clusters: Update


def sum_squared_shifts(previous: Array, current: Array) -> Array:
    """Return the sum of the centers' squared shifts, on their device."""
    return get_namespace(previous).square(current - previous, dtype=np.float64).sum()


def run_lloyd(
    centers: Array,
    assign: Callable[[Array], object],
    update: Update,
    max_iter: int,
    criterion: StoppingCriterion | None = None,
    verbose: object = False,
) -> tuple[Array, int]:
    """Alternate `assign(centers)` and `update(labels, centers)`; return the centers and steps.

    A GPU runs several steps before the host reads their history. Once one has met the criterion,
    the centers no longer change, so the result does not depend on when the host reads.
    """
    if criterion is None:
        for _ in range(max_iter):
            centers = update(assign(centers), centers)
        return centers, max_iter
    xp, n_iter, check_interval = get_namespace(centers), 0, get_check_interval(centers)
    ticks = iter(track_progress(itertools.count(), "Lloyd", verbose, {"total": max_iter}))
    centers, previous = centers.copy(), xp.empty_like(centers)
    records, tolerance = xp.empty((2, check_interval), np.int64), np.float64(criterion.tolerance)
    history, item_count = History(*records), len(centers) * -(-centers.shape[1] // ITEM_COLUMNS)
    cost = centers.size / item_count
    while n_iter < max_iter:
        records.fill(0)
        for step in range(step_count := min(check_interval, max_iter - n_iter)):
            next(ticks)
            labels = assign(centers)
            state = update(labels, centers), criterion.get_sizes(), centers, previous, history
            convergence.commit_centers(item_count, step, tolerance, *state, cost=cost)
        outcome = History(*to_host(records).tolist())
        last = next((step for step in range(step_count) if has_stopped(outcome, step)), None)
        n_iter += step_count if last is None else last + 1
        if last is None:
            continue
        if not outcome.empty_counts[last]:
            break
        if last + 1 < step_count:
            # The later steps have overwritten the labels and sizes.
            update(labels := assign(previous), previous)
        centers[...] = criterion.relocate_empty_clusters(labels, previous)
        if float(sum_squared_shifts(previous, centers)) <= tolerance:
            break
    return centers, n_iter
