"""Validates user input, and converts it to one floating-point matrix on a device."""

import sys
from typing import Any

import numpy as np
from sklearn.utils import check_array

from gpuclust._arrays import Array, Csr, Device, get_namespace, is_on_gpu, is_sparse, map_blocks
from gpuclust._arrays.linalg import flatten_view, get_scan_size
from gpuclust._arrays.synchronization import fetch_scalars
from gpuclust._arrays.transfers import get_gpu, get_stored_values, to_host
from gpuclust._base.columns import parse_columns
from gpuclust._base.containers import check_unmasked
from gpuclust._base.frames import (
    ColumnNames,
    expand_list_columns,
    format_column,
    get_column_names,
    is_data_frame,
)
from gpuclust._base.memory import require_input_memory, working_dtype
from gpuclust._base.overflow import MagnitudeError

_MAX_SIZE = 2**31 - 2
#: Squares of float64 values outside this range overflow or underflow.
MAX_MAGNITUDE, MIN_MAGNITUDE = 1e150, 1e-150
# float32 distances, path lengths and coordinates are sums over columns, and must stay finite.
_FLOAT32_SUM_LIMIT, _MIN_SUMMED_TERMS = 1e38, 1000
_SAFE_SQUARED_NORMS = 1e-280, 1e280
_MIXED_TYPE_HINT = (
    "For mixed types use metric='gower' (KMedoids, HDBSCAN, AgglomerativeClustering, UMAP), for "
    "categories KModes or ROCK; or drop or encode the column."
)
MISSING_VALUE_HINT = (
    "Fill missing values with an imputer (gpuclust.impute.SimpleImputer, KNNImputer), drop them "
    "with gpuclust.impute.drop_missing, or use an estimator with metric='gower' or 'nan_euclidean'."
)
_FLOATS = {np.dtype(np.float32), np.dtype(np.float64)}
_REAL_CODES = "?bBhHiIlLqQefd"


class NonNumericError(ValueError, TypeError):
    """Inherits from both error types, because NumPy and scikit-learn raise either one."""


def as_csr(matrix: Any) -> Csr:
    """Convert a SciPy or CuPy sparse matrix to a canonical `Csr` in the working dtype."""
    dtype = working_dtype(matrix.dtype)
    matrix = matrix.tocsr()
    if not matrix.has_canonical_format:
        matrix = matrix.astype(dtype, copy=True)
        matrix.sum_duplicates()
    return Csr(
        matrix.data[: matrix.nnz].astype(dtype, copy=False),
        matrix.indices[: matrix.nnz].astype(np.int32, copy=False),
        matrix.indptr.astype(np.int64, copy=False),
        matrix.shape,
    )


def _is_valid_array(X: Any, min_rows: int) -> bool:
    """Return whether `X` is a valid host array. `check_array` would upcast its integers in full."""
    is_matrix = type(X) in (np.ndarray, np.memmap) and X.ndim == 2 and X.size > 0
    return is_matrix and len(X) >= min_rows and X.dtype.isnative and X.dtype.char in _REAL_CODES


def is_plain_frame(X: Any) -> bool:
    """Return whether `X` is a pandas frame whose columns are all float32 or all float64."""
    if type(X) is not getattr(sys.modules.get("pandas"), "DataFrame", None):
        return False
    types = set(X.dtypes.to_numpy())
    return len(types) == 1 and types <= _FLOATS


def is_safe_squared_norm(squared_norm: Array | float) -> bool:
    """Return whether a sum of squares proves that its terms are finite and within range."""
    return _SAFE_SQUARED_NORMS[0] < float(squared_norm) < _SAFE_SQUARED_NORMS[1]


def _raise_non_finite(points: Array | Csr, name: str, names: ColumnNames) -> None:
    """Raise a `ValueError` that names the first column with NaN, or else with infinity."""
    xp, values = get_namespace(points), get_stored_values(points)
    has_nan = bool(xp.isnan(values).any())
    mask = xp.isnan(values) if has_nan else xp.isinf(values)
    index = points.indices[mask].min() if isinstance(points, Csr) else mask.any(axis=0).argmax()
    column = format_column(names, int(index))
    if has_nan:
        hint = f" {MISSING_VALUE_HINT}" if name in ("X", "Y") else ""
        raise ValueError(f"Input {name} contains NaN in {column}.{hint}")
    raise ValueError(
        f"Input {name} contains infinity or a value too large for {points.dtype!r} in {column}. "
        "Drop those rows, or replace the values."
    )


def check_values(
    points: Array | Csr, name: str, estimator: object, source: Any = None, names: ColumnNames = None
) -> None:
    """Raise a `ValueError` if dense or `Csr` floats, or their distances, are not finite.

    Errors take column names from the data frame `source`, the fitted `estimator` or `names`.
    """
    xp, flat = get_namespace(points), flatten_view(get_stored_values(points))
    if not flat.size:
        return

    def sum_squares(chunk: slice) -> Array:
        with np.errstate(all="ignore"):
            return flat[chunk] @ flat[chunk]

    # One fast pass accepts typical input. The extremes are only computed if it is inconclusive.
    sums = map_blocks(sum_squares, flat, flat.size, get_scan_size(flat))
    if is_safe_squared_norm(sums[0] if len(sums) == 1 else fetch_scalars(sums).max()):
        return
    ranges = map_blocks(lambda s: xp.stack([flat[s].min(), flat[s].max()]), flat, flat.size, 2**18)
    extremes = to_host(xp.concatenate(ranges)).astype(np.float64)
    peak = np.abs(extremes).max()
    if not np.isfinite(peak):
        names = getattr(estimator, "feature_names_in_", names) if source is None else None
        _raise_non_finite(points, name, get_column_names(source) or names)
    limit, hint = MAX_MAGNITUDE, "Rescale the data."
    if points.dtype == np.float32:
        limit = _FLOAT32_SUM_LIMIT / max(points.shape[-1], _MIN_SUMMED_TERMS)
        hint = "Rescale the data, or convert it to float64."
    if peak > limit or 0 < peak < MIN_MAGNITUDE:
        raise MagnitudeError(
            f"The largest magnitude in {name} is {peak:.3g}; it must be between {MIN_MAGNITUDE} "
            f"and {limit:.3g}, or {points.dtype} results would overflow or underflow. {hint}"
        )


def _is_temporal_dtype(dtype: Any) -> bool:
    return dtype.kind in "Mm" if hasattr(dtype, "kind") else bool(dtype.is_temporal())


def _check_numeric_columns(X: Any, name: str) -> None:
    """Raise an error that names the first column that does not convert to floats, if any."""
    try:
        columns = parse_columns(X, name).fields
    except (TypeError, ValueError):
        return
    for column in columns:
        prefix = f"Numbers are required, but {column.description}"
        try:
            if not column.is_temporal:
                column.to_floats()
                continue
        except (TypeError, ValueError) as error:
            raise NonNumericError(
                f"{prefix} is not numeric ({error}). {_MIXED_TYPE_HINT}"
            ) from None
        # The unit is arbitrary, and NaT converts to a huge negative number.
        raise NonNumericError(f"{prefix} holds dates or times. {_MIXED_TYPE_HINT}") from None


def _convert_host_input(X: Any, name: str, min_rows: int, estimator: object) -> Any:
    dtypes = [X.dtype] if isinstance(X, np.ndarray) else getattr(X, "dtypes", None)
    # `check_array` would convert dates to numbers. An Arrow table does not list its `dtypes`.
    if is_data_frame(X) if dtypes is None else any(map(_is_temporal_dtype, set(dtypes))):
        _check_numeric_columns(X, name)
    try:
        return check_array(
            np.asarray(X) if isinstance(X, np.matrix) else X,
            accept_sparse="csr",
            dtype=[np.float64, np.float32, np.float16],
            ensure_all_finite=False,
            ensure_min_samples=min_rows,
            estimator=estimator,
            input_name=name,
        )
    except (TypeError, ValueError):
        if not is_sparse(X):
            _check_numeric_columns(X, name)
        raise


def check_layout(
    X: Any, *, name: str = "X", sparse: bool = True, min_rows: int = 1, estimator: object = None
) -> Any:
    """Return `X` as a 2D array or sparse matrix of real numbers, on its current device."""
    if is_plain_frame(X) and len(X) >= min_rows:
        X = X.to_numpy()
    X = expand_list_columns(check_unmasked(X, name), name)
    if is_sparse(X) and not sparse:
        raise TypeError(f"Sparse data was passed for {name}, but dense data is required.")
    if is_on_gpu(X):
        # A host stub of the same shape and dtype raises the same errors as host input.
        stub = np.broadcast_to(np.zeros((), X.dtype), X.shape if len(X.shape) > 1 else (2,))
        check_array(stub, ensure_all_finite=False, ensure_min_samples=min_rows, input_name=name)
    elif not _is_valid_array(X, min_rows):
        X = _convert_host_input(X, name, min_rows, estimator)
        # A data frame of sparse columns comes back as a sparse matrix.
        X = X.toarray() if is_sparse(X) and not sparse else X
    if max(X.shape) > _MAX_SIZE:
        raise ValueError(f"{name} has shape {X.shape}; the limit is {_MAX_SIZE} rows or columns.")
    return X


def to_device(matrix: Any, device: Device, name: str, *, any_order: bool = False) -> Array:
    """Transfer the result of `check_layout` to `device`, in the working dtype."""
    if matrix.dtype != working_dtype(matrix.dtype) or get_gpu(matrix) != device.gpu:
        require_input_memory(matrix, device, name)
    if any_order and device.gpu is None and isinstance(matrix, np.ndarray) and matrix.flags.fnc:
        return restore_points(matrix.T, device).T
    return restore_points(matrix, device)


def check_points(
    X: Any,
    device: Device,
    *,
    name: str = "X",
    estimator: object = None,
    any_order: bool = False,
    checked: bool = True,
    **rules: Any,
) -> Array:
    """Return finite float32 or float64 rows on `device`: a C-contiguous array, or a `Csr`.

    The result may share memory with `X`, so it must not be modified. `rules` are passed to
    `check_layout`. With `any_order`, Fortran-ordered host input such as a data frame is not
    reordered. With `checked=False`, the caller must call `check_values`.
    """
    matrix = check_layout(X, name=name, estimator=estimator, **rules)
    points = to_device(matrix, device, name, any_order=any_order)
    if checked:
        check_values(points, name, estimator, X)
    return points


def restore_points(stored: Any, device: Device) -> Any:
    """Return validated rows, such as an unpickled model's, on `device` in the working dtype."""
    if isinstance(stored, Csr):
        return device.put(stored)
    if is_sparse(stored):
        return device.put(as_csr(stored))
    return device.put(stored).astype(working_dtype(stored.dtype), copy=False)
