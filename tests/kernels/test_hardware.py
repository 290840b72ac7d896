"""Smoke tests for a real GPU: the few assumptions that the emulator cannot verify."""

import os
from typing import NamedTuple

import numpy as np
import pytest
from numpy.testing import assert_array_equal

from gpuclust_kernels.runtime.kernel import item_kernel

STORE_SEVEN = """
.version 7.0
.target sm_75
.address_size 64
.visible .entry store_seven(.param .u64 output)
{
    .reg .b64 address;
    ld.param.u64 address, [output];
    st.u32 [address], 7;
    ret;
}
"""


class Scaling(NamedTuple):
    factor: np.float32
    offsets: np.ndarray


@item_kernel
def combine_arguments(row, matrix, narrow, scaling, wide, integer, out):
    for column in range(matrix.shape[1]):
        scaled = matrix[row, column] * scaling.factor + scaling.offsets[column]
        out[row, column] = scaled + narrow + wide + integer


@item_kernel
def increment_values(item, values):
    values[item] += 1


@pytest.fixture(autouse=True)
def require_hardware(cuda):
    if os.environ.get("GPUCLUST_TEST_HARDWARE"):
        assert not cuda.emulated, "the CUDA driver finds no GPU"


def test_a_module_loads_and_runs(cuda):
    out = cuda.xp.zeros(1, np.uint32)
    cuda.load_kernel(STORE_SEVEN, cuda.xp.cuda.Device().id)((1,), (1,), (out,))
    assert out.item() == 7


def test_arguments_of_every_size_are_passed_correctly(cuda):
    matrix = np.arange(900, dtype=np.float32).reshape(300, 3)
    offsets = np.array([1, 2, 3], np.int16)
    out = cuda.xp.zeros((299, 3))
    scaling = Scaling(np.float32(0.5), cuda.xp.asarray(offsets))
    combine_arguments(
        299, cuda.xp.asarray(matrix)[1:], np.int32(-4), scaling, np.float64(0.25), 2**40, out
    )
    assert_array_equal(out.get(), matrix[1:].astype(float) / 2 + offsets - 4 + 0.25 + 2**40)


def test_launches_follow_the_current_stream_into_a_graph(cuda):
    increment_values(1, cuda.xp.zeros(1, np.int32))  # load the module before the capture begins
    if cuda.emulated:
        pytest.skip("the fake CuPy has no graphs")
    with cuda.xp.cuda.Stream(non_blocking=True) as stream:
        values = cuda.xp.zeros(1000, np.int32)
        stream.begin_capture()
        increment_values(1000, values)
        graph = stream.end_capture()
        for _ in range(3):
            graph.launch(stream)
        assert_array_equal(values.get(), 3)
