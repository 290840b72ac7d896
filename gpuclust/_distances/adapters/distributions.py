"""Adapters for metrics between probability distributions."""

from typing import Any, ClassVar

import numpy as np

from gpuclust._arrays import Array, Csr, Device, get_namespace
from gpuclust._arrays.transfers import get_stored_values
from gpuclust._base import check_flag, check_real
from gpuclust._distances.adapters.numeric import map_values, normalize_rows
from gpuclust._distances.core.metric_adapter import MetricAdapter
from gpuclust_kernels.distances import derived_metrics, full_row_metrics, metrics

_DIVERGENCES = {
    "kl": full_row_metrics.KL,
    "symmetric_kl": full_row_metrics.SYMMETRIC_KL,
    "jensenshannon": full_row_metrics.JENSEN_SHANNON,
}


def check_nonnegative(points: Array | Csr, subject: str) -> None:
    """Raise a `ValueError` if any value is negative."""
    values = get_stored_values(points)
    if values.size and float(values.min()) < 0:
        raise ValueError(f"Negative values in data passed to {subject}.")


def _to_probabilities(parsed: Array, name: str, smoothing: float = 0) -> Array:
    check_nonnegative(parsed, f"metric={name!r}")
    masses = parsed.astype(np.float64) + smoothing
    totals = masses.sum(axis=1, keepdims=True)
    if len(empty := get_namespace(parsed).flatnonzero(totals == 0)):
        raise ValueError(
            f"Row {int(empty[0])} is all zeros, which metric={name!r} cannot normalize."
        )
    return masses / totals


class Divergence(MetricAdapter):
    defaults: ClassVar = {"smoothing": 0}

    def __init__(self, name: str, parameters: dict[str, Any]) -> None:
        super().__init__(name, parameters)
        self.metric = _DIVERGENCES[name]
        self.smoothing = check_real("smoothing", self.parameters["smoothing"])

    def convert_rows(self, parsed: Array, device: Device) -> Array:
        probabilities = _to_probabilities(parsed, self.name, self.smoothing)
        if self.metric is full_row_metrics.JENSEN_SHANNON:
            return probabilities
        with np.errstate(divide="ignore"):
            return device.xp.concatenate([probabilities, device.xp.log(probabilities)], axis=1)


class Hellinger(MetricAdapter):
    """The Euclidean distance between the square roots of probabilities, scaled to at most 1."""

    metric, supports_sparse = metrics.EUCLIDEAN, True

    def convert_rows(self, parsed: Array | Csr, device: Device) -> Array | Csr:
        check_nonnegative(parsed, "metric='hellinger'")
        roots = normalize_rows(map_values(parsed, device.xp.sqrt))
        return map_values(roots, lambda values: values * 0.5**0.5)


class Wasserstein(MetricAdapter):
    """The area between cumulative distributions or, for samples, between quantile functions."""

    metric, defaults = metrics.MANHATTAN, {"positions": None, "samples": False}

    def __init__(self, name: str, parameters: dict[str, Any]) -> None:
        super().__init__(name, parameters)
        self.samples = check_flag("samples", self.parameters["samples"])
        if self.samples and self.parameters["positions"] is not None:
            raise ValueError("metric='wasserstein' takes positions for histograms, not samples.")
        if self.samples:
            self.metric = derived_metrics.MEAN_ABSOLUTE

    def convert_rows(self, parsed: Array, device: Device) -> Array:
        xp, n_features = device.xp, parsed.shape[1]
        if self.samples:
            return xp.sort(parsed, axis=1)
        has_positions = self.parameters["positions"] is not None
        positions = np.arange(n_features, dtype=float)
        if has_positions:
            positions = self.get_array("positions", (n_features,))
        order = np.argsort(positions, kind="stable")
        bin_widths = np.diff(positions[order], append=positions.max())
        probabilities = _to_probabilities(parsed, self.name)[:, device.put(order)]
        return xp.ascontiguousarray(xp.cumsum(probabilities, axis=1) * device.put(bin_widths))

    def get_power(self, n_features: int) -> float:
        return float(n_features)
