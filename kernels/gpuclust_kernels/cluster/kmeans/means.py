"""Running weighted sums of each cluster's rows, and the centers that they give.

The rows are divided into splits, each with its own sums: those of cluster `c` in split `s` are in
row `s * k + c`. A cluster's rows are added in order of index, so no bit depends on timing.
"""

import functools
from typing import Any, NamedTuple

import numpy as np

from gpuclust_kernels.cluster.kmeans.center_update import Sums, add_compensated
from gpuclust_kernels.distances.metrics import DenseRows, SparseRows
from gpuclust_kernels.runtime.kernel import Kernel, item_kernel
from gpuclust_kernels.runtime.primitives import (
    LANES,
    Array,
    Lanes,
    Scalar,
    find_lsb,
    fma,
    get_item_thread,
    get_item_thread_count,
    load,
    make_lanes,
    minimum,
    pack_mask,
    store,
    sync_item_threads,
    to_float64,
)


class Accumulators(NamedTuple):
    """The sums of weighted rows, of weights, and the number of rows with a positive weight."""

    sums: Sums
    totals: Sums
    sizes: Array


def _add_weight(weight: Scalar, group: int, totals: Sums, sizes: Array) -> None:
    """Add a weight. A positive one increments the cluster's size, a negative one decrements it."""
    high, low = add_compensated(totals.high[group], totals.low[group], weight)
    totals.high[group], totals.low[group] = high, low
    sizes[group] += (1 if weight > 0.0 else 0) - (1 if weight < 0.0 else 0)


def _add_value(value: Scalar, group: int, column: int, sums: Sums) -> None:
    high, low = add_compensated(sums.high[group, column], sums.low[group, column], value)
    sums.high[group, column], sums.low[group, column] = high, low


def add_sparse_row(rows: SparseRows, row: int, weight: Scalar, group: int, sums: Sums) -> None:
    """Add a weighted row to the sums of `group`."""
    entry = rows.offsets[row] + get_item_thread()
    while entry < rows.offsets[row + 1]:
        _add_value(rows.values[entry] * weight, group, rows.columns[entry], sums)
        entry += get_item_thread_count()


def add_dense_row(rows: DenseRows, row: int, weight: Scalar, group: int, sums: Sums) -> None:
    """Add a weighted row to the sums of `group`."""
    n_features, column = rows.values.shape[1], 0
    while column + LANES <= n_features:
        offset = group * n_features + column
        values = to_float64(load(rows.values, row * n_features + column))
        high, low = load(sums.high, offset), load(sums.low, offset)
        high, low = add_compensated(high, low, values * weight)
        store(sums.high, offset, high)
        store(sums.low, offset, low)
        column += LANES
    column += get_item_thread()
    while column < n_features:
        _add_value(rows.values[row, column] * weight, group, column, sums)
        column += get_item_thread_count()


def _find_moves(labels: Array, previous: Array, start: int, first: Scalar, end: Scalar) -> int:
    """Return a bit for each of `LANES` rows that enters or leaves clusters `first` to `end`."""
    new, old = load(labels, start), load(previous, start)
    is_in_range = ((new >= first) & (new < end)) | ((old >= first) & (old < end))
    return pack_mask(is_in_range & ((new < old) | (new > old)))  # type: ignore[no-any-return]


@functools.cache
def make_row_mover(sparse: bool) -> Kernel:
    """Return the kernel that moves each row from cluster `previous` to cluster `labels`.

    An item is one of `range_count` ranges of clusters in one split. Labels outside 0 to k belong
    to no cluster.
    """
    add_row = add_sparse_row if sparse else add_dense_row

    def move_rows(
        item: int,
        k: int,
        range_count: int,
        rows: Any,
        weights: Array,
        labels: Array,
        previous: Array,
        out: Accumulators,
    ) -> None:
        split, index, split_count = item // range_count, item % range_count, len(out.sizes) // k
        first, end = index * k // range_count, (index + 1) * k // range_count
        start, stop = split * len(labels) // split_count, (split + 1) * len(labels) // split_count
        while start < stop:
            moves = (1 << minimum(stop - start, LANES)) - 1
            if start + LANES <= stop:
                moves = _find_moves(labels, previous, start, np.int32(first), np.int32(end))
            while moves:
                row = start + find_lsb(moves)
                moves &= moves - 1
                for side in range(2 if labels[row] != previous[row] else 0):
                    cluster = labels[row] if side else previous[row]
                    if first <= cluster < end:
                        weight, group = weights[row] if side else -weights[row], split * k + cluster
                        add_row(rows, row, weight, group, out.sums)
                        if get_item_thread() == 0:
                            _add_weight(weight, group, out.totals, out.sizes)
                        sync_item_threads()
            start += LANES

    return Kernel(move_rows, by_warp=True)


def _divide_sum(high: Lanes, low: Lanes, total: Scalar) -> Lanes:
    """Divide a compensated sum. The correction makes the mean of equal rows exactly that row."""
    quotient = (high + low) / total
    return quotient + (fma(-quotient, total, high) + low) / total


def write_mean(sums: Sums, cluster: int, column: int, total: Scalar, out: Array) -> None:
    """Write up to `LANES` coordinates of a mean, from `column` on."""
    n_features, means = out.shape[1], make_lanes(1, np.float64)
    if column + LANES <= n_features:
        offset = cluster * n_features + column
        high, low = load(sums.high, offset), load(sums.low, offset)
        for split in range(1, len(sums.high) // len(out)):
            other = offset + split * out.size
            high, low = add_compensated(high, low + load(sums.low, other), load(sums.high, other))
        store(means, 0, _divide_sum(high, low, total))
        for index in range(LANES):
            out[cluster, column + index] = means[index]
        return
    # Only the CPU has a remainder, and it has one split.
    for last in range(column, n_features):
        out[cluster, last] = _divide_sum(sums.high[cluster, last], sums.low[cluster, last], total)


@item_kernel
def divide_sums(item: int, state: Accumulators, centers: Array, sizes: Array, out: Array) -> None:
    """Write `LANES` coordinates of a mean, or of `centers` if the cluster is empty.

    `sizes` receives each cluster's size over all splits.
    """
    k, n_features = out.shape
    n_vectors = (n_features + LANES - 1) // LANES
    cluster, column, high, low, size = item // n_vectors, item % n_vectors * LANES, 0.0, 0.0, 0
    for split in range(len(state.sizes) // k):
        group = split * k + cluster
        high, low = add_compensated(high, low + state.totals.low[group], state.totals.high[group])
        size += state.sizes[group]
    if column == 0:
        sizes[cluster] = size
    if size > 0:
        write_mean(state.sums, cluster, column, high + low, out)
        return
    for index in range(column, minimum(column + LANES, n_features)):
        out[cluster, index] = centers[cluster, index]
