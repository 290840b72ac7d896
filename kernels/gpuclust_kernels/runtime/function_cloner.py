"""Gives each compiler a private copy of a plain function and of everything that it calls."""

import dis
import functools
import hashlib
from collections.abc import Callable, Mapping
from types import CellType, FunctionType, ModuleType
from typing import Any

from gpuclust_kernels.runtime import primitives


def _find_references(function: Any) -> tuple[dict[str, Any], list[Any]]:
    module_globals = function.__globals__
    names = [step.argval for step in dis.get_instructions(function) if step.opname == "LOAD_GLOBAL"]
    global_values = {name: module_globals[name] for name in names if name in module_globals}
    return global_values, [cell.cell_contents for cell in function.__closure__ or ()]


@functools.cache
def _hash_function(function: FunctionType) -> str:
    code = function.__code__
    global_values, closure_values = _find_references(function)
    parts: list[Any] = [function.__module__, function.__qualname__, code.co_code, code.co_consts]
    parts += [code.co_names, code.co_varnames, code.co_argcount, code.co_freevars]
    parts += [get_fingerprint(value) for value in (*global_values.values(), *closure_values)]
    return hashlib.sha256(repr(parts).encode()).hexdigest()[:20]


def get_fingerprint(value: Any) -> str:
    """Identify a constant, or a function by its code and all the code and constants it reaches."""
    if isinstance(value, FunctionType):
        return _hash_function(value)
    return value.__name__ if isinstance(value, ModuleType) else repr(value)


class Cloner:
    """Copies functions for one compiler, replacing the primitives by those in `backend`."""

    def __init__(self, decorate: Callable[[FunctionType], Any], backend: Mapping[str, Any]) -> None:
        self._decorate = decorate
        self._primitives = backend
        self._callees: dict[str, Any] = {}

    def clone_function(self, function: Any) -> FunctionType:
        """Return an undecorated copy whose callees are decorated copies."""
        global_values, closure_values = _find_references(function)
        scope = {name: self.resolve_reference(value) for name, value in global_values.items()}
        # Loading cached code imports this module; the function's own may not be importable.
        scope["__name__"] = __name__
        cells = tuple(CellType(self.resolve_reference(value)) for value in closure_values)
        clone = FunctionType(function.__code__, scope, function.__name__, None, cells)
        # Compilers name symbols by this, and code loaded from the cache shares one linker.
        clone.__qualname__ = f"{function.__name__}_{get_fingerprint(function)}"
        return clone

    def resolve_reference(self, value: Any) -> Any:
        """Return the object that replaces `value` in a kernel for this compiler."""
        if isinstance(value, primitives.TargetConstant):
            return self._primitives["LANES" if value is primitives.LANES else "CUDA"]
        if not isinstance(value, FunctionType):
            return value
        if value.__module__ == primitives.__name__:
            return self.resolve_reference(self._primitives[value.__name__])
        if not value.__module__.startswith(("numba", "numpy")):
            key = get_fingerprint(value)
            if key not in self._callees:
                self._callees[key] = self._decorate(self.clone_function(value))
            return self._callees[key]
        return value
