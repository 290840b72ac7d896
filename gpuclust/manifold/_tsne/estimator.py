"""The t-SNE estimator."""

import functools
from collections.abc import Callable
from typing import Any, ClassVar, Self

import numpy as np

from gpuclust._arrays import Array, Csr, Device
from gpuclust._arrays.sums import sum_elements
from gpuclust._base import (
    check_choice,
    check_integer,
    check_points,
    check_real,
    draw_seed,
    to_output_array,
)
from gpuclust._base.memory import Footprint, require_memory
from gpuclust._base.progress import track_progress
from gpuclust._base.state import ArraySpec, StateSpecs
from gpuclust._distances.core.blockwise_dataset import get_search_footprint
from gpuclust._distances.core.metric_dataset import MetricDataset
from gpuclust._distances.input_validation import prepare_training_points
from gpuclust._distances.metric_resolution import resolve_metric
from gpuclust._graphs import perplexity as affinity
from gpuclust._graphs.sliced_ell import SlicedGraph
from gpuclust._search.knn_graph import build_graph
from gpuclust.manifold._initialization import (
    center_columns,
    check_init,
    compute_init,
    compute_pca_init,
)
from gpuclust.manifold._multilevel import CoarseGraph
from gpuclust.manifold._neighbor_embedding import NeighborEmbedding
from gpuclust.manifold._tsne.multilevel import coarsen_affinities, iter_multilevel_steps
from gpuclust.manifold._tsne.optimizer import Descent, Phase, Schedule, iter_steps
from gpuclust.manifold._tsne.repulsion import MAX_COMPONENTS, RepulsionFactory
from gpuclust.manifold._tsne.transform import TRANSFORM_PERPLEXITY, embed_new_points

_INIT_STD = 1e-4
_SPECTRAL_SWEEPS = 300
_MIN_AUTO_LEARNING_RATE = 50.0
# With t-SNE's many neighbors, approximate search is faster from fewer rows than `knn_graph` uses.
_MIN_APPROXIMATE_ROWS = 4096
_TYPICAL_K = 90
_BYTES_PER_PAIR, _BYTES_PER_NEIGHBOR = 20, 36


def _check_non_negative(distances: Array) -> None:
    if float(distances.min()) < 0:
        raise ValueError("All distances must be at least 0, but metric returned a negative value.")


def _check_perplexities(perplexity: Any, n_samples: int) -> list[float]:
    """Return one perplexity or several as a list."""
    values = perplexity.tolist() if isinstance(perplexity, np.ndarray) else perplexity
    values = values if isinstance(values, list | tuple) and values else [values]
    perplexities = [check_real("perplexity", value, above=True) for value in values]
    if max(perplexities) >= n_samples:
        raise ValueError(f"perplexity ({perplexity}) must be less than n_samples ({n_samples}).")
    return perplexities


class TSNE(NeighborEmbedding):
    """t-distributed stochastic neighbor embedding, with scikit-learn's parameters.

    Parameters
    ----------
    n_components : int, default=2
        Dimensions of the embedding.
    perplexity : float or list of float, default=30.0
        The effective number of neighbors, below `n_samples`. The affinities of a list, such as
        `[30, n_samples / 100]`, are averaged.
    early_exaggeration, exaggeration : float, default=12.0 and 1.0
        Multiply the attraction during the first `early_exaggeration_iter` iterations, and after.
    learning_rate : float or "auto", default="auto"
        In scikit-learn's units. "auto" is `max(n_samples / 4 / e, 50)` at an exaggeration of e.
    max_iter, early_exaggeration_iter : int, default=1000 and 250
        The total number of iterations, and the number with early exaggeration.
    n_iter_without_progress, min_grad_norm : int and float, default=300 and 1e-7
        After early exaggeration, stop when the KL divergence has not decreased for this many
        iterations, or the gradient norm is this small. Both are checked every 50 iterations.
    metric : str or callable, default="euclidean"
        As for `NearestNeighbors`. A sparse precomputed matrix is a neighbor graph.
    metric_params : dict, optional
        The metric's parameters.
    init : {"pca", "spectral", "random"} or array, default="pca"
        An array is used unchanged. The others are scaled to a standard deviation of 1e-4, and above
        6,000 rows most of their early exaggeration runs on a coarsened graph.
    verbose : int, default=0
        Show progress.
    random_state : int, RandomState or Generator, optional
        Makes the result bitwise reproducible on one kind of machine, at any thread count.
    method : {"auto", "barnes_hut", "fft", "exact"}, default="auto"
        How the repulsion is computed; "auto" selects the fastest as the embedding grows. "exact"
        also computes affinities for all pairs, not only for `3 * perplexity` neighbors.
    angle : float, default=0.5
        Barnes-Hut's trade-off between accuracy (0 is exact) and speed.
    n_jobs : int, optional
        CPU threads. By default, all that the process may use.
    initial_momentum, final_momentum : float or None, default=None and 0.8
        During early exaggeration, and after. None is 0.8, or 0.5 if the learning rate is above
        `n_samples / 4 / e`.
    callback, callback_every : callable and int, default=None and 50
        Called as `callback(iteration, kl_divergence, embedding)` after every `callback_every`
        iterations. A true result stops the fit.
    target_recall : float, default=0.9
        As for `knn_graph`.
    device : {"auto", "cpu", "cuda", "cuda:N"}, optional
        By default, the configured device.

    Attributes
    ----------
    embedding_ : float32 array of shape (n_samples, n_components)
    kl_divergence_ : float
        The KL divergence of `embedding_`, without exaggeration.
    learning_rate_ : float
        The learning rate during early exaggeration.
    n_iter_ : int
    n_features_in_ : int
    feature_names_in_ : array of str
    device_ : str

    Examples
    --------
    >>> from sklearn.datasets import load_iris
    >>> from gpuclust.manifold import TSNE
    >>> TSNE(random_state=0).fit_transform(load_iris().data).shape
    (150, 2)
    """

    _state_specs: ClassVar[StateSpecs] = {
        "_raw_data": ArraySpec(("n_samples", None), any_dtype=True),
        "embedding_": ArraySpec(("n_samples", None)),
    }

    def __init__(
        self,
        n_components: int = 2,
        *,
        perplexity: Any = 30.0,
        early_exaggeration: float = 12.0,
        learning_rate: float | str = "auto",
        max_iter: int = 1000,
        n_iter_without_progress: int = 300,
        min_grad_norm: float = 1e-7,
        metric: str | Callable[..., float] = "euclidean",
        metric_params: dict[str, Any] | None = None,
        init: Any = "pca",
        verbose: int = 0,
        random_state: Any = None,
        method: str = "auto",
        angle: float = 0.5,
        n_jobs: int | None = None,
        early_exaggeration_iter: int = 250,
        exaggeration: float = 1.0,
        initial_momentum: float | None = None,
        final_momentum: float = 0.8,
        callback: Callable[[int, float, Array], object] | None = None,
        callback_every: int = 50,
        target_recall: float = 0.9,
        device: str | None = None,
    ) -> None:
        self.n_components = n_components
        self.perplexity = perplexity
        self.early_exaggeration = early_exaggeration
        self.learning_rate = learning_rate
        self.max_iter = max_iter
        self.n_iter_without_progress = n_iter_without_progress
        self.min_grad_norm = min_grad_norm
        self.metric = metric
        self.metric_params = metric_params
        self.init = init
        self.verbose = verbose
        self.random_state = random_state
        self.method = method
        self.angle = angle
        self.n_jobs = n_jobs
        self.early_exaggeration_iter = early_exaggeration_iter
        self.exaggeration = exaggeration
        self.initial_momentum = initial_momentum
        self.final_momentum = final_momentum
        self.callback = callback
        self.callback_every = callback_every
        self.target_recall = target_recall
        self.device = device

    def fit(self, X: Any, y: Any = None) -> Self:
        """Embed the rows of `X`. `y` is ignored."""
        self._check_parameters()
        spec = resolve_metric(self.metric, self.metric_params)
        seed = draw_seed(self.random_state)
        with self._enter_fit(X) as device:
            stream = None if self.method == "exact" else get_search_footprint(spec, _TYPICAL_K)
            points, spec = prepare_training_points(self, X, spec, device, min_rows=2, stream=stream)
            n_samples = points.shape[0]
            perplexities = _check_perplexities(self.perplexity, n_samples)
            schedule = self._make_schedule(n_samples)
            init = check_init(self.init, (n_samples, self.n_components), device)
            dataset = self._store_training_rows(points, X, spec)
            perplexity = min(*perplexities, TRANSFORM_PERPLEXITY)
            angle = 0 if self.method == "exact" else self.angle
            self._transform_params = perplexity, schedule.late.exaggeration, angle
            self._n_features_out = self.n_components
            self.learning_rate_ = schedule.early.learning_rate
            affinities, order = self._compute_affinities(dataset, perplexities, seed, device)
            is_multilevel = init is None and self.method != "exact" and schedule.early.n_iter > 0
            coarse = coarsen_affinities(affinities, order, seed) if is_multilevel else None
            graph = SlicedGraph(affinities, order, heavy_edges_first=True)
            if init is None:
                init = self._build_init(dataset, affinities, graph, seed)
            del affinities
            self._run_descent(Descent(graph, init), coarse, schedule, X)
        return self

    def fit_transform(self, X: Any, y: Any = None) -> Array:
        """Embed the rows of `X`, and return a copy of `embedding_`."""
        return self.fit(X, y).embedding_.copy()

    def transform(self, X: Any) -> Array:
        """Embed new rows independently of each other, keeping `embedding_` fixed.

        A row at distance zero from a training row gets that row's coordinates.
        """
        with self._enter_inference() as device:
            k = affinity.get_neighbor_count(self._transform_params[:1], len(self.embedding_))
            distances, indices = self._search_training_rows(X, device, k)
            fixed = device.put(self.embedding_).astype(np.float32, copy=False)
            fixed = check_points(fixed, device, name="embedding_")
            result = embed_new_points(
                distances, indices, fixed, self._transform_params, self.verbose
            )
            return to_output_array(
                device.xp.where(distances[:, :1] == 0, fixed[indices[:, 0]], result), X
            )

    def _check_parameters(self) -> None:
        n_dims = check_integer("n_components", self.n_components, 1)
        method = check_choice("method", self.method, ("auto", "barnes_hut", "fft", "exact"))
        if n_dims > MAX_COMPONENTS.get(method, n_dims):
            raise ValueError(
                f"'n_components' should be inferior to {MAX_COMPONENTS[method] + 1} for "
                f"{method=}; got {n_dims}. Use method='auto'."
            )
        check_real("angle", self.angle, 0, 1)
        check_real("target_recall", self.target_recall, 0, 1, above=True)
        check_integer("callback_every", self.callback_every, 1)
        if self.callback is not None and not callable(self.callback):
            raise TypeError(f"callback must be callable or None. Got {self.callback!r} instead.")
        if isinstance(self.init, str) or not hasattr(self.init, "__len__"):
            check_choice("init", self.init, ("pca", "spectral", "random"))
            if self.init == "pca" and self.metric == "precomputed":
                raise ValueError(
                    'The parameter init="pca" cannot be used with metric="precomputed". '
                    'Use "spectral" or "random".'
                )

    def _make_schedule(self, n_samples: int) -> Schedule:
        """Validate the optimizer's parameters, and resolve the learning rate and momentum."""

        def make_phase(n_iter: int, exaggeration_name: str, momentum_name: str) -> Phase:
            exaggeration = check_real(exaggeration_name, getattr(self, exaggeration_name), 1)
            if isinstance(self.learning_rate, str):
                check_choice("learning_rate", self.learning_rate, ("auto",))
                rate = max(n_samples / exaggeration / 4, _MIN_AUTO_LEARNING_RATE)
            else:
                rate = check_real("learning_rate", self.learning_rate, above=True)
            if (momentum := getattr(self, momentum_name)) is None:
                # A rate above n_samples / exaggeration / 4 overshoots, and needs more damping.
                momentum = 0.5 if rate > n_samples / exaggeration / 4 else 0.8
            return Phase(n_iter, exaggeration, rate, check_real(momentum_name, momentum, 0, 1))

        total = check_integer("max_iter", self.max_iter, 0)
        early = check_integer("early_exaggeration_iter", self.early_exaggeration_iter, 0)
        early = min(early, total)
        return Schedule(
            make_phase(early, "early_exaggeration", "initial_momentum"),
            make_phase(total - early, "exaggeration", "final_momentum"),
            check_integer("n_iter_without_progress", self.n_iter_without_progress, -1),
            check_real("min_grad_norm", self.min_grad_norm),
        )

    def _compute_affinities(
        self, dataset: MetricDataset, perplexities: list[float], seed: int, device: Device
    ) -> tuple[Csr, Array]:
        n_samples, points = dataset.n_rows, dataset.points
        graph = points if self.metric == "precomputed" and isinstance(points, Csr) else None
        order = device.xp.arange(n_samples, dtype=np.int32)
        if self.method == "exact":
            if graph is not None:
                raise TypeError('method="exact" does not accept sparse precomputed input.')
            subject = f"Exact t-SNE of {n_samples:,} rows"
            require_memory(device, _BYTES_PER_PAIR * n_samples**2, subject, "Use method='auto'.")
            if callable(self.metric):
                _check_non_negative(build_graph(dataset, 1, "exact", 1, seed, False).distances)
            return affinity.compute_dense_affinities(dataset, perplexities), order
        k = affinity.get_neighbor_count(perplexities, n_samples - 1)
        if graph is not None and (min_stored := int(device.xp.diff(graph.indptr).min())) < k:
            raise ValueError(
                f"{k} neighbors per samples are required for perplexity {self.perplexity}, but a "
                f"row of the precomputed graph stores {min_stored}. Lower perplexity or store more."
            )
        subject = f"t-SNE of {n_samples:,} rows with {k:,} neighbors"
        require_memory(device, _BYTES_PER_NEIGHBOR * n_samples * k, subject, "Lower perplexity.")
        search = "approximate" if n_samples >= _MIN_APPROXIMATE_ROWS else "exact"
        search = "auto" if dataset.sparse else search
        knn = build_graph(dataset, k, search, self.target_recall, seed, self.verbose)
        if callable(self.metric):
            _check_non_negative(knn.distances)
        order = order if knn.order is None else knn.order
        return affinity.compute_sparse_affinities(knn._replace(order=order), perplexities), order

    def _build_init(
        self, dataset: MetricDataset, affinities: Csr, graph: SlicedGraph, seed: int
    ) -> Array:
        args = self.n_components, _SPECTRAL_SWEEPS, seed
        compute_scores = functools.partial(compute_pca_init, dataset, seed=seed)
        init = center_columns(compute_init(self.init, compute_scores, affinities, graph, *args))
        deviation = (sum_elements(init[:, 0] ** 2) / len(init)) ** 0.5
        return init * (_INIT_STD / deviation).astype(np.float32)

    def _run_descent(
        self, descent: Descent, coarse: CoarseGraph | None, schedule: Schedule, like: object
    ) -> None:
        def get_embedding() -> Array:
            return to_output_array(
                descent.graph.unpack_rows(descent.embedding, descent.n_dims), like
            )

        repulsions = RepulsionFactory(self.method, descent.graph.n_vertices, self.angle)
        counter = track_progress(range(1, self.max_iter + 1), "Iterations", self.verbose)
        early, self.n_iter_ = schedule.early, 0
        overshoots = early.learning_rate > descent.graph.n_vertices / early.exaggeration / 4
        if coarse is None:
            steps = iter_steps(descent, repulsions, schedule)
        else:
            interval = None if self.callback is None else self.callback_every
            steps = iter_multilevel_steps(descent, coarse, repulsions, schedule, interval)
        for iteration, _ in zip(counter, steps, strict=False):
            self.n_iter_ = iteration
            if overshoots and iteration == early.n_iter:
                # The embedding is oscillating, and its velocity would scatter it from now on.
                descent.state.velocities.fill(0)
                descent.state.gains.fill(1)
            callback = None if iteration % self.callback_every else self.callback
            if callback is not None and callback(iteration, descent.compute_kl(), get_embedding()):
                break
        self.embedding_, self.kl_divergence_ = get_embedding(), descent.compute_kl()

    def _get_query_footprint(self) -> Footprint:
        return Footprint(4, 256 + 3 * 96 * self._transform_params[0], block_factor=3)

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = not (self.metric == "precomputed" and self.method == "exact")
        return tags
