"""Finds equal rows with a hash table. Rows are variable-length runs of int32 words."""

import numpy as np

from gpuclust_kernels.common.counter_rng import draw_below
from gpuclust_kernels.runtime.kernel import item_kernel
from gpuclust_kernels.runtime.primitives import (
    Array,
    Scalar,
    atomic_min,
    compare_and_swap,
    to_int32,
)

EMPTY_SLOT = np.int32(-1)


def _is_equal_row(offsets: Array, words: Array, row: int, other: int) -> bool:
    index, stop, shift = offsets[row], offsets[row + 1], offsets[other] - offsets[row]
    if offsets[other + 1] - shift != stop:
        return False
    while index < stop and words[index] == words[index + shift]:
        index += 1
    return bool(index == stop)


@item_kernel
def insert_rows(
    row: int, offsets: Array, words: Array, buckets: Array, lowest: Array, slots: Array
) -> None:
    """Assign equal rows one slot of `buckets`, which must not fill up, and track the lowest row."""
    digest: Scalar = np.int64(0)
    for index in range(offsets[row], offsets[row + 1]):
        digest = ((digest ^ (digest >> 15)) * 0x2C1B3C6D + words[index]) & 0xFFFFFFFF
    slot = draw_below(digest, 0, min(buckets.shape[0], 1 << 31))
    occupant = compare_and_swap(buckets, slot, EMPTY_SLOT, to_int32(row))
    while occupant != EMPTY_SLOT and not _is_equal_row(offsets, words, row, occupant):
        slot = slot + 1 if slot + 1 < buckets.shape[0] else 0
        occupant = compare_and_swap(buckets, slot, EMPTY_SLOT, to_int32(row))
    atomic_min(lowest, slot, to_int32(row))
    slots[row] = slot
