"""The steps of k-means on `Blocks`: each block gives sums, and the host combines them."""

from typing import Any

import numpy as np

from gpuclust._arrays import Array, Csr, to_host
from gpuclust._arrays.sparse import to_dense
from gpuclust._base.blocks import Block, Blocks, concatenate_blocks
from gpuclust._solvers.kmeans.assignment import make_assignment
from gpuclust._solvers.kmeans.center_update import MeanUpdater
from gpuclust._solvers.kmeans.dataset import KMeansDataset
from gpuclust._solvers.kmeans.dense_dataset import prepare_dataset
from gpuclust_kernels.distances.metrics import SQUARED_EUCLIDEAN


class BlockDataset:
    """The part of `KMeansDataset` that estimators use, for `Blocks`. Results are on the host."""

    xp = np

    def __init__(self, points: Blocks) -> None:
        self.points, (self.n_rows, self.n_features) = points, points.shape

    def take_dense(self, rows: Array) -> Array:
        """Return `rows` as a dense array."""
        taken = self.points.take(rows)
        return to_dense(taken) if isinstance(taken, Csr) else taken

    def distribute_weights(self, weights: Array) -> Any:
        """Return `weights` as a per-block argument, or None if all are 1."""
        return None if (weights == 1).all() else self.points.scatter_rows(weights)


def get_block_dataset(block: Block, n_centers: int) -> KMeansDataset:
    """Prepare a block for comparison with centers."""
    dataset: KMeansDataset = block.get_or_compute(
        ("dataset", n_centers), lambda: prepare_dataset(block.points, SQUARED_EUCLIDEAN, n_centers)
    )
    return dataset


def _label_block(
    block: Block, centers: Array, weights: Array | None
) -> tuple[KMeansDataset, Array, Array, Array]:
    """Return the block's dataset, and the centers, labels and weights on its device."""
    dataset, centers = get_block_dataset(block, len(centers)), block.device.put(centers)
    assign = block.get_or_compute(
        "assign", lambda: make_assignment(dataset, centers, reused=block.is_persistent)
    )
    weights = dataset.xp.ones(dataset.n_rows) if weights is None else block.device.put(weights)
    return dataset, centers, assign(centers), weights


def _sum_block(block: Block, centers: Array, weights: Array | None) -> list[Array]:
    dataset, centers, labels, weights = _label_block(block, centers, weights)
    means = block.get_or_compute("means", lambda: MeanUpdater(dataset, weights, len(centers)))
    means.update_sums(labels)
    return [to_host(part) for part in means.compute_statistics()]


def _find_farthest_rows(
    block: Block, centers: Array, weights: Array | None, n_rows: int
) -> list[Array]:
    """Return the distances, labels, weights and values of the rows farthest from their centers."""
    dataset, centers, labels, weights = _label_block(block, centers, weights)
    distances = dataset.compute_distances(centers, labels) * (weights > 0)
    rows = dataset.xp.argsort(-distances, kind="stable")[:n_rows]
    results = distances[rows], labels[rows], weights[rows], dataset.take_dense(rows)
    return [to_host(part) for part in results]


def _evaluate_block(block: Block, centers: Array, weights: Array | None) -> tuple[Array, float]:
    dataset, centers, labels, weights = _label_block(block, centers, weights)
    return to_host(labels).copy(), dataset.compute_inertia(centers, labels, weights)


class BlockSteps:
    """The steps of `run_kmeans` for blocks. An iteration is one pass over them."""

    def __init__(self, dataset: BlockDataset, weights: Array) -> None:
        self._blocks, self._weights = dataset.points, dataset.distribute_weights(weights)

    def assign(self, centers: Array) -> list[Array]:
        """Return each cluster's weighted sum, weight and size."""
        parts = self._blocks.map(_sum_block, centers, self._weights)
        totals = [part.copy() for part in next(parts)]
        for block_totals in parts:
            totals = [total + part for total, part in zip(totals, block_totals, strict=True)]
        return totals

    def update(self, totals: list[Array], centers: Array) -> Array:
        """Return the means. A cluster without weight keeps its center."""
        sums, weights, self._sizes = totals
        occupied = self._sizes[:, None] > 0
        return np.divide(sums, weights[:, None], out=centers.copy(), where=occupied)

    def get_sizes(self) -> Array:
        """Return each cluster's number of rows with positive weight, at the last update."""
        return self._sizes

    def relocate_empty_clusters(self, totals: list[Array], centers: Array) -> Array:
        """Give each empty cluster one of the rows that are farthest from their centers."""
        empty = np.flatnonzero(self._sizes == 0)
        results = self._blocks.map(_find_farthest_rows, centers, self._weights, len(empty))
        distances, labels, weights, rows = map(np.concatenate, zip(*results, strict=True))
        for index, cluster in zip(np.argsort(-distances, kind="stable"), empty, strict=False):
            if distances[index] > 0:
                contribution = weights[index] * rows[index], weights[index], 1
                for total, part in zip(totals, contribution, strict=True):
                    total[labels[index]] -= part
                    total[cluster] = part
        return self.update(totals, centers)

    def evaluate_centers(self, centers: Array) -> tuple[Array, float]:
        """Return each row's nearest center, and the inertia."""
        results = self._blocks.map(_evaluate_block, centers, self._weights)
        labels, inertias = zip(*results, strict=True)
        return concatenate_blocks(labels, len(self._blocks)), sum(inertias)
