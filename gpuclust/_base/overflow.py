"""Detects results that overflow to infinity."""

from typing import Any

import numpy as np

from gpuclust._arrays import Array, Csr, get_namespace
from gpuclust._arrays.transfers import get_stored_values


class MagnitudeError(ValueError):
    """The input is finite, but its results would overflow or underflow."""


def get_max_magnitude(points: Array | Csr) -> float:
    """Return the largest absolute value in an array or a `Csr`."""
    values = get_stored_values(points)
    return max(-float(values.min()), float(values.max())) if values.size else 0.0


def cast_if_finite(values: Array, dtype: Any) -> Array:
    """Return a C-contiguous copy in `dtype`, or in float64 if `dtype` would overflow."""
    with np.errstate(over="ignore"):
        cast = values.astype(dtype, order="C")
    if cast.dtype == np.float64 or not get_namespace(cast).isinf(cast).any():
        return cast
    return values.astype(np.float64, order="C")


def check_no_overflow(result: Array, description: str) -> Array:
    """Return a result that was computed from finite input, or raise if it is not finite."""
    if not get_max_magnitude(result) < np.inf:
        alternative = ", or convert it to float64" if result.dtype == np.float32 else ""
        raise MagnitudeError(f"{description} overflows {result.dtype}. Rescale X{alternative}.")
    return result
