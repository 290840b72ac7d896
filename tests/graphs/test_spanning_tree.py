"""Minimum spanning trees against SciPy's single linkage."""

import numpy as np
import pytest
import scipy.sparse
from scipy.cluster.hierarchy import linkage
from scipy.spatial.distance import pdist, squareform

from gpuclust._arrays import resolve_device, to_host
from gpuclust._distances.input_validation import prepare_points
from gpuclust._distances.metric_resolution import resolve_metric
from gpuclust._graphs.dendrogram import build_linkage_matrix
from gpuclust._graphs.spanning_tree import build_spanning_tree, build_tree_from_knn
from gpuclust._search.exact.dispatch import build_exact_search, make_dataset
from tests.support.datasets import make_clusters, make_read_only


def compute_tree(X, metric="euclidean", core=None):
    device = resolve_device(None)
    metric_spec, (points,) = prepare_points(resolve_metric(metric), device, X=X)
    dataset = make_dataset(points, metric_spec)
    if core is None:
        return list(map(to_host, build_spanning_tree(dataset)))
    search = build_exact_search(dataset, len(core))
    topk = search.find_self_topk(min(16, len(core)))
    return list(map(to_host, build_tree_from_knn(search, device.put(core), topk)))


def assert_minimal(edges, distances):
    sources, targets, weights = edges
    expected = linkage(squareform(distances, checks=False), "single")[:, 2]
    np.testing.assert_allclose(weights, expected, rtol=1e-9, atol=1e-14)
    np.testing.assert_allclose(distances[sources, targets], weights, rtol=1e-9, atol=1e-14)
    graph = scipy.sparse.coo_array((np.ones(len(weights)), (sources, targets)), distances.shape)
    assert scipy.sparse.csgraph.connected_components(graph)[0] == 1


def test_linkage_matrix_equals_scipys(device):
    X = make_read_only(make_clusters(300, 10, 5)[0], "f8")
    np.testing.assert_allclose(
        build_linkage_matrix(*compute_tree(X)), linkage(X, "single"), rtol=1e-12
    )


@pytest.mark.parametrize("metric", [pytest.param("cosine", marks=pytest.mark.full), "canberra"])
def test_other_metrics(metric):
    X = make_clusters(200, 10, 4)[0]
    assert_minimal(compute_tree(X, metric), squareform(pdist(X, metric)))


def test_sparse_rows():
    X = scipy.sparse.random(150, 200, density=0.05, random_state=0, format="csr")
    assert_minimal(compute_tree(X), squareform(pdist(X.toarray())))


@pytest.mark.parametrize("seed", range(6))
@pytest.mark.parametrize(("n_rows", "n_features"), [(250, 10), (700, 2)])
def test_ties_duplicates_and_core_distances(seed, n_rows, n_features):
    random = np.random.default_rng(seed)
    X = random.integers(0, 3, (n_rows, n_features)) + 9.0 * random.integers(0, 4, (n_rows, 1))
    X[: 20 * seed] = X[0]
    distances, core = squareform(pdist(X)), random.integers(0, 4, n_rows) * 1.0
    assert_minimal(compute_tree(X), distances)
    assert_minimal(compute_tree(X, core=core), np.maximum(distances, np.maximum.outer(core, core)))


@pytest.mark.parametrize("n_rows", [2, 31, 64, 301])
def test_ties_break_by_endpoints(n_rows):
    random = np.random.default_rng(n_rows)
    X, core = random.integers(0, 2, (n_rows, 10)) * 1.0, random.integers(0, 3, n_rows) * 1.0
    low, high = np.triu_indices(n_rows, 1)
    weights = np.maximum(pdist(X), np.maximum(core[low], core[high]))
    # Stable ranks order the edges by weight and then by endpoints, which makes the tree unique.
    ranks = weights.argsort(kind="stable").argsort() + 1
    tree = scipy.sparse.csgraph.minimum_spanning_tree(np.triu(squareform(ranks))).tocoo()
    edges = np.argsort(ranks)[np.sort(tree.data).astype(int) - 1]
    np.testing.assert_array_equal(
        compute_tree(X, core=core), [low[edges], high[edges], weights[edges]]
    )


def test_precomputed_takes_the_shorter_direction():
    distances = np.random.default_rng(0).random((80, 80))
    assert_minimal(
        compute_tree(make_read_only(distances, "f8"), "precomputed"),
        np.minimum(distances, distances.T),
    )


def test_parts_of_a_sparse_graph_join_at_infinity():
    graph = scipy.sparse.csr_array(([2.0, 1.0, 3.0, 5.0], ([0, 2, 3, 0], [1, 1, 4, 2])), (6, 6))
    sources, targets, weights = compute_tree(graph, "precomputed")
    assert weights.tolist() == [1, 2, 3, np.inf, np.inf]
    assert list(zip(sources, targets, strict=True)) == [(1, 2), (0, 1), (3, 4), (0, 3), (0, 5)]


@pytest.mark.full
def test_sparse_input_on_gpu(cuda):
    test_parts_of_a_sparse_graph_join_at_infinity()
    test_sparse_rows()


def test_one_row_has_no_edges():
    assert build_linkage_matrix(*compute_tree(np.ones((1, 10)))).shape == (0, 4)


def test_asymmetric_metric_raises():
    with pytest.raises(ValueError, match="not symmetric"):
        compute_tree(np.ones((4, 3)), "kl")
