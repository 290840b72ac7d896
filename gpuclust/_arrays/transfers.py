"""Array type predicates, and transfers between the host and a GPU."""

import dataclasses
import importlib
import sys
from collections.abc import Callable
from typing import Any

import numpy as np
import scipy.sparse

from gpuclust._arrays.staging import download_array

#: A NumPy or CuPy array. CuPy has no annotations, so mypy checks both as NumPy's.
type Array = np.ndarray[Any, Any]

_DLPACK_CUDA = (2, 13)  # device memory, managed memory


@dataclasses.dataclass(frozen=True)
class Csr:
    """A sparse matrix on either device: int64 `indptr`, int32 `indices`, no repeated entries."""

    data: Array
    indices: Array
    indptr: Array
    shape: tuple[int, int]

    @property
    def dtype(self) -> np.dtype[Any]:
        return np.dtype(self.data.dtype)

    def get_entry_rows(self) -> Array:
        """Return the row of each stored entry."""
        xp = get_namespace(self)
        return xp.searchsorted(self.indptr, xp.arange(len(self.data)), side="right") - 1

    def map_arrays(self, function: Callable[[Array], Array]) -> "Csr":
        """Return the matrix with `function` applied to each of its arrays."""
        return Csr(function(self.data), function(self.indices), function(self.indptr), self.shape)


def _is_cupy_sparse(value: object) -> bool:
    module = sys.modules.get("cupyx.scipy.sparse")
    return module is not None and bool(module.issparse(value))


def is_sparse(value: object) -> bool:
    """Return whether `value` is a `Csr`, or a SciPy or CuPy sparse matrix."""
    return isinstance(value, Csr) or scipy.sparse.issparse(value) or _is_cupy_sparse(value)


def get_gpu(value: Any) -> int | None:
    """Return the index of the GPU that holds an array of any library, or None."""
    if isinstance(value, Csr) or _is_cupy_sparse(value):
        value = value.data
    if isinstance(value, np.ndarray | type) or not hasattr(type(value), "__dlpack_device__"):
        return None
    device_type, gpu_index = value.__dlpack_device__()
    return int(gpu_index) if device_type in _DLPACK_CUDA else None


def is_on_gpu(value: object) -> bool:
    """Return whether `value` is a CUDA array or sparse matrix of any library."""
    return type(value) is not np.ndarray and get_gpu(value) is not None


def get_namespace(value: object) -> Any:
    """Return `numpy` or `cupy`, whichever holds this array."""
    return importlib.import_module("cupy") if is_on_gpu(value) else np


def import_scipy(module: str, like: object) -> Any:
    """Return a SciPy submodule such as "fft", or its CuPy counterpart if `like` is on a GPU."""
    return importlib.import_module(f"{'cupyx.' if is_on_gpu(like) else ''}scipy.{module}")


def get_stored_values(matrix: Array | Csr) -> Array:
    """Return the `data` of a `Csr`, or a dense array itself."""
    return matrix.data if isinstance(matrix, Csr) else matrix


def widen_reduced_floats(value: Any) -> Any:
    """Cast bfloat16 and 8-bit floats, which NumPy lacks, to float32 in the array's own library."""
    dtype = getattr(value, "dtype", None)
    if dtype is None or (isinstance(dtype, np.dtype) and dtype.isbuiltin == 1):
        return value
    if not str(dtype).rpartition(".")[2].startswith(("bfloat16", "float8")):
        return value
    return value.astype(np.float32) if hasattr(value, "astype") else value.float()


def as_cupy(value: Any) -> Array:
    """View a CUDA array of any library as CuPy's. Only `widen_reduced_floats` makes a copy."""
    import cupy

    if not isinstance(value, cupy.ndarray):
        # torch cannot export a tensor that requires gradients.
        value = value.detach() if hasattr(value, "detach") else value
        value = cupy.from_dlpack(widen_reduced_floats(value))
    if value.dtype.isbuiltin == 1:
        return value
    with value.device:
        return widen_reduced_floats(value)


def to_host(value: Any) -> Any:
    """Return an array or sparse matrix on the host. Other values are returned unchanged."""
    if not is_on_gpu(value):
        return value
    if isinstance(value, Csr):
        return value.map_arrays(to_host)
    return value.get() if _is_cupy_sparse(value) else download_array(as_cupy(value))


def to_csr_matrix(matrix: Array | Csr) -> Any:
    """Return a `Csr` as SciPy's or CuPy's `csr_matrix`, in entry order, and an array unchanged."""
    if not isinstance(matrix, Csr):
        return matrix
    index_type = np.int32 if len(matrix.data) < 2**31 else np.int64
    indices, indptr = (a.astype(index_type, copy=False) for a in (matrix.indices, matrix.indptr))
    sparse = import_scipy("sparse", matrix)
    return sparse.csr_matrix((matrix.data, indices, indptr), shape=matrix.shape)
