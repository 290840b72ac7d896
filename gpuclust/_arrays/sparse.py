"""Operations on `Csr` matrices whose results depend on neither thread count nor scheduling."""

import dataclasses
from collections.abc import Callable
from typing import Any

import numpy as np

from gpuclust._arrays.segments import MAX_SEGMENT_LENGTH, RowSegments, has_long_rows, split_rows
from gpuclust._arrays.transfers import Array, Csr, get_namespace, is_on_gpu, to_csr_matrix
from gpuclust_kernels.linalg.sparse_matmul import (
    MAX_THIN_COLUMNS,
    VECTORS_PER_ITEM,
    add_column_products,
    copy_entries,
    multiply_rows,
    multiply_thin_rows,
)
from gpuclust_kernels.linalg.sparse_statistics import MAX, MIN, accumulate_columns, merge_columns
from gpuclust_kernels.runtime.kernel import get_target

_CACHE_LINE = 64
_MIN_COMPACTED_COLUMNS = 2**12
_MAX_PARTIAL_PRODUCTS = 2**25


def pad_columns(matrix: Array, multiple: int, dtype: np.dtype) -> Array:
    """Copy `matrix`, zero-padded to a multiple of `multiple` columns and aligned for SIMD loads."""
    n_rows, n_columns = matrix.shape
    n_padded = -(-n_columns // multiple) * multiple
    buffer = get_namespace(matrix).zeros(n_rows * n_padded + _CACHE_LINE, dtype)
    offset = 0 if is_on_gpu(buffer) else -buffer.ctypes.data % _CACHE_LINE // buffer.itemsize
    padded = buffer[offset : offset + n_rows * n_padded].reshape(n_rows, n_padded)
    padded[:, :n_columns] = matrix
    return padded


def multiply_sparse(matrix: Csr, dense: Array) -> Array:
    """Return `matrix @ dense`. Each row of the result depends on that row of `matrix` alone."""
    if has_long_rows(matrix.indptr, matrix.shape[1]):
        segments = split_rows(matrix.indptr, matrix.shape[1])
        return sum_segments(segments, _multiply_short_rows(segments.make_view(matrix), dense))
    return _multiply_short_rows(matrix, dense)


def sum_segments(segments: RowSegments, partial_sums: Array) -> Array:
    """Reduce a matrix with one row for each segment to one with a row for each CSR row."""
    if not segments.is_split:
        return partial_sums
    return multiply_sparse(segments.build_reduction(partial_sums.dtype), partial_sums)


def _multiply_short_rows(matrix: Csr, dense: Array) -> Array:
    xp, lanes = get_namespace(dense), get_target(dense).LANES
    dtype = np.result_type(matrix.dtype, dense.dtype)
    n_rows, n_columns = matrix.shape[0], dense.shape[1]
    if 0 < n_columns <= MAX_THIN_COLUMNS < lanes:
        kernel, padded, n_splits = multiply_thin_rows, np.ascontiguousarray(dense, dtype), 1
    else:
        kernel, padded = multiply_rows, pad_columns(dense, lanes, dtype)
        n_splits = -(-padded.shape[1] // (VECTORS_PER_ITEM * lanes))
    out = xp.empty((n_rows, padded.shape[1]), dtype)
    arguments = matrix.data, matrix.indices, matrix.indptr, padded, dtype.type(0), out
    kernel(n_rows * n_splits, *arguments, cost=10 + 2 * len(matrix.data) / max(n_rows, 1))
    return xp.ascontiguousarray(out[:, :n_columns])


def compute_gram_matrix(matrix: Csr, columns: Csr) -> Array:
    """Return the dense float64 `matrix.T @ matrix`, given the transpose as `columns`."""
    (n_rows, n_columns), nnz = matrix.shape, len(matrix.data)
    max_length = max(MAX_SEGMENT_LENGTH, nnz * n_columns // _MAX_PARTIAL_PRODUCTS)
    segments = split_rows(columns.indptr, n_rows, max_length)
    columns = segments.make_view(columns)
    out = get_namespace(matrix).zeros((columns.shape[0], n_columns))
    parts = (part for csr in (columns, matrix) for part in (csr.data, csr.indices, csr.indptr))
    add_column_products(len(out), *parts, out, cost=nnz / n_columns * (10 + nnz / n_rows))
    return sum_segments(segments, out)


def summarize_sparse_columns(matrix: Csr, weights: Array | None = None) -> Array:
    """Return float64 rows of counts, means, squared deviations, minima and maxima, ignoring NaN."""
    xp, (n_rows, n_columns) = get_namespace(matrix), matrix.shape
    weights = xp.ones(n_rows) if weights is None else weights
    size = -(-n_rows // max(1, len(matrix.data) // max(128 * n_columns, 2**16)))
    partials = xp.zeros((-(-n_rows // size), n_columns, 8))
    partials[:, :, MIN], partials[:, :, MAX] = np.inf, -np.inf
    arrays = matrix.data, matrix.indices, matrix.indptr, weights, partials
    accumulate_columns(len(partials), size, *arrays, cost=3 * len(matrix.data) / len(partials) + 1)
    out, total_weight = xp.empty((5, n_columns)), np.float64(float(weights.sum()))
    merge_columns(n_columns, n_rows, total_weight, partials, out, cost=8 * len(partials))
    return out


def transpose_csr(matrix: Csr) -> Csr:
    """Return the transpose, with sorted indices in each row."""
    xp, shape = get_namespace(matrix), (matrix.shape[1], matrix.shape[0])
    if is_on_gpu(matrix):
        order = xp.argsort(matrix.indices, kind="stable")
        data, indices = matrix.data[order], matrix.get_entry_rows()[order]
        indptr = xp.searchsorted(matrix.indices[order], xp.arange(shape[0] + 1))
    else:
        # SciPy's counting sort is several times faster than NumPy's stable one.
        by_column = to_csr_matrix(matrix).tocsc()
        data, indices, indptr = by_column.data, by_column.indices, by_column.indptr
    return Csr(data, indices.astype(np.int32, copy=False), indptr.astype(np.int64), shape)


def compact_columns(matrix: Csr) -> tuple[Csr, Array | None]:
    """Remove the empty columns, if there are more columns than entries.

    Also returns the sorted original indices of the remaining columns, or None if all remain.
    """
    if matrix.shape[1] <= max(len(matrix.data), _MIN_COMPACTED_COLUMNS):
        return matrix, None
    xp = get_namespace(matrix)
    # Column 0 always remains, so that a matrix without entries still has a column.
    columns = xp.unique(xp.concatenate([xp.zeros(1, np.int32), matrix.indices]))
    indices = xp.searchsorted(columns, matrix.indices).astype(np.int32)
    return Csr(matrix.data, indices, matrix.indptr, (matrix.shape[0], len(columns))), columns


def take_rows[MatrixT: Array | Csr](matrix: MatrixT, rows: Array) -> MatrixT:
    """Return the dense or sparse rows with indices `rows`, in that order."""
    if not isinstance(matrix, Csr):
        return matrix[rows]  # type: ignore[return-value]
    xp = get_namespace(matrix)
    offsets = matrix.indptr[rows]
    indptr = xp.zeros(len(rows) + 1, np.int64)
    indptr[1:] = xp.cumsum(matrix.indptr[rows + 1] - offsets)
    size = int(indptr[-1])
    data, indices = xp.empty(size, matrix.dtype), xp.empty(size, matrix.indices.dtype)
    segments = split_rows(indptr, matrix.shape[1])
    ranges = segments.translate_offsets(offsets), segments.indptr
    arguments = *ranges, matrix.data, matrix.indices, data, indices
    copy_entries(len(segments.rows), *arguments, cost=10 + size / max(len(rows), 1))
    return Csr(data, indices, indptr, (len(rows), matrix.shape[1]))  # type: ignore[return-value]


def filter_entries(matrix: Csr, mask: Array) -> Csr:
    """Return a sparse matrix with only the stored entries for which `mask` is true."""
    xp = get_namespace(matrix)
    entries = xp.flatnonzero(mask)
    indptr = xp.searchsorted(entries, matrix.indptr)
    return Csr(matrix.data[entries], matrix.indices[entries], indptr, matrix.shape)


def map_stored_values(matrix: Array | Csr, function: Callable[[Array], Array]) -> Any:
    """Apply `function` to a dense array, or to the `data` of a `Csr`."""
    if isinstance(matrix, Csr):
        return dataclasses.replace(matrix, data=function(matrix.data))
    return function(matrix)


def to_dense(matrix: Array | Csr) -> Array:
    """Return a `Csr` as a dense array, and an array unchanged."""
    if not isinstance(matrix, Csr):
        return matrix
    dense = get_namespace(matrix).zeros(matrix.shape, matrix.dtype)
    dense[matrix.get_entry_rows(), matrix.indices] = matrix.data
    return dense


def to_csr(matrix: Array) -> Csr:
    """Return a dense array as a sparse matrix."""
    xp = get_namespace(matrix)
    rows, columns = xp.nonzero(matrix)
    offsets = xp.searchsorted(rows, xp.arange(len(matrix) + 1))
    return Csr(matrix[rows, columns], columns.astype(np.int32), offsets, matrix.shape)


def rows_to_csr(values: Array, indices: Array, n_columns: int) -> Csr:
    """Return the `Csr` whose row `i` has `values[i]` in columns `indices[i]`, unsorted."""
    offsets = get_namespace(values).arange(len(values) + 1) * values.shape[1]
    return Csr(values.reshape(-1), indices.reshape(-1), offsets, (len(values), n_columns))
