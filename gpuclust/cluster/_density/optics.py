"""The OPTICS estimator."""

import math
import numbers
import warnings
from collections.abc import Callable
from typing import Any, ClassVar, Self

from gpuclust._arrays import Array, Cost, to_host
from gpuclust._base import check_choice, check_flag, check_integer, check_real, to_output_array
from gpuclust._base.state import ArraySpec, StateSpecs
from gpuclust._distances.input_validation import prepare_training_points
from gpuclust._search.exact.dispatch import make_dataset
from gpuclust.cluster._density.base import _DensityClusterer, check_radius
from gpuclust.cluster._density.optics_extraction import extract_dbscan, extract_xi, label_innermost
from gpuclust.cluster._density.optics_ordering import Ordering, compute_ordering


def _resolve_size(name: str, size: Any, n_samples: int) -> int:
    """Convert `size`, a count or a fraction of the samples, to a count."""
    if isinstance(size, numbers.Integral):
        rows = check_integer(name, size, 2)
    else:
        rows = max(2, int(check_real(name, size, 0, 1) * n_samples))
    if rows > n_samples:
        raise ValueError(
            f"{name} must be no greater than the number of samples ({n_samples=}). Got {rows}."
        )
    return rows


class OPTICS(_DensityClusterer):
    """Orders samples so that clusters of any density are valleys in the reachability plot.

    Neighbors are searched on the device. The ordering and its clusters are computed on the host.

    Parameters
    ----------
    min_samples : int or float, default=5
        The rank of the neighbor that defines a sample's core distance, counting the sample
        itself. A float is a fraction of the samples.
    max_eps : float, default=inf
        The maximum distance between neighbors. It does not affect the run time.
    metric : str or callable, default="minkowski"
        Any symmetric metric of `gpuclust.metrics.pairwise_distances`.
    p : float, default=2
        The power of the Minkowski metric.
    metric_params : dict, optional
        The metric's parameters.
    cluster_method : {"xi", "dbscan"}, default="xi"
        Extract clusters by the steepness `xi`, or by the threshold `eps`.
    eps : float, optional
        For "dbscan". By default, `max_eps`.
    xi : float, default=0.05
        For "xi": the minimum relative change in reachability at a cluster boundary.
    predecessor_correction : bool, default=True
        For "xi": exclude samples at a cluster's end whose predecessor is outside it.
    min_cluster_size : int or float, optional
        For "xi": a count or a fraction of the samples. By default, `min_samples`.
    algorithm : {"auto", "ball_tree", "kd_tree", "brute"}, default="auto"
    leaf_size : int, default=30
    memory : str or joblib.Memory, optional
        All three are ignored. `labels_at` and `xi_clusters` extract clusters without refitting.
    n_jobs : int, optional
        CPU threads. By default, all that the process may use.
    device : {"auto", "cpu", "cuda", "cuda:N"}, optional
        By default, the configured device.

    Attributes
    ----------
    labels_ : array of shape (n_samples,)
        Noise is -1.
    ordering_ : array of shape (n_samples,)
    reachability_, core_distances_ : float64 array of shape (n_samples,)
        Indexed by sample, and infinite beyond `max_eps`. The plot is `reachability_[ordering_]`.
    predecessor_ : array of shape (n_samples,)
        The sample from which each was reached, or -1.
    cluster_hierarchy_ : array of shape (n_clusters, 2)
        For "xi": each cluster's first and last index in `ordering_`, inner clusters first.
    n_features_in_ : int
    feature_names_in_ : array of str
    device_ : str

    Examples
    --------
    >>> from gpuclust.cluster import OPTICS
    >>> model = OPTICS(min_samples=2).fit([[0], [1], [2], [10], [11], [12]])
    >>> model.labels_.tolist(), model.labels_at(9).tolist()
    ([0, 0, 0, 1, 1, 1], [0, 0, 0, 0, 0, 0])
    """

    _cost = Cost.SEQUENTIAL

    _state_specs: ClassVar[StateSpecs] = {
        "core_distances_": ArraySpec(("n_samples",)),
        "reachability_": ArraySpec(("n_samples",)),
        "predecessor_": ArraySpec(("n_samples",), any_dtype=True),
        "ordering_": ArraySpec(("n_samples",), index_of="n_samples"),
    }

    def __init__(
        self,
        *,
        min_samples: float = 5,
        max_eps: float = math.inf,
        metric: str | Callable[..., float] = "minkowski",
        p: float = 2,
        metric_params: dict[str, Any] | None = None,
        cluster_method: str = "xi",
        eps: float | None = None,
        xi: float = 0.05,
        predecessor_correction: bool = True,
        min_cluster_size: float | None = None,
        algorithm: str = "auto",
        leaf_size: int = 30,
        memory: Any = None,
        n_jobs: int | None = None,
        device: str | None = None,
    ) -> None:
        self.min_samples = min_samples
        self.max_eps = max_eps
        self.metric = metric
        self.p = p
        self.metric_params = metric_params
        self.cluster_method = cluster_method
        self.eps = eps
        self.xi = xi
        self.predecessor_correction = predecessor_correction
        self.min_cluster_size = min_cluster_size
        self.algorithm = algorithm
        self.leaf_size = leaf_size
        self.memory = memory
        self.n_jobs = n_jobs
        self.device = device

    def fit(self, X: Any, y: Any = None) -> Self:
        """Order the rows, and find the clusters."""
        metric_spec, max_eps = self._check_metric(self.p), check_radius("max_eps", self.max_eps)
        by_xi = check_choice("cluster_method", self.cluster_method, ("xi", "dbscan")) == "xi"
        eps = max_eps if self.eps is None else _check_eps(self.eps, math.inf if by_xi else max_eps)
        check_real("xi", self.xi, 0, 1)
        check_flag("predecessor_correction", self.predecessor_correction)
        with self._enter_fit(X) as device:
            dataset = make_dataset(*prepare_training_points(self, X, metric_spec, device))
            k = _resolve_size("min_samples", self.min_samples, dataset.n_rows)
            if self.min_cluster_size is not None:
                _resolve_size("min_cluster_size", self.min_cluster_size, dataset.n_rows)
            result, self._fit_params = compute_ordering(dataset, k, max_eps), (k, max_eps)
            self.ordering_, self.core_distances_, self.reachability_, self.predecessor_ = (
                to_output_array(part, X) for part in result
            )
            if by_xi:
                self.labels_, self.cluster_hierarchy_ = self.xi_clusters(self.xi)
            else:
                self.labels_ = self.labels_at(eps)
        if result.reachability.min() == math.inf:
            message = "All reachability values are inf, so every row is noise. Raise max_eps."
            warnings.warn(message, UserWarning, stacklevel=2)
        return self

    def labels_at(self, eps: float) -> Array:
        """Return DBSCAN's clusters at any `eps` up to `max_eps`. Some border rows become noise."""
        labels = extract_dbscan(self._get_ordering(), _check_eps(eps, self._fit_params[1]))
        return to_output_array(labels, self.ordering_)

    def xi_clusters(self, xi: float, min_cluster_size: float | None = None) -> tuple[Array, Array]:
        """Return `labels_` and `cluster_hierarchy_` for another `xi` or `min_cluster_size`."""
        result, k = self._get_ordering(), self._fit_params[0]
        size = self.min_cluster_size if min_cluster_size is None else min_cluster_size
        n_samples = len(result.ordering)
        min_size = k if size is None else _resolve_size("min_cluster_size", size, n_samples)
        xi = check_real("xi", xi, 0, 1)
        ranges = extract_xi(result, xi, k, min_size, self.predecessor_correction)
        labels = label_innermost(result.ordering, ranges)
        return to_output_array(labels, self.ordering_), to_output_array(ranges, self.ordering_)

    def _get_ordering(self) -> Ordering:
        self._check_state()
        parts = self.ordering_, self.core_distances_, self.reachability_, self.predecessor_
        return Ordering(*map(to_host, parts))


def _check_eps(eps: float, max_eps: float) -> float:
    if check_radius("eps", eps) > max_eps:
        raise ValueError(f"Specify an epsilon smaller than {max_eps}. Got {eps}.")
    return float(eps)
