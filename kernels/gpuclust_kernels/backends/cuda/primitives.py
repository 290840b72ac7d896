"""The GPU implementations of `gpuclust_kernels.runtime.primitives`. One thread is one lane."""

import math
from typing import Any

import numpy as np
from numba_cuda_mlir import cuda, types
from numba_cuda_mlir.cuda import experimental, libdevice

from gpuclust_kernels.runtime.primitives import Array, Lanes, Scalar

LANES = 1
CUDA = cuda
sqrt = math.sqrt
exp = math.exp
log = math.log
consteval = experimental.consteval
count_leading_zeros = cuda.clz
power = math.pow
floor = libdevice.floorf
fast_divide = libdevice.fast_fdividef
float_as_int = libdevice.float_as_int
int_as_float = libdevice.int_as_float
to_float32 = np.float32
to_float64 = np.float64
to_int32 = np.int32
to_int64 = np.int64


def fma(a: Lanes, b: Lanes, c: Lanes) -> Lanes:
    # This compiler cannot type cuda.fma, but contracts the expression.
    return a * b + c


def load(array: Array, offset: int) -> Lanes:
    return array.ravel()[np.uint64(offset)]


load_panel = load


def store(array: Array, offset: int, values: Lanes) -> None:
    array.ravel()[np.uint64(offset)] = values


def load_pairs(array: Array, pair: int) -> Lanes:
    both = cuda.vector.load(array.ravel(), 2 * pair, 2, alignment=8)
    return both.x, both.y


def gather_pairs(array: Array, pair: int, indices: Array, offset: int) -> Lanes:
    return load_pairs(array, pair + load(indices, offset))


def store_pairs(array: Array, pair: int, firsts: Lanes, seconds: Lanes) -> None:
    store(array, 2 * pair, firsts)
    store(array, 2 * pair + 1, seconds)


def make_lanes(size: int, dtype: Scalar) -> Array:
    return cuda.local.array(size, dtype)


def _identity(values: Lanes) -> Lanes:
    return values


def _get_first(first: Lanes, _second: Lanes) -> Lanes:
    return first


broadcast = reduce_sum = reduce_max = _identity
shift_in = read_lane = _get_first


def pack_mask(mask: Lanes) -> Scalar:
    return 1 if mask else 0


def find_lsb(bits: int) -> Scalar:
    return cuda.ffs(bits) - 1


def select(mask: Lanes, if_true: Lanes, if_false: Lanes) -> Lanes:
    return if_true if mask else if_false


def minimum(a: Lanes, b: Lanes) -> Lanes:
    return min(a, b)


def maximum(a: Lanes, b: Lanes) -> Lanes:
    return max(a, b)


def fast_pow(base: Lanes, exponent: Scalar) -> Lanes:
    scaled = libdevice.fast_log2f(base) * exponent
    return libdevice.exp2f(min(max(scaled, np.float32(-100)), np.float32(100)))


def mma_float16(
    upper: Scalar, lower: Scalar, column: Scalar, a: Scalar, b: Scalar, c: Scalar, d: Scalar
) -> Any:
    # The only shape that every supported GPU has.
    return experimental.inline_ptx(
        "mma.sync.aligned.m16n8k8.row.col.f32.f16.f16.f32"
        " {%0, %1, %2, %3}, {%4, %5}, {%6}, {%7, %8, %9, %10};",
        "=f", np.float32, "=f", np.float32, "=f", np.float32, "=f", np.float32,
        "r", upper, "r", lower, "r", column, "f", a, "f", b, "f", c, "f", d,
    )  # fmt: skip


def pack_float16(first: Scalar, second: Scalar) -> Any:
    return experimental.inline_ptx(
        "{ .reg .f16 a, b; cvt.rn.f16.f32 a, %3; cvt.rn.f16.f32 b, %4;"
        " mov.b32 %0, {a, b}; cvt.f32.f16 %1, a; cvt.f32.f16 %2, b; }",
        "=r", np.int32, "=f", np.float32, "=f", np.float32, "f", first, "f", second,
    )  # fmt: skip


def get_global_address(array: Array) -> Scalar:
    return experimental.inline_ptx(
        "cvta.to.global.u64 %0, %1;", "=l", np.int64, "l", types.ptr(array)
    )


def get_shared_address(array: Array) -> Scalar:
    return experimental.inline_ptx(
        "{ .reg .u64 a; cvta.to.shared.u64 a, %1; cvt.u32.u64 %0, a; }",
        "=r", np.int32, "l", types.ptr(array),
    )  # fmt: skip


def atomic_add(array: Array, index: int, value: Scalar) -> Scalar:
    return cuda.atomic.add(array.ravel(), index, value)


def atomic_min(array: Array, index: int, value: Scalar) -> Scalar:
    return cuda.atomic.min(array.ravel(), index, value)


def compare_and_swap(array: Array, index: int, expected: Scalar, value: Scalar) -> Scalar:
    return cuda.atomic.cas(array, index, np.int32(expected), np.int32(value))


def relaxed_load(array: Array, index: int) -> Scalar:
    return cuda.ldcv(array, index)
