"""How much GPU memory CuPy's current allocator can still provide."""

import sys
from typing import Any

from gpuclust._arrays.allocation import suspend_limit

_MIN_PROBE_BYTES = 2**20


def _probe_allocator(allocate: Any, size: int) -> int:
    """Halve `size` until it can be allocated, and return it. The memory is released at once."""
    while size >= _MIN_PROBE_BYTES:
        try:
            allocate(size)
        except (MemoryError, RuntimeError):  # torch's OutOfMemoryError is a RuntimeError.
            size //= 2
        else:
            return size
    return 0


def _query_allocator(cuda: Any, requested_bytes: float) -> float:
    allocate, (free_bytes, total_bytes) = cuda.get_allocator(), cuda.Device().mem_info
    pool: Any = getattr(allocate, "__self__", None)
    if not all(hasattr(pool, name) for name in ("free_bytes", "get_limit", "used_bytes")):
        # RMM's and torch's allocators report neither their cached bytes nor their limits to CuPy.
        return _probe_allocator(allocate, int(min(requested_bytes, total_bytes)))
    # The driver counts the pool's cached blocks as used.
    available: int = free_bytes + pool.free_bytes()
    limit = pool.get_limit()  # 0 if neither CUPY_GPU_MEMORY_LIMIT nor `set_limit` was used.
    return min(available, max(limit - pool.used_bytes(), 0)) if limit else available


def get_available_bytes(cuda: Any, gpu: int, requested_bytes: float) -> float:
    """Return the bytes that can be allocated on `gpu`, possibly capped at `requested_bytes`."""
    with cuda.Device(gpu), suspend_limit(gpu):
        available = _query_allocator(cuda, requested_bytes)
        torch_cuda = sys.modules.get("torch.cuda")
        if available < requested_bytes and torch_cuda is not None and torch_cuda.is_initialized():
            torch_cuda.empty_cache()  # Returns torch's unused blocks to the driver.
            available = _query_allocator(cuda, requested_bytes)
    return available
