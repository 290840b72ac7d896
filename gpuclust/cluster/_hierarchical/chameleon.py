"""The Chameleon estimator."""

from collections.abc import Callable
from typing import Any, Self

import numpy as np
from scipy.cluster.hierarchy import linkage
from scipy.sparse import csr_array
from scipy.sparse.csgraph import connected_components
from scipy.spatial.distance import squareform
from sklearn.base import ClusterMixin

from gpuclust._arrays import Array, Cost, get_namespace, to_csr_matrix, to_host
from gpuclust._base import Estimator, check_integer, check_real, draw_seed, to_output_array
from gpuclust._base.progress import track_progress
from gpuclust._distances.core.metric_dataset import MetricDataset
from gpuclust._distances.input_validation import prepare_training_points, set_metric_tags
from gpuclust._distances.metric_resolution import resolve_metric
from gpuclust._distances.pairwise.dispatch import make_distance_matrix
from gpuclust._graphs.bisection import bisect_graph
from gpuclust._graphs.symmetrize import symmetrize_graph
from gpuclust._search.exact.dispatch import make_dataset
from gpuclust._search.knn_graph import Graph, build_graph
from gpuclust.cluster._hierarchical.tree_cut import cut_tree

_RECALL = 0.95
# This fraction of the median distance is added to all, so duplicates have finite similarity.
_DISTANCE_OFFSET = 0.1
_N_PARTS, _MIN_PARTS_PER_CLUSTER, _NEIGHBORHOODS_PER_PART = 40, 4, 3
# Bisection yields over a quarter of the maximum part size, so a part below this is a fragment.
_FRAGMENT_FRACTION = 0.2


class Chameleon(ClusterMixin, Estimator):  # type: ignore[misc]
    """Graph-based clustering of adjacent shapes of different density (Karypis, Han and Kumar).

    The nearest-neighbor graph, weighted by inverse distance, is recursively bisected into small
    parts. Clusters then merge by how their connecting edges compare with their own bisecting edges,
    in total weight (relative interconnectivity) and in mean weight (relative closeness). The graph
    is built on the device. The spectral bisections and the merges are sequential, on the host.

    Parameters
    ----------
    n_clusters : int, default=2
        The number of clusters. If the graph has more components, the nearest of those are joined.
    n_neighbors : int, default=10
        The number of neighbors of each sample, excluding itself. Clipped to n_samples - 1.
    alpha : float, default=2.0
        Merges maximize interconnectivity × closeness ** alpha.
    max_part_size : int, optional
        Parts are bisected down to this size, which should be well below the smallest cluster's.
        By default the larger of 2.5% of the samples and 3 × `n_neighbors`, but at most a quarter
        of the mean cluster size.
    metric : str or callable, default="euclidean"
        As for `gpuclust.knn_graph`. From 8,192 rows the graph may be approximate.
    metric_params : dict, optional
        The metric's parameters.
    verbose : int, default=0
    random_state : int, RandomState or Generator, optional
    device : {"auto", "cpu", "cuda", "cuda:N"}, optional
    n_jobs : int, optional

    Attributes
    ----------
    labels_ : array of shape (n_samples,)
    part_labels_ : array of shape (n_samples,)
        Each sample's part before merging.
    n_features_in_ : int
    feature_names_in_ : array of str
    device_ : str

    Examples
    --------
    >>> from gpuclust.cluster import Chameleon
    >>> Chameleon(2, n_neighbors=2).fit_predict([[0], [1], [2], [20], [24], [28]]).tolist()
    [0, 0, 0, 1, 1, 1]
    """

    _cost = Cost.SEQUENTIAL

    def __init__(
        self,
        n_clusters: int = 2,
        *,
        n_neighbors: int = 10,
        alpha: float = 2.0,
        max_part_size: int | None = None,
        metric: str | Callable[..., float] = "euclidean",
        metric_params: dict[str, Any] | None = None,
        verbose: int = 0,
        random_state: Any = None,
        device: str | None = None,
        n_jobs: int | None = None,
    ) -> None:
        self.n_clusters = n_clusters
        self.n_neighbors = n_neighbors
        self.alpha = alpha
        self.max_part_size = max_part_size
        self.metric = metric
        self.metric_params = metric_params
        self.verbose = verbose
        self.random_state = random_state
        self.device = device
        self.n_jobs = n_jobs

    def fit(self, X: Any, y: Any = None) -> Self:
        """Cluster the rows of `X`. `y` is ignored."""
        k, alpha = check_integer("n_clusters", self.n_clusters, 1), check_real("alpha", self.alpha)
        n_neighbors = check_integer("n_neighbors", self.n_neighbors, 1)
        metric_spec = resolve_metric(self.metric, self.metric_params)
        seed = draw_seed(self.random_state)
        with self._enter_fit(X) as device:
            fitted = prepare_training_points(self, X, metric_spec, device, min_rows=2)
            dataset = make_dataset(*fitted)
            if (n_rows := dataset.n_rows) < k:
                raise ValueError(f"n_samples={n_rows} should be >= n_clusters={k}.")
            max_size = self._resolve_part_size(n_rows, k, n_neighbors)
            n_neighbors = min(n_neighbors, n_rows - 1)
            knn = build_graph(dataset, n_neighbors, "auto", _RECALL, seed, self.verbose)
            graph = _build_similarity_graph(knn)
            parts = partition_graph(graph, max_size, seed)
            min_size = _FRAGMENT_FRACTION * max_size
            labels = merge_parts(graph, parts, k, alpha, min_size, seed, self.verbose)
            if labels.max() >= k:
                labels = _join_components(dataset, parts, labels, k)
            self.labels_, self.part_labels_ = to_output_array(labels, X), to_output_array(parts, X)
        return self

    def _resolve_part_size(self, n_rows: int, k: int, n_neighbors: int) -> int:
        if self.max_part_size is not None:
            size = check_integer("max_part_size", self.max_part_size, 1)
            return min(size, n_rows // k)
        size = max(n_rows // _N_PARTS, _NEIGHBORHOODS_PER_PART * n_neighbors)
        return max(1, min(size, n_rows // (_MIN_PARTS_PER_CLUSTER * k)))

    def __sklearn_tags__(self) -> Any:
        return set_metric_tags(super().__sklearn_tags__(), self.metric)


def _build_similarity_graph(knn: Graph) -> csr_array:
    """Return the symmetric similarity graph. A non-mutual neighbor's edge has half weight."""
    xp = get_namespace(knn.distances)
    distances = xp.sort(knn.distances[knn.distances > 0])
    median = float(distances[len(distances) // 2]) if len(distances) else 1.0
    weights = (1 / (knn.distances.astype(np.float64) / median + _DISTANCE_OFFSET)).clip(1e-12, None)
    order = xp.arange(len(weights), dtype=np.int32) if knn.order is None else knn.order
    graph = symmetrize_graph(knn.indices, weights.astype(np.float32), order, 0.5, 0)
    return to_csr_matrix(to_host(graph)).astype(np.float64)


def _renumber_labels(labels: np.ndarray) -> np.ndarray:
    _, firsts, inverse = np.unique(labels, return_index=True, return_inverse=True)
    return firsts.argsort().argsort().astype(np.int32)[inverse]


def partition_graph(graph: csr_array, max_size: int, seed: int) -> np.ndarray:
    """Label connected parts of at most `max_size` vertices."""
    parts, pending = np.empty(graph.shape[0], np.int64), [np.arange(graph.shape[0])]
    while pending:
        rows = pending.pop()
        subgraph = graph[rows][:, rows]
        n_components, labels = connected_components(subgraph, directed=False)
        if n_components == 1 and len(rows) <= max_size:
            parts[rows] = rows[0]
            continue
        if n_components == 1:
            labels = bisect_graph(subgraph, seed).side
        pending += np.split(rows[labels.argsort(kind="stable")], np.bincount(labels).cumsum()[:-1])
    return _renumber_labels(parts)


def merge_parts(
    graph: csr_array, parts: Array, k: int, alpha: float, min_size: float, seed: int, verbose: int
) -> np.ndarray:
    """Merge until `k` clusters remain, or no edge connects two.

    Fragments below `min_size` rows have no meaningful bisection. They merge first, by edge weight.
    """
    edges, sizes = graph.tocoo(), np.bincount(parts)
    is_between = parts[edges.row] < parts[edges.col]
    first, second = parts[edges.row[is_between]], parts[edges.col[is_between]]
    weights, counts = edges.data[is_between], np.ones_like(first)
    owners, (cuts, means) = np.arange(len(sizes)), np.full((2, len(sizes)), np.nan)
    for _ in track_progress(range(len(sizes) - k), "Merges", verbose):
        ends = np.sort(owners[np.stack([first, second])], axis=0)
        is_between = ends[0] < ends[1]
        if not is_between.any():
            break
        pairs, inverse = np.unique((ends[0] << 32 | ends[1])[is_between], return_inverse=True)
        weights, counts = (np.bincount(inverse, values[is_between]) for values in (weights, counts))
        first, second = pairs >> 32, pairs & 0xFFFFFFFF
        scores = weights * (np.minimum(sizes[first], sizes[second]) < max(min_size, 2))
        if not scores.any():
            joined = np.union1d(first, second)
            for cluster in joined[np.isnan(cuts[joined])]:
                rows = np.flatnonzero(owners[parts] == cluster)
                cut = bisect_graph(graph[rows][:, rows], seed)
                cuts[cluster], means[cluster] = cut.weight, cut.weight / cut.n_edges
            ratio = sizes[first] / (sizes[first] + sizes[second])
            closeness = weights / counts / (ratio * means[first] + (1 - ratio) * means[second])
            scores = np.log(2 * weights / (cuts[first] + cuts[second])) + alpha * np.log(closeness)
        target, source = first[scores.argmax()], second[scores.argmax()]
        owners[owners == source], cuts[target] = target, np.nan
        sizes[target] += sizes[source]
    return _renumber_labels(owners[parts])


def _join_components(
    dataset: MetricDataset, parts: np.ndarray, labels: np.ndarray, k: int
) -> np.ndarray:
    """Join components by single linkage on the distances between their parts' first rows."""
    rows = np.unique(parts, return_index=True)[1]
    subset, hint = dataset.take_subset(dataset.xp.asarray(rows)), "Raise n_neighbors."
    distances = to_host(make_distance_matrix(subset, subset).compute_full(hint)).astype(np.float64)
    distances[labels[rows, None] == labels[rows]] = -1
    merges = linkage(squareform(distances, checks=False).argsort().argsort(), "single")
    return _renumber_labels(cut_tree(merges[:, :2].astype(np.int64), k)[parts])
