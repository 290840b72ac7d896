"""Affine maps whose result for a row does not depend on the batch."""

import numpy as np

from gpuclust._arrays import Array, Csr, Tuning, get_namespace, map_blocks
from gpuclust._arrays.blas_threads import process_limit
from gpuclust._arrays.linalg import flatten_view
from gpuclust._arrays.sparse import multiply_sparse, pad_columns
from gpuclust._base.validation import check_values, is_safe_squared_norm
from gpuclust_kernels.linalg.affine_transform import ROWS, Shape, make_affine_kernel
from gpuclust_kernels.runtime.kernel import get_target

_BLOCK_PRODUCTS = 2**25


def _pack_panels(matrix: Array, size: int, dtype: np.dtype) -> Array:
    """Pack the columns of `matrix` into a flat array of panels of `size` columns."""
    padded = pad_columns(matrix, size, dtype)
    if padded.shape[1] > size:
        padded = padded.reshape(len(matrix), padded.shape[1] // size, size).transpose(1, 0, 2)
    return padded.ravel()


def _check_points(points: Array | Csr, estimator: object) -> None:
    if estimator is not None:
        with process_limit:
            check_values(points, "X", estimator)


def multiply_row(row: Array, matrix: Array) -> Array:
    """Return `row @ matrix` without BLAS."""
    return (row[:, None] * matrix).sum(axis=0)


def apply_affine(
    points: Array | Csr,
    origin: Array | None,
    matrix: Array,
    shift: Array | float = 0,
    estimator: object = None,
) -> Array:
    """Return `(points - origin) @ matrix + shift`, or `points @ matrix` if `origin` is None.

    The result has the promoted dtype of `points` and `origin` (or `matrix`). Dense points may be in
    C or Fortran order. If an `estimator` is given, the values are validated on its behalf, in the
    same pass where possible. BLAS need not be limited to one thread.
    """
    xp, (n_features, columns), n_rows = get_namespace(points), matrix.shape, points.shape[0]
    dtype = np.promote_types(points.dtype, (matrix if origin is None else origin).dtype)
    if isinstance(points, Csr):
        _check_points(points, estimator)
        # Centering after the product causes cancellation, so it uses float64.
        matrix = matrix.astype(np.float64, copy=False)
        product = multiply_sparse(points, matrix)
        if origin is not None:
            product += shift - multiply_row(origin, matrix)
        return product.astype(dtype, copy=False)
    target = get_target(points)
    # Full registers would be mostly padding for one or two columns.
    lanes = target.LANES if columns > 2 else 1
    # float64 lanes take two registers, and only AVX-512 then has registers left for the origin.
    is_double = lanes > 1 and dtype == np.float64
    sums = 1 if is_double or columns <= lanes else 2
    is_fused = origin is not None and (lanes == 16 or not is_double)
    # Adjacent GPU threads share a panel. On the CPU, each column block has its own.
    panel = Tuning(cpu=sums * lanes, gpu=target.PANEL).get_for(points)
    panels, padded = _pack_panels(matrix, panel, dtype), xp.zeros(columns + panel, dtype)
    padded[:columns] = shift
    repeated = xp.asarray(origin, dtype).repeat(lanes) if is_fused else padded
    kernel = make_affine_kernel(dtype == np.float32, lanes, sums, is_fused)
    group = ROWS * target.LANES
    n_blocks, out = -(-columns // (sums * lanes)), xp.empty((n_rows, columns), dtype)

    def map_block(block: Array, part: Array) -> Array:
        row_stride, column_stride = (n_features, 1) if block.flags.c_contiguous else (1, len(block))
        sizes = Shape(len(block), n_features, row_stride, column_stride, columns, panel)
        squares = xp.empty(-(-len(block) // group) * n_blocks, block.dtype)
        arguments = sizes, flatten_view(block), repeated, panels, padded, part.ravel(), squares
        kernel(len(squares), *arguments, cost=group * (1 + n_features / 3))
        return squares

    def center_and_map(rows: slice) -> None:
        block = points[rows]
        map_block(block.astype(dtype) if origin is None else block - origin, out[rows])

    if is_fused or (origin is None and points.dtype == dtype):
        squares = map_block(points, out)
        if estimator is not None and not (n_blocks and is_safe_squared_norm(squares.max())):
            _check_points(points, estimator)
    else:
        _check_points(points, estimator)
        groups = _BLOCK_PRODUCTS // (group * (n_features + 32) * (columns + 16))
        map_blocks(center_and_map, points, n_rows, group * max(1, groups))
    return out
