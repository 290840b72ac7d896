"""Base classes of the adapters for scikit-learn, and the adapters for PCA and mixtures.

Only these adapters depend on the private attributes of scikit-learn's estimators.
"""

from typing import Any, ClassVar

import numpy as np
import sklearn
from scipy.sparse import issparse
from sklearn.utils._param_validation import validate_parameter_constraints

from gpuclust.accel._adapters import Arguments, EstimatorAdapter, FunctionAdapter, UnsupportedError

_SPARSE_METRICS = ("cityblock", "cosine", "euclidean", "l1", "l2", "manhattan")
#: By metric, the parameter that gpuclust estimates from the data if it is omitted.
_ESTIMATED_PARAMS = {"seuclidean": "V", "mahalanobis": "VI"}


def check_metric_params(metric: Any, params: Arguments | None) -> None:
    """Fall back if `params` lacks a parameter of `metric` that scikit-learn does not estimate."""
    if metric in _ESTIMATED_PARAMS and _ESTIMATED_PARAMS[metric] not in (params or {}):
        raise UnsupportedError(f"scikit-learn needs {_ESTIMATED_PARAMS[metric]} for this metric")


def _check_call(metric: Any, arguments: Arguments) -> None:
    """Fall back for the array API, and if a callable `metric` would get converted rows."""
    if sklearn.get_config()["array_api_dispatch"]:
        raise UnsupportedError("array_api_dispatch is on")
    for rows in (arguments.get("X"), arguments.get("Y")) if callable(metric) else ():
        if rows is not None and (issparse(rows) or np.asarray(rows).dtype.kind != "f"):
            raise UnsupportedError("gpuclust passes only dense floats to a callable metric")


def is_sparse_call(arguments: Arguments) -> bool:
    """Return whether the argument `X` or `Y` is sparse."""
    return bool(issparse(arguments.get("X")) or issparse(arguments.get("Y")))


class Function(FunctionAdapter):
    """A function that gpuclust has under the same name."""

    def call_function(self, arguments: Arguments) -> Any:
        _check_call(arguments.get("metric"), arguments)
        constraints = getattr(self.original, "_skl_parameter_constraints", {})
        validate_parameter_constraints(constraints, arguments, self.entry.name)
        return super().call_function(arguments)


class DistanceFunction(Function):
    """A function of the distances between the rows of `X` and those of `Y`."""

    def translate_arguments(self, arguments: Arguments) -> Arguments:
        metric, Y = arguments.get("metric", "euclidean"), arguments.get("Y")
        if metric == "precomputed":
            raise UnsupportedError("the distances are already computed")
        if is_sparse_call(arguments) and metric not in _SPARSE_METRICS:
            raise UnsupportedError(f"scikit-learn takes no sparse input with metric={metric!r}")
        if Y is not None and Y is not arguments["X"]:
            check_metric_params(metric, arguments.get("metric_kwargs") or arguments)
        return super().translate_arguments(arguments)


class Estimator(EstimatorAdapter):
    """An estimator that gpuclust has under the same name."""

    #: Public attributes that only gpuclust's estimator has.
    extra_attributes: ClassVar[tuple[str, ...]] = ()

    def check_fit(self, model: Any, arguments: Arguments) -> None:
        """Fall back for a fit that scikit-learn rejects or defines differently."""

    def call_method(self, model: Any, backend: Any, method: str, arguments: Arguments) -> Any:
        _check_call(getattr(model, "metric", None), arguments)
        if getattr(model, "_skl_callbacks", None):
            raise UnsupportedError("the model has callbacks")
        if "fit" in method:
            # gpuclust accepts more than scikit-learn, and a program must also run without it.
            model._validate_params()
            self.check_fit(model, arguments)
        return super().call_method(model, backend, method, arguments)

    def get_attributes(self, model: Any, backend: Any, arguments: Arguments) -> dict[str, Any]:
        attributes = super().get_attributes(model, backend, arguments)
        for name in self.extra_attributes:
            attributes.pop(name, None)
        cls = self.original
        is_attribute = hasattr(cls, "get_feature_names_out") and not hasattr(cls, "_n_features_out")
        if is_attribute and hasattr(backend, "_n_features_out"):
            attributes["_n_features_out"] = backend._n_features_out
        return attributes


class IncrementalPCA(Estimator):
    # Rounding errors and their bounds.
    pickled_attributes = ("_mean_rounding", "_resolution", "_min_variance")

    def restore_backend(self, model: Any, backend: Any) -> None:
        backend._deviations = np.sqrt(model.explained_variance_, dtype=np.float64)
        backend._noise = float(model.noise_variance_)


class PCA(IncrementalPCA):
    def check_fit(self, model: Any, arguments: Arguments) -> None:
        if model.svd_solver == "randomized" and is_sparse_call(arguments):
            raise UnsupportedError("scikit-learn's randomized PCA takes no sparse input")


class GaussianMixture(Estimator):
    methods = (*Estimator.methods, "aic", "bic")
