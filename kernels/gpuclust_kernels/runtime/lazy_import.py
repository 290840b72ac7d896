"""Imports that are deferred until first use."""

import importlib
from types import ModuleType

from gpuclust_kernels.runtime.forking import delay_forks


@delay_forks()
def import_lazily(name: str) -> ModuleType:
    """Import a module while forks wait, so that no child inherits a held import lock."""
    return importlib.import_module(name)
