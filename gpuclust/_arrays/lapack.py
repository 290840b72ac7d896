"""Dense factorizations that Ctrl-C can interrupt, and whose workspace counts toward the limit."""

import ctypes
import functools
import math
from collections.abc import Callable
from typing import Any

import numpy as np
from scipy.linalg import cython_lapack, lapack

from gpuclust._arrays.allocation import reserve_host_bytes
from gpuclust._arrays.blas_threads import limit_this_thread
from gpuclust._arrays.transfers import Array, get_namespace, is_on_gpu
from gpuclust_kernels.runtime.interruption import call_interruptibly, raise_if_cancelled

# Even an SVD of this many multiplications ends within a few tenths of a second.
_MIN_INTERRUPTIBLE_OPERATIONS = 2**27
# SciPy's wrappers cost less for each call than ctypes, but they hold the GIL.
_MIN_SIZE_WITHOUT_GIL = 1024
#: What `numpy.linalg` allocates with `malloc`, in copies of one matrix.
_WORKSPACE_COPIES = {"cholesky": 1, "eigh": 3, "eigvalsh": 1, "inv": 2, "qr": 1, "svd": 5}


def run_solver[ResultT](
    solver: Callable[[], ResultT], like: object, operation_count: float
) -> ResultT:
    """Return `solver()`. A long computation on the host runs through `call_interruptibly`."""
    if operation_count < _MIN_INTERRUPTIBLE_OPERATIONS or is_on_gpu(like):
        return solver()

    def solve_on_one_thread() -> ResultT:
        raise_if_cancelled()
        with limit_this_thread():
            return solver()

    return call_interruptibly(solve_on_one_thread)


def call_linalg(name: str, matrix: Array, **options: Any) -> Any:
    """Call a function of `numpy.linalg` or `cupy.linalg` on a matrix or a stack of matrices."""
    function = functools.partial(getattr(get_namespace(matrix).linalg, name), matrix, **options)
    if matrix.size < 2**12 or is_on_gpu(matrix):
        return function()
    matrix_shape = matrix.shape[-2:]
    with reserve_host_bytes(_WORKSPACE_COPIES[name] * 8 * math.prod(matrix_shape)):
        # Small matrices run far below the processor's peak.
        return run_solver(function, matrix, matrix.size * max(min(matrix_shape), 64))


@functools.cache
def _load_routine(name: str) -> Any:
    capsule = vars(cython_lapack)["__pyx_capi__"][name]
    get_name = ctypes.PYFUNCTYPE(ctypes.c_char_p, ctypes.py_object)
    get_pointer = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)
    capsule_name = get_name(("PyCapsule_GetName", ctypes.pythonapi))(capsule)
    address = get_pointer(("PyCapsule_GetPointer", ctypes.pythonapi))(capsule, capsule_name)
    return ctypes.CFUNCTYPE(None)(address)


def _call_without_gil(name: str, *arguments: bytes | int | np.ndarray) -> int:
    """Call a LAPACK routine on Fortran-ordered float64 arrays, and return its `info`."""

    def call_routine() -> int:
        # On little-endian machines, these are valid for 32-bit and 64-bit LAPACK integers alike.
        info = ctypes.c_int64()
        pointers = [
            ctypes.byref(ctypes.c_int64(value))
            if isinstance(value, int)
            else getattr(value, "ctypes", value)
            for value in arguments
        ]
        _load_routine(name)(*pointers, ctypes.byref(info))
        return info.value

    return run_solver(call_routine, None, math.inf)


def factor_cholesky(
    matrix: np.ndarray, *, lower: bool, overwrite: bool = False
) -> tuple[np.ndarray, int]:
    """Return a host matrix's triangular Cholesky factor, and `dpotrf`'s status."""
    if (size := len(matrix)) < _MIN_SIZE_WITHOUT_GIL:
        return lapack.dpotrf(matrix, lower, True, overwrite)
    factor = np.array(matrix, np.float64, order="F", copy=None if overwrite else True)
    status = _call_without_gil("dpotrf", b"L" if lower else b"U", size, factor, size)
    for index, column in enumerate(factor.T if lower else factor):
        column[:index] = 0
    return factor, status


def invert_triangular(matrix: np.ndarray, *, lower: bool) -> np.ndarray:
    """Return the inverse of a triangular host matrix."""
    if (size := len(matrix)) < _MIN_SIZE_WITHOUT_GIL:
        return lapack.dtrtri(matrix, lower)[0]
    inverse = np.array(matrix, np.float64, order="F")
    _call_without_gil("dtrtri", b"L" if lower else b"U", b"N", size, inverse, size)
    return inverse


def solve_cholesky(lower_factor: np.ndarray, right_sides: np.ndarray) -> np.ndarray:
    """Solve a system for each column of `right_sides`, given its Fortran-ordered factor."""
    if (size := len(lower_factor)) < _MIN_SIZE_WITHOUT_GIL:
        return lapack.dpotrs(lower_factor, right_sides, True)[0]
    factor, solution = np.asfortranarray(lower_factor), np.array(right_sides, np.float64, order="F")
    _call_without_gil("dpotrs", b"L", size, solution.shape[1], factor, size, solution, size)
    return solution
