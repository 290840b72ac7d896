"""Limits BLAS and LAPACK to one thread, because their results vary with the thread count."""

import contextlib
import functools
from collections.abc import Callable
from typing import Any

import scipy.linalg  # noqa: F401  (its BLAS must be loaded before threadpoolctl scans for it)
from threadpoolctl import ThreadpoolController

from gpuclust._arrays.overrides import SharedOverride


def _limit_process() -> Callable[[], None]:
    libraries = _select_libraries(is_per_thread=False).lib_controllers
    thread_counts = [(library, n) for library in libraries if (n := library.num_threads) != 1]
    with _get_ownership_context():
        for library, _ in thread_counts:
            library.set_num_threads(1)

    def restore_counts() -> None:
        with _get_ownership_context():
            for library, n_threads in thread_counts:
                library.set_num_threads(n_threads)

    return restore_counts


#: A context that limits the libraries whose thread count is process-wide.
process_limit = SharedOverride(_limit_process)
_NO_LIMIT = contextlib.nullcontext()


@functools.cache
def _select_libraries(*, is_per_thread: bool | None) -> ThreadpoolController:
    """Select the libraries with per-thread or process-wide thread counts; None selects none."""
    loaded = ThreadpoolController().select(user_api="blas")
    paths = [
        info["filepath"]
        for info in loaded.info()
        if is_per_thread
        == (info["internal_api"] == "mkl" or info.get("threading_layer") == "openmp")
    ]
    return loaded.select(filepath=paths)


@functools.cache
def _get_ownership_context() -> Any:
    # threadpoolctl lets only the thread that last set OpenBLAS's count change it, until that
    # thread leaves a `with` block. The last user may be another thread than the first.
    return _select_libraries(is_per_thread=None).limit()


def limit_this_thread() -> contextlib.AbstractContextManager[object]:
    """Return a context that limits the libraries whose thread count is per-thread."""
    libraries = _select_libraries(is_per_thread=True)
    return libraries.limit(limits=1) if libraries.lib_controllers else _NO_LIMIT  # type: ignore[no-any-return]
