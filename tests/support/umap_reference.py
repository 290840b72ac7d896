"""Data for UMAP, and its graph computed from the definition."""

import numpy as np
from scipy.optimize import brentq
from sklearn.datasets import load_digits

from gpuclust import UMAP
from tests.support.datasets import compute_exact_knn, make_clusters, make_read_only

DIGITS, DIGIT_LABELS = load_digits(return_X_y=True)
DIGITS = make_read_only(DIGITS)
GROUPS, LABELS = make_clusters()
GROUPS = make_read_only(GROUPS)


def make_umap(**parameters):
    return UMAP(**{"random_state": 0, "n_epochs": 60} | parameters)


def compute_directed_graph(X, n_neighbors, connectivity, limit=np.inf):
    directed = np.zeros((len(X), len(X)))
    for row, (spans, listed) in enumerate(zip(*compute_exact_knn(X, n_neighbors - 1), strict=True)):
        distances, indices = spans[spans < limit], listed[spans < limit]
        if not len(distances):
            continue
        steps = np.append(0, distances[distances > 0])
        excess = np.maximum(distances - np.interp(connectivity, np.arange(len(steps)), steps), 0)

        def compute_excess(sigma, excess=excess):
            return np.exp(-excess / sigma).sum() - np.log2(n_neighbors)

        floor = 1e-3 * distances.sum() / n_neighbors
        sigma = floor if compute_excess(floor) > 0 else np.inf
        if compute_excess(floor) <= 0 < compute_excess(1e6):
            sigma = brentq(compute_excess, floor, 1e6)
        directed[row, indices] = np.exp(-excess / sigma)
    return directed


def compute_reference_graph(X, n_neighbors, mix, connectivity):
    directed = compute_directed_graph(X, n_neighbors, connectivity)
    both = directed * directed.T
    return mix * (directed + directed.T - both) + (1 - mix) * both
