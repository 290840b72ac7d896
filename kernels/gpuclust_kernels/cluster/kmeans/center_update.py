"""The sum and median of each group of weighted rows."""

from typing import NamedTuple

import numpy as np

from gpuclust_kernels.runtime.kernel import item_kernel
from gpuclust_kernels.runtime.primitives import (
    LANES,
    Array,
    Lanes,
    broadcast,
    load,
    maximum,
    minimum,
    pack_mask,
    select,
    store,
    to_float64,
)


class Groups(NamedTuple):
    """Group `g` has the entries `offsets[g]:offsets[g + 1]` of `rows` and of `weights`."""

    rows: Array
    weights: Array
    offsets: Array


class Sums(NamedTuple):
    """Compensated sums. `low` holds the rounding error of `high`, so removals are exact."""

    high: Array
    low: Array


def add_compensated(high: Lanes, low: Lanes, value: Lanes) -> tuple[Lanes, Lanes]:
    """Add a value to a running sum, without rounding error."""
    total = high + value
    added = total - high
    return total, low + ((high - (total - added)) + (value - added))


@item_kernel
def add_dense(item: int, values: Array, groups: Groups, sums: Sums) -> None:
    """Add `LANES` columns of a group's weighted rows."""
    n_features = values.shape[1]
    n_vectors = (n_features + LANES - 1) // LANES
    group, column = item // n_vectors, item % n_vectors * LANES
    start, stop = groups.offsets[group], groups.offsets[group + 1]
    offset = group * n_features + column
    if column + LANES <= n_features:
        highs, lows = load(sums.high, offset), load(sums.low, offset)
        for index in range(start, stop):
            row = to_float64(load(values, groups.rows[index] * n_features + column))
            highs, lows = add_compensated(highs, lows, row * groups.weights[index])
        store(sums.high, offset, highs)
        store(sums.low, offset, lows)
        return
    for last in range(column, n_features):
        high, low = sums.high[group, last], sums.low[group, last]
        for index in range(start, stop):
            value = values[groups.rows[index], last] * groups.weights[index]
            high, low = add_compensated(high, low, value)
        sums.high[group, last], sums.low[group, last] = high, low


def _partition_at(values: Array, column: int, groups: Groups, group: int, pivots: Lanes) -> Lanes:
    """Return the weight up to each pivot, and the nearest values up to it and above it."""
    weights, below, above = broadcast(0.0), broadcast(-np.inf), broadcast(np.inf)
    for index in range(groups.offsets[group], groups.offsets[group + 1]):
        row = to_float64(load(values, groups.rows[index] * values.shape[1] + column))
        weights += select(row <= pivots, broadcast(groups.weights[index]), 0.0)
        below = maximum(below, select(row <= pivots, row, -np.inf))
        above = minimum(above, select(row <= pivots, np.inf, row))
    return weights, below, above


@item_kernel
def partition_splits(item: int, values: Array, splits: Groups, pivots: Array, out: Array) -> None:
    """Partition one column of a split at its group's pivot. GPU only: it assumes one lane."""
    split, column = item // values.shape[1], item % values.shape[1]
    pivot = pivots[split // out.shape[2], column]
    weight, below, above = _partition_at(values, column, splits, split, pivot)
    stride = out.shape[1] * out.shape[2] * out.shape[3]
    store(out, item, weight)
    store(out, stride + item, below)
    store(out, 2 * stride + item, above)


@item_kernel
def find_medians(item: int, values: Array, groups: Groups, changed: Array, out: Array) -> None:
    """Bisect for the medians of `LANES` columns of a changed group. Rows are padded to `LANES`.

    This takes more passes than a selection would, but has no branches and moves no data.
    """
    n_vectors = values.shape[1] // LANES
    group, column = item // n_vectors, item % n_vectors * LANES
    if changed[group] == 0 or groups.offsets[group] == groups.offsets[group + 1]:
        return
    total, high, _ = _partition_at(values, column, groups, group, broadcast(np.inf))
    low = _partition_at(values, column, groups, group, broadcast(-np.inf))[2]
    half = total * 0.5
    while pack_mask(low < high):
        middle = (low + high) * 0.5
        pivots = select(middle < high, middle, low)
        weights, below, above = _partition_at(values, column, groups, group, pivots)
        low, high = select(weights >= half, low, above), select(weights >= half, below, high)
    weights, _, above = _partition_at(values, column, groups, group, low)
    store(out, group * out.shape[1] + column, select(weights == half, (low + above) * 0.5, low))
