"""Expectation-maximization: initialization and the iteration loop."""

import itertools
from typing import Any, NamedTuple

import numpy as np

from gpuclust._arrays import Array, get_device, get_namespace
from gpuclust._arrays.synchronization import fetch_scalars, get_check_interval
from gpuclust._base.blocks import Blocks
from gpuclust._base.cluster_count import warn_if_fewer_clusters
from gpuclust._base.progress import track_progress
from gpuclust._solvers.kmeans.driver import (
    make_mean_dataset,
    make_mean_updater,
    run_kmeans,
    scale_tolerance,
)
from gpuclust._solvers.kmeans.kmeans_plusplus import select_initial_rows
from gpuclust.mixture._steps import Mixture, create_e_step, get_fixed_e_step, update_mixture

INIT_METHODS = ("kmeans", "k-means++", "random", "random_from_data")
_KMEANS_ITERATIONS, _KMEANS_TOLERANCE = 300, 1e-4
_SAMPLE_SIZE = 256


class EMParams(NamedTuple):
    """The estimator's parameters that the loop needs."""

    cov_type: str
    reg_covar: float
    max_iter: int
    tolerance: float
    verbose: Any


class EMResult(NamedTuple):
    """A fitted mixture, and the mean log density at the start of each iteration."""

    mixture: Mixture
    bounds: list[float]
    converged: bool


def _check_collapse(is_valid: object) -> None:
    if not is_valid:
        raise ValueError(
            "Fitting the mixture model failed because some components have ill-defined empirical "
            "covariance: they have too few distinct rows, or rows in a lower-dimensional subspace. "
            "Decrease n_components, increase reg_covar, or scale the data."
        )


def _is_finite(mixture: Mixture, dtype: np.dtype[Any]) -> Array:
    xp = get_namespace(mixture.factors)
    is_finite: Array = xp.asarray((abs(mixture.factors) <= float(np.finfo(dtype).max)).all())
    return is_finite


def _init_responsibilities(
    points: Array, k: int, init_params: str, random: np.random.RandomState
) -> tuple[Array, Array, Array | None]:
    """Return approximate initial means, and the arguments of `get_fixed_e_step`."""
    xp, n_rows = get_namespace(points), len(points)
    take = points.take if isinstance(points, Blocks) else points.__getitem__
    if init_params == "random":
        drawn = random.uniform(size=(n_rows, k))
        mean = take(xp.arange(0, n_rows, -(-n_rows // _SAMPLE_SIZE))).mean(axis=0, dtype=np.float64)
        values = get_device(points).put(drawn / drawn.sum(axis=1, keepdims=True))
        return xp.tile(mean, (k, 1)), values, None
    if init_params == "random_from_data":
        rows = xp.asarray(random.choice(n_rows, k, replace=False))
    else:
        dataset, weights = make_mean_dataset(points, k), xp.ones(n_rows)
        rows = select_initial_rows(dataset, weights, k, random)
        if init_params == "kmeans":
            limits = _KMEANS_ITERATIONS, scale_tolerance(_KMEANS_TOLERANCE, points)
            result = run_kmeans(make_mean_updater(dataset, weights, k), take(rows), *limits)
            warn_if_fewer_clusters(result.labels, k)
            return result.centers, result.labels, xp.arange(k)
    return take(rows), xp.arange(n_rows), rows


def init_mixture(
    points: Array, k: int, init_params: str, random: np.random.RandomState, params: EMParams
) -> Mixture:
    """Return the initial mixture for `init_params`, which is one of `INIT_METHODS`."""
    centers, values, keys = _init_responsibilities(points, k, init_params, random)
    values = points.scatter_rows(values) if isinstance(points, Blocks) else values
    spec, centers = (get_fixed_e_step, values, keys), centers.astype(np.float64)
    return update_mixture(points, spec, centers, params.cov_type, params.reg_covar)[0]


def run_em(points: Array, mixture: Mixture, bound: float, params: EMParams) -> EMResult:
    """Iterate until the mean log density, initially `bound`, changes by less than the tolerance.

    A GPU runs several iterations between convergence checks, and discards those after convergence.
    """
    xp, check_interval, bounds = get_namespace(points), get_check_interval(points), list[float]()
    # Smaller responsibilities change no sum, and skipping them saves most of the M step's time.
    negligible = float(np.finfo(points.dtype).eps) ** 2
    options = {"total": params.max_iter}
    steps = iter(track_progress(itertools.count(), "EM", params.verbose, options))
    last, converged = xp.full((), bound), False
    _check_collapse(_is_finite(mixture, points.dtype))
    while len(bounds) < params.max_iter and not converged:
        running, records = xp.ones((), bool), []
        for step in range(min(check_interval, params.max_iter - len(bounds))):
            next(steps)
            spec = create_e_step, mixture, negligible
            updated, density = update_mixture(
                points, spec, mixture.means, params.cov_type, params.reg_covar
            )
            is_valid = _is_finite(updated, points.dtype)
            is_close = abs(density - last) < params.tolerance
            records += [density, is_valid, is_close]
            running = running & is_valid
            if step:
                pairs = zip(updated, mixture, strict=True)
                updated = Mixture(*(xp.where(running, *pair) for pair in pairs))
            mixture, running, last = updated, running & ~is_close, density
        for density, is_valid, converged in fetch_scalars(records).reshape(-1, 3).tolist():
            _check_collapse(is_valid)
            bounds.append(density)
            if converged:
                break
    return EMResult(mixture, bounds, bool(converged))
