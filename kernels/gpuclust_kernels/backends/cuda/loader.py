"""Assembles PTX and loads it through the CUDA driver."""

import functools
import importlib.metadata
import re
from pathlib import Path
from typing import Any

from gpuclust_kernels.runtime import compile_cache

#: CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES
_MAX_DYNAMIC_SHARED_SIZE = 8


@functools.cache
def get_toolchain_versions() -> tuple[Any, ...]:
    """Identify what generates and assembles PTX, without the compiler's slow import."""
    from cuda.bindings import nvjitlink
    from cuda.pathfinder import load_nvidia_dynamic_lib

    # libnvvm reports one version for many toolkits, so its file size identifies it.
    nvvm_size = Path(load_nvidia_dynamic_lib("nvvm").abs_path).stat().st_size
    return importlib.metadata.version("numba-cuda-mlir"), nvvm_size, nvjitlink.version()


@functools.cache
def load_kernel(ptx: str, device_id: int, dynamic_shared_bytes: int = 0) -> Any:
    """Return a kernel that is called as `(grid, block, arguments)` on CuPy's current stream."""
    import cupy

    architecture = f"sm_{cupy.cuda.Device(device_id).compute_capability}"

    def assemble_cubin() -> bytes:
        from cuda.core import Linker, LinkerOptions, ObjectCode

        linker = Linker(ObjectCode.from_ptx(ptx.encode()), options=LinkerOptions(arch=architecture))
        return bytes(linker.link("cubin").code)

    # Assembled here, because a driver older than the toolkit rejects the toolkit's PTX.
    cache_key = compile_cache.make_key("cuda", "cubin", ptx, architecture, get_toolchain_versions())
    module = cupy.cuda.Module()
    module.load(compile_cache.get_or_build(cache_key, assemble_cubin))
    (name,) = re.findall(r"\.entry\s+([\w$]+)", ptx)
    function = module.get_function(name)
    if dynamic_shared_bytes:
        attribute = function.ptr, _MAX_DYNAMIC_SHARED_SIZE, dynamic_shared_bytes
        cupy.cuda.driver.funcSetAttribute(*attribute)
    return functools.partial(function, shared_mem=dynamic_shared_bytes)
