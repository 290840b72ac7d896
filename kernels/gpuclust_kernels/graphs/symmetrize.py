"""Combines a directed neighbor graph with its transpose into a CSR matrix."""

from typing import NamedTuple

import numpy as np

from gpuclust_kernels.graphs.laplacian import Edges
from gpuclust_kernels.runtime.kernel import Kernel, item_kernel
from gpuclust_kernels.runtime.primitives import (
    LANES,
    Array,
    Scalar,
    atomic_add,
    broadcast,
    find_lsb,
    load,
    make_lanes,
    minimum,
    pack_mask,
    select,
    store,
    to_int32,
)

_ZERO, _ONE = np.float32(0), np.float32(1)


class Digraph(NamedTuple):
    """Each row's neighbors and weights. An edge of weight zero is treated as absent."""

    order: Array
    indices: Array
    weights: Array


def _find_weight(graph: Digraph, row: int, target: int) -> Scalar:
    k, column = graph.indices.shape[1], 0
    while column < k and k >= LANES:
        # The last load overlaps the one before it.
        column = minimum(column, k - LANES)
        matches = pack_mask(load(graph.indices, row * k + column) == target)
        if matches:
            return graph.weights[row, column + find_lsb(matches)]
        column += LANES
    while column < k:
        if graph.indices[row, column] == target:
            return graph.weights[row, column]
        column += 1
    return _ZERO


def find_reverse_weights(index: int, graph: Digraph, reverse_weights: Array) -> None:
    """Write the weight of the reverse of each edge of row `graph.order[index]`, or zero."""
    row = graph.order[index]
    for column in range(graph.indices.shape[1]):
        reverse_weight = _ZERO
        if graph.weights[row, column] > _ZERO:
            reverse_weight = _find_weight(graph, graph.indices[row, column], row)
        reverse_weights[row, column] = reverse_weight


find_reverse_by_thread = Kernel(find_reverse_weights)
find_reverse_by_warp = Kernel(find_reverse_weights, by_warp=True)


@item_kernel
def combine_weights(
    index: int, graph: Digraph, sum_coef: Scalar, prod_coef: Scalar, out: Array, degrees: Array
) -> None:
    """Give each edge `sum_coef * (w + r) + prod_coef * w * r`, negated if it has no reverse.

    On entry, `out` holds the reverse weights `r`.
    """
    row, n_edges = graph.order[index], 0
    for column in range(graph.indices.shape[1]):
        other, weight = graph.indices[row, column], graph.weights[row, column]
        value, reverse = _ZERO, out[row, column]
        if weight > _ZERO:
            value = sum_coef * (weight + reverse) + prod_coef * (weight * reverse)
        if value > _ZERO:
            n_edges += 1
            if reverse == _ZERO:
                atomic_add(degrees, other, 1)
        out[row, column] = value if reverse > _ZERO else -value
    atomic_add(degrees, row, n_edges)


@item_kernel
def scatter_edges(
    index: int, graph: Digraph, indptr: Array, ends: Array, indices: Array, data: Array
) -> None:
    """Write a row's edges from its start, and the missing reverse edges from their rows' ends."""
    row = graph.order[index]
    offset = indptr[row]
    for column in range(graph.indices.shape[1]):
        other, weight = graph.indices[row, column], graph.weights[row, column]
        if weight != _ZERO:
            indices[offset], data[offset] = other, abs(weight)
            offset += 1
        if weight < _ZERO:
            slot = atomic_add(ends, other, -1) - 1
            indices[slot], data[slot] = to_int32(row), -weight


@item_kernel
def sort_entries(item: int, items_per_row: int, max_length: int, matrix: Edges, out: Edges) -> None:
    """Move entries of a row to their rank by column. Rows above `max_length` are skipped.

    Counting has no branches, and a warp reads one address at a time. A row's columns are distinct,
    and `indices` is padded by `LANES` elements.
    """
    data, indices, indptr = matrix
    row, ranks = item // items_per_row, make_lanes(1, np.float32)
    start, stop = indptr[row], indptr[row + 1]
    if stop - start > max_length:
        return
    first = start + item % items_per_row * LANES
    while first < stop:
        columns, even_count, odd_count = load(indices, first), broadcast(_ZERO), broadcast(_ZERO)
        for pair in range((stop - start) >> 1):
            even_count += select(columns > indices[start + 2 * pair], _ONE, broadcast(_ZERO))
            odd_count += select(columns > indices[start + 2 * pair + 1], _ONE, broadcast(_ZERO))
        if (stop - start) & 1:
            even_count += select(columns > indices[stop - 1], _ONE, broadcast(_ZERO))
        store(ranks, 0, even_count + odd_count)
        for lane_index in range(minimum(LANES, stop - first)):
            offset, entry = start + to_int32(ranks[lane_index]), first + lane_index
            out.indices[offset], out.data[offset] = indices[entry], data[entry]
        first += items_per_row * LANES
