"""Quantiles and ranks that ignore NaN."""

import numpy as np

from gpuclust._arrays import Array, Csr, get_namespace, map_blocks, to_host
from gpuclust._arrays.sparse import transpose_csr
from gpuclust._base.column_transformer import get_cache_block_rows, get_output_dtype


def lerp(low: Array, high: Array, fraction: Array | float) -> Array:
    """Interpolate linearly. The result is exact if `low == high`."""
    return low + (high - low) * fraction


def count_observed(ordered: Array) -> Array:
    """Return the number of non-NaN values in each row, as a column vector."""
    return ordered.shape[1] - get_namespace(ordered).isnan(ordered).sum(axis=1, keepdims=True)


def select_quantiles(
    ordered: Array, levels: Array, zeros: Array | None = None, *, inverted_cdf: bool = False
) -> Array:
    """Return float64 quantiles of sorted rows. `zeros` counts each row's implicit zeros.

    The method is NumPy's "linear", or with `inverted_cdf` its "averaged_inverted_cdf".
    """
    xp, counts = get_namespace(ordered), count_observed(ordered)
    last = xp.maximum(counts - 1 if zeros is None else counts + zeros - 1, 0)

    def take_ranks(ranks: Array) -> Array:
        if zeros is None:
            return xp.take_along_axis(ordered, ranks, 1).astype(np.float64)
        beyond = ranks - (ordered < 0).sum(axis=1, keepdims=True)
        stored = xp.where(beyond < 0, ranks, xp.maximum(ranks - zeros, 0))
        values = xp.take_along_axis(ordered, stored, 1).astype(np.float64)
        return xp.where((beyond >= 0) & (beyond < zeros), 0.0, values)

    if inverted_cdf:
        positions = (last + 1) * levels
        lower = xp.maximum(xp.ceil(positions).astype(np.int64) - 1, 0)
        upper = xp.minimum(positions.astype(np.int64), last)
        return lerp(take_ranks(lower), take_ranks(upper), 0.5)
    exact = last * levels
    # Rounding must not move a level such as 1/49 off its exact rank, which would break a tie.
    nearest = xp.rint(exact)
    exact = xp.where(abs(exact - nearest) <= 1e-15 * exact, nearest, exact)
    below = exact.astype(np.int64)
    return lerp(take_ranks(below), take_ranks(xp.minimum(below + 1, last)), exact - below)


def _pad_rows(matrix: Csr, rows: slice) -> tuple[Array, Array]:
    """Return the stored entries of `rows` padded with NaN, and their counts."""
    xp, offsets = get_namespace(matrix), matrix.indptr[rows.start : rows.stop + 1]
    counts = xp.diff(offsets)[:, None]
    ordered = xp.full((len(counts), max(1, int(counts.max()))), np.nan, matrix.dtype)
    ordered[xp.arange(ordered.shape[1]) < counts] = matrix.data[int(offsets[0]) : int(offsets[-1])]
    return ordered, counts


def compute_quantiles(
    matrix: Array | Csr, levels: Array, *, implicit_zeros: bool = True, inverted_cdf: bool = False
) -> Array:
    """Return a host array with one row per level. Only a few columns are copied at a time."""
    xp, (n_rows, n_features) = get_namespace(matrix), matrix.shape
    levels = xp.asarray(levels)
    source = transpose_csr(matrix) if isinstance(matrix, Csr) else matrix

    def compute_block(columns: slice) -> Array:
        if not isinstance(source, Csr):
            ordered, zeros = source[:, columns].T.astype(get_output_dtype(source), order="C"), None
        else:
            ordered, stored = _pad_rows(source, columns)
            zeros = n_rows - stored if implicit_zeros else (stored == 0).astype(np.int64)
        ordered.sort(axis=1)
        return to_host(select_quantiles(ordered, levels, zeros, inverted_cdf=inverted_cdf))

    # Adjacent columns share cache lines, so even tall matrices are read several columns at a time.
    size = max(get_cache_block_rows(1) // n_rows, min(16, -(-n_features // 4)))
    if isinstance(source, Csr):
        longest = int(xp.diff(source.indptr).max())
        size = get_cache_block_rows(max(longest, len(levels)))
    return np.concatenate(map_blocks(compute_block, levels, n_features, size)).T.copy()


def _invert_weighted_cdf(values: Array, weights: Array, levels: Array) -> Array:
    xp, is_counted = get_namespace(values), (weights > 0) & (values == values)
    values, weights = values[is_counted].astype(np.float64), weights[is_counted]
    if not len(values):
        return xp.full(len(levels), np.nan)
    order = xp.argsort(values)
    values, cdf = values[order], xp.cumsum(weights[order])
    lower, upper = (
        values[xp.minimum(xp.searchsorted(cdf, cdf[-1] * levels, side=side), len(values) - 1)]
        for side in ("left", "right")
    )
    return lerp(lower, upper, 0.5)


def compute_weighted_quantiles(
    matrix: Array | Csr, weights: Array, levels: Array, implicit_zeros: bool
) -> Array:
    """Return weighted "averaged_inverted_cdf" quantiles, for non-negative row `weights`."""
    xp, (row_count, column_count) = get_namespace(matrix), matrix.shape
    levels = xp.asarray(levels)
    source = transpose_csr(matrix) if isinstance(matrix, Csr) else matrix
    offsets = to_host(source.indptr).tolist() if isinstance(source, Csr) else []

    def read_column(index: int) -> tuple[Array, Array]:
        if not isinstance(source, Csr):
            return source[:, index], weights
        entries = slice(offsets[index], offsets[index + 1])
        values, rows = source.data[entries], source.indices[entries]
        if not implicit_zeros and len(values):
            return values, weights[rows]
        dense = xp.zeros(row_count, values.dtype)
        dense[rows] = values
        return dense, weights

    results = [_invert_weighted_cdf(*read_column(index), levels) for index in range(column_count)]
    return to_host(xp.stack(results, axis=1))


def rank_rows(ordered: Array) -> Array:
    """Return zero-based ranks within sorted rows. Ties share their mean rank."""
    xp, n_features = get_namespace(ordered), ordered.shape[1]
    is_first = xp.ones(ordered.shape, bool)
    is_first[:, 1:] = ordered[:, 1:] != ordered[:, :-1]
    offsets = xp.flatnonzero(is_first)
    lengths = xp.diff(offsets, append=ordered.size)
    middles = offsets % n_features + (lengths - 1) / 2
    return middles.take(xp.cumsum(is_first) - 1).reshape(ordered.shape)
