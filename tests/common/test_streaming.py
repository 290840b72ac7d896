"""Input larger than device memory gives the same results, within the memory limit."""

import pickle
import tracemalloc

import numpy as np
import pandas as pd
import pytest
import scipy.sparse
from numpy.testing import assert_allclose, assert_array_equal

from gpuclust import (
    DBSCAN,
    PCA,
    TSNE,
    UMAP,
    GaussianMixture,
    KMeans,
    KNeighborsTransformer,
    NearestNeighbors,
    config_context,
    knn_graph,
    set_config,
)
from gpuclust._arrays import Device
from gpuclust._base import memory
from gpuclust._base.blocks import load_float_rows
from gpuclust._base.streaming import StreamedBlocks
from gpuclust._search.sharded import exact as _sharded
from tests.support.datasets import compute_exact_knn, compute_purity, make_clusters, make_read_only

X, LABELS = make_clusters(6000, 32, 4)
X = make_read_only(X * np.linspace(1, 2, 32))
QUARTER = X.nbytes // 4


@pytest.fixture
def block_counts(monkeypatch):
    """The block count of each streamed fit."""
    counts, begin = [], StreamedBlocks.__init__

    def record(self, source, device, spans):
        counts.append(len(spans))
        begin(self, source, device, spans)

    monkeypatch.setattr(StreamedBlocks, "__init__", record)
    return counts


@pytest.fixture
def run_with_limit(request, device, block_counts):
    """Run a function under a limit. Check that it streams and, on a GPU, stays within the limit."""
    counters = request.getfixturevalue("cuda").counters if device == "cuda" else None

    def run(function, limit=QUARTER, fits=True):
        block_counts.clear()
        if counters:
            counters.reset()
        before = counters.live_bytes if counters else 0
        with config_context(memory_limit=limit):
            result = function()
        assert not fits or block_counts[0] > 2
        assert not counters or counters.peak_bytes - before <= limit
        return result

    return run


def run_on_cpu(function):
    with config_context(device="cpu"):
        return function()


@pytest.mark.parametrize("solver", ["auto", "full", "randomized"])
def test_pca(run_with_limit, solver):
    far = make_read_only(X + 1000)
    expected = PCA(3, svd_solver="full", device="cpu").fit(far.astype("f8"))
    model = PCA(3, svd_solver=solver, random_state=0)
    scores = run_with_limit(lambda: model.fit_transform(far))
    assert scores.dtype == np.float32
    assert_allclose(model.explained_variance_, expected.explained_variance_, rtol=1e-5)
    assert_allclose(scores, expected.transform(far), atol=2e-3)
    restored = run_with_limit(lambda: model.inverse_transform(scores), fits=False)
    assert_allclose(restored, expected.inverse_transform(scores), atol=2e-3)


@pytest.mark.parametrize(
    ("shape", "form", "scale"),
    [
        ((600, 700), np.asarray, 1),
        ((400, 900), np.asarray, 1e-30),
        ((1500, 700), scipy.sparse.csr_array, 1e30),
    ],
)
def test_pca_too_wide_for_its_covariance(block_counts, shape, form, scale):
    random = np.random.default_rng(0)
    wide = random.normal(size=shape) * (random.random(shape) < 0.2) * 0.9 ** np.arange(shape[1])
    singular = np.linalg.svd(wide - wide.mean(axis=0), compute_uv=False)
    with config_context(memory_limit=4e6):
        model = PCA(3).fit(form(wide * scale))
    assert block_counts[0] > 2
    assert_allclose(model.singular_values_, singular[:3] * scale, rtol=1e-8)


@pytest.mark.parametrize("init", ["k-means++", "random"])
def test_kmeans(run_with_limit, init):
    weights = np.random.default_rng(0).integers(0, 3, len(X)) if init == "random" else None
    model = KMeans(6, init=init, n_init=1, max_iter=4, random_state=0)
    expected = run_on_cpu(lambda: KMeans(**model.get_params()).fit(X, sample_weight=weights))
    lengths = run_with_limit(lambda: model.fit_transform(X, sample_weight=weights))
    assert_array_equal(model.labels_, expected.labels_)
    assert_allclose(model.cluster_centers_, expected.cluster_centers_, atol=1e-5)
    assert_allclose(model.inertia_, expected.inertia_)
    assert_allclose(lengths, expected.transform(X), rtol=1e-5)
    assert_allclose(run_with_limit(lambda: model.score(X), fits=False), expected.score(X))


@pytest.mark.parametrize("form", [np.asarray, scipy.sparse.csr_array, pd.DataFrame])
def test_kmeans_relocates_empty_clusters_and_converges(block_counts, form):
    wide = np.hstack([X[:2000], np.zeros((2000, 120), "f4")])
    start = np.vstack([wide[:4], np.full((2, 152), 500, "f4")])
    expected = KMeans(6, init=start, tol=0).fit(form(wide))
    with config_context(memory_limit=2 * QUARTER):
        model = KMeans(6, init=start, tol=0).fit(form(wide))
        assert_array_equal(model.predict(form(wide)), expected.labels_)
    assert block_counts[0] > 2
    assert model.n_iter_ == expected.n_iter_ > 3
    assert_array_equal(model.labels_, expected.labels_)


def test_seeding_finds_each_distinct_row_beside_a_far_outlier(block_counts):
    few = np.repeat(X[:5].astype("f8"), [2000, 1, 1500, 3, 1], axis=0)
    few[-1] = 1e12
    with config_context(memory_limit=QUARTER):
        assert KMeans(5, random_state=0).fit(few).inertia_ < 1e-20
    assert block_counts[0] > 2


@pytest.mark.filterwarnings("ignore:EM did not converge")
@pytest.mark.parametrize(
    ("kind", "start"), [("full", "random_from_data"), ("diag", "kmeans"), ("tied", "random")]
)
def test_mixture(run_with_limit, kind, start):
    settings = {"covariance_type": kind, "init_params": start, "max_iter": 2, "reg_covar": 1.0}
    expected = GaussianMixture(2, random_state=0, device="cpu", **settings).fit(X)
    model = GaussianMixture(2, random_state=0, **settings)
    # Two full matrices and their temporaries take nearly a quarter of this small input's size.
    labels = run_with_limit(
        lambda: model.fit_predict(X), QUARTER if kind == "diag" else 3 * QUARTER
    )
    assert_allclose(model.covariances_, expected.covariances_, atol=1e-3)
    assert_allclose(model.lower_bound_, expected.lower_bound_, rtol=1e-6)
    assert (labels == expected.predict(X)).mean() > 0.995


@pytest.mark.parametrize("metric", ["euclidean", "cosine"])
def test_exact_graph_with_ties(run_with_limit, metric):
    rows = make_read_only(np.tile(X[:150], (3, 1)))
    expected = knn_graph(rows, 4, metric=metric, device="cpu")
    distances, indices = run_with_limit(lambda: knn_graph(rows, 4, metric=metric), 2e5)
    assert_array_equal(indices, expected[1])
    assert_allclose(distances, expected[0], rtol=1e-6)


@pytest.mark.parametrize(
    ("n_features", "k", "limit"), [(2, 5, 3.3e5), (32, 100, 1e6), (200, 3, 2.5e5)]
)
def test_exact_graph_by_each_search(block_counts, n_features, k, limit):
    rows = np.random.default_rng(0).normal(size=(2100 if n_features == 2 else 500, n_features))
    rows = rows * (rows > 1.5) if n_features == 200 else rows
    with config_context(memory_limit=limit):
        actual = knn_graph(scipy.sparse.csr_array(rows) if n_features == 200 else rows, k)
    assert block_counts[0] > 2
    assert_array_equal(actual[1], compute_exact_knn(rows, k)[1])


@pytest.mark.parametrize("metric", ["euclidean", pytest.param("cosine", marks=pytest.mark.full)])
def test_approximate_graph(run_with_limit, monkeypatch, metric):
    random = np.random.default_rng(0)
    rows = make_read_only(random.normal(size=(6144, 4)) @ random.normal(size=(4, 32)) + 1)
    monkeypatch.setattr(_sharded, "build_exact_shards", None)
    options = {"metric": metric, "method": "approximate", "target_recall": 0.95, "random_state": 0}
    distances, indices = run_with_limit(lambda: knn_graph(rows, 5, **options), 2.5e6)
    exact, expected = knn_graph(rows, 5, metric=metric, device="cpu")
    assert (indices[:, :, None] == expected[:, None]).any(axis=1).mean() > 0.95
    assert_allclose(distances[indices == expected], exact[indices == expected], rtol=1e-6)
    assert (np.diff(distances) >= 0).all()


def test_neighbor_estimators(block_counts):
    stored, new = X[:900], X[900:1500]
    expected = NearestNeighbors(radius=9).fit(stored)
    with config_context(memory_limit=4.5e5):
        model = pickle.loads(pickle.dumps(NearestNeighbors(radius=9).fit(stored)))
        assert_array_equal(model.kneighbors(new)[1], compute_exact_knn(stored, 5, queries=new)[1])
        within = model.radius_neighbors_graph(mode="distance")
        graph = KNeighborsTransformer().fit_transform(stored)
    assert block_counts[0] > 2
    assert within.nnz > 100
    assert (within != expected.radius_neighbors_graph(mode="distance")).nnz == 0
    assert (graph != KNeighborsTransformer().fit_transform(stored)).nnz == 0


@pytest.mark.parametrize(
    "model",
    [
        UMAP(5, n_epochs=30, metric="cosine", random_state=0),
        TSNE(
            perplexity=8,
            max_iter=250,
            early_exaggeration_iter=50,
            method="barnes_hut",
            random_state=0,
        ),
    ],
    ids=["umap", "tsne"],
)
def test_embeddings_keep_only_the_graph_on_the_device(run_with_limit, device, model):
    rows, labels = make_clusters(210, 2048, 3)
    rows[:, :3] *= 5
    rows, new = make_read_only(rows[:200]), make_read_only(rows[200:])
    unstreamed = type(model)(**model.get_params()).fit(rows)
    limit = 2 * rows.nbytes
    embedding = run_with_limit(lambda: model.fit_transform(rows), limit)
    assert (
        compute_purity(embedding, labels[:200])
        == compute_purity(unstreamed.embedding_, labels[:200])
        == 1
    )
    if isinstance(model, UMAP):
        assert abs(model.graph_ - unstreamed.graph_).max() < 1e-6
        assert_allclose(model.inverse_transform(embedding[:5]), rows[:5], atol=1e-5)
    new_embedding = run_with_limit(lambda: model.transform(new), limit, fits=False)
    assert_array_equal(
        labels[compute_exact_knn(embedding, 1, queries=new_embedding)[1][:, 0]], labels[200:]
    )
    assert_allclose(pickle.loads(pickle.dumps(model)).transform(new), new_embedding, atol=0.05)


@pytest.mark.full
@pytest.mark.parametrize(
    ("model", "k"), [(UMAP(n_epochs=20), 15), (TSNE(perplexity=5, max_iter=250), 15)]
)
def test_embeddings_in_a_quarter_of_the_input_size(run_with_limit, model, k):
    rows, labels = make_clusters(1200, 256, 3)
    rows[:, :3] *= 3
    embedding = run_with_limit(
        lambda: model.fit_transform(rows), rows.nbytes / 4 + 1200 * (36 * k + 96)
    )
    assert compute_purity(embedding, labels) > 0.7


def test_float16_is_upcast_in_blocks(tmp_path, monkeypatch):
    monkeypatch.setattr(memory, "MAX_UPCAST_BYTES", 2**20)
    path = tmp_path / "rows.npy"
    np.save(path, np.tile(X, (5, 8)).astype("f2"))
    mapped = np.load(path, mmap_mode="r")
    for model in (PCA(2), KMeans(4, random_state=0)):
        expected = model.fit_transform(mapped.astype("f4"))
        model.fit(mapped[:5000])
        tracemalloc.start()
        actual = model.fit_transform(mapped)
        peak = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        assert peak < mapped.nbytes
        assert_allclose(actual, expected, atol=1e-3)


def test_every_float16_is_upcast_exactly():
    all_values = np.arange(2**16, dtype="u2").view("f2").reshape(256, 256)
    with np.errstate(invalid="ignore"):
        assert_array_equal(load_float_rows(all_values, Device()), all_values.astype("f4"))


def test_nan_in_the_last_block_raises():
    bad, model = X.copy(), KMeans(2, random_state=0).fit(X)
    bad[-1, -1], centers = np.nan, model.cluster_centers_
    with config_context(memory_limit=QUARTER):
        for call in (model.fit, model.predict, PCA().fit, lambda rows: knn_graph(rows, 1)):
            with pytest.raises(ValueError, match="NaN"):
                call(bad)
    assert model.cluster_centers_ is centers


def test_oversized_input_raises_before_any_upload(cuda, counters):
    for model, words in [(DBSCAN(), "Holding X needs 0.73 MiB"), (UMAP(), "UMAP of 6,000 rows")]:
        with config_context(memory_limit=QUARTER), pytest.raises(MemoryError, match=words):
            model.fit(X)
    with config_context(memory_limit=1000), pytest.raises(MemoryError, match="with a few rows"):
        PCA().fit(X)
    assert counters.uploads.count == 0
    assert PCA(1).fit(X).n_samples_ == len(X)


def test_a_full_gpu_streams_with_one_upload_a_pass(cuda, counters, monkeypatch):
    from tests.support.fake_cupy import machine

    monkeypatch.setattr(machine, "memory_bytes", counters.live_bytes + X.nbytes)
    PCA(2).fit(X)
    assert X.nbytes <= counters.uploads.bytes < 1.01 * X.nbytes
    assert counters.peak_bytes < machine.memory_bytes


@pytest.mark.parametrize("limit", [0, -1, "1GB", float("nan"), True])
def test_bad_limit(limit):
    with pytest.raises(ValueError, match="memory_limit"):
        set_config(memory_limit=limit)


@pytest.mark.full
@pytest.mark.filterwarnings("ignore:EM did not converge")
def test_full_mixture_and_graph_in_a_quarter_of_their_input(run_with_limit):
    rows = make_read_only(make_clusters(12_000, 16, 2)[0])
    settings = {"means_init": rows[:2], "init_params": "random", "max_iter": 2, "random_state": 0}
    model = run_with_limit(lambda: GaussianMixture(2, **settings).fit(rows), rows.nbytes / 4)
    expected = GaussianMixture(2, device="cpu", **settings).fit(rows)
    assert_allclose(model.covariances_, expected.covariances_, atol=1e-3)
    wide = make_read_only(make_clusters(1000, 128, 3)[0])
    indices = run_with_limit(lambda: knn_graph(wide, 5), wide.nbytes / 4)[1]
    assert_array_equal(indices, compute_exact_knn(wide, 5)[1])
