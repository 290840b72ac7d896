"""Coordinate-wise metrics that run on converted rows, or that have no prefilter."""

import numpy as np

from gpuclust_kernels.distances import metrics
from gpuclust_kernels.distances.metrics import CORRELATION, COSINE, NO_PREFILTER, Metric, add_square
from gpuclust_kernels.runtime.primitives import (
    Lanes,
    Scalar,
    exp,
    fma,
    log,
    maximum,
    minimum,
    select,
    sqrt,
)

_ZERO, _HALF, _ONE, _TWO = np.float32(0), np.float32(0.5), np.float32(1), np.float32(2)


def _count_mismatch(total: Lanes, x: Lanes, y: Lanes, _p: Scalar) -> Lanes:
    return select(x == y, total, total + _ONE)


def _add_relative_diff(total: Lanes, x: Lanes, y: Lanes, _p: Scalar) -> Lanes:
    return select(x == y, total, total + abs(x - y) / (abs(x) + abs(y)))


def _add_chi_square(total: Lanes, x: Lanes, y: Lanes, _p: Scalar) -> Lanes:
    return select(x == y, total, total + (x - y) * (x - y) / (x + y))


def _divide_by_features(total: Lanes, _xx: Lanes, _yy: Lanes, n_features: Scalar) -> Lanes:
    return total / n_features


def _negate_total(total: Lanes, _xx: Lanes, _yy: Lanes, _p: Scalar) -> Lanes:
    return _ZERO - total


def _finish_half_square(total: Lanes, _xx: Lanes, _yy: Lanes, _p: Scalar) -> Lanes:
    return minimum(total * _HALF, _TWO)


def _finish_jaccard(total: Lanes, xx: Lanes, yy: Lanes, _p: Scalar) -> Lanes:
    union = total + xx + yy
    return (union + total) / maximum(union, _ONE)


def _finish_dice(total: Lanes, xx: Lanes, yy: Lanes, _p: Scalar) -> Lanes:
    return fma(total, _TWO, xx + yy) / maximum(xx + yy, _ONE)


def _finish_arc(total: Lanes, _xx: Lanes, _yy: Lanes, _p: Scalar) -> Lanes:
    # Lanes have no arcsine. After halving the angle four times, eight series terms suffice.
    square = minimum(maximum(total, 0.0) / 4.0, 1.0)
    for _ in range(4):
        square = square / (2.0 + 2.0 * sqrt(1.0 - square))
    term = series = sqrt(square)
    for odd in range(1, 15, 2):
        term = term * square * (odd * odd / ((odd + 1.0) * (odd + 2.0)))
        series = series + term
    return 32.0 * series


def _finish_gaussian(total: Lanes, _xx: Lanes, _yy: Lanes, _p: Scalar) -> Lanes:
    # 1 - exp(-t) cancels for small t, so its Taylor series is used there.
    t = maximum(total, 0.0)
    series = 1.0 - t / 8.0
    for order in range(7, 1, -1):
        series = 1.0 - t * series * (1.0 / order)
    return sqrt(2.0 * select(t < 0.03, t * series, 1.0 - exp(-t)))


def _invert_gaussian(distance: Scalar) -> Scalar:
    similarity = 1.0 - 1e-15 - distance * distance / 2.0
    return sqrt(-log(similarity)) if similarity > 0.0 else np.inf


# For these two metrics, `p` is the number of features.
HAMMING = Metric(_count_mismatch, _divide_by_features, NO_PREFILTER)
MEAN_ABSOLUTE = Metric(metrics.add_absolute, _divide_by_features, NO_PREFILTER)
CANBERRA = Metric(_add_relative_diff, metrics.keep_total, NO_PREFILTER)
CHI_SQUARE = Metric(_add_chi_square, metrics.keep_total, NO_PREFILTER)
INNER_PRODUCT = Metric(metrics.subtract_product, _negate_total, NO_PREFILTER)
# On binary rows both are at least the cosine distance, so its prefilter is valid for them.
JACCARD = COSINE._replace(finish=_finish_jaccard)
DICE = COSINE._replace(finish=_finish_dice)
#: For points on the unit sphere. The chord length is a lower bound on the arc length.
GREAT_CIRCLE = Metric(add_square, _finish_arc)
#: For rows that are scaled by sqrt(gamma).
GAUSSIAN_KERNEL = Metric(add_square, _finish_gaussian, length=_invert_gaussian)
#: These equal `HALF_SQUARE` of unit rows, which avoids the cancellation in 1 - x.y.
ON_UNIT_ROWS = (COSINE, CORRELATION)
HALF_SQUARE = Metric(add_square, _finish_half_square)
