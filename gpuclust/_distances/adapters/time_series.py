"""The adapter for dynamic time warping."""

from collections.abc import Sequence
from typing import Any, ClassVar, NamedTuple

import numpy as np

from gpuclust._arrays import Array, Device, is_on_gpu, is_sparse, to_host
from gpuclust._base import check_integer
from gpuclust._base.containers import fill_masked
from gpuclust._distances.core.metric_adapter import MetricAdapter, check_points_with_nan
from gpuclust._distances.core.metric_dataset import MetricDataset
from gpuclust_kernels.distances.full_row_metrics import DTW, Warping

_NO_WINDOW = 2**40


class Series(NamedTuple):
    """Time-major rows (all channels of each time step in turn), padded with NaN."""

    rows: Array
    channels: int
    shape: tuple[int, int]
    dtype: np.dtype[Any]


def _pad_series(items: Any, name: str) -> np.ndarray:
    """Pad series of unequal lengths with NaN. Each has shape (length,) or (channels, length)."""
    parts = [np.asarray(fill_masked(to_host(item))) for item in items]
    leading = {part.shape[:-1] if part.ndim else None for part in parts}
    if len(leading) != 1 or None in leading:
        raise ValueError(
            f"{name} must hold one or more series, all of shape (length,) or all of shape "
            "(channels, length) with the same channels."
        )
    is_float32 = all(part.dtype == np.float32 for part in parts)
    shape = len(parts), *parts[0].shape[:-1], max(part.shape[-1] for part in parts)
    padded = np.full(shape, np.nan, np.float32 if is_float32 else np.float64)
    for row, part in zip(padded, parts, strict=True):
        row[..., : part.shape[-1]] = part
    return padded


class TimeWarping(MetricAdapter):
    metric, allows_nan, is_fixed_length = DTW, True, False
    defaults: ClassVar = {"window": None, "channels": None}

    def __init__(self, name: str, parameters: dict[str, Any]) -> None:
        super().__init__(name, parameters)
        window = self.parameters["window"]
        self.window = _NO_WINDOW if window is None else check_integer("window", window, 0)

    def parse_input(self, X: Any, device: Device, name: str) -> Series:
        if is_sparse(X):
            X = super().parse_input(X, device, name)
        elif is_on_gpu(X):
            X = device.put(X)
        elif isinstance(X, list | tuple) or (np.ndim(X) == 1 and np.asarray(X).dtype == object):
            X = _pad_series(X, name)
        channels = X.shape[1] if len(getattr(X, "shape", ())) == 3 else 1
        if len(getattr(X, "shape", ())) == 3:
            X = X.transpose(0, 2, 1).reshape(len(X), channels * X.shape[2])
        rows = check_points_with_nan(X, device, name)
        is_observed = ~device.xp.isnan(rows)
        lengths = is_observed.sum(axis=1, keepdims=True)
        has_inner_nan = is_observed != (device.xp.arange(rows.shape[1]) < lengths)
        is_invalid = has_inner_nan.any(axis=1, keepdims=True) | (lengths == 0)
        if len(invalid_rows := device.xp.flatnonzero(is_invalid | (lengths % channels != 0))):
            raise ValueError(
                f"Series {int(invalid_rows[0])} of {name} is empty or has NaN before its end. "
                "metric='dtw' takes NaN only as padding."
            )
        return Series(rows, int(channels), rows.shape, rows.dtype)

    def fit_parameters(self, samples: Sequence[Series]) -> None:
        if self.parameters["channels"] is None:
            self.parameters["channels"] = samples[0].channels

    def convert_rows(self, parsed: Series, device: Device) -> Array:
        if parsed.channels != (expected := self.parameters["channels"]):
            raise ValueError(f"Expected series of {expected} channel(s), got {parsed.channels}.")
        return parsed.rows.astype(np.float64, copy=False)

    def get_step_argument(self, dataset: MetricDataset) -> Warping:
        return Warping(np.float64(min(self.window, _NO_WINDOW)), int(self.parameters["channels"]))
