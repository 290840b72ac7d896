"""Forces full precision for CuPy's float32 matrix products, which the error bounds assume."""

import functools
from collections.abc import Callable

import numpy as np

from gpuclust._arrays.overrides import SharedOverride

#: CuPy's COMPUTE_TYPE_DEFAULT.
_FULL_PRECISION = 1


def _disable_tf32() -> Callable[[], None]:
    # CuPy has no public switch. A test checks these names against the real library.
    from cupy import _core

    previous_type = _core.get_compute_type(np.float32)
    _core.set_compute_type(np.float32, _FULL_PRECISION)
    return functools.partial(_core.set_compute_type, np.float32, previous_type)


#: A context in which float32 products on a GPU do not use TF32, regardless of `CUPY_TF32`.
full_precision = SharedOverride(_disable_tf32)
