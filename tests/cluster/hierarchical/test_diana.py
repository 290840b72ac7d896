"""DIANA against R and a direct reading of its definition."""

import json

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from scipy.cluster import hierarchy
from scipy.spatial.distance import pdist, squareform
from sklearn.metrics import adjusted_rand_score
from sklearn.utils.estimator_checks import parametrize_with_checks

from gpuclust.cluster import DIANA
from tests.support.datasets import make_clusters, make_read_only
from tests.support.paths import REFERENCE


def compute_expected_cophenetic(square):
    """Return the diameter of the smallest cluster that contains each pair of rows."""
    out, pending = np.zeros_like(square), [list(range(len(square)))]
    while pending:
        rest = pending.pop()
        block = square[np.ix_(rest, rest)]
        splinter = [rest.pop(block.sum(axis=1).argmax())]
        while len(rest) > 1:
            within = square[np.ix_(rest, rest)].sum(axis=1) / (len(rest) - 1)
            gain = within - square[np.ix_(rest, splinter)].mean(axis=1)
            if gain.max() <= 0:
                break
            splinter.append(rest.pop(gain.argmax()))
        out[np.ix_(rest, splinter)] = out[np.ix_(splinter, rest)] = block.max()
        pending += [part for part in (rest, splinter) if len(part) > 1]
    return squareform(out)


def assert_follows_definition(X, metric="euclidean"):
    expected = compute_expected_cophenetic(squareform(pdist(X, metric)))
    assert_allclose(hierarchy.cophenet(DIANA(1, metric=metric).fit(X).linkage_matrix_), expected)


def test_follows_definition(device):
    assert_follows_definition(make_read_only(make_clusters(90)[0], "f8"))


@settings(max_examples=20, deadline=None, derandomize=True, database=None)
@given(st.integers(2, 120), st.integers(2, 9), st.integers(0, 99), st.sampled_from([0, 1, 4]))
def test_any_shape_and_tail_follows_definition(n, d, seed, tail):
    random = np.random.default_rng(seed)
    X = random.normal(size=(n, d)) * np.exp(tail * random.normal(size=(n, 1)))
    assert_follows_definition(X)


def test_outliers_and_offsets_keep_precision():
    X = make_clusters(80)[0]
    assert_follows_definition(X + 1.7e9)
    assert_follows_definition(np.vstack([X, 1e18 * X[:1]]))
    assert_follows_definition(X, "cosine")


def test_equals_r():
    if not REFERENCE.exists():
        pytest.skip("the R reference results are missing")
    expected = json.loads((REFERENCE / "diana_usarrests.json").read_text())["result"]
    model = DIANA(4).fit(pd.read_csv(REFERENCE / "inputs" / "USArrests.csv", index_col=0))
    assert_allclose(model.distances_, expected["height"], rtol=1e-9)
    assert_allclose(model.divisive_coefficient_, expected["dc"], rtol=1e-9)
    assert adjusted_rand_score(model.labels_, expected["cut4"]) == 1


def test_duplicates():
    model = DIANA(None, distance_threshold=0.1).fit(np.repeat(np.eye(4), 50, axis=0))
    assert adjusted_rand_score(model.labels_, np.arange(200) // 50) == 1
    assert_array_equal(model.distances_, [0] * 196 + [np.sqrt(2)] * 3)
    assert DIANA().fit(np.full((40, 4), 3.0)).divisive_coefficient_ == 0


def test_precomputed_distances_and_cuts():
    X, labels = make_clusters(60)
    model = DIANA(metric="precomputed").fit(make_read_only(squareform(pdist(X)), "f8"))
    assert_allclose(model.linkage_matrix_, DIANA().fit(X).linkage_matrix_)
    assert adjusted_rand_score(model.cut(3), labels) == 1


def test_oversized_matrix_raises():
    with pytest.raises(MemoryError, match="BisectingKMeans"):
        DIANA().fit(np.zeros((2_000_000, 1)))


@parametrize_with_checks([DIANA()])
def test_estimator_checks(estimator, check):
    check(estimator)
