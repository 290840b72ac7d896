"""densMAP's local radii, and their gradient as a change in the weights of UMAP's edges."""

import numpy as np

from gpuclust_kernels.graphs.laplacian import Edges
from gpuclust_kernels.graphs.sliced_ell import SlicedEll, get_edge_range, sum_partials
from gpuclust_kernels.manifold.umap.layout_epoch import MAX_FORCE, MIN_SQ_DIST, GradientParams
from gpuclust_kernels.runtime.kernel import item_kernel, lanes_kernel
from gpuclust_kernels.runtime.primitives import (
    SLICE,
    Array,
    broadcast,
    fast_pow,
    fma,
    gather_pairs,
    load,
    load_pairs,
    maximum,
    minimum,
    select,
    sqrt,
    store,
    store_pairs,
)

_ZERO, _HALF, _ONE = np.float32(0), np.float32(0.5), np.float32(1)
# Weaker edges do not keep their endpoints close, so their lengths do not reflect local density.
_MIN_WEIGHT = np.float32(2e-3)


def _find_value(indices: Array, values: Array, row: int, target: int) -> float:
    for column in range(indices.shape[1]):
        if indices[row, column] == target:
            return values[row, column]
    return -1.0


@item_kernel
def sum_edge_values(
    segment: int, rows: Array, graph: Edges, indices: Array, values: Array, out: Array
) -> None:
    """Sum (weight * value, weight) over a CSR segment, with `values` from either end's kNN list."""
    weights, columns, indptr = graph
    row, total, mass = rows[segment], 0.0, 0.0
    for entry in range(indptr[segment], indptr[segment + 1]):
        value = _find_value(indices, values, row, columns[entry])
        if value < 0.0:
            value = _find_value(indices, values, columns[entry], row)
        if value >= 0.0:
            total, mass = total + weights[entry] * value, mass + weights[entry]
    out[segment, 0], out[segment, 1] = total, mass


@lanes_kernel
def compute_edge_lengths(
    vertex: int, graph: SlicedEll, embedding: Array, params: GradientParams, out: Array, sums: Array
) -> None:
    """Store squared edge lengths, and each vertex's sums of (similarity * that, similarity)."""
    moment = mass = broadcast(_ZERO)
    offset, stop = get_edge_range(graph, vertex)
    is_segment = vertex >= embedding.shape[1]
    while offset < stop:
        sq_dist = broadcast(MIN_SQ_DIST)
        for pair in range(embedding.shape[0]):
            if is_segment:
                x, y = gather_pairs(embedding, pair * embedding.shape[1], graph.owners, vertex)
            else:
                x, y = load_pairs(embedding, pair * embedding.shape[1] + vertex)
            far_x, far_y = gather_pairs(embedding, pair * embedding.shape[1], graph.indices, offset)
            sq_dist = fma(x - far_x, x - far_x, fma(y - far_y, y - far_y, sq_dist))
        store(out, offset, sq_dist)
        similarity = _ONE / fma(fast_pow(sq_dist, params.b), params.a, _ONE)
        similarity = select(load(graph.weights, offset) > _MIN_WEIGHT, similarity, _ZERO)
        moment, mass = fma(similarity, sq_dist, moment), mass + similarity
        offset += SLICE
    store_pairs(sums, vertex, moment, mass)


@lanes_kernel
def add_segment_sums(vertex: int, graph: SlicedEll, partials: Array, sums: Array) -> None:
    """Add the sums that `compute_edge_lengths` wrote for a hub's segments to the hub's sums."""
    moment, mass = load_pairs(sums, vertex)
    partial_moment, partial_mass = sum_partials(graph, partials, 0, vertex)
    store_pairs(sums, vertex, moment + partial_moment, mass + partial_mass)


@lanes_kernel
def update_weights(
    vertex: int, graph: SlicedEll, params: GradientParams, gains: Array, edges: Array
) -> None:
    """Replace squared lengths by edge weights whose attraction includes the density force.

    `gains` is the term's derivative with respect to a vertex's log radius, divided by its two sums.
    """
    moment, mass = gather_pairs(gains, 0, graph.owners, vertex)
    offset, stop = get_edge_range(graph, vertex)
    while offset < stop:
        sq_dist, weight = load(edges, offset), load(graph.weights, offset)
        far_moment, far_mass = gather_pairs(gains, 0, graph.indices, offset)
        term = fast_pow(sq_dist, params.b) * params.a
        similarity = _ONE / (term + _ONE)
        decay = term * similarity * params.b
        attraction = maximum(decay / sq_dist, np.float32(1e-20))
        gradient = fma(_ONE - decay, moment + far_moment, attraction * (mass + far_mass))
        limit = weight * (_HALF * MAX_FORCE) / sqrt(sq_dist)
        gradient = minimum(maximum(gradient * similarity, -limit), limit)
        store(edges, offset, weight - gradient / attraction)
        offset += SLICE
