"""Compiles a kernel with numba."""

from typing import Any

import numba
import numpy as np
from numba import types

from gpuclust_kernels.backends.cpu import primitives
from gpuclust_kernels.backends.cpu.datatypes import UncheckedArray
from gpuclust_kernels.runtime import single_thread
from gpuclust_kernels.runtime.function_cloner import Cloner
from gpuclust_kernels.runtime.kernel import ArrayType, TupleType
from gpuclust_kernels.runtime.primitives import Function

# Without _nrt=False, every array passed to a helper is reference-counted with atomics.
_OPTIONS = {"_nrt": False, "error_model": "numpy", "no_cfunc_wrapper": True}
_cloner = Cloner(
    numba.njit(forceinline=True, no_cpython_wrapper=True, **_OPTIONS),
    vars(single_thread) | vars(primitives),
)


def _to_numba_type(argument_type: Any) -> Any:
    if isinstance(argument_type, TupleType):
        field_types = [_to_numba_type(field) for field in argument_type.field_types]
        return types.BaseTuple.from_types(field_types, argument_type.cls)
    assert isinstance(argument_type, ArrayType)
    dtype = numba.from_dtype(np.dtype(argument_type.dtype))
    return UncheckedArray(dtype, argument_type.ndim) if argument_type.ndim else dtype


def compile_loop(item: Function, step: int, signature: tuple[Any, ...], name: str) -> Any:
    """Compile `run_loop(start, stop, arguments)` and return numba's result."""

    def run_loop(start: int, stop: int, arguments: tuple[Any, ...]) -> None:
        while start < stop:
            item(start, *arguments)
            start += step

    clone = _cloner.clone_function(run_loop)
    clone.__qualname__ = name
    arguments = types.Tuple([_to_numba_type(argument_type) for argument_type in signature])
    loop_signature = types.int64, types.int64, arguments
    return numba.njit([loop_signature], nogil=True, **_OPTIONS)(clone).overloads[loop_signature]
