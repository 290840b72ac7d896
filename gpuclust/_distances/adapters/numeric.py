"""Adapters for metrics on numeric rows."""

import math
from collections.abc import Callable, Sequence
from typing import Any, ClassVar

import numpy as np

from gpuclust._arrays import Array, Csr, Device, get_namespace, to_host
from gpuclust._arrays.blocks import sum_blocks
from gpuclust._arrays.lapack import call_linalg
from gpuclust._arrays.sparse import map_stored_values, to_dense
from gpuclust._base import check_choice, check_integer, check_real
from gpuclust._distances.core.metric_adapter import MetricAdapter
from gpuclust._distances.core.metric_dataset import MetricDataset
from gpuclust._distances.core.metric_spec import MetricSpec, resolve_builtin_metric
from gpuclust._distances.pairwise.dispatch import make_distance_matrix
from gpuclust_kernels.distances import derived_metrics, full_row_metrics, metrics

_POWERS = {"euclidean": 2, "sqeuclidean": 2, "manhattan": 1, "chebyshev": math.inf}
_COVARIANCE_ROWS = 4096
# Eigenvalues of a correlation matrix below this fraction of the largest are rounding noise.
_EIGENVALUE_TOLERANCE = 1e-13


def map_values(points: Array | Csr, function: Callable[[Array], Array]) -> Array | Csr:
    """Apply `function` to dense rows, or to the stored entries of sparse ones, in float64."""
    return map_stored_values(points, lambda values: function(values.astype(np.float64, copy=False)))


def normalize_rows(points: Array | Csr) -> Array | Csr:
    """Return float64 rows of norm 1. Zero rows stay zero."""
    points = map_values(points, lambda values: values)
    return MetricDataset(points, resolve_builtin_metric("cosine")).to_euclidean()


def _concatenate_samples(samples: Sequence[Array]) -> Array:
    return get_namespace(samples[0]).concatenate([part.astype(np.float64) for part in samples])


class _Rescaling(MetricAdapter):
    """Subtracts `origin` from dense rows before scaling, so that an offset costs no precision."""

    def fit_parameters(self, samples: Sequence[Array]) -> None:
        if self.parameters["origin"] is None:
            first = samples[0]
            dense = not any(isinstance(part, Csr) for part in samples)
            self.parameters["origin"] = to_host(first[0]) if dense else np.zeros(first.shape[1])

    def get_origin(self, parsed: Array | Csr, device: Device) -> Array:
        return device.put(self.get_array("origin", parsed.shape[1:]))

    def rescale_rows(self, parsed: Array | Csr, device: Device, factors: np.ndarray) -> Array | Csr:
        origin, factors = self.get_origin(parsed, device), device.put(factors)
        if not isinstance(parsed, Csr) or self.parameters["origin"].any():
            return (to_dense(parsed) - origin) * factors
        return map_values(parsed, lambda values: values * factors[parsed.indices])


class Weighted(_Rescaling):
    """The Minkowski family with a weight for each column."""

    defaults: ClassVar = {"w": None, "origin": None}
    supports_sparse = True

    def __init__(self, name: str, parameters: dict[str, Any], builtin: MetricSpec) -> None:
        super().__init__(name, parameters)
        assert builtin.metric is not None
        self.metric = builtin.metric
        by_metric = {resolve_builtin_metric(name).metric: p for name, p in _POWERS.items()}
        self.p = by_metric.get(self.metric, builtin.p)

    def convert_rows(self, parsed: Array | Csr, device: Device) -> Array | Csr:
        weights = self.get_column_values("w", parsed.shape[1])
        return self.rescale_rows(parsed, device, (weights > 0) * weights ** (1 / self.p))

    def get_power(self, n_features: int) -> float:
        return self.p


class Standardized(_Rescaling):
    """Euclidean distance in standard deviations per column. Constant columns are ignored."""

    metric, defaults = metrics.EUCLIDEAN, {"V": None, "origin": None}

    def fit_parameters(self, samples: Sequence[Array]) -> None:
        super().fit_parameters(samples)
        if self.parameters["V"] is None:
            rows = _concatenate_samples(samples)
            self.parameters["V"] = to_host((rows - rows[0]).var(axis=0, ddof=int(len(rows) > 1)))

    def convert_rows(self, parsed: Array, device: Device) -> Array | Csr:
        variances = self.get_column_values("V", parsed.shape[1])
        return self.rescale_rows(parsed, device, _invert_sqrt(variances))


def _invert_sqrt(values: np.ndarray) -> np.ndarray:
    return (values > 0) / np.sqrt(np.where(values > 0, values, 1))


def _decompose_scaled(matrix: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Eigendecompose a symmetric matrix scaled to a unit diagonal, for invariance to units."""
    scales = _invert_sqrt(np.abs(np.diag(matrix)))
    values, vectors = call_linalg("eigh", (matrix + matrix.T) / 2 * scales * scales[:, None])
    return values, vectors, scales


def _compute_pinv(covariance: np.ndarray) -> np.ndarray:
    values, vectors, scales = _decompose_scaled(covariance)
    significant = values * (values > _EIGENVALUE_TOLERANCE * values[-1])
    factor = scales[:, None] * vectors * _invert_sqrt(significant)
    return factor @ factor.T


class Mahalanobis(_Rescaling):
    """Euclidean distance between whitened rows. The small matrices are decomposed on the host."""

    metric, defaults = metrics.EUCLIDEAN, {"VI": None, "V": None, "origin": None}

    def fit_parameters(self, samples: Sequence[Array]) -> None:
        super().fit_parameters(samples)
        n_features, params = samples[0].shape[1], self.parameters
        if params["VI"] is not None and params["V"] is not None:
            raise ValueError("metric='mahalanobis' takes either V or its inverse VI, not both.")
        if params["V"] is not None:
            params["VI"] = _compute_pinv(self.get_array("V", (n_features, n_features)))
            params["V"] = None
        if params["VI"] is None:
            rows = _concatenate_samples(samples)
            rows = rows - rows[0]
            rows -= rows.mean(axis=0)
            scatter = sum_blocks(lambda s: rows[s].T @ rows[s], rows, len(rows), _COVARIANCE_ROWS)
            params["VI"] = _compute_pinv(to_host(scatter) / max(len(rows) - 1, 1))

    def convert_rows(self, parsed: Array, device: Device) -> Array:
        inverse = self.get_array("VI", parsed.shape[1:] * 2)
        values, vectors, _ = _decompose_scaled(inverse)
        if values[0] < -1e-6 * abs(values[-1]):
            raise ValueError("VI of metric='mahalanobis' must be positive semi-definite.")
        axes = (np.sqrt(np.abs(np.diag(inverse)))[:, None] * vectors * values.clip(0) ** 0.5).T
        # Unlike BLAS, the tile kernel gives bit-identical results for a row in any batch.
        product = MetricSpec("linear", derived_metrics.INNER_PRODUCT)
        centered = MetricDataset(parsed - self.get_origin(parsed, device), product)
        components = MetricDataset(device.put(axes), product)
        return make_distance_matrix(centered, components).compute_full()


class KernelDistance(_Rescaling):
    """The distance between rows in a kernel's feature space."""

    defaults: ClassVar = {"kernel": "rbf", "gamma": None, "degree": 3, "coef0": 1, "origin": None}
    supports_sparse = True

    def __init__(self, name: str, parameters: dict[str, Any]) -> None:
        super().__init__(name, parameters)
        params = self.parameters
        kinds = ("rbf", "gaussian", "linear", "poly", "polynomial")
        self.polynomial = check_choice("kernel", params["kernel"], kinds).startswith("poly")
        self.metric = derived_metrics.GAUSSIAN_KERNEL
        if params["kernel"] == "linear":
            self.metric = metrics.EUCLIDEAN
        if self.polynomial:
            self.metric, self.supports_sparse = full_row_metrics.POLYNOMIAL_KERNEL, False
        if params["gamma"] is not None:
            check_real("gamma", params["gamma"], above=True)
        check_integer("degree", params["degree"], 1)
        check_real("coef0", params["coef0"])

    def convert_rows(self, parsed: Array, device: Device) -> Array | Csr:
        if self.metric is metrics.EUCLIDEAN:
            return parsed
        (n_rows, n_features), xp = parsed.shape, device.xp
        root = math.sqrt(self.parameters["gamma"] or 1 / n_features)
        if not self.polynomial:
            return self.rescale_rows(parsed, device, np.full(n_features, root))
        constant = xp.full((n_rows, 1), math.sqrt(self.parameters["coef0"]))
        return xp.concatenate([parsed.astype(np.float64) * root, constant], axis=1)

    def get_power(self, n_features: int) -> float:
        return float(self.parameters["degree"])


class Chord(MetricAdapter):
    metric, supports_sparse = metrics.EUCLIDEAN, True

    def convert_rows(self, parsed: Array | Csr, device: Device) -> Array | Csr:
        return normalize_rows(parsed)


class Haversine(MetricAdapter):
    metric = derived_metrics.GREAT_CIRCLE

    def convert_rows(self, parsed: Array, device: Device) -> Array:
        if parsed.shape[1] != 2:
            raise ValueError(
                "metric='haversine' takes 2 columns, latitude and longitude in radians; "
                f"got {parsed.shape[1]}."
            )
        xp, (latitude, longitude) = device.xp, parsed.astype(np.float64).T
        radius = xp.cos(latitude)
        return xp.stack(
            [radius * xp.cos(longitude), radius * xp.sin(longitude), xp.sin(latitude)], axis=1
        )


class SetMetric(MetricAdapter):
    """Set metrics, in which every nonzero value is a member."""

    supports_sparse = True

    def __init__(self, name: str, parameters: dict[str, Any]) -> None:
        super().__init__(name, parameters)
        self.metric = derived_metrics.DICE if name == "dice" else derived_metrics.JACCARD

    def convert_rows(self, parsed: Array | Csr, device: Device) -> Array | Csr:
        return map_stored_values(parsed, lambda values: (values != 0).astype(np.float32))


class Canberra(MetricAdapter):
    metric, supports_sparse = derived_metrics.CANBERRA, True

    def convert_rows(self, parsed: Array | Csr, device: Device) -> Array | Csr:
        return map_values(parsed, lambda values: values)


class BrayCurtis(MetricAdapter):
    metric = full_row_metrics.BRAY_CURTIS


class NanEuclidean(MetricAdapter):
    metric, allows_nan = full_row_metrics.NAN_EUCLIDEAN, True


class CallableMetric(MetricAdapter):
    """A Python function of two rows, which receives the parameters as keyword arguments."""

    allows_nan = True

    def __init__(self, name: Any, parameters: dict[str, Any]) -> None:
        super().__init__(name, parameters)
        self.metric = full_row_metrics.make_full_row_metric(name)

    def convert_rows(self, parsed: Array, device: Device) -> Array:
        return parsed
