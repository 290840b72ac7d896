"""The float16 prefilter for tensor cores never rejects a true neighbor."""

import numpy as np
import pytest
from numpy.testing import assert_array_equal
from scipy.spatial.distance import cdist

from gpuclust._distances.core.metric_dataset import MetricDataset
from gpuclust._distances.metric_resolution import resolve_metric
from gpuclust._distances.prefilter.encoder import Normalization, Prefilter
from gpuclust._distances.prefilter.packed_database import PackedDatabase
from gpuclust._search.exact.dense import DenseSearch
from gpuclust_kernels.distances.prefilter_float16 import FLOAT16_PRODUCTS

RANDOM = np.random.default_rng(0)
# Halfway between float16 values, so that some rows round down and some up.
MIDWAY = 7 * np.arange(60) + RANDOM.uniform(0.49, 0.51, 60)
DATASETS = {
    "plain": RANDOM.normal(size=(60, 40)),
    "rounded apart": np.outer(1 + MIDWAY / 1024, np.ones(16)),
    "below the resolution": RANDOM.normal(size=40) + RANDOM.normal(size=(60, 40)) / 2000,
    "beyond the range": RANDOM.normal(size=(60, 40)) * 10.0 ** RANDOM.integers(0, 9, (60, 1)),
    "subnormal": RANDOM.normal(size=(60, 40)) * 4e-8,
    "long sums of one sign": 1 + RANDOM.random((20, 1100)) / 50,
}


def make_inputs(cuda, X):
    dataset = MetricDataset(cuda.xp.asarray(X), resolve_metric("euclidean"))
    return dataset, Normalization(np.zeros(X.shape[1]), 1.0)


@pytest.mark.parametrize("kind", DATASETS)
def test_no_score_exceeds_its_margin(cuda, kind):
    X = DATASETS[kind].astype(np.float32)
    dataset, normalization = make_inputs(cuda, X)
    prefilter = Prefilter(dataset, FLOAT16_PRODUCTS, normalization)
    encoded = prefilter.encode_rows(dataset, dataset.all_rows)
    actual = PackedDatabase(prefilter, encoded).select_candidates(encoded, len(X))
    stretch, slack = prefilter.compute_margins(encoded)
    lengths = np.take_along_axis(cdist(X, X), actual.indices.get(), axis=1)
    assert (actual.values.get() <= (lengths * stretch + slack.get()[:, None]) ** 2).all()
    if kind == "plain":
        assert abs(actual.values.get() - lengths**2).max() < 0.1


@pytest.mark.parametrize("kind", DATASETS)
def test_the_search_is_exact(cuda, kind):
    X = DATASETS[kind].astype(np.float32)
    dataset, normalization = make_inputs(cuda, X)
    _, indices = DenseSearch(dataset, FLOAT16_PRODUCTS, 3, 0, normalization).find_nearest(None, 5)
    assert_array_equal(indices.get(), cdist(X, X).argsort(axis=1, kind="stable")[:, 1:6])


@pytest.mark.parametrize(("offset", "is_selected"), [(0, True), (300, False)])
def test_float16_is_selected_if_it_resolves_neighbors(cuda, offset, is_selected):
    X = np.random.default_rng(1).normal(size=(300, 20)).astype(np.float32)
    X[::2] += offset
    search = DenseSearch.build_fastest(make_inputs(cuda, X)[0], 1, exact=True)
    assert (search.prefilter.score is FLOAT16_PRODUCTS) == is_selected
