"""Scalers that divide by a column's range."""

from typing import Any

import numpy as np

from gpuclust._arrays import Array, Device, to_host
from gpuclust._base import check_flag, to_output_array
from gpuclust._base.frames import format_column
from gpuclust._base.state import is_rounded_copy
from gpuclust.preprocessing._affine import SummaryScaler, check_pair, guard_scale
from gpuclust.preprocessing._elementwise import Chunk, Mapper
from gpuclust.preprocessing._summary import ColumnStats


class _RangeScaler(SummaryScaler):
    def _set_attributes(self, summary: ColumnStats, like: Any) -> None:
        minima, maxima = summary.mask_empty(summary.minima), summary.mask_empty(summary.maxima)
        with np.errstate(over="ignore"):
            spans = maxima - minima
        if np.isinf(spans).any():
            label = format_column(self._column_names, int(np.isinf(spans).argmax()))
            raise ValueError(f"The range of {label} is too large for float64.")
        self.data_min_ = to_output_array(minima, like)
        self.data_max_ = to_output_array(maxima, like)
        self.data_range_, self.n_samples_seen_ = to_output_array(spans, like), summary.n_rows

    def _get_summary(self) -> ColumnStats:
        minima = np.fmin(to_host(self.data_min_), np.inf)
        maxima = np.fmax(to_host(self.data_max_), -np.inf)
        summary = super()._get_summary()
        return summary._replace(n_rows=self.n_samples_seen_, minima=minima, maxima=maxima)

    def _get_divisors(self) -> Array:
        return guard_scale(to_host(self.data_range_), to_host(self.data_max_))


class MinMaxScaler(_RangeScaler):
    """Map each column's minimum and maximum to the bounds of `feature_range`.

    Parameters
    ----------
    feature_range : tuple (min, max), default=(0, 1)
        The output range. A constant column maps to its lower bound.
    copy : bool, default=True
        Ignored: the input is never modified.
    clip : bool, default=False
        Clip new values to the range, which `inverse_transform` cannot undo.
    device : {"auto", "cpu", "cuda", "cuda:N"} or None, default=None
        Device to compute on. None uses the configured device.
    n_jobs : int or None, default=None
        Number of CPU threads. None uses the configured value. Results do not depend on it.

    Attributes
    ----------
    data_min_, data_max_, data_range_ : float64 array of shape (n_features_in_,)
        Each column's extremes, and their difference.
    scale_, min_ : float64 array of shape (n_features_in_,)
        The map, written as `X * scale_ + min_`.
    n_samples_seen_ : int
        Number of rows.
    n_features_in_ : int
        Number of features seen in `fit`.
    feature_names_in_ : ndarray of str
        Column names, if the input had them.
    device_ : str
        The device used by `fit`.

    Examples
    --------
    >>> from gpuclust.preprocessing import MinMaxScaler
    >>> MinMaxScaler().fit_transform([[10], [20], [50]]).ravel()
    array([0.  , 0.25, 1.  ])
    """

    _needs_moments = False

    def __init__(
        self,
        feature_range: tuple[float, float] = (0, 1),
        *,
        copy: bool = True,
        clip: bool = False,
        device: str | None = None,
        n_jobs: int | None = None,
    ) -> None:
        self.feature_range = feature_range
        self.copy = copy
        self.clip = clip
        self.device = device
        self.n_jobs = n_jobs

    def _check_parameters(self) -> None:
        low, high = check_pair("feature_range", self.feature_range)
        if low >= high:
            raise ValueError(
                "Minimum of desired feature range must be smaller than maximum. "
                f"Got feature_range={self.feature_range}."
            )
        check_flag("copy", self.copy)
        check_flag("clip", self.clip)

    def _set_attributes(self, summary: ColumnStats, like: Any) -> None:
        super()._set_attributes(summary, like)
        low, high = self.feature_range
        scales = (high - low) / self._get_divisors()
        self.scale_ = to_output_array(scales, like)
        self.min_ = to_output_array(low - summary.mask_empty(summary.minima) * scales, like)

    def _get_terms(self) -> tuple[Array, Array, Array | float]:
        # `X * scale_ + min_`, evaluated relative to `data_min_` to avoid cancellation.
        (low, high), divisors = self.feature_range, self._get_divisors()
        origins, scales, offsets = map(to_host, (self.data_min_, self.scale_, self.min_))
        if is_rounded_copy(scales, (high - low) / divisors):
            divisors = divisors / (high - low)
        else:
            with np.errstate(divide="ignore"):
                divisors = 1 / scales
        if is_rounded_copy(offsets, low - origins * scales):
            return origins, divisors, low
        origins = np.nan_to_num(origins)
        bases = np.where(offsets == low - origins * scales, low, offsets + origins * scales)
        return origins, divisors, bases

    def _make_forward(self, device: Device, dtype: np.dtype[Any]) -> Mapper:
        scale = super()._make_forward(device, dtype)

        def scale_and_clip(chunk: Chunk, out: Array) -> None:
            scale(chunk, out)
            device.xp.clip(out, *map(dtype.type, self.feature_range), out=out)

        return scale_and_clip if self.clip else scale


class MeanRangeScaler(_RangeScaler):
    """Center each column on its mean, and divide it by its range.

    Unlike a z-score, this does not shrink a column for having two well separated groups.

    Parameters
    ----------
    device : {"auto", "cpu", "cuda", "cuda:N"} or None, default=None
        Device to compute on. None uses the configured device.
    n_jobs : int or None, default=None
        Number of CPU threads. None uses the configured value. Results do not depend on it.

    Attributes
    ----------
    mean_, scale_ : float64 array of shape (n_features_in_,)
        Column means, and ranges with 1 for a constant column.
    data_min_, data_max_, data_range_ : float64 array of shape (n_features_in_,)
        Each column's extremes, and their difference.
    n_samples_seen_ : int
        Number of rows.
    n_features_in_ : int
        Number of features seen in `fit`.
    feature_names_in_ : ndarray of str
        Column names, if the input had them.
    device_ : str
        The device used by `fit`.

    Examples
    --------
    >>> from gpuclust.preprocessing import MeanRangeScaler
    >>> MeanRangeScaler().fit_transform([[10], [20], [60]]).ravel()
    array([-0.4, -0.2,  0.6])
    """

    def _set_attributes(self, summary: ColumnStats, like: Any) -> None:
        super()._set_attributes(summary, like)
        self.mean_ = to_output_array(summary.mask_empty(summary.means), like)
        self.scale_ = to_output_array(self._get_divisors(), like)

    def _get_summary(self) -> ColumnStats:
        return super()._get_summary()._replace(means=np.nan_to_num(to_host(self.mean_)))

    def _get_terms(self) -> tuple[Array, Array, float]:
        return self.mean_, self.scale_, 0.0
