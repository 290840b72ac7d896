"""Adapters for pynndescent. gpuclust builds the graph, and answers queries exactly."""

import importlib
from typing import Any, ClassVar

import numpy as np
import scipy.sparse
from sklearn.utils import check_array

from gpuclust.accel._adapters import (
    Arguments,
    EstimatorAdapter,
    UnsupportedError,
    filter_arguments,
    get_defaults,
)
from gpuclust.accel._libraries import umap_stubs
from gpuclust.accel._registry import Entry

#: The metrics with the same definition in gpuclust, pynndescent and umap-learn.
_METRICS = (
    *("euclidean", "l2", "sqeuclidean", "manhattan", "taxicab", "l1", "chebyshev", "linf"),
    *("minkowski", "cosine", "correlation", "canberra", "braycurtis", "hellinger", "haversine"),
    *("hamming", "jaccard", "dice"),
)
# About the recall of pynndescent with the settings of scanpy and umap-learn.
_TARGET_RECALL = 0.98
#: The parameters that the adapter reads, or that only tune the search. Others fall back.
_IGNORED_PARAMS = {*get_defaults(umap_stubs.NNDescent)} - {"init_graph", "init_dist", "bit_metric"}


def check_metric(metric: Any, *additional: str) -> None:
    """Raise `UnsupportedError` for a metric that gpuclust lacks or defines differently."""
    if not (isinstance(metric, str) and metric in _METRICS + additional):
        name = getattr(metric, "__name__", metric)
        raise UnsupportedError(f"gpuclust has no metric {name!r} with the same meaning")


def read_rows(X: Any) -> Any:
    """Validate `X` as these libraries do, but without rounding float64 to float32."""
    from gpuclust._base.containers import check_unmasked

    X = check_unmasked(X, "X")
    rows = check_array(X, accept_sparse="csr", dtype=["f4", "f8"], ensure_all_finite=False)
    return scipy.sparse.csr_matrix(rows) if scipy.sparse.issparse(rows) else rows


def compute_knn_with_self(
    rows: Any, k: int, metric: str, metric_kwds: Any, random_state: Any
) -> tuple[np.ndarray, np.ndarray]:
    """Return the int32 indices and float32 distances of `k` neighbors, the row itself first."""
    from gpuclust.neighbors import knn_graph

    options = {"metric": metric, "metric_params": metric_kwds, "random_state": random_state}
    neighbors = knn_graph(rows, k - 1, target_recall=_TARGET_RECALL, **options)
    shape = rows.shape[0], k
    indices, distances = np.empty(shape, np.int32), np.zeros(shape, np.float32)
    indices[:, 0] = np.arange(len(indices))
    distances[:, 1:], indices[:, 1:] = neighbors
    return indices, distances


def _fit_rows(backend: Any, X: Any) -> None:
    """Fit the backend, and store rows that do not alias `X` as its `_input_rows`."""
    from gpuclust.accel._training_rows import get_model_rows, reuse_validated_copy

    with reuse_validated_copy(rows := read_rows(X), X):
        backend._input_rows = get_model_rows(backend, backend.fit(rows)._fit_X, rows)


def _query_neighbors(backend: Any, X: Any, k: int) -> tuple[np.ndarray, np.ndarray]:
    distances, indices = backend.kneighbors(read_rows(X), k)
    return indices.astype(np.int32), distances.astype(np.float32)


def _to_csr(neighbors: tuple[np.ndarray, np.ndarray], n_columns: int) -> Any:
    indices, distances = neighbors
    # scanpy 1.11 accepts only a `csr_matrix`, and reads each row in storage order.
    offsets = np.arange(len(indices) + 1) * indices.shape[1]
    arrays = distances.flatten(), indices.flatten(), offsets
    return scipy.sparse.csr_matrix(arrays, shape=(len(indices), n_columns))


class NNDescent(EstimatorAdapter):
    """An index runs in gpuclust until a call needs pynndescent's, which is then built in place."""

    stub = umap_stubs.NNDescent
    methods = ("__init__", "prepare", "compress_index", "query", "query_indices", "update")
    lazy_attributes = (
        *("_raw_data", "_neighbor_graph", "_distance_func", "_distance_correction", "_is_sparse"),
        *("_angular_trees", "_rp_forest", "_mips_max_norm", "rng_state", "search_rng_state"),
        *("n_trees", "leaf_size", "n_iters", "max_candidates", "compressed", "random_state"),
    )
    _instance: ClassVar["NNDescent"]

    def __init__(self, entry: Entry, original: Any) -> None:
        super().__init__(entry, original)
        NNDescent._instance = self

    @classmethod
    def create_index(cls, **arguments: Any) -> Any:
        """Return an accelerated index, for use by another adapter."""
        index_class = importlib.import_module("pynndescent").NNDescent
        index = index_class.__new__(index_class)
        cls._instance.run_accelerated(index, "__init__", arguments)
        return index

    def get_backend_params(self, model: Any) -> Arguments:
        return {}

    def call_method(self, model: Any, backend: Any, method: str, arguments: Arguments) -> Any:
        if method == "__init__":
            return self._build_index(backend, arguments)
        if method == "update":
            raise UnsupportedError("gpuclust has no method update")
        if method in ("prepare", "compress_index"):
            return None
        k = arguments.get("k", 10)
        indices, distances = _query_neighbors(backend, arguments["query_data"], k)
        with_distances = arguments.get("return_distances", method == "query")
        return (indices, distances) if with_distances else indices

    def _build_index(self, backend: Any, arguments: Arguments) -> None:
        filter_arguments(arguments, self.original, self.accelerated, _IGNORED_PARAMS)
        check_metric(metric := arguments.get("metric", "euclidean"))
        backend.set_params(metric=metric, metric_params=arguments.get("metric_kwds"))
        _fit_rows(backend, arguments["data"])

    def get_attributes(self, model: Any, backend: Any, arguments: Arguments) -> dict[str, Any]:
        rows, k = backend._input_rows, arguments.get("n_neighbors", 30)
        search = k, backend.metric, backend.metric_params, arguments.get("random_state")
        return {
            "metric": backend.metric,
            "metric_kwds": backend.metric_params,
            "n_neighbors": k,
            "dim": rows.shape[1],
            "_gpuclust_graph": compute_knn_with_self(rows, *search),
            "_gpuclust_arguments": arguments | {"data": rows},
        }

    def build_lazy_attributes(self, model: Any, backend: Any) -> dict[str, Any]:
        # Also removes the backend, which an `update` would not change.
        attributes: dict[str, Any] = vars(self.original(**model._gpuclust_arguments))
        vars(model).clear()
        return attributes


class PyNNDescentTransformer(EstimatorAdapter):
    """Its `index_` is an accelerated index, so that reading it does not import pynndescent."""

    stub = umap_stubs.PyNNDescentTransformer

    def get_backend_params(self, model: Any) -> Arguments:
        check_metric(model.metric)
        return {"metric": model.metric, "metric_params": model.metric_kwds}

    def call_method(self, model: Any, backend: Any, method: str, arguments: Arguments) -> Any:
        from gpuclust._base.ownership import assume_private_input

        X = arguments["X"]
        if method == "transform":
            if "_gpuclust_graph" not in vars(model.index_):
                raise UnsupportedError("pynndescent has built its own index")
            if X is None:
                return _to_csr(model.index_._gpuclust_graph, model.n_samples_fit)
            return _to_csr(_query_neighbors(backend, X, model.n_neighbors), model.n_samples_fit)
        _fit_rows(backend, X)
        rows = backend._input_rows
        settings = self.get_model_params(model) | {"n_neighbors": model.n_neighbors + 1}
        settings["delta"] = settings.pop("early_termination_value")
        del settings["search_epsilon"]
        with assume_private_input():
            index = arguments["index"] = NNDescent.create_index(data=rows, **settings)
        return backend if method == "fit" else _to_csr(index._gpuclust_graph, rows.shape[0])

    def get_attributes(self, model: Any, backend: Any, arguments: Arguments) -> dict[str, Any]:
        return {"index_": arguments["index"], "n_samples_fit": backend.n_samples_fit_}
