"""GeneticKMeans against exhaustive search, and its operators against their definitions."""

import itertools

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.metrics import adjusted_rand_score

from gpuclust._solvers.kmeans.dense_dataset import prepare_dataset
from gpuclust._solvers.kmeans.driver import KMeansResult
from gpuclust.cluster import GeneticKMeans, KMeans
from gpuclust.cluster._kmeans.genetic import compute_selection_probabilities, mutate_labels
from gpuclust_kernels.distances.metrics import SQUARED_EUCLIDEAN
from tests.support.datasets import make_read_only


def test_finds_the_global_optimum(device):
    X = make_read_only(np.random.default_rng(3).normal(size=(8, 16)))
    memberships = np.eye(3)[list(itertools.product(range(3), repeat=8))].transpose(0, 2, 1)
    explained = (((memberships @ X) ** 2).sum(axis=2) / memberships.sum(axis=2).clip(1)).sum(axis=1)
    model = GeneticKMeans(
        3, population_size=6, max_generations=8, mutation_rate=0.4, random_state=0
    )
    assert model.fit(X).inertia_ == pytest.approx((X**2).sum() - explained.max(), 1e-5)
    assert_array_equal(model.predict(X), model.labels_)


def test_beats_random_restarts():
    labels = np.arange(1000) % 25
    X = 6 * np.stack(np.divmod(labels, 5), axis=1) + np.random.default_rng(0).normal(size=(1000, 2))
    model = GeneticKMeans(25, init="random", random_state=0).fit(X)
    assert adjusted_rand_score(model.labels_, labels) > 0.98
    assert (
        model.inertia_ < 0.85 * KMeans(25, init="random", n_init=20, random_state=0).fit(X).inertia_
    )
    assert (np.diff(model.history_) <= 0).all()
    assert model.inertia_ <= model.history_[-1] * (1 + 1e-12)


def test_mutation_favors_near_centers():
    X, centers = np.repeat([[1.0], [0.0]], 20_000, axis=0), np.array([[0.0], [4], [8]])
    parent = KMeansResult(centers, np.zeros(len(X), "i4"), 0, 0)
    labels = mutate_labels(
        prepare_dataset(X, SQUARED_EUCLIDEAN, 3), parent, 0.5, np.random.default_rng(0)
    )
    # The distances are 1, 3 and 7, so the odds are 6 : 4 : 0.
    assert_allclose(np.bincount(labels[:20_000], minlength=3) / 20_000, [0.8, 0.2, 0], atol=0.01)
    assert not labels[20_000:].any()


def test_selection_truncates_at_two_deviations():
    assert_allclose(compute_selection_probabilities(np.array([1.0, 3])), [0.75, 0.25])
    assert_allclose(compute_selection_probabilities(np.array([1.0] * 9 + [50])), [1 / 9] * 9 + [0])
    assert_allclose(compute_selection_probabilities(np.zeros(4)), 0.25)
