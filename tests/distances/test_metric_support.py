"""Each kind of metric in each function and estimator that takes `metric=`."""

import pickle

import numpy as np
import pandas as pd
import pytest
import scipy.sparse
from numpy.testing import assert_allclose, assert_array_equal
from scipy.spatial.distance import cdist, cityblock

from gpuclust import UMAP, NearestNeighbors, knn_graph
from gpuclust._arrays import Tuning
from gpuclust._distances.adapters.registry import ADAPTERS
from gpuclust._distances.pairwise import base
from gpuclust.manifold import TSNE
from gpuclust.metrics import pairwise_distances
from tests.support.metric_data import (
    DATA_FRAME,
    GROUPS,
    IN_CI,
    INPUTS,
    NUMBERS,
    get_metric_data,
)


def assert_graph_matches_matrix(X, metric, **options):
    distances, indices = knn_graph(X, 7, metric=metric, **options)
    matrix = pairwise_distances(X, metric=metric)
    np.fill_diagonal(matrix, np.inf)
    assert_allclose(distances, np.sort(matrix, axis=1)[:, :7], rtol=1e-12)
    assert_allclose(distances, np.take_along_axis(matrix, indices, axis=1), rtol=1e-12)


@pytest.mark.parametrize(
    "metric",
    [pytest.param(m, marks=[] if m in IN_CI else pytest.mark.full) for m in [*ADAPTERS, cityblock]],
)
def test_graph(metric):
    assert_graph_matches_matrix(get_metric_data(metric), metric)


@pytest.mark.parametrize(
    "metric", [pytest.param(m, marks=[] if m == "dtw" else pytest.mark.full) for m in ADAPTERS]
)
def test_graph_on_gpu(cuda, metric):
    assert_graph_matches_matrix(get_metric_data(metric), metric)


def test_graph_in_batches(monkeypatch):
    monkeypatch.setattr(base, "_BLOCK_ENTRIES", Tuning(cpu=1, gpu=1))
    assert_graph_matches_matrix(DATA_FRAME, "gower", method="approximate")


@pytest.mark.full
@pytest.mark.parametrize("metric", ["jaccard", "hellinger", "hamming"])
def test_sparse_graph(metric):
    assert_graph_matches_matrix(scipy.sparse.random(80, 200, 0.05, "csr", random_state=0), metric)


@pytest.mark.full
@pytest.mark.parametrize("metric", ["jaccard", "haversine", "kernel"])
def test_pruned_and_approximate_graphs(metric):
    random = np.random.default_rng(0)
    X = random.normal(size=(9000, 2))
    if metric == "jaccard":
        X = random.normal(size=(9000, 5)) @ random.normal(size=(5, 64)) > 1
    expected = np.sort(pairwise_distances(X[:200], X, metric), axis=1)[:, 1:11]
    assert_allclose(knn_graph(X, 10, metric=metric, method="exact")[0][:200], expected, rtol=1e-12)
    actual = knn_graph(X, 10, metric=metric, random_state=0)[0][:200]
    assert (actual <= expected[:, -1:] * (1 + 1e-12)).mean() > 0.88


def test_mahalanobis_is_fitted_on_the_stored_rows():
    X, queries = NUMBERS.astype("f4"), 5 * NUMBERS[:4].astype("f4")
    search = NearestNeighbors(metric="mahalanobis").fit(X)
    inverse = np.linalg.inv(np.cov(X.T))
    assert_allclose(search.effective_metric_params_["VI"], inverse, rtol=1e-9)
    distances, _ = pickle.loads(pickle.dumps(search)).kneighbors(queries)
    assert distances.dtype == np.float32
    expected = np.sort(cdist(queries, X, "mahalanobis", VI=inverse))[:, :5]
    assert_allclose(distances, expected, rtol=1e-6)
    assert search.kneighbors(X[7:8])[0][0, 0] == 0


def test_gower_queries_keep_the_fitted_ranges():
    search = NearestNeighbors(n_neighbors=2, metric="gower")
    search.fit(pd.DataFrame({"x": [0, 10], "kind": ["a", "b"]}))
    queries = pd.DataFrame({"x": [2, 90, None], "kind": ["new", "b", None]})
    assert_allclose(search.kneighbors(queries)[0], [[0.6, 0.9], [0.5, 1], [np.inf, np.inf]])
    assert [list(row) for row in search.radius_neighbors(queries, 0.6)[1]] == [[0], [1], []]
    with pytest.raises(ValueError, match="feature names"):
        search.kneighbors(queries[["kind", "x"]])


@pytest.mark.parametrize("metric", INPUTS)
@pytest.mark.parametrize(
    "model",
    [UMAP(n_epochs=60), TSNE(perplexity=8), TSNE(perplexity=8, method="exact")],
    ids=["umap", "tsne", "exact-tsne"],
)
def test_embeddings(model, metric):
    X = INPUTS[metric]
    embedding = model.set_params(metric=metric, random_state=0).fit_transform(X)
    assert (GROUPS[knn_graph(embedding, 3)[1]] == GROUPS[:, None]).mean() > 0.95
    assert_array_equal(pickle.loads(pickle.dumps(model)).transform(X[5:8]), embedding[5:8])


def test_embeddings_reject_infinite_distances():
    with pytest.raises(ValueError, match="infinite or undefined"):
        UMAP(3, metric="kl").fit(np.eye(6))
