"""Metrics that need full rows. Each computes the distances from one query to `LANES` stored rows.

The step is `step(x, i, ys, base, argument, scratch, offset)`. Column `c` of the interleaved stored
rows is `load(ys, base + c * SLICE)`, and scratch value `c` is at `offset + c * scratch.shape[2]`.
"""

import functools
from typing import Any, NamedTuple

import numpy as np

from gpuclust_kernels.distances.metrics import NO_PREFILTER, Metric, keep_total
from gpuclust_kernels.runtime.kernel import Kernel
from gpuclust_kernels.runtime.primitives import (
    LANES,
    SLICE,
    Array,
    Function,
    Lanes,
    Scalar,
    broadcast,
    fma,
    load,
    log,
    maximum,
    minimum,
    read_lane,
    reduce_max,
    select,
    sqrt,
    store,
    to_float64,
    to_int64,
)


class Warping(NamedTuple):
    """Rows hold `channels` values per time step, then NaN. `window` is the band's half-width."""

    window: Scalar
    channels: int


class PairRange(NamedTuple):
    """Worker `w` processes the pairs `range(first + w, stop, workers)`, in row-major order.

    If `upper` is set, only the upper triangle is computed.
    """

    first: int
    stop: int
    workers: int
    upper: int


def _compute_gower(
    x: Array, i: int, ys: Array, base: int, weights: Array, _s: Array, _t: int
) -> Lanes:
    # Category codes differ by at least 1. A negative weight marks an asymmetric binary column.
    total = weight_sum = broadcast(0.0)
    for column in range(x.shape[1]):
        value, weight = x[i, column], weights[column]
        if value == value:
            y = load(ys, base + column * SLICE)
            known = y > 0.0 if weight < 0.0 and value == 0.0 else y == y
            diff = minimum(abs(select(known, y, value) - value), 1.0)
            total = fma(diff, abs(weight), total)
            weight_sum = select(known, weight_sum + abs(weight), weight_sum)
    return total / weight_sum


def _compute_nan_euclidean(
    x: Array, row: int, ys: Array, base: int, _p: Scalar, _s: Array, _t: int
) -> Lanes:
    total = weight_sum = broadcast(0.0)
    for column in range(x.shape[1]):
        diff = load(ys, base + column * SLICE) - x[row, column]
        total = select(diff == diff, fma(diff, diff, total), total)
        weight_sum = select(diff == diff, weight_sum + 1.0, weight_sum)
    return sqrt(total * to_float64(x.shape[1]) / weight_sum)


def _compute_bray_curtis(
    x: Array, row: int, ys: Array, base: int, _p: Scalar, _s: Array, _t: int
) -> Lanes:
    total = size = broadcast(0.0)
    for column in range(x.shape[1]):
        y = load(ys, base + column * SLICE)
        total, size = total + abs(y - x[row, column]), size + abs(y + x[row, column])
    return select(total == 0.0, total, total / size)


def _compute_kl(x: Array, row: int, ys: Array, base: int, _p: Scalar, _s: Array, _t: int) -> Lanes:
    # Rows hold probabilities, then their logarithms.
    total, half = broadcast(0.0), x.shape[1] // 2
    for column in range(half):
        if x[row, column] > 0.0:
            log_ratio = x[row, half + column] - load(ys, base + (half + column) * SLICE)
            total = fma(log_ratio, x[row, column], total)
    return maximum(total, 0.0)


def _compute_symmetric_kl(
    x: Array, row: int, ys: Array, base: int, _p: Scalar, _s: Array, _t: int
) -> Lanes:
    total, half = broadcast(0.0), x.shape[1] // 2
    for column in range(half):
        diff = x[row, column] - load(ys, base + column * SLICE)
        log_ratio = x[row, half + column] - load(ys, base + (half + column) * SLICE)
        total = select(diff == 0.0, total, fma(log_ratio, diff, total))
    return maximum(total, 0.0) * 0.5


def _compute_jensen_shannon(
    x: Array, row: int, ys: Array, base: int, _p: Scalar, _s: Array, _t: int
) -> Lanes:
    total = broadcast(0.0)
    for column in range(x.shape[1]):
        p, q = broadcast(x[row, column]), load(ys, base + column * SLICE)
        # Summing in sorted order makes the result exactly symmetric.
        low, high, mean = minimum(p, q), maximum(p, q), (p + q) * 0.5
        total = select(low > 0.0, fma(low, log(low / mean), total), total)
        total = select(high > 0.0, fma(high, log(high / mean), total), total)
    return sqrt(maximum(total, 0.0) * 0.5)


def _compute_polynomial(
    x: Array, row: int, ys: Array, base: int, degree: Scalar, _s: Array, _t: int
) -> Lanes:
    xx = xy = yy = broadcast(0.0)
    for column in range(x.shape[1]):
        value, y = broadcast(x[row, column]), load(ys, base + column * SLICE)
        xx, xy, yy = fma(value, value, xx), fma(value, y, xy), fma(y, y, yy)
    kxx, kxy, kyy = xx, xy, yy
    for _ in range(1, to_int64(degree)):
        kxx, kxy, kyy = kxx * xx, kxy * xy, kyy * yy
    squares = maximum((kxx - kxy) + (kyy - kxy), 0.0)
    return select((xx == xy) & (yy == xy), 0.0, sqrt(squares))


def _compute_dtw(
    x: Array, row: int, ys: Array, base: int, warping: Warping, costs: Array, offset: int
) -> Lanes:
    # `costs` holds one row of the cumulative cost matrix; entry j + 1 belongs to time step j.
    channels, pitch, infinity = warping.channels, costs.shape[2], broadcast(np.inf)
    length, lengths = 0, broadcast(0.0)
    while length * channels < x.shape[1] and x[row, length * channels] == x[row, length * channels]:
        length += 1
    for time in range(ys.shape[1] // channels):
        y = load(ys, base + time * channels * SLICE)
        lengths = select(y == y, lengths + 1.0, lengths)
    longest = to_int64(reduce_max(lengths))
    for time in range(longest + 1):
        store(costs, offset + time * pitch, infinity)
    # The band widens by the difference in length, so that a warping path always exists.
    behind = maximum(to_float64(length) - lengths, 0.0) + warping.window
    ahead = maximum(lengths - to_float64(length), 0.0) + warping.window
    max_behind, max_ahead = to_int64(reduce_max(behind)), to_int64(reduce_max(ahead))
    for i in range(length):
        first, stop = maximum(i - max_behind, 0), minimum(i + max_ahead + 1, longest)
        diagonal = load(costs, offset + first * pitch) if i > 0 else broadcast(0.0)
        left, lag, value = infinity, broadcast(to_float64(first - i)), x[row, i * channels]
        for j in range(first, stop):
            diff = load(ys, base + j * channels * SLICE) - value
            cost = diff * diff
            channel = 1
            while channel < channels:
                y = load(ys, base + (j * channels + channel) * SLICE)
                diff = y - x[row, i * channels + channel]
                cost = fma(diff, diff, cost)
                channel += 1
            cost = select((lag <= ahead) & (lag >= -behind) & (cost == cost), cost, infinity)
            above = load(costs, offset + (j + 1) * pitch)
            left = minimum(minimum(above, diagonal), left) + cost
            store(costs, offset + (j + 1) * pitch, left)
            diagonal, lag = above, lag + 1.0
    total = infinity
    for time in range(1, longest + 1):
        total = select(lengths == to_float64(time), load(costs, offset + time * pitch), total)
    return sqrt(total)


def make_full_row_metric(step: Function, *, symmetric: bool = True) -> Metric:
    """Return the metric that `step` computes from full rows."""
    return Metric(step, keep_total, NO_PREFILTER, full_row=True, symmetric=symmetric)


GOWER = make_full_row_metric(_compute_gower)
NAN_EUCLIDEAN = make_full_row_metric(_compute_nan_euclidean)
BRAY_CURTIS = make_full_row_metric(_compute_bray_curtis)
KL = make_full_row_metric(_compute_kl, symmetric=False)
SYMMETRIC_KL = make_full_row_metric(_compute_symmetric_kl)
JENSEN_SHANNON = make_full_row_metric(_compute_jensen_shannon)
#: For rows that are converted so that the kernel is `(x . y) ** degree`.
POLYNOMIAL_KERNEL = make_full_row_metric(_compute_polynomial)
DTW = make_full_row_metric(_compute_dtw)


@functools.cache
def make_full_row_kernel(metric: Metric) -> Kernel:
    """Return the kernel that fills `out` with the distances from `x[rows]` to the stored rows.

    `ys[g, c, r]` is column `c` of stored row `g * SLICE + r`.
    """
    step = metric.step

    def compute_pairs(
        worker: int,
        span: PairRange,
        x: Array,
        rows: Array,
        ys: Array,
        argument: Any,
        scratch: Array,
        out: Array,
    ) -> None:
        n_slots, pitch = ys.shape[0] * SLICE, scratch.shape[2]
        offset = worker // pitch * scratch.shape[1] * pitch + worker % pitch
        pair = span.first + worker
        while pair < span.stop:
            position, slot = pair // n_slots, pair % n_slots
            row = rows[position]
            if slot < out.shape[1] and (span.upper == 0 or slot + LANES > row):
                base = slot // SLICE * ys.shape[1] * SLICE + slot % SLICE
                distances = step(x, row, ys, base, argument, scratch, offset)
                for index in range(minimum(LANES, out.shape[1] - slot)):
                    out[position, slot + index] = read_lane(distances, index)
            pair += span.workers

    return Kernel(compute_pairs, across_lanes=True)
