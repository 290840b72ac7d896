"""A multivariate normal model of standardized rows with missing values.

Passes over the rows run on the device. The mean and covariance, which are small, are on the host.
"""

import math
import warnings
from typing import NamedTuple

import numpy as np
from sklearn.exceptions import ConvergenceWarning

from gpuclust._arrays import Array, Tuning, get_device, get_namespace, to_host
from gpuclust._arrays.blocks import sum_blocks
from gpuclust._arrays.lapack import call_linalg, invert_triangular
from gpuclust._base import check_points
from gpuclust._base.column_transformer import get_cache_block_rows
from gpuclust._base.memory import require_memory
from gpuclust._base.progress import track_progress
from gpuclust.impute._encoding.statistics import compute_means
from gpuclust_kernels.impute.missing_statistics import (
    CovarianceSums,
    MissingEntries,
    impute_conditional,
)

# Added to each variance, so that columns may be exactly dependent.
_RIDGE = 1e-9
# A worker is one thread on a GPU, and one task of the thread pool on a CPU.
_MIN_ROWS_PER_WORKER = Tuning(cpu=256, gpu=16)
_MAX_WORKERS = Tuning(cpu=64, gpu=2**14)
_MAX_ACCUMULATOR_SIZE = 2**24


class Normal(NamedTuple):
    """A multivariate normal distribution."""

    mean: np.ndarray
    covariance: np.ndarray


class Estimate(NamedTuple):
    """The result of EM, with the log-likelihood of the observed values."""

    normal: Normal
    log_likelihood: float
    n_iter: int


def fit_scaling(values: Array) -> tuple[np.ndarray, np.ndarray]:
    """Return each column's mean and standard deviation. Both are 0 for an empty column."""
    xp, device, observed = get_namespace(values), get_device(values), values == values
    check_points(xp.where(observed, values, 0), device)
    # Relative to one of its own values, a constant column has no rounding error.
    origin = xp.nan_to_num(values[observed.argmax(axis=0), xp.arange(values.shape[1])])
    offsets = values - origin
    means = xp.nan_to_num(compute_means(offsets))
    offsets -= means
    offsets *= offsets
    return to_host(origin + means), np.sqrt(np.nan_to_num(to_host(compute_means(offsets))))


def scale_values(values: Array, center: np.ndarray, scale: np.ndarray) -> Array:
    """Return rows in standard units. Columns with a `scale` of 0 become 0."""
    put = get_device(values).put
    return (values - put(center)) * put(np.divide(1, scale, np.zeros(len(scale)), where=scale > 0))


def _invert_covariance(covariance: np.ndarray) -> tuple[np.ndarray, float]:
    """Return the inverse, and the log of the determinant."""
    lower = call_linalg("cholesky", covariance)
    inverse = invert_triangular(lower, lower=True)
    return inverse.T @ inverse, 2 * np.log(lower.diagonal()).sum()


class IncompleteRows:
    """Rows whose missing values are repeatedly imputed in place. Takes ownership of `rows`."""

    def __init__(self, rows: Array) -> None:
        self.rows, self.device, xp = rows, get_device(rows), get_namespace(rows)
        self.n_rows, self.n_vars = rows.shape
        subject = f"A covariance of {self.n_vars:,} columns"
        hint = "Use SimpleImputer or KNNImputer."
        require_memory(self.device, 80 * self.n_vars**2, subject, hint)
        self.entry_rows, columns = map(xp.ascontiguousarray, xp.nonzero(xp.isnan(rows)))
        offsets = xp.searchsorted(self.entry_rows, xp.arange(self.n_rows + 1))
        self.missing = MissingEntries(offsets, columns)
        self.n_missing = xp.diff(self.missing.offsets)
        max_missing = int(self.n_missing.max())
        limit = min(_MAX_WORKERS.get_for(rows), _MAX_ACCUMULATOR_SIZE // self.n_vars**2)
        self.n_workers = max(1, min(self.n_rows // _MIN_ROWS_PER_WORKER.get_for(rows), limit))
        self.workspace = xp.empty((self.n_workers, max_missing + 1, max(max_missing, 1)))
        per_row = len(columns) / self.n_rows
        self.cost = (self.n_rows + len(columns) * (self.n_vars / 2 + per_row**2)) / self.n_workers

    def fill_missing(
        self, mean: Array, precision: Array, noise: Array | None = None, with_sums: bool = False
    ) -> CovarianceSums:
        """Impute conditional means, plus `noise` if given. Sums are computed if `with_sums`."""
        xp, put, n_workers = self.device.xp, self.device.put, self.n_workers * with_sums
        out = CovarianceSums(xp.zeros((n_workers, self.n_vars, self.n_vars)), xp.zeros(n_workers))
        noise = xp.empty(0) if noise is None else noise
        model = put(precision @ mean), put(precision)
        arguments = self.missing, *model, noise, self.workspace, self.rows
        impute_conditional(self.n_workers, *arguments, out, cost=self.cost)
        return out

    def impute_rows(self, normal: Normal, noise: Array | None = None) -> Array:
        """Return the rows, imputed under `normal`."""
        self.fill_missing(normal.mean, _invert_covariance(normal.covariance)[0], noise)
        return self.rows

    def compute_moments(self) -> tuple[np.ndarray, np.ndarray]:
        """Return the mean and the scatter matrix of the currently imputed rows."""

        def sum_block(block: slice) -> Array:
            rows = self.rows[block]
            return self.device.xp.concatenate([rows.T @ rows, rows.sum(axis=0, keepdims=True)])

        size = max(1024, 4 * get_cache_block_rows(self.n_vars))
        sums = to_host(sum_blocks(sum_block, self.rows, self.n_rows, size))
        mean = sums[-1] / self.n_rows
        return mean, sums[:-1] - self.n_rows * np.outer(mean, mean)

    def count_prior_rows(self) -> int:
        """Return the number of pseudo-rows of independent columns in the prior, which may be 0.

        Without them, a column with few observed values is fitted with no residual variance.
        """
        missing = np.bincount(to_host(self.missing.columns), minlength=self.n_vars)
        min_observed = self.n_rows - int(missing.max())
        is_unbounded = int((self.n_missing == 0).sum()) <= self.n_vars
        return max(2 * (self.n_vars + 1) - min_observed, int(is_unbounded))


def estimate_normal(
    data: IncompleteRows, max_iter: int, tol: float, verbose: object = False
) -> Estimate:
    """Run EM until no mean or covariance changes by more than `tol`."""
    n_rows, identity, prior = data.n_rows, np.eye(data.n_vars), data.count_prior_rows()
    normal = Normal(np.zeros(data.n_vars), identity)
    n_observed = data.rows.size - len(data.entry_rows)
    change = math.inf
    for n_iter in track_progress(range(max_iter + 1), "EM", verbose):
        precision, log_determinant = _invert_covariance(normal.covariance)
        sums = data.fill_missing(normal.mean, precision, with_sums=True)
        mean, scatter = data.compute_moments()
        if change <= tol or n_iter == max_iter:
            break
        conditional = to_host(sums.covariances.sum(axis=0))
        scatter += conditional + np.tril(conditional, -1).T + prior * identity
        covariance = scatter / (n_rows + prior) + _RIDGE * identity
        change = max(abs(mean - normal.mean).max(), abs(covariance - normal.covariance).max())
        normal = Normal(mean, covariance)
    if change > tol:
        warnings.warn(
            f"EM did not converge in {max_iter} iterations: the last step was {change:.2g}. "
            "Raise max_iter or tol, or drop the columns with the most missing values.",
            ConvergenceWarning,
            stacklevel=2,
        )
    # An imputed row's Mahalanobis distance equals that of its observed part under the marginal.
    offset = mean - normal.mean
    distances = (precision * scatter).sum() + n_rows * offset @ precision @ offset
    log_determinants = n_rows * log_determinant - float(sums.log_determinants.sum())
    total = n_observed * math.log(2 * math.pi) + log_determinants + distances
    return Estimate(normal, float(-total / 2), n_iter)


def draw_posterior(data: IncompleteRows, prior: int, rng: np.random.Generator) -> Normal:
    """Draw a distribution from the posterior given the currently imputed rows (Jeffreys' prior)."""
    mean, scatter = data.compute_moments()
    scatter.flat[:: data.n_vars + 1] += prior + _RIDGE * data.n_rows
    # Bartlett decomposition: `triangle @ triangle.T` has a Wishart distribution.
    triangle = np.tril(rng.standard_normal(scatter.shape), -1)
    degrees = data.n_rows + prior - 1 - np.arange(data.n_vars)
    triangle.flat[:: data.n_vars + 1] = np.sqrt(rng.chisquare(degrees))
    root = call_linalg("cholesky", scatter) @ invert_triangular(triangle, lower=True).T
    offset = root @ rng.standard_normal(data.n_vars) / math.sqrt(data.n_rows)
    return Normal(mean + offset, root @ root.T)


def compute_mahalanobis(rows: Array, normal: Normal) -> Array:
    """Return squared Mahalanobis distances from the mean, over each row's observed values."""
    put = get_device(rows).put
    offsets = IncompleteRows(rows).impute_rows(normal) - put(normal.mean)
    return ((offsets @ put(_invert_covariance(normal.covariance)[0])) * offsets).sum(axis=1)
