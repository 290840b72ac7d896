"""Top-k selection in sorted (value, index) lists, one per query. Ties go to the lower index."""

from typing import NamedTuple

from gpuclust_kernels.runtime.primitives import (
    LANES,
    Array,
    Lanes,
    Scalar,
    load,
    select,
    shift_in,
    store,
)

#: The index of an empty slot, whose value is infinite.
INVALID_INDEX = 2**31 - 1


class TopK(NamedTuple):
    """The first `k` slots of each row are valid. Rows are padded to a multiple of `LANES`."""

    values: Array
    indices: Array
    k: int


def precedes(value: Lanes, index: Lanes, other_value: Scalar, other_index: Scalar) -> Lanes:
    return (value < other_value) | ((value == other_value) & (index < other_index))


def insert_sorted(topk: TopK, row: int, value: Scalar, index: Scalar) -> Scalar:
    """Insert an entry if it is among the best k, and return the k-th value.

    Registers are shifted with selects, because the branches of a heap are unpredictable.
    """
    values, indices, k = topk
    column = (k - 1) // LANES * LANES
    while k > 4 * LANES and column > 0 and indices[row, column - 1] == INVALID_INDEX:
        column -= LANES
    while column >= 0:
        offset = row * values.shape[1] + column
        old_value, old_index = load(values, offset), load(indices, offset)
        left_value = values[row, column - 1] if column > 0 else value
        left_index = indices[row, column - 1] if column > 0 else index
        shifted_value = shift_in(left_value, old_value)
        shifted_index = shift_in(left_index, old_index)
        is_before = precedes(old_value, old_index, value, index)
        is_inserted = precedes(shifted_value, shifted_index, value, index)
        new_value = select(is_before, old_value, select(is_inserted, value, shifted_value))
        new_index = select(is_before, old_index, select(is_inserted, index, shifted_index))
        store(values, offset, new_value)
        store(indices, offset, new_index)
        if k > 4 * LANES and left_value < value:
            break
        column -= LANES
    return values[row, k - 1]
