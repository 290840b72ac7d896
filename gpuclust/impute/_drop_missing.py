"""Removal of rows or columns with too many missing values."""

import bisect
from typing import Any, ClassVar

import narwhals.stable.v2 as nw
import numpy as np

from gpuclust._arrays import (
    Cost,
    get_device,
    is_on_gpu,
    map_blocks,
    resolve_device,
    to_host,
    use_device,
)
from gpuclust._arrays.linalg import get_scan_size
from gpuclust._base import check_choice, check_flag, check_real
from gpuclust._base.containers import unwrap_input
from gpuclust._base.frames import expand_list_columns, is_data_frame, is_missing
from gpuclust._base.state import ArraySpec, StateSpecs
from gpuclust._base.validation import is_plain_frame
from gpuclust.impute._base_transformer import _MissingValueTransformer
from gpuclust.impute._encoding.encoded_table import EncodedTable
from gpuclust.impute._encoding.statistics import count_true
from gpuclust.impute._encoding.validation import read_encoded_table


def _take_rows(frame: Any, columns: np.ndarray, indices: np.ndarray) -> Any:
    """Return `frame.take(indices)` for a pandas frame, given its `columns`, using all threads."""
    out = np.empty((len(columns), len(indices)), columns.dtype)

    def take_block(span: slice) -> None:
        columns[span].take(indices, axis=1, out=out[span], mode="clip")

    map_blocks(take_block, columns, len(columns), get_scan_size(columns))
    result = type(frame)(out.T, frame.index.take(indices), frame.columns, copy=False)
    return result.__finalize__(frame)


def _take_along(X: Any, indices: np.ndarray, axis: int) -> Any:
    if hasattr(X, "iloc"):
        return X.take(indices, axis=axis)
    if is_data_frame(X):
        frame = nw.from_native(X, eager_only=True)
        return (frame[:, indices.tolist()] if axis else frame[indices]).to_native()
    return X.take(get_device(X).put(indices), axis=axis)


def drop_missing(
    X: Any,
    axis: str = "rows",
    *,
    max_fraction: float = 0.0,
    missing_values: Any = np.nan,
    return_indices: bool = False,
    device: str | None = None,
) -> Any:
    """Return `X` without the rows or columns that have too many missing values.

    Parameters
    ----------
    X : array or data frame of shape (n_samples, n_features)
    axis : {"rows", "columns"}, default="rows"
    max_fraction : float, default=0
        The maximum fraction of missing values in a retained row or column.
    missing_values : number, str, None or NA, default=np.nan
        The missing-value marker. NaN, None and NA each match all three.
    return_indices : bool, default=False
        Whether to return the retained indices too, for example to select from `y`.
    device : str, optional
        "auto", "cpu", "cuda" or "cuda:N".

    Returns
    -------
    table : array or data frame
        With the container type and dtypes of `X`.
    indices : array, if `return_indices`

    Examples
    --------
    >>> from gpuclust.impute import drop_missing
    >>> drop_missing([[1, None], [2, 3]]).tolist()
    [[2, 3]]
    """
    dim = ("rows", "columns").index(check_choice("axis", axis, ("rows", "columns")))
    threshold = check_real("max_fraction", max_fraction, 0, 1)
    check_flag("return_indices", return_indices)
    with use_device(resolve_device(device, X, Cost.LINEAR)) as selected:
        encoded = read_encoded_table(X, selected, missing_values, codes=False)
        counts, length = (to_host(count_true(encoded.missing, 1 - dim)), encoded.shape[1 - dim])
    is_mixed, source = encoded.dtype == object, encoded.source
    del encoded  # Frees the mask's memory for the result.
    too_many = bisect.bisect_right(range(length + 1), threshold, key=lambda n: n / length)
    retained = np.flatnonzero(counts < too_many)
    with use_device(get_device(X)) as origin:
        if dim or not is_data_frame(X):
            X = unwrap_input(X, "X")
        if is_on_gpu(X):
            X = origin.put(X)
        elif not (hasattr(X, "columns") or isinstance(X, np.ndarray)):
            X = np.array(X, object if is_mixed else None)
        if not dim and selected == origin and is_plain_frame(X) and source.flags.f_contiguous:
            result = _take_rows(X, source.T, retained)
        else:
            result = _take_along(X, retained, dim)
        return (result, origin.put(retained)) if return_indices else result


class DropMissingColumns(_MissingValueTransformer):
    """Drop the columns that had too many missing values in `fit`. For rows, see `drop_missing`.

    Parameters
    ----------
    max_fraction : float, default=0
        The maximum fraction of missing values in a retained column.
    missing_values : number, str, None or NA, default=np.nan
        The missing-value marker. NaN, None and NA each match all three.
    device : str, optional
        "auto", "cpu", "cuda" or "cuda:N".

    Attributes
    ----------
    missing_fraction_ : ndarray of shape (n_features,)
        Each column's fraction of missing values.
    features_ : ndarray of int
        Indices of the retained columns.

    Examples
    --------
    >>> from gpuclust.impute import DropMissingColumns
    >>> DropMissingColumns(0.5).fit([[1, None, None], [2, 3, None]]).features_.tolist()
    [0, 1]
    """

    _state_specs: ClassVar[StateSpecs] = {"features_": ArraySpec((None,), index_of="n_features")}

    def __init__(
        self, max_fraction: float = 0.0, *, missing_values: Any = np.nan, device: str | None = None
    ) -> None:
        self.max_fraction = max_fraction
        self.missing_values = missing_values
        self.device = device

    def _fit(self, X: Any, table: EncodedTable) -> None:
        max_fraction = check_real("max_fraction", self.max_fraction, 0, 1)
        self.missing_fraction_ = table.n_missing / table.shape[0]
        self.features_ = np.flatnonzero(self.missing_fraction_ <= max_fraction)
        if not len(self.features_):
            raise ValueError(
                "All columns would be dropped: the smallest fraction of missing values is "
                f"{self.missing_fraction_.min():.3g}, and max_fraction={max_fraction}."
            )

    def _transform(self, X: Any, table: EncodedTable, *, whole_sample: bool) -> Any:
        is_same_library = self._output_kind == type(X).__module__.partition(".")[0]
        if is_same_library and is_data_frame(frame := expand_list_columns(X)):
            return _take_along(frame, self.features_, 1)
        source = table.source
        if is_data_frame(source) or source.dtype == object:
            is_numeric = not (table.categories or table.exact_columns)
            is_plain = is_numeric and is_missing(self.missing_values)
            source = table.values if is_plain else table.to_objects()
        return self._to_output(_take_along(source, self.features_, 1), X, self.features_)

    def get_feature_names_out(self, input_features: Any = None) -> np.ndarray:
        """Return the names of the retained columns."""
        return self._get_input_names(input_features)[self.features_]
