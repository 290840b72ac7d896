"""The TruncatedSVD estimator."""

from typing import Any

import numpy as np

from gpuclust._arrays import Array, Cost, Device, to_host
from gpuclust._base import check_choice, check_integer, check_real, draw_seed, to_output_array
from gpuclust._base.overflow import cast_if_finite
from gpuclust._solvers.pca.centered_operator import center_points
from gpuclust._solvers.pca.driver import Solver
from gpuclust._solvers.pca.svd_solvers import NORMALIZERS
from gpuclust._solvers.pca.truncated_svd import compute_singular_axes
from gpuclust.decomposition._principal_model import _LinearProjection
from gpuclust.decomposition._projection import apply_affine


class TruncatedSVD(_LinearProjection):
    """The leading singular vectors of dense or sparse data, without centering.

    On term counts this is latent semantic analysis. Each component's largest loading is positive.

    Parameters
    ----------
    n_components : int, default=2
        Number of components to keep. "randomized" returns at most n_samples.
    algorithm : {"randomized", "arpack"}, default="randomized"
        "randomized" is approximate subspace iteration, replaced by an exact solver where that is
        cheaper. "arpack" runs block Lanczos to convergence.
    n_iter : int, default=5
        Power iterations of "randomized".
    n_oversamples : int, default=10
        Number of random vectors that "randomized" uses in addition to `n_components`.
    power_iteration_normalizer : {"auto", "QR", "LU", "none"}, default="auto"
        How "randomized" orthonormalizes its vectors, as in `PCA`.
    random_state : int, RandomState, Generator or None, default=None
        Seeds the initial vectors.
    tol : float, default=0.0
        The relative residual at which "arpack" stops; 0 iterates to the data's precision.
    device : {"auto", "cpu", "cuda", "cuda:N"} or None, default=None
        Device to compute on. None uses the configured device.
    n_jobs : int or None, default=None
        Number of CPU threads. None uses the configured value. Results do not depend on it.

    Attributes
    ----------
    components_ : array of shape (n_components, n_features_in_)
        Orthonormal right singular vectors.
    singular_values_ : array of shape (n_components,)
        Their singular values, in decreasing order.
    explained_variance_ : array of shape (n_components,)
        Variance of the training scores, with divisor n_samples. It need not be decreasing.
    explained_variance_ratio_ : array of shape (n_components,)
        Each component's fraction of the total variance.
    n_features_in_ : int
        Number of features seen in `fit`.
    feature_names_in_ : ndarray of str
        Column names, if the input had them.
    device_ : str
        The device used by `fit`.

    Examples
    --------
    >>> from gpuclust.decomposition import TruncatedSVD
    >>> TruncatedSVD(n_components=1).fit_transform([[3, 4], [6, 8]]).round(2)
    array([[ 5.],
           [10.]])
    """

    _cost = Cost.ITERATIVE

    def __init__(
        self,
        n_components: int = 2,
        *,
        algorithm: str = "randomized",
        n_iter: int = 5,
        n_oversamples: int = 10,
        power_iteration_normalizer: str = "auto",
        random_state: Any = None,
        tol: float = 0.0,
        device: str | None = None,
        n_jobs: int | None = None,
    ) -> None:
        self.n_components = n_components
        self.algorithm = algorithm
        self.n_iter = n_iter
        self.n_oversamples = n_oversamples
        self.power_iteration_normalizer = power_iteration_normalizer
        self.random_state = random_state
        self.tol = tol
        self.device = device
        self.n_jobs = n_jobs

    def fit_transform(self, X: Any, y: Any = None) -> Array:
        """Fit, and return exactly what `transform(X)` would."""
        with self._enter_fit(X) as device:
            return to_output_array(self._fit(X, device), X)

    def _create_solver(self) -> Solver:
        normalizer = self.power_iteration_normalizer
        return Solver(
            check_choice("algorithm", self.algorithm, ("arpack", "randomized")),
            tolerance=check_real("tol", self.tol),
            n_oversamples=check_integer("n_oversamples", self.n_oversamples, 1),
            iterations=check_integer("n_iter", self.n_iter, 0),
            normalizer=check_choice("power_iteration_normalizer", normalizer, NORMALIZERS),
            seed=draw_seed(self.random_state),
        )

    def _fit(self, X: Any, device: Device) -> Array:
        """Fit, and return the scores."""
        k, solver = check_integer("n_components", self.n_components, 1), self._create_solver()
        points = self._validate_points(X, device, reset=True)
        (n_rows, n_features), dtype = points.shape, points.dtype
        if k > n_features:
            raise ValueError(f"n_components({k}) must be <= n_features({n_features}).")
        if solver.name == "arpack" and k >= min(n_rows, n_features):
            raise ValueError(
                f"n_components({k}) must be < min(n_samples={n_rows}, n_features={n_features}) "
                "with algorithm='arpack'."
            )
        axes = compute_singular_axes(points, min(k, n_rows), solver)
        components = axes.rows.astype(dtype, order="C")
        scores = apply_affine(points, None, components.T)
        moments = center_points(scores)
        deviations = np.sqrt(to_host(moments.squares) / n_rows) / moments.scale
        ratios = (deviations / (axes.deviation or np.inf)) ** 2
        self.components_ = to_output_array(components, X)
        self.singular_values_ = to_output_array(cast_if_finite(axes.values, dtype), X)
        self.explained_variance_ = to_output_array(cast_if_finite(deviations**2, dtype), X)
        self.explained_variance_ratio_ = to_output_array(ratios.astype(dtype), X)
        return scores
