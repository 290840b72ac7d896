"""Normalization of an affinity matrix, and float64 products with the result."""

from typing import NamedTuple

import numpy as np

from gpuclust_kernels.common.union_find import merge_sets
from gpuclust_kernels.graphs.sliced_ell import Coefs
from gpuclust_kernels.runtime.kernel import item_kernel, lanes_kernel
from gpuclust_kernels.runtime.primitives import (
    Array,
    Scalar,
    broadcast,
    fma,
    load,
    relaxed_load,
    store,
)

# An edge below this fraction of both endpoints' degrees is smaller than their rounding error.
_MIN_EDGE_FRACTION = float(np.finfo(np.float64).eps)


class Edges(NamedTuple):
    """The arrays of a CSR matrix."""

    data: Array
    indices: Array
    indptr: Array


class Segments(NamedTuple):
    """Segment `s` has `lengths[s]` entries from `offsets[s]`, in the renumbered row `rows[s]`."""

    offsets: Array
    lengths: Array
    rows: Array


class Vertices(NamedTuple):
    """`scales` are the inverse square roots of `degrees`; `parents` is a union-find forest."""

    degrees: Array
    scales: Array
    parents: Array


@item_kernel
def sum_edges(
    segment: int, graph: Edges, segments: Segments, order: Array, degrees: Array, counts: Array
) -> None:
    """Sum and count a segment's off-diagonal entries."""
    total, n_entries = 0.0, 0
    row, start = order[segments.rows[segment]], segments.offsets[segment]
    for entry in range(start, start + segments.lengths[segment]):
        if graph.indices[entry] != row:
            total, n_entries = total + graph.data[entry], n_entries + 1
    degrees[segment], counts[segment] = total, n_entries


def _normalize_edge(weight: Scalar, row: Scalar, column: Scalar, vertices: Vertices) -> Scalar:
    degrees, scales, parents = vertices
    if weight <= _MIN_EDGE_FRACTION * min(degrees[row], degrees[column]):
        return 0.0
    if column < row:
        root, other_root = relaxed_load(parents, row), relaxed_load(parents, column)
        if root != other_root:
            merge_sets(parents, root, other_root)
    return weight * max(scales[row], scales[column]) * min(scales[row], scales[column])


@item_kernel
def normalize_edges(
    segment: int, graph: Edges, segments: Segments, new_ids: Array, vertices: Vertices, out: Edges
) -> None:
    """Write a segment without its self-loop, renumbered by `new_ids` as `vertices` already is."""
    row, start, offset = segments.rows[segment], segments.offsets[segment], out.indptr[segment]
    for entry in range(start, start + segments.lengths[segment]):
        column = new_ids[graph.indices[entry]]
        if column != row:
            out.indices[offset] = column
            out.data[offset] = _normalize_edge(graph.data[entry], row, column, vertices)
            offset += 1


@item_kernel
def normalize_dense(row: int, vertices: Vertices, matrix: Array) -> None:
    """Normalize one row of a dense matrix in place."""
    for column in range(matrix.shape[1]):
        matrix[row, column] = _normalize_edge(matrix[row, column], row, column, vertices)


@lanes_kernel
def multiply_accumulate(
    offset: int, matrix: Edges, operand: Array, block: Array, coefs: Coefs, out: Array
) -> None:
    """Combine `matrix @ operand`, `block` and `out` into `out`. `LANES` divides the row length."""
    data, indices, indptr = matrix
    n_columns = block.shape[1]
    row = offset // n_columns
    column, total = offset - row * n_columns, broadcast(0.0)
    for entry in range(indptr[row], indptr[row + 1]):
        total = fma(load(operand, indices[entry] * n_columns + column), data[entry], total)
    rest = fma(load(block, offset), coefs.operand, load(out, offset) * coefs.out)
    store(out, offset, fma(total, coefs.product, rest))
