"""Makes scores on int8 codes strict lower bounds, and therefore valid for exact results."""

from typing import Any

import numpy as np

from gpuclust_kernels.distances.prefilter import Encoded
from gpuclust_kernels.runtime.kernel import item_kernel
from gpuclust_kernels.runtime.primitives import (
    LANES,
    Array,
    Lanes,
    Scalar,
    broadcast,
    floor,
    fma,
    load,
    reduce_sum,
    sqrt,
    to_float64,
)


def _add_squares(sums: tuple[Lanes, Lanes], values: Lanes, inverse: Scalar) -> Any:
    codes = floor(fma(values, inverse, np.float32(0.5)))
    errors = values * inverse - codes
    return fma(codes, codes, sums[0]), fma(errors, errors, sums[1])


def _sum_squares(normalized: Array, row: int, inverse: Scalar) -> Any:
    """Return the squared norms of a row's codes and of its quantization error, in steps."""
    n_features, zeros, column = normalized.shape[1], broadcast(np.float32(0)), 0
    lane_sums = zeros, zeros
    while column + LANES <= n_features:
        lane_sums = _add_squares(lane_sums, load(normalized, row * n_features + column), inverse)
        column += LANES
    sums = reduce_sum(lane_sums[0]), reduce_sum(lane_sums[1])
    while column < n_features:
        sums = _add_squares(sums, normalized[row, column], inverse)
        column += 1
    return sums


@item_kernel
def fold_quantization_errors(
    row: int, normalized: Array, shrink: Scalar, error_ratio: Scalar, codes: Encoded
) -> None:
    """Lower a row's bias and unit until `INT8_PRODUCTS` never exceeds the squared distance.

    Rows at distance r, with error norms e and f, have codes at a distance q <= r + e + f. By the
    Cauchy-Schwarz inequality, q² / (1 + 2t) - e² / t - f² / t <= r² for every t = `error_ratio`
    above 0. The bound is tightest at t = e / r = f / r.
    """
    unit = to_float64(codes.unit[row])
    code_square, squared_error = _sum_squares(normalized, row, np.float32(1) / codes.unit[row])
    # The constant covers the rounding of the quantization errors themselves.
    error = (sqrt(squared_error) / shrink + np.float32(1e-3)) * unit
    scaled_unit = unit / sqrt(1 + 2 * error_ratio)
    codes.bias[row] = scaled_unit * scaled_unit * code_square * shrink - error * error / error_ratio
    codes.unit[row] = scaled_unit
