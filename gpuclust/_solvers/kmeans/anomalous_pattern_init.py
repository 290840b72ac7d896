"""Mirkin's "intelligent" initialization: the centers of the largest anomalous patterns."""

import heapq
from collections.abc import Iterator

import numpy as np

from gpuclust._arrays import Array
from gpuclust._solvers.kmeans.center_update import MeanUpdater
from gpuclust._solvers.kmeans.dataset import KMeansDataset
from gpuclust._solvers.kmeans.lloyd import StoppingCriterion, run_lloyd

_MAX_ITER = 100
# High-dimensional noise makes each row a pattern, and each pattern costs a pass over the rest.
_EXTRA_PATTERNS, _PATTERNS_PER_CENTER = 100, 10


def _compute_distances(dataset: KMeansDataset, center: Array) -> Array:
    return dataset.compute_distances(center, dataset.xp.zeros(dataset.n_rows, np.int32))


def _extract_pattern(dataset: KMeansDataset, weights: Array, to_mean: Array) -> tuple[Array, Array]:
    """Run 2-means from the farthest row, with the other center fixed at the grand mean."""

    def assign_labels(center: Array) -> Array:
        return (_compute_distances(dataset, center) > to_mean).astype(np.int32)

    mean = MeanUpdater(dataset, weights, 1)
    center = dataset.take_dense(to_mean.argmax(keepdims=True))
    criterion = StoppingCriterion(0.0, mean.get_sizes, mean)
    center = run_lloyd(center, assign_labels, mean, _MAX_ITER, criterion)[0]
    return center, assign_labels(center) == 0


def _iter_patterns(dataset: KMeansDataset, weights: Array) -> Iterator[tuple[Array, float, float]]:
    """Extract patterns in turn. Yield each one's center and weight, and the remaining weight."""
    xp, zero_labels = dataset.xp, dataset.xp.zeros(dataset.n_rows, np.int32)
    grand_mean = MeanUpdater(dataset, weights, 1)(zero_labels, dataset.take_dense(dataset.rows[:1]))
    # -1 marks rows that have no weight or already belong to a pattern.
    to_mean = xp.where(weights > 0, _compute_distances(dataset, grand_mean), -1.0)
    while len(remaining := xp.flatnonzero(to_mean >= 0)):
        if len(remaining) < 0.75 * dataset.n_rows:
            dataset = dataset.take_subset(remaining)
            weights = weights[remaining]
            to_mean = to_mean[remaining]
        center, is_inside = _extract_pattern(dataset, weights, to_mean)
        to_mean = xp.where(is_inside, -1.0, to_mean)
        remaining_weight = float((weights * (to_mean >= 0)).sum())
        yield center, float((weights * is_inside).sum()), remaining_weight


def find_anomalous_centers(dataset: KMeansDataset, weights: Array, k: int) -> Array:
    """Return the centers of the `k` patterns with the largest weights, in descending order.

    If there are fewer patterns, each further center is the row farthest from the previous ones.
    """
    xp, max_patterns = dataset.xp, _EXTRA_PATTERNS + _PATTERNS_PER_CENTER * k
    heap: list[tuple[float, int, Array]] = []
    for index, (center, weight, remaining_weight) in enumerate(_iter_patterns(dataset, weights), 1):
        push = heapq.heappush if len(heap) < k else heapq.heappushpop
        push(heap, (weight, -index, center))
        if index == max_patterns or (len(heap) == k and remaining_weight <= heap[0][0]):
            break
    centers = [center for *_, center in sorted(heap, reverse=True)]
    if len(centers) < k:
        closest = xp.where(weights > 0, np.inf, -1.0)
        for index in range(k - 1):
            closest = xp.minimum(closest, _compute_distances(dataset, centers[index]))
            if index + 1 == len(centers):
                centers.append(dataset.take_dense(closest.argmax(keepdims=True)))
    return xp.concatenate(centers)
