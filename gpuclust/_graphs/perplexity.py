"""t-SNE's affinities. They are scaled by the number of rows, so that a row sums to about 1."""

import math
from collections.abc import Sequence

import numpy as np

from gpuclust._arrays import Array, Csr, get_namespace
from gpuclust._arrays.sparse import rows_to_csr
from gpuclust._distances.core.metric_dataset import MetricDataset
from gpuclust._distances.input_validation import check_finite_distances
from gpuclust._distances.pairwise.dispatch import make_distance_matrix
from gpuclust._graphs.symmetrize import symmetrize_graph
from gpuclust._search.knn_graph import Graph
from gpuclust_kernels.manifold.tsne.perplexity import add_probabilities


def get_neighbor_count(perplexities: Sequence[float], n_others: int) -> int:
    """Return how many of `n_others` rows hold nearly all of a row's probability."""
    return max(1, min(n_others, int(3 * max(perplexities))))


def compute_probabilities(distances: Array, perplexities: Sequence[float]) -> Array:
    """Return each row's float32 distribution over its columns, averaged over the perplexities."""
    probabilities = get_namespace(distances).zeros(distances.shape, np.float32)
    weight, cost = np.float32(1 / len(perplexities)), 40 * distances.shape[1]
    for perplexity in perplexities:
        entropy = np.float32(math.log(perplexity))
        add_probabilities(len(distances), distances, entropy, weight, probabilities, cost=cost)
    return probabilities


def compute_sparse_affinities(graph: Graph, perplexities: Sequence[float]) -> Csr:
    """Return the symmetric affinities on a neighbor graph that has an `order`."""
    probabilities = compute_probabilities(graph.distances, perplexities)
    assert graph.order is not None
    return symmetrize_graph(graph.indices, probabilities, graph.order, 0.5, 0)


def compute_dense_affinities(dataset: MetricDataset, perplexities: Sequence[float]) -> Csr:
    """Return the symmetric affinities of all pairs, with a stored diagonal of zeros."""
    xp, n_rows = dataset.xp, dataset.n_rows
    rows, matrix = (
        xp.arange(n_rows, dtype=np.int32),
        make_distance_matrix(dataset, dataset).compute_full(),
    )
    check_finite_distances(matrix, dataset.metric_spec)
    matrix = xp.where(rows[:, None] == rows, np.inf, matrix)
    matrix = compute_probabilities(matrix, perplexities)
    matrix = xp.ascontiguousarray(matrix + matrix.T)
    matrix *= np.float32(0.5)
    return rows_to_csr(matrix, xp.tile(rows, n_rows), n_rows)
