"""Candidate handlers, and the kernels that generate candidates for them.

`handler(state, position, index)` computes the exact distance from the query at `position` to stored
row `index`, records it, and returns the query's search radius: the distance beyond which it needs
no candidates. A negative radius ends the query's search.
"""

import functools
import math
from typing import Any, NamedTuple

import numpy as np

from gpuclust_kernels.distances.metrics import Metric, Pairs
from gpuclust_kernels.distances.prefilter import HITS, UNORDERED, Score, get_no_parameter
from gpuclust_kernels.runtime.kernel import Kernel, TileKernel, item_kernel
from gpuclust_kernels.runtime.primitives import (
    Array,
    Function,
    Lanes,
    Scalar,
    find_lsb,
    minimum,
    pack_mask,
    read_lane,
    store,
    to_float32,
    to_int32,
)
from gpuclust_kernels.topk.sorted_lists import INVALID_INDEX, TopK, insert_sorted
from gpuclust_kernels.topk.threshold_selection import GroupMinima, make_threshold_selection

_STOP_RADIUS = -1.0
_JUST_BELOW, _JUST_ABOVE = np.float32(1 - 2**-23), np.float32(1 + 2**-23)
_TINY = np.float32(1e-37)


class KnnState(NamedTuple):
    """The handler state of a k-NN search. `topk` is a `TopK` or a `TopKBuffer`."""

    pairs: Pairs
    topk: Any


class Margins(NamedTuple):
    """The normalized distance of a pair is at most `length * stretch + slack[position]`."""

    stretch: Scalar
    slack: Array


class PrefilterState(NamedTuple):
    """A handler's state, together with the prefilter's error margins."""

    inner: Any
    margins: Margins


@functools.cache
def make_knn_handler(distance: Function, insert_entry: Function = insert_sorted) -> Function:
    def add_knn_candidate(state: KnnState, position: int, index: int) -> Scalar:
        value = distance(state.pairs, position, index)
        last = insert_entry(state.topk, position, value, to_int32(index))
        # Duplicates arrive in index order, so after k of them no later candidate can be better.
        return last if last > 0.0 else _STOP_RADIUS

    return add_knn_candidate


def _make_limit_function(metric: Metric) -> Function:
    length, squared = metric.length, metric.norm == 2

    def get_limit(margins: Margins, position: int, distance: Scalar) -> Scalar:
        radius = length(distance) * margins.stretch + margins.slack[position]
        return to_float32(-math.inf if distance < 0.0 else radius * radius if squared else radius)

    return get_limit


@functools.cache
def make_limits_kernel(metric: Metric) -> Kernel:
    """Return the kernel that converts each query's search radius to a limit on its scores."""
    get_limit = _make_limit_function(metric)

    def set_limit(position: int, margins: Margins, distances: Array, limits: Array) -> None:
        limits[position] = get_limit(margins, position, distances[position])

    return Kernel(set_limit)


def _make_consumer(add_hit: Function) -> Function:
    def consume_scores(
        state: Any, limits: Array, position: int, indices: Array, slot: int, scores: Lanes
    ) -> None:
        limit = limits[position]
        hits = pack_mask(scores <= limit)
        while hits:
            i = find_lsb(hits)
            limit = minimum(
                limit, add_hit(state, position, read_lane(scores, i), indices[slot + i])
            )
            hits &= (hits - 1) & pack_mask(scores <= limit)
        limits[position] = limit

    return consume_scores


@functools.cache
def make_topk_tile(score: Score, insert_entry: Function = insert_sorted) -> Kernel:
    """Return the tile kernel that keeps each query's lowest scores."""

    def keep_score(topk: Any, position: int, score: Scalar, index: Scalar) -> Scalar:
        last = insert_entry(topk, position, score, index)
        # Strictly below the k-th score, so that further duplicates are rejected by the tile.
        return minimum(last * _JUST_BELOW, last * _JUST_ABOVE) - _TINY

    return TileKernel(score, _make_consumer(keep_score), get_no_parameter, HITS)


@functools.cache
def make_refine_tile(score: Score, metric: Metric, handler: Function) -> Kernel:
    """Return the tile kernel that passes every row within the score limit to the handler."""
    get_limit = _make_limit_function(metric)

    def add_hit(state: PrefilterState, position: int, _score: Scalar, index: int) -> Scalar:
        return get_limit(state.margins, position, handler(state.inner, position, index))

    return TileKernel(score, _make_consumer(add_hit), get_no_parameter, HITS)


def _store_scores(out: Array, _limits: Array, row: int, _ids: Array, slot: int, x: Lanes) -> None:
    store(out, row * out.shape[1] + slot, x)


@functools.cache
def make_threshold_kernels(
    score: Score, metric: Metric, distance: Function, insert_entry: Function
) -> tuple[Kernel, Kernel]:
    """Return the tile that stores a block of scores, and the kernel that refines the lowest."""
    handler = make_knn_handler(distance, insert_entry)
    get_limit, is_buffered = _make_limit_function(metric), insert_entry is not insert_sorted
    select_rows = make_threshold_selection(handler, get_limit, np.float32, is_buffered)

    def select_row(
        row: int, first: int, scores: Array, groups: GroupMinima, state: PrefilterState
    ) -> None:
        select_rows(state.inner, state.margins, first + row, scores, row, groups)

    return TileKernel(score, _store_scores, get_no_parameter, UNORDERED), Kernel(select_row)


@functools.cache
def make_scan_kernel(handler: Function) -> Kernel:
    """Return the kernel that passes all `n_rows` stored rows to the handler."""

    def scan_rows(position: int, n_rows: int, state: Any) -> None:
        for index in range(n_rows):
            handler(state, position, index)

    return Kernel(scan_rows)


@functools.cache
def make_refine_kernel(handler: Function) -> Kernel:
    """Return the kernel that passes the entries of a `TopK` to the handler."""

    def refine_row(position: int, candidates: TopK, state: Any) -> None:
        for column in range(candidates.k):
            index = candidates.indices[position, column]
            if index != INVALID_INDEX:
                handler(state, position, index)

    return Kernel(refine_row)


@item_kernel
def write_result(position: int, rows: Array, topk: TopK, distances: Array, indices: Array) -> None:
    """Copy a query's neighbors to the result. If that has k - 1 columns, omit the query itself."""
    row, k = rows[position], indices.shape[1]
    skipped = 0
    for column in range(k):
        if k < topk.k and topk.indices[position, column] == row:
            skipped = 1
        distances[row, column] = topk.values[position, column + skipped]
        indices[row, column] = topk.indices[position, column + skipped]


@item_kernel
def merge_sorted(position: int, rows: Array, values: Array, indices: Array, topk: TopK) -> None:
    """Merge a sorted list of new neighbors into the `TopK` row `rows[position]`."""
    for column in range(values.shape[1]):
        value, index = values[position, column], indices[position, column]
        if index == INVALID_INDEX or insert_sorted(topk, rows[position], value, index) < value:
            break
