"""Adapters for `sklearn.preprocessing` and `sklearn.impute`."""

import math
import numbers
from typing import Any

import numpy as np
from scipy.sparse import issparse

from gpuclust.accel._adapters import Arguments, UnsupportedError, get_signature
from gpuclust.accel._libraries.sklearn_base import Estimator


class Transformer(Estimator):
    """A transformer that scikit-learn runs in place with `copy=False`."""

    def has_csc_output(self, X: Any) -> bool:
        """Return whether scikit-learn's result for sparse `X` is CSC. gpuclust's is CSR."""
        return False

    def call_method(self, model: Any, backend: Any, method: str, arguments: Arguments) -> Any:
        copy = model.copy if arguments.get("copy") is None else arguments["copy"]
        if not copy and "transform" in method:
            raise UnsupportedError("copy=False requires overwriting the input")
        result = super().call_method(model, backend, method, arguments)
        if issparse(result) and self.has_csc_output(arguments["X"]):
            return result.tocsc()
        if isinstance(result, np.ndarray) and getattr(arguments["X"], "dtype", None) == np.float16:
            return result.astype(np.float16)
        return result


class IncrementalScaler(Transformer):
    """A scaler with `partial_fit`, which continues from the public attributes."""

    def restore_backend(self, model: Any, backend: Any) -> None:
        row_count = math.ceil(np.max(model.n_samples_seen_))
        backend._summary = row_count, *np.zeros((5, model.n_features_in_))


class StandardScaler(IncrementalScaler):
    def call_method(self, model: Any, backend: Any, method: str, arguments: Arguments) -> Any:
        result = super().call_method(model, backend, method, arguments)
        if "fit" not in method or backend.scale_ is None:
            return result
        # scikit-learn treats a column as constant if a naive sum's rounding explains its variance.
        min_std = backend.n_samples_seen_ * np.finfo(float).eps * abs(backend.mean_)
        is_constant = (np.sqrt(backend.var_) <= min_std) & (backend.scale_ != 1)
        if is_constant.any():
            backend.scale_, backend._derived = np.where(is_constant, 1.0, backend.scale_), {}
            if method == "fit_transform":
                return super().call_method(model, backend, "transform", {"X": arguments["X"]})
        return result


class RobustScaler(Transformer):
    def has_csc_output(self, X: Any) -> bool:
        return bool(X.format == "csc")


class QuantileTransformer(Transformer):
    def check_fit(self, model: Any, arguments: Arguments) -> None:
        # `sample_weight` was added in the release that redefined the quantiles.
        if "sample_weight" not in get_signature(self.original.fit).parameters:
            raise UnsupportedError("scikit-learn 1.9 uses a different quantile definition")
        if issparse(arguments["X"]) and arguments.get("sample_weight") is not None:
            raise UnsupportedError("scikit-learn takes no sample_weight with sparse input")

    def has_csc_output(self, X: Any) -> bool:
        return True


class Normalizer(Transformer):
    is_stateless = True


def _get_scaler_moments(backend: Any) -> tuple[np.ndarray, np.ndarray]:
    """Return the means and scales for the original's formula.

    Where that rounds a column to a constant, the scale is 1, as in the original's own fit.
    """
    means, scales = backend._get_uncentered_moments()
    return means, np.where(scales < 100 * np.finfo(float).eps * abs(means), 1.0, scales)


class PowerTransformer(Transformer):
    nested_attributes = ("_scaler.mean_", "_scaler.scale_")

    def get_attributes(self, model: Any, backend: Any, arguments: Arguments) -> dict[str, Any]:
        from sklearn.preprocessing import StandardScaler

        attributes = super().get_attributes(model, backend, arguments)
        if model.standardize:
            scaler = attributes["_scaler"] = StandardScaler(copy=False)
            scaler.set_output(transform="default")
            scaler.mean_, scaler.scale_ = _get_scaler_moments(backend)
            with np.errstate(over="ignore"):
                scaler.var_, scaler.n_features_in_ = scaler.scale_**2, backend.n_features_in_
            # The same moments without cancellation. A refit by the original replaces them too.
            scaler._centered_moments = backend._fitted_lambdas, backend._standardization
        return attributes

    def restore_backend(self, model: Any, backend: Any) -> None:
        if model.standardize:
            scaler = model._scaler
            backend._fitted_lambdas, backend._standardization = scaler._centered_moments
            stored = scaler.mean_, scaler.scale_
            if not np.allclose(_get_scaler_moments(backend), stored, 1e-12, 0, equal_nan=True):
                raise UnsupportedError("_scaler was edited after the fit")


class MissingIndicator(Estimator):
    def get_attributes(self, model: Any, backend: Any, arguments: Arguments) -> dict[str, Any]:
        private = {"_precomputed": False, "_n_features": backend.n_features_in_}
        return super().get_attributes(model, backend, arguments) | private


class Imputer(Transformer):
    nested_attributes = ("indicator_.features_",)

    def get_attributes(self, model: Any, backend: Any, arguments: Arguments) -> dict[str, Any]:
        # Not at the top: sklearn.impute itself imports sklearn.preprocessing, and so this module.
        from sklearn.impute import MissingIndicator

        if backend._has_exact_columns:
            raise UnsupportedError("scikit-learn does not keep dates or large integers exact")
        attributes = super().get_attributes(model, backend, arguments)
        if backend.indicator_ is not None:
            indicator = MissingIndicator(missing_values=model.missing_values, error_on_new=False)
            indicator.features_, indicator._precomputed = backend.indicator_.features_, True
            indicator.n_features_in_ = indicator._n_features = backend.n_features_in_
            attributes["indicator_"] = indicator
        return attributes

    def restore_backend(self, model: Any, backend: Any) -> None:
        if model.indicator_ is not None:
            backend.indicator_ = backend._create_indicator()
            backend.indicator_.features_ = model.indicator_.features_


class KNNImputer(Imputer):
    def get_attributes(self, model: Any, backend: Any, arguments: Arguments) -> dict[str, Any]:
        from gpuclust._arrays import to_host

        rows = to_host(backend._fit_X)
        mask = np.isnan(rows)
        if isinstance(model.missing_values, numbers.Real) and not math.isnan(model.missing_values):
            rows = np.where(mask, float(model.missing_values), rows)
        if getattr(arguments["X"], "dtype", None) == np.float32:
            rows = rows.astype(np.float32)
        private = {"_fit_X": rows, "_mask_fit_X": mask, "_valid_mask": ~mask.all(axis=0)}
        return super().get_attributes(model, backend, arguments) | private

    def restore_backend(self, model: Any, backend: Any) -> None:
        super().restore_backend(model, backend)
        rows, is_missing = model._fit_X.astype(np.float64, copy=False), model._mask_fit_X
        has_nan = np.isnan(rows[is_missing]).all()
        backend._fit_X = rows if has_nan else np.where(is_missing, np.nan, rows)
        backend._retained_columns = np.flatnonzero(model._valid_mask | model.keep_empty_features)
        backend._metric = vars(backend).get("_metric", model.metric)


class SimpleImputer(Imputer):
    def restore_backend(self, model: Any, backend: Any) -> None:
        super().restore_backend(model, backend)
        backend._retained_columns = np.empty(0, np.intp)  # Each call derives it from `statistics_`.
        backend._categories = {}  # Only exact columns need them, and their fits fall back.

    def get_attributes(self, model: Any, backend: Any, arguments: Arguments) -> dict[str, Any]:
        dtype = np.dtype(backend._fit_dtype)
        if dtype.hasobject and model.strategy == "constant" and model.fill_value is None:
            raise UnsupportedError("scikit-learn fills all columns of an object array with text")
        types = {"_fit_dtype": dtype, "_fill_dtype": dtype}
        return super().get_attributes(model, backend, arguments) | types
