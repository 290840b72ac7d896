"""Assembles results: columns of dense or sparse matrices, and data frames of mixed dtypes."""

import importlib
from typing import Any

import numpy as np

from gpuclust._arrays import Array, Csr, get_device, get_namespace, to_host
from gpuclust._arrays.sparse import filter_entries
from gpuclust._base.frames import get_header, is_data_frame


def take_columns[MatrixT: Array | Csr](matrix: MatrixT, columns: np.ndarray) -> MatrixT:
    """Return the given `columns`, which must be distinct if `matrix` is sparse."""
    if np.array_equal(columns, np.arange(matrix.shape[1])):
        return matrix
    put = get_device(matrix).put
    if not isinstance(matrix, Csr):
        return matrix.take(put(columns), axis=1)  # type: ignore[return-value]
    indices = np.full(matrix.shape[1], -1, np.int32)
    indices[columns] = np.arange(len(columns))
    if np.count_nonzero(indices >= 0) < len(columns):
        raise ValueError(f"Columns of sparse input cannot be repeated; got {columns}.")
    moved = put(indices)[matrix.indices]
    shape = matrix.shape[0], len(columns)
    return filter_entries(Csr(matrix.data, moved, matrix.indptr, shape), moved >= 0)  # type: ignore[return-value]


def concatenate_columns(left: Array | Csr, right: Array | Csr) -> Array | Csr:
    """Concatenate two dense or two sparse matrices, in the dtype and on the device of `left`."""
    xp, shape = get_namespace(left), (left.shape[0], left.shape[1] + right.shape[1])
    if not (isinstance(left, Csr) and isinstance(right, Csr)):
        return xp.concatenate([left, get_device(left).put(right).astype(left.dtype)], axis=1)
    size = len(left.data) + len(right.data)
    data, indices = xp.empty(size, left.dtype), xp.empty(size, np.int32)
    slots = xp.arange(len(left.data)) + right.indptr[left.get_entry_rows()]
    data[slots], indices[slots] = left.data, left.indices
    slots = xp.arange(len(right.data)) + left.indptr[right.get_entry_rows() + 1]
    data[slots], indices[slots] = right.data, right.indices + left.shape[1]
    return Csr(data, indices, left.indptr + right.indptr, shape)


def _extend_categories(categories: Any, values: np.ndarray) -> list[Any]:
    return list(dict.fromkeys([*categories.to_list(), *values.tolist()]))


def _build_pandas_column(pandas: Any, values: np.ndarray, dtype: Any) -> Any:
    if isinstance(dtype, pandas.CategoricalDtype):
        categories = _extend_categories(dtype.categories, values)
        return pandas.Categorical(values, categories, dtype.ordered)
    column = pandas.Series(values, dtype=object).infer_objects()
    is_temporal = column.dtype.kind in "Mm" and column.dtype.kind == getattr(dtype, "kind", None)
    return (column.astype(dtype) if is_temporal else column).array


def _build_polars_column(polars: Any, values: np.ndarray, dtype: Any) -> Any:
    scalar = next((v for v in values if isinstance(v, np.datetime64 | np.timedelta64)), None)
    if scalar is None:
        column = polars.Series(values.tolist(), strict=False)
    else:
        column = polars.Series(values.astype(f"{scalar.dtype.kind}8[ns]"))
    if isinstance(dtype, polars.DataType) and dtype.is_temporal() and column.dtype.is_temporal():
        return column.cast(dtype)
    if isinstance(dtype, polars.Enum):
        return column.cast(polars.Enum(_extend_categories(dtype.categories, values)))
    return column.cast(dtype) if isinstance(dtype, polars.Categorical) else column


def to_data_frame(matrix: Array, library: str, names: Any, like: Any, columns: np.ndarray) -> Any:
    """Return a data frame with a dtype per column. The leading ones are `columns` of `like`."""
    module, matrix = importlib.import_module(library), to_host(matrix)
    input_dtypes = list(getattr(get_header(like), "dtypes", ())) if is_data_frame(like) else None
    dtypes = dict(enumerate(input_dtypes[column] for column in columns)) if input_dtypes else {}
    build = _build_pandas_column if library == "pandas" else _build_polars_column
    parts = dict(zip(names, matrix.T, strict=True))
    if matrix.dtype == object:
        parts = {name: build(module, parts[name], dtypes.get(i)) for i, name in enumerate(names)}
    if library == "pandas" and hasattr(like, "iloc"):
        return module.DataFrame(parts, index=like.index)
    return module.DataFrame(parts)
