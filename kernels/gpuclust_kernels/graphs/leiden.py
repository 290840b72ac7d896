"""Leiden's local moving and refinement.

Both run on subsets of the vertices. A subset proposes moves from a frozen partition and then
applies them with integer atomics, so the result does not depend on the order of threads.
"""

import functools
from typing import Any, NamedTuple

import numpy as np

from gpuclust_kernels.common.counter_rng import draw_below
from gpuclust_kernels.common.union_find import merge_sets
from gpuclust_kernels.graphs.contraction import Adjacency
from gpuclust_kernels.graphs.label_sums import build_reduction_kernel
from gpuclust_kernels.runtime.kernel import Kernel, item_kernel
from gpuclust_kernels.runtime.primitives import (
    Array,
    Scalar,
    atomic_add,
    float_as_int,
    maximum,
    relaxed_load,
    select,
    to_float32,
    to_float64,
)

_ZERO = np.float32(0)
# A move must gain this fraction of the weights involved, so that rounding cannot cause a cycle.
_MIN_RELATIVE_GAIN = np.float32(1e-6)


class Partition(NamedTuple):
    """Each vertex's label and fixed-point weight, and the total weight of each label.

    The objective is the weight of the internal edges less `penalty` times the products of the
    vertex weights, over the pairs with equal labels.
    """

    labels: Array
    vertex_weights: Array
    totals: Array
    penalty: Scalar


class Subset(NamedTuple):
    """One run of `2**run_bits` of `vertices`, chosen by hash, from every `2**bits` runs."""

    vertices: Array
    bits: int
    run_bits: int
    ordinal: int
    seed: int


def _select_run(subset: Subset, group: Scalar) -> Scalar:
    choice = draw_below(subset.seed, group, 1 << subset.bits) ^ subset.ordinal
    return (group << subset.bits) + choice


def _get_position(subset: Subset, item: int) -> Scalar:
    run = _select_run(subset, np.int64(item) >> subset.run_bits)
    return (run << subset.run_bits) + (item & ((1 << subset.run_bits) - 1))


class Moves(NamedTuple):
    """The label that each vertex of a subset proposes, or -1. Refinement stays in `communities`."""

    subset: Subset
    partition: Partition
    proposals: Array
    graph: Adjacency
    communities: Array


def _is_moving_singleton(moves: Moves, vertex: Scalar) -> Scalar:
    is_singleton = moves.partition.totals[vertex] == moves.partition.vertex_weights[vertex]
    run = vertex >> moves.subset.run_bits
    return is_singleton & (_select_run(moves.subset, run >> moves.subset.bits) == run)


@functools.cache
def build_proposal_kernel(is_refinement: bool) -> Kernel:
    """Return the kernel that writes `Moves.proposals`. In refinement only singletons move."""

    def select_vertex(item: int, moves: Moves) -> Any:
        position, partition = _get_position(moves.subset, item), moves.partition
        moves.proposals[item], vertex, length = -1, np.int64(0), np.int64(0)
        if position < len(moves.subset.vertices):
            vertex = np.int64(moves.subset.vertices[position])
            if not is_refinement or partition.totals[vertex] == partition.vertex_weights[vertex]:
                length = moves.graph.indptr[vertex + 1] - moves.graph.indptr[vertex] + 1
        return vertex, length

    def list_edges(vertex: int, moves: Moves, keys: Array, weights: Array, offset: int) -> None:
        graph, labels, community = moves.graph, moves.partition.labels, moves.communities[vertex]
        start, current = graph.indptr[vertex], labels[vertex]
        keys[offset], weights[offset] = current, _ZERO
        for index in range(graph.indptr[vertex + 1] - start):
            neighbor, weight = graph.indices[start + index], graph.weights[start + index]
            label, is_counted = labels[neighbor], neighbor != vertex
            if is_refinement:
                is_counted &= moves.communities[neighbor] == community
                label = select(is_counted, label, current)
            keys[offset + 1 + index] = label
            weights[offset + 1 + index] = select(is_counted, weight, _ZERO)

    def propose_move(
        item: int, vertex: int, moves: Moves, keys: Array, sums: Array, offset: int, size: int
    ) -> None:
        partition = moves.partition
        labels, totals, current = partition.labels, partition.totals, keys[offset]
        vertex_weight = partition.vertex_weights[vertex]
        cost = partition.penalty * to_float32(vertex_weight)
        internal, expected = sums[offset], cost * to_float32(totals[current] - vertex_weight)
        baseline = internal - expected + (internal + expected) * _MIN_RELATIVE_GAIN
        # Labels beyond the vertex count give each vertex an empty community to move to.
        if not is_refinement and baseline < _ZERO and totals[len(labels) + vertex] == 0:
            baseline, moves.proposals[item] = _ZERO, len(labels) + vertex
        while True:
            # Positive floats are ordered as their bits, so the maximum needs no branch.
            best = np.int64(0)
            for entry in range(1, size):
                gain = sums[offset + entry] - cost * to_float32(totals[keys[offset + entry]])
                best = maximum(best, np.int64(float_as_int(gain - baseline)) << 32 | entry)
            if best >> 32 == 0:
                return
            best = offset + (best & 0xFFFFFFFF)
            label = np.int64(keys[best])
            # Joining a singleton that may move at the same time could disconnect a group.
            if not (is_refinement and _is_moving_singleton(moves, label)):
                moves.proposals[item] = label
                return
            sums[best] = _ZERO

    return build_reduction_kernel(select_vertex, list_edges, propose_move)


@item_kernel
def apply_moves(item: int, moves: Moves, has_moved: Array) -> None:
    """Give a vertex its proposed label."""
    label, partition = moves.proposals[item], moves.partition
    if label >= 0:
        vertex = moves.subset.vertices[_get_position(moves.subset, item)]
        weight = partition.vertex_weights[vertex]
        atomic_add(partition.totals, partition.labels[vertex], -weight)
        atomic_add(partition.totals, label, weight)
        partition.labels[vertex], has_moved[vertex] = label, 1


@item_kernel
def activate_neighbors(
    item: int, moved: Array, graph: Adjacency, labels: Array, is_active: Array
) -> None:
    """Mark a moved vertex, and its neighbors that are outside its new community."""
    vertex = moved[item]
    for edge in range(graph.indptr[vertex], graph.indptr[vertex + 1]):
        neighbor = graph.indices[edge]
        is_active[select(labels[neighbor] != labels[vertex], np.int64(neighbor), vertex)] = 1


@item_kernel
def merge_within_labels(vertex: int, graph: Adjacency, labels: Array, parents: Array) -> None:
    """Merge a vertex's set with those of its neighbors of the same label."""
    for edge in range(graph.indptr[vertex], graph.indptr[vertex + 1]):
        neighbor = graph.indices[edge]
        if neighbor < vertex and labels[neighbor] == labels[vertex] and graph.weights[edge] > _ZERO:
            merge_sets(parents, neighbor, relaxed_load(parents, vertex))


@item_kernel
def sum_internal_weights(vertex: int, graph: Adjacency, labels: Array, out: Array) -> None:
    """Write the float64 weight of a vertex's edges within its label."""
    total = 0.0
    for edge in range(graph.indptr[vertex], graph.indptr[vertex + 1]):
        is_internal = labels[graph.indices[edge]] == labels[vertex]
        total += to_float64(graph.weights[edge] * to_float32(is_internal))
    out[vertex] = total
