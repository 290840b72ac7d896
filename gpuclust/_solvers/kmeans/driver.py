"""Runs Lloyd's algorithm to convergence, with exact labels and relocation of empty clusters."""

import functools
from typing import Any, NamedTuple

import numpy as np

from gpuclust._arrays import Array, Csr, to_host
from gpuclust._base.blocks import Blocks
from gpuclust._solvers.kmeans.assignment import make_assignment
from gpuclust._solvers.kmeans.blockwise_lloyd import BlockDataset, BlockSteps
from gpuclust._solvers.kmeans.center_update import CenterUpdater, MeanUpdater
from gpuclust._solvers.kmeans.dataset import KMeansDataset
from gpuclust._solvers.kmeans.dense_dataset import prepare_dataset
from gpuclust._solvers.kmeans.lloyd import StoppingCriterion, run_lloyd
from gpuclust._solvers.pca.blockwise_operator import CenteredBlocks
from gpuclust._solvers.pca.centered_operator import center_points
from gpuclust_kernels.distances.metrics import SQUARED_EUCLIDEAN


class KMeansResult(NamedTuple):
    """The centers, each row's nearest center, and the weighted sum of those distances."""

    centers: Array
    labels: Array
    inertia: float
    n_iter: int


def scale_tolerance(tol: float, points: Array | Csr | Blocks) -> float:
    """Return `tol` times the mean of the columns' variances."""
    if tol == 0:
        return 0.0
    data = CenteredBlocks(points) if isinstance(points, Blocks) else center_points(points)
    std = np.sqrt(data.total / (points.shape[0] * points.shape[1])) / data.scale
    return float(tol * std**2)


def _relocate_empty_clusters(updater: CenterUpdater, labels: Array, centers: Array) -> Array:
    """Give each empty cluster one of the rows that are farthest from their centers."""
    xp, empty = updater.xp, np.flatnonzero(to_host(updater.sizes) == 0)
    distances = updater.dataset.compute_distances(centers, labels) * (updater.weights > 0)
    farthest = xp.argsort(-distances, kind="stable")[: len(empty)]
    labels, empty_labels = labels.copy(), xp.asarray(empty)
    labels[farthest] = xp.where(distances[farthest] > 0, empty_labels, labels[farthest])
    return updater(labels, centers)


class _InMemorySteps:
    """Lloyd's steps on rows that are all on the device."""

    def __init__(self, updater: CenterUpdater, centers: Array) -> None:
        self._updater = updater
        self.update, self.get_sizes = updater.update_buffer, updater.get_sizes
        self.assign = make_assignment(updater.dataset, centers, reused=True)
        self.relocate_empty_clusters = functools.partial(_relocate_empty_clusters, updater)

    def evaluate_centers(self, centers: Array) -> tuple[Array, float]:
        """Return each row's nearest center, and the inertia."""
        labels = self.assign(centers)
        return labels, self._updater.dataset.compute_inertia(centers, labels, self._updater.weights)


def run_kmeans(
    updater: CenterUpdater | BlockSteps,
    centers: Array,
    max_iter: int,
    tolerance: float,
    verbose: object = False,
) -> KMeansResult:
    """Iterate from `centers` until the sum of their squared shifts is at most `tolerance`."""
    steps = _InMemorySteps(updater, centers) if isinstance(updater, CenterUpdater) else updater
    criterion = StoppingCriterion(tolerance, steps.get_sizes, steps.relocate_empty_clusters)
    centers, n_iter = run_lloyd(centers, steps.assign, steps.update, max_iter, criterion, verbose)
    return KMeansResult(centers, *steps.evaluate_centers(centers), n_iter)


def make_mean_dataset(points: Array | Csr | Blocks, n_centers: int) -> Any:
    """Prepare dense rows, `Csr` rows or `Blocks` for k-means."""
    if isinstance(points, Blocks):
        return BlockDataset(points)
    return prepare_dataset(points, SQUARED_EUCLIDEAN, n_centers)


def make_mean_updater(
    dataset: KMeansDataset | BlockDataset, weights: Array, k: int
) -> CenterUpdater | BlockSteps:
    """Return the argument of `run_kmeans` that moves the centers to the clusters' means."""
    if isinstance(dataset, BlockDataset):
        return BlockSteps(dataset, weights)
    return MeanUpdater(dataset, weights, k)
