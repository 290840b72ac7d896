"""CuPy's allocator interface. NumPy holds the data, so pointers only track lifetimes."""

import contextlib
import threading

from .counters import counters
from .device import OutOfMemoryError, selection


class UnownedMemory:
    def __init__(self, ptr, size, owner, device_id=-1):
        self.ptr, self.size, self._owner, self.device_id = ptr, size, owner, device_id


class MemoryPointer:
    def __init__(self, mem, offset):
        self.mem, self.ptr, self.device_id = mem, mem.ptr + offset, mem.device_id


class MemoryPool:
    """A pool that caches nothing."""

    def __init__(self):
        self._limit = 0

    def malloc(self, size):
        if self._limit and self.used_bytes() + size > self._limit:
            raise OutOfMemoryError(f"{size} bytes exceed the pool's limit of {self._limit}")
        return MemoryPointer(UnownedMemory(1, size, None, selection.device_id), 0)

    def free_bytes(self):
        return 0

    def used_bytes(self):
        return counters.live_bytes

    def get_limit(self):
        return self._limit

    def set_limit(self, size=None):
        self._limit = size or 0


default_pool = MemoryPool()
_thread_state = threading.local()


def get_allocator():
    return getattr(_thread_state, "allocator", default_pool.malloc)


@contextlib.contextmanager
def using_allocator(allocator=None):
    previous, _thread_state.allocator = get_allocator(), allocator
    try:
        yield
    finally:
        _thread_state.allocator = previous


ALLOCATORS = {
    "MemoryPointer": MemoryPointer,
    "UnownedMemory": UnownedMemory,
    "get_allocator": get_allocator,
    "using_allocator": using_allocator,
}
