"""Lloyd's algorithm on means that are represented only through a kernel."""

import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from gpuclust._arrays import Array, get_device, get_namespace
from gpuclust._base.memory import require_memory
from gpuclust._base.progress import track_progress
from gpuclust._config import get_config
from gpuclust._distances.pairwise.base import get_block_size
from gpuclust._distances.prefilter.packed_database import group_by_label
from gpuclust_kernels.cluster.kmeans.center_update import Groups, Sums, add_dense
from gpuclust_kernels.runtime.kernel import get_target

#: `kernel(rows, columns)` returns the kernel values between some training rows and some queries.
KernelFunction = Callable[[Array, Array], Array]
# Not a power of two, which would map a whole column of a block to one cache set.
_COLUMNS = 2080
_DIAGONAL_ROWS = 256
# A float64 block, and the temporaries of its kernel.
_BYTES_PER_ENTRY = 32


def _add_rows(block: Array, rows: Array, groups: Array, weights: Array, sums: Sums) -> None:
    xp, (k, n_columns) = get_namespace(block), sums.high.shape
    order, offsets = group_by_label(xp, groups, k)
    n_items = k * -(-n_columns // get_target(block).LANES)
    entries = Groups(rows[order].astype(np.int32), weights[order], offsets)
    add_dense(n_items, xp.ascontiguousarray(block), entries, sums, cost=10 + 8 * len(rows) / k)


def _compute_block_height(like: Array, n_columns: int) -> int:
    allowed = get_config()["memory_limit"] / (_BYTES_PER_ENTRY * n_columns)
    return max(1, int(min(get_block_size(like, 2 * _COLUMNS), allowed)))


def _sum_rows(
    kernel: KernelFunction | Array,
    rows: Array,
    groups: Array,
    weights: Array,
    shape: tuple[int, int],
) -> Array:
    """Add `weights[s, i]` times row `rows[i]` of the kernel to group `groups[s, i]`."""
    xp, (k, n_rows) = get_namespace(rows), shape
    if not callable(kernel):
        sums = Sums(*xp.zeros((2, *shape)))
        _add_rows(kernel, xp.tile(rows, len(groups)), groups.ravel(), weights.ravel(), sums)
        return sums.high + sums.low
    parts, height = [], _compute_block_height(rows, min(n_rows, _COLUMNS))
    for first in range(0, n_rows, _COLUMNS):
        columns = xp.arange(first, min(first + _COLUMNS, n_rows))
        parts.append(xp.zeros((k, len(columns))))
        for span in (slice(start, start + height) for start in range(0, len(rows), height)):
            block = kernel(rows[span], columns)
            local = xp.arange(len(block))
            parts[-1] += _sum_rows(block, local, groups[:, span], weights[:, span], parts[-1].shape)
    return xp.concatenate(parts, axis=1)


def _compute_diagonal(kernel: KernelFunction | Array, rows: Array) -> Array:
    if not callable(kernel):
        return kernel.diagonal()
    parts = [rows[index : index + _DIAGONAL_ROWS] for index in range(0, len(rows), _DIAGONAL_ROWS)]
    return get_namespace(rows).concatenate([kernel(part, part).diagonal().copy() for part in parts])


class KernelMeans(NamedTuple):
    """The training rows' `labels` and `weights`, and each mean's total weight and squared norm."""

    labels: Array
    weights: Array
    totals: Array
    squares: Array

    def compute_scores(self, sums: Array) -> Array:
        """Return the squared distances from each mean, minus each query's squared norm."""
        return self.squares[:, None] - sums * (2 / self.totals[:, None])

    def find_nearest(self, kernel: KernelFunction, n_rows: int) -> Array:
        """Return the nearest mean of each of `n_rows` queries."""
        rows, shape = (
            get_namespace(self.labels).arange(len(self.labels)),
            (len(self.totals), n_rows),
        )
        sums = _sum_rows(kernel, rows, self.labels[None], self.weights[None], shape)
        return self.compute_scores(sums).argmin(axis=0).astype(np.int32)


class KernelResult(NamedTuple):
    """The means, each row's nearest mean, and the weighted sum of those squared distances."""

    means: KernelMeans
    labels: Array
    inertia: float
    n_iter: int


def _compute_means(labels: Array, weights: Array, sums: Array) -> KernelMeans:
    xp = get_namespace(sums)
    memberships = (labels == xp.arange(len(sums))[:, None]) * weights
    totals = memberships.sum(axis=1)
    divisors = xp.where(totals > 0, totals, 1)
    squares = xp.where(totals > 0, (memberships * sums).sum(axis=1) / divisors / divisors, np.inf)
    return KernelMeans(labels, weights, divisors, squares)


def run_kernel_lloyd(
    kernel: KernelFunction | Array,
    labels: Array,
    weights: Array,
    k: int,
    max_iter: int,
    verbose: int = 0,
) -> KernelResult:
    """Iterate from `labels` until no label changes. An empty cluster takes the farthest row."""
    xp, shape = get_namespace(labels), (k, len(labels))
    subject = f"Kernel k-means on {len(labels):,} rows with {k:,} clusters"
    require_memory(get_device(labels), 32 * k * len(labels), subject, "Fit a sample, then predict.")
    rows = xp.arange(len(labels))
    diagonal = _compute_diagonal(kernel, rows)
    sums = _sum_rows(kernel, rows, labels[None], weights[None], shape)
    for n_iter in track_progress(range(1, max_iter + 1), "Lloyd", verbose):
        means = _compute_means(labels, weights, sums)
        scores = means.compute_scores(sums)
        nearest, distances = scores.argmin(axis=0).astype(np.int32), scores.min(axis=0) + diagonal
        new, empty = nearest.copy(), xp.flatnonzero(xp.isinf(means.squares))
        if len(empty):
            is_separated = (distances > 1e-12 * abs(diagonal)) & (weights > 0)
            farthest = xp.argsort(-distances * is_separated, kind="stable")[: len(empty)]
            new[farthest] = xp.where(is_separated[farthest], empty.astype(np.int32), new[farthest])
        moved = xp.flatnonzero(new != labels)
        if not len(moved) or n_iter == max_iter:
            break
        groups = xp.stack([new[moved], labels[moved]])
        signed = xp.stack([weights[moved], -weights[moved]])
        sums += _sum_rows(kernel, moved, groups, signed, shape)
        labels = new
    return KernelResult(means, nearest, float((xp.maximum(distances, 0) * weights).sum()), n_iter)


def init_labels(matrix: Array, weights: Array, k: int, random: np.random.RandomState) -> Array:
    """Label rows by the nearest of `k` that greedy k-means++ chooses in the feature space."""
    xp, diagonal = get_namespace(matrix), matrix.diagonal().astype(np.float64)
    closest, seeds = xp.full(len(diagonal), np.inf), []
    for step in range(k):
        cumulative = xp.cumsum(weights * closest if step else weights)
        n_trials = 2 + int(math.log(k)) if step else 1
        draws = xp.asarray(random.random_sample(n_trials)) * cumulative[-1]
        trials = xp.minimum(xp.searchsorted(cumulative, draws, side="right"), len(diagonal) - 1)
        distances = xp.maximum(diagonal + diagonal[trials][:, None] - 2 * matrix[trials], 0)
        updated = xp.minimum(closest, distances)
        winner = (updated * weights).sum(axis=1).argmin(keepdims=True)
        closest = updated[winner][0]
        seeds.append(trials[winner])
    seed_rows = xp.concatenate(seeds)
    # The seeds' full squared norms would round away the small values of a narrow kernel.
    scores = (diagonal[seed_rows] - diagonal[seed_rows].min())[:, None] - 2 * matrix[seed_rows]
    return scores.argmin(axis=0).astype(np.int32)
