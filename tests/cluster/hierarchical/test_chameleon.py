"""Chameleon's two phases against their definitions, and on shapes that touch."""

import itertools

import numpy as np
import pytest
import scipy.sparse
from numpy.testing import assert_array_equal
from scipy.sparse.csgraph import connected_components
from scipy.spatial.distance import cdist
from sklearn.datasets import make_moons
from sklearn.metrics import adjusted_rand_score

from gpuclust._graphs.bisection import bisect_graph
from gpuclust.cluster import Chameleon, KMeans
from gpuclust.cluster._hierarchical.chameleon import merge_parts, partition_graph
from tests.support.datasets import compute_exact_knn, make_clusters, make_read_only


def make_adjacent_shapes(m=500):
    """Return a dense disk inside a sparse ring, and a bar closer than the ring's own spacing."""
    random = np.random.default_rng(0)

    def sample_ring(inner, outer):
        turns, radii = random.uniform(0, 2 * np.pi, m), random.uniform(inner**2, outer**2, m) ** 0.5
        return radii[:, None] * np.c_[np.cos(turns), np.sin(turns)]

    bar = random.uniform([3.2, -0.5], [8, 0.5], (m, 2))
    return np.vstack([sample_ring(0, 1), sample_ring(1.2, 3), bar]), np.arange(3 * m) // m


def make_neighbor_graph(n, k):
    distances, indices = compute_exact_knn(np.random.default_rng(0).random((n, 2)), k)
    weights = np.zeros((n, n))
    np.put_along_axis(weights, indices, 1 / distances, axis=1)
    return scipy.sparse.csr_matrix(weights + weights.T)


def test_shapes_that_touch_and_differ_in_density():
    X, labels = make_adjacent_shapes()
    assert adjusted_rand_score(Chameleon(3, random_state=0).fit_predict(X), labels) > 0.93
    assert adjusted_rand_score(KMeans(3, random_state=0).fit_predict(X), labels) < 0.6


def test_moons(device):
    X, labels = make_moons(160, noise=0.05, random_state=0)
    assert (
        adjusted_rand_score(Chameleon(random_state=0).fit_predict(make_read_only(X)), labels) == 1
    )


def test_bisection_is_near_the_lightest_balanced_cut():
    graph = make_neighbor_graph(14, 4)
    weights, cut = graph.toarray(), bisect_graph(graph, 0)
    sides = np.array(list(itertools.product([0, 1], repeat=14)))
    sides = sides[(sides.sum(axis=1) >= 4) & (sides.sum(axis=1) <= 10)]
    crossing = weights[np.ix_(cut.side, ~cut.side)]
    assert (cut.weight, cut.n_edges) == pytest.approx((crossing.sum(), np.count_nonzero(crossing)))
    assert 4 <= cut.side.sum() <= 10
    assert cut.weight <= 1.05 * ((sides @ weights) * (1 - sides)).sum(axis=1).min()


@pytest.mark.parametrize("alpha", [0.5, 2])
def test_merges_follow_the_definition(alpha):
    graph = make_neighbor_graph(200, 8)
    weights, parts = graph.toarray(), partition_graph(graph, 25, 0)
    assert np.bincount(parts).max() <= 25
    assert connected_components(weights * (parts[:, None] == parts))[0] == parts.max() + 1

    def get_edges(a, b):
        return weights[np.ix_(a, b)][weights[np.ix_(a, b)] > 0]

    def get_cut_edges(rows):
        side = bisect_graph(graph[rows][:, rows], 0).side
        return get_edges(rows[side], rows[~side])

    def score_pair(pair):
        a, b = (np.flatnonzero(labels == label) for label in pair)
        if not len(between := get_edges(a, b)):
            return 0
        in_a, in_b = get_cut_edges(a), get_cut_edges(b)
        inner = (len(a) * in_a.mean() + len(b) * in_b.mean()) / (len(a) + len(b))
        return between.sum() / ((in_a.sum() + in_b.sum()) / 2) * (between.mean() / inner) ** alpha

    labels = parts.copy()
    for k in range(parts.max(), 1, -1):
        target, source = max(itertools.combinations(np.unique(labels), 2), key=score_pair)
        labels[labels == source] = target
        if k in (2, 5, 8):
            assert adjusted_rand_score(merge_parts(graph, parts, k, alpha, 0, 0, 0), labels) == 1


def test_extra_components_join_their_nearest():
    X = np.random.default_rng(0).normal(size=(120, 2)) + np.repeat([0, 30, 200, 240], 30)[:, None]
    assert Chameleon(2).fit_predict(X).tolist() == [0] * 60 + [1] * 60
    assert Chameleon(3).fit_predict(X).tolist() == [0] * 60 + [1] * 30 + [2] * 30


def test_precomputed_distances():
    X = make_clusters(90)[0]
    actual = Chameleon(4, metric="precomputed", random_state=0).fit_predict(cdist(X, X))
    assert_array_equal(actual, Chameleon(4, random_state=0).fit_predict(X))


@pytest.mark.parametrize("k", [1, 2, 5])
def test_few_rows_give_n_clusters(k):
    assert len(set(Chameleon(k).fit_predict(make_clusters(5)[0]))) == k
