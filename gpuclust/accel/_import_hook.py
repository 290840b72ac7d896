"""Patches each registered module when it is imported."""

import sys
from collections.abc import Callable, Sequence
from importlib.machinery import ModuleSpec
from types import ModuleType
from typing import Any

from gpuclust.accel import _state
from gpuclust.accel._registry import (
    ADAPTER_REGISTRY,
    LAZY_LIBRARIES,
    OVERRIDABLE_STEPS,
    UNACCELERATED_CALLERS,
)

_undo_callbacks: list[Callable[[], None]] = []


def _is_registered(name: str) -> bool:
    is_listed = name in LAZY_LIBRARIES or name in UNACCELERATED_CALLERS or name in OVERRIDABLE_STEPS
    return is_listed or any(entry.module == name for entry in ADAPTER_REGISTRY)


def _patch_module(module: ModuleType) -> None:
    from gpuclust.accel import _patching

    _undo_callbacks.extend(_patching.patch_module(module))


class _Loader:
    """Wraps a module's loader for one import, and then restores it."""

    def __init__(self, loader: Any) -> None:
        self._loader = loader

    def __getattr__(self, name: str) -> Any:
        return getattr(self._loader, name)

    def exec_module(self, module: Any) -> None:
        from gpuclust.accel import _patching

        module.__loader__ = module.__spec__.loader = self._loader
        if _patching.has_stubs(module.__name__):
            _patching.install_stubs(module)
        else:
            self._loader.exec_module(module)
            _patch_module(module)


class _Finder:
    def find_spec(
        self, name: str, path: Sequence[str] | None = None, target: ModuleType | None = None
    ) -> ModuleSpec | None:
        if not _is_registered(name):
            return None
        specs = (other.find_spec(name, path, target) for other in sys.meta_path if other != self)
        spec = next(filter(None, specs), None)
        if spec is not None and spec.loader is not None:
            spec.loader = _Loader(spec.loader)  # type: ignore[assignment]
        return spec


_FINDER = _Finder()


def install_import_hook() -> None:
    """Patch the registered modules that are already imported, and the others on import."""
    imported = [module for name, module in sys.modules.copy().items() if _is_registered(name)]
    sys.meta_path.insert(0, _FINDER)
    _state.is_enabled = True
    for module in filter(None, imported):
        _patch_module(module)


def remove_import_hook() -> None:
    """Undo all patches. Stubs remain, and forward every call to the original."""
    _state.is_enabled = False
    sys.meta_path.remove(_FINDER)
    while _undo_callbacks:
        _undo_callbacks.pop()()
