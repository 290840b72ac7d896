"""Sliced ELLPACK graphs, in which adjacent lanes or threads read adjacent words.

Vertices are grouped in slices of `SLICE`. Edge `e` of vertex `v` is at
`offsets[v // SLICE] + e * SLICE + v % SLICE`. Degrees do not increase within a slice, and padding
edges have weight zero. The matching *packed embedding* has shape (coordinate pairs, vertices, 2).

A hub stores only its first edges. The rest form *segments*, which are stored as extra vertices
after the real ones. A pass over the edges first writes each segment's partial sums, and the hub
then adds them in order.
"""

from typing import NamedTuple

import numpy as np

from gpuclust_kernels.runtime.kernel import item_kernel, lanes_kernel
from gpuclust_kernels.runtime.primitives import (
    SLICE,
    Array,
    Lanes,
    Scalar,
    broadcast,
    fma,
    gather_pairs,
    load,
    load_pairs,
    maximum,
    select,
    store_pairs,
    to_float32,
)


class SlicedEll(NamedTuple):
    """`totals` is the sum of each vertex's weights, its segments' included.

    `owners` maps each segment to its hub, and each real vertex to itself. Vertex `v` has segments
    `segment_offsets[v]:segment_offsets[v + 1]`, whose number does not increase within a slice.
    """

    offsets: Array
    degrees: Array
    indices: Array
    weights: Array
    totals: Array
    owners: Array
    segment_offsets: Array


class Coefs(NamedTuple):
    """The coefficients of a matrix product, of its operand and of the previous output."""

    product: Scalar
    operand: Scalar
    out: Scalar


def get_edge_range(graph: SlicedEll, vertex: int) -> tuple[int, int]:
    """Return the range, with stride `SLICE`, of the edges of the lanes starting at `vertex`."""
    first = graph.offsets[vertex // SLICE] + (vertex & (SLICE - 1))
    return first, first + graph.degrees[vertex] * SLICE


def get_segment_vertex(graph: SlicedEll, segment: int) -> int:
    """Return the vertex index at which a segment is stored."""
    return graph.segment_offsets.shape[0] - 1 + segment


def sum_partials(graph: SlicedEll, partials: Array, pair: int, vertex: int) -> tuple[Lanes, Lanes]:
    """Sum one coordinate pair over segments. `partials` is padded by the maximum segment count."""
    offsets, zero = graph.segment_offsets, broadcast(np.float32(0))
    sum_x = sum_y = zero
    for index in range(offsets[vertex + 1] - offsets[vertex]):
        x, y = gather_pairs(partials, pair * partials.shape[1] + index, offsets, vertex)
        is_owned = load(offsets, vertex + 1) - load(offsets, vertex) > index
        sum_x, sum_y = sum_x + select(is_owned, x, zero), sum_y + select(is_owned, y, zero)
    return sum_x, sum_y


@item_kernel
def fill_slices(
    vertex: int,
    entry_ranges: Array,
    indices: Array,
    data: Array,
    new_ids: Array,
    heavy_first: int,
    out: SlicedEll,
) -> None:
    """Copy the CSR entries in `entry_ranges[:, vertex]`, with columns renumbered by `new_ids`.

    If `heavy_first`, entries below their mean weight go to the end, in reverse order.
    """
    start, stop, total = entry_ranges[0, vertex], entry_ranges[1, vertex], np.float32(0)
    for entry in range(start, stop):
        total += data[entry]
    threshold = total / to_float32(maximum(stop - start, 1)) * to_float32(heavy_first)
    front = get_edge_range(out, vertex)[0]
    back = front + (stop - start - 1) * SLICE
    for entry in range(start, stop):
        is_light = 1 if data[entry] < threshold else 0
        offset = front + (back - front) * is_light
        out.indices[offset], out.weights[offset] = new_ids[indices[entry]], data[entry]
        front, back = front + (1 - is_light) * SLICE, back - is_light * SLICE
    out.totals[vertex] = total


@item_kernel
def add_segment_totals(vertex: int, graph: SlicedEll) -> None:
    """Add the totals of a vertex's segments to the vertex's total."""
    total = graph.totals[vertex]
    for segment in range(graph.segment_offsets[vertex], graph.segment_offsets[vertex + 1]):
        total += graph.totals[get_segment_vertex(graph, segment)]
    graph.totals[vertex] = total


def _sum_neighbors(graph: SlicedEll, vertex: int, ref: Array, pair: int) -> tuple[Lanes, Lanes]:
    sum_x = sum_y = broadcast(np.float32(0))
    offset, stop = get_edge_range(graph, vertex)
    while offset < stop:
        x, y = gather_pairs(ref, pair * ref.shape[1], graph.indices, offset)
        weight = load(graph.weights, offset)
        sum_x, sum_y = fma(weight, x, sum_x), fma(weight, y, sum_y)
        offset += SLICE
    return sum_x, sum_y


@lanes_kernel
def sum_segment_neighbors(segment: int, graph: SlicedEll, ref: Array, partials: Array) -> None:
    """Write the partial sums that `average_neighbors` needs."""
    for pair in range(ref.shape[0]):
        x, y = _sum_neighbors(graph, get_segment_vertex(graph, segment), ref, pair)
        store_pairs(partials, pair * partials.shape[1] + segment, x, y)


@lanes_kernel
def average_neighbors(
    vertex: int, graph: SlicedEll, ref: Array, partials: Array, X: Array, coefs: Coefs, out: Array
) -> None:
    """Combine the neighbors' weighted mean in `ref`, `X` and `out` into `out`."""
    scale = coefs.product / maximum(load(graph.totals, vertex), np.float32(1e-30))
    for pair in range(X.shape[0]):
        sum_x, sum_y = _sum_neighbors(graph, vertex, ref, pair)
        partial_x, partial_y = sum_partials(graph, partials, pair, vertex)
        offset = pair * X.shape[1] + vertex
        x, y = load_pairs(X, offset)
        old_x, old_y = load_pairs(out, offset)
        new_x = fma(sum_x + partial_x, scale, fma(x, coefs.operand, old_x * coefs.out))
        new_y = fma(sum_y + partial_y, scale, fma(y, coefs.operand, old_y * coefs.out))
        store_pairs(out, offset, new_x, new_y)
