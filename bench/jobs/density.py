"""DBSCAN, HDBSCAN and OPTICS, and UMAP followed by HDBSCAN."""

from functools import partial

import numpy as np

from bench.jobs import Job


def evaluate_labels(_X, classes, labels):
    from sklearn.metrics import adjusted_mutual_info_score

    quality = {"clusters": int(labels.max()) + 1, "noise": int((labels < 0).sum())}
    if classes is not None:
        quality["ami"] = adjusted_mutual_info_score(classes, labels)
    return quality


def run_gpuclust(X, _peer, name, **parameters):
    from gpuclust import cluster

    return getattr(cluster, name)(**parameters).fit_predict(X)


def run_sklearn(X, name, **parameters):
    from sklearn import cluster

    return getattr(cluster, name)(**parameters).fit_predict(X)


def run_sklearnex_dbscan(X, **parameters):
    from sklearnex.cluster import DBSCAN

    return DBSCAN(**parameters).fit_predict(X)


def run_grid_dbscan(X, **parameters):
    from dbscan import DBSCAN

    return DBSCAN(X.astype(np.float64), **parameters)[0]


def run_hdbscan_rs(X, **parameters):
    from run_hdbscan_rs import HDBSCAN

    return np.asarray(HDBSCAN(**parameters).fit_predict(X.astype(np.float64)))


def cluster_topics(X, umap, cluster):
    """Run the topic-modeling pipeline, with BERTopic's settings."""
    embedding = umap(n_neighbors=15, n_components=5, min_dist=0, metric="cosine").fit_transform(X)
    return cluster(embedding, min_cluster_size=10)


def run_gpuclust_topics(X, peer):
    from gpuclust import UMAP

    return cluster_topics(
        X, partial(UMAP, random_state=0), partial(run_gpuclust, _peer=peer, name="HDBSCAN")
    )


def run_peer_topics(X):
    from umap import UMAP

    return cluster_topics(X, partial(UMAP, compatibility_layout=False), run_hdbscan_rs)


def make_job(label, name, data, peers, target, parameters, **options):
    peers = {key: partial(peer, **parameters) for key, peer in peers.items()}
    run = partial(run_gpuclust, name=name, **parameters)
    return Job(label, data, run, peers, evaluate_labels, target, **options)


GRID = {"dbscan": run_grid_dbscan}
WIDE = {
    "sklearnex": run_sklearnex_dbscan,
    "scikit-learn": partial(run_sklearn, name="DBSCAN", n_jobs=-1),
}
OPTICS = {"scikit-learn": partial(run_sklearn, name="OPTICS")}
ONCE = {"repeats": 1, "warm_up_rows": 1000}

JOBS = [
    make_job("dbscan-geonames", "DBSCAN", "geonames", GRID, 2, {"eps": 0.2, "min_samples": 10}),
    make_job(
        "dbscan-geonames5m", "DBSCAN", "geonames5m", GRID, 1, {"eps": 10, "min_samples": 10}, **ONCE
    ),
    make_job(
        "dbscan-fashion50",
        "DBSCAN",
        "fashion50",
        WIDE,
        3,
        {"eps": 600, "min_samples": 10},
        repeats=1,
    ),
    make_job(
        "hdbscan-geonames",
        "HDBSCAN",
        "geonames",
        {"hdbscan-rs": run_hdbscan_rs},
        2,
        {"min_cluster_size": 10},
    ),
    make_job("optics-geonames", "OPTICS", "geonames", OPTICS, 10, {}, rows=20_000, **ONCE),
    make_job("optics-fashion50", "OPTICS", "fashion50", OPTICS, 10, {}, rows=20_000, **ONCE),
    Job(
        "umap-hdbscan-xlmr384",
        "xlmr384",
        run_gpuclust_topics,
        {"umap-learn, hdbscan-rs": run_peer_topics},
        evaluate_labels,
        2.5,
        repeats=1,
    ),
]
