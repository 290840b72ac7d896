"""HotDeckImputer."""

from collections.abc import Collection
from typing import Any

import numpy as np

from gpuclust._arrays import Array, get_device, get_namespace
from gpuclust._base import draw_seed
from gpuclust._distances.prefilter.packed_database import group_by_label
from gpuclust.impute._base_imputer import _Imputer
from gpuclust.impute._encoding.encoded_table import EncodedTable
from gpuclust.impute._encoding.groups import count_groups, find_groups, fit_groups, get_key_columns
from gpuclust.impute._row_random import derive_keys, draw_uniform, hash_rows


def _draw_indices(low: Array, high: Array, keys: Array) -> Array:
    return low + (draw_uniform(keys) * (high - low)).astype(np.int64)


def _draw_values(column: Array, low: Array, high: Array, keys: Array) -> Array:
    """Draw an observed value from each range of `column`, or from all of it if a range has none."""
    xp = get_namespace(column)
    observed = xp.flatnonzero(column == column)
    if not len(observed):
        return xp.zeros(len(keys))
    low, high = xp.searchsorted(observed, low), xp.searchsorted(observed, high)
    low, high = xp.where(high > low, low, 0), xp.where(high > low, high, len(observed))
    return column[observed[_draw_indices(low, high, keys)]]


class HotDeckImputer(_Imputer):
    """Impute from a random donor row of the same group, so that every value is an observed one.

    One donor supplies all the values of a row that it can, which keeps them mutually consistent.
    For the nearest donor instead, use `KNNImputer(n_neighbors=1)`.

    Parameters
    ----------
    groups : column or list of columns, optional
        Names or indices of the columns in which a donor must match. Any row may be the donor if
        a group is unknown or has no observed value.
    missing_values : number, str, None or NA, default=np.nan
    add_indicator, keep_empty_features : bool, default=False
        As in `SimpleImputer`.
    random_state : int, RandomState or Generator, optional
    device : str, optional
        "auto", "cpu", "cuda" or "cuda:N".

    Attributes
    ----------
    indicator_ : MissingIndicator or None

    Examples
    --------
    >>> from gpuclust.impute import HotDeckImputer
    >>> HotDeckImputer(groups=0).fit_transform([[0, 5], [0, None], [1, 7]]).tolist()
    [[0.0, 5.0], [0.0, 5.0], [1.0, 7.0]]
    """

    def __init__(
        self,
        *,
        groups: Any = None,
        missing_values: Any = np.nan,
        add_indicator: bool = False,
        keep_empty_features: bool = False,
        random_state: Any = None,
        device: str | None = None,
    ) -> None:
        self.groups = groups
        self.missing_values = missing_values
        self.add_indicator = add_indicator
        self.keep_empty_features = keep_empty_features
        self.random_state = random_state
        self.device = device

    def _select_categorical(self, table: EncodedTable) -> Collection[int]:
        return range(table.shape[1])

    def _fit_model(self, table: EncodedTable, X: Any) -> None:
        self._seed = draw_seed(self.random_state)
        self._keys = fit_groups(table, get_key_columns(table, self.groups))
        groups, n_rows = find_groups(table, self._keys), count_groups(self._keys)
        order, self._group_offsets = group_by_label(get_namespace(groups), groups, n_rows + 1)
        self._donors = table.values[order]

    def _impute_values(self, table: EncodedTable, *, whole_sample: bool) -> Array:
        device, values = get_device(table.values), table.encode_values(self._categories)
        xp, donors, offsets = device.xp, device.put(self._donors), device.put(self._group_offsets)
        rows = xp.flatnonzero(table.missing.any(axis=1))
        groups = find_groups(table, self._keys)[rows]
        low = xp.where(groups < count_groups(self._keys), offsets[groups], 0)
        high = offsets[groups + 1]
        keys = hash_rows(values[rows], self._seed, distinguish_duplicates=whole_sample)
        donated = donors[_draw_indices(low, high, keys)]
        unfilled = table.missing[rows] & xp.isnan(donated)
        for column in xp.flatnonzero(unfilled.any(axis=0)).tolist():
            subset = xp.flatnonzero(unfilled[:, column])
            subkeys = derive_keys(keys[subset], column)
            drawn = _draw_values(donors[:, column], low[subset], high[subset], subkeys)
            donated[subset, column] = drawn
        imputed = xp.zeros(table.shape, donors.dtype)
        imputed[rows] = donated
        return self._decode_values(imputed)
