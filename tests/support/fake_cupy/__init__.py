"""A strict fake of CuPy, backed by NumPy.

It has only names and keywords that CuPy has, raises if host and device arrays are mixed, and counts
the operations that cost time on a GPU. Where it differs from CuPy it is stricter.
"""

from .array import ndarray
from .counters import Counters, counters
from .device import machine
from .launch import unwrap_arguments
from .modules import MODULES, install_modules

__all__ = [
    "MODULES",
    "Counters",
    "counters",
    "install_modules",
    "machine",
    "ndarray",
    "unwrap_arguments",
]
