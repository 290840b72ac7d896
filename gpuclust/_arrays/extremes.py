"""The minimum and maximum of each column, ignoring NaN."""

import numpy as np

from gpuclust._arrays.sums import reduce_columns
from gpuclust._arrays.transfers import Array, get_namespace, is_on_gpu


def compute_column_extremes(block: Array) -> tuple[Array, Array]:
    """Return float64 minima and maxima: infinity and minus infinity where all values are NaN."""
    xp = get_namespace(block)
    if is_on_gpu(block):
        # CuPy's `fmin` and `fmax` have no `reduce`.
        minima = reduce_columns(xp.fmin(block, np.inf), lambda rows: rows.min(axis=0))
        maxima = reduce_columns(xp.fmax(block, -np.inf), lambda rows: rows.max(axis=0))
        return minima.astype(np.float64), maxima.astype(np.float64)
    minima, maxima = reduce_columns(block, np.fmin.reduce), reduce_columns(block, np.fmax.reduce)
    return np.fmin(minima, np.inf, dtype=np.float64), np.fmax(maxima, -np.inf, dtype=np.float64)
