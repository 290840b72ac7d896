"""Search for many neighbors, and distances between high-dimensional float64 rows."""

import numpy as np

from bench.jobs import Job
from bench.jobs.distances import compute_mean

N_NEIGHBORS = 500


def run_knn(X, _peer):
    from gpuclust import NearestNeighbors

    return NearestNeighbors(n_neighbors=N_NEIGHBORS).fit(X).kneighbors()[0]


def run_sklearn_knn(X):
    from sklearn.neighbors import NearestNeighbors

    return NearestNeighbors(n_neighbors=N_NEIGHBORS).fit(X).kneighbors()[0]


def run_euclidean(X, _peer):
    from gpuclust.metrics import pairwise_distances

    return pairwise_distances(X.astype(np.float64))


def run_sklearn_euclidean(X):
    from sklearn.metrics import pairwise_distances

    return pairwise_distances(X.astype(np.float64))


def make_job(name, data, run, peer, rows):
    return Job(name, data, run, {"scikit-learn": peer}, compute_mean, 1, rows, warm_up_rows=1000)


JOBS = [
    make_job("knn-exact-500", "fashion50", run_knn, run_sklearn_knn, 15_000),
    make_job("euclidean-float64", "fashion784", run_euclidean, run_sklearn_euclidean, 8000),
]
