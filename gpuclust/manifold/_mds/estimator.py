"""The ClassicalMDS and MDS estimators."""

import warnings
from collections.abc import Callable, Iterator
from typing import Any, Self

import numpy as np

from gpuclust._arrays import Array, Cost, Csr, Device
from gpuclust._base import (
    Estimator,
    check_choice,
    check_flag,
    check_integer,
    check_points,
    check_real,
    restore_points,
    to_output_array,
)
from gpuclust._base.memory import require_memory
from gpuclust._base.ownership import take_ownership
from gpuclust._base.sampling import get_random_state
from gpuclust._distances.core.metric_dataset import MetricDataset
from gpuclust._distances.core.metric_spec import MetricSpec
from gpuclust._distances.input_validation import (
    get_fitted_metric,
    prepare_training_points,
    set_metric_tags,
)
from gpuclust._distances.metric_resolution import resolve_metric
from gpuclust._distances.pairwise.dispatch import make_distance_matrix
from gpuclust._graphs.undirected import is_symmetric, make_undirected
from gpuclust._search.exact.dispatch import make_dataset
from gpuclust.manifold._mds.classical import compute_pcoa
from gpuclust.manifold._mds.smacof import RankedTargets, Solution, Targets, run_smacof

_HINT = (
    "Embed a sample, or use ClassicalMDS with metric='euclidean' or Isomap with n_landmarks, "
    "which store no such matrix."
)
_RANKING_BYTES = 28


def _check_precomputed(matrix: Array | Csr) -> None:
    if isinstance(matrix, Csr):
        raise TypeError("Precomputed distances must be dense, not sparse: all pairs are needed.")
    if matrix.shape[0] != matrix.shape[1]:
        raise ValueError(f"Array must be 2-dimensional and square; got shape {matrix.shape}.")
    if not is_symmetric(matrix):
        rounding = float(np.sqrt(np.finfo(matrix.dtype).eps)) * float(abs(matrix).max())
        if float(abs(matrix - matrix.T).max()) > rounding:
            raise ValueError("Array must be symmetric: average the distances with their transpose.")


class _BaseMDS(Estimator):
    _cost = Cost.GRAPH
    embedding_: Array
    n_components: int
    metric: Any

    def _prepare_dataset(self, X: Any, metric_spec: MetricSpec, device: Device) -> MetricDataset:
        points, metric_spec = prepare_training_points(self, X, metric_spec, device, min_rows=2)
        if metric_spec.metric is None:
            _check_precomputed(points)
        self._fit_X = take_ownership(points, X)
        dataset = make_dataset(points, metric_spec)
        return dataset if metric_spec.metric is None else make_undirected(dataset)

    @property
    def dissimilarity_matrix_(self) -> Array:
        """The distances between the training rows, computed on first access."""
        with self._enter_inference() as device:
            if "distances" not in self._derived:
                dataset = make_dataset(restore_points(self._fit_X, device), get_fitted_metric(self))
                distances = make_distance_matrix(dataset, dataset).compute_full()
                self._derived["distances"] = to_output_array(distances, self.embedding_)
            return self._derived["distances"]

    def __sklearn_tags__(self) -> Any:
        is_legacy = getattr(self, "dissimilarity", None) == "precomputed"
        metric = "precomputed" if is_legacy else self.metric
        tags = set_metric_tags(super().__sklearn_tags__(), metric)
        tags.input_tags.sparse = not tags.input_tags.pairwise
        return tags


class ClassicalMDS(_BaseMDS):
    """Classical multidimensional scaling, or principal coordinates analysis (PCoA).

    Under the Euclidean metric this is PCA, and is computed as such, with no n × n matrix.

    Parameters
    ----------
    n_components : int, default=2
        The number of coordinates. A coordinate whose eigenvalue is not positive is zero.
    metric : str or callable, default="euclidean"
        As for `gpuclust.metrics.pairwise_distances`. It must be symmetric.
    metric_params : dict, optional
        The metric's parameters.
    n_jobs : int, optional
        CPU threads. By default, all that the process may use. Results do not depend on it.
    device : {"auto", "cpu", "cuda", "cuda:N"}, optional
        By default, the configured device.

    Attributes
    ----------
    embedding_ : array of shape (n_samples, n_components)
    eigenvalues_ : array of shape (n_components,)
        Of the double-centered matrix, descending. A positive one is a coordinate's sum of squares.
    dissimilarity_matrix_ : array of shape (n_samples, n_samples)
    n_features_in_ : int
    feature_names_in_ : array of str
    device_ : str

    Examples
    --------
    >>> from gpuclust.manifold import ClassicalMDS
    >>> distances = [[0, 1, 5], [1, 0, 4], [5, 4, 0]]
    >>> ClassicalMDS(1, metric="precomputed").fit_transform(distances).round(6).tolist()
    [[-2.0], [-1.0], [3.0]]
    """

    def __init__(
        self,
        n_components: int = 2,
        *,
        metric: str | Callable[..., float] = "euclidean",
        metric_params: dict[str, Any] | None = None,
        n_jobs: int | None = None,
        device: str | None = None,
    ) -> None:
        self.n_components = n_components
        self.metric = metric
        self.metric_params = metric_params
        self.n_jobs = n_jobs
        self.device = device

    def fit(self, X: Any, y: Any = None) -> Self:
        """Embed the rows of `X`. `y` is ignored."""
        k = check_integer("n_components", self.n_components, 1)
        metric_spec = resolve_metric(self.metric, self.metric_params)
        with self._enter_fit(X) as device:
            dataset = self._prepare_dataset(X, metric_spec, device)
            values, embedding = compute_pcoa(dataset, k, _HINT)
            self.eigenvalues_ = to_output_array(values, X)
            self.embedding_ = to_output_array(embedding, X)
        return self

    def fit_transform(self, X: Any, y: Any = None) -> Array:
        """Fit, and return `embedding_`."""
        return self.fit(X).embedding_


class MDS(_BaseMDS):
    """Metric and non-metric multidimensional scaling, by SMACOF.

    Parameters
    ----------
    n_components : int, default=2
        The number of coordinates.
    metric_mds : bool, default=True
        Match the dissimilarities. If False, match only their order (Kruskal); part of the isotonic
        regression then runs on the host.
    n_init : int, default=1
        The number of runs with `init="random"`. The one with the lowest `stress_` is returned.
    init : {"random", "classical_mds"}, default="classical_mds"
        The initialization, unless `fit` receives one.
    max_iter : int, default=300
        The maximum number of iterations per run.
    verbose : int, default=0
        Show progress.
    eps : float, default=1e-6
        Stop when the stress decreases by less than `eps` times the sum of squared distances.
    n_jobs : int, optional
        CPU threads. By default, all that the process may use. Results do not depend on it.
    random_state : int, RandomState or Generator, optional
        Seeds the random initializations, which equal scikit-learn's.
    dissimilarity : {"euclidean", "precomputed"}, optional
        scikit-learn's older name for `metric`.
    metric : str or callable, default="euclidean"
        As for `ClassicalMDS`. A boolean is scikit-learn's older form of `metric_mds`.
    metric_params : dict, optional
        The metric's parameters.
    normalized_stress : bool or "auto", default="auto"
        Report Kruskal's Stress-1 instead of the sum of squared errors. "auto" does if non-metric.
    device : {"auto", "cpu", "cuda", "cuda:N"}, optional
        By default, the configured device.

    Attributes
    ----------
    embedding_ : array of shape (n_samples, n_components)
    stress_ : float
    n_iter_ : int
    dissimilarity_matrix_ : array of shape (n_samples, n_samples)
    n_features_in_ : int
    feature_names_in_ : array of str
    device_ : str

    Examples
    --------
    >>> from gpuclust.manifold import MDS
    >>> model = MDS().fit([[0, 0, 1], [3, 0, 1], [0, 4, 1]])
    >>> round(model.stress_, 9)
    0.0
    """

    def __init__(
        self,
        n_components: int = 2,
        *,
        metric_mds: bool = True,
        n_init: int = 1,
        init: str = "classical_mds",
        max_iter: int = 300,
        verbose: int = 0,
        eps: float = 1e-6,
        n_jobs: int | None = None,
        random_state: Any = None,
        dissimilarity: str = "deprecated",
        metric: str | bool | Callable[..., float] = "euclidean",
        metric_params: dict[str, Any] | None = None,
        normalized_stress: bool | str = "auto",
        device: str | None = None,
    ) -> None:
        self.n_components = n_components
        self.metric_mds = metric_mds
        self.n_init = n_init
        self.init = init
        self.max_iter = max_iter
        self.verbose = verbose
        self.eps = eps
        self.n_jobs = n_jobs
        self.random_state = random_state
        self.dissimilarity = dissimilarity
        self.metric = metric
        self.metric_params = metric_params
        self.normalized_stress = normalized_stress
        self.device = device

    def _check_parameters(self) -> tuple[MetricSpec, bool, bool]:
        """Return the metric, and the resolved values of `metric_mds` and `normalized_stress`."""
        for name in ("n_components", "n_init", "max_iter"):
            check_integer(name, getattr(self, name), 1)
        check_real("eps", self.eps)
        # "warn" is scikit-learn 1.9's placeholder for "random".
        check_choice("init", self.init, ("random", "classical_mds", "warn"))
        if not isinstance(self.verbose, bool | np.bool_):
            check_integer("verbose", self.verbose, 0)
        metric, is_metric = self.metric, check_flag("metric_mds", self.metric_mds)
        if isinstance(metric, bool | np.bool_):
            metric, is_metric = "euclidean", bool(metric)
        legacy = ("euclidean", "precomputed", "deprecated")
        if check_choice("dissimilarity", self.dissimilarity, legacy) != "deprecated":
            if metric != "euclidean":
                raise ValueError("You provided both `dissimilarity` and `metric`. Use `metric`.")
            metric = self.dissimilarity
        normalized = self.normalized_stress
        normalized = not is_metric if normalized == "auto" else normalized
        metric_spec = resolve_metric(metric, self.metric_params)
        return metric_spec, is_metric, check_flag("normalized_stress", normalized)

    def _generate_inits(self, dataset: MetricDataset, init: Any, device: Device) -> Iterator[Array]:
        if init is None and self.init != "classical_mds":
            random, shape = get_random_state(self.random_state), (dataset.n_rows, self.n_components)
            return (device.put(random.uniform(size=shape)) for _ in range(self.n_init))
        if self.n_init > 1:
            message = f"Explicit initial positions give one run, not n_init={self.n_init}."
            warnings.warn(message, UserWarning, stacklevel=3)
        if init is None:
            return iter([compute_pcoa(dataset, int(self.n_components), _HINT)[1]])
        embedding = check_points(init, device, name="init", sparse=False)
        if len(embedding) != dataset.n_rows:
            raise ValueError(f"init must have shape {(dataset.n_rows, embedding.shape[1])}.")
        if bool((embedding == embedding[0]).all()):
            raise ValueError("All rows of init are equal, so SMACOF cannot separate them.")
        return iter([embedding])

    def fit(self, X: Any, y: Any = None, init: Any = None) -> Self:
        """Embed the rows of `X`, starting from the embedding `init` if given. `y` is ignored."""
        metric_spec, is_metric, normalized = self._check_parameters()

        def get_stress(result: Solution) -> float:
            return result.normalized_stress if normalized else result.stress

        with self._enter_fit(X) as device:
            dataset = self._prepare_dataset(X, metric_spec, device)
            pair_bytes = dataset.dtype.itemsize + (0 if is_metric else _RANKING_BYTES)
            size = pair_bytes * dataset.n_rows**2
            require_memory(device, size, f"MDS on all pairs of {dataset.n_rows:,} rows", _HINT)
            inits = self._generate_inits(dataset, init, device)
            matrix = make_distance_matrix(dataset, dataset)
            targets = Targets(matrix) if is_metric else RankedTargets(matrix)
            args = int(self.max_iter), self.eps, self.verbose
            best = min(
                (run_smacof(targets, embedding, *args) for embedding in inits), key=get_stress
            )
            self.embedding_ = to_output_array(best.embedding, X)
            self.stress_, self.n_iter_ = get_stress(best), best.n_iter
        return self

    def fit_transform(self, X: Any, y: Any = None, init: Any = None) -> Array:
        """Fit, and return `embedding_`."""
        return self.fit(X, init=init).embedding_
