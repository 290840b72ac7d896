"""The potentials of k-means++ for `Blocks`. Each batch of centers takes one pass over them."""

import numpy as np

from gpuclust._arrays import Array, to_host
from gpuclust._base.blocks import Block
from gpuclust._solvers.kmeans.blockwise_lloyd import BlockDataset, get_block_dataset
from gpuclust._solvers.kmeans.dataset import KMeansDataset
from gpuclust._solvers.kmeans.dense_dataset import prepare_dataset
from gpuclust._solvers.kmeans.potentials import Draws, find_quantiles, update_distances
from gpuclust_kernels.distances.metrics import SQUARED_EUCLIDEAN


def gather_rows(dataset: BlockDataset, rows: np.ndarray, n_clusters: int) -> KMeansDataset:
    """Return `rows` on the host, prepared for comparison with centers."""
    return prepare_dataset(dataset.points.take(rows), SQUARED_EUCLIDEAN, n_clusters)


def _get_distances(block: Block, centers: Array, n_clusters: int) -> Array:
    """Return each row's squared distance to the nearest of `centers`, on the host."""
    cached_centers, distances = block.host_cache.get("distances", (centers[:0], None))
    if not np.array_equal(cached_centers, centers[: len(cached_centers)]):
        cached_centers, distances = centers[:0], None
    if len(new_centers := centers[len(cached_centers) :]):
        dataset, put = get_block_dataset(block, n_clusters), block.device.put
        previous = None if distances is None else put(distances)
        distances = to_host(update_distances(dataset, put(new_centers), previous))
        block.host_cache["distances"] = centers, distances
    return distances


def _apply_weights(distances: Array, weights: Array | None) -> Array:
    return distances if weights is None else weights * distances


def _sum_potentials(block: Block, centers: Array, n_clusters: int, weights: Array | None) -> float:
    return float(_apply_weights(_get_distances(block, centers, n_clusters), weights).sum())


def _sum_trial_potentials(
    block: Block, centers: Array, n_clusters: int, weights: Array | None, trials: Array
) -> Array:
    dataset, put = get_block_dataset(block, n_clusters), block.device.put
    current = put(_get_distances(block, centers, n_clusters))
    updated = (to_host(update_distances(dataset, put(trial[None]), current)) for trial in trials)
    return np.array([_apply_weights(distances, weights).sum() for distances in updated])


def _draw_block_rows(
    block: Block, centers: Array, n_clusters: int, weights: Array | None, quantiles: Array
) -> Draws:
    distances = _get_distances(block, centers, n_clusters)
    rows = find_quantiles(_apply_weights(distances, weights), quantiles)
    return Draws(rows, np.ones(len(rows)) if weights is None else weights[rows], distances[rows])


class BlockPotentials:
    """`Potentials` for blocks. A draw selects a block, then a row. Samples are on the host."""

    def __init__(self, dataset: BlockDataset, weights: Array, n_clusters: int) -> None:
        self._dataset, self._blocks, self._n_clusters = dataset, dataset.points, n_clusters
        self._weights = dataset.distribute_weights(weights)
        self._centers = np.empty((0, dataset.n_features), self._blocks.dtype)

    def add_centers(self, rows: np.ndarray) -> float:
        """Add `rows` as centers, in one pass, and return the total potential."""
        self._centers = np.concatenate([self._centers, self._dataset.take_dense(rows)])
        totals = self._blocks.map(_sum_potentials, self._centers, self._n_clusters, self._weights)
        self._totals = np.array(list(totals))
        return float(self._totals.sum())

    def draw_rows(self, quantiles: np.ndarray) -> Draws:
        """Return the rows at ascending `quantiles` of the potentials."""
        blocks, fractions = self._blocks, self._totals / self._totals.sum()
        block_indices, offsets = find_quantiles(fractions, quantiles), np.cumsum(fractions)
        local_quantiles = 1 - (offsets[block_indices] - quantiles) / fractions[block_indices]
        handles = (
            blocks.submit(
                _draw_block_rows,
                blocks.handles[index],
                self._centers,
                self._n_clusters,
                None if self._weights is None else self._weights.parts[index],
                local_quantiles[block_indices == index].clip(0, 1),
            )
            for index in np.unique(block_indices).tolist()
        )
        draws = Draws(*map(np.concatenate, zip(*blocks.fetch_results(handles), strict=True)))
        return draws._replace(rows=draws.rows + blocks.offsets[block_indices])

    def compute_trial_totals(self, rows: np.ndarray) -> np.ndarray:
        """Return the total potential if each one of `rows` were added, in one pass."""
        arguments = self._centers, self._n_clusters, self._weights, self._dataset.take_dense(rows)
        return np.asarray(sum(self._blocks.map(_sum_trial_potentials, *arguments)))

    def take_rows(self, rows: np.ndarray) -> KMeansDataset:
        """Return `rows`, prepared for comparison with centers."""
        return gather_rows(self._dataset, rows, self._n_clusters)
