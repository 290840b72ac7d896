"""Detects that an installed library lacks a private name that an adapter depends on."""

import functools
import inspect
from collections.abc import Iterable, Iterator
from types import CodeType
from typing import Any

from gpuclust.accel._adapters import EstimatorAdapter, UnsupportedError


def describe_unsupported_version(library: str, problem: str) -> str:
    """Return the reason for a fallback that the installed version of `library` causes."""
    return f"this version of {library} is not supported: {problem}"


def _iterate_names(code: CodeType) -> Iterator[Any]:
    yield from code.co_names
    for constant in code.co_consts:
        yield from _iterate_names(constant) if isinstance(constant, CodeType) else [constant]


@functools.cache
def _get_referenced_names(cls: type) -> frozenset[Any]:
    """Return the names that a class defines, or that its methods refer to."""
    attributes = [value for base in cls.__mro__ for value in vars(base).values()]
    functions = (inspect.unwrap(getattr(value, "fget", value)) for value in attributes)
    codes = (function.__code__ for function in functions if inspect.isfunction(function))
    return frozenset([*dir(cls), *(name for code in codes for name in _iterate_names(code))])


def check_private_names(adapter: EstimatorAdapter, names: Iterable[str]) -> None:
    """Raise `UnsupportedError` if the original class does not use a private name in `names`."""
    # A stub has no code to inspect, and is used only with the release that it was written for.
    if adapter.stub is not None:
        return
    for name in names:
        if name[0] == "_" and name not in _get_referenced_names(adapter.original):
            problem = f"{adapter.entry.name} has no attribute {name}"
            raise UnsupportedError(describe_unsupported_version(adapter.entry.library, problem))
