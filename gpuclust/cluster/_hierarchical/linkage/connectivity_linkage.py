"""Linkage in which only clusters that are adjacent in a connectivity graph may merge."""

import warnings
from collections.abc import Iterator
from typing import Any

import numpy as np
import scipy.sparse
from scipy.sparse.csgraph import connected_components
from sklearn.utils import check_array

from gpuclust._arrays import Device, get_device, to_host
from gpuclust._base.containers import check_unmasked
from gpuclust._base.memory import require_memory
from gpuclust._distances.core.metric_dataset import MetricDataset
from gpuclust._distances.input_validation import check_finite_distances
from gpuclust._distances.pairwise.base import get_block_size
from gpuclust._distances.pairwise.dispatch import make_distance_matrix
from gpuclust.cluster._hierarchical.linkage.centroid_linkage import center_points
from gpuclust.cluster._hierarchical.linkage.merges import Merges
from gpuclust.cluster._hierarchical.linkage.sequential import iter_closest_neighbors
from gpuclust_kernels.cluster.kmeans.assignment import make_label_distance_kernel

_BYTES_PER_EDGE = 96


def read_graph(connectivity: Any, dataset: MetricDataset) -> tuple[np.ndarray, int]:
    """Return the edges of the graph after connecting it, and its original number of components."""
    connectivity = check_unmasked(connectivity, "connectivity")
    matrix = check_array(to_host(connectivity), accept_sparse="csr", input_name="connectivity")
    if matrix.shape != (dataset.n_rows, dataset.n_rows):
        raise ValueError(
            f"Wrong shape for connectivity matrix: {matrix.shape} when X has {dataset.n_rows} rows."
        )
    # Comparing a sparse matrix canonicalizes it in place, so copy it.
    linked = scipy.sparse.csr_array(matrix, copy=True) != 0
    graph = scipy.sparse.triu(linked + linked.T, 1, "coo")
    n_components, labels = connected_components(graph, directed=False)
    ends = np.stack([graph.row, graph.col], axis=1).astype(np.int64)
    if n_components == 1:
        return ends, 1
    description = f"Joining the {n_components:,} components of connectivity in pairs"
    require_memory(Device(), _BYTES_PER_EDGE * n_components**2 / 2, description, "Add more edges.")
    warnings.warn(
        f"The number of connected components of the connectivity matrix is {n_components} > 1. "
        "Each pair of components is joined at its closest rows.",
        stacklevel=4,
    )
    return np.concatenate([ends, *_find_bridges(dataset, labels)]), n_components


def _find_bridges(dataset: MetricDataset, labels: np.ndarray) -> Iterator[np.ndarray]:
    """Yield the closest pair of rows for every two components."""
    device, matrix = get_device(dataset.points), make_distance_matrix(dataset, dataset, np.float64)
    # Each component queries the larger ones, so the largest needs no queries.
    sizes = np.bincount(labels)
    order = np.lexsort((labels, -sizes[labels])).astype(np.int32)
    offsets = np.cumsum([0, *np.sort(sizes)[::-1]])
    for component in range(1, len(sizes)):
        earlier, rows, _ = np.split(order, offsets[component : component + 2])
        minima, nearest = np.full(len(earlier), np.inf), np.full(len(earlier), rows[0])
        columns = device.put(earlier)
        size = get_block_size(columns, dataset.n_rows)
        for first in range(0, len(rows), size):
            block = matrix.compute_block(device.put(rows[first : first + size]))[:, columns]
            distances, indices = to_host(block.min(axis=0)), to_host(block.argmin(axis=0))
            nearest = np.where(distances < minima, rows[first + indices], nearest)
            minima = np.fmin(minima, distances)
        ranks = np.repeat(np.arange(component), np.diff(offsets[: component + 1]))
        best = np.lexsort((minima, ranks))[offsets[:component]]
        yield np.sort(np.stack([earlier[best], nearest[best]], axis=1), axis=1)


def _compute_lengths(dataset: MetricDataset, ends: np.ndarray) -> np.ndarray:
    device = get_device(dataset.points)
    sources, targets = device.put(ends.T.astype(np.int32))
    lengths = device.xp.empty(len(ends))
    if dataset.is_brute_force:
        for span, block in make_distance_matrix(dataset, dataset, np.float64).iter_blocks():
            edges = device.xp.flatnonzero((sources >= span.start) & (sources < span.stop))
            lengths[edges] = block[sources[edges] - span.start, targets[edges]]
    else:
        kernel = make_label_distance_kernel(dataset.distance)
        kernel(len(ends), dataset.make_pairs(dataset, sources), targets, lengths, cost=dataset.cost)
    check_finite_distances(lengths, dataset.metric_spec)
    return to_host(lengths)  # type: ignore[no-any-return]


def iter_constrained_merges(
    dataset: MetricDataset, ends: np.ndarray, linkage: str
) -> Iterator[Merges]:
    """Compute edge lengths on the dataset's device, and merge along the edges on the host."""
    centroids = np.empty((dataset.n_rows, 0))
    if linkage in ("ward", "centroid"):
        centroids = to_host(center_points(dataset.points))
    return iter_closest_neighbors(centroids, ends, _compute_lengths(dataset, ends), linkage)
