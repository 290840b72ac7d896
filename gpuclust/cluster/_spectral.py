"""The SpectralClustering estimator, and its methods of assigning labels from eigenvectors."""

from collections.abc import Callable
from typing import Any, Self

import numpy as np
from sklearn.base import ClusterMixin

from gpuclust._arrays import Array, Device, get_namespace, matmul, to_host
from gpuclust._arrays.lapack import call_linalg
from gpuclust._base import check_choice, check_integer, check_real, to_output_array
from gpuclust._base.cluster_count import warn_if_fewer_clusters
from gpuclust._base.parameters import InvalidParameterError
from gpuclust._base.sampling import get_random_state
from gpuclust._solvers.eigen.iterative import compute_gram
from gpuclust.cluster._kmeans.kmeans import KMeans
from gpuclust.metrics import _affinity
from gpuclust.metrics._affinity import PRECOMPUTED_AFFINITIES, Affinity, SpectralEstimator
from gpuclust.metrics._kernels import KERNELS

_MAX_ROTATIONS = 21


def _find_rotation(matrix: Array) -> Array:
    left, _, right = call_linalg("svd", to_host(matrix))
    return get_namespace(matrix).asarray(left @ right)


def assign_by_qr(vectors: Array) -> Array:
    """Rotate the axes toward the rows that a pivoted QR selects (Damle, Minden and Ying, 2019)."""
    xp, residuals, pivots = get_namespace(vectors), vectors.copy(), []
    for _ in range(vectors.shape[1]):
        squares = xp.einsum("ij,ij->i", residuals, residuals)
        pivots.append(int(squares.argmax()))
        axis = residuals[pivots[-1]] / xp.sqrt(xp.maximum(squares[pivots[-1]], 1e-300))
        residuals -= xp.outer(residuals @ axis, axis)
    rotation = _find_rotation(vectors[xp.asarray(pivots)].T)
    return abs(matmul(vectors, rotation)).argmax(axis=1)


def assign_by_rotation(vectors: Array, first: int) -> Array:
    """Alternate between labels and the rotation that fits them best (Yu and Shi, 2003)."""
    xp, k = get_namespace(vectors), vectors.shape[1]
    for axis in (0, 1):
        vectors = vectors / xp.maximum(abs(vectors).max(axis=axis, keepdims=True), 1e-300)
        vectors /= xp.maximum(xp.linalg.norm(vectors, axis=axis, keepdims=True), 1e-300)
    # An isolated row is a zero vector, which cannot serve as an axis.
    overlaps, axis_rows = xp.where(vectors.any(axis=1), 0.0, np.inf), [first]
    for _ in range(k - 1):
        overlaps += abs(vectors @ vectors[axis_rows[-1]])
        axis_rows.append(int(overlaps.argmin()))
    labels = matmul(vectors, vectors[xp.asarray(axis_rows)].T).argmax(axis=1)
    for _ in range(_MAX_ROTATIONS):
        indicators = (labels[:, None] == xp.arange(k)).astype(np.float64)
        rotation = _find_rotation(compute_gram(vectors, indicators))
        previous, labels = labels, matmul(vectors, rotation).argmax(axis=1)
        if bool((previous == labels).all()):
            break
    return labels


class SpectralClustering(ClusterMixin, SpectralEstimator):
    """Normalized cuts (Shi and Malik): clusters in the lowest eigenvectors of a graph's Laplacian.

    The eigenvectors of eigenvalue zero are included, so connected components are separated first.
    The eigensolver is that of `SpectralEmbedding`.

    Parameters
    ----------
    n_clusters : int, default=8
        The number of clusters.
    eigen_solver : {"arpack", "lobpcg", "amg"}, optional
        Accepted and ignored: the solver is chosen from the graph.
    n_components : int, optional
        The number of eigenvectors. By default `n_clusters`.
    random_state : int, RandomState or Generator, optional
        Seeds the label assignment, the eigensolver and an approximate neighbor graph.
    n_init : int, default=10
        The number of k-means runs.
    gamma : float, default=1.0
        The coefficient of the kernels that have one.
    affinity : str or callable, default="rbf"
        "nearest_neighbors", "precomputed" (affinities), "precomputed_nearest_neighbors"
        (distances), or a kernel of `gpuclust.metrics.pairwise_kernels`. Must be non-negative.
    n_neighbors : int, default=10
        Neighbors per row, including the row itself, for the nearest-neighbor affinities.
    eigen_tol : float or "auto", default="auto"
        The maximum residual, relative to the last eigenvalue. "auto" is 1e-7; 0 is full precision.
    assign_labels : {"kmeans", "discretize", "cluster_qr"}, default="kmeans"
        How labels are derived from eigenvectors. The last two give `n_components` clusters.
    degree, coef0 : float, default=3 and 1
        The degree and the constant term of the kernels that have them.
    kernel_params : dict, optional
        Keywords for a callable `affinity`.
    target_recall : float, default=1.0
        Below 1, the neighbor graph of 8,192 or more rows is approximate, with this recall.
    n_jobs : int, optional
        CPU threads. By default, all that the process may use. Results do not depend on it.
    verbose : bool, default=False
        Show progress.
    device : {"auto", "cpu", "cuda", "cuda:N"}, optional
        By default, the configured device.

    Attributes
    ----------
    labels_ : array of shape (n_samples,)
    eigenvalues_ : ndarray of shape (n_components,)
        The normalized Laplacian's lowest eigenvalues. A gap in them suggests a number of clusters.
    affinity_matrix_ : array or sparse matrix of shape (n_samples, n_samples)
    n_features_in_ : int
    feature_names_in_ : array of str
    device_ : str

    Examples
    --------
    >>> from gpuclust.cluster import SpectralClustering
    >>> SpectralClustering(2, random_state=0).fit_predict([[0], [1], [2], [6], [7]]).tolist()
    [1, 1, 1, 0, 0]
    """

    def __init__(
        self,
        n_clusters: int = 8,
        *,
        eigen_solver: str | None = None,
        n_components: int | None = None,
        random_state: Any = None,
        n_init: int = 10,
        gamma: float = 1.0,
        affinity: str | Callable[..., float] = "rbf",
        n_neighbors: int = 10,
        eigen_tol: float | str = "auto",
        assign_labels: str = "kmeans",
        degree: float = 3,
        coef0: float = 1,
        kernel_params: dict[str, Any] | None = None,
        target_recall: float = 1.0,
        n_jobs: int | None = None,
        verbose: bool = False,
        device: str | None = None,
    ) -> None:
        self.n_clusters = n_clusters
        self.eigen_solver = eigen_solver
        self.n_components = n_components
        self.random_state = random_state
        self.n_init = n_init
        self.gamma = gamma
        self.affinity = affinity
        self.n_neighbors = n_neighbors
        self.eigen_tol = eigen_tol
        self.assign_labels = assign_labels
        self.degree = degree
        self.coef0 = coef0
        self.kernel_params = kernel_params
        self.target_recall = target_recall
        self.n_jobs = n_jobs
        self.verbose = verbose
        self.device = device

    def _check_parameters(self) -> None:
        for name in ("n_clusters", "n_init", "n_neighbors"):
            check_integer(name, getattr(self, name), 1)
        if self.n_components is not None:
            check_integer("n_components", self.n_components, 1)
        for name, minimum in ("gamma", 0), ("degree", 0), ("coef0", -np.inf):
            check_real(name, getattr(self, name), minimum)
        check_choice("assign_labels", self.assign_labels, ("kmeans", "discretize", "cluster_qr"))
        if not callable(self.affinity):
            choices = dict.fromkeys(["nearest_neighbors", PRECOMPUTED_AFFINITIES[1], *KERNELS])
            check_choice("affinity", self.affinity, choices)
        if not isinstance(self.kernel_params, dict | None):
            raise InvalidParameterError("The 'kernel_params' parameter must be a dict or None.")
        if not isinstance(self.verbose, bool | np.bool_):
            check_integer("verbose", self.verbose, 0)

    def _build_affinity(self, points: Array, seed: int) -> Affinity:
        if callable(self.affinity):
            return _affinity.build_kernel_affinity(points, self.affinity, self.kernel_params or {})
        if self.affinity == "precomputed":
            return _affinity.check_affinity(points, points.shape[0])
        if self.affinity in KERNELS:
            parameters = {"gamma": self.gamma, "degree": self.degree, "coef0": self.coef0}
            return _affinity.build_kernel_affinity(points, self.affinity, parameters)
        return self._build_knn_affinity(points, int(self.n_neighbors), seed)

    def _assign_labels(self, vectors: Array, rng: np.random.RandomState, device: Device) -> Array:
        if self.verbose:
            print(f"Computing label assignment using {self.assign_labels}")
        vectors = vectors / abs(vectors).max()
        if self.assign_labels != "kmeans":
            if self.assign_labels == "cluster_qr":
                labels = assign_by_qr(vectors)
            else:
                labels = assign_by_rotation(vectors, int(rng.randint(len(vectors))))
            hint = f"assign_labels={self.assign_labels!r} left clusters empty; try 'kmeans'."
            warn_if_fewer_clusters(labels, self.n_clusters, hint, vectors.shape[1])
            return labels
        options = {"verbose": self.verbose, "device": device.name, "n_jobs": self.n_jobs}
        model = KMeans(self.n_clusters, n_init=self.n_init, random_state=rng, **options)  # type: ignore[arg-type]
        return model.fit(vectors).labels_

    def fit(self, X: Any, y: Any = None) -> Self:
        """Cluster the rows of `X`. `y` is ignored."""
        self._check_parameters()
        tolerance = self._check_solver_params()
        rng, k = get_random_state(self.random_state), int(self.n_components or self.n_clusters)
        with self._enter_fit(X) as device:
            points = self._validate_points(X, device, reset=True, min_rows=2)
            if (n_samples := points.shape[0]) < self.n_clusters:
                raise ValueError(f"{n_samples=} should be >= n_clusters={self.n_clusters}.")
            # scikit-learn draws one number per row here; doing so too gives its label seeding.
            seed = int(rng.random_sample(n_samples)[0] * 2**31)
            affinity = self._build_affinity(points, seed)
            graph = _affinity.build_laplacian(affinity, k, allow_disconnected=True)
            self.eigenvalues_, vectors = graph.compute_eigenvectors(k, seed, tolerance)
            labels = self._assign_labels(vectors, rng, device)
            self.labels_ = to_output_array(labels.astype(np.int32), X)
            self._store_affinity(affinity.matrix, X)
        return self
