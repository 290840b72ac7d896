"""The size rule of device="auto", and queries on another device than the fit's."""

import math
import pickle

import numpy as np
import pandas as pd
import pytest
import scipy.sparse
import sklearn.metrics
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.pipeline import make_pipeline

from gpuclust import PCA, KMeans, NearestNeighbors, accel, config_context, knn_graph
from gpuclust._arrays import Cost, devices, to_host
from gpuclust._arrays.devices import Threshold, record_devices, should_use_gpu
from gpuclust._commands import families, warmup
from gpuclust._config import get_config
from gpuclust.accel import _call_log
from gpuclust.impute import SimpleImputer
from gpuclust.metrics import pairwise_distances_argmin
from gpuclust.preprocessing import StandardScaler
from gpuclust.selection._refitting import use_estimator_device
from tests.support.datasets import make_clusters, make_read_only
from tests.support.estimator_registry import (
    NAMES,
    QUERIES,
    assert_results_close,
    list_with_attribute,
    make_estimator,
    make_sample,
    run_queries,
)

X = make_read_only(make_clusters(200, 10)[0])


def make_zeros(*shape):
    """Return an array of any shape that occupies no memory."""
    return np.broadcast_to(np.float32(0), shape)


@pytest.fixture
def auto(cuda, monkeypatch):
    """A usable GPU, with "auto" as the default device."""
    monkeypatch.setattr(devices, "_DRIVER_FILES", [__file__])
    monkeypatch.delenv("CUDA_VISIBLE_DEVICES", raising=False)
    monkeypatch.setenv("GPUCLUST_DEVICE", "auto")
    return cuda


@pytest.fixture
def set_threshold(monkeypatch):
    def set_threshold(cost, *limits):
        monkeypatch.setitem(devices.GPU_THRESHOLDS, cost, Threshold(*limits))

    return set_threshold


@pytest.mark.parametrize(
    ("cost", "workload", "expected_work"),
    [
        (Cost.LINEAR, {}, 2000),
        (Cost.SEQUENTIAL, {}, 2000),
        (Cost.ITERATIVE, {"center_count": 7}, 14_000),
        (Cost.COVARIANCE, {}, 20_000),
        (Cost.PAIRWISE, {}, 400_000),
        (Cost.MATRIX, {"other": X[:3]}, 6000),
        (Cost.GRAPH, {}, 200),
    ],
)
@pytest.mark.parametrize(
    "convert", [np.asarray, np.ndarray.tolist, pd.DataFrame, scipy.sparse.lil_array]
)
def test_work_estimates(set_threshold, cost, workload, expected_work, convert):
    set_threshold(cost, expected_work, 10)
    assert should_use_gpu(convert(X), cost, **workload)
    for limits in (expected_work + 1, 10), (expected_work, 11):
        set_threshold(cost, *limits)
        assert not should_use_gpu(convert(X), cost, **workload)


def test_implicit_zeros_and_precomputed_distances_add_no_work():
    square = make_zeros(20_000, 20_000)
    assert should_use_gpu(square, Cost.PAIRWISE)
    assert not should_use_gpu(square, Cost.PAIRWISE, metric="precomputed")
    assert not should_use_gpu(scipy.sparse.eye_array(20_000, format="csr"), Cost.PAIRWISE)


@pytest.mark.parametrize("name", ["UMAP", "TSNE", "HDBSCAN", "NearestNeighbors", "KMeans"])
def test_default_thresholds(name):
    assert make_estimator(name)._select_device_name(make_zeros(1_000_000, 384), "auto") == "auto"
    assert make_estimator(name)._select_device_name(make_zeros(1000, 32), "auto") == "cpu"


@pytest.mark.parametrize("data", [None, 3, "text", [], [[]], np.float32(1), np.empty((0, 3))])
def test_invalid_input_reaches_validation(data):
    with pytest.raises((ValueError, TypeError)) as expected:
        KMeans(device="cpu").fit(data)
    with pytest.raises(expected.type) as actual:
        KMeans(device="auto").fit(data)
    assert str(actual.value) == str(expected.value)


@pytest.mark.parametrize("name", NAMES)
def test_small_host_input_stays_on_the_cpu(auto, name):
    training_rows, new_rows = make_sample(name)
    with record_devices() as used:
        model = make_estimator(name).fit(training_rows)
        run_queries(model, new_rows)
    assert {device.name for device in used} == {model.device_} == {"cpu"}


def test_the_threshold_applies_to_fits_and_not_to_queries(auto, set_threshold):
    set_threshold(Cost.PAIRWISE, 100 * 100 * 10)
    for row_count, query_count, expected in (99, 200, "cpu"), (100, 1, "cuda:0"):
        with record_devices() as used:
            model = NearestNeighbors(n_neighbors=1).fit(X[:row_count])
            indices = model.kneighbors(X[:query_count])[1]
        assert {device.name for device in used} == {model.device_} == {expected}
        assert_array_equal(indices[:row_count, 0], np.arange(min(row_count, query_count)))


def test_the_center_count_is_part_of_the_work(set_threshold):
    set_threshold(Cost.ITERATIVE, X.size * 6)
    assert [KMeans(k)._select_device_name(X, "auto") for k in (5, 6)] == ["cpu", "auto"]
    assert make_estimator("SelfOrganizingMap")._select_device_name(X, "auto") == "auto"


def test_explicit_devices_and_device_input_ignore_the_rule(auto):
    assert StandardScaler(device="cuda").fit(X).device_ == "cuda:0"
    assert StandardScaler().fit(auto.xp.asarray(X)).device_ == "cuda:0"
    model = StandardScaler(device="cpu").fit(X)
    with record_devices() as used:
        model.transform(auto.xp.asarray(X))
    assert [device.name for device in used] == ["cpu"]


def test_functions_follow_the_rule(auto, set_threshold):
    set_threshold(Cost.PAIRWISE, X.size * len(X))
    with record_devices() as used:
        knn_graph(X[:-1], 3)
        knn_graph(X, 3)
        pairwise_distances_argmin(X, X[:9])
        pairwise_distances_argmin(X, auto.xp.asarray(X[:9]))
    assert [device.name for device in used] == ["cpu", "cuda:0", "cpu", "cuda:0"]


COMMON_MODELS = ("KMeans", "NearestNeighbors", "PCA", "SimpleImputer", "StandardScaler", "UMAP")


@pytest.mark.parametrize(
    "name",
    [
        pytest.param(name, marks=() if name in COMMON_MODELS else pytest.mark.full)
        for name in NAMES
        if any(name in list_with_attribute(method) for method in QUERIES)
    ],
)
def test_cpu_model_processes_device_input_on_its_device(auto, name):
    training_rows, new_rows = make_sample(name)
    model = make_estimator(name, add_indicator=True).fit(training_rows)
    expected, actual = run_queries(model, new_rows), {}
    with record_devices() as used:
        for method in expected:
            result = getattr(model, method)(auto.xp.asarray(new_rows))
            parts = map(to_host, result if isinstance(result, tuple) else [result])
            actual[method] = np.hstack(
                [part.toarray() if scipy.sparse.issparse(part) else part for part in parts]
            )
    assert {device.name for device in used} == {"cuda:0"}
    assert_results_close(actual, expected, 0.1 if name in ("TSNE", "UMAP") else 1e-4)
    assert model.device_ == "cpu"
    assert b"cupy" not in pickle.dumps(model)
    assert_results_close(run_queries(model, new_rows), expected, 0)


def test_replica_caches_its_index_and_uses_new_parameters(auto, counters):
    model = pickle.loads(pickle.dumps(NearestNeighbors().fit(X)))
    queries = auto.xp.asarray(X[:5])
    model.kneighbors(queries)
    counters.reset()
    assert model.set_params(n_neighbors=2).kneighbors_graph(X=queries).nnz == 10
    assert counters.uploads.bytes < X.nbytes / 4


def test_partial_fit_on_device_input_moves_the_model(auto):
    model = StandardScaler().partial_fit(X[:50])
    with pytest.raises(ValueError, match="features"):
        model.partial_fit(auto.xp.asarray(X[50:, :3]))
    assert model.device_ == "cpu"
    assert model.partial_fit(auto.xp.asarray(X[50:150])) is model
    assert model.device_ == "cuda:0"
    assert_allclose(model.partial_fit(X[150:]).var_, X.astype(float).var(axis=0), rtol=1e-6)


def test_selection_uses_the_gpu_if_any_step_would(auto, set_threshold):
    pipeline = make_pipeline(SimpleImputer(), PCA(2), KMeans(3))
    for min_work, expected in (math.inf, "cpu"), (1, "cuda:0"):
        set_threshold(Cost.ITERATIVE, min_work)
        with use_estimator_device(pipeline, X, None, None) as device:
            assert device.name == expected


def test_dask_applies_the_rule_to_the_whole_array(set_threshold):
    dask_array = pytest.importorskip("dask.array")
    from gpuclust.distributed._blocks import select_worker_device

    blocks = dask_array.from_array(X, chunks=(10, -1))
    set_threshold(Cost.ITERATIVE, X.size * 3)
    assert [select_worker_device(blocks, "auto", KMeans(k)) for k in (2, 3)] == ["cpu", "auto"]
    assert select_worker_device(blocks, "cuda", KMeans(2)) == "cuda"


def test_the_accelerator_reports_the_device_that_ran(auto, set_threshold, monkeypatch):
    reported = []
    monkeypatch.setattr(
        _call_log, "record_call", lambda _, backend, *rest: reported.append(backend)
    )
    set_threshold(Cost.PAIRWISE, X.size * len(X))
    accel.install()
    try:
        for other in X[:9], X:
            sklearn.metrics.pairwise_distances_argmin(X, other)
    finally:
        accel.uninstall()
    assert reported == ["gpuclust (cpu)", "gpuclust (cuda:0)"]


def test_warmup_compiles_for_both_devices(auto, monkeypatch):
    used = []
    probe = families.Family("probe", lambda _: used.append(get_config()["device"]))
    monkeypatch.setattr(warmup, "FAMILIES", [probe])
    warmup.run_command()
    with config_context(device="cuda"):
        warmup.run_command()
    assert used == ["cpu"] * 2 + ["cuda:0"] * 4
