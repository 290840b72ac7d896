"""Converts the containers that users pass to arrays, sparse matrices and flat data frames."""

from typing import Any

import numpy as np

from gpuclust._arrays import is_on_gpu, is_sparse, to_host
from gpuclust._arrays.transfers import as_cupy, widen_reduced_floats
from gpuclust._base.frames import expand_list_columns
from gpuclust._base.sparse_structure import check_sparse_structure


def unwrap_array(value: Any, name: str) -> Any:
    """Convert tensors and Dask arrays, keeping masks, and check the indices of sparse matrices."""
    if hasattr(value, "__dask_graph__"):
        # `np.asarray` would drop the masks of the blocks.
        value = value.compute()
    if is_sparse(value):
        check_sparse_structure(value, name)
        return value
    if is_on_gpu(value):
        return as_cupy(value)
    if isinstance(value, list | tuple):
        has_masks = np.ma.MaskedArray in set(map(type, value))
        return np.ma.stack(value) if has_masks else value
    value = widen_reduced_floats(value)
    return np.asarray(value.detach()) if hasattr(type(value), "detach") else value


def unwrap_input(X: Any, name: str) -> Any:
    """Return `unwrap_array(X)`, with its list columns expanded."""
    return expand_list_columns(unwrap_array(X, name), name)


def check_unmasked(value: Any, name: str) -> Any:
    """Return `unwrap_array(value)`, or raise a `ValueError` if it has masked entries."""
    value = unwrap_array(value, name)
    if not isinstance(value, np.ma.MaskedArray):
        return value
    if np.ma.is_masked(value):
        index = np.argwhere(np.ma.getmaskarray(value))[0].tolist()
        raise ValueError(
            f"Input {name} has masked values (first at index {index}). Drop those rows, or fill "
            "them with `numpy.ma.filled` or an imputer from gpuclust.impute."
        )
    return value.data


def read_host_array(value: Any, name: str, dtype: Any = None) -> np.ndarray:
    """Return an array argument of any library as a NumPy array. Masked entries raise."""
    return np.asarray(to_host(check_unmasked(value, name)), dtype)


def fill_masked(value: Any) -> Any:
    """Replace masked entries by NaN among numbers, NaT among dates, and otherwise None."""
    if not isinstance(value, np.ma.MaskedArray):
        return value
    if not np.ma.is_masked(value):
        return value.data
    data, mask = value.data, np.ma.getmaskarray(value)
    if data.dtype.kind in "biufc":
        return np.where(mask, np.nan, data)
    if data.dtype.kind in "Mm":
        return np.where(mask, np.array("NaT", data.dtype), data)
    return np.where(mask, np.array(None), data.astype(object))
