"""SimpleImputer."""

import numbers
from collections.abc import Collection
from typing import Any, ClassVar

import numpy as np

from gpuclust._arrays import Array, Csr, Device, get_device, to_host
from gpuclust._base import check_choice, check_flag, to_output_array
from gpuclust._base.column_transformer import raise_if_invalid
from gpuclust._base.frames import is_missing
from gpuclust._base.state import ArraySpec, StateSpecs
from gpuclust.impute._base_imputer import _Imputer
from gpuclust.impute._encoding.encoded_table import (
    EncodedTable,
    parse_numbers,
    raise_if_rounded,
    require_numeric,
)
from gpuclust.impute._encoding.groups import (
    count_groups,
    describe_groups,
    find_groups,
    fit_groups,
    get_key_columns,
)
from gpuclust.impute._encoding.output import take_columns
from gpuclust.impute._encoding.statistics import Strategy, reduce_columns, reduce_groups

_LABEL_STRATEGIES = ("most_frequent", "constant")


class SimpleImputer(_Imputer):
    """Impute each column with one value, or with one value per group of rows.

    Parameters
    ----------
    missing_values : number, str, None or NA, default=np.nan
        The missing-value marker. NaN, None and NA each match all three.
    strategy : {"mean", "median", "most_frequent", "constant"} or callable, default="mean"
        Ties in frequency go to the smallest value. A callable gets a column's observed values on
        the host, with dates and integers beyond 2**53 as offsets from the column's median.
    fill_value : str or number, optional
        The constant. By default 0, or "missing_value" in a column of text.
    copy : bool, default=True
        Ignored: input is never modified.
    add_indicator : bool, default=False
        Whether to append a mask of the columns that had missing values in `fit`.
    keep_empty_features : bool, default=False
        Whether columns with no observed value in `fit` are kept, filled with 0 or the constant.
    groups : column or list of columns, optional
        Names or indices of key columns. Rows with equal keys get their group's statistic, or the
        whole column's if the group is unknown or has no observed value.
    categorical_strategy : {"most_frequent", "constant"}, optional
        The strategy for text and categorical columns, if it differs from `strategy`.
    device : str, optional
        "auto", "cpu", "cuda" or "cuda:N".

    Attributes
    ----------
    statistics_ : array of shape (n_features,)
        Each column's value; NaN for a column that is dropped.
    groups_ : list of tuple
        With `groups`, each group's values in those columns.
    group_statistics_ : array of shape (n_groups, n_features)
        With `groups`, the values for each group.
    indicator_ : MissingIndicator or None

    Examples
    --------
    >>> from gpuclust.impute import SimpleImputer
    >>> rows = [["a", 1], ["a", None], ["b", 9], ["b", None]]
    >>> SimpleImputer(groups=0).fit_transform(rows).tolist()
    [['a', 1], ['a', 1.0], ['b', 9], ['b', 9.0]]
    """

    _takes_sparse = True

    _state_specs: ClassVar[StateSpecs] = {
        "statistics_": ArraySpec(("n_features",), any_dtype=True),
        "group_statistics_": ArraySpec((None, "n_features"), any_dtype=True),
    }

    def __init__(
        self,
        *,
        missing_values: Any = np.nan,
        strategy: Strategy = "mean",
        fill_value: Any = None,
        copy: bool = True,
        add_indicator: bool = False,
        keep_empty_features: bool = False,
        groups: Any = None,
        categorical_strategy: str | None = None,
        device: str | None = None,
    ) -> None:
        self.missing_values = missing_values
        self.strategy = strategy
        self.fill_value = fill_value
        self.copy = copy
        self.add_indicator = add_indicator
        self.keep_empty_features = keep_empty_features
        self.groups = groups
        self.categorical_strategy = categorical_strategy
        self.device = device

    def _read_input(self, X: Any, device: Device, *, reset: bool) -> EncodedTable:
        check_flag("copy", self.copy)
        if not callable(self.strategy):
            check_choice("strategy", self.strategy, ("mean", "median", *_LABEL_STRATEGIES))
        if self.categorical_strategy is not None:
            check_choice("categorical_strategy", self.categorical_strategy, _LABEL_STRATEGIES)
        table = super()._read_input(X, device, reset=reset)
        if self.categorical_strategy is None and self.strategy not in _LABEL_STRATEGIES:
            keys = get_key_columns(table, self.groups) if reset else [key[0] for key in self._keys]
            table = parse_numbers(table, exclude=keys)
            others = [column for column in table.categories if column not in keys]
            hint = "Set categorical_strategy to fill such columns too."
            require_numeric(table, others, f"{self.strategy} strategy", hint)
        return table

    def _select_categorical(self, table: EncodedTable) -> Collection[int]:
        if self.strategy in _LABEL_STRATEGIES:
            return range(table.shape[1])
        return get_key_columns(table, self.groups)

    def _needs_codes(self) -> bool:
        needs_modes = self.categorical_strategy == "most_frequent"
        return self.groups is not None or self.strategy != "constant" or needs_modes

    def _assign_strategies(
        self, table: EncodedTable, keys: list[int]
    ) -> list[tuple[Strategy, np.ndarray]]:
        """Pair each strategy with its columns."""
        is_label = np.zeros(table.shape[1], bool)
        is_label[[*table.categories.keys() - table.exact_columns.keys(), *keys]] = True
        implied = "constant" if self.strategy == "constant" else "most_frequent"
        pairs = ((self.strategy, ~is_label), (self.categorical_strategy or implied, is_label))
        return [(strategy, np.flatnonzero(mask)) for strategy, mask in pairs if mask.any()]

    def _fit_model(self, table: EncodedTable, X: Any) -> None:
        keys = get_key_columns(table, self.groups)
        self._keys, strategies = fit_groups(table, keys), self._assign_strategies(table, keys)
        keeps_type = self.strategy in _LABEL_STRATEGIES or table.categories or table.exact_columns
        self._fit_dtype = table.dtype if keeps_type else table.values.dtype
        # One row per group, then one for all rows.
        stats = np.zeros((count_groups(self._keys) + 1, table.shape[1]))
        groups = find_groups(table, self._keys) if keys else None
        for strategy, columns in strategies:
            if strategy == "constant":
                continue
            values = take_columns(table.matrix, columns)
            stats[-1, columns] = to_host(reduce_columns(values, strategy))
            if groups is not None and len(stats) > 1:
                for column in columns:
                    values = table.values[:, column]
                    by_group = reduce_groups(values, groups, len(stats) - 1, strategy)
                    stats[:-1, column] = to_host(by_group)
        if self.keep_empty_features:
            stats[-1, np.isnan(stats[-1])] = 0
        else:
            stats[:, table.n_missing == table.shape[0]] = np.nan
        self._retained_columns = np.flatnonzero(~np.isnan(stats[-1]))
        if self.strategy == "mean":
            raise_if_invalid(stats, np.isinf(stats), table.names, "A sum overflows; rescale X")
        if self.strategy == "most_frequent" and table.dtype.kind != "f":
            raise_if_rounded(stats, "strategy='most_frequent'")
        stats = self._decode_values(np.where(np.isnan(stats), stats[-1], stats))
        stats = stats.astype(object if self._fit_dtype == np.dtype(object) else np.float64)
        for strategy, columns in strategies:
            if strategy == "constant":
                retained = np.intersect1d(columns, self._retained_columns)
                stats = self._insert_constants(stats, table, retained)
        self._returns_objects |= isinstance(self.fill_value, str)
        if stats.dtype != object:
            stats = to_output_array(stats, X)
        self.statistics_ = stats[-1]
        if keys:
            self.groups_, self.group_statistics_ = describe_groups(self._keys), stats[:-1]

    def _insert_constants(
        self, stats: np.ndarray, table: EncodedTable, columns: np.ndarray
    ) -> np.ndarray:
        value = self.fill_value
        if value is not None and stats.dtype != object:
            is_number = isinstance(value, numbers.Real | np.bool_)
            if not (is_number and np.can_cast(type(value), self._fit_dtype, "same_kind")):
                raise ValueError(
                    f"fill_value={value!r} (of type {type(value)!r}) cannot be cast to the input "
                    f"data that is {self._fit_dtype!r}."
                )
        if value is not None:
            stats[:, columns] = value
        elif stats.dtype == object:
            # An empty column has no type of its own: it counts as text if all other columns are.
            is_empty = table.n_missing == table.shape[0]
            text = {i for i, c in table.categories.items() if not isinstance(c[0], numbers.Real)}
            all_text = len(text) + is_empty.sum() == table.shape[1]
            for column in columns:
                stats[:, column] = "missing_value" if all_text or column in text else 0
        if value is not None and is_missing(value) and not self.keep_empty_features:
            self._retained_columns = np.setdiff1d(self._retained_columns, columns)
        return stats

    def _check_state(self) -> None:
        super()._check_state()
        statistics = to_host(self.statistics_)
        if statistics.dtype == object:
            is_empty = np.fromiter(map(is_missing, statistics), bool)
        else:
            is_empty = statistics != statistics
        retained = np.flatnonzero(~is_empty | self.keep_empty_features)
        if retained.tobytes() != self._retained_columns.tobytes():
            self._retained_columns = retained
        if self._keys and len(self.group_statistics_) != (n_groups := count_groups(self._keys)):
            raise ValueError(f"group_statistics_ must have {n_groups} rows, one for each group.")

    def _get_observed(self, table: EncodedTable) -> Array:
        is_integer = table.dtype.kind in "iu" and self._fit_dtype.kind in "iu"
        if is_integer and np.can_cast(self._fit_dtype, table.dtype):
            return get_device(table.values).put(table.source)
        return table.values

    def _impute_values(self, table: EncodedTable, *, whole_sample: bool) -> Array:
        stats = to_host(self.statistics_)[None]
        if self._keys:
            stats = np.vstack([to_host(self.group_statistics_), stats])
        if isinstance(table.matrix, Csr) or not (stats.dtype == object or table.categories):
            is_integer = self._fit_dtype.kind in "iu"
            numbers = np.nan_to_num(stats.astype(np.float64)) if is_integer else stats
            dtype = self._fit_dtype if self._fit_dtype.kind == "f" else np.float64
            stats = get_device(table.values).put(numbers.astype(dtype))
        else:
            stats = stats.astype(object)
        if not self._keys:
            return stats[0]
        return stats[get_device(stats).put(find_groups(table, self._keys))]
