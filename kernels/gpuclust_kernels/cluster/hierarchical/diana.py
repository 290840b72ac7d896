"""DIANA's split, on the host: a splinter group grows from a cluster's most distant member."""

import math
from typing import NamedTuple

from gpuclust_kernels.runtime.kernel import item_kernel
from gpuclust_kernels.runtime.primitives import Array, Scalar

# A sum that subtraction has reduced to this fraction of its exact value is recomputed.
_MIN_SUM_RATIO = 1e-3


class SplitState(NamedTuple):
    """Clusters are ranges of `order`. The other arrays are indexed by row.

    `sums` is a row's total distance within its cluster, `exact_sums` its value when last
    recomputed, and `bounds` an upper bound on the largest of those distances. Updating them from
    split to split keeps the work quadratic, even if every split removes only one row.
    """

    order: Array
    sums: Array
    exact_sums: Array
    bounds: Array
    to_splinter: Array


def _recompute_row(matrix: Array, rows: SplitState, row: int, start: int, stop: int) -> Scalar:
    total, bound = 0.0, -math.inf
    for index in range(start, stop):
        other = rows.order[index]
        if other != row:
            total += matrix[row, other]
            bound = matrix[row, other] if matrix[row, other] > bound else bound
    rows.sums[row], rows.exact_sums[row], rows.bounds[row] = total, total, bound
    return bound


def _find_most_distant(rows: SplitState, start: int, stop: int) -> int:
    best = start
    for index in range(start, stop):
        if rows.sums[rows.order[index]] > rows.sums[rows.order[best]]:
            best = index
    return best


def _compute_diameter(matrix: Array, rows: SplitState, start: int, stop: int) -> Scalar:
    row = rows.order[_find_most_distant(rows, start, stop)]
    diameter = _recompute_row(matrix, rows, row, start, stop)
    for index in range(start, stop):
        row = rows.order[index]
        if rows.bounds[row] > diameter or rows.sums[row] < _MIN_SUM_RATIO * rows.exact_sums[row]:
            bound = _recompute_row(matrix, rows, row, start, stop)
            diameter = bound if bound > diameter else diameter
    return diameter


@item_kernel
def split_clusters(
    item: int, matrix: Array, rows: SplitState, spans: Array, middles: Array, diameters: Array
) -> None:
    """Split the range `spans[item]`, so that the splinter group starts at `middles[item]`."""
    start, stop = spans[item, 0], spans[item, 1]
    diameters[item] = _compute_diameter(matrix, rows, start, stop)
    for index in range(start, stop):
        rows.to_splinter[rows.order[index]] = 0.0
    move_index, middle = _find_most_distant(rows, start, stop), stop
    while move_index >= 0:
        moved, middle = rows.order[move_index], middle - 1
        for index in range(move_index, middle):
            rows.order[index] = rows.order[index + 1]
        rows.order[middle] = moved
        for index in range(middle + 1, stop):
            rows.to_splinter[rows.order[index]] += matrix[moved, rows.order[index]]
        # The difference of two mean distances, times both counts, so that integers stay exact.
        move_index, best, n_remaining, n_moved = -1, 0.0, middle - start - 1, stop - middle
        for index in range(start, middle):
            row = rows.order[index]
            rows.to_splinter[row] += matrix[moved, row]
            gain = (rows.sums[row] - rows.to_splinter[row]) * n_moved - rows.to_splinter[
                row
            ] * n_remaining
            if gain > best and n_remaining:
                move_index, best = index, gain
    for index in range(start, middle):
        rows.sums[rows.order[index]] -= rows.to_splinter[rows.order[index]]
    for index in range(middle, stop):
        rows.sums[rows.order[index]] = rows.to_splinter[rows.order[index]]
    middles[item] = middle
