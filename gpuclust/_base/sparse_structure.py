"""Validates the index arrays of a sparse matrix, which SciPy, CuPy and the kernels do not check."""

from typing import Any

from gpuclust._arrays import Array, is_on_gpu


class MalformedSparseError(ValueError):
    """The index arrays of a sparse matrix are inconsistent with its shape or its data."""


def _find_index_error(indices: Array, size: int, axis_name: str) -> str | None:
    # Negative indices are large as unsigned integers, so one pass tests both bounds.
    unsigned = indices.view(indices.dtype.str.replace("i", "u"))
    if not indices.size or int(unsigned.max()) < size:
        return None
    index = int(indices[int(unsigned.argmax())])
    return f"{axis_name} index {index} is outside [0, {size})"


def _find_length_error(data: Array, *index_arrays: Array) -> str | None:
    for indices in index_arrays:
        if indices.dtype.kind not in "iu" or indices.shape != data.shape[:1]:
            return (
                f"it has {len(data)} stored values, but {indices.dtype} indices of shape "
                f"{indices.shape}"
            )
    return None


def _find_compressed_error(matrix: Any) -> str | None:
    block_shape = matrix.blocksize if matrix.format == "bsr" else (1, 1)
    major_size, minor_size = (
        size // step for size, step in zip(matrix.shape, block_shape, strict=True)
    )
    if matrix.format == "csc":
        major_size, minor_size = minor_size, major_size
    indptr, capacity = matrix.indptr, len(matrix.data)
    if indptr.dtype.kind not in "iu" or indptr.shape != (major_size + 1,):
        return f"indptr must be {major_size + 1} integers; got {indptr.dtype} {indptr.shape}"
    entry_count = int(indptr[-1])
    # SciPy ignores entries after indptr[-1]; CuPy counts them.
    fits_data = entry_count == capacity if is_on_gpu(matrix) else entry_count <= capacity
    if not fits_data or ((indptr[1:] < indptr[:-1]).any() | (indptr[0] != 0)):
        return f"indptr must be non-decreasing from 0 to the number of stored values, {capacity}"
    axis_name = "row" if matrix.format == "csc" else "column"
    return _find_length_error(matrix.data, matrix.indices) or _find_index_error(
        matrix.indices[:entry_count], minor_size, axis_name
    )


def _find_coordinate_error(matrix: Any) -> str | None:
    return (
        _find_length_error(matrix.data, matrix.row, matrix.col)
        or _find_index_error(matrix.row, matrix.shape[0], "row")
        or _find_index_error(matrix.col, matrix.shape[1], "column")
    )


def check_sparse_structure(matrix: Any, name: str) -> None:
    """Raise `MalformedSparseError` if converting, slicing or reading `matrix` is out of bounds."""
    if len(matrix.shape) != 2:
        return
    match matrix.format:
        case "csr" | "csc" | "bsr":
            problem = _find_compressed_error(matrix)
        case "coo":
            problem = _find_coordinate_error(matrix)
        case "lil":
            is_aligned = list(map(len, matrix.rows)) == list(map(len, matrix.data))
            problem = "its rows and data differ in length"
            if is_aligned:
                problem = _find_compressed_error(matrix.tocsr())
        case _:  # Conversion from DOK and DIA checks the bounds.
            problem = None
    if problem is not None:
        raise MalformedSparseError(
            f"Input {name} is a malformed {matrix.format.upper()} matrix of shape "
            f"{tuple(matrix.shape)}: {problem}."
        )
