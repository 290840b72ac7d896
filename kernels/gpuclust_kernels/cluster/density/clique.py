"""Bitsets of rows, 32 to a word. A CLIQUE unit is the intersection of its intervals' bitsets."""

import numpy as np

from gpuclust_kernels.runtime.kernel import item_kernel
from gpuclust_kernels.runtime.primitives import (
    LANES,
    Array,
    broadcast,
    find_lsb,
    load,
    minimum,
    reduce_sum,
    to_float64,
    to_int32,
    to_int64,
)

WORD = 32
_PAIRS, _NIBBLES, _BYTES = np.int32(0x55555555), np.int32(0x33333333), np.int32(0x0F0F0F0F)
_1, _2, _4, _8, _16, _63 = (np.int32(value) for value in (1, 2, 4, 8, 16, 63))


@item_kernel
def mark_intervals(item: int, points: Array, edges: Array, bits: Array) -> None:
    """Set one word of each interval's bitset for a column. Values outside `edges` set no bit."""
    word, column, n_intervals = item // points.shape[1], item % points.shape[1], edges.shape[1] - 1
    for row in range(word * WORD, minimum((word + 1) * WORD, points.shape[0])):
        value, low, high = points[row, column], 0, n_intervals
        while high - low > 1:
            middle = (low + high) >> 1
            low, high = (middle, high) if edges[column, middle] <= value else (low, middle)
        if edges[column, 0] <= value and value <= edges[column, n_intervals]:
            bits[column * n_intervals + low, word] |= to_int32(1 << (row - word * WORD))


@item_kernel
def count_rows(unit: int, bits: Array, units: Array, counts: Array) -> None:
    """Count a unit's rows by a SIMD population count. Bitsets are padded to a multiple of LANES."""
    n_words, total = bits.shape[1], broadcast(np.int32(0))
    for word in range(0, n_words, LANES):
        mask = load(bits, units[unit, 0] * n_words + word)
        for axis in range(1, units.shape[1]):
            mask &= load(bits, units[unit, axis] * n_words + word)
        mask = (mask & _PAIRS) + ((mask >> _1) & _PAIRS)
        mask = (mask & _NIBBLES) + ((mask >> _2) & _NIBBLES)
        mask = (mask + (mask >> _4)) & _BYTES
        mask += mask >> _8
        total += (mask + (mask >> _16)) & _63
    counts[unit] = to_int64(reduce_sum(to_float64(total)))


@item_kernel
def label_rows(word: int, bits: Array, units: Array, label: int, labels: Array) -> None:
    """Label one word's rows that are in `units` and in the last bitset, and clear them there."""
    unlabeled, covered = bits.shape[0] - 1, 0
    for unit in range(units.shape[0]):
        mask = bits[unlabeled, word] & 0xFFFFFFFF
        for axis in range(units.shape[1]):
            mask &= bits[units[unit, axis], word]
        covered |= mask
    bits[unlabeled, word] &= to_int32(~covered)
    while covered:
        labels[word * WORD + find_lsb(covered)] = label
        covered &= covered - 1
