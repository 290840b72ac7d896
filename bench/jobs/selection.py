"""k-means for k from 2 to 10, with the four criteria that scikit-learn also has."""

import numpy as np

from bench.jobs import Job

KS, SAMPLE = range(2, 11), 5000


def _run_gpuclust(X, _peer=None):
    from gpuclust.selection import choose_k

    criteria = ["elbow", "silhouette", "calinski_harabasz", "davies_bouldin"]
    return choose_k(X, KS, criteria=criteria, sample_size=SAMPLE, random_state=0).scores["elbow"]


def _run_sklearn(X):
    from sklearn import cluster, metrics

    inertias = []
    for k in KS:
        model = cluster.KMeans(k, n_init=3, random_state=0).fit(X)
        metrics.silhouette_score(X, model.labels_, sample_size=SAMPLE, random_state=0)
        metrics.calinski_harabasz_score(X, model.labels_)
        metrics.davies_bouldin_score(X, model.labels_)
        inertias.append(model.inertia_)
    return inertias


def evaluate_inertias(X, _labels, inertias):
    total = X.var(axis=0, dtype=np.float64).sum() * len(X)
    return {"mean fraction explained": float(1 - np.mean(inertias) / total)}


PEERS = {"scikit-learn": _run_sklearn}
JOBS = [
    Job(
        "choose-k-fashion50",
        "fashion50",
        _run_gpuclust,
        PEERS,
        evaluate_inertias,
        1,
        20_000,
        repeats=1,
    )
]
