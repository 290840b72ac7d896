"""Each target's primitives against NumPy."""

import inspect

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.sparse import random_array
from scipy.sparse.csgraph import connected_components
from scipy.stats import chisquare

from gpuclust._arrays import resolve_device, to_host
from gpuclust._base import check_points
from gpuclust._graphs.symmetrize import find_component_roots
from gpuclust_kernels.common.counter_rng import draw_below
from gpuclust_kernels.runtime import primitives, single_thread
from gpuclust_kernels.runtime.kernel import item_kernel, lanes_kernel
from gpuclust_kernels.runtime.primitives import (
    atomic_add,
    atomic_min,
    count_leading_zeros,
    fast_divide,
    fast_pow,
    find_lsb,
    floor,
    gather_pairs,
    load,
    load_pairs,
    store,
    store_pairs,
)

RANDOM = np.random.default_rng(0)


@pytest.fixture
def put(device):
    return resolve_device(device).put


@lanes_kernel
def compute_powers(offset, bases, exponent, out):
    store(out, offset, fast_pow(load(bases, offset), exponent))


@pytest.mark.parametrize("exponent", [0.3, 0.8951, 1.93])
def test_fast_pow_has_three_digits(put, exponent):
    bases = np.geomspace(1e-12, 1e8, 4096, dtype="f4")
    out = put(np.zeros_like(bases))
    compute_powers(len(bases), put(bases), np.float32(exponent), out)
    assert_allclose(to_host(out), bases.astype("f8") ** exponent, rtol=1.5e-3)


@lanes_kernel
def divide_and_round(offset, values, divisor, quotients, floors):
    store(quotients, offset, fast_divide(load(values, offset), divisor))
    store(floors, offset, floor(load(values, offset)))


def test_fast_divide_and_floor(put):
    values = np.linspace(-9, 9, 64, dtype="f4")
    quotients, floors = put(np.zeros_like(values)), put(np.zeros_like(values))
    divide_and_round(len(values), put(values), np.float32(7), quotients, floors)
    assert_allclose(to_host(quotients), values / 7, rtol=1e-6)
    assert_array_equal(to_host(floors), np.floor(values))


@lanes_kernel
def mix_pairs(offset, pairs, indices, out):
    x, y = gather_pairs(pairs, 3, indices, offset)
    loaded_x, loaded_y = load_pairs(pairs, offset)
    store_pairs(out, offset, y + loaded_x, x - loaded_y)


@pytest.mark.small
def test_pairs_keep_their_lanes(put):
    pairs, indices = RANDOM.random((99, 2), "f4"), RANDOM.integers(96, size=96, dtype="i4")
    out = put(np.zeros((96, 2), "f4"))
    mix_pairs(96, put(pairs), put(indices), out)
    assert_array_equal(to_host(out), pairs[indices + 3, ::-1] + pairs[:96] * np.float32([1, -1]))


@item_kernel
def count_draws(item, seed, counts, firsts):
    drawn = draw_below(seed, item, counts.shape[0])
    atomic_add(counts, drawn, 1)
    atomic_min(firsts, drawn, item)


def test_atomics_and_the_counter_hash(put):
    counts, firsts = put(np.zeros(50, "i8")), put(np.full(50, 10**9))
    count_draws(20_000, 7, counts, firsts, cost=1000)
    drawn = np.array([draw_below(7, item, 50) for item in range(20_000)])
    assert_array_equal(to_host(counts), np.bincount(drawn))
    assert_array_equal(to_host(firsts), np.unique(drawn, return_index=True)[1])
    assert chisquare(np.bincount(drawn[::2] * 50 + drawn[1::2], minlength=2500)).pvalue > 1e-3


@item_kernel
def find_bits(item, words, out):
    out[item, 0], out[item, 1] = find_lsb(words[item]), count_leading_zeros(words[item])


def test_bit_positions(put):
    out = put(np.zeros((3, 2), "i8"))
    find_bits(3, put(np.array([1, 40, 3 << 50])), out)
    assert to_host(out).tolist() == [[0, 63], [3, 58], [50, 12]]


def test_union_find_under_contention(device):
    edges = random_array((3000, 3000), density=2e-4, rng=0, dtype="f4")
    labels = connected_components(edges)[1]
    roots = find_component_roots(check_points(edges + edges.T, resolve_device(device)))
    assert_array_equal(to_host(roots), np.unique(labels, return_index=True)[1][labels])


def test_strided_arrays_are_rejected():
    with pytest.raises(TypeError, match="contiguous"):
        find_bits(2, np.arange(4)[::2], np.zeros((2, 2), "i8"))


def test_backends_implement_the_declared_primitives(cuda):
    """Backends are matched by name, so a rename in one module would fail only at compile time."""
    from gpuclust_kernels.backends.cpu import primitives as cpu_primitives
    from gpuclust_kernels.backends.cuda import primitives as cuda_primitives
    from gpuclust_kernels.backends.cuda import warp_primitives

    functions = inspect.getmembers(primitives, inspect.isfunction)
    declared = {name: function for name, function in functions if not name.startswith("_")}
    gpu_only = {name for name, function in declared.items() if "GPU only" in function.__doc__}
    required = declared.keys() - vars(single_thread).keys()
    assert required - vars(cpu_primitives).keys() == gpu_only
    cpu_only = {primitives.dot_bytes.__name__, primitives.finish_byte_dot.__name__}
    assert required - vars(cuda_primitives).keys() == cpu_only
    # A misnamed override would silently leave the single-lane implementation in effect.
    for name, value in vars(warp_primitives).items():
        if not name.startswith("_") and (value is None or inspect.isfunction(value)):
            assert name in declared
