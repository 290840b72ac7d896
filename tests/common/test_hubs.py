"""Long sparse rows are split among GPU threads, and the results match reference formulas."""

import collections
import functools
from unittest import mock

import numpy as np
import pytest
import scipy.sparse
from numpy.testing import assert_allclose, assert_array_equal

from gpuclust._arrays import Tuning, resolve_device, to_csr_matrix, to_host
from gpuclust._arrays.sparse import compute_gram_matrix, multiply_sparse, take_rows, transpose_csr
from gpuclust._base import check_points
from gpuclust._graphs import sliced_ell, spectral
from gpuclust._graphs.laplacian import Laplacian
from gpuclust._graphs.sliced_ell import SlicedGraph
from gpuclust._graphs.supervision import intersect_classes
from gpuclust._graphs.symmetrize import find_component_roots, symmetrize_graph
from gpuclust._search.knn_graph import Graph
from gpuclust.cluster import KModes
from gpuclust.manifold._tsne import optimizer
from gpuclust.manifold._tsne.fft_interpolation import GridRepulsion, select_mesh
from gpuclust.manifold._tsne.optimizer import Descent
from gpuclust.manifold._umap.densmap import DensityParams, compute_log_radii
from gpuclust.manifold._umap.optimizer import Schedule, iter_epochs
from gpuclust_kernels.backends.cuda import target
from gpuclust_kernels.runtime import thread_pool
from tests.support.ptx_emulator.launcher import get_max_thread_accesses

HUB_DEGREE = 10_000
VERTEX_COUNT = HUB_DEGREE + 1
#: A thread that read a hub's whole row would make at least `HUB_DEGREE` global memory accesses.
MAX_ACCESSES = HUB_DEGREE // 3
HUB, SECOND_HUB = 5000, 5007


@pytest.fixture
def access_counts(device, request):
    """Each kernel's largest access count of one thread, checked after the test on the emulator."""
    counts, runner = collections.Counter(), target.load_runner
    if device == "cpu" or not request.getfixturevalue("cuda").emulated:
        yield counts
        return

    def build_counting_runner(kernel, signature):
        def run(*arguments):
            runner(kernel, signature)(*arguments)
            name = getattr(kernel, "function", type(kernel)).__name__
            counts[name] = max(counts[name], get_max_thread_accesses())

        return run

    with mock.patch.object(target, "load_runner", build_counting_runner):
        yield counts
    assert 0 < max(counts.values()) <= MAX_ACCESSES, counts


@functools.cache
def make_neighbor_lists():
    """Return a ring in which all vertices also list one hub, and 700 list a second one."""
    vertices = np.arange(VERTEX_COUNT)
    indices = np.stack([np.full(VERTEX_COUNT, HUB), vertices + 1, vertices - 2], axis=1)
    indices[:700, 2] = SECOND_HUB
    indices[[HUB - 1, HUB, HUB + 2], [1, 0, 2]] = 7
    weights = np.random.default_rng(0).uniform(0.1, 1, indices.shape)
    return (indices % VERTEX_COUNT).astype(np.int32), weights.astype(np.float32)


@functools.cache
def make_hub_graph():
    indices, weights = make_neighbor_lists()
    rows = np.arange(VERTEX_COUNT).repeat(3)
    directed = scipy.sparse.csr_matrix((weights.ravel(), (rows, indices.ravel())))
    graph = (directed + directed.T) * np.float32(0.5)
    assert graph[HUB].nnz == HUB_DEGREE
    return graph


def make_embedding(n_components):
    return np.random.default_rng(1).normal(size=(VERTEX_COUNT, n_components)).astype(np.float32)


def slice_hub_graph(device):
    target_device = resolve_device(device)
    return SlicedGraph(
        check_points(make_hub_graph(), target_device),
        target_device.xp.arange(VERTEX_COUNT, dtype="i4"),
    )


def test_symmetrization_sorts_hub_rows(device, access_counts):
    target_device, expected = resolve_device(device), make_hub_graph()
    order = target_device.xp.arange(VERTEX_COUNT, dtype=np.int32)
    graph = symmetrize_graph(*map(target_device.put, make_neighbor_lists()), order, 0.5, 0)
    for name in ("indptr", "indices", "data"):
        assert_array_equal(to_host(getattr(graph, name)), getattr(expected, name))
    assert not to_host(find_component_roots(graph)).any()


def test_symmetrization_of_lists_longer_than_a_warp(device):
    target_device, random = resolve_device(device), np.random.default_rng(0)
    indices = random.random((90, 90)).argsort(axis=1)[:, :45].astype(np.int32)
    weights, dense = random.random((90, 45), np.float32), np.zeros((90, 90), np.float32)
    np.put_along_axis(dense, indices, weights, axis=1)
    graph = symmetrize_graph(
        target_device.put(indices),
        target_device.put(weights),
        target_device.xp.arange(90, dtype=np.int32),
        1,
        -1,
    )
    actual = to_csr_matrix(to_host(graph))
    assert actual.has_canonical_format
    assert_allclose(actual.toarray(), dense + dense.T - dense * dense.T, rtol=1e-6)


def test_hubs_add_little_padding_and_average_all_neighbors(device, access_counts):
    graph, matrix, values = slice_hub_graph(device), make_hub_graph(), make_embedding(3) + 1
    assert len(graph.slices.indices) < 1.3 * matrix.nnz
    packed = graph.pack_rows(resolve_device(device).put(values))
    means = packed * 0
    graph.average_neighbors(packed, packed, (1, 0, 0), means)
    expected = matrix.astype(float) @ values / np.asarray(matrix.sum(axis=1, dtype=float))
    assert_allclose(to_host(graph.unpack_rows(means, 3)), expected, atol=1e-5)


def run_tsne_step(device):
    graph, box = slice_hub_graph(device), np.array([[-5.0, -5], [5, 5]])
    descent = Descent(graph, resolve_device(device).put(make_embedding(2)))
    grid = GridRepulsion(descent.embedding, VERTEX_COUNT, select_mesh(box, box))
    grid.center_on(box)
    total = descent.compute_repulsion(grid)
    attraction = float(descent.compute_divergence(total)) - np.log(total.item() / VERTEX_COUNT)
    # An infinite normalizer leaves only the attractive term in the gradient.
    descent.take_step(total * np.inf, 1, 1, 0, 5)
    return to_host(graph.unpack_rows(descent.forces, 2)), attraction


def test_tsne_step_and_divergence_include_all_hub_edges(device, access_counts):
    edges, embedding = make_hub_graph().tocoo(), make_embedding(2).astype(float)
    differences, expected = embedding[edges.row] - embedding[edges.col], np.zeros_like(embedding)
    denominators = 1 + (differences**2).sum(axis=1)
    np.add.at(expected, edges.row, differences * (edges.data / denominators)[:, None])
    gradient, attraction = run_tsne_step(device)
    assert_allclose(gradient, expected, rtol=1e-4, atol=1e-5)
    expected_attraction = edges.data @ np.log(edges.data * denominators) / VERTEX_COUNT
    assert attraction == pytest.approx(expected_attraction, rel=1e-4)


def test_tsne_step_with_hubs_is_independent_of_thread_count_and_fusion(monkeypatch):
    results = {run_tsne_step("cpu")[0].tobytes()}
    monkeypatch.setattr(optimizer, "_MAX_FUSED_EDGES", Tuning(0, 0))
    for thread_count in 1, 2, 5:
        with thread_pool.use_threads(thread_count):
            results.add(run_tsne_step("cpu")[0].tobytes())
    assert len(results) == 1


def test_tsne_step_with_hubs_keeps_to_its_budget(cuda, counters):
    graph, box = slice_hub_graph("cuda"), np.array([[-5.0, -5], [5, 5]])
    descent = Descent(graph, cuda.xp.asarray(make_embedding(2)))
    grid = GridRepulsion(descent.embedding, VERTEX_COUNT, select_mesh(box, box))
    grid.center_on(box)
    counters.reset()
    descent.take_step(descent.compute_repulsion(grid), 1, 1, 0.8, 5)
    assert graph.segment_count
    assert counters.launches <= 5
    assert counters.operations <= 6
    assert counters.allocations == counters.synchronizations == counters.fft_plans == 0


def run_umap_epochs(device, density):
    target_device, graph = resolve_device(device), slice_hub_graph(device)
    schedule = Schedule(1.5, 0.9, 1, 1, 1, 3, 0, 0.1, density=density)
    packed, radii = (
        graph.pack_rows(target_device.put(make_embedding(2))),
        target_device.put(make_embedding(1)[:, 0]),
    )
    *_, packed = iter_epochs(graph, packed, schedule, radii=radii)
    return to_host(graph.unpack_rows(packed, 2))


@pytest.mark.parametrize("density", [None, DensityParams(2, 1, 0.1)])
def test_umap_epochs_match_those_without_segments(device, access_counts, density, monkeypatch):
    actual = run_umap_epochs(device, density)
    monkeypatch.setattr(sliced_ell, "_MIN_HUB_DEGREE", HUB_DEGREE)
    errors = abs(actual - run_umap_epochs("cpu", density)).max(axis=1)
    # Adam amplifies the rounding of a force near zero, so a few vertices may differ.
    assert np.quantile(errors, 0.98) < 2e-3
    assert errors[[HUB, SECOND_HUB]].max() < 1e-4


def test_supervision_and_local_radii_match_the_cpu(device, access_counts):
    def compute_on(target_device):
        graph, (indices, weights) = (
            check_points(make_hub_graph(), target_device),
            make_neighbor_lists(),
        )
        supervised = intersect_classes(graph, target_device.put(np.arange(VERTEX_COUNT) % 3), 0.5)
        return supervised.data, compute_log_radii(
            graph, Graph(target_device.put(weights), target_device.put(indices))
        )

    for actual, expected in zip(
        *map(compute_on, map(resolve_device, (device, "cpu"))), strict=True
    ):
        assert_allclose(to_host(actual), expected, rtol=1e-5, atol=1e-6)


def test_laplacian_sweep_includes_all_hub_edges(device, access_counts):
    target_device, random = resolve_device(device), np.random.default_rng(0)
    order, matrix = random.permutation(VERTEX_COUNT), make_hub_graph().astype(float)
    with_loops = matrix + scipy.sparse.identity(VERTEX_COUNT)
    laplacian = Laplacian(
        check_points(with_loops, target_device), target_device.put(order.astype(np.int32))
    )
    scales = scipy.sparse.diags(np.asarray(matrix.sum(axis=1)).ravel() ** -0.5)
    walk = (scales @ matrix @ scales)[order][:, order]
    block, previous = random.normal(size=(2, VERTEX_COUNT, spectral.get_block_size(2)))
    out = target_device.put(previous.copy())
    spectral._build_operator(laplacian._walk, 2)(target_device.put(block), (2, 0.5, -1), out)
    assert_allclose(to_host(out), 2 * walk @ block + 0.5 * block - previous, atol=1e-12)
    assert laplacian.n_components == 1


def test_sparse_products_with_a_frequent_column(device, access_counts):
    target_device, random = resolve_device(device), np.random.default_rng(0)
    dense = random.normal(size=(HUB_DEGREE, 6)) * (random.random((HUB_DEGREE, 6)) < 0.005)
    dense[:, 2], dense[:, 5], right = random.normal(size=HUB_DEGREE), 0, make_embedding(3)[1:]
    matrix = check_points(scipy.sparse.csr_matrix(dense), target_device)
    columns = transpose_csr(matrix)
    product = to_host(multiply_sparse(columns, target_device.put(right)))
    assert_allclose(product, dense.T @ right, atol=1e-10)
    assert_allclose(to_host(compute_gram_matrix(matrix, columns)), dense.T @ dense, atol=1e-10)
    for rows in [2, 5, 0, 2], [0, 1]:
        selected = take_rows(columns, target_device.put(np.array(rows)))
        assert_array_equal(to_csr_matrix(to_host(selected)).toarray(), dense.T[rows])
        assert_array_equal(
            to_host(multiply_sparse(selected, target_device.put(right))), product[rows]
        )


def test_modes_of_a_large_cluster(device, access_counts):
    random = np.random.default_rng(0)
    X, weights = random.integers(6, size=(HUB_DEGREE, 3)), random.random(HUB_DEGREE)
    model = KModes(1, init=X[:1], max_iter=1).fit(X, sample_weight=weights)
    expected = [np.bincount(column, weights).argmax() for column in X.T]
    assert_array_equal(model.cluster_centers_[0], expected)
