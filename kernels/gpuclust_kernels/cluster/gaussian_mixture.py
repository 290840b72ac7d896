"""The E and M steps of a Gaussian mixture, on one block of rows."""

import functools
from typing import NamedTuple

from gpuclust_kernels.runtime.kernel import Kernel, item_kernel, lanes_kernel
from gpuclust_kernels.runtime.primitives import (
    LANES,
    SLICE,
    Array,
    Lanes,
    Scalar,
    broadcast,
    exp,
    fma,
    load,
    log,
    maximum,
    minimum,
    pack_mask,
    select,
    store,
    to_float64,
    to_int64,
)

#: One item sums this many columns of one float64 or two float32 lanes values: twelve registers.
COLUMNS = 6
_MIN_LOG = -1e300


class Responsibilities(NamedTuple):
    """`values[component, row]`, and the rows with nonzero values in each split of the block.

    For split `s`, those are `rows[component, s * split_size:][:counts[s, component]]`.
    """

    values: Array
    rows: Array
    counts: Array
    split_size: int


@functools.cache
def get_full_distance_kernel(vectors: int) -> Kernel:
    """Return the kernel for squared Mahalanobis distances. Lanes are rows.

    `slices[s, feature]` holds `vectors * SLICE` rows. `factors[c]`, or the shared `factors[0]`, is
    an upper triangular matrix in panels of `COLUMNS` columns, the first of which is padded.
    """

    def compute_full_distances(
        item: int, slices: Array, means: Array, factors: Array, zero: Scalar, out: Array
    ) -> None:
        dim, span, second = slices.shape[1], vectors * SLICE, (vectors - 1) * SLICE
        component, index = item // (slices.shape[0] * SLICE), item % (slices.shape[0] * SLICE)
        first = index // SLICE * dim * span + index % SLICE
        factor_index, entry = minimum(component, factors.shape[0] - 1), 0
        left_sum = right_sum = broadcast(zero)
        depth = (dim - 1) % COLUMNS + 1
        while depth <= dim:
            a0 = a1 = a2 = a3 = a4 = a5 = b0 = b1 = b2 = b3 = b4 = b5 = broadcast(zero)
            for feature in range(depth):
                mean, offset = means[component, feature], first + feature * span
                left, right = load(slices, offset) - mean, load(slices, offset + second) - mean
                u = factors[factor_index, entry, 0]
                a0, b0 = fma(left, u, a0), fma(right, u, b0)
                u = factors[factor_index, entry, 1]
                a1, b1 = fma(left, u, a1), fma(right, u, b1)
                u = factors[factor_index, entry, 2]
                a2, b2 = fma(left, u, a2), fma(right, u, b2)
                u = factors[factor_index, entry, 3]
                a3, b3 = fma(left, u, a3), fma(right, u, b3)
                u = factors[factor_index, entry, 4]
                a4, b4 = fma(left, u, a4), fma(right, u, b4)
                u = factors[factor_index, entry, 5]
                a5, b5 = fma(left, u, a5), fma(right, u, b5)
                entry += 1
            left_sum += fma(a0, a0, fma(a1, a1, a2 * a2)) + fma(a3, a3, fma(a4, a4, a5 * a5))
            right_sum += fma(b0, b0, fma(b1, b1, b2 * b2)) + fma(b3, b3, fma(b4, b4, b5 * b5))
            depth += COLUMNS
        offset = component * out.shape[1] + index // SLICE * span + index % SLICE
        store(out, offset, left_sum)
        # Without this store, the compilers drop the second sums.
        if vectors == 2:
            store(out, offset + second, right_sum)

    return Kernel(compute_full_distances, across_lanes=True)


def _add_scaled(total: Lanes, values: Lanes, mean: Scalar, factor: Scalar) -> Lanes:
    scaled = (values - mean) * factor
    return fma(scaled, scaled, total)


@lanes_kernel
def compute_diagonal_distances(
    item: int, slices: Array, means: Array, factors: Array, zero: Scalar, out: Array
) -> None:
    """Compute distances for diagonal `factors`. An item is one row and four components."""
    dim, span, rows, last = slices.shape[1], slices.shape[2], out.shape[1], out.shape[0] - 1
    first, row = item // rows * 4, item % rows
    second, third = minimum(first + 1, last), minimum(first + 2, last)
    fourth = minimum(first + 3, last)
    offset = row // span * dim * span + row % span
    a = b = c = d = broadcast(zero)
    for feature in range(dim):
        values, offset = load(slices, offset), offset + span
        a = _add_scaled(a, values, means[first, feature], factors[first, feature])
        b = _add_scaled(b, values, means[second, feature], factors[second, feature])
        c = _add_scaled(c, values, means[third, feature], factors[third, feature])
        d = _add_scaled(d, values, means[fourth, feature], factors[fourth, feature])
    store(out, first * rows + row, a)
    store(out, second * rows + row, b)
    store(out, third * rows + row, c)
    store(out, fourth * rows + row, d)


def _compute_log_density(squares: Array, peaks: Array, component: int, row: int) -> Scalar:
    square = to_float64(load(squares, component * squares.shape[1] + row))
    value = fma(square, -0.5, peaks[component])
    return select(value > _MIN_LOG, value, _MIN_LOG)


@lanes_kernel
def compute_responsibilities(
    row: int, squares: Array, peaks: Array, cutoff: Scalar, resp: Array, densities: Array
) -> None:
    """Store a row's log density and responsibilities. A log-ratio below `cutoff` gives 0.

    `peaks` holds each weighted component's log density at its mean.
    """
    components, rows = squares.shape[0], squares.shape[1]
    top, total = broadcast(_MIN_LOG), broadcast(0.0)
    for component in range(components):
        top = maximum(top, _compute_log_density(squares, peaks, component, row))
    for component in range(components):
        log_ratio = _compute_log_density(squares, peaks, component, row) - top
        weight = broadcast(0.0)
        if pack_mask(log_ratio > cutoff):
            weight = select(log_ratio > cutoff, exp(maximum(log_ratio, cutoff)), 0.0)
        store(resp, component * rows + row, weight)
        total += weight
    inverse = broadcast(1.0) / total
    for component in range(components):
        store(resp, component * rows + row, load(resp, component * rows + row) * inverse)
    store(densities, row, top + log(total))


@lanes_kernel
def select_component(row: int, squares: Array, peaks: Array, labels: Array) -> None:
    """Store a row's most probable component. Ties go to the lowest index."""
    top, label = _compute_log_density(squares, peaks, 0, row), broadcast(0.0)
    for component in range(1, squares.shape[0]):
        value = _compute_log_density(squares, peaks, component, row)
        top, label = maximum(top, value), select(value > top, to_float64(component), label)
    store(labels, row, to_int64(label))


@item_kernel
def list_nonzero_rows(item: int, resp: Responsibilities) -> None:
    """List the rows of one split that have a nonzero responsibility for one component."""
    split, component = item // resp.counts.shape[1], item % resp.counts.shape[1]
    first = cursor = split * resp.split_size
    for row in range(first, minimum(first + resp.split_size, resp.rows.shape[1])):
        resp.rows[component, cursor] = row
        cursor += 1 if resp.values[component, row] > 0.0 else 0
    resp.counts[split, component] = cursor - first


@item_kernel
def sum_full_moments(
    item: int, points: Array, means: Array, resp: Responsibilities, out: Array
) -> None:
    """Sum `responsibility * x[i] * (x[j] - mean[j])` into `out[split, component, i, j]`, `i <= j`.

    The matrices are padded to blocks of `COLUMNS` by `LANES`, and have no more rows than columns.
    """
    height, dim, components = out.shape[2], out.shape[3], out.shape[1]
    n_vectors, blocks = dim // LANES, height // COLUMNS
    column, top = item % n_vectors * LANES, item // n_vectors % blocks * COLUMNS
    if column + LANES <= top:
        return
    matrix = item // (n_vectors * blocks)
    split, component = matrix // components, matrix % components
    mean, first = load(means, component * dim + column), split * resp.split_size
    t0 = t1 = t2 = t3 = t4 = t5 = broadcast(0.0)
    for index in range(first, first + resp.counts[split, component]):
        row = resp.rows[component, index]
        y = (load(points, row * dim + column) - mean) * resp.values[component, row]
        t0, t1 = fma(y, points[row, top], t0), fma(y, points[row, top + 1], t1)
        t2, t3 = fma(y, points[row, top + 2], t2), fma(y, points[row, top + 3], t3)
        t4, t5 = fma(y, points[row, top + 4], t4), fma(y, points[row, top + 5], t5)
    offset = (matrix * height + top) * dim + column
    store(out, offset, t0)
    store(out, offset + dim, t1)
    store(out, offset + 2 * dim, t2)
    store(out, offset + 3 * dim, t3)
    store(out, offset + 4 * dim, t4)
    store(out, offset + 5 * dim, t5)


@item_kernel
def sum_diagonal_moments(
    item: int, points: Array, means: Array, resp: Responsibilities, out: Array
) -> None:
    """Sum `responsibility * (x[j] - mean[j]) ** (i + 1)` into `out[split, component, i, j]`."""
    dim, components = out.shape[3], out.shape[1]
    matrix, column = item // (dim // LANES), item % (dim // LANES) * LANES
    split, component = matrix // components, matrix % components
    mean, first = load(means, component * dim + column), split * resp.split_size
    total = squares = broadcast(0.0)
    for index in range(first, first + resp.counts[split, component]):
        row = resp.rows[component, index]
        diff = load(points, row * dim + column) - mean
        y = diff * resp.values[component, row]
        total, squares = total + y, fma(y, diff, squares)
    store(out, 2 * matrix * dim + column, total)
    store(out, (2 * matrix + 1) * dim + column, squares)
