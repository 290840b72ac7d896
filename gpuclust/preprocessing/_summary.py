"""Mergeable per-column statistics."""

import functools
from collections.abc import Iterable
from typing import NamedTuple

import numpy as np

from gpuclust._arrays import Array, Csr, get_device, get_namespace, map_blocks, to_host
from gpuclust._arrays.extremes import compute_column_extremes
from gpuclust._arrays.sparse import summarize_sparse_columns
from gpuclust._base.blocks import Blocks
from gpuclust._base.column_transformer import get_cache_block_rows
from gpuclust._base.frames import ColumnNames, format_column
from gpuclust._base.validation import MAX_MAGNITUDE, MIN_MAGNITUDE
from gpuclust.preprocessing._preprocessor import map_row_blocks

_BLOCKS_PER_TASK = 8
# NumPy reduces short rows slowly, so blocks with fewer columns are copied to Fortran order.
_MIN_C_ORDER_COLUMNS = 32


class ColumnStats(NamedTuple):
    """A row count, and float64 host arrays of statistics of each column's non-NaN values.

    `counts` are sums of weights, and `squares` sums of squared deviations from the `means`. A
    column with no values has zeros there, and extremes of infinity and minus infinity.
    """

    n_rows: int
    counts: Array
    means: Array
    squares: Array
    minima: Array
    maxima: Array

    def mask_empty(self, values: Array) -> Array:
        """Return the per-column `values`, with NaN for columns that were entirely missing."""
        return np.where(self.minima <= self.maxima, values, np.nan)

    def check_magnitudes(self, names: ColumnNames) -> None:
        """Raise a `ValueError` for a column whose `squares` overflow or underflow."""
        peaks = np.maximum(self.maxima, -self.minima)
        mask = (peaks > MAX_MAGNITUDE) | ((peaks > 0) & (peaks < MIN_MAGNITUDE))
        if mask.any():
            column = int(mask.argmax())
            raise ValueError(
                f"The largest magnitude in {format_column(names, column)} is {peaks[column]:.3g}; "
                f"it must be between {MIN_MAGNITUDE} and {MAX_MAGNITUDE}. Try MinMaxScaler."
            )
        if np.isinf(self.squares).any():
            raise ValueError("The weighted sum of squares overflows. Rescale X or sample_weight.")


def _divide_safely(numerator: Array, denominator: Array) -> Array:
    return numerator / (denominator + (denominator == 0))


def _merge_pair(a: ColumnStats, b: ColumnStats) -> ColumnStats:
    counts, delta = a.counts + b.counts, b.means - a.means
    shift = delta * _divide_safely(b.counts, counts)
    squares = a.squares + b.squares + a.counts * delta * shift
    minima, maxima = np.minimum(a.minima, b.minima), np.maximum(a.maxima, b.maxima)
    return ColumnStats(a.n_rows + b.n_rows, counts, a.means + shift, squares, minima, maxima)


def merge_summaries(summaries: Iterable[ColumnStats]) -> ColumnStats:
    """Return the summary of all rows that `summaries` describe (Chan et al., 1979)."""
    with np.errstate(over="ignore", invalid="ignore"):
        return functools.reduce(_merge_pair, summaries)


def _compute_moments(block: Array, weights: Array, origin: Array) -> list[Array]:
    xp = get_namespace(block)
    values = block.astype(np.float64, order="F" if block.shape[1] < _MIN_C_ORDER_COLUMNS else "C")
    values -= origin
    counts, sums = xp.zeros(len(origin)) + weights.sum(), weights @ values
    if xp.isnan(sums).any():
        counts = weights @ (values == values).astype(np.float64)
        # This zeroes NaN several times faster than a mask does.
        xp.add(xp.fmax(values, 0), xp.fmin(values, 0), out=values)
        sums = weights @ values
    values *= values
    shift = _divide_safely(sums, counts)
    return [counts, origin + shift, xp.maximum(weights @ values - sums * shift, 0)]


def _summarize_block(block: Array, weights: Array | None, moments: bool) -> ColumnStats:
    xp, (n_rows, n_features) = get_namespace(block), block.shape
    minima, maxima = compute_column_extremes(block)
    parts = [xp.zeros(n_features)] * 3
    if moments:
        with np.errstate(over="ignore", invalid="ignore"):
            if weights is None:
                # Summing relative to the midrange avoids cancellation, and is exact for constants.
                origin = xp.where(minima <= maxima, (minima + maxima) / 2, 0)
                weights = xp.ones(n_rows)
            else:
                # Rows of little weight may move the midrange far from the mean.
                origin = _compute_moments(block, weights, xp.zeros(n_features))[1]
            parts = _compute_moments(block, weights, origin)
    stats = to_host(xp.concatenate([*parts, minima, maxima])).reshape(5, n_features)
    return ColumnStats(n_rows, *stats)


def _summarize_matrix(matrix: Array | Csr, weights: Array | None, moments: bool) -> ColumnStats:
    weights = None if weights is None else get_device(matrix).put(weights)
    if isinstance(matrix, Csr):
        return ColumnStats(matrix.shape[0], *to_host(summarize_sparse_columns(matrix, weights)))
    size = max(64, get_cache_block_rows(matrix.shape[1])) * (2 if moments else 4)

    def summarize_run(run: slice) -> ColumnStats:
        chunk, run_weights = matrix[run], None if weights is None else weights[run]

        def summarize_rows(rows: slice) -> ColumnStats:
            block_weights = None if run_weights is None else run_weights[rows]
            return _summarize_block(chunk[rows], block_weights, moments)

        return merge_summaries(map_blocks(summarize_rows, chunk, len(chunk), size))

    return merge_summaries(map_blocks(summarize_run, matrix, len(matrix), _BLOCKS_PER_TASK * size))


def summarize_matrix(
    matrix: Array | Csr | Blocks,
    weights: Array | None = None,
    names: ColumnNames = None,
    *,
    moments: bool = True,
) -> ColumnStats:
    """Summarize the columns block by block, with little memory. Raises for infinity.

    `weights` are float64. Without `moments`, only the row count and extremes are meaningful.
    """
    block_weights: object = weights
    if isinstance(matrix, Blocks) and weights is not None:
        block_weights = matrix.scatter_rows(to_host(weights))
    summary = merge_summaries(map_row_blocks(matrix, _summarize_matrix, block_weights, moments))
    infinite = (summary.maxima == np.inf) | (summary.minima == -np.inf)
    if infinite.any():
        name = format_column(names, int(infinite.argmax()))
        raise ValueError(f"Input X contains infinity in {name}.")
    return summary
