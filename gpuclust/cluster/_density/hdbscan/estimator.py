"""The HDBSCAN estimator."""

import math
from collections.abc import Callable
from typing import Any, Self

from sklearn.utils.validation import check_is_fitted

from gpuclust._arrays import Array, Device
from gpuclust._base import check_points, restore_points, to_output_array
from gpuclust._base.column_transformer import read_numeric_input, to_float_rows
from gpuclust._base.ownership import take_ownership
from gpuclust._base.parameters import check_choice, check_flag, check_integer, check_real
from gpuclust._distances.core.metric_dataset import MetricDataset
from gpuclust._distances.input_validation import (
    get_fitted_metric,
    prepare_query_points,
    prepare_training_points,
)
from gpuclust._graphs.dendrogram import build_linkage_matrix, check_linkage_matrix
from gpuclust._graphs.spanning_tree import compute_reachability_tree
from gpuclust._graphs.undirected import make_undirected
from gpuclust._search.exact.dispatch import build_exact_search, make_dataset
from gpuclust._search.exact.precomputed import PrecomputedSearch
from gpuclust._search.index import Index
from gpuclust.cluster._density.base import _DensityClusterer, check_radius
from gpuclust.cluster._density.hdbscan import condensed_tree, finite_rows, prediction
from gpuclust.cluster._density.hdbscan.condensed_tree import CondensedTree, SelectionParams
from gpuclust.cluster._density.hdbscan.duplicates import group_duplicate_merges
from gpuclust.cluster._density.hdbscan.finite_rows import insert_nonfinite, read_finite
from gpuclust.cluster._kmeans.kmedoids_missing import SKIPS_MISSING


class HDBSCAN(_DensityClusterer):
    """Hierarchical density-based clustering, from the exact mutual reachability spanning tree.

    The tree is built on the device. Clusters are extracted from it on the host.

    Parameters
    ----------
    min_cluster_size : int, default=5
    min_samples : int, optional
        The rank of the neighbor that defines a sample's core distance, counting the sample
        itself. By default, `min_cluster_size`.
    cluster_selection_epsilon : float, default=0.0
        Clusters that split below this distance are merged.
    max_cluster_size : int, optional
        The size of the largest cluster that "eom" may select.
    metric : str or callable, default="euclidean"
        Any symmetric metric of `gpuclust.metrics.pairwise_distances`.
    metric_params : dict, optional
        The metric's parameters.
    alpha : float, default=1.0
        Divides the distances of pairs, but not core distances.
    algorithm : {"auto", "ball_tree", "kd_tree", "brute"}, default="auto"
    leaf_size : int, default=40
    copy : bool, default=True
        All three are ignored: the search is chosen from the data, and `X` is never modified.
    n_jobs : int, optional
        CPU threads. By default, all that the process may use.
    cluster_selection_method : {"eom", "leaf"}, default="eom"
        Select clusters by excess of mass, or select the leaves of the condensed tree.
    allow_single_cluster : bool, default=False
        Whether the root of the condensed tree may be selected.
    store_centers : {"centroid", "medoid", "both"}, optional
    device : {"auto", "cpu", "cuda", "cuda:N"}, optional
        By default, the configured device.

    Attributes
    ----------
    labels_ : array of shape (n_samples,)
        Noise is -1, a row with an infinite value -2, and one with NaN -3.
    probabilities_ : array of shape (n_samples,)
        Each sample's lambda (1 / distance) over the maximum in its cluster. 0 for noise.
    outlier_scores_ : array of shape (n_samples,)
        GLOSH, from 0 in the densest part of a cluster towards 1.
    linkage_matrix_ : ndarray of shape (n_finite_samples - 1, 4)
        Single linkage under mutual reachability, in SciPy's format.
    centroids_, medoids_ : array of shape (n_clusters, n_features)
        Set according to `store_centers`. Samples are weighted by `probabilities_`.
    n_features_in_ : int
    feature_names_in_ : array of str
    device_ : str

    Examples
    --------
    >>> from gpuclust.cluster import HDBSCAN
    >>> model = HDBSCAN(3).fit([[0], [1], [2], [10], [11], [12], [40]])
    >>> model.labels_.tolist(), model.predict([[1.5], [25]]).tolist()
    ([0, 0, 0, 1, 1, 1, -1], [0, -1])
    """

    def __init__(
        self,
        min_cluster_size: int = 5,
        min_samples: int | None = None,
        cluster_selection_epsilon: float = 0.0,
        max_cluster_size: int | None = None,
        metric: str | Callable[..., float] = "euclidean",
        metric_params: dict[str, Any] | None = None,
        alpha: float = 1.0,
        algorithm: str = "auto",
        leaf_size: int = 40,
        n_jobs: int | None = None,
        cluster_selection_method: str = "eom",
        allow_single_cluster: bool = False,
        store_centers: str | None = None,
        copy: bool = True,
        device: str | None = None,
    ) -> None:
        self.min_cluster_size = min_cluster_size
        self.min_samples = min_samples
        self.cluster_selection_epsilon = cluster_selection_epsilon
        self.max_cluster_size = max_cluster_size
        self.metric = metric
        self.metric_params = metric_params
        self.alpha = alpha
        self.algorithm = algorithm
        self.leaf_size = leaf_size
        self.n_jobs = n_jobs
        self.cluster_selection_method = cluster_selection_method
        self.allow_single_cluster = allow_single_cluster
        self.store_centers = store_centers
        self.copy = copy
        self.device = device

    def fit(self, X: Any, y: Any = None) -> Self:
        """Find the clusters."""
        params, spec = self._check_selection_params(), self._check_metric()
        k = params.min_size if self.min_samples is None else self.min_samples
        k, alpha = check_integer("min_samples", k, 1), check_real("alpha", self.alpha, above=True)
        with self._enter_fit(X) as device:
            fitted, finite, nonfinite = read_finite(
                X, lambda rows: prepare_training_points(self, rows, spec, device, 2), spec
            )
            dataset = make_dataset(*fitted)
            if k > dataset.n_rows:
                raise ValueError(
                    f"min_samples ({k}) must be at most the number of samples in X "
                    f"({dataset.n_rows})."
                )
            if self.store_centers and spec.name in SKIPS_MISSING:
                original = to_float_rows(read_numeric_input(finite, device))
            elif self.store_centers:
                original = check_points(finite, device)
            search = build_exact_search(make_undirected(dataset), dataset.n_rows)
            core, edges = compute_reachability_tree(search, k, alpha)
            if float(core.max()) == math.inf:
                raise ValueError(
                    f"Row {int(core.argmax())} has fewer than min_samples = {k} neighbors at a "
                    "known, finite distance."
                )
            edges = group_duplicate_merges(edges, dataset)
            self.linkage_matrix_ = build_linkage_matrix(*edges)
            self._derived["edge ends"] = edges[0], edges[1]
            tree = condensed_tree.build_condensed_tree(self.linkage_matrix_, params)
            labels, probabilities = tree.assign_labels(tree.point_clusters, tree.point_lambdas)
            self._condensed_tree, self._core_distances, self._scale = tuple(tree), core, (k, alpha)
            self._fit_X = None if spec.metric is None else take_ownership(dataset.points, X)
            self._nonfinite_labels = nonfinite
            self.labels_ = insert_nonfinite(labels, nonfinite, X, are_labels=True)
            self.probabilities_ = insert_nonfinite(probabilities, nonfinite, X)
            self.outlier_scores_ = insert_nonfinite(tree.compute_outlier_scores(), nonfinite, X)
            assignment = labels, probabilities, len(tree.selected)
            if self.store_centers in ("centroid", "both"):
                centroids = finite_rows.compute_centroids(original, *assignment)
                self.centroids_ = to_output_array(centroids.astype(dataset.dtype), X)
            if self.store_centers in ("medoid", "both"):
                medoids = finite_rows.compute_medoids(dataset, original, *assignment)
                self.medoids_ = to_output_array(medoids, X)
        return self

    def predict(self, X: Any) -> Array:
        """Return the cluster that each new row would join, or -1. The clusters do not change."""
        return self.approximate_predict(X)[0]

    def approximate_predict(self, X: Any) -> tuple[Array, Array]:
        """Return new rows' labels and probabilities. Precomputed distances are to training rows."""
        with self._enter_inference() as device:
            _, nonfinite, clusters, lambdas = self._attach_rows(X, device)
            tree = CondensedTree(*self._condensed_tree)
            labels, probabilities = tree.assign_labels(clusters, lambdas)
            labels = insert_nonfinite(labels, nonfinite, X, are_labels=True)
            return labels, insert_nonfinite(probabilities, nonfinite, X)

    def membership_vector(self, X: Any = None) -> Array:
        """Return the soft cluster memberships of `X`, by default of the training samples.

        A membership increases with proximity to the cluster's exemplars and with the lambda at
        which the sample merges with the cluster. 1 minus a row's sum is its noise probability.
        """
        with self._enter_inference() as device:
            tree, index = CondensedTree(*self._condensed_tree), self._get_index(device)
            stored = None if index is None else index.dataset
            if X is not None:
                queries, nonfinite, clusters, lambdas = self._attach_rows(X, device)
            elif stored is not None:
                queries, nonfinite = stored, self._nonfinite_labels
                clusters, lambdas = tree.point_clusters, tree.point_lambdas
            else:
                raise ValueError("Precomputed distances are not stored; pass them as X.")
            memberships = prediction.compute_memberships(queries, stored, clusters, lambdas, tree)
            return insert_nonfinite(memberships, nonfinite, self.labels_ if X is None else X)

    def dbscan_clustering(self, cut_distance: float, min_cluster_size: int = 5) -> Array:
        """Return DBSCAN* labels (no border samples) at `cut_distance`, without refitting."""
        check_is_fitted(self)
        distance = check_radius("cut_distance", cut_distance)
        min_size = check_integer("min_cluster_size", min_cluster_size, 1)
        nonfinite = self._nonfinite_labels
        leaf_count = len(self.labels_) if nonfinite is None else int((nonfinite == 0).sum())
        linkage = check_linkage_matrix(self.linkage_matrix_, leaf_count)
        labels = condensed_tree.cut_linkage(linkage, distance, min_size)
        return insert_nonfinite(labels, nonfinite, self.labels_, are_labels=True)

    def _check_selection_params(self) -> SelectionParams:
        if self.store_centers is not None:
            check_choice("store_centers", self.store_centers, ("centroid", "medoid", "both"))
            if self.metric == "precomputed":
                raise ValueError("Cannot store centers when using a precomputed distance matrix.")
        check_flag("copy", self.copy)
        max_size, method = self.max_cluster_size, self.cluster_selection_method
        return SelectionParams(
            check_integer("min_cluster_size", self.min_cluster_size, 2),
            2**31 if max_size is None else check_integer("max_cluster_size", max_size, 1),
            check_choice("cluster_selection_method", method, ("eom", "leaf")) == "leaf",
            check_real("cluster_selection_epsilon", self.cluster_selection_epsilon),
            check_flag("allow_single_cluster", self.allow_single_cluster),
        )

    def _get_index(self, device: Device) -> Index | None:
        if self._fit_X is not None and "index" not in self._derived:
            points = restore_points(self._fit_X, device)
            self._derived["index"] = Index(points, get_fitted_metric(self))
        return self._derived.get("index")

    def _attach_rows(
        self, X: Any, device: Device
    ) -> tuple[MetricDataset, Array | None, Array, Array]:
        metric_spec = get_fitted_metric(self)
        points, _, nonfinite = read_finite(
            X, lambda rows: prepare_query_points(self, rows, device), metric_spec
        )
        if (index := self._get_index(device)) is not None:
            search, queries = index.prepare_search(points)
        else:
            queries = make_dataset(points, metric_spec, square=False)
            search = PrecomputedSearch(queries)
        core, tree = device.put(self._core_distances), CondensedTree(*self._condensed_tree)
        clusters, lambdas = prediction.attach_queries(search, queries, core, *self._scale, tree)
        return queries, nonfinite, clusters, lambdas

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = self.metric != "precomputed"
        return tags
