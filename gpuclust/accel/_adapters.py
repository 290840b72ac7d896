"""Base classes of the adapters, which translate a library's calls into gpuclust's.

An adapter's module is imported with its library, so it imports the rest of gpuclust only inside
functions. Any method may raise `UnsupportedError` to fall back to the original.
"""

import functools
import inspect
import pkgutil
from collections.abc import Callable, Collection, Mapping
from typing import Any, ClassVar

from gpuclust.accel._registry import Entry

Arguments = dict[str, Any]

FITTING_METHODS = ("__init__", "fit", "fit_predict", "fit_transform", "partial_fit")

get_signature = functools.cache(inspect.signature)


class UnsupportedError(Exception):
    """gpuclust has no equivalent of this call. The message is the reason in the report."""


def is_default(value: Any, default: Any) -> bool:
    """Compare an argument, which may be an array, with a scalar or tuple default."""
    return value is default or (isinstance(value, str | int | float | tuple) and value == default)


@functools.cache
def get_defaults(function: Any) -> Arguments:
    """Return the default of each parameter except `**kwargs`. Cached, as signatures are slow."""
    parameters = get_signature(function).parameters.values()
    return {p.name: p.default for p in parameters if p.kind is not p.VAR_KEYWORD}


def get_public_attributes(state: Mapping[str, Any]) -> dict[str, Any]:
    """Return the entries of `state` that are public fitted attributes, such as `labels_`."""
    return {name: value for name, value in state.items() if name[-1] == "_" and name[0] != "_"}


def filter_arguments(
    arguments: Mapping[str, Any], original: Any, accelerated: Any, ignored: Collection[str] = ()
) -> Arguments:
    """Return the arguments that `accelerated` accepts. Others must have `original`'s default."""
    supported, defaults = get_defaults(accelerated), get_defaults(original)
    has_kwargs = len(get_signature(accelerated).parameters) > len(supported)
    accepted = {}
    for name, value in arguments.items():
        if name in ignored:
            continue
        if name in supported or (name not in defaults and has_kwargs):
            accepted[name] = value
        elif name not in defaults or not is_default(value, defaults[name]):
            raise UnsupportedError(f"gpuclust has no parameter {name}")
    return accepted


class Adapter:
    """Base of function and estimator adapters. With `unsupported_reason`, all calls fall back."""

    #: Parameters that cannot change the result. Threads follow gpuclust's configuration.
    ignored_params: ClassVar[tuple[str, ...]] = ("n_jobs",)
    #: For a lazily imported library, a class or an empty function with the original's signature.
    stub: ClassVar[Any] = None

    def __init__(self, entry: Entry, original: Any, unsupported_reason: str | None = None) -> None:
        self.entry, self.unsupported_reason = entry, unsupported_reason
        #: The library's class or function, or its stub.
        self.original = original

    @functools.cached_property
    def accelerated(self) -> Any:
        """gpuclust's class or function."""
        if self.unsupported_reason:
            raise UnsupportedError(self.unsupported_reason)
        return pkgutil.resolve_name(f"gpuclust.{self.entry.target}")


class FunctionAdapter(Adapter):
    """Replaces a function by one whose parameters have the same names and meanings."""

    def translate_arguments(self, arguments: Arguments) -> Arguments:
        """Return the arguments for gpuclust's function."""
        return filter_arguments(arguments, self.original, self.accelerated, self.ignored_params)

    def call_function(self, arguments: Arguments) -> Any:
        """Return the result for the caller's `arguments`, which are keyed by parameter name."""
        return self.accelerated(**self.translate_arguments(arguments))


class EstimatorAdapter(Adapter):
    """Runs the methods of a `model` of the original class on a `backend`, a gpuclust estimator.

    After a fit, the model has every attribute that the original's fit would set. Therefore any
    later call can fall back, and a pickle loads without gpuclust. The backend is not pickled:
    `restore_backend` rebuilds it from the model.
    """

    #: The methods to accelerate, if the class has them.
    methods: ClassVar[tuple[str, ...]] = (
        *("fit", "fit_predict", "fit_transform", "partial_fit"),
        *("predict", "predict_proba", "transform", "inverse_transform", "score", "score_samples"),
    )
    #: Expensive, rarely read attributes. `build_lazy_attributes` computes them on first access,
    #: and before the model is pickled or a call falls back.
    lazy_attributes: ClassVar[tuple[str, ...]] = ()
    #: Dotted paths of values that the original reads and the backend does not share. Calls fall
    #: back after one is modified.
    nested_attributes: ClassVar[tuple[str, ...]] = ()
    #: Private host values of the backend to pickle, besides flags, integers and strings. They
    #: persist after a refit by the original, so they must not contain training data.
    pickled_attributes: ClassVar[tuple[str, ...]] = ()
    #: Whether `transform` works without a fit.
    is_stateless: ClassVar[bool] = False
    #: `(model, method, arguments)` to the result and device. For use by other adapters, whose
    #: calls are not dispatched.
    run_accelerated: Callable[[Any, str, Arguments], tuple[Any, str]]

    @functools.cached_property
    def has_queries(self) -> bool:
        """Whether any accelerated method needs the backend of an earlier fit."""
        return any(hasattr(self.original, name) for name in {*self.methods} - {*FITTING_METHODS})

    def get_model_params(self, model: Any) -> Arguments:
        """Return the model's parameters, excluding those that a subclass adds."""
        return {name: getattr(model, name) for name in get_defaults(self.original)}

    def get_backend_params(self, model: Any) -> Arguments:
        """Return the backend's parameters. Evaluated for every call, since they can change."""
        params = self.get_model_params(model)
        return filter_arguments(params, self.original, self.accelerated, self.ignored_params)

    def call_method(self, model: Any, backend: Any, method: str, arguments: Arguments) -> Any:
        """Return the result for the caller's `arguments`, which are keyed by parameter name."""
        if not hasattr(self.accelerated, method):
            raise UnsupportedError(f"gpuclust has no method {method}")
        original, accelerated = getattr(self.original, method), getattr(self.accelerated, method)
        return getattr(backend, method)(**filter_arguments(arguments, original, accelerated))

    def get_attributes(self, model: Any, backend: Any, arguments: Arguments) -> dict[str, Any]:
        """Return the attributes to set on `model` after a fit. None may have a gpuclust type."""
        names = get_public_attributes(vars(backend))
        return {name: getattr(backend, name) for name in names if name != "device_"}

    def build_lazy_attributes(self, model: Any, backend: Any) -> dict[str, Any]:
        """Return the values of `lazy_attributes`, by default those of `backend`."""
        return {name: getattr(backend, name) for name in self.lazy_attributes}

    def restore_backend(self, model: Any, backend: Any) -> None:
        """Rebuild the private state of `backend`, which has the unpickled model's public state."""

    def check_model(self, model: Any) -> None:
        """Raise an error for an invalid attribute that the original would use unchecked."""

    def check_backend(self, backend: Any) -> None:
        """Raise `RuntimeError` if `backend` refers to streamed input that has been modified."""
        for value in vars(backend).values():
            if hasattr(value, "verify_checksums"):
                value.verify_checksums()
