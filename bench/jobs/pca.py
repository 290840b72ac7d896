"""PCA to 50 components."""

import numpy as np

from bench.jobs import Job


def run_gpuclust(X, _peer):
    from gpuclust import PCA

    return PCA(50, random_state=0).fit_transform(X)


def run_sklearn(X):
    from sklearn.decomposition import PCA

    return PCA(50).fit_transform(X)


def run_sklearnex(X):
    from sklearnex.decomposition import PCA

    return PCA(50).fit_transform(X)


def compute_variance_ratio(X, _labels, scores):
    explained, total = (values.var(axis=0, dtype=np.float64).sum() for values in (scores, X))
    return {"variance": float(explained / total)}


PEERS = {"scikit-learn": run_sklearn, "sklearnex": run_sklearnex}
JOBS = [
    Job("pca-fashion784", "fashion784", run_gpuclust, PEERS, compute_variance_ratio, 1, repeats=5)
]
