"""Drivers for the linkages that merge one pair at a time, on the host."""

from collections.abc import Iterator

import numpy as np

from gpuclust._arrays import Array
from gpuclust._distances.core.metric_dataset import MetricDataset
from gpuclust.cluster._hierarchical.linkage.merges import Merges
from gpuclust_kernels.cluster.hierarchical import nearest_cluster
from gpuclust_kernels.cluster.hierarchical import priority_queue_linkage as kernels
from gpuclust_kernels.cluster.hierarchical.nn_chain import CentroidState, Chain, MatrixState
from gpuclust_kernels.cluster.hierarchical.priority_queue_linkage import NONE, MergeLog
from gpuclust_kernels.runtime.kernel import Kernel

# A launch is short enough for Ctrl-C, and long enough to amortize its setup.
_LAUNCH_NANOSECONDS = 2e8
_MIN_SCANS = 32
_UPDATE_RULES = {
    "single": (nearest_cluster.combine_min, kernels.get_edge_length),
    "complete": (nearest_cluster.combine_max, kernels.get_edge_length),
    "average": (nearest_cluster.combine_mean, kernels.get_edge_length),
    "centroid": (nearest_cluster.combine_min, kernels.get_centroid_height),
    "ward": (nearest_cluster.combine_min, kernels.get_ward_height),
}


def _make_queue(bounds: np.ndarray) -> kernels.Queue:
    queue = kernels.Queue(bounds, np.empty(2 * len(bounds), np.int64))
    kernels.fill_queue(1, queue)
    return queue


def _make_log(capacity: int) -> MergeLog:
    sources, targets = np.empty((2, capacity), np.int64)
    return MergeLog(sources, targets, np.empty(capacity), np.zeros(1, np.int64))


def _read_log(log: MergeLog, start: int = 0) -> Merges:
    return Merges(*(part[start : log.size[0]].copy() for part in log[:3]))


def _make_clusters(centroids: np.ndarray, sizes: np.ndarray) -> tuple[kernels.Clusters, int]:
    """Return the clusters, and the number of distance computations allowed in one launch."""
    dataset = MetricDataset(centroids)
    pairs = dataset.make_pairs(dataset, np.arange(len(sizes), dtype=np.int32))
    return kernels.Clusters(pairs, sizes), int(_LAUNCH_NANOSECONDS / dataset.cost)


def iter_chain_merges(
    kernel: Kernel, state: MatrixState | CentroidState, sizes: Array, scan_cost: float
) -> Iterator[Merges]:
    """Yield the merges and scores of an `nn_chain` kernel. `state` and `sizes` are overwritten."""
    size, log = len(sizes), _make_log(int(np.count_nonzero(sizes)) - 1)
    links, positions = np.full((2, size), NONE)
    chain = Chain(links, np.empty(size), np.zeros(1, np.int64), positions, np.arange(size), sizes)
    while (start := log.size[0]) < len(log.heights):
        kernel(1, int(_LAUNCH_NANOSECONDS / scan_cost) + 1, chain, state, log)
        yield _read_log(log, start)


def iter_closest_centroids(
    centroids: Array, sizes: Array, rows: Array, bounds: Array, nearest: Array
) -> Iterator[Merges]:
    """Yield the merges of centroid linkage, given each cluster's nearest and the distance to it."""
    while (size := len(active := np.flatnonzero(sizes))) > 1:
        capacity = min(size - 1, size // 16 + _MIN_SCANS)
        # Compact the remaining clusters. The extra last entry maps NONE to itself.
        codes = np.full(len(sizes) + 1, NONE)
        codes[active] = np.arange(size)
        order = np.pad(active, (0, capacity))
        centroids, sizes, rows, bounds = (a[order] for a in (centroids, sizes, rows, bounds))
        nearest, sizes[size:], bounds[size:] = codes[nearest[order]], 0, np.inf
        (clusters, budget), log = _make_clusters(centroids, sizes), _make_log(capacity)
        budget = max(budget, _MIN_SCANS * size)
        kernels.merge_centroids(1, budget, size, clusters, rows, nearest, _make_queue(bounds), log)
        yield _read_log(log)


def iter_closest_neighbors(
    centroids: np.ndarray, ends: np.ndarray, lengths: np.ndarray, linkage: str
) -> Iterator[Merges]:
    """Yield the merges along a connected graph's edges. All three arrays are overwritten."""
    n_active = n_rows = len(centroids)
    heads, marks = np.full((2, n_rows), NONE)
    edges = kernels.Edges(ends.reshape(-1), lengths, heads, np.empty(ends.size, np.int64), marks)
    kernels.link_edges(1, edges)
    clusters, budget = _make_clusters(centroids, np.ones(n_rows))
    queue = _make_queue(np.full(n_rows, -np.inf))
    merge = kernels.make_edge_kernel(*_UPDATE_RULES[linkage])
    while n_active > 1:
        log = _make_log(n_active - 1)
        merge(1, budget + 1, clusters, edges, queue, log)
        n_active -= int(log.size[0])
        yield _read_log(log)
