"""Maximum-likelihood power transforms (Box and Cox, 1964; Yeo and Johnson, 2000).

Both families are `expm1(q * t) / q` of a logarithm `t`. For Box-Cox, `t` is `log(x)` and `q` is λ.
For Yeo-Johnson, `t` is `log1p(|x|)` with the sign of `x`, and `q` is λ − 2 where that is negative.
"""

import math
from typing import Any, NamedTuple

import numpy as np
from scipy.optimize import minimize_scalar

from gpuclust._arrays import Array, get_namespace

# With q this small, the formula equals its limit at 0 to full precision.
_MIN_POWER = 1e-19
# With exponents up to this, float64 sums of squares do not overflow.
_MAX_EXPONENT = 340


class PowerFit(NamedTuple):
    """A column's λ, and the `mean` and `deviation` of the family's values at `t - center`.

    Centering `t` only shifts and scales the values, and keeps them distinct when `x**λ` is tiny.
    """

    power: float = 1.0
    center: float = 0.0
    mean: float = 0.0
    deviation: float = 1.0


def compute_logs(values: Array, is_box_cox: bool) -> Array:
    """Return `t`, in float64."""
    xp, values = get_namespace(values), values.astype(np.float64, copy=False)
    return xp.log(values) if is_box_cox else xp.copysign(xp.log1p(abs(values)), values)


def avoid_zero(power: Any) -> Any:
    """Return the scalar or array `q`, with zeros replaced so that the formula can divide by it."""
    return power + _MIN_POWER * (power == 0)


def _compute_bounds(
    minimum: float, maximum: float, is_box_cox: bool, dtype: Any
) -> tuple[float, float]:
    """Return the range of λ, as in SciPy, in which `minimum` and `maximum` do not overflow."""
    limits = np.finfo(dtype)
    if is_box_cox:
        low, high, largest = math.log(minimum), math.log(maximum), math.log(limits.max / 1e4)
        safe = _MAX_EXPONENT / max(high - low, 1e-300)
        lower = max(-safe, largest / low) if low < 0 else -safe
        return lower, min(safe, largest / high) if high > 0 else safe
    size, precision = 2 * math.log1p(20 * max(maximum, -minimum)), math.log(limits.eps)
    lower = (math.log(limits.tiny) - precision) / size
    upper = (math.log(limits.max) + precision) / size
    if maximum <= 0:
        lower, upper = 2 - upper, 2 - lower
    elif minimum < 0:
        lower, upper = max(2 - upper, lower), min(2 - lower, upper)
    return min(lower, 1), max(upper, 1)


def _compute_power_limit(center: float, std: float, dtype: Any) -> float:
    """Return the `q`, towards `-center`, beyond which the values would round to about `-1 / q`."""
    margin = math.log(100 * np.finfo(dtype).eps * abs(center) / std)
    return margin / center if margin < 0 else math.copysign(1, center)


def fit_power(
    values: Array, minimum: float, maximum: float, is_box_cox: bool, output_dtype: Any = None
) -> PowerFit:
    """Maximize the likelihood, which is concave in λ, of non-constant `values` without NaN.

    `output_dtype` is the dtype that must hold the results if they will not be standardized.
    """
    xp, n, logs = get_namespace(values), len(values), compute_logs(values, is_box_cox)
    mean_log = float(logs.sum()) / n
    if is_box_cox or minimum >= 0 or maximum <= 0:
        pivot = 2.0 if maximum <= 0 else 0.0
        center, mean_log, sides = mean_log, 0.0, [(logs - mean_log, pivot)]
    else:
        pivot, center, sides = 0.0, 0.0, [(logs[logs >= 0], 0.0), (logs[logs < 0], 2.0)]
    work = xp.empty(n)
    buffers = xp.split(work, [len(sides[0][0])])

    def compute_moments(power: float) -> tuple[float, float]:
        for (side, offset), buffer in zip(sides, buffers, strict=False):
            xp.expm1(xp.multiply(side, avoid_zero(power - offset), out=buffer), out=buffer)
            xp.multiply(buffer, 1 / avoid_zero(power - offset), out=buffer)
        mean = work.sum() / n
        xp.subtract(work, mean, out=work)
        return mean, math.sqrt(float(work @ work) / n)

    def compute_loss(power: float) -> float:
        return math.log(max(compute_moments(power)[1], 1e-300)) - power * mean_log

    lower, upper = _compute_bounds(minimum, maximum, is_box_cox, output_dtype or np.float64)
    if output_dtype and center:
        limit = pivot + _compute_power_limit(center, compute_moments(pivot)[1] or 1.0, output_dtype)
        limit = min(max(limit, lower), upper)
        lower, upper = (limit, upper) if center > 0 else (lower, limit)
    with np.errstate(over="ignore", invalid="ignore"):
        # Searching in arcsinh(λ) finds typical powers quickly between very wide bounds.
        bounds, options = np.arcsinh([lower, upper]), {"xatol": 1e-8}
        result = minimize_scalar(
            lambda x: compute_loss(math.sinh(x)), bounds=bounds, method="bounded", options=options
        )
        power = math.sinh(result.x)
        mean, deviation = compute_moments(power)
    return PowerFit(power, center, float(mean), deviation or 1.0)
