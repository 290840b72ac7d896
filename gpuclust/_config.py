"""Global and context-local defaults for `device`, `n_jobs` and `memory_limit`."""

import contextlib
import math
import numbers
import os
import re
from collections.abc import Iterator
from contextvars import ContextVar
from typing import Any

_global_settings: dict[str, Any] = {}
_context_settings: ContextVar[dict[str, Any] | None] = ContextVar("gpuclust_config", default=None)


def check_device_name(device: object) -> str:
    """Return `device` if it is a valid device name."""
    if not (isinstance(device, str) and re.fullmatch(r"auto|cpu|cuda(:\d+)?", device)):
        raise ValueError(f"device must be 'auto', 'cpu', 'cuda' or 'cuda:N', got {device!r}")
    return device


def check_n_jobs(n_jobs: Any) -> int:
    """Return `n_jobs` if it is a valid thread count."""
    if not isinstance(n_jobs, numbers.Integral) or n_jobs == 0:
        raise ValueError(f"n_jobs must be None or a non-zero integer, got {n_jobs!r}")
    return int(n_jobs)


def _validate_settings(device: str | None, n_jobs: int | None, memory_limit: Any) -> dict[str, Any]:
    settings: dict[str, Any] = {}
    if device is not None:
        settings["device"] = check_device_name(device)
    if n_jobs is not None:
        settings["n_jobs"] = check_n_jobs(n_jobs)
    if memory_limit is not None:
        if not (isinstance(memory_limit, numbers.Real) and float(memory_limit) > 1):
            raise ValueError(f"memory_limit must be a number of bytes, got {memory_limit!r}")
        settings["memory_limit"] = memory_limit
    return settings


def get_config() -> dict[str, Any]:
    """Return the current settings: `device`, `n_jobs` and `memory_limit`."""
    device = os.environ.get("GPUCLUST_DEVICE") or "auto"
    defaults = {"device": device, "n_jobs": -1, "memory_limit": math.inf}
    return defaults | _global_settings | (_context_settings.get() or {})


def set_config(
    *, device: str | None = None, n_jobs: int | None = None, memory_limit: float | None = None
) -> None:
    """Change settings for the whole process. None leaves a setting unchanged.

    Parameters
    ----------
    device : {"auto", "cpu", "cuda", "cuda:N"}, optional
        Where estimators with `device=None` run. Overrides `GPUCLUST_DEVICE`.
    n_jobs : int, optional
        Threads for estimators with `n_jobs=None`. -1 is every core that the process may use,
        -2 all but one, and so on.
    memory_limit : float, optional
        Bytes of working memory on the device. Larger input is streamed in blocks, and a call that
        needs more raises `MemoryError`. With the default, `math.inf`, the device's limit applies.
    """
    _global_settings.update(_validate_settings(device, n_jobs, memory_limit))


@contextlib.contextmanager
def config_context(
    *, device: str | None = None, n_jobs: int | None = None, memory_limit: float | None = None
) -> Iterator[None]:
    """Change settings inside a `with` block, for the current thread only. See `set_config`."""
    token = _context_settings.set(
        (_context_settings.get() or {}) | _validate_settings(device, n_jobs, memory_limit)
    )
    try:
        yield
    finally:
        _context_settings.reset(token)
