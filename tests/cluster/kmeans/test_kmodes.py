"""KModes against a reference implementation that counts categories."""

import pickle

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_array_equal
from sklearn.metrics import adjusted_rand_score
from sklearn.utils.estimator_checks import parametrize_with_checks

from gpuclust.cluster import KModes
from tests.support.kmeans_data import RANDOM_INIT_FAILURES, make_mixed_frame, make_noisy_copies


def count_mismatches(X, centers):
    return (X[:, None] != centers).sum(axis=2)


def test_matches_reference_iteration(device):
    n, k = (2000, 40) if device == "cpu" else (150, 5)
    X = make_noisy_copies(n, 11, 2 * k, 0.5)[0]
    weights = np.arange(1, n + 1) % 3 + 0.5
    model, centers = KModes(k, init=X[:k], max_iter=4).fit(X, sample_weight=weights), X[:k]
    for _ in range(4):
        labels = count_mismatches(X, centers).argmin(axis=1)
        counts = np.einsum("n,nk,ndc->kdc", weights, np.eye(k)[labels], np.eye(5)[X])
        centers = counts.argmax(axis=2)
    assert_array_equal(model.cluster_centers_, centers)
    assert_array_equal(model.labels_, count_mismatches(X, centers).argmin(axis=1))
    assert model.inertia_ == count_mismatches(X, centers).min(axis=1) @ weights


def test_frames_keep_their_values():
    frame, groups = make_mixed_frame()
    model = pickle.loads(pickle.dumps(KModes(3, random_state=0).fit(frame)))
    assert adjusted_rand_score(model.labels_, groups) == 1
    modes = frame.astype(object).groupby(model.labels_).agg(lambda column: column.mode()[0])
    assert model.cluster_centers_.tolist() == modes.astype(object).to_numpy().tolist()
    assert list(model.feature_names_in_) == list(frame.columns)
    assert_array_equal(model.predict(frame), model.labels_)
    rows = frame.astype(object).to_numpy()
    assert_array_equal(model.transform(frame), count_mismatches(rows, model.cluster_centers_))
    for form in (rows, rows.tolist(), rows.astype(str)):
        assert_array_equal(KModes(3, random_state=0).fit(form).labels_, model.labels_)


def test_polars_frames():
    polars = pytest.importorskip("polars")
    frame, groups = make_mixed_frame()
    polars_frame = polars.DataFrame(frame.to_dict("list")).cast({"q0": polars.Categorical})
    assert adjusted_rand_score(KModes(3, random_state=0).fit_predict(polars_frame), groups) == 1


def test_unseen_categories_match_nothing():
    model = KModes(2, init=[["a", 1], ["b", 2]]).fit([["a", 1], ["a", 1], ["b", 2]])
    assert model.transform([["z", 2], ["z", 9], ["a", "1"]]).tolist() == [[2, 1], [2, 2], [1, 2]]
    with pytest.raises(ValueError, match="init holds a category that does not occur"):
        KModes(1, init=[["z"]]).fit([["a"], ["b"]])


@pytest.mark.parametrize("missing", [None, np.nan, pd.NA])
def test_missing_values_raise(missing):
    with pytest.raises(ValueError, match=r"missing value.*column 1"):
        KModes(1).fit(np.array([["a", "x"], ["b", missing]], object))


def test_gpu_input_is_not_downloaded(cuda, counters):
    X = make_noisy_copies(150, 11, 3)[0]
    model = KModes(3, init=X[:3], max_iter=2).fit(cuda.xp.asarray(X))
    assert counters.downloads.bytes < X.nbytes / 5
    expected = KModes(3, init=X[:3], max_iter=2, device="cpu").fit(X)
    assert_array_equal(model.cluster_centers_.get(), expected.cluster_centers_)


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
@parametrize_with_checks(
    [KModes(2, n_init=2)],
    expected_failed_checks=lambda _: (
        RANDOM_INIT_FAILURES | {"check_clustering": "its rows are continuous and all distinct"}
    ),
)
def test_estimator_checks(estimator, check):
    check(estimator)
