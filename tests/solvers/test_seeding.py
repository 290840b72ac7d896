"""k-means++ in batches: passes, launches, quality, and agreement between all its inputs."""

import math
import tracemalloc

import numpy as np
import pytest
import scipy.sparse
import scipy.stats
from numpy.testing import assert_array_equal
from scipy.spatial.distance import cdist
from sklearn import cluster
from sklearn.exceptions import ConvergenceWarning

from gpuclust import GaussianMixture
from gpuclust._arrays import Device, Tuning, to_host
from gpuclust._base.blocks import load_float_rows
from gpuclust._base.streaming import StreamedBlocks, split_range
from gpuclust._solvers.kmeans import (
    blockwise_kmeans_plusplus,
    greedy_selection,
    kmeans_plusplus,
)
from gpuclust._solvers.kmeans.blockwise_lloyd import BlockDataset
from gpuclust._solvers.kmeans.dense_dataset import prepare_dataset
from gpuclust._solvers.kmeans.potentials import Potentials
from gpuclust.cluster import BisectingKMeans, KMeans, KMedians, KModes, MiniBatchKMeans
from gpuclust_kernels.distances.metrics import MANHATTAN, SQUARED_EUCLIDEAN


@pytest.fixture
def batched(monkeypatch):
    """Treat no input as small, so that few rows exercise batches and samples."""
    monkeypatch.setattr(kmeans_plusplus, "_MAX_SMALL_WORK", 0)


@pytest.fixture
def passes(monkeypatch):
    """The number of centers that each pass over rows in memory adds."""
    center_counts, add_centers = [], Potentials.add_centers

    def record_pass(self, rows):
        center_counts.append(len(rows))
        return add_centers(self, rows)

    monkeypatch.setattr(Potentials, "add_centers", record_pass)
    return center_counts


def make_clusters(row_count, cluster_count, separation, n_features=8):
    """Return rows in Gaussian clusters whose sizes follow a power law, and their labels."""
    random = np.random.default_rng(0)
    fractions = 1 / np.arange(1, cluster_count + 1) ** 1.5
    labels = random.choice(cluster_count, row_count, p=fractions / fractions.sum())
    labels[random.choice(row_count, cluster_count, replace=False)] = np.arange(cluster_count)
    centers = separation * random.normal(size=(cluster_count, n_features))
    return (centers[labels] + random.normal(size=(row_count, n_features))).astype("f4"), labels


def select_rows(X, n_clusters, seed=0, weights=None, metric=SQUARED_EUCLIDEAN, device=None):
    device = device or Device()
    dataset = (
        X
        if isinstance(X, BlockDataset)
        else prepare_dataset(load_float_rows(X, device), metric, n_clusters)
    )
    weights = dataset.xp.asarray(np.ones(dataset.points.shape[0]) if weights is None else weights)
    random = np.random.RandomState(seed)
    return to_host(kmeans_plusplus.select_initial_rows(dataset, weights, n_clusters, random))


def stream_rows(X, block_size):
    return BlockDataset(StreamedBlocks(X, Device(), split_range(X.shape[0], block_size)))


@pytest.mark.parametrize("n_clusters", [2, 30, 500, 2000])
def test_pass_count_is_logarithmic(passes, n_clusters):
    X = make_clusters(70_000, 20, 3)[0]
    assert len(set(select_rows(X, n_clusters))) == n_clusters
    assert 1 <= len(passes) <= 1 + math.log(n_clusters, 3)


def test_streaming_makes_as_many_passes_as_memory(passes, monkeypatch):
    X, loads = make_clusters(20_000, 20, 3)[0], []
    get_dataset = blockwise_kmeans_plusplus.get_block_dataset
    monkeypatch.setattr(
        blockwise_kmeans_plusplus,
        "get_block_dataset",
        lambda *a: loads.append(1) or get_dataset(*a),
    )
    assert_array_equal(select_rows(stream_rows(X, 5000), 300), select_rows(X, 300))
    assert len(loads) == 4 * len(passes) <= 20


def test_memory_is_far_below_the_matrix_of_rows_and_centers(monkeypatch):
    monkeypatch.setattr(greedy_selection, "_MAX_ON_DEMAND_VALUES", Tuning(0, 0))
    X, n_clusters = make_clusters(30_000, 20, 3)[0], 3000
    select_rows(X[:1500], 100)
    tracemalloc.start()
    try:
        select_rows(X, n_clusters)
        peak_bytes = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert peak_bytes < len(X) * n_clusters * X.itemsize / 4


def test_gpu_launches_grow_logarithmically(cuda, counters, batched, passes):
    X, totals = make_clusters(5000, 20, 3, n_features=4)[0], []
    for n_clusters in (60, 240):
        expected = select_rows(X, n_clusters)
        passes.clear()
        counters.reset()
        assert_array_equal(select_rows(X, n_clusters, device=Device(0)), expected)
        assert len(passes) <= 4
        assert counters.unordered_sums == 0
        totals.append(np.array([counters.launches, counters.operations, counters.synchronizations]))
    assert totals[1][0] < 60
    assert (totals[1] < 2 * totals[0]).all()


def test_large_input_stays_on_the_gpu(cuda, counters):
    X = make_clusters(60_000, 20, 3, n_features=4)[0]
    assert_array_equal(select_rows(X, 5, device=Device(0)), select_rows(X, 5))
    assert counters.downloads.bytes < 4 * len(X)


@pytest.mark.parametrize("row_count", [300, 1500])
@pytest.mark.parametrize(
    ("container", "metric"),
    [(scipy.sparse.csr_array, SQUARED_EUCLIDEAN), (np.asarray, MANHATTAN)],
    ids=["sparse", "manhattan"],
)
def test_gpu_selects_the_rows_of_the_cpu(cuda, batched, row_count, container, metric):
    X, weights = container(make_clusters(row_count, 5, 3)[0]), np.arange(row_count) % 3.0
    actual = select_rows(X, 12, 0, weights, metric, Device(0))
    assert_array_equal(actual, select_rows(X, 12, 0, weights, metric))


@pytest.mark.parametrize("row_count", [400, 1250, 1500, 9000])
def test_every_schedule_selects_the_same_rows(monkeypatch, row_count):
    X, weights = make_clusters(row_count, 20, 3, 19)[0], np.arange(row_count) % 3.0
    expected = select_rows(X, 100, 0, weights)
    assert (weights[expected] > 0).all()
    sparse = scipy.sparse.csr_array(X)
    for rows in (X.astype("f8"), sparse, stream_rows(X, 170), stream_rows(sparse, 333)):
        assert_array_equal(select_rows(rows, 100, 0, weights), expected)
    monkeypatch.setattr(greedy_selection, "_MAX_LAUNCH_VALUES", 1)
    assert_array_equal(select_rows(X, 100, 0, weights), expected)
    monkeypatch.setattr(greedy_selection, "_MAX_ON_DEMAND_VALUES", Tuning(0, 0))
    monkeypatch.setattr(greedy_selection, "_MAX_ENTRIES", Tuning(1, 1))
    assert_array_equal(select_rows(X, 100, 0, weights), expected)


def test_rejection_gives_the_distribution_of_scikit_learn(batched):
    X, weights = np.array([[0.0], [1], [3], [7], [8.5], [12], [30]]), np.arange(1.0, 8)
    seeds = range(3000)
    actual = [select_rows(X, 4, seed, weights) for seed in seeds]
    expected = [
        cluster.kmeans_plusplus(X, 4, sample_weight=weights, random_state=seed)[1] for seed in seeds
    ]
    for step in range(4):
        contingency = np.array(
            [np.bincount(np.array(r)[:, step], minlength=7) for r in (actual, expected)]
        )
        assert (
            scipy.stats.chi2_contingency(contingency[:, contingency.sum(axis=0) > 10]).pvalue > 1e-3
        )


@pytest.mark.parametrize(
    ("row_count", "n_clusters", "separation", "seed_count"),
    [(6000, 3, 2, 30), (6000, 40, 2, 20), (6000, 40, 30, 20), (1500, 200, 2, 8), (8000, 200, 2, 8)],
)
def test_inertia_equals_scikit_learns(batched, row_count, n_clusters, separation, seed_count):
    X = make_clusters(row_count, 40, separation)[0]

    def compute_inertias(centers):
        initial = cdist(X, centers, "sqeuclidean").min(axis=1).sum()
        return initial, KMeans(n_clusters, init=centers).fit(X).inertia_

    seeds = range(seed_count)
    actual = np.array([compute_inertias(X[select_rows(X, n_clusters, seed)]) for seed in seeds])
    expected = np.array(
        [compute_inertias(cluster.kmeans_plusplus(X, n_clusters, random_state=s)[0]) for s in seeds]
    )
    standard_errors = expected.std(axis=0, ddof=1) * math.sqrt(2 / seed_count)
    # Gains estimated on a sample raise the inertia by up to 1% before Lloyd's iteration.
    limits = expected.mean(axis=0) * [1.01, 1] + 3 * standard_errors
    assert (actual.mean(axis=0) < limits).all()


def test_single_rows_at_every_scale_become_centers(passes):
    X = np.random.default_rng(0).normal(size=(50_000, 8))
    outliers = np.arange(8) * 6001
    X[outliers] = np.diag(10.0 ** (4 + 3 * np.arange(8)))
    for rows in (X, stream_rows(X, 7000)):
        assert set(outliers) < set(select_rows(rows, 9))
    assert passes


def test_every_separated_cluster_gets_one_center(passes):
    X, labels = make_clusters(30_000, 300, 1e4)
    assert len(set(labels[select_rows(X, 300)])) == 300
    assert len(passes) <= 10


@pytest.mark.parametrize("row_count", [60, 5000])
@pytest.mark.parametrize("container", [np.asarray, scipy.sparse.csr_array])
def test_fewer_distinct_rows_than_centers(batched, row_count, container):
    labels = np.minimum(np.arange(row_count), 5)
    X, weights = container(make_clusters(6, 6, 3)[0][labels]), (labels > 0) * 1.0
    for rows in (X, stream_rows(X, 1 + row_count // 3)):
        assert set(labels[select_rows(rows, 9, 0, weights)]) == {1, 2, 3, 4, 5}
    with pytest.warns(ConvergenceWarning, match=r"distinct clusters \(6\)"):
        assert KMeans(9, random_state=0).fit(X).inertia_ < 1e-6


@pytest.mark.parametrize("scale", [1e-30, 1e30])
def test_squares_outside_float32_select_the_same_rows(monkeypatch, scale):
    X = make_clusters(9000, 20, 3)[0]
    monkeypatch.setattr(greedy_selection, "_MAX_ON_DEMAND_VALUES", Tuning(0, 0))
    exact_scale = np.float32(2.0 ** round(math.log2(scale)))
    assert_array_equal(select_rows(X * exact_scale, 50), select_rows(X, 50))


@pytest.mark.parametrize(
    "model",
    [
        KMeans(6),
        KMedians(6),
        KModes(6),
        MiniBatchKMeans(6, init_size=4000),
        BisectingKMeans(6, init="k-means++"),
        GaussianMixture(6, covariance_type="diag"),
    ],
    ids=lambda model: type(model).__name__,
)
def test_estimators_seed_from_samples(batched, passes, model):
    labels = np.repeat(np.arange(6), [2000, 1000, 500, 400, 97, 3])
    X = 100.0 * np.eye(6)[labels] * (1 + labels[:, None])
    predicted = model.set_params(random_state=0).fit_predict(X)
    assert len(set(zip(labels, predicted, strict=True))) == len(set(predicted)) == 6
    assert passes


@pytest.mark.parametrize("row_count", [500, 20_000])
def test_progress_counts_every_center(capsys, row_count):
    X = make_clusters(row_count, 20, 3)[0]
    model = KMeans(70, max_iter=1, random_state=0)
    expected = model.fit(X).cluster_centers_
    assert_array_equal(model.set_params(verbose=1).fit(X).cluster_centers_, expected)
    assert "70/70" in capsys.readouterr().err
