"""Scores of clusterings against scikit-learn, R and worked values."""

import itertools

import numpy as np
import pandas as pd
import pytest
import scipy.sparse
from numpy.testing import assert_allclose, assert_array_equal
from scipy.spatial.distance import cdist
from sklearn import metrics as reference

from gpuclust import metrics
from gpuclust._arrays import Tuning
from gpuclust._distances.pairwise import base

CONTINGENCY = np.array([[5, 1, 2], [1, 4, 0], [0, 1, 3]])
CLASSES, CLUSTERS = (np.repeat(part.ravel(), CONTINGENCY.ravel()) for part in np.indices((3, 3)))
SHARED_WITH_LABELS = [
    "rand_score",
    "adjusted_rand_score",
    "mutual_info_score",
    "normalized_mutual_info_score",
    "pair_confusion_matrix",
    "contingency_matrix",
]


def make_blobs(n_rows=150, n_features=10, dtype="f8", offset=0):
    """Return uneven clusters, one of a single point, with non-consecutive labels."""
    random = np.random.default_rng(0)
    groups = np.append(random.choice(3, n_rows - 1, p=[0.6, 0.3, 0.1]), 3)
    X = (
        random.normal(size=(n_rows, n_features)) + 4 * np.eye(4, n_features)[groups] + offset
    ).astype(dtype)
    X.setflags(write=False)
    return X, groups * 7 - 1


def test_reference_contingency_matrix():
    names = np.array(["x", "o", "d"])[CLASSES].tolist()
    assert metrics.pair_counts(names, CLUSTERS) == {"tp": 20, "fp": 20, "fn": 24, "tn": 72}
    assert metrics.adjusted_rand_score(names, CLUSTERS) == pytest.approx(60 / 247)
    assert metrics.rand_score(names, CLUSTERS) == pytest.approx(0.676471, abs=1e-6)
    assert metrics.purity_score(names, CLUSTERS) == 12 / 17
    actual = metrics.pair_precision_recall_fscore(names, CLUSTERS, beta=5)
    assert_allclose(actual, [1 / 2, 20 / 44, 26 * 20 / (25 * 44 + 40)])


@pytest.mark.parametrize("name", SHARED_WITH_LABELS)
def test_scores_with_labels(name):
    random = np.random.default_rng(0)
    large = random.integers(3, size=200_000)
    cases = [
        (large, np.where(random.random(len(large)) < 0.5, large, -9)),
        (pd.Series(["b", "a", "b", "c"], dtype="category"), [5, 5, 1, 1]),
        *itertools.product([[0, 0, 0], [0, 1, 2], [1, 1, 0]], repeat=2),
        ([4], [2]),
    ]
    for first, second in cases:
        expected = getattr(reference.cluster, name)(first, second)
        assert_allclose(getattr(metrics, name)(first, second), expected, atol=1e-12)


@pytest.mark.parametrize("mean", ["min", "geometric", "max"])
def test_means_of_entropies(mean):
    expected = reference.normalized_mutual_info_score(CLASSES, CLUSTERS, average_method=mean)
    actual = metrics.normalized_mutual_info_score(CLASSES, CLUSTERS, average_method=mean)
    assert actual == pytest.approx(expected)


def test_rand_index_of_chance():
    first, second = np.random.default_rng(0).integers(5, size=(2, 20_000))
    assert metrics.rand_score(first, second) == pytest.approx(1 - 2 / 5 + 2 / 25, abs=1e-3)


@pytest.mark.parametrize("average", ["macro", "weighted", "micro", None])
@pytest.mark.parametrize(
    ("matching", "class_of"), [("hungarian", [1, 0, -1]), ("overlap", [0, 0, 0])]
)
def test_matched_scores(matching, class_of, average):
    contingency = np.array([[5, 4, 2], [4, 0, 1]])
    classes, clusters = (
        np.repeat(part.ravel(), contingency.ravel()) for part in np.indices((2, 3))
    )
    options = {"beta": 2, "average": average}
    expected = reference.precision_recall_fscore_support(
        classes, np.take(class_of, clusters), labels=[0, 1], zero_division=0, **options
    )
    actual = metrics.matched_precision_recall_fscore(
        classes, clusters, matching=matching, **options
    )
    assert_allclose(actual, expected[:3])


@pytest.mark.parametrize(
    ("labels", "message"),
    [
        ([0, np.nan, 1], "missing"),
        (["a", np.nan, "b"], "missing"),
        (pd.array(["a", None, "b"]), "missing"),
        ([0, 1], "Inconsistent"),
        (np.eye(3), "1D"),
    ],
)
def test_bad_labels(labels, message):
    with pytest.raises(ValueError, match=message):
        metrics.rand_score([0, 0, 1], labels)


def test_reference_sum_of_squares():
    X, labels = [[50, 8, 5], [3, 1, 0], [45, 7, 4], [5, 2, 0]], ["a", "b", "a", "b"]
    total, within, between = metrics.sum_of_squares(X, labels)
    assert within == 16
    assert total == within + between == pytest.approx(4 * np.var(X, axis=0).sum())
    assert metrics.silhouette_score(X, labels) == pytest.approx(0.9156, abs=5e-5)


@pytest.mark.parametrize("name", ["calinski_harabasz_score", "davies_bouldin_score"])
def test_dispersion_scores(device, name):
    X, labels = make_blobs(dtype="f4", offset=1e5)
    expected = getattr(reference, name)(X.astype("f8") - 1e5, labels)
    assert getattr(metrics, name)(X, labels) == pytest.approx(expected, rel=1e-9)
    constant = np.full((150, 2), 3.0)
    assert getattr(metrics, name)(constant, labels) == getattr(reference, name)(constant, labels)


@pytest.mark.parametrize(("dtype", "tolerance"), [("f4", 1e-6), ("f8", 1e-13)])
def test_silhouette(device, dtype, tolerance):
    X, labels = make_blobs(dtype=dtype, offset=1e5)
    actual = metrics.silhouette_samples(X, labels.astype(str))
    assert actual.dtype == dtype
    expected = reference.silhouette_samples(cdist(X, X), labels, metric="precomputed")
    assert_allclose(actual, expected, atol=tolerance)


@pytest.mark.parametrize("metric", ["euclidean", "cosine", "braycurtis", "precomputed"])
def test_silhouette_in_blocks(metric, monkeypatch):
    monkeypatch.setattr(base, "_BLOCK_ENTRIES", Tuning(cpu=1, gpu=1))
    X, labels = make_blobs()
    X = cdist(X, X) if metric == "precomputed" else X
    for options in ({}, {"sample_size": 70, "random_state": 1}):
        expected = reference.silhouette_score(X, labels, metric=metric, **options)
        assert metrics.silhouette_score(X, labels, metric=metric, **options) == pytest.approx(
            expected
        )


def test_silhouette_of_sparse_rows():
    X = scipy.sparse.random(60, 300, 0.03, "csr", random_state=0)
    labels = np.arange(60) % 4
    assert_allclose(metrics.silhouette_samples(X, labels), reference.silhouette_samples(X, labels))


def test_silhouette_has_the_same_bits_on_any_threads():
    X, labels = make_blobs(2000, dtype="f4")
    one, three = (metrics.silhouette_samples(X, labels, n_jobs=jobs) for jobs in (1, 3))
    assert_array_equal(one, three)


def test_silhouette_budget(cuda, counters):
    X, labels = make_blobs(600, dtype="f4")
    metrics.silhouette_score(X, labels)
    assert counters.uploads.bytes < X.nbytes + 2 * labels.nbytes
    assert counters.downloads.largest <= 64
    assert counters.peak_bytes < 600**2
    assert not counters.unordered_sums


def test_silhouette_edge_cases():
    assert metrics.silhouette_score(np.ones((4, 2)), [0, 0, 1, 1]) == 0
    with pytest.raises(ValueError, match="Number of labels is 1"):
        metrics.silhouette_score(np.eye(3), [0, 0, 0])
    with pytest.raises(ValueError, match="diagonal"):
        metrics.silhouette_score(np.ones((3, 3)), [0, 0, 1], metric="precomputed")


def test_contrast(device):
    assert metrics.distance_contrast([[0], [0], [1], [4], [10]]) == 8


# In the plane, the median nearest of 99 is sqrt(ln 2 / 99 pi) away, and the farthest about 0.96.
@pytest.mark.parametrize(
    ("n_features", "expected"), [(2, 19), (10, 1.7), (100, 0.33), (1000, 0.085)]
)
def test_contrast_falls_with_dimension(n_features, expected):
    samples = np.random.default_rng(0).random((5, 100, n_features))
    actual = np.median([metrics.distance_contrast(X) for X in samples])
    assert actual == pytest.approx(expected, rel=0.1)


def test_hopkins():
    uniform = np.random.default_rng(0).random((2000, 3))
    assert metrics.hopkins_statistic(uniform, random_state=0) == pytest.approx(0.5, abs=0.1)
    assert metrics.hopkins_statistic(uniform.round() + uniform / 50, random_state=0) > 0.99
    # On a line of unit steps, a uniform point is a quarter from its nearest row on average.
    line = np.arange(2000)[:, None]
    actual = metrics.hopkins_statistic(line, sample_size=2000, random_state=0)
    assert actual == pytest.approx(0.25 / 1.25, abs=0.01)
