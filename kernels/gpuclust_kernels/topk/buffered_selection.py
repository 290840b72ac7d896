"""Top-k selection for large k: entries are appended to a buffer, which is partitioned when full.

The amortized cost of an entry is independent of k, whereas a sorted insertion moves up to k others.
"""

from typing import NamedTuple

import numpy as np

from gpuclust_kernels.runtime.kernel import item_kernel
from gpuclust_kernels.runtime.primitives import (
    LANES,
    Array,
    Scalar,
    broadcast,
    load,
    maximum,
    minimum,
    reduce_sum,
    select,
)
from gpuclust_kernels.topk.sorted_lists import INVALID_INDEX, precedes

_ZERO, _ONE, _INFINITY = np.float32(0), np.float32(1), np.float32(np.inf)
# Fibonacci hashing (2**32 over the golden ratio) samples pivots evenly for any input order.
_GOLDEN = 2654435769
#: Runs of this length are sorted by rank counting. Half of a buffer row is a multiple of it.
RUN = 64


class TopKBuffer(NamedTuple):
    """Each row holds `counts` entries. Only entries that precede `(bounds, bound_ids)` enter."""

    values: Array
    indices: Array
    k: int
    counts: Array
    bounds: Array
    bound_ids: Array


def _count_before(buffer: TopKBuffer, start: int, stop: int, value: Scalar, index: Scalar) -> int:
    counts = broadcast(np.float32(0))
    while start < stop:
        before = precedes(load(buffer.values, start), load(buffer.indices, start), value, index)
        counts = select(before, counts + np.float32(1), counts)
        start += LANES
    return int(reduce_sum(counts))


def _partition_buffer(buffer: TopKBuffer, row: int, n_extra: int) -> None:
    """Keep the best `k` to `k + n_extra` of at least `k` entries, padded to a full register."""
    values, indices, size = buffer.values, buffer.indices, buffer.counts[row]
    start, fraction, n_best = row * values.shape[1], 0, 0
    low, low_id, high, high_id = -_INFINITY, -1, _INFINITY, INVALID_INDEX
    value, index = values[row, 0], indices[row, 0]
    while n_best < buffer.k or n_best > buffer.k + n_extra:
        fraction = (fraction + _GOLDEN) & 0xFFFFFFFF
        value, index = values[row, fraction * size >> 32], indices[row, fraction * size >> 32]
        if precedes(low, low_id, value, index) & precedes(value, index, high, high_id):
            n_best = _count_before(buffer, start, start + size, value, index) + 1
            if n_best < buffer.k:
                low, low_id = value, index
            else:
                high, high_id = value, index
    n_best = 0
    for slot in range(size):
        entry, entry_id = values[row, slot], indices[row, slot]
        values[row, n_best], indices[row, n_best] = entry, entry_id
        n_best += 0 if precedes(value, index, entry, entry_id) else 1
    buffer.counts[row], buffer.bounds[row], buffer.bound_ids[row] = n_best, value, index


def append_entry(buffer: TopKBuffer, row: int, value: Scalar, index: Scalar) -> Scalar:
    """Append an entry whose index is new, and return an upper bound on the k-th value."""
    size = buffer.counts[row]
    buffer.values[row, size], buffer.indices[row, size] = value, index
    size += 1 if precedes(value, index, buffer.bounds[row], buffer.bound_ids[row]) else 0
    buffer.counts[row] = size
    if size == buffer.values.shape[1]:
        _partition_buffer(buffer, row, buffer.k >> 3)
    return buffer.bounds[row]


def _clear_slots(buffer: TopKBuffer, row: int, start: int, stop: int) -> None:
    for slot in range(start, stop):
        buffer.values[row, slot], buffer.indices[row, slot] = _INFINITY, INVALID_INDEX


def trim_buffer(buffer: TopKBuffer, row: int) -> Scalar:
    """Reduce a buffer row to its best `k` entries, and return an upper bound on the k-th value."""
    size = buffer.counts[row]
    if size > buffer.k or (size == buffer.k and buffer.bound_ids[row] == INVALID_INDEX):
        _clear_slots(buffer, row, size, (size + LANES - 1) // LANES * LANES)
        _partition_buffer(buffer, row, 0)
    return buffer.bounds[row]


def _merge_runs(buffer: TopKBuffer, row: int, left: int, middle: int, stop: int, out: int) -> None:
    values, indices, right = buffer.values, buffer.indices, middle
    while left < middle and right < stop:
        is_right_first = precedes(
            values[row, right], indices[row, right], values[row, left], indices[row, left]
        )
        step = 1 if is_right_first else 0
        taken = left + step * (right - left)
        values[row, out], indices[row, out] = values[row, taken], indices[row, taken]
        left, right, out = left + 1 - step, right + step, out + 1
    rest = left if left < middle else right
    for slot in range(middle - left + stop - right):
        values[row, out + slot] = values[row, rest + slot]
        indices[row, out + slot] = indices[row, rest + slot]


def _insert_by_rank(buffer: TopKBuffer, row: int, slot: int, half: int) -> None:
    """Copy an entry to its sorted position within its run, in the cleared half from `half`."""
    values, indices, first = buffer.values, buffer.indices, slot & -RUN
    value, index, start = values[row, slot], indices[row, slot], row * values.shape[1] + first
    # Counting in the values' own type, and without the indices, needs no mask conversions.
    zeros = broadcast(minimum(abs(value), _ZERO))
    ranks = zeros
    for offset in range(0, RUN, LANES):
        ranks += select(load(values, start + offset) < value, zeros + _ONE, zeros)
    out = half + first + int(reduce_sum(ranks))
    # Equal values have the same rank, and are insertion-sorted by index.
    while indices[row, out] != INVALID_INDEX:
        other = indices[row, out]
        indices[row, out], index, out = minimum(index, other), maximum(index, other), out + 1
    values[row, out], indices[row, out] = value, index


@item_kernel
def sort_buffer(row: int, buffer: TopKBuffer) -> None:
    """Merge-sort a buffer row into a `TopK` row, alternating between its two halves."""
    trim_buffer(buffer, row)
    size, half = buffer.counts[row], buffer.values.shape[1] >> 1
    _clear_slots(buffer, row, size, half + size)
    for slot in range(size):
        _insert_by_rank(buffer, row, slot, half)
    source, run = half, RUN
    while run < size or source > 0:
        first = 0
        while first < size:
            middle, stop = minimum(first + run, size), minimum(first + 2 * run, size)
            target = half - source + first
            _merge_runs(buffer, row, source + first, source + middle, source + stop, target)
            first = stop
        source, run = half - source, 2 * run
