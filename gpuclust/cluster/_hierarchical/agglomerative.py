"""The agglomerative clustering estimator."""

from collections.abc import Callable, Iterable
from typing import Any, Self

import numpy as np
from sklearn.utils.validation import check_memory

from gpuclust._base import check_choice, check_flag, to_output_array
from gpuclust._distances.core.metric_dataset import MetricDataset
from gpuclust._distances.core.metric_spec import MetricSpec
from gpuclust._distances.input_validation import check_finite_distances
from gpuclust._graphs.spanning_tree import build_spanning_tree
from gpuclust.cluster._hierarchical.base import DendrogramClusterer
from gpuclust.cluster._hierarchical.linkage import connectivity_linkage
from gpuclust.cluster._hierarchical.linkage.centroid_linkage import iter_centroid_merges
from gpuclust.cluster._hierarchical.linkage.matrix_linkage import iter_matrix_merges
from gpuclust.cluster._hierarchical.linkage.merges import Merges, collect_merges
from gpuclust.cluster._hierarchical.tree_cut import cut_tree
from gpuclust_kernels.distances.metrics import EUCLIDEAN

_LINKAGES = ("ward", "complete", "average", "single", "centroid")


class AgglomerativeClustering(DendrogramClusterer):
    """Builds a dendrogram by merging the two closest clusters until one is left.

    Single, Ward and centroid linkage need memory linear in the number of rows. Complete and
    average linkage store all distances, at 8 bytes each. Two kinds of merging are sequential and
    run on the host, after the device has computed the initial distances: centroid linkage, and any
    linkage with `connectivity`. The tree is cut on the host.

    Parameters
    ----------
    n_clusters : int or None, default=2
        The number of clusters. Must be None if `distance_threshold` is given.
    metric : str or callable, default="euclidean"
        Any symmetric metric of `gpuclust.metrics.pairwise_distances`, or a function that takes `X`
        alone and returns the matrix. Of such a matrix, or a precomputed one, the upper triangle is
        read. Ward and centroid linkage need a metric that is Euclidean, perhaps after rescaling.
    metric_params : dict, optional
        The metric's parameters.
    memory : str or joblib.Memory, optional
        Ignored: `cut` returns other clusterings without refitting.
    connectivity : array, sparse matrix or callable, optional
        A graph of shape (n_samples, n_samples), or a function of `X` that returns one. Only
        clusters joined by a non-zero entry merge, and single, complete and average linkage see
        only those distances. Separate components are joined at their closest rows, with a warning.
    compute_full_tree : "auto" or bool, default="auto"
        With `connectivity`, False truncates `children_` and `distances_` at `n_clusters`, as does
        "auto" if n_clusters >= max(100, n_samples / 50). `linkage_matrix_` is always complete.
    linkage : {"ward", "complete", "average", "single", "centroid"}, default="ward"
        The height of a merge: √(2 × the increase in the sum of squares); the maximum, mean or
        minimum distance between the two clusters' samples; or the distance between their means.
    distance_threshold : float, optional
        Clusters are not merged at or above this height.
    compute_distances : bool, default=False
        Set `distances_` even without `distance_threshold`.
    verbose : bool, default=False
        Show progress over the merges.
    n_jobs : int, optional
        CPU threads. By default, all that the process may use. Results do not depend on it.
    device : {"auto", "cpu", "cuda", "cuda:N"}, optional
        By default, the configured device.

    Attributes
    ----------
    labels_ : array of shape (n_samples,)
    linkage_matrix_ : ndarray of shape (n_samples - 1, 4)
        The tree as `scipy.cluster.hierarchy` takes it, in float64 on the host. Under centroid
        linkage or `connectivity`, a merge can be lower than an earlier one.
    children_ : ndarray of shape (n_merges, 2)
        The nodes of each merge. Merge `i` makes node `n_samples + i`.
    distances_ : ndarray of shape (n_merges,)
        The heights, if `distance_threshold` or `compute_distances` is set.
    n_clusters_, n_leaves_, n_connected_components_, n_features_in_ : int
    feature_names_in_ : array of str
    device_ : str

    Examples
    --------
    >>> from gpuclust.cluster import AgglomerativeClustering
    >>> model = AgglomerativeClustering(linkage="average").fit([[0], [1], [5], [7], [20]])
    >>> model.labels_.tolist(), model.cut(height=3).tolist()
    ([0, 0, 0, 0, 1], [2, 2, 0, 0, 1])
    """

    def __init__(
        self,
        n_clusters: int | None = 2,
        *,
        metric: str | Callable[..., Any] = "euclidean",
        metric_params: dict[str, Any] | None = None,
        memory: Any = None,
        connectivity: Any = None,
        compute_full_tree: str | bool = "auto",
        linkage: str = "ward",
        distance_threshold: float | None = None,
        compute_distances: bool = False,
        verbose: bool = False,
        n_jobs: int | None = None,
        device: str | None = None,
    ) -> None:
        self.n_clusters = n_clusters
        self.metric = metric
        self.metric_params = metric_params
        self.memory = memory
        self.connectivity = connectivity
        self.compute_full_tree = compute_full_tree
        self.linkage = linkage
        self.distance_threshold = distance_threshold
        self.compute_distances = compute_distances
        self.verbose = verbose
        self.n_jobs = n_jobs
        self.device = device

    def fit(self, X: Any, y: Any = None) -> Self:
        """Build the tree, and cut it. `y` is ignored."""
        metric_spec = self._check_parameters()
        with self._enter_fit(X) as device:
            dataset, graph = self._read_dataset(X, metric_spec, device), self.connectivity
            if graph is None:
                merges, self.n_connected_components_ = _merge_all(dataset, self.linkage), 1
            else:
                graph = graph(X) if callable(graph) else graph
                ends, self.n_connected_components_ = connectivity_linkage.read_graph(graph, dataset)
                merges = connectivity_linkage.iter_constrained_merges(dataset, ends, self.linkage)
            is_monotonic = graph is None and self.linkage != "centroid"
            matrix = collect_merges(merges, dataset.n_rows, self.verbose, sort=is_monotonic)
            heights = matrix[:, 2].copy()
            self._store_tree(matrix, X)
            if self._should_truncate():
                labels = cut_tree(self.children_, self.n_clusters_, by_node=True)
                self.labels_ = to_output_array(labels, X)
                self.children_ = self.children_[: dataset.n_rows - self.n_clusters_]
            if self.compute_distances or self.n_clusters is None:
                self.distances_ = heights[: len(self.children_)]
        return self

    def _get_cut_heights(self, matrix: np.ndarray) -> np.ndarray:
        # Under an inversion, a merge still requires the higher merges that formed its children.
        return np.maximum.accumulate(matrix[:, 2]) if self.linkage == "centroid" else matrix[:, 2]

    def _should_truncate(self) -> bool:
        if self.connectivity is None or self.n_clusters is None:
            return False
        if isinstance(self.compute_full_tree, str):
            return self.n_clusters >= max(100, self.n_leaves_ / 50)
        return not self.compute_full_tree

    def _check_parameters(self) -> MetricSpec:
        metric_spec = super()._check_parameters()
        check_choice("linkage", self.linkage, _LINKAGES)
        check_flag("compute_distances", self.compute_distances)
        if not isinstance(self.memory, str):
            check_memory(self.memory)
        if isinstance(self.compute_full_tree, str):
            check_choice("compute_full_tree", self.compute_full_tree, ("auto",))
        elif not check_flag("compute_full_tree", self.compute_full_tree) and not self.n_clusters:
            raise ValueError("compute_full_tree must be True if distance_threshold is set.")
        if self.linkage in ("ward", "centroid") and metric_spec.metric is not EUCLIDEAN:
            raise ValueError(
                f"metric={self.metric!r} cannot be used: {self.linkage.title()} can only work "
                "with euclidean distances."
            )
        return metric_spec


def _merge_all(dataset: MetricDataset, linkage: str) -> Iterable[Merges]:
    if linkage in ("ward", "centroid"):
        return iter_centroid_merges(dataset.points, ward=linkage == "ward")
    if linkage != "single":
        return iter_matrix_merges(dataset, linkage)
    lowest = 0.0
    if dataset.metric_spec.metric is None:
        # Negated similarities and rounding give negative distances, which a search cannot take.
        lowest = min(float(dataset.points.min()), 0.0)
        dataset.points -= lowest
    sources, targets, weights = build_spanning_tree(dataset)
    check_finite_distances(weights, dataset.metric_spec)
    return [Merges(sources, targets, weights + lowest)]
