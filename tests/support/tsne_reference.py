"""t-SNE's formulas in plain float64 NumPy, and small data, for the tests."""

import numpy as np
from scipy.optimize import brentq
from scipy.spatial.distance import cdist
from scipy.special import entr, softmax, xlogy
from sklearn.neighbors import NearestNeighbors


def make_blobs(n_samples=300, n_features=10, groups=3, seed=0):
    labels = np.arange(n_samples) % groups
    noise = np.random.default_rng(seed).normal(size=(n_samples, n_features))
    return noise + 10 * np.eye(groups, n_features)[labels], labels


def compute_purity(Y, labels):
    near = NearestNeighbors(n_neighbors=5).fit(Y).kneighbors(return_distance=False)
    return (labels[near] == labels[:, None]).mean()


def compute_conditional(distances, perplexity):
    squares = distances.astype(np.float64) ** 2
    squares = (squares - squares.min()) / np.median(squares - squares.min())

    def compute_excess(log_precision):
        return entr(softmax(-np.exp(log_precision) * squares)).sum() - np.log(perplexity)

    return softmax(-np.exp(brentq(compute_excess, -40, 40)) * squares)


def compute_affinities(X, perplexities, k, metric="euclidean"):
    distances = cdist(X, X, metric)
    np.fill_diagonal(distances, np.inf)
    P = np.zeros_like(distances)
    for row, near in enumerate(np.argsort(distances, axis=1, kind="stable")[:, :k]):
        P[row, near] = np.mean(
            [compute_conditional(distances[row, near], p) for p in perplexities], axis=0
        )
    return (P + P.T) / (2 * len(P))


def _compute_similarities(Y):
    dof = max(Y.shape[1] - 1, 1)
    closeness = 1 / (1 + cdist(Y, Y, "sqeuclidean") / dof)
    np.fill_diagonal(closeness, 0)
    return closeness, closeness ** ((dof + 1) / 2)


def compute_divergence(P, Y):
    similarity = _compute_similarities(Y)[1]
    return (xlogy(P, P) - xlogy(P, similarity / similarity.sum())).sum()


def compute_repulsion(Y):
    """Return the normalized repulsive forces, and the sum of similarities."""
    Y = Y.astype(np.float64)
    closeness, similarity = _compute_similarities(Y)
    strengths = closeness * similarity / similarity.sum()
    return strengths.sum(axis=1)[:, None] * Y - strengths @ Y, similarity.sum()
