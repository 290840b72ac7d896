"""Sparse rows against dense centers, under the squared Euclidean distance."""

import functools
from typing import Any, NamedTuple

from gpuclust_kernels.cluster.kmeans.assignment import AssignmentState, make_score_consumer
from gpuclust_kernels.distances.metrics import SQUARED_EUCLIDEAN, Pairs, SparseRows
from gpuclust_kernels.runtime.kernel import Kernel, item_kernel
from gpuclust_kernels.runtime.primitives import (
    LANES,
    Array,
    Lanes,
    Scalar,
    broadcast,
    find_lsb,
    fma,
    load,
    minimum,
    pack_mask,
    read_lane,
    select,
    sqrt,
    to_float32,
    to_float64,
)


class Columns(NamedTuple):
    """Centers as `values[feature, slot]`, with squared norms that are NaN in padding slots."""

    values: Array
    squares: Array
    indices: Array


@item_kernel
def compute_squared_norms(row: int, rows: SparseRows) -> None:
    """Fill `rows.squares`."""
    total = 0.0
    for entry in range(rows.offsets[row], rows.offsets[row + 1]):
        total += to_float64(rows.values[entry]) * rows.values[entry]
    rows.squared_norms[row] = total


@item_kernel
def expand_rows(index: int, rows: SparseRows, selected: Array, out: Array) -> None:
    """Write the entries of row `selected[index]` into a row of zeros."""
    for entry in range(rows.offsets[selected[index]], rows.offsets[selected[index] + 1]):
        out[index, rows.columns[entry]] = rows.values[entry]


def compute_sparse_distance(pairs: Pairs, position: int, index: int) -> Scalar:
    """Return the squared distance from the row's entries alone, unless too many digits cancel."""
    rows, centers, row = pairs.queries, pairs.stored.values, pairs.rows[position]
    entry, stop = rows.offsets[row], rows.offsets[row + 1]
    inside = covered = 0.0
    for offset in range(entry, stop):
        value = to_float64(centers[index, rows.columns[offset]])
        difference = rows.values[offset] - value
        inside, covered = fma(difference, difference, inside), fma(value, value, covered)
    total = inside + (pairs.stored.squared_norms[index] - covered)
    if total * 1024 >= covered:
        return total
    for column in range(rows.n_features):
        if entry < stop and rows.columns[entry] == column:
            entry += 1
        else:
            value = to_float64(centers[index, column])
            inside = fma(value, value, inside)
    return inside


def _multiply_row(rows: SparseRows, row: int, values: Array, slot: int) -> Lanes:
    """Return a row's dot products with the `LANES` columns of `values` from `slot`."""
    products = broadcast(0.0)
    for entry in range(rows.offsets[row], rows.offsets[row + 1]):
        column = to_float64(load(values, rows.columns[entry] * values.shape[1] + slot))
        products = fma(column, to_float64(rows.values[entry]), products)
    return products


def score_sparse_row(pairs: Pairs, centers: Any, row: int, slot: int) -> Lanes:
    """Return a row's squared distances to `LANES` packed centers, by the expanded formula."""
    products = _multiply_row(pairs.queries, row, centers.values, slot)
    return fma(products, -2.0, load(centers.squares, slot) + pairs.queries.squared_norms[row])


@item_kernel
def fill_distance_matrix(item: int, pairs: Pairs, columns: Columns, out: Array) -> None:
    """Write the Euclidean distances from one row to `LANES` centers."""
    rows, slots = pairs.queries, columns.values.shape[1]
    row, slot = item * LANES // slots, item * LANES % slots
    inside = covered = broadcast(0.0)
    for entry in range(rows.offsets[row], rows.offsets[row + 1]):
        values = to_float64(load(columns.values, rows.columns[entry] * slots + slot))
        differences = values - to_float64(rows.values[entry])
        inside, covered = fma(differences, differences, inside), fma(values, values, covered)
    totals = inside + (load(columns.squares, slot) - covered)
    distances, is_accurate = sqrt(totals), pack_mask(totals * 1024.0 >= covered)
    for index in range(minimum(LANES, out.shape[1] - slot)):
        out[row, slot + index] = read_lane(distances, index)
        if (is_accurate >> index) & 1 == 0:
            out[row, slot + index] = sqrt(compute_sparse_distance(pairs, row, slot + index))


@functools.cache
def make_sparse_scorer() -> Kernel:
    """Return the kernel that scores a row's masked groups, as the tile does for dense rows."""
    consume_scores = make_score_consumer(
        SQUARED_EUCLIDEAN, compute_sparse_distance, compute_sparse_distance
    )

    def score_row(
        item: int,
        first: int,
        masks: Array,
        columns: Columns,
        shrink: Scalar,
        state: AssignmentState,
    ) -> None:
        row, mask, rows = first + item, masks[item], state.pairs.queries
        slots, stretch = columns.values.shape[1], state.margins.stretch
        while mask:
            slot = find_lsb(mask) << state.group_bits
            mask &= mask - 1
            stop = minimum(slot + (1 << state.group_bits), slots)
            while slot < stop:
                products = _multiply_row(rows, row, columns.values, slot)
                squares = (load(columns.squares, slot) + rows.squared_norms[row]) * shrink
                scores = fma(products, -2.0, squares) * stretch * stretch
                narrow = to_float32(select(scores > 1e30, 1e30, scores))
                consume_scores(state, masks, row, columns.indices, slot, narrow)
                slot += LANES

    return Kernel(score_row)
