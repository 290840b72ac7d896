"""Imputer input, encoded on a device as floats with NaN and category codes."""

import dataclasses
import functools
import numbers
from collections.abc import Collection
from typing import Any, Self

import numpy as np

from gpuclust._arrays import Array, Csr, get_device, get_namespace, to_host
from gpuclust._arrays.sparse import filter_entries
from gpuclust._arrays.transfers import get_stored_values
from gpuclust._base.column_transformer import to_checked_floats
from gpuclust._base.columns import (
    Column,
    add_offset,
    may_be_rounded,
    sort_categories,
    to_exact_number,
    to_object_array,
)
from gpuclust._base.frames import ColumnNames, format_column, is_data_frame
from gpuclust.impute._encoding.statistics import count_true

#: The code of a category that `fit` did not see.
UNSEEN = -1


@dataclasses.dataclass
class EncodedTable:
    """`matrix` holds NaN for missing values, and for categories their indices in `categories`."""

    #: The original entries: numbers on the device, or a data frame or objects on the host.
    source: Any
    matrix: Array | Csr
    names: ColumnNames
    #: The categories of each categorical column, and which of those columns are ordinal.
    categories: dict[int, list[Any]] = dataclasses.field(default_factory=dict)
    ordered: list[int] = dataclasses.field(default_factory=list)
    #: The parsed columns, if `source` is not one numeric matrix.
    fields: list[Column] = dataclasses.field(default_factory=list)
    #: Those with dates or large integers, which `matrix` alone cannot restore.
    exact_columns: dict[int, Column] = dataclasses.field(default_factory=dict)

    @property
    def shape(self) -> tuple[int, ...]:
        return self.matrix.shape

    @property
    def values(self) -> Array:
        """The stored values: the dense matrix, or a sparse one's `data`."""
        return get_stored_values(self.matrix)

    @property
    def dtype(self) -> np.dtype[Any]:
        """The dtype of the original entries."""
        is_mixed = is_data_frame(self.source) or self.exact_columns
        return np.dtype(object if is_mixed else self.source.dtype)

    @functools.cached_property
    def missing(self) -> Array:
        """Whether each of `values` is missing."""
        return get_namespace(self.values).isnan(self.values)

    @functools.cached_property
    def mask(self) -> Array | Csr:
        """`missing` with the shape and sparsity of `matrix`."""
        if not isinstance(self.matrix, Csr):
            return self.missing
        return filter_entries(dataclasses.replace(self.matrix, data=self.missing), self.missing)

    @functools.cached_property
    def n_missing(self) -> np.ndarray:
        """The number of missing values in each column, on the host."""
        if not isinstance(self.matrix, Csr):
            return to_host(count_true(self.missing, 0))
        indices = get_namespace(self.values).flatnonzero(self.missing)
        return np.bincount(to_host(self.matrix.indices[indices]), minlength=self.shape[1])

    def to_objects(self) -> np.ndarray:
        """Return the original entries as an object array."""
        if hasattr(self.source, "iloc"):
            return self.source.to_numpy(object)
        if self.fields and getattr(self.source, "dtype", None) != np.dtype(object):
            return np.column_stack([to_object_array(field.to_list()) for field in self.fields])
        return to_host(self.source).astype(object, copy=False)

    def encode_exact_columns(self, categorical: Collection[int], origins: dict[int, Any]) -> Self:
        """Encode the exact columns that are `categorical`, and subtract `origins` from others."""
        if not (self.exact_columns or origins) or isinstance(self.matrix, Csr):
            return self
        device, by_column = get_device(self.values), dict(self.categories)
        values = self.values.astype(np.float64, order="C")
        for index, column in self.exact_columns.items():
            if index in origins:
                values[:, index] = device.put(column.to_floats(origins[index]))
            elif index in categorical and not column.missing_mask.all():
                codes, by_column[index] = encode_categories(column)
                values[:, index] = device.put(codes)
        for index in origins.keys() - self.exact_columns.keys() - by_column.keys():
            values[:, index] -= float(to_exact_number(origins[index]))
        return dataclasses.replace(self, matrix=values, categories=by_column)

    def encode_column(self, column: int, categories: list[Any] | None) -> Array:
        """Return a column encoded with another table's `categories`, which is None for numbers."""
        values, current = self.values[:, column], self.categories.get(column)
        if current == categories:
            return values
        if categories is None:
            name = format_column(self.names, column)
            raise ValueError(f"In fit, {name} held numbers; now it has {current}."[:200])
        xp, missing = get_namespace(values), self.missing[:, column]
        if current is None:
            distinct = xp.unique(values[~missing])
            current, values = to_host(distinct).tolist(), xp.searchsorted(distinct, values.copy())
        code_by_category = {category: code for code, category in enumerate(categories)}
        codes = xp.asarray(np.array([*(code_by_category.get(c, UNSEEN) for c in current), np.nan]))
        return codes[xp.where(missing, len(current), values).astype(np.int64)]

    def encode_values(self, categories: dict[int, list[Any]]) -> Array:
        """Return float64 values encoded with another table's `categories`. Do not modify them."""
        values = self.values.astype(np.float64, copy=categories != self.categories)
        for column in {*categories, *self.categories} if categories != self.categories else ():
            values[:, column] = self.encode_column(column, categories.get(column))
        return values

    def get_column_index(self, column: Any, parameter: str) -> int:
        """Return the index of a `column` that `parameter` specifies by name or by index."""
        if self.names is not None and column in self.names:
            return list(self.names).index(column)
        if isinstance(column, numbers.Integral) and column in range(-self.shape[1], self.shape[1]):
            return int(column) % self.shape[1]
        raise ValueError(f"{parameter!r} names {column!r}, which is not a column of X.")


def encode_categories(column: Column) -> tuple[np.ndarray, list[Any]]:
    """Return float codes with NaN for missing entries, and the ordered or sorted categories."""
    codes, distinct = column.factorized
    categories = column.get_ordered_categories() or sort_categories(distinct)
    code_by_category = {category: code for code, category in enumerate(categories)}
    return np.array([*map(code_by_category.get, distinct), np.nan], float)[codes], categories


def decode_values(codes: Array, categories: dict[int, list[Any]], origins: dict[int, Any]) -> Array:
    """Restore categories, dates and large integers, as a host object array if there are any."""
    if not (categories or origins):
        return codes
    codes = to_host(codes)
    result = codes.astype(object)
    for column, values_by_code in categories.items():
        indices = np.nan_to_num(codes[:, column], nan=UNSEEN).astype(np.intp)
        result[:, column] = to_object_array([*values_by_code, np.nan])[indices]
    for column, origin in origins.items():
        offsets, indices = np.unique(codes[:, column], return_inverse=True)
        values = [add_offset(origin, x) if x == x else np.nan for x in offsets.tolist()]
        result[:, column] = to_object_array(values)[indices]
    return result


def require_numeric(table: EncodedTable, columns: Collection[int], method: str, hint: str) -> None:
    """Raise a `ValueError` that names the first of the categorical `columns`, if any."""
    for column in columns:
        raise ValueError(
            f"Cannot use {method} with non-numeric data:\ncould not convert string to float: "
            f"{table.categories[column][0]!r} in {format_column(table.names, column)}. {hint}"
        )


def parse_numbers(table: EncodedTable, exclude: Collection[int] = ()) -> EncodedTable:
    """Convert columns whose categories all parse as floats to numbers, as scikit-learn does."""
    values, categories = table.values, dict(table.categories)
    for column in set(categories) - set(exclude):
        try:
            lookup = np.array([*map(float, categories[column]), np.nan])
        except (TypeError, ValueError):
            continue
        values = values.copy() if values is table.values else values
        indices = get_namespace(values).where(table.missing[:, column], -1, values[:, column])
        values[:, column] = get_device(values).put(lookup)[indices.astype(np.int64)]
        del categories[column]
    if values is table.values:
        return table
    matrix = to_checked_floats(values, table.names)
    return dataclasses.replace(table, matrix=matrix, categories=categories)


def raise_if_rounded(values: np.ndarray, context: str) -> None:
    """Raise a `ValueError` if `values` are identifiers that float64 may have rounded."""
    if may_be_rounded(values):
        raise ValueError(
            f"Numbers beyond 2**53 cannot be distinguished in {context}. Pass them as integers in "
            "a data frame or a dense host array."
        )
