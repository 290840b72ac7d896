"""Column statistics with missing values, and conditional normal distributions of missing values."""

import math
from typing import NamedTuple

from gpuclust_kernels.runtime.kernel import item_kernel
from gpuclust_kernels.runtime.primitives import (
    LANES,
    Array,
    Scalar,
    broadcast,
    fma,
    load,
    reduce_sum,
    sqrt,
)


@item_kernel
def mark_missing(_item: int, values: Array, missing: Array, infinite: Array) -> None:
    """Mark NaN and detect infinity in one serial pass over a flat array. For the CPU only."""
    has_infinity = False
    for index in range(values.shape[0]):
        missing[index] = values[index] != values[index]
        has_infinity |= abs(values[index]) == math.inf
    infinite[0] = has_infinity


def _get_by_rank(values: Array, start: int, negatives: int, zeros: int, rank: int) -> Scalar:
    if rank < negatives:
        return values[start + rank]
    return 0.0 if rank < negatives + zeros else values[start + rank - zeros]


@item_kernel
def summarize_segments(
    segment: int, values: Array, offsets: Array, zeros: Array, out: Array
) -> None:
    """Write the mean, median and mode of a segment and of `zeros[segment]` more zeros.

    NaN is skipped. The median and mode need the segment sorted, with NaN last.
    """
    start, n_zeros = offsets[segment], zeros[segment]
    n_values = negatives = run = 0
    total = previous = mode = 0.0
    longest = n_zeros
    for index in range(start, offsets[segment + 1]):
        value = values[index]
        if value == value:
            n_values, total = n_values + 1, total + value
            negatives += 1 if value < 0.0 else 0
            run = run + 1 if value == previous else 1
            previous, length = value, run + n_zeros if value == 0.0 else run
            if length > longest or (length == longest and value < mode):
                longest, mode = length, value
    n_values += n_zeros
    if n_values == 0:
        out[0, segment] = out[1, segment] = out[2, segment] = math.nan
        return
    low = _get_by_rank(values, start, negatives, n_zeros, (n_values - 1) // 2)
    high = _get_by_rank(values, start, negatives, n_zeros, n_values // 2)
    out[0, segment], out[1, segment], out[2, segment] = total / n_values, low / 2 + high / 2, mode


class MissingEntries(NamedTuple):
    """Row `r` is missing `columns[offsets[r]:offsets[r + 1]]`, in ascending order."""

    offsets: Array
    columns: Array


class CovarianceSums(NamedTuple):
    """Each worker's sums of conditional covariances and of the logs of their determinants."""

    covariances: Array
    log_determinants: Array


def _dot_rows(a: Array, i: int, b: Array, j: int) -> Scalar:
    n_features, totals, column = a.shape[1], broadcast(0.0), 0
    while column + LANES <= n_features:
        totals = fma(load(a, i * n_features + column), load(b, j * n_features + column), totals)
        column += LANES
    total = reduce_sum(totals)
    while column < n_features:
        total += a[i, column] * b[j, column]
        column += 1
    return total


def _factorize_block(
    precision: Array, columns: Array, start: int, size: int, scratch: Array, worker: int
) -> None:
    """Write the missing block's Cholesky factor to `scratch[worker]`, with inverted diagonal."""
    for i in range(size):
        for j in range(i + 1):
            total = precision[columns[start + i], columns[start + j]]
            for k in range(j):
                total -= scratch[worker, i, k] * scratch[worker, j, k]
            scratch[worker, i, j] = total * scratch[worker, j, j] if j < i else 1.0 / sqrt(total)


def _add_inverse(
    columns: Array, start: int, size: int, scratch: Array, worker: int, out: CovarianceSums
) -> None:
    """Accumulate the lower triangle of a factorized block's inverse, overwriting the factor."""
    for i in range(size):
        out.log_determinants[worker] += 2.0 * math.log(scratch[worker, i, i])
        for j in range(i):
            total = 0.0
            for k in range(j, i):
                total -= scratch[worker, i, k] * scratch[worker, k, j]
            scratch[worker, i, j] = total * scratch[worker, i, i]
    for i in range(size):
        for j in range(i + 1):
            total = 0.0
            for k in range(i, size):
                total += scratch[worker, k, i] * scratch[worker, k, j]
            out.covariances[worker, columns[start + i], columns[start + j]] += total


@item_kernel
def impute_conditional(
    worker: int,
    missing: MissingEntries,
    information: Array,
    precision: Array,
    noise: Array,
    scratch: Array,
    rows: Array,
    out: CovarianceSums,
) -> None:
    """Impute a worker's range of rows with conditional means, plus scaled noise.

    `information` is `precision @ mean`. `noise` is empty, or one standard normal number per missing
    value. `out` may be empty. `scratch[worker]` has shape (m + 1, m) for at most m missing per row.
    """
    workers, last = scratch.shape[0], scratch.shape[1] - 1
    for row in range(worker * rows.shape[0] // workers, (worker + 1) * rows.shape[0] // workers):
        start = missing.offsets[row]
        size = missing.offsets[row + 1] - start
        for i in range(size):
            rows[row, missing.columns[start + i]] = 0.0
        _factorize_block(precision, missing.columns, start, size, scratch, worker)
        for i in range(size):
            column = missing.columns[start + i]
            total = information[column] - _dot_rows(precision, column, rows, row)
            for k in range(i):
                total -= scratch[worker, i, k] * scratch[worker, last, k]
            scratch[worker, last, i] = total * scratch[worker, i, i]
        for back in range(size):
            i = size - 1 - back
            total = scratch[worker, last, i] + (noise[start + i] if noise.shape[0] > 0 else 0.0)
            for k in range(i + 1, size):
                total -= scratch[worker, k, i] * scratch[worker, last, k]
            scratch[worker, last, i] = total * scratch[worker, i, i]
            rows[row, missing.columns[start + i]] = scratch[worker, last, i]
        if out.covariances.shape[0] > 0:
            _add_inverse(missing.columns, start, size, scratch, worker, out)
