"""Builds the fake modules, and installs them in `sys.modules` under CuPy's names."""

import contextlib
import importlib.machinery
import importlib.util
import sys

import numpy as np

from .allocators import ALLOCATORS, default_pool
from .array import ndarray
from .device import CUDA, RUNTIME, OutOfMemoryError
from .fft import FFT, FFTPACK, SCIPY_FFT
from .functions import FUNCTIONS
from .linalg import LINALG, SCIPY_LINALG
from .methods import add_methods
from .precision import CORE
from .sparse import SPARSE
from .transfers import TRANSFERS
from .ufuncs import SPECIAL, UFUNCS

CONTENTS = {
    "cupy": {
        "__version__": "14.0.0+fake",
        "is_available": CUDA["is_available"],
        "get_default_memory_pool": lambda: default_pool,
        "ndarray": ndarray,
        **FUNCTIONS,
        **TRANSFERS,
        **UFUNCS,
    },
    "cupy.cuda": CUDA | ALLOCATORS,
    "cupy._core": CORE,
    "cupy.cuda.memory": {"OutOfMemoryError": OutOfMemoryError},
    "cupy.cuda.runtime": RUNTIME,
    "cupy.fft": FFT,
    "cupy.linalg": LINALG,
    "cupyx": {"empty_pinned": lambda shape, dtype: np.full(shape, 99, dtype)},
    "cupyx.scipy": {},
    "cupyx.scipy.fft": SCIPY_FFT,
    "cupyx.scipy.fftpack": FFTPACK,
    "cupyx.scipy.linalg": SCIPY_LINALG,
    "cupyx.scipy.sparse": SPARSE,
    "cupyx.scipy.special": SPECIAL,
}


def build_modules():
    add_methods()
    ndarray.__module__ = "cupy"
    modules = {}
    for name, contents in CONTENTS.items():
        spec = importlib.machinery.ModuleSpec(name, None, is_package=True)
        modules[name] = importlib.util.module_from_spec(spec)
        vars(modules[name]).update(contents)
        parent, _, child = name.rpartition(".")
        if parent:
            setattr(modules[parent], child, modules[name])
    return modules


MODULES = build_modules()


@contextlib.contextmanager
def install_modules():
    """Make `import cupy` return the fake, and hide any imported modules of the real CuPy."""
    names = [name for name in list(sys.modules) if name.partition(".")[0] in ("cupy", "cupyx")]
    hidden = {name: sys.modules.pop(name) for name in names}
    sys.modules.update(MODULES)
    try:
        yield MODULES["cupy"]
    finally:
        for name in MODULES:
            sys.modules.pop(name, None)
        sys.modules.update(hidden)
