"""Spectral embedding and clustering against scikit-learn and against dense eigenvectors."""

import pickle

import numpy as np
import pytest
import scipy.linalg
import scipy.sparse
import sklearn.cluster
import sklearn.manifold
from numpy.testing import assert_allclose, assert_array_equal
from scipy.spatial.distance import cdist
from sklearn.datasets import load_digits, make_circles, make_moons
from sklearn.metrics import adjusted_rand_score
from sklearn.neighbors import kneighbors_graph
from sklearn.utils.estimator_checks import parametrize_with_checks

from gpuclust._arrays import resolve_device, to_host
from gpuclust._base import check_points
from gpuclust._graphs import laplacian
from gpuclust._graphs.laplacian import Laplacian
from gpuclust.cluster import SpectralClustering
from gpuclust.manifold import SpectralEmbedding
from tests.support.datasets import BAD_DATA, CONTAINERS, make_clusters, make_read_only

RANDOM = np.random.default_rng(0)
CLOUD = make_read_only(RANDOM.normal(size=(300, 4)) * [3, 2, 1.5, 1], "f8")
ASSIGNMENTS = ["kmeans", "discretize", "cluster_qr"]
ignore_disconnected = pytest.mark.filterwarnings("ignore:Graph is not fully connected")


def assert_solves(affinity, k, device="cpu", accuracy=1e-6):
    """Compare with the dense spectrum, which also detects a missed repeated eigenvalue."""
    W = affinity.toarray() if scipy.sparse.issparse(affinity) else np.array(affinity)
    np.fill_diagonal(W, 0)
    roots = np.sqrt(W.sum(axis=1))
    L = np.eye(len(W)) - W / roots[:, None] / roots
    graph = Laplacian(check_points(affinity, resolve_device(device)))
    values, vectors = graph.compute_eigenvectors(k, 0)
    vectors = to_host(vectors) * roots[:, None]
    assert_allclose(values, scipy.linalg.eigvalsh(L)[:k], rtol=1e-8, atol=1e-13)
    assert_allclose(vectors.T @ vectors, np.eye(k), atol=1e-8)
    assert abs(L @ vectors - vectors * values).max() <= accuracy * values[-1] + 1e-13


def build_neighbor_graph(X, k):
    graph = kneighbors_graph(X, k)
    return (graph + graph.T).tocsr()


def build_ring(n):
    step = scipy.sparse.csr_matrix(np.roll(np.eye(n), 1, axis=1))
    return step + step.T


def build_clique_chain(blocks, size, weights):
    W = np.kron(np.eye(blocks), np.ones((size, size)))
    for block, weight in enumerate(weights):
        W[block * size, (block + 1) * size + 1] = W[(block + 1) * size + 1, block * size] = weight
    return scipy.sparse.csr_matrix(W)


def build_spider(arms, length):
    """The lowest nonzero eigenvalues have multiplicity `arms - 1`."""
    W = np.zeros((arms * length + 1,) * 2)
    for vertex in range(1, len(W)):
        W[vertex, max(vertex - arms, 0)] = 1
    return W + W.T


GRAPHS = {
    "cloud": lambda: build_neighbor_graph(CLOUD, 8),
    "pairs of eigenvalues": lambda: build_ring(400),
    "complete": lambda: scipy.sparse.csr_matrix(np.ones((250, 250))),
    "star": lambda: scipy.sparse.csr_matrix(np.add.outer(*[np.arange(250) == 0] * 2) * 1.0),
    "hypercube": lambda: scipy.sparse.csr_matrix(
        np.isin(np.bitwise_xor.outer(*[np.arange(256)] * 2), 2 ** np.arange(8)) * 1.0
    ),
    "tiny eigenvalues": lambda: build_clique_chain(30, 10, np.logspace(-13, -4, 29)),
    "many tiny": lambda: build_clique_chain(60, 6, np.logspace(-14, -2, 59)),
    "eight arms": lambda: scipy.sparse.csr_matrix(build_spider(8, 45)),
    "components": lambda: scipy.sparse.block_diag(
        [build_ring(100), build_ring(100), build_ring(70)], "csr"
    ),
}


@pytest.fixture
def iteration_only(monkeypatch):
    """Disable shift-invert, which the solver would select for these small graphs."""
    monkeypatch.setattr(laplacian, "estimate_sweep_cost", lambda *_: 1)
    monkeypatch.setattr(laplacian, "estimate_dense_cost", lambda _: 1e12)
    monkeypatch.delattr(laplacian, "solve_shift_invert")


@pytest.mark.parametrize("name", GRAPHS)
@pytest.mark.parametrize(("dense", "k"), [(False, 6), (True, 6), (False, 15)])
def test_ill_conditioned_spectra(name, dense, k):
    assert_solves(GRAPHS[name]().toarray() if dense else GRAPHS[name](), k)


@pytest.mark.parametrize("name", [name for name in GRAPHS if "tiny" not in name])
@pytest.mark.usefixtures("iteration_only")
def test_ill_conditioned_spectra_by_iteration(name):
    assert_solves(GRAPHS[name](), 6)


def test_stalled_iteration_falls_back_to_shift_invert(monkeypatch):
    monkeypatch.setattr(laplacian, "estimate_sweep_cost", lambda *_: 1000)
    assert_solves(GRAPHS["tiny eigenvalues"](), 6)


@pytest.mark.parametrize("dense", [False, True])
@pytest.mark.usefixtures("iteration_only")
def test_iteration_on_each_device(device, dense):
    graph = build_neighbor_graph(make_clusters(230, 3, 3)[0] % 7, 12)
    assert_solves(graph.toarray() if dense else graph, 3, device)


@pytest.mark.parametrize("affinity", ["nearest_neighbors", "rbf"])
def test_embedding_equals_scikit_learn(device, affinity):
    X = CLOUD[: 300 if device == "cpu" else 100]
    actual = SpectralEmbedding(3, affinity=affinity, random_state=0).fit(X)
    expected = sklearn.manifold.SpectralEmbedding(3, affinity=affinity, random_state=0).fit(X)
    assert_allclose(
        actual.embedding_, expected.embedding_, atol=1e-6 * abs(expected.embedding_).max()
    )
    assert abs(actual.affinity_matrix_ - expected.affinity_matrix_).max() < 1e-12


@pytest.mark.parametrize("assign_labels", ASSIGNMENTS)
def test_clustering_equals_scikit_learn(device, assign_labels):
    X = CLOUD[: 300 if device == "cpu" else 60]
    options = {"assign_labels": assign_labels, "gamma": 0.3, "random_state": 0, "n_init": 2}
    expected = sklearn.cluster.SpectralClustering(4, **options).fit_predict(X)
    assert_array_equal(SpectralClustering(4, **options).fit_predict(X), expected)


@ignore_disconnected
@pytest.mark.parametrize("options", [{"affinity": "nearest_neighbors"}, {"gamma": 50}])
def test_finds_non_convex_clusters(options):
    shapes = make_moons(500, noise=0.05, random_state=0)
    for X, y in shapes, make_circles(500, noise=0.04, factor=0.4, random_state=0):
        assert adjusted_rand_score(SpectralClustering(2, **options).fit_predict(X), y) == 1


def test_equivalent_affinity_inputs_agree():
    X = CLOUD[:80]
    expected = SpectralEmbedding(n_neighbors=9).fit(X)
    forms = [
        ("precomputed", expected.affinity_matrix_),
        ("precomputed", expected.affinity_matrix_.toarray()),
        ("precomputed_nearest_neighbors", cdist(X, X)),
        (
            "precomputed_nearest_neighbors",
            kneighbors_graph(X, 20, mode="distance", include_self=True),
        ),
        (lambda _: expected.affinity_matrix_, X),
    ]
    for affinity, data in forms:
        actual = SpectralEmbedding(affinity=affinity, n_neighbors=9).fit_transform(data)
        assert_allclose(actual, expected.embedding_, atol=1e-9)
    with pytest.warns(UserWarning, match="not symmetric"):
        actual = SpectralEmbedding(affinity="precomputed").fit_transform(kneighbors_graph(X, 8))
    assert_allclose(actual, expected.embedding_, atol=1e-9)


def test_kernels_take_their_parameters():
    X = abs(CLOUD[:40])
    model = SpectralClustering(2, affinity="poly", gamma=0.5, degree=2, coef0=3).fit(X)
    assert_allclose(model.affinity_matrix_, (0.5 * X @ X.T + 3) ** 2)
    model.set_params(affinity=lambda a, b, lift: a @ b + lift, kernel_params={"lift": 2})
    assert_allclose(model.fit(X).affinity_matrix_, X @ X.T + 2)


@pytest.mark.parametrize("assign_labels", ASSIGNMENTS)
@pytest.mark.parametrize("n_clusters", [3, 5, 7])
def test_components_are_separated_first(assign_labels, n_clusters):
    X, y = make_clusters(300, 10, 5)
    model = SpectralClustering(
        n_clusters, affinity="nearest_neighbors", assign_labels=assign_labels, random_state=0
    )
    with pytest.warns(UserWarning, match="not fully connected: it has 5 components"):
        labels = model.fit_predict(X)
    assert len(set(labels)) == n_clusters
    assert len(set(zip(labels, y, strict=True))) == max(5, n_clusters)
    assert_array_equal(model.eigenvalues_[:5], 0)


def test_components_get_distinct_coordinates():
    X, y = make_clusters(300, 10, 6)
    with pytest.warns(UserWarning, match="6 components"):
        embedding = SpectralEmbedding(n_neighbors=10).fit_transform(X)
    assert_allclose(embedding, embedding[y], atol=1e-12)
    assert len(np.unique(embedding[:6].round(6), axis=0)) == 6


def test_isolated_row_does_not_form_a_cluster():
    W = scipy.sparse.block_diag([build_clique_chain(2, 10, [0.1]), [[1]]])
    with pytest.warns(UserWarning, match="1 of them single rows"):
        labels = SpectralClustering(2, affinity="precomputed").fit_predict(W)
    assert adjusted_rand_score(labels[:20], np.arange(20) // 10) == 1


@pytest.mark.parametrize("n", [100, 400])
def test_outlier_is_embedded_near_its_neighbors(n):
    X, y = make_clusters(n, 2, 2)
    X = np.vstack([X / 2, [[22, 0]]])
    embedding = SpectralEmbedding(1, affinity="rbf", gamma=1, random_state=0).fit_transform(X)
    assert_allclose(embedding[-1], embedding[X[:-1, 0].argmax()], rtol=1e-2)
    assert adjusted_rand_score(SpectralClustering(2).fit_predict(X), [*y, 0]) == 1


@ignore_disconnected
@pytest.mark.parametrize("distance", [6, 15])
def test_low_weight_component_does_not_affect_others(distance):
    X, y = make_clusters(260, 2, 2)
    X = np.vstack([X / 2, [[90, 0], [90, distance]]])
    assert_solves(np.exp(-cdist(X, X, "sqeuclidean")), 4)
    labels = SpectralClustering(3, random_state=0).fit_predict(X)
    assert adjusted_rand_score(labels, [*y, 2, 2]) == 1
    model = SpectralEmbedding(affinity="rbf", gamma=1)
    assert adjusted_rand_score(model.fit_transform(X)[:-2, 1] > 0, y) == 1
    with pytest.raises(ValueError, match="overflow float32"):
        model.fit(np.vstack([X[:-1], [[90, 15]]]).astype("f4"))


def test_large_graph_without_edges_raises():
    with pytest.raises(ValueError, match="5,000 connected components"):
        SpectralEmbedding(affinity="precomputed").fit(scipy.sparse.csr_matrix((5000, 5000)))


def test_excessive_gamma_raises():
    for X in load_digits().data[:500], 100 * np.eye(9, 12):
        with pytest.raises(ValueError, match=r"connected components\. Lower gamma"):
            SpectralClustering().fit(X)


@ignore_disconnected
def test_offsets_duplicates_and_tiny_inputs():
    X, y = make_clusters()
    for affinity in "nearest_neighbors", "rbf":
        model = SpectralClustering(3, affinity=affinity, gamma=0.1, random_state=0)
        for moved in X + 1.7e9, (X + 1e5).astype("f4"):
            assert adjusted_rand_score(model.fit_predict(moved), y) == 1
        for odd in np.full((240, 4), 3.0), np.repeat(np.eye(4), 70, axis=0), X[:3]:
            assert np.isfinite(SpectralEmbedding(affinity=affinity).fit_transform(odd)).all()


@pytest.mark.parametrize("container", CONTAINERS)
def test_containers(container):
    X = (CLOUD[:60] * 8 + 100).round()
    for model in SpectralEmbedding(n_neighbors=12), SpectralEmbedding(affinity="rbf", gamma=1e-3):
        assert_allclose(
            model.fit_transform(CONTAINERS[container](X)), model.fit_transform(X), atol=1e-10
        )


@pytest.mark.usefixtures("iteration_only")
def test_seeded_result_is_independent_of_thread_count():
    X = make_read_only(np.random.default_rng(1).normal(size=(3000, 6)))
    one, two = (SpectralEmbedding(n_neighbors=15, random_state=0, n_jobs=n).fit(X) for n in (1, 2))
    assert_array_equal(one.embedding_, pickle.loads(pickle.dumps(two)).embedding_)
    assert one.embedding_.dtype == one.affinity_matrix_.dtype == np.float32


def test_device_input_gives_device_output(cuda):
    X = cuda.xp.asarray(CLOUD[:50])
    assert isinstance(SpectralEmbedding(n_neighbors=9).fit_transform(X), cuda.xp.ndarray)
    assert isinstance(SpectralClustering(2, gamma=0.1, n_init=1).fit_predict(X), cuda.xp.ndarray)


@pytest.mark.parametrize("kind", BAD_DATA)
def test_bad_data(kind):
    data, message = BAD_DATA[kind]
    for model in SpectralEmbedding(), SpectralClustering(2):
        with pytest.raises((ValueError, TypeError), match=message):
            model.fit(data)


@pytest.mark.parametrize(
    ("model", "message"),
    [
        (SpectralEmbedding(20), "too few for 21 eigenvectors"),
        (SpectralEmbedding(n_neighbors=21), "n_neighbors <= n_samples"),
        (SpectralEmbedding(n_neighbors=1), "Raise n_neighbors"),
        (SpectralEmbedding(affinity="precomputed"), "square"),
        (SpectralEmbedding(eigen_tol=-1), "eigen_tol"),
        (SpectralClustering(21), "n_clusters=21"),
        (SpectralClustering(affinity="linear"), "Negative values"),
        (SpectralClustering(affinity="near"), "'affinity' parameter"),
        (SpectralClustering(eigen_solver="qr"), "eigen_solver"),
    ],
)
def test_bad_parameters(model, message):
    with pytest.raises(ValueError, match=message):
        model.fit(CLOUD[:20])


@pytest.mark.parametrize("model", [SpectralEmbedding(), SpectralClustering()])
def test_oversized_graph_raises_memory_error(model):
    with pytest.raises(MemoryError, match=r"GiB.*n_neighbors of 10"):
        model.fit(np.zeros((3_000_000, 1)))


@ignore_disconnected
@parametrize_with_checks([SpectralEmbedding(), SpectralClustering(n_init=2)])
def test_estimator_checks(estimator, check):
    check(estimator)
