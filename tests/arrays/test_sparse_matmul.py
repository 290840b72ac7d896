"""Products, transposes and row selections of `Csr` matrices, against SciPy."""

import numpy as np
import pytest
import scipy.sparse

from gpuclust._arrays import resolve_device, to_csr_matrix, to_host, use_device
from gpuclust._arrays.sparse import multiply_sparse, take_rows, transpose_csr
from gpuclust._base import check_points


def make_sparse_matrix(dtype=np.float64, shape=(37, 23), density=0.3):
    """Return a matrix whose first and last rows and columns are empty."""
    random = np.random.default_rng(0)
    values = random.normal(size=shape) * (random.random(shape) < density)
    values[[0, -1]] = values[:, [0, -1]] = 0
    return scipy.sparse.csr_matrix(values.astype(dtype))


@pytest.mark.parametrize("columns", [1, 3, 4, 8, 17, 70])
@pytest.mark.parametrize(("entries", "dense"), [("f4", "f4"), ("f4", "f8"), ("f8", "f4")])
def test_product_matches_scipy(device, columns, entries, dense):
    target, matrix = resolve_device(device), make_sparse_matrix(entries)
    right = np.random.default_rng(1).normal(size=(23, columns)).astype(dense)
    product, expected = (
        to_host(multiply_sparse(check_points(matrix, target), target.put(right))),
        matrix @ right,
    )
    assert product.dtype == expected.dtype
    np.testing.assert_allclose(product, expected, atol=50 * np.finfo(product.dtype).eps)


def test_product_is_independent_of_thread_count():
    cpu = resolve_device("cpu")
    matrix = check_points(make_sparse_matrix(shape=(2000, 500)), cpu)
    right = np.random.default_rng(1).normal(size=(500, 40))
    with use_device(cpu, 1):
        serial = multiply_sparse(matrix, right)
    with use_device(cpu, 4):
        np.testing.assert_array_equal(multiply_sparse(matrix, right), serial)


@pytest.mark.parametrize("density", [0, 0.3])
def test_transpose_has_sorted_indices(device, density):
    matrix = make_sparse_matrix(density=density)
    actual = to_host(transpose_csr(check_points(matrix, resolve_device(device))))
    expected = scipy.sparse.csr_matrix(matrix.toarray().T)
    assert (actual.shape, actual.indices.dtype, actual.indptr.dtype) == ((23, 37), "i4", "i8")
    for name in ("data", "indices", "indptr"):
        np.testing.assert_array_equal(getattr(actual, name), getattr(expected, name))


def test_rows_are_taken_in_the_order_given(device):
    target, matrix, rows = (
        resolve_device(device),
        make_sparse_matrix(),
        np.array([36, 5, 0, 5, 2, 36]),
    )
    actual = to_csr_matrix(to_host(take_rows(check_points(matrix, target), target.put(rows))))
    np.testing.assert_array_equal(actual.toarray(), matrix.toarray()[rows])
