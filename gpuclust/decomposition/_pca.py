"""The PCA estimator."""

import numbers
from typing import Any

import numpy as np

from gpuclust._arrays import Array, Cost, Csr, Device, map_blocks, to_host
from gpuclust._base import (
    check_choice,
    check_flag,
    check_integer,
    check_real,
    draw_seed,
    to_output_array,
)
from gpuclust._base.blocks import Blocks
from gpuclust._base.memory import Footprint
from gpuclust._base.parameters import InvalidParameterError
from gpuclust._base.row_wise import is_single_block
from gpuclust._solvers.pca.centered_operator import get_cache_rows
from gpuclust._solvers.pca.driver import Solver, compute_pca
from gpuclust._solvers.pca.svd_solvers import NORMALIZERS
from gpuclust.decomposition._dimension import select_rank_by_mle, select_rank_by_variance
from gpuclust.decomposition._principal_model import PrincipalModel

_SOLVERS = ("auto", "full", "covariance_eigh", "arpack", "randomized")
_TRUNCATED = ("arpack", "randomized")
_FOOTPRINT = Footprint(3, block_factor=2, model_rows=64)


def _get_variance_ratio(n_components: object) -> float:
    """Return `n_components` if it is a number in (0, 1), else 1."""
    is_ratio = isinstance(n_components, numbers.Real) and 0 < (ratio := float(n_components)) < 1
    return ratio if is_ratio else 1.0


class PCA(PrincipalModel):
    """Principal component analysis of dense or sparse rows.

    Columns are centered but not scaled, and sparse input is never densified. Each component's
    largest loading is positive.

    Parameters
    ----------
    n_components : int, float, "mle" or None, default=None
        Number of components to keep. A float in (0, 1) keeps the fewest that explain more than
        that fraction of the variance, and "mle" selects the number by Minka's criterion.
        None keeps `min(X.shape)`, or one fewer with "arpack" and with "auto" on sparse input.
    copy : bool, default=True
        Ignored: the input is never modified.
    whiten : bool, default=False
        Scale scores to unit variance. Components with variance at rounding level score 0.
    svd_solver : {"auto", "full", "covariance_eigh", "arpack", "randomized"}, default="auto"
        "full" is a float64 SVD, for dense input. "covariance_eigh" diagonalizes the covariance
        matrix, or the Gram matrix if n_samples < n_features. "arpack" is block Lanczos.
        "randomized" is approximate. "auto" selects the fastest of the first three, and refits at
        higher precision if a retained variance is within rounding error.
    tol : float, default=0.0
        The relative residual at which Lanczos iteration stops; 0 iterates to the data's precision.
    iterated_power : int or "auto", default="auto"
        Power iterations of "randomized". "auto" is 7 if `n_components < min(X.shape) / 10`, else 4.
    n_oversamples : int, default=10
        Number of random vectors that "randomized" uses in addition to `n_components`.
    power_iteration_normalizer : {"auto", "QR", "LU", "none"}, default="auto"
        How "randomized" orthonormalizes its vectors: by Householder QR, by the triangular factor
        of their Gram matrix ("LU" and "auto"), or not at all.
    random_state : int, RandomState, Generator or None, default=None
        Seeds "arpack" and "randomized". With None, "auto" uses a fixed seed.
    device : {"auto", "cpu", "cuda", "cuda:N"} or None, default=None
        Device to compute on. None uses the configured device.
    n_jobs : int or None, default=None
        Number of CPU threads. None uses the configured value. Results do not depend on it.

    Attributes
    ----------
    components_ : array of shape (n_components_, n_features_in_)
        Orthonormal axes, by decreasing variance.
    explained_variance_ : array of shape (n_components_,)
        Variance along each axis, with divisor `n_samples_ - 1`.
    explained_variance_ratio_ : array of shape (n_components_,)
        Each axis's fraction of the total variance.
    singular_values_ : array of shape (n_components_,)
        Singular values of the centered data.
    mean_ : array of shape (n_features_in_,)
        Column means.
    noise_variance_ : float
        Mean variance of the `min(X.shape) - n_components_` discarded axes.
    n_components_, n_samples_, n_features_in_ : int
        Dimensions of the fit.
    feature_names_in_ : ndarray of str
        Column names, if the input had them.
    device_ : str
        The device used by `fit`.

    Examples
    --------
    >>> from gpuclust import PCA
    >>> pca = PCA(n_components=1).fit([[0, 0], [3, 4], [6, 8]])
    >>> pca.components_.round(2)
    array([[0.6, 0.8]])
    >>> pca.transform([[9, 12]]).round(2)
    array([[10.]])
    """

    _cost = Cost.COVARIANCE

    def __init__(
        self,
        n_components: float | str | None = None,
        *,
        copy: bool = True,
        whiten: bool = False,
        svd_solver: str = "auto",
        tol: float = 0.0,
        iterated_power: int | str = "auto",
        n_oversamples: int = 10,
        power_iteration_normalizer: str = "auto",
        random_state: Any = None,
        device: str | None = None,
        n_jobs: int | None = None,
    ) -> None:
        self.n_components = n_components
        self.copy = copy
        self.whiten = whiten
        self.svd_solver = svd_solver
        self.tol = tol
        self.iterated_power = iterated_power
        self.n_oversamples = n_oversamples
        self.power_iteration_normalizer = power_iteration_normalizer
        self.random_state = random_state
        self.device = device
        self.n_jobs = n_jobs

    def fit_transform(self, X: Any, y: Any = None) -> Array:
        """Fit, and return exactly what `transform(X)` would."""
        with self._enter_fit(X) as device:
            points = self._fit(X, device)
            if not isinstance(points, Blocks) and is_single_block(self, points):
                return to_output_array(self._project_rows(points, device), X)
        return self.transform(X)

    def score_samples(self, X: Any) -> Array:
        """Return each dense row's log density under the probabilistic PCA model."""
        with self._enter_inference() as device:
            xp, points = device.xp, self._validate_points(X, device, reset=False, sparse=False)
            axes, along, across = self._get_model_spectrum(device)
            mean = device.put(self.mean_)
            mean = mean + self._get_mean_rounding(mean)
            weights, (n_rows, n_features) = device.put(1 / along), points.shape

            def compute_distances(rows: slice) -> Array:
                centered = points[rows] - mean
                scores = centered @ axes.T
                if len(axes) == n_features:
                    return scores**2 @ weights
                centered -= scores @ axes
                return scores**2 @ weights + xp.einsum("ij,ij->i", centered, centered) / across

            size = get_cache_rows(n_features)
            squares = xp.concatenate(map_blocks(compute_distances, points, n_rows, size))
            volume = np.log(along).sum() + (n_features - len(axes)) * np.log(across)
            densities = -0.5 * (squares + float(volume + n_features * np.log(2 * np.pi)))
            dtype = np.result_type(points.dtype, self.mean_.dtype)
            densities = xp.maximum(densities, float(np.finfo(dtype).min))
            return to_output_array(densities.astype(dtype), X)

    def score(self, X: Any, y: Any = None) -> float:
        """Return the mean of `score_samples(X)`."""
        return float(to_host(self.score_samples(X)).mean(dtype=np.float64))

    def _check_parameters(self) -> None:
        requested = self.n_components
        is_mle = isinstance(requested, str) and requested == "mle"
        if isinstance(requested, numbers.Integral):
            check_integer("n_components", requested, 0)
        elif not (requested is None or is_mle or _get_variance_ratio(requested) < 1):
            raise InvalidParameterError(
                "The 'n_components' parameter must be an integer, a number in (0, 1), 'mle' or "
                f"None. Got {requested!r} instead."
            )
        check_flag("copy", self.copy)
        check_flag("whiten", self.whiten)
        check_choice("svd_solver", self.svd_solver, _SOLVERS)
        check_real("tol", self.tol)
        if not (isinstance(self.iterated_power, str) and self.iterated_power == "auto"):
            check_integer("iterated_power", self.iterated_power, 0)
        check_integer("n_oversamples", self.n_oversamples, 1)
        check_choice("power_iteration_normalizer", self.power_iteration_normalizer, NORMALIZERS)

    def _resolve_n_components(self, points: Array | Csr | Blocks) -> int:
        requested, solver, max_k = self.n_components, self.svd_solver, min(points.shape)
        is_sparse = isinstance(points, Csr) or getattr(points, "sparse", False)
        if solver == "full" and is_sparse:
            raise TypeError("svd_solver='full' does not take sparse input; use another solver.")
        if requested is None:
            omits_one = solver == "arpack" or (solver == "auto" and is_sparse)
            return max(1, max_k - omits_one)
        if isinstance(requested, numbers.Integral):
            min_k, max_k = int(solver in _TRUNCATED), max_k - (solver == "arpack")
            if not min_k <= int(requested) <= max_k:
                raise ValueError(
                    f"n_components={requested} must be between {min_k} and {max_k} for "
                    f"n_samples={points.shape[0]} and n_features={points.shape[1]} with "
                    f"svd_solver={solver!r}."
                )
            return max(1, int(requested))
        if solver in _TRUNCATED:
            raise ValueError(
                f"n_components={requested!r} needs all the variances, which svd_solver={solver!r} "
                "does not compute; pass an integer or use svd_solver='auto'."
            )
        if requested == "mle" and points.shape[0] < points.shape[1]:
            raise ValueError("n_components='mle' is only supported if n_samples >= n_features.")
        return max_k

    def _create_solver(self, k: int, max_k: int) -> Solver:
        iterations = self.iterated_power
        if isinstance(iterations, str):
            iterations = 7 if k < max_k / 10 else 4
        is_seeded = self.random_state is not None or self.svd_solver in _TRUNCATED
        seed = draw_seed(self.random_state) if is_seeded else 0
        normalizer = self.power_iteration_normalizer
        return Solver(self.svd_solver, self.tol, self.n_oversamples, iterations, normalizer, seed)

    def _fit(self, X: Any, device: Device) -> Array | Csr | Blocks:
        """Fit, and return the validated points."""
        self._check_parameters()
        points = self._validate_points(
            X, device, reset=True, min_rows=2, stream=_FOOTPRINT, any_order=True
        )
        k, requested = self._resolve_n_components(points), self.n_components
        ratio = _get_variance_ratio(requested)
        axes = compute_pca(points, k, self._create_solver(k, min(points.shape)), ratio)
        ratios = (axes.deviations / (axes.total or 1)) ** 2
        resolved = ratios * (axes.deviations > axes.resolution)
        if requested == "mle":
            k = select_rank_by_mle(resolved, points.shape[0])
        elif ratio < 1:
            k = select_rank_by_variance(resolved, ratio)
        self.n_samples_, self.n_components_ = points.shape[0], 0 if requested == 0 else k
        self._set_axes(axes, ratios, self.n_samples_, points.dtype, X)
        return points

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = self.svd_solver != "full"
        return tags
