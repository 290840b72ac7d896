"""Fixtures that run a test on the CPU and on a GPU, real or emulated."""

import contextlib
import os
import signal
from pathlib import Path

import pytest

from tests.support import fake_cupy
from tests.support.fake_cupy.counters import reset_allocations
from tests.support.gpu_fixtures import EMULATE_VARIABLE, EmulatedGpu, RealGpu, uses_real_gpu
from tests.support.ptx_emulator.no_driver import mock_driver


def pytest_addoption(parser):
    parser.addoption("--full", action="store_true", help="also run the slow, exhaustive cases")


def pytest_configure():
    cache = Path(__file__).parents[1] / ".cache" / "kernels"
    os.environ.setdefault("GPUCLUST_CACHE_DIR", str(cache))
    os.environ["GPUCLUST_DEVICE"] = "cpu"
    if capability := os.environ.get(EMULATE_VARIABLE):
        fake_cupy.machine.compute_capability = capability
    if not uses_real_gpu():
        mock_driver(divmod(int(fake_cupy.machine.compute_capability), 10))


@pytest.hookimpl(tryfirst=True)  # before -m selects by marker
def pytest_collection_modifyitems(config, items):
    for item in items:
        if "cuda" in item.fixturenames:
            item.add_marker(pytest.mark.cuda)
    if not config.getoption("--full"):
        config.hook.pytest_deselected(items=[i for i in items if i.get_closest_marker("full")])
        items[:] = [item for item in items if not item.get_closest_marker("full")]


@pytest.fixture(scope="session")
def full(request):
    """Whether --full was given."""
    return request.config.getoption("--full")


@pytest.fixture(params=["cpu", pytest.param("cuda", marks=pytest.mark.cuda)])
def device(request, monkeypatch):
    """Each device's name. That device is also the default, even with the fixture `cuda`."""
    if request.param == "cuda" or "cuda" in request.fixturenames:
        request.getfixturevalue("cuda")
    monkeypatch.setenv("GPUCLUST_DEVICE", request.param)
    return request.param


@pytest.fixture
def cuda(monkeypatch):
    """A GPU as the default device, with `.xp`, `.counters`, `.emulated` and `.schedule()`."""
    from gpuclust_kernels.backends.cuda import loader

    gpu = RealGpu(loader.load_kernel) if uses_real_gpu() else EmulatedGpu()
    monkeypatch.setenv("GPUCLUST_DEVICE", "cuda")
    monkeypatch.setattr(loader, "load_kernel", gpu.load_kernel)
    reset_allocations()
    gpu.counters.reset()
    with fake_cupy.install_modules() if gpu.emulated else contextlib.nullcontext():
        yield gpu


@pytest.fixture
def counters(cuda):
    """The fake CuPy's counts of transfers, synchronizations, launches and bytes."""
    if not cuda.emulated:
        pytest.skip("only the fake CuPy has counters")
    return cuda.counters


@pytest.fixture
def default_sigint_handler():
    """Make SIGINT raise `KeyboardInterrupt`, also in a background job, which ignores it."""
    previous = signal.signal(signal.SIGINT, signal.default_int_handler)
    yield
    signal.signal(signal.SIGINT, previous)
