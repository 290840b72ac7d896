"""Agglomerative clustering against SciPy, scikit-learn, R and brute force."""

import itertools
import json
import pickle
import tracemalloc

import numpy as np
import pandas as pd
import pytest
import scipy.sparse
import sklearn.cluster
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from scipy.cluster import hierarchy
from scipy.spatial.distance import cdist, pdist, squareform
from sklearn.exceptions import NotFittedError
from sklearn.metrics import adjusted_rand_score
from sklearn.metrics.pairwise import manhattan_distances
from sklearn.neighbors import kneighbors_graph
from sklearn.utils.estimator_checks import parametrize_with_checks

from gpuclust._arrays import Tuning
from gpuclust.cluster import AgglomerativeClustering
from gpuclust.cluster._hierarchical.linkage import centroid_linkage, reciprocal_nn, sequential
from tests.support.datasets import BAD_DATA, CONTAINERS, make_clusters, make_read_only
from tests.support.paths import REFERENCE

LINKAGES = ["ward", "complete", "average", "single", "centroid"]
each_linkage = pytest.mark.parametrize("linkage", LINKAGES)
each_shared_linkage = pytest.mark.parametrize("linkage", LINKAGES[:4])


def make_normal(n, d, seed=0):
    return make_read_only(np.random.default_rng(seed).normal(size=(n, d)), "f8")


def fit_linkage(X, linkage, **options):
    return AgglomerativeClustering(linkage=linkage, **options).fit(X).linkage_matrix_


def assert_same_tree(actual, expected, rtol=1e-9):
    assert_array_equal(actual[:, [0, 1, 3]], expected[:, [0, 1, 3]])
    assert_allclose(actual[:, 2], expected[:, 2], rtol=rtol, atol=1e-14)


def compute_height(A, B, linkage):
    if linkage in ("ward", "centroid"):
        weight = 2 * len(A) * len(B) / (len(A) + len(B)) if linkage == "ward" else 1
        return np.sqrt(weight) * np.linalg.norm(A.mean(axis=0) - B.mean(axis=0))
    return {"single": np.min, "complete": np.max, "average": np.mean}[linkage](cdist(A, B))


def assert_closest_pairs_merge(X, matrix, linkage, graph=None):
    clusters = {row: [row] for row in range(len(X))}
    for node, (first, second, actual, size) in enumerate(matrix.tolist(), len(X)):
        allowed = {
            (a, b): compute_height(X[clusters[a]], X[clusters[b]], linkage)
            for a, b in itertools.combinations(clusters, 2)
            if graph is None or graph[np.ix_(clusters[a], clusters[b])].any()
        }
        assert_allclose([allowed[first, second], min(allowed.values())], actual, atol=1e-12)
        clusters[node] = clusters.pop(first) + clusters.pop(second)
        assert len(clusters[node]) == size


@each_linkage
def test_equals_scipy(device, linkage):
    X = make_normal(130, 14)
    assert_same_tree(fit_linkage(X, linkage), hierarchy.linkage(X, linkage))


@each_linkage
@settings(max_examples=25, deadline=None, derandomize=True, database=None)
@given(st.integers(2, 400), st.integers(1, 40), st.integers(0, 99), st.sampled_from([1e-9, 1, 1e9]))
def test_any_shape_and_scale_equals_scipy(linkage, n, d, seed, scale):
    X = make_normal(n, d, seed) * np.exp(make_normal(n, 1, seed + 1))
    assert_same_tree(
        fit_linkage(X * scale, linkage) / [1, 1, scale, 1], hierarchy.linkage(X, linkage)
    )


@pytest.mark.parametrize("linkage", LINKAGES[:3])
@pytest.mark.parametrize("n_features", [3, 20])
@pytest.mark.parametrize("n_rounds", [0, 1, 4, 1000])
def test_nn_chain_can_start_after_any_round(monkeypatch, linkage, n_features, n_rounds):
    monkeypatch.setattr(reciprocal_nn, "_ROUND_OFFSET", Tuning(1 - n_rounds, 1 - n_rounds))
    monkeypatch.setattr(sequential, "_LAUNCH_NANOSECONDS", 1)
    X = make_normal(150, n_features) * np.exp(make_normal(150, 1, 1))
    for scale in (1e-140, 1, 1e147):
        actual = fit_linkage(X * scale, linkage) / [1, 1, scale, 1]
        assert_same_tree(actual, hierarchy.linkage(X, linkage))
    X = np.random.default_rng(n_rounds).integers(2, size=(25, n_features)).astype("f8")
    assert_closest_pairs_merge(X, fit_linkage(X, linkage), linkage)


def test_growing_spacing_takes_few_rounds(device, monkeypatch):
    monkeypatch.setattr(reciprocal_nn, "_ROUND_OFFSET", Tuning(cpu=30, gpu=-3))
    searches, search = [], centroid_linkage._WardLinkage.find_nearest
    monkeypatch.setattr(
        centroid_linkage._WardLinkage, "find_nearest", lambda *a: searches.append(1) or search(*a)
    )
    X = np.linspace(1, 2, 200 if device == "cuda" else 3000)[:, None] ** 3 * np.ones(14)
    assert_allclose(
        fit_linkage(X, "ward")[:, 2], hierarchy.linkage(X[:, :1], "ward")[:, 2] * 14**0.5
    )
    assert len(searches) < len(X) / 20


@each_linkage
@settings(max_examples=12, deadline=None, derandomize=True, database=None)
@given(st.integers(2, 22), st.integers(1, 4), st.integers(1, 4), st.integers(0, 99))
def test_ties_merge_closest_pairs(linkage, n, d, values, seed):
    X = np.random.default_rng(seed).integers(values, size=(n, d)).astype("f8")
    assert_closest_pairs_merge(X, fit_linkage(X, linkage), linkage)


@pytest.mark.small
@pytest.mark.parametrize("linkage", ["ward", "average"])
def test_ties_on_a_gpu(cuda, linkage):
    X = np.tile(np.random.default_rng(0).integers(3, size=(24, 3)), 4).astype("f8")
    matrix = fit_linkage(X, linkage)
    assert_closest_pairs_merge(X, matrix, linkage)
    with cuda.schedule(reverse=True):
        assert_array_equal(fit_linkage(X, linkage), matrix)


@each_linkage
def test_equals_r(linkage):
    if not REFERENCE.exists():
        pytest.skip("the R reference results are missing")
    X = pd.read_csv(REFERENCE / "inputs" / "USArrests.csv", index_col=0)
    results = json.loads((REFERENCE / "hclust_usarrests.json").read_text())["result"]
    expected = results["ward.D2" if linkage == "ward" else linkage]
    model = AgglomerativeClustering(4, linkage=linkage, compute_distances=True).fit(X)
    assert_allclose(model.distances_, expected["height"], rtol=1e-9)
    assert adjusted_rand_score(model.labels_, expected["cut4"]) == 1


@each_shared_linkage
@pytest.mark.parametrize("constrained", [False, True])
@pytest.mark.parametrize(
    "options",
    [
        {"n_clusters": 7, "compute_distances": True},
        {"n_clusters": None, "distance_threshold": 0.9},
        {"n_clusters": 110, "compute_distances": True},
        {"n_clusters": 5, "compute_full_tree": False},
    ],
)
def test_attributes_equal_scikit_learn(linkage, constrained, options):
    X = make_normal(150, 3)
    options = options | {"connectivity": kneighbors_graph(X, 5) if constrained else None}
    actual = AgglomerativeClustering(linkage=linkage, **options).fit(X)
    expected = sklearn.cluster.AgglomerativeClustering(linkage=linkage, **options).fit(X)
    assert hasattr(actual, "distances_") == hasattr(expected, "distances_")
    assert (actual.n_clusters_, actual.n_leaves_) == (expected.n_clusters_, expected.n_leaves_)
    assert actual.n_connected_components_ == expected.n_connected_components_
    if linkage == "single":
        # scikit-learn leaves its two children unsorted, and never stops this tree early.
        full_tree = sklearn.cluster.AgglomerativeClustering(
            linkage=linkage, **options | {"compute_full_tree": True}
        ).fit(X)
        assert adjusted_rand_score(actual.labels_, full_tree.labels_) == 1
        assert_array_equal(actual.linkage_matrix_[:, :2], np.sort(full_tree.children_))
        return
    assert_array_equal(actual.children_, expected.children_)
    assert_array_equal(actual.labels_, expected.labels_)
    assert_allclose(getattr(actual, "distances_", 0), getattr(expected, "distances_", 0))


@pytest.mark.parametrize("linkage", ["single", "average"])
@pytest.mark.parametrize("metric", ["cosine", "cityblock", "braycurtis"])
def test_metrics(linkage, metric):
    X = abs(make_normal(90, 6))
    assert_same_tree(
        fit_linkage(X, linkage, metric=metric), hierarchy.linkage(X, linkage, metric), 1e-7
    )


def test_ward_takes_rescaled_metrics_and_wide_sparse_rows():
    X = make_normal(60, 4) * [1, 10, 100, 1000]
    expected = hierarchy.linkage(pdist(X, "seuclidean"), "ward")
    assert_same_tree(fit_linkage(X, "ward", metric="seuclidean"), expected)
    wide = scipy.sparse.random(40, 300, 0.05, "csr", random_state=0)
    for linkage in ("ward", "average"):
        assert_same_tree(fit_linkage(wide, linkage), hierarchy.linkage(wide.toarray(), linkage))


@pytest.mark.parametrize("linkage", ["single", "complete", "average"])
def test_precomputed_and_callable_metrics(linkage):
    X = make_normal(40, 3)
    expected, square = hierarchy.linkage(X, linkage, "cityblock"), squareform(pdist(X, "cityblock"))
    assert_same_tree(
        fit_linkage(make_read_only(np.triu(square), "f8"), linkage, metric="precomputed"), expected
    )
    lowered = fit_linkage(make_read_only(square - 9, "f8"), linkage, metric="precomputed")
    assert_same_tree(lowered, expected - [0, 0, 9, 0])
    for metric in (manhattan_distances, lambda u, v: abs(u - v).sum()):
        assert_same_tree(fit_linkage(X, linkage, metric=metric), expected)


@pytest.mark.parametrize("linkage", ["ward", "centroid"])
def test_constrained_ties_merge_closest_neighbors(linkage):
    X = np.random.default_rng(0).integers(3, size=(30, 2)).astype("f8")
    graph = sum(np.eye(30, k=step) for step in (-5, -1, 1, 5))
    assert_closest_pairs_merge(X, fit_linkage(X, linkage, connectivity=graph), linkage, graph)


@each_linkage
def test_complete_graph_with_short_launches_equals_scipy(linkage, monkeypatch):
    monkeypatch.setattr(sequential, "_LAUNCH_NANOSECONDS", 1)
    X = make_normal(70, 3)
    expected = hierarchy.linkage(X, linkage)
    assert_same_tree(
        fit_linkage(X, linkage, connectivity=lambda X: np.ones((len(X),) * 2)), expected
    )
    assert_same_tree(fit_linkage(X, linkage), expected)


@pytest.mark.parametrize("linkage", ["ward", "average"])
def test_components_are_joined_as_in_scikit_learn(device, linkage):
    X = make_normal(60, 14)
    options = {"linkage": linkage, "connectivity": kneighbors_graph(X, 1)}
    with pytest.warns(UserWarning, match="connected components"):
        actual = AgglomerativeClustering(compute_distances=True, **options).fit(X)
    with pytest.warns(UserWarning, match="connected components"):
        expected = sklearn.cluster.AgglomerativeClustering(compute_distances=True, **options).fit(X)
    assert actual.n_connected_components_ == expected.n_connected_components_ > 2
    assert_array_equal(actual.children_, expected.children_)
    assert_allclose(actual.distances_, expected.distances_)


def test_constraints_under_metrics_of_whole_rows():
    X = abs(make_normal(50, 4))
    graph, square = kneighbors_graph(X, 6), squareform(pdist(X, "braycurtis"))
    expected = sklearn.cluster.AgglomerativeClustering(
        metric="precomputed", linkage="complete", connectivity=graph, compute_distances=True
    ).fit(square)
    for data, metric in ((X, "braycurtis"), (square, "precomputed")):
        actual = fit_linkage(data, "complete", metric=metric, connectivity=graph)
        assert_allclose(actual[:, 2], expected.distances_)


@pytest.mark.parametrize("linkage", ["ward", "centroid"])
def test_cuts_equal_scipy(linkage):
    X = make_normal(200, 8)
    model = pickle.loads(pickle.dumps(AgglomerativeClustering(linkage=linkage).fit(X)))
    matrix = model.linkage_matrix_
    assert hierarchy.is_valid_linkage(matrix)
    assert hierarchy.is_monotonic(matrix) == (linkage == "ward")
    for threshold in np.quantile(matrix[:, 2], [0.2, 0.6, 0.8, 0.97]):
        expected = hierarchy.fcluster(matrix, threshold, "distance")
        assert adjusted_rand_score(model.cut(height=threshold), expected) == 1
    for n_clusters in (1, 2, 17, 200):
        assert_array_equal(np.unique(model.cut(n_clusters)), np.arange(n_clusters))
    assert_array_equal(model.cut(2), model.labels_)


def test_cut_at_the_largest_gap_and_at_a_tied_height():
    X, labels = make_clusters(k=4)
    assert adjusted_rand_score(AgglomerativeClustering().fit(X).cut(largest_gap=True), labels) == 1
    model = AgglomerativeClustering(linkage="complete").fit([[0], [1], [3]])
    assert [len(set(model.cut(height=threshold))) for threshold in (1, 3, 3.5)] == [3, 2, 1]
    with pytest.raises(ValueError, match="exactly one"):
        model.cut(2, height=1)
    with pytest.raises(ValueError, match="more clusters than samples"):
        model.cut(4)
    with pytest.raises(NotFittedError):
        AgglomerativeClustering().cut(2)


HARD = {
    "offset": lambda X: (X + 1e5).astype("f4"),
    "epoch seconds": lambda X: X + 1.7e9,
    "two offsets": lambda X: (X + 1e4 * (-1) ** np.arange(len(X))[:, None]).astype("f4"),
    "outlier": lambda X: np.vstack([X[:1] * 1e13, X[1:]]),
    "hubs": lambda X: X * np.where(np.arange(len(X)) < 5, 0.05, 1)[:, None],
    "nearly equal": lambda X: np.hstack([X, 300 * np.eye(len(X))]),
}


@each_linkage
@pytest.mark.parametrize("kind", HARD)
def test_hard_inputs_equal_scipy(linkage, kind):
    X = HARD[kind](make_normal(200, 20))
    expected = hierarchy.linkage(X.astype("f8"), linkage)
    assert_allclose(np.sort(fit_linkage(X, linkage)[:, 2]), np.sort(expected[:, 2]), rtol=1e-8)


@pytest.mark.parametrize("linkage", ["ward", "average"])
@pytest.mark.parametrize("kind", ["equal", "line", "simplex"])
def test_many_ties_take_few_rounds(counters, linkage, kind):
    X = {"equal": np.ones((64, 14)), "line": np.arange(64.0)[:, None] * np.ones(14)}
    X = X.get(kind, np.eye(64))
    assert_allclose(fit_linkage(X, linkage)[-1, 2:], hierarchy.linkage(X, linkage)[-1, 2:])
    assert counters.launches < 80


def test_zero_rows_under_cosine():
    X = abs(make_normal(30, 6)) * (np.arange(30) > 1)[:, None]
    square = np.nan_to_num(squareform(pdist(X, "cosine")), nan=1)
    square[:2, :2] = 0
    expected = hierarchy.linkage(squareform(square), "average")
    assert_allclose(fit_linkage(X, "average", metric="cosine")[:, 2], expected[:, 2], atol=1e-12)


@pytest.mark.parametrize("container", CONTAINERS)
def test_containers(container):
    X = np.random.default_rng(0).integers(200, size=(40, 5)).astype("f8")
    for linkage in ("ward", "average"):
        assert_same_tree(
            fit_linkage(CONTAINERS[container](X), linkage), hierarchy.linkage(X, linkage)
        )


@pytest.mark.parametrize("linkage", ["ward", "average"])
def test_result_is_independent_of_n_jobs(linkage, monkeypatch):
    monkeypatch.setattr(reciprocal_nn, "_ROUND_OFFSET", Tuning(0, 0))
    X = make_normal(1500, 14).round()
    assert_array_equal(fit_linkage(X, linkage, n_jobs=1), fit_linkage(X, linkage, n_jobs=3))


@pytest.mark.parametrize("linkage", ["ward", "single", "centroid"])
def test_memory_is_linear(linkage):
    X = make_normal(6000, 3)
    fit_linkage(X, linkage)
    tracemalloc.start()
    try:
        fit_linkage(X, linkage)
        assert tracemalloc.get_traced_memory()[1] < len(X) ** 2
    finally:
        tracemalloc.stop()


@pytest.mark.parametrize("linkage", ["complete", "average"])
def test_oversized_matrix_raises(linkage):
    with pytest.raises(MemoryError, match=r"GiB.*Ward"):
        fit_linkage(np.zeros((2_000_000, 1)), linkage)


@pytest.mark.parametrize("linkage", ["ward", "average"])
def test_gpu_input_is_not_downloaded(cuda, counters, linkage):
    X = make_normal(100, 40)
    on_device = cuda.xp.asarray(X)
    counters.reset()
    model = AgglomerativeClustering(3, linkage=linkage).fit(on_device)
    assert counters.downloads.bytes < X.nbytes / 4
    assert counters.synchronizations < 4 * counters.launches
    expected = sklearn.cluster.AgglomerativeClustering(3, linkage=linkage).fit_predict(X)
    assert_array_equal(model.labels_.get(), expected)
    assert_array_equal(model.cut(3).get(), expected)


def test_progress(capsys):
    fit_linkage(make_normal(20, 2), "ward", verbose=True)
    assert "19/19" in capsys.readouterr().err


@pytest.mark.parametrize("kind", BAD_DATA)
def test_bad_data(kind):
    X, pattern = BAD_DATA[kind]
    with pytest.raises(ValueError, match=pattern):
        AgglomerativeClustering().fit(X)


@pytest.mark.parametrize(
    ("options", "pattern"),
    [
        ({"n_clusters": 0}, "n_clusters"),
        ({"n_clusters": 7}, "more clusters than samples"),
        ({"n_clusters": None}, "Exactly one"),
        ({"distance_threshold": 1}, "Exactly one"),
        ({"n_clusters": None, "distance_threshold": -1}, "distance_threshold"),
        ({"n_clusters": None, "distance_threshold": 1, "compute_full_tree": False}, "full_tree"),
        ({"linkage": "median"}, "linkage"),
        ({"metric": "cosine"}, "Ward can only work with euclidean"),
        ({"linkage": "average", "metric": "kl"}, "symmetric"),
        ({"linkage": "average", "metric": "precomputed"}, "square"),
        ({"linkage": "average", "metric": np.sum}, "square matrix"),
        ({"connectivity": np.eye(3)}, "Wrong shape"),
        ({"memory": 5}, "memory"),
    ],
)
def test_bad_parameters(options, pattern):
    with pytest.raises(ValueError, match=pattern):
        AgglomerativeClustering(**options).fit(abs(make_normal(6, 2)))


@parametrize_with_checks(
    [AgglomerativeClustering(linkage=linkage) for linkage in ("ward", "average", "single")]
)
def test_estimator_checks(estimator, check):
    check(estimator)
