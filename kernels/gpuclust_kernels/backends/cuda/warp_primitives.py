"""The primitives that differ when a whole warp runs one item, and its threads are the lanes.

Every thread runs the item's scalar code, so the item must not write a scalar that it read unless
a cross-lane function is called in between, and only one thread may call `atomic_add`.
"""

import numpy as np
from numba_cuda_mlir import cuda

from gpuclust_kernels.runtime.primitives import Array, Lanes, Scalar

LANES = 32
_FULL_MASK = 0xFFFFFFFF
#: Primitives that assume a single lane, and are not available here.
read_lane = make_lanes = shift_in = load_pairs = gather_pairs = store_pairs = None
atomic_min = compare_and_swap = None


def load(array: Array, offset: int) -> Lanes:
    return array.ravel()[np.uint64(offset + (cuda.threadIdx.x & (LANES - 1)))]


def store(array: Array, offset: int, values: Lanes) -> None:
    array.ravel()[np.uint64(offset + (cuda.threadIdx.x & (LANES - 1)))] = values


def reduce_sum(values: Lanes) -> Scalar:
    for bit in range(5):
        values += cuda.shfl_xor_sync(_FULL_MASK, values, 1 << bit)
    return values


def reduce_max(values: Lanes) -> Scalar:
    for bit in range(5):
        values = max(values, cuda.shfl_xor_sync(_FULL_MASK, values, 1 << bit))
    return values


def pack_mask(mask: Lanes) -> Scalar:
    return np.int64(cuda.ballot_sync(_FULL_MASK, mask)) & _FULL_MASK


def get_item_thread() -> Scalar:
    return np.int64(cuda.threadIdx.x) & (LANES - 1)


def get_item_thread_count() -> Scalar:
    return LANES


sum_item_threads = reduce_sum


def sync_item_threads() -> None:
    cuda.syncwarp()
