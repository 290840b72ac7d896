"""Metrics defined by a step per coordinate, and the exact distance functions built from them."""

import functools
from typing import Any, NamedTuple

import numpy as np

from gpuclust_kernels.runtime.kernel import Kernel
from gpuclust_kernels.runtime.primitives import (
    LANES,
    Array,
    Function,
    Lanes,
    Scalar,
    broadcast,
    find_lsb,
    fma,
    load,
    maximum,
    minimum,
    pack_mask,
    power,
    reduce_max,
    reduce_sum,
    select,
    sqrt,
    to_float64,
)

#: The `norm` of a metric that has no lower bound in any norm, and therefore no prefilter.
NO_PREFILTER = 0
_ZERO = np.float32(0)


class DenseRows(NamedTuple):
    """Dense rows. `means` and `squared_norms` (after centering) are set for angular metrics."""

    values: Array
    means: Array
    squared_norms: Array


class SparseRows(NamedTuple):
    """Rows of a CSR matrix with sorted, unique column indices."""

    values: Array
    means: Array
    squared_norms: Array
    columns: Array
    offsets: Array
    n_features: int


class Pairs(NamedTuple):
    """The inputs of the distance from query `rows[position]` to any stored row."""

    queries: Any
    stored: Any
    rows: Array
    p: Scalar


def add_square(total: Lanes, x: Lanes, y: Lanes, _p: Scalar) -> Lanes:
    difference = x - y
    return fma(difference, difference, total)


def add_absolute(total: Lanes, x: Lanes, y: Lanes, _p: Scalar) -> Lanes:
    return total + abs(x - y)


def keep_max_absolute(total: Lanes, x: Lanes, y: Lanes, _p: Scalar) -> Lanes:
    return maximum(total, abs(x - y))


def add_power(total: Lanes, x: Lanes, y: Lanes, p: Scalar) -> Lanes:
    return total + power(abs(x - y), p)


def subtract_product(total: Lanes, x: Lanes, y: Lanes, _p: Scalar) -> Lanes:
    # In the tile `x` is a scalar, whose negation would cost a register and two instructions.
    return fma(x, -y, total)


def keep_total(total: Lanes, _xx: Lanes, _yy: Lanes, _p: Scalar) -> Lanes:
    return total


def _finish_sqrt(total: Lanes, _xx: Lanes, _yy: Lanes, _p: Scalar) -> Lanes:
    return sqrt(maximum(total, _ZERO))


def _finish_pth_root(total: Lanes, _xx: Lanes, _yy: Lanes, p: Scalar) -> Lanes:
    return power(maximum(total, 0.0), 1.0 / p)


# A GPU may contract one sum into fused multiply-adds and not another.
_SUM_ROUNDING = 1e-14


def _finish_cosine(total: Lanes, xx: Lanes, yy: Lanes, _p: Scalar) -> Lanes:
    # Equal rows, including two zero rows, have distance 0. A zero and a nonzero row have 1.
    distance = select(xx + yy > 0.0, 1.0 + total / maximum(sqrt(xx) * sqrt(yy), 1e-308), 0.0)
    is_equal = (xx == yy) & (distance < _SUM_ROUNDING)
    return select(is_equal, 0.0, minimum(maximum(distance, 0.0), 2.0))


def _keep_length(distance: Scalar) -> Scalar:
    return distance


def _to_sqrt_length(distance: Scalar) -> Scalar:
    return sqrt(distance)


def _to_chord_length(distance: Scalar) -> Scalar:
    return sqrt(2.0 * distance + 1e-12)


class Metric(NamedTuple):
    """`step(total, x, y, p)` accumulates the coordinates; `finish(total, xx, yy, p)` follows.

    `finish` must be nondecreasing in `total`. Rows within `distance` of each other are within
    `length(distance)` in the prefilter's `norm` (1, 2 or inf), between unit vectors if `angular`.
    The step of a `full_row` metric takes entire rows instead: see `full_row_metrics`.
    """

    step: Function
    finish: Function
    norm: float = 2
    length: Function = _keep_length
    fold: Function = reduce_sum
    angular: bool = False
    centered: bool = False
    full_row: bool = False
    symmetric: bool = True

    @property
    def additive(self) -> bool:
        return self.fold is reduce_sum


EUCLIDEAN = Metric(add_square, _finish_sqrt)
SQUARED_EUCLIDEAN = Metric(add_square, keep_total, length=_to_sqrt_length)
MANHATTAN = Metric(add_absolute, keep_total, norm=1)
CHEBYSHEV = Metric(keep_max_absolute, keep_total, norm=np.inf, fold=reduce_max)
MINKOWSKI_BELOW_2 = Metric(add_power, _finish_pth_root)
MINKOWSKI_ABOVE_2 = Metric(add_power, _finish_pth_root, norm=np.inf)
COSINE = Metric(subtract_product, _finish_cosine, length=_to_chord_length, angular=True)
CORRELATION = COSINE._replace(centered=True)


def _make_dense_total(metric: Metric) -> Function:
    step, fold, centered = metric.step, metric.fold, metric.centered

    def sum_dense(a: DenseRows, i: int, b: DenseRows, j: int, p: Scalar) -> Scalar:
        n_features = a.values.shape[1]
        mean_a = a.means[i] if centered else 0.0
        mean_b = b.means[j] if centered else 0.0
        totals = broadcast(0.0)
        column = 0
        while column + LANES <= n_features:
            x = to_float64(load(a.values, i * n_features + column)) - mean_a
            y = to_float64(load(b.values, j * n_features + column)) - mean_b
            totals = step(totals, x, y, p)
            column += LANES
        total = fold(totals)
        while column < n_features:
            total = step(total, a.values[i, column] - mean_a, b.values[j, column] - mean_b, p)
            column += 1
        return total

    return sum_dense


def _sum_sparse_product(a: SparseRows, i: int, b: SparseRows, j: int, p: Scalar) -> Scalar:
    """Sum over the shared columns, matching each of a's against a SIMD register of b's."""
    s, t, s_end, t_end = a.offsets[i], b.offsets[j], a.offsets[i + 1], b.offsets[j + 1]
    total = 0.0
    while t < t_end and s < s_end:
        if t + LANES <= b.columns.shape[0]:
            n_valid, window = minimum(t_end - t, LANES), load(b.columns, t)
        else:
            n_valid, window = 1, broadcast(b.columns[t])
        while s < s_end and a.columns[s] <= b.columns[t + n_valid - 1]:
            matches = pack_mask(window == a.columns[s]) & ((1 << n_valid) - 1)
            entry = t + find_lsb(matches | 1 << n_valid - 1)
            y = b.values[entry] * minimum(to_float64(matches), 1.0)
            total = subtract_product(total, to_float64(a.values[s]), y, p)
            s += 1
        t += n_valid
    return total


def _make_sparse_total(metric: Metric) -> Function:
    step, centered = metric.step, metric.centered
    if step is subtract_product and not centered:
        return _sum_sparse_product

    def sum_sparse(a: SparseRows, i: int, b: SparseRows, j: int, p: Scalar) -> Scalar:
        mean_a = a.means[i] if centered else 0.0
        mean_b = b.means[j] if centered else 0.0
        s, t, s_end, t_end = a.offsets[i], b.offsets[j], a.offsets[i + 1], b.offsets[j + 1]
        total = 0.0
        both_zero = a.n_features
        while s < s_end and t < t_end:
            # Branch-free merge: which row advances next is unpredictable.
            diff = np.int64(a.columns[s]) - b.columns[t]
            sign = minimum(maximum(to_float64(diff), -1.0), 1.0)
            x = to_float64(a.values[s]) * minimum(1.0 - sign, 1.0)
            y = to_float64(b.values[t]) * minimum(1.0 + sign, 1.0)
            total = step(total, x - mean_a, y - mean_b, p)
            s, t, both_zero = s - (diff - 1 >> 63), t + 1 + (diff >> 63), both_zero - 1
        for entry in range(s, s_end):
            total = step(total, to_float64(a.values[entry]) - mean_a, 0.0 - mean_b, p)
        for entry in range(t, t_end):
            total = step(total, 0.0 - mean_a, to_float64(b.values[entry]) - mean_b, p)
        both_zero -= s_end - s + t_end - t
        return step(total, mean_a * both_zero, mean_b, p) if centered else total

    return sum_sparse


def make_total_function(metric: Metric, sparse: bool) -> Function:
    """Return the function that accumulates the metric's step over two rows."""
    return _make_sparse_total(metric) if sparse else _make_dense_total(metric)


@functools.cache
def make_distance_function(metric: Metric, sparse: bool) -> Function:
    """Return the function that computes a distance in float64, from the original values."""
    compute_total = make_total_function(metric, sparse)
    finish, angular = metric.finish, metric.angular

    def compute_distance(pairs: Pairs, position: int, index: int) -> Scalar:
        row = pairs.rows[position]
        total = compute_total(pairs.queries, row, pairs.stored, index, pairs.p)
        xx = pairs.queries.squared_norms[row] if angular else 0.0
        yy = pairs.stored.squared_norms[index] if angular else 0.0
        return finish(total, xx, yy, pairs.p)

    return compute_distance


def read_distance(pairs: Pairs, position: int, index: int) -> Scalar:
    """Read a distance from a precomputed matrix."""
    return to_float64(pairs.queries.values[pairs.rows[position], index])


def read_block_distance(pairs: Pairs, position: int, index: int) -> Scalar:
    """Read a distance from a block with one row per position. NaN becomes infinity."""
    value = pairs.queries.values[position, index]
    return value if value == value else np.inf


@functools.cache
def make_squared_norm_kernel(metric: Metric, sparse: bool) -> Kernel:
    """Return the kernel that fills `squared_norms`, bit-equal to the product of equal rows."""
    compute_total = make_total_function(metric, sparse)

    def compute_squared_norm(row: int, rows: Any) -> None:
        rows.squared_norms[row] = -compute_total(rows, row, rows, row, 0.0)

    return Kernel(compute_squared_norm)


@functools.cache
def make_row_mean_kernel(sparse: bool) -> Kernel:
    """Return the kernel that fills `means`. A constant row's mean is exactly its value."""

    def average_dense(row: int, rows: DenseRows) -> None:
        first, total = to_float64(rows.values[row, 0]), 0.0
        for column in range(rows.values.shape[1]):
            total += rows.values[row, column] - first
        rows.means[row] = first + total / rows.values.shape[1]

    def average_sparse(row: int, rows: SparseRows) -> None:
        start, stop = rows.offsets[row], rows.offsets[row + 1]
        first = to_float64(rows.values[start]) if stop - start == rows.n_features else 0.0
        total = 0.0
        for entry in range(start, stop):
            total += rows.values[entry] - first
        rows.means[row] = first + total / rows.n_features

    return Kernel(average_sparse if sparse else average_dense)
