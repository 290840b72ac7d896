"""The device array. `methods` adds the operators and methods that mirror functions."""

from dataclasses import dataclass
from types import SimpleNamespace

import numpy as np

from .allocators import get_allocator
from .counters import counters, record_allocation, record_download
from .device import Device, selection

DLPACK_CUDA = 2
SCALARS = (bool, int, float, complex, np.number, np.bool_)


@dataclass
class Capsule:
    """What `__dlpack__` returns. NumPy cannot read it, as it cannot read a GPU's memory."""

    array: "ndarray"


def forward_attribute(name):
    return property(lambda self: getattr(self._values, name))


def forward_view(name):
    return property(lambda self: self._make_view(getattr(self._values, name)))


class ndarray:  # noqa: N801
    """Wraps a NumPy array. It is not a subclass, so NumPy cannot accept it by accident."""

    __slots__ = ("__weakref__", "_device_id", "_values")
    __array_ufunc__ = None
    __hash__ = None

    def __init__(self, *, _values, _device_id):
        self._values, self._device_id = _values, _device_id

    shape, dtype, ndim, size = map(forward_attribute, ["shape", "dtype", "ndim", "size"])
    itemsize, nbytes, strides = map(forward_attribute, ["itemsize", "nbytes", "strides"])
    T, mT, real, imag = map(forward_view, ["T", "mT", "real", "imag"])  # noqa: N815

    def _make_view(self, values):
        return ndarray(_values=values, _device_id=self._device_id)

    @property
    def device(self):
        return Device(self._device_id)

    @property
    def data(self):
        return SimpleNamespace(ptr=self._values.ctypes.data)

    @property
    def flags(self):
        return Flags(self._values.flags.c_contiguous, self._values.flags.f_contiguous)

    def get(self, stream=None, order="C", out=None):
        record_download(self.nbytes)
        if out is None:
            return self._values.copy(order)
        np.copyto(out, self._values, casting="no")
        return out

    def set(self, arr, stream=None):
        if not isinstance(arr, np.ndarray) or (arr.dtype, arr.shape) != (self.dtype, self.shape):
            raise TypeError("set takes a NumPy array of the same shape and dtype")
        counters.uploads.record(arr.nbytes)
        self._values[...] = arr

    def item(self):
        return self.get().item()

    def tolist(self):
        return self.get().tolist()

    def tobytes(self):
        return self.get().tobytes()

    def __bool__(self):
        return bool(self.get())

    def __int__(self):
        return int(self.get())

    def __float__(self):
        return float(self.get())

    def __complex__(self):
        return complex(self.get())

    def __format__(self, specification):
        return format(self.get(), specification)

    def __repr__(self):
        return f"device {self._values!r}"

    def __len__(self):
        return len(self._values)

    def __iter__(self):
        return (self[row] for row in range(len(self)))

    def __getitem__(self, key):
        return wrap_result(unwrap_array(self)[unwrap_key(key)])

    def __setitem__(self, key, value):
        key, value, values = unwrap_key(key), unwrap_operand(value), unwrap_array(self)
        scatters = np.ndim(value) and any(isinstance(part, np.ndarray) for part in key)
        with np.errstate(all="ignore"):
            assigned = np.array(value, self.dtype) if scatters else value
            values[key] = assigned
            if scatters and ((values[key] != assigned) & (assigned == assigned)).any():
                raise ValueError("with repeated indices, a GPU may keep any of the values")

    def __array__(self, dtype=None, copy=None):
        raise TypeError("implicit conversion of a device array to a NumPy array; use .get()")

    def __reduce__(self):
        raise TypeError("a pickled device array could not be loaded without a GPU")

    def __copy__(self):
        return wrap_result(self._values.copy())

    def __deepcopy__(self, memo):
        return self.__copy__()

    def __dlpack_device__(self):
        return DLPACK_CUDA, self._device_id

    def __dlpack__(self, *, stream=None, max_version=None, dl_device=None, copy=None):
        return Capsule(self)

    @property
    def __cuda_array_interface__(self):
        return {**self._values.__array_interface__, "stream": 1}


@dataclass
class Flags:
    c_contiguous: bool
    f_contiguous: bool

    def __getitem__(self, name):
        return vars(self)[name.lower()]


def wrap_result(result):
    """Wrap NumPy's result as an array on the current device. Scalars become 0-d arrays."""
    if result is None:
        return None
    if isinstance(result, (tuple, list)):
        return (list if isinstance(result, list) else tuple)(map(wrap_result, result))
    values = np.asarray(result)
    if values.dtype.kind not in "biufc" or values.dtype in (np.longdouble, np.clongdouble):
        raise ValueError(f"Unsupported dtype {values.dtype}")
    record_allocation(values, get_allocator())
    return ndarray(_values=values, _device_id=selection.device_id)


def unwrap_array(value):
    """Return the NumPy array behind `value`, which must be an array on the current device."""
    if not isinstance(value, ndarray):
        kind = f"{type(value).__module__}.{type(value).__name__}"
        raise TypeError(f"expected a device array, got a {kind}")
    if value._device_id != selection.device_id:
        raise ValueError(f"array on device {value._device_id} used on {selection.device_id}")
    return value._values


def unwrap_operand(value):
    return value if isinstance(value, SCALARS) else unwrap_array(value)


def unwrap_key(key):
    parts = tuple(map(unwrap_index, key if isinstance(key, tuple) else (key,)))
    # With an ellipsis, NumPy too returns a view where it would return a scalar.
    return parts if any(part is Ellipsis for part in parts) else (*parts, Ellipsis)


def unwrap_index(index):
    if isinstance(index, list):
        index = np.array(index, dtype=None if index else np.intp)
        counters.uploads.record(index.nbytes)
    elif isinstance(index, (ndarray, np.ndarray)):
        index = unwrap_array(index)
    else:
        return index
    counters.operations += 1
    if index.dtype == bool:
        counters.synchronizations += 1  # the result's size depends on the mask
    return index
