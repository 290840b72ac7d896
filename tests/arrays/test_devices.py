"""Device selection, output array types, transfer budgets and pickles."""

import pickle

import numpy as np
import pytest
import scipy.sparse
from numpy.testing import assert_allclose, assert_array_equal

from gpuclust import UMAP, KNeighborsTransformer, NearestNeighbors, config_context, knn_graph
from gpuclust._arrays import devices
from gpuclust._search.approximate import ivf_graph
from gpuclust.preprocessing import Normalizer
from tests.support import fake_cupy
from tests.support.datasets import compute_purity, make_clusters, make_read_only
from tests.support.foreign_array import ForeignArray
from tests.support.gpu_fixtures import uses_real_gpu

X, LABELS = make_clusters(600, 40)
X = make_read_only(X)
without_gpu = pytest.mark.skipif(uses_real_gpu(), reason="needs a machine with no GPU")


@without_gpu
def test_cuda_raises_rather_than_fall_back():
    with pytest.raises(RuntimeError, match="device='cuda' cannot be used"):
        knn_graph(X, 3, device="cuda")


@without_gpu
def test_auto_warns_once_about_an_unusable_gpu(monkeypatch):
    monkeypatch.setitem(devices.GPU_THRESHOLDS, devices.Cost.PAIRWISE, devices.Threshold(0))
    assert NearestNeighbors(device="auto").fit(X).device_ == "cpu"
    monkeypatch.setattr(devices, "_DRIVER_FILES", [__file__])
    monkeypatch.delenv("CUDA_VISIBLE_DEVICES", raising=False)
    with pytest.warns(UserWarning, match="although a GPU is present"):
        NearestNeighbors(device="auto").fit(X)
    assert NearestNeighbors(device="auto").fit(X).device_ == "cpu"


def test_auto_selects_a_usable_gpu(cuda, monkeypatch):
    monkeypatch.setitem(devices.GPU_THRESHOLDS, devices.Cost.PAIRWISE, devices.Threshold(0))
    monkeypatch.setattr(devices, "_DRIVER_FILES", [__file__])
    assert NearestNeighbors(device="auto").fit(X).device_ == "cuda:0"
    with pytest.raises(RuntimeError, match="no GPU 99"):
        NearestNeighbors(device="cuda:99").fit(X)


def test_second_gpu(cuda, counters, monkeypatch):
    monkeypatch.setattr(fake_cupy.machine, "device_count", 2)
    with cuda.xp.cuda.Device(1):
        points = cuda.xp.asarray(X)
    search = NearestNeighbors().fit(points)
    assert (search.device_, search.kneighbors()[1].device.id) == ("cuda:1", 1)
    assert cuda.xp.cuda.Device().id == 0


@pytest.mark.parametrize("device_name", ["cpu", "cuda"])
def test_output_type_follows_input(cuda, device_name):
    expected = knn_graph(X, 4, device=device_name)
    assert type(expected[0]) is np.ndarray
    points = cuda.xp.asarray(X)
    for data in points, ForeignArray(points), cuda.xp.asarray(np.asfortranarray(X)):
        for actual, expected_part in zip(
            knn_graph(data, 4, device=device_name), expected, strict=True
        ):
            assert isinstance(actual, cuda.xp.ndarray)
            assert_array_equal(actual.get(), expected_part)
    graph = KNeighborsTransformer(device=device_name).fit_transform(points)
    assert not scipy.sparse.issparse(graph)
    assert_array_equal(graph.get().indices.reshape(600, 6)[:, 1:5], expected[1])


@pytest.mark.parametrize(("value", "message"), [(np.nan, "NaN"), (np.inf, "infinity")])
def test_invalid_device_input(cuda, value, message):
    with pytest.raises(ValueError, match=message):
        knn_graph(cuda.xp.asarray(np.vstack([X, np.full((1, 40), value, "f4")])), 3)
    with pytest.raises(ValueError, match="2D"):
        knn_graph(cuda.xp.asarray(X[0]), 3)


def test_host_input_is_uploaded_once(counters):
    UMAP(n_epochs=5).fit(X)
    assert X.nbytes <= counters.uploads.bytes < 1.25 * X.nbytes


@pytest.mark.parametrize("init", ["auto", "spectral"])
def test_device_input_is_not_downloaded(cuda, counters, monkeypatch, init):
    monkeypatch.setattr(ivf_graph, "_LIST_SIZE", 20)
    points = cuda.xp.asarray(np.tile(X, 5))
    counters.reset()
    model = UMAP(n_epochs=5, init=init, force_approximation_algorithm=True, random_state=0)
    assert isinstance(model.fit(points).transform(points[:9]), cuda.xp.ndarray)
    assert max(counters.downloads.largest, counters.uploads.largest) < points.nbytes / 4
    assert counters.unordered_sums == 0


def test_epochs_never_synchronize(counters):
    def count_operations(n_epochs):
        counters.reset()
        UMAP(n_epochs=n_epochs, random_state=0).fit(X)
        return np.array([counters.synchronizations, counters.launches])

    assert (count_operations(50) - count_operations(10)).tolist() == [0, 40]


@pytest.fixture
def gpu_pickle(request):
    """The pickle of a model fitted on device input, and its embedding."""
    gpu = request.getfixturevalue("cuda")
    model = UMAP(n_epochs=30, random_state=0, device="cuda").fit(gpu.xp.asarray(X[:500]))
    return pickle.dumps(model), model.embedding_.get()


def test_model_from_a_gpu_works_without_one(cuda, gpu_pickle, monkeypatch):
    stored, embedding = gpu_pickle
    assert b"cupy" not in stored
    assert pickle.loads(stored).device_ == "cuda:0"
    monkeypatch.setattr(cuda.xp.cuda.runtime, "getDeviceCount", lambda: 0)
    model = pickle.loads(stored)
    assert model.device_ == "cpu"
    assert_allclose(model.embedding_, embedding)
    assert compute_purity(model.transform(X[500:]), LABELS[500:]) > 0.99


def test_pickle_names_the_public_class_and_its_format():
    model = UMAP(n_epochs=1).fit(X[:20])
    assert b"gpuclust.manifold._" not in pickle.dumps(model)
    with pytest.raises(ValueError, match="newer gpuclust"):
        UMAP().__setstate__(model.__getstate__() | {"_pickle_format": 99})


def test_cupy_sparse_rows_with_duplicates_are_streamed(cuda):
    from cupyx.scipy import sparse

    random = np.random.default_rng(0)
    parts = (
        random.random(4000),
        random.integers(30, size=4000, dtype=np.int32),
        np.arange(0, 4001, 8),
    )
    data = sparse.csr_matrix(tuple(map(cuda.xp.asarray, parts)), shape=(500, 30))
    dense = data.get().toarray()
    with config_context(memory_limit=40_000):
        actual = Normalizer().fit_transform(data)
    assert sparse.issparse(actual)
    expected = dense / np.linalg.norm(dense, axis=1, keepdims=True)
    np.testing.assert_allclose(actual.get().toarray(), expected)
    assert data.nnz == 4000
