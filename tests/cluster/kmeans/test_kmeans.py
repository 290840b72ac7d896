"""KMeans against a reference implementation of Lloyd's algorithm and against scikit-learn."""

import pickle
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pandas as pd
import pytest
import scipy.sparse
from numpy.testing import assert_allclose, assert_array_equal
from scipy.spatial.distance import cdist
from sklearn import cluster
from sklearn.datasets import load_digits, make_moons
from sklearn.exceptions import ConvergenceWarning
from sklearn.metrics import adjusted_rand_score
from sklearn.utils.estimator_checks import parametrize_with_checks

from gpuclust._arrays import Tuning
from gpuclust._solvers.kmeans import dense_dataset, greedy_selection, hamerly
from gpuclust.cluster import KMeans, MiniBatchKMeans
from gpuclust_kernels.backends.cpu.simd_features import PANEL
from gpuclust_kernels.cluster.kmeans import assignment
from gpuclust_kernels.distances.prefilter import DIFFERENCES, INT8_PRODUCTS, PRODUCTS
from gpuclust_kernels.distances.prefilter_float16 import FLOAT16_PRODUCTS
from tests.support.kmeans_data import (
    RANDOM_INIT_FAILURES,
    make_gaussian_clusters,
    make_low_rank_rows,
)

FULL_CUDA = pytest.param("cuda", marks=[pytest.mark.cuda, pytest.mark.full])
cuda_when_full = pytest.mark.parametrize("device", ["cpu", FULL_CUDA], indirect=True)
DIGITS = load_digits().data


def use_path(monkeypatch, name):
    limit = Tuning(cpu=np.inf if name == "hamerly" else 0, gpu=0)
    monkeypatch.setattr(hamerly, "_MAX_CENTERS", limit)
    monkeypatch.setattr(hamerly, "_MAX_CENTER_BYTES", limit)
    monkeypatch.setattr(greedy_selection, "_MAX_ON_DEMAND_VALUES", limit)


@pytest.fixture
def tiled(monkeypatch):
    use_path(monkeypatch, "tiled")


@pytest.fixture(params=["hamerly", "tiled"])
def path(request, monkeypatch):
    use_path(monkeypatch, request.param)


def find_nearest(X, centers):
    return cdist(X, centers, "sqeuclidean").argmin(axis=1)


def run_reference_lloyd(X, centers, n_iter):
    for _ in range(n_iter):
        labels = find_nearest(X, centers)
        means = [X[labels == index].mean(axis=0, dtype="f8") for index in range(len(centers))]
        centers = np.array(means, X.dtype)
    return centers, find_nearest(X, centers)


def assert_is_lloyd(X, k, n_iter, data=None):
    model = KMeans(k, init=X[:k], max_iter=n_iter, tol=0).fit(X if data is None else data)
    centers, labels = run_reference_lloyd(X, X[:k], n_iter)
    assert_array_equal(model.labels_, labels)
    assert_allclose(model.cluster_centers_, centers, rtol=1e-6, atol=1e-12)
    assert model.inertia_ == pytest.approx(((X.astype("f8") - centers[labels]) ** 2).sum(), 1e-6)


def test_worked_example():
    model = KMeans(2, random_state=0).fit([[50, 8, 5], [3, 1, 0], [45, 7, 4], [5, 2, 0]])
    assert adjusted_rand_score(model.labels_, [0, 1, 0, 1]) == 1
    assert model.inertia_ == 16


def test_moons_are_split_linearly():
    X, y = make_moons(300, noise=0.05, random_state=0)
    score = adjusted_rand_score(y, KMeans(2, random_state=0).fit_predict(X))
    assert score == pytest.approx(0.24, abs=0.03)


@pytest.mark.usefixtures("tiled")
def test_group_bounds_match_reference(device):
    assert_is_lloyd(make_low_rank_rows(*((6000, 19) if device == "cpu" else (700, 19))), 70, 12)


@pytest.mark.parametrize(
    ("device", "score"),
    [
        ("cpu", INT8_PRODUCTS),
        ("cpu", DIFFERENCES[2]),
        pytest.param("cuda", FLOAT16_PRODUCTS, marks=pytest.mark.cuda),
        pytest.param("cuda", DIFFERENCES[2], marks=FULL_CUDA.marks),
    ],
    indirect=["device"],
)
@pytest.mark.usefixtures("tiled")
def test_every_prefilter_is_exact(device, score, monkeypatch):
    if score is INT8_PRODUCTS:
        from gpuclust_kernels.backends.cpu.simd_features import BYTE_PRODUCTS

        if not BYTE_PRODUCTS:
            pytest.skip("this CPU has no byte products")
    X = make_low_rank_rows(2500, 42) if device == "cpu" else make_low_rank_rows(400, 70)
    expected = KMeans(20, max_iter=1, random_state=0).fit(X).cluster_centers_
    monkeypatch.setattr(dense_dataset, "_select_score", lambda *_: score)
    assert_is_lloyd(X, 70, 6)
    assert_array_equal(KMeans(20, max_iter=1, random_state=0).fit(X).cluster_centers_, expected)


@pytest.mark.usefixtures("tiled")
def test_distances_that_float32_cannot_order(device):
    random = np.random.default_rng(0)
    centers = random.normal(size=(2, 70)).astype("f4")
    axis, offsets = centers[1] - centers[0], random.normal(size=(200, 70))
    # The rows are on the bisecting hyperplane, up to their rounding to float32.
    X = (centers.mean(axis=0) + offsets - np.outer(offsets @ axis, axis / (axis @ axis))).astype(
        "f4"
    )
    model = KMeans(2, init=centers).fit(centers)
    expected = find_nearest(X, centers)
    assert (((X[:, None] - centers) ** 2).sum(axis=2).argmin(axis=1) != expected).sum() > 20
    assert_array_equal(model.predict(X), expected)


@pytest.mark.usefixtures("tiled")
def test_groups_of_several_panels():
    assert_is_lloyd(make_low_rank_rows(6000, 12), 300, 8)


@pytest.mark.parametrize(("n_features", "k"), [(2, 40), (19, 2), (19, 9), (150, 17)])
@pytest.mark.parametrize("variant", ["plain", "ties", "huge", "tiny", "empty"])
@pytest.mark.parametrize("dtype", ["f4", "f8"])
def test_hamerly_and_tiled_assignment_are_bit_identical(monkeypatch, n_features, k, variant, dtype):
    X, init = make_low_rank_rows(400, n_features, dtype), "k-means++"
    weights = np.random.default_rng(0).integers(0, 4, len(X))
    if variant == "ties":
        X = np.round(4 * X)
    elif variant == "empty":
        init = np.vstack([X[: k // 2], X[k // 2 : k] + 1000])
    elif variant != "plain":
        # In float32 the squares overflow or underflow.
        X = X * (1e25 if variant == "huge" else 1e-25)
    fits = []
    for name in ("hamerly", "tiled"):
        use_path(monkeypatch, name)
        model = KMeans(k, init=init, tol=0, random_state=0).fit(X, sample_weight=weights)
        fits.append([model.cluster_centers_, model.labels_, model.predict(X), model.n_iter_])
    for actual, expected in zip(*fits, strict=True):
        assert_array_equal(actual, expected)
    assert_allclose(model.transform(X), cdist(X, model.cluster_centers_), rtol=1e-6)
    if variant != "ties":
        assert_array_equal(model.labels_, find_nearest(X, model.cluster_centers_))


@pytest.mark.parametrize("verbose", [0, 1])
def test_hamerly_bounds_match_reference(verbose):
    X = make_low_rank_rows(1000, 19)
    model = KMeans(20, init=X[:20], max_iter=12, tol=0, verbose=verbose).fit(X)
    assert model.n_iter_ == 12
    assert_array_equal(model.labels_, run_reference_lloyd(X, X[:20], 12)[1])


@pytest.mark.parametrize("shift", [0, 1000])
def test_hamerly_chunk_size_does_not_change_results(monkeypatch, shift):
    X = make_low_rank_rows(5000, 19)
    # The shifted centers are initially empty.
    model = KMeans(6, init=np.vstack([X[:4], X[4:6] + shift]), n_jobs=3)
    expected = vars(model.fit(X)).copy()
    monkeypatch.setattr(hamerly, "_CHUNK_NANOSECONDS", 1)
    model.fit(X)
    for name in ("cluster_centers_", "labels_", "n_iter_", "inertia_"):
        assert_array_equal(getattr(model, name), expected[name])


def test_prefilter_selection_depends_on_data():
    def select_score(X):
        return dense_dataset.prepare_dataset(X, dense_dataset.EUCLIDEAN, 256)._score

    wide = np.random.default_rng(0).normal(size=(2000, 64)).astype("f4")
    assert select_score(wide[:, :40].copy()) is PRODUCTS
    assert (
        select_score(wide + np.float32(1e4) * (np.arange(2000) % 2).astype("f4")[:, None])
        == DIFFERENCES[2]
    )


@pytest.mark.usefixtures("tiled")
def test_most_visits_are_skipped(monkeypatch):
    plan_groups, visits = assignment.plan_masked_groups, []

    def count_visits(tasks, first, size, masks, *rest, cost):
        visits.append(int(np.bitwise_count(masks.view("u8")).sum()))
        plan_groups(tasks, first, size, masks, *rest, cost=cost)

    monkeypatch.setattr(assignment, "plan_masked_groups", count_visits)
    # Bounds are kept for groups of one panel, whose width depends on the processor.
    X, k = make_low_rank_rows(64 * PANEL, 19), 8 * PANEL
    KMeans(k, init=X[:k], tol=0, n_jobs=1).fit(X)
    assert visits[-2] < visits[0] / 10
    assert visits[-1] < visits[0] / 100


@pytest.mark.parametrize("init", ["k-means++", "random"])
@pytest.mark.parametrize("weighted", [False, True])
@pytest.mark.usefixtures("path")
def test_same_seed_gives_scikit_learns_fit(init, weighted):
    X = make_low_rank_rows(1500, 19, "f8")
    weights = np.random.default_rng(0).integers(0, 4, len(X)) if weighted else None
    actual, expected = (
        variant(12, init=init, n_init=3, random_state=4).fit(X, sample_weight=weights)
        for variant in (KMeans, cluster.KMeans)
    )
    assert_array_equal(actual.labels_, expected.labels_)
    assert_allclose(actual.cluster_centers_, expected.cluster_centers_, atol=1e-10)
    assert actual.inertia_ == pytest.approx(expected.inertia_, 1e-10)
    assert actual.n_iter_ == expected.n_iter_
    assert_allclose(actual.transform(X[:50] + 1), cdist(X[:50] + 1, actual.cluster_centers_))
    assert actual.score(X, sample_weight=weights) == -actual.inertia_


def test_empty_clusters_take_the_farthest_rows(device):
    X = make_low_rank_rows(200, 19)
    init = np.vstack([X[:3], np.full((2, 19), 1e3, "f4")])
    actual, expected = (
        variant(5, init=init, n_init=1).fit(X) for variant in (KMeans, cluster.KMeans)
    )
    assert adjusted_rand_score(actual.labels_, expected.labels_) == 1
    assert actual.n_iter_ == expected.n_iter_


@cuda_when_full
@pytest.mark.usefixtures("path")
def test_sparse_rows(device):
    rows = 1500 if device == "cpu" else 300
    X = np.maximum(make_low_rank_rows(rows, 140) - 2, 0)
    X = X[X.any(axis=1)]
    X[-1] = 0
    wide = scipy.sparse.csr_array(X)
    wide.indices, wide.indptr = wide.indices.astype("i8"), wide.indptr.astype("i8")
    assert_is_lloyd(X, 70, 5, wide)
    sparse, dense = (KMeans(6, random_state=0).fit(data) for data in (wide, X))
    assert_array_equal(sparse.labels_, dense.labels_)
    assert_allclose(sparse.transform(wide), cdist(X, sparse.cluster_centers_), rtol=1e-6)
    assert_array_equal(sparse.predict(wide * 1e-30), find_nearest(X * 0, sparse.cluster_centers_))


@pytest.mark.usefixtures("path")
def test_sparse_rows_with_an_offset():
    X = np.zeros((300, 140), "f4")
    X[:, :16], groups = make_gaussian_clusters()[0] + 1e6, make_gaussian_clusters()[1]
    model = KMeans(3, random_state=0).fit(scipy.sparse.csr_array(X))
    assert adjusted_rand_score(model.labels_, groups) == 1
    assert model.inertia_ == pytest.approx(
        cdist(X, model.cluster_centers_, "sqeuclidean").min(1).sum()
    )
    assert not model.transform(scipy.sparse.csr_array(model.cluster_centers_)).diagonal().any()


@pytest.mark.parametrize(
    ("offset", "scale", "dtype"),
    [(1e5, 1, "f4"), (1.7e9, 1, "f8"), (0, 1e30, "f4"), (0, 1e-30, "f4"), (0, 1e140, "f8")],
)
@pytest.mark.usefixtures("path")
def test_offsets_and_scales(offset, scale, dtype):
    X, groups = make_gaussian_clusters()
    X = (X * scale + offset).astype(dtype)
    model = KMeans(3, random_state=0).fit(X)
    assert adjusted_rand_score(model.labels_, groups) == 1
    assert_array_equal(model.predict(X), model.labels_)
    assert model.cluster_centers_.dtype == dtype


@pytest.mark.usefixtures("path")
def test_offset_that_centering_cannot_remove():
    X = make_low_rank_rows(500, 20) + np.where(np.arange(500) % 2, 1e4, -1e4).astype("f4")[:, None]
    assert_is_lloyd(X, 20, 8)


@pytest.mark.usefixtures("path")
def test_reassigned_outlier_does_not_corrupt_sums():
    X = make_low_rank_rows(2100, 19)
    X[1] = 3e30
    model = KMeans(4, init=np.vstack([X[2:5], np.full((1, 19), -1e3, "f4")]), tol=0).fit(X)
    assert_array_equal(model.labels_, find_nearest(X, model.cluster_centers_))
    means = [X[model.labels_ == index].mean(axis=0, dtype="f8") for index in range(4)]
    assert_allclose(model.cluster_centers_, means, rtol=1e-6)


def test_ties_go_to_the_lower_center(device):
    X = np.random.default_rng(0).integers(0, 2, (500, 19)).astype("f4")
    model = KMeans(70, init=X[:70], max_iter=1).fit(X)
    model.cluster_centers_ = np.vstack([X[:35], X[:35]])
    assert_array_equal(model.predict(X), find_nearest(X, model.cluster_centers_))


@pytest.mark.parametrize("init", ["k-means++", "random"])
@pytest.mark.parametrize("distinct", [1, 4])
@pytest.mark.usefixtures("path")
def test_fewer_distinct_rows_than_clusters(init, distinct):
    X = np.tile(make_low_rank_rows(distinct, 19, "f8"), (50, 1))
    with pytest.warns(ConvergenceWarning, match=rf"distinct clusters \({distinct}\)"):
        model = KMeans(6, init=init, tol=0, random_state=0).fit(X)
    assert model.inertia_ == 0
    assert model.n_iter_ < 10


@pytest.mark.usefixtures("path")
def test_weights_act_like_repeats():
    X, repeats = make_low_rank_rows(200, 19, "f8"), np.arange(1, 201) % 3
    weighted = KMeans(5, init=X[:5], tol=0).fit(X, sample_weight=repeats)
    repeated = KMeans(5, init=X[:5], tol=0).fit(np.repeat(X, repeats, axis=0))
    assert_allclose(weighted.cluster_centers_, repeated.cluster_centers_)
    assert weighted.inertia_ == pytest.approx(repeated.inertia_)


@pytest.mark.usefixtures("path")
def test_results_are_independent_of_threads_and_batches():
    X = make_low_rank_rows(9000, 19)
    with ThreadPoolExecutor(2) as both:
        one, three = both.map(lambda jobs: KMeans(40, random_state=0, n_jobs=jobs).fit(X), (1, 3))
    assert_array_equal(one.cluster_centers_, three.cluster_centers_)
    assert one.inertia_ == three.inertia_
    assert_array_equal([one.predict(row[None])[0] for row in X[:20]], one.labels_[:20])
    assert_array_equal(one.transform(X[19::-1])[::-1], one.transform(X)[:20])


def test_forms_of_input():
    X = DIGITS[:200].copy()
    X.flags.writeable = False
    expected = KMeans(4, random_state=0).fit(X).labels_
    forms = np.asfortranarray(X), np.repeat(X, 2, axis=1)[:, ::2], X.astype("u1"), X.astype("f2")
    for form in (*forms, X.tolist(), pd.DataFrame(X).astype("Int64"), scipy.sparse.csc_array(X)):
        assert_array_equal(KMeans(4, random_state=0).fit(form).labels_, expected)


def test_callable_init_and_generator():
    X = make_low_rank_rows(100, 19)
    called = KMeans(3, init=lambda rows, k, random_state: rows[:k], n_init=1).fit(X)
    with pytest.warns(RuntimeWarning, match="only one init"):
        assert_array_equal(called.labels_, KMeans(3, init=X[:3], n_init=2).fit(X).labels_)
    first, second = (KMeans(3, random_state=np.random.default_rng(0)).fit(X) for _ in range(2))
    assert first.inertia_ == second.inertia_


@pytest.mark.parametrize(
    ("settings", "weights", "message"),
    [
        ({"n_clusters": 0}, None, "n_clusters"),
        ({"n_clusters": 11}, None, "n_samples=10 should be >= n_clusters=11"),
        ({"init": "best"}, None, "init"),
        ({"init": np.zeros((3, 19))}, None, "shape of the initial centers"),
        ({"init": np.full((8, 19), np.nan)}, None, "init contains NaN"),
        ({"n_init": "many"}, None, "n_init"),
        ({"tol": -1}, None, "tol"),
        ({"algorithm": "full"}, None, "algorithm"),
        ({"random_state": "a"}, None, "random_state"),
        ({}, [1] * 9, "sample_weight has shape"),
        ({}, [-1] + [1] * 9, "Negative"),
        ({}, [0] * 10, "non-zero"),
    ],
)
def test_bad_arguments(settings, weights, message):
    with pytest.raises(ValueError, match=message):
        KMeans(**settings).fit(make_low_rank_rows(10, 19), sample_weight=weights)


@pytest.mark.small
def test_gpu_seeds_and_iterates_like_the_cpu(cuda):
    X = make_low_rank_rows(150, 19)
    on_cpu = KMeans(3, random_state=0, device="cpu").fit(X)
    with cuda.schedule(reverse=True, interleave=True):
        model = KMeans(3, random_state=0).fit(cuda.xp.asarray(X))
    assert_array_equal(model.labels_.get(), on_cpu.labels_)
    assert model.n_iter_ == on_cpu.n_iter_
    assert_array_equal(pickle.loads(pickle.dumps(model)).predict(X), on_cpu.labels_)


def test_gpu_budgets(cuda, counters):
    X, sync_counts = make_low_rank_rows(1500, 19), []
    for max_iter in (1, 21):
        counters.reset()
        assert KMeans(12, max_iter=max_iter, tol=0, random_state=0).fit(X).n_iter_ == max_iter
        sync_counts.append(counters.synchronizations)
        assert counters.uploads.bytes < 1.1 * X.nbytes
    assert sync_counts[1] - sync_counts[0] <= 2
    assert sync_counts[0] < 12
    on_device = cuda.xp.asarray(X)
    counters.reset()
    KMeans(12, max_iter=2, init=X[:12]).fit(on_device)
    assert counters.downloads.bytes < 1000
    assert counters.unordered_sums == 0


@pytest.mark.parametrize("score", [FLOAT16_PRODUCTS, PRODUCTS], ids=["float16", "float32"])
def test_lloyd_step_gpu_budget(counters, monkeypatch, score):
    monkeypatch.setattr(dense_dataset, "_select_score", lambda *_: score)
    X, costs = make_low_rank_rows(1500, 19), []
    for max_iter in (11, 16):
        counters.reset()
        assert KMeans(12, init=X[:12], max_iter=max_iter, tol=0).fit(X).n_iter_ == max_iter
        costs.append([counters.launches, counters.operations, counters.allocations])
    launch_count, call_count, allocation_count = np.subtract(costs[1], costs[0]) / 5
    assert launch_count <= 6
    assert call_count <= 12
    assert allocation_count == 0


def test_minibatch_inertia_is_close_to_scikit_learn():
    settings = {"n_clusters": 10, "batch_size": 256}
    actual, expected = (
        np.mean([variant(**settings, random_state=seed).fit(DIGITS).inertia_ for seed in range(5)])
        for variant in (MiniBatchKMeans, cluster.MiniBatchKMeans)
    )
    assert actual < 1.02 * expected


def test_partial_fit_is_scikit_learns_step(device):
    X, weights = make_low_rank_rows(400, 19), np.linspace(0.5, 2, 100, dtype="f4")
    actual, expected = (
        variant(4, init=X[:4], n_init=1, reassignment_ratio=0)
        for variant in (MiniBatchKMeans, cluster.MiniBatchKMeans)
    )
    for batch in np.split(X, 4):
        actual = pickle.loads(pickle.dumps(actual.partial_fit(batch, sample_weight=weights)))
        expected.partial_fit(batch, sample_weight=weights)
    assert_allclose(actual.cluster_centers_, expected.cluster_centers_, atol=1e-5)
    assert_array_equal(actual.labels_, expected.labels_)
    assert actual.n_steps_ == 4


def test_minibatch_reassigns_low_weight_centers_and_uses_weights(device):
    X, groups = make_gaussian_clusters(d=19)
    init = np.vstack([X[:1], np.full((1, 19), 1e3)])
    model = MiniBatchKMeans(2, init=init, batch_size=64, max_iter=3, random_state=0)
    model.fit(X.astype("f4"), sample_weight=groups < 2)
    assert adjusted_rand_score(model.labels_[groups < 2], groups[groups < 2]) == 1
    assert abs(model.cluster_centers_[:, 2]).max() < 1


def test_minibatch_stopping_rules():
    def fit_model(**settings):
        return MiniBatchKMeans(3, batch_size=30, max_iter=20, random_state=0, **settings).fit(X)

    X = make_gaussian_clusters()[0]
    unstopped = fit_model(max_no_improvement=None)
    assert (unstopped.n_steps_, unstopped.n_iter_) == (200, 20)
    assert fit_model(max_no_improvement=3).n_steps_ < 100
    assert fit_model(max_no_improvement=None, tol=0.01).n_steps_ < 100
    unlabeled = fit_model(max_no_improvement=None, compute_labels=False)
    assert not hasattr(unlabeled, "labels_")
    assert unlabeled.inertia_ == pytest.approx(unstopped.inertia_, 0.1)


def test_minibatch_on_sparse_rows():
    X = np.maximum(make_low_rank_rows(600, 140) - 2, 0)
    sparse, dense = (
        MiniBatchKMeans(5, batch_size=100, init="random", random_state=0).fit(data)
        for data in (scipy.sparse.csr_array(X), X)
    )
    assert_array_equal(sparse.labels_, dense.labels_)


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
@parametrize_with_checks(
    [KMeans(2, n_init=2), MiniBatchKMeans(2, n_init=2, max_iter=5)],
    expected_failed_checks=lambda _: RANDOM_INIT_FAILURES,
)
def test_estimator_checks(estimator, check):
    check(estimator)
