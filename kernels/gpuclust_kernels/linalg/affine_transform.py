"""An affine map of dense rows. Unlike with BLAS, a row's result is independent of its batch."""

import functools
from typing import NamedTuple

import numpy as np

from gpuclust_kernels.runtime.kernel import Kernel
from gpuclust_kernels.runtime.primitives import (
    LANES,
    Array,
    Lanes,
    Scalar,
    broadcast,
    fma,
    load,
    make_lanes,
    minimum,
    reduce_sum,
    store,
)

#: A tile has this many rows of one or two SIMD vectors: at most twelve registers.
ROWS = 6


class Shape(NamedTuple):
    """The input's shape and element strides, the output's column count, and the panel size."""

    n_rows: int
    n_features: int
    row_stride: int
    column_stride: int
    n_outputs: int
    panel: int


def _get_scalar(array: Array, offset: int) -> Scalar:
    return array[offset]


def _get_zero(_array: Array, _offset: int) -> Scalar:
    return np.float32(0)


def _set_scalar(array: Array, offset: int, value: Scalar) -> None:
    array[offset] = value


def _skip_store(_array: Array, _offset: int, _values: Lanes) -> None:
    """Discard the values, so that the compilers eliminate their computation."""


def _sum_squares(values: Array, start: int, stop: int) -> Scalar:
    even = odd = broadcast(values[0] - values[0])
    while start + 2 * LANES <= stop:
        a, b = load(values, start), load(values, start + LANES)
        even, odd, start = fma(a, a, even), fma(b, b, odd), start + 2 * LANES
    total = reduce_sum(even + odd)
    for offset in range(start, stop):
        total += values[offset] * values[offset]
    return total


def _scan_rows(points: Array, sizes: Shape, first: int, stop: int, block: int, n: int) -> Scalar:
    """Sum the squares of this column block's part of the rows from `first` to `stop`."""
    size = ((stop - first) * sizes.n_features - 1) // n + 1
    start = first * sizes.n_features + block * size
    return _sum_squares(points, start, minimum(start + size, stop * sizes.n_features))


def _scan_columns(points: Array, sizes: Shape, first: int, stop: int, block: int, n: int) -> Scalar:
    """Like `_scan_rows`, for column-major input."""
    total = points[0] - points[0]
    while block < sizes.n_features:
        total += _sum_squares(
            points, block * sizes.column_stride + first, block * sizes.column_stride + stop
        )
        block += n
    return total


@functools.cache
def make_affine_kernel(is_float32: bool, lanes: int, sums: int, subtract_origin: bool) -> Kernel:
    """Return the kernel that fills `LANES` vertically adjacent tiles of `points @ matrix + shift`.

    A tile's row is `sums` (1 or 2) vectors of `lanes` (`LANES` or 1) columns. The arrays are flat.
    `panels` holds the matrix in groups of `panel` columns, and `shift` has the same padding.
    If `subtract_origin`, `origin` is subtracted first; it repeats each value `lanes` times to avoid
    shuffles. Each item also sums the `squares` of its part of `points`, which saves a pass.
    """
    get, set_first = (load, store) if lanes > 1 else (_get_scalar, _set_scalar)
    dtype = np.float32 if is_float32 else np.float64
    get_origin = get if subtract_origin else _get_zero
    set_second = set_first if sums == 2 else _skip_store
    span, second, tile_size = sums * lanes, (sums - 1) * lanes, sums * ROWS

    def store_row(out: Array, offset: int, left: Lanes, right: Lanes) -> None:
        set_first(out, offset, left)
        set_second(out, offset + second, right)

    def map_rows(
        item: int,
        sizes: Shape,
        points: Array,
        origin: Array,
        panels: Array,
        shift: Array,
        out: Array,
        squares: Array,
    ) -> None:
        n_features, n_outputs, panel = sizes.n_features, sizes.n_outputs, sizes.panel
        stride = sizes.row_stride
        n_blocks = (n_outputs - 1) // span + 1
        top, column = item // n_blocks * ROWS * LANES, item % n_blocks * span
        stop = minimum(top + ROWS * LANES, sizes.n_rows)
        first = column // panel * panel * n_features + column % panel
        # With one column block, stores that overrun into this item's later rows are overwritten.
        limit = stop * n_outputs if n_blocks == 1 or column + span <= n_outputs else 0
        tile, last = make_lanes(tile_size, dtype), (stop - 1) * stride
        first_row = top
        if sizes.column_stride > 1:
            # Scanning first prefetches columns sequentially, twice as fast as the tiles would.
            squares[item] = _scan_columns(points, sizes, first_row, stop, item % n_blocks, n_blocks)
        while top < stop:
            r0 = top * stride
            r1, r2 = minimum(r0 + stride, last), minimum(r0 + 2 * stride, last)
            r3, r4 = minimum(r0 + 3 * stride, last), minimum(r0 + 4 * stride, last)
            r5 = minimum(r0 + 5 * stride, last)
            a0 = a1 = a2 = a3 = a4 = a5 = get(shift, column)
            b0 = b1 = b2 = b3 = b4 = b5 = get(shift, column + second)
            offset, index = first, 0
            for feature in range(n_features):
                left, right = get(panels, offset), get(panels, offset + second)
                center = get_origin(origin, feature * lanes)
                x = points[r0 + index] - center
                a0, b0 = fma(left, x, a0), fma(right, x, b0)
                x = points[r1 + index] - center
                a1, b1 = fma(left, x, a1), fma(right, x, b1)
                x = points[r2 + index] - center
                a2, b2 = fma(left, x, a2), fma(right, x, b2)
                x = points[r3 + index] - center
                a3, b3 = fma(left, x, a3), fma(right, x, b3)
                x = points[r4 + index] - center
                a4, b4 = fma(left, x, a4), fma(right, x, b4)
                x = points[r5 + index] - center
                a5, b5 = fma(left, x, a5), fma(right, x, b5)
                offset, index = offset + panel, index + sizes.column_stride
            offset = top * n_outputs + column
            if offset + (ROWS - 1) * n_outputs + span <= limit:
                store_row(out, offset, a0, b0)
                store_row(out, offset + n_outputs, a1, b1)
                store_row(out, offset + 2 * n_outputs, a2, b2)
                store_row(out, offset + 3 * n_outputs, a3, b3)
                store_row(out, offset + 4 * n_outputs, a4, b4)
                store_row(out, offset + 5 * n_outputs, a5, b5)
            else:
                store_row(tile, 0, a0, b0)
                store_row(tile, span, a1, b1)
                store_row(tile, 2 * span, a2, b2)
                store_row(tile, 3 * span, a3, b3)
                store_row(tile, 4 * span, a4, b4)
                store_row(tile, 5 * span, a5, b5)
                for index in range(minimum(n_outputs - column, span)):
                    for row in range(minimum(ROWS, stop - top)):
                        out[offset + row * n_outputs + index] = tile[row * span + index]
            top += ROWS
        if sizes.column_stride == 1:
            squares[item] = _scan_rows(points, sizes, first_row, stop, item % n_blocks, n_blocks)

    return Kernel(map_rows)
