"""Validates arrays, lists and data frames with missing values, and encodes their categories."""

import dataclasses
import numbers
from typing import Any

import numpy as np

from gpuclust._arrays import Array, Csr, Device, get_namespace, is_on_gpu, is_sparse
from gpuclust._base.column_transformer import (
    raise_if_infinite,
    raise_if_invalid,
    read_numeric_input,
    to_checked_floats,
    to_float_rows,
)
from gpuclust._base.columns import (
    Column,
    ParsedColumns,
    convert_rows,
    has_large_integers,
    may_be_rounded,
    parse_columns,
)
from gpuclust._base.containers import unwrap_input
from gpuclust._base.frames import ColumnNames, get_column_names, is_data_frame, is_missing
from gpuclust._base.parameters import InvalidParameterError
from gpuclust._base.validation import is_plain_frame
from gpuclust.impute._encoding.encoded_table import EncodedTable, encode_categories


def _apply_marker(column: Column, marker: Any) -> Column:
    if is_missing(marker):
        return column
    if column.missing_mask.any():
        raise ValueError(
            f"Input X contains NaN in {column.description}, but missing_values={marker!r}."
        )
    return column.mask_marker(marker)


def _read_columns(parsed: ParsedColumns, device: Device, marker: Any, codes: bool) -> EncodedTable:
    values, by_column, ordered, exact_columns = np.empty(parsed.shape), {}, [], {}
    for index, column in enumerate(_apply_marker(field, marker) for field in parsed.fields):
        # A NumPy boolean is never missing, so there is never a category to choose for it.
        if column.kind == "numeric" or column.numpy_dtype == np.dtype(bool):
            values[:, index] = column.to_floats()
            if column.is_temporal or column.has_large_integers:
                exact_columns[index] = column
            continue
        if codes:
            values[:, index], categories = encode_categories(column)
        else:
            values[:, index] = np.where(column.missing_mask, np.nan, 0)
            categories = column.to_list(np.flatnonzero(~column.missing_mask)[:1])
        if categories:
            by_column[index] = categories
            ordered += [index] * (column.kind == "ordinal")
    floats = to_checked_floats(device.put(values), parsed.names)
    return EncodedTable(
        parsed.source, floats, parsed.names, by_column, ordered, parsed.fields, exact_columns
    )


def _to_numeric_matrix(X: Any, caller: str) -> Any:
    """Return `X` as one numeric array or sparse matrix, or None if it needs parsing."""
    if is_data_frame(X):
        dtypes = set(getattr(X, "dtypes", ()))
        if dtypes and all(isinstance(t, np.dtype) and t.kind in "biuf" for t in dtypes):
            matrix = X.to_numpy(np.result_type(*dtypes))
            has_wide_integers = any(t.kind in "iu" and t.itemsize == 8 for t in dtypes)
            return None if has_wide_integers and may_be_rounded(matrix) else matrix
        has_only_floats = all(hasattr(t, "is_float") and t.is_float() for t in dtypes)
        return X if dtypes and has_only_floats else None
    if X.dtype.kind in "US":
        raise ValueError(
            f"{caller} does not support data with dtype {X.dtype}, in which a missing value cannot "
            "be distinguished from text. Pass non-numeric data as objects, or in a data frame."
        )
    return None if X.dtype.kind in "OMmT" or has_large_integers(np.asarray(X)) else X


def _read_numbers(
    source: Array | Csr, names: ColumnNames, marker: Any, codes: bool
) -> EncodedTable:
    is_usable = not codes and source.dtype in (np.float32, np.float64)
    matrix = source if is_usable else to_float_rows(source)
    if not isinstance(matrix, Csr) and source.dtype.kind not in "iu":
        source = matrix
    xp, table = get_namespace(matrix), EncodedTable(source, matrix, names)
    table.missing = xp.empty_like(table.values, bool)
    raise_if_infinite(matrix, names, table.missing)
    if is_missing(marker):
        return table
    problem = f"Input X contains NaN, but missing_values={marker!r}"
    raise_if_invalid(matrix, table.missing, names, problem)
    if not isinstance(marker, numbers.Real):
        raise ValueError(
            "'X' and 'missing_values' types are expected to be both numerical: X holds "
            f"{source.dtype}, and missing_values={marker!r}."
        )
    # A Python scalar is rounded to the data's dtype in the comparison.
    marker = marker.item() if isinstance(marker, np.generic) else marker
    values = xp.where(table.values == marker, np.nan, table.values)
    if not isinstance(matrix, Csr):
        return EncodedTable(source, values, names)
    if marker == 0:
        raise ValueError(
            "Sparse input with missing_values=0 is not supported. Provide a dense array instead."
        )
    return EncodedTable(source, dataclasses.replace(matrix, data=values), names)


def read_encoded_table(
    X: Any,
    device: Device,
    marker: Any,
    *,
    sparse: bool = False,
    codes: bool = True,
    caller: str = "gpuclust.impute",
) -> EncodedTable:
    """Validate and encode `X`. If `marker` is NaN, None or NA, all three count as missing.

    `codes=False` is faster: a text column may then be encoded as its first category throughout,
    and `matrix` may have any memory layout.
    """
    if not (marker is None or np.isscalar(marker) or type(marker).__name__ == "NAType"):
        raise InvalidParameterError(
            f"The 'missing_values' parameter must be a number, a string or NA. Got {marker!r}."
        )
    if is_plain_frame(X):  # Avoids per-column work, which dominates for wide frames.
        source = read_numeric_input(X.to_numpy(), device)
        return _read_numbers(source, list(X.columns), marker, codes)
    X = unwrap_input(X, "X")
    is_matrix = is_on_gpu(X) or is_sparse(X)
    if not (is_matrix or is_data_frame(X) or isinstance(X, np.ndarray)):
        X = convert_rows(X, "X")
    if (matrix := X if is_matrix else _to_numeric_matrix(X, caller)) is None:
        parsed = parse_columns(X, "X")
        if not all(column.is_plain_number for column in parsed.fields):
            return _read_columns(parsed, device, marker, codes)
        matrix = X
    source = read_numeric_input(matrix, device, sparse=sparse)
    return _read_numbers(source, get_column_names(X), marker, codes)
