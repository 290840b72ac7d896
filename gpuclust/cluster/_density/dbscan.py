"""The DBSCAN estimator."""

from collections.abc import Callable
from typing import Any, Self

from gpuclust._arrays import to_host
from gpuclust._arrays.sparse import take_rows
from gpuclust._base import check_integer, check_real, to_output_array
from gpuclust._base.sampling import check_weights
from gpuclust._distances.input_validation import prepare_training_points, take_input_rows
from gpuclust._search.exact.dispatch import make_dataset
from gpuclust.cluster._density.base import _DensityClusterer
from gpuclust.cluster._density.dbscan_labeling import find_clusters


class DBSCAN(_DensityClusterer):
    """Density-based clustering with noise, exact and in linear memory at any `eps`.

    Parameters
    ----------
    eps : float, default=0.5
        The maximum distance between neighbors. `k_distance_curve` suggests a value.
    min_samples : int, default=5
        The minimum total weight of a core sample's neighborhood, including the sample itself.
    metric : str or callable, default="euclidean"
        As for `gpuclust.metrics.pairwise_distances`. In a sparse precomputed matrix, only stored
        entries can be neighbors.
    metric_params : dict, optional
        The metric's parameters.
    algorithm : {"auto", "ball_tree", "kd_tree", "brute"}, default="auto"
    leaf_size : int, default=30
        Both are ignored: the search method is chosen from the data, and is always exact.
    p : float, optional
        The power of the Minkowski metric. By default, 2.
    n_jobs : int, optional
        CPU threads. By default, all that the process may use.
    device : {"auto", "cpu", "cuda", "cuda:N"}, optional
        By default, the configured device.

    Attributes
    ----------
    labels_ : array of shape (n_samples,)
        Clusters are numbered in the order of their first core samples, and noise is -1. A border
        sample within `eps` of several clusters gets the lowest label.
    core_sample_indices_ : array of shape (n_core_samples,)
    components_ : array, sparse matrix or data frame
        The core samples. If the metric encodes its input, they are in their original form.
    n_features_in_ : int
    feature_names_in_ : array of str
    device_ : str

    Examples
    --------
    >>> from gpuclust.cluster import DBSCAN
    >>> DBSCAN(1.5, min_samples=2).fit_predict([[0], [1], [2], [10], [11], [30]]).tolist()
    [0, 0, 0, 1, 1, -1]
    """

    def __init__(
        self,
        eps: float = 0.5,
        *,
        min_samples: int = 5,
        metric: str | Callable[..., float] = "euclidean",
        metric_params: dict[str, Any] | None = None,
        algorithm: str = "auto",
        leaf_size: int = 30,
        p: float | None = None,
        n_jobs: int | None = None,
        device: str | None = None,
    ) -> None:
        self.eps = eps
        self.min_samples = min_samples
        self.metric = metric
        self.metric_params = metric_params
        self.algorithm = algorithm
        self.leaf_size = leaf_size
        self.p = p
        self.n_jobs = n_jobs
        self.device = device

    def fit(self, X: Any, y: Any = None, sample_weight: Any = None) -> Self:
        """Find the clusters. A negative `sample_weight` can keep neighbors from being core."""
        eps = check_real("eps", self.eps, above=True)
        min_samples = check_integer("min_samples", self.min_samples, 1)
        metric_spec = self._check_metric(self.p)
        with self._enter_fit(X) as device:
            points, metric_spec = prepare_training_points(self, X, metric_spec, device)
            dataset = make_dataset(points, metric_spec)
            weights = check_weights(sample_weight, dataset.n_rows, device, signed=True)
            core, labels = find_clusters(dataset, eps, min_samples, weights)
            rows = device.xp.flatnonzero(core)
            self.labels_ = to_output_array(labels, X)
            self.core_sample_indices_ = to_output_array(rows, X)
            if metric_spec.adapter is not None:
                self.components_ = take_input_rows(X, to_host(rows))
            else:
                self.components_ = to_output_array(take_rows(points, rows), X)
        return self

    def fit_predict(self, X: Any, y: Any = None, sample_weight: Any = None) -> Any:
        """Find the clusters, and return `labels_`."""
        return self.fit(X, sample_weight=sample_weight).labels_
