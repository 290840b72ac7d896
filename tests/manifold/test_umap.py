"""UMAP's graph against its definition, and its embeddings against what they must preserve."""

import pickle

import numpy as np
import pytest
import scipy.linalg
import scipy.sparse
from numpy.testing import assert_allclose, assert_array_equal
from scipy.spatial.distance import cdist, pdist
from scipy.stats import spearmanr
from sklearn.datasets import make_swiss_roll
from sklearn.manifold import trustworthiness
from sklearn.utils.estimator_checks import parametrize_with_checks

from gpuclust import PCA, UMAP
from gpuclust.manifold._umap.optimizer import fit_curve
from gpuclust.neighbors import knn_graph
from gpuclust_kernels.backends.cuda import loader
from tests.support import ptx_emulator
from tests.support.datasets import (
    BAD_DATA,
    CONTAINERS,
    compute_exact_knn,
    compute_purity,
    make_clusters,
    make_read_only,
)
from tests.support.umap_reference import (
    DIGIT_LABELS,
    DIGITS,
    GROUPS,
    LABELS,
    compute_reference_graph,
    make_umap,
)


@pytest.mark.small
@pytest.mark.parametrize(("k", "mix", "connectivity"), [(15, 1, 1), (40, 0.3, 2.5), (4, 0, 0.5)])
def test_graph_follows_the_definition(device, k, mix, connectivity):
    X = make_read_only(np.vstack([GROUPS[:150], GROUPS[:4]]))
    model = make_umap(
        n_neighbors=k, set_op_mix_ratio=mix, local_connectivity=connectivity, n_epochs=1
    )
    graph = model.fit(X).graph_
    assert graph.has_canonical_format
    assert graph.data.all()
    assert (graph != graph.T).nnz == 0
    assert_allclose(graph.toarray(), compute_reference_graph(X, k, mix, connectivity), atol=1e-4)


@pytest.mark.parametrize("weight", [0.5, 1])
def test_labels_weaken_edges_between_classes(device, weight):
    labels = np.random.default_rng(0).integers(-1, 3, 150)
    plain = make_umap(n_epochs=1).fit(GROUPS[:150]).graph_.toarray()
    factors = np.where(labels[:, None] == labels, 1, np.exp(-5) if weight < 1 else 0)
    weakened = plain * np.where(np.minimum.outer(labels, labels) < 0, np.exp(-1), factors)
    scaled = weakened / weakened.max(axis=1, keepdims=True)
    for y in labels, np.array(["a", "b", "c", -1], object)[labels]:
        graph = make_umap(n_epochs=1, target_weight=weight).fit(GROUPS[:150], y).graph_
        assert_allclose(graph.toarray(), scaled + scaled.T - scaled * scaled.T, atol=1e-6)


def test_labels_separate_overlapping_classes():
    labels = np.arange(300) // 150
    assert compute_purity(make_umap(n_epochs=None).fit_transform(GROUPS, labels), labels) > 0.95


@pytest.mark.parametrize("y", [[0, 1], [np.nan] * 300, [None, "a"] * 150])
def test_bad_labels(y):
    with pytest.raises(ValueError, match="y "):
        make_umap().fit(GROUPS, y)


def test_gpu_graph_does_not_depend_on_thread_order(cuda):
    forwards = make_umap(n_epochs=3, init="spectral").fit_transform(GROUPS)
    with cuda.schedule(reverse=True, interleave=True):
        assert_array_equal(make_umap(n_epochs=3, init="spectral").fit_transform(GROUPS), forwards)


def test_curve_has_the_published_values():
    assert_allclose(fit_curve(1, 0.1), [1.5769, 0.8951], atol=1e-4)
    assert_allclose(fit_curve(1, 0.01), [1.8956, 0.8006], atol=1e-4)
    a, b = fit_curve(50, 5)
    assert_allclose([a * 50 ** (2 * b), b], [1.5769, 0.8951], atol=1e-4)


def test_digits(device):
    X, numbers = DIGITS[:800], DIGIT_LABELS[:800]
    embedding = make_umap(n_epochs=200).fit_transform(X)
    assert embedding.dtype == np.float32
    assert compute_purity(embedding, numbers) > 0.96
    assert trustworthiness(X, embedding) > 0.98


def test_devices_agree_over_the_first_steps(cuda):
    cpu, gpu = (
        make_umap(n_epochs=2, learning_rate=0.01, device=d).fit(GROUPS) for d in ("cpu", "cuda")
    )
    assert (cpu.device_, gpu.device_) == ("cpu", "cuda:0")
    assert_allclose(gpu.graph_.toarray(), cpu.graph_.toarray(), atol=1e-5)
    assert np.median(abs(gpu.embedding_ - cpu.embedding_)) < 1e-4


def test_swiss_roll_unrolls_better_than_pca():
    X = make_read_only(make_swiss_roll(800, random_state=0)[0])
    near = compute_exact_knn(X, 10)[1]

    def compute_recall(embedding):
        return (compute_exact_knn(embedding, 10)[1][:, :, None] == near[:, None]).any(axis=2).mean()

    assert (
        compute_recall(UMAP(random_state=0).fit_transform(X))
        > compute_recall(PCA(2).fit_transform(X)) + 0.2
    )


def test_min_dist_and_repulsion_increase_spacing():
    def compute_spacing(**parameters):
        return compute_exact_knn(make_umap(n_epochs=200, **parameters).fit_transform(GROUPS), 1)[
            0
        ].mean()

    assert (
        1.1 * compute_spacing(min_dist=0) < compute_spacing() < compute_spacing(min_dist=0.8) / 1.5
    )
    assert (
        1.5 * compute_spacing(repulsion_strength=0.1)
        < compute_spacing()
        < compute_spacing(negative_sample_rate=20)
    )


@pytest.mark.parametrize(
    "options",
    [
        {"compatibility_layout": True},
        {"optimizer": "compatibility"},
        {"compatibility_layout": False, "optimizer": "compatibility"},
    ],
)
def test_compatibility_layout_halves_the_repulsion_of_the_fit(options):
    model, default = make_umap(**options).fit(GROUPS[:240]), make_umap().fit(GROUPS[:240])
    expected = make_umap(repulsion_strength=0.5).fit_transform(GROUPS[:240])
    assert_array_equal(model.embedding_, expected)
    default.embedding_ = model.embedding_
    assert_array_equal(model.transform(GROUPS[240:]), default.transform(GROUPS[240:]))


def test_compatibility_layout_rejects_adam():
    with pytest.raises(ValueError, match="requires compatibility_layout=False"):
        make_umap(compatibility_layout=True, optimizer="adam").fit(GROUPS)


@pytest.mark.parametrize("n_components", [1, 5])
def test_any_number_of_components(device, n_components):
    # In one dimension, about three seeds in ten leave a few points in another group.
    seeds = range(5 if n_components == 1 else 1)
    models = [make_umap(n_components=n_components, random_state=seed).fit(GROUPS) for seed in seeds]
    model = models[0]
    assert model.embedding_.shape == (300, n_components)
    mean_purity = np.mean([compute_purity(fitted.embedding_, LABELS) for fitted in models])
    assert mean_purity > (0.98 if n_components == 1 else 0.99)
    assert (model.embedding_[LABELS == 0].std(axis=0) > 0.1).all()


@pytest.mark.parametrize("init", ["auto", "spectral", "pca", "random"])
def test_initializations_on_a_disconnected_graph(device, init):
    embedding = make_umap(init=init, n_epochs=150).fit_transform(GROUPS)
    assert compute_purity(embedding, LABELS) > 0.99
    assert all(embedding[label == LABELS].std(axis=0).min() > 0.3 for label in range(3))


@pytest.mark.parametrize("init", ["auto", "spectral"])
def test_components_keep_their_arrangement(init):
    centers = np.random.default_rng(1).uniform(0, 400, (12, 2)) @ np.eye(2, 8)
    labels = np.arange(720) % 12
    X = centers[labels] + np.random.default_rng(0).normal(size=(720, 8))
    embedding = make_umap(init=init, n_epochs=200).fit_transform(make_read_only(X))
    actual = [embedding[labels == label].mean(axis=0) for label in range(12)]
    assert spearmanr(pdist(actual), pdist(centers)).statistic > 0.8


def test_spectral_init_spans_the_laplacian_eigenvectors(device):
    X = make_read_only(make_swiss_roll(600, random_state=0)[0])
    model = make_umap(init="spectral", n_neighbors=8, n_epochs=0).fit(X)
    weights = model.graph_.toarray().astype("f8")
    vectors = scipy.linalg.eigh(weights, np.diag(weights.sum(axis=1)))[1][:, -3:-1]
    angles = scipy.linalg.subspace_angles(vectors - vectors.mean(axis=0), model.embedding_)
    assert angles.max() < 0.15


def test_init_array_and_epoch_list(device):
    init = make_read_only(GROUPS[:, :2])
    model = make_umap(init=init, n_epochs=[20, 0, 5]).fit(GROUPS)
    assert_array_equal(model.embedding_list_[0], init)
    assert_array_equal(
        model.embedding_list_[2], make_umap(init=init, n_epochs=20).fit_transform(GROUPS)
    )
    assert not np.array_equal(*model.embedding_list_[1:])


def test_precomputed_neighbors_and_distances(device):
    expected = make_umap(n_epochs=1).fit(GROUPS).graph_.toarray()
    with_self = compute_exact_knn(GROUPS, 20, queries=GROUPS)
    for distances, indices in with_self, compute_exact_knn(GROUPS, 14):
        knn = indices[:, ::-1], distances[:, ::-1].astype("f4")
        graph = make_umap(precomputed_knn=knn, n_epochs=1).fit(GROUPS).graph_
        assert_allclose(graph.toarray(), expected, atol=1e-5)
    matrix = cdist(GROUPS, GROUPS).astype("f4")
    model = make_umap(metric="precomputed").fit(matrix)
    assert_allclose(model.graph_.toarray(), expected, atol=1e-5)
    assert compute_purity(model.embedding_, LABELS) > 0.99
    assert_array_equal(model.transform(matrix[:7]), model.embedding_[:7])


def test_sparse_rows(device):
    X = scipy.sparse.csr_matrix(np.tile(DIGITS[:300], 3))
    model = make_umap(metric="cosine").fit(X)
    assert compute_purity(model.embedding_, DIGIT_LABELS[:300]) > 0.9
    assert_array_equal(pickle.loads(pickle.dumps(model)).transform(X[:5]), model.embedding_[:5])


def test_seeded_result_is_independent_of_thread_count():
    X = make_read_only(make_clusters(9000, 40, 7)[0])
    embeddings = [make_umap(n_epochs=8, n_jobs=threads).fit_transform(X) for threads in (1, 2, 5)]
    assert_array_equal(embeddings[0], embeddings[1])
    assert_array_equal(embeddings[0], embeddings[2])
    assert not np.array_equal(embeddings[0], make_umap(n_epochs=8, random_state=1).fit_transform(X))


@pytest.mark.parametrize("container", CONTAINERS.values(), ids=CONTAINERS)
def test_containers(container):
    X = DIGITS[:100].astype("f8")
    assert_array_equal(make_umap().fit_transform(container(X)), make_umap().fit_transform(X))


def test_transform_embeds_rows_near_their_class(device):
    model = make_umap(n_epochs=150).fit(DIGITS[:700])
    near = compute_exact_knn(model.embedding_, 1, queries=model.transform(DIGITS[700:900]))[1][:, 0]
    in_input = compute_exact_knn(DIGITS[:700], 1, queries=DIGITS[700:900])[1][:, 0]
    accuracy, best = (
        (DIGIT_LABELS[actual] == DIGIT_LABELS[700:900]).mean() for actual in (near, in_input)
    )
    assert accuracy > best - 0.05


def test_transform_does_not_depend_on_the_batch(device):
    model, new = make_umap().fit(GROUPS[:240]), GROUPS[240:]
    together = model.transform(new)
    assert_array_equal(model.transform(new[::-1])[::-1], together)
    assert_array_equal(np.vstack([model.transform(row[None]) for row in new[::6]]), together[::6])
    assert_array_equal(model.transform(GROUPS[200:260])[:40], model.embedding_[200:])


def test_fit_transform_returns_a_copy():
    model = make_umap()
    model.fit_transform(GROUPS)[:] = 0
    assert model.transform(GROUPS[:3]).all()


def test_graph_mode():
    model = make_umap(transform_mode="graph")
    assert (model.fit_transform(GROUPS[:200]) != make_umap().fit(GROUPS[:200]).graph_).nnz == 0
    assert_allclose(model.transform(GROUPS[200:]).sum(axis=1), np.log2(15), rtol=1e-3)


@pytest.mark.parametrize(("scale", "offset"), [(1, 1.7e9), (1e-60, 0), (1e60, 0)])
def test_clusters_are_invariant_to_offset_and_scale(device, scale, offset):
    assert (
        compute_purity(make_umap().fit_transform(make_clusters()[0] * scale + offset), LABELS)
        > 0.99
    )


def test_nearly_equal_distances_keep_the_groups():
    X, labels = make_clusters(240, 10, 8)
    assert (
        compute_purity(
            make_umap(n_epochs=200).fit_transform(np.hstack([X, 300 * np.eye(240)])), labels
        )
        > 0.99
    )


def test_hubs_do_not_become_outliers(device):
    X = np.random.default_rng(0).normal(size=(2000 if device == "cpu" else 600, 100))
    X[:5] *= 0.05
    embedding = make_umap(n_epochs=None if device == "cpu" else 100).fit_transform(
        make_read_only(X)
    )
    radii = np.linalg.norm(embedding - np.median(embedding, axis=0), axis=1)
    assert radii.max() < 3 * np.percentile(radii, 95)


@pytest.mark.parametrize("init", ["auto", "spectral"])
def test_tiny_inputs(device, init):
    for n in range(1, 9):
        model = make_umap(n_components=5, init=init, n_epochs=10).fit(GROUPS[:n])
        assert model.embedding_.shape == (n, 5)
        assert np.isfinite(model.embedding_).all()


@pytest.mark.parametrize("init", ["auto", "spectral"])
def test_duplicates_and_zero_rows(device, init):
    assert np.isfinite(make_umap(init=init).fit_transform(np.full((40, 4), 3, "f4"))).all()
    repeated = make_umap(init=init).fit_transform(np.repeat(GROUPS[:4], 50, axis=0))
    assert compute_purity(repeated, np.repeat(np.arange(4), 50)) > 0.99
    X = np.vstack([GROUPS, np.zeros((5, 10), "f4")])
    embedding = make_umap(metric="cosine", init=init).fit_transform(X)
    assert np.isfinite(embedding).all()
    assert compute_purity(embedding[:300], LABELS) > 0.99


def test_verbose_shows_progress(capsys):
    make_umap(verbose=True, tqdm_kwds={"desc": "Laying out"}).fit(GROUPS)
    assert "Laying out: 100%" in capsys.readouterr().err


@pytest.mark.parametrize(("X", "message"), BAD_DATA.values(), ids=BAD_DATA)
def test_failed_fit_leaves_the_model_unchanged(X, message):
    model = make_umap(n_epochs=1).fit(GROUPS[:30])
    with pytest.raises(ValueError, match=message):
        model.fit(X)
    assert_array_equal(model.transform(GROUPS[:30]), model.embedding_)


@pytest.mark.parametrize(
    ("name", "value"),
    [
        ("n_neighbors", 1),
        ("n_components", 0),
        ("n_epochs", -1),
        ("n_epochs", []),
        ("min_dist", 2),
        ("spread", 0),
        ("learning_rate", np.nan),
        ("set_op_mix_ratio", 2),
        ("a", 1.0),
        ("init", "best"),
        ("compatibility_layout", "yes"),
        ("init", np.zeros((3, 2))),
        ("precomputed_knn", (np.zeros((300, 20), int), np.ones((300, 20)))),
        ("precomputed_knn", (np.full((300, 1), -1), np.ones((300, 1)))),
        ("precomputed_knn", compute_exact_knn(GROUPS, 5)[::-1]),
    ],
)
def test_bad_parameters(name, value):
    with pytest.raises(ValueError, match=name):
        make_umap(**{name: value}).fit(GROUPS)


@pytest.mark.parametrize("option", [{"target_metric": "count"}, {"output_metric": "haversine"}])
def test_unimplemented_options_raise(option):
    with pytest.raises(NotImplementedError, match=next(iter(option))):
        make_umap(**option).fit(GROUPS, LABELS)


@parametrize_with_checks([UMAP(n_epochs=10)])
def test_estimator_checks(estimator, check):
    check(estimator)


def test_graph_is_downloaded_on_first_use(counters):
    X = np.random.default_rng(0).normal(size=(100, 4)).astype(np.float32)
    model, expected = UMAP(n_epochs=2), UMAP(n_epochs=2, device="cpu").fit(X).graph_.toarray()
    assert not hasattr(model, "graph_")
    assert model.fit(X[:50]).graph_.shape == (50, 50)
    counters.reset()
    model.fit(X)
    assert counters.downloads.largest <= model.embedding_.nbytes
    for fitted in pickle.loads(pickle.dumps(model)), model:
        np.testing.assert_allclose(fitted.graph_.toarray(), expected, atol=1e-4)
    assert model.graph_ is model.graph_


def test_epochs_allocate_nothing(counters):
    X, allocation_counts = np.random.default_rng(0).normal(size=(100, 4)).astype(np.float32), []
    for n_epochs in 2, 6:
        counters.reset()
        UMAP(n_epochs=n_epochs, random_state=0).fit(X)
        allocation_counts.append(counters.allocations)
    assert allocation_counts[0] == allocation_counts[1]


def test_kernels_after_the_neighbor_graph_use_no_float64(cuda, monkeypatch):
    if ptx_emulator.assembler.find_ptxas() is None:
        pytest.skip("needs ptxas")
    X, loaded = np.random.default_rng(0).normal(size=(100, 4)).astype(np.float32), set()
    distances, indices = knn_graph(X, 14, device="cpu")
    monkeypatch.setattr(
        loader, "load_kernel", lambda ptx, *rest: loaded.add(ptx) or cuda.load_kernel(ptx, *rest)
    )
    UMAP(n_epochs=2, precomputed_knn=(indices, distances)).fit(X)
    assert len(loaded) >= 8
    assert [
        ptx[:600] for ptx in loaded if ptx_emulator.assemble_ptx(ptx).float64_instructions
    ] == []
