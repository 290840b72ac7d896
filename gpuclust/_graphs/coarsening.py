"""Contracts groups of vertices to single vertices, for Leiden and for multilevel layouts."""

import numpy as np

from gpuclust._arrays import Array, Csr, get_namespace
from gpuclust._distances.prefilter.packed_database import group_by_label
from gpuclust._graphs.symmetrize import resolve_roots
from gpuclust_kernels.graphs import contraction
from gpuclust_kernels.graphs.contraction import Adjacency, Contraction
from gpuclust_kernels.graphs.label_sums import BUCKETS_PER_ENTRY, MAX_LOCAL_LENGTH, Workspace


def get_adjacency(graph: Csr) -> Adjacency:
    """Return a float32 graph in the form that kernels take."""
    return Adjacency(graph.indptr, graph.indices, graph.data)


def compute_offsets(lengths: Array) -> Array:
    """Return the int64 boundaries of consecutive segments."""
    xp = get_namespace(lengths)
    offsets = xp.zeros(len(lengths) + 1, np.int64)
    xp.cumsum(lengths, out=offsets[1:])
    return offsets


def allocate_workspace(lengths: Array) -> Workspace:
    """Return the storage for those lists of edges whose `lengths` are too large for the stack."""
    xp, offsets = get_namespace(lengths), compute_offsets(lengths * (lengths > MAX_LOCAL_LENGTH))
    size = int(offsets[-1])
    buckets, labels = xp.empty(BUCKETS_PER_ENTRY * size, np.int32), xp.empty(size, np.int32)
    return Workspace(offsets, buckets, labels, xp.empty(size, np.float32))


def _allocate_graph(degrees: Array) -> Csr:
    xp, indptr = get_namespace(degrees), compute_offsets(degrees)
    size = int(indptr[-1])
    return Csr(xp.empty(size, np.float32), xp.empty(size, np.int32), indptr, (len(degrees),) * 2)


def sum_by_label(values: Array, labels: Array, label_count: int) -> Array:
    """Return the sum of the int64 `values` of each label."""
    totals = get_namespace(values).zeros(label_count, np.int64)
    contraction.sum_by_label(len(labels), values, labels, totals, cost=1)
    return totals


def compact_labels(labels: Array, bound: int) -> tuple[Array, int]:
    """Renumber labels below `bound` from 0, keeping their order. Also return their number."""
    xp = get_namespace(labels)
    is_used = xp.zeros(bound, np.int32)
    is_used[labels] = 1
    ranks = xp.cumsum(is_used, dtype=np.int32)
    return ranks[labels] - np.int32(1), int(ranks[-1])


def contract_graph(graph: Csr, labels: Array, label_count: int) -> Csr:
    """Return the graph of the summed weights between labels, without self-loops.

    Columns are unsorted, in an order that does not depend on the threads.
    """
    xp, cost = get_namespace(labels), 5 * len(graph.data) / label_count + 20
    lengths = sum_by_label(xp.diff(graph.indptr), labels, label_count) + 1
    degrees = xp.empty(label_count, np.int64)
    padded, groups = (
        get_adjacency(_allocate_graph(lengths)),
        group_by_label(xp, labels, label_count),
    )
    state = Contraction(get_adjacency(graph), labels, *groups, padded, degrees)
    contraction.sum_group_edges(label_count, allocate_workspace(lengths), state, cost=cost)
    coarse = _allocate_graph(degrees)
    contraction.compact_rows(label_count, padded, get_adjacency(coarse), cost=cost / 8)
    return coarse


def group_by_heaviest_edge(graph: Csr, sizes: Array, order: Array, seed: int) -> tuple[Array, int]:
    """Join each vertex to its strongest neighbor, relative to the rows (`sizes`) in that neighbor.

    Return each vertex's group and the number of groups. Groups are numbered in the vertex `order`,
    which keeps its locality.
    """
    xp, vertex_count = get_namespace(sizes), len(sizes)
    parents, cost = xp.arange(vertex_count, dtype=np.int32), 4 * len(graph.data) / vertex_count
    arguments = get_adjacency(graph), sizes.astype(np.float32), seed, parents
    contraction.merge_heaviest_edges(vertex_count, *arguments, cost=cost + 20)
    roots, groups = resolve_roots(parents), xp.empty_like(parents)
    ordered_roots = order[roots[order] == order]
    groups[ordered_roots] = xp.arange(len(ordered_roots), dtype=np.int32)
    return groups[roots], len(ordered_roots)
