"""Kernels that store all pairwise distances, sum them by label, or rank them."""

import functools
from typing import Any, NamedTuple

import numpy as np

from gpuclust_kernels.distances import inverted_index, metrics
from gpuclust_kernels.distances.metrics import Metric, Pairs, make_distance_function
from gpuclust_kernels.distances.prefilter import PANEL_SUMS, UNORDERED, Score
from gpuclust_kernels.runtime.kernel import Kernel, TileKernel, item_kernel, lanes_kernel
from gpuclust_kernels.runtime.primitives import (
    LANES,
    SLICE,
    Array,
    Function,
    Lanes,
    Scalar,
    broadcast,
    find_lsb,
    fma,
    load,
    minimum,
    pack_mask,
    read_lane,
    reduce_sum,
    select,
    sqrt,
    store,
    to_float32,
    to_float64,
)
from gpuclust_kernels.topk.sorted_lists import precedes

_ZERO = np.float32(0)
# A total below this fraction of its terms has cancelled, and is recomputed.
_CANCELLATION_RATIO = 1e-3
RECOMPUTE_COLUMNS = 128


class ExactRows(NamedTuple):
    """Unquantized rows, whose score is the distance. `bias` is zero; `unit` the squared norm."""

    words: Array
    bias: Array
    unit: Array
    p: Scalar


class LabelSums(NamedTuple):
    """Each query's sum for each label, and the label of each slot."""

    sums: Array
    slot_labels: Array


def _get_parameter(queries: ExactRows) -> Scalar:
    return queries.p


@functools.cache
def make_exact_score(metric: Metric, word: Any) -> Score:
    """Return the score that equals the metric's distance."""
    finish = metric.finish

    def finish_score(total: Lanes, queries: ExactRows, row: int, bias: Lanes, unit: Lanes) -> Lanes:
        return fma(bias, _ZERO, finish(total, queries.unit[row], unit, queries.p))

    return Score(metric.step, finish_score, word)


@item_kernel
def center_row(row: int, values: Array, center: Array, out: ExactRows) -> None:
    """Subtract the center from a row, and store the result and its squared norm."""
    n_features, column, squares = values.shape[1], 0, broadcast(0.0)
    while column + LANES <= n_features:
        centered = load(values, row * n_features + column) - load(center, column)
        store(out.words, row * n_features + column, centered)
        squares, column = fma(centered, centered, squares), column + LANES
    square = reduce_sum(squares)
    for rest in range(column, n_features):
        out.words[row, rest] = value = values[row, rest] - center[rest]
        square = fma(value, value, square)
    out.bias[row] = square


@functools.cache
def make_product_score(metric: Metric) -> Score:
    """Return the score that computes squared distances as |x|^2 + |y|^2 - 2 x.y.

    `bias` holds the squared norms. A result below `p` times their sum has cancelled, and scores -1.
    """
    finish = metric.finish

    def finish_score(
        total: Lanes, queries: ExactRows, row: int, bias: Lanes, _unit: Lanes
    ) -> Lanes:
        squares = bias + queries.bias[row]
        total = fma(total, 2.0, squares)
        result = select(total <= squares * queries.p, -1.0, finish(total, 0.0, 0.0, 2.0))
        return fma(bias, 0.0, result)

    return Score(metrics.subtract_product, finish_score, np.float64)


@functools.cache
def make_recompute_kernel(metric: Metric) -> Kernel:
    """Return the kernel that recomputes from differences the entries that scored -1.

    An item covers `RECOMPUTE_COLUMNS` columns. Each row is read up to its entry in `stops`.
    """
    compute_distance = make_distance_function(metric, False)

    def recompute_item(item: int, pairs: Pairs, stops: Array, out: Array) -> None:
        n_chunks = (out.shape[1] + RECOMPUTE_COLUMNS - 1) // RECOMPUTE_COLUMNS
        position, index = item // n_chunks, item % n_chunks * RECOMPUTE_COLUMNS
        stop = minimum(index + RECOMPUTE_COLUMNS, stops[position])
        while index < stop:
            is_full = index + LANES <= stop
            if is_full and not pack_mask(load(out, position * out.shape[1] + index) < 0.0):
                index += LANES
                continue
            if out[position, index] < 0.0:
                out[position, index] = compute_distance(pairs, position, index)
            index += 1

    return Kernel(recompute_item)


@functools.cache
def make_store_tile(score: Score, dtype: Any) -> Kernel:
    """Return the tile kernel that writes the scores to a matrix of `dtype`."""
    convert = to_float32 if dtype is np.float32 else to_float64

    def write_scores(
        out: Array, _limits: Array, row: int, _ids: Array, slot: int, scores: Lanes
    ) -> None:
        if slot + SLICE <= out.shape[1]:
            store(out, row * out.shape[1] + slot, convert(scores))
            return
        filled = pack_mask(scores == scores)
        while filled:
            lane_index = find_lsb(filled)
            out[row, slot + lane_index] = read_lane(scores, lane_index)
            filled &= filled - 1

    return TileKernel(score, write_scores, _get_parameter, UNORDERED)


@item_kernel
def mirror_block(item: int, square: Array, side: int, upwards: int) -> None:
    """Fill one square block's part of the lower triangle, or of the upper one if `upwards`."""
    n_rows = square.shape[0]
    n_blocks = (n_rows + side - 1) // side
    top, left = item // n_blocks * side, item % n_blocks * side
    for row in range(top, minimum(top + side, n_rows)):
        column, stop = left, minimum(left + side, n_rows if upwards else row)
        if upwards and column <= row:
            column = row + 1
        while column < stop:
            square[row, column] = square[column, row]
            column += 1


def _add_to_label(
    totals: LabelSums, _limits: Array, row: int, _ids: Array, slot: int, scores: Lanes
) -> None:
    filled = select(scores == scores, scores, _ZERO)
    totals.sums[row, totals.slot_labels[slot]] += reduce_sum(filled)


@functools.cache
def make_sum_tile(score: Score) -> Kernel:
    """Return the tile kernel that sums scores by label. Each panel must hold a single label."""
    return TileKernel(score, _add_to_label, _get_parameter, PANEL_SUMS)


@item_kernel
def sum_columns(item: int, block: Array, order: Array, offsets: Array, sums: Array) -> None:
    """Sum the columns `order[offsets[g]:offsets[g + 1]]` of a row into `sums[row, g]`."""
    row, group, total = item // sums.shape[1], item % sums.shape[1], 0.0
    for index in range(offsets[group], offsets[group + 1]):
        total += block[row, order[index]]
    sums[row, group] = total


@item_kernel
def rank_columns(item: int, first: int, block: Array, columns: Array, ranks: Array) -> None:
    """Count the entries of a row that precede a listed one, excluding column `first + row`."""
    row, index = item // columns.shape[1], item % columns.shape[1]
    listed = columns[row, index]
    value, rank = block[row, listed], 0
    for column in range(listed):
        rank += 1 if block[row, column] <= value else 0
    for column in range(listed, block.shape[1]):
        rank += 1 if block[row, column] < value else 0
    is_before = precedes(block[row, first + row], first + row, value, listed)
    ranks[row, index] = rank - (1 if is_before else 0)


class Overlaps(NamedTuple):
    """Scratch rows. A sparse query's totals are its `row_totals` entry plus the `shared` part."""

    postings: inverted_index.Postings
    row_totals: Array
    shared: Array


def _make_gather_function(metric: Metric) -> Function:
    add_overlaps = inverted_index.make_overlap_function(metric)
    compute_row_total = inverted_index.make_row_total_function(metric.step)

    def gather_row(position: int, worker: int, pairs: Pairs, overlaps: Overlaps) -> None:
        row = pairs.rows[position]
        for index in range(overlaps.shared.shape[1]):
            overlaps.shared[worker, index] = 0.0
        add_overlaps(pairs, row, overlaps.postings, overlaps.shared, worker)
        overlaps.row_totals[worker] = compute_row_total(pairs.queries, row, pairs.p)

    return gather_row


def _make_finish_function(metric: Metric, dtype: Any) -> Function:
    finish, angular, centered = metric.finish, metric.angular, metric.centered
    compute_distance = make_distance_function(metric, True)
    convert = to_float32 if dtype is np.float32 else to_float64

    def finish_lanes(
        position: int, worker: int, index: int, pairs: Pairs, overlaps: Overlaps, out: Array
    ) -> None:
        postings = overlaps.postings
        row, queries = pairs.rows[position], pairs.queries
        row_totals = load(postings.row_totals, index) + overlaps.row_totals[worker]
        if centered:
            row_totals += load(postings.means, index) * (queries.means[row] * queries.n_features)
        total = load(overlaps.shared, worker * overlaps.shared.shape[1] + index) + row_totals
        xx = broadcast(queries.squared_norms[row] if angular else 0.0)
        yy = load(postings.squared_norms, index)
        result = finish(total, xx, yy, pairs.p)
        size = sqrt(xx) * sqrt(yy) if centered else abs(total)
        inexact = pack_mask(size < abs(row_totals) * _CANCELLATION_RATIO)
        inexact |= pack_mask(result < _CANCELLATION_RATIO) if angular else 0
        n_valid = minimum(out.shape[1] - index, LANES)
        if n_valid == LANES:
            store(out, position * out.shape[1] + index, convert(result))
        if inexact or n_valid < LANES:
            for i in range(n_valid):
                value = read_lane(result, i)
                if inexact >> i & 1:
                    value = compute_distance(pairs, position, index + i)
                out[position, index + i] = value

    return finish_lanes


@functools.cache
def make_gather_kernel(metric: Metric) -> Kernel:
    """Return the kernel that fills one scratch row of `Overlaps` per query."""
    gather_row = _make_gather_function(metric)

    def gather_query(position: int, pairs: Pairs, overlaps: Overlaps) -> None:
        gather_row(position, position, pairs, overlaps)

    return Kernel(gather_query)


@functools.cache
def make_finish_kernel(metric: Metric, dtype: Any) -> Kernel:
    """Return the kernel that converts filled `Overlaps` to a distance matrix of `dtype`.

    A row's columns before its entry in `firsts` may be left unwritten.
    """
    finish_lanes = _make_finish_function(metric, dtype)

    def finish_pairs(
        item: int, pairs: Pairs, overlaps: Overlaps, firsts: Array, out: Array
    ) -> None:
        position, index = item // overlaps.shared.shape[1], item % overlaps.shared.shape[1]
        if index + LANES > firsts[position] and index < out.shape[1]:
            finish_lanes(position, position, index, pairs, overlaps, out)

    return lanes_kernel(finish_pairs)


@functools.cache
def make_fused_sparse_kernel(metric: Metric, dtype: Any) -> Kernel:
    """Return the fused gather and finish kernel, which reuses one scratch row per worker."""
    gather_row, finish_lanes = _make_gather_function(metric), _make_finish_function(metric, dtype)

    def fill_rows(worker: int, pairs: Pairs, overlaps: Overlaps, firsts: Array, out: Array) -> None:
        n_rows, n_workers = out.shape[0], overlaps.shared.shape[0]
        for position in range(worker * n_rows // n_workers, (worker + 1) * n_rows // n_workers):
            gather_row(position, worker, pairs, overlaps)
            index = firsts[position] & -LANES
            while index < out.shape[1]:
                finish_lanes(position, worker, index, pairs, overlaps, out)
                index += LANES

    return Kernel(fill_rows)


@functools.cache
def make_merge_kernel(metric: Metric) -> Kernel:
    """Return the kernel that computes each sparse distance by merging the two rows."""
    compute_distance = make_distance_function(metric, True)

    def merge_pair(item: int, pairs: Pairs, out: Array) -> None:
        position, index = item // out.shape[1], item % out.shape[1]
        out[position, index] = compute_distance(pairs, position, index)

    return Kernel(merge_pair)
