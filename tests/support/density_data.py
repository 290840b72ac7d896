"""Data for density-based clustering and tree search."""

import numpy as np

from tests.support.datasets import make_clusters, make_read_only


def make_duplicates(kind, seed=0):
    random = np.random.default_rng(seed)
    X = make_clusters(150, 2, 2, seed)[0]
    return {
        "copies": np.vstack([X, *[X[:2]] * 25]),
        "grid": np.round(2 * X),
        "resampled": X[random.integers(0, 50, 150)],
        "constant": np.ones((40, 2)),
    }[kind]


SHAPES = [(700, 2), (200, 10)]


def make_planar_blobs(n_rows, n_features, seed=0):
    """Return adjacent 2-D clusters of unequal density, with small noise in other columns."""
    random = np.random.default_rng(seed)
    X = random.normal(size=(n_rows, n_features)) * 0.02
    labels = random.integers(0, 6, n_rows)
    scales, centers = random.uniform(0.2, 1, (6, 1)), random.uniform(0, 8, (6, 2))
    X[:, :2] = random.normal(size=(n_rows, 2)) * scales[labels] + centers[labels]
    return make_read_only(X, "f8")


def make_degenerate_datasets(n_rows=700):
    random = np.random.default_rng(0)
    plain = random.normal(size=(n_rows, 2))
    return {
        "plain": plain,
        "offset": plain + 1.7e9,
        "far outlier": np.vstack([[-1e30, 1e30], plain[1:]]),
        "grid": random.integers(0, 12, (n_rows, 2)),
        "duplicates": plain[random.integers(0, 4, n_rows)],
        "constant": np.full((n_rows, 2), 3.0),
        "line": plain * [1, 0],
        "every scale": np.abs(plain) * 2.0 ** -(np.arange(n_rows)[:, None] % 350),
    }


DATASETS_2D = {name: make_read_only(X, "f8") for name, X in make_degenerate_datasets().items()}
