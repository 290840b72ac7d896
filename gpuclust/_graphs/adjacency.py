"""Validates adjacency matrices, and labels new vertices by a vote of their neighbors."""

from typing import Any

import numpy as np

from gpuclust._arrays import Array, Csr, get_namespace, to_csr_matrix, to_host
from gpuclust._arrays.sparse import to_csr
from gpuclust._graphs.coarsening import allocate_workspace, get_adjacency
from gpuclust_kernels.graphs.adjacency import Vote, count_votes, hash_asymmetry

# The relative difference between an entry and its transpose that counts as rounding.
_SYMMETRY_TOLERANCE = 1e-5


def check_edge_weights(matrix: Any, name: str) -> Csr:
    """Return a matrix on its device as `Csr`, or raise for a negative or non-finite entry."""
    graph = matrix if isinstance(matrix, Csr) else to_csr(matrix)
    weights = graph.data
    if len(weights) and not (float(weights.min()) >= 0 and float(weights.max()) < np.inf):
        host = to_host(graph)
        entry = np.argmin((host.data >= 0) & (host.data < np.inf))
        row, weight = np.searchsorted(host.indptr, entry, side="right") - 1, host.data[entry]
        problem = "Negative values in data" if weight < 0 else "Input contains NaN or infinity"
        raise ValueError(
            f"{problem}: {name}[{row}, {host.indices[entry]}] is {weight}. "
            "Edge weights must be finite and non-negative."
        )
    return graph


def normalize_weights(graph: Csr) -> tuple[Csr, float]:
    """Return float32 weights whose sums neither overflow nor vanish, and their unit."""
    unit = (float(graph.data.max()) if len(graph.data) else 0) or 1.0
    if 1e-3 < unit < 1e3:
        weights, unit = graph.data.astype(np.float32, copy=False), 1.0
    else:
        weights = (graph.data / np.float64(unit)).astype(np.float32)
    return Csr(weights, graph.indices, graph.indptr, graph.shape), unit


def check_adjacency(matrix: Any, name: str) -> Csr:
    """Like `check_edge_weights`, and the matrix must be square and symmetric."""
    graph = check_edge_weights(matrix, name)
    n_rows = graph.shape[0]
    if n_rows != graph.shape[1]:
        raise ValueError(f"{name} must be a square adjacency matrix; its shape is {graph.shape}.")
    checksums = get_namespace(graph).empty(n_rows, np.int64)
    adjacency = get_adjacency(normalize_weights(graph)[0])
    hash_asymmetry(n_rows, adjacency, checksums, cost=3 * len(graph.data) / n_rows + 5)
    if int(checksums.sum()):
        A = to_csr_matrix(to_host(graph)).copy()
        rows, columns = (abs(A - A.T) > _SYMMETRY_TOLERANCE * A.maximum(A.T)).nonzero()
        if len(rows):
            i, j = rows[0], columns[0]
            raise ValueError(
                f"{name} must be symmetric, but {name}[{i}, {j}] is {A[i, j]} and {name}[{j}, {i}] "
                f"is {A[j, i]}. For a directed graph, pass {name} + {name}.T."
            )
    return graph


def vote_labels(links: Csr, labels: Array) -> Array:
    """Return each row's int32 label of largest total weight, the lowest on a tie, or else -1."""
    xp, n_rows = get_namespace(links), links.shape[0]
    vote = Vote(get_adjacency(normalize_weights(links)[0]), labels, xp.full(n_rows, -1, np.int32))
    workspace = allocate_workspace(xp.diff(links.indptr))
    count_votes(n_rows, workspace, vote, cost=10 * len(links.data) / n_rows + 10)
    return vote.winners
