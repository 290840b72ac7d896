"""Fills arrays with counter-based random numbers, which are the same on every target."""

import numpy as np

from gpuclust_kernels.common.counter_rng import draw_below
from gpuclust_kernels.runtime.kernel import item_kernel
from gpuclust_kernels.runtime.primitives import Array


@item_kernel
def fill_random_integers(index: int, seed: int, bound: int, out: Array) -> None:
    """Write an int32 below `bound`."""
    out[index] = np.int32(draw_below(seed, index, bound))
