"""The GPU's block tile is exact on every pipeline, and fits every supported GPU."""

import re

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.spatial.distance import cdist

from gpuclust._distances.core.metric_dataset import MetricDataset
from gpuclust._distances.metric_resolution import resolve_metric
from gpuclust._search.exact.dense import DenseSearch
from gpuclust._solvers.kmeans import dense_dataset
from gpuclust._solvers.kmeans.assignment import find_nearest_centers
from gpuclust._solvers.kmeans.driver import make_mean_dataset
from gpuclust.metrics import pairwise_distances
from gpuclust_kernels.backends.cuda import target
from gpuclust_kernels.distances.prefilter_float16 import FLOAT16_PRODUCTS
from gpuclust_kernels.runtime.kernel import TileKernel
from tests.support import fake_cupy, ptx_emulator
from tests.support.datasets import compute_exact_knn
from tests.support.gpu_fixtures import record_launches

SM_75_SHARED_BYTES = 64 * 1024
#: Two blocks, with 1 KiB that the driver reserves for each, must fit on a multiprocessor.
MULTIPROCESSOR_SHARED_BYTES = {"90": 228 * 1024, "120": 100 * 1024}


@pytest.fixture(params=["75", "90"])
def capability(request, cuda, monkeypatch):
    """Emulate plain loads with two stages, and asynchronous copies with four."""
    if not cuda.emulated and request.param != "90":
        pytest.skip("a real GPU has one capability")
    monkeypatch.setattr(fake_cupy.machine, "compute_capability", request.param)
    return request.param


def make_rows(row_count, n_features):
    return np.random.default_rng(0).normal(size=(row_count, n_features)).astype(np.float32)


def search_neighbors(cuda, X, n_lists=1):
    dataset = MetricDataset(cuda.xp.asarray(X), resolve_metric("euclidean"))
    return DenseSearch(dataset, FLOAT16_PRODUCTS, n_lists, 0).find_nearest(None, 4)[1].get()


def assign_labels(cuda, monkeypatch, X, centers):
    monkeypatch.setattr(dense_dataset, "_select_score", lambda *_: FLOAT16_PRODUCTS)
    dataset = make_mean_dataset(cuda.xp.asarray(X), len(centers))
    return find_nearest_centers(dataset, cuda.xp.asarray(centers)).get()


# The queries stay in shared memory up to 64 columns with two stages, and 128 with four.
@pytest.mark.small
@pytest.mark.parametrize(("n_features", "n_lists"), [(20, 1), (100, 3), (150, 1)])
@pytest.mark.parametrize("reverse", [False, True])
def test_search_is_exact(cuda, capability, n_features, n_lists, reverse):
    X = make_rows(290, n_features)
    with cuda.schedule(reverse=reverse):
        assert_array_equal(search_neighbors(cuda, X, n_lists), compute_exact_knn(X, 4)[1])


@pytest.mark.small
@pytest.mark.parametrize("dtype", ["f4", "f8"])
def test_stepped_distances_cover_partial_chunks_and_tiles(cuda, capability, dtype):
    X = make_rows(140, 39).astype(dtype)
    assert_allclose(pairwise_distances(X, X[:70] + 1), cdist(X, X[:70] + 1), rtol=2e-6)


@pytest.mark.small
@pytest.mark.parametrize("center_count", [1, 3, 290])
def test_near_ties_between_centers_are_resolved_exactly(
    cuda, capability, monkeypatch, center_count
):
    X, random = make_rows(150, 40), np.random.default_rng(1)
    # Each center has copies that are equal, or indistinguishable in float16, in every part.
    centers = X[random.integers(min(center_count, 30), size=center_count)] + np.float32(0.5)
    centers += (random.integers(3, size=centers.shape[0])[:, None] * 1e-5).astype(np.float32)
    labels = assign_labels(cuda, monkeypatch, X, centers)
    assert_array_equal(labels, cdist(X, centers).argmin(axis=1))


@pytest.mark.parametrize("instruction", [r"cp\.async\.wait_group \d+;", r"bar(rier)?\.sync\s+0;"])
def test_the_emulator_catches_missing_synchronization(counters, cuda, monkeypatch, instruction):
    monkeypatch.setattr(fake_cupy.machine, "compute_capability", "90")
    X = make_rows(290, 150)
    expected = cdist(X, X[:280] + 1).argmin(axis=1)
    assert_array_equal(assign_labels(cuda, monkeypatch, X, X[:280] + 1), expected)

    def load_edited_kernel(ptx, *arguments):
        return cuda.load_kernel(re.sub(instruction, "", ptx), *arguments)

    monkeypatch.setattr(target.loader, "load_kernel", load_edited_kernel)
    assert (assign_labels(cuda, monkeypatch, X, X[:280] + 1) != expected).mean() > 0.1


@pytest.mark.parametrize("architecture", ["75", "90", "120"])
def test_tensor_core_tiles_fit_without_spills(counters, cuda, monkeypatch, architecture):
    X = make_rows(60, 20)
    with record_launches() as launches:
        search_neighbors(cuda, X, 2)
        assign_labels(cuda, monkeypatch, X, X[:3])
    tiles = {launch[:2] for launch in launches if isinstance(launch.kernel, TileKernel)}
    states = {signature[-1].cls.__name__ for _, signature in tiles}
    assert states == {"TopK", "PrefilterState", "BestTwo"}
    for kernel, signature in tiles:
        ptx = target.get_ptx(kernel, signature, architecture)
        report = ptx_emulator.assemble_ptx(ptx, architecture)
        shared_bytes = report.shared_bytes + target.get_dynamic_shared_bytes(kernel, architecture)
        assert report.spill_bytes == 0
        # A copy of the mainloop in a divergent branch would split the warp between two of them.
        assert ptx.count("ldmatrix") == 20
        if architecture == "75":
            assert shared_bytes <= SM_75_SHARED_BYTES
        else:
            assert 2 * (shared_bytes + 1024) <= MULTIPROCESSOR_SHARED_BYTES[architecture]
            assert "cp.async.cg" in ptx
            assert "m16n8k16" in ptx
