"""Each cluster's nearest other cluster, among centroids or in a matrix of distances.

Ties go to the lowest `query ^ other`. That order is symmetric, so many equidistant clusters pair
off in one round, whereas breaking ties by index would make them all choose the same cluster.
"""

import functools
import math
from typing import NamedTuple

import numpy as np

from gpuclust_kernels.distances.metrics import EUCLIDEAN, Pairs, make_distance_function
from gpuclust_kernels.distances.prefilter import Encoded, Score
from gpuclust_kernels.runtime.kernel import Kernel, item_kernel
from gpuclust_kernels.runtime.primitives import (
    LANES,
    Array,
    Function,
    Lanes,
    Scalar,
    find_lsb,
    fma,
    load,
    minimum,
    pack_mask,
    read_lane,
    select,
    sqrt,
    store,
)

compute_euclidean = make_distance_function(EUCLIDEAN, False)
_COLUMNS_PER_LINE, _COLUMNS_PER_JUMP = 8, 64


class NearestState(NamedTuple):
    """State of a search among `clusters`, with one height and nearest cluster per query."""

    pairs: Pairs
    clusters: Array
    sizes: Array
    heights: Array
    nearest: Array


class History(NamedTuple):
    """Merge `m` put cluster `sources[m]` into `targets[m]`, as the fraction `ratios[m]` of it.

    The columns in row `r` of the matrix reflect only the first `n_applied[r]` merges. The diagonal
    and the columns of absorbed clusters hold NaN.
    """

    targets: Array
    sources: Array
    ratios: Array
    n_applied: Array


def get_ward_factor(size: Scalar, other_size: Scalar) -> Scalar:
    """Return the ratio of Ward's height to the distance between two centroids."""
    return sqrt(2.0 * (size * other_size) / (size + other_size))


@functools.cache
def make_ward_score(score: Score) -> Score:
    """Weight a squared distance by Ward's factor. A row's `unit` is `1 / (2 * size)`."""
    finish = score.finish

    def apply_weight(total: Lanes, queries: Encoded, row: int, bias: Lanes, unit: Lanes) -> Lanes:
        return finish(total, queries, row, bias, unit) / (unit + queries.unit[row])

    return score._replace(finish=apply_weight)


def add_ward_candidate(state: NearestState, position: int, index: int) -> Scalar:
    """The candidate handler that keeps the cluster at the lowest Ward height."""
    query, other = state.pairs.rows[position], state.clusters[index]
    best = state.heights[position]
    if other != query:
        factor = get_ward_factor(state.sizes[query], state.sizes[other])
        height = compute_euclidean(state.pairs, position, other) * factor
        if height < best or (height == best and query ^ other < query ^ state.nearest[position]):
            best = height
            state.heights[position], state.nearest[position] = height, other
    return best


def combine_mean(target: Lanes, source: Lanes, ratio: Scalar) -> Lanes:
    # In this form equal distances stay exactly equal.
    return fma(source - target, ratio, target)


def combine_max(target: Lanes, source: Lanes, _ratio: Scalar) -> Lanes:
    return select(target > source, target, source)


def combine_min(target: Lanes, source: Lanes, _ratio: Scalar) -> Lanes:
    return select(target < source, target, source)


@functools.cache
def make_replay_kernel(combine: Function) -> Kernel:
    """Return the kernel that updates the columns of `rows` to the first `n_merges` merges."""

    def update_row(item: int, rows: Array, n_merges: int, history: History, matrix: Array) -> None:
        row, n_rows = rows[item], matrix.shape[1]
        if LANES > 1 and (n_merges - history.n_applied[row]) * _COLUMNS_PER_JUMP > n_rows:
            # A sequential read prefetches the row much faster than random access would load it.
            # The sum is stored on the diagonal only so that the compiler keeps the reads.
            total = 0.0
            for column in range(0, n_rows, _COLUMNS_PER_LINE):
                total += matrix[row, column]
            matrix[row, row] = total
        for merge in range(history.n_applied[row], n_merges):
            i, j = history.targets[merge], history.sources[merge]
            matrix[row, i] = combine(matrix[row, i], matrix[row, j], history.ratios[merge])
            matrix[row, j] = np.nan
        matrix[row, row] = np.nan
        history.n_applied[row] = n_merges

    return Kernel(update_row)


@functools.cache
def make_combine_kernel(combine: Function) -> Kernel:
    """Return the kernel that computes the rows of the merges from `first` on, in `parts` each."""

    def combine_part(item: int, parts: int, first: int, history: History, matrix: Array) -> None:
        merge, column, n_rows = first + item // parts, item % parts * LANES, matrix.shape[1]
        i, j, ratio = history.targets[merge], history.sources[merge], history.ratios[merge]
        while column + LANES <= n_rows:
            current, added = load(matrix, i * n_rows + column), load(matrix, j * n_rows + column)
            store(matrix, i * n_rows + column, combine(current, added, ratio))
            column += parts * LANES
        while column < n_rows:
            matrix[i, column] = combine(matrix[i, column], matrix[j, column], ratio)
            column += 1

    return Kernel(combine_part)


@item_kernel
def scan_rows(item: int, rows: Array, matrix: Array, minima: Array, keys: Array) -> None:
    """Find the minimum in one of a row's interleaved parts, and its `row ^ column`."""
    parts, n_rows = minima.shape[1], matrix.shape[1]
    position, part = item // parts, item % parts
    row, column, low, key = rows[position], part * LANES, math.inf, n_rows * 2
    while column + LANES <= n_rows:
        values = load(matrix, row * n_rows + column)
        hits = pack_mask(values <= low)
        while hits:
            index = find_lsb(hits)
            hits &= hits - 1
            low, key = _update_min(low, key, read_lane(values, index), row ^ (column + index))
        column += parts * LANES
    while column < n_rows:
        low, key = _update_min(low, key, matrix[row, column], row ^ column)
        column += 1
    minima[position, part], keys[position, part] = low, key


def _update_min(low: Scalar, key: int, value: Scalar, other_key: int) -> tuple[Scalar, int]:
    tied = minimum(key, other_key) if value == low else key
    return (value if value < low else low), (other_key if value < low else tied)
