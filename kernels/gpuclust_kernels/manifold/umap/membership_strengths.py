"""UMAP's membership strengths: `exp(-(d - rho) / sigma)` for each row's neighbors."""

import math
from typing import NamedTuple

import numpy as np

from gpuclust_kernels.runtime.kernel import item_kernel
from gpuclust_kernels.runtime.primitives import Array, Scalar, maximum, minimum, to_float32

_SIGMA_FLOOR = np.float32(1e-3)
_ZERO, _ONE = np.float32(0), np.float32(1)


class Calibration(NamedTuple):
    """Rho lies `fraction` of the way from the `rank`-th positive distance to the next one.

    A row's strengths sum to `total`. Sigma is at least 1e-3 times the row's mean distance over
    `n_neighbors`, or times `typical` for a row of zeros. Distances from `limit` on are excluded.
    """

    rank: int
    fraction: Scalar
    total: Scalar
    n_neighbors: Scalar
    typical: Scalar
    limit: Scalar


def _compute_rho(distances: Array, row: int, k: int, params: Calibration) -> Scalar:
    n_zeros = 0
    while n_zeros < k and distances[row, n_zeros] == _ZERO:
        n_zeros += 1
    last = n_zeros + params.rank - 1
    if last + 1 >= k:
        return distances[row, k - 1]
    near = distances[row, last] if params.rank > 0 else distances[row, 0] * _ZERO
    return near + params.fraction * (distances[row, last + 1] - near)


def _solve_decay_rate(excess: Array, row: int, k: int, total: Scalar, max_rate: Scalar) -> Scalar:
    """Run Newton's method on the log of the sum, which is convex, so the rate only increases."""
    for column in range(k):
        total -= _ONE if excess[row, column] == _ZERO else _ZERO
    if total <= _ZERO:
        return max_rate
    rate = _ZERO
    for _ in range(64):
        weight = moment = _ZERO
        for column in range(k):
            diff = excess[row, column]
            term = math.exp(-rate * diff) if diff > _ZERO else _ZERO
            weight, moment = weight + term, moment + term * diff
        if weight <= total * np.float32(1.00001) or rate >= max_rate:
            break
        rate += math.log(weight / total) * weight / moment
    return minimum(rate, max_rate)


@item_kernel
def fill_memberships(
    row: int, distances: Array, params: Calibration, strengths: Array, sigmas: Array, rhos: Array
) -> None:
    """Calibrate one row of sorted distances, which exclude the row itself."""
    k = distances.shape[1]
    while k > 0 and distances[row, k - 1] >= params.limit:
        k -= 1
        strengths[row, k] = _ZERO
    if k == 0:
        sigmas[row], rhos[row] = params.typical * _SIGMA_FLOOR, _ZERO
        return
    rho = _compute_rho(distances, row, k, params)
    # In units of the maximum distance, float32 suffices at every scale.
    unit = distances[row, k - 1] if distances[row, k - 1] > _ZERO else params.typical
    summed = _ZERO
    for column in range(k):
        summed += to_float32(distances[row, column] / unit)
        strengths[row, column] = maximum(to_float32((distances[row, column] - rho) / unit), _ZERO)
    mean = summed / params.n_neighbors if summed > _ZERO else _ONE
    rate = _solve_decay_rate(strengths, row, k, params.total, _ONE / (_SIGMA_FLOOR * mean))
    rate = maximum(rate, np.float32(1e-9))
    for column in range(k):
        strengths[row, column] = math.exp(-rate * strengths[row, column])
    sigmas[row], rhos[row] = unit / rate, rho


@item_kernel
def find_row_maximum(row: int, indptr: Array, strengths: Array, out: Array) -> None:
    """Find the largest entry of a CSR row, or zero."""
    largest = _ZERO
    for entry in range(indptr[row], indptr[row + 1]):
        largest = maximum(largest, strengths[entry])
    out[row] = largest
