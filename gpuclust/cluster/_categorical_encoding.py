"""Encodes categorical columns as the float32 codes that the distance tile compares."""

import dataclasses
from typing import Any

import numpy as np

from gpuclust._arrays import Array, Device, get_device, get_namespace, is_on_gpu, is_sparse, to_host
from gpuclust._base.columns import (
    check_shape,
    find_distinct,
    parse_columns,
    sort_categories,
    to_object_array,
)
from gpuclust._base.containers import check_unmasked
from gpuclust._base.frames import is_missing

# float32 represents every integer up to this exactly.
_MAX_CATEGORIES = 2**24
_UNSEEN = -1
INFINITIES = frozenset([np.inf, -np.inf])


@dataclasses.dataclass(frozen=True)
class CategoricalColumns:
    """One array per column, with its original dtype and device."""

    arrays: list[Array]
    #: For error messages: each column and the argument that it belongs to.
    descriptions: list[str]

    @property
    def shape(self) -> tuple[int, int]:
        return len(self.arrays[0]), len(self.arrays)


def read_categories(X: Any, name: str = "X") -> CategoricalColumns:
    """Split `X` into columns, in which every distinct value is a category."""
    if is_sparse(X := check_unmasked(X, name)):
        raise TypeError(f"Sparse data was passed for {name}, but dense data is required.")
    if is_on_gpu(X):
        check_shape(X.shape, name)
        descriptions = [f"column {index} of {name}" for index in range(X.shape[1])]
        return CategoricalColumns(list(get_device(X).put(X).T), descriptions)
    columns = parse_columns(X, name).fields
    arrays = [column.to_array() for column in columns]
    return CategoricalColumns(arrays, [column.description for column in columns])


def _find_unique_values(column: Array, description: str) -> np.ndarray:
    """Return a column's unique values on the host, sorted within each type."""
    if column.dtype.kind != "O":
        values: Any = to_host(get_namespace(column).unique(column))
    else:
        values = find_distinct(column.tolist(), description)
    has_missing = column.dtype.kind in "fMm" and not np.isfinite(values).all()
    if column.dtype.kind in "OT":
        has_missing = any(is_missing(v) or v in INFINITIES for v in values)
    if has_missing:
        raise ValueError(
            f"There is a missing value, NaN or infinity in {description}. Impute it, for example "
            "with gpuclust.impute.SimpleImputer(strategy='constant'), or use ROCK or "
            "KMedoids(metric='gower'), which accept missing values."
        )
    if isinstance(values, list):
        return to_object_array(sort_categories(values))
    return np.asarray(values)


def fit_categories(data: CategoricalColumns) -> list[np.ndarray]:
    """Return each column's categories."""
    categories = list(map(_find_unique_values, data.arrays, data.descriptions))
    if (size := max(map(len, categories))) > _MAX_CATEGORIES:
        raise ValueError(f"A column has {size:,} categories; the limit is {_MAX_CATEGORIES:,}.")
    return categories


def _encode_column(column: Array, categories: np.ndarray, description: str) -> Array:
    xp, present = get_namespace(column), _find_unique_values(column, description)
    code_of = {value: code for code, value in enumerate(as_keys(categories))}
    if column.dtype.kind == "O":
        return np.fromiter((code_of.get(value, _UNSEEN) for value in column), np.float32)
    codes = np.array([code_of.get(value, _UNSEEN) for value in as_keys(present)], np.float32)
    return xp.asarray(codes)[xp.searchsorted(xp.asarray(present), xp.ascontiguousarray(column))]


def as_keys(values: np.ndarray) -> list[Any]:
    """Return hashable values. `tolist` alone would turn fine-grained times into integers."""
    return list(values) if values.dtype.kind in "Mm" else values.tolist()


def encode_categories(
    data: CategoricalColumns, categories: list[np.ndarray], device: Device
) -> Array:
    """Return each value's index in its column's categories, or -1 for an unseen value."""
    columns = zip(data.arrays, categories, data.descriptions, strict=True)
    codes = [_encode_column(*column) for column in columns]
    return device.put(get_namespace(codes[0]).stack(codes, axis=1))


def decode_categories(codes: Array, categories: list[np.ndarray]) -> np.ndarray:
    """Return the categories of `codes` on the host, as objects if their dtypes differ."""
    indices = to_host(codes).astype(np.intp)
    is_uniform = len({values.dtype.kind for values in categories}) == 1
    data = np.empty(indices.shape, np.result_type(*categories) if is_uniform else object)
    for index, values in enumerate(categories):
        data[:, index] = np.fromiter(as_keys(values), object, len(values))[indices[:, index]]
    return data
