"""Balanced spectral bisection of a connected graph, on the host."""

from typing import NamedTuple

import numpy as np
import scipy.sparse

from gpuclust._arrays import Csr
from gpuclust._graphs.laplacian import Laplacian

_TOLERANCE = 1e-2
_MIN_SIDE_FRACTION = 0.25
# If the Fiedler value is nearly repeated, the best cut may follow any mix of its two eigenvectors.
_COMBINATIONS = np.array([[1, 0], [0, 1], [1, 1], [1, -1]])


class Cut(NamedTuple):
    """A mask of the vertices on one side, and the total weight and number of the cut edges."""

    side: np.ndarray
    weight: float
    n_edges: int


def _find_sweep_cut(edges: scipy.sparse.coo_array, values: np.ndarray) -> Cut:
    """Return the minimum-weight balanced cut among the thresholds of `values`."""
    n_vertices, ranks = len(values), np.empty(len(values), np.int64)
    ranks[np.argsort(values, kind="stable")] = np.arange(n_vertices)
    source_ranks, target_ranks = ranks[edges.row], ranks[edges.col]
    # Moving a vertex across the cut adds its edges to higher ranks, and removes those to lower.
    weights = np.bincount(source_ranks, edges.data * np.sign(target_ranks - source_ranks)).cumsum()
    min_size = int(np.ceil(_MIN_SIDE_FRACTION * n_vertices))
    size = min_size + weights[min_size - 1 : n_vertices - min_size].argmin()
    crossing = edges.data[(source_ranks < size) & (target_ranks >= size)]
    return Cut(ranks < size, float(crossing.sum()), len(crossing))


def bisect_graph(graph: scipy.sparse.csr_array, seed: int) -> Cut:
    """Cut a graph of two or more vertices, with at least a quarter of them on each side."""
    n_vectors, edges = min(3, graph.shape[0]), graph.tocoo()
    parts = graph.data, graph.indices.astype(np.int32), graph.indptr.astype(np.int64)
    laplacian = Laplacian(Csr(*parts, graph.shape))
    vectors = laplacian.compute_eigenvectors(n_vectors, seed, _TOLERANCE).vectors
    candidates = _COMBINATIONS @ vectors[:, 1:].T if n_vectors == 3 else vectors[:, 1:].T
    return min((_find_sweep_cut(edges, row) for row in candidates), key=lambda cut: cut.weight)
