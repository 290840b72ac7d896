"""Quality metrics for the benchmarks, computed with NumPy and SciPy alone."""

import numpy as np
from scipy.spatial import KDTree
from scipy.stats import spearmanr

K = 15
SAMPLE = 2000


def _prepare_rows(X, metric):
    X = X.astype(np.float64)
    X = X / np.maximum(np.linalg.norm(X, axis=1), 1e-30)[:, None] if metric == "cosine" else X
    return X - X.mean(axis=0)


def sample_rows(X):
    return np.random.default_rng(12345).choice(len(X), min(SAMPLE, len(X)), replace=False)


def find_exact_neighbors(X, metric):
    """Return the K nearest other rows of the sampled rows."""
    X, rows = _prepare_rows(X, metric), sample_rows(X)
    squares = np.einsum("ij,ij->i", X, X)
    indices = []
    for block in np.array_split(rows, -(-len(rows) * len(X) // 2**25)):
        scores = squares - 2 * X[block] @ X.T
        scores[np.arange(len(block)), block] = np.inf
        indices.append(np.argpartition(scores, K, axis=1)[:, :K].copy())
    return np.concatenate(indices)


def compute_recall(indices, expected):
    return float((indices[:, :, None] == expected[:, None, :]).any(axis=1).mean())


def score_graph(X, _labels, indices, metric):
    return {"recall": compute_recall(indices[sample_rows(X)], find_exact_neighbors(X, metric))}


def score_embedding(X, labels, Y, metric="euclidean", expected=None):
    """Return neighbor recall, the rank correlation of distances, and label purity."""
    rows = sample_rows(X)
    expected = find_exact_neighbors(X, metric) if expected is None else expected
    tree = KDTree(Y)
    neighbors = tree.query(Y[rows], K + 1)[1][:, 1:]
    a, b = np.random.default_rng(0).integers(len(rows), size=(2, 50_000))
    high, low = _prepare_rows(X[rows], metric), Y[rows]
    distances = [np.linalg.norm(points[a] - points[b], axis=1) for points in (high, low)]
    quality = {
        "recall": compute_recall(neighbors, expected),
        "rank": float(spearmanr(*distances).statistic),
    }
    if labels is not None:
        # Purity needs no true neighbors, so it can use a larger, less noisy sample.
        purity_rows = np.arange(0, len(Y), len(Y) // 100_000 + 1)
        purity_neighbors = tree.query(Y[purity_rows], K + 1)[1][:, 1:]
        quality["purity"] = float((labels[purity_neighbors] == labels[purity_rows, None]).mean())
    return quality
