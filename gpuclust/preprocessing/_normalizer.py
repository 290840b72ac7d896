"""The Normalizer estimator."""

from typing import Any

import numpy as np

from gpuclust._arrays import (
    Array,
    Csr,
    Device,
    get_namespace,
    map_blocks,
    resolve_device,
    use_device,
)
from gpuclust._arrays.transfers import get_stored_values
from gpuclust._base import check_choice, check_flag
from gpuclust._base.blocks import Blocks
from gpuclust._base.column_transformer import (
    get_cache_block_rows,
    get_output_dtype,
    raise_if_invalid,
)
from gpuclust._base.frames import ColumnNames
from gpuclust._base.validation import MISSING_VALUE_HINT
from gpuclust.preprocessing._elementwise import replace_data
from gpuclust.preprocessing._preprocessor import Preprocessor, map_row_blocks
from gpuclust_kernels.linalg.sparse_statistics import L1_NORM, L2_NORM, MAX_NORM, normalize_csr_rows

_NORMS = {"l1": L1_NORM, "l2": L2_NORM, "max": MAX_NORM}
# Norms in this range were summed without overflow or underflow, even in float32.
_MIN_NORM, _MAX_NORM = 1e-12, 1e18


def _check_finite(matrix: Array | Csr, names: ColumnNames) -> None:
    mask = ~get_namespace(matrix).isfinite(get_stored_values(matrix))
    raise_if_invalid(matrix, mask, names, "Input X contains NaN or infinity", MISSING_VALUE_HINT)


def _check_values(matrix: Array | Csr, names: ColumnNames) -> None:
    if isinstance(matrix, Csr):
        _check_finite(matrix, names)
    else:
        size = 8 * get_cache_block_rows(matrix.shape[1])
        map_blocks(lambda rows: _check_finite(matrix[rows], names), matrix, len(matrix), size)


def _compute_norms(block: Array, norm: int) -> Array:
    xp = get_namespace(block)
    if norm == MAX_NORM:
        return abs(block).max(axis=1)
    if norm == L1_NORM:
        return xp.einsum("ij->i", abs(block))
    return xp.sqrt(xp.einsum("ij,ij->i", block, block))


def _normalize_dense(matrix: Array, norm: int, names: ColumnNames) -> Array:
    xp = get_namespace(matrix)
    out = xp.empty(matrix.shape, get_output_dtype(matrix))

    def normalize_block(rows: slice) -> None:
        block = matrix[rows].astype(out.dtype, order="C", copy=False)
        with np.errstate(all="ignore"):
            norms = _compute_norms(block, norm)
            xp.divide(block, norms[:, None], out=out[rows])
        to_recompute = xp.flatnonzero(~((norms > _MIN_NORM) & (norms < _MAX_NORM)))
        if len(to_recompute):
            block = block[to_recompute]
            _check_finite(block, names)
            peaks = _compute_norms(block, MAX_NORM)
            block /= (peaks + (peaks == 0))[:, None]
            out[rows][to_recompute] = block / (_compute_norms(block, norm) + (peaks == 0))[:, None]

    map_blocks(normalize_block, matrix, len(matrix), 2 * get_cache_block_rows(matrix.shape[1]))
    return out


class Normalizer(Preprocessor):
    """Scale each dense or sparse row to unit norm. Rows of zeros are unchanged.

    It is stateless, so `transform` also works without `fit`.

    Parameters
    ----------
    norm : {"l2", "l1", "max"}, default="l2"
        The norm: Euclidean, the sum of absolute values, or the maximum absolute value.
    copy : bool, default=True
        Ignored: the input is never modified.
    device : {"auto", "cpu", "cuda", "cuda:N"} or None, default=None
        Device to compute on. None uses the configured device.
    n_jobs : int or None, default=None
        Number of CPU threads. None uses the configured value. Results do not depend on it.

    Attributes
    ----------
    n_features_in_ : int
        Number of features seen in `fit`.
    feature_names_in_ : ndarray of str
        Column names, if the input had them.
    device_ : str
        The device used by `fit`.

    Examples
    --------
    >>> from gpuclust.preprocessing import Normalizer
    >>> Normalizer().transform([[3, 4]])
    array([[0.6, 0.8]])
    """

    _copies, _fit_calls_blas, _accepts_sparse, _is_stateless = 6, False, True, True

    def __init__(
        self,
        norm: str = "l2",
        *,
        copy: bool = True,
        device: str | None = None,
        n_jobs: int | None = None,
    ) -> None:
        self.norm = norm
        self.copy = copy
        self.device = device
        self.n_jobs = n_jobs

    def transform(self, X: Any, copy: bool | None = None) -> Any:
        """Return a scaled copy of `X`. `copy` is ignored."""
        selected = resolve_device(getattr(self, "device_", self.device), X, self._cost)
        with use_device(selected, self.n_jobs, blas=False) as device:
            return self._transform(X, device)

    def _check_parameters(self) -> None:
        check_choice("norm", self.norm, _NORMS)
        check_flag("copy", self.copy)

    def _fit(self, matrix: Array | Csr | Blocks, like: Any) -> None:
        list(map_row_blocks(matrix, _check_values, self._column_names))

    def _transform_matrix(self, matrix: Array | Csr, device: Device) -> Array | Csr:
        if not isinstance(matrix, Csr):
            return _normalize_dense(matrix, _NORMS[self.norm], self._column_names)
        _check_finite(matrix, self._column_names)
        n_rows, out = matrix.shape[0], device.xp.empty_like(matrix.data)
        cost = 5 + 2 * len(out) / n_rows
        normalize_csr_rows(n_rows, _NORMS[self.norm], matrix.data, matrix.indptr, out, cost=cost)
        return replace_data(matrix, out)

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = tags.requires_fit = False
        return tags
