"""The spectral methods, and the distance-preserving embeddings."""

import importlib
from functools import partial

import numpy as np

from bench.jobs import Job

GRAPH = {"affinity": "nearest_neighbors", "n_neighbors": 10, "random_state": 0}
RANDOM_INIT = {"init": "random", "random_state": 0}


def fit_model(library, name, options, X, _peer=None):
    module = "cluster" if name == "SpectralClustering" else "manifold"
    return getattr(importlib.import_module(f"{library}.{module}"), name)(**options).fit(X)


def compute_residual(_X, _labels, model):
    """Return the largest eigenvector residual, relative to its eigenvalue."""
    from scipy.sparse.csgraph import laplacian

    matrix, roots = laplacian(model.affinity_matrix_.astype("f8"), normed=True, return_diag=True)
    vectors = model.embedding_ * roots[:, None]
    vectors /= np.linalg.norm(vectors, axis=0)
    values = (vectors * (matrix @ vectors)).sum(axis=0)
    errors = np.linalg.norm(matrix @ vectors - vectors * values, axis=0) / values
    return {"sum of eigenvalues": values.sum(), "residual": errors.max()}


def compute_nmi(_X, labels, model):
    from sklearn.metrics import normalized_mutual_info_score

    return {"NMI": normalized_mutual_info_score(labels, model.labels_)}


def get_stress(_X, _labels, model):
    return {"stress": model.stress_, "iterations": model.n_iter_}


def sum_squares(_X, _labels, model):
    return {"sum of squares": np.square(model.embedding_, dtype="f8").sum()}


def get_error(_X, _labels, model):
    return {"reconstruction error": model.reconstruction_error_}


def make_job(label, name, options, quality, target, rows=None, solvers=()):
    # scikit-learn's default solver factors the graph, which takes minutes on all the rows.
    settings = {f"sklearn-{solver}": options | {"eigen_solver": solver} for solver in solvers}
    peers = {
        peer: partial(fit_model, "sklearn", name, peer_options)
        for peer, peer_options in (settings or {"sklearn": options}).items()
    }
    run, warm_up = partial(fit_model, "gpuclust", name, options), 600 if rows else 9_000
    return Job(label, "fashion50", run, peers, quality, target, rows, 1, warm_up)


FASTEST_SOLVERS = {"solvers": ("amg", "lobpcg")}
JOBS = [
    make_job(
        "spectral-embedding", "SpectralEmbedding", GRAPH, compute_residual, 5, **FASTEST_SOLVERS
    ),
    make_job(
        "spectral-clustering",
        "SpectralClustering",
        GRAPH | {"n_clusters": 10},
        compute_nmi,
        5,
        **FASTEST_SOLVERS,
    ),
    make_job("mds-metric", "MDS", RANDOM_INIT | {"max_iter": 30}, get_stress, 5, 5_000),
    make_job(
        "mds-non-metric",
        "MDS",
        RANDOM_INIT | {"max_iter": 5, "metric_mds": False},
        get_stress,
        5,
        5_000,
    ),
    make_job("mds-classical", "ClassicalMDS", {"metric": "manhattan"}, sum_squares, 1, 2_500),
    make_job("isomap", "Isomap", {}, sum_squares, 5, 5_000),
    make_job(
        "lle", "LocallyLinearEmbedding", {"n_neighbors": 10, "random_state": 0}, get_error, 1, 8_000
    ),
]
