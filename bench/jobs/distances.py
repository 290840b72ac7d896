"""Distance matrices, the silhouette, time warping and k-medoids."""

from functools import partial

import numpy as np

from bench.jobs import Job

# Each image's middle rows, read as one series.
SERIES = slice(280, 536)


def run_manhattan(X, _peer):
    from gpuclust.metrics import pairwise_distances

    return pairwise_distances(X, metric="manhattan")


def run_sklearn_manhattan(X):
    from sklearn.metrics import pairwise_distances

    return pairwise_distances(X, metric="manhattan", n_jobs=-1)


def make_labels(X):
    return X[:, :10].argmax(axis=1)


def run_silhouette(X, _peer):
    from gpuclust.metrics import silhouette_score

    return silhouette_score(X, make_labels(X))


def run_sklearn_silhouette(X):
    from sklearn.metrics import silhouette_score

    return silhouette_score(X, make_labels(X))


def run_dtw(X, _peer):
    from gpuclust.metrics import pairwise_distances

    return pairwise_distances(X[:, SERIES].astype(np.float64), metric="dtw")


def run_dtaidistance(X):
    from dtaidistance import dtw

    return dtw.distance_matrix_fast(X[:, SERIES].astype(np.float64), parallel=True)


def run_kmedoids(X, _peer, k):
    from gpuclust.cluster import KMedoids

    return KMedoids(k, random_state=0).fit(X).inertia_


def run_fasterpam(X, k):
    from kmedoids import fasterpam
    from sklearn.metrics import pairwise_distances

    return fasterpam(pairwise_distances(X), k, random_state=0).loss


def compute_mean(_X, _labels, result):
    return {"mean": float(np.mean(result, dtype=np.float64))}


def make_job(name, data, run, peers, target, rows):
    return Job(
        name, data, run, peers, compute_mean, target, rows, repeats=2, warm_up_rows=rows // 8
    )


def make_kmedoids_job(k):
    peers = {"kmedoids": partial(run_fasterpam, k=k)}
    return make_job(f"kmedoids-{k}", "fashion50", partial(run_kmedoids, k=k), peers, 1, 10_000)


JOBS = [
    make_job(
        "manhattan", "fashion50", run_manhattan, {"scikit-learn": run_sklearn_manhattan}, 5, 15_000
    ),
    make_job(
        "silhouette",
        "fashion50",
        run_silhouette,
        {"scikit-learn": run_sklearn_silhouette},
        10,
        40_000,
    ),
    make_job("dtw", "fashion784", run_dtw, {"dtaidistance": run_dtaidistance}, 2, 200),
    make_kmedoids_job(10),
    make_kmedoids_job(100),
]
