"""The k-medoids estimator."""

import copy
import warnings
from collections.abc import Callable
from typing import Any, NamedTuple, Self

import numpy as np
from sklearn.base import ClassNamePrefixFeaturesOutMixin, ClusterMixin, TransformerMixin
from sklearn.exceptions import ConvergenceWarning

from gpuclust._arrays import Array, Cost, Csr, Device, get_device, is_on_gpu, is_sparse, to_host
from gpuclust._arrays.sparse import to_csr, to_dense
from gpuclust._base import Estimator, check_choice, check_integer, draw_seed, to_output_array
from gpuclust._base.containers import read_host_array
from gpuclust._base.progress import track_progress
from gpuclust._base.sampling import check_weights
from gpuclust._base.state import check_indices
from gpuclust._distances.core.metric_dataset import MetricDataset
from gpuclust._distances.input_validation import (
    check_finite_distances,
    get_fitted_metric,
    prepare_query_points,
    prepare_training_points,
    read_fitted_rows,
    set_metric_tags,
    take_input_rows,
)
from gpuclust._distances.metric_resolution import resolve_metric
from gpuclust._distances.pairwise.dispatch import make_distance_matrix
from gpuclust._search.exact.dispatch import make_dataset
from gpuclust._search.index import Index
from gpuclust.cluster._kmeans.fasterpam import FasterPAM
from gpuclust.cluster._kmeans.kmedoids_missing import make_penalty

_INITS = ("k-medoids++", "build", "heuristic", "random")
_MAX_UNSAMPLED_ROWS = 20_000
_SAMPLE_ROWS = 5_000
_SAMPLE_ROWS_PER_CLUSTER = 10
_SAMPLED_N_INIT = 5


class _Run(NamedTuple):
    inertia: float
    medoids: np.ndarray
    n_iter: int
    converged: bool
    #: Every row's label and distance, if the run has computed them.
    nearest: tuple[Array, Array] | None


class KMedoids(ClassNamePrefixFeaturesOutMixin, TransformerMixin, ClusterMixin, Estimator):  # type: ignore[misc]
    """Clustering around rows of the data (medoids), under any metric, by FasterPAM.

    Parameters
    ----------
    n_clusters : int, default=8
    metric : str or callable, default="euclidean"
        As for `gpuclust.metrics.pairwise_distances`. Distances run from a row to a medoid.
        Under "gower" and "nan_euclidean", the search counts a candidate's missing value as the
        largest possible difference. Labels and `inertia_` use the metric itself.
    metric_params : dict, optional
        The metric's parameters.
    method : {"fasterpam", "pam"}, default="fasterpam"
        Both values run FasterPAM, which ends when no single swap lowers the inertia.
    init : {"k-medoids++", "build", "heuristic", "random"} or array of int, default="k-medoids++"
        Rows drawn in proportion to their distance from the previous medoids; PAM's greedy BUILD
        step; the most central rows; a uniform draw; or the rows with these indices.
    n_init : "auto" or int, default="auto"
        The number of runs, of which the best is kept. "auto" is 1, or 5 when sampling.
    max_iter : int, default=300
        The maximum number of passes over the rows per run. 0 keeps the initial medoids.
    sample_size : "auto", int or None, default="auto"
        Each run stores the distances among this many rows: the best medoids so far and a new
        sample, as in CLARA. Runs are compared on all rows. None uses all rows. So does "auto" for
        precomputed distances or up to 20,000 rows; above that it uses 5,000, or 10 per cluster.
    random_state : int, RandomState or Generator, optional
    verbose : bool, default=False
        Show progress over the runs.
    n_jobs : int, optional
        CPU threads. By default, all that the process may use.
    device : {"auto", "cpu", "cuda", "cuda:N"}, optional
        By default, the configured device.

    Attributes
    ----------
    medoid_indices_ : array of shape (n_clusters,)
        In increasing order.
    cluster_centers_ : array, data frame, list or None
        The medoids' rows, as they were given if the metric converts them. None if precomputed.
    labels_ : array of shape (n_samples,)
        The nearest medoid. Ties go to the lowest index.
    inertia_ : float
        The weighted sum of distances to the nearest medoids.
    n_iter_, n_features_in_ : int
    feature_names_in_ : array of str
    device_ : str

    Examples
    --------
    >>> from gpuclust.cluster import KMedoids
    >>> KMedoids(2, random_state=0).fit([[0], [1], [2], [10], [11], [30]]).medoid_indices_.tolist()
    [2, 5]
    """

    _cost = Cost.GRAPH

    def __init__(
        self,
        n_clusters: int = 8,
        *,
        metric: str | Callable[..., float] = "euclidean",
        metric_params: dict[str, Any] | None = None,
        method: str = "fasterpam",
        init: Any = "k-medoids++",
        n_init: int | str = "auto",
        max_iter: int = 300,
        sample_size: int | str | None = "auto",
        random_state: Any = None,
        verbose: bool = False,
        n_jobs: int | None = None,
        device: str | None = None,
    ) -> None:
        self.n_clusters = n_clusters
        self.metric = metric
        self.metric_params = metric_params
        self.method = method
        self.init = init
        self.n_init = n_init
        self.max_iter = max_iter
        self.sample_size = sample_size
        self.random_state = random_state
        self.verbose = verbose
        self.n_jobs = n_jobs
        self.device = device

    def fit(self, X: Any, y: Any = None, sample_weight: Any = None) -> Self:
        """Select the medoids. A row of weight zero is never selected, unless it is in `init`."""
        self._check_parameters()
        metric_spec = resolve_metric(self.metric, self.metric_params)
        random = np.random.default_rng(draw_seed(self.random_state))
        with self._enter_fit(X) as device:
            points, metric_spec = prepare_training_points(self, X, metric_spec, device)
            dataset = make_dataset(points, metric_spec)
            weights = check_weights(sample_weight, points.shape[0], device)
            best = self._find_best_run(dataset, weights, random)
            medoids = device.put(best.medoids)
            centers = _take_centers(dataset, medoids)
            labels, distances = best.nearest or _assign_labels(dataset, centers, medoids)
            self.medoid_indices_, self.labels_ = (
                to_output_array(medoids, X),
                to_output_array(labels, X),
            )
            self.inertia_, self.n_iter_ = float((distances * weights).sum()), best.n_iter
            if metric_spec.adapter is not None:
                centers = take_input_rows(X, best.medoids)
                # A list of series would still share each series with the caller.
                centers = centers if is_on_gpu(centers) else copy.deepcopy(centers)
            elif centers is not None:
                centers = to_output_array(
                    to_dense(centers) if isinstance(centers, Csr) else centers, X
                )
            self.cluster_centers_ = centers
            n_distinct = len(device.xp.unique(labels))
        if self.max_iter and not best.converged:
            message = f"KMedoids had not converged after max_iter={self.max_iter} passes."
            warnings.warn(message, ConvergenceWarning, stacklevel=2)
        if n_distinct < self.n_clusters:
            message = f"Only {n_distinct} distinct clusters found for n_clusters={self.n_clusters}."
            warnings.warn(message, ConvergenceWarning, stacklevel=2)
        return self

    def predict(self, X: Any) -> Array:
        """Return each row's nearest medoid. Precomputed distances are to all training rows."""
        with self._enter_inference() as device:
            return to_output_array(_assign_labels(*self._prepare_queries(X, device))[0], X)

    def transform(self, X: Any) -> Array:
        """Return each row's distances to the medoids."""
        with self._enter_inference() as device:
            queries, centers, medoids = self._prepare_queries(X, device)
            if centers is None:
                return to_output_array(
                    make_distance_matrix(queries, queries).compute_full()[:, medoids], X
                )
            return to_output_array(
                make_distance_matrix(
                    queries, MetricDataset(centers, queries.metric_spec)
                ).compute_full(),
                X,
            )

    def score(self, X: Any, y: Any = None, sample_weight: Any = None) -> float:
        """Return the negative weighted sum of distances to the nearest medoids."""
        with self._enter_inference() as device:
            distances = _assign_labels(*self._prepare_queries(X, device))[1]
            return -float((distances * check_weights(sample_weight, len(distances), device)).sum())

    def _prepare_queries(
        self, X: Any, device: Device
    ) -> tuple[MetricDataset, Array | Csr | None, Array | None]:
        metric_spec = get_fitted_metric(self)
        queries = make_dataset(prepare_query_points(self, X, device), metric_spec, square=False)
        if metric_spec.metric is None:
            check_indices("medoid_indices_", self.medoid_indices_, queries.n_features)
            return queries, None, device.put(self.medoid_indices_).reshape(-1)
        centers = read_fitted_rows(self, "cluster_centers_", metric_spec, device)
        if isinstance(centers, Csr):
            return queries, centers if queries.sparse else to_dense(centers), None
        return queries, to_csr(centers) if queries.sparse else centers, None

    @property
    def _n_features_out(self) -> int:
        centers = self.cluster_centers_
        rows = self.medoid_indices_ if centers is None else centers
        return int(rows.shape[0]) if is_sparse(rows) else len(rows)

    def _check_parameters(self) -> None:
        check_integer("n_clusters", self.n_clusters, 1)
        check_integer("max_iter", self.max_iter, 0)
        check_choice("method", self.method, ("fasterpam", "pam"))
        if isinstance(self.init, str):
            check_choice("init", self.init, _INITS)
        if self.n_init != "auto":
            check_integer("n_init", self.n_init, 1)
        if self.sample_size not in ("auto", None):
            check_integer("sample_size", self.sample_size, self.n_clusters)

    def _read_init_rows(self, n_rows: int) -> np.ndarray:
        if isinstance(self.init, str):
            return np.empty(0, np.int64)
        rows = read_host_array(self.init, "init")
        is_valid = rows.dtype.kind in "iu" and rows.shape == (self.n_clusters,)
        is_valid = is_valid and len(np.unique(rows)) == len(rows)
        if not (is_valid and 0 <= rows.min() <= rows.max() < n_rows):
            raise ValueError(f"init must be {self.n_clusters} distinct row indices below {n_rows}.")
        return rows.astype(np.int64)

    def _resolve_sample_size(self, n_rows: int) -> int:
        if self.sample_size != "auto":
            return int(self.sample_size or n_rows)
        if n_rows <= _MAX_UNSAMPLED_ROWS or self.metric == "precomputed":
            return n_rows
        return max(_SAMPLE_ROWS, _SAMPLE_ROWS_PER_CLUSTER * self.n_clusters)

    def _find_best_run(
        self, dataset: MetricDataset, weights: Array, random: np.random.Generator
    ) -> _Run:
        device, eligible = get_device(weights), np.flatnonzero(to_host(weights > 0))
        if (n_samples := len(eligible)) < self.n_clusters:
            raise ValueError(f"n_samples={n_samples} should be >= n_clusters={self.n_clusters}.")
        init_rows = self._read_init_rows(dataset.n_rows)
        size = self._resolve_sample_size(len(eligible))
        sampling, matrix = size < len(eligible), None
        best: _Run | None = None
        penalty = make_penalty(dataset)
        n_init = (_SAMPLED_N_INIT if sampling else 1) if self.n_init == "auto" else int(self.n_init)
        for _ in track_progress(range(n_init), "Runs", self.verbose):
            if sampling or matrix is None:
                rows = np.setdiff1d(eligible, init_rows, assume_unique=True)
                rows = random.choice(rows, size - len(init_rows), False) if sampling else rows
                rows = np.sort(np.concatenate([init_rows, rows]))
                subset = (
                    dataset
                    if len(rows) == dataset.n_rows
                    else dataset.take_subset(device.put(rows))
                )
                matrix = make_distance_matrix(subset, subset).compute_full(
                    "Set a smaller sample_size."
                )
                check_finite_distances(matrix, dataset.metric_spec)
                if penalty is not None:
                    penalty.apply(matrix, subset.points, subset.points)
            solver = FasterPAM(matrix, weights[device.put(rows)], self.n_clusters)
            for slot, row in enumerate(np.searchsorted(rows, init_rows).tolist()):
                solver.set_medoid(slot, row)
            if not len(init_rows):
                solver.init_medoids(self.init, random)
            status = solver.swap_medoids(self.max_iter)
            medoids, inertia = np.sort(rows[solver.medoids]), solver.compute_cost()
            is_final = len(rows) == dataset.n_rows and penalty is None
            nearest = solver.get_unambiguous_labels() if is_final else None
            if sampling and penalty is not None:
                candidates = dataset.take_subset(device.put(medoids))
                distances = make_distance_matrix(dataset, candidates).compute_full()
                penalty.apply(distances, dataset.points, candidates.points)
                inertia = float((distances.min(axis=1) * weights).sum())
            elif sampling:
                medoid_rows = device.put(medoids)
                nearest = _assign_labels(dataset, _take_centers(dataset, medoid_rows), medoid_rows)
                inertia = float((nearest[1] * weights).sum())
            if best is None or inertia < best.inertia:
                best = _Run(inertia, medoids, *status, nearest)
            init_rows = best.medoids if sampling else init_rows
        assert best is not None
        return best

    def __sklearn_tags__(self) -> Any:
        tags = set_metric_tags(super().__sklearn_tags__(), self.metric)
        tags.input_tags.sparse = self.metric != "precomputed"
        tags.transformer_tags.preserves_dtype = ["float64", "float32"]
        return tags


def _take_centers(dataset: MetricDataset, medoids: Array) -> Array | Csr | None:
    return None if dataset.metric_spec.metric is None else dataset.take_subset(medoids).points


def _assign_labels(
    queries: MetricDataset, centers: Array | Csr | None, medoids: Array | None
) -> tuple[Array, Array]:
    """Return each query's nearest medoid and its distance. `centers` is None if precomputed."""
    if centers is None:
        distances = make_distance_matrix(queries, queries).compute_full()[:, medoids]
        return distances.argmin(axis=1).astype(np.int32), distances.min(axis=1)
    search, prepared = Index(centers, queries.metric_spec).prepare_search(queries.points)
    distances, labels = search.find_nearest(prepared, 1)
    check_finite_distances(distances, queries.metric_spec)
    return labels[:, 0], distances[:, 0]
