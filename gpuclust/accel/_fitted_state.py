"""Stores a backend estimator in the model that it fitted, and rebuilds it after unpickling."""

import numbers
import pickle
import zlib
from collections.abc import Mapping
from typing import Any

import numpy as np
import scipy.sparse

from gpuclust.accel._adapters import EstimatorAdapter, UnsupportedError, get_public_attributes

_KEY = "_gpuclust_fit"


def _compute_checksum(values: Mapping[str, Any]) -> int:
    total = 0
    for _, value in sorted(values.items()):
        content = value.data if scipy.sparse.issparse(value) else value
        if isinstance(content, np.ndarray | numbers.Real):
            array = np.ascontiguousarray(content)
            total = total if array.dtype.hasobject else zlib.crc32(array.data, total)
    return total


def _compute_nested_checksum(adapter: EstimatorAdapter, model: Any) -> int:
    """Return a checksum of `adapter.nested_attributes`, without building lazy attributes."""
    values: dict[str, Any] = {}
    for path in adapter.nested_attributes:
        value = vars(model).get(path.partition(".")[0])
        for name in path.split(".")[1:]:
            value = getattr(value, name, None)
        values.update(value if isinstance(value, dict) else {path: value})
    return _compute_checksum(values)


def _is_setting(name: str, value: Any) -> bool:
    """Return whether a backend's attribute is a private flag, integer or string, and not data."""
    is_empty = value is None or (type(value) in (tuple, list, dict) and not value)
    return name[0] == "_" and (is_empty or isinstance(value, int | np.integer | str | np.dtype))


class FittedState:
    """A fitted backend, and the attributes that were set on its model."""

    def __init__(
        self, adapter: EstimatorAdapter, model: Any, backend: Any, attributes: dict[str, Any]
    ) -> None:
        self.adapter, self.backend, self.attributes = adapter, backend, attributes
        self.nested_checksum = _compute_nested_checksum(adapter, model)
        #: The dictionary that gpuclust 0.1.0 pickled, if the backend was restored from one.
        self.format1_state: dict[str, Any] | None = None

    def __reduce__(self) -> tuple[Any, ...]:
        from gpuclust._base.migration import PICKLE_FORMAT

        # A dict, so that unpickling does not need gpuclust. It persists after a refit by the
        # original, so it contains no data: `EstimatorAdapter.restore_backend` reads the model's.
        self.adapter.check_backend(self.backend)
        if self.format1_state is not None:
            # A model fitted by 0.1.0 lacks attributes that `restore_backend` reads.
            return dict, (self.format1_state,)
        state, included = vars(self.backend), ("device_", *self.adapter.pickled_attributes)
        settings = {k: v for k, v in state.items() if k in included or _is_setting(k, v)}
        stored = {
            "settings": settings | {"_pickle_format": PICKLE_FORMAT},
            "attributes": list(self.attributes),
            "checksum": _compute_checksum(self.attributes),
        }
        return dict, (stored,)


def create_backend(adapter: EstimatorAdapter, model: Any) -> Any:
    """Return an unfitted backend with the model's parameters."""
    params = adapter.get_backend_params(model)
    backend = adapter.accelerated(**params)
    return backend.set_output(transform="default") if hasattr(backend, "set_output") else backend


def _restore_state(adapter: EstimatorAdapter, model: Any, stored: dict[str, Any]) -> FittedState:
    attributes = {name: vars(model).get(name) for name in stored["attributes"]}
    if _compute_checksum(attributes) != stored["checksum"]:
        raise UnsupportedError("the model was changed after gpuclust fitted it")
    backend = create_backend(adapter, model)
    if "settings" in stored:
        backend.__setstate__(get_public_attributes(attributes) | stored["settings"])
        adapter.restore_backend(model, backend)
    else:
        # gpuclust 0.1.0 stored the backend's whole state.
        shared = {name: attributes[name] for name in stored["shared"]}
        unpickled = {name: pickle.loads(value) for name, value in stored["sealed"].items()}
        backend.__setstate__(stored["state"] | shared | unpickled)
    fit = FittedState(adapter, model, backend, attributes)
    fit.format1_state = None if "settings" in stored else stored
    return fit


def is_fitted(model: Any) -> bool:
    """Return whether either library has fitted `model`."""
    return bool(get_public_attributes(vars(model)))


def get_backend(adapter: EstimatorAdapter, model: Any) -> Any:
    """Return the backend that fitted `model`. Raise `UnsupportedError` if they now differ."""
    state = vars(model)
    if (fit := state.get(_KEY)) is None:
        if is_fitted(model):
            raise UnsupportedError(f"the model was fitted by {adapter.entry.library}")
        raise UnsupportedError("the model is not fitted")
    if not isinstance(fit, FittedState):
        fit = state[_KEY] = _restore_state(adapter, model, fit)
    for name, value in fit.attributes.items():
        if state.get(name) is not value:
            raise UnsupportedError(f"{name} was set after the fit")
    nested = adapter.nested_attributes
    if nested and fit.nested_checksum != _compute_nested_checksum(adapter, model):
        raise UnsupportedError(f"one of {', '.join(nested)} was edited after the fit")
    return fit.backend


def check_fitted_state(adapter: EstimatorAdapter, model: Any) -> None:
    """Raise an error for invalid state that the original would use unchecked."""
    if isinstance(fit := vars(model).get(_KEY), FittedState):
        adapter.check_backend(fit.backend)
    adapter.check_model(model)


def remove_backend(adapter: EstimatorAdapter, model: Any) -> None:
    """Prepare `model` for the original's fit, which may expect lazy attributes to be None."""
    if vars(model).pop(_KEY, None) is not None:
        vars(model).update(dict.fromkeys(adapter.lazy_attributes - vars(model).keys()))


def store_fit(adapter: EstimatorAdapter, model: Any, backend: Any, values: dict[str, Any]) -> None:
    """Replace the backend and attributes of any earlier fit by `backend` and `values`."""
    state = vars(model)
    fit = state.pop(_KEY, {"attributes": ()})
    previous = fit.attributes if isinstance(fit, FittedState) else fit["attributes"]
    for name in (*previous, *adapter.lazy_attributes, "feature_names_in_"):
        state.pop(name, None)
    state.update(values)
    if adapter.has_queries or adapter.lazy_attributes:
        state[_KEY] = FittedState(adapter, model, backend, values)


def set_lazy_attributes(adapter: EstimatorAdapter, model: Any) -> None:
    """Build the lazy attributes that `model` lacks."""
    state = vars(model)
    if not isinstance(fit := state.get(_KEY), FittedState):
        return
    if not state.keys() >= set(adapter.lazy_attributes):
        adapter.check_backend(fit.backend)
        is_unedited = fit.nested_checksum == _compute_nested_checksum(adapter, model)
        for name, value in adapter.build_lazy_attributes(model, fit.backend).items():
            state.setdefault(name, value)
        if is_unedited:
            fit.nested_checksum = _compute_nested_checksum(adapter, model)
    if not adapter.has_queries:
        state.pop(_KEY, None)
