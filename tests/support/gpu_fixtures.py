"""The GPU of a CUDA test: a real one, or the PTX emulator behind the fake CuPy."""

import contextlib
import ctypes
import functools
import os
from typing import Any, NamedTuple
from unittest import mock

import pytest

from gpuclust_kernels.backends.cuda import target
from tests.support import fake_cupy, ptx_emulator
from tests.support.ptx_emulator.assembler import find_ptxas

#: Set to a compute capability such as "90" to emulate that GPU, even where there is a real one.
EMULATE_VARIABLE = "GPUCLUST_TEST_EMULATE"
#: Set to give each array its own allocation: compute-sanitizer cannot detect overruns in a pool.
NO_POOL_VARIABLE = "GPUCLUST_TEST_NO_POOL"


@functools.cache
def uses_real_gpu():
    if os.environ.get(EMULATE_VARIABLE):
        return False
    try:
        driver = ctypes.CDLL("libcuda.so.1")
    except OSError:
        return False
    n_gpus = ctypes.c_int()
    failed = driver.cuInit(0) or driver.cuDeviceGetCount(ctypes.byref(n_gpus))
    return not failed and n_gpus.value > 0


@functools.cache
def get_spill_bytes(ptx):
    return ptx_emulator.assemble_ptx(ptx).spill_bytes


def check_no_spills(ptx):
    if spilled := get_spill_bytes(ptx):
        entry = ptx.partition(".entry")[2].partition("(")[0]
        pytest.fail(f"{spilled} bytes of registers are spilled in{entry[:300]}")


load_emulated_kernel = functools.cache(ptx_emulator.Kernel)


class Launch(NamedTuple):
    kernel: Any
    signature: tuple
    items: int

    @property
    def name(self):
        return getattr(self.kernel, "function", type(self.kernel)).__name__


@contextlib.contextmanager
def record_launches():
    """Yield a list to which a `Launch` is appended for each kernel launch on the GPU."""
    launches, runner = [], target.load_runner

    def load_recording_runner(kernel, signature):
        def record_launch(items, *arguments):
            launches.append(Launch(kernel, signature, items))
            runner(kernel, signature)(items, *arguments)

        return record_launch

    with mock.patch.object(target, "load_runner", load_recording_runner):
        yield launches


class EmulatedGpu:
    emulated = True
    xp = fake_cupy.MODULES["cupy"]
    counters = fake_cupy.counters

    def __init__(self):
        self.order = {}

    def load_kernel(self, ptx, device_id=0, dynamic_shared_bytes=0):
        check_no_spills(ptx)
        kernel = load_emulated_kernel(ptx)

        def launch_kernel(grid, block, args):
            if device_id != self.xp.cuda.Device().id:
                raise ValueError(f"a kernel of device {device_id} is launched on another")
            arguments = fake_cupy.unwrap_arguments(args)
            kernel(grid, block, arguments, shared_mem=dynamic_shared_bytes, **self.order)

        return launch_kernel

    @contextlib.contextmanager
    def schedule(self, *, reverse=False, interleave=False):
        """Change the thread order of the launches in this context; see `ptx_emulator.Kernel`."""
        outer, self.order = self.order, {"reverse": reverse, "interleave": interleave}
        try:
            yield
        finally:
            self.order = outer


class RealGpu:
    emulated = False

    def __init__(self, load_on_hardware):
        import cupy

        if os.environ.get(NO_POOL_VARIABLE):
            cupy.cuda.set_allocator(None)
        self.xp, self.load_on_hardware = cupy, load_on_hardware
        # Nothing is counted here; tests that read counters request that fixture, and skip.
        self.counters = fake_cupy.Counters()

    def load_kernel(self, ptx, device_id=0, dynamic_shared_bytes=0):
        if find_ptxas():
            # The assembler on a GPU machine may be older than the PTX; CI checks with its own.
            with contextlib.suppress(RuntimeError):
                check_no_spills(ptx)
        return self.load_on_hardware(ptx, device_id, dynamic_shared_bytes)

    def schedule(self, *, reverse=False, interleave=False):
        return contextlib.nullcontext()
