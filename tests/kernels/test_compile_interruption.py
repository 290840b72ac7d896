"""Ctrl-C is raised immediately while a kernel compiles or loads, and the compilers stay usable."""

import ctypes
import signal
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from numba.core.codegen import JITCodeLibrary
from numpy.testing import assert_array_equal

from gpuclust._arrays import resolve_device, to_host
from gpuclust_kernels.runtime.interruption import join_cancelled_calls
from gpuclust_kernels.runtime.kernel import Kernel

pytestmark = pytest.mark.usefixtures("default_sigint_handler")


@pytest.fixture(autouse=True)
def _isolate_cache(tmp_path, monkeypatch):
    monkeypatch.setenv("GPUCLUST_CACHE_DIR", str(tmp_path))


def write_index(index, output):
    output[index] = index


def check_interrupt_and_retry(device, monkeypatch, owner, name):
    """Raise SIGINT inside `owner.name`, and block there until the caller has handled it."""
    original, is_handled, waits = getattr(owner, name), threading.Event(), []

    def interrupt_and_call(*arguments, **options):
        if not waits:
            # Like llvmlite's, this callback discards exceptions.
            ctypes.CFUNCTYPE(None)(lambda: signal.raise_signal(signal.SIGINT))()
            waits.append(is_handled.wait(30))
        return original(*arguments, **options)

    monkeypatch.setattr(owner, name, interrupt_and_call)
    kernel, output = Kernel(write_index), resolve_device(device).xp.zeros(5, np.int64)
    with pytest.raises(KeyboardInterrupt):
        kernel(5, output)
    is_handled.set()
    join_cancelled_calls()
    assert waits == [True]
    assert not to_host(output).any()
    kernel(5, output)
    assert_array_equal(to_host(output), np.arange(5))


def test_interrupt_during_cpu_compilation_and_loading(monkeypatch, tmp_path):
    for _cache_state in "empty", "filled":
        check_interrupt_and_retry("cpu", monkeypatch, JITCodeLibrary, "_finalize_final_module")
        assert len(list(tmp_path.glob("cpu_write_index_*"))) == 1


def test_interrupt_during_cuda_compilation(cuda, monkeypatch):
    from gpuclust_kernels.backends.cuda import compiler

    check_interrupt_and_retry("cuda", monkeypatch, compiler, "compile_ptx")


def test_other_threads_can_compile():
    output = np.zeros(5, np.int64)
    with ThreadPoolExecutor(1) as executor:
        executor.submit(Kernel(write_index), 5, output).result()
    assert_array_equal(output, np.arange(5))
