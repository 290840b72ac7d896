"""Nearest-neighbor estimators with scikit-learn's interface."""

from collections.abc import Callable
from typing import Any, Self

import numpy as np
from sklearn.base import ClassNamePrefixFeaturesOutMixin, TransformerMixin

from gpuclust._arrays import Array, Cost, Csr, Device, get_namespace, to_host
from gpuclust._arrays.sparse import rows_to_csr
from gpuclust._base import (
    Estimator,
    check_choice,
    check_flag,
    check_integer,
    check_real,
    to_output_array,
)
from gpuclust._base.memory import Footprint
from gpuclust._base.ownership import take_ownership
from gpuclust._distances import input_validation
from gpuclust._distances.core.blockwise_dataset import get_search_footprint
from gpuclust._distances.core.metric_spec import MetricSpec
from gpuclust._distances.input_validation import get_fitted_metric, prepare_training_points
from gpuclust._distances.metric_resolution import copy_metric_params, resolve_metric
from gpuclust._search.index import ALGORITHMS, Index, restore_index

_MODES = ("connectivity", "distance")


def _copy_parameters(parameters: dict[str, Any]) -> dict[str, Any]:
    return {
        key: value.copy() if isinstance(value, np.ndarray) else value
        for key, value in parameters.items()
    }


def _are_equal_values(first: Any, second: Any) -> bool:
    return first is second or np.array_equal(first, second, np.asarray(first).dtype.kind == "f")


def _are_equal_parameters(first: dict[str, Any], second: dict[str, Any]) -> bool:
    return first.keys() == second.keys() and all(
        _are_equal_values(value, second[key]) for key, value in first.items()
    )


class _Neighbors(Estimator):
    _cost = Cost.PAIRWISE
    n_neighbors: Any
    algorithm: str
    leaf_size: int
    metric: str | Callable[..., float]
    p: float | None
    metric_params: dict[str, Any] | None

    def _resolve_metric(self) -> MetricSpec:
        power = {"p": self.p} if self.metric == "minkowski" else {}
        return resolve_metric(self.metric, power | copy_metric_params(self.metric_params))

    def fit(self, X: Any, y: Any = None) -> Self:
        """Store the rows to search, or their distances for `metric="precomputed"`."""
        if self.n_neighbors is not None:
            check_integer("n_neighbors", self.n_neighbors, 1)
        check_choice("algorithm", self.algorithm, ALGORITHMS)
        check_integer("leaf_size", self.leaf_size, 1)
        spec = self._resolve_metric()
        with self._enter_fit(X) as device:
            footprint = get_search_footprint(spec, self.n_neighbors or 1)
            points, spec = prepare_training_points(self, X, spec, device, stream=footprint)
            self._fit_X = take_ownership(points, X)
            self._derived["index"] = Index(self._fit_X, spec)
            self.n_samples_fit_ = self._n_features_out = self._fit_X.shape[0]
            self.effective_metric_ = spec.name
            self.effective_metric_params_ = _copy_parameters(spec.parameters)
            # An empty array records the input's device, for calls with `X=None`.
            self._output_template = to_output_array(device.xp.empty(0), X)
        return self

    def _check_state(self) -> None:
        super()._check_state()
        if self.n_samples_fit_ != (row_count := self._fit_X.shape[0]):
            raise ValueError(f"n_samples_fit_ is {self.n_samples_fit_}; expected {row_count}.")
        name, parameters, _ = self._metric_state
        edited = self.effective_metric_params_
        if name == self.effective_metric_ and _are_equal_parameters(parameters, edited):
            return
        spec = resolve_metric(self.effective_metric_, edited)
        if any(m.adapter is not None or m.metric is None for m in (spec, get_fitted_metric(self))):
            raise ValueError(
                "effective_metric_ or effective_metric_params_ was edited, but the stored rows "
                f"are prepared for metric={name!r}. Use set_params, and fit again."
            )
        self._metric_state = self.effective_metric_, dict(edited), None
        self._derived = {}

    def _prepare_search(self, X: Any, device: Device) -> Any:
        if "index" not in self._derived:
            stored = self._fit_X, get_fitted_metric(self), device, self.n_neighbors or 1
            self._derived["index"] = restore_index(*stored)
        points = None if X is None else input_validation.prepare_query_points(self, X, device)
        return self._derived["index"].prepare_search(points)

    def _get_query_footprint(self) -> Footprint:
        return Footprint(4, 256 + 64 * (self.n_neighbors or 1), block_factor=3)

    def _to_output(self, result: Any, X: Any) -> Any:
        return to_output_array(result, self._output_template if X is None else X)

    def _find_nearest(self, X: Any, n_neighbors: int | None, device: Device) -> tuple[Array, Array]:
        k = self.n_neighbors if n_neighbors is None else n_neighbors
        k = check_integer("n_neighbors", k, 1)
        search, queries = self._prepare_search(X, device)
        if k + (X is None) > self.n_samples_fit_:
            raise ValueError(
                f"Expected n_neighbors {'<' if X is None else '<='} n_samples_fit, but n_neighbors "
                f"= {k}, n_samples_fit = {self.n_samples_fit_}, n_samples = {queries.n_rows}"
            )
        return search.find_nearest(None if X is None else queries, k)

    def kneighbors(
        self, X: Any = None, n_neighbors: int | None = None, return_distance: bool = True
    ) -> Any:
        """Return the distances to, and indices of, each query's nearest stored rows.

        Rows are sorted by distance, then by index. With `X=None` the queries are the stored rows,
        and no row is its own neighbor.
        """
        with self._enter_inference() as device:
            distances, indices = self._find_nearest(X, n_neighbors, device)
            indices = self._to_output(indices.astype(np.int64), X)
            return (self._to_output(distances, X), indices) if return_distance else indices

    def kneighbors_graph(
        self, X: Any = None, n_neighbors: int | None = None, mode: str = "connectivity"
    ) -> Any:
        """Return `kneighbors` as a CSR matrix of ones or distances, each row sorted by distance."""
        check_choice("mode", mode, _MODES)
        with self._enter_inference() as device:
            distances, indices = self._find_nearest(X, n_neighbors, device)
            values = (
                distances if mode == "distance" else get_namespace(distances).ones_like(distances)
            )
            return self._to_output(rows_to_csr(values, indices, self.n_samples_fit_), X)

    def __sklearn_tags__(self) -> Any:
        return input_validation.set_metric_tags(super().__sklearn_tags__(), self.metric)


class NearestNeighbors(_Neighbors):
    """Exact nearest-neighbor and radius search.

    Parameters
    ----------
    n_neighbors : int, default=5
        The default for `kneighbors`.
    radius : float, default=1.0
        The default for `radius_neighbors`. Rows at exactly this distance are included.
    algorithm : {"auto", "ball_tree", "kd_tree", "brute"}, default="auto"
        Ignored: the algorithm is chosen from the data, and is always exact.
    leaf_size : int, default=30
        Ignored.
    metric : str or callable, default="minkowski"
        As for `gpuclust.metrics.pairwise_distances`. Unspecified parameters are estimated in `fit`.
    p : float, default=2
        The power of the Minkowski metric.
    metric_params : dict, optional
        The metric's parameters.
    n_jobs : int, optional
        CPU threads. By default, all that the process may use.
    device : {"auto", "cpu", "cuda", "cuda:N"}, optional
        By default, the configured device.

    Attributes
    ----------
    effective_metric_ : str or callable
        The metric in use, such as "euclidean" for "minkowski" with `p=2`.
    effective_metric_params_ : dict
        The metric's parameters, including those estimated from the stored rows.
    n_samples_fit_, n_features_in_ : int
        The shape of the stored rows.
    feature_names_in_ : ndarray of str
        The column names, if `X` has them.
    device_ : str
        The device that `fit` used.

    Examples
    --------
    >>> from gpuclust import NearestNeighbors
    >>> search = NearestNeighbors(n_neighbors=2).fit([[0.0], [1.0], [5.0]])
    >>> search.kneighbors([[4.0]], return_distance=False).tolist()
    [[2, 1]]
    """

    def __init__(
        self,
        *,
        n_neighbors: int | None = 5,
        radius: float | None = 1.0,
        algorithm: str = "auto",
        leaf_size: int = 30,
        metric: str | Callable[..., float] = "minkowski",
        p: float | None = 2,
        metric_params: dict[str, Any] | None = None,
        n_jobs: int | None = None,
        device: str | None = None,
    ) -> None:
        self.n_neighbors = n_neighbors
        self.radius = radius
        self.algorithm = algorithm
        self.leaf_size = leaf_size
        self.metric = metric
        self.p = p
        self.metric_params = metric_params
        self.n_jobs = n_jobs
        self.device = device

    def _find_in_radius(
        self, X: Any, radius: float | None, by_distance: bool, device: Device
    ) -> Csr:
        radius = self.radius if radius is None else radius
        radius = np.inf if radius == np.inf else check_real("radius", radius)
        search, queries = self._prepare_search(X, device)
        pairs = search.find_in_radius(queries, radius)
        xp, values, indices, offsets = get_namespace(pairs), pairs.data, pairs.indices, pairs.indptr
        if X is None:
            others = xp.flatnonzero(indices != pairs.get_entry_rows())
            values, indices = values[others], indices[others]
            offsets = xp.searchsorted(others, offsets)
        if by_distance:
            rows = Csr(values, indices, offsets, pairs.shape).get_entry_rows()
            order = xp.lexsort(xp.stack([values, rows.astype(np.float64)]))
            values, indices = values[order], indices[order]
        dtype = np.result_type(queries.dtype, search.dataset.dtype)
        return Csr(values.astype(dtype, copy=False), indices, offsets, pairs.shape)

    def radius_neighbors(
        self,
        X: Any = None,
        radius: float | None = None,
        return_distance: bool = True,
        sort_results: bool = False,
    ) -> Any:
        """Return, for each query, arrays of the distances and indices of the rows within `radius`.

        They are sorted by index, or by distance if `sort_results` is true. Object arrays exist only
        on the host; `radius_neighbors_graph` keeps a result on the GPU.
        """
        if check_flag("sort_results", sort_results) and not return_distance:
            raise ValueError("return_distance must be True if sort_results is True.")
        with self._enter_inference() as device:
            pairs = to_host(self._find_in_radius(X, radius, sort_results, device))

        bounds = pairs.indptr.tolist()
        spans = list(map(slice, bounds, bounds[1:]))

        def split_rows(values: np.ndarray) -> np.ndarray:
            return np.fromiter(map(values.__getitem__, spans), object, len(spans))

        indices = split_rows(pairs.indices.astype(np.int64))
        return (split_rows(pairs.data), indices) if return_distance else indices

    def radius_neighbors_graph(
        self,
        X: Any = None,
        radius: float | None = None,
        mode: str = "connectivity",
        sort_results: bool = False,
    ) -> Any:
        """Return `radius_neighbors` as a CSR matrix of ones or distances."""
        check_choice("mode", mode, _MODES)
        with self._enter_inference() as device:
            sort_results = check_flag("sort_results", sort_results)
            pairs = self._find_in_radius(X, radius, sort_results, device)
            if mode == "connectivity":
                pairs.data.fill(1)
            return self._to_output(pairs, X)


class KNeighborsTransformer(ClassNamePrefixFeaturesOutMixin, TransformerMixin, _Neighbors):
    """Transforms rows into the sparse graph of their exact nearest stored rows.

    Parameters
    ----------
    mode : {"distance", "connectivity"}, default="distance"
        Whether the entries are distances or ones.
    n_neighbors : int, default=5
        Neighbors per row. A stored row is its own neighbor, so "distance" returns one more.
    algorithm, leaf_size, metric, p, metric_params, n_jobs, device
        As for `NearestNeighbors`.

    Attributes
    ----------
    effective_metric_ : str or callable
    effective_metric_params_ : dict
    n_samples_fit_, n_features_in_ : int
    feature_names_in_ : ndarray of str
    device_ : str
        All as for `NearestNeighbors`.

    Examples
    --------
    >>> from gpuclust import KNeighborsTransformer
    >>> KNeighborsTransformer(n_neighbors=1).fit_transform([[0.0], [1.0], [5.0]]).indices.tolist()
    [0, 1, 1, 0, 2, 1]
    """

    def __init__(
        self,
        *,
        mode: str = "distance",
        n_neighbors: int = 5,
        algorithm: str = "auto",
        leaf_size: int = 30,
        metric: str | Callable[..., float] = "minkowski",
        p: float | None = 2,
        metric_params: dict[str, Any] | None = None,
        n_jobs: int | None = None,
        device: str | None = None,
    ) -> None:
        self.mode = mode
        self.n_neighbors = n_neighbors
        self.algorithm = algorithm
        self.leaf_size = leaf_size
        self.metric = metric
        self.p = p
        self.metric_params = metric_params
        self.n_jobs = n_jobs
        self.device = device

    def fit(self, X: Any, y: Any = None) -> Self:
        """Store the rows to search."""
        check_choice("mode", self.mode, _MODES)
        return super().fit(X)

    def transform(self, X: Any) -> Any:
        """Return a CSR matrix with equally long rows, each sorted by distance."""
        k = check_integer("n_neighbors", self.n_neighbors, 1) + (self.mode == "distance")
        return self.kneighbors_graph(X, k, self.mode)

    def fit_transform(self, X: Any, y: Any = None) -> Any:
        """Return the graph of `X`. Each row starts with itself, even among duplicates."""
        self.fit(X)
        k = check_integer("n_neighbors", self.n_neighbors, 1) - (self.mode != "distance")
        if k == 0 or k >= self.n_samples_fit_ or self.metric == "precomputed":
            return self.transform(X)
        with self._enter_inference() as device:
            distances, indices = self._find_nearest(None, k, device)
            xp = get_namespace(distances)
            rows = xp.arange(len(indices), dtype=np.int32)[:, None]
            values = xp.concatenate([xp.zeros(rows.shape, distances.dtype), distances], axis=1)
            if self.mode == "connectivity":
                values.fill(1)
            graph = rows_to_csr(values, xp.concatenate([rows, indices], axis=1), len(rows))
            return self._to_output(graph, X)

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.transformer_tags.preserves_dtype = ["float64", "float32"]
        return tags
