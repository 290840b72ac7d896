"""Inverse Cholesky factors of a batch of matrices."""

import numpy as np
from numpy.testing import assert_allclose, assert_array_equal

from gpuclust._arrays import resolve_device, to_host
from gpuclust._arrays.cholesky import invert_cholesky_factors


def make_covariances(n_matrices, size):
    samples = np.random.default_rng(0).normal(size=(n_matrices, 3 * size, size))
    return samples.transpose(0, 2, 1) @ samples


def test_factors_match_numpy_at_any_column_scale(device):
    scales = np.logspace(-60, 60, 7)
    covariances = make_covariances(4, 7) * np.outer(scales, scales)
    actual = to_host(invert_cholesky_factors(resolve_device(device).put(covariances)))
    unscaled = np.linalg.inv(np.linalg.cholesky(make_covariances(4, 7))).transpose(0, 2, 1)
    assert_allclose(actual * scales[:, None], unscaled, atol=1e-12)
    assert not np.tril(actual, -1).any()


def test_only_matrices_that_are_not_positive_definite_get_nonfinite_factors(device):
    covariances = make_covariances(6, 3)
    covariances[1] = 1e-30 * np.array([[1, 2, 0], [2, 1, 0], [0, 0, 1]])
    covariances[2] = 1
    covariances[3] = np.diag([1, 0, 1])
    covariances[4] *= -1
    factors = to_host(invert_cholesky_factors(resolve_device(device).put(covariances)))
    assert_array_equal(np.isfinite(factors).all(axis=(1, 2)), [1, 0, 0, 0, 0, 1])


def test_call_count_is_independent_of_matrix_size(cuda, counters):
    operation_counts = []
    for size in 3, 40:
        covariances = cuda.xp.asarray(make_covariances(2, size))
        counters.reset()
        invert_cholesky_factors(covariances)
        operation_counts.append(counters.operations)
        assert counters.synchronizations == 0
    assert operation_counts[0] == operation_counts[1]
