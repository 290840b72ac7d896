"""Validates fitted attributes, which users may edit, before they reach a kernel."""

from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np

from gpuclust._arrays import Array, is_on_gpu, to_host
from gpuclust._arrays.transfers import as_cupy

_FLOAT_DTYPES = np.dtype(np.float32), np.dtype(np.float64)


class ArraySpec(NamedTuple):
    """The layout of a fitted attribute. Dimensions with the same name have the same size.

    An attribute holds floats, unless `any_dtype` is set or it holds indices into the dimension
    `index_of`. A dimension named None has any size.
    """

    dimensions: tuple[str | None, ...]
    any_dtype: bool = False
    index_of: str | None = None


type StateSpecs = Mapping[str, ArraySpec]

FEATURE_VECTOR = ArraySpec(("n_features",))


def _as_array(value: Any, spec: ArraySpec, name: str) -> Any:
    if is_on_gpu(value):
        value = as_cupy(value)
    elif spec.any_dtype:
        return value if hasattr(value, "shape") else np.asarray(value)
    else:
        value = np.asarray(value)
    if spec.any_dtype or spec.index_of or value.dtype in _FLOAT_DTYPES:
        return value
    if value.dtype.kind not in "biuf":
        raise ValueError(f"{name} must hold real numbers; its dtype is {value.dtype}.")
    return value.astype(np.float64)


def check_indices(name: str, indices: Any, size: Any, minimum: int = 0) -> None:
    """Raise a `ValueError` unless `indices` are integers from `minimum` up to `size`, exclusive."""
    indices = np.asarray(to_host(indices))
    if indices.dtype.kind not in "iu" or ((indices < minimum) | (indices >= size)).any():
        raise ValueError(f"{name} must hold integers from {minimum} to {np.max(size) - 1}.")


def check_state(model: Any, specs: StateSpecs, sizes: dict[str, int]) -> None:
    """Validate a model's attributes against `specs` and known `sizes`, and convert array-likes.

    Attributes that are absent or None are skipped. A scalar is broadcast to all features.
    """
    state = vars(model)
    for name, spec in specs.items():
        if (value := state.get(name)) is None:
            continue
        if type(value) is not np.ndarray or value.dtype not in _FLOAT_DTYPES:
            value = state[name] = _as_array(value, spec, name)
        if not value.shape and spec == FEATURE_VECTOR and "n_features" in sizes:
            value = state[name] = np.full(sizes["n_features"], float(value))
        is_valid = len(value.shape) == len(spec.dimensions)
        for dimension, size in zip(spec.dimensions, value.shape, strict=True) if is_valid else ():
            is_valid &= dimension is None or sizes.setdefault(dimension, size) == size
        if not is_valid:
            expected = ", ".join(
                f"{key}={sizes[key]}" if key in sizes else key or "any" for key in spec.dimensions
            )
            first = next(iter(specs))
            context = "" if first == name or state.get(first) is None else f", to match {first}"
            raise ValueError(
                f"{name} has shape {tuple(value.shape)}; expected ({expected}){context}."
            )
        if spec.index_of in sizes:
            check_indices(name, value, sizes[spec.index_of])


def is_rounded_copy(public: Array, precise: Any) -> bool:
    """Return whether a public attribute still equals the float64 values that it was cast from."""
    public = np.asarray(to_host(public))
    with np.errstate(over="ignore"):
        expected = np.asarray(to_host(precise)).astype(np.result_type(public, np.float32))
    return public.shape == expected.shape and public.tobytes() == expected.tobytes()
