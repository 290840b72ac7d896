"""Groups of rows with equal values in the key columns."""

from typing import Any

import numpy as np

from gpuclust._arrays import Array, Csr, get_device, get_namespace, to_host
from gpuclust._base.frames import format_column
from gpuclust.impute._encoding.encoded_table import EncodedTable, raise_if_rounded

#: Per key column: its index, categories or None, distinct values, and the combinations so far.
Keys = list[tuple[int, list[Any] | None, np.ndarray, np.ndarray]]


def get_key_columns(table: EncodedTable, groups: Any) -> list[int]:
    """Return the indices of the columns that a `groups` parameter names."""
    if groups is None:
        return []
    if isinstance(table.matrix, Csr):
        raise TypeError("Sparse data was passed for X, but 'groups' requires dense data.")
    named = [groups] if np.ndim(groups) == 0 else list(groups)
    columns = [table.get_column_index(column, "groups") for column in named]
    if len(set(columns)) < len(columns):
        raise ValueError("'groups' repeats a column. It names columns of X, not each row's group.")
    return columns


def _find_indices(distinct: Array, values: Array) -> Array:
    """Return the index of each of `values` in the sorted array `distinct`, or -1."""
    xp = get_namespace(values)
    if not len(distinct):
        return xp.full(len(values), -1, np.int64)
    indices = xp.minimum(xp.searchsorted(distinct, xp.ascontiguousarray(values)), len(distinct) - 1)
    return xp.where(distinct[indices] == values, indices, -1)


def _combine_keys(groups: Array, distinct: Array, values: Array) -> Array:
    indices = _find_indices(distinct, values)
    is_unknown = (groups < 0) | (indices < 0)
    return get_namespace(values).where(is_unknown, -1, groups * len(distinct) + indices)


def fit_groups(table: EncodedTable, columns: list[int]) -> Keys:
    """Return the combinations of values that occur in `columns`."""
    xp, keys = get_namespace(table.values), []
    groups = xp.zeros(table.shape[0], np.int64)
    for column in columns:
        values = table.values[:, column]
        distinct = xp.unique(values[~table.missing[:, column]])
        combined = _combine_keys(groups, distinct, values)
        combos = xp.unique(combined[combined >= 0])
        groups = _find_indices(combos, combined)
        keys.append((column, table.categories.get(column), to_host(distinct), to_host(combos)))
        raise_if_rounded(keys[-1][2], format_column(table.names, column))
    return keys


def count_groups(keys: Keys) -> int:
    """Return the number of groups."""
    return len(keys[-1][3]) if keys else 0


def find_groups(table: EncodedTable, keys: Keys) -> Array:
    """Return each row's group index, or the group count for a missing or unseen key value."""
    device = get_device(table.values)
    groups = device.xp.zeros(table.shape[0], np.int64)
    for column, categories, distinct, combos in keys:
        values = table.encode_column(column, categories).astype(distinct.dtype)
        groups = _combine_keys(groups, device.put(distinct), values)
        groups = _find_indices(device.put(combos), groups)
    return device.xp.where(groups < 0, count_groups(keys), groups)


def describe_groups(keys: Keys) -> list[tuple[Any, ...]]:
    """Return each group's values in the key columns."""
    groups: list[tuple[Any, ...]] = [()]
    for _, categories, distinct, combos in keys:
        values = [v if categories is None else categories[int(v)] for v in distinct.tolist()]
        groups = [(*groups[i // len(values)], values[i % len(values)]) for i in combos.tolist()]
    return groups
