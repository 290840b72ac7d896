"""Delays `os.fork` while other threads compile or import: a child would inherit their locks."""

import contextlib
import importlib
import os
import sys
import threading
from collections.abc import Iterator


class _ForkBarrier:
    """A readers-writer lock: sections are the readers, and the forking thread is the writer."""

    def __init__(self) -> None:
        self.condition = threading.Condition()
        #: The thread of each open section.
        self.thread_ids: list[int] = []
        self.acquired_locks = contextlib.ExitStack()

    def acquire_for_fork(self) -> None:
        thread_id = threading.get_ident()
        # Importing a module waits for any other thread that is executing it.
        for name in [name for name in list(sys.modules) if name.startswith("gpuclust")]:
            if getattr(getattr(sys.modules.get(name), "__spec__", None), "_initializing", False):
                importlib.import_module(name)
        with contextlib.ExitStack() as locks:
            locks.enter_context(self.condition)
            self.condition.wait_for(lambda: set(self.thread_ids) <= {thread_id})
            # Other libraries' numba functions compile under the same lock as the kernels.
            module = sys.modules.get("numba.core.compiler_lock")
            if (numba_lock := getattr(module, "global_compiler_lock", None)) is not None:
                locks.enter_context(numba_lock)
            self.acquired_locks = locks.pop_all()

    def release_in_parent(self) -> None:
        self.acquired_locks.close()

    def release_in_child(self) -> None:
        self.acquired_locks.close()
        self.condition = threading.Condition()


_barrier = _ForkBarrier()
if hasattr(os, "register_at_fork"):
    # Fork handlers run in reverse order of registration. These modules' handlers take locks that
    # a compilation may need, so they must be registered before the handler that waits for it.
    importlib.import_module("logging")
    with contextlib.suppress(RuntimeError):  # This one fails once the main thread has finished.
        importlib.import_module("concurrent.futures.thread")
    os.register_at_fork(
        before=_barrier.acquire_for_fork,
        after_in_parent=_barrier.release_in_parent,
        after_in_child=_barrier.release_in_child,
    )


@contextlib.contextmanager
def delay_forks() -> Iterator[None]:
    """Make a fork in another thread wait for the end of this context."""
    with _barrier.condition:
        _barrier.thread_ids.append(threading.get_ident())
    try:
        yield
    finally:
        with _barrier.condition:
            _barrier.thread_ids.remove(threading.get_ident())
            _barrier.condition.notify_all()
