"""Available memory, block sizes that fit in it, and `MemoryError` for work that does not."""

import math
import os
from typing import Any, NamedTuple

import numpy as np

from gpuclust._arrays import Device, cgroups, gpu_memory, is_sparse
from gpuclust._arrays.allocation import format_bytes, get_remaining_bytes
from gpuclust._config import get_config

# Below this size, querying a GPU's free memory takes longer than the computation.
_MIN_CHECKED_BYTES = 2**20
# Footprints are estimates, and a fitted model shares the device with the blocks.
_BLOCK_FRACTION = 0.75
#: float16 input that would exceed this size as float32 is upcast one block at a time.
MAX_UPCAST_BYTES = 2**28
_MIN_BLOCK_ROWS = 16
_SCRATCH_FRACTION = 0.25


class Footprint(NamedTuple):
    """A method's memory use: `copies` of each float row, plus `per_row` bytes.

    A row in a block takes `block_factor` times as much. Independently of the row count, the model
    takes `model_rows` dense rows and `model_matrices` float64 matrices of `n_features` squared.
    On the CPU a block takes at most `max_block_bytes`, because larger blocks are no faster.
    """

    copies: float
    per_row: float = 0
    model_rows: float = 0
    model_matrices: float = 0
    block_factor: float = 1
    max_block_bytes: float = 2**28
    hint: str = "Allow more memory, or fit a smaller model."


def get_host_memory(requested_bytes: float = math.inf) -> float:
    """Return the size of the host's memory, or what this process's cgroups still allow."""
    if not hasattr(os, "sysconf"):
        return math.inf
    physical_bytes = os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES")
    return min(physical_bytes, cgroups.get_available_bytes(requested_bytes))


def get_usable_memory(device: Device, requested_bytes: float) -> float:
    """Return the minimum of `memory_limit` and the bytes that a device can provide.

    If `requested_bytes` are available, the result is only guaranteed to be at least that large.
    """
    limit: float = get_config()["memory_limit"]
    if requested_bytes <= _MIN_CHECKED_BYTES:
        return limit
    if device.gpu is None:
        return min(limit, get_host_memory(requested_bytes))
    requested_bytes = min(limit, requested_bytes)
    return min(limit, gpu_memory.get_available_bytes(device.xp.cuda, device.gpu, requested_bytes))


def limit_batch_size(device: Device, size: int, item_bytes: float, min_size: int = 1) -> int:
    """Reduce a batch size so that its temporaries take a fraction of the remaining memory."""
    max_size = _SCRATCH_FRACTION * get_remaining_bytes(device.gpu) / item_bytes
    return int(min(size, max(max_size, min_size)))


def check_capacity(size: float, capacity: float, resource: str, subject: str, hint: str) -> None:
    """Raise a `MemoryError` if `size` bytes exceed the `capacity` of `resource`."""
    if size > capacity:
        raise MemoryError(
            f"{subject} needs {format_bytes(size)}, and {resource} has {format_bytes(capacity)}. "
            f"{hint}"
        )


def require_memory(device: Device, size: float, subject: str, hint: str) -> None:
    """Raise a `MemoryError` if `size` bytes exceed the usable memory of `device`."""
    capacity = get_usable_memory(device, size)
    resource = "memory_limit" if capacity == get_config()["memory_limit"] else device.name
    check_capacity(size, capacity, resource, subject, hint)


def require_input_memory(X: Any, device: Device, name: str = "X") -> None:
    """Raise a `MemoryError` if a floating-point copy of `X` does not fit on `device`."""
    hint = "This method needs all rows at once: use fewer, or a device with more memory."
    require_memory(device, X.shape[0] * get_row_bytes(X), f"Holding {name}", hint)


def working_dtype(dtype: Any) -> type:
    """Return the dtype of computations: float32 for float16 and float32 input, else float64."""
    # float32 represents booleans and small integers exactly, but scikit-learn uses float64.
    return np.float32 if getattr(dtype, "kind", None) == "f" and dtype.itemsize <= 4 else np.float64


def get_row_bytes(X: Any) -> float:
    """Return the mean row size of an array, sparse matrix or data frame in the working dtype."""
    n_rows, n_features = X.shape
    itemsize = np.dtype(working_dtype(getattr(X, "dtype", None))).itemsize
    return float(8 + X.nnz * (itemsize + 4) / n_rows if is_sparse(X) else n_features * itemsize)


def choose_block_size(X: Any, device: Device, footprint: Footprint) -> int:
    """Return the number of rows of `X` to process at a time: all of them, if they fit."""
    (n_rows, n_features), row_size = map(int, X.shape), get_row_bytes(X)
    model_bytes = footprint.model_rows * max(row_size, 4 * n_features)
    model_bytes += footprint.model_matrices * 8 * n_features**2
    is_float16 = "float16" in str(getattr(X, "dtype", None))
    is_large_float16 = is_float16 and n_rows * row_size > MAX_UPCAST_BYTES

    def estimate_bytes(size: int) -> float:
        factor = 1 if size == n_rows and not is_large_float16 else footprint.block_factor
        return size * factor * (footprint.copies * row_size + footprint.per_row) + model_bytes

    budget = get_usable_memory(device, estimate_bytes(n_rows))
    if estimate_bytes(n_rows) <= budget and not is_large_float16:
        return n_rows
    min_bytes = estimate_bytes(min(n_rows, _MIN_BLOCK_ROWS)) / _BLOCK_FRACTION
    require_memory(device, min_bytes, "The model with a few rows", footprint.hint)
    budget *= _BLOCK_FRACTION
    if device.gpu is None:
        budget = min(budget, model_bytes + footprint.max_block_bytes)
    # A power of two, so that small changes in free memory do not change results.
    size = 1 << max((n_rows - 1).bit_length() - 1, 0)
    while size > _MIN_BLOCK_ROWS and (
        estimate_bytes(size) > budget or (is_large_float16 and size * row_size > MAX_UPCAST_BYTES)
    ):
        size //= 2
    return size
