"""Random numbers as a hash of counters, so that no thread carries state."""

import numpy as np

from gpuclust_kernels.runtime.primitives import Scalar

_MASK_32 = 0xFFFFFFFF


def _mix_bits(bits: Scalar) -> Scalar:
    # Odd multipliers below 2**31, so that products stay within int64.
    bits = ((bits ^ (bits >> 16)) * 0x7FEB352D) & _MASK_32
    bits = ((bits ^ (bits >> 15)) * 0x735A2D97) & _MASK_32
    return bits ^ (bits >> 16)


def draw_below(seed: int, counter: int, bound: int) -> Scalar:
    """Return an integer below `bound`, which is at most 2**31."""
    bits = _mix_bits((_mix_bits(np.int64(seed) & _MASK_32) + counter) & _MASK_32)
    return (bits * bound) >> 32
