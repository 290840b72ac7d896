"""Neither an outlier nor a global CuPy setting affects an exact search."""

import numpy as np
import pytest
from numpy.testing import assert_array_equal

from gpuclust import knn_graph
from gpuclust._arrays import Device, use_device
from gpuclust._distances.core.metric_dataset import MetricDataset
from gpuclust._distances.metric_resolution import resolve_metric
from gpuclust._search.exact import dispatch
from gpuclust_kernels.runtime.primitives import atomic_add
from tests.support.datasets import compute_exact_knn
from tests.support.fake_cupy.precision import TF32


def count_candidate(counts, position, _index):
    atomic_add(counts, position, 1)
    return 2.0


@pytest.mark.parametrize("outlier", [1e9, -1e30])
@pytest.mark.parametrize(("row_count", "ratio"), [(1, 1.0), (5, 10.0), (200, 1.0)])
def test_outliers_do_not_increase_the_candidate_count(outlier, row_count, ratio):
    X = np.random.default_rng(0).normal(size=(9000, 16)).astype(np.float32)

    def count_candidates():
        dataset, counts = MetricDataset(X, resolve_metric("euclidean")), np.zeros(500, np.int64)
        queries, radius = dataset.all_rows[-500:], np.full(500, 2.0)
        search = dispatch.build_exact_search(dataset, len(X))
        search.visit_candidates(dataset, queries, count_candidate, counts, radius)
        return counts.sum()

    expected = count_candidates()
    # These rows are in the sample from which the prefilter's center is estimated.
    X[: 9 * row_count : 9, 3] = outlier * ratio ** -np.arange(row_count)
    assert count_candidates() < 1.2 * expected


@pytest.fixture
def tf32(cuda):
    core = cuda.xp._core
    before = core.get_compute_type(np.float32)
    if not cuda.emulated and int(cuda.xp.cuda.Device().compute_capability) < 80:
        pytest.skip("this GPU has no TF32")
    core.set_compute_type(np.float32, TF32)
    yield
    assert core.get_compute_type(np.float32) == TF32
    core.set_compute_type(np.float32, before)


def test_tf32_does_not_change_exact_neighbors(tf32, monkeypatch):
    monkeypatch.setattr(dispatch, "MIN_ROWS_FOR_IVF", 100)
    monkeypatch.setattr(dispatch, "_MIN_QUERIES_FOR_IVF", 10)
    monkeypatch.setattr(dispatch, "_IVF_LIST_SIZE", 10)
    random = np.random.default_rng(0)
    # For collinear rows far from the center, the hyperplanes between lists are close to rows.
    X = np.outer(random.random(300), random.normal(size=8)) + 100 * (np.arange(300) % 2)[:, None]
    X = X.astype(np.float32)
    assert_array_equal(knn_graph(X, 5, method="exact")[1], compute_exact_knn(X, 5)[1])


def test_tf32_is_off_only_while_a_call_runs(cuda, tf32):
    X = np.random.default_rng(0).normal(size=(256, 256)).astype(np.float32)

    def compute_error():
        return abs((cuda.xp.asarray(X) @ cuda.xp.asarray(X)).get() - X.astype("f8") @ X).max()

    with use_device(Device(0)):
        with use_device(Device(0)):
            assert compute_error() < 1e-3
        assert compute_error() < 1e-3
    assert compute_error() > 1e-3
