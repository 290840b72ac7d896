"""The CPU thread pool. numba's own threading layers abort after a fork or under concurrent use."""

import contextlib
import contextvars
import functools
import os
import queue
import threading
from collections.abc import Callable, Iterator
from concurrent.futures import Future

from gpuclust_kernels.runtime.interruption import raise_if_cancelled, set_future_result

_threads: contextvars.ContextVar[int | None] = contextvars.ContextVar("threads", default=None)
type _Task = tuple[Future[None], Callable[[], None]]


class _Workers:
    """Daemon threads. `ThreadPoolExecutor` rejects work once the main thread has finished."""

    def __init__(self) -> None:
        self._tasks: queue.SimpleQueue[_Task] = queue.SimpleQueue()
        self._thread_count = 0
        self._idle = threading.Semaphore(0)

    def submit_task(self, task: Callable[[], None]) -> Future[None]:
        """Queue a task, which runs in a copy of this context. It may never start."""
        future: Future[None] = Future()
        self._tasks.put((future, functools.partial(contextvars.copy_context().run, task)))
        if not self._idle.acquire(blocking=False):
            name = f"gpuclust_{self._thread_count}"
            self._thread_count += 1
            # Threads cannot start at interpreter shutdown, or beyond a cgroup's `pids.max`.
            with contextlib.suppress(RuntimeError):
                threading.Thread(target=self._run_tasks, name=name, daemon=True).start()
        return future

    def _run_tasks(self) -> None:
        while True:
            set_future_result(*self._tasks.get())
            self._idle.release()


_get_workers = functools.cache(_Workers)
# A forked child has none of its parent's threads.
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_get_workers.cache_clear)


@functools.cache
def _get_cpu_count(_affinity_count: int) -> int:
    """Return joblib's count, which follows cgroup quotas. It reads files, so it is cached."""
    import joblib

    return int(joblib.cpu_count())


def count_cores() -> int:
    """Count the cores that this process may use: by affinity, CPU quota and OMP_NUM_THREADS."""
    cores = _get_cpu_count(len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else 0)
    requested = os.environ.get("OMP_NUM_THREADS", "").partition(",")[0].strip()
    return min(cores, int(requested)) if requested.isdigit() and int(requested) else cores


def get_thread_count() -> int:
    """Return the thread count for work started from this context."""
    return _threads.get() or count_cores()


@contextlib.contextmanager
def use_threads(n_threads: int) -> Iterator[None]:
    """Set the thread count for work started from this context."""
    token = _threads.set(n_threads)
    try:
        yield
    finally:
        _threads.reset(token)


def run_chunks(function: Callable[[int, int], object], n_items: int, chunk_size: int) -> None:
    """Call `function(start, stop)` on consecutive chunks of a range, from several threads.

    The calling thread also runs chunks, so Ctrl-C is handled between them.
    """
    raise_if_cancelled()
    if n_items <= chunk_size:
        function(0, n_items)
        return
    offsets, lock, is_stopped = iter(range(0, n_items, chunk_size)), threading.Lock(), False

    @use_threads(1)
    def run_remaining_chunks() -> None:
        nonlocal is_stopped
        try:
            while not is_stopped:
                with lock:
                    start = next(offsets, None)
                if start is None:
                    return
                raise_if_cancelled()
                function(start, min(start + chunk_size, n_items))
        finally:
            is_stopped = True

    n_workers = min(get_thread_count(), -(-n_items // chunk_size)) - 1
    futures = [_get_workers().submit_task(run_remaining_chunks) for _ in range(n_workers)]
    try:
        run_remaining_chunks()
    finally:
        running = [future for future in futures if not future.cancel()]
        for future in running:
            future.exception()  # Waits, at less cost than `wait`.
    for future in running:
        future.result()
