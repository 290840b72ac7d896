"""Leiden against exhaustive search, published optima and the definitions."""

import itertools

import numpy as np
import pytest
import scipy.sparse
from numpy.testing import assert_allclose, assert_array_equal
from scipy.sparse.csgraph import connected_components
from sklearn.datasets import load_digits
from sklearn.metrics import adjusted_rand_score

from gpuclust import UMAP, Leiden
from gpuclust._arrays import Csr, Device, to_csr_matrix, to_host
from gpuclust._graphs.coarsening import contract_graph
from gpuclust.cluster import leiden
from gpuclust.selection import stability
from tests.support.datasets import make_clusters


def make_random_graph(n_vertices, density, seed):
    upper = scipy.sparse.random_array((n_vertices,) * 2, density=density / 2, rng=seed)
    return (upper + upper.T).tocsr()


def make_clique_ring(n_cliques, size):
    A = np.kron(np.eye(n_cliques), 1 - np.eye(size))
    firsts = np.arange(n_cliques) * size
    A[firsts, firsts - 1] = A[firsts - 1, firsts] = 1
    return scipy.sparse.csr_array(A)


def compute_objective(A, labels, resolution=1, objective="modularity"):
    """Return the objective of each row of `labels`, from the dense definition."""
    A = A.toarray()
    null_model = np.outer(A.sum(1), A.sum(1)) / A.sum() if objective == "modularity" else 1
    is_internal = labels[..., :, None] == labels[..., None, :]
    return (is_internal * (A - resolution * null_model)).sum(axis=(-1, -2)) / A.sum()


def list_partitions(n_vertices):
    partitions = [[0]]
    for _ in range(n_vertices - 1):
        partitions = [[*p, label] for p in partitions for label in range(max(p) + 2)]
    return np.array(partitions)


def count_connected_parts(A, labels):
    rows, columns = A.nonzero()
    is_internal = labels[rows] == labels[columns]
    edges = np.ones(is_internal.sum()), (rows[is_internal], columns[is_internal])
    return connected_components(scipy.sparse.coo_array(edges, A.shape))[0]


@pytest.mark.parametrize(("objective", "resolution"), [("modularity", 1), ("cpm", 0.2)])
def test_small_graphs_reach_the_exhaustive_optimum(objective, resolution):
    partitions, n_optimal = list_partitions(8), 0
    for seed in range(30):
        A = make_random_graph(8, 0.5, seed)
        options = {"objective": objective, "n_iterations": -1}
        runs = np.array([leiden(A, resolution, random_state=run, **options) for run in range(5)])
        actual = compute_objective(A, runs, resolution, objective)
        expected = compute_objective(A, partitions, resolution, objective).max()
        assert actual.max() == pytest.approx(expected, abs=0.03)
        n_optimal += np.isclose(actual, expected).sum()
    assert n_optimal >= 0.8 * 30 * 5


def test_clique_ring_shows_the_resolution_limit_of_modularity_only(device):
    A, cliques = make_clique_ring(30, 5), np.repeat(np.arange(30), 5)
    options = {"affinity": "precomputed", "random_state": 0, "device": device}
    assert adjusted_rand_score(Leiden(0.5, objective="cpm", **options).fit_predict(A), cliques) == 1
    # Fortunato and Barthélemy (2007): single cliques have 0.876, and pairs of cliques 0.888.
    model = Leiden(**options).fit(A)
    assert 0.882 < model.modularity_ < 0.888
    assert model.modularity_ == pytest.approx(compute_objective(A, model.labels_))


@pytest.mark.parametrize("seed", range(6))
def test_communities_are_connected_and_ordered_by_size(seed):
    A = make_random_graph([300, 6000][seed % 2], [0.01, 0.0006][seed % 2], seed)
    for labels in leiden(A, [0, 0.3, 1, 20], n_iterations=1 + seed // 2, random_state=seed):
        sizes = np.bincount(labels)
        assert count_connected_parts(A, labels) == len(sizes)
        assert (np.diff(sizes) <= 0).all()
    assert leiden(A, 0).max() + 1 == connected_components(A)[0]


def test_iteration_to_convergence_leaves_no_improving_move():
    A = make_random_graph(60, 0.1, 0)
    labels = leiden(A, n_iterations=-1, random_state=0)
    moves = list(itertools.product(range(60), range(labels.max() + 2)))
    moved = np.tile(labels, (len(moves), 1))
    moved[np.arange(len(moves)), [vertex for vertex, _ in moves]] = [label for _, label in moves]
    assert compute_objective(A, moved).max() <= compute_objective(A, labels) + 1e-6


def test_labels_do_not_depend_on_threads():
    A = make_random_graph(30_000, 4e-4, 0)
    assert_array_equal(*(leiden(A, random_state=1, n_jobs=n_jobs) for n_jobs in (1, 3)))


@pytest.mark.small
def test_gpu_gives_the_cpu_labels(cuda):
    A = make_random_graph(160, 0.03, 0).tolil()
    A[0, 1:] = A[1:, 0] = 0.01
    models = [
        Leiden(affinity="precomputed", n_iterations=1, random_state=0, device=device).fit(A)
        for device in ("cuda", "cpu")
    ]
    assert_array_equal(*(model.labels_ for model in models))
    assert_array_equal(*(model.predict(A) for model in models))


def test_contraction_sums_the_weights_between_groups(device):
    A, labels = make_random_graph(200, 0.2, 0), np.minimum(np.arange(200) % 50, 40)
    graph = Csr(A.data.astype("f4"), A.indices.astype("i4"), A.indptr.astype("i8"), A.shape)
    put, membership = Device(None if device == "cpu" else 0).put, np.eye(41)[labels]
    actual = to_csr_matrix(to_host(contract_graph(put(graph), put(labels.astype("i4")), 41)))
    assert_allclose(actual.toarray(), membership.T @ A @ membership * (1 - np.eye(41)), 1e-5)
    assert actual.nnz == np.count_nonzero(actual.toarray())


def test_isolated_vertices_self_loops_and_stored_zeros():
    A = scipy.sparse.block_diag([make_clique_ring(3, 4), [[0]], [[7]]]).tolil()
    A[0, 0], A[12, 0] = 2, 1
    A = scipy.sparse.csr_array(A)
    A[12, 0] = 0
    model = Leiden(affinity="precomputed", random_state=0).fit(A)
    assert adjusted_rand_score(model.labels_, [0] * 4 + [1] * 4 + [2] * 4 + [3, 4]) == 1
    assert model.modularity_ == pytest.approx(compute_objective(A, model.labels_))
    empty = Leiden(affinity="precomputed").fit(scipy.sparse.csr_array((3, 3)))
    assert (empty.labels_.tolist(), empty.modularity_) == ([0, 1, 2], pytest.approx(0))


@pytest.mark.parametrize("scale", [1e-200, 1e-30, 1e30, 1e200])
def test_scale_of_the_weights_does_not_matter(scale):
    A, cliques = make_clique_ring(6, 5) * scale, np.repeat(np.arange(6), 5)
    assert adjusted_rand_score(leiden(A), cliques) == 1
    assert adjusted_rand_score(leiden(A, scale / 2, objective="cpm"), cliques) == 1


def test_all_containers_and_the_function_agree_with_the_estimator():
    A = make_random_graph(80, 0.1, 0).ceil()
    expected = [Leiden(r, affinity="precomputed", random_state=3).fit_predict(A) for r in (1, 4)]
    for matrix in A, A.tocoo(), A.tocsc(), A.astype("f4"), A.astype("i1"), A.toarray().T:
        assert_array_equal(leiden(matrix, [1, 4], random_state=3), expected)


@pytest.mark.parametrize(
    ("weight", "message"),
    [
        (-1, r"\[2, 7\] is -1"),
        (np.nan, r"\[2, 7\] is nan"),
        (np.inf, r"\[2, 7\] is inf"),
        (3, r"symmetric, but \w+\[2, 7\] is 3.0 and \w+\[7, 2\] is 0"),
    ],
)
def test_invalid_weights_are_named(device, weight, message):
    A = make_clique_ring(3, 4).tolil()
    A[2, 7] = weight
    for matrix in A, A.toarray():
        with pytest.raises(ValueError, match=message):
            leiden(matrix, device=device)


def test_asymmetry_from_rounding_is_accepted():
    A = make_clique_ring(3, 4).toarray()
    A[0, 1] += 1e-6
    assert leiden(A).max() == 2


@pytest.mark.parametrize(
    "options",
    [
        {"n_iterations": 0},
        {"n_iterations": -2},
        {"objective": "x"},
        {"resolutions": []},
        {"resolutions": [1, -1]},
        {"resolutions": [[1]]},
    ],
)
def test_invalid_parameters_are_named(options):
    with pytest.raises(ValueError, match=next(iter(options))):
        leiden(np.eye(2), **options)


def test_digits_are_clustered_on_the_graph_of_umap():
    X, y = load_digits(return_X_y=True)
    model = Leiden(0.5, random_state=0).fit(X[:1500])
    graph = UMAP(transform_mode="graph").fit(X[:1500]).graph_
    assert_array_equal(model.labels_, leiden(graph, 0.5, random_state=0))
    assert_array_equal(model.predict(X[:1500]), model.labels_)
    digits = np.array(
        [np.bincount(y[:1500][model.labels_ == c]).argmax() for c in range(model.n_clusters_)]
    )
    assert (digits[model.predict(X[1500:])] == y[1500:]).mean() > 0.9


def test_new_vertices_join_their_heaviest_community(device):
    model = Leiden(affinity="precomputed", device=device).fit(make_clique_ring(4, 50))
    links = scipy.sparse.random_array((20, 200), density=0.7, rng=0).toarray()
    links[1:10, 40:170], links[0] = 0, 0
    expected = (links @ np.eye(4)[model.labels_]).argmax(axis=1)
    assert_array_equal(model.predict(links), [-1, *expected[1:]])


def test_stability_resamples_rows_and_adjacency_matrices():
    cases = (
        (Leiden(0.1), make_clusters(300)[0]),
        (Leiden(affinity="precomputed"), make_clique_ring(4, 30)),
    )
    for model, X in cases:
        result = stability(model, X, n_runs=3, random_state=0)
        assert min(scores.min() for scores in result.scores.values()) > 0.99
