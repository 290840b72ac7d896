"""The QuantileNormalizer estimator."""

from typing import Any, ClassVar

import numpy as np

from gpuclust._arrays import Array, Csr, Device, get_namespace, map_blocks, to_host
from gpuclust._arrays.blocks import sum_blocks
from gpuclust._base import to_output_array
from gpuclust._base.blocks import Blocks
from gpuclust._base.column_transformer import (
    get_cache_block_rows,
    get_output_dtype,
    raise_if_infinite,
)
from gpuclust._base.frames import ColumnNames
from gpuclust._base.overflow import check_no_overflow
from gpuclust._base.state import FEATURE_VECTOR, StateSpecs
from gpuclust.preprocessing._order_statistics import (
    count_observed,
    lerp,
    rank_rows,
    select_quantiles,
)
from gpuclust.preprocessing._preprocessor import Preprocessor, map_row_blocks


def _sum_sorted_rows(matrix: Array, names: ColumnNames) -> Array:
    """Return the sum of the sorted non-empty rows, followed by their count."""
    raise_if_infinite(matrix, names)
    xp, n_features = get_namespace(matrix), matrix.shape[1]

    def sum_block(rows: slice) -> Array:
        ordered = xp.sort(matrix[rows].astype(np.float64, order="C"), axis=1)
        if xp.isnan(ordered[:, -1]).any():
            non_empty = ordered[~xp.isnan(ordered[:, 0])]
            ordered = select_quantiles(non_empty, xp.linspace(0, 1, n_features))
        with np.errstate(over="ignore", invalid="ignore"):
            return xp.append(ordered.sum(axis=0), len(ordered))

    return to_host(sum_blocks(sum_block, matrix, len(matrix), get_cache_block_rows(n_features)))


class QuantileNormalizer(Preprocessor):
    """Give every row the same distribution of values (Bolstad et al., 2003).

    Rows are samples and columns are, for example, genes. Each value is replaced by the reference
    distribution's value at its rank within its row. Ties share their mean rank, and the ranks of a
    row with missing values are rescaled to span the reference. There is no inverse.

    Parameters
    ----------
    device : {"auto", "cpu", "cuda", "cuda:N"} or None, default=None
        Device to compute on. None uses the configured device.
    n_jobs : int or None, default=None
        Number of CPU threads. None uses the configured value. Results do not depend on it.

    Attributes
    ----------
    reference_ : float64 array of shape (n_features_in_,)
        The mean of the sorted training rows.
    n_features_in_ : int
        Number of features seen in `fit`.
    feature_names_in_ : ndarray of str
        Column names, if the input had them.
    device_ : str
        The device used by `fit`.

    Examples
    --------
    >>> from gpuclust.preprocessing import QuantileNormalizer
    >>> QuantileNormalizer().fit_transform([[1, 2, 3], [9, 3, 6]])
    array([[2., 4., 6.],
           [6., 2., 4.]])
    """

    _state_specs: ClassVar[StateSpecs] = {"reference_": FEATURE_VECTOR}

    def _fit(self, matrix: Array | Csr | Blocks, like: Any) -> None:
        with np.errstate(over="ignore", invalid="ignore"):
            totals = sum(map_row_blocks(matrix, _sum_sorted_rows, self._column_names), np.zeros(1))
        check_no_overflow(totals, "The sum of the sorted rows")
        if not totals[-1]:
            raise ValueError("Input X has only NaN, so there is no reference distribution.")
        self.reference_ = to_output_array(totals[:-1] / totals[-1], like)

    def _transform_matrix(self, matrix: Array | Csr, device: Device) -> Array:
        assert not isinstance(matrix, Csr)
        raise_if_infinite(matrix, self._column_names)
        xp, reference, last = device.xp, device.put(self.reference_), matrix.shape[1] - 1
        out = xp.empty(matrix.shape, get_output_dtype(matrix))

        def normalize_block(rows: slice) -> None:
            block = matrix[rows].astype(out.dtype, order="C", copy=False)
            order = xp.argsort(block, axis=1)
            ordered = xp.take_along_axis(block, order, 1)
            spans = count_observed(ordered) - 1
            # A row's only value has the middle rank.
            positions = rank_rows(ordered) * last / xp.maximum(spans, 1)
            positions = xp.where(spans > 0, positions, last / 2)
            below = xp.minimum(positions.astype(np.int64), last)
            above = reference.take(xp.minimum(below + 1, last))
            values = lerp(reference.take(below), above, positions - below)
            values = xp.where(xp.isnan(ordered), np.nan, values)
            out[rows][xp.arange(len(block))[:, None], order] = values

        map_blocks(normalize_block, matrix, len(matrix), get_cache_block_rows(matrix.shape[1]))
        return out
