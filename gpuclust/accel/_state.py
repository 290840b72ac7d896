"""Whether calls are dispatched. The import hook writes this state, and the dispatcher reads it."""

import contextlib
from collections.abc import Iterator
from contextvars import ContextVar

is_enabled = False
_is_suspended: ContextVar[bool] = ContextVar("gpuclust_accel_suspended", default=False)


@contextlib.contextmanager
def suspend_dispatch() -> Iterator[None]:
    """Run this thread's calls in the original libraries, without recording them."""
    token = _is_suspended.set(True)
    try:
        yield
    finally:
        _is_suspended.reset(token)


def is_dispatch_enabled() -> bool:
    """Return whether the accelerator is installed and this thread has not suspended it."""
    return is_enabled and not _is_suspended.get()
