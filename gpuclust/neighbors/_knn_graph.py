"""The public k-nearest-neighbor graph function."""

from collections.abc import Callable
from typing import Any

import numpy as np

from gpuclust._arrays import Array, Cost, resolve_device, use_device
from gpuclust._base import draw_seed, to_output_array
from gpuclust._base.blocks import Blocks
from gpuclust._base.streaming import check_points_or_stream
from gpuclust._distances.core.blockwise_dataset import get_search_footprint
from gpuclust._distances.input_validation import check_squared_range, prepare_points
from gpuclust._distances.metric_resolution import resolve_metric
from gpuclust._search.exact.base import exempt_neighbor_lists
from gpuclust._search.exact.dispatch import make_dataset
from gpuclust._search.knn_graph import check_graph_arguments, check_neighbor_count, compute_graph


def knn_graph(
    X: Any,
    n_neighbors: int,
    *,
    metric: str | Callable[..., float] = "euclidean",
    metric_params: dict[str, Any] | None = None,
    method: str = "auto",
    target_recall: float = 0.9,
    random_state: Any = None,
    device: str | None = None,
    n_jobs: int | None = None,
    verbose: bool = False,
) -> tuple[Array, Array]:
    """Find the nearest other rows of each row.

    Parameters
    ----------
    X : array, data frame or sparse matrix of shape (n_samples, n_features)
        The rows, or their distances for `metric="precomputed"`.
    n_neighbors : int
        The number of neighbors per row, excluding the row itself. Less than `n_samples`.
    metric : str or callable, default="euclidean"
        As for `NearestNeighbors`.
    metric_params : dict, optional
        The metric's parameters, such as `{"p": 3}` for "minkowski".
    method : {"auto", "exact", "approximate"}, default="auto"
        "auto" is exact below 8,192 rows and approximate otherwise. Approximate search falls back to
        exact search if that is the faster way to reach `target_recall`.
    target_recall : float, default=0.9
        The fraction of true neighbors that an approximate graph must contain, at 95% confidence on
        a sample of rows. 1 means exact search.
    random_state : int, RandomState or Generator, optional
        Seeds the approximate search. Exact search does not depend on it.
    device : {"auto", "cpu", "cuda", "cuda:N"}, optional
        By default, the configured device.
    n_jobs : int, optional
        CPU threads. By default, all that the process may use.
    verbose : bool, default=False
        Whether to show a progress bar.

    Returns
    -------
    distances, indices : arrays of shape (n_samples, n_neighbors)
        Each row is sorted by distance, then by index. Distances are exact for every method.

    Examples
    --------
    >>> from gpuclust import knn_graph
    >>> distances, indices = knn_graph([[0.0], [1.0], [5.0]], 1)
    >>> indices.ravel().tolist(), distances.ravel().tolist()
    ([1, 0, 1], [1.0, 1.0, 4.0])
    """
    k, target = check_graph_arguments(n_neighbors, method, target_recall)
    spec, seed = resolve_metric(metric, metric_params), draw_seed(random_state)
    resolved = resolve_device(device, X, Cost.PAIRWISE, metric=metric)
    with use_device(resolved, n_jobs) as active_device:
        if footprint := get_search_footprint(spec, k):
            points = check_squared_range(check_points_or_stream(X, active_device, footprint), spec)
        else:
            spec, (points,) = prepare_points(spec, active_device, X=X)
        check_neighbor_count(k, points.shape[0])
        if isinstance(points, Blocks):
            exempt_neighbor_lists(len(points), k)
        graph = compute_graph(make_dataset(points, spec), k, method, target, seed, verbose)
        return to_output_array(graph.distances, X), to_output_array(
            graph.indices.astype(np.int64), X
        )
