"""The imputers' base class: empty columns, indicators, and writing the imputed values."""

import dataclasses
import warnings
from collections.abc import Collection
from typing import Any

import numpy as np

from gpuclust._arrays import (
    Array,
    Csr,
    Device,
    get_device,
    get_namespace,
    is_on_gpu,
    is_sparse,
    to_host,
)
from gpuclust._arrays.sparse import to_dense
from gpuclust._base import check_flag, to_output_array
from gpuclust._base.column_transformer import get_output_dtype, read_numeric_input
from gpuclust._base.frames import is_missing
from gpuclust.impute._base_transformer import _MissingValueTransformer
from gpuclust.impute._encoding.encoded_table import EncodedTable, decode_values
from gpuclust.impute._encoding.output import concatenate_columns, take_columns
from gpuclust.impute._indicator import MissingIndicator


def _restore_dtype(objects: np.ndarray, source: Any) -> np.ndarray:
    """Cast objects to the dtype of an array of integers or dates, if that changes no value."""
    if not (isinstance(source, np.ndarray) and source.dtype.kind in "iuMm"):
        return objects
    try:
        cast = objects.astype(source.dtype)
    except (TypeError, ValueError, OverflowError):
        return objects
    return cast if source.dtype.kind in "Mm" or (cast == objects).all() else objects


class _Imputer(_MissingValueTransformer):
    """Subclasses implement `_fit_model` and `_impute_values`."""

    add_indicator: bool
    keep_empty_features: bool
    _warns_of_empty_columns = True
    #: Columns of dates or large integers are imputed as offsets from these per-column origins.
    #: `fit` sets it only if there are such columns.
    _origins: dict[int, Any] = {}  # noqa: RUF012

    @property
    def _has_exact_columns(self) -> bool:
        return "_origins" in vars(self)

    def _needs_codes(self) -> bool:
        return True

    def _select_categorical(self, table: EncodedTable) -> Collection[int]:
        """Return the columns whose values are only compared and copied, never averaged."""
        return ()

    def _read_input(self, X: Any, device: Device, *, reset: bool) -> EncodedTable:
        table = super()._read_input(X, device, reset=reset)
        if not reset:
            return table.encode_exact_columns(self._categories, self._origins)
        self.__dict__.pop("_origins", None)
        if not table.exact_columns:
            return table
        categorical, self._origins = self._select_categorical(table), {}
        for index, column in table.exact_columns.items():
            if index not in categorical and (median := column.get_quantiles(0.5)):
                self._origins[index] = median[0] if column.is_temporal else int(median[0])
        return table.encode_exact_columns(categorical, self._origins)

    def _fit_model(self, table: EncodedTable, X: Any) -> None:
        """Validate the parameters, and fit."""
        raise NotImplementedError

    def _impute_values(self, table: EncodedTable, *, whole_sample: bool) -> Array:
        """Return the imputed values, as a matrix or one row to broadcast: floats or host objects.

        If `whole_sample` is true, duplicate rows must get independent random draws.
        """
        raise NotImplementedError

    def _decode_values(self, codes: Array) -> Array:
        return decode_values(codes, self._categories, self._origins)

    def _fit(self, X: Any, table: EncodedTable) -> None:
        keep_all = check_flag("keep_empty_features", self.keep_empty_features)
        self._retained_columns = np.flatnonzero((table.n_missing < table.shape[0]) | keep_all)
        self._categories = table.categories
        self._returns_objects = bool(table.categories or table.exact_columns)
        self._fit_model(table, X)
        self.indicator_ = None
        if check_flag("add_indicator", self.add_indicator):
            self.indicator_ = self._create_indicator()
            self.indicator_._fit(X, table)

    def _create_indicator(self) -> MissingIndicator:
        indicator = MissingIndicator(
            missing_values=self.missing_values, error_on_new=False, device=self.device
        )
        indicator.device_, indicator.n_features_in_ = self.device_, self.n_features_in_
        return indicator

    def _transform(self, X: Any, table: EncodedTable, *, whole_sample: bool) -> Any:
        imputed = self._impute_values(table, whole_sample=whole_sample)
        return self._to_output(self._build_result(table, imputed), X, self._retained_columns)

    def _check_state(self) -> None:
        super()._check_state()
        if self.indicator_ is not None:
            self.indicator_._check_state()

    def _get_observed(self, table: EncodedTable) -> Array:
        """Return the observed entries of a numeric result."""
        return table.values

    def _build_result(self, table: EncodedTable, imputed: Array) -> Array | Csr:
        result: Array | Csr
        xp = get_namespace(table.values)
        if isinstance(stored := table.matrix, Csr):
            values = imputed.astype(stored.dtype)[stored.indices]
            data = xp.where(table.missing, values, stored.data)
            result = dataclasses.replace(stored, data=data)
        elif imputed.dtype == object or table.exact_columns:
            objects = np.where(to_host(table.missing), to_host(imputed), table.to_objects())
            result = _restore_dtype(objects, table.source)
        else:
            observed = self._get_observed(table)
            result = xp.where(table.missing, imputed.astype(observed.dtype, copy=False), observed)
        if len(self._retained_columns) < table.shape[1] and self._warns_of_empty_columns:
            empty = np.setdiff1d(np.arange(table.shape[1]), self._retained_columns)
            warnings.warn(
                "Skipping features without any observed values: "
                f"{empty if self._column_names is None else np.take(self._column_names, empty)}. "
                "Set keep_empty_features=True to keep them.",
                stacklevel=5,
            )
        result = take_columns(result, self._retained_columns)
        if self.indicator_ is None:
            return result
        return concatenate_columns(result, self.indicator_._compute_mask(table))

    def inverse_transform(self, X: Any) -> Any:
        """Restore the missing values in columns that had any in `fit`. Requires `add_indicator`."""
        with self._enter_inference() as device:
            if self.indicator_ is None:
                raise ValueError(
                    "'inverse_transform' works only with 'add_indicator=True'. "
                    f"Got 'add_indicator={self.add_indicator}' instead."
                )
            columns, marker = self.indicator_.features_, self.missing_values
            is_plain = is_on_gpu(X) or is_sparse(X) or not self._returns_objects
            if is_plain:
                result = to_dense(read_numeric_input(X, device, sparse=self._takes_sparse))
                marker = np.nan if is_missing(marker) or isinstance(marker, str) else marker
            else:
                result = np.asarray(X, object)
            if result.shape[1:] != (n_out := len(self._retained_columns) + len(columns),):
                raise ValueError(
                    f"X has shape {result.shape}, but transform gives {n_out} columns."
                )
            xp, put = get_namespace(result), get_device(result).put
            dtype = get_output_dtype(result) if is_plain else object
            out = xp.full((len(result), self.n_features_in_), marker, dtype)
            out[:, put(self._retained_columns)] = result[:, : len(self._retained_columns)]
            mask = result[:, len(self._retained_columns) :] != 0
            out[:, put(columns)] = xp.where(mask, xp.full(1, marker, dtype), out[:, put(columns)])
            return to_output_array(out, X)

    def get_feature_names_out(self, input_features: Any = None) -> np.ndarray:
        """Return the names of the retained columns, followed by those of the indicators."""
        names = self._get_input_names(input_features)
        if self.indicator_ is None:
            return names[self._retained_columns]
        indicator_names = self.indicator_.get_feature_names_out(names)
        return np.concatenate([names[self._retained_columns], indicator_names])
