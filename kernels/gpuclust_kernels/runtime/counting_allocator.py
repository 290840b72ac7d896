"""A NumPy data allocator (NEP 49) that counts live bytes and fails beyond a limit.

NumPy calls an allocator during exception handling, without the GIL and at interpreter shutdown,
so it cannot be a Python callback. It is LLVM IR because numba would take a second to compile it.
"""

import contextlib
import ctypes
import functools
from collections.abc import Iterator
from ctypes import c_char, c_char_p, c_int64, c_uint8, c_void_p, py_object
from typing import Any

import llvmlite.binding as llvm
from numpy._core import _multiarray_umath  # type: ignore[attr-defined]

# Each allocation has a 16-byte header with its size, because `realloc` is not told the old size.
_SOURCE = """
%Counter = type { ptr, ptr, ptr, ptr, ptr, i64, i64, i64, i64 }
declare ptr @PyCapsule_GetContext(ptr)
declare void @Py_DecRef(ptr)

define internal void @add_live_bytes(ptr %counter, i64 %size) {
  %live_field = getelementptr %Counter, ptr %counter, i32 0, i32 7
  %previous = atomicrmw add ptr %live_field, i64 %size monotonic
  ret void
}

define internal ptr @allocate(ptr %counter, i64 %size, i1 %zeroed) {
  %fields = load %Counter, ptr %counter
  %context = extractvalue %Counter %fields, 0
  %limit = extractvalue %Counter %fields, 5
  %min_checked = extractvalue %Counter %fields, 6
  %live_field = getelementptr %Counter, ptr %counter, i32 0, i32 7
  %previous = atomicrmw add ptr %live_field, i64 %size monotonic
  %live = add i64 %previous, %size
  %exceeds = icmp ugt i64 %live, %limit
  %is_checked = icmp uge i64 %size, %min_checked
  %is_rejected = and i1 %exceeds, %is_checked
  %total = add i64 %size, 16
  br i1 %is_rejected, label %reject, label %accept
reject:
  %rejected_field = getelementptr %Counter, ptr %counter, i32 0, i32 8
  store i64 %live, ptr %rejected_field
  br label %fail
accept:
  br i1 %zeroed, label %use_calloc, label %use_malloc
use_malloc:
  %malloc = extractvalue %Counter %fields, 1
  %uninitialized = call ptr %malloc(ptr %context, i64 %total)
  br label %check
use_calloc:
  %calloc = extractvalue %Counter %fields, 2
  %zeros = call ptr %calloc(ptr %context, i64 %total, i64 1)
  br label %check
check:
  %header = phi ptr [%uninitialized, %use_malloc], [%zeros, %use_calloc]
  %is_null = icmp eq ptr %header, null
  br i1 %is_null, label %fail, label %succeed
fail:
  %negated = sub i64 0, %size
  call void @add_live_bytes(ptr %counter, i64 %negated)
  ret ptr null
succeed:
  store i64 %size, ptr %header
  %data = getelementptr i8, ptr %header, i64 16
  ret ptr %data
}

define ptr @counting_malloc(ptr %counter, i64 %size) {
  %data = call ptr @allocate(ptr %counter, i64 %size, i1 false)
  ret ptr %data
}

define ptr @counting_calloc(ptr %counter, i64 %count, i64 %item_size) {
  %size = mul i64 %count, %item_size
  %data = call ptr @allocate(ptr %counter, i64 %size, i1 true)
  ret ptr %data
}

; Growth is counted but not rejected: it is rare, and the next allocation fails instead.
define ptr @counting_realloc(ptr %counter, ptr %old_data, i64 %size) {
  %is_new = icmp eq ptr %old_data, null
  br i1 %is_new, label %create, label %resize
create:
  %created = call ptr @allocate(ptr %counter, i64 %size, i1 false)
  ret ptr %created
resize:
  %fields = load %Counter, ptr %counter
  %context = extractvalue %Counter %fields, 0
  %realloc = extractvalue %Counter %fields, 3
  %old_header = getelementptr i8, ptr %old_data, i64 -16
  %old_size = load i64, ptr %old_header
  %total = add i64 %size, 16
  %header = call ptr %realloc(ptr %context, ptr %old_header, i64 %total)
  %is_null = icmp eq ptr %header, null
  br i1 %is_null, label %fail, label %succeed
fail:
  ret ptr null
succeed:
  %growth = sub i64 %size, %old_size
  call void @add_live_bytes(ptr %counter, i64 %growth)
  store i64 %size, ptr %header
  %data = getelementptr i8, ptr %header, i64 16
  ret ptr %data
}

define void @counting_free(ptr %counter, ptr %data, i64 %unused_size) {
  %is_null = icmp eq ptr %data, null
  br i1 %is_null, label %done, label %release
release:
  %fields = load %Counter, ptr %counter
  %context = extractvalue %Counter %fields, 0
  %free = extractvalue %Counter %fields, 4
  %header = getelementptr i8, ptr %data, i64 -16
  %size = load i64, ptr %header
  %negated = sub i64 0, %size
  call void @add_live_bytes(ptr %counter, i64 %negated)
  %total = add i64 %size, 16
  call void %free(ptr %context, ptr %header, i64 %total)
  br label %done
done:
  ret void
}

define void @destroy_capsule(ptr %capsule) {
  %owner = call ptr @PyCapsule_GetContext(ptr %capsule)
  call void @Py_DecRef(ptr %owner)
  ret void
}
"""
_CAPSULE_NAME = b"mem_handler"
_FUNCTION_NAMES = ("malloc", "calloc", "realloc", "free")


class _Allocator(ctypes.Structure):
    """NumPy's `PyDataMemAllocator`."""

    _fields_ = tuple((name, c_void_p) for name in ("context", *_FUNCTION_NAMES))


class _Handler(ctypes.Structure):
    """NumPy's `PyDataMem_Handler`."""

    _fields_ = (("name", c_char * 127), ("version", c_uint8), ("allocator", _Allocator))


class _Counter(ctypes.Structure):
    """`%Counter` in the IR."""

    _fields_ = (
        ("upstream", _Allocator),
        ("limit", c_int64),
        ("min_checked_bytes", c_int64),
        ("live_bytes", c_int64),
        ("rejected_bytes", c_int64),
    )


def _bind_python_api(name: str, result_type: Any, *argument_types: Any) -> Any:
    return ctypes.PYFUNCTYPE(result_type, *argument_types)((name, ctypes.pythonapi))


_get_capsule_pointer = _bind_python_api("PyCapsule_GetPointer", c_void_p, py_object, c_char_p)
_create_capsule = _bind_python_api("PyCapsule_New", py_object, c_void_p, c_char_p, c_void_p)
_set_capsule_context = _bind_python_api("PyCapsule_SetContext", ctypes.c_int, py_object, py_object)
_increment_reference = _bind_python_api("Py_IncRef", None, py_object)

# The indices are part of NumPy's stable ABI: `PyDataMem_SetHandler` and `PyDataMem_GetHandler`.
_NUMPY_API = ctypes.cast(
    _get_capsule_pointer(vars(_multiarray_umath)["_ARRAY_API"], None), ctypes.POINTER(c_void_p)
)
_set_handler = ctypes.PYFUNCTYPE(py_object, py_object)(_NUMPY_API[304])
_get_handler = ctypes.PYFUNCTYPE(py_object)(_NUMPY_API[305])


@functools.cache
def _compile_functions() -> dict[str, int]:
    """Return the address of each function in the IR."""
    llvm.initialize_native_target()
    llvm.initialize_native_asmprinter()
    for name in "PyCapsule_GetContext", "Py_DecRef":
        llvm.add_symbol(name, ctypes.cast(ctypes.pythonapi[name], c_void_p).value)
    machine = llvm.Target.from_default_triple().create_target_machine(opt=0, jit=True)
    engine = llvm.create_mcjit_compiler(llvm.parse_assembly(_SOURCE), machine)
    engine.finalize_object()
    addresses = {name: engine.get_function_address(f"counting_{name}") for name in _FUNCTION_NAMES}
    addresses["destroy"] = engine.get_function_address("destroy_capsule")
    engine.detach()  # Arrays call this code until the process exits.
    return addresses


@contextlib.contextmanager
def _use_handler(capsule: object) -> Iterator[None]:
    previous = _set_handler(capsule)
    try:
        yield
    finally:
        _set_handler(previous)


class CountingAllocator:
    """Wraps NumPy's current allocator. Allocations below `min_checked_bytes` never fail."""

    def __init__(self, limit: int, min_checked_bytes: int) -> None:
        addresses, self._upstream = _compile_functions(), _get_handler()
        upstream = _Handler.from_address(_get_capsule_pointer(self._upstream, _CAPSULE_NAME))
        self._counter = _Counter(upstream.allocator, limit, min_checked_bytes)
        functions = (addresses[name] for name in _FUNCTION_NAMES)
        handler = _Handler(b"gpuclust", 1, _Allocator(ctypes.addressof(self._counter), *functions))
        self._capsule = _create_capsule(
            ctypes.addressof(handler), _CAPSULE_NAME, addresses["destroy"]
        )
        # Each array references the capsule, which owns everything that the functions read.
        owner = handler, self._counter, self._upstream, _CAPSULE_NAME
        _increment_reference(owner)
        _set_capsule_context(self._capsule, owner)

    @property
    def remaining_bytes(self) -> int:
        """The limit, less the arrays that this allocator has created and not yet freed."""
        return int(self._counter.limit - self._counter.live_bytes)

    @property
    def rejected_bytes(self) -> int:
        """The total that the last rejected allocation would have reached, or 0."""
        return int(self._counter.rejected_bytes)

    def raise_limit(self, size: int) -> None:
        """Allow `size` more bytes."""
        self._counter.limit += size

    def activate(self) -> contextlib.AbstractContextManager[None]:
        """Allocate the arrays of this context with this allocator."""
        return _use_handler(self._capsule)

    def bypass(self) -> contextlib.AbstractContextManager[None]:
        """Allocate the arrays of this context with the wrapped allocator."""
        return _use_handler(self._upstream)
