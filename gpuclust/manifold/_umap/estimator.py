"""The UMAP estimator."""

import dataclasses
import functools
import warnings
from collections.abc import Callable
from typing import Any, Self

import numpy as np

from gpuclust._arrays import Array, Csr, Device, get_device, is_on_gpu, to_host
from gpuclust._arrays.sparse import rows_to_csr, take_rows
from gpuclust._base import check_points, draw_seed, restore_points, to_output_array
from gpuclust._base.blocks import Blocks
from gpuclust._base.memory import Footprint, require_memory
from gpuclust._base.ownership import take_ownership
from gpuclust._distances.core.blockwise_dataset import get_search_footprint
from gpuclust._distances.core.metric_dataset import MetricDataset
from gpuclust._distances.core.metric_spec import MetricSpec
from gpuclust._distances.core.unique_rows import find_unique_rows
from gpuclust._distances.input_validation import get_fitted_metric, prepare_training_points
from gpuclust._distances.metric_resolution import resolve_metric
from gpuclust._graphs import fuzzy
from gpuclust._graphs.fuzzy import build_fuzzy_graph, compute_memberships, find_neighbors
from gpuclust._search.index import Index
from gpuclust._search.knn_graph import Graph
from gpuclust.manifold._initialization import check_init
from gpuclust.manifold._neighbor_embedding import NeighborEmbedding
from gpuclust.manifold._umap.densmap import compute_log_radii
from gpuclust.manifold._umap.fuzzy_graph import Targets
from gpuclust.manifold._umap.inverse_transform import interpolate_rows
from gpuclust.manifold._umap.optimizer import Schedule, compute_layout, embed_new_points
from gpuclust.manifold._umap.parameters import check_options, has_precomputed_knn, make_schedule
from gpuclust.manifold._umap.precomputed_knn import check_precomputed_knn

_TRANSFORM_EPOCHS = 60
_BYTES_PER_NEIGHBOR = 44
# Rows at these distances share nothing, so which of them are neighbors is arbitrary.
_MAX_DISTANCES = {"cosine": 2, "correlation": 2, "hellinger": 1, "jaccard": 1, "dice": 1}
# These metrics may convert the rows, but a mean of the original rows is still meaningful.
_CONVERTED_VECTORS = (
    *("euclidean", "sqeuclidean", "manhattan", "chebyshev", "minkowski", "seuclidean"),
    *("mahalanobis", "chord", "canberra", "braycurtis", "hellinger", "jensenshannon"),
)


class UMAP(NeighborEmbedding):
    """Uniform Manifold Approximation and Projection, with umap-learn's parameters.

    Parameters
    ----------
    n_neighbors : int, default=15
        The neighborhood size, including the point itself. Limited to `n_samples`.
    n_components : int, default=2
        Dimensions of the embedding.
    metric : str or callable, default="euclidean"
        As for `NearestNeighbors`.
    metric_kwds : dict, optional
        The metric's parameters.
    n_epochs : int or list of int, optional
        Epochs on the full graph. By default 500, or 200 above 10,000 rows; densMAP uses 700 and
        400. With a list, `embedding_list_` holds the embedding after each of those epochs.
    learning_rate : float, default=1.0
        Scales the step size, which decays to zero.
    init : {"auto", "spectral", "pca", "random"} or array, default="auto"
        "auto" is the PCA scores, smoothed over the graph. "spectral" is the Laplacian eigenmap of
        each connected component, located at its PCA scores. Above 6,000 rows, both are computed
        and optimized on a coarsened graph. An array is used unchanged.
    min_dist, spread : float, default=0.1 and 1.0
        The effective minimum distance between embedded points, and the scale of the embedding.
    n_jobs : int, optional
        CPU threads. By default, all that the process may use. A seed does not limit them.
    set_op_mix_ratio : float, default=1.0
        Interpolates between the intersection of neighborhoods at 0 and their union at 1.
    local_connectivity : float, default=1.0
        The number of nearest neighbors to which each point has a membership strength of 1.
    repulsion_strength, negative_sample_rate : float, default=1.0 and 5
        The weight of a negative sample, and the number of negative samples per edge.
    a, b : float, optional
        The parameters of the similarity curve. By default, fitted to `min_dist` and `spread`.
    random_state : int, RandomState or Generator, optional
        Makes the result bitwise reproducible on one kind of machine, at any thread count.
    target_n_neighbors : int, default=-1
        The neighborhood size for continuous targets. -1 means `n_neighbors`.
    target_metric, target_metric_kwds : str or callable and dict, default="categorical" and None
        Compare `y` as classes, as "ordinal" ranks, or by any `metric` with its parameters.
    target_weight : float, default=0.5
        The weight of `y` relative to the data. At 1, no edge connects two classes.
    transform_seed : int, default=42
        Seeds `transform`.
    transform_mode : {"embedding", "graph"}, default="embedding"
        With "graph", no embedding is computed and the transforms return membership strengths.
    force_approximation_algorithm : bool, default=False
        Try the approximate neighbor graph on small data too.
    verbose, tqdm_kwds : bool and dict, default=False and None
        Show progress, and the keywords of the progress bars.
    unique : bool, default=False
        Embed each distinct row once, and give its duplicates the same coordinates.
    densmap : bool, default=False
        Preserve the local density of the data (densMAP). `transform` is then unavailable.
    dens_lambda, dens_frac, dens_var_shift : float, default=2.0, 0.3 and 0.1
        The weight of densMAP's correlation of local radii, the final fraction of epochs that use
        it, and a constant added to the variance of the embedding's radii.
    output_dens : bool, default=False
        Make `fit_transform` return `(embedding_, rad_orig_, rad_emb_)`.
    disconnection_distance : float, optional
        Neighbors at or beyond this distance get no edge, and a row without edges is embedded at
        NaN. By default it is the metric's maximum distance, if any, and no coordinates are NaN.
    precomputed_knn : tuple, default=(None, None, None)
        Indices and distances of each row's neighbors, with or without the row itself.
    compatibility_layout : bool, optional
        If True, balance the forces as umap-learn 0.5 does: attraction counts twice, which gives
        more compact clusters.
    optimizer : {"adam", "compatibility"}, optional
        "compatibility" selects that same balance. The steps are Adam's in either case.
    target_recall : float, default=0.9
        As for `knn_graph`.
    device : {"auto", "cpu", "cuda", "cuda:N"}, optional
        By default, the configured device.
    low_memory, transform_queue_size, angular_rp_forest, nearest_neighbor_backend : object
        Tuning hints for umap-learn's search, accepted and ignored.
    output_metric, output_metric_kwds : object
        Only their defaults are implemented. Other values raise `NotImplementedError`.

    Attributes
    ----------
    embedding_ : float32 array of shape (n_samples, n_components)
    embedding_list_ : list of arrays
    graph_ : csr_matrix of shape (n_samples, n_samples)
        The symmetric membership strengths. With `unique`, of the distinct rows in order of
        appearance.
    rad_orig_, rad_emb_ : float32 arrays of shape (n_samples,)
        With `output_dens`, the log of each row's local radius in the data and in the embedding.
    n_features_in_ : int
    feature_names_in_ : array of str
    device_ : str

    Examples
    --------
    >>> from sklearn.datasets import load_iris
    >>> from gpuclust import UMAP
    >>> UMAP(random_state=0).fit_transform(load_iris().data).shape
    (150, 2)
    """

    def __init__(
        self,
        n_neighbors: int = 15,
        n_components: int = 2,
        metric: str | Callable[..., float] = "euclidean",
        metric_kwds: dict[str, Any] | None = None,
        output_metric: str = "euclidean",
        output_metric_kwds: dict[str, Any] | None = None,
        n_epochs: int | list[int] | None = None,
        learning_rate: float = 1.0,
        init: Any = "auto",
        min_dist: float = 0.1,
        spread: float = 1.0,
        low_memory: bool = True,
        n_jobs: int | None = None,
        set_op_mix_ratio: float = 1.0,
        local_connectivity: float = 1.0,
        repulsion_strength: float = 1.0,
        negative_sample_rate: float = 5,
        transform_queue_size: float = 4.0,
        a: float | None = None,
        b: float | None = None,
        random_state: Any = None,
        angular_rp_forest: bool = False,
        target_n_neighbors: int = -1,
        target_metric: str = "categorical",
        target_metric_kwds: dict[str, Any] | None = None,
        target_weight: float = 0.5,
        transform_seed: int = 42,
        transform_mode: str = "embedding",
        force_approximation_algorithm: bool = False,
        verbose: bool = False,
        tqdm_kwds: dict[str, Any] | None = None,
        unique: bool = False,
        densmap: bool = False,
        dens_lambda: float = 2.0,
        dens_frac: float = 0.3,
        dens_var_shift: float = 0.1,
        output_dens: bool = False,
        disconnection_distance: float | None = None,
        precomputed_knn: Any = (None, None, None),
        compatibility_layout: bool | None = None,
        optimizer: str | None = None,
        *,
        nearest_neighbor_backend: str = "auto",
        target_recall: float = 0.9,
        device: str | None = None,
    ) -> None:
        self.n_neighbors = n_neighbors
        self.n_components = n_components
        self.metric = metric
        self.metric_kwds = metric_kwds
        self.output_metric = output_metric
        self.output_metric_kwds = output_metric_kwds
        self.n_epochs = n_epochs
        self.learning_rate = learning_rate
        self.init = init
        self.min_dist = min_dist
        self.spread = spread
        self.low_memory = low_memory
        self.n_jobs = n_jobs
        self.set_op_mix_ratio = set_op_mix_ratio
        self.local_connectivity = local_connectivity
        self.repulsion_strength = repulsion_strength
        self.negative_sample_rate = negative_sample_rate
        self.transform_queue_size = transform_queue_size
        self.a = a
        self.b = b
        self.random_state = random_state
        self.angular_rp_forest = angular_rp_forest
        self.target_n_neighbors = target_n_neighbors
        self.target_metric = target_metric
        self.target_metric_kwds = target_metric_kwds
        self.target_weight = target_weight
        self.transform_seed = transform_seed
        self.transform_mode = transform_mode
        self.force_approximation_algorithm = force_approximation_algorithm
        self.verbose = verbose
        self.tqdm_kwds = tqdm_kwds
        self.unique = unique
        self.densmap = densmap
        self.dens_lambda = dens_lambda
        self.dens_frac = dens_frac
        self.dens_var_shift = dens_var_shift
        self.output_dens = output_dens
        self.disconnection_distance = disconnection_distance
        self.precomputed_knn = precomputed_knn
        self.compatibility_layout = compatibility_layout
        self.optimizer = optimizer
        self.nearest_neighbor_backend = nearest_neighbor_backend
        self.target_recall = target_recall
        self.device = device

    def fit(self, X: Any, y: Any = None) -> Self:
        """Embed the rows of `X`, supervised by the targets `y` if given. Class -1 is unknown."""
        check_options(self, supervised=y is not None)
        metric_spec = resolve_metric(self.metric, self.metric_kwds)
        seed = draw_seed(self.random_state)
        with self._enter_fit(X) as device:
            # `unique` sorts all rows, so they cannot be streamed.
            footprint = None if self.unique else get_search_footprint(metric_spec, self.n_neighbors)
            points, metric_spec = prepare_training_points(
                self, X, metric_spec, device, stream=footprint
            )
            n_rows = points.shape[0]
            row_bytes = _BYTES_PER_NEIGHBOR * min(self.n_neighbors, n_rows) + 48 * self.n_components
            hint = "Lower n_neighbors, or fit a sample and transform the rest."
            require_memory(device, n_rows * row_bytes, f"UMAP of {n_rows:,} rows", hint)
            init = check_init(self.init, (n_rows, self.n_components), device)
            rows, dataset = self._store_rows(X, points, metric_spec, device)
            schedule = make_schedule(self, dataset.n_rows, seed)
            targets = None if y is None else Targets(self, y, n_rows, rows, device)
            self._n_neighbors = min(self.n_neighbors, dataset.n_rows)
            self._a, self._b = schedule.a, schedule.b
            embeds = self.transform_mode == "embedding"
            self._n_features_out = self.n_components if embeds else dataset.n_rows
            knn, limit = self._find_neighbors(dataset, seed, device), self._get_cutoff()
            params = self.local_connectivity, self.set_op_mix_ratio, limit
            graph = build_fuzzy_graph(dataset, knn, *params)
            if targets is not None:
                graph = targets.apply_to(graph, seed)
            if embeds and is_on_gpu(graph) and not is_on_gpu(X):
                self._device_graph_ = graph
            else:
                self.graph_ = to_output_array(graph, X)
            if embeds:
                init = init if init is None or rows is None else init[rows]
                self._fit_embedding(X, dataset, knn, graph, init, schedule)
        return self

    @functools.cached_property
    def graph_(self) -> Any:
        # The graph is about 20 times the size of the embedding, so it is downloaded on first use.
        state = self.__dict__
        if (graph := state.get("_device_graph_")) is not None:
            state["graph_"] = to_output_array(graph, None)
            state.pop("_device_graph_", None)
        if "graph_" not in state:
            raise AttributeError(f"{type(self).__name__} has no attribute 'graph_' before fit.")
        return state["graph_"]

    def __getstate__(self) -> dict[str, Any]:
        if "_device_graph_" in vars(self):
            self.graph_  # noqa: B018 - Pickles hold the public attribute.
        return super().__getstate__()

    def fit_transform(self, X: Any, y: Any = None) -> Any:
        """Embed the rows of `X`. Return the embedding and, with `output_dens`, the local radii."""
        return self.fit(X, y)._get_fit_result()

    def _get_fit_result(self) -> Any:
        if self.transform_mode == "graph":
            return self.graph_.copy()
        if self.output_dens:
            return self.embedding_.copy(), self.rad_orig_.copy(), self.rad_emb_.copy()
        return self.embedding_.copy()

    def transform(self, X: Any) -> Array:
        """Embed new rows independently of each other, keeping `embedding_` fixed.

        A row at distance zero from a training row gets that row's coordinates.
        """
        with self._enter_inference() as device:
            if self.densmap and self.transform_mode == "embedding":
                raise NotImplementedError("transform is not implemented for densmap=True.")
            distances, indices = self._search_training_rows(X, device, self._n_neighbors)
            n_rows = self._raw_data.shape[0]
            size, connectivity = max(self._n_neighbors, 2), max(0.0, self.local_connectivity - 1)
            strengths, *_ = compute_memberships(
                distances, size, connectivity, limit=self._get_cutoff()
            )
            if self.transform_mode == "graph":
                return to_output_array(rows_to_csr(strengths, indices, n_rows), X)
            xp, fixed = device.xp, self._get_coords(device)
            strengths *= ~xp.isnan(fixed[:, 0][indices])
            schedule = make_schedule(self, n_rows, self.transform_seed)
            n_epochs = _TRANSFORM_EPOCHS if self.n_epochs is None else schedule.n_epochs // 3
            schedule = dataclasses.replace(schedule, a=self._a, b=self._b, n_epochs=n_epochs)
            coords = embed_new_points(rows_to_csr(strengths, indices, n_rows), fixed, schedule)
            if self._get_cutoff() < np.inf:
                self._mark_disconnected(strengths.max(axis=1) == 0, [coords])
            return to_output_array(xp.where(distances[:, :1] == 0, fixed[indices[:, 0]], coords), X)

    def inverse_transform(self, X: Any) -> Array:
        """Interpolate the training rows that are embedded nearest to each point of `X`.

        The result is continuous in `X`, and equals a training row at that row's coordinates.
        """
        with self._enter_inference() as device:
            metric_spec = get_fitted_metric(self)
            is_raw = metric_spec.metric is not None and metric_spec.adapter is None
            if not hasattr(self, "embedding_") or not (is_raw or hasattr(self, "_original_rows_")):
                raise ValueError(
                    f"inverse_transform is not available for metric={self.metric!r} with "
                    f"transform_mode={self.transform_mode!r}: it needs an embedding of vectors."
                )
            coords, fixed = check_points(X, device, sparse=False), self._get_coords(device)
            if coords.shape[1] != fixed.shape[1]:
                raise ValueError(f"X has {coords.shape[1]} columns; expected {fixed.shape[1]}.")
            embedded = device.xp.flatnonzero(~device.xp.isnan(fixed[:, 0]))
            if not len(embedded):
                raise ValueError("embedding_ is NaN: disconnection_distance isolated every row.")

            def build_index() -> Index:
                rows = check_points(fixed[embedded], device, name="embedding_")
                return Index(rows, resolve_metric("euclidean"))

            search, queries = self._get_derived("embedding", fixed, build_index).prepare_search(
                coords
            )
            distances, indices = search.find_nearest(
                queries, min(self._n_neighbors + 1, len(embedded))
            )
            rows = embedded[indices]
            points = (
                self._get_index(device, self.n_neighbors).dataset.points
                if is_raw and not isinstance(self._raw_data, Csr)
                else restore_points(self._raw_data if is_raw else self._original_rows_, device)
            )
            if isinstance(points, Blocks):
                points.verify_checksums()
                unique_rows, coords = np.unique(to_host(rows), return_inverse=True)
                points, rows = device.put(points.take(unique_rows)), device.put(coords)
            return to_output_array(interpolate_rows(points, distances, rows), X)

    def _get_query_footprint(self) -> Footprint:
        return Footprint(4, 96 * self._n_neighbors + 64 * self.n_components, block_factor=3)

    def _store_rows(
        self, X: Any, points: Array, metric_spec: MetricSpec, device: Device
    ) -> tuple[Array | None, MetricDataset]:
        """Store the graph's rows. Return their indices, or None for all, and their dataset."""
        rows = None
        if self.unique:
            rows, self._unique_inverse_ = find_unique_rows(points)
            self._unique_index_ = rows

        def select_rows(data: Array | Csr) -> Array | Csr:
            if rows is None:
                return data
            return take_rows(data, rows) if isinstance(data, Csr) else data[rows]

        dataset = self._store_training_rows(select_rows(points), X, metric_spec)
        if metric_spec.adapter is not None and metric_spec.name in _CONVERTED_VECTORS:
            self._original_rows_ = take_ownership(select_rows(check_points(X, device)), X)
        return rows, dataset

    def _get_coords(self, device: Device) -> Array:
        """Return the coordinates of the graph's rows."""
        coords = device.put(self.embedding_).astype(np.float32, copy=False)
        n_rows = vars(self).get("_unique_inverse_", self._raw_data).shape[0]
        if coords.ndim != 2 or len(coords) != n_rows or not coords.size:
            raise ValueError(
                f"embedding_ has shape {coords.shape}; expected ({n_rows}, n_components)."
            )
        index = vars(self).get("_unique_index_")
        return coords if index is None else coords[device.put(index)]

    def _get_cutoff(self) -> float:
        """Return the distance at and beyond which neighbors get no edge."""
        if self.disconnection_distance is not None:
            return self.disconnection_distance
        return _MAX_DISTANCES.get(self.metric, np.inf) if isinstance(self.metric, str) else np.inf

    def _mark_disconnected(self, mask: Array, embeddings: list[Array]) -> None:
        """Warn about disconnected rows, and set them to NaN if the user chose the distance."""
        use_nan = self.disconnection_distance is not None
        if n_rows := int(mask.sum()):
            warnings.warn(
                f"{n_rows} of {len(mask)} rows are disconnected: they have no neighbor nearer "
                f"than the disconnection_distance of {self._get_cutoff():g}. Their coordinates are "
                f"{'NaN' if use_nan else 'arbitrary'}.",
                stacklevel=2,
            )
        for coords in embeddings if use_nan else ():
            coords[mask] = np.nan

    def _find_neighbors(self, dataset: MetricDataset, seed: int, device: Device) -> Graph:
        if has_precomputed_knn(self) and dataset.n_rows > 1:
            indices, distances = self.precomputed_knn[:2]
            k = self._n_neighbors - 1
            return check_precomputed_knn(indices, distances, dataset.n_rows, k, device)
        method = "approximate" if self.force_approximation_algorithm else "auto"
        params = method, self.target_recall, seed, self.verbose
        return find_neighbors(dataset, self.n_neighbors, *params)

    def _fit_embedding(
        self,
        X: Any,
        dataset: MetricDataset,
        knn: Graph,
        graph: Csr,
        init: Array | None,
        schedule: Schedule,
    ) -> None:
        def expand_rows(values: Array) -> Array:
            return to_output_array(values[self._unique_inverse_] if self.unique else values, X)

        radii = compute_log_radii(graph, knn) if self.densmap or self.output_dens else None
        order = fuzzy.get_vertex_order(knn)
        embeddings = self._compute_layout(dataset, graph, order, init, schedule, radii)
        if radii is not None and self.output_dens:
            self.rad_orig_ = expand_rows(radii)
            self.rad_emb_ = expand_rows(self._compute_radii(embeddings[-1], radii, schedule.seed))
        if self._get_cutoff() < np.inf and dataset.n_rows > 1:
            isolated = dataset.xp.diff(graph.indptr) == 0
            isolated &= knn.distances[:, 0] >= self._get_cutoff()
            self._mark_disconnected(isolated, embeddings)
        self.embedding_ = expand_rows(embeddings[-1])
        if schedule.saved_epochs:
            self.embedding_list_ = [expand_rows(coords) for coords in embeddings]

    def _compute_layout(self, dataset: Any, *args: Any) -> list[Array]:
        return compute_layout(self, dataset, *args)

    def _compute_radii(self, coords: Array, data_radii: Array, seed: int) -> Array:
        """Return the embedding's log radii, for the rows that have a radius in the data."""
        xp, radii = get_device(coords).xp, data_radii.copy()
        if len(rows := xp.flatnonzero(~xp.isnan(data_radii))):
            dataset = MetricDataset(coords[rows], resolve_metric("euclidean"))
            knn = find_neighbors(dataset, self.n_neighbors, "exact", 1, seed, self.verbose)
            # umap-learn averages squared distances only if its newer layout is requested.
            layout = self.compatibility_layout
            squared = self.optimizer == "adam" if layout is None else not layout
            radii[rows] = compute_log_radii(build_fuzzy_graph(dataset, knn), knn, 1 + squared)
        return radii
