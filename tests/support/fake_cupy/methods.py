"""Gives the device array its operators, and the methods that mirror NumPy's."""

import operator

import numpy as np

from .array import ndarray, unwrap_array, wrap_result
from .functions import FUNCTIONS
from .mirror import mirror_all, mirror_function
from .precision import matmul

SAME_AS_FUNCTION = """
    all any argmax argmin argpartition argsort cumprod cumsum diagonal dot max mean min nonzero
    prod ravel repeat round searchsorted squeeze std sum swapaxes take trace var
"""
DECLARED = """
    astype(self! dtype order * copy) copy(self! order) flatten(self! order) view(self! dtype)
    fill(self! value) clip(self! min? max? out!) conj(self!) sort(self! axis)
    partition(self! kth axis)
"""
BINARY = "add sub mul truediv floordiv mod pow matmul and or xor lshift rshift"
COMPARISONS = "eq ne lt le gt ge"
UNARY = "neg pos abs invert"


def reshape(self, *shape, order="C"):
    return wrap_result(unwrap_array(self).reshape(*shape, order=order))


def transpose(self, *axes):
    return wrap_result(unwrap_array(self).transpose(*axes))


def require_contiguous(method):
    def call_checked(self, *args, **keywords):
        if not self.flags.c_contiguous:
            raise NotImplementedError("CuPy sorts and partitions only contiguous arrays in place")
        return method(self, *args, **keywords)

    call_checked.__signature__ = method.__signature__
    return call_checked


def make_operator(name, parameters):
    return mirror_function(
        name, parameters, matmul if name == "matmul" else getattr(operator, f"__{name}__")
    )


def make_reflected_operator(name):
    forward = make_operator(name, "other? self!")
    return lambda self, other: forward(other, self)


def add_methods():
    methods = {"reshape": reshape, "transpose": transpose, **mirror_all(DECLARED, np.ndarray)}
    methods |= {name: require_contiguous(methods[name]) for name in ("sort", "partition")}
    methods |= {name: FUNCTIONS[name] for name in SAME_AS_FUNCTION.split()}
    methods |= {f"__{name}__": make_operator(name, "self!") for name in UNARY.split()}
    augmented = [f"i{name}" for name in BINARY.split() if name != "matmul"]
    for name in BINARY.split() + COMPARISONS.split() + augmented:
        methods[f"__{name}__"] = make_operator(name, "self! other?")
    methods |= {f"__r{name}__": make_reflected_operator(name) for name in BINARY.split()}
    for name, method in methods.items():
        setattr(ndarray, name, method)
