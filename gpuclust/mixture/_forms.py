"""Converts a mixture's parameters between their public and internal shapes, and validates them."""

from typing import Any

import numpy as np
from sklearn.utils import check_array

from gpuclust._arrays import Array, get_device, get_namespace, to_host
from gpuclust._arrays.lapack import call_linalg
from gpuclust._base.containers import check_unmasked

COVARIANCE_TYPES = ("full", "tied", "diag", "spherical")


def to_public_shape(values: Array, cov_type: str) -> Array:
    """Drop the axis along which covariances, precisions or factors repeat."""
    return values[0] if cov_type == "tied" else values[:, 0] if cov_type == "spherical" else values


def to_internal_shape(values: Array, cov_type: str, n_features: int) -> Array:
    """Undo `to_public_shape`, in float64."""
    values = values.astype(np.float64)
    if cov_type == "spherical":
        return get_namespace(values).repeat(values[:, None], n_features, axis=1)
    return values[None] if cov_type == "tied" else values


def get_matrix_dimensions(cov_type: str) -> tuple[str, ...]:
    """Return the names of the public dimensions of covariances, precisions and factors."""
    dimensions = ("n_components", "n_features", "n_features")
    n_dimensions = {"full": 3, "diag": 2}.get(cov_type, 1)
    return dimensions[1:] if cov_type == "tied" else dimensions[:n_dimensions]


def to_upper_factors(factors: Array) -> Array:
    """Return upper triangular factors of `factors @ factors.T`, as the kernels require."""
    if factors.ndim < 3 or not get_namespace(factors).tril(factors, -1).any():
        return factors
    host_factors = to_host(factors)
    return get_device(factors).put(_factor_precisions(host_factors @ host_factors.mT))


def scale_noise(noise: np.ndarray, factor: np.ndarray, covariance: np.ndarray) -> np.ndarray:
    """Transform standard normal rows `noise` to have the given `covariance`.

    The precision's `factor` is better conditioned, so it is used unless `covariance` was modified.
    """
    inverse = 1 / factor if factor.ndim == 1 else call_linalg("inv", factor)
    implied = inverse**2 if factor.ndim == 1 else inverse.T @ inverse
    if np.isinf(covariance).any() or abs(implied - covariance).max() <= 1e-4 * implied.max():
        return noise / factor if factor.ndim == 1 else noise @ inverse  # type: ignore[no-any-return]
    if factor.ndim == 1:
        return noise * np.sqrt(covariance)  # type: ignore[no-any-return]
    variances, axes = call_linalg("eigh", covariance)
    return noise @ (axes * np.sqrt(variances.clip(0))).T  # type: ignore[no-any-return]


def count_free_parameters(cov_type: str, k: int, n_features: int) -> int:
    """Return the number of free parameters of a mixture with `k` components."""
    triangle = n_features * (n_features + 1) // 2
    shapes = {"full": k * triangle, "tied": triangle, "diag": k * n_features, "spherical": k}
    return shapes[cov_type] + k * n_features + k - 1


def _check_shape(name: str, value: Any, shape: tuple[int, ...]) -> np.ndarray:
    value = to_host(check_unmasked(value, name))
    values = check_array(value, dtype="f8", ensure_2d=False, allow_nd=True, input_name=name)
    if values.shape != shape:
        raise ValueError(
            f"The parameter {name!r} should have the shape {shape}, not {values.shape}."
        )
    return values


def _factor_precisions(precisions: np.ndarray) -> np.ndarray:
    if precisions.ndim == 2:
        if precisions.min() <= 0:
            raise ValueError("The parameter 'precisions_init' should be positive.")
        return np.sqrt(precisions)
    error = ValueError("The parameter 'precisions_init' should be symmetric, positive-definite.")
    if abs(precisions - precisions.mT).max() > 1e-5 * abs(precisions).max():
        raise error
    try:
        # Reversing both axes turns a lower triangle into an upper one.
        return call_linalg("cholesky", precisions[:, ::-1, ::-1])[:, ::-1, ::-1]
    except np.linalg.LinAlgError:
        raise error from None


def check_init_params(
    cov_type: str, k: int, n_features: int, weights: Any, means: Any, precisions: Any
) -> dict[str, np.ndarray]:
    """Validate the initial parameters that are not None, and return them by `Mixture` field."""
    params = {}
    if weights is not None:
        params["weights"] = values = _check_shape("weights_init", weights, (k,))
        if values.min() < 0 or abs(values.sum() - 1) > 1e-6:
            raise ValueError("The parameter 'weights_init' should be non-negative and add up to 1.")
    if means is not None:
        params["means"] = _check_shape("means_init", means, (k, n_features))
    if precisions is not None:
        sizes = {"n_components": k, "n_features": n_features}
        shape = tuple(sizes[name] for name in get_matrix_dimensions(cov_type))
        values = _check_shape("precisions_init", precisions, shape)
        values = to_internal_shape(values, cov_type, n_features)
        params["factors"] = _factor_precisions(values)
        params["covariances"] = 1 / values if values.ndim == 2 else call_linalg("inv", values)
    return params
