"""Undirected graphs from neighbor lists, and their connected components."""

import numpy as np

from gpuclust._arrays import Array, Csr, Tuning, get_namespace
from gpuclust._arrays.segments import split_rows
from gpuclust_kernels.common import union_find
from gpuclust_kernels.graphs import symmetrize
from gpuclust_kernels.graphs.laplacian import Edges
from gpuclust_kernels.graphs.symmetrize import Digraph
from gpuclust_kernels.runtime.primitives import SLICE

# Rank sorting is quadratic, so longer rows share one sort by key.
_MAX_RANK_SORT_LENGTH = 512
_SORT_ITEMS_PER_ROW = Tuning(cpu=1, gpu=SLICE)


def symmetrize_graph(
    indices: Array, weights: Array, order: Array, sum_coef: float, prod_coef: float
) -> Csr:
    """Return `sum_coef * (W + W.T) + prod_coef * W * W.T`, with sorted columns and no zeros.

    `indices` (int32) and `weights` (float32) list each row's distinct neighbors. `order` keeps
    nearby rows together, and affects only the speed.
    """
    xp, (n_rows, k) = get_namespace(indices), indices.shape
    combined, degrees = xp.empty_like(weights), xp.zeros(n_rows + 1, np.int64)
    coefs = np.float32(sum_coef), np.float32(prod_coef)
    graph = Digraph(order, indices, weights)
    kernel = symmetrize.find_reverse_by_warp if k >= SLICE else symmetrize.find_reverse_by_thread
    kernel(n_rows, graph, combined, cost=k * (5 + k / 8))
    symmetrize.combine_weights(n_rows, graph, *coefs, combined, degrees[1:], cost=5 * k)
    indptr = xp.cumsum(degrees)
    entries = int(indptr[-1])
    out = xp.zeros(entries + SLICE, np.int32), xp.empty(entries, np.float32)
    graph = Digraph(order, indices, combined)
    symmetrize.scatter_edges(n_rows, graph, indptr, indptr[1:].copy(), *out, cost=10 * k)
    del graph, combined
    # Sorting also makes the result independent of thread scheduling.
    sorted_indices, sorted_data = sort_rows(indptr, *out)
    return Csr(sorted_data, sorted_indices, indptr, (n_rows, n_rows))


def sort_rows(indptr: Array, padded_indices: Array, data: Array) -> tuple[Array, Array]:
    """Return CSR indices and data sorted by column. `padded_indices` has `SLICE` extra elements."""
    xp, row_count, lengths = get_namespace(data), len(indptr) - 1, indptr[1:] - indptr[:-1]
    out_indices, out_data = xp.empty(len(data), np.int32), xp.empty_like(data)
    items_per_row = _SORT_ITEMS_PER_ROW.get_for(data)
    arrays = Edges(data, padded_indices, indptr), Edges(out_data, out_indices, indptr)
    cost = 10 + 20 * len(data) / row_count
    n_items = row_count * items_per_row
    symmetrize.sort_entries(n_items, items_per_row, _MAX_RANK_SORT_LENGTH, *arrays, cost=cost)
    long_rows = xp.flatnonzero(lengths > _MAX_RANK_SORT_LENGTH)
    if len(long_rows):
        ends = xp.cumsum(lengths[long_rows])
        entries = xp.arange(int(ends[-1]))
        ordinals = xp.searchsorted(ends, entries, side="right")
        entries += (indptr[long_rows + 1] - ends)[ordinals]
        sources = entries[xp.argsort(ordinals << 32 | padded_indices[entries])]
        out_indices[entries], out_data[entries] = padded_indices[sources], data[sources]
    return out_indices, out_data


def find_component_roots(graph: Csr) -> Array:
    """Return, for each vertex of a symmetric graph, the lowest vertex in its component."""
    xp, n_rows = get_namespace(graph), graph.shape[0]
    parents = xp.arange(n_rows, dtype=np.int32)
    indptr, rows, _ = split_rows(graph.indptr, n_rows)
    cost = 5 * len(graph.data) / n_rows
    union_find.merge_edges(len(rows), indptr, rows, graph.indices, parents, cost=cost)
    return resolve_roots(parents)


def resolve_roots(parents: Array) -> Array:
    """Return each vertex's root in a union-find forest."""
    while True:
        ancestors = parents[parents[parents]]
        if bool((ancestors == parents).all()):
            return parents
        parents = ancestors
