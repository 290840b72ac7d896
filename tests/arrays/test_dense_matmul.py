"""Blocked matrix products, against NumPy's."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from gpuclust._arrays import Device, matmul, use_device
from gpuclust._arrays.linalg import multiply_transposed


@pytest.mark.parametrize("order", "CF")
@pytest.mark.parametrize(
    ("rows", "inner", "columns"), [(9, 5, 0), (1101, 1000, 4), (30_001, 40, 7)]
)
def test_thin_products(rows, inner, columns, order):
    random = np.random.default_rng(0)
    a = np.asarray(random.random((rows, inner + 1)), order=order)[:, 1:]
    b, tall = random.random((inner, columns)), random.random((rows, columns))
    with use_device(Device(), 1):
        serial = matmul(a, b)
    with use_device(Device(), 3):
        assert_array_equal(matmul(a, b), serial)
        assert_allclose(multiply_transposed(a, tall), a.T @ tall, rtol=1e-12)
    assert_allclose(serial, a @ b, rtol=1e-12)
