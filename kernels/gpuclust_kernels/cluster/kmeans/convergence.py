"""Decides on the device when Lloyd's iteration stops, so that the host need not wait for it."""

from typing import NamedTuple

from gpuclust_kernels.runtime.kernel import Kernel
from gpuclust_kernels.runtime.primitives import (
    Array,
    Scalar,
    atomic_add,
    get_item_thread,
    get_item_thread_count,
    minimum,
    sum_item_threads,
    to_float64,
    to_int64,
)

#: The tolerance in the fixed-point unit of `History.shifts`, whose sums do not depend on order.
FIXED_TOLERANCE = 2**36
#: The columns of a center in one item.
ITEM_COLUMNS = 2048


class History(NamedTuple):
    """For each step: the sum of the centers' squared shifts, and the number of empty clusters."""

    shifts: Array
    empty_counts: Array


def has_stopped(history: History, step: int) -> bool:
    """Return whether `step`, or an earlier one, converged or had an empty cluster."""
    return (history.shifts[step] <= FIXED_TOLERANCE) | (history.empty_counts[step] > 0)  # type: ignore[no-any-return]


def commit_center(
    item: int,
    step: int,
    tolerance: Scalar,
    moved: Array,
    sizes: Array,
    centers: Array,
    previous: Array,
    history: History,
) -> None:
    if step > 0 and has_stopped(history, step - 1):
        return
    parts = (centers.shape[1] + ITEM_COLUMNS - 1) // ITEM_COLUMNS
    cluster, first = item // parts, item % parts * ITEM_COLUMNS
    column, end, shift = first + get_item_thread(), first + ITEM_COLUMNS, 0.0
    while column < minimum(end, centers.shape[1]):
        old, new = centers[cluster, column], moved[cluster, column]
        previous[cluster, column], centers[cluster, column] = old, new
        shift += to_float64(new - old) * to_float64(new - old)
        column += get_item_thread_count()
    shift = sum_item_threads(shift)
    if get_item_thread() == 0:
        if shift > 0.0:
            ratio = shift / tolerance if shift <= tolerance else 2.0
            atomic_add(history.shifts, step, to_int64(ratio * FIXED_TOLERANCE))
        if first == 0 and sizes[cluster] == 0:
            atomic_add(history.empty_counts, step, to_int64(1.0))


#: Unless the iteration has stopped: saves `centers` in `previous`, replaces them by `moved`, and
#: records the step. An item is `ITEM_COLUMNS` columns of a center.
commit_centers = Kernel(commit_center, by_warp=True)
