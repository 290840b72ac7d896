"""Runs kernels on the current CUDA device: a thread for each item, a block for each tile task."""

import functools
from typing import Any

import numpy as np

from gpuclust_kernels.backends.cuda import loader
from gpuclust_kernels.backends.cuda.tile import layout, make_entry
from gpuclust_kernels.distances.prefilter import UNORDERED
from gpuclust_kernels.runtime import compile_cache
from gpuclust_kernels.runtime.function_cloner import get_fingerprint
from gpuclust_kernels.runtime.interruption import call_interruptibly
from gpuclust_kernels.runtime.kernel import Kernel, Runner, TileKernel

LANES = 1
PANEL = layout.PANEL
#: The tile's asynchronous copies need each row contiguous.
INTERLEAVED_ROWS = 1
FILL_WORDS = 4
BYTE_PRODUCTS = False
TASKS = 1024
#: About four times as many blocks as a large GPU runs at once.
TILE_TASKS = 1024
TILE_QUERIES = layout.BLOCK_QUERIES
WARP_SIZE = layout.WARP_SIZE
ITEM_THREADS = 128
_MAX_SPLITS = 128


def _get_lane_count(kernel: Kernel) -> int:
    return WARP_SIZE if kernel.by_warp else 1


def get_dynamic_shared_bytes(kernel: Kernel, capability: str) -> int:
    """Return the dynamic shared memory that a kernel's launch needs."""
    if not isinstance(kernel, TileKernel):
        return 0
    return layout.choose_shape(kernel.score, int(capability)).dynamic_shared_bytes


@functools.cache
def get_ptx(kernel: Kernel, signature: tuple[Any, ...], capability: str) -> str:
    """Return a kernel's PTX for a compute capability such as "90"."""
    is_tile = isinstance(kernel, TileKernel)
    function = (
        make_entry(kernel, int(capability)) if isinstance(kernel, TileKernel) else kernel.function
    )
    cc, lanes = divmod(int(capability), 10), _get_lane_count(kernel)

    def build_entry() -> bytes:
        from gpuclust_kernels.backends.cuda.compiler import compile_kernel

        return compile_kernel(function, signature, cc, is_tile, lanes).encode()

    inputs = get_fingerprint(function), signature, cc, lanes, loader.get_toolchain_versions()
    cache_key = compile_cache.make_key("cuda", function.__name__, *inputs)
    return compile_cache.get_or_build(cache_key, build_entry).decode()


@functools.cache
def _load_ptx(kernel: Kernel, signature: tuple[Any, ...], capability: str, device_id: int) -> str:
    """Call `get_ptx` so that Ctrl-C is handled during a compilation."""
    import cupy

    def compile_on_device() -> str:
        # The compiler queries its thread's current context, and would create one on GPU 0.
        with cupy.cuda.Device(device_id):
            return get_ptx(kernel, signature, capability)

    return call_interruptibly(compile_on_device)


def flatten_argument(value: Any) -> list[Any]:
    """Flatten an argument into the scalars and pointers of the compiler's calling convention."""
    if isinstance(value, tuple):
        return [part for field in value for part in flatten_argument(field)]
    if isinstance(value, int):
        return [np.int64(value)]
    if isinstance(value, np.generic):
        return [value]
    strides = [1]
    for extent in value.shape[:0:-1]:
        strides.insert(0, strides[0] * extent)
    return [value, value, *map(np.int64, (0, *value.shape, *strides))]


def load_runner(kernel: Kernel, signature: tuple[Any, ...]) -> Runner:
    """Compile or load a kernel."""
    import cupy

    device = cupy.cuda.Device()
    capability = device.compute_capability
    shared_bytes = get_dynamic_shared_bytes(kernel, capability)
    ptx = _load_ptx(kernel, signature, capability, device.id)
    launch = loader.load_kernel(ptx, device.id, shared_bytes)

    def launch_kernel(n_items: int, arguments: tuple[Any, ...], _cost: float) -> None:
        if isinstance(kernel, TileKernel):
            # If order does not matter, splitting lets a few tasks occupy the whole GPU.
            can_split = kernel.epilogue == UNORDERED
            split_count = min(TILE_TASKS // n_items + 1, _MAX_SPLITS) if can_split else 1
            blocks, threads = n_items * split_count, TILE_QUERIES
        else:
            blocks, threads = -(-n_items * _get_lane_count(kernel) // ITEM_THREADS), ITEM_THREADS
        launch((blocks,), (threads,), tuple(flatten_argument((n_items, arguments))))

    return launch_kernel
