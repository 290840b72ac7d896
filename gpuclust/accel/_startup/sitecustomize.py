"""Enables the accelerator in a child process, and runs any `sitecustomize` that this shadows."""

import importlib.machinery
import importlib.util
import os
import sys
from pathlib import Path

_DIRECTORY = Path(__file__).parent
sys.path[:] = [path for path in sys.path if Path(path) != _DIRECTORY]

if (_shadowed := importlib.machinery.PathFinder.find_spec("sitecustomize")) and _shadowed.loader:
    sys.modules["sitecustomize"] = importlib.util.module_from_spec(_shadowed)
    _shadowed.loader.exec_module(sys.modules["sitecustomize"])

# A program from another Python environment has other packages, and is not accelerated.
if os.environ.get("GPUCLUST_ACCEL_PREFIX") == sys.prefix:
    if importlib.util.find_spec("gpuclust") is None:
        # The parent ran from a checkout, and the working directory is not yet on `sys.path`.
        sys.path.append(str(_DIRECTORY.parents[2]))
    importlib.import_module("gpuclust.accel").install()
