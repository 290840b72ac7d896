"""KNNImputer and HotDeckImputer, against scikit-learn and brute-force search."""

import tracemalloc

import numpy as np
import pandas as pd
import pytest
import sklearn.impute
from numpy.testing import assert_allclose, assert_array_equal
from scipy.stats import chisquare

from gpuclust.impute import HotDeckImputer, KNNImputer
from gpuclust.metrics import pairwise_distances
from tests.support.missing_data import insert_missing, make_correlated, make_mixed_frame


def impute_by_brute_force(stored, queries, k):
    stored, out = np.asarray(stored, "f8"), np.array(queries, "f8")
    for row in out:
        squares = (stored - row) ** 2
        with np.errstate(invalid="ignore"):
            distances = np.nansum(squares, axis=1) / (squares == squares).sum(axis=1)
        order = np.argsort(distances, kind="stable")[: (distances == distances).sum()]
        for column in np.flatnonzero(row != row):
            donated = stored[order, column]
            donated = donated[donated == donated][:k]
            row[column] = donated.mean() if len(donated) else np.nanmean(stored[:, column])
    return out


@pytest.mark.parametrize("weights", ["uniform", "distance", lambda d: np.exp(-d), lambda _: None])
def test_agrees_with_scikit_learn(device, weights):
    X = insert_missing(make_correlated(150, 19), 0.3)
    options = {"n_neighbors": 4, "weights": weights, "add_indicator": True}
    expected = sklearn.impute.KNNImputer(**options).fit(X[:110]).transform(X[80:])
    assert_allclose(KNNImputer(**options).fit(X[:110]).transform(X[80:]), expected, rtol=1e-9)


def _make_hard_inputs(n):
    base, signs = make_correlated(n, 20), np.where(np.arange(n) % 2, 1, -1)[:, None]
    return {
        "offset": insert_missing(base + 1e5, dtype="f4"),
        "seconds": insert_missing(base + 1.7e9),
        "two offsets": insert_missing(base + 1e7 * signs),
        "tiny": insert_missing(base * 1e-60),
        "ties": insert_missing(base[:, :4].round(), 0.4),
        "mostly missing": insert_missing(base, 0.85),
        "outlier": insert_missing(np.vstack([base[1:], base[:1] * 1e30])),
    }


@pytest.mark.parametrize("kind", _make_hard_inputs(2))
def test_exact_on_hard_inputs(device, kind):
    X = _make_hard_inputs(300 if device == "cpu" else 80)[kind]
    actual, expected = KNNImputer().fit_transform(X), impute_by_brute_force(X, X, 5)
    assert_allclose(
        actual,
        expected.astype(X.dtype),
        rtol=1e-12,
        atol=1e-13 * np.nanmin(abs(X)) + (kind == "ties") * 1e-14,
        strict=True,
    )


def test_rare_columns_and_more_neighbors_than_donors():
    X = insert_missing(make_correlated(1500, 6)).copy()
    X[20:, 0], X[3:, 1] = np.nan, np.nan
    assert_allclose(KNNImputer().fit(X).transform(X[:200]), impute_by_brute_force(X, X[:200], 5))
    actual = KNNImputer(n_neighbors=100).fit(X).transform(X[:50])
    assert_allclose(actual, impute_by_brute_force(X, X[:50], 100))


def test_memory_is_linear():
    X = insert_missing(make_correlated(6000, 8), 0.1)
    KNNImputer().fit_transform(X[:50])
    tracemalloc.start()
    KNNImputer().fit_transform(X)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 30 * X.nbytes


def test_function_as_metric():
    def compute_manhattan(x, y, missing_values):
        return np.nanmean(abs(x - y))

    X = insert_missing(make_correlated(30, 8), 0.1)
    expected = sklearn.impute.KNNImputer(metric=compute_manhattan).fit_transform(X)
    assert_allclose(KNNImputer(metric=compute_manhattan).fit_transform(X), expected)


def test_gower_accepts_categories(device):
    frame = make_mixed_frame(60)[0]
    with pytest.raises(ValueError, match=r"(?s)column 'kind'.*metric='gower'"):
        KNNImputer().fit(frame)
    actual = KNNImputer(n_neighbors=3, metric="gower").fit_transform(frame)
    distances = pairwise_distances(frame, metric="gower")
    is_known = frame.notna().to_numpy(float)
    overlap = is_known @ is_known.T / np.maximum(is_known.sum(axis=1, keepdims=True), 1)
    distances = np.where(overlap < 0.5, overlap * distances + 1 - overlap, distances)
    for row, column in np.argwhere(frame.isna()):
        # Rounded, since scaling in another order may break a tie.
        order = np.argsort(distances[row].round(12), kind="stable")
        donated = frame.iloc[order, column].dropna()[:3]
        if frame.columns[column] in ("size", "count"):
            assert actual[row, column] == pytest.approx(donated.mean())
        else:
            assert actual[row, column] == max(donated, key=list(donated).count)


def test_gower_does_not_prefer_a_nearly_empty_donor(device):
    donors = [[1, np.nan, np.nan, np.nan, 99], [1, 2.1, 3.1, 4.1, 5], [0, 9, 9, 9, 50]]
    imputer = KNNImputer(n_neighbors=1, metric="gower").fit(donors)
    assert imputer.transform([[1, 2, 3, 4, np.nan]])[0, -1] == 5
    # It remains the nearest donor for a row that has only its column.
    assert imputer.transform([[1, np.nan, np.nan, np.nan, np.nan]])[0, -1] == 99


def test_hot_deck_draws_evenly_within_groups(device):
    group = np.arange(3000) % 2
    values = np.where(np.arange(3000) < 20, np.arange(3000.0), np.nan)
    actual = HotDeckImputer(groups=0, random_state=0).fit_transform(np.c_[group, values])[20:, 1]
    assert_array_equal(actual % 2, group[20:])
    assert chisquare(np.bincount(actual.astype(int))).pvalue > 0.01


def test_hot_deck_takes_a_rows_values_from_one_donor():
    donors = pd.DataFrame({"key": "a", "n": np.arange(50.0), "text": [f"t{n}" for n in range(50)]})
    recipients = pd.DataFrame(
        {"key": [f"new{n}" for n in range(5)] + ["a"], "n": np.nan, "text": None}
    )
    actual = HotDeckImputer(groups="key", random_state=0).fit(donors).transform(recipients)
    assert actual[:, 0].tolist() == recipients["key"].tolist()
    assert actual[:, 2].tolist() == [f"t{n:.0f}" for n in actual[:, 1]]
