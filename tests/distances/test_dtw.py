"""Dynamic time warping against its recurrence and the UCR archive's published errors."""

import json

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.spatial.distance import cdist

from gpuclust.metrics import pairwise_distances, pairwise_distances_argmin
from tests.support.paths import DATA

needs_data = pytest.mark.skipif(not DATA.exists(), reason="needs the reference data")


def compute_reference_dtw(a, b, window=None):
    costs = cdist(np.atleast_2d(a).T, np.atleast_2d(b).T, "sqeuclidean")
    n, m = costs.shape
    paths = np.full((n + 1, m + 1), np.inf)
    paths[0, 0] = 0
    for i, j in np.ndindex(n, m):
        if window is None or -max(n - m, 0) - window <= j - i <= max(m - n, 0) + window:
            paths[i + 1, j + 1] = costs[i, j] + min(paths[i, j], paths[i, j + 1], paths[i + 1, j])
    return paths[n, m] ** 0.5


def make_random_walks(n_series, *channels):
    random = np.random.default_rng(n_series)
    return [random.normal(size=(*channels, n)).cumsum(-1) for n in random.integers(1, 14, n_series)]


@pytest.mark.parametrize("window", [None, 0, 2])
@pytest.mark.parametrize("channels", [(), (3,)])
def test_unequal_lengths(device, window, channels):
    X, Y = make_random_walks(4, *channels), make_random_walks(37, *channels)
    expected = [[compute_reference_dtw(a, b, window) for b in Y] for a in X]
    assert_allclose(pairwise_distances(X, Y, "dtw", window=window), expected, rtol=1e-13)
    square = pairwise_distances(Y, metric="dtw", window=window)
    assert_array_equal(square, pairwise_distances(Y, list(Y), "dtw", window=window))
    assert not square.diagonal().any()


def test_zero_window_equals_euclidean():
    X = (np.random.default_rng(0).normal(size=(20, 2, 9)) + 1e4).astype("f4")
    actual = pairwise_distances(X, metric="dtw", window=0)
    assert actual.dtype == np.float32
    assert_allclose(actual, cdist(X.reshape(20, -1), X.reshape(20, -1)), rtol=1e-6)


@needs_data
@pytest.mark.parametrize("name", ["ArrowHead", "Coffee", "GunPoint", "ItalyPowerDemand"])
def test_published_errors(name):
    expected = json.loads((DATA / "reference/ucr_1nn.json").read_text())["result"][name]
    with np.load(DATA / "series" / f"{name}.npz") as data:
        (train, test), (known, truth) = (np.split(data[key], [data["n_train"]]) for key in "Xy")
    for metric in ("euclidean", "dtw"):
        error = (known[pairwise_distances_argmin(test, train, metric=metric)] != truth).mean()
        assert round(error, 4) == expected[f"published_{metric}_error"]
    corner = pairwise_distances(test[:3], train[:3], "dtw")
    assert_allclose(corner, expected["dtw_first3test_by_first3train"], rtol=1e-12)


def test_nan_padding_is_ignored():
    actual = pairwise_distances([[0, 1, np.nan], [0, 0, 3]], metric="dtw")
    assert_array_equal(actual, [[0, 2], [2, 0]])


@pytest.mark.parametrize(
    ("X", "options", "message"),
    [
        ([[1, np.nan, 2]], {}, "NaN before its end"),
        ([[1], []], {}, "Series 1 of X is empty"),
        ([[1, np.inf]], {}, "infinity"),
        ([1, 2], {}, "must hold one or more series"),
        ([[1]], {"window": 0.1}, "'window' parameter"),
        ([[1]], {"Y": np.ones((1, 2, 3))}, "channel"),
    ],
)
def test_bad_series(X, options, message):
    with pytest.raises(ValueError, match=message):
        pairwise_distances(X, metric="dtw", **options)
