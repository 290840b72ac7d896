"""The Gaussian mixture estimator."""

import math
import warnings
from collections.abc import Callable
from typing import Any, Self

import numpy as np
from sklearn.base import DensityMixin
from sklearn.exceptions import ConvergenceWarning

from gpuclust._arrays import Array, Cost, Device, get_device
from gpuclust._base import (
    Estimator,
    check_choice,
    check_flag,
    check_integer,
    check_real,
    to_output_array,
)
from gpuclust._base.blocks import Blocks
from gpuclust._base.memory import Footprint, require_memory
from gpuclust._base.overflow import cast_if_finite
from gpuclust._base.sampling import get_random_state
from gpuclust._base.state import ArraySpec, StateSpecs
from gpuclust.mixture import _forms, _steps
from gpuclust.mixture._em import INIT_METHODS, EMParams, EMResult, init_mixture, run_em
from gpuclust.mixture._steps import Mixture
from gpuclust_kernels.runtime import thread_pool

_HINT = "Use covariance_type='diag', fewer components, or PCA first."


class GaussianMixture(DensityMixin, Estimator):  # type: ignore[misc]
    """A mixture of Gaussians, fitted to dense rows by expectation-maximization.

    Parameters
    ----------
    n_components : int, default=1
        The number of Gaussians.
    covariance_type : {"full", "tied", "diag", "spherical"}, default="full"
        A matrix for each component, one for all, a diagonal for each, or one variance for each.
    tol : float, default=1e-3
        Stop when the mean log density changes by less than this.
    reg_covar : float, default=1e-6
        Added to every variance, which keeps the covariances invertible.
    max_iter : int, default=100
        The maximum number of iterations of each run. With 0, the initialization is the result.
    n_init : int, default=1
        The number of runs. The one with the highest likelihood is kept.
    init_params : {"kmeans", "k-means++", "random", "random_from_data"}, default="kmeans"
        Initialize from k-means clusters, rows selected by k-means++, random responsibilities, or
        random rows.
    weights_init, means_init, precisions_init : array or None, default=None
        Initial values that override `init_params`, with the shapes of the fitted attributes.
    random_state : int, RandomState, Generator or None, default=None
        Seeds the initialization and `sample`.
    warm_start : bool, default=False
        Continue from the previous fit, if there is one, instead of initializing.
    verbose : int or bool, default=0
        Show a progress bar.
    verbose_interval : int, default=10
        Ignored.
    device : {"auto", "cpu", "cuda", "cuda:N"} or None, default=None
        The device to compute on. None follows the configuration.
    n_jobs : int or None, default=None
        The number of CPU threads; None follows the configuration. Results do not depend on it.

    Attributes
    ----------
    weights_ : array of shape (n_components,)
        The mixture weights, which add up to 1.
    means_ : array of shape (n_components, n_features_in_)
        The components' means.
    covariances_, precisions_, precisions_cholesky_ : array
        Covariances, their inverses, and upper triangular `U` with `U @ U.T` those inverses. For
        k components and d features, the four types have shapes (k, d, d), (d, d), (k, d) and (k,).
    converged_ : bool
        Whether the best run met `tol`.
    n_iter_ : int
        The number of iterations of the best run.
    lower_bounds_ : list of float
        The mean log density at the start of each of those iterations.
    lower_bound_ : float
        The last of `lower_bounds_`.
    n_features_in_ : int
        The number of columns.
    feature_names_in_ : ndarray of str
        Column names, if the input had them.
    device_ : str
        The device of the fit.

    Examples
    --------
    >>> from gpuclust.mixture import GaussianMixture
    >>> model = GaussianMixture(2, random_state=0).fit([[0], [2], [20], [24]])
    >>> sorted(model.means_.ravel().round(3).tolist())
    [1.0, 22.0]
    """

    _cost = Cost.ITERATIVE

    def __init__(
        self,
        n_components: int = 1,
        *,
        covariance_type: str = "full",
        tol: float = 1e-3,
        reg_covar: float = 1e-6,
        max_iter: int = 100,
        n_init: int = 1,
        init_params: str = "kmeans",
        weights_init: Any = None,
        means_init: Any = None,
        precisions_init: Any = None,
        random_state: Any = None,
        warm_start: bool = False,
        verbose: int = 0,
        verbose_interval: int = 10,
        device: str | None = None,
        n_jobs: int | None = None,
    ) -> None:
        self.n_components = n_components
        self.covariance_type = covariance_type
        self.tol = tol
        self.reg_covar = reg_covar
        self.max_iter = max_iter
        self.n_init = n_init
        self.init_params = init_params
        self.weights_init = weights_init
        self.means_init = means_init
        self.precisions_init = precisions_init
        self.random_state = random_state
        self.warm_start = warm_start
        self.verbose = verbose
        self.verbose_interval = verbose_interval
        self.device = device
        self.n_jobs = n_jobs

    def fit(self, X: Any, y: Any = None) -> Self:
        """Fit the mixture to the rows of `X`. `y` is ignored."""
        self._fit(X, return_labels=False)
        return self

    def fit_predict(self, X: Any, y: Any = None) -> Array:
        """Fit, and return exactly what `predict(X)` would."""
        labels = self._fit(X, return_labels=True)
        return self.predict(X) if labels is None else labels

    def predict(self, X: Any) -> Array:
        """Return each row's most probable component."""
        return self._evaluate(X, _steps.predict_components)

    def predict_proba(self, X: Any) -> Array:
        """Return the probability that each row comes from each component."""
        return self._evaluate(X, _steps.compute_responsibilities, downcast=True)

    def score_samples(self, X: Any) -> Array:
        """Return each row's log density."""
        return self._evaluate(X, _steps.compute_log_densities, downcast=True)

    def score(self, X: Any, y: Any = None) -> float:
        """Return the mean log density."""
        return float(self.score_samples(X).mean(dtype=np.float64))

    def bic(self, X: Any) -> float:
        """Return the Bayesian information criterion. Lower is better."""
        return self._compute_criterion(X, math.log)

    def aic(self, X: Any) -> float:
        """Return Akaike's information criterion. Lower is better."""
        return self._compute_criterion(X, lambda _: 2)

    def sample(self, n_samples: int = 1) -> tuple[Array, Array]:
        """Sample rows on the host, and return them and their components, sorted by component."""
        with self._enter_inference():
            check_integer("n_samples", n_samples, 1)
            random, mixture = get_random_state(self.random_state), self._get_mixture(Device())
            counts = random.multinomial(n_samples, mixture.weights / mixture.weights.sum())
            rows = random.standard_normal((n_samples, mixture.means.shape[1]))
            for component, noise in enumerate(np.split(rows, np.cumsum(counts)[:-1])):
                index = min(component, len(mixture.factors) - 1)
                factor, covariance = mixture.factors[index], mixture.covariances[index]
                noise[:] = mixture.means[component] + _forms.scale_noise(noise, factor, covariance)
            labels, like = np.repeat(np.arange(len(counts)), counts), self.means_
            rows = rows.astype(like.dtype, copy=False)
            return to_output_array(rows, like), to_output_array(labels, like)

    def _compute_criterion(self, X: Any, penalty: Callable[[int], float]) -> float:
        densities = self.score_samples(X)
        parameters = _forms.count_free_parameters(self._cov_type, *self.means_.shape)
        return -2 * float(densities.sum(dtype=np.float64)) + parameters * penalty(len(densities))

    @property
    def _cov_type(self) -> str:
        """The covariance type of the fit, which `set_params` cannot change."""
        return str(vars(self).get("_fitted_covariance_type", self.covariance_type))

    @property
    def _state_specs(self) -> StateSpecs:  # type: ignore[override]
        matrices = ArraySpec(_forms.get_matrix_dimensions(self._cov_type))
        return {
            "means_": ArraySpec(("n_components", "n_features")),
            "weights_": ArraySpec(("n_components",)),
            "covariances_": matrices,
            "precisions_cholesky_": matrices,
        }

    def _get_mixture(self, device: Device) -> Mixture:
        weights, means = (device.put(p).astype(np.float64) for p in (self.weights_, self.means_))
        covariances, factors = (
            _forms.to_internal_shape(device.put(values), self._cov_type, means.shape[1])
            for values in (self.covariances_, self.precisions_cholesky_)
        )
        if not len(means):
            raise ValueError("means_ must have at least one component.")
        return Mixture(weights, means, covariances, _forms.to_upper_factors(factors))

    def _evaluate(
        self, X: Any, compute: Callable[[Array, Mixture], Array], *, downcast: bool = False
    ) -> Array:
        with self._enter_inference() as device:
            points = self._validate_points(X, device, reset=False, sparse=False)
            points = points.astype(np.result_type(points.dtype, self.means_.dtype), copy=False)
            values = compute(points, self._get_mixture(device))
            if downcast:
                # As in PCA, a log density saturates at the lowest finite value.
                values = device.xp.maximum(values, float(np.finfo(points.dtype).min))
                values = values.astype(points.dtype, order="C")
            return to_output_array(values, X)

    def _check_params(self) -> EMParams:
        check_integer("n_components", self.n_components, 1)
        check_integer("n_init", self.n_init, 1)
        check_choice("init_params", self.init_params, INIT_METHODS)
        check_integer("verbose_interval", self.verbose_interval, 1)
        if not isinstance(self.verbose, bool | np.bool_):
            check_integer("verbose", self.verbose, 0)
        return EMParams(
            check_choice("covariance_type", self.covariance_type, _forms.COVARIANCE_TYPES),
            check_real("reg_covar", self.reg_covar),
            check_integer("max_iter", self.max_iter, 0),
            check_real("tol", self.tol),
            self.verbose,
        )

    def _check_size(self, device: Device, n_rows: int, n_features: int) -> None:
        k = self.n_components
        if n_rows < k:
            raise ValueError(
                f"Expected n_samples >= n_components but got n_components = {k}, "
                f"n_samples = {n_rows}."
            )
        if self.covariance_type in ("full", "tied"):
            size = 8 * k * n_features**2 * (8 + 2 * thread_pool.get_thread_count())
            description = f"Fitting {k:,} covariance matrices of {n_features:,} × {n_features:,}"
            require_memory(device, size, description, _HINT)

    def _run_best_of_n(self, points: Array, device: Device, params: EMParams) -> EMResult:
        k, random = self.n_components, get_random_state(self.random_state)
        inits = self.weights_init, self.means_init, self.precisions_init
        parts = _forms.check_init_params(params.cov_type, k, points.shape[1], *inits)
        parts = {name: device.put(part) for name, part in parts.items()}
        if len(parts) == len(Mixture._fields):
            return run_em(points, Mixture(**parts), -math.inf, params)
        mixtures = (
            init_mixture(points, k, self.init_params, random, params)._replace(**parts)
            for _ in range(self.n_init)
        )
        runs = (run_em(points, mixture, -math.inf, params) for mixture in mixtures)
        return max(runs, key=lambda run: run.bounds[-1:])

    def _fit(self, X: Any, *, return_labels: bool) -> Array | None:
        """Fit, and with `return_labels` return the labels, unless `X` is processed in blocks."""
        params = self._check_params()
        is_warm = check_flag("warm_start", self.warm_start) and hasattr(self, "converged_")
        previous = None
        if is_warm:
            self._check_state()
            previous = self._get_mixture(Device()), self.lower_bound_, self._cov_type
        with self._enter_fit(X) as device:
            footprint = self._get_query_footprint()
            points = self._validate_points(
                X, device, reset=True, sparse=False, min_rows=2, stream=footprint
            )
            self._check_size(device, *points.shape)
            # For blocks, this is the host.
            driver = get_device(points)
            if previous is None:
                run = self._run_best_of_n(points, driver, params)
            else:
                mixture, bound, cov_type = previous
                shape = cov_type, *mixture.means.shape
                if shape != (params.cov_type, self.n_components, points.shape[1]):
                    raise ValueError(
                        "warm_start needs the covariance_type, n_components and number of "
                        f"features of the previous fit: {shape}."
                    )
                run = run_em(points, Mixture(*map(driver.put, mixture)), bound, params)
            self._store_result(run, points.dtype, X)
            if run.bounds and not run.converged:
                message = "EM did not converge. Increase max_iter or tol, or change init_params."
                warnings.warn(message, ConvergenceWarning, stacklevel=3)
            if return_labels and not isinstance(points, Blocks):
                labels = _steps.predict_components(points, self._get_mixture(device))
                return to_output_array(labels, X)
        return None

    def _get_query_footprint(self) -> Footprint:
        k, is_full = self.n_components, self.covariance_type in ("full", "tied")
        return Footprint(3, 200 + 8 * k, 16 * k, 6 * k * is_full, block_factor=3, hint=_HINT)

    def _store_result(self, run: EMResult, dtype: np.dtype[Any], like: Any) -> None:
        def to_output(values: Array) -> Array:
            return to_output_array(cast_if_finite(values, dtype), like)

        weights, means, covariances, factors = run.mixture
        precisions = factors @ factors.transpose(0, 2, 1) if factors.ndim == 3 else factors**2
        self._fitted_covariance_type = cov_type = self.covariance_type
        self.weights_, self.means_ = to_output(weights), to_output(means)
        self.covariances_, self.precisions_, self.precisions_cholesky_ = (
            to_output(_forms.to_public_shape(part, cov_type))
            for part in (covariances, precisions, factors)
        )
        self.converged_, self.n_iter_ = run.converged, len(run.bounds)
        self.lower_bounds_ = run.bounds
        self.lower_bound_ = run.bounds[-1] if run.bounds else -math.inf
