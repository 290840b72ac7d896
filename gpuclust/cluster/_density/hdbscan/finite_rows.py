"""HDBSCAN's steps on the original rows: excluding non-finite rows, and computing centers."""

from collections.abc import Callable
from typing import Any

import numpy as np
import scipy.sparse
from sklearn.utils import _safe_indexing

from gpuclust._arrays import Array, Csr, get_device, is_sparse, to_csr_matrix, to_host
from gpuclust._arrays.sparse import take_rows, to_dense
from gpuclust._base import to_output_array
from gpuclust._base.validation import check_layout
from gpuclust._distances.core.metric_dataset import MetricDataset
from gpuclust._distances.core.metric_spec import MetricSpec
from gpuclust._distances.pairwise.dispatch import make_distance_matrix
from gpuclust._distances.prefilter.packed_database import group_by_label
from gpuclust.cluster._kmeans.kmedoids_missing import make_penalty

INFINITE, MISSING = -2, -3


def _label_nonfinite(matrix: Any) -> np.ndarray:
    xp, nonfinite = get_device(matrix).xp, np.zeros(matrix.shape[0], np.int64)
    for label, test in ((INFINITE, xp.isinf), (MISSING, xp.isnan)):
        if is_sparse(matrix):
            entries = np.flatnonzero(test(matrix.data))
            nonfinite[np.searchsorted(matrix.indptr, entries, "right") - 1] = label
        else:
            nonfinite[to_host(test(matrix).any(axis=1))] = label
    return nonfinite


def _as_matrix(X: Any) -> Any:
    """Return `X` as a numeric matrix that may be non-finite, or None if it is not numeric."""
    try:
        matrix = check_layout(X)
    except (ValueError, TypeError):
        return None
    return to_host(matrix).tocsr() if is_sparse(matrix) else matrix


def read_finite[T](X: Any, read: Callable[[Any], T], metric_spec: MetricSpec) -> tuple[T, Any, Any]:
    """Return `read(finite_rows)`, those rows, and None or each row's INFINITE, MISSING or 0."""
    try:
        return read(X), X, None
    except ValueError:
        matrix = None if metric_spec.metric is None else _as_matrix(X)
        if matrix is None or not (nonfinite := _label_nonfinite(matrix)).any() or nonfinite.all():
            raise
    rows = np.flatnonzero(nonfinite == 0)
    is_frame = hasattr(X, "columns")
    finite = _safe_indexing(X, rows) if is_frame else matrix[get_device(matrix).put(rows)]
    return read(finite), finite, nonfinite


def insert_nonfinite(values: Array, nonfinite: Any, like: Any, are_labels: bool = False) -> Array:
    """Reinsert non-finite rows, and return the result in the array type of `like`.

    They get their label if `are_labels`, and otherwise 0 if INFINITE and NaN if MISSING.
    """
    if nonfinite is None:
        return to_output_array(values, like)
    result = np.zeros((len(nonfinite), *values.shape[1:]), values.dtype)
    result[nonfinite == 0] = values
    if are_labels:
        return to_output_array(result + nonfinite, like)
    result[nonfinite == MISSING] = np.nan
    return to_output_array(result, like)


def compute_centroids(points: Array | Csr, labels: Array, weights: Array, k: int) -> np.ndarray:
    """Return each cluster's weighted mean, ignoring missing values, on the host."""
    points, rows = to_csr_matrix(to_host(points)), np.flatnonzero(labels >= 0)
    fractions = weights[rows] / np.bincount(labels[rows], weights[rows])[labels[rows]]
    averaging = scipy.sparse.csr_array((fractions, (labels[rows], rows)), (k, len(labels)))
    if not is_sparse(points) and (is_missing := np.isnan(points)).any():
        with np.errstate(invalid="ignore"):
            return averaging @ np.where(is_missing, 0, points) / (averaging @ ~is_missing)  # type: ignore[no-any-return]
    means = averaging @ points
    return means.toarray() if is_sparse(means) else means  # type: ignore[no-any-return]


def compute_medoids(
    dataset: MetricDataset, points: Array | Csr, labels: Array, weights: Array, k: int
) -> Array:
    """Return each cluster's row of `points` with the minimum weighted sum of distances."""
    device = get_device(points)
    best, penalty = np.empty(k, np.int64), make_penalty(dataset)
    for label, rows in enumerate(np.split(*group_by_label(np, labels, k))[1:-1]):
        cluster, row_weights = dataset.take_subset(device.put(rows)), device.put(weights[rows])
        sums = []
        for span, block in make_distance_matrix(cluster, cluster, np.float64).iter_blocks():
            if penalty is not None:
                penalty.apply(block.T, cluster.points, cluster.points[span])
            sums.append((block * row_weights).sum(axis=1))
        best[label] = rows[int(device.xp.concatenate(sums).argmin())]
    return to_dense(take_rows(points, device.put(best)))
