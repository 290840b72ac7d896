"""On compiled kernels, the emulator matches NumPy and detects injected bugs."""

import math
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from tests.support import ptx_emulator
from tests.support.ptx_emulator import KernelFaultError

gpu = pytest.importorskip("numba_cuda_mlir.cuda")
types = pytest.importorskip("numba_cuda_mlir.numba_cuda.types")

pytestmark = pytest.mark.cuda

# The compiler has one backend for compute capabilities below 10, and another from 10 on.
BOTH_BACKENDS = pytest.mark.parametrize("cc", [(7, 5), (12, 0)], ids=["sm_75", "sm_120"])
N = 64


def compile_to_ptx(function, arrays, cc=(7, 5), **options):
    signature = tuple(types.Array(getattr(types, a.dtype.name), a.ndim, "C") for a in arrays)
    return gpu.compile_ptx(function, signature, cc=cc, **options)[0]


def flatten_arrays(arrays):
    def flatten_array(array):
        strides = [stride // array.itemsize for stride in array.strides]
        return array, array, *map(np.int64, (0, *array.shape, *strides))

    return [part for array in arrays for part in flatten_array(array)]


def run_kernel(function, *arrays, cc=(7, 5), blocks=1, threads=N, fastmath=False, **order):
    """Run in place, and return the last array."""
    kernel = ptx_emulator.Kernel(compile_to_ptx(function, arrays, cc, fastmath=fastmath))
    kernel((blocks,), (threads,), flatten_arrays(arrays), **order)
    return arrays[-1]


def apply_float_operators(a, b, out):
    i = gpu.grid(1)
    x, y = a[i], b[i]
    out[0, i], out[1, i], out[2, i], out[3, i] = x + y, x - y, x * y, x / y
    out[4, i], out[5, i], out[6, i] = min(x, y), max(x, y), math.copysign(x, y)
    out[7, i], out[8, i], out[9, i] = math.floor(x), math.ceil(x), math.sqrt(abs(x))
    out[10, i] = -x if x < y else y


@BOTH_BACKENDS
@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_float_arithmetic_is_exact(dtype, cc):
    a, b = (10 * np.random.default_rng(0).normal(size=(2, N))).astype(dtype)
    expected = [a + b, a - b, a * b, a / b, np.minimum(a, b), np.maximum(a, b), np.copysign(a, b)]
    expected += [np.floor(a), np.ceil(a), np.sqrt(abs(a)), np.where(a < b, -a, b)]
    assert_array_equal(
        run_kernel(apply_float_operators, a, b, np.zeros((11, N), dtype), cc=cc), expected
    )


def apply_math_functions(unit, large, out):
    i = gpu.grid(1)
    x, y = unit[i], large[i]
    out[0, i], out[1, i], out[2, i] = math.exp(x), math.log(y), math.pow(y, x)
    out[3, i], out[4, i], out[5, i] = math.sin(y), math.cos(y), math.asin(x)
    out[6, i], out[7, i], out[8, i] = math.tanh(x), math.log1p(y), math.atan2(x, y)


@BOTH_BACKENDS
@pytest.mark.parametrize(
    ("dtype", "fastmath", "largest", "tolerance"),
    [
        (np.float32, False, 1e12, 1e-6),
        (np.float64, False, 1e30, 2e-15),
        (np.float32, True, 9, 1e-5),
    ],
)
def test_library_functions(dtype, fastmath, largest, tolerance, cc):
    unit, large = np.linspace(-1, 1, N, dtype=dtype), np.geomspace(1e-3, largest, N, dtype=dtype)
    actual = run_kernel(
        apply_math_functions, unit, large, np.zeros((9, N), dtype), cc=cc, fastmath=fastmath
    )
    x, y = unit.astype(float), large.astype(float)
    expected = [np.exp(x), np.log(y), y**x, np.sin(y), np.cos(y), np.arcsin(x)]
    assert_allclose(actual, [*expected, np.tanh(x), np.log1p(y), np.arctan2(x, y)], rtol=tolerance)


def apply_integer_operators(a, b, out):
    i = gpu.grid(1)
    x, y = a[i], b[i]
    out[0, i], out[1, i], out[2, i], out[3, i], out[4, i] = x + y, x - y, x * y, x // y, x % y
    out[5, i], out[6, i], out[7, i], out[8, i] = x & y, x | y, x ^ y, ~x
    out[9, i], out[10, i], out[11, i] = min(x, y), max(x, y), x < y


@BOTH_BACKENDS
@pytest.mark.parametrize("dtype", [np.int8, np.uint8, np.int16, np.int32, np.int64, np.uint64])
def test_integer_arithmetic(dtype, cc):
    limits, rng = np.iinfo(dtype), np.random.default_rng(0)
    a = rng.integers(limits.min, limits.max, N, dtype)
    b = rng.integers(limits.min, limits.max, N, dtype) >> limits.bits // 2 | 2
    expected = [a + b, a - b, a * b, a // b, a % b, a & b, a | b, a ^ b, ~a]
    expected += [np.minimum(a, b), np.maximum(a, b), a < b]
    assert_array_equal(
        run_kernel(apply_integer_operators, a, b, np.zeros((12, N), dtype), cc=cc), expected
    )


SQUARES = np.arange(8, dtype=np.int64) ** 2


def read_lookup_arrays(keys, out):
    i = gpu.grid(1)
    multiples = gpu.local.array(16, np.int64)
    for j in range(16):
        multiples[j] = i * j
    gpu.syncthreads()
    out[i] = multiples[keys[i]] + gpu.const.array_like(SQUARES)[keys[i] & 7]


@BOTH_BACKENDS
def test_local_arrays_and_constants(cc):
    keys = np.arange(N) * 7 % 16
    actual = run_kernel(read_lookup_arrays, keys, np.zeros(N, np.int64), cc=cc)
    assert_array_equal(actual, np.arange(N) * keys + SQUARES[keys & 7])


def apply_collectives(values, out):
    i = gpu.grid(1)
    x = values[i]
    out[0, i], out[1, i] = gpu.shfl_xor_sync(-1, x, 5), gpu.shfl_sync(-1, x, 3)
    out[2, i], out[3, i] = gpu.shfl_up_sync(-1, x, 2), gpu.shfl_down_sync(-1, x, 2)
    out[4, i] = np.uint32(gpu.ballot_sync(-1, x & 1 == 1))
    out[5, i], out[6, i] = gpu.any_sync(-1, i == 40), gpu.all_sync(-1, i != 40)
    out[7, i] = gpu.syncthreads_count(np.int32(i % 3 == 0))
    out[8, i] = gpu.syncthreads_or(np.int32(i == 40))


@BOTH_BACKENDS
@pytest.mark.parametrize("reverse", [False, True])
def test_shuffles_votes_and_counting_barriers(reverse, cc):
    values = np.random.default_rng(0).integers(2**62, size=N)
    actual = run_kernel(
        apply_collectives, values, np.zeros((9, N), np.int64), cc=cc, reverse=reverse
    )
    i = np.arange(N)
    lane, warp = i % 32, i // 32
    sources = [i ^ 5, 32 * warp + 3, np.where(lane < 2, i, i - 2), np.where(lane > 29, i, i + 2)]
    assert_array_equal(actual[:4], values[sources])
    assert_array_equal(actual[4], ((values & 1) << lane).reshape(2, 32).sum(axis=1)[warp])
    assert_array_equal(actual[5:], [warp == 1, warp == 0, [22] * N, [1] * N])


def apply_atomics(values, out):
    x = values[gpu.grid(1)]
    gpu.atomic.add(out, 0, x)
    gpu.atomic.min(out, 1, x)
    gpu.atomic.max(out, 2, x)


@BOTH_BACKENDS
@pytest.mark.parametrize("dtype", [np.int32, np.int64, np.float32])
def test_atomics_across_blocks(dtype, cc):
    values = np.arange(-50, 3 * N - 50).astype(dtype)
    actual = run_kernel(apply_atomics, values, np.zeros(3, dtype), cc=cc, blocks=3, interleave=True)
    assert_array_equal(actual, [values.sum(), values.min(), values.max()])


def gather_values(values, indices, out):
    i = gpu.grid(1)
    out[i] = values[indices[i]]


def gather_through_shared(values, indices, out):
    i = gpu.threadIdx.x
    tile = gpu.shared.array(N, np.float32)
    tile[i] = values[i]
    gpu.syncthreads()
    out[i] = tile[indices[i]]


@pytest.mark.parametrize(
    ("function", "space"), [(gather_values, "global"), (gather_through_shared, "shared")]
)
def test_an_overrun_by_one_element_is_caught(function, space):
    values, indices = np.arange(N + 1, dtype=np.float32)[:N], np.arange(N)
    assert_array_equal(run_kernel(function, values, indices, np.zeros_like(values)), values)
    with pytest.raises(
        KernelFaultError, match=f"{space} access out of bounds in block 0, thread 63"
    ):
        run_kernel(function, values, indices + 1, np.zeros_like(values))


def make_left_shift_kernel(with_barrier):
    def shift_values(values, out):
        i = gpu.grid(1)
        tile = gpu.shared.array(N, np.float32)
        tile[i] = values[i]
        if with_barrier:
            gpu.syncthreads()
        out[i] = tile[max(i - 1, 0)]

    return shift_values


@pytest.mark.parametrize("with_barrier", [True, False])
def test_a_missing_barrier_shows_in_one_of_the_two_orders(with_barrier):
    values, kernel = np.arange(N, dtype=np.float32), make_left_shift_kernel(with_barrier)
    forward, backward = (run_kernel(kernel, values, values * 0, reverse=r) for r in (False, True))
    assert_array_equal(forward, np.maximum(values - 1, 0))
    assert_array_equal(backward[1:], forward[1:] if with_barrier else np.nan)


def claim_atomically(owner, won):
    i = gpu.grid(1)
    won[i] = gpu.atomic.cas(owner, 0, np.int32(-1), np.int32(i)) == -1


def claim_in_two_steps(owner, won):
    i = gpu.grid(1)
    if owner[0] == -1:
        owner[0], won[i] = i, 1


@pytest.mark.parametrize(("claim", "winners"), [(claim_atomically, 1), (claim_in_two_steps, N)])
def test_a_non_atomic_compare_and_swap_shows_when_threads_interleave(claim, winners):
    for interleave, expected in [(False, 1), (True, winners)]:
        owner, won = np.full(1, -1, np.int32), np.zeros(N, np.int32)
        assert run_kernel(claim, owner, won, interleave=interleave).sum() == expected


def test_launches_from_several_python_threads_do_not_disturb_each_other():
    values, indices = np.arange(N, dtype=np.float32), np.arange(N)
    kernel = ptx_emulator.Kernel(compile_to_ptx(gather_through_shared, (values, indices, values)))

    def gather_rolled(shift):
        out = np.zeros_like(values)
        kernel((200,), (N,), flatten_arrays((values, np.roll(indices, shift), out)))
        return out

    with ThreadPoolExecutor(4) as pool:
        assert_array_equal(
            list(pool.map(gather_rolled, range(N))), [np.roll(values, s) for s in range(N)]
        )


def test_the_assembler_reports_resources():
    single, double = np.zeros(N, np.float32), np.zeros(N)
    tiled = ptx_emulator.assemble_ptx(
        compile_to_ptx(gather_through_shared, (single, np.arange(N), single)), 120
    )
    assert (tiled.shared_bytes, tiled.spill_bytes, tiled.float64_instructions) == (4 * N, 0, 0)
    assert 0 < tiled.registers <= 32
    mixed = compile_to_ptx(apply_float_operators, (single, double, double[None]))
    assert ptx_emulator.assemble_ptx(mixed).float64_instructions > 0
