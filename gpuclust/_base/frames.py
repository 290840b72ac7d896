"""Data frames of any library that narwhals supports: column names, series and list columns."""

from collections.abc import Sequence
from typing import Any

import narwhals.stable.v2 as nw
import numpy as np

from gpuclust._arrays import is_sparse

ColumnNames = Sequence[Any] | None


def is_data_frame(X: Any) -> bool:
    """Return whether `X` has named columns."""
    return hasattr(X, "columns")


def _get_stored_names(frame: Any) -> list[Any]:
    # The `columns` of an Arrow table are its data.
    is_arrow = nw.dependencies.is_pyarrow_table(frame)
    return list(frame.column_names if is_arrow else frame.columns)


def get_column_names(X: Any) -> ColumnNames:
    """Return a data frame's column names after `expand_list_columns`, or None for other input."""
    header = get_header(X) if is_data_frame(X) else None
    return _get_stored_names(header) if is_data_frame(header) else None


def format_column(names: ColumnNames, index: int) -> str:
    """Return "column 'mass'", or "column 3" where there are no names."""
    return f"column {int(index) if names is None else names[index]!r}"


def split_frame(frame: Any) -> list[tuple[Any, nw.Series[Any]]]:
    """Return the name and the series of each column."""
    if nw.dependencies.is_pandas_like_dataframe(frame):
        # pandas allows duplicate names, which a narwhals frame does not.
        return [(name, nw.from_native(part, series_only=True)) for name, part in frame.items()]
    return [(part.name, part) for part in nw.from_native(frame, eager_only=True).iter_columns()]


def is_missing(value: Any) -> bool:
    """Return whether a Python object is None, NaN, NaT or NA."""
    # pandas' NA has no truth value.
    return value is None or type(value).__name__ == "NAType" or bool(value != value)


def _is_list(value: Any) -> bool:
    # A tuple is hashable, and so is a category.
    return isinstance(value, list) or (isinstance(value, np.ndarray) and value.ndim > 0)


def _get_list_length(entries: Any) -> int | None:
    """Return the length of the first value that is not missing, if that value is a list."""
    first = next((entry for entry in entries if _is_list(entry) or not is_missing(entry)), None)
    return len(first) if first is not None and _is_list(first) else None


def _stack_lists(entries: np.ndarray, length: int, description: str) -> np.ndarray:
    """Return lists of one length as a matrix, with a row of NaN for each missing list."""
    is_present = np.fromiter(map(_is_list, entries), bool, len(entries))
    for row, entry in enumerate(entries):
        if len(entry) != length if is_present[row] else not is_missing(entry):
            actual = f"length {len(entry)}" if is_present[row] else f"the scalar {entry!r}"
            raise ValueError(
                f"The lists in {description} must have equal lengths: the first has length "
                f"{length}, but row {row} has {actual}."
            )
    rows = entries[is_present].tolist()
    stacked = np.array(rows) if rows else np.empty((0, length))
    if stacked.ndim != 2:
        raise ValueError(f"The lists in {description} are nested; 1D lists are required.")
    if stacked.dtype.kind in "US":
        stacked = np.array(rows, object)
    if is_present.all():
        return stacked
    dtype = object if stacked.dtype == object else np.result_type(stacked.dtype, np.float32)
    matrix = np.full((len(entries), length), np.nan, dtype)
    matrix[is_present] = stacked
    return matrix


def _read_list_series(
    series: nw.Series[Any], description: str, row_count: int | None
) -> np.ndarray | None:
    """Return the first `row_count` rows of a series of lists as a matrix, or None for scalars."""
    native_dtype = getattr(series.to_native(), "dtype", None)
    if isinstance(native_dtype, np.dtype) and native_dtype.kind == "O":
        entries = series.to_numpy()
        length = _get_list_length(entries)
        return None if length is None else _stack_lists(entries[:row_count], length, description)
    if not isinstance(series.dtype, nw.List | nw.Array):
        return None
    if not len(first := series.drop_nulls().head(1).to_list()):
        return None
    entries = (series if row_count is None else series.head(row_count)).to_numpy()
    # polars converts a fixed-size array column to a matrix by itself.
    return entries if entries.ndim == 2 else _stack_lists(entries, len(first[0]), description)


def _may_hold_lists(frame: Any) -> bool:
    if nw.dependencies.is_pandas_like_dataframe(frame):
        dtypes = frame.dtypes.to_numpy()
        return any(t.kind == "O" and t.type is not str and t.name != "category" for t in dtypes)
    if nw.dependencies.is_polars_dataframe(frame):
        # Several times faster than translating the schema.
        return any(dtype.is_nested() for dtype in frame.dtypes)
    if not nw.dependencies.is_into_dataframe(frame):
        return False
    schema = nw.from_native(frame, eager_only=True).schema
    return any(isinstance(dtype, nw.List | nw.Array) for dtype in schema.values())


def _expand_frame(frame: Any, name: str, row_count: int | None) -> Any:
    if not _may_hold_lists(frame):
        return frame
    columns = split_frame(frame)
    matrices = [
        _read_list_series(series, f"column {label!r} of {name}", row_count)
        for label, series in columns
    ]
    if all(matrix is None for matrix in matrices):
        return frame
    if len(columns) == 1:
        return matrices[0]
    backend, parts = columns[0][1].implementation, []
    for (label, series), matrix in zip(columns, matrices, strict=True):
        if matrix is None:
            part = (series if row_count is None else series.head(row_count)).to_frame()
            parts.append(nw.maybe_reset_index(part.rename({series.name: str(label)})))
        else:
            names = [f"{label}_{index}" for index in range(matrix.shape[1])]
            parts.append(nw.from_numpy(matrix, names, backend=backend))
    return nw.concat(parts, how="horizontal").to_native()


def _expand_object_array(array: np.ndarray, name: str) -> np.ndarray:
    if array.ndim not in (1, 2) or not array.size:
        return array
    columns = list(array.reshape(len(array), -1).T)
    lengths = list(map(_get_list_length, columns))
    if all(length is None for length in lengths):
        return array
    return np.column_stack(
        [
            entries
            if length is None
            else _stack_lists(entries, length, f"column {index} of {name}")
            for index, (entries, length) in enumerate(zip(columns, lengths, strict=True))
        ]
    )


def expand_list_columns(X: Any, name: str = "X") -> Any:
    """Replace each column of equal-length lists by a column for each list element.

    A series, or a frame with no other column, becomes an array. In other frames, the elements of
    column "a" are named "a_0", "a_1" and so on. Input without lists is returned unchanged.
    """
    if is_data_frame(X):
        return _expand_frame(X, name, None)
    if type(X) is np.ndarray:
        return _expand_object_array(X, name) if X.dtype == object else X
    if not is_sparse(X) and nw.dependencies.is_into_series(X):
        matrix = _read_list_series(nw.from_native(X, series_only=True), name, None)
        return X if matrix is None else matrix
    return X


def get_header(frame: Any) -> Any:
    """Return a frame with the columns of `expand_list_columns(frame)`, converting one row only."""
    return _expand_frame(frame, "X", 1)
