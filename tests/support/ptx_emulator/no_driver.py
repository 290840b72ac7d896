"""Lets numba-cuda-mlir compile without a driver, by mocking the compute capability query."""

import importlib.abc
import importlib.machinery
import sys
from types import SimpleNamespace

DEVICES_MODULE = "numba_cuda_mlir.numba_cuda.cudadrv.devices"


def mock_driver(capability):
    """Patch the compiler now, or when it is first imported: importing it takes seconds."""
    context = SimpleNamespace(device=SimpleNamespace(compute_capability=capability))

    def patch_module(devices):
        devices.get_context = lambda *_args: context

    if DEVICES_MODULE in sys.modules:
        patch_module(sys.modules[DEVICES_MODULE])
    else:
        sys.meta_path.insert(0, PatchOnImport(patch_module))


class PatchOnImport(importlib.abc.MetaPathFinder):
    def __init__(self, patch):
        self.patch = patch

    def find_spec(self, name, path, target=None):
        if name != DEVICES_MODULE:
            return None
        spec = importlib.machinery.PathFinder.find_spec(name, path)
        execute = spec.loader.exec_module

        def execute_and_patch(module):
            execute(module)
            self.patch(module)

        spec.loader.exec_module = execute_and_patch
        return spec
