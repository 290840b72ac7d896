"""Cache-blocked transposition, which converts data frames to C order."""

from gpuclust_kernels.runtime.kernel import item_kernel
from gpuclust_kernels.runtime.primitives import Array, minimum

#: One item fills this many rows.
ROWS = 64


@item_kernel
def transpose_rows(item: int, columns: Array, out: Array) -> None:
    """Fill `ROWS` rows of `out` with those of `columns.T`."""
    n_columns, first = out.shape[1], item * ROWS
    stop, column = minimum(first + ROWS, out.shape[0]), 0
    while column + 4 <= n_columns:
        for row in range(first, stop):
            a, b = columns[column, row], columns[column + 1, row]
            c, d = columns[column + 2, row], columns[column + 3, row]
            out[row, column], out[row, column + 1] = a, b
            out[row, column + 2], out[row, column + 3] = c, d
        column += 4
    for rest in range(column, n_columns):
        for row in range(first, stop):
            out[row, rest] = columns[rest, row]
