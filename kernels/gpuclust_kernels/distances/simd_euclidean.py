"""Exact squared distances from `LANES` dense rows at once, on the CPU, without packing the rows.

They are bit-identical to `metrics.make_distance_function`: full registers of features are summed
first. The remaining features are processed with one row per lane, so that no lane is idle.
"""

import numpy as np

from gpuclust_kernels.distances.metrics import Pairs, add_square
from gpuclust_kernels.runtime.kernel import lanes_kernel
from gpuclust_kernels.runtime.primitives import (
    LANES,
    Array,
    Lanes,
    broadcast,
    load,
    make_lanes,
    minimum,
    reduce_sum,
    sqrt,
    store,
    to_float64,
)

#: The float64 scratch registers that a batch needs: two totals, and the remaining features.
SCRATCH_REGISTERS = 18
_TAILS = 2


def begin_batch(
    values: Array, rows: Array, first: int, stop: int, offsets: Array, scratch: Array
) -> int:
    """Load up to `LANES` of `rows[first:stop]` and return their number. Other lanes repeat one."""
    n_features = values.shape[1]
    for i in range(LANES):
        offsets[i] = rows[minimum(first + i, stop - 1)] * n_features
        scratch[i] = scratch[LANES + i] = 0.0
    n_full = n_features - n_features % LANES
    for feature in range(n_features - n_full):
        for i in range(LANES):
            scratch[(_TAILS + feature) * LANES + i] = values[0, offsets[i] + n_full + feature]
    return minimum(stop - first, LANES)  # type: ignore[no-any-return]


def compute_two_distances(
    values: Array, n_rows: int, offsets: Array, scratch: Array, centers: Array, one: int, other: int
) -> tuple[Lanes, Lanes]:
    """Return the squared distances from a batch's rows to two centers."""
    n_features, i = values.shape[1], 0
    n_full = n_features - n_features % LANES
    while n_full and i < n_rows:
        a = b = c = d = broadcast(0.0)
        upper, lower, feature = offsets[i], offsets[i + 1], 0
        while feature < n_full:
            u = to_float64(load(centers, one * n_features + feature))
            v = to_float64(load(centers, other * n_features + feature))
            x = to_float64(load(values, upper + feature))
            a, b = add_square(a, x, u, 0), add_square(b, x, v, 0)
            x = to_float64(load(values, lower + feature))
            c, d = add_square(c, x, u, 0), add_square(d, x, v, 0)
            feature += LANES
        scratch[i], scratch[LANES + i] = reduce_sum(a), reduce_sum(b)
        scratch[i + 1], scratch[LANES + i + 1] = reduce_sum(c), reduce_sum(d)
        i += 2
    to_one, to_other = load(scratch, 0), load(scratch, LANES)
    for feature in range(n_full, n_features):
        x = load(scratch, (_TAILS + feature - n_full) * LANES)
        to_one = add_square(to_one, x, centers[one, feature], 0)
        to_other = add_square(to_other, x, centers[other, feature], 0)
    return to_one, to_other


@lanes_kernel
def compute_center_distances(first: int, pairs: Pairs, out: Array) -> None:
    """Write the Euclidean distances from dense rows to each center."""
    offsets, scratch = make_lanes(1, np.int64), make_lanes(SCRATCH_REGISTERS, np.float64)
    values, centers = pairs.queries.values, pairs.stored.values
    distances = make_lanes(2, np.float64)
    n_rows = begin_batch(values, pairs.rows, first, out.shape[0], offsets, scratch)
    for one in range(0, out.shape[1], 2):
        other = minimum(one + 1, out.shape[1] - 1)
        a, b = compute_two_distances(values, n_rows, offsets, scratch, centers, one, other)
        store(distances, 0, sqrt(a))
        store(distances, LANES, sqrt(b))
        for i in range(n_rows):
            out[first + i, one] = distances[i]
            out[first + i, other] = distances[LANES + i]
