"""Finds the unique rows of a matrix."""

import numpy as np

from gpuclust._arrays import Array, Csr, get_namespace
from gpuclust_kernels.common.unique_rows import EMPTY_SLOT, insert_rows


def _as_words(points: Array | Csr) -> tuple[Array, Array]:
    """Return row offsets, and int32 words that are equal if and only if the rows are."""
    xp, n_rows = get_namespace(points), points.shape[0]
    if not isinstance(points, Csr):
        # Adding zero turns -0.0 into 0.0.
        words = (points + points.dtype.type(0)).view(np.int32)
        return xp.arange(n_rows + 1) * words.shape[1], words.reshape(-1)
    stored = xp.flatnonzero(points.data)
    entries = xp.stack([points.indices[stored].astype(np.float64), points.data[stored]], axis=1)
    return 4 * xp.searchsorted(stored, points.indptr), entries.reshape(-1).view(np.int32)


def find_unique_rows(points: Array | Csr) -> tuple[Array, Array]:
    """Return the index of each unique row's first occurrence, and the inverse mapping."""
    xp, n_rows = get_namespace(points), points.shape[0]
    offsets, words = _as_words(points)
    hash_table = xp.full(2 * n_rows, EMPTY_SLOT, np.int32)
    lowest = xp.full(2 * n_rows, n_rows, np.int32)
    slots, cost = xp.empty(n_rows, np.int64), 50 + 2 * len(words) / n_rows
    insert_rows(n_rows, offsets, words, hash_table, lowest, slots, cost=cost)
    firsts = lowest[slots]
    is_first = firsts == xp.arange(n_rows)
    return xp.flatnonzero(is_first), (xp.cumsum(is_first) - 1)[firsts]
