"""Scatters charges to a regular grid, and interpolates forces from it, with cubic B-splines.

The first coordinate selects the column. A one-dimensional embedding has a grid of one row.
"""

import functools
from typing import NamedTuple

import numpy as np

from gpuclust_kernels.common.lane_arrays import ONE, ZERO, get_slot, set_slot
from gpuclust_kernels.runtime.kernel import Kernel, item_kernel
from gpuclust_kernels.runtime.primitives import (
    LANES,
    Array,
    Function,
    Lanes,
    Scalar,
    atomic_add,
    broadcast,
    floor,
    fma,
    gather_pairs,
    load_pairs,
    make_lanes,
    maximum,
    minimum,
    store,
    to_float32,
    to_int32,
    to_int64,
)

#: Nodes that a point touches along one axis.
STENCIL = 4
# Charges are integers, whose sums do not depend on the order.
_UNIT_CHARGE = np.float32(2**30)
_SIXTH, _HALF = np.float32(1 / 6), np.float32(0.5)


class GridTransform(NamedTuple):
    """Coordinate `x` is `(x - left) * scale` nodes past column 1, and likewise `y` for rows."""

    left: Scalar
    top: Scalar
    scale: Scalar
    rows: int
    columns: int


class ForceField(NamedTuple):
    """The force at each node, as float32 pairs. `values` may have extra rows and columns."""

    grid: GridTransform
    values: Array


def _compute_spline(position: Lanes, n_nodes: int, weights: Array, slot: int) -> Lanes:
    """Store four spline weights and return the first one's node. Outliers are clamped."""
    position = minimum(maximum(position, ZERO), to_float32(n_nodes - STENCIL))
    first = floor(position)
    fraction = position - first
    for side in range(2):
        t = ONE - fraction if side else fraction
        inner = fma(fma(t, _HALF, -ONE), t * t, np.float32(2 / 3))
        set_slot(weights, slot + 1 + side, inner)
        set_slot(weights, slot + 3 - 3 * side, t * t * t * _SIXTH)
    return to_int32(first)


def _locate_stencil(
    embedding: Array, vertex: int, grid: GridTransform, row_stride: int, is_1d: bool, weights: Array
) -> Lanes:
    """Store the column weights, then the row weights, and return the stencil's first node."""
    x, y = load_pairs(embedding, vertex)
    column = _compute_spline((x - grid.left) * grid.scale, grid.columns, weights, 0)
    if is_1d:
        set_slot(weights, STENCIL, broadcast(ONE))
        return column
    row = _compute_spline((y - grid.top) * grid.scale, grid.rows, weights, STENCIL)
    return to_int32(row * row_stride + column)


def _correlate_weights(weights: Array, slot: int) -> tuple[Lanes, Lanes, Lanes, Lanes]:
    """Return the two-sided autocorrelation of an axis's weights at lags 0, 1, 2 and 3."""
    a, b = get_slot(weights, slot), get_slot(weights, slot + 1)
    c, d = get_slot(weights, slot + 2), get_slot(weights, slot + 3)
    lag_0 = fma(a, a, fma(b, b, fma(c, c, d * d)))
    lag_1, lag_2, lag_3 = fma(a, b, fma(b, c, c * d)), fma(a, c, b * d), a * d
    return lag_0, lag_1 + lag_1, lag_2 + lag_2, lag_3 + lag_3


def _multiply_row(lags: tuple[Lanes, ...], near: Array, row: int) -> Lanes:
    tail = fma(lags[2], near[row, 2], lags[3] * near[row, 3])
    return fma(lags[0], near[row, 0], fma(lags[1], near[row, 1], tail))


def _compute_self_similarity(weights: Array, near: Array, is_1d: bool) -> Lanes:
    x_lags = _correlate_weights(weights, 0)
    if is_1d:
        return _multiply_row(x_lags, near, 0)
    y_lags = _correlate_weights(weights, STENCIL)
    total = y_lags[3] * _multiply_row(x_lags, near, 3)
    total = fma(y_lags[2], _multiply_row(x_lags, near, 2), total)
    total = fma(y_lags[1], _multiply_row(x_lags, near, 1), total)
    return fma(y_lags[0], _multiply_row(x_lags, near, 0), total)


def _flush_charges(pending: Array, height: int, first: int, columns: int, charges: Array) -> None:
    for row in range(height):
        for column in range(STENCIL):
            atomic_add(charges, first + row * columns + column, pending[row * STENCIL + column])
            pending[row * STENCIL + column] = 0


@functools.cache
def build_scatter_kernel(is_1d: bool, atomic: bool) -> Kernel:
    """Return the kernel that adds the charges of `batch` vertices, a multiple of `LANES`.

    Items use the rows of `charges` round-robin. If `atomic`, they add atomically, once for each run
    of vertices with the same stencil: the smaller the embedding, the longer the runs. `corrections`
    receives each vertex's negated self-similarity on the grid, computed from `near`, the similarity
    of nodes up to three rows and columns apart.
    """
    height = 1 if is_1d else STENCIL

    def scatter_charges(
        item: int,
        embedding: Array,
        n_points: int,
        batch: int,
        grid: GridTransform,
        near: Array,
        charges: Array,
        corrections: Array,
    ) -> None:
        weights, staged = make_lanes(8, np.float32), make_lanes(16, np.int32)
        corners, base = make_lanes(1, np.int32), item % charges.shape[0] * charges.shape[1]
        pending, pending_first = make_lanes(16, np.int64), -1
        for index in range(height * STENCIL):
            pending[index] = 0
        vertex, stop = item * batch, minimum(item * batch + batch, n_points)
        while vertex < stop:
            corner = _locate_stencil(embedding, vertex, grid, grid.columns, is_1d, weights)
            set_slot(corners, 0, corner)
            store(corrections, vertex, -_compute_self_similarity(weights, near, is_1d))
            for row in range(height):
                for column in range(STENCIL):
                    row_charge = get_slot(weights, STENCIL + row) * _UNIT_CHARGE
                    value = row_charge * get_slot(weights, column)
                    set_slot(staged, row * STENCIL + column, to_int32(value))
            # A constant trip count keeps `staged` in a GPU's registers.
            for lane_index in range(1 if atomic else minimum(LANES, stop - vertex)):
                first = base + corners[lane_index]
                if atomic and first != pending_first:
                    if pending_first >= 0:
                        _flush_charges(pending, height, pending_first, grid.columns, charges)
                    pending_first = first
                for row in range(height):
                    for column in range(STENCIL):
                        charge = to_int64(staged[(row * STENCIL + column) * LANES + lane_index])
                        if atomic:
                            pending[row * STENCIL + column] += charge
                        else:
                            charges[0, first + row * grid.columns + column] += charge
            vertex += LANES
        if atomic:
            _flush_charges(pending, height, pending_first, grid.columns, charges)

    return Kernel(scatter_charges)


@item_kernel
def collect_charges(
    item: int, items_per_row: int, columns: int, charges: Array, density: Array
) -> None:
    """Sum the copies of a grid row's charges into `density[row, :, 0]`, and clear them."""
    row, column = item // items_per_row, item % items_per_row
    while column < columns:
        total, node = 0, row * columns + column
        for copy in range(charges.shape[0]):
            total += charges[copy, node]
            charges[copy, node] = 0
        density[row, column, 0] = to_float32(total) * (ONE / _UNIT_CHARGE)
        column += items_per_row


@functools.cache
def build_interpolator(is_1d: bool) -> Function:
    """Return the function that interpolates forces from a `ForceField` into two slots of `out`."""
    height = 1 if is_1d else STENCIL

    def interpolate_forces(
        field: ForceField, embedding: Array, vertex: int, _: int, out: Array
    ) -> None:
        weights, corners = make_lanes(8, np.float32), make_lanes(1, np.int32)
        row_stride = field.values.shape[1]
        corner = _locate_stencil(embedding, vertex, field.grid, row_stride, is_1d, weights)
        set_slot(corners, 0, corner)
        force_x = force_y = broadcast(ZERO)
        for row in range(height):
            for column in range(STENCIL):
                x, y = gather_pairs(field.values, row * row_stride + column, corners, 0)
                weight = get_slot(weights, STENCIL + row) * get_slot(weights, column)
                force_x, force_y = fma(x, weight, force_x), fma(y, weight, force_y)
        set_slot(out, 0, force_x)
        set_slot(out, 1, force_y)

    return interpolate_forces
