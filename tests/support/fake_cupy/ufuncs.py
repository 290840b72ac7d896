"""Elementwise functions, with those of their methods that work in CuPy."""

import numpy as np
import scipy.special

from .array import unwrap_array, unwrap_key, unwrap_operand
from .counters import counters
from .mirror import mirror_function
from .precision import matmul

NAMES = """
    add subtract multiply divide true_divide floor_divide remainder mod fmod power negative
    positive reciprocal abs absolute fabs sign signbit copysign nextafter ldexp frexp square sqrt
    cbrt hypot exp exp2 expm1 log log2 log10 log1p logaddexp sin cos tan arcsin arccos arctan
    arctan2 sinh cosh tanh arcsinh arccosh arctanh floor ceil trunc rint conj conjugate
    minimum maximum fmin fmax isnan isinf isfinite equal not_equal less less_equal greater
    greater_equal logical_and logical_or logical_xor logical_not bitwise_and bitwise_or
    bitwise_xor invert left_shift right_shift
"""
SCATTER_DTYPES = {
    np.add: ("int32", "uint32", "int64", "uint64", "float16", "float32", "float64"),
    np.minimum: ("int32", "uint32", "uint64", "float32", "float64"),
    np.maximum: ("int32", "uint32", "uint64", "float32", "float64"),
}


def mirror_ufunc(name, library=np):
    ufunc = getattr(library, name)
    inputs = " ".join(["x1?", "x2?"][: ufunc.nin])
    function = mirror_function(name, f"{inputs} out! * dtype casting", ufunc)
    del function.__signature__  # CuPy's ufuncs have none to compare it with
    if ufunc in SCATTER_DTYPES:
        function.at = make_scatter(ufunc)
    if ufunc is np.add:
        function.reduceat = mirror_function(
            "reduceat", "array! indices! axis dtype", ufunc.reduceat
        )
    if ufunc.nin == 2:
        function.outer = mirror_function("outer", "A! B!", ufunc.outer)
    return function


def make_scatter(ufunc):
    def at(a, indices, b):
        if a.dtype.name not in SCATTER_DTYPES[ufunc]:
            raise TypeError(f"cupy.{ufunc.__name__}.at does not take {a.dtype}")
        counters.unordered_sums += ufunc is np.add and a.dtype.kind == "f"
        with np.errstate(all="ignore"):
            ufunc.at(unwrap_array(a), unwrap_key(indices), unwrap_operand(b))

    return at


UFUNCS = {name: mirror_ufunc(name) for name in NAMES.split()}
UFUNCS["matmul"] = mirror_function("matmul", "x1! x2! * out! dtype", matmul)
del UFUNCS["matmul"].__signature__
SPECIAL = {name: mirror_ufunc(name, scipy.special) for name in ("ndtr", "ndtri")}
