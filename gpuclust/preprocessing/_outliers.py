"""Outlier detection, for use before scaling or clustering."""

from typing import Any, NamedTuple

import numpy as np
from scipy.special import chdtri, ndtri

from gpuclust._arrays import (
    Array,
    Cost,
    get_device,
    get_namespace,
    matmul,
    resolve_device,
    to_host,
    use_device,
)
from gpuclust._base import check_choice, check_real, to_output_array
from gpuclust._base.column_transformer import read_numeric_input, to_checked_floats
from gpuclust._base.frames import ColumnNames, get_column_names
from gpuclust._public_module import pickle_by_public_name
from gpuclust._solvers.pca.driver import Solver, compute_pca
from gpuclust.preprocessing._affine import compute_standard_scale, guard_scale, is_rounding_error
from gpuclust.preprocessing._order_statistics import compute_quantiles
from gpuclust.preprocessing._summary import summarize_matrix

# Iglewicz and Hoaglin's (1993) limit for robust z-scores.
_Z_LIMIT = 3.5
# The fraction of normally distributed rows beyond the default Mahalanobis threshold.
_TAIL = 0.001
_MEDIAN = np.array([0.5])


@pickle_by_public_name
class OutlierScreen(NamedTuple):
    """The result of `screen_outliers`.

    Attributes
    ----------
    outliers : boolean array of shape (n_samples,)
        Whether each row's score is above the threshold.
    scores : array of shape (n_samples,)
        Each row's largest absolute robust z-score, or its Mahalanobis distance.
    threshold : float
        The threshold that was applied.
    """

    outliers: Array
    scores: Array
    threshold: float


def _compute_robust_z(matrix: Array, names: ColumnNames) -> Array:
    device = get_device(matrix)
    medians = compute_quantiles(matrix, _MEDIAN)[0]
    centered = (matrix - device.put(medians)).astype(matrix.dtype, copy=False)
    deviations = abs(centered)
    scales = compute_quantiles(deviations, _MEDIAN)[0] / ndtri(0.75)
    if (is_tied := is_rounding_error(scales, medians)).any():
        means = summarize_matrix(deviations, names=names).means
        scales = np.where(is_tied, means * np.sqrt(np.pi / 2), scales)
    centered /= device.put(guard_scale(scales, medians))
    return centered


def _compute_mahalanobis(matrix: Array, names: ColumnNames) -> tuple[Array, int]:
    """Return the Mahalanobis distances, and the numerical rank of the data."""
    device, xp = get_device(matrix), get_namespace(matrix)
    is_complete = ~xp.isnan(matrix).any(axis=1)
    rows, n_features = matrix[is_complete], matrix.shape[1]
    if len(rows) < n_features + 2:
        raise ValueError(
            f"Mahalanobis distances in {n_features} columns need at least {n_features + 2} rows "
            f"without NaN; got {len(rows)}. Impute, reduce the dimension, or use method='robust_z'."
        )
    summary = summarize_matrix(rows, names=names)
    summary.check_magnitudes(names)
    scales = compute_standard_scale(summary, summary.squares / len(rows))
    rows = (rows - device.put(summary.means)) / device.put(scales)
    axes = compute_pca(rows, n_features, Solver())
    # Standardizing amplifies the input's rounding error, which must not count towards the rank.
    epsilon = np.finfo(matrix.dtype).eps
    rounding = epsilon * (abs(summary.means) / scales + 4) * (summary.squares > 0)
    floors = axes.resolution + np.sqrt(to_host(axes.rows) ** 2 @ rounding**2) / 2
    is_resolved = axes.deviations > floors
    divisors = device.put(np.where(is_resolved, axes.deviations, np.inf))
    whitened = matmul(rows, axes.rows.T / divisors)
    distances = xp.full(len(matrix), np.nan, matrix.dtype)
    distances[is_complete] = xp.sqrt(xp.einsum("ij,ij->i", whitened, whitened))
    return distances, int(is_resolved.sum())


def robust_z_scores(X: Any, *, device: str | None = None, n_jobs: int | None = None) -> Array:
    """Return each value's distance from its column's median, in robust standard deviations.

    The unit is the median absolute deviation, scaled to match the standard deviation of normal
    data. If over half of a column is one value, the mean absolute deviation is used instead.

    Parameters
    ----------
    X : array or data frame of shape (n_samples, n_features)
        Dense numbers. NaN is left out, and stays NaN.
    device : {"auto", "cpu", "cuda", "cuda:N"} or None, default=None
        Device to compute on. None uses the configured device.
    n_jobs : int or None, default=None
        Number of CPU threads. None uses the configured value. Results do not depend on it.

    Returns
    -------
    array of shape (n_samples, n_features)

    Examples
    --------
    >>> from gpuclust.preprocessing import robust_z_scores
    >>> robust_z_scores([[1], [2], [3], [4], [13]]).ravel().round(2)
    array([-1.35, -0.67,  0.  ,  0.67,  6.74])
    """
    with use_device(resolve_device(device, X, Cost.LINEAR), n_jobs) as selected:
        names = get_column_names(X)
        matrix = to_checked_floats(read_numeric_input(X, selected), names)
        return to_output_array(_compute_robust_z(matrix, names), X)


def screen_outliers(
    X: Any,
    method: str = "robust_z",
    *,
    threshold: float | None = None,
    device: str | None = None,
    n_jobs: int | None = None,
) -> OutlierScreen:
    """Flag the rows that lie far from the rest.

    Parameters
    ----------
    X : array or data frame of shape (n_samples, n_features)
        Dense numbers, which may have NaN.
    method : {"robust_z", "mahalanobis"}, default="robust_z"
        "robust_z" scores one column at a time (see `robust_z_scores`). "mahalanobis" also detects
        unusual combinations, but uses the non-robust mean and covariance, so many outliers can
        mask each other. It scores rows with missing values as NaN, and does not flag them.
    threshold : float or None, default=None
        The maximum score of an inlier. None is 3.5 for "robust_z", and for "mahalanobis" the
        distance that one normally distributed row in a thousand exceeds.
    device : {"auto", "cpu", "cuda", "cuda:N"} or None, default=None
        Device to compute on. None uses the configured device.
    n_jobs : int or None, default=None
        Number of CPU threads. None uses the configured value. Results do not depend on it.

    Returns
    -------
    OutlierScreen
        `outliers`, `scores` and `threshold`.

    Examples
    --------
    >>> from gpuclust.preprocessing import screen_outliers
    >>> screen_outliers([[1], [2], [3], [4], [13]]).outliers
    array([False, False, False, False,  True])
    """
    check_choice("method", method, ("robust_z", "mahalanobis"))
    if threshold is not None:
        threshold = check_real("threshold", threshold, above=True)
    with use_device(resolve_device(device, X, Cost.LINEAR), n_jobs) as selected:
        xp, names = selected.xp, get_column_names(X)
        matrix = to_checked_floats(read_numeric_input(X, selected), names)
        if method == "mahalanobis":
            scores, rank = _compute_mahalanobis(matrix, names)
            threshold = threshold or float(np.sqrt(chdtri(max(rank, 1), _TAIL)))
        else:
            peaks = xp.fmax(abs(_compute_robust_z(matrix, names)), -1).max(axis=1)
            scores, threshold = xp.where(peaks < 0, np.nan, peaks), threshold or _Z_LIMIT
        outliers = to_output_array(scores > threshold, X)
        return OutlierScreen(outliers, to_output_array(scores, X), threshold)
