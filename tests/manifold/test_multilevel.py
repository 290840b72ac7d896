"""Multilevel initialization of UMAP and t-SNE, and t-SNE's cached light edges."""

import math

import numpy as np
import pytest
import scipy.linalg
import scipy.sparse
from numpy.testing import assert_allclose, assert_array_equal
from scipy.spatial import KDTree
from scipy.spatial.distance import pdist
from scipy.stats import spearmanr

from gpuclust import TSNE, UMAP
from gpuclust._arrays import Csr, Tuning, resolve_device, to_host
from gpuclust._graphs.sliced_ell import SlicedGraph
from gpuclust.manifold import _multilevel
from gpuclust.manifold._tsne import optimizer
from tests.support.datasets import compute_purity, make_clusters

X_SMALL, LABELS = make_clusters()


@pytest.fixture
def low_threshold(monkeypatch):
    """Coarsen graphs of a few hundred rows."""
    monkeypatch.setattr(_multilevel, "_MAX_SINGLE_LEVEL_ROWS", 100)
    for module in "_umap.optimizer", "_tsne.multilevel":
        monkeypatch.setattr(f"gpuclust.manifold.{module}._MAX_COARSE_VERTICES", 100)
    monkeypatch.setattr("gpuclust.manifold._umap.optimizer._MAX_SPECTRAL_VERTICES", 100)
    monkeypatch.setattr(_multilevel, "_MIN_COARSE_VERTICES", 5)


def put_graph(matrix, device):
    """Return a SciPy matrix as a `Csr` on `device`, and the identity vertex order."""
    target, matrix = resolve_device(device), scipy.sparse.csr_array(matrix, dtype=np.float32)
    arrays = matrix.data, matrix.indices.astype(np.int32), matrix.indptr.astype(np.int64)
    order = target.put(np.arange(matrix.shape[0], dtype=np.int32))
    return Csr(*map(target.put, arrays), matrix.shape), order


def make_random_weights(vertex_count=300):
    """Return dense symmetric weights, in which the last vertex is isolated."""
    rng = np.random.default_rng(0)
    shape = vertex_count, vertex_count
    weights = np.triu(rng.random(shape) ** 4 * (rng.random(shape) < 0.05), 1)
    weights[:, -1] = 0
    return (weights + weights.T).astype(np.float32)


def score_parallel_slabs(**options):
    """Embed four classes with equal PCA scores. Return how many rows are nearest their own mean."""
    labels = np.arange(12_000) % 4
    coordinates = np.random.default_rng(0).uniform(size=(len(labels), 8)) * ([1, 1] + [0.5] * 6)
    X = np.hstack([coordinates, 0.3 * np.eye(4)[labels]]).astype(np.float32)
    embedding = UMAP(random_state=0, device="cpu", **options).fit_transform(X)
    means = [embedding[labels == label].mean(axis=0) for label in range(4)]
    return (KDTree(means).query(embedding)[1] == labels).mean()


def test_umap_neither_overlays_nor_tears_parallel_classes(monkeypatch):
    assert score_parallel_slabs() > 0.99
    monkeypatch.setattr(_multilevel, "_MAX_SINGLE_LEVEL_ROWS", math.inf)
    assert score_parallel_slabs(n_epochs=200) < 0.9


@pytest.mark.usefixtures("low_threshold")
def test_transfers_match_dense_operators(device):
    weights, target = make_random_weights(), resolve_device(device)
    graph, order = put_graph(weights, device)
    coarse = _multilevel.coarsen_graph(graph, order, 100, 0)
    membership = np.eye(len(coarse.sizes))[to_host(coarse.labels)]
    assert membership.shape[1] <= 100
    embedding = np.random.default_rng(1).normal(size=(300, 3)).astype(np.float32)
    means = coarse.restrict_embedding(target.put(embedding))
    expected = membership.T @ embedding / membership.sum(axis=0)[:, None]
    assert_allclose(to_host(means), expected, atol=1e-6)
    weights[-1, -1] = 1
    walk = weights / weights.sum(axis=1, keepdims=True)
    prolonged = coarse.prolong_embedding(means, SlicedGraph(graph, order))
    assert_allclose(to_host(prolonged), walk @ walk @ membership @ expected, atol=1e-5)


@pytest.mark.parametrize("shape", ["edgeless", "star", "pairs"])
def test_degenerate_graphs_are_not_coarsened(shape):
    vertices = np.arange(7000)
    targets = {"edgeless": vertices, "star": 0 * vertices, "pairs": vertices ^ 1}[shape]
    matrix = scipy.sparse.csr_array((1.0 * (targets != vertices), (vertices, targets)), (7000,) * 2)
    assert _multilevel.coarsen_graph(*put_graph(matrix + matrix.T, "cpu"), 1500, 0) is None


@pytest.mark.usefixtures("low_threshold")
@pytest.mark.parametrize(
    "options",
    [{"init": "spectral"}, {"n_components": 1}, {"n_components": 5}, {"densmap": True}],
)
def test_umap_options_on_a_disconnected_graph(options):
    embedding = UMAP(n_epochs=100, random_state=0, **options).fit_transform(X_SMALL)
    assert compute_purity(embedding, LABELS) > 0.98


@pytest.mark.usefixtures("low_threshold")
def test_spectral_init_keeps_the_arrangement_of_the_eigenmap():
    X = np.random.default_rng(0).uniform(size=(600, 2)) * [1.3, 1]
    model = UMAP(init="spectral", n_epochs=100, random_state=0).fit(X)
    weights = model.graph_.toarray().astype(np.float64)
    eigenmap = scipy.linalg.eigh(weights, np.diag(weights.sum(axis=1)))[1][:, -3:-1]
    assert spearmanr(pdist(model.embedding_), pdist(eigenmap)).statistic > 0.85


@pytest.mark.usefixtures("low_threshold")
@pytest.mark.parametrize(
    "model",
    [UMAP(n_epochs=20), TSNE(perplexity=5, max_iter=100, early_exaggeration_iter=50)],
    ids=["UMAP", "TSNE"],
)
def test_multilevel_fit_separates_clusters(device, model):
    embedding = model.set_params(random_state=0).fit_transform(X_SMALL)
    assert compute_purity(embedding, LABELS) > 0.98


@pytest.mark.usefixtures("low_threshold")
def test_tsne_counts_and_reports_coarse_iterations():
    options, embeddings = {"early_exaggeration_iter": 50, "random_state": 0}, {}

    def record_embedding(iteration, _divergence, embedding):
        embeddings[iteration] = embedding

    model = TSNE(max_iter=60, callback=record_embedding, callback_every=20, **options).fit(X_SMALL)
    assert (list(embeddings), model.n_iter_) == ([20, 40, 60], 60)
    assert not np.array_equal(embeddings[20], embeddings[40])
    assert_array_equal(model.embedding_, TSNE(max_iter=60, **options).fit_transform(X_SMALL))
    stopped = TSNE(callback=lambda *_: True, callback_every=20, **options).fit(X_SMALL)
    assert_array_equal(stopped.embedding_, embeddings[20])


def test_split_edges_partitions_rows_with_heavy_edges_first(device):
    weights = make_random_weights()
    graph = SlicedGraph(*put_graph(weights, device), heavy_edges_first=True)
    rows, parts = to_host(graph.rows), np.zeros((2, 300, 300), np.float32)
    for part, edges in zip(parts, graph.split_edges(0.4), strict=True):
        offsets, degrees, indices, values = map(to_host, edges[:4])
        for vertex, row in enumerate(rows):
            entries = offsets[vertex // 32] + vertex % 32 + 32 * np.arange(degrees[vertex])
            part[row, rows[indices[entries]]] = values[entries]
    assert_array_equal(parts.sum(axis=0), weights)
    assert 0 < parts[1].sum() < 0.15 * weights.sum()


@pytest.mark.usefixtures("low_threshold")
@pytest.mark.parametrize("perplexity", [30, [5, 150]])
def test_cached_light_edges_keep_the_divergence_at_any_thread_count(monkeypatch, perplexity):
    X = make_clusters(700, 10, 2)[0]
    options = {"perplexity": perplexity, "method": "fft", "random_state": 0}
    options |= {"max_iter": 200, "early_exaggeration_iter": 50}
    monkeypatch.setattr(optimizer, "_MAX_FUSED_EDGES", Tuning(0, 0))
    serial, parallel = (TSNE(n_jobs=thread_count, **options).fit(X) for thread_count in (1, 3))
    assert_array_equal(serial.embedding_, parallel.embedding_)
    monkeypatch.setattr(optimizer, "_LIGHT_EDGE_INTERVAL", 1)
    expected = TSNE(**options).fit(X).kl_divergence_
    assert serial.kl_divergence_ == pytest.approx(expected, rel=0.02)
