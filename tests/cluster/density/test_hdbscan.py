"""HDBSCAN against scikit-learn, SciPy and its definitions."""

import pickle

import numpy as np
import pandas as pd
import pytest
import scipy.sparse
from scipy.cluster.hierarchy import cophenet, fcluster, linkage
from scipy.spatial.distance import cdist, squareform
from sklearn import cluster as reference
from sklearn.metrics import adjusted_rand_score
from sklearn.neighbors import kneighbors_graph

from gpuclust import config_context
from gpuclust.cluster import HDBSCAN
from tests.support.datasets import BAD_DATA, make_clusters
from tests.support.density_data import DATASETS_2D, SHAPES, make_duplicates, make_planar_blobs


def compute_expected_linkage(distances, k, alpha=1):
    core = np.sort(distances)[:, k - 1]
    reachability = np.maximum(distances / alpha, np.maximum.outer(core, core))
    return linkage(squareform(reachability, checks=False), "single")


def assert_same_hierarchy(model, expected):
    np.testing.assert_allclose(cophenet(model.linkage_matrix_), cophenet(expected), 1e-9, 1e-14)


def assert_same_partition(labels, expected):
    np.testing.assert_array_equal(labels < 0, expected < 0)
    assert adjusted_rand_score(labels, expected) == 1


@pytest.mark.parametrize("shape", SHAPES)
@pytest.mark.parametrize("k", [1, 7, 60])
def test_hierarchy_is_exact(device, shape, k):
    X = make_planar_blobs(*shape)
    assert_same_hierarchy(HDBSCAN(min_samples=k).fit(X), compute_expected_linkage(cdist(X, X), k))


@pytest.mark.parametrize("name", DATASETS_2D)
def test_degenerate_2d_data(name):
    X = DATASETS_2D[name]
    model = HDBSCAN().fit(X)
    assert_same_hierarchy(model, compute_expected_linkage(cdist(X, X), 5))
    for values in model.probabilities_, model.outlier_scores_, model.membership_vector():
        assert ((values >= 0) & (values <= 1 + 1e-12)).all()


@pytest.mark.parametrize("shape", [pytest.param(SHAPES[0], marks=pytest.mark.full), SHAPES[1]])
def test_alpha(shape):
    X = make_planar_blobs(*shape)
    assert_same_hierarchy(HDBSCAN(alpha=0.7).fit(X), compute_expected_linkage(cdist(X, X), 5, 0.7))


@pytest.mark.parametrize("options", [{}, {"min_samples": 40, "alpha": 1.3}, {"metric": "cosine"}])
def test_memory_limit_does_not_change_results(options):
    X = make_clusters(600, 10, 5)[0].astype("f8")
    expected = HDBSCAN(**options).fit(X)
    with config_context(memory_limit=8 * len(X) ** 2):
        actual = HDBSCAN(**options).fit(X)
    np.testing.assert_allclose(actual.linkage_matrix_, expected.linkage_matrix_, rtol=1e-9)
    np.testing.assert_array_equal(actual.labels_, expected.labels_)


def test_cosine_with_zero_rows():
    X, classes = make_clusters(200)
    assert_same_hierarchy(
        HDBSCAN(metric="cosine").fit(X), compute_expected_linkage(cdist(X, X, "cosine"), 5)
    )
    X[:2] = 0
    assert_same_partition(HDBSCAN(metric="cosine").fit_predict(X), np.r_[-1, -1, classes[2:]])


# Core distances cause no ties while min_samples is at most 2.
@pytest.mark.parametrize("seed", range(4))
@pytest.mark.parametrize(
    "parameters",
    [
        {},
        {"cluster_selection_method": "leaf"},
        {"max_cluster_size": 60},
        {"min_cluster_size": 120, "allow_single_cluster": True},
        {"min_cluster_size": 2, "min_samples": 1},
    ],
    ids=str,
)
def test_without_ties_all_equals_scikit_learn(seed, parameters):
    X = make_planar_blobs(*SHAPES[seed % 2], seed)
    parameters = {"min_samples": 1, "min_cluster_size": 8, "copy": True} | parameters
    actual = HDBSCAN(store_centers="both", **parameters).fit(X)
    expected = reference.HDBSCAN(store_centers="both", **parameters).fit(X)
    assert_same_partition(actual.labels_, expected.labels_)
    np.testing.assert_allclose(actual.probabilities_, expected.probabilities_, rtol=1e-9)
    is_clustered = actual.labels_ >= 0
    for name in ["centroids_", "medoids_"][: 1 + (parameters["min_cluster_size"] > 2)]:
        actual_centers, expected_centers = (
            getattr(model, name)[model.labels_[is_clustered]] for model in (actual, expected)
        )
        np.testing.assert_allclose(actual_centers, expected_centers, atol=1e-9)


@pytest.mark.parametrize("method", ["eom", "leaf"])
@pytest.mark.parametrize(
    ("epsilon", "single", "expected"),
    [
        (0.5, False, [0, 1, 2, 3]),
        (2, False, [0, 0, 1, 2]),
        (5, False, [0, 0, 1, 1]),
        (500, False, [0, 0, 1, 1]),
        (500, True, [0, 0, 0, 0]),
    ],
)
def test_epsilon_keeps_near_clusters_together(method, epsilon, single, expected):
    X = (np.array([0, 1.5, 100, 104])[:, None] + np.arange(6) * 0.02).reshape(-1, 1)
    model = HDBSCAN(4, 2, epsilon, cluster_selection_method=method, allow_single_cluster=single)
    assert_same_partition(model.fit_predict(X), np.repeat(expected, 6))


def test_defaults_differ_from_scikit_learn_only_through_ties():
    X = make_planar_blobs(700, 2)
    actual, expected = HDBSCAN(15).fit(X), reference.HDBSCAN(15, copy=True).fit(X)
    np.testing.assert_allclose(
        actual.linkage_matrix_[:, 2], expected._single_linkage_tree_["value"]
    )
    assert adjusted_rand_score(actual.labels_, expected.labels_) > 0.98


def test_known_outlier_scores_and_probabilities():
    model = HDBSCAN(2, 1).fit([[0], [1], [3], [20], [22], [26], [100]])
    np.testing.assert_allclose(model.probabilities_, [1, 1, 1 / 2, 1, 1, 1 / 2, 0])
    np.testing.assert_allclose(model.outlier_scores_, [0, 0, 1 / 2, 0, 0, 1 / 2, 73 / 74])


@pytest.mark.parametrize("distance", [0, 0.2, 0.5, np.inf])
@pytest.mark.parametrize("min_size", [1, 10])
def test_cuts(distance, min_size):
    X = make_planar_blobs(700, 2)
    expected = fcluster(compute_expected_linkage(cdist(X, X), 5), distance, "distance")
    expected[np.bincount(expected)[expected] < min_size] = -1
    assert_same_partition(HDBSCAN().fit(X).dbscan_clustering(distance, min_size), expected)


@pytest.mark.parametrize("shape", SHAPES)
def test_training_rows_are_predicted_as_fitted(device, shape):
    X = make_planar_blobs(*shape)
    model = pickle.loads(pickle.dumps(HDBSCAN(10).fit(X)))
    labels, probabilities = model.approximate_predict(X[::-1])
    np.testing.assert_array_equal(labels[::-1], model.labels_)
    np.testing.assert_allclose(probabilities[::-1], model.probabilities_)
    assert model.predict(X[7:8]) == model.labels_[7]


def test_new_rows_and_soft_membership():
    (X, classes), (new, new_classes) = make_clusters(300), make_clusters(30, seed=1)
    model = HDBSCAN(10).fit(X)
    label_of = model.labels_[:3]
    np.testing.assert_array_equal(model.predict(new), label_of[new_classes])
    np.testing.assert_array_equal(model.membership_vector(new).argmax(1), label_of[new_classes])
    memberships = model.membership_vector()
    np.testing.assert_array_equal(memberships.argmax(axis=1), label_of[classes])
    np.testing.assert_allclose(memberships.sum(axis=1), model.probabilities_)
    np.testing.assert_allclose(model.membership_vector(X), memberships)
    far, between = np.full(10, 1e4), 5.0 * (np.arange(10) < 2)
    assert model.predict([far]) == -1
    far_memberships, between_memberships = model.membership_vector([far, between])[:, label_of]
    assert far_memberships.sum() < 0.01
    assert between_memberships[:2].min() > between_memberships[2]

    precomputed = HDBSCAN(10, metric="precomputed").fit(cdist(X, X))
    np.testing.assert_array_equal(precomputed.predict(cdist(new, X)), model.predict(new))
    np.testing.assert_allclose(
        precomputed.membership_vector(cdist(new, X)), model.membership_vector(new)
    )
    with pytest.raises(ValueError, match="pass them as X"):
        precomputed.membership_vector()


def test_copies_leave_the_scores_of_other_rows_finite(device):
    X, classes = make_clusters(300, 3, 3)
    model = HDBSCAN(10).fit(np.vstack([X, *[X[:1]] * 11]))
    assert_same_partition(model.labels_, np.r_[classes, [0] * 11])
    assert (model.probabilities_[[0, *range(300, 311)]] == 1).all()
    assert model.probabilities_.min() > 0.01
    assert model.outlier_scores_.max() < 0.99
    # The other rows are scored against the last of them to leave, at distance 1.
    model = HDBSCAN(3).fit([[0], [0], [0], [1], [2], [-4], [50], [51], [52]])
    np.testing.assert_allclose(model.probabilities_[:6], [1, 1, 1, 1, 1 / 2, 1 / 4])
    np.testing.assert_allclose(model.outlier_scores_[:6], [0, 0, 0, 0, 1 / 2, 3 / 4], atol=1e-8)


def test_multiples_of_a_row_are_copies_under_the_cosine_metric():
    X = make_clusters(150, 3, 3)[0]
    model = HDBSCAN(10, metric="cosine").fit(
        np.vstack([X, X[0] * np.linspace(0.3, 7, 30)[:, None]])
    )
    assert len(set(model.labels_[150:])) == 1
    assert model.probabilities_[model.labels_ >= 0].min() > 1e-6


@pytest.mark.parametrize("kind", ["copies", "grid", "resampled", "constant"])
@pytest.mark.parametrize(
    "options",
    [
        {},
        {"min_cluster_size": 2, "min_samples": 6},
        {"min_samples": 12, "cluster_selection_method": "leaf"},
        {"min_cluster_size": 90, "min_samples": 3, "allow_single_cluster": True},
        {"allow_single_cluster": True, "cluster_selection_epsilon": 0.3},
    ],
    ids=str,
)
def test_equal_rows_get_equal_results_and_are_predicted_as_fitted(kind, options):
    for seed in range(4):
        X = make_duplicates(kind, seed)
        model, distances = HDBSCAN(**options).fit(X), cdist(X, X)
        assert_same_hierarchy(
            model, compute_expected_linkage(distances, options.get("min_samples", 5))
        )
        first_copies = distances.argmin(axis=1)
        for values in model.labels_, model.probabilities_, model.outlier_scores_:
            np.testing.assert_array_equal(values, values[first_copies])
        assert (model.probabilities_[model.labels_ >= 0] > 0).all()
        assert (model.outlier_scores_ < 1).all()
        np.testing.assert_equal(model.approximate_predict(X), (model.labels_, model.probabilities_))


def test_sparse_precomputed():
    X, classes = make_clusters(150)
    graph = kneighbors_graph(X, 12, mode="distance", include_self=True)
    assert_same_partition(HDBSCAN(10, metric="precomputed").fit_predict(graph), classes)
    with pytest.raises(ValueError, match="fewer than min_samples = 90"):
        HDBSCAN(90, metric="precomputed").fit(graph)


@pytest.mark.parametrize("container", [np.array, scipy.sparse.csr_array, pd.DataFrame])
def test_nonfinite_rows_are_excluded(container):
    X = make_clusters(90)[0]
    clean = HDBSCAN().fit(X[2:])
    X[0, 1], X[1, 3] = -np.inf, np.nan
    model = HDBSCAN().fit(container(X))
    np.testing.assert_array_equal(model.labels_, np.r_[-2, -3, clean.labels_])
    np.testing.assert_array_equal(model.probabilities_, np.r_[0, np.nan, clean.probabilities_])
    np.testing.assert_array_equal(model.predict(container(X)), model.labels_)


def test_gpu_input_gives_gpu_output(cuda):
    X = np.array(make_planar_blobs(600, 2))
    X[0] = np.nan
    expected = HDBSCAN(device="cpu").fit(X)
    with cuda.schedule(reverse=True):
        model = HDBSCAN(store_centers="centroid").fit(cuda.xp.asarray(X))
    np.testing.assert_array_equal(model.labels_.get(), expected.labels_)
    np.testing.assert_allclose(model.outlier_scores_.get(), expected.outlier_scores_, atol=1e-12)
    assert model.centroids_.get().shape == (expected.labels_.max() + 1, 2)


@pytest.mark.parametrize("shape", [(30_000, 2), (9000, 10)])
def test_threads_do_not_change_the_tree(shape):
    X = np.round(make_planar_blobs(*shape), 2)
    one, four = (HDBSCAN(n_jobs=n_jobs).fit(X).linkage_matrix_ for n_jobs in (1, 4))
    np.testing.assert_array_equal(one, four)


@pytest.mark.parametrize(
    "case", sorted(set(BAD_DATA) - {"nan", "infinite", "sparse nan", "missing"})
)
def test_bad_data(case):
    X, pattern = BAD_DATA[case]
    with pytest.raises((ValueError, TypeError), match=pattern):
        HDBSCAN(2).fit(X)


@pytest.mark.parametrize(
    "bad",
    [
        {"min_cluster_size": 1},
        {"min_samples": 11},
        {"alpha": 0},
        {"max_cluster_size": 0},
        {"cluster_selection_epsilon": -1},
        {"cluster_selection_method": "x"},
        {"store_centers": "x"},
        {"metric": "kl"},
    ],
    ids=str,
)
def test_bad_parameters(bad):
    with pytest.raises(ValueError, match=next(iter(bad))):
        HDBSCAN(**bad).fit(np.eye(10) + 1)


@pytest.mark.parametrize("metric", ["gower", "nan_euclidean"])
def test_centers_skip_missing_values(metric, device):
    X = np.random.default_rng(0).normal(size=(80, 5)) + 30 * (np.arange(80) % 2)[:, None]
    X[0] = [0, *[np.nan] * 4]  # Without a penalty, its sum of distances is the smallest.
    model = HDBSCAN(15, metric=metric, store_centers="both").fit(X)
    assert model.labels_[0] == model.labels_[2] >= 0
    assert np.isfinite(model.medoids_).all()
    for label, centroid in enumerate(model.centroids_):
        is_member = model.labels_ == label
        rows = np.ma.masked_invalid(X[is_member])
        assert np.allclose(centroid, np.ma.average(rows, 0, model.probabilities_[is_member]))
        assert (X[is_member] == model.medoids_[label]).all(axis=1).any()
