"""Enforces a memory limit in the array allocator, so that it does not depend on estimates."""

import contextlib
import math
import weakref
from collections.abc import Iterator
from contextvars import ContextVar
from typing import Any, Protocol

import numpy as np

from gpuclust_kernels.runtime.lazy_import import import_lazily

# Libraries do not expect the allocation of a scalar or a short vector to fail.
_MIN_CHECKED_BYTES = 2**12


class _Allocator(Protocol):
    @property
    def remaining_bytes(self) -> int: ...
    @property
    def rejected_bytes(self) -> int: ...
    def raise_limit(self, size: int) -> None: ...
    def activate(self) -> contextlib.AbstractContextManager[None]: ...
    def bypass(self) -> contextlib.AbstractContextManager[None]: ...


#: The enforcing allocator of this context, and its GPU index (None for the host).
_active: ContextVar[tuple[_Allocator, int | None] | None] = ContextVar("allocator", default=None)


class _Allocation:
    """Owns a pointer from the wrapped allocator, which does not support weak references."""

    def __init__(self, pointer: Any) -> None:
        self.pointer = pointer


class _CupyAllocator:
    """CuPy's counterpart of `CountingAllocator`. It wraps whichever allocator is current."""

    def __init__(self, cuda: Any, limit: int) -> None:
        self._cuda, self._limit, self._upstream = cuda, limit, cuda.get_allocator()
        self._sizes: dict[weakref.ref[_Allocation], int] = {}
        self.rejected_bytes = 0

    @property
    def remaining_bytes(self) -> int:
        return self._limit - sum(self._sizes.copy().values())

    def raise_limit(self, size: int) -> None:
        self._limit += size

    def allocate(self, size: int) -> Any:
        if not size:
            return self._upstream(size)
        if size >= _MIN_CHECKED_BYTES and (excess := size - self.remaining_bytes) > 0:
            self.rejected_bytes = self._limit + excess
            raise MemoryError(f"Cannot allocate {size:,} bytes within a limit of {self._limit:,}.")
        pointer = self._upstream(size)
        allocation = _Allocation(pointer)
        # The callback is a built-in method, because Python code there could swallow Ctrl-C.
        self._sizes[weakref.ref(allocation, self._sizes.pop)] = size
        memory = self._cuda.UnownedMemory(pointer.ptr, size, allocation, pointer.device_id)
        return self._cuda.MemoryPointer(memory, 0)

    def activate(self) -> Any:
        return self._cuda.using_allocator(self.allocate)

    def bypass(self) -> Any:
        return self._cuda.using_allocator(self._upstream)


def _get_allocator(gpu: int | None) -> _Allocator | None:
    active = _active.get()
    return active[0] if active is not None and active[1] == gpu else None


def format_bytes(size: float) -> str:
    """Return a size in MiB or GiB."""
    return f"{size / 2**30:,.1f} GiB" if size >= 2**30 else f"{size / 2**20:,.2f} MiB"


@contextlib.contextmanager
def limit_allocations(xp: Any, gpu: int | None, limit: float, limit_name: str) -> Iterator[None]:
    """Raise `MemoryError` instead of letting the arrays of this context exceed `limit` bytes."""
    if _get_allocator(gpu) is not None:
        yield  # Nested calls share the limit of the outermost.
        return
    allocator: _Allocator
    if gpu is None:
        module = import_lazily("gpuclust_kernels.runtime.counting_allocator")
        allocator = module.CountingAllocator(int(min(limit, 2**62)), _MIN_CHECKED_BYTES)
    else:
        allocator = _CupyAllocator(xp.cuda, int(limit))
    token = _active.set((allocator, gpu))
    try:
        with allocator.activate():
            yield
    except Exception as error:
        # SciPy's wrappers of Fortran code report a failed allocation as other exception types.
        if not allocator.rejected_bytes:
            raise
        raise MemoryError(
            f"This call needs at least {format_bytes(allocator.rejected_bytes)}, and {limit_name} "
            f"has {format_bytes(limit)}. Allow more memory, or pass fewer rows."
        ) from error
    finally:
        _active.reset(token)


def get_remaining_bytes(gpu: int | None) -> float:
    """Return the bytes that this context may still allocate on `gpu`, or on the host if None."""
    return math.inf if (allocator := _get_allocator(gpu)) is None else allocator.remaining_bytes


@contextlib.contextmanager
def suspend_limit(gpu: int | None = None) -> Iterator[None]:
    """Suspend the limit of `gpu`, or of the host if None. A nested call may set its own limit."""
    if (allocator := _get_allocator(gpu)) is None:
        yield
        return
    token = _active.set(None)
    try:
        with allocator.bypass():
            yield
    finally:
        _active.reset(token)


def exempt_host_bytes(size: float) -> None:
    """Raise the host's limit by `size` bytes, for the per-row results of a streamed call."""
    if (allocator := _get_allocator(None)) is not None:
        allocator.raise_limit(int(size))


@contextlib.contextmanager
def reserve_host_bytes(size: float) -> Iterator[None]:
    """Count `size` bytes that native code allocates itself toward the limit, in this context."""
    # The pages of this array are never touched, so it takes no physical memory.
    _placeholder = None if _get_allocator(None) is None else np.empty(int(size), np.uint8)
    yield


def charge_host_bytes(size: float) -> None:
    """Count `size` bytes of future Python objects toward the limit, until the call ends."""
    with reserve_host_bytes(size):
        exempt_host_bytes(-min(size, max(get_remaining_bytes(None), 0)))
