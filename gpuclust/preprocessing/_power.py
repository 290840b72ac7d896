"""The PowerTransformer estimator."""

import math
import warnings
from typing import Any, ClassVar

import numpy as np
from scipy.special import exprel

from gpuclust._arrays import Array, Cost, Csr, Device, get_namespace, map_blocks, to_host
from gpuclust._base import check_choice, check_flag, to_output_array
from gpuclust._base.blocks import Blocks
from gpuclust._base.column_transformer import get_output_dtype, raise_if_invalid
from gpuclust._base.frames import ColumnNames, format_column
from gpuclust._base.state import FEATURE_VECTOR, StateSpecs
from gpuclust.preprocessing._affine import is_rounding_error
from gpuclust.preprocessing._elementwise import Chunk, ColumnMapper, Mapper
from gpuclust.preprocessing._power_likelihood import PowerFit, avoid_zero, compute_logs, fit_power
from gpuclust.preprocessing._preprocessor import map_column_groups
from gpuclust.preprocessing._summary import summarize_matrix

_POSITIVE_ONLY = "The Box-Cox transformation can only be applied to strictly positive data"
# Shorter columns are fitted on one thread, because their time is spent holding the GIL.
_MIN_THREADED_ROWS = 8192


def _check_positive(minima: Array, names: ColumnNames) -> None:
    raise_if_invalid(minima[None], minima[None] <= 0, names, _POSITIVE_ONLY)
    if np.isinf(minima).any():
        label = format_column(names, int(minima.argmax()))
        raise ValueError(f"Column must not be all nan. Box-Cox has no values in {label}.")


class PowerTransformer(ColumnMapper):
    """Raise each column to the power that makes it most nearly normal, by maximum likelihood.

    Each column's scalar optimization is driven from the host.

    Parameters
    ----------
    method : {"yeo-johnson", "box-cox"}, default="yeo-johnson"
        The family. Box-Cox takes only positive values.
    standardize : bool, default=True
        Give the results mean 0 and variance 1. If False, λ is restricted to the range in which the
        results stay finite and distinct in the input's dtype.
    copy : bool, default=True
        Ignored: the input is never modified.
    device : {"auto", "cpu", "cuda", "cuda:N"} or None, default=None
        Device to compute on. None uses the configured device.
    n_jobs : int or None, default=None
        Number of CPU threads. None uses the configured value. Results do not depend on it.

    Attributes
    ----------
    lambdas_ : float64 array of shape (n_features_in_,)
        Each column's λ; 1 for a constant column.
    n_features_in_ : int
        Number of features seen in `fit`.
    feature_names_in_ : ndarray of str
        Column names, if the input had them.
    device_ : str
        The device used by `fit`.

    Examples
    --------
    >>> from gpuclust.preprocessing import PowerTransformer
    >>> PowerTransformer("box-cox").fit_transform([[1], [10], [100]]).ravel().round(2) + 0
    array([-1.22,  0.  ,  1.22])
    """

    _cost = Cost.ITERATIVE

    _state_specs: ClassVar[StateSpecs] = {"lambdas_": FEATURE_VECTOR}

    def __init__(
        self,
        method: str = "yeo-johnson",
        *,
        standardize: bool = True,
        copy: bool = True,
        device: str | None = None,
        n_jobs: int | None = None,
    ) -> None:
        self.method = method
        self.standardize = standardize
        self.copy = copy
        self.device = device
        self.n_jobs = n_jobs

    def _check_parameters(self) -> None:
        check_choice("method", self.method, ("yeo-johnson", "box-cox"))
        check_flag("standardize", self.standardize)
        check_flag("copy", self.copy)

    def _fit(self, matrix: Array | Csr | Blocks, like: Any) -> None:
        fits = np.concatenate(map_column_groups(matrix, self._column_names, self._fit_columns))
        self.lambdas_, self._standardization = to_output_array(fits[:, 0].copy(), like), fits[:, 1:]
        self._fitted_lambdas = fits[:, 0]

    def __setstate__(self, state: dict[str, Any]) -> None:
        super().__setstate__(state)
        if "lambdas_" in state and "_fitted_lambdas" not in state:
            self._fitted_lambdas = np.array(self.lambdas_)

    def _get_uncentered_moments(self) -> tuple[np.ndarray, np.ndarray]:
        """Return the means and deviations of the uncentered transform at the fitted powers."""
        centers, means, deviations = self._standardization.T
        powers = self._fitted_lambdas - 2.0 * ((centers < 0) & (self.method == "yeo-johnson"))
        with np.errstate(over="ignore", invalid="ignore"):
            gains = np.exp(powers * centers)
            return gains * means + centers * exprel(powers * centers), gains * deviations

    def _fit_columns(self, matrix: Array, names: ColumnNames) -> Array:
        """Return each column's `PowerFit` as a row."""
        xp, (n_rows, n_features) = get_namespace(matrix), matrix.shape
        is_box_cox = self.method == "box-cox"
        summary = summarize_matrix(matrix, names=names, moments=False)
        summary.check_magnitudes(names)
        if is_box_cox:
            _check_positive(summary.minima, names)
        output_dtype = None if self.standardize else get_output_dtype(matrix).type

        def fit_column(column: int) -> PowerFit:
            minimum, maximum = float(summary.minima[column]), float(summary.maxima[column])
            if minimum > maximum:
                return PowerFit()
            if is_rounding_error(maximum - minimum, maximum):
                center = float(compute_logs(np.array(maximum), is_box_cox))
                return PowerFit(1.0, center, 0.0, math.exp(-center if is_box_cox else -abs(center)))
            values = matrix[:, column].astype(np.float64)
            return fit_power(values[~xp.isnan(values)], minimum, maximum, is_box_cox, output_dtype)

        size = 1 if n_rows >= _MIN_THREADED_ROWS else n_features
        columns = range(n_features)
        fits = map_blocks(lambda s: list(map(fit_column, columns[s])), matrix, n_features, size)
        return np.concatenate(fits)

    def _compute_branches(self, device: Device) -> Array:
        """Return q, c, gain and base of the map `base + gain * expm1(q * (t - c))`, as rows.

        Each row has all columns' terms for positive `t`, followed by those for negative `t`.
        """
        lambdas = np.asarray(to_host(self.lambdas_), np.float64)
        centers, means, deviations = self._standardization.T if self.standardize else PowerFit()[1:]
        if self.standardize and (is_edited := lambdas != self._fitted_lambdas).any():
            # Moments about a center are valid only for the power that they were measured with.
            centers = np.where(is_edited, 0, centers)
            moments = self._get_uncentered_moments()
            means, deviations = np.where(is_edited, moments, (means, deviations))
        pivot = 0 if self.method == "box-cox" else 2
        powers, centers = avoid_zero(np.stack([lambdas, lambdas - pivot])), centers + 0 * lambdas
        # A center has the sign of all training values. The other branch is continuous with it at 0.
        is_opposite = np.stack([centers < 0, centers > 0]) & bool(pivot)
        fitted = np.where(centers < 0, powers[1], powers[0])
        with np.errstate(over="ignore"):
            gains = np.where(is_opposite, np.exp(-fitted * centers), 1) / (powers * deviations)
            at_zero = np.where(is_opposite, np.expm1(-fitted * centers) / fitted, 0)
            bases = (at_zero - means) / deviations
        terms = np.stack([powers, np.where(is_opposite, 0, centers), gains, bases])
        return device.put(terms.reshape(4, -1))

    def _make_forward(self, device: Device, dtype: np.dtype[Any]) -> Mapper:
        xp, (powers, centers, gains, bases) = device.xp, self._compute_branches(device)
        is_box_cox = self.method == "box-cox"

        def map_chunk(chunk: Chunk, out: Array) -> None:
            if is_box_cox:
                chunk.raise_if(chunk.values <= 0, _POSITIVE_ONLY)
            logs = compute_logs(chunk.values, is_box_cox)
            index = chunk.columns + (logs < 0) * self.n_features_in_
            logs -= centers.take(index)
            logs *= powers.take(index)
            out[...] = xp.expm1(logs, out=logs) * gains.take(index) + bases.take(index)
            chunk.check_overflow(out)

        return map_chunk

    def _make_inverse(self, device: Device, dtype: np.dtype[Any]) -> Mapper:
        xp, (powers, centers, gains, bases) = device.xp, self._compute_branches(device)
        with np.errstate(over="ignore"):
            thresholds = (bases + gains * xp.expm1(-powers * centers))[: self.n_features_in_]

        def invert_chunk(chunk: Chunk, out: Array) -> None:
            index = chunk.columns + (chunk.values < thresholds) * self.n_features_in_
            scaled = (chunk.values - bases.take(index)) / gains.take(index)
            logs = xp.log1p(scaled) / powers.take(index) + centers.take(index)
            is_box_cox = self.method == "box-cox"
            out[...] = xp.exp(logs) if is_box_cox else xp.copysign(xp.expm1(abs(logs)), logs)
            chunk.check_overflow(xp.where(scaled > -1, out, 0))
            if (scaled < -1).any():
                column = int(chunk.columns[(scaled < -1).any(axis=0)].min())
                warnings.warn(
                    f"Some values in {format_column(chunk.names, column)} of the "
                    "inverse-transformed data are NaN. They are outside the range of the fitted "
                    "transform.",
                    stacklevel=2,
                )

        return invert_chunk
