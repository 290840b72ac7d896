"""Array operations in fixed blocks, so that results do not depend on the thread count."""

from collections.abc import Callable

import numpy as np

from gpuclust._arrays.blas_threads import limit_this_thread
from gpuclust._arrays.transfers import Array, is_on_gpu
from gpuclust_kernels.runtime import thread_pool

_GPU_BLOCK_FACTOR = 32
# One thread reads this many bytes in the time that it takes to wake and join another.
_SCAN_BYTES = 2**23
# BLAS packs both operands of a larger product, which dominates the time if there are few columns.
_MAX_PANEL_PRODUCTS, _MAX_THIN_COLUMNS, _THIN_BLOCK_VALUES = 900_000, 24, 2**20


def flatten_view(values: Array) -> Array:
    """Return the values as a 1-D array in memory order: a view, if they are contiguous."""
    return (values.T if values.flags.f_contiguous else values).reshape(-1)


def get_block_size(n_items: int, max_size: int, item_size: int = 1) -> int:
    """Return the items per block for one block, or an even number, each of at most `max_size`."""
    n_blocks = -(-n_items * item_size // max_size)
    return -(-n_items // (n_blocks + n_blocks % 2)) if n_blocks > 1 else max_size


def get_scan_size(values: Array) -> int:
    """Return the block size along axis 0 for a computation that reads each value once."""
    return get_block_size(len(values), max(1, _SCAN_BYTES * len(values) // max(values.nbytes, 1)))


def map_blocks[ResultT](
    function: Callable[[slice], ResultT], like: Array, n_items: int, size: int
) -> list[ResultT]:
    """Return `function(block)` for consecutive blocks of a range, in order.

    On the CPU, blocks of `size` run in the thread pool. A GPU runs larger blocks sequentially.
    """
    if is_on_gpu(like):
        size *= _GPU_BLOCK_FACTOR
        return [function(slice(i, min(i + size, n_items))) for i in range(0, n_items, size)]
    results = {}

    def run_block(start: int, stop: int) -> None:
        with limit_this_thread():
            results[start] = function(slice(start, stop))

    thread_pool.run_chunks(run_block, n_items, size)
    return [results[start] for start in sorted(results)]


def _split_panels(matrix: Array, height: int) -> tuple[Array, Array]:
    """View a matrix as a stack of panels of `height` rows, and the remaining rows."""
    n_panels = len(matrix) // height
    head, rest = matrix[: n_panels * height], matrix[n_panels * height :]
    return head.reshape(n_panels, height, matrix.shape[1]), rest


def _get_panel_height(tall: Array, n_columns: int) -> int:
    """Return the panel height for a product with `n_columns` columns, or 0 to leave it unsplit."""
    height = _MAX_PANEL_PRODUCTS // max(1, tall.shape[1] * n_columns)
    return height if n_columns <= _MAX_THIN_COLUMNS <= height < len(tall) else 0


def matmul(a: Array, b: Array) -> Array:
    """Return `a @ b` for two matrices, in parallel over the rows of `a`."""
    if is_on_gpu(a):
        return a @ b
    out = np.empty((len(a), b.shape[1]), np.result_type(a, b))
    if not (height := _get_panel_height(a, b.shape[1])):
        size = get_block_size(len(a), max(128, 2**24 // max(1, b.size)))
        map_blocks(lambda rows: np.matmul(a[rows], b, out=out[rows]), a, len(a), size)
        return out
    b = np.ascontiguousarray(b)

    def multiply_block(rows: slice) -> None:
        inputs, outputs = _split_panels(a[rows], height), _split_panels(out[rows], height)
        for part, result in zip(inputs, outputs, strict=True):
            np.matmul(part, b, out=result)

    size = get_block_size(len(a), max(height, _THIN_BLOCK_VALUES // a.shape[1]))
    map_blocks(multiply_block, a, len(a), size)
    return out


def multiply_transposed(a: Array, b: Array) -> Array:
    """Return `a.T @ b` for tall matrices, on this thread."""
    if is_on_gpu(a) or not (height := _get_panel_height(a, b.shape[1])):
        return a.T @ b
    (a_panels, a_rest), (b_panels, b_rest) = _split_panels(a, height), _split_panels(b, height)
    return (a_panels.transpose(0, 2, 1) @ b_panels).sum(axis=0) + a_rest.T @ b_rest
