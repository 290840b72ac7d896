"""The self-organizing map against MiniSom, whose quantization error it must reach."""

import numpy as np

from bench.jobs import Job

SIDE = 15


def run_gpuclust(X, _peer=None):
    from gpuclust.cluster import SelfOrganizingMap

    return SelfOrganizingMap(SIDE, SIDE, random_state=0).fit(X).cluster_centers_


def run_minisom(X):
    from minisom import MiniSom

    # One epoch of its online rule, which is its fastest way to a low error.
    som = MiniSom(SIDE, SIDE, X.shape[1], sigma=1.5, random_seed=0)
    som.random_weights_init(X)
    som.train(X, len(X), random_order=True)
    return som.get_weights().reshape(SIDE * SIDE, -1)


def compute_errors(X, _labels, units):
    from sklearn.neighbors import NearestNeighbors

    distances, nearest = NearestNeighbors(n_neighbors=2).fit(units).kneighbors(X)
    steps = abs(np.diff(np.divmod(nearest, SIDE), axis=2)).max(axis=0)
    return {"quantization": float(distances[:, 0].mean()), "topographic": float((steps > 1).mean())}


JOBS = [
    Job(
        "som-fashion50",
        "fashion50",
        run_gpuclust,
        {"minisom": run_minisom},
        compute_errors,
        10,
        repeats=1,
        warm_up_rows=3000,
    )
]
