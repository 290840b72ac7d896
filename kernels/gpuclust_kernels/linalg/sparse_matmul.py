"""Products and rows of sparse matrices. Each sum is taken in the order of the entries."""

from gpuclust_kernels.runtime.kernel import item_kernel
from gpuclust_kernels.runtime.primitives import (
    LANES,
    Array,
    Scalar,
    broadcast,
    fma,
    load,
    minimum,
    store,
    to_float64,
)

#: The SIMD vectors that one item accumulates at once, so that their dependency chains overlap.
VECTORS_PER_ITEM = 2
#: Up to this many columns, SIMD vectors would be mostly padding.
MAX_THIN_COLUMNS = 4


@item_kernel
def multiply_rows(
    item: int, data: Array, indices: Array, indptr: Array, dense: Array, zero: Scalar, out: Array
) -> None:
    """Fill `VECTORS_PER_ITEM` vectors of one row of `out`, which is padded to whole vectors."""
    n_columns = out.shape[1]
    n_splits = (n_columns + VECTORS_PER_ITEM * LANES - 1) // (VECTORS_PER_ITEM * LANES)
    row, split = item // n_splits, item % n_splits
    # Adjacent items take adjacent vectors, so a GPU's reads coalesce.
    stride, c0 = n_splits * LANES, split * LANES
    c1 = c0 + stride if c0 + stride < n_columns else c0
    t0 = t1 = broadcast(zero)
    for entry in range(indptr[row], indptr[row + 1]):
        # Adding zero widens float32 entries to the type of the sums.
        value, offset = data[entry] + zero, indices[entry] * n_columns
        t0 = fma(load(dense, offset + c0), value, t0)
        t1 = fma(load(dense, offset + c1), value, t1)
    store(out, row * n_columns + c0, t0)
    store(out, row * n_columns + c1, t1)


@item_kernel
def multiply_thin_rows(
    row: int, data: Array, indices: Array, indptr: Array, dense: Array, zero: Scalar, out: Array
) -> None:
    """Fill one row of `out`, of at most `MAX_THIN_COLUMNS`. Unused sums repeat the last column."""
    last = out.shape[1] - 1
    c1, c2 = minimum(1, last), minimum(2, last)
    t0 = t1 = t2 = t3 = zero
    for entry in range(indptr[row], indptr[row + 1]):
        value, offset = data[entry] + zero, indices[entry]
        t0, t1 = fma(dense[offset, 0], value, t0), fma(dense[offset, c1], value, t1)
        t2, t3 = fma(dense[offset, c2], value, t2), fma(dense[offset, last], value, t3)
    out[row, 0], out[row, c1], out[row, c2], out[row, last] = t0, t1, t2, t3


@item_kernel
def copy_entries(
    row: int, sources: Array, indptr: Array, data: Array, indices: Array, out: Array, columns: Array
) -> None:
    """Copy the entries from `sources[row]` on into one row of the CSR `(out, columns, indptr)`."""
    shift = sources[row] - indptr[row]
    for entry in range(indptr[row], indptr[row + 1]):
        out[entry], columns[entry] = data[entry + shift], indices[entry + shift]


@item_kernel
def add_column_products(
    column: int,
    column_data: Array,
    column_rows: Array,
    column_indptr: Array,
    data: Array,
    indices: Array,
    indptr: Array,
    out: Array,
) -> None:
    """Add a column's inner products with all columns to its row of the float64 `out`."""
    for index in range(column_indptr[column], column_indptr[column + 1]):
        row, value = column_rows[index], to_float64(column_data[index])
        for entry in range(indptr[row], indptr[row + 1]):
            out[column, indices[entry]] += value * data[entry]
