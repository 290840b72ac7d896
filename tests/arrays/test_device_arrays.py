"""Random arrays and float64 sums that are computed on the device."""

import numpy as np
import pytest
import scipy.stats
from numpy.testing import assert_allclose, assert_array_equal

from gpuclust._arrays import resolve_device, to_host
from gpuclust._arrays.extremes import compute_column_extremes
from gpuclust._arrays.random import draw_permutation, draw_uniform
from gpuclust._arrays.sums import sum_columns, sum_elements


def test_uniform_values_are_uncorrelated_and_equal_on_every_device(device):
    like = resolve_device(device).put(np.zeros(1))
    values = to_host(draw_uniform(like, (5000, 2), 3))
    assert_array_equal(values, draw_uniform(np.zeros(1), (5000, 2), 3))
    assert scipy.stats.kstest(values.ravel(), "uniform", (-1, 2)).pvalue > 1e-3
    columns = np.hstack([values, to_host(draw_uniform(like, (5000, 2), 4))])
    assert_allclose(np.corrcoef(columns.T), np.eye(4), atol=0.05)


def test_permutation_is_complete_and_shuffled(device):
    permutation = to_host(draw_permutation(resolve_device(device).put(np.zeros(1)), 5000, 0))
    assert_array_equal(np.sort(permutation), np.arange(5000))
    assert abs(np.corrcoef(permutation, np.arange(5000))[0, 1]) < 0.05


@pytest.mark.parametrize("shape", [(5, 0), (7, 3), (20_001, 3)])
def test_sums_match_numpy(device, shape):
    values = np.random.default_rng(0).random(shape, np.float32)
    on_device = resolve_device(device).put(values)
    assert_allclose(to_host(sum_columns(on_device)), values.astype(float).sum(axis=0), rtol=1e-12)
    assert float(sum_elements(on_device)) == pytest.approx(values.astype(float).sum(), rel=1e-12)


@pytest.mark.parametrize("order", "CF")
@pytest.mark.parametrize("n_rows", [7, 20_001])
def test_column_extremes_ignore_nan(device, n_rows, order):
    values = np.random.default_rng(0).random((n_rows, 3), np.float32).copy(order)
    values[::2, 1] = values[:, 2] = np.nan
    minima, maxima = map(
        to_host, compute_column_extremes(resolve_device(device).xp.asarray(values))
    )
    assert minima.dtype == maxima.dtype == np.float64
    assert_array_equal(minima, [*np.nanmin(values[:, :2], axis=0), np.inf])
    assert_array_equal(maxima, [*np.nanmax(values[:, :2], axis=0), -np.inf])
