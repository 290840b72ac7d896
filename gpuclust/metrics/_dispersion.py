"""Scores based on the distances of points to their clusters' means."""

from typing import Any, NamedTuple

import numpy as np

from gpuclust._arrays import Array, Cost, Device, map_blocks, resolve_device, use_device
from gpuclust._base import check_points
from gpuclust._distances.core.metric_dataset import MetricDataset
from gpuclust._distances.pairwise.dispatch import make_distance_matrix
from gpuclust._public_module import pickle_by_public_name
from gpuclust._solvers.kmeans.lloyd import compute_group_means
from gpuclust.metrics._input import encode_labels
from gpuclust.metrics._silhouette import check_cluster_count

_BLOCK_ENTRIES = 2**16


@pickle_by_public_name
class SumOfSquares(NamedTuple):
    """Squared distances to the overall mean: `total` = `within` + `between`."""

    total: float
    within: float
    between: float


class _Dispersion(NamedTuple):
    labels: Array
    sizes: Array
    means: Array
    #: Each point's squared distance to its cluster's mean.
    squares: Array

    def sum_squares(self) -> SumOfSquares:
        # Offsets from one mean are exactly 0 where all means are equal.
        means = self.means - self.means[0]
        means = means - (means * self.sizes[:, None]).sum(axis=0) / len(self.labels)
        between = float(((means * means).sum(axis=1) * self.sizes).sum())
        within = float(self.squares.sum())
        return SumOfSquares(within + between, within, between)


def _compute_dispersion(X: Any, labels: Any, device: Device) -> _Dispersion:
    xp, points = device.xp, check_points(X, device, sparse=False)
    codes, n_labels = encode_labels(labels, "labels", len(points))
    labels, n_features = device.put(codes), points.shape[1]
    means = compute_group_means(points, labels, xp.zeros((n_labels, n_features)))

    def square_distances(rows: slice) -> Array:
        diff = points[rows] - means[labels[rows]]
        return (diff * diff).sum(axis=1)

    parts = map_blocks(square_distances, points, len(points), _BLOCK_ENTRIES // n_features + 1)
    return _Dispersion(labels, device.put(np.bincount(codes)), means, xp.concatenate(parts))


def sum_of_squares(
    X: Any, labels: Any, *, n_jobs: int | None = None, device: str | None = None
) -> SumOfSquares:
    """Return the `total`, `within` (the SSE) and `between` sums of squares.

    Examples
    --------
    >>> from gpuclust.metrics import sum_of_squares
    >>> sum_of_squares([[50, 8, 5], [3, 1, 0], [45, 7, 4], [5, 2, 0]], [0, 1, 0, 1]).within
    16.0
    """
    with use_device(resolve_device(device, X, Cost.LINEAR), n_jobs) as target:
        return _compute_dispersion(X, labels, target).sum_squares()


def calinski_harabasz_score(
    X: Any, labels: Any, *, n_jobs: int | None = None, device: str | None = None
) -> float:
    """Return the ratio of between- to within-cluster variance, or 1 if the latter is 0."""
    with use_device(resolve_device(device, X, Cost.LINEAR), n_jobs) as target:
        dispersion = _compute_dispersion(X, labels, target)
        n_samples, n_labels = len(dispersion.labels), len(dispersion.sizes)
        check_cluster_count(n_labels, n_samples)
        _, within, between = dispersion.sum_squares()
    return between * (n_samples - n_labels) / (within * (n_labels - 1)) if within else 1.0


def davies_bouldin_score(
    X: Any, labels: Any, *, n_jobs: int | None = None, device: str | None = None
) -> float:
    """Return the mean over clusters of the largest dispersion-to-separation ratio (0 is best).

    As in scikit-learn, two clusters with the same mean are not compared.
    """
    with use_device(resolve_device(device, X, Cost.LINEAR), n_jobs) as target:
        xp, dispersion = target.xp, _compute_dispersion(X, labels, target)
        n_labels = len(dispersion.sizes)
        check_cluster_count(n_labels, len(dispersion.labels))
        lengths = xp.sqrt(dispersion.squares)[:, None]
        radii = compute_group_means(lengths, dispersion.labels, xp.zeros((n_labels, 1)))
        means = MetricDataset(dispersion.means)
        max_ratios = [
            ((radii[span] + radii.T) / xp.where(distances > 0, distances, np.inf)).max(axis=1)
            for span, distances in make_distance_matrix(means, means).iter_blocks()
        ]
        return float(xp.concatenate(max_ratios).mean())
