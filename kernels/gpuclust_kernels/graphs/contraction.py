"""Groups the vertices of a graph, and contracts each group to one vertex."""

from typing import Any, NamedTuple

import numpy as np

from gpuclust_kernels.common.counter_rng import draw_below
from gpuclust_kernels.common.union_find import merge_sets
from gpuclust_kernels.graphs.label_sums import build_reduction_kernel
from gpuclust_kernels.runtime.kernel import item_kernel
from gpuclust_kernels.runtime.primitives import Array, atomic_add, to_float32

_JITTER_STEPS = 1024
_JITTER = np.float32(0.01 / _JITTER_STEPS)


class Adjacency(NamedTuple):
    """The CSR arrays of an undirected graph with float32 weights."""

    indptr: Array
    indices: Array
    weights: Array


class Contraction(NamedTuple):
    """Group g has the vertices `vertices[offsets[g]:offsets[g + 1]]`, whose label is g.

    Its row of `padded` has one entry more than its vertices' edges, and gets `degrees[g]` edges.
    """

    graph: Adjacency
    labels: Array
    vertices: Array
    offsets: Array
    padded: Adjacency
    degrees: Array


@item_kernel
def sum_by_label(vertex: int, values: Array, labels: Array, totals: Array) -> None:
    """Add a vertex's int64 value to the total of its label."""
    atomic_add(totals, labels[vertex], values[vertex])


def _select_group(group: int, state: Contraction) -> Any:
    return np.int64(group), state.padded.indptr[group + 1] - state.padded.indptr[group]


def _list_group_edges(
    group: int, state: Contraction, labels: Array, weights: Array, offset: int
) -> None:
    graph = state.graph
    # The self-loop comes first, where it is easy to drop.
    labels[offset], weights[offset], entry = group, np.float32(0), offset + 1
    for index in range(state.offsets[group], state.offsets[group + 1]):
        vertex = state.vertices[index]
        for edge in range(graph.indptr[vertex], graph.indptr[vertex + 1]):
            labels[entry], weights[entry] = state.labels[graph.indices[edge]], graph.weights[edge]
            entry += 1


def _store_group_edges(
    _item: int, group: int, state: Contraction, labels: Array, sums: Array, offset: int, size: int
) -> None:
    out, start = state.padded, state.padded.indptr[group]
    for edge in range(size - 1):
        out.indices[start + edge] = labels[offset + 1 + edge]
        out.weights[start + edge] = sums[offset + 1 + edge]
    state.degrees[group] = size - 1


sum_group_edges = build_reduction_kernel(
    _select_group, _list_group_edges, _store_group_edges, distinct=True
)


@item_kernel
def compact_rows(row: int, padded: Adjacency, out: Adjacency) -> None:
    """Copy the start of a row of `padded` to the shorter row of `out`."""
    shift = padded.indptr[row] - out.indptr[row]
    for edge in range(out.indptr[row], out.indptr[row + 1]):
        out.indices[edge] = padded.indices[shift + edge]
        out.weights[edge] = padded.weights[shift + edge]


@item_kernel
def merge_heaviest_edges(
    vertex: int, graph: Adjacency, sizes: Array, seed: int, parents: Array
) -> None:
    """Unite a vertex with the neighbor of largest weight per row. Jitter breaks ties."""
    best_score, best = np.float32(0), np.int64(vertex)
    for edge in range(graph.indptr[vertex], graph.indptr[vertex + 1]):
        neighbor = graph.indices[edge]
        jitter = to_float32(draw_below(seed, vertex ^ neighbor, _JITTER_STEPS)) * _JITTER
        score = graph.weights[edge] * (np.float32(1) + jitter) / sizes[neighbor]
        if score > best_score:
            best_score, best = score, np.int64(neighbor)
    merge_sets(parents, np.int32(vertex), np.int32(best))
