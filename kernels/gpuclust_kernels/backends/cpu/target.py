"""Runs kernels on the CPU, as `nogil` loops over chunks of a range."""

import functools
import math
import pickle
from typing import Any

import numba
from numba.core.compiler import CompileResult
from numba.core.compiler_lock import global_compiler_lock
from numba.core.registry import cpu_target

from gpuclust_kernels.backends.cpu import simd_features
from gpuclust_kernels.backends.cpu.tile import make_tile
from gpuclust_kernels.runtime import compile_cache, thread_pool
from gpuclust_kernels.runtime.forking import delay_forks
from gpuclust_kernels.runtime.function_cloner import get_fingerprint
from gpuclust_kernels.runtime.interruption import call_interruptibly
from gpuclust_kernels.runtime.kernel import Kernel, Runner, TileKernel
from gpuclust_kernels.runtime.primitives import SLICE

LANES, PANEL, BYTE_PRODUCTS = simd_features.LANES, simd_features.PANEL, simd_features.BYTE_PRODUCTS
TASKS = TILE_TASKS = 8 * thread_pool.count_cores()
TILE_QUERIES = 12
INTERLEAVED_ROWS = PANEL
FILL_WORDS = 96

# Long enough to amortize the GIL handoff, short enough to balance the threads.
_CHUNK_NANOSECONDS = 250_000


def _load_kernel(kernel: Kernel, signature: tuple[Any, ...]) -> Any:
    if isinstance(kernel, TileKernel):
        function = make_tile(kernel.score, kernel.consume, kernel.parameter)
    else:
        function = kernel.function
    step = LANES if kernel.across_lanes else 1
    machine = numba.__version__, simd_features.CPU_NAME, simd_features.FEATURES, LANES
    inputs = get_fingerprint(function), step, signature, machine
    cache_key = compile_cache.make_key("cpu", function.__name__, *inputs)
    compiled = []

    def build_entry() -> bytes:
        from gpuclust_kernels.backends.cpu.compiler import compile_loop

        compiled.append(compile_loop(function, step, signature, cache_key))
        return bytes(numba.core.serialize.dumps(compiled[0]._reduce()))

    # numba's own index is keyed on one file's time stamp, which misses edits to callees.
    stored = compile_cache.get_or_build(cache_key, build_entry)
    if compiled:
        return compiled[0]
    return CompileResult._rebuild(cpu_target.target_context, *pickle.loads(stored))


@functools.cache
def load_runner(kernel: Kernel, signature: tuple[Any, ...]) -> Runner:
    """Compile or load a kernel."""

    def load_under_lock() -> Any:
        with delay_forks(), global_compiler_lock:
            return _load_kernel(kernel, signature)

    # Not in the main thread, even from the cache: LLVM's callbacks discard a KeyboardInterrupt.
    compiled = call_interruptibly(load_under_lock)
    alignment = SLICE if kernel.across_lanes else 1

    def launch_kernel(n_items: int, arguments: tuple[Any, ...], cost: float) -> None:
        n_chunks = math.ceil(n_items * cost / _CHUNK_NANOSECONDS)
        if n_chunks > 1:
            # With few chunks, a remainder would leave the other threads idle.
            n_chunks += -n_chunks % thread_pool.get_thread_count()
        size = math.ceil(n_items / max(n_chunks, 1) / alignment) * alignment
        loop = compiled.entry_point
        thread_pool.run_chunks(lambda start, stop: loop(start, stop, arguments), n_items, size)

    return launch_kernel
