"""Column reductions and float64 sums of tall arrays."""

from collections.abc import Callable

import numpy as np

from gpuclust._arrays.transfers import Array, get_namespace, is_on_gpu
from gpuclust._arrays.tuning import Tuning

_FOLDED_ROW_LENGTH = Tuning(cpu=2**10, gpu=2**14)


def reduce_columns(matrix: Array, reduce: Callable[[Array], Array]) -> Array:
    """Return `reduce(matrix)` for an associative and commutative reduction along axis 0.

    Short rows are first reshaped into longer ones: NumPy has an overhead for each row, and CuPy
    gives each output at most one thread block.
    """
    n_rows, n_columns = matrix.shape
    fold = _FOLDED_ROW_LENGTH.get_for(matrix) // n_columns if n_columns else 0
    if 1 < fold < n_rows and (matrix.flags.c_contiguous or is_on_gpu(matrix)):
        n_folded = n_rows - n_rows % fold
        partials = reduce(matrix[:n_folded].reshape(-1, fold * n_columns)).reshape(fold, n_columns)
        matrix = get_namespace(matrix).concatenate([partials, matrix[n_folded:]])
    return reduce(matrix)


def sum_columns(matrix: Array) -> Array:
    """Return the float64 sum of each column."""
    if not is_on_gpu(matrix):
        return matrix.sum(axis=0, dtype=np.float64)
    return reduce_columns(matrix, lambda rows: rows.sum(axis=0, dtype=np.float64))


def sum_elements(values: Array) -> Array:
    """Return the float64 sum of all elements."""
    return sum_columns(values.reshape(-1, 1))[0]
