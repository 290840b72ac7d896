"""k-means: a fixed number of iterations from random rows, and a fit with default settings."""

import importlib
from functools import partial

import numpy as np

from bench.data import IMAGE_SETS, TEXT_SETS
from bench.jobs import Job


def _fit_kmeans(module, k, iterations, X, _peer=None):
    settings = {"random_state": 0}
    if iterations:
        init = X[np.random.default_rng(0).choice(len(X), k, replace=False)]
        settings |= {"init": init, "n_init": 1, "max_iter": iterations, "tol": 0}
    return importlib.import_module(module).KMeans(k, **settings).fit(X).cluster_centers_


def run_superkmeans(k, iterations, X):
    from superkmeans import SuperKMeans

    # Its defaults fit a sample and stop early, which is a different computation.
    every_row = {"sampling_fraction": 1.0, "max_points_per_cluster": len(X)}
    model = SuperKMeans(
        k, X.shape[1], hierarchical=False, iters=iterations, early_termination=False, **every_row
    )
    return model.train(X)


def compute_inertia(X, _labels, centers):
    centers = np.asarray(centers)
    squares, total = (centers**2).sum(axis=1), 0.0
    for block in np.array_split(X, len(X) // 4096 + 1):
        nearest = (squares - 2 * block @ centers.T).argmin(axis=1)
        total += ((block - centers[nearest]) ** 2).sum(dtype=np.float64)
    return {"inertia": float(total)}


def make_job(data, k, iterations, target, shape, rows=None):
    peers = {
        "scikit-learn": partial(_fit_kmeans, "sklearn.cluster", k, iterations),
        "sklearnex": partial(_fit_kmeans, "sklearnex.cluster", k, iterations),
    }
    if iterations:
        peers["superkmeans"] = partial(run_superkmeans, k, iterations)
    run = partial(_fit_kmeans, "gpuclust.cluster", k, iterations)
    options = {"repeats": 1, "warm_up_rows": 6000, "headline": f"k-means, {shape}, k = {k:,}"}
    return Job(f"kmeans-{data}", data, run, peers, compute_inertia, target, rows, **options)


JOBS = [
    *(make_job(f"{images}-shifted50", 256, 50, 3, "1,050,000 × 50") for images in IMAGE_SETS),
    *(make_job(data, 1024, 25, 4, "100,000 × 384", 100_000) for data in TEXT_SETS),
    *(make_job(f"{images}784", 50, None, 3, "70,000 × 784") for images in IMAGE_SETS),
]
