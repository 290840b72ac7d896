"""The base class of the estimators that build a dendrogram: input validation and tree cuts."""

import inspect
from typing import Any

import numpy as np
from sklearn.base import ClusterMixin
from sklearn.utils.validation import check_is_fitted

from gpuclust._arrays import Array, Cost, Device, is_sparse
from gpuclust._base import (
    Estimator,
    check_flag,
    check_integer,
    check_points,
    check_real,
    to_output_array,
)
from gpuclust._base.memory import require_memory
from gpuclust._distances.core.metric_dataset import MetricDataset
from gpuclust._distances.core.metric_spec import MetricSpec
from gpuclust._distances.input_validation import prepare_training_points, set_metric_tags
from gpuclust._distances.metric_resolution import resolve_metric
from gpuclust._distances.pairwise.base import mirror_triangle
from gpuclust._graphs.dendrogram import check_linkage_matrix
from gpuclust._search.exact.dispatch import make_dataset
from gpuclust.cluster._hierarchical.tree_cut import count_at_height, cut_tree


def _is_matrix_callable(metric: Any) -> bool:
    try:
        inspect.signature(metric).bind(None)
    except (TypeError, ValueError):
        return False
    # `f(*rows)` is more likely a wrapper around a function of two rows.
    first = next(iter(inspect.signature(metric).parameters.values()))
    return first.kind is not first.VAR_POSITIONAL


def _copy_precomputed(matrix: Array, device: Device) -> MetricDataset:
    """Return a writable float64 copy of precomputed distances, mirrored from the upper triangle."""
    if is_sparse(matrix):
        raise TypeError("Sparse data was passed as precomputed distances; they must be dense.")
    if matrix.shape[0] != matrix.shape[1]:
        raise ValueError(f"Distance matrix should be square, got matrix of shape {matrix.shape}.")
    description, hint = "A working copy of the distances", "Pass the rows and the name of a metric."
    require_memory(device, matrix.nbytes + 8 * matrix.size, description, hint)
    matrix = matrix.astype(np.float64)
    mirror_triangle(matrix)
    return MetricDataset(matrix, resolve_metric("precomputed"))


def _check_n_clusters(n_clusters: int, n_samples: int) -> None:
    if (n_clusters := check_integer("n_clusters", n_clusters, 1)) > n_samples:
        raise ValueError(f"Cannot extract more clusters than samples: {n_clusters=}, {n_samples=}.")


class DendrogramClusterer(ClusterMixin, Estimator):  # type: ignore[misc]
    """A clusterer whose subclasses build a linkage matrix."""

    _cost = Cost.SEQUENTIAL

    n_clusters: int | None
    distance_threshold: float | None
    metric: Any
    metric_params: dict[str, Any] | None

    def cut(
        self,
        n_clusters: int | None = None,
        *,
        height: float | None = None,
        largest_gap: bool = False,
    ) -> Array:
        """Return the labels of another cut of the fitted tree. Give exactly one argument.

        Parameters
        ----------
        n_clusters : int, optional
            The number of clusters.
        height : float, optional
            Undo the merges at this height and above, as `distance_threshold` does.
        largest_gap : bool, default=False
            Cut at the largest difference between successive merge heights.
        """
        check_is_fitted(self)
        use_largest_gap = check_flag("largest_gap", largest_gap)
        if (n_clusters is not None) + (height is not None) + use_largest_gap != 1:
            raise ValueError("Give exactly one of n_clusters, height and largest_gap=True.")
        matrix = check_linkage_matrix(self.linkage_matrix_, self.n_leaves_)
        heights = self._get_cut_heights(matrix)
        if height is not None:
            n_clusters = count_at_height(heights, check_real("height", height))
        elif n_clusters is None:
            # Descending order makes equal differences give the fewest clusters.
            differences = np.diff(np.sort(heights))[::-1]
            n_clusters = int(differences.argmax()) + 2 if len(differences) else 2
        _check_n_clusters(n_clusters, self.n_leaves_)
        labels = cut_tree(matrix[:, :2].astype(np.intp), n_clusters)
        return to_output_array(labels, self.labels_)

    def _check_parameters(self) -> MetricSpec:
        if (self.n_clusters is None) == (self.distance_threshold is None):
            raise ValueError("Exactly one of n_clusters and distance_threshold has to be set.")
        if self.n_clusters is None:
            check_real("distance_threshold", self.distance_threshold)
        else:
            check_integer("n_clusters", self.n_clusters, 1)
        metric_spec = resolve_metric(self.metric, self.metric_params)
        metric = metric_spec.metric
        if not (callable(self.metric) or metric is None or metric.symmetric):
            raise ValueError(f"A dendrogram needs a symmetric metric; got metric={self.metric!r}.")
        return metric_spec

    def _read_dataset(self, X: Any, metric_spec: MetricSpec, device: Device) -> MetricDataset:
        points, metric_spec = prepare_training_points(self, X, metric_spec, device, min_rows=2)
        _check_n_clusters(self.n_clusters or 1, points.shape[0])
        if callable(self.metric) and _is_matrix_callable(self.metric):
            rows = to_output_array(points, X).copy()
            matrix = self.metric(rows, **(self.metric_params or {}))
            if np.shape(matrix) != (len(rows), len(rows)):
                raise ValueError(
                    "A metric that takes one argument must return the square matrix of "
                    f"distances; it returned shape {np.shape(matrix)}."
                )
            return _copy_precomputed(check_points(matrix, device, name="metric(X)"), device)
        if metric_spec.metric is None:
            return _copy_precomputed(points, device)
        return make_dataset(points, metric_spec)

    def _get_cut_heights(self, matrix: np.ndarray) -> np.ndarray:
        """Return the merge heights that a cut compares with its threshold."""
        return matrix[:, 2]

    def _store_tree(self, matrix: np.ndarray, like: Any) -> None:
        """Store a linkage matrix, and set the attributes derived from it."""
        self.linkage_matrix_, self.n_leaves_ = matrix, len(matrix) + 1
        heights = self._get_cut_heights(matrix)
        self.children_ = matrix[:, :2].astype(np.intp)
        self.n_clusters_ = self.n_clusters or count_at_height(heights, self.distance_threshold or 0)
        self.labels_ = to_output_array(cut_tree(self.children_, self.n_clusters_), like)

    def __sklearn_tags__(self) -> Any:
        tags = set_metric_tags(super().__sklearn_tags__(), self.metric)
        tags.input_tags.sparse = not tags.input_tags.pairwise
        tags.input_tags.positive_only = False
        return tags
