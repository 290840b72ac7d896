"""Helpers that reduce synchronization with a GPU. On the CPU, reading a result is free."""

import numpy as np

from gpuclust._arrays.transfers import Array, get_namespace, is_on_gpu, to_host

_GPU_CHECK_INTERVAL = 10


def get_check_interval(like: Array) -> int:
    """Return how many iterations should run before the host reads a stop flag."""
    return _GPU_CHECK_INTERVAL if is_on_gpu(like) else 1


def fetch_scalars(scalars: list[Array]) -> Array:
    """Return scalars of one device as a host array, with one synchronization."""
    first = scalars[0]
    return to_host(get_namespace(first).stack(scalars)) if is_on_gpu(first) else np.array(scalars)
