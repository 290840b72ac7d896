"""Dask results match single-machine results, on workers that the tests start on loopback."""

import gc
import importlib
import os
import pickle
import signal
import time

import numpy as np
import pytest
import scipy.sparse
import sklearn.preprocessing
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.exceptions import NotFittedError
from sklearn.pipeline import make_pipeline

import gpuclust
from gpuclust import preprocessing
from gpuclust._search.sharded import approximate
from gpuclust._search.sharded import exact as _sharded
from gpuclust._solvers.kmeans.blockwise_lloyd import BlockSteps
from tests.support.datasets import (
    MALFORMED_SPARSE,
    compute_exact_knn,
    compute_purity,
    make_clusters,
    make_read_only,
)

da = pytest.importorskip("dask.array")
Client = pytest.importorskip("dask.distributed").Client
LocalCluster = importlib.import_module("dask.distributed").LocalCluster
distributed = importlib.import_module("gpuclust.distributed")

X, LABELS = make_clusters(3000, 16, 4)
X = make_read_only(X * np.linspace(1, 2, 16) + 100)
SIZES = (0, 700, 1, 0, 1299, 3, 997, 0)
BLOCKS = da.from_array(X, chunks=(SIZES, (10, 6)))
ON_LOOPBACK = {
    "host": "127.0.0.1",
    "dashboard_address": "127.0.0.1:0",
    "scheduler_kwargs": {"dashboard": False},
    "threads_per_worker": 1,
}

pytestmark = [
    pytest.mark.filterwarnings("ignore:EM did not converge"),
    # Dask leaves sockets and event loops to the garbage collector.
    pytest.mark.filterwarnings("ignore::ResourceWarning"),
    pytest.mark.filterwarnings("ignore::pytest.PytestUnraisableExceptionWarning"),
]


@pytest.fixture(scope="module")
def _processes():
    with (
        LocalCluster(n_workers=2, **ON_LOOPBACK) as cluster,
        Client(cluster, set_as_default=False) as client,
    ):
        yield client


@pytest.fixture
def cluster(_processes):
    with Client(_processes.scheduler.address) as client:
        yield client


def test_scaler(cluster):
    with_nan, weights = X.copy(), np.arange(len(X)) % 3
    with_nan[::7, 2] = np.nan
    expected = sklearn.preprocessing.StandardScaler().fit(
        with_nan.astype("f8"), sample_weight=weights
    )
    model, blocks = distributed.StandardScaler(), da.from_array(with_nan, (SIZES, -1))
    scaled = model.fit_transform(blocks, sample_weight=da.from_array(weights, 1000))
    assert scaled.chunks[0] == SIZES
    assert_allclose(model.var_, expected.var_, rtol=1e-9)
    assert_allclose(scaled.compute(), expected.transform(with_nan), atol=1e-4)


def test_pca(cluster):
    model, expected = distributed.PCA(3), gpuclust.PCA(3).fit(X)
    scores = model.fit_transform(BLOCKS)
    assert (scores.shape, scores.dtype) == ((3000, 3), np.float32)
    assert_allclose(model.explained_variance_, expected.explained_variance_, rtol=1e-5)
    assert_allclose(scores.compute(), expected.transform(X), atol=1e-3)
    assert_allclose(model.inverse_transform(scores), expected.inverse_transform(scores), atol=1e-3)
    assert_allclose(model.score_samples(BLOCKS), expected.score_samples(X), rtol=1e-4)


@pytest.mark.parametrize("form", [np.asarray, scipy.sparse.csr_matrix])
def test_kmeans(cluster, form):
    weights, rows = 1 + np.arange(len(X)) % 3, np.hstack([X, np.zeros((len(X), 120), "f4")])
    blocks = da.from_array(rows, (SIZES, -1)).map_blocks(form)
    expected = gpuclust.KMeans(5, max_iter=6, random_state=0).fit(form(rows), sample_weight=weights)
    model = distributed.KMeans(5, max_iter=6, random_state=0)
    assert_array_equal(model.fit_predict(blocks, sample_weight=weights), expected.labels_)
    assert_array_equal(model.labels_, expected.labels_)
    assert_allclose(model.cluster_centers_, expected.cluster_centers_, rtol=1e-6)
    assert_allclose(model.score(blocks, sample_weight=weights), -expected.inertia_)


def test_mixture(cluster):
    expected = gpuclust.GaussianMixture(4, random_state=0).fit(X)
    model = distributed.GaussianMixture(4, random_state=0).fit(BLOCKS)
    assert model.n_iter_ == expected.n_iter_
    assert_allclose(model.covariances_, expected.covariances_, atol=1e-5)
    assert_allclose(model.predict_proba(BLOCKS), expected.predict_proba(X), atol=1e-4)
    assert_allclose(model.bic(BLOCKS), expected.bic(X), rtol=1e-6)


def test_exact_graph(cluster):
    distances, indices = distributed.knn_graph(BLOCKS, 6)
    assert indices.chunks[0] == SIZES
    assert_array_equal(indices, compute_exact_knn(X, 6)[1])
    assert_array_equal(distances, gpuclust.knn_graph(X, 6)[0])


def make_manifold_rows(n_samples):
    random = np.random.default_rng(0)
    return make_read_only(
        np.sin(random.normal(size=(n_samples, 5)) @ random.normal(size=(5, 32)) / 3)
    )


def check_approximate_graph(rows, actual):
    distances, indices = map(np.asarray, actual)
    exact, expected = gpuclust.knn_graph(rows, 5, method="exact", device="cpu")
    assert (indices[:, :, None] == expected[:, None]).any(axis=1).mean() > 0.9
    assert_array_equal(distances[indices == expected], exact[indices == expected])


def test_approximate_graph(cluster, monkeypatch):
    monkeypatch.setattr(_sharded, "build_exact_shards", None)
    rows = make_manifold_rows(25_000)
    blocks = da.from_array(rows, ((0, 20_000, 1, 4999), -1))
    check_approximate_graph(rows, distributed.knn_graph(blocks, 5, random_state=0))


def test_umap(cluster, monkeypatch):
    settings = {"n_epochs": 30, "random_state": 0}
    model, expected = distributed.UMAP(**settings), gpuclust.UMAP(**settings).fit(X)
    # The layout must run on a worker, so the local method must not be called.
    monkeypatch.setattr(gpuclust.UMAP, "_compute_layout", None)
    embedding = model.fit_transform(BLOCKS).compute()
    assert abs(model.graph_ - expected.graph_).max() == 0
    assert compute_purity(embedding, LABELS) > 0.999
    assert_array_equal(model.transform(BLOCKS[690:720]), embedding[690:720])
    assert_array_equal(pickle.loads(pickle.dumps(model)).transform(X[:5]), embedding[:5])


def test_umap_raises_if_the_source_of_its_rows_has_changed(cluster, tmp_path):
    np.save(path := tmp_path / "rows.npy", X[:300])
    rows = da.zeros_like(X[:300]).map_blocks(lambda _: np.load(path), meta=X[:0])
    model = distributed.UMAP(n_epochs=5).fit(rows)
    np.save(path, X[300:600])
    # Until the workers release the fitted block, Dask would return it instead of reading the file.
    gc.collect()
    deadline = time.monotonic() + 30
    while any(key[0] == rows.name for key in cluster.who_has()) and time.monotonic() < deadline:
        time.sleep(0.05)
    with pytest.raises(RuntimeError, match="X was modified after fit"):
        model.transform(X[:5])


def test_apply_uses_a_snapshot_of_any_fitted_model(cluster):
    model = make_pipeline(preprocessing.StandardScaler(), gpuclust.Birch(threshold=3)).fit(X)
    labels, expected = distributed.predict(model, BLOCKS), model.predict(X)
    model.fit(X[:20])
    assert_array_equal(labels, expected)
    unknown = BLOCKS[BLOCKS[:, 0] > 105]
    graph = gpuclust.KNeighborsTransformer().fit(X[:50])
    actual = distributed.transform(graph, unknown).compute()
    assert (actual != graph.transform(X[X[:, 0] > 105])).nnz == 0
    assert np.isnan(unknown.shape[0])


def test_blocks_that_contradict_their_metadata_raise(cluster):
    even = da.from_array(X, (1000, -1))

    def change_block(change, array=even):
        return array.map_blocks(
            lambda rows, block_id: change(rows.copy()) if block_id == (1, 0) else rows,
            meta=array._meta,
        )

    short, model = change_block(lambda rows: rows[::2]), distributed.PCA(2).fit(X)
    for call in (
        lambda: distributed.PCA().fit(short),
        distributed.knn_graph(short, 3)[0].compute,
        model.transform(short).compute,
        lambda: distributed.KMeans().fit(change_block(lambda rows: rows[:, 1:])),
        lambda: distributed.PCA().fit(change_block(lambda rows: rows.astype("f8"))),
        lambda: distributed.PCA().fit(change_block(scipy.sparse.csr_array)),
        lambda: distributed.PCA().fit(change_block(lambda _: X, da.from_array(X, ((3000, 0), -1)))),
    ):
        with pytest.raises(ValueError, match="block 1 of X"):
            call()
    with pytest.raises(ValueError, match=r"block \(1, 0\) of X has shape \(699, 10\)"):
        distributed.PCA().fit(change_block(lambda rows: rows[1:], BLOCKS))
    sparse = even.map_blocks(scipy.sparse.csr_matrix)
    with pytest.raises(ValueError, match="block 1 of X is a malformed CSR"):
        distributed.KMeans().fit(change_block(MALFORMED_SPARSE["large column"], sparse))


def test_masked_blocks_are_treated_as_a_masked_array(cluster):
    masked = da.ma.masked_greater(BLOCKS, 103)
    model = distributed.StandardScaler().fit(masked)
    assert_allclose(model.mean_, np.ma.masked_greater(X.astype("f8"), 103).mean(axis=0))
    assert_array_equal(np.isnan(model.transform(masked).compute()), X > 103)
    for call in (
        lambda: distributed.KMeans().fit(masked),
        lambda: distributed.PCA(2).fit(X).transform(masked).compute(),
        lambda: distributed.KMeans().fit(BLOCKS, sample_weight=masked[:, 0]),
    ):
        with pytest.raises(ValueError, match="masked values"):
            call()


def test_bad_input(cluster):
    bad = X.copy()
    bad[-1, -1] = np.inf
    for call, error, words in [
        (lambda: distributed.PCA().fit(da.from_array(bad, 1000)), ValueError, "infinity"),
        (lambda: distributed.PCA().fit(BLOCKS[:, 0]), ValueError, "2D"),
        (lambda: distributed.PCA().fit(BLOCKS[:0]), ValueError, "0 sample"),
        (lambda: distributed.PCA().fit(BLOCKS * 1j), ValueError, "real numbers"),
        (lambda: distributed.PCA().transform(BLOCKS), NotFittedError, "not fitted"),
        (lambda: distributed.PCA().fit(X).transform(BLOCKS[:, :3]), ValueError, "3 features"),
        (
            lambda: distributed.KMeans(init="intelligent").fit(BLOCKS),
            NotImplementedError,
            "all rows",
        ),
        (lambda: distributed.UMAP(metric="gower").fit(BLOCKS), NotImplementedError, "gower"),
        (lambda: distributed.knn_graph(BLOCKS, 3000), ValueError, "below n_samples"),
        (lambda: distributed.apply(gpuclust.PCA().fit(X), "score", BLOCKS), TypeError, "of rows"),
        (lambda: distributed.knn_graph(X, 3), TypeError, "Dask array"),
    ]:
        with pytest.raises(error, match=words):
            call()


@pytest.fixture
def kill_at(cluster, monkeypatch):
    """Kill a worker of the test's own cluster at the given call of a method."""
    killed = []

    def schedule_kill(owner, name, call):
        method, calls = getattr(owner, name), []

        def count_and_kill(*arguments):
            calls.append(name)
            if len(calls) == call:
                keys_by_worker = cluster.has_what()
                worker = max(keys_by_worker, key=lambda address: len(keys_by_worker[address]))
                killed.append(cluster.run(os.getpid, workers=[worker])[worker])
                os.kill(killed[0], signal.SIGKILL)
            return method(*arguments)

        monkeypatch.setattr(owner, name, count_and_kill)

    yield schedule_kill
    assert killed
    cluster.wait_for_workers(2)


def test_kmeans_survives_a_killed_worker(kill_at):
    expected = gpuclust.KMeans(9, max_iter=8, random_state=0).fit(X)
    kill_at(BlockSteps, "assign", 4)
    model = distributed.KMeans(9, max_iter=8, random_state=0).fit(BLOCKS)
    assert_array_equal(model.labels_, expected.labels_)
    assert_allclose(model.cluster_centers_, expected.cluster_centers_, rtol=1e-6)


def test_graph_survives_a_killed_worker(kill_at):
    blocks = da.from_array(make_manifold_rows(25_000), (5000, -1))
    expected = distributed.knn_graph(blocks, 5, random_state=0)[1].compute()
    kill_at(approximate._Shards, "_submit_remote_searches", 2)
    assert_array_equal(distributed.knn_graph(blocks, 5, random_state=0)[1], expected)


def test_cupy_blocks_stay_on_their_gpu(cuda):
    rows, xp = X[:300], cuda.xp
    blocks = da.from_array(rows, ((100, 0, 200), -1)).map_blocks(
        xp.asarray, meta=xp.empty((0, 0), "f4")
    )
    expected = gpuclust.KMeans(4, init=rows[:4], device="cpu").fit(rows)
    # Workers in this process use the fake CuPy.
    with (
        LocalCluster(n_workers=1, processes=False, protocol="tcp", **ON_LOOPBACK) as local,
        Client(local),
    ):
        model = distributed.KMeans(4, init=rows[:4]).fit(blocks)
        labels = model.predict(blocks)
        assert isinstance(labels._meta, xp.ndarray)
        labels = labels.map_blocks(xp.asnumpy, meta=np.empty(0, "i4")).compute()
        indices = distributed.knn_graph(blocks, 3)[1].compute()
        embedding = distributed.UMAP(n_epochs=10, random_state=0).fit(blocks).embedding_
    assert_array_equal(labels, expected.labels_)
    assert_array_equal(indices, compute_exact_knn(rows, 3)[1])
    assert compute_purity(embedding, LABELS[:300]) > 0.95
    assert not cuda.emulated or cuda.counters.launches > 20
