"""The GPU's headline jobs, timed from host input to host output, and their quality metrics."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from sklearn.metrics.cluster import contingency_matrix

import gpuclust
from bench import gpu_peers as peers
from bench.quality import K, compute_recall, sample_rows, score_embedding


class Headline(NamedTuple):
    """A job. `run(X, steps)` and each of its `peers` run `steps` epochs or iterations.

    `data` is the suffix of a data set's name, after that of the image set.
    """

    name: str
    data: str
    shape: tuple[int, int]
    run: Callable
    steps: int
    evaluate: Callable
    peers: dict[str, Callable]
    target_seconds: float | None = None


def run_umap(X, steps, metric="euclidean"):
    return gpuclust.UMAP(n_epochs=steps, metric=metric, random_state=0).fit_transform(X)


def run_cosine_umap(X, steps):
    return run_umap(X, steps, "cosine")


def run_tsne(X, steps):
    return gpuclust.TSNE(method="fft", max_iter=steps, random_state=0).fit_transform(X)


def run_kmeans(X, steps):
    init = peers.draw_initial_centers(X)
    model = gpuclust.KMeans(len(init), init=init, max_iter=steps, tol=0).fit(X)
    return model.labels_, model.cluster_centers_


def run_default_kmeans(X, _steps):
    model = gpuclust.KMeans(peers.get_cluster_count(X), random_state=0).fit(X)
    return model.labels_, model.cluster_centers_


def run_exact_knn(X, _steps):
    return gpuclust.knn_graph(X, K, method="exact")


def run_leiden(X, steps):
    model = gpuclust.Leiden(n_iterations=steps, random_state=0).fit(X)
    return model.labels_, model.modularity_


def evaluate_communities(_X, labels, result):
    communities, modularity = result
    counts = contingency_matrix(labels, communities)
    return {"modularity": modularity, "purity": float(counts.max(axis=0).sum() / len(labels))}


def find_nearest(queries, X, k):
    """Return each query's `k` nearest rows, from CuPy's float64 products, without gpuclust."""
    import cupy

    points, neighbors = cupy.asarray(X).astype(np.float64), []
    squares = (points * points).sum(axis=1)
    for block in np.array_split(queries, -(-len(queries) * len(X) // 2**27)):
        scores, ranked = squares - 2 * cupy.asarray(block, np.float64) @ points.T, []
        for _ in range(k):
            ranked.append(scores.argmin(axis=1))
            scores[cupy.arange(len(block)), ranked[-1]] = np.inf
        neighbors.append(cupy.stack(ranked, axis=1).get())
    return np.concatenate(neighbors)


def find_true_neighbors(X):
    return find_nearest(X[sample_rows(X)], X, K + 1)[:, 1:]


def evaluate_clusters(X, _labels, result):
    labels, centers = result
    expected = find_nearest(X, centers, 1)[:, 0]
    inertia = np.square(X - centers[expected]).sum(dtype=np.float64)
    return {"inertia": float(inertia), "nearest": float((labels == expected).mean())}


def evaluate_graph(X, _labels, result):
    return {"recall": compute_recall(result[1][sample_rows(X)], find_true_neighbors(X))}


def evaluate_embedding(X, labels, embedding):
    return score_embedding(X, labels, embedding, expected=find_true_neighbors(X))


def evaluate_cosine_embedding(X, labels, embedding):
    return evaluate_embedding(peers.normalize_rows(X), labels, embedding)


MILLION = 10**6
KMEANS, KNN = {"flashlib": peers.run_flashlib_kmeans}, {"flashlib": peers.run_flashlib_knn}
UMAP, COSINE = {"flashlib": peers.run_flashlib_umap}, {"flashlib": peers.run_flashlib_cosine_umap}
SMALL_UMAP = UMAP | {"torchdr": peers.run_torchdr_umap}
SMALL_TSNE = {"flashlib": peers.run_flashlib_tsne, "torchdr": peers.run_torchdr_tsne}
ROWS_50, ROWS_128 = ("-shifted50", (MILLION, 50)), ("-shifted128", (MILLION, 128))
ROWS_384, TEN_MILLION = ("-shifted384", (MILLION, 384)), ("-shifted50-10m", (10 * MILLION, 50))
HEADLINES = (
    Headline("k-means", *ROWS_128, run_kmeans, 25, evaluate_clusters, KMEANS, 0.1),
    Headline("k-means, defaults", *ROWS_128, run_default_kmeans, 0, evaluate_clusters, {}),
    Headline("exact 15-NN", *ROWS_128, run_exact_knn, 0, evaluate_graph, KNN, 1),
    Headline("UMAP", *ROWS_50, run_umap, 200, evaluate_embedding, UMAP, 0.75),
    Headline("UMAP, cosine", *ROWS_384, run_cosine_umap, 200, evaluate_cosine_embedding, COSINE, 2),
    Headline("t-SNE", *ROWS_50, run_tsne, 1000, evaluate_embedding, {}, 2),
    Headline("Leiden", *ROWS_50, run_leiden, 2, evaluate_communities, {}),
    Headline("UMAP, 10 million", *TEN_MILLION, run_umap, 200, evaluate_embedding, {}, 10),
    Headline("UMAP, images", "784", (70_000, 784), run_umap, 200, evaluate_embedding, SMALL_UMAP),
    Headline("t-SNE, small", "50", (10_000, 50), run_tsne, 1000, evaluate_embedding, SMALL_TSNE),
)
