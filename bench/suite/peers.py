"""Adapters that make a peer's call equivalent to gpuclust's."""

from functools import partial

import numpy as np
import pandas as pd
import scipy.stats
from sklearn import metrics, neighbors, preprocessing


def run_fastcluster(X, linkage="ward"):
    import fastcluster
    from scipy.cluster.hierarchy import fcluster

    stored = linkage in ("average", "complete") or X.shape[1] > 10
    tree = (fastcluster.linkage if stored else fastcluster.linkage_vector)(X, linkage)
    return fcluster(tree, 2, "maxclust")


def run_grid_dbscan(X, eps, min_samples=5):
    from dbscan import DBSCAN

    if X.shape[1] > 3:
        raise ValueError(f"the grid supports at most 3 columns, got {X.shape[1]}")
    return DBSCAN(np.asarray(X, np.float64), eps, min_samples)


def run_hdbscan_rs(X, **options):
    from run_hdbscan_rs import HDBSCAN

    return HDBSCAN(**options).fit_predict(np.ascontiguousarray(X, np.float64))


def run_fasterpam(X, random_state):
    import kmedoids

    return kmedoids.fasterpam(metrics.pairwise_distances(X), 8, random_state=random_state)


def run_minisom(X, random_state):
    from minisom import MiniSom

    X = np.asarray(X)
    som = MiniSom(10, 10, X.shape[1], sigma=1.5, random_seed=random_state)
    som.random_weights_init(X)
    som.train(X, len(X), random_order=True)


def run_h2pack(X):
    from tsne_h2pack import TSNE

    return TSNE(max_iter=1000, n_jobs=-1).fit_transform(X)


def build_exact_graph(X, n_neighbors):
    return neighbors.NearestNeighbors(n_neighbors=n_neighbors).fit(X).kneighbors()


def compute_k_distances(X):
    return np.sort(build_exact_graph(X, 4)[0][:, -1])


def compute_z_scores(X):
    scale = scipy.stats.median_abs_deviation(X, scale="normal")
    return (X - np.median(X, axis=0)) / scale


def drop_rows(X):
    return pd.DataFrame(X).dropna()


def make_transformer(function):
    """Return scikit-learn's transformer for a function, checking its input as gpuclust does."""

    class Transformer(preprocessing.FunctionTransformer):
        def __init__(self):
            super().__init__(function, validate=True, accept_sparse=True)

    return {"scikit-learn": Transformer}


def choose_k(X, ks, criteria, random_state):
    from sklearn.cluster import KMeans

    silhouette = partial(metrics.silhouette_score, sample_size=5000, random_state=random_state)
    for k in ks:
        labels = KMeans(k, n_init=3, random_state=random_state).fit_predict(X)
        for score in (silhouette, metrics.calinski_harabasz_score, metrics.davies_bouldin_score):
            score(X, labels)
