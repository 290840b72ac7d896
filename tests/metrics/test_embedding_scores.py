"""Embedding scores against their definitions on full matrices."""

import numpy as np
import pytest
import scipy.stats
from scipy.spatial.distance import pdist, squareform
from sklearn import datasets, manifold

from gpuclust import PCA, UMAP, metrics
from gpuclust._arrays import Tuning
from gpuclust._distances.pairwise import base
from gpuclust.manifold import TSNE

X = np.random.default_rng(0).normal(size=(120, 6))
EMBEDDING = 3 * X[:, :2] + np.random.default_rng(1).normal(size=(120, 2))
HIGH, LOW = pdist(X), pdist(EMBEDDING)


@pytest.fixture(autouse=True)
def small_blocks(monkeypatch):
    monkeypatch.setattr(base, "_BLOCK_ENTRIES", Tuning(cpu=1, gpu=1))


def test_neighbor_scores():
    high, low = (np.argsort(squareform(pairs))[:, 1:11] for pairs in (HIGH, LOW))
    sets = [(set(a), set(b)) for a, b in zip(high, low, strict=True)]
    recall = np.mean([len(a & b) / 10 for a, b in sets])
    overlap = np.mean([len(a & b) / len(a | b) for a, b in sets])
    assert metrics.neighbor_recall(X, EMBEDDING, n_neighbors=10) == pytest.approx(recall)
    assert metrics.neighbor_overlap(X, EMBEDDING, n_neighbors=10) == pytest.approx(overlap)


def test_trustworthiness(device):
    expected = manifold.trustworthiness(X, EMBEDDING, n_neighbors=7)
    assert metrics.trustworthiness(X, EMBEDDING, n_neighbors=7) == pytest.approx(
        expected, abs=1e-12
    )
    actual = metrics.trustworthiness(
        squareform(HIGH), EMBEDDING, n_neighbors=7, metric="precomputed"
    )
    assert actual == pytest.approx(expected, abs=1e-12)


def test_ties_do_not_penalize_a_perfect_embedding():
    assert metrics.trustworthiness(X.round(), X.round()) == 1


def test_distance_scores(device):
    expected = scipy.stats.spearmanr(HIGH, LOW).statistic
    assert metrics.distance_rank_correlation(X, EMBEDDING) == pytest.approx(expected)
    sampled = metrics.distance_rank_correlation(X, EMBEDDING, sample_size=80)
    assert 0 < abs(sampled - expected) < 0.1
    inflation = (LOW.max() / LOW.min()) / (HIGH.max() / HIGH.min())
    assert metrics.distance_ratio_inflation(X, EMBEDDING) == pytest.approx(inflation)


@pytest.mark.parametrize("rescale", [False, True])
def test_stress(device, rescale):
    scale = HIGH @ LOW / (LOW @ LOW) if rescale else 1
    expected = np.linalg.norm(HIGH - scale * LOW) / np.linalg.norm(HIGH)
    assert metrics.stress(X, EMBEDDING, rescale=rescale) == pytest.approx(expected)
    assert metrics.stress(X, 3 * X if rescale else X, rescale=rescale) < 1e-14


def test_groups(device):
    labels = np.digitize(X[:, 0] + X[:, 2], [-1.5, -0.5, 0, 0.4, 1.5])
    weights = np.eye(6)[labels] / np.bincount(labels)
    high, low = (weights.T @ squareform(pairs) @ weights for pairs in (HIGH, LOW))
    taus = [
        scipy.stats.kendalltau(np.delete(high[g], g), np.delete(low[g], g))[0] for g in range(6)
    ]
    actual = metrics.group_rank_correlation(X, EMBEDDING, labels, method="kendall")
    assert actual == pytest.approx(np.mean(taus))


def test_swiss_roll():
    roll = datasets.make_swiss_roll(800, random_state=0)[0]
    flat, *unrolled = (
        metrics.neighbor_overlap(roll, model.fit_transform(roll), n_neighbors=10)
        for model in (PCA(2), UMAP(random_state=0), TSNE(random_state=0))
    )
    assert min(unrolled) > flat + 0.2


def test_bad_input():
    with pytest.raises(ValueError, match="X_embedded has 5"):
        metrics.stress(X, EMBEDDING[:5])
    with pytest.raises(ValueError, match="n_samples / 2"):
        metrics.trustworthiness(X, EMBEDDING, n_neighbors=60)
    with pytest.raises(TypeError, match="metrc"):
        metrics.stress(X, EMBEDDING, metrc="cosine")
