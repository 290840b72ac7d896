"""Passes a launch's arguments from the fake CuPy to the emulator."""

import numpy as np

from .array import unwrap_array
from .counters import counters


def unwrap_arguments(args):
    """Count a launch, and return its scalars and the memory behind its device arrays."""
    counters.launches += 1
    return [value if isinstance(value, np.generic) else unwrap_array(value) for value in args]
