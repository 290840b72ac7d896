"""The estimator base class: device selection, input validation, output types and pickling."""

import contextlib
import functools
import inspect
import math
from collections.abc import Callable, Iterator
from typing import Any, ClassVar, Self

import numpy as np
from sklearn.base import BaseEstimator, ClassNamePrefixFeaturesOutMixin, TransformerMixin
from sklearn.utils.validation import check_is_fitted

from gpuclust._arrays import (
    Array,
    Cost,
    Csr,
    Device,
    get_device_name,
    get_gpu_error,
    is_on_gpu,
    resolve_device,
    to_csr_matrix,
    to_host,
    use_device,
)
from gpuclust._arrays.devices import should_use_gpu
from gpuclust._arrays.transfers import get_gpu
from gpuclust._base.blocks import Blocks
from gpuclust._base.features import read_with_features
from gpuclust._base.memory import Footprint
from gpuclust._base.migration import PICKLE_FORMAT, migrate_state
from gpuclust._base.row_wise import ROW_WISE_METHODS, make_blockwise
from gpuclust._base.state import StateSpecs, check_state
from gpuclust._base.streaming import check_points_or_stream
from gpuclust._base.validation import check_points
from gpuclust._public_module import reduce_by_public_name

#: Their product is the number of centers that an iterative fit compares each row with.
_CENTER_COUNT_PARAMETERS = ("n_clusters", "n_components", "n_rows", "n_columns")
#: The methods of a fitted model whose first argument is new rows.
_QUERY_METHODS = (
    *ROW_WISE_METHODS,
    *("aic", "bic", "score", "partial_fit", "imputations"),
    *("kneighbors_graph", "radius_neighbors", "radius_neighbors_graph"),
    *("approximate_predict", "membership_vector", "quantization_error", "topographic_error"),
)


def to_output_array(result: Array | Csr, like: object) -> Array:
    """Return `result` as a CuPy array or sparse matrix if `like` is on a GPU, else on the host."""
    gpu_index = get_gpu(like)
    if gpu_index is None:
        result = to_host(result)
    elif get_gpu(result) != gpu_index:
        device = Device(gpu_index)
        with device.xp.cuda.Device(gpu_index):
            result = device.put(result)
    return to_csr_matrix(result)  # type: ignore[no-any-return]


def _to_picklable(value: Any) -> Any:
    if isinstance(value, Blocks):
        value.verify_checksums()
        return value.gather_all()
    if type(value) in (list, tuple):
        return type(value)(map(_to_picklable, value))
    return to_csr_matrix(to_host(value))


@contextlib.contextmanager
def _restore_on_error(model: "Estimator") -> Iterator[None]:
    """Undo assignments to the attributes of `model` if the context fails or is interrupted."""
    previous_state = dict(vars(model))
    try:
        yield
    except BaseException:
        model.__dict__ = previous_state
        raise


def _make_atomic(method: Callable[..., Any]) -> Callable[..., Any]:
    @functools.wraps(method)
    def wrapper(self: Estimator, *arguments: Any, **options: Any) -> Any:
        with _restore_on_error(self):
            return method(self, *arguments, **options)

    return wrapper


def _follow_device_input(method: Callable[..., Any]) -> Callable[..., Any]:
    """Run a method on the GPU that holds its input, if "auto" fitted the model on the CPU."""
    input_name = list(inspect.signature(method).parameters)[1]

    @functools.wraps(method)
    def wrapper(self: Estimator, *arguments: Any, **options: Any) -> Any:
        X = arguments[0] if arguments else options.get(input_name)
        if not (is_on_gpu(X) and self._is_auto_cpu_fit):
            return method(self, *arguments, **options)
        replica = self._replicate_on(resolve_device("auto", X))
        result = method(replica, *arguments, **options)
        if result is not replica:
            return result
        # `partial_fit` has updated the replica, so the model moves to the GPU.
        self.__dict__ = vars(replica)
        return self

    return wrapper


class Estimator(BaseEstimator):  # type: ignore[misc]
    """The base class of all estimators.

    Fitted state consists of plain values, arrays and `Csr` matrices. Other objects, such as search
    indexes, belong in `_derived`, which is not pickled and is rebuilt on demand. Users may edit
    public attributes, so methods read those, list them in `_state_specs`, and cache what they
    derive from them only through `_get_derived`. Stored rows go through `take_ownership`.
    """

    device: str | None
    device_: str
    _derived: dict[str, Any]
    #: For estimators that take a metric: its name, its fitted parameters and the input's type.
    _metric_state: tuple[Any, dict[str, Any], str | None]
    #: The fitted arrays that methods read. See `_check_state`.
    _state_specs: ClassVar[StateSpecs] = {}
    _fit_calls_blas = True
    #: Together with the input's size, selects the device for host input under "auto".
    _cost = Cost.LINEAR
    #: True if "auto" fitted the model on the CPU. See `_follow_device_input`.
    _is_auto_cpu_fit = False

    __reduce_ex__ = reduce_by_public_name

    def __init_subclass__(cls, **options: Any) -> None:
        super().__init_subclass__(**options)
        decorators = [(_make_atomic, ["partial_fit"])]
        if cls.__module__.startswith("gpuclust."):
            decorators += [
                (make_blockwise, [*ROW_WISE_METHODS]),
                (_follow_device_input, [*_QUERY_METHODS]),
            ]
        for decorate, names in decorators:
            for name in names:
                if inspect.isfunction(method := vars(cls).get(name)):
                    setattr(cls, name, decorate(method))

    def _select_device_name(self, X: object, device: str | None = None) -> str:
        """Return `device`, by default the model's, with "cpu" for "auto" if `X` is too small."""
        name = get_device_name(self.device if device is None else device)
        if name != "auto":
            return name
        parameters = vars(self)
        counts = (parameters.get(key) for key in _CENTER_COUNT_PARAMETERS)
        # Parameters may not have been validated yet.
        center_count = math.prod(int(n) for n in counts if isinstance(n, int | np.integer))
        metric = parameters.get("metric")
        is_for_gpu = should_use_gpu(X, self._cost, center_count=center_count, metric=metric)
        return "auto" if is_for_gpu else "cpu"

    def _replicate_on(self, device: Device) -> Self:
        """Return a model that shares this one's host state and computes on `device`."""
        replica = object.__new__(type(self))
        replica.__setstate__(
            self.__getstate__() | {"device_": device.name, "_is_auto_cpu_fit": False}
        )
        replica._derived = self._derived.setdefault(f"replica on {device.name}", {})
        return replica

    def _get_query_footprint(self) -> Footprint:
        """Estimate the memory that the `ROW_WISE_METHODS` need for new rows."""
        return Footprint(6, 256 + 24 * getattr(self, "_n_features_out", 0))

    @contextlib.contextmanager
    def _enter_fit(self, X: object) -> Iterator[Device]:
        """Select and activate the device for a fit. A failed fit leaves the model unchanged."""
        with _restore_on_error(self):
            if isinstance(X, Blocks):
                device = X.device
            else:
                device = resolve_device(self._select_device_name(X), X)
            for name in [name for name in vars(self) if name[-1] == "_"]:
                delattr(self, name)
            self.device_, self._derived = device.name, {}
            self.__dict__.pop("_is_auto_cpu_fit", None)
            if device.gpu is None and get_device_name(self.device) == "auto":
                self._is_auto_cpu_fit = True
            n_jobs = getattr(self, "n_jobs", None)
            with use_device(device, n_jobs, blas=self._fit_calls_blas, data=X):
                yield device

    def _enter_inference(self, *, blas: bool = True) -> contextlib.AbstractContextManager[Device]:
        """Validate the fitted state, and return a context that activates `device_`."""
        self._check_state()
        return use_device(resolve_device(self.device_), getattr(self, "n_jobs", None), blas=blas)

    def _check_state(self) -> None:
        """Raise an error unless the model is fitted and its attributes are consistent."""
        state = vars(self)
        if "device_" not in state:
            check_is_fitted(self)
        sizes = {"n_features": state["n_features_in_"]} if "n_features_in_" in state else {}
        check_state(self, self._state_specs, sizes)

    def _get_derived[ValueT](self, key: str, source: Array, build: Callable[[], ValueT]) -> ValueT:
        """Return `build()`, cached for as long as the C-contiguous `source` keeps its values."""
        content = source.reshape(-1).view(np.int32)
        layout, snapshot, value = self._derived.get(key, (None, None, None))
        if layout != (source.shape, source.dtype) or (snapshot != content).any():
            value = build()
            self._derived[key] = (source.shape, source.dtype), content.copy(), value
        return value  # type: ignore[no-any-return]

    def _validate_points(
        self, X: Any, device: Device, *, reset: bool, stream: Footprint | None = None, **rules: Any
    ) -> Array:
        """Validate `X` (see `check_points`), and record or check its features.

        A caller that supports `Blocks` passes its footprint as `stream`, and may then get blocks.
        """
        if isinstance(X, Blocks) and stream is None:
            raise NotImplementedError(f"{self!r} needs all rows at once with these parameters.")
        read: Any = check_points
        if stream is not None:
            read = functools.partial(check_points_or_stream, footprint=stream)
        read = functools.partial(read, device=device, estimator=self, **rules)
        return read_with_features(self, X, read, reset=reset)

    def __getstate__(self) -> dict[str, Any]:
        state = {
            name: _to_picklable(value) for name, value in vars(self).items() if name != "_derived"
        }
        return state | {"_pickle_format": PICKLE_FORMAT}

    def __setstate__(self, state: dict[str, Any]) -> None:
        state = migrate_state(type(self), state)
        if "device_" in state:
            _, _, gpu_index = state["device_"].partition(":")
            if gpu_index and get_gpu_error(int(gpu_index)):
                state["device_"] = "cpu"
            state["_derived"] = {}
        self.__dict__.update(state)


class ProjectionMixin(ClassNamePrefixFeaturesOutMixin, TransformerMixin):  # type: ignore[misc]
    """A transformer of dense or sparse rows into `_n_features_out` features of the same dtype."""

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = True
        tags.transformer_tags.preserves_dtype = ["float64", "float32"]
        return tags
