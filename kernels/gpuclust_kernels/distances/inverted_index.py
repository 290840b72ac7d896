"""Candidate generation for sparse queries, using an inverted index."""

import functools
from typing import Any, NamedTuple

import numpy as np

from gpuclust_kernels.distances.metrics import Metric, Pairs, SparseRows, add_power
from gpuclust_kernels.distances.stable_minkowski import MIN_TOTAL
from gpuclust_kernels.runtime.kernel import Kernel, item_kernel
from gpuclust_kernels.runtime.primitives import (
    LANES,
    Array,
    Function,
    Lanes,
    Scalar,
    broadcast,
    find_lsb,
    load,
    maximum,
    minimum,
    pack_mask,
    read_lane,
    select,
    store,
    to_float64,
    to_int32,
)
from gpuclust_kernels.topk.threshold_selection import GroupMinima, make_threshold_selection

# Exceeds the float64 rounding error of a sum over any number of columns that fits in memory.
_RELATIVE_ERROR = 1e-9
_INFINITY, _PADDING = float("inf"), float("nan")


class Postings(NamedTuple):
    """The stored rows in CSC order. Per-row arrays are padded to a multiple of `LANES`.

    `row_totals` is each row's total against a zero row. A column with at least `dense_threshold`
    entries is also stored as `dense_columns[dense_ids[offset // dense_threshold]]`. If `column_ids`
    is not empty, `offsets` covers only those columns.
    """

    values: Array
    rows: Array
    offsets: Array
    column_ids: Array
    row_totals: Array
    means: Array
    squared_norms: Array
    dense_threshold: int
    dense_ids: Array
    dense_columns: Array


def _search_sorted(values: Array, low: int, high: int, value: int) -> int:
    """Return the first index from `low` whose value is at least `value`, or else `high`."""
    while low < high:
        middle = (low + high) >> 1
        if values[middle] < value:
            low = middle + 1
        else:
            high = middle
    return low


def read_stored_distance(pairs: Pairs, position: int, index: int) -> Scalar:
    """Read a stored entry of a precomputed matrix."""
    matrix, row = pairs.queries, pairs.rows[position]
    entry = _search_sorted(matrix.columns, matrix.offsets[row], matrix.offsets[row + 1] - 1, index)
    return to_float64(matrix.values[entry])


def _find_postings(postings: Postings, column: int) -> tuple[int, int]:
    """Return the range of a column's postings."""
    id_count = postings.column_ids.shape[0]
    if id_count == 0:
        return postings.offsets[column], postings.offsets[column + 1]
    index = _search_sorted(postings.column_ids, 0, id_count - 1, column)
    is_stored = postings.column_ids[index] == column
    return postings.offsets[index], postings.offsets[index + 1 if is_stored else index]


@functools.cache
def make_stored_kernel(handler: Function) -> Kernel:
    """Return the kernel that passes the stored columns of each query's row to the handler."""

    def visit_columns(position: int, state: Any) -> None:
        matrix, row = state.pairs.queries, state.pairs.rows[position]
        for entry in range(matrix.offsets[row], matrix.offsets[row + 1]):
            handler(state, position, matrix.columns[entry])

    return Kernel(visit_columns)


@functools.cache
def make_row_total_function(step: Function) -> Function:
    """Return the function that computes a row's total against a zero row."""

    def compute_row_total(rows: SparseRows, row: int, p: Scalar) -> Scalar:
        total = 0.0
        for entry in range(rows.offsets[row], rows.offsets[row + 1]):
            total = step(total, to_float64(rows.values[entry]), 0.0, p)
        return total

    return compute_row_total


@functools.cache
def make_row_totals_kernel(metric: Metric) -> Kernel:
    """Return the kernel that fills `Postings.row_totals`."""
    compute_row_total = make_row_total_function(metric.step)

    def fill_total(row: int, rows: SparseRows, p: Scalar, out: Array) -> None:
        out[row] = compute_row_total(rows, row, p)

    return Kernel(fill_total)


@item_kernel
def fill_dense_column(index: int, columns: Array, postings: Postings) -> None:
    """Expand the postings of one column into a dense row."""
    first = postings.offsets[columns[index]]
    postings.dense_ids[first // postings.dense_threshold] = index
    for posting in range(first, postings.offsets[columns[index] + 1]):
        postings.dense_columns[index, postings.rows[posting]] = postings.values[posting]


@functools.cache
def make_overlap_function(metric: Metric) -> Function:
    """Return the function that accumulates the shared columns' corrections in a scratch row."""
    step, angular = metric.step, metric.angular

    def add_shared(total: Lanes, x_term: Lanes, x: Scalar, y: Lanes, p: Scalar) -> Lanes:
        return step(total if angular else total - step(x_term, y, 0.0, p), x, y, p)

    def add_overlaps(
        pairs: Pairs, row: int, postings: Postings, scratch: Array, worker: int
    ) -> None:
        queries, p, n_slots = pairs.queries, pairs.p, scratch.shape[1]
        for entry in range(queries.offsets[row], queries.offsets[row + 1]):
            x, column = to_float64(queries.values[entry]), queries.columns[entry]
            x_term = step(0.0, x, 0.0, p)
            first, stop = _find_postings(postings, column)
            if stop - first < postings.dense_threshold:
                for posting in range(first, stop):
                    y, index = to_float64(postings.values[posting]), postings.rows[posting]
                    scratch[worker, index] = add_shared(scratch[worker, index], x_term, x, y, p)
            else:
                offset, start = 0, postings.dense_ids[first // postings.dense_threshold] * n_slots
                while offset < n_slots:
                    ys = to_float64(load(postings.dense_columns, start + offset))
                    totals = load(scratch, worker * n_slots + offset)
                    totals = select(
                        ys == 0.0, totals, add_shared(totals, broadcast(x_term), x, ys, p)
                    )
                    store(scratch, worker * n_slots + offset, totals)
                    offset += LANES

    return add_overlaps


def _get_limit(_margins: int, _position: int, distance: Scalar) -> Scalar:
    return distance


@functools.cache
def make_candidate_kernel(metric: Metric, handler: Function, is_buffered: bool) -> Kernel:
    """Return the kernel that prefilters candidates by the columns which two rows share.

    An additive total is the sum of both row totals, corrected at the shared columns. Each worker
    takes every `len(scratch)`-th query from `first` to `stop`, and zeroes its scratch row after it.
    """
    finish, angular, centered = metric.finish, metric.angular, metric.centered
    compute_row_total = make_row_total_function(metric.step)
    add_overlaps = make_overlap_function(metric)
    # Subtracted from each bound, so that all rows at distance 0 are handled in index order.
    slack, min_bound = (_RELATIVE_ERROR, 0.0) if angular else (0.0, -_INFINITY)
    select_rows = make_threshold_selection(handler, _get_limit, np.float64, is_buffered)
    is_power = metric.step is add_power

    def bound_distances(
        pairs: Pairs, row: int, postings: Postings, scratch: Array, worker: int
    ) -> None:
        row_total = compute_row_total(pairs.queries, row, pairs.p)
        n_rows = pairs.stored.offsets.shape[0] - 1
        square = pairs.queries.squared_norms[row] if angular else 0.0
        summed = pairs.queries.means[row] * pairs.queries.n_features if centered else 0.0
        offset = 0
        while offset < n_rows:
            both = load(postings.row_totals, offset) + row_total
            shared_mean = load(postings.means, offset) * summed
            total = load(scratch, worker * scratch.shape[1] + offset) + both + shared_mean
            total -= (both + abs(shared_mean)) * _RELATIVE_ERROR
            if is_power:
                total = select((total > MIN_TOTAL) & (total < _INFINITY), total, 0.0)
            bound = finish(total, broadcast(square), load(postings.squared_norms, offset), pairs.p)
            bound = maximum(bound - slack, min_bound)
            store(scratch, worker * scratch.shape[1] + offset, bound)
            offset += LANES
        for padding in range(n_rows, scratch.shape[1]):
            scratch[worker, padding] = _PADDING

    def search_queries(
        worker: int,
        first: int,
        stop: int,
        postings: Postings,
        scratch: Array,
        groups: GroupMinima,
        state: Any,
    ) -> None:
        pairs, position = state.pairs, first + worker
        while position < stop:
            add_overlaps(pairs, pairs.rows[position], postings, scratch, worker)
            bound_distances(pairs, pairs.rows[position], postings, scratch, worker)
            select_rows(state, 0, position, scratch, worker, groups)
            for index in range(scratch.shape[1]):
                scratch[worker, index] = 0.0
            position += scratch.shape[0]

    return Kernel(search_queries)


@functools.cache
def make_product_knn_kernel(metric: Metric, insert_entry: Function) -> Kernel:
    """Return the k-NN kernel for sparse metrics that depend only on inner products.

    The accumulated overlaps are the exact totals, so no refinement is needed.
    """
    finish, add_overlaps = metric.finish, make_overlap_function(metric)

    def keep_nearest(
        worker: int, first: int, stop: int, postings: Postings, scratch: Array, state: Any
    ) -> None:
        pairs, n_rows = state.pairs, state.pairs.stored.offsets.shape[0] - 1
        position = first + worker
        while position < stop:
            add_overlaps(pairs, pairs.rows[position], postings, scratch, worker)
            square = broadcast(pairs.queries.squared_norms[pairs.rows[position]])
            last, offset = _INFINITY, 0
            while offset < n_rows:
                total = load(scratch, worker * scratch.shape[1] + offset)
                store(scratch, worker * scratch.shape[1] + offset, broadcast(0.0))
                distances = finish(total, square, load(postings.squared_norms, offset), pairs.p)
                hits = pack_mask(distances < last) & ((1 << minimum(n_rows - offset, LANES)) - 1)
                while hits:
                    i = find_lsb(hits)
                    index = to_int32(offset + i)
                    last = insert_entry(state.topk, position, read_lane(distances, i), index)
                    hits &= hits - 1
                offset += LANES
            position += scratch.shape[0]

    return Kernel(keep_nearest)
