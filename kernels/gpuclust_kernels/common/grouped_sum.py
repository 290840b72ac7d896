"""Sums of rows by label, in a fixed order."""

from gpuclust_kernels.runtime.kernel import item_kernel
from gpuclust_kernels.runtime.primitives import LANES, Array, broadcast, load, store, to_float64


@item_kernel
def sum_groups(item: int, values: Array, order: Array, offsets: Array, sums: Array) -> None:
    """Sum `LANES` columns of the rows `order[offsets[g]:offsets[g + 1]]` into float64 `sums[g]`."""
    n_columns = values.shape[1]
    n_blocks = (n_columns + LANES - 1) // LANES
    group, column = item // n_blocks, item % n_blocks * LANES
    if column + LANES <= n_columns:
        totals = broadcast(0.0)
        for index in range(offsets[group], offsets[group + 1]):
            totals += to_float64(load(values, order[index] * n_columns + column))
        store(sums, group * n_columns + column, totals)
        return
    for last in range(column, n_columns):
        total = 0.0
        for index in range(offsets[group], offsets[group + 1]):
            total += values[order[index], last]
        sums[group, last] = total
