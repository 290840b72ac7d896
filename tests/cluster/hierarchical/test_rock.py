"""ROCK against its definition on Python sets."""

import itertools

import numpy as np
import pandas as pd
import pytest
import scipy.sparse
from numpy.testing import assert_array_equal
from sklearn.exceptions import ConvergenceWarning
from sklearn.metrics import adjusted_rand_score

from gpuclust.cluster import ROCK, KMeans
from tests.support.kmeans_data import make_mixed_frame


def make_baskets(n, fractions, seed=0):
    """Return baskets drawn from 8 common items and 12 items specific to each cluster."""
    random = np.random.default_rng(seed)
    labels = random.choice(len(fractions), n, p=fractions)
    item_sets = [np.r_[:8, 8 + 12 * label : 20 + 12 * label] for label in labels]
    return [
        set(random.choice(s, random.integers(6, 15), False).tolist()) for s in item_sets
    ], labels


def as_flags(baskets):
    return np.array([[item in basket for item in range(60)] for basket in baskets])


def is_neighbor(a, b, theta):
    return len(a & b) / len(a | b) >= theta


def run_reference_rock(baskets, k, theta):
    rows, power = range(len(baskets)), 1 + 2 * (1 - theta) / (1 + theta)
    near = [
        {j for j in rows if j != i and is_neighbor(baskets[i], baskets[j], theta)} for i in rows
    ]

    def compute_goodness(pair):
        a, b = map(len, pair)
        links = sum(len(near[i] & near[j]) for i, j in itertools.product(*pair))
        return links / ((a + b) ** power - (a**power + b**power))

    clusters = [[row] for row in rows]
    while len(clusters) > k and compute_goodness(
        pair := max(itertools.combinations(clusters, 2), key=compute_goodness)
    ):
        clusters.remove(pair[1])
        pair[0].extend(pair[1])
    return [next(index for index, cluster in enumerate(clusters) if row in cluster) for row in rows]


@pytest.mark.parametrize(("k", "theta"), [(2, 0.25), (5, 0.3), (9, 0.2), (3, 0.5)])
def test_merges_follow_the_definition(device, k, theta):
    baskets = make_baskets(40, [0.5, 0.3, 0.2], k)[0]
    model = ROCK(k, theta=theta, min_cluster_size=1).fit(baskets)
    assert model.labels_.tolist() == run_reference_rock(baskets, k, theta)


def test_unsampled_rows_follow_their_neighbors(device):
    baskets = make_baskets(120, [0.5, 0.3, 0.2])[0]
    model = ROCK(3, theta=0.4, max_samples=50, min_cluster_size=1, random_state=0).fit(baskets)
    sample, others = model.sample_indices_, np.setdiff1d(range(120), model.sample_indices_)
    sizes = np.bincount(model.labels_[sample])

    def predict_label(basket):
        near = [is_neighbor(basket, baskets[row], 0.4) for row in sample]
        scores = np.bincount(model.labels_[sample], near) / (sizes + 1) ** (0.6 / 1.4)
        return scores.argmax() if scores.any() else -1

    assert model.labels_[others].tolist() == [predict_label(baskets[row]) for row in others]
    new = [basket | {"new", "newer"} for basket in baskets] + [set()]
    assert model.predict(new).tolist() == list(map(predict_label, new))


def test_baskets_of_unequal_groups():
    baskets, labels = make_baskets(600, [0.85, 0.1, 0.05])
    actual = ROCK(3, min_cluster_size=10).fit_predict([*baskets, {"a"}, set(), set(), set()])
    assert adjusted_rand_score(actual[:600], labels) > 0.9
    assert actual[600:].tolist() == [-1] * 4


@pytest.mark.parametrize("first_item", [0, 100])
def test_random_baskets_do_not_affect_clusters(first_item):
    (baskets, labels), random = make_baskets(600, [0.4, 0.3, 0.3]), np.random.default_rng(1)
    noise = first_item + random.integers(44 + 100 * first_item, size=(150, 10))
    assert adjusted_rand_score(ROCK(3).fit_predict(baskets + noise.tolist())[:600], labels) > 0.95


def test_where_k_means_fails():
    # All triples from two overlapping item sets, as in the paper's example, but larger.
    item_sets = [range(8), [0, *range(10, 14)]]
    baskets = [
        set(triple) for item_set in item_sets for triple in itertools.combinations(item_set, 3)
    ]
    labels = np.arange(len(baskets)) >= 56
    assert adjusted_rand_score(ROCK(2, theta=0.5).fit_predict(baskets), labels) == 1
    kmeans_labels = KMeans(2, n_init=10, random_state=0).fit_predict(as_flags(baskets))
    assert adjusted_rand_score(kmeans_labels, labels) < 0.7


def test_every_form_of_baskets_agrees():
    baskets = [set(sorted(basket)[-6:]) for basket in make_baskets(90, [0.5, 0.5])[0]]
    expected, flags = ROCK(3).fit_predict(baskets), as_flags(baskets)
    words = [[f"item {item}" for item in basket] for basket in baskets]
    repeated = [basket + basket[: index % 2] for index, basket in enumerate(words)]
    for form in (words, repeated, pd.Series(words), flags, flags.tolist(), pd.DataFrame(flags * 1)):
        assert_array_equal(ROCK(3).fit_predict(form), expected)
    assert_array_equal(ROCK(3).fit_predict(scipy.sparse.coo_array(flags * 7)), expected)
    assert_array_equal(ROCK(3, input_type="baskets").fit_predict(np.array(words)), expected)


def test_a_polars_column_of_lists():
    column = pytest.importorskip("polars").Series([[1, 2], [1, 3], [2, 3], [7, 8], [7, 9], [8, 9]])
    assert ROCK().fit_predict(column).tolist() == [0, 0, 0, 1, 1, 1]


def test_tables_with_missing_values():
    frame, labels = make_mixed_frame()
    frame = frame.astype(object).mask(np.random.default_rng(0).random(frame.shape) < 0.05)
    model = ROCK(3).fit(frame)
    assert adjusted_rand_score(model.labels_, labels) > 0.95
    baskets = [set(row.dropna().items()) for _, row in frame.iterrows()]
    assert_array_equal(ROCK(3).fit_predict(baskets), model.labels_)
    assert_array_equal(ROCK(3).fit_predict(frame.to_numpy().tolist()), model.labels_)


def test_continuous_data_warns():
    with pytest.warns(ConvergenceWarning, match="bin numbers"):
        assert (ROCK().fit_predict(np.random.default_rng(0).random((20, 3))) == -1).all()


def test_oversized_sample_raises():
    with pytest.raises(MemoryError, match=r"1,000,000 rows.*GiB.*max_samples"):
        ROCK(max_samples=None).fit(scipy.sparse.identity(10**6, format="csr"))
