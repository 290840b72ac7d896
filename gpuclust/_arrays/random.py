"""Random arrays generated on the device, with the same values on every device."""

import math

import numpy as np

from gpuclust._arrays.transfers import Array, get_namespace
from gpuclust_kernels.common.random_arrays import fill_random_integers


def _draw_integers(like: Array, size: int, bound: int, seed: int) -> Array:
    integers = get_namespace(like).empty(size, np.int32)
    fill_random_integers(size, int(seed), bound, integers, cost=2)
    return integers


def draw_uniform(like: Array, shape: tuple[int, ...], seed: int) -> Array:
    """Return float32 values uniform in [-1, 1), on the device of `like`."""
    values = _draw_integers(like, math.prod(shape), 2**24, seed).astype(np.float32)
    return (values * np.float32(2**-23) - np.float32(1)).reshape(shape)


def draw_permutation(like: Array, size: int, seed: int) -> Array:
    """Return the int32 numbers below `size` in random order, on the device of `like`."""
    keys = _draw_integers(like, size, 2**31, seed).astype(np.int64) << 32
    keys |= get_namespace(like).arange(size)
    keys.sort()
    return keys.astype(np.int32)
