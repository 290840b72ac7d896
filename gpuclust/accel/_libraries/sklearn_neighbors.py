"""Adapters for `sklearn.neighbors`."""

from typing import Any

import numpy as np
import sklearn
from scipy.sparse import csr_array, issparse

from gpuclust.accel._adapters import Arguments, UnsupportedError
from gpuclust.accel._libraries.sklearn_base import Estimator, check_metric_params


class NearestNeighbors(Estimator):
    methods = (
        *Estimator.methods,
        *("kneighbors", "kneighbors_graph", "radius_neighbors", "radius_neighbors_graph"),
    )
    lazy_attributes = ("_fit_method", "_tree")
    nested_attributes = ("effective_metric_params_",)

    def check_fit(self, model: Any, arguments: Arguments) -> None:
        model._check_algorithm_metric()
        params = {"p": model.p} | (model.metric_params or {})
        if model.metric == "minkowski" and model.algorithm in ("kd_tree", "ball_tree"):
            if params["p"] < 1 or (model.algorithm == "kd_tree" and params.get("w") is not None):
                raise UnsupportedError("scikit-learn's trees take only some Minkowski metrics")
        elif not model.metric_params:
            check_metric_params(model.metric, None)

    def call_method(self, model: Any, backend: Any, method: str, arguments: Arguments) -> Any:
        result = super().call_method(model, backend, method, arguments)
        use_sparray = sklearn.get_config().get("sparse_interface") == "sparray"
        return csr_array(result) if use_sparray and issparse(result) else result

    def get_attributes(self, model: Any, backend: Any, arguments: Arguments) -> dict[str, Any]:
        from gpuclust.accel._training_rows import get_model_rows

        name, params = model.metric, dict(model.metric_params or {})
        params |= {key: value.copy() for key, value in params.items() if type(value) is np.ndarray}
        if name == "minkowski":
            params = {"p": model.p, "w": None} | params
            if params["w"] is None and backend.effective_metric_ != name:
                name, params = backend.effective_metric_, {}
        return super().get_attributes(model, backend, arguments) | {
            "_fit_X": get_model_rows(backend, backend._fit_X, arguments["X"]),
            "effective_metric_": name,
            "effective_metric_params_": params,
        }

    def build_lazy_attributes(self, model: Any, backend: Any) -> dict[str, Any]:
        if not isinstance(model._fit_X, np.ndarray):
            return {"_fit_method": "brute", "_tree": None}
        params = self.get_model_params(model) | {"metric": model.effective_metric_, "p": None}
        params["metric_params"] = model.effective_metric_params_
        reference = self.original(**params).fit(model._fit_X)
        return {name: getattr(reference, name) for name in self.lazy_attributes}

    def restore_backend(self, model: Any, backend: Any) -> None:
        from gpuclust._distances.metric_resolution import resolve_metric
        from gpuclust.accel._training_rows import restore_backend_rows

        metric_spec = resolve_metric(model.effective_metric_, model.effective_metric_params_)
        backend._fit_X = restore_backend_rows(backend, model._fit_X, metric_spec)
        backend._output_template = np.empty(0)
        backend.effective_metric_, backend.effective_metric_params_ = backend._metric_state[:2]
