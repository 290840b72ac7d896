"""Prints every name and parameter of the fake CuPy that the real CuPy lacks.

Run as a program, so that the real CuPy stays out of the tests' process.
"""

import importlib
import inspect
import re
from unittest import mock

from .modules import MODULES

# Every Python class has some of these, and CuPy's compiled ones need not.
BOOKKEEPING = {"__dict__", "__weakref__", "__firstlineno__", "__static_attributes__", "__slots__"}
Parameter = inspect.Parameter


def find_differences(path, fake, real):
    if fake is real:
        return
    if inspect.isfunction(fake) and type(real).__name__ not in ("ufunc", "_GUFunc"):
        yield from compare_parameters(path, fake, real)
    if inspect.ismodule(fake) or inspect.isclass(fake) or inspect.isfunction(fake):
        for name, member in vars(fake).items():
            special = inspect.isclass(fake) and name.startswith("__") and name not in BOOKKEEPING
            if name.startswith("_") and not special:
                continue
            if not hasattr(real, name):
                yield f"{path}.{name} is not in CuPy"
            elif not special and not inspect.ismodule(member):
                yield from find_differences(f"{path}.{name}", member, getattr(real, name))


def compare_parameters(path, fake, real):
    real_parameters = get_parameters(real)
    if real_parameters is None:
        return
    by_position = [
        name for name, kind in real_parameters.items() if kind <= Parameter.POSITIONAL_OR_KEYWORD
    ]
    if inspect.ismethod(real) or inspect.isbuiltin(real):
        by_position = [name for name in by_position if name != "self"]
    kinds = set(real_parameters.values())
    for position, (name, parameter) in enumerate(inspect.signature(fake).parameters.items()):
        if parameter.kind == Parameter.KEYWORD_ONLY:
            matches = name in real_parameters or Parameter.VAR_KEYWORD in kinds
        elif parameter.kind != Parameter.VAR_POSITIONAL and position < len(by_position):
            matches = by_position[position] in (name, "self")
        else:
            matches = Parameter.VAR_POSITIONAL in kinds
        if not matches:
            yield f"{path} has no parameter {name} at position {position}"


def get_parameters(function):
    """Return each parameter's kind by name. Compiled functions list them only in the docstring."""
    try:
        return {name: item.kind for name, item in inspect.signature(function).parameters.items()}
    except (TypeError, ValueError):
        heading = re.match(r"[\w.]+\((.*)\)", function.__doc__ or "")
    if heading is None:
        return None
    kinds = {"": Parameter.POSITIONAL_OR_KEYWORD, "*": Parameter.VAR_POSITIONAL}
    declared = re.findall(r"(?:^|, )(?:[\w.]+ )?(\*?)(\w+)", heading[1])
    return {name: kinds[star] for star, name in declared}


if __name__ == "__main__":
    # Importing `cupyx.scipy.linalg` loads cuBLAS, which a machine without a GPU may lack.
    vars(importlib.import_module("cupy.cuda"))["cublas"] = mock.Mock()
    for module_name, module in MODULES.items():
        for line in find_differences(module_name, module, importlib.import_module(module_name)):
            print(line)
