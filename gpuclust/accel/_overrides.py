"""Replaces steps of a library's function during one call, in the calling thread only.

The function itself still runs, so it reads its arguments and stores its results as the installed
release defines.
"""

import contextlib
from collections.abc import Callable, Iterator, Mapping
from contextvars import ContextVar
from functools import partial, wraps
from types import ModuleType
from typing import Any

from gpuclust.accel._registry import OVERRIDABLE_STEPS

Overrides = Mapping[str, Callable[..., Any]]

_overrides: ContextVar[Overrides] = ContextVar("gpuclust_accel_overrides")


@contextlib.contextmanager
def override_steps(overrides: Overrides) -> Iterator[None]:
    """Call `overrides[name]` instead of the function with that name in `OVERRIDABLE_STEPS`."""
    token = _overrides.set(overrides)
    try:
        yield
    finally:
        _overrides.reset(token)


def find_attribute(module: ModuleType, path: str) -> Any:
    """Return the value at the dotted `path`, or None. A module's `__getattr__` is not called."""
    value: Any = module
    for name in path.split("."):
        value = getattr(value, "__dict__", {}).get(name)
    return value


def _create_hook(module: ModuleType, path: str, original: Callable[..., Any]) -> Any:
    @wraps(original)
    def call_step(*args: Any, **kwargs: Any) -> Any:
        return _overrides.get({}).get(path, original)(*args, **kwargs)

    call_step.__module__ = module.__name__  # Pickle looks the wrapper up by name.
    return call_step


def install_step_hooks(module: ModuleType) -> Iterator[Callable[[], None]]:
    """Make the module's `OVERRIDABLE_STEPS` replaceable, and yield callbacks that undo that."""
    for path in OVERRIDABLE_STEPS.get(module.__name__, "").split():
        # Another release of the library may lack the name.
        if original := find_attribute(module, path):
            owner_path, _, name = path.rpartition(".")
            owner = find_attribute(module, owner_path) if owner_path else module
            setattr(owner, name, _create_hook(module, path, original))
            yield partial(setattr, owner, name, original)
