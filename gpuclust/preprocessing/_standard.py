"""The StandardScaler estimator."""

from typing import Any, Self

import numpy as np

from gpuclust._arrays import Array, to_host
from gpuclust._base import check_flag, check_integer, to_output_array
from gpuclust.preprocessing._affine import SummaryScaler, compute_standard_scale
from gpuclust.preprocessing._summary import ColumnStats


class StandardScaler(SummaryScaler):
    """Center each column on its mean, and divide it by its standard deviation.

    Parameters
    ----------
    copy : bool, default=True
        Ignored: the input is never modified.
    with_mean : bool, default=True
        Subtract the mean. Must be False for sparse input.
    with_std : bool, default=True
        Divide by the standard deviation. A constant column is divided by 1.
    ddof : int, default=0
        The variance's divisor is the count, or the sum of weights, minus `ddof`. 1 matches R.
    device : {"auto", "cpu", "cuda", "cuda:N"} or None, default=None
        Device to compute on. None uses the configured device.
    n_jobs : int or None, default=None
        Number of CPU threads. None uses the configured value. Results do not depend on it.

    Attributes
    ----------
    mean_ : float64 array of shape (n_features_in_,) or None
        Column means; None if both `with_mean` and `with_std` are False.
    var_, scale_ : float64 array of shape (n_features_in_,) or None
        Variances and divisors; None without `with_std`.
    n_samples_seen_ : number or array of shape (n_features_in_,)
        Each column's count of observed values or sum of weights; a scalar if all are equal.
    n_features_in_ : int
        Number of features seen in `fit`.
    feature_names_in_ : ndarray of str
        Column names, if the input had them.
    device_ : str
        The device used by `fit`.

    Examples
    --------
    >>> from gpuclust.preprocessing import StandardScaler
    >>> StandardScaler(ddof=1).fit_transform([[10], [20], [30]]).ravel()
    array([-1.,  0.,  1.])
    """

    _centering_parameter = "with_mean"

    def __init__(
        self,
        *,
        copy: bool = True,
        with_mean: bool = True,
        with_std: bool = True,
        ddof: int = 0,
        device: str | None = None,
        n_jobs: int | None = None,
    ) -> None:
        self.copy = copy
        self.with_mean = with_mean
        self.with_std = with_std
        self.ddof = ddof
        self.device = device
        self.n_jobs = n_jobs

    def fit(self, X: Any, y: Any = None, sample_weight: Any = None) -> Self:
        """Compute column moments, ignoring NaN. A weight counts as that many copies of its row."""
        return self._update_fit(X, sample_weight, reset=True)

    def partial_fit(self, X: Any, y: Any = None, sample_weight: Any = None) -> Self:
        """Update the fit with more rows. The result equals `fit` on all rows seen so far."""
        return self._update_fit(X, sample_weight, reset=False)

    def transform(self, X: Any, copy: bool | None = None) -> Any:
        """Return a scaled copy of `X`. NaN is preserved, and `copy` is ignored."""
        with self._enter_inference(blas=False) as device:
            return self._transform(X, device)

    def inverse_transform(self, X: Any, copy: bool | None = None) -> Any:
        """Return a copy of `X` in the original units."""
        return super().inverse_transform(X)

    def _check_parameters(self) -> None:
        for name in ("copy", "with_mean", "with_std"):
            check_flag(name, getattr(self, name))
        check_integer("ddof", self.ddof, 0)

    def _set_attributes(self, summary: ColumnStats, like: Any) -> None:
        counts, variances, scales = summary.counts, None, None
        if self.with_std:
            summary.check_magnitudes(self._column_names)
            if counts.max() <= self.ddof and summary.squares.any():
                raise ValueError(
                    f"ddof={self.ddof} needs more than {self.ddof} rows, and weights count as "
                    f"rows; got {counts.max():g}."
                )
            df = np.where(counts > self.ddof, counts - self.ddof, np.inf)
            variances = np.where(counts > 0, summary.squares / df, np.nan)
            scales = to_output_array(compute_standard_scale(summary, variances), like)
            variances = to_output_array(variances, like)
        self.var_, self.scale_ = variances, scales
        is_identity = not (self.with_mean or self.with_std)
        means = np.where(counts > 0, summary.means, np.nan)
        self.mean_ = None if is_identity else to_output_array(means, like)
        if (counts == counts.round()).all() and counts.max() < 2**53:
            counts = counts.astype(np.int64)
        is_uniform = np.ptp(counts) <= 1e-13 * counts[0]
        self.n_samples_seen_ = counts[0] if is_uniform else to_output_array(counts.copy(), like)

    def _get_summary(self) -> ColumnStats:
        summary = super()._get_summary()
        counts = to_host(self.n_samples_seen_) + np.zeros(self.n_features_in_)
        means, squares = summary.means, summary.squares
        if self.mean_ is not None:
            means = np.where(counts > 0, to_host(self.mean_), 0)
        if self.var_ is not None:
            variances, df = to_host(self.var_), counts - self.ddof
            with np.errstate(divide="ignore", invalid="ignore"):
                is_edited = (df > 0) & (variances != squares / df)
            squares = np.where(is_edited, variances * df, squares)
        return summary._replace(counts=counts, means=means, squares=squares)

    def _get_terms(self) -> tuple[Array | None, Array | None, float]:
        return self.mean_ if self.with_mean else None, self.scale_ if self.with_std else None, 0.0
