"""The DIANA estimator."""

from collections.abc import Callable, Iterator
from typing import Any, Self

import numpy as np

from gpuclust._arrays import Device, to_host
from gpuclust._base.memory import require_memory
from gpuclust._base.progress import track_progress
from gpuclust.cluster._hierarchical.base import DendrogramClusterer
from gpuclust.cluster._hierarchical.linkage.matrix_linkage import compute_distance_matrix
from gpuclust.cluster._hierarchical.linkage.merges import Merges, collect_merges
from gpuclust_kernels.cluster.hierarchical.diana import SplitState, split_clusters

_HINT = "BisectingKMeans divides rows without storing their distances."


class DIANA(DendrogramClusterer):
    """Divisive analysis (Kaufman and Rousseeuw): splits clusters down to single samples.

    A split starts a splinter group from the sample with the largest mean distance to the others.
    Samples then join it one at a time, while any is nearer on average to it than to the rest. The
    height of a split is the cluster's diameter. All distances are computed on the device and
    stored, at 8 bytes each; the splits are sequential and run on the host.

    Parameters
    ----------
    n_clusters : int or None, default=2
        The number of clusters. Must be None if `distance_threshold` is given.
    metric : str or callable, default="euclidean"
        As for `AgglomerativeClustering`.
    metric_params : dict, optional
        The metric's parameters.
    distance_threshold : float, optional
        Clusters of this diameter or more are split.
    verbose : bool, default=False
        Show progress over the levels of the tree.
    n_jobs : int, optional
        CPU threads. By default, all that the process may use. Results do not depend on it.
    device : {"auto", "cpu", "cuda", "cuda:N"}, optional
        By default, the configured device.

    Attributes
    ----------
    labels_ : array of shape (n_samples,)
    linkage_matrix_ : ndarray of shape (n_samples - 1, 4)
        The tree as `scipy.cluster.hierarchy` takes it, with the last split first.
    children_ : ndarray of shape (n_samples - 1, 2)
    distances_ : ndarray of shape (n_samples - 1,)
    divisive_coefficient_ : float
        1 minus the mean diameter of each sample's last cluster, as a fraction of the diameter of
        the data. It is 0 if all samples are equal.
    n_clusters_, n_leaves_, n_features_in_ : int
    feature_names_in_ : array of str
    device_ : str

    Examples
    --------
    >>> from gpuclust.cluster import DIANA
    >>> model = DIANA().fit([[0], [1], [5], [7], [20]])
    >>> model.labels_.tolist(), model.distances_.tolist()
    ([0, 0, 0, 0, 1], [1.0, 2.0, 7.0, 20.0])
    """

    def __init__(
        self,
        n_clusters: int | None = 2,
        *,
        metric: str | Callable[..., Any] = "euclidean",
        metric_params: dict[str, Any] | None = None,
        distance_threshold: float | None = None,
        verbose: bool = False,
        n_jobs: int | None = None,
        device: str | None = None,
    ) -> None:
        self.n_clusters = n_clusters
        self.metric = metric
        self.metric_params = metric_params
        self.distance_threshold = distance_threshold
        self.verbose = verbose
        self.n_jobs = n_jobs
        self.device = device

    def fit(self, X: Any, y: Any = None) -> Self:
        """Build the tree, and cut it. `y` is ignored."""
        metric_spec = self._check_parameters()
        with self._enter_fit(X) as device:
            dataset = self._read_dataset(X, metric_spec, device)
            description = f"DIANA on {dataset.n_rows:,} rows"
            require_memory(Device(), 8 * dataset.n_rows**2, description, _HINT)
            levels = _iter_splits(to_host(compute_distance_matrix(dataset, _HINT)))
            deepest_first = list(track_progress(levels, "Levels", self.verbose))[::-1]
            matrix = collect_merges(deepest_first, dataset.n_rows, False, sort=True)
            self.distances_ = heights = matrix[:, 2].copy()
            self._store_tree(matrix, X)
            last = heights @ (self.children_ < dataset.n_rows).sum(axis=1) / dataset.n_rows
            self.divisive_coefficient_ = float(1 - last / heights[-1]) if heights[-1] else 0.0
        return self


def _iter_splits(matrix: np.ndarray) -> Iterator[Merges]:
    """Yield the splits of each level of the tree, from the top."""
    n_rows = len(matrix)
    sums, exact_sums, to_splinter = np.zeros((3, n_rows))
    rows = SplitState(np.arange(n_rows), sums, exact_sums, np.full(n_rows, np.inf), to_splinter)
    spans = np.array([[0, n_rows]], np.int64)
    while len(spans):
        middles, diameters = np.empty(len(spans), np.int64), np.empty(len(spans))
        starts, stops = spans.T
        cost = float(np.square(stops - starts).mean())
        split_clusters(len(spans), matrix, rows, spans, middles, diameters, cost=cost)
        yield Merges(rows.order[starts], rows.order[middles], diameters)
        spans = np.stack([starts, middles, middles, stops], axis=1).reshape(-1, 2)
        spans = spans[spans[:, 1] - spans[:, 0] > 1]
