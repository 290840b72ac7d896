"""Minkowski distances whose powers overflow or underflow, as 6 ** 400 and 0.1 ** 400 do."""

import functools
import math

from gpuclust_kernels.distances import metrics
from gpuclust_kernels.distances.metrics import Metric, Pairs, make_distance_function
from gpuclust_kernels.runtime.kernel import Kernel
from gpuclust_kernels.runtime.primitives import Array, Function, Lanes, Scalar, log, power

#: Underflow has a negligible effect on a sum of powers above this.
MIN_TOTAL = 1e-280
_MIN_LOG_TOTAL = math.log(MIN_TOTAL)


def _add_scaled_power(total: Lanes, x: Lanes, y: Lanes, params: tuple[Scalar, Scalar]) -> Lanes:
    p, max_diff = params
    return total + power(abs(x - y) / max_diff, p)


def _make_scaled_distance(sparse: bool) -> Function:
    compute_max_diff = make_distance_function(metrics.CHEBYSHEV, sparse)
    metric = Metric(_add_scaled_power, metrics.keep_total)
    compute_total = metrics.make_total_function(metric, sparse)

    def compute_scaled(pairs: Pairs, position: int, index: int) -> Scalar:
        """Divide the differences by their maximum, so that the total is in [1, n_features]."""
        max_diff = compute_max_diff(pairs, position, index)
        if max_diff == 0.0:
            return 0.0
        row = pairs.rows[position]
        total = compute_total(pairs.queries, row, pairs.stored, index, (pairs.p, max_diff))
        return max_diff * power(total, 1.0 / pairs.p)

    return compute_scaled


@functools.cache
def make_minkowski_distance(sparse: bool) -> Function:
    """Return an overflow-safe distance function for p > 2."""
    compute_unscaled = make_distance_function(metrics.MINKOWSKI_ABOVE_2, sparse)
    compute_scaled = _make_scaled_distance(sparse)

    def compute_distance(pairs: Pairs, position: int, index: int) -> Scalar:
        # Try the unscaled sum first: it is faster, and preserves ties between integer rows.
        value = compute_unscaled(pairs, position, index)
        is_accurate = value < math.inf and log(value) * pairs.p > _MIN_LOG_TOTAL
        return value if is_accurate else compute_scaled(pairs, position, index)

    return compute_distance


@functools.cache
def make_rescale_kernel(sparse: bool) -> Kernel:
    """Return the kernel that recomputes each entry that is not in (`min_distance`, inf)."""
    compute_scaled = _make_scaled_distance(sparse)

    def recompute_entry(item: int, pairs: Pairs, min_distance: Scalar, out: Array) -> None:
        position, index = item // out.shape[1], item % out.shape[1]
        value = out[position, index]
        if not (value > min_distance and value < math.inf):
            out[position, index] = compute_scaled(pairs, position, index)

    return Kernel(recompute_entry)
