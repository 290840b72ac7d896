"""Fits many variants of an estimator to data that stays on its device."""

import contextlib
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np
from sklearn.base import clone
from sklearn.pipeline import Pipeline
from sklearn.utils import _safe_indexing, get_tags

from gpuclust._arrays import (
    Array,
    Cost,
    Device,
    get_device,
    get_device_name,
    is_on_gpu,
    is_sparse,
    resolve_device,
    to_csr_matrix,
    to_host,
    use_device,
)
from gpuclust._arrays.sparse import take_rows
from gpuclust._base import Estimator, check_points, to_output_array
from gpuclust._base.containers import unwrap_array
from gpuclust._base.validation import as_csr
from gpuclust._config import config_context


def _get_steps(estimator: Any) -> list[Any]:
    if isinstance(estimator, Pipeline):
        steps = (step for _, step in estimator.steps if step not in (None, "passthrough"))
        return [inner for step in steps for inner in _get_steps(step)]
    return [estimator]


def _is_native(estimator: Any) -> bool:
    return all(isinstance(step, Estimator) for step in _get_steps(estimator))


def _find_parameters(estimator: Any, name: str) -> dict[str, Any]:
    """Return the parameters with this name, including those of nested estimators."""
    parameters = estimator.get_params().items()
    return {key: value for key, value in parameters if key.rpartition("__")[2] == name}


def check_estimator(name: str, estimator: Any, *methods: str) -> str:
    """Return the first of `methods` that an estimator has."""
    if hasattr(estimator, "get_params") and not isinstance(estimator, type):
        for method in methods:
            if hasattr(estimator, method):
                return method
    raise TypeError(f"{name} must be an estimator with {' or '.join(methods)}; got {estimator!r}.")


def has_random_state(estimator: Any) -> bool:
    """Tell whether an estimator or a nested one has a `random_state` parameter."""
    return bool(_find_parameters(estimator, "random_state"))


def clone_with_seed(estimator: Any, seed: int, *, replace: bool = False) -> Any:
    """Return a clone with `random_state=seed` where it is None, or everywhere if `replace`."""
    seeds = _find_parameters(estimator, "random_state").items()
    return clone(estimator).set_params(
        **{key: seed for key, value in seeds if replace or value is None}
    )


def format_setting(setting: Mapping[str, Any]) -> str:
    """Format parameters as keyword arguments, without pipeline step prefixes."""
    return ", ".join(
        f"{key.rpartition('__')[2]}={format(value, 'g') if isinstance(value, float) else value}"
        for key, value in setting.items()
    )


@contextlib.contextmanager
def use_estimator_device(
    estimator: Any, X: Any, device: str | None, n_jobs: int | None
) -> Iterator[Device]:
    """Select a device, by default the estimator's, and make it the default of every fit."""
    if device is None and _is_native(estimator):
        device = next(filter(None, _find_parameters(estimator, "device").values()), None)
    if models := [step for step in _get_steps(estimator) if isinstance(step, Estimator)]:
        # Under "auto", a pipeline uses the GPU if any of its steps would.
        names = {model._select_device_name(X, get_device_name(device)) for model in models}
        target = resolve_device(next(iter(names - {"cpu"}), "cpu"), X)
    else:
        target = resolve_device(device, X, Cost.PAIRWISE)
    with config_context(device=target.name, n_jobs=n_jobs), use_device(target):
        yield target


def _is_plain_numbers(X: Any, estimators: Sequence[Any]) -> bool:
    """Tell whether the estimators would treat `np.asarray(X)` exactly as they treat `X`."""
    if hasattr(X, "columns"):
        for estimator in estimators:
            if isinstance(estimator, Pipeline) or getattr(estimator, "metric", None) == "gower":
                return False
    elif isinstance(X, list | tuple) and len(set(map(np.shape, X))) > 1:
        return False
    return not np.ma.is_masked(X) and np.asarray(X).dtype.kind in "biuf"


class ResidentData:
    """The input on the device where the estimators use it, transferred at most once."""

    def __init__(self, X: Any, estimators: Sequence[Any], device: Device) -> None:
        target = device if any(map(_is_native, estimators)) else Device()
        X = unwrap_array(X, "X")
        if is_sparse(X):
            X = check_points(X, target)
            X = to_output_array(X, X)
        elif is_on_gpu(X):
            X = target.put(X)
        elif target.gpu is not None and _is_plain_numbers(X, estimators):
            values = np.asarray(X)
            X = target.put(values.astype(values.dtype.newbyteorder("="), copy=False))
        self.X = X
        shape = X.shape if hasattr(X, "shape") else (len(X),)
        if not shape:
            raise ValueError(f"Expected a 2D array for X; got {X!r}.")
        self.n_samples: int = shape[0]

    def take(self, rows: np.ndarray, estimator: Any) -> Any:
        """Return the selected rows, and the same columns if the estimator is pairwise."""
        is_pairwise = get_tags(estimator).input_tags.pairwise
        if is_pairwise and is_sparse(self.X):
            return to_host(self.X)[rows][:, rows]
        if not is_on_gpu(self.X):
            part = _safe_indexing(self.X, rows)
            return _safe_indexing(np.asarray(part), rows, axis=1) if is_pairwise else part
        indices = get_device(self.X).put(rows)
        if is_sparse(self.X):
            return to_csr_matrix(take_rows(as_csr(self.X), indices))
        return self.X[indices[:, None], indices] if is_pairwise else self.X[indices]


def compute_fit_result(estimator: Any, X: Any, method: str = "fit_predict") -> Array:
    """Return labels or an embedding. Estimators of other libraries get host input."""
    result = getattr(estimator, method)(X if _is_native(estimator) else to_host(X))
    if is_sparse(result):
        raise TypeError(f"{estimator!r} returns a sparse matrix; expected labels or an embedding.")
    return result if is_on_gpu(result) else np.asarray(result)
