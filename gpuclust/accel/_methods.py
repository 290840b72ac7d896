"""Replaces the methods of an original class by dispatchers."""

import functools
import inspect
import weakref
from collections.abc import Callable
from typing import Any

from sklearn.base import TransformerMixin

from gpuclust.accel import _fitted_state
from gpuclust.accel._adapters import FITTING_METHODS, Arguments, EstimatorAdapter, UnsupportedError
from gpuclust.accel._compatibility import check_private_names
from gpuclust.accel._dispatch import dispatch_call
from gpuclust.accel._state import suspend_dispatch


def _is_incremental_fit(model: Any, method: str) -> bool:
    is_warm = method == "partial_fit" or getattr(model, "warm_start", False)
    return bool(is_warm) and _fitted_state.is_fitted(model)


class ClassPatch:
    """Modifies a class in place, so that programs and pickles still refer to the same class.

    For a stub, `load` imports the original and makes it the stub's base class.
    """

    def __init__(self, adapter: EstimatorAdapter, load: Callable[[], Any] = lambda: None) -> None:
        self._adapter, self._class, self._load = adapter, adapter.original, load
        adapter.run_accelerated = self._run_accelerated
        self._replaced: dict[str, Any] = {}
        self._lazy_models: weakref.WeakValueDictionary[int, Any] = weakref.WeakValueDictionary()
        stubs = [name for name, value in vars(self._class).items() if hasattr(value, "is_stub")]
        for name in dict.fromkeys([*adapter.methods, *stubs]):
            method = inspect.getattr_static(self._class, name, None)
            # The mixins' methods only call `fit` and `transform`, which a subclass may override.
            if inspect.isfunction(method) and method.__module__ != "sklearn.base":
                self._replace_method(name, self._create_dispatcher(name, method))
        if adapter.lazy_attributes:
            self._install_lazy_hooks()

    def restore_class(self) -> None:
        """Restore the original methods, and build the lazy attributes that they read."""
        for model in list(self._lazy_models.values()):
            self._set_lazy_attributes(model)
        for name, method in self._replaced.items():
            if method is None:
                delattr(self._class, name)
            else:
                setattr(self._class, name, method)

    def _replace_method(self, name: str, method: Any) -> None:
        previous = vars(self._class).get(name)
        self._replaced[name] = None if hasattr(previous, "is_stub") else previous
        setattr(self._class, name, method)

    def _get_original_method(self, model: Any, name: str) -> Any:
        method = self._replaced[name]
        return method.__get__(model) if method else getattr(super(self._class, model), name)

    def _set_lazy_attributes(self, model: Any) -> None:
        with suspend_dispatch():
            _fitted_state.set_lazy_attributes(self._adapter, model)

    def _install_lazy_hooks(self) -> None:
        def get_attribute(model: Any, name: str) -> Any:
            if name in self._adapter.lazy_attributes:
                self._set_lazy_attributes(model)
            return object.__getattribute__(model, name)

        def get_state(model: Any) -> Any:
            self._set_lazy_attributes(model)
            return self._get_original_method(model, "__getstate__")()

        self._replace_method("__getattr__", get_attribute)
        self._replace_method("__getstate__", get_state)

    def _create_dispatcher(self, name: str, method: Any) -> Any:
        path = f"{self._adapter.entry.path}.{name}"

        @functools.wraps(method)
        def dispatch_method(model: Any, /, *args: Any, **kwargs: Any) -> Any:
            def run_accelerated(arguments: Arguments) -> tuple[Any, str]:
                del arguments[next(iter(arguments))]
                return self._run_accelerated(model, name, arguments)

            def run_original() -> Any:
                self._load()
                if name not in FITTING_METHODS or _is_incremental_fit(model, name):
                    _fitted_state.check_fitted_state(self._adapter, model)
                    self._set_lazy_attributes(model)
                if name in FITTING_METHODS:
                    _fitted_state.remove_backend(self._adapter, model)
                return self._get_original_method(model, name)(*args, **kwargs)

            call = method, (model, *args), kwargs
            return dispatch_call(path, run_accelerated, run_original, call)

        if name in ("transform", "fit_transform") and hasattr(self._class, "set_output"):
            # Subclassing the mixin wraps the method, so that it obeys the model's `set_output`.
            return getattr(type("Wrapped", (TransformerMixin,), {name: dispatch_method}), name)
        return dispatch_method

    def _check_overrides(self, subclass: type, name: str) -> None:
        """Raise `UnsupportedError` if method `name` might call one that `subclass` overrides."""
        for cls in (base for base in subclass.__mro__ if base not in self._class.__mro__):
            for other, value in vars(cls).items():
                if not inspect.isfunction(value) or other == name or other.startswith("__"):
                    continue
                if other.startswith("_"):
                    self._load()
                elif name == "fit" or (other in FITTING_METHODS and name not in FITTING_METHODS):
                    continue
                if hasattr(self._class, other):
                    raise UnsupportedError(f"{cls.__name__} overrides {other}")

    def _run_accelerated(self, model: Any, name: str, arguments: Arguments) -> tuple[Any, str]:
        adapter = self._adapter
        if name not in adapter.methods:
            raise UnsupportedError(f"gpuclust has no method {name}")
        if type(model) is not self._class:
            self._check_overrides(type(model), name)
        is_new_fit = name in FITTING_METHODS and not _is_incremental_fit(model, name)
        if is_new_fit or (adapter.is_stateless and not _fitted_state.is_fitted(model)):
            backend = _fitted_state.create_backend(adapter, model)
        else:
            backend = _fitted_state.get_backend(adapter, model)
            vars(backend).update(adapter.get_backend_params(model))
        result = adapter.call_method(model, backend, name, arguments)
        if name in FITTING_METHODS:
            attributes = adapter.get_attributes(model, backend, arguments)
            check_private_names(adapter, (*attributes, *adapter.lazy_attributes))
            _fitted_state.store_fit(adapter, model, backend, attributes)
            if adapter.lazy_attributes:
                self._lazy_models[id(model)] = model
        return model if result is backend else result, getattr(backend, "device_", "cpu")
