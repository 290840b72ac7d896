"""The base class of all transformers in `gpuclust.impute`."""

import functools
from typing import Any, Self

import numpy as np
import scipy.sparse
from sklearn.base import OneToOneFeatureMixin
from sklearn.utils.validation import check_is_fitted

from gpuclust._arrays import Array, Csr, Device
from gpuclust._base.column_transformer import NanAwareTransformer
from gpuclust._base.features import read_with_features
from gpuclust._base.frames import is_missing
from gpuclust.impute._encoding.encoded_table import EncodedTable
from gpuclust.impute._encoding.output import to_data_frame
from gpuclust.impute._encoding.validation import read_encoded_table


class _MissingValueTransformer(NanAwareTransformer):
    """Subclasses implement `_fit` and `_transform` on an `EncodedTable`."""

    missing_values: Any
    _takes_sparse = False

    def fit(self, X: Any, y: Any = None) -> Self:
        """Fit on `X`. `y` is ignored."""
        with self._enter_fit(X) as device:
            self._fit(X, self._read_input(X, device, reset=True))
        return self

    def fit_transform(self, X: Any, y: Any = None) -> Any:
        """Fit, then transform `X`. Random imputers draw independently for duplicate rows."""
        with self._enter_fit(X) as device:
            table = self._read_input(X, device, reset=True)
            self._fit(X, table)
            return self._transform(X, table, whole_sample=True)

    def transform(self, X: Any) -> Any:
        """Return a transformed copy of `X`. A row's result does not depend on the other rows."""
        with self._enter_inference() as device:
            return self._transform(X, self._read_input(X, device, reset=False), whole_sample=False)

    def _fit(self, X: Any, table: EncodedTable) -> None:
        raise NotImplementedError

    def _transform(self, X: Any, table: EncodedTable, *, whole_sample: bool) -> Any:
        raise NotImplementedError

    def _needs_codes(self) -> bool:
        """Return whether categories must be encoded, or the missing mask is sufficient."""
        return False

    def _read_input(self, X: Any, device: Device, *, reset: bool) -> EncodedTable:
        """Return `read_encoded_table(X)`, and record or check its features."""
        read = functools.partial(
            read_encoded_table,
            device=device,
            marker=self.missing_values,
            sparse=self._takes_sparse,
            codes=self._needs_codes(),
            caller=type(self).__name__,
        )
        return read_with_features(self, X, read, reset=reset)

    def _get_input_names(self, input_features: Any) -> np.ndarray:
        check_is_fitted(self)
        return OneToOneFeatureMixin.get_feature_names_out(self, input_features)

    def _to_output(self, table: Array | Csr, like: Any, columns: np.ndarray) -> Any:
        """Convert a result, whose leading columns are `columns` of `like`, to the output type."""
        if table.dtype == object and (kind := self._output_kind) != "default":
            assert not isinstance(table, Csr)
            return to_data_frame(table, kind, self.get_feature_names_out(), like, columns)
        result = self._to_transform_output(table, like)
        return result.tocsc() if scipy.sparse.issparse(result) else result

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = is_missing(self.missing_values) is True
        tags.input_tags.sparse = self._takes_sparse
        return tags
