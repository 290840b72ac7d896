"""DBSCAN and the k-distance curve, against scikit-learn."""

import tracemalloc

import numpy as np
import pytest
import scipy.sparse
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.spatial.distance import cdist
from sklearn import cluster as reference
from sklearn.datasets import make_moons
from sklearn.metrics import adjusted_rand_score
from sklearn.neighbors import kneighbors_graph, radius_neighbors_graph
from sklearn.utils.estimator_checks import check_estimator, parametrize_with_checks

from gpuclust.cluster import DBSCAN, HDBSCAN, OPTICS, k_distance_curve
from gpuclust.metrics import pairwise_distances
from tests.support.datasets import BAD_DATA, CONTAINERS, make_clusters
from tests.support.density_data import DATASETS_2D, SHAPES, make_planar_blobs
from tests.support.metric_data import IN_CI, get_metric_data


def assert_matches_sklearn(X, sample_weight=None, **parameters):
    actual = DBSCAN(**parameters).fit(X, sample_weight=sample_weight)
    expected = reference.DBSCAN(**parameters).fit(X.copy(), sample_weight=sample_weight)
    np.testing.assert_array_equal(actual.labels_, expected.labels_)
    np.testing.assert_array_equal(actual.core_sample_indices_, expected.core_sample_indices_)
    assert actual.components_.shape == expected.components_.shape
    return actual


@pytest.mark.parametrize("shape", SHAPES)
@pytest.mark.parametrize("eps", [0.01, 0.3, 1, 50])
def test_labels_equal_scikit_learns(device, shape, eps):
    X = make_planar_blobs(*shape)
    model = assert_matches_sklearn(X, eps=eps)
    np.testing.assert_array_equal(model.components_, X[model.core_sample_indices_])


@settings(max_examples=60, derandomize=True, deadline=None, database=None)
@given(
    st.sampled_from([*SHAPES, (400, 10)]),
    st.integers(0, 999),
    st.floats(0.05, 2),
    st.integers(1, 40),
    st.sampled_from([1, 0, -1]),
)
def test_any_weights_and_parameters(shape, seed, eps, min_samples, min_weight):
    weights = np.random.default_rng(seed).integers(min_weight, 4, shape[0]) / 2
    assert_matches_sklearn(
        make_planar_blobs(*shape, seed), weights, eps=eps, min_samples=min_samples
    )


@pytest.mark.parametrize("name", DATASETS_2D)
@pytest.mark.parametrize("eps", [0.1, 1])
def test_degenerate_2d_data(name, eps):
    X = DATASETS_2D[name]
    expected = reference.DBSCAN(eps, min_samples=8, metric="precomputed").fit_predict(cdist(X, X))
    np.testing.assert_array_equal(DBSCAN(eps, min_samples=8).fit_predict(X), expected)


@pytest.mark.small
@pytest.mark.parametrize("order", [{"reverse": True}, {"interleave": True}])
def test_gpu_threads_in_any_order(cuda, order):
    X = make_planar_blobs(600, 2)
    with cuda.schedule(**order):
        labels = DBSCAN(0.3).fit_predict(cuda.xp.asarray(X))
    np.testing.assert_array_equal(labels.get(), reference.DBSCAN(0.3).fit_predict(X))


def test_many_rows_on_several_threads():
    X = make_planar_blobs(12_000, 2)
    for n_jobs in (1, 4):
        assert_matches_sklearn(X, eps=0.06, n_jobs=n_jobs)
    assert_matches_sklearn(make_planar_blobs(9000, 10), eps=0.12)


@pytest.mark.full
def test_haversine_and_sparse_rows():
    assert_matches_sklearn(make_planar_blobs(700, 2) / 8, eps=0.03, metric="haversine")
    X = scipy.sparse.random(150, 200, density=0.05, random_state=0, format="csr")
    assert 0 < len(assert_matches_sklearn(X, eps=1.7).core_sample_indices_) < 150


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.EfficiencyWarning")
@pytest.mark.parametrize("kind", ["dense", "radius", "one-way", "dense one-way"])
def test_precomputed(kind):
    X = make_planar_blobs(300, 2)
    matrix = {
        "dense": cdist(X, X),
        "radius": radius_neighbors_graph(X, 0.6, mode="distance"),
        "one-way": kneighbors_graph(X, 3, mode="distance"),
        "dense one-way": cdist(X, X) * np.random.default_rng(0).uniform(0.5, 4, (300, 300)),
    }[kind]
    assert (
        assert_matches_sklearn(matrix, eps=0.4, min_samples=4, metric="precomputed").labels_.max()
        > 1
    )


@pytest.mark.full
def test_stored_graph_on_gpu(cuda):
    test_precomputed("radius")
    test_precomputed("one-way")


@pytest.mark.full
@pytest.mark.parametrize("metric", [name for name in IN_CI if name != "kl"])
def test_every_metric_agrees_with_its_matrix(metric):
    X = get_metric_data(metric)
    matrix = pairwise_distances(X, metric=metric)
    eps = float(np.quantile(matrix[matrix > 0], 0.1)) * 1.0001
    expected = reference.DBSCAN(eps, metric="precomputed").fit_predict(matrix)
    np.testing.assert_array_equal(DBSCAN(eps, metric=metric).fit_predict(X), expected)
    for model, result in (HDBSCAN(), "linkage_matrix_"), (OPTICS(), "core_distances_"):
        actual = getattr(model.set_params(metric=metric).fit(X), result)
        precomputed = getattr(model.set_params(metric="precomputed").fit(matrix), result)
        heights = np.s_[:, 2] if actual.ndim == 2 else np.s_[:]
        np.testing.assert_allclose(actual[heights], precomputed[heights], rtol=1e-5, atol=1e-7)


def test_bursts_at_a_large_offset():
    bursts = np.arange(300) % 5
    X = 1.7e9 + 3 * bursts + np.random.default_rng(0).uniform(0, 0.4, 300)
    np.testing.assert_array_equal(DBSCAN(0.5).fit_predict(X[:, None]), bursts)


@pytest.mark.parametrize("n_features", [2, 10])
def test_dense_neighborhoods_take_linear_memory(n_features):
    X = np.random.default_rng(0).random((5000, n_features))
    DBSCAN(4).fit(X)
    tracemalloc.start()
    labels = DBSCAN(4).fit_predict(X)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert not labels.any()
    assert peak < 5e6


@pytest.mark.parametrize("container", CONTAINERS)
@pytest.mark.parametrize("model", [DBSCAN(6), HDBSCAN(), OPTICS()], ids=repr)
def test_containers(model, container):
    X = np.round(make_clusters(90)[0] + 5).clip(0)
    np.testing.assert_array_equal(model.fit_predict(CONTAINERS[container](X)), model.fit_predict(X))


@pytest.mark.parametrize("case", BAD_DATA)
@pytest.mark.parametrize("model", [DBSCAN(), OPTICS(min_samples=2)], ids=repr)
def test_bad_data(model, case):
    X, pattern = BAD_DATA[case]
    with pytest.raises((ValueError, TypeError), match=pattern):
        model.fit(X)


@pytest.mark.parametrize(
    "bad", [{"eps": 0}, {"min_samples": 0}, {"metric": "x"}, {"algorithm": "x"}, {"p": -1}], ids=str
)
def test_bad_parameters(bad):
    with pytest.raises(ValueError, match=next(iter(bad))):
        DBSCAN(**bad).fit(np.eye(3))


@parametrize_with_checks([DBSCAN(), HDBSCAN(), OPTICS()])
def test_estimator_checks(estimator, check):
    check(estimator)


@pytest.mark.full
@pytest.mark.parametrize("model", [DBSCAN(), HDBSCAN(), OPTICS()], ids=repr)
def test_estimator_checks_on_gpu(cuda, model):
    results = check_estimator(model, on_skip=None)
    assert sum(result["status"] == "passed" for result in results) > 35


def test_knee_recovers_two_moons_among_noise(device):
    moons, classes = make_moons(600, noise=0.05, random_state=0)
    X = np.vstack([moons, np.random.default_rng(0).uniform(-3, 4, (30, 2))])
    curve = k_distance_curve(X, 5)
    np.testing.assert_allclose(curve.distances, np.sort(np.sort(cdist(X, X))[:, 4]), rtol=1e-14)
    model = DBSCAN(curve.eps).fit(X)
    assert len(model.core_sample_indices_) == curve.knee + 1
    assert adjusted_rand_score(classes, model.labels_[:600]) > 0.98
    assert (model.labels_[600:] < 0).mean() > 0.7


def test_curve_of_a_stored_graph_counts_the_row_itself():
    graph = scipy.sparse.csr_array(([2.0, 2.0], ([0, 1], [1, 0])), (3, 3))
    curve = k_distance_curve(graph, 2, metric="precomputed")
    assert (curve.distances.tolist(), curve.eps) == ([2, 2, np.inf], 2)
    with pytest.raises(ValueError, match="min_samples = 4"):
        k_distance_curve(graph, 4, metric="precomputed")


@pytest.mark.parametrize("model", [DBSCAN(0.3), HDBSCAN()], ids=repr)
def test_rows_stay_on_the_gpu(cuda, counters, model):
    X = cuda.xp.asarray(make_planar_blobs(700, 2))
    counters.reset()
    assert isinstance(model.fit_predict(X), cuda.xp.ndarray)
    assert max(counters.uploads.largest, counters.downloads.largest) < X.nbytes
    # One for each level of the tree, and two for each round of Borůvka's method.
    assert counters.synchronizations < 40
    assert counters.unordered_sums == 0


@pytest.mark.parametrize("n_features", [3, 16, 37, 900])
@pytest.mark.parametrize("dtype", ["f4", "f8"])
def test_pairs_exactly_eps_apart_are_neighbors(n_features, dtype):
    X = make_planar_blobs(101, n_features).astype(dtype)
    # Each radius is exactly some row's distance to its fourth neighbor.
    radii = k_distance_curve(X.astype("f8"), 5).distances
    for eps in radii[::10]:
        assert len(DBSCAN(eps).fit(X).core_sample_indices_) == (radii <= eps).sum()
