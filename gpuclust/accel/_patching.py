"""Applies the adapter registry: patches an imported module, or fills an empty one with stubs."""

import importlib.metadata
import inspect
import sys
import threading
from collections.abc import Callable, Iterable, Iterator
from functools import partial, wraps
from types import ModuleType
from typing import Any

from gpuclust.accel._adapters import Arguments, EstimatorAdapter, FunctionAdapter
from gpuclust.accel._compatibility import describe_unsupported_version
from gpuclust.accel._dispatch import dispatch_call
from gpuclust.accel._overrides import find_attribute, install_step_hooks
from gpuclust.accel._registry import ADAPTER_REGISTRY, LAZY_LIBRARIES, UNACCELERATED_CALLERS, Entry
from gpuclust.accel._state import suspend_dispatch

#: By module and name: the stubs of lazily imported modules and, once loaded, their originals.
_stubs: dict[str, dict[str, Any]] = {}
_originals: dict[str, dict[str, Any]] = {}
_load_lock = threading.RLock()


def _import_adapter_class(entry: Entry) -> Any:
    # `pkgutil.resolve_name` would hide the cause of a failed import.
    module_name, _, class_name = f"gpuclust.accel._libraries.{entry.adapter}".rpartition(".")
    return getattr(importlib.import_module(module_name), class_name)


def _patch_class(*arguments: Any) -> Callable[[], None]:
    # Imported here: scikit-learn may be partially initialized when this module is imported.
    from gpuclust.accel._methods import ClassPatch

    return ClassPatch(*arguments).restore_class


def _create_dispatcher(adapter: FunctionAdapter, load: Callable[[], Any] | None = None) -> Any:
    """Return the replacement of a function. For a stub, `load` imports and returns the original."""

    def run_accelerated(arguments: Arguments) -> tuple[Any, str]:
        from gpuclust._arrays.devices import record_devices

        with record_devices() as devices:
            result = adapter.call_function(arguments)
        return result, next((d.name for d in devices if d.gpu is not None), "cpu")

    @wraps(adapter.original)
    def dispatch_function(*args: Any, **kwargs: Any) -> Any:
        def run_original() -> Any:
            return (load() if load else adapter.original)(*args, **kwargs)

        call = adapter.original, args, kwargs
        return dispatch_call(adapter.entry.path, run_accelerated, run_original, call)

    return _set_public_name(dispatch_function, adapter.entry)


def _set_public_name(value: Any, entry: Entry) -> Any:
    """Make pickles name the public path, which resolves to the original without gpuclust."""
    value.__module__, value.__qualname__ = entry.module, entry.name
    value.__name__ = entry.name.rpartition(".")[2]
    return value


def _rebind_functions(changes: Iterable[tuple[Any, Any]], library: str) -> None:
    """Replace functions in every module that imported them, except `library`'s private modules."""
    replacements = {id(old): new for old, new in changes}
    for name, module in sys.modules.copy().items() if replacements else ():
        is_private = name.startswith(f"{library}.") and "._" in name
        if issubclass(type(module), ModuleType) and not is_private:
            # `vars` would execute a lazily loaded module.
            names = object.__getattribute__(module, "__dict__")
            for key in [key for key, value in names.copy().items() if id(value) in replacements]:
                names[key] = replacements[id(names[key])]


def _suspend_in_methods(cls: type) -> Iterator[Callable[[], None]]:
    """Suspend dispatch in the public methods of `cls`, and yield callbacks that undo that."""
    for name in [*(name for name in dir(cls) if name[0] != "_"), "__call__"]:
        method = inspect.getattr_static(cls, name, None)
        if inspect.isfunction(method) and method.__module__ != "sklearn.base":
            is_new = name not in vars(cls)
            setattr(cls, name, suspend_dispatch()(method))
            yield partial(delattr, cls, name) if is_new else partial(setattr, cls, name, method)


def patch_module(module: ModuleType) -> list[Callable[[], None]]:
    """Patch an imported module's classes and functions, and return callbacks that undo that."""
    if module.__name__ in _stubs:
        return []
    undo_callbacks = list(install_step_hooks(module))
    changes, library = [], module.__name__.partition(".")[0]
    for entry in ADAPTER_REGISTRY:
        # An older release of the library may lack the name.
        if entry.module == module.__name__ and (original := find_attribute(module, entry.name)):
            try:
                adapter = _import_adapter_class(entry)(entry, original)
            except (ImportError, AttributeError) as error:
                reason = describe_unsupported_version(library, str(error).partition(" (")[0])
                cls = EstimatorAdapter if isinstance(original, type) else FunctionAdapter
                adapter = cls(entry, original, reason)
            if isinstance(adapter, FunctionAdapter):
                changes.append((original, _create_dispatcher(adapter)))
            else:
                undo_callbacks.append(_patch_class(adapter))
    for name in UNACCELERATED_CALLERS.get(module.__name__, "").split():
        if isinstance(original := vars(module).get(name), type):
            undo_callbacks += _suspend_in_methods(original)
        elif original:
            changes.append((original, suspend_dispatch()(original)))
            changes[-1][1].__module__ = module.__name__  # Pickle looks the wrapper up by name.
    _rebind_functions(changes, library)
    return [*undo_callbacks, lambda: _rebind_functions([pair[::-1] for pair in changes], library)]


def _load_module(module: Any) -> None:
    """Execute the code of a module that holds stubs. The stubs stay bound to their names."""
    with _load_lock:
        if module.__name__ in _originals:
            return
        names, stubs = vars(module), _stubs[module.__name__]
        originals = _originals[module.__name__] = {}
        get_attribute = names.pop("__getattr__")
        try:
            module.__spec__.loader.exec_module(module)
            originals.update({name: names[name] for name in stubs})
        except BaseException:
            del _originals[module.__name__]
            names["__getattr__"] = get_attribute
            raise
        finally:
            names.update(stubs)
        for name, stub in stubs.items():
            if isinstance(stub, type) and originals[name] is not stub:
                stub.__bases__ = (originals[name],)


def _load_original(entry: Entry) -> Any:
    """Execute a lazily imported library, and return its class or function for `entry`."""
    _load_module(sys.modules[entry.module])
    if entry.library in _stubs:
        _load_module(sys.modules[entry.library])
    return _originals[entry.module][entry.name]


def _create_stub(entry: Entry) -> Any:
    cls, load = _import_adapter_class(entry), partial(_load_original, entry)
    adapter = cls(entry, cls.stub)
    if isinstance(adapter, FunctionAdapter):
        return _create_dispatcher(adapter, load)
    _patch_class(adapter, load)
    return _set_public_name(cls.stub, entry)


def has_stubs(module_name: str) -> bool:
    """Return whether stubs match the installed release. Another may have other signatures."""
    library = module_name.partition(".")[0]
    if library not in LAZY_LIBRARIES or module_name in UNACCELERATED_CALLERS:
        return False
    distribution, _, version_prefix = LAZY_LIBRARIES[library]
    try:
        return importlib.metadata.version(distribution).startswith(version_prefix)
    except importlib.metadata.PackageNotFoundError:
        return not version_prefix


def install_stubs(module: ModuleType) -> None:
    """Fill an unexecuted module with stubs. Its code runs when any other name is accessed."""
    module_name = module.__name__

    def get_attribute(name: str) -> Any:
        if name == "__version__" and module_name in LAZY_LIBRARIES:
            return importlib.metadata.version(LAZY_LIBRARIES[module_name].distribution)
        # Tools probe every module for special names. `import *` reads `__all__`.
        if name.startswith("__") and name != "__all__":
            raise AttributeError(f"module {module_name!r} has no attribute {name!r}")
        _load_module(module)
        return getattr(module, name)

    stubs = _stubs[module_name] = {}
    _originals.pop(module_name, None)
    vars(module)["__getattr__"] = get_attribute
    for entry in ADAPTER_REGISTRY:
        if entry.module == module_name:
            stubs[entry.name] = _create_stub(entry)
        elif entry.library == module_name:
            submodule = importlib.import_module(entry.module)
            if entry.name in LAZY_LIBRARIES[module_name].exports:
                stubs[entry.name] = getattr(submodule, entry.name)
    vars(module).update(stubs)
