"""Work with few independent items is split across many GPU threads, with unchanged results."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from gpuclust._arrays import Device, staging, to_host
from gpuclust._arrays.extremes import compute_column_extremes
from gpuclust._search.exact import split_database
from gpuclust._solvers.kmeans import split_reduction
from gpuclust._solvers.kmeans.center_update import MeanUpdater, MedianUpdater
from gpuclust._solvers.kmeans.driver import make_mean_dataset
from gpuclust._solvers.kmeans.lloyd import compute_group_means
from gpuclust.neighbors import NearestNeighbors
from tests.support.gpu_fixtures import record_launches


@pytest.fixture
def get_max_items(cuda):
    with record_launches() as launches:
        yield lambda name: max(launch.items for launch in launches if launch.name == name)


@pytest.mark.parametrize("n_queries", [1, 140])
def test_few_queries_split_the_database(get_max_items, monkeypatch, n_queries):
    monkeypatch.setattr(split_database, "_MIN_SPLIT_SIZE", 1)
    # Small integers often tie, also across splits.
    X = np.random.default_rng(0).integers(2, size=(1500, 12)).astype(np.float32)
    search = NearestNeighbors(n_neighbors=4).fit(X)
    distances, indices = search.kneighbors(X[:n_queries])
    squares = ((X[:n_queries, None] - X) ** 2).sum(axis=2)
    assert_array_equal(indices, squares.argsort(axis=1, kind="stable")[:, :4])
    assert_allclose(distances**2, np.sort(squares)[:, :4], rtol=1e-6)
    assert get_max_items("TileKernel") == 5 * -(-n_queries // 128)


def test_split_sums_keep_no_residue_of_a_moved_row(cuda, get_max_items, monkeypatch):
    monkeypatch.setattr(split_reduction, "_MIN_SPLIT_ROWS", 8)
    random, put = np.random.default_rng(0), cuda.xp.asarray
    X, weights = random.random((500, 3), np.float32), random.integers(3, size=500) / 2
    X[0], weights[0], labels = 1e12, 1, random.integers(3, size=500, dtype=np.int32)
    fallback = put(np.full((4, 3), 7, np.float32))
    means = MeanUpdater(make_mean_dataset(put(X), 4), put(weights), 4)
    for labels[0] in (0, 1):
        actual = means(put(labels), fallback).get()
    expected = [np.average(X[labels == label], 0, weights[labels == label]) for label in range(3)]
    assert_allclose(actual, [*expected, [7] * 3], rtol=1e-7)
    assert_array_equal(means.sizes.get(), np.bincount(labels[weights > 0], minlength=4))
    plain = compute_group_means(put(X), put(labels), fallback).get()
    assert_allclose(plain[:3], [X[labels == label].mean(0, float) for label in range(3)], rtol=1e-7)
    assert get_max_items("move_rows") > 8 * 4
    assert get_max_items("sum_groups") / 3 > 8 * 4


def test_medians_of_large_clusters_are_split(cuda, get_max_items, monkeypatch):
    monkeypatch.setattr(split_reduction, "_MIN_SPLIT_ROWS", 8)
    random, put = np.random.default_rng(0), cuda.xp.asarray
    X = random.lognormal(0, 3, (500, 3)).round(2).astype(np.float32)
    weights, labels = random.integers(3, size=500), random.integers(3, size=500, dtype=np.int32)
    rule = MedianUpdater(make_mean_dataset(put(X), 4), put(weights.astype(float)), 4)
    actual = rule(put(labels), put(np.full((4, 3), 7, np.float32))).get()
    repeated = [X.repeat(weights * (labels == label), axis=0) for label in range(3)]
    assert_allclose(actual, [*(np.median(rows, axis=0) for rows in repeated), [7] * 3], rtol=1e-6)
    assert get_max_items("partition_splits") / 3 > 8 * 4


def test_extremes_of_folded_columns(cuda):
    X = np.random.default_rng(0).normal(size=(103, 3))
    X[:, 1], X[5, 0], X[-1, 2] = np.nan, np.nan, 9
    minima, maxima = (part.get() for part in compute_column_extremes(cuda.xp.asarray(X)))
    assert_array_equal(minima, np.fmin.reduce(X, initial=np.inf))
    assert_array_equal(maxima, np.fmax.reduce(X, initial=-np.inf))


def test_large_transfers_are_chunked(cuda, monkeypatch):
    monkeypatch.setattr(staging, "MAX_UNCHUNKED_BYTES", 64)
    monkeypatch.setattr(staging, "_CHUNK_BYTES", 56)
    monkeypatch.setattr(cuda.xp, "asarray", None)
    X = np.arange(60.0).reshape(6, 10).T
    on_gpu = Device(0).put(X)
    assert_array_equal(on_gpu.get(), X)
    assert_array_equal(to_host(on_gpu), X)
    assert_array_equal(to_host(on_gpu.T), X.T)
