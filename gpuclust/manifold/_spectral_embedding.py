"""The SpectralEmbedding estimator."""

from collections.abc import Callable
from typing import Any, Self

import numpy as np

from gpuclust._arrays import Array, get_device
from gpuclust._base import (
    check_choice,
    check_integer,
    check_points,
    check_real,
    draw_seed,
    to_output_array,
)
from gpuclust.metrics import _affinity
from gpuclust.metrics._affinity import PRECOMPUTED_AFFINITIES, Affinity, SpectralEstimator


class SpectralEmbedding(SpectralEstimator):
    """Laplacian eigenmaps (Belkin and Niyogi): the lowest eigenvectors of a graph's Laplacian.

    Eigenvectors are computed on the device. Small graphs, and those whose eigenvalues are so
    clustered that a factorization is faster, are solved on the host.

    Parameters
    ----------
    n_components : int, default=2
        The number of coordinates.
    affinity : str or callable, default="nearest_neighbors"
        "nearest_neighbors", "rbf", "precomputed" (affinities), "precomputed_nearest_neighbors"
        (distances), or a function from `X` to its affinity matrix.
    gamma : float, optional
        The coefficient of "rbf". By default 1 / n_features.
    random_state : int, RandomState or Generator, optional
        Seeds the eigensolver and an approximate neighbor graph.
    eigen_solver : {"arpack", "lobpcg", "amg"}, optional
        Accepted and ignored: the solver is chosen from the graph.
    eigen_tol : float or "auto", default="auto"
        The maximum residual, relative to the last eigenvalue. "auto" is 1e-7; 0 is full precision.
    n_neighbors : int, optional
        Neighbors per row, including the row itself. By default `max(n_samples // 10, 2)`.
    target_recall : float, default=1.0
        Below 1, the neighbor graph of 8,192 or more rows is approximate, with this recall.
    n_jobs : int, optional
        CPU threads. By default, all that the process may use. Results do not depend on it.
    device : {"auto", "cpu", "cuda", "cuda:N"}, optional
        By default, the configured device.

    Attributes
    ----------
    embedding_ : array of shape (n_samples, n_components)
    eigenvalues_ : ndarray of shape (n_components,)
        The normalized Laplacian's eigenvalue for each coordinate.
    affinity_matrix_ : array or sparse matrix of shape (n_samples, n_samples)
    n_neighbors_ : int
        For the neighbor affinities.
    gamma_ : float
        For "rbf".
    n_features_in_ : int
    feature_names_in_ : array of str
    device_ : str

    Examples
    --------
    >>> from gpuclust.manifold import SpectralEmbedding
    >>> line = SpectralEmbedding(1, affinity="rbf").fit_transform([[0], [1], [2], [4]])
    >>> line.ravel().argsort().tolist()
    [0, 1, 2, 3]
    """

    def __init__(
        self,
        n_components: int = 2,
        *,
        affinity: str | Callable[[Any], Any] = "nearest_neighbors",
        gamma: float | None = None,
        random_state: Any = None,
        eigen_solver: str | None = None,
        eigen_tol: float | str = "auto",
        n_neighbors: int | None = None,
        target_recall: float = 1.0,
        n_jobs: int | None = None,
        device: str | None = None,
    ) -> None:
        self.n_components = n_components
        self.affinity = affinity
        self.gamma = gamma
        self.random_state = random_state
        self.eigen_solver = eigen_solver
        self.eigen_tol = eigen_tol
        self.n_neighbors = n_neighbors
        self.target_recall = target_recall
        self.n_jobs = n_jobs
        self.device = device

    def _check_parameters(self) -> None:
        check_integer("n_components", self.n_components, 1)
        if not callable(self.affinity):
            choices = ("nearest_neighbors", "rbf", *PRECOMPUTED_AFFINITIES)
            check_choice("affinity", self.affinity, choices)
        if self.gamma is not None:
            check_real("gamma", self.gamma)
        if self.n_neighbors is not None:
            check_integer("n_neighbors", self.n_neighbors, 1)

    def _build_affinity(self, points: Array, X: Any, seed: int) -> Affinity:
        n_samples, n_features = points.shape
        if callable(self.affinity):
            matrix = self.affinity(to_output_array(points, X))
            matrix = check_points(matrix, get_device(points), name="affinity")
            return _affinity.check_affinity(matrix, n_samples)
        if self.affinity == "precomputed":
            return _affinity.check_affinity(points, n_samples)
        if self.affinity == "rbf":
            self.gamma_ = 1 / n_features if self.gamma is None else self.gamma
            return _affinity.build_kernel_affinity(points, "rbf", {"gamma": self.gamma_})
        self.n_neighbors_ = int(self.n_neighbors or max(n_samples // 10, 2))
        return self._build_knn_affinity(points, self.n_neighbors_, seed)

    def fit(self, X: Any, y: Any = None) -> Self:
        """Embed the rows of `X`. `y` is ignored."""
        self._check_parameters()
        tolerance = self._check_solver_params()
        seed, k = draw_seed(self.random_state), int(self.n_components) + 1
        with self._enter_fit(X) as device:
            points = self._validate_points(X, device, reset=True, min_rows=2)
            affinity = self._build_affinity(points, X, seed)
            graph = _affinity.build_laplacian(affinity, k, allow_disconnected=False)
            values, vectors = graph.compute_eigenvectors(k, seed, tolerance, contrasts=True)
            if float(abs(vectors).max()) > float(np.finfo(points.dtype).max):
                raise ValueError(
                    "Some rows have such small affinities that their coordinates overflow float32. "
                    "Lower gamma, drop the outliers, or pass float64."
                )
            self.eigenvalues_ = values[1:]
            self.embedding_ = to_output_array(vectors[:, 1:].astype(points.dtype, order="C"), X)
            self._store_affinity(_affinity.cast_matrix(affinity.matrix, points.dtype), X)
        return self

    def fit_transform(self, X: Any, y: Any = None) -> Array:
        """Fit, and return `embedding_`."""
        return self.fit(X).embedding_
