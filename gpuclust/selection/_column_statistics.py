"""Compares the columns of a cluster with those of the other rows, in blocks on the host."""

from collections.abc import Iterator
from typing import Any

import numpy as np
import scipy.sparse

from gpuclust._arrays import is_sparse, to_host
from gpuclust._base.columns import MISSING_CODE, Column, add_offset, check_shape, parse_columns
from gpuclust._base.containers import unwrap_input
from gpuclust.selection._description import ColumnEffect

_BLOCK_ELEMENTS = 2**18
_MIN_EFFECT_SIZE = 0.2
_MIN_STANDARD_ERRORS = 2
# Variances below this fraction of the second moment are rounding errors.
_VARIANCE_TOLERANCE = 1e-13


def _is_significant(effect_sizes: np.ndarray, counts: Any, other_counts: Any) -> np.ndarray:
    """Return a mask of the effects that are neither negligible nor within sampling error."""
    with np.errstate(divide="ignore"):
        standard_errors = np.sqrt(np.divide(1, counts) + np.divide(1, other_counts))
    thresholds = np.maximum(_MIN_STANDARD_ERRORS * standard_errors, _MIN_EFFECT_SIZE)
    return (abs(effect_sizes) >= thresholds) & np.isfinite(thresholds)  # type: ignore[no-any-return]


def _compute_mean_and_variance(moments: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    means, squares = moments[1:] / np.maximum(moments[0], 1)
    return means, np.maximum(squares - means**2, 0)


class NumericColumns:
    """A dense matrix with NaN for missing values, or a sparse one, of offsets from `origins`.

    Blocks of it are divided by each column's range, so that squares do not overflow.
    """

    def __init__(self, matrix: Any, names: Any, origins: dict[int, Any]) -> None:
        self.matrix, self.names, self._origins = matrix, names, origins
        if is_sparse(matrix):
            low, high = (end(axis=0).toarray().ravel() for end in (matrix.min, matrix.max))
            is_invalid, problem = ~(np.isfinite(low) & np.isfinite(high)), "NaN or infinity"
        else:
            low, high = np.fmin.reduce(matrix), np.fmax.reduce(matrix)
            is_invalid, problem = np.isinf(low) | np.isinf(high), "infinity"
        if is_invalid.any():
            raise ValueError(f"column {names[is_invalid.argmax()]!r} of data contains {problem}.")
        low, high = np.nan_to_num(np.array([low, high], np.float64))
        self._is_varying = high > low
        self._shift = np.zeros(len(low)) if is_sparse(matrix) else low
        self._scale = np.where(self._is_varying, high - low, 1)
        self.totals = self.sum_moments(np.arange(matrix.shape[0]))

    def _iterate_blocks(self, rows: np.ndarray) -> Iterator[tuple[Any, np.ndarray | None]]:
        """Yield scaled blocks with 0 for missing values, and the mask of those, if any."""
        step = max(_BLOCK_ELEMENTS * self.matrix.shape[0] // max(self.matrix.size, 1), 1)
        for start in range(0, len(rows), step):
            block = self.matrix[rows[start : start + step]].astype(np.float64, copy=False)
            if is_sparse(block):
                block.data /= self._scale[block.indices]
                yield block, None
                continue
            block -= self._shift
            block /= self._scale
            is_missing = np.isnan(block)
            block[is_missing] = 0
            yield block, is_missing if is_missing.any() else None

    def sum_moments(self, rows: np.ndarray) -> np.ndarray:
        """Return each scaled column's count, sum and sum of squares in `rows`."""
        moments = np.zeros((3, self.matrix.shape[1]))
        for block, is_missing in self._iterate_blocks(rows):
            moments[0] += block.shape[0] - (0 if is_missing is None else is_missing.sum(axis=0))
            moments[1:] += block.sum(axis=0), (block * block).sum(axis=0)
        return moments

    def compute_distances(self, rows: np.ndarray, moments: np.ndarray) -> np.ndarray:
        """Return squared distances to the mean, minus a constant. A missing value adds 1."""
        means, distances = _compute_mean_and_variance(moments)[0], []
        for block, is_missing in self._iterate_blocks(rows):
            distances.append((block * block).sum(axis=1) - 2 * (block * means).sum(axis=1))
            if is_missing is not None:
                distances[-1] += (is_missing * (1 - means**2)).sum(axis=1)
        return np.concatenate(distances)

    def _restore_mean(self, index: int, scaled_mean: float) -> Any:
        mean = float(scaled_mean * self._scale[index] + self._shift[index])
        return add_offset(self._origins[index], mean) if index in self._origins else mean

    def find_effects(
        self, moments: np.ndarray, row_count: int, n_effects: int
    ) -> list[ColumnEffect]:
        """Return the largest differences of means, and the excesses of missing values."""
        other_moments = self.totals - moments
        means, variances = _compute_mean_and_variance(moments)
        other_means, other_variances = _compute_mean_and_variance(other_moments)
        differences, pooled = means - other_means, (variances + other_variances) / 2
        tolerances = _VARIANCE_TOLERANCE * self.totals[2] / np.maximum(other_moments[0], 1)
        with np.errstate(divide="ignore", invalid="ignore"):
            sizes = differences / np.sqrt(np.where(pooled > tolerances, pooled, 0))
        is_significant = _is_significant(sizes, moments[0], other_moments[0]) & self._is_varying
        indices = np.flatnonzero(is_significant)
        effects = []
        for index in indices[np.argsort(-abs(sizes[indices]), kind="stable")[:n_effects]]:
            mean, other_mean = (self._restore_mean(index, m[index]) for m in (means, other_means))
            size = float(sizes[index])
            effects.append(ColumnEffect(self.names[index], "mean", None, mean, other_mean, size))
        total_count = self.matrix.shape[0]
        indices = np.flatnonzero(moments[0] < row_count)
        counts, totals = row_count - moments[0, indices], total_count - self.totals[0, indices]
        for index, *values in _compare_fractions(counts, totals, row_count, total_count, n_effects):
            effects.append(ColumnEffect(self.names[indices[index]], "missing", None, *values))
        return effects

    def compute_explained_variance(self, moments: np.ndarray) -> np.ndarray:
        """Return the fraction of each column's variance that is due to one cluster's mean."""
        means, variances = _compute_mean_and_variance(self.totals)
        squares = moments[0] * (_compute_mean_and_variance(moments)[0] - means) ** 2
        return squares / np.where(variances > 0, variances * self.totals[0], np.inf)  # type: ignore[no-any-return]

    def read_column(self, index: int, rows: np.ndarray) -> np.ndarray:
        """Return the values of one column in `rows`."""
        if is_sparse(self.matrix):
            return self.matrix[:, [index]].toarray()[rows, 0]  # type: ignore[no-any-return]
        return self.matrix[rows, index]  # type: ignore[no-any-return]


def _compare_fractions(
    counts: np.ndarray, totals: np.ndarray, row_count: int, total_count: int, n_effects: int
) -> list[tuple[int, float, float, float]]:
    """Return the index, both fractions and Cohen's h of the most overrepresented `counts`."""
    other_count = total_count - row_count
    fractions, other_fractions = counts / row_count, (totals - counts) / max(other_count, 1)
    sizes = 2 * (np.arcsin(np.sqrt(fractions)) - np.arcsin(np.sqrt(other_fractions)))
    # A value that occurs once, such as an identifier, describes a row and not a cluster.
    is_excess = (sizes > 0) & (counts > 1) & _is_significant(sizes, row_count, other_count)
    indices = np.flatnonzero(is_excess)
    indices = indices[np.argsort(-sizes[indices], kind="stable")[:n_effects]].tolist()
    return [(i, float(fractions[i]), float(other_fractions[i]), float(sizes[i])) for i in indices]


class CategoricalColumn:
    """Each row's index into `categories`. The index after the last category is for missing."""

    def __init__(self, column: Column) -> None:
        self.name, (codes, self.categories) = column.name, column.factorized
        self.codes = np.where(codes == MISSING_CODE, len(self.categories), codes)
        self._totals = np.bincount(self.codes)

    def compare_rows(self, rows: np.ndarray) -> tuple[np.ndarray, list[ColumnEffect]]:
        """Return the fraction of `rows` that differ from each one, and the largest effect."""
        codes, inverse, counts = np.unique(
            self.codes[rows], return_inverse=True, return_counts=True
        )
        effects = []
        for i, *values in _compare_fractions(
            counts, self._totals[codes], len(rows), len(self.codes), 1
        ):
            is_missing = codes[i] == len(self.categories)
            subject = ("missing", None) if is_missing else ("category", self.categories[codes[i]])
            effects.append(ColumnEffect(self.name, *subject, *values))
        is_present = codes < len(self.categories)
        return 1 - (counts * is_present)[inverse] / len(rows), effects


def split_columns(data: Any) -> tuple[NumericColumns, list[CategoricalColumn]]:
    """Return the columns of numbers, dates and durations, and the others."""
    data = to_host(unwrap_input(data, "data"))
    if is_sparse(data) or (
        isinstance(data, np.ndarray) and data.dtype.kind == "f" and not np.ma.isMaskedArray(data)
    ):
        check_shape(data.shape, "data")
        if is_sparse(data):
            if data.dtype.kind == "c":
                raise ValueError(f"Complex data not supported: data is {data.dtype}.")
            data = scipy.sparse.csr_array(data, dtype=np.float64, copy=True)
            data.sum_duplicates()
        else:
            data = np.asarray(data)
        return NumericColumns(data, range(data.shape[1]), {}), []
    parsed = parse_columns(data, "data")
    numeric = [column for column in parsed.fields if column.kind == "numeric"]
    matrix, origins = np.empty((parsed.shape[0], len(numeric))), {}
    for index, column in enumerate(numeric):
        if (column.is_temporal or column.has_large_integers) and (ends := column.get_quantiles(0)):
            origins[index] = ends[0]
        matrix[:, index] = column.to_floats(origins.get(index, 0))
    categorical = [
        CategoricalColumn(column) for column in parsed.fields if column.kind != "numeric"
    ]
    return NumericColumns(matrix, [column.name for column in numeric], origins), categorical
