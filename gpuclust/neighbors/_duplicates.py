"""The public search for groups of equal and nearly equal rows."""

from collections.abc import Callable
from typing import Any

from gpuclust._arrays import Array, Cost, resolve_device, use_device
from gpuclust._base import check_real, to_output_array
from gpuclust._distances.core.metric_dataset import MetricDataset
from gpuclust._distances.core.unique_rows import find_unique_rows
from gpuclust._distances.input_validation import prepare_points
from gpuclust._distances.metric_resolution import resolve_metric
from gpuclust._graphs.duplicate_groups import find_roots_by_search, label_duplicate_groups
from gpuclust._search.exact.dispatch import make_dataset


def _find_roots(dataset: MetricDataset, threshold: float) -> Array:
    if (metric := dataset.metric) is None:
        return find_roots_by_search(dataset, threshold)
    # The search takes time quadratic in the size of a group, so equal rows are merged first.
    first_indices, inverse = find_unique_rows(dataset.points)
    if len(first_indices) < dataset.n_rows:
        dataset = dataset.take_subset(first_indices)
    # Under an angular or adapted metric, unequal rows can also be at distance 0.
    if threshold == 0 and not metric.angular and dataset.metric_spec.adapter is None:
        return dataset.all_rows[inverse]
    return find_roots_by_search(dataset, threshold)[inverse]


def find_duplicates(
    X: Any,
    threshold: float = 0.0,
    *,
    metric: str | Callable[..., float] = "euclidean",
    metric_params: dict[str, Any] | None = None,
    device: str | None = None,
    n_jobs: int | None = None,
) -> Array:
    """Find groups of equal and nearly equal rows, exactly and in memory linear in `n_samples`.

    Two rows are in one group if they are equal, or if a chain of rows connects them in which each
    step is at most `threshold` long. The ends of a chain can be farther apart than `threshold`.

    Parameters
    ----------
    X : array, data frame or sparse matrix of shape (n_samples, n_features)
        The rows, or their distances for `metric="precomputed"`.
    threshold : float, default=0.0
        The largest distance between duplicates. With "cosine", 0.01 is a similarity of 0.99.
    metric : str or callable, default="euclidean"
        As for `NearestNeighbors`.
    metric_params : dict, optional
        The metric's parameters, such as `{"p": 3}` for "minkowski".
    device : {"auto", "cpu", "cuda", "cuda:N"}, optional
        By default, the configured device.
    n_jobs : int, optional
        CPU threads. By default, all that the process may use.

    Returns
    -------
    groups : int64 array of shape (n_samples,)
        Groups are numbered from 0 in the order of their first rows. A row with no duplicate has -1.

    Examples
    --------
    >>> from gpuclust.neighbors import find_duplicates
    >>> X = [[0.0], [5.0], [0.0], [9.0], [5.01]]
    >>> find_duplicates(X).tolist(), find_duplicates(X, 0.1).tolist()
    ([0, -1, 0, -1, -1], [0, 1, 0, -1, 1])
    """
    threshold, spec = check_real("threshold", threshold), resolve_metric(metric, metric_params)
    resolved = resolve_device(device, X, Cost.PAIRWISE, metric=metric)
    with use_device(resolved, n_jobs, data=X) as active_device:
        spec, (points,) = prepare_points(spec, active_device, X=X)
        roots = _find_roots(make_dataset(points, spec), threshold)
        return to_output_array(label_duplicate_groups(roots), X)
