"""Functions that move arrays to or from the device, or adopt another library's."""

from types import SimpleNamespace

import numpy as np

from .array import Capsule, ndarray, unwrap_array, wrap_result
from .counters import counters
from .device import Device


def array(obj, dtype=None, copy=True, order="K"):
    if not isinstance(obj, ndarray) and hasattr(obj, "__cuda_array_interface__"):
        obj = wrap_result(
            SimpleNamespace(__array_interface__=obj.__cuda_array_interface__, owner=obj)
        )
    with np.errstate(all="ignore"):
        if isinstance(obj, ndarray):
            moves = obj.device != Device()
            values = np.array(obj._values, dtype, copy=True if copy or moves else None, order=order)
            return obj if values is obj._values else wrap_result(values)
        if isinstance(obj, (list, tuple)) and any(isinstance(item, ndarray) for item in obj):
            return wrap_result(np.array([unwrap_array(item) for item in obj], dtype, order=order))
        uploaded = wrap_result(np.array(obj, dtype, order=order))
    counters.uploads.record(uploaded.nbytes)
    return uploaded


def asarray(a, dtype=None, order=None):
    return array(a, dtype, False, order or "K")


def asnumpy(a, *, order="C"):
    return a.get(order=order) if isinstance(a, ndarray) else np.asarray(a, order=order)


def from_dlpack(array):
    capsule = array.__dlpack__(stream=1)
    if not isinstance(capsule, Capsule):
        raise BufferError("the DLPack array is not on a CUDA device")
    return capsule.array._make_view(capsule.array._values)


TRANSFERS = {function.__name__: function for function in (array, asarray, asnumpy, from_dlpack)}
