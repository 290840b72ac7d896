"""t-SNE's affinities, gradient and repulsions, each against its definition."""

import functools

import numpy as np
import pytest
import scipy.signal
from sklearn.datasets import load_digits

from gpuclust._arrays import Csr, get_device, resolve_device, to_csr_matrix, to_host
from gpuclust._arrays.fft import get_padded_shape, make_convolution
from gpuclust._distances.core.metric_dataset import MetricDataset
from gpuclust._distances.metric_resolution import resolve_metric
from gpuclust._graphs import perplexity
from gpuclust._graphs.sliced_ell import SlicedGraph, pack_coords, unpack_coords
from gpuclust._search.knn_graph import build_graph
from gpuclust.manifold import TSNE
from gpuclust.manifold._tsne.barnes_hut import TreeRepulsion
from gpuclust.manifold._tsne.fft_interpolation import GridRepulsion, select_mesh
from gpuclust.manifold._tsne.optimizer import Descent, fetch_bounding_box, get_gradient_scale
from gpuclust.manifold._tsne.repulsion import RepulsionFactory, build_exact_repulsion, select_method
from gpuclust.neighbors._estimators import rows_to_csr
from gpuclust_kernels.runtime import thread_pool
from tests.support import ptx_emulator
from tests.support import tsne_reference as reference

full = functools.partial(pytest.param, marks=pytest.mark.full)


def build_cases(usual, exhaustive):
    """Return cases for each device. The GPU takes the `exhaustive` ones only with --full."""
    on_gpu = [pytest.param("cuda", *case, marks=pytest.mark.cuda) for case in usual]
    marks = pytest.mark.cuda, pytest.mark.full
    on_gpu += [pytest.param("cuda", *case, marks=marks) for case in exhaustive]
    return [*(("cpu", *case) for case in (*usual, *exhaustive)), *on_gpu]


def to_device(values, device):
    return resolve_device(device).put(values)


def pack_padded(Y, device):
    return pack_coords(to_device(Y, device), -(-len(Y) // 32) * 32)


def compute_forces(embedding, n_samples, repulsion):
    """Return the normalized repulsive forces and their normalization, from an edgeless step."""
    device = get_device(embedding)
    no_edges = Csr(
        np.zeros(0, "f4"), np.zeros(0, "i4"), np.zeros(n_samples + 1, "i8"), (n_samples, n_samples)
    )
    graph = SlicedGraph(device.put(no_edges), device.xp.arange(n_samples, dtype=np.int32))
    descent = Descent(
        graph, unpack_coords(embedding)[:n_samples, : 2 if len(embedding) == 1 else 3]
    )
    total = descent.compute_repulsion(repulsion)
    descent.take_step(total, 1, 0, 0, 1)
    return to_host(unpack_coords(descent.forces))[:n_samples] / -n_samples, total.item()


def compute_repulsion(Y, method, device="cpu", angle=0.5):
    embedding, (n_samples, n_dims) = pack_padded(Y, device), Y.shape
    box = fetch_bounding_box(embedding, n_samples, n_dims)[0]
    repel = RepulsionFactory(method, n_samples, angle).get_repulsion(
        embedding, box, box + np.array([[-1], [1]])
    )
    forces, total = compute_forces(embedding, n_samples, repel)
    return forces[:, :n_dims], total


def compute_errors(Y, *settings, **options):
    forces, total = compute_repulsion(Y, *settings, **options)
    true_forces, true_total = reference.compute_repulsion(Y)
    error = np.linalg.norm(forces - true_forces) / np.linalg.norm(true_forces)
    return error, abs(total / true_total - 1)


@functools.cache
def embed_digits(n_dims):
    embeddings = {}
    model = TSNE(n_dims, max_iter=750, random_state=0, device="cpu")
    model.set_params(callback=lambda done, _, Y: embeddings.update({done: Y}), callback_every=150)
    model.fit(load_digits().data)
    return embeddings


def test_probabilities_have_the_perplexity(device):
    distances = np.random.default_rng(0).gamma(5, size=(40, 60)).astype(np.float32)
    actual = to_host(perplexity.compute_probabilities(to_device(distances, device), [12]))
    expected = [reference.compute_conditional(row, 12) for row in distances]
    np.testing.assert_allclose(actual, expected, rtol=3e-3, atol=1e-7)


@pytest.mark.parametrize(
    "change",
    [
        lambda d: d * 1e-140,
        lambda d: d * 1e140,
        lambda d: np.sqrt(d * d + 1e9),
        lambda d: (d * 1e-30).astype(np.float32),
        lambda d: (d * 1e36).astype(np.float32),
        lambda d: np.where(np.arange(60) > 50, 1e20, d).astype(np.float32),
    ],
)
def test_bandwidth_search_is_scale_invariant(change):
    distances = change(np.random.default_rng(0).gamma(5, size=(10, 60)))
    expected = [reference.compute_conditional(row, 12) for row in distances]
    actual = perplexity.compute_probabilities(distances, [12])
    np.testing.assert_allclose(actual, expected, rtol=3e-3, atol=1e-7)


def test_unattainable_perplexity_gives_the_nearest_distribution():
    distances = np.array([[0, 0, 0, 0], [2, 2, 2, 2], [1, 1, 1, 9], [np.inf, 3, 3, 3]], np.float32)
    expected = np.array([[3, 3, 3, 3], [3, 3, 3, 3], [4, 4, 4, 0], [0, 4, 4, 4]]) / 12
    np.testing.assert_allclose(perplexity.compute_probabilities(distances, [2]), expected)
    broad = perplexity.compute_probabilities(np.array([[np.inf, 1, 2, 3]]), [3.5])
    np.testing.assert_allclose(broad, [[0, 1 / 3, 1 / 3, 1 / 3]], rtol=1e-4)


@pytest.mark.parametrize("perplexities", [[10], [5, 20]])
def test_affinities_match_their_definition(perplexities):
    X = reference.make_blobs(90)[0].astype(np.float32)
    dataset, k = (
        MetricDataset(X, resolve_metric("euclidean")),
        perplexity.get_neighbor_count(perplexities, 89),
    )
    assert k == 3 * max(perplexities)
    sparse = perplexity.compute_sparse_affinities(
        build_graph(dataset, k, "exact", 1, 0), perplexities
    )
    for actual, n_neighbors in (
        (sparse, k),
        (perplexity.compute_dense_affinities(dataset, perplexities), 89),
    ):
        expected = reference.compute_affinities(X, perplexities, n_neighbors)
        np.testing.assert_allclose(
            to_csr_matrix(actual).toarray() / 90, expected, rtol=5e-3, atol=1e-9
        )


@pytest.mark.parametrize(
    ("device", "n_dims"),
    [*build_cases([(1,), (2,)], [(3,)]), full("cpu", 4), full("cpu", 5)],
    indirect=["device"],
)
def test_gradient_matches_finite_differences(device, n_dims):
    n_samples = 40
    P = reference.compute_affinities(reference.make_blobs(n_samples)[0], [5], 15)
    Y = np.random.default_rng(1).normal(0, 3, (n_samples, n_dims)).astype(np.float32).astype(float)
    columns = np.tile(np.arange(n_samples, dtype=np.int32), (n_samples, 1))
    links = to_device(rows_to_csr((P * n_samples).astype(np.float32), columns, n_samples), device)
    graph = SlicedGraph(links, to_device(columns[0], device))
    descent = Descent(graph, to_device(Y, device))
    total = build_exact_repulsion(descent.embedding, n_samples, n_dims)(
        descent.embedding, descent.forces
    )
    assert float(descent.compute_divergence(total)) == pytest.approx(
        reference.compute_divergence(P, Y), rel=2e-5
    )
    descent.take_step(total, 1, 0.5, 0.8, 5)
    gradients = to_host(graph.unpack_rows(descent.forces, n_dims))
    steps = 1e-5 * np.eye(Y.size).reshape(-1, *Y.shape)
    expected = [
        reference.compute_divergence(P, Y + h) - reference.compute_divergence(P, Y - h)
        for h in steps
    ]
    gradient = gradients.ravel() * get_gradient_scale(n_samples, n_dims)
    np.testing.assert_allclose(gradient, np.array(expected) / 2e-5, atol=1e-7)
    moved = to_host(graph.unpack_rows(descent.embedding, n_dims))
    gains = np.where(gradients > 0, 1.2, 0.81)
    np.testing.assert_allclose(moved, Y - 0.5 * gains * gradients, atol=2e-6)


@pytest.mark.parametrize("shape", [(1, 24), (8, 16), (150, 200)])
def test_convolution_matches_the_direct_one(device, shape):
    random, (rows, columns) = np.random.default_rng(0), shape
    values, kernels = random.random(shape, np.float32), random.random((2, *get_padded_shape(shape)))
    even = np.fft.rfft2(kernels[0]).real
    convolve = make_convolution(to_device(np.fft.rfft2(kernels), device), to_device(even, device))
    convolve.input[:rows, :columns, 0] = to_device(values, device)
    terms = to_device(np.empty(convolve.term_count, np.float32), device)
    convolve(terms)  # The padding must survive a call.
    fields, form = to_host(convolve(terms))[:rows, :columns], to_host(terms).sum(dtype=float)
    kernels = [*kernels, np.fft.irfft2(even, get_padded_shape(shape))]
    centered = [np.roll(kernel, (rows - 1, columns - 1), (0, 1)) for kernel in kernels]
    *expected, last = (scipy.signal.convolve(k, values, "valid")[:rows, :columns] for k in centered)
    np.testing.assert_allclose(fields, np.stack(expected, axis=2), rtol=1e-5)
    assert form == pytest.approx((last * values).sum(), rel=1e-5)


# Default openTSNE 1.0.4 errors on these embeddings, rounded down: forces, then normalization.
@pytest.mark.parametrize(
    ("method", "n_dims", "iteration", "limits"),
    [
        ("barnes_hut", 1, 300, (0.016, 0.008)),
        ("barnes_hut", 1, 750, (0.019, 0.009)),
        ("barnes_hut", 2, 300, (0.013, 0.006)),
        ("barnes_hut", 2, 750, (0.014, 0.006)),
        ("barnes_hut", 3, 300, (0.009, 0.003)),
        ("barnes_hut", 3, 750, (0.009, 0.003)),
        ("fft", 1, 300, (0.036, 0.0008)),
        ("fft", 1, 750, (0.040, 0.0014)),
        ("fft", 2, 300, (0.027, 0.003)),
        ("fft", 2, 750, (0.035, 0.008)),
    ],
)
def test_force_errors_on_real_embeddings(method, n_dims, iteration, limits):
    actual = compute_errors(embed_digits(n_dims)[iteration], method)
    assert (np.array(actual) < limits).all(), actual


@pytest.mark.parametrize(
    ("device", "method", "n_dims", "limit"),
    build_cases(
        [("exact", 2, 1e-5), ("barnes_hut", 2, 0.02), ("fft", 2, 0.03)],
        [("exact", 3, 1e-5), ("barnes_hut", 1, 0.02), ("barnes_hut", 3, 0.02), ("fft", 1, 0.03)],
    ),
    indirect=["device"],
)
def test_repulsions_on_each_device(device, method, n_dims, limit):
    Y = reference.make_blobs(1100, 3)[0][:, :n_dims] * 2
    Y[:200] = Y[0]
    error, total_error = compute_errors(Y.astype(np.float32), method, device)
    assert error < limit
    assert total_error < limit / 3


@pytest.mark.parametrize("n_samples", [2, 16, 17, 65, 1025])
def test_an_angle_of_zero_is_exact(n_samples):
    Y = np.random.default_rng(0).normal(size=(n_samples, 2)).astype(np.float32)
    assert max(compute_errors(Y, "barnes_hut", angle=0)) < 1e-5


def test_a_stale_order_costs_no_accuracy():
    Y = embed_digits(2)[750]
    before, embedding = pack_padded(Y[::-1] * 0.1, "cpu"), pack_padded(Y, "cpu")
    total = TreeRepulsion(before, len(Y), fetch_bounding_box(before, len(Y), 2)[0], 0.5)(
        embedding, before
    )
    assert total[0] == pytest.approx(reference.compute_repulsion(Y)[1], rel=2e-3)


def test_grid_grows_with_the_embedding_and_falls_back_to_the_tree():
    embedding, repulsions = (
        pack_padded(embed_digits(2)[750], "cpu"),
        RepulsionFactory("fft", 1797, 0.5),
    )
    boxes = [np.array([[0, 0], [span, span / 2]]) for span in (2, 50, 50.1, 200, 1e5)]
    small, middle, again, large, huge = (
        repulsions.get_repulsion(embedding, box, box) for box in boxes
    )
    assert small.mesh.step < middle.mesh.step == large.mesh.step
    assert again is middle
    assert 100 < middle.mesh.columns < large.mesh.columns < 450
    assert large.mesh.rows < 250
    assert isinstance(huge, TreeRepulsion)


def test_auto_selects_the_fastest_method():
    box = np.array([[0, 0], [150, 150]])
    mesh = select_mesh(box, box)
    selected = [select_method(n_samples, 2, mesh) for n_samples in (100, 5000, 10**6)]
    assert selected == ["exact", "barnes_hut", "fft"]
    assert [select_method(10**6, n_dims, None) for n_dims in (3, 4)] == ["barnes_hut", "exact"]


def run_grid_repulsion(Y, device):
    embedding = pack_padded(Y, device)
    box = fetch_bounding_box(embedding, len(Y), 2)[0] * 0.9
    grid = GridRepulsion(embedding, len(Y), select_mesh(box, box))
    grid.center_on(box)
    forces, total = compute_forces(embedding, len(Y), grid)
    return total, forces.tobytes()


def test_scatter_is_independent_of_thread_count():
    Y, actual = np.random.default_rng(0).normal(0, 20, (100_000, 2)), set()
    for threads in 1, 4, 7:
        with thread_pool.use_threads(threads):
            actual.add(run_grid_repulsion(Y, "cpu"))
    assert len(actual) == 1


def test_scatter_is_independent_of_gpu_thread_order(cuda):
    Y = np.random.default_rng(0).normal(size=(300, 2))
    with cuda.schedule(reverse=True, interleave=True):
        backwards = run_grid_repulsion(Y, "cuda")
    assert backwards == run_grid_repulsion(Y, "cuda")


@pytest.mark.parametrize(
    ("method", "n_dims"),
    [("exact", 2), ("barnes_hut", 2), ("fft", 2), full("barnes_hut", 3), full("fft", 1)],
)
def test_kernels_use_no_float64(cuda, monkeypatch, method, n_dims):
    from gpuclust_kernels.backends.cuda import loader

    if ptx_emulator.assembler.find_ptxas() is None:
        pytest.skip("needs ptxas")
    X, loaded = to_device(reference.make_blobs(70)[0].astype(np.float32), "cuda"), set()
    monkeypatch.setattr(
        loader, "load_kernel", lambda ptx, *rest: loaded.add(ptx) or cuda.load_kernel(ptx, *rest)
    )
    columns = to_device(np.tile(np.arange(10, dtype=np.int32), (70, 1)), "cuda")
    links = rows_to_csr(perplexity.compute_probabilities(abs(X), [3]), columns, 70)
    descent = Descent(SlicedGraph(links, cuda.xp.arange(70, dtype=np.int32)), X[:, :n_dims])
    box = fetch_bounding_box(descent.embedding, 70, n_dims)[0]
    total = descent.compute_repulsion(
        RepulsionFactory(method, 70, 0.5).get_repulsion(descent.embedding, box, box)
    )
    descent.take_step(total, 1, 1, 0.8, 5)
    descent.compute_divergence(total)
    assert len(loaded) >= 5
    assert [ptx_emulator.assemble_ptx(ptx).float64_instructions for ptx in loaded] == [0] * len(
        loaded
    )
