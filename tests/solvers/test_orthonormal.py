"""Orthonormal bases, by each QR method."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

from gpuclust._solvers.eigen.iterative import orthonormalize_columns


@pytest.mark.parametrize("n_rows", [50, 9000])
@pytest.mark.parametrize("kind", ["any", "nearly orthogonal", "a zero column"])
def test_the_basis_is_orthonormal_and_spans_the_columns_in_order(n_rows, kind):
    vectors = np.random.default_rng(0).normal(size=(n_rows, 4))
    if kind != "any":
        vectors = np.linalg.qr(vectors)[0] * [1, 5, 2, 3] + 1e-11 * vectors[::-1]
    if kind == "a zero column":
        vectors[:, 2] = 0
    basis = orthonormalize_columns(vectors)
    assert_allclose(basis.T @ basis, np.eye(4), atol=1e-13)
    assert_allclose(basis @ np.triu(basis.T @ vectors), vectors, atol=1e-12)
