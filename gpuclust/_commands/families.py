"""One small workload for each family of kernels, whose result must agree across devices."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
import scipy.sparse

from gpuclust.cluster import (
    CLIQUE,
    DBSCAN,
    HDBSCAN,
    AgglomerativeClustering,
    KMeans,
    KMedians,
    KMedoids,
    KModes,
    Leiden,
)
from gpuclust.decomposition import PCA, TruncatedSVD
from gpuclust.impute import EMImputer, KNNImputer, SimpleImputer
from gpuclust.manifold import MDS, TSNE, UMAP, Isomap, SpectralEmbedding
from gpuclust.metrics import pairwise_distances, silhouette_samples
from gpuclust.mixture import GaussianMixture
from gpuclust.neighbors import NearestNeighbors, knn_graph
from gpuclust.preprocessing import Normalizer, QuantileTransformer, StandardScaler


class Family(NamedTuple):
    """`run(X)` may differ between devices by `tolerance` times its largest magnitude."""

    name: str
    run: Callable[[np.ndarray], np.ndarray]
    tolerance: float = 1e-4


def sample_points(n_samples: int, dtype: type) -> np.ndarray:
    """Return rows near a curved surface in 40 dimensions."""
    rng = np.random.default_rng(0)
    return np.sin(rng.normal(size=(n_samples, 3)) @ rng.normal(size=(3, 40)) / 2).astype(dtype)


def _run_exact_knn(X: np.ndarray) -> np.ndarray:
    return np.stack([knn_graph(X, 5, metric=name, method="exact")[0] for name in ("l2", "cosine")])


def _run_approximate_knn(X: np.ndarray) -> np.ndarray:
    return np.asarray(knn_graph(X, 5, method="approximate", random_state=0)[0].mean(axis=0))


def _run_radius_search(X: np.ndarray) -> np.ndarray:
    graph = NearestNeighbors(radius=0.5).fit(X).radius_neighbors_graph(mode="distance")
    return np.asarray(graph.sum(axis=1))


def _run_large_k(X: np.ndarray) -> np.ndarray:
    return np.asarray(NearestNeighbors(n_neighbors=90).fit(X).kneighbors(X[:50])[0])


def _make_sparse(X: np.ndarray) -> scipy.sparse.csr_matrix:
    return scipy.sparse.csr_matrix(np.tile(X[:300] * (X[:300] > 0.5), 4))


def _run_sparse_knn(X: np.ndarray) -> np.ndarray:
    return np.asarray(knn_graph(_make_sparse(X), 5, metric="cosine")[0])


def _run_sparse_models(X: np.ndarray) -> np.ndarray:
    values = TruncatedSVD(2, random_state=0).fit(_make_sparse(X)).singular_values_
    return np.append(values, KMeans(3, random_state=0).fit(_make_sparse(X)).inertia_ ** 0.5)


def _run_pca(X: np.ndarray) -> np.ndarray:
    return np.asarray(PCA(3).fit_transform(X))


def _run_umap(X: np.ndarray) -> np.ndarray:
    # Later epochs amplify rounding errors, so only the first two are compared.
    model = UMAP(n_epochs=2, learning_rate=0.01, random_state=0).fit(X[:500])
    return np.concatenate([model.embedding_, model.transform(X[500:550])])


def _run_tsne(X: np.ndarray) -> np.ndarray:
    methods = ("exact", "barnes_hut", "fft")
    models = (TSNE(method=method, max_iter=250, random_state=0) for method in methods)
    return np.array([model.fit(X[:200]).kl_divergence_ for model in models])


def _run_pairwise(X: np.ndarray) -> np.ndarray:
    silhouettes = silhouette_samples(X[:300], np.arange(300) % 3)
    return np.vstack([pairwise_distances(X[:300]), silhouettes])


def _run_kmeans(X: np.ndarray) -> np.ndarray:
    # Small and large numbers of centers take different kernels.
    models = KMeans(8, random_state=0), KMeans(len(X) // 30, max_iter=3, random_state=0)
    return np.array([model.fit(X).inertia_ for model in models])


def _run_mixture(X: np.ndarray) -> np.ndarray:
    return np.array(GaussianMixture(3, random_state=0).fit(X[:, :4]).lower_bound_)


def _run_density(X: np.ndarray) -> np.ndarray:
    X_2d = X[:600, :2]
    heights = HDBSCAN().fit(X_2d).linkage_matrix_[:, 2]
    return np.concatenate([DBSCAN(0.03).fit_predict(X_2d), heights])


def _run_linkage(X: np.ndarray) -> np.ndarray:
    models = (AgglomerativeClustering(linkage=name) for name in ("ward", "average"))
    return np.stack([model.fit(X[:200]).linkage_matrix_[:, 2] for model in models])


def _run_kmeans_variants(X: np.ndarray) -> np.ndarray:
    models = KMedians(3, random_state=0), KMedoids(3, random_state=0)
    inertias = [model.fit(X[:200, :8]).inertia_ for model in models]
    return np.array([*inertias, KModes(3, n_init=1, random_state=0).fit(X[:200, :8] > 0).inertia_])


def _run_leiden(X: np.ndarray) -> np.ndarray:
    return np.array(Leiden(n_iterations=1, random_state=0).fit(X[:300]).modularity_)


def _run_clique(X: np.ndarray) -> np.ndarray:
    return np.asarray(CLIQUE(4, threshold=0.05).fit_predict(X[:600, :3]))


def _run_spectral(X: np.ndarray) -> np.ndarray:
    models = (SpectralEmbedding(n_neighbors=10), SpectralEmbedding(affinity="rbf"))
    return np.stack(
        [model.set_params(random_state=0).fit(X[:400]).eigenvalues_ for model in models]
    )


def _run_isomap(X: np.ndarray) -> np.ndarray:
    model = Isomap(n_neighbors=12, n_landmarks=8, random_state=0)
    return np.asarray(model.fit(X[:200]).transform(X[200:250]))


def _run_mds(X: np.ndarray) -> np.ndarray:
    models = (
        MDS(metric_mds=metric, init="random", max_iter=5, random_state=0)
        for metric in (True, False)
    )
    return np.stack([model.fit_transform(X[:60]) for model in models])


def _run_preprocessing(X: np.ndarray) -> np.ndarray:
    dense = [model.fit_transform(X) for model in (StandardScaler(), QuantileTransformer())]
    sparse = [
        model.fit_transform(_make_sparse(X)).toarray()
        for model in (StandardScaler(with_mean=False), Normalizer())
    ]
    return np.concatenate([part.ravel() for part in dense + sparse])


def _run_imputation(X: np.ndarray) -> np.ndarray:
    rng = np.random.default_rng(0)
    noisy = (X[:200, :6] + rng.normal(0, 0.2, (200, 6))).astype(X.dtype)
    noisy[rng.random(noisy.shape) < 0.1] = np.nan
    models = SimpleImputer(strategy="median"), KNNImputer(), EMImputer()
    return np.stack([model.fit_transform(noisy) for model in models])


FAMILIES = (
    Family("exact neighbors", _run_exact_knn),
    Family("approximate neighbors", _run_approximate_knn, 0.02),
    Family("radius neighbors", _run_radius_search),
    Family("large n_neighbors", _run_large_k),
    Family("sparse neighbors", _run_sparse_knn),
    Family("sparse SVD and k-means", _run_sparse_models, 0.01),
    Family("PCA", _run_pca, 1e-3),
    Family("UMAP", _run_umap, 0.01),
    Family("t-SNE", _run_tsne, 0.1),
    Family("distance matrices", _run_pairwise),
    Family("k-means", _run_kmeans, 0.01),
    Family("Gaussian mixture", _run_mixture, 0.01),
    Family("density", _run_density),
    Family("linkage", _run_linkage),
    Family("medians, medoids and modes", _run_kmeans_variants, 0.01),
    Family("Leiden", _run_leiden, 0.02),
    Family("CLIQUE", _run_clique),
    Family("spectral", _run_spectral),
    Family("shortest paths", _run_isomap, 1e-3),
    Family("MDS", _run_mds, 0.01),
    Family("preprocessing", _run_preprocessing),
    Family("imputation", _run_imputation, 1e-3),
)
