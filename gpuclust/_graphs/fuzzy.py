"""UMAP's fuzzy graph, which Leiden also partitions."""

import math
from typing import NamedTuple

import numpy as np

from gpuclust._arrays import Array, Csr, get_namespace
from gpuclust._arrays.sums import sum_elements
from gpuclust._distances.core.metric_dataset import MetricDataset
from gpuclust._graphs.symmetrize import symmetrize_graph
from gpuclust._search.knn_graph import Graph, build_graph
from gpuclust_kernels.manifold.umap.membership_strengths import Calibration, fill_memberships


class Memberships(NamedTuple):
    """Each neighbor's strength (float32), and each row's bandwidth and offset."""

    strengths: Array
    sigmas: Array
    rhos: Array


def compute_memberships(
    distances: Array,
    n_neighbors: int,
    connectivity: float,
    scale: float = 1,
    limit: float = math.inf,
) -> Memberships:
    """Calibrate sorted distances to other rows. `scale` sets sigma for rows of zeros.

    Neighbors at `limit` or beyond get strength zero, and do not affect the bandwidth.
    """
    xp, (n_rows, k), dtype = get_namespace(distances), distances.shape, distances.dtype.type
    fraction, rank = math.modf(connectivity)
    total, size = np.float32(math.log2(n_neighbors)), np.float32(n_neighbors)
    with np.errstate(over="ignore"):
        lengths = dtype(scale or 1), dtype(limit)
    params = Calibration(int(rank), np.float32(fraction), total, size, *lengths)
    result = Memberships(xp.empty((n_rows, k), np.float32), *xp.empty((2, n_rows), dtype))
    fill_memberships(n_rows, distances, params, *result, cost=40 * k)
    return result


def compute_fuzzy_union(indices: Array, strengths: Array, order: Array, mix_ratio: float) -> Csr:
    """Interpolate between the fuzzy union and intersection of the graph and its transpose."""
    return symmetrize_graph(indices, strengths, order, mix_ratio, 1 - 2 * mix_ratio)


def find_neighbors(
    dataset: MetricDataset,
    n_neighbors: int,
    method: str,
    target_recall: float,
    seed: int,
    verbose: object,
) -> Graph:
    """Return each row's neighbors. `n_neighbors` includes the row itself; the result does not."""
    if dataset.n_rows == 1:
        return Graph(dataset.xp.empty((1, 0), dataset.dtype), dataset.xp.empty((1, 0), np.int32))
    k = min(n_neighbors, dataset.n_rows) - 1
    return build_graph(dataset, k, method, target_recall, seed, verbose)


def calibrate_knn(knn: Graph, connectivity: float = 1, limit: float = math.inf) -> Memberships:
    """Return the strengths of the directed graph."""
    n_rows, k = knn.distances.shape
    typical = float(sum_elements(knn.distances)) / (n_rows * (k + 1))
    return compute_memberships(knn.distances, k + 1, connectivity, typical, limit)


def get_vertex_order(knn: Graph) -> Array:
    """Return the rows in an order that keeps nearby ones together, if the search computed one."""
    xp = get_namespace(knn.indices)
    return xp.arange(len(knn.indices), dtype=np.int32) if knn.order is None else knn.order


def build_fuzzy_graph(
    dataset: MetricDataset,
    knn: Graph,
    connectivity: float = 1,
    mix: float = 1,
    limit: float = math.inf,
) -> Csr:
    """Return the symmetric membership strengths."""
    strengths = calibrate_knn(knn, connectivity, limit).strengths
    if dataset.metric_spec.metric is not None and dataset.metric_spec.metric.angular:
        # A zero row is equidistant from all others, so its edges to them would be arbitrary.
        is_zero = dataset.find_zero_rows()
        strengths *= is_zero[:, None] == is_zero[knn.indices]
    return compute_fuzzy_union(knn.indices, strengths, get_vertex_order(knn), mix)
