"""CLIQUE against histograms of every subspace."""

import itertools

import numpy as np
import pytest
from numpy.testing import assert_array_equal
from scipy import ndimage
from sklearn.datasets import load_digits
from sklearn.metrics import adjusted_rand_score

from gpuclust.cluster import CLIQUE, KMeans
from gpuclust.cluster._grid.clique_units import find_minimal_cover, prune_subspaces
from tests.support.datasets import make_read_only

SUBSPACES = [(0, 3, 7), (1, 3, 12, 15), (9, 18)]


def make_subspace_clusters(n=3000):
    """Return noise and three clusters, each narrow in its subspace and uniform elsewhere."""
    random, labels = np.random.default_rng(0), np.arange(n) % 4 - 1
    X = random.random((n, 20))
    for label, columns in enumerate(SUBSPACES):
        shape = n // 4, len(columns)
        X[np.ix_(labels == label, columns)] = 0.3 + 0.1 * label + random.uniform(0, 0.1, shape)
    return X, labels


def test_finds_every_cluster_of_every_subspace(device):
    random = np.random.default_rng(0)
    X = make_read_only(random.normal(size=(333, 4)) + 4 * random.integers(0, 2, (333, 4)), "f8")
    model, expected = CLIQUE(5, threshold=0.008).fit(X), set()
    for columns in (c for size in range(1, 5) for c in itertools.combinations(range(4), size)):
        counts = np.histogramdd(X[:, columns], 5)[0]
        regions, n_regions = ndimage.label(counts > 0.008 * 333)
        for mask in (regions == region for region in range(1, n_regions + 1)):
            expected.add((columns, str(np.argwhere(mask).tolist()), counts[mask].sum()))
    actual = zip(model.subspaces_, model.units_, model.sizes_, strict=True)
    assert {(columns, str(units.tolist()), size) for columns, units, size in actual} == expected
    assert len(model.sizes_) == len(expected)
    assert len(model.subspaces_[-1]) == 4
    assert_array_equal(model.predict(X), model.labels_)
    for cluster in (0, 9, len(expected) - 1):
        boxes = [
            np.all(
                [
                    (X[:, column] >= low) & (X[:, column] <= high)
                    for column, (low, high) in box.items()
                ],
                0,
            )
            for box in model.describe(cluster)
        ]
        assert_array_equal(model.contains(X, cluster), np.any(boxes, axis=0))


def test_defaults_find_hidden_clusters():
    X, labels = make_subspace_clusters()
    model = CLIQUE().fit(np.c_[X, np.ones(len(X))])
    assert sorted(model.subspaces_[cluster] for cluster in model.selected_) == SUBSPACES
    assert adjusted_rand_score(model.labels_, labels) > 0.9
    assert adjusted_rand_score(KMeans(4, random_state=0).fit_predict(X), labels) < 0.2
    assert model.predict(np.full((1, 21), 2.0)).tolist() == [-1]


def test_pruning_and_a_limit_on_dimensions():
    X = make_subspace_clusters()[0]
    unpruned, pruned = (
        set(CLIQUE(threshold=0.04, prune=flag).fit(X).subspaces_) for flag in (False, True)
    )
    assert set(SUBSPACES) <= pruned < unpruned
    assert max(map(len, CLIQUE(max_dimensions=2).fit(X).subspaces_)) == 2
    units, counts = np.array([[0, 10], [0, 20], [1, 21], [0, 30], [0, 40]]), [900, 450, 451, 9, 10]
    assert prune_subspaces(units, counts, 10).tolist() == [True, True, True, False, False]


def test_cover_has_maximal_nonredundant_boxes():
    units = np.argwhere([[0, 1, 1, 0], [1, 1, 1, 1], [0, 1, 1, 0]])
    boxes = sorted(np.ravel(box).tolist() for box in find_minimal_cover(units))
    assert boxes == [[0, 1, 2, 2], [1, 0, 1, 3]]


def test_uniform_noise_has_no_labels():
    X = np.random.default_rng(0).random((20_000, 60))
    assert (CLIQUE().fit_predict(X) == -1).all()
    assert CLIQUE(threshold=0.5).fit(X).subspaces_ == []


def test_too_many_candidates_raises():
    with pytest.raises(MemoryError, match=r"candidate units.*max_dimensions"):
        CLIQUE().fit(load_digits().data)
