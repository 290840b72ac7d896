"""The t-SNE estimator."""

import functools
import pickle
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import scipy.sparse
from scipy.spatial.distance import cdist
from sklearn import manifold
from sklearn.datasets import load_digits, make_swiss_roll
from sklearn.neighbors import KNeighborsClassifier, kneighbors_graph
from sklearn.utils.estimator_checks import parametrize_with_checks

from gpuclust.manifold import TSNE
from gpuclust.manifold._tsne import repulsion
from gpuclust.manifold._tsne.fft_interpolation import Mesh
from gpuclust.manifold._tsne.repulsion import RepulsionFactory
from tests.support import tsne_reference as reference
from tests.support.tsne_reference import compute_purity, make_blobs

METHODS = ["exact", "barnes_hut", "fft"]
B, LABELS = make_blobs()
B.flags.writeable = False
full = functools.partial(pytest.param, marks=pytest.mark.full)
make_tsne = functools.partial(TSNE, max_iter=150, early_exaggeration_iter=50, random_state=0)


@functools.cache
def fit_digits():
    return TSNE(max_iter=500, random_state=0, device="cpu").fit(load_digits().data[:1500])


@functools.cache
def get_affinities(k):
    return reference.compute_affinities(B, [30], k)


@pytest.mark.parametrize(
    ("method", "n_dims"),
    [*((m, w) for m in METHODS for w in (1, 2)), ("barnes_hut", 3), ("exact", 3), full("auto", 5)],
)
def test_embedding_preserves_clusters_and_reports_kl_divergence(method, n_dims):
    model = make_tsne(n_dims, method=method).fit(B)
    assert (model.embedding_.shape, model.embedding_.dtype) == ((300, n_dims), np.float32)
    assert compute_purity(model.embedding_, LABELS) > 0.95
    expected = reference.compute_divergence(
        get_affinities(299 if method == "exact" else 90), model.embedding_
    )
    assert model.kl_divergence_ == pytest.approx(expected, rel=3e-4)
    assert (model.n_iter_, model.learning_rate_) == (150, 50)


def test_approximate_kl_divergence_matches_exact(monkeypatch):
    model = fit_digits()
    monkeypatch.setattr(repulsion, "_MAX_EXACT_POINTS", 0)
    again = TSNE(init=model.embedding_, max_iter=0).fit(load_digits().data[:1500])
    np.testing.assert_array_equal(again.embedding_, model.embedding_)
    assert again.kl_divergence_ != model.kl_divergence_
    assert again.kl_divergence_ == pytest.approx(model.kl_divergence_, rel=1e-4)


def test_kl_divergence_is_as_low_as_scikit_learns():
    X = load_digits().data[:300]
    baseline = manifold.TSNE(max_iter=500, random_state=0).fit(X)
    P = reference.compute_affinities(X, [30], 90)
    for method in METHODS:
        model = TSNE(max_iter=500, random_state=0, method=method).fit(X)
        actual, expected = (
            reference.compute_divergence(P, fit.embedding_) for fit in (model, baseline)
        )
        assert actual < 1.03 * expected


def test_a_swiss_roll_is_unrolled():
    X = make_swiss_roll(800, random_state=0)[0]
    near, embedded = (kneighbors_graph(points, 10) for points in (X, make_tsne().fit_transform(X)))
    assert near.multiply(embedded).sum() / near.sum() > 0.7


@pytest.mark.parametrize("method", METHODS)
def test_seeded_result_is_independent_of_thread_count(method):
    X = load_digits().data[: 700 if method == "exact" else None]
    fits = [make_tsne(method=method, max_iter=100, n_jobs=jobs).fit(X) for jobs in (1, 2, 5)]
    assert len({(fit.embedding_.tobytes(), fit.kl_divergence_) for fit in fits}) == 1


@pytest.mark.full
def test_fit_on_approximate_neighbors_is_reproducible():
    X, labels = make_blobs(9000, 20, 12)
    first, second = (make_tsne(max_iter=100, n_jobs=jobs).fit_transform(X) for jobs in (1, 3))
    np.testing.assert_array_equal(first, second)
    assert compute_purity(first, labels) > 0.99


def test_fits_in_two_threads_agree():
    with ThreadPoolExecutor(2) as threads:
        first, second = threads.map(lambda _: make_tsne(method="fft").fit_transform(B), range(2))
    np.testing.assert_array_equal(first, second)


@pytest.mark.parametrize("init", ["pca", "spectral", "random"])
def test_initializations(init):
    start = make_tsne(init=init, max_iter=0).fit_transform(B)
    assert start[:, 0].std() == pytest.approx(1e-4, rel=1e-3)
    assert (compute_purity(start, LABELS) > 0.95) == (init != "random")
    assert compute_purity(make_tsne(init=init).fit_transform(B), LABELS) > 0.99


@pytest.mark.parametrize(
    "change",
    [
        {"perplexity": [30, 60]},
        {"early_exaggeration": 4},
        {"early_exaggeration_iter": 20},
        {"exaggeration": 2},
        {"learning_rate": 20},
        {"initial_momentum": 0.8},
        {"final_momentum": 0.5},
        {"angle": 0.2},
        {"random_state": 1},
        {"metric": "cosine"},
        full({"metric": "minkowski", "metric_params": {"p": 3}}),
    ],
)
def test_parameters_change_the_embedding(change):
    plain, changed = (make_tsne(method="barnes_hut", **c).fit_transform(B) for c in ({}, change))
    assert np.abs(plain - changed).max() > 1e-2
    assert compute_purity(changed, LABELS) > 0.99


def test_the_automatic_learning_rate_is_scikit_learns():
    assert make_tsne(max_iter=0, early_exaggeration=1.25).fit(B).learning_rate_ == 60


def test_early_stopping():
    assert make_tsne(max_iter=1000, min_grad_norm=1).fit(B).n_iter_ == 100
    stalled = make_tsne(
        max_iter=1000, learning_rate=1e-20, min_grad_norm=0, n_iter_without_progress=120
    )
    assert stalled.fit(B).n_iter_ == 250
    assert make_tsne(max_iter=300, n_iter_without_progress=-1).fit(B).n_iter_ > 100


def test_callback_receives_progress_and_can_stop_the_fit():
    seen = []

    def record_call(iteration, divergence, Y):
        seen.append((iteration, divergence, Y))
        return iteration == 105

    model = make_tsne(callback=record_call, callback_every=35).fit(B)
    assert ([call[0] for call in seen], model.n_iter_) == ([35, 70, 105], 105)
    for _, divergence, Y in seen:
        assert divergence == pytest.approx(
            reference.compute_divergence(get_affinities(90), Y), rel=1e-3
        )
    np.testing.assert_array_equal(model.embedding_, make_tsne(max_iter=105).fit_transform(B))


def test_verbose_shows_progress(capsys):
    make_tsne(verbose=True).fit(B)
    assert "150/150" in capsys.readouterr().err


def to_int64_csr(matrix):
    matrix = scipy.sparse.csr_array(matrix)
    matrix.indices, matrix.indptr = matrix.indices.astype(np.int64), matrix.indptr.astype(np.int64)
    return matrix


@pytest.mark.parametrize(
    ("make", "options"),
    [
        (to_int64_csr, {}),
        (to_int64_csr, {"method": "exact"}),
        (lambda X: cdist(X, X), {"metric": "precomputed"}),
        (lambda X: cdist(X, X), {"metric": "precomputed", "method": "exact"}),
        (lambda X: kneighbors_graph(X, 90, mode="distance"), {"metric": "precomputed"}),
        (
            lambda X: kneighbors_graph(X, 95, mode="distance", include_self=True),
            {"metric": "precomputed"},
        ),
    ],
)
def test_sparse_and_precomputed_input_give_the_same_affinities(make, options):
    X = make(B)
    model = make_tsne(init="spectral", **options).fit(X)
    assert abs(X - make(B)).max() == 0
    P = get_affinities(299 if "method" in options else 90)
    assert model.kl_divergence_ == pytest.approx(
        reference.compute_divergence(P, model.embedding_), rel=3e-4
    )


@pytest.mark.full
@pytest.mark.parametrize("method", ["exact", "auto"])
def test_a_metric_may_be_a_function(method):
    model = make_tsne(metric=lambda a, b: abs(a - b).sum(), method=method, perplexity=5).fit(B[:40])
    P = reference.compute_affinities(B[:40], [5], 39 if method == "exact" else 15, "cityblock")
    assert model.kl_divergence_ == pytest.approx(
        reference.compute_divergence(P, model.embedding_), rel=1e-3
    )


@pytest.mark.parametrize(
    "form",
    [
        np.asfortranarray,
        lambda X: np.repeat(X, 2, axis=1)[:, ::2],
        lambda X: X.astype(int).tolist(),
        lambda X: pytest.importorskip("pandas").DataFrame(X),
    ],
)
def test_layouts_of_input_do_not_matter(form):
    X = np.round(B * 4)
    np.testing.assert_array_equal(make_tsne().fit_transform(form(X)), make_tsne().fit_transform(X))


@pytest.mark.parametrize(
    "X",
    [B + 1.7e9, (B + 1e5).astype("f4"), B * 1e-100, B * 1e100, np.vstack([B, B[:1] * 1e4])],
    ids=["epoch", "offset", "tiny", "huge", "outlier"],
)
def test_clusters_are_invariant_to_offset_and_scale(X):
    assert compute_purity(make_tsne().fit_transform(X)[:300], LABELS) > 0.99


@pytest.mark.parametrize("method", METHODS)
def test_nearly_equal_distances(method):
    X, labels = make_blobs(240, 10, 8)
    Y = make_tsne(method=method).fit_transform(np.hstack([X, 300 * np.eye(240)]))
    assert compute_purity(Y, labels) > 0.99


@pytest.mark.parametrize("method", METHODS)
def test_duplicates(method):
    for init in "pca", np.zeros((40, 2)):
        model = make_tsne(method=method, init=init).fit(np.full((40, 4), 3.0))
        assert np.isfinite([*model.embedding_.ravel(), model.kl_divergence_]).all()
    Y = make_tsne(method=method).fit_transform(np.tile(B[:4], (50, 1)))
    assert compute_purity(Y, np.arange(200) % 4) > 0.99


@pytest.mark.parametrize("method", METHODS)
@pytest.mark.parametrize("n_samples", [2, 3, 8])
def test_tiny_data(method, n_samples):
    model = make_tsne(method=method, perplexity=1.5, max_iter=60).fit(B[:n_samples, :1])
    assert np.isfinite([*model.embedding_.ravel(), model.kl_divergence_]).all()
    assert np.isfinite(model.transform(B[10:12, :1])).all()


def test_hubs_and_zero_rows_do_not_become_outliers():
    X = np.random.default_rng(0).normal(size=(2000, 100))
    X[:5] *= 0.05
    Y = make_tsne().fit_transform(X)
    radii = np.linalg.norm(Y - np.median(Y, axis=0), axis=1)
    assert radii.max() < 3 * np.percentile(radii, 95)
    Y = make_tsne(metric="cosine").fit_transform(np.vstack([B, np.zeros((3, 10))]))
    assert np.isfinite(Y).all()
    assert compute_purity(Y[:300], LABELS) > 0.99


def test_embedding_recovers_from_exaggeration_collapse():
    X = np.random.default_rng(0).normal(size=(300, 30))
    model = make_tsne(learning_rate=5, early_exaggeration_iter=500, max_iter=700).fit(X)
    assert len(np.unique(model.embedding_, axis=0)) == 300
    assert np.ptp(model.embedding_, axis=0).min() > 5


def test_transform_embeds_rows_near_their_class():
    (X, y), model = load_digits(return_X_y=True), fit_digits()
    fixed = model.embedding_.copy()
    embedding = model.transform(X[1500:])
    assert KNeighborsClassifier().fit(fixed, y[:1500]).score(embedding, y[1500:]) > 0.93
    assert cdist(embedding, fixed).min(axis=1).min() > 0
    np.testing.assert_array_equal(model.transform(X[:1500:7]), fixed[::7])
    np.testing.assert_array_equal(pickle.loads(pickle.dumps(model)).transform(X[1500:]), embedding)
    np.testing.assert_array_equal(model.embedding_, fixed)


@pytest.mark.parametrize(("method", "n_dims"), [("exact", 2), ("auto", 2), full("auto", 3)])
def test_transform_finds_a_minimum_that_depends_on_the_row_alone(method, n_dims):
    model, new = make_tsne(n_dims, method=method).fit(B), make_blobs(60, seed=1)[0]
    embedding = model.transform(new)
    np.testing.assert_array_equal(model.transform(new[::-1])[::-1], embedding)
    np.testing.assert_array_equal([model.transform(row[None])[0] for row in new[:9]], embedding[:9])
    steps, dof = np.vstack([np.zeros(n_dims), np.eye(n_dims), -np.eye(n_dims)]), n_dims - 1
    for distances, point in zip(cdist(new, B), embedding, strict=True):
        near = np.argsort(distances)[:15]
        squares = cdist(point + 0.1 * steps, model.embedding_, "sqeuclidean")
        q = (1 + squares / dof) ** (-(dof + 1) / 2)
        q /= q.sum(axis=1, keepdims=True)
        losses = -np.log(q[:, near]) @ reference.compute_conditional(distances[near], 5)
        assert losses[0] < losses.min() + 2e-3


def test_transform_takes_precomputed_distances():
    new, labels = make_blobs(30, seed=1)
    model = make_tsne(metric="precomputed", init="random").fit(cdist(B, B))
    nearest = cdist(model.transform(cdist(new, B)), model.embedding_).argmin(axis=1)
    np.testing.assert_array_equal(LABELS[nearest], labels)


GRAPH = {"metric": "precomputed", "init": "random"}


@pytest.mark.parametrize(
    ("options", "X", "message"),
    [
        ({"perplexity": 300}, B, "must be less than n_samples"),
        ({"perplexity": [5, 0]}, B, "perplexity"),
        ({"perplexity": []}, B, "perplexity"),
        ({"perplexity": [5, [6]]}, B, "perplexity"),
        ({"method": "fft", "n_components": 3}, B, "n_components"),
        ({"method": "barnes_hut", "n_components": 4}, B, "n_components"),
        ({"method": "fast"}, B, "method"),
        ({"angle": 2}, B, "angle"),
        ({"learning_rate": "fast"}, B, "learning_rate"),
        ({"exaggeration": 0}, B, "exaggeration"),
        ({"max_iter": 1.5}, B, "max_iter"),
        ({"callback": 3}, B, "callback"),
        ({"init": None}, B, "init"),
        ({"init": B[:5, :2]}, B, "init has shape"),
        ({"init": B[:, :2] * 1e30}, B, "init has values"),
        ({}, B * np.nan, "NaN"),
        ({"perplexity": 0.5}, B[:1], "1 sample"),
        ({"metric": "precomputed"}, cdist(B, B), "pca"),
        (GRAPH, abs(B), "square"),
        (GRAPH, -cdist(B, B), "Negative"),
        (GRAPH, kneighbors_graph(B, 10), "90 neighbors .* stores 10"),
        (GRAPH | {"method": "exact"}, kneighbors_graph(B, 90), "sparse"),
    ],
)
def test_invalid_input_raises(options, X, message):
    with pytest.raises((ValueError, TypeError), match=message):
        TSNE(**options).fit(X)


def test_oversized_dense_affinities_raise_memory_error():
    with pytest.raises(MemoryError, match="method='auto'"):
        TSNE(method="exact").fit(np.zeros((2_000_000, 1), np.float32))


@parametrize_with_checks([TSNE(perplexity=2, max_iter=20, early_exaggeration_iter=10)])
def test_estimator_checks(estimator, check):
    check(estimator)


@pytest.mark.parametrize("method", METHODS)
def test_gpu_steps_match_the_cpus(cuda, method):
    X = B[:100].astype(np.float32)
    options = {"method": method, "perplexity": 10, "max_iter": 6, "early_exaggeration_iter": 3}
    options |= {"init": X[:, :2], "learning_rate": 2, "angle": 0.1}
    model, expected = (
        make_tsne(**options).fit(cuda.xp.asarray(X)),
        make_tsne(**options, device="cpu").fit(X),
    )
    assert isinstance(model.embedding_, cuda.xp.ndarray)
    np.testing.assert_allclose(model.embedding_.get(), expected.embedding_, atol=5e-3)
    assert model.kl_divergence_ == pytest.approx(expected.kl_divergence_, rel=1e-3)


@pytest.mark.small
def test_a_gpu_fits_and_transforms(cuda):
    X = B[:70].astype(np.float32)
    model = make_tsne(perplexity=10, max_iter=40, early_exaggeration_iter=0, learning_rate=10)
    assert compute_purity(model.fit_transform(X[:60]), LABELS[:60]) > 0.95
    embedding = model.transform(X[60:])
    copy = pickle.loads(pickle.dumps(model))
    copy.device_ = "cpu"
    np.testing.assert_allclose(embedding, copy.transform(X[60:]), atol=1e-2)


@pytest.mark.parametrize("method", METHODS)
def test_gpu_iterations_stay_within_operation_budget(counters, monkeypatch, method):
    # Resizing the grid is set-up; `test_a_gpu_grid_is_seldom_resized` bounds how often it happens.
    monkeypatch.setattr(repulsion, "select_mesh", lambda *_: Mesh(0.5, 64, 64))
    used = []
    for iterations in 10, 70:
        counters.reset()
        model = make_tsne(
            perplexity=5, method=method, max_iter=iterations, early_exaggeration_iter=0
        )
        model.set_params(learning_rate=2).fit(B[:40].astype(np.float32))
        used.append([counters.synchronizations, counters.launches, counters.operations])
    synchronizations, launches, operations = np.diff(used, axis=0)[0] / 60
    assert synchronizations <= 0.1
    assert launches <= 5
    assert operations <= 6
    assert counters.unordered_sums == 0
    assert counters.downloads.largest <= 40 * 2 * 4


@pytest.mark.parametrize("method", METHODS)
def test_gpu_steps_between_bounding_box_downloads_allocate_nothing(counters, method):
    allocation_counts = []
    for iteration_count in 2, 9:
        counters.reset()
        model = make_tsne(perplexity=5, method=method, max_iter=iteration_count)
        model.set_params(early_exaggeration_iter=0).fit(B[:40].astype(np.float32))
        allocation_counts.append(counters.allocations)
    assert allocation_counts[0] == allocation_counts[1]


def test_a_gpu_grid_is_seldom_resized(cuda, counters):
    embedding, repulsions = cuda.xp.zeros((1, 32, 2), np.float32), RepulsionFactory("fft", 32, 0.5)
    for span in np.geomspace(1, 200, 100):
        box = np.array([[0, 0], [span, 0.8 * span]])
        repulsions.get_repulsion(embedding, box, box)
    # The CPU's finer size steps give 75 grids for these boxes.
    assert counters.fft_plans <= 20


def test_small_input_converges_after_an_excessive_early_rate():
    X = np.random.default_rng(0).normal(size=(99, 3)) + 10 * np.eye(3)[np.arange(99) % 3]
    early, late = (
        TSNE(perplexity=10, max_iter=n_samples, random_state=0).fit(X).kl_divergence_
        for n_samples in (300, 1000)
    )
    assert early < 1.6 * late


@pytest.mark.parametrize("method", ["auto", "exact"])
def test_negative_distances_from_a_callable_raise(method):
    with pytest.raises(ValueError, match="at least 0"):
        TSNE(metric=lambda a, b: -1, method=method, perplexity=1).fit(np.eye(3))
