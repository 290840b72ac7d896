"""Validation of numeric input that may contain NaN, and the base class of its transformers."""

from typing import Any

import numpy as np
import scipy.sparse
from sklearn import get_config
from sklearn.base import TransformerMixin

from gpuclust._arrays import Array, Csr, Device, get_device, get_namespace, is_sparse, map_blocks
from gpuclust._arrays.linalg import flatten_view, get_block_size
from gpuclust._arrays.transfers import get_stored_values
from gpuclust._base.containers import fill_masked, unwrap_array
from gpuclust._base.estimator import Estimator, to_output_array
from gpuclust._base.frames import ColumnNames, format_column, is_data_frame
from gpuclust._base.memory import require_input_memory, working_dtype
from gpuclust._base.streaming import split_range
from gpuclust._base.validation import as_csr, check_layout
from gpuclust_kernels.impute.missing_statistics import mark_missing

_CACHE_BLOCK_VALUES = 2**16


def get_cache_block_rows(n_features: int) -> int:
    """Return the row count of a block that fits in the CPU's cache with its temporaries."""
    return max(8, _CACHE_BLOCK_VALUES // n_features)


def get_output_dtype(X: Array | Csr) -> np.dtype[Any]:
    """Return `working_dtype` for an array."""
    return np.dtype(working_dtype(X.dtype))


def raise_if_invalid(
    X: Array | Csr, is_invalid: Array, names: ColumnNames, problem: str, hint: str = ""
) -> None:
    """Raise a `ValueError` with the column and value of the first true entry of `is_invalid`.

    `is_invalid` has the shape of `X`, or of `X.data` if `X` is sparse.
    """
    if not is_invalid.any():
        return
    first = int(is_invalid.reshape(-1).argmax())
    if isinstance(X, Csr):
        column, value = int(X.indices[first]), X.data[first]
    else:
        row, column = divmod(first, X.shape[1])
        value = X[row, column]
    raise ValueError(
        f"{problem}: {format_column(names, column)} has {float(value):.7g}. {hint}".rstrip()
    )


def raise_if_infinite(X: Any, names: ColumnNames, nan_mask: Array | None = None) -> None:
    """Raise a `ValueError` that names a column with infinity, if there is one.

    If given, `nan_mask` is filled in the same pass. It has the memory layout of the stored values.
    """
    xp, problem = get_namespace(X), "Input X contains infinity"
    values = get_stored_values(X)
    if values.dtype.kind != "f" or not values.size:
        return
    # Read in memory order, which for a data frame is column by column.
    if values.flags.f_contiguous or values.flags.c_contiguous:
        values = flatten_view(values)
        nan_mask = None if nan_mask is None else flatten_view(nan_mask)
    is_flat = xp is np and values.ndim == 1 and values.flags.c_contiguous and values.flags.aligned

    def has_infinity(chunk: slice) -> bool:
        if nan_mask is not None:
            if is_flat and values.dtype in (np.float32, np.float64):
                mark_missing(1, values[chunk], nan_mask[chunk], is_infinite := np.empty(1, bool))
                return bool(is_infinite[0])
            xp.isnan(values[chunk], out=nan_mask[chunk])
        return bool(xp.isinf(values[chunk]).any())

    size = get_block_size(len(values), 8 * get_cache_block_rows(values.size // len(values)))
    if not any(map_blocks(has_infinity, values, len(values), size)):
        return
    if isinstance(X, Csr):
        raise_if_invalid(X, xp.isinf(X.data), names, problem)
    for rows in split_range(len(X), 8 * get_cache_block_rows(X.shape[1])):
        raise_if_invalid(X[rows], xp.isinf(X[rows]), names, problem)


def check_masked_layout(X: Any, *, sparse: bool = False, **rules: Any) -> Any:
    """Like `check_layout`, but masked entries become NaN."""
    if not (type(X) is np.ndarray or is_data_frame(X) or is_sparse(X)):
        X = fill_masked(unwrap_array(X, "X"))
    return check_layout(X, sparse=sparse, **rules)


def transfer_input(X: Any, device: Device) -> Any:
    """Transfer the result of `check_masked_layout` to `device`, without validating its values.

    A host array that stays on the host keeps its dtype and layout, so a memory map is not read.
    The result may be a `Csr`, and must not be modified.
    """
    is_on_device = get_device(X) == device
    if not is_on_device:
        require_input_memory(X, device)
    if is_sparse(X):
        return device.put(as_csr(X))
    return X if is_on_device and device.gpu is None else device.put(X)


def read_numeric_input(X: Any, device: Device, **rules: Any) -> Array:
    """Return `X` as a matrix of real numbers on `device`, with NaN for masked entries."""
    return transfer_input(check_masked_layout(X, **rules), device)


def to_float_rows(X: Any) -> Any:
    """Return a dense matrix as C-contiguous float32 or float64, and a `Csr` unchanged."""
    if isinstance(X, Csr):
        return X
    if X.dtype == (dtype := working_dtype(X.dtype)):
        return get_device(X).put(X)
    require_input_memory(X, get_device(X))
    return X.astype(dtype, order="C")


def to_checked_floats(X: Array, names: ColumnNames) -> Array:
    """Return `to_float_rows(X)`, or raise a `ValueError` if it contains infinity."""
    raise_if_infinite(X := to_float_rows(X), names)
    return X


class NanAwareTransformer(TransformerMixin, Estimator):  # type: ignore[misc]
    """The base class of transformers whose input may contain NaN."""

    @property
    def _column_names(self) -> ColumnNames:
        return getattr(self, "feature_names_in_", None)

    @property
    def _output_kind(self) -> str:
        """The container that `set_output` or scikit-learn's config selects, such as "pandas"."""
        config = getattr(self, "_sklearn_output_config", {})
        return str(config.get("transform") or get_config()["transform_output"])

    def _to_transform_output(self, result: Array | Csr, like: Any) -> Any:
        """Like `_to_matrix_output`, but on the host if `set_output` will wrap the result."""
        return self._to_matrix_output(result, like if self._output_kind == "default" else None)

    def _to_matrix_output(self, result: Array | Csr, like: Any) -> Any:
        """Like `to_output_array`, but SciPy sparse array input gives a `csr_array`."""
        result = to_output_array(result, like)
        is_array = isinstance(like, scipy.sparse.sparray) and scipy.sparse.issparse(result)
        return scipy.sparse.csr_array(result) if is_array else result

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = True
        tags.transformer_tags.preserves_dtype = ["float64", "float32"]
        return tags
