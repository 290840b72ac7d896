"""The BIRCH estimator."""

import warnings
from typing import Any, ClassVar, Self

import numpy as np
from sklearn.base import ClusterMixin, clone
from sklearn.exceptions import ConvergenceWarning

from gpuclust._arrays import Array, Cost, Device
from gpuclust._base import (
    Estimator,
    check_flag,
    check_integer,
    check_points,
    check_real,
    to_output_array,
)
from gpuclust._base.estimator import ProjectionMixin
from gpuclust._base.memory import require_memory
from gpuclust._base.state import ArraySpec, StateSpecs
from gpuclust._search.exact.sparse import densify_if_narrow
from gpuclust._solvers.kmeans.assignment import find_nearest_centers
from gpuclust._solvers.kmeans.dataset import KMeansDataset
from gpuclust._solvers.kmeans.dense_dataset import prepare_dataset
from gpuclust.cluster._hierarchical.agglomerative import AgglomerativeClustering
from gpuclust.cluster._hierarchical.cf_tree import get_leaf_entries, insert_points, make_empty_tree
from gpuclust_kernels.cluster.hierarchical.birch import CFTree
from gpuclust_kernels.distances.metrics import SQUARED_EUCLIDEAN


class Birch(ProjectionMixin, ClusterMixin, Estimator):  # type: ignore[misc]
    """Summarizes samples as small subclusters in one pass, and then clusters those.

    Each insertion into the clustering feature (CF) tree depends on earlier ones, so the tree is
    built on the host. The subclusters are clustered, and the samples labeled, on the device.

    Parameters
    ----------
    threshold : float, default=0.5
        The maximum radius of a subcluster: its samples' root mean square distance from their mean.
    branching_factor : int, default=50
        The maximum number of entries in a node of the tree.
    n_clusters : int, clusterer or None, default=3
        The number of clusters that Ward linkage forms from the subcluster centers; or an estimator,
        a clone of which clusters them; or None, to keep the subclusters.
    compute_labels : bool, default=True
        Set `labels_`.
    device : {"auto", "cpu", "cuda", "cuda:N"} or None, default=None
        Where to compute. None follows the configuration.
    n_jobs : int or None, default=None
        CPU threads; None follows the configuration. Results do not depend on it.

    Attributes
    ----------
    subcluster_centers_ : array of shape (n_subclusters, n_features_in_)
    subcluster_labels_ : array of shape (n_subclusters,)
    subcluster_sizes_ : array of shape (n_subclusters,)
        The number of samples in each subcluster.
    labels_ : array of shape (n_samples,)
        The result of `predict` on the samples of the last `fit` or `partial_fit`.
    n_features_in_ : int
    feature_names_in_ : ndarray of str
    device_ : str

    Examples
    --------
    >>> from gpuclust.cluster import Birch
    >>> model = Birch(n_clusters=None).partial_fit([[0], [9]]).partial_fit([[0.5], [9.5]])
    >>> model.subcluster_centers_.tolist()
    [[0.25], [9.25]]
    """

    _cost = Cost.SEQUENTIAL

    subcluster_centers_: Array
    _tree: tuple[np.ndarray, ...]

    _state_specs: ClassVar[StateSpecs] = {
        "subcluster_centers_": ArraySpec(("n_subclusters", "n_features")),
        "subcluster_labels_": ArraySpec(("n_subclusters",), any_dtype=True),
    }

    def __init__(
        self,
        *,
        threshold: float = 0.5,
        branching_factor: int = 50,
        n_clusters: Any = 3,
        compute_labels: bool = True,
        device: str | None = None,
        n_jobs: int | None = None,
    ) -> None:
        self.threshold = threshold
        self.branching_factor = branching_factor
        self.n_clusters = n_clusters
        self.compute_labels = compute_labels
        self.device = device
        self.n_jobs = n_jobs

    def fit(self, X: Any, y: Any = None) -> Self:
        """Build a new tree from the rows of `X`. `y` is ignored."""
        self._check_parameters()
        with self._enter_fit(X) as device:
            points = self._validate_points(X, device, reset=True)
            tree = make_empty_tree(points.shape[1], self.branching_factor)
            self._add_points(tree, points, points.dtype, device, X)
        return self

    def partial_fit(self, X: Any = None, y: Any = None) -> Self:
        """Add rows to the tree, and cluster its subclusters again. Without `X`, only the latter."""
        if X is not None and not hasattr(self, "subcluster_centers_"):
            return self.fit(X)
        self._check_parameters()
        with self._enter_inference() as device:
            centers, tree = self.subcluster_centers_, CFTree(*self._tree)
            if X is None:
                labels = self._cluster_centers(centers, device)
                self.subcluster_labels_ = to_output_array(labels, centers)
                return self
            if tree.slots.shape[1] != self.branching_factor + 1:
                raise ValueError("branching_factor cannot change between calls of partial_fit.")
            points = self._validate_points(X, device, reset=False)
            self._add_points(tree, points, centers.dtype, device, X)
        return self

    def fit_predict(self, X: Any, y: Any = None) -> Array:
        """Fit, and return the labels, even if `compute_labels` is False."""
        return self.fit(X).labels_ if self.compute_labels else self.fit(X).predict(X)

    def predict(self, X: Any) -> Array:
        """Return the label of each row's nearest subcluster."""
        with self._enter_inference() as device:
            points = self._validate_points(X, device, reset=False)
            return to_output_array(self._predict_labels(points, device), X)

    def transform(self, X: Any) -> Array:
        """Return the distance from each row to each subcluster center."""
        with self._enter_inference() as device:
            dataset = self._prepare_dataset(self._validate_points(X, device, reset=False))
            size = dataset.n_rows * self._n_features_out * dataset.points.dtype.itemsize
            require_memory(device, size, "transform", "Pass fewer rows at a time, or use predict.")
            return to_output_array(dataset.compute_distance_matrix(self._get_centers(device)), X)

    def _check_parameters(self) -> None:
        check_real("threshold", self.threshold, above=True)
        check_integer("branching_factor", self.branching_factor, 2)
        check_flag("compute_labels", self.compute_labels)
        if self.n_clusters is not None and not hasattr(self.n_clusters, "fit_predict"):
            check_integer("n_clusters", self.n_clusters, 1)

    def _add_points(
        self, tree: CFTree, points: Array, dtype: Any, device: Device, like: Any
    ) -> None:
        tree = insert_points(tree, points, self.threshold)
        entries = get_leaf_entries(tree)
        centers = to_output_array(tree.means[entries].astype(dtype), like)
        self.subcluster_labels_ = to_output_array(self._cluster_centers(centers, device), like)
        self.subcluster_sizes_ = to_output_array(tree.counts[entries].astype(np.int64), like)
        self.subcluster_centers_, self._tree = centers, tuple(tree)
        if self.compute_labels:
            self.labels_ = to_output_array(self._predict_labels(points, device), like)

    def _cluster_centers(self, centers: Array, device: Device) -> Array:
        n_clusters, n_subclusters = self.n_clusters, len(centers)
        if hasattr(n_clusters, "fit_predict"):
            return clone(n_clusters, safe=False).fit_predict(centers)
        if n_clusters is not None and n_subclusters < n_clusters:
            message = (
                f"Number of subclusters found ({n_subclusters}) by BIRCH is less than "
                f"({n_clusters}). Decrease the threshold."
            )
            warnings.warn(message, ConvergenceWarning, stacklevel=4)
        if n_clusters is None or n_subclusters < max(n_clusters, 2):
            return np.arange(n_subclusters, dtype=np.int32)
        ward = AgglomerativeClustering(n_clusters, device=device.name, n_jobs=self.n_jobs)
        return ward.fit_predict(centers)

    def _prepare_dataset(self, points: Array) -> KMeansDataset:
        return prepare_dataset(densify_if_narrow(points), SQUARED_EUCLIDEAN, self._n_features_out)

    def _get_centers(self, device: Device) -> Array:
        return check_points(self.subcluster_centers_, device, name="subcluster_centers_")

    def _predict_labels(self, points: Array, device: Device) -> Array:
        nearest = find_nearest_centers(self._prepare_dataset(points), self._get_centers(device))
        return device.put(self.subcluster_labels_)[nearest]

    @property
    def _n_features_out(self) -> int:
        return len(self.subcluster_centers_)
