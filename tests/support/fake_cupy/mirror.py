"""Builds a device function from a NumPy function and a declaration.

A declaration reads `name(first second * keyword)`. A parameter marked `!` must be a device
array, `?` may also be a scalar, and `+` is a sequence of device arrays; the rest are host values.
"""

import inspect
import re

import numpy as np

from .array import ndarray, unwrap_array, unwrap_operand, wrap_result
from .counters import counters

UNWRAPPERS = {
    "!": unwrap_array,
    "?": unwrap_operand,
    "+": lambda arrays: [unwrap_array(array) for array in arrays],
    "": lambda value: value,
}


def mirror_all(declarations, library, overrides=None, synchronizations=0):
    """Return the declared functions by name. `overrides` replaces some of the library's."""
    return {
        name: mirror_function(
            name,
            parameters,
            (overrides or {}).get(name) or getattr(library, name),
            synchronizations,
        )
        for name, parameters in re.findall(r"(\w+)\(([^)]*)\)", declarations)
    }


def mirror_function(name, declared, function, synchronizations=0):
    by_position, _, by_keyword = declared.partition("*")
    positional = re.findall(r"(\w+)([!?+]?)", by_position)
    marks = dict(positional + re.findall(r"(\w+)([!?+]?)", by_keyword))
    names = list(marks)[: len(positional)]

    def unwrap_argument(parameter, value):
        if parameter not in marks:
            raise TypeError(f"{name}() has no parameter {parameter!r}")
        return None if value is None else UNWRAPPERS[marks[parameter]](value)

    def call_function(*args, **keywords):
        if len(args) > len(names):
            raise TypeError(f"{name}() takes at most {len(names)} positional arguments")
        values = list(map(unwrap_argument, names, args))
        options = {key: unwrap_argument(key, value) for key, value in keywords.items()}
        counters.operations += 1
        counters.synchronizations += synchronizations
        with np.errstate(all="ignore"):
            result = function(*values, **options)
        # `out`, or an input that needed no conversion, comes back as the same object.
        for argument in (*args, *keywords.values()):
            if isinstance(argument, ndarray) and argument._values is result:
                return argument
        return wrap_result(result)

    call_function.__name__ = call_function.__qualname__ = name
    call_function.__signature__ = make_signature(names, list(marks)[len(names) :])
    return call_function


def make_signature(positional, keyword_only):
    parameter = inspect.Parameter
    return inspect.Signature(
        [parameter(name, parameter.POSITIONAL_OR_KEYWORD) for name in positional]
        + [parameter(name, parameter.KEYWORD_ONLY) for name in keyword_only]
    )
