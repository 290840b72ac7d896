"""Compiles a kernel with numba-cuda-mlir. A cache hit never imports this."""

import re
import threading
from typing import Any

import numpy as np
from numba_cuda_mlir import cuda
from numba_cuda_mlir.numba_cuda import types

from gpuclust_kernels.backends.cuda import primitives, warp_primitives
from gpuclust_kernels.runtime import single_thread
from gpuclust_kernels.runtime.function_cloner import Cloner
from gpuclust_kernels.runtime.kernel import ArrayType, TupleType
from gpuclust_kernels.runtime.primitives import Function


def _as_callee(function: Function) -> Any:
    # Local arrays must be created in the caller's frame. LLVM inlines the rest, in half the time.
    if function.__name__ == primitives.make_lanes.__name__:
        return cuda.jit(device=True, inline="always")(function)
    unrolls = "consteval" in function.__code__.co_names
    options = {"inline": "never", "forceinline": True, "experimental_ast_transforms": unrolls}
    return cuda.jit(device=True, **options)(function)


_cloners = {
    1: Cloner(_as_callee, vars(single_thread) | vars(primitives)),
    warp_primitives.LANES: Cloner(_as_callee, vars(primitives) | vars(warp_primitives)),
}
_FUNCTION = re.compile(
    r"^\.visible \.func\s+(?:\([^)]*\)\s*)?([\w$]+)\([^)]*\)\s*\{.*?^\}", re.M | re.S
)
_CALL = re.compile(r"\bcall(?:\.uni)?\s+(?:\([^)]*\),\s*)?([\w$]+)")
_compile_lock = threading.Lock()


def _to_cuda_type(argument_type: Any) -> Any:
    if isinstance(argument_type, TupleType):
        return types.NamedTuple([*map(_to_cuda_type, argument_type.field_types)], argument_type.cls)
    assert isinstance(argument_type, ArrayType)
    dtype = types.boolean if argument_type.dtype == "bool" else getattr(types, argument_type.dtype)
    return types.Array(dtype, argument_type.ndim, "C") if argument_type.ndim else dtype


def compile_ptx(function: Function, signature: tuple[Any, ...], cc: tuple[int, int]) -> str:
    """Compile an entry point."""
    ptx = str(cuda.compile_ptx(function, signature, cc=cc)[0]).rstrip("\0")
    # Inlined functions are also emitted on their own, which multiplies the assembler's work.
    called = set(_CALL.findall(ptx))
    return _FUNCTION.sub(lambda match: match[0] if match[1] in called else "", ptx)


def compile_kernel(
    function: Function, signature: tuple[Any, ...], cc: tuple[int, int], is_tile: bool, lanes: int
) -> str:
    """Compile `entry(n_items, arguments)`: a tile unchanged, or an item run by `lanes` threads."""
    entry_signature = types.int64, types.Tuple([*map(_to_cuda_type, signature)])
    with _compile_lock:
        if is_tile:
            # Shared memory can be declared only in the entry point itself.
            return compile_ptx(_cloners[lanes].clone_function(function), entry_signature, cc)
        body = _as_callee(_cloners[lanes].clone_function(function))

        def run_item(n_items: int, arguments: tuple[Any, ...]) -> None:
            item = (np.int64(cuda.blockIdx.x) * cuda.blockDim.x + cuda.threadIdx.x) // lanes
            if item < n_items:
                body(item, *arguments)

        return compile_ptx(run_item, entry_signature, cc)
