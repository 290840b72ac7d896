"""The Leiden estimator, and communities of one graph at several resolutions."""

from collections.abc import Callable, Sequence
from typing import Any, Self

import numpy as np
from sklearn.base import ClusterMixin

from gpuclust._arrays import Array, Cost, Csr, Device, resolve_device, to_host, use_device
from gpuclust._arrays.sparse import rows_to_csr
from gpuclust._base import check_choice, check_integer, check_points, check_real, to_output_array
from gpuclust._base.memory import Footprint, require_memory
from gpuclust._base.parameters import draw_seed
from gpuclust._base.state import check_indices
from gpuclust._distances.core.blockwise_dataset import get_search_footprint
from gpuclust._distances.input_validation import prepare_training_points
from gpuclust._distances.metric_resolution import resolve_metric
from gpuclust._graphs.adjacency import check_adjacency, check_edge_weights, vote_labels
from gpuclust._graphs.fuzzy import build_fuzzy_graph, compute_memberships, find_neighbors
from gpuclust._graphs.leiden import LeidenGraph
from gpuclust._search.training_rows import NeighborGraphEstimator

_BYTES_PER_NEIGHBOR = 64


def _check_options(objective: object, n_iterations: Any) -> None:
    check_choice("objective", objective, ("modularity", "cpm"))
    check_integer("n_iterations", n_iterations, 1 if n_iterations == 0 else -1)


class Leiden(ClusterMixin, NeighborGraphEstimator):  # type: ignore[misc]
    """Community detection by the Leiden algorithm (Traag, Waltman and van Eck, 2019).

    Every community is connected. The graph is UMAP's fuzzy neighbor graph, as in scanpy, or a given
    adjacency matrix.

    Parameters
    ----------
    resolution : float, default=1.0
        Higher values give more and smaller communities.
    objective : {"modularity", "cpm"}, default="modularity"
        Under "cpm", the constant Potts model, `resolution` is the mean weight between two vertices
        that a community must exceed. On a neighbor graph it should be far below 1.
    affinity : {"nearest_neighbors", "precomputed"}, default="nearest_neighbors"
        With "precomputed", `X` is a symmetric adjacency matrix, usually sparse, with finite and
        non-negative weights. A vertex's degree is its row sum, including the diagonal.
    n_neighbors : int, default=15
        Neighbors of each row, including the row itself.
    metric : str or callable, default="euclidean"
        As for `NearestNeighbors`.
    metric_params : dict, optional
        The metric's parameters.
    n_iterations : int, default=2
        Each iteration starts from the previous partition. -1 iterates until the objective
        improves by less than 1e-5 of the total weight.
    target_recall : float, default=0.9
        The fraction of true neighbors that the graph of 8,192 or more rows must contain.
    random_state : int, RandomState or Generator, optional
        Fixes the graph and the labels.
    n_jobs : int, optional
        CPU threads. By default, all that the process may use. Results do not depend on it.
    verbose : bool, default=False
        Show progress.
    device : {"auto", "cpu", "cuda", "cuda:N"}, optional
        By default, the configured device.

    Attributes
    ----------
    labels_ : array of shape (n_samples,)
        Communities, numbered from the largest. An isolated vertex is a community of its own.
    n_clusters_ : int
        The number of communities.
    modularity_ : float
        The partition's modularity at `resolution`, or at resolution 1 under "cpm".
    n_features_in_ : int
    feature_names_in_ : array of str
    device_ : str

    Examples
    --------
    >>> from gpuclust.cluster import Leiden
    >>> model = Leiden(n_neighbors=3, random_state=0).fit([[0], [1], [2], [3], [20], [21], [22]])
    >>> model.n_clusters_ > 1, bool(model.predict([[23]])[0] == model.labels_[-1])
    (True, True)
    """

    def __init__(
        self,
        resolution: float = 1.0,
        *,
        objective: str = "modularity",
        affinity: str = "nearest_neighbors",
        n_neighbors: int = 15,
        metric: str | Callable[..., float] = "euclidean",
        metric_params: dict[str, Any] | None = None,
        n_iterations: int = 2,
        target_recall: float = 0.9,
        random_state: Any = None,
        n_jobs: int | None = None,
        verbose: bool = False,
        device: str | None = None,
    ) -> None:
        self.resolution = resolution
        self.objective = objective
        self.affinity = affinity
        self.n_neighbors = n_neighbors
        self.metric = metric
        self.metric_params = metric_params
        self.n_iterations = n_iterations
        self.target_recall = target_recall
        self.random_state = random_state
        self.n_jobs = n_jobs
        self.verbose = verbose
        self.device = device

    def fit(self, X: Any, y: Any = None) -> Self:
        """Find the communities of the rows of `X`. `y` is ignored."""
        _check_options(self.objective, self.n_iterations)
        check_choice("affinity", self.affinity, ("nearest_neighbors", "precomputed"))
        check_integer("n_neighbors", self.n_neighbors, 2)
        check_real("target_recall", self.target_recall, 0, 1, above=True)
        resolution, seed = check_real("resolution", self.resolution), draw_seed(self.random_state)
        with self._enter_fit(X) as device:
            graph = LeidenGraph(self._build_graph(X, device, seed), self.objective)
            labels = graph.find_communities(resolution, self.n_iterations, seed)
            is_modularity = self.objective == "modularity"
            self.modularity_ = graph.compute_modularity(labels, resolution if is_modularity else 1)
            self.labels_, self.n_clusters_ = to_output_array(labels, X), int(labels.max()) + 1
        return self

    def fit_predict(self, X: Any, y: Any = None) -> Array:
        """Return the communities of the rows of `X`. `y` is ignored."""
        # `predict` reads `labels_`, so writes to the result must not reach it.
        return self.fit(X).labels_.copy()

    def _build_graph(self, X: Any, device: Device, seed: int) -> Csr:
        #: The neighbors of a new row that vote, or 0 if the adjacency matrix was given.
        self._n_voters = 0
        if self.affinity == "precomputed":
            return check_adjacency(self._validate_points(X, device, reset=True, checked=False), "X")
        spec, k = resolve_metric(self.metric, self.metric_params), self.n_neighbors
        stream = get_search_footprint(spec, k)
        points, spec = prepare_training_points(self, X, spec, device, stream=stream)
        n_rows = points.shape[0]
        self._n_voters = min(k, n_rows)
        size, description = (
            _BYTES_PER_NEIGHBOR * n_rows * self._n_voters,
            f"Leiden on {n_rows:,} rows",
        )
        require_memory(device, size, description, "Lower n_neighbors, or fit a sample and predict.")
        dataset = self._store_training_rows(points, X, spec)
        knn = find_neighbors(dataset, k, "auto", self.target_recall, seed, self.verbose)
        return build_fuzzy_graph(dataset, knn)

    def predict(self, X: Any) -> Array:
        """Label each new row with the community to which its edges have the largest total weight.

        A row at distance zero from a training row gets that row's label. After a fit with
        `affinity="precomputed"`, `X` holds the weights from the new vertices to the fitted ones,
        and a vertex without edges gets -1.
        """
        with self._enter_inference() as device:
            n_rows = self._raw_data.shape[0] if self._n_voters else self.n_features_in_
            if np.shape(self.labels_) != (n_rows,):
                raise ValueError(
                    f"labels_ has shape {np.shape(self.labels_)}; expected ({n_rows},)."
                )
            check_indices("labels_", self.labels_, 2**31, -1)
            labels = device.put(self.labels_).astype(np.int32)
            if not self._n_voters:
                matrix = self._validate_points(X, device, reset=False, checked=False)
                return to_output_array(vote_labels(check_edge_weights(matrix, "X"), labels), X)
            distances, indices = self._search_training_rows(X, device, self._n_voters)
            strengths = compute_memberships(distances, self._n_voters + 1, 1).strengths
            winners = vote_labels(rows_to_csr(strengths, indices, n_rows), labels)
            is_copy = distances[:, 0] == 0
            return to_output_array(device.xp.where(is_copy, labels[indices[:, 0]], winners), X)

    def _get_query_footprint(self) -> Footprint:
        return Footprint(4, 256 + 96 * self._n_voters, block_factor=3)

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        if self.affinity == "precomputed":
            tags.input_tags.pairwise = tags.input_tags.positive_only = True
        return tags


def leiden(
    adjacency: Any,
    resolutions: float | Sequence[float] = 1.0,
    *,
    objective: str = "modularity",
    n_iterations: int = 2,
    random_state: Any = None,
    device: str | None = None,
    n_jobs: int | None = None,
) -> Array:
    """Find the communities of one graph at several resolutions.

    Each result equals that of `Leiden(resolution, affinity="precomputed")` with the same seed.

    Parameters
    ----------
    adjacency : sparse matrix or array of shape (n_vertices, n_vertices)
        Symmetric, with finite and non-negative weights, such as `UMAP.graph_`.
    resolutions : float or sequence of float, default=1.0
        Higher values give more and smaller communities.
    objective : {"modularity", "cpm"}, default="modularity"
        As for `Leiden`.
    n_iterations : int, default=2
        -1 iterates until the objective stops improving.
    random_state : int, RandomState or Generator, optional
        Fixes the labels.
    device : {"auto", "cpu", "cuda", "cuda:N"}, optional
        By default, the configured device.
    n_jobs : int, optional
        CPU threads. By default, all that the process may use.

    Returns
    -------
    labels : array of shape (n_resolutions, n_vertices)
        Communities, numbered from the largest. One-dimensional if `resolutions` is a number.

    Examples
    --------
    >>> from gpuclust.cluster import leiden
    >>> path = [[0, 5, 0, 0], [5, 0, 1, 0], [0, 1, 0, 5], [0, 0, 5, 0]]
    >>> leiden(path, [0.1, 1], random_state=0).tolist()
    [[0, 0, 0, 0], [0, 0, 1, 1]]
    """
    _check_options(objective, n_iterations)
    requested, seed = np.asarray(to_host(resolutions), object), draw_seed(random_state)
    values = [check_real("resolutions", value) for value in np.atleast_1d(requested)]
    if not values:
        raise ValueError("resolutions is empty.")
    with use_device(resolve_device(device, adjacency, Cost.GRAPH), n_jobs) as selected:
        matrix = check_points(adjacency, selected, name="adjacency", checked=False)
        graph = LeidenGraph(check_adjacency(matrix, "adjacency"), objective)
        layers = [graph.find_communities(value, n_iterations, seed) for value in values]
        return to_output_array(
            selected.xp.stack(layers) if requested.ndim else layers[0], adjacency
        )
