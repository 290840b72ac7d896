"""The base class of the k-means family: initialization, restarts and prediction."""

import warnings
from typing import Any, ClassVar, Self

import numpy as np
from sklearn.base import ClassNamePrefixFeaturesOutMixin, ClusterMixin, TransformerMixin

from gpuclust._arrays import Array, Cost, Csr, Device, get_device, to_host
from gpuclust._base import (
    Estimator,
    check_choice,
    check_integer,
    check_points,
    check_real,
    to_output_array,
)
from gpuclust._base.cluster_count import warn_if_fewer_clusters
from gpuclust._base.memory import Footprint, require_memory
from gpuclust._base.row_wise import is_single_block
from gpuclust._base.sampling import check_weights, get_random_state
from gpuclust._base.state import ArraySpec, StateSpecs
from gpuclust._solvers.kmeans.anomalous_pattern_init import find_anomalous_centers
from gpuclust._solvers.kmeans.assignment import find_nearest_centers
from gpuclust._solvers.kmeans.blockwise_lloyd import BlockSteps
from gpuclust._solvers.kmeans.center_update import CenterUpdater
from gpuclust._solvers.kmeans.dataset import KMeansDataset
from gpuclust._solvers.kmeans.driver import KMeansResult, run_kmeans, scale_tolerance
from gpuclust._solvers.kmeans.kmeans_plusplus import draw_random_rows, select_initial_rows

# Warnings begin with scikit-learn's wording, because programs filter them by text.

# A run must improve on the best by more than rounding error, or ties would permute the labels.
_IMPROVEMENT_FACTOR = 1 - 1e-10


class BaseKMeans(ClassNamePrefixFeaturesOutMixin, TransformerMixin, ClusterMixin, Estimator):  # type: ignore[misc]
    """Subclasses define how input becomes a `KMeansDataset`, and the `CenterUpdater`."""

    _cost = Cost.ITERATIVE

    _state_specs: ClassVar[StateSpecs] = {
        "cluster_centers_": ArraySpec(("n_clusters", "n_features"))
    }
    n_clusters: int
    init: Any
    n_init: int | str
    max_iter: int
    random_state: Any
    verbose: int
    tol = 0.0
    #: The value of `n_init="auto"` for "k-means++", and for other random initializations.
    _PLUSPLUS_N_INIT, _RANDOM_N_INIT = 1, 10
    _INIT_NAMES: tuple[str, ...] = ("k-means++", "random")

    def _prepare_dataset(self, X: Any, device: Device, *, reset: bool) -> KMeansDataset:
        raise NotImplementedError

    def _make_updater(self, dataset: KMeansDataset, weights: Array) -> CenterUpdater | BlockSteps:
        raise NotImplementedError

    def _compute_tolerance(self, dataset: KMeansDataset) -> float:
        return scale_tolerance(self.tol, dataset.points)

    def _encode_centers(self, centers: Any, device: Device, name: str) -> Array:
        """Validate centers in their public representation, and move them to `device`."""
        return check_points(centers, device, name=name, sparse=False)

    def _decode_centers(self, centers: Array | Csr, like: Any) -> Array:
        return to_output_array(centers, like)

    def fit(self, X: Any, y: Any = None, sample_weight: Any = None) -> Self:
        """Cluster the rows of `X`. `y` is ignored."""
        with self._enter_fit(X) as device:
            self._fit_centers(X, device, sample_weight)
        return self

    def fit_transform(self, X: Any, y: Any = None, sample_weight: Any = None) -> Array:
        """Fit, and return exactly what `transform(X)` would."""
        with self._enter_fit(X) as device:
            dataset = self._fit_centers(X, device, sample_weight)
            if is_single_block(self, dataset.points):
                return to_output_array(self._compute_distance_matrix(dataset, device), X)
        return self.transform(X)

    def predict(self, X: Any) -> Array:
        """Return each row's nearest center. Ties go to the lowest index."""
        with self._enter_inference() as device:
            dataset = self._prepare_dataset(X, device, reset=False)
            return to_output_array(find_nearest_centers(dataset, self._get_centers(device)), X)

    def transform(self, X: Any) -> Array:
        """Return the distance from each row to each center."""
        with self._enter_inference() as device:
            dataset = self._prepare_dataset(X, device, reset=False)
            return to_output_array(self._compute_distance_matrix(dataset, device), X)

    def score(self, X: Any, y: Any = None, sample_weight: Any = None) -> float:
        """Return the negative inertia of `X`."""
        inertias = np.asarray(self._compute_row_inertias(X))
        return -float((inertias * check_weights(sample_weight, len(inertias), Device())).sum())

    def _compute_row_inertias(self, X: Any) -> Array:
        with self._enter_inference() as device:
            dataset = self._prepare_dataset(X, device, reset=False)
            centers = self._get_centers(device)
            return to_host(
                dataset.compute_distances(centers, find_nearest_centers(dataset, centers))
            )

    def _get_query_footprint(self) -> Footprint:
        k = self._n_features_out
        return Footprint(4, 200 + 16 * k, model_rows=8 * k)

    def _get_centers(self, device: Device) -> Array:
        return self._encode_centers(self.cluster_centers_, device, "cluster_centers_")

    def _compute_distance_matrix(self, dataset: KMeansDataset, device: Device) -> Array:
        centers = self._get_centers(device)
        size = dataset.n_rows * len(centers) * dataset.points.dtype.itemsize
        require_memory(device, size, "transform", "Pass fewer rows at a time, or use predict.")
        return dataset.compute_distance_matrix(centers)

    def _check_parameters(self) -> None:
        check_integer("n_clusters", self.n_clusters, 1)
        check_integer("max_iter", self.max_iter, 1)
        check_real("tol", self.tol)
        if not (isinstance(self.n_init, str) and self.n_init == "auto"):
            check_integer("n_init", self.n_init, 1)
        if not isinstance(self.verbose, bool | np.bool_):
            check_integer("verbose", self.verbose, 0)
        if not (self._has_explicit_init() or callable(self.init)):
            check_choice("init", self.init, self._INIT_NAMES)

    def _has_explicit_init(self) -> bool:
        return not isinstance(self.init, str) and hasattr(self.init, "__len__")

    def _resolve_n_init(self) -> int:
        if isinstance(self.init, str) and self.init == "intelligent":
            return 1
        if self._has_explicit_init():
            if self.n_init not in ("auto", 1):
                message = (
                    "Explicit initial center position passed: performing only one init instead "
                    f"of n_init={self.n_init}."
                )
                warnings.warn(message, RuntimeWarning, stacklevel=5)
            return 1
        if not isinstance(self.n_init, str):
            return self.n_init
        return self._PLUSPLUS_N_INIT if self.init == "k-means++" else self._RANDOM_N_INIT

    def _init_centers(
        self, dataset: KMeansDataset, weights: Array, random: np.random.RandomState, like: Any
    ) -> Array:
        k, device = self.n_clusters, get_device(weights)
        if isinstance(self.init, str):
            if self.init == "intelligent":
                return find_anomalous_centers(dataset, weights, k)
            if self.init == "random":
                return dataset.take_dense(device.put(draw_random_rows(weights, k, random)))
            rows = select_initial_rows(dataset, weights, k, random, self.verbose)
            return dataset.take_dense(rows)
        init = self.init
        if callable(init):
            init = init(self._decode_centers(dataset.points, like), k, random_state=random)
        if np.shape(init) != (k, dataset.n_features):
            raise ValueError(
                f"The shape of the initial centers {np.shape(init)} does not match the number of "
                f"clusters and of features, {(k, dataset.n_features)}."
            )
        return self._encode_centers(init, device, "init").astype(dataset.points.dtype)

    def _prepare_fit(
        self, X: Any, device: Device, sample_weight: Any
    ) -> tuple[KMeansDataset, Array]:
        self._check_parameters()
        dataset = self._prepare_dataset(X, device, reset=True)
        if (n_samples := dataset.n_rows) < self.n_clusters:
            raise ValueError(f"n_samples={n_samples} should be >= n_clusters={self.n_clusters}.")
        return dataset, check_weights(sample_weight, dataset.n_rows, get_device(dataset.points))

    def _find_best_run(
        self,
        dataset: KMeansDataset,
        weights: Array,
        tol: float,
        random: np.random.RandomState,
        like: Any,
    ) -> KMeansResult:
        best = None
        for _ in range(self._resolve_n_init()):
            centers = self._init_centers(dataset, weights, random, like)
            updater = self._make_updater(dataset, weights)
            result = run_kmeans(updater, centers, self.max_iter, tol, self.verbose)
            if best is None or result.inertia < best.inertia * _IMPROVEMENT_FACTOR:
                best = result
        assert best is not None
        return best

    def _fit_centers(self, X: Any, device: Device, sample_weight: Any) -> KMeansDataset:
        random = get_random_state(self.random_state)
        dataset, weights = self._prepare_fit(X, device, sample_weight)
        best = self._find_best_run(dataset, weights, self._compute_tolerance(dataset), random, X)
        warn_if_fewer_clusters(best.labels, self.n_clusters)
        self.cluster_centers_ = self._decode_centers(best.centers, X)
        self.labels_, self.inertia_, self.n_iter_ = to_output_array(best.labels, X), *best[2:]
        return dataset

    @property
    def _n_features_out(self) -> int:
        return len(self.cluster_centers_)

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.transformer_tags.preserves_dtype = ["float64", "float32"]
        return tags
