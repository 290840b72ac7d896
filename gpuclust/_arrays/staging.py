"""Copies between the host and a GPU. Large arrays pass through pinned memory in chunks.

The driver does the same on one thread; here several threads fill the chunks.
CuPy's `asarray` would pin a complete copy of the array, and cache it.
"""

from typing import Any

import numpy as np

from gpuclust_kernels.runtime import thread_pool

#: Larger arrays are copied in chunks.
MAX_UNCHUNKED_BYTES = 2**24
_CHUNK_BYTES = 2**22
_MAX_THREADS = 8


def _copy_in_chunks(on_gpu: Any, host: np.ndarray, *, is_upload: bool) -> None:
    import cupyx
    from cupy.cuda import get_current_stream

    on_gpu, host = on_gpu.reshape(-1), host.reshape(-1)
    with on_gpu.device:
        stream = get_current_stream()
        # The per-thread default stream is a different stream in each thread.
        stream.synchronize()

    def copy_chunk(start: int, stop: int) -> None:
        with on_gpu.device:
            pinned = cupyx.empty_pinned(stop - start, host.dtype)
            if is_upload:
                pinned[:] = host[start:stop]
                on_gpu[start:stop].set(pinned, stream)
                stream.synchronize()
            else:
                host[start:stop] = on_gpu[start:stop].get(stream, out=pinned)

    with thread_pool.use_threads(min(thread_pool.get_thread_count(), _MAX_THREADS)):
        thread_pool.run_chunks(copy_chunk, len(host), _CHUNK_BYTES // host.itemsize)


def upload_array(xp: Any, host: np.ndarray) -> Any:
    """Copy a C-contiguous array to the current GPU."""
    if host.nbytes <= MAX_UNCHUNKED_BYTES or not host.dtype.isnative:
        return xp.asarray(host)
    on_gpu = xp.empty(host.shape, host.dtype)
    _copy_in_chunks(on_gpu, host, is_upload=True)
    return on_gpu


def download_array(on_gpu: Any) -> np.ndarray:
    """Copy a CuPy array to the host."""
    if on_gpu.nbytes <= MAX_UNCHUNKED_BYTES or not on_gpu.flags.c_contiguous:
        return on_gpu.get()
    host = np.empty(on_gpu.shape, on_gpu.dtype)
    _copy_in_chunks(on_gpu, host, is_upload=False)
    return host
