"""Handles Ctrl-C during native code that cannot be interrupted: LLVM, LAPACK, SuperLU."""

import atexit
import concurrent.futures
import contextvars
import ctypes
import sys
import threading
import traceback
from collections.abc import Callable
from concurrent.futures import CancelledError, Future

# On Windows, and if a signal is delivered to another thread, only a timeout ends a wait.
_POLL_SECONDS = 0.1
#: The threads of `call_interruptibly`, each with the dictionary of its C extensions' state.
_running: dict[threading.Thread, object] = {}
_get_thread_state_dict = ctypes.PYFUNCTYPE(ctypes.c_void_p)(
    ("PyThreadState_GetDict", ctypes.pythonapi)
)
_cancellation: contextvars.ContextVar[threading.Event | None] = contextvars.ContextVar(
    "cancellation", default=None
)


def raise_if_cancelled() -> None:
    """Raise if this context belongs to a `call_interruptibly` whose caller was interrupted."""
    if (event := _cancellation.get()) is not None and event.is_set():
        raise CancelledError


def set_future_result[ResultT](future: Future[ResultT], function: Callable[[], ResultT]) -> None:
    """Call `function`, unless `future` is cancelled, and store its result or exception there."""
    if not future.set_running_or_notify_cancel():
        return
    try:
        future.set_result(function())
    except BaseException as error:
        # Locals are released in this thread: SuperLU frees memory only in the allocating thread.
        traceback.clear_frames(error.__traceback__)
        future.set_exception(error)


def call_interruptibly[ResultT](function: Callable[[], ResultT]) -> ResultT:
    """Return `function()`, computed in another thread while the main thread handles signals.

    If a signal handler raises, `function` continues in the background until it returns or reaches
    `raise_if_cancelled`. It must therefore not modify the caller's state.
    """
    if threading.current_thread() is not threading.main_thread():
        return function()  # Python runs signal handlers only in the main thread.
    future: Future[ResultT] = Future()
    cancellation, context = threading.Event(), contextvars.copy_context()

    def run_in_thread() -> None:
        _cancellation.set(cancellation)
        _running[thread] = ctypes.cast(_get_thread_state_dict(), ctypes.py_object).value
        try:
            set_future_result(future, function)
        finally:
            del _running[thread]

    thread = threading.Thread(target=context.run, args=[run_in_thread], daemon=True)
    try:
        try:
            thread.start()
        except RuntimeError:  # At interpreter shutdown, or beyond a cgroup's `pids.max`.
            return function()
        while not concurrent.futures.wait([future], _POLL_SECONDS).done:
            pass
    finally:
        future.cancel()
        cancellation.set()
    thread.join()
    return future.result()


def join_cancelled_calls() -> None:
    """Wait for the calls that continue in the background."""
    for thread in list(_running):
        thread.join()


@atexit.register
def _prepare_exit() -> None:
    """Keep the process's teardown from freeing memory that a background call still uses."""
    if not any(thread.is_alive() for thread in list(_running)):
        return
    libc = ctypes.CDLL(None) if sys.platform == "linux" else None
    if libc is None or not hasattr(libc, "on_exit"):
        join_cancelled_calls()
        return
    # SuperLU's allocations belong to its thread's state, which Python is about to clear.
    for state_dict in list(_running.values()):
        ctypes.pythonapi.Py_IncRef(ctypes.py_object(state_dict))
    # OpenBLAS's destructor unmaps its buffers. Python still finalizes, and the exit status is
    # kept, but C destructors are skipped, as they are after an unhandled KeyboardInterrupt.
    libc.on_exit(libc["_exit"], None)
