"""STING against a full grid and image labeling."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import ndimage, stats
from sklearn.datasets import make_moons
from sklearn.metrics import adjusted_rand_score

from gpuclust.cluster import STING
from tests.support.datasets import make_clusters, make_read_only

X = make_read_only(np.random.default_rng(0).random((400, 2)) * [13, 9], "f8")
CELLS = (X - X.min(axis=0)).astype(int)
ATTRIBUTE = 1e6 + X[:, 0] + np.random.default_rng(1).normal(size=400)


def assert_has_regions(labels, is_relevant):
    regions = ndimage.label(is_relevant, np.ones((3, 3)))[0]
    row_regions = regions[tuple(CELLS.T)]
    assert row_regions.max() > 1
    assert_array_equal(labels[row_regions > 0], row_regions[row_regions > 0] - 1)
    for label, (x, y) in zip(labels, CELLS, strict=True):
        around = set(np.pad(regions, 1)[x : x + 3, y : y + 3].flat) - {0}
        assert label + 1 in (around or {0})


def test_summaries_and_regions(device):
    model = STING(1.0, min_samples=6, min_cluster_size=1).fit(X, attribute=ATTRIBUTE)
    assert [len(level["count"]) for level in model.levels_[1:]] == [35, 12, 4, 1]
    for height, level in enumerate(model.levels_):
        cell_values = [ATTRIBUTE[(CELLS >> height == cell).all(axis=1)] for cell in level["cell"]]
        assert level["count"].tolist() == list(map(len, cell_values))
        for name in ("mean", "std", "min", "max"):
            expected = [getattr(values, name)() for values in cell_values]
            assert_allclose(level[name], expected, rtol=0, atol=1e-8)
    counts = np.histogramdd(CELLS, [range(14), range(10)])[0]
    assert_has_regions(model.labels_, counts >= 6)
    assert_has_regions(model.query(7), counts >= 7)
    assert_array_equal(model.predict(X), model.labels_)
    assert model.predict([[-1e100, 3], [5, 99]]).tolist() == [-1, -1]


def test_query_on_an_attribute():
    model = STING(1.0, min_cluster_size=1).fit(X, attribute=ATTRIBUTE.tolist())
    low, high, expected = 1e6 + 2, 1e6 + 9, np.zeros((13, 9))
    for cell in np.unique(CELLS, axis=0):
        values = ATTRIBUTE[(cell == CELLS).all(axis=1)]
        if len(values) > 1 and values.max() >= low and values.min() <= high:
            bounds = [
                low if values.min() < low else -np.inf,
                high if values.max() > high else np.inf,
            ]
            probabilities = stats.norm(values.mean(), values.std()).cdf(bounds)
            expected[tuple(cell)] = len(values) * (probabilities[1] - probabilities[0])
    assert_has_regions(model.query(4.5, (low, high)), expected >= 4.5)
    assert (model.query(1, (0, 5)) == -1).all()
    with pytest.raises(ValueError, match="needs a fit with an attribute"):
        STING().fit(X).query(attribute_range=(0, 1))


@pytest.mark.parametrize("n", [500, 20_000])
def test_defaults_find_moons_in_noise(n):
    moons, labels = make_moons(n, noise=0.04, random_state=0)
    noise = np.random.default_rng(0).uniform(-3, 3, (n // 10, 2))
    model = STING().fit(np.vstack([moons, noise, [[1e6, 0]]]))
    assert adjusted_rand_score(model.labels_[:n], labels) > 0.95
    assert (model.labels_[n:] == -1).mean() > 0.7


def test_fine_cells_in_many_columns_do_not_overflow():
    rows = np.random.default_rng(0).random((20, 6)).repeat(2, axis=0)
    assert_array_equal(np.bincount(STING(1e-8, min_samples=2).fit_predict(rows)), [2] * 20)


def test_infeasible_grids_raise():
    with pytest.raises(ValueError, match=r"10 columns.*PCA"):
        STING().fit(make_clusters()[0])
    with pytest.raises(ValueError, match=r"2\*\*30 cells"):
        STING(1e-12).fit(X)
