"""t-SNE's conditional probabilities: a Gaussian of each row's distances, at a target perplexity."""

import math

import numpy as np

from gpuclust_kernels.runtime.kernel import item_kernel
from gpuclust_kernels.runtime.primitives import Array, Scalar, maximum, minimum, to_float32

_ZERO, _HALF, _ONE = np.float32(0), np.float32(0.5), np.float32(1)
_INFINITY = np.float32(np.inf)
# Smaller terms than exp(-50) count as zero, so that no later product is subnormal.
_MAX_EXPONENT = np.float32(50)
_TOLERANCE = np.float32(1e-4)
# Bounds on the logarithm of `scale`, the row's maximum distance divided by the bandwidth.
_MIN_LOG_SCALE, _MAX_LOG_SCALE = np.float32(-8), np.float32(70)


def _find_extremes(distances: Array, row: int) -> tuple[Scalar, Scalar]:
    nearest = farthest = distances[row, 0]
    for column in range(distances.shape[1]):
        distance = distances[row, column]
        nearest = minimum(nearest, distance)
        if farthest == _INFINITY or farthest < distance < _INFINITY:
            farthest = distance
    return nearest, farthest


def _compute_exponent(distance: Scalar, nearest: Scalar, farthest: Scalar, scale: Scalar) -> Scalar:
    """Subtract the nearest neighbor's exponent, so that its term is 1 and no sum underflows."""
    if distance == nearest:
        return _ZERO
    difference = to_float32((distance - nearest) / farthest) * scale
    total = to_float32(distance / farthest + nearest / farthest) * scale
    return minimum(difference * total, _MAX_EXPONENT)


def _compute_term(exponent: Scalar) -> Scalar:
    return math.exp(-exponent) if exponent < _MAX_EXPONENT else _ZERO


def _search_bandwidth(
    distances: Array, row: int, nearest: Scalar, farthest: Scalar, entropy: Scalar
) -> tuple[Scalar, Scalar]:
    """Return the scale and the sum of the terms, by Newton's method with a bisection fallback."""
    low, high, total = _MIN_LOG_SCALE, _MAX_LOG_SCALE, _ONE
    scale: Scalar = _ONE
    max_exponent = maximum(_compute_exponent(farthest, nearest, farthest, _ONE), np.float32(1e-30))
    guess = _HALF * math.log(np.float32(6) / max_exponent)
    for _ in range(60):
        scale = math.exp(guess)
        total = first = second = _ZERO
        for column in range(distances.shape[1]):
            exponent = _compute_exponent(distances[row, column], nearest, farthest, scale)
            term = _compute_term(exponent)
            total, first = total + term, first + term * exponent
            second += term * exponent * exponent
        mean = first / total
        excess = math.log(total) + mean - entropy
        if excess > _ZERO:
            low = guess
        else:
            high = guess
        if abs(excess) < _TOLERANCE or high - low < np.float32(2e-5):
            break
        step = _HALF * excess / maximum(second / total - mean * mean, np.float32(1e-30))
        guess += minimum(maximum(step, np.float32(-3)), np.float32(3))
        if guess <= low or guess >= high:
            guess = _HALF * (low + high)
    return scale, total


@item_kernel
def add_probabilities(
    row: int, distances: Array, entropy: Scalar, weight: Scalar, probabilities: Array
) -> None:
    """Add `weight` times a row's distribution. Distances may be unsorted; infinite ones get 0."""
    nearest, farthest = _find_extremes(distances, row)
    scale, total = _search_bandwidth(distances, row, nearest, farthest, entropy)
    for column in range(distances.shape[1]):
        exponent = _compute_exponent(distances[row, column], nearest, farthest, scale)
        probabilities[row, column] += _compute_term(exponent) * (weight / total)
