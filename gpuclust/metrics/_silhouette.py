"""The exact silhouette, from each point's sum of distances to each cluster."""

from typing import Any

import numpy as np

from gpuclust._arrays import Array, Cost, Device, resolve_device, use_device
from gpuclust._base import check_integer, to_output_array
from gpuclust._base.sampling import get_random_state
from gpuclust._distances.core.metric_dataset import MetricDataset
from gpuclust._distances.input_validation import check_finite_distances
from gpuclust._distances.pairwise.dispatch import make_distance_matrix
from gpuclust.metrics._input import encode_labels, read_dataset
from gpuclust.metrics._pairwise import MetricName


def check_cluster_count(n_labels: int, n_samples: int) -> None:
    """Raise `ValueError` if there is one cluster, or if every cluster has one point."""
    if not 1 < n_labels < n_samples:
        raise ValueError(
            f"Number of labels is {n_labels}. Valid values are 2 to n_samples - 1 (inclusive)"
        )


def _check_diagonal(dataset: MetricDataset) -> None:
    is_precomputed = dataset.metric_spec.metric is None and not dataset.sparse
    tolerance = 100 * np.finfo(dataset.dtype).eps
    if is_precomputed and float(dataset.points.diagonal().max()) > tolerance:
        raise ValueError("The precomputed distance matrix has non-zero diagonal entries.")


def _compute_silhouettes(
    dataset: MetricDataset, codes: np.ndarray, n_labels: int, device: Device
) -> Array:
    check_cluster_count(n_labels, dataset.n_rows)
    _check_diagonal(dataset)
    xp, labels, sizes = device.xp, device.put(codes), device.put(np.bincount(codes))
    intra, inter = xp.empty((2, dataset.n_rows))
    for span, sums in make_distance_matrix(dataset, dataset).iter_label_sums(labels, n_labels):
        check_finite_distances(sums, dataset.metric_spec)
        label_index = xp.arange(len(sums)), labels[span]
        intra[span] = sums[label_index]
        means = sums / sizes
        means[label_index] = np.inf
        inter[span] = means.min(axis=1)
    n_others = sizes[labels] - 1
    intra /= xp.maximum(n_others, 1)
    larger = xp.maximum(intra, inter)
    return xp.where(n_others > 0, (inter - intra) / xp.where(larger > 0, larger, 1), 0)


def silhouette_samples(
    X: Any,
    labels: Any,
    *,
    metric: MetricName = "euclidean",
    n_jobs: int | None = None,
    device: str | None = None,
    **kwds: Any,
) -> Array:
    """Return each point's silhouette, (b - a) / max(a, b), exactly and in linear memory.

    `a` is its mean distance to the rest of its cluster, and `b` that to the nearest other cluster.
    A point alone in its cluster scores 0. The other parameters are those of `pairwise_distances`.
    """
    with use_device(resolve_device(device, X, Cost.PAIRWISE, metric=metric), n_jobs) as target:
        dataset = read_dataset(X, metric, kwds, target)
        codes, n_labels = encode_labels(labels, "labels", dataset.n_rows)
        values = _compute_silhouettes(dataset, codes, n_labels, target)
        return to_output_array(values.astype(dataset.dtype), X)


def silhouette_score(
    X: Any,
    labels: Any,
    *,
    metric: MetricName = "euclidean",
    sample_size: int | None = None,
    random_state: Any = None,
    n_jobs: int | None = None,
    device: str | None = None,
    **kwds: Any,
) -> float:
    """Return the mean of `silhouette_samples`, over all rows or within a sample of them.

    Examples
    --------
    >>> from gpuclust.metrics import silhouette_score
    >>> X = [[50, 8, 5], [3, 1, 0], [45, 7, 4], [5, 2, 0]]
    >>> round(silhouette_score(X, ["a", "b", "a", "b"]), 4)
    0.9156
    """
    cost = Cost.PAIRWISE if sample_size is None else Cost.LINEAR
    with use_device(resolve_device(device, X, cost, metric=metric), n_jobs) as target:
        dataset = read_dataset(X, metric, kwds, target)
        codes, n_labels = encode_labels(labels, "labels", dataset.n_rows)
        if sample_size is not None:
            size = check_integer("sample_size", sample_size, 1)
            rows = get_random_state(random_state).permutation(dataset.n_rows)[:size]
            dataset = dataset.take_subset(target.put(rows))
            codes, n_labels = encode_labels(codes[rows], "labels")
        return float(_compute_silhouettes(dataset, codes, n_labels, target).mean())
