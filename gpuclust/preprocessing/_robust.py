"""The RobustScaler estimator."""

from typing import Any

import numpy as np
from scipy.special import ndtri

from gpuclust._arrays import Array, Csr
from gpuclust._base import check_flag, to_output_array
from gpuclust._base.blocks import Blocks
from gpuclust._base.column_transformer import raise_if_infinite
from gpuclust._base.frames import ColumnNames
from gpuclust.preprocessing._affine import AffineScaler, check_pair, guard_scale
from gpuclust.preprocessing._order_statistics import compute_quantiles
from gpuclust.preprocessing._preprocessor import map_column_groups


class RobustScaler(AffineScaler):
    """Center each column on its median, and divide it by the distance between two quantiles.

    Parameters
    ----------
    with_centering : bool, default=True
        Subtract the median. Must be False for sparse input.
    with_scaling : bool, default=True
        Divide by the quantiles' distance, or by 1 where they are equal.
    quantile_range : tuple (low, high), default=(25.0, 75.0)
        The quantiles, in percent.
    copy : bool, default=True
        Ignored: the input is never modified.
    unit_variance : bool, default=False
        Scale so that normal data gets variance 1.
    device : {"auto", "cpu", "cuda", "cuda:N"} or None, default=None
        Device to compute on. None uses the configured device.
    n_jobs : int or None, default=None
        Number of CPU threads. None uses the configured value. Results do not depend on it.

    Attributes
    ----------
    center_, scale_ : float64 array of shape (n_features_in_,) or None
        Medians and divisors; None for a skipped step.
    n_features_in_ : int
        Number of features seen in `fit`.
    feature_names_in_ : ndarray of str
        Column names, if the input had them.
    device_ : str
        The device used by `fit`.

    Examples
    --------
    >>> from gpuclust.preprocessing import RobustScaler
    >>> RobustScaler().fit_transform([[1], [2], [3], [4], [103]]).ravel()
    array([-1. , -0.5,  0. ,  0.5, 50. ])
    """

    _centering_parameter = "with_centering"

    def __init__(
        self,
        *,
        with_centering: bool = True,
        with_scaling: bool = True,
        quantile_range: tuple[float, float] = (25.0, 75.0),
        copy: bool = True,
        unit_variance: bool = False,
        device: str | None = None,
        n_jobs: int | None = None,
    ) -> None:
        self.with_centering = with_centering
        self.with_scaling = with_scaling
        self.quantile_range = quantile_range
        self.copy = copy
        self.unit_variance = unit_variance
        self.device = device
        self.n_jobs = n_jobs

    def _check_parameters(self) -> None:
        for name in ("with_centering", "with_scaling", "copy", "unit_variance"):
            check_flag(name, getattr(self, name))
        low, high = check_pair("quantile_range", self.quantile_range)
        if not 0 <= low <= high <= 100:
            raise ValueError(
                f"Invalid quantile range: {self.quantile_range}; quantile_range must be "
                "non-decreasing within [0, 100]."
            )
        if self.unit_variance and self.with_scaling and not 0 < low < high < 100:
            raise ValueError(
                "With unit_variance, quantile_range must be two different numbers strictly between "
                f"0 and 100. Got {self.quantile_range}."
            )

    def _fit(self, matrix: Array | Csr | Blocks, like: Any) -> None:
        levels = np.array([*self.quantile_range, 50]) / 100

        def fit_columns(columns: Array, names: ColumnNames) -> Array:
            raise_if_infinite(columns, names)
            return compute_quantiles(columns, levels)

        low, high, medians = np.hstack(map_column_groups(matrix, self._column_names, fit_columns))
        self.center_ = to_output_array(medians, like) if self.with_centering else None
        self.scale_ = None
        if self.with_scaling:
            normal = ndtri(levels[1]) - ndtri(levels[0]) if self.unit_variance else 1
            self.scale_ = to_output_array(guard_scale(high - low, high) / normal, like)

    def _get_terms(self) -> tuple[Array | None, Array | None, float]:
        centers = self.center_ if self.with_centering else None
        return centers, self.scale_ if self.with_scaling else None, 0.0
