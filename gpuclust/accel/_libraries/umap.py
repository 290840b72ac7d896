"""Adapters for umap-learn."""

import importlib
import warnings
from typing import Any

import numpy as np
import scipy.sparse

from gpuclust.accel._adapters import Arguments, EstimatorAdapter, FunctionAdapter, UnsupportedError
from gpuclust.accel._libraries import umap_stubs
from gpuclust.accel._libraries.pynndescent import check_metric, compute_knn_with_self, read_rows
from gpuclust.accel._libraries.umap_init import translate_init

# From this many rows, umap-learn's own `transform` needs a search index.
_MIN_ROWS_FOR_INDEX = 4096
# Beyond this multiple of the data's range, float32 resolves under 1e-4 of that range.
_MAX_FLOAT32_OFFSET = 1e3
#: The attributes that umap-learn's `_validate_parameters` sets.
_DERIVED_ATTRIBUTES = (
    *("_metric_kwds", "_output_metric_kwds", "_target_metric_kwds", "_densmap_kwds"),
    *("_input_distance_func", "_inverse_distance_func", "_output_distance_func", "n_epochs_list"),
    *("_disconnection_distance", "_compatibility_layout", "_optimizer", "_init"),
)
_SEARCH_ATTRIBUTES = ("_knn_indices", "_knn_dists", "_sigmas", "_rhos")


def _downcast_rows(rows: Any) -> Any:
    """Return float32 rows, as umap-learn stores them, unless a large offset requires float64."""
    if scipy.sparse.issparse(rows):
        return rows.astype(np.float32, copy=False)
    is_float64 = rows.dtype == np.float64
    if is_float64 and abs(rows[0]).max() > _MAX_FLOAT32_OFFSET * np.ptp(rows, axis=0).max() > 0:
        return np.ascontiguousarray(rows)
    return np.ascontiguousarray(rows, np.float32)


def _is_equal(rows: Any, stored: Any) -> bool:
    if rows.shape != stored.shape or type(rows) is not type(stored):
        return False
    differences = rows != stored
    return not (differences.nnz if scipy.sparse.issparse(rows) else differences.any())


class UMAP(EstimatorAdapter):
    """Sets the attributes that umap-learn's methods and plots read."""

    stub = umap_stubs.UMAP
    methods = ("fit", "fit_transform", "transform", "inverse_transform")
    pickled_attributes = ("_a", "_b")
    lazy_attributes = (*_DERIVED_ATTRIBUTES, *_SEARCH_ATTRIBUTES, "_small_data", "_input_hash")

    def get_backend_params(self, model: Any) -> Arguments:
        check_metric(model.metric, "precomputed")
        return super().get_backend_params(model) | {"init": translate_init(model.init)}

    def call_method(self, model: Any, backend: Any, method: str, arguments: Arguments) -> Any:
        from gpuclust.accel._training_rows import get_model_rows, reuse_validated_copy

        if arguments.get("y") is not None:
            check_metric(model.target_metric, "categorical", "ordinal")
        X, is_embedding = arguments["X"], model.transform_mode == "embedding"
        rows, dtype = read_rows(X), getattr(X, "dtype", None)
        if method == "transform" and getattr(backend, "_has_rounded_rows", False):
            rows = rows.astype(np.float32).astype(rows.dtype, copy=False)
        arguments["X"] = rows
        if "fit" in method:
            with reuse_validated_copy(rows, X):
                result = super().call_method(model, backend, method, arguments)
                backend._input_rows = get_model_rows(backend, backend._raw_data, rows)
                backend._input_dtype = rows.dtype
        elif method == "transform" and _is_equal(rows, backend._input_rows):
            self.check_backend(backend)
            result = (model.embedding_ if is_embedding else model.graph_).copy()
        else:
            result = super().call_method(model, backend, method, arguments)
        if method == "inverse_transform":
            return result.astype(np.float32, copy=False)
        if method == "fit" or not is_embedding or getattr(dtype, "kind", None) != "f":
            return result
        if isinstance(result, tuple):
            return result[0].astype(dtype, copy=False), *result[1:]
        return result.astype(dtype, copy=False)

    def get_attributes(self, model: Any, backend: Any, arguments: Arguments) -> dict[str, Any]:
        from gpuclust._arrays import to_host

        # Not lazy attributes, since umap-learn distinguishes their absence from None.
        for name in "_knn_search_index", "_input_hash_algorithm":
            vars(model).pop(name, None)
        rows, n_samples = backend._input_rows, backend.graph_.shape[0]
        shared = "_a", "_b", "_n_features_out", "_unique_index_", "_unique_inverse_"
        knn = *(model.precomputed_knn or ()), None, None, None
        attributes = super().get_attributes(model, backend, arguments)
        attributes |= {k: to_host(v) for k, v in vars(backend).items() if k in shared}
        attributes |= zip(("knn_indices", "knn_dists", "knn_search_index"), knn, strict=False)
        return attributes | {
            "_raw_data": _downcast_rows(rows),
            "_sparse_data": scipy.sparse.issparse(rows),
            "_n_neighbors": min(model.n_neighbors, n_samples - 1),
            "_initial_alpha": model.learning_rate,
            "_supervised": arguments.get("y") is not None,
            "_data_was_uniqued": bool(model.unique),
        }

    def build_lazy_attributes(self, model: Any, backend: Any) -> dict[str, Any]:
        import joblib

        reference = self.original(**self.get_model_params(model) | {"tqdm_kwds": None})
        reference._raw_data, reference._initial_alpha = model._raw_data, model._initial_alpha
        reference.knn_dists = None
        with warnings.catch_warnings(action="ignore"):
            reference._validate_parameters()
            attributes = self._build_search_state(model)
        attributes["_input_hash"] = joblib.hash(model._raw_data.astype(np.float32, copy=False))
        return attributes | {name: vars(reference).get(name) for name in _DERIVED_ATTRIBUTES}

    def restore_backend(self, model: Any, backend: Any) -> None:
        from gpuclust._distances.metric_resolution import resolve_metric
        from gpuclust.accel._training_rows import restore_backend_rows

        rows = model._raw_data.astype(backend._input_dtype, copy=False)
        # Queries are then rounded too, so that a training row still matches itself.
        backend._input_rows, backend._has_rounded_rows = rows, rows.dtype != model._raw_data.dtype
        if model._data_was_uniqued:
            backend._unique_index_ = model._unique_index_
            backend._unique_inverse_ = model._unique_inverse_
            rows = rows[model._unique_index_]
        metric_spec = resolve_metric(model.metric, model.metric_kwds)
        backend._raw_data = restore_backend_rows(backend, rows, metric_spec)
        if metric_spec.adapter is not None:
            backend._original_rows_ = rows

    def _build_search_state(self, model: Any) -> dict[str, Any]:
        """Return the neighbors and bandwidths, and for large data umap-learn's search index."""
        from gpuclust.accel._libraries.umap_stages import build_fuzzy_graph

        rows = model._raw_data[model._unique_index_] if model.unique else model._raw_data
        search = max(model._n_neighbors, 2), model.metric, model.metric_kwds or {}
        is_small = model.knn_indices is None and rows.shape[0] < _MIN_ROWS_FOR_INDEX
        state: dict[str, Any] = dict.fromkeys(_SEARCH_ATTRIBUTES)
        if rows.shape[0] > 1:
            knn = compute_knn_with_self(rows, *search, 0)
            state["_knn_indices"], state["_knn_dists"] = knn
            _, state["_sigmas"], state["_rhos"] = build_fuzzy_graph(
                rows, search[0], 0, None, None, *knn, local_connectivity=model.local_connectivity
            )
        if model.knn_indices is not None:
            state["_knn_search_index"] = model.knn_search_index
        elif not is_small:
            original = importlib.import_module(self.entry.module).nearest_neighbors
            state["_knn_search_index"] = original(rows, *search, False, np.random.RandomState(0))[2]
        return state | {"_small_data": is_small}


class FindABParams(FunctionAdapter):
    stub = umap_stubs.find_ab_params


class NearestNeighbors(FunctionAdapter):
    stub = umap_stubs.nearest_neighbors
    ignored_params = (
        *("angular", "low_memory", "use_pynndescent", "n_jobs", "verbose"),
        *("compatibility_layout", "nearest_neighbor_backend"),
    )


class FuzzySimplicialSet(FunctionAdapter):
    stub = umap_stubs.fuzzy_simplicial_set
    ignored_params = ("angular", "verbose", "compatibility_layout")


class SimplicialSetEmbedding(FunctionAdapter):
    stub = umap_stubs.simplicial_set_embedding
    ignored_params = (
        *("metric_kwds", "densmap", "densmap_kwds", "output_dens"),
        *("output_metric", "output_metric_kwds", "parallel"),
    )

    def call_function(self, arguments: Arguments) -> Any:
        if arguments["densmap"] or arguments["output_dens"]:
            raise UnsupportedError("gpuclust supports densMAP only in the estimator")
        # umap-learn reads `output_metric` only if `euclidean_output` is off, which falls back.
        return super().call_function(arguments)
