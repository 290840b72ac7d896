"""Complete and average linkage, on a stored matrix of all distances."""

import math
from collections.abc import Iterator

import numpy as np

from gpuclust._arrays import Array, Tuning, get_namespace
from gpuclust._distances.core.metric_dataset import MetricDataset
from gpuclust._distances.input_validation import check_finite_distances
from gpuclust._distances.metric_resolution import resolve_metric
from gpuclust._distances.pairwise.dispatch import make_distance_matrix
from gpuclust.cluster._hierarchical.linkage.merges import Merges
from gpuclust.cluster._hierarchical.linkage.reciprocal_nn import merge_in_rounds
from gpuclust.cluster._hierarchical.linkage.sequential import iter_chain_merges
from gpuclust_kernels.cluster.hierarchical import nearest_cluster, nn_chain
from gpuclust_kernels.cluster.hierarchical.nearest_cluster import History
from gpuclust_kernels.runtime.primitives import Function

_MAX_THREADS_PER_ROW = Tuning(cpu=1, gpu=256)
_COLUMNS_PER_THREAD = 16
# The NN-chain runs on the host, so it cannot use a matrix on a GPU.
_CHAIN_NANOSECONDS_PER_ENTRY = Tuning(cpu=2, gpu=math.inf)


def compute_distance_matrix(dataset: MetricDataset, hint: str) -> Array:
    """Return all distances in float64, since rounded ones would reorder close merges."""
    matrix = make_distance_matrix(dataset, dataset, np.float64).compute_full(hint)
    if dataset.metric_spec.metric is not None and dataset.metric_spec.metric.full_row:
        check_finite_distances(dataset.xp.stack([matrix.min(), matrix.max()]), dataset.metric_spec)
    return matrix


class _MatrixLinkage:
    """A merge rewrites one row. The columns of other rows are updated lazily, when they are read.

    That keeps all access row-major: writing a column would miss the cache at every entry.
    """

    cluster_cost = 10.0

    def __init__(self, matrix: Array, combine: Function) -> None:
        self.matrix, self.combine, self.n_merges = matrix, combine, 0
        self.xp, n_rows = get_namespace(matrix), len(matrix)
        self.sizes = self.xp.ones(n_rows)
        targets, sources, n_applied = self.xp.zeros((3, n_rows), np.int32)
        self.history = History(targets, sources, self.xp.zeros(n_rows), n_applied)
        self.n_parts = min(_MAX_THREADS_PER_ROW.get_for(matrix), n_rows // _COLUMNS_PER_THREAD + 1)

    def _update_rows(self, rows: Array) -> None:
        replay = nearest_cluster.make_replay_kernel(self.combine)
        replay(len(rows), rows, self.n_merges, self.history, self.matrix, cost=10 + self.n_merges)

    def find_nearest(self, clusters: Array) -> tuple[Array, Array]:
        xp, shape, n_rows = self.xp, (len(clusters), self.n_parts), len(self.matrix)
        self._update_rows(clusters)
        minima, keys = xp.empty(shape), xp.empty(shape, np.int64)
        nearest_cluster.scan_rows(minima.size, clusters, self.matrix, minima, keys, cost=n_rows / 2)
        heights = minima.min(axis=1)
        keys = xp.where(minima == heights[:, None], keys, 2 * n_rows)
        return heights, keys.min(axis=1) ^ clusters

    def merge_pairs(self, targets: Array, sources: Array, ratios: Array) -> None:
        history, new = self.history, slice(self.n_merges, self.n_merges + len(targets))
        self._update_rows(self.xp.concatenate([targets, sources]))
        history.targets[new], history.sources[new], history.ratios[new] = targets, sources, ratios
        arguments = self.n_parts, self.n_merges, history, self.matrix
        kernel = nearest_cluster.make_combine_kernel(self.combine)
        kernel(len(targets) * self.n_parts, *arguments, cost=len(self.matrix))
        self.n_merges = new.stop

    def estimate_chain_cost(self, n_active: int) -> float:
        return _CHAIN_NANOSECONDS_PER_ENTRY.get_for(self.matrix) * n_active * len(self.matrix)

    def run_chain(self, ward_scale: float = 0) -> Iterator[Merges]:
        n_rows, kernel = len(self.matrix), nn_chain.make_matrix_kernel(self.combine)
        units = ward_scale / self.sizes if ward_scale else np.full(n_rows, 0.5)
        weighting = np.zeros(n_rows), units, np.float64(ward_scale)
        state = nn_chain.MatrixState(self.matrix, self.history, self.n_merges, *weighting)
        return iter_chain_merges(kernel, state, self.sizes, n_rows)


def iter_ward_scores(centroids: np.ndarray, sizes: np.ndarray, scale: float) -> Iterator[Merges]:
    """Yield Ward's merges of host centroids, with the scores of `nn_chain.MatrixState`."""
    matrix = compute_distance_matrix(MetricDataset(centroids, resolve_metric("sqeuclidean")), "")
    linkage = _MatrixLinkage(matrix, nearest_cluster.combine_mean)
    linkage.sizes = sizes
    return linkage.run_chain(scale)


def iter_matrix_merges(dataset: MetricDataset, linkage: str) -> Iterator[Merges]:
    """Yield the merges in rounds. Precomputed distances are overwritten."""
    hint = "Use single, Ward or centroid linkage, or a connectivity graph: none stores a matrix."
    combine = nearest_cluster.combine_mean if linkage == "average" else nearest_cluster.combine_max
    return merge_in_rounds(_MatrixLinkage(compute_distance_matrix(dataset, hint), combine))
