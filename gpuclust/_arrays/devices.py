"""Device selection, and the context in which a computation runs on a device."""

import contextlib
import dataclasses
import enum
import functools
import importlib.util
import math
import os
import sys
import warnings
from collections.abc import Iterator
from contextvars import ContextVar
from typing import Any, NamedTuple, overload

import numpy as np

from gpuclust._arrays import cgroups, staging
from gpuclust._arrays.allocation import limit_allocations
from gpuclust._arrays.blas_threads import limit_this_thread, process_limit
from gpuclust._arrays.precision import full_precision
from gpuclust._arrays.transfers import Array, Csr, as_cupy, get_gpu, is_on_gpu, is_sparse, to_host
from gpuclust._config import check_device_name, check_n_jobs, get_config
from gpuclust_kernels.common.transpose import ROWS, transpose_rows
from gpuclust_kernels.runtime import thread_pool

_MIN_CAPABILITY = 75
# Below this size, NumPy converts Fortran order to C order as fast as the kernel does.
_MIN_KERNEL_SIZE = 2**17
# A generous bound on a fit's memory for each input value, apart from n × n matrices.
_MAX_BYTES_PER_VALUE = 2**11
# Each thread has its own temporaries, so a small `memory_limit` allows only few threads.
_THREAD_BYTES = 2**23
_FLOAT_DTYPES = np.dtype(np.float32), np.dtype(np.float64)
_DRIVER_FILES = ("/dev/nvidiactl", "/dev/dxg", r"C:\Windows\System32\nvcuda.dll")
_CUDA_INITIALIZATION_ERROR = 3
_FORK_HINT = "use multiprocessing's 'spawn' or 'forkserver' start method"
#: The process in which this module started CUDA, which a forked child cannot use.
_cuda_process_ids: set[int] = set()
_recorded_devices: ContextVar[list["Device"] | None] = ContextVar("recorded_devices", default=None)


class Cost(enum.Enum):
    """The cost class of an algorithm: how its work grows with the input's stored values."""

    #: A few passes, so the upload takes as long as the CPU's whole computation. Work: values.
    LINEAR = enum.auto()
    #: Many small dependent steps, each bound by launch latency. Work: values.
    SEQUENTIAL = enum.auto()
    #: Repeated passes. Work: values × centers.
    ITERATIVE = enum.auto()
    #: A Gram matrix and its eigenvectors. Work: values × min(rows, columns).
    COVARIANCE = enum.auto()
    #: All distances, reduced on the device. Work: values × rows of the other operand.
    PAIRWISE = enum.auto()
    #: As `PAIRWISE`, but the matrix is downloaded, which only many columns amortize.
    MATRIX = enum.auto()
    #: Many passes over a neighbor graph or a square matrix, at any column count. Work: rows.
    GRAPH = enum.auto()


class Threshold(NamedTuple):
    """The smallest host input that "auto" sends to a GPU."""

    min_work: float
    min_columns: int = 0


GPU_THRESHOLDS = {
    Cost.LINEAR: Threshold(math.inf),
    Cost.SEQUENTIAL: Threshold(math.inf),
    Cost.ITERATIVE: Threshold(2**28),
    Cost.COVARIANCE: Threshold(2**36, min_columns=512),
    Cost.PAIRWISE: Threshold(2**33),
    Cost.MATRIX: Threshold(2**33, min_columns=256),
    Cost.GRAPH: Threshold(10_000),
}


def _to_c_order(value: Any) -> Array:
    """Return a plain, aligned, C-contiguous host array."""
    is_large = isinstance(value, np.ndarray) and value.ndim == 2 and value.size >= _MIN_KERNEL_SIZE
    if not (is_large and value.dtype in _FLOAT_DTYPES and value.flags.fnc and value.flags.aligned):
        return np.require(value, requirements=["C", "A", "E"])
    out = np.empty(value.shape, value.dtype)
    transpose_rows(-(-len(out) // ROWS), np.asarray(value).T, out, cost=ROWS * out.shape[1])
    return out


@dataclasses.dataclass(frozen=True)
class Device:
    """The GPU with index `gpu`, or the CPU if `gpu` is None."""

    gpu: int | None = None

    @property
    def name(self) -> str:
        return "cpu" if self.gpu is None else f"cuda:{self.gpu}"

    @property
    def xp(self) -> Any:
        return np if self.gpu is None else importlib.import_module("cupy")

    @overload
    def put(self, value: Csr) -> Csr: ...
    @overload
    def put(self, value: Any) -> Array: ...
    def put(self, value: Any) -> Array | Csr:
        """Return a C-contiguous array, or a `Csr`, on this device. Copies only if necessary."""
        if isinstance(value, Csr):
            return value.map_arrays(self.put)
        if self.gpu is None:
            return _to_c_order(to_host(value))
        if is_on_gpu(value):
            return self.xp.ascontiguousarray(self.xp.asarray(as_cupy(value)))
        return staging.upload_array(self.xp, np.ascontiguousarray(_to_c_order(value)))


_CPU = Device()


def get_device(value: object) -> Device:
    """Return the device that holds an array."""
    return _CPU if (gpu := get_gpu(value)) is None else Device(gpu)


def _is_installed(module: str) -> bool:
    return sys.modules.get(module) is not None or importlib.util.find_spec(module) is not None


def get_gpu_error(gpu_index: int = 0) -> str | None:
    """Return the reason why GPU `gpu_index` cannot be used, or None if it can."""
    hint = "install gpuclust with its cuda12 or cuda13 extra"
    if not _is_installed("cupy"):
        return f"CuPy is not installed; {hint}"
    if _cuda_process_ids - {os.getpid()}:
        return f"CUDA started before this process was forked; {_FORK_HINT}"
    try:
        import cupy

        n_gpus = cupy.cuda.runtime.getDeviceCount()
        _cuda_process_ids.add(os.getpid())
        if gpu_index >= n_gpus:
            return f"there is no GPU {gpu_index}: {n_gpus} found"
        # Unlike `getDeviceCount`, this fails if other code initialized CUDA before a fork.
        cupy.cuda.runtime.getDevice()
        capability = int(cupy.cuda.Device(gpu_index).compute_capability)
    except (ImportError, RuntimeError, OSError) as error:
        message = f"CUDA initialization failed: {str(error).strip()}"
        may_be_forked = getattr(error, "status", None) == _CUDA_INITIALIZATION_ERROR
        return f"{message}. After a fork, {_FORK_HINT}" if may_be_forked else message
    if capability < _MIN_CAPABILITY:
        return f"compute capability {capability / 10} is below {_MIN_CAPABILITY / 10}"
    if not _is_installed("numba_cuda_mlir"):
        return f"numba-cuda-mlir is not installed; {hint}"
    return None


@functools.cache
def _warn_once(reason: str) -> None:
    warnings.warn(f"gpuclust runs on the CPU although a GPU is present: {reason}", stacklevel=5)


def _has_visible_gpu() -> bool:
    has_driver = any(os.access(path, os.F_OK) for path in _DRIVER_FILES)
    return has_driver and os.environ.get("CUDA_VISIBLE_DEVICES") not in ("", "-1")


def _get_size(data: Any) -> tuple[int, int]:
    """Return the row count and stored value count of unvalidated input, without converting it."""
    shape = getattr(data, "shape", None)
    if shape is None and isinstance(data, list | tuple) and data:
        return len(data), len(data) * max(_get_size(data[0])[1], 1)
    if not (isinstance(shape, tuple) and shape):
        return 0, 0
    if is_sparse(data):
        return int(shape[0]), int(len(data.data) if isinstance(data, Csr) else data.nnz)
    return int(shape[0]), int(math.prod(shape))


def should_use_gpu(
    data: object, cost: Cost, *, other: object = None, center_count: int = 1, metric: object = None
) -> bool:
    """Apply the size rule of "auto": True for device input, and for host input with enough work.

    `other` is the second operand of a pairwise computation, by default `data`.
    """
    if is_on_gpu(data) or (other is not None and is_on_gpu(other)):
        return True
    if cost in (Cost.PAIRWISE, Cost.MATRIX) and isinstance(metric, str) and metric == "precomputed":
        cost = Cost.LINEAR
    row_count, work = _get_size(data)
    column_count = work / max(row_count, 1)
    match cost:
        case Cost.ITERATIVE:
            work *= center_count
        case Cost.COVARIANCE:
            work *= min(row_count, int(column_count))
        case Cost.PAIRWISE | Cost.MATRIX:
            work *= row_count if other is None else _get_size(other)[0]
        case Cost.GRAPH:
            work = row_count
    threshold = GPU_THRESHOLDS[cost]
    return work >= threshold.min_work and column_count >= threshold.min_columns


def get_device_name(device: str | None) -> str:
    """Return a validated `device` argument, or the configured device if it is None."""
    return check_device_name(get_config()["device"] if device is None else device)


def resolve_device(
    device: str | None, data: object = None, cost: Cost | None = None, **workload: Any
) -> Device:
    """Resolve a `device` argument. Without a GPU index, the GPU that holds `data` is selected.

    Given a `cost`, "auto" follows `should_use_gpu`, which also takes the `workload` arguments.
    """
    kind, _, index_text = get_device_name(device).partition(":")
    if kind == "cpu" or (kind == "auto" and cost and not should_use_gpu(data, cost, **workload)):
        return _CPU
    # Importing CuPy is slow, so "auto" first checks for a driver.
    if kind == "auto" and not (_has_visible_gpu() or is_on_gpu(data)):
        return _CPU
    gpu_index = int(index_text) if index_text else get_gpu(data)
    reason = get_gpu_error(gpu_index or 0)
    if reason is None:
        return Device(sys.modules["cupy"].cuda.Device().id if gpu_index is None else gpu_index)
    if kind == "cuda":
        raise RuntimeError(f"device='cuda' cannot be used: {reason}")
    _warn_once(reason)
    return _CPU


@contextlib.contextmanager
def record_devices() -> Iterator[list[Device]]:
    """Yield a list to which each `use_device` in this context appends its device."""
    devices: list[Device] = []
    token = _recorded_devices.set(devices)
    try:
        yield devices
    finally:
        _recorded_devices.reset(token)


def _limit_memory(
    device: Device, limit: float, data: object
) -> contextlib.AbstractContextManager[None]:
    """Return a context that enforces `memory_limit`, and a cgroup's limit if `data` is near it."""
    limit_name = "memory_limit"
    if device.gpu is None and data is not None and (cgroup_limits := cgroups.find_memory_limits()):
        # Beyond a cgroup's limit no allocation fails: the kernel kills the process.
        is_near = _get_size(data)[1] * _MAX_BYTES_PER_VALUE > min(cgroup_limits).size
        if is_near and (available := cgroups.get_available_bytes()) < limit:
            limit, limit_name = available, "the cgroup"
    if limit == math.inf:
        return contextlib.nullcontext()
    return limit_allocations(device.xp, device.gpu, limit, limit_name)


@contextlib.contextmanager
def use_device(
    device: Device, n_jobs: int | None = None, *, blas: bool = True, data: object = None
) -> Iterator[Device]:
    """Make a device current, set the number of threads, and enforce the memory limit.

    `blas=False` skips limiting BLAS threads, the largest fixed cost of a call. `data` is the
    input of a fit.
    """
    if (recorded := _recorded_devices.get()) is not None:
        recorded.append(device)
    config = get_config()
    jobs = config["n_jobs"] if n_jobs is None else check_n_jobs(n_jobs)
    n_threads = jobs if jobs > 0 else max(1, thread_pool.count_cores() + 1 + jobs)
    if device.gpu is None and config["memory_limit"] < n_threads * _THREAD_BYTES:
        n_threads = max(1, int(config["memory_limit"] // _THREAD_BYTES))
    with contextlib.ExitStack() as stack:
        if device.gpu is not None:
            stack.enter_context(device.xp.cuda.Device(device.gpu))
            stack.enter_context(full_precision)
        if blas:
            stack.enter_context(process_limit)
        memory_limit = _limit_memory(device, config["memory_limit"], data)
        with thread_pool.use_threads(n_threads), limit_this_thread(), memory_limit:
            yield device
