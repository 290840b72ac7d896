"""Makes pickles name a class by its public package, so that private modules may move.

`__module__` is left unchanged, because `inspect.getsource` finds the source file through it.
Release 0.1.0 pickled result classes by their private modules, which must keep those names.
"""

import functools
import pkgutil
from typing import Any, SupportsIndex


class _ClassReference:
    """Unpickles as the class that a path such as "gpuclust.cluster:KMeans" names."""

    def __init__(self, cls: type) -> None:
        self.path = f"{cls.__module__.partition('._')[0]}:{cls.__name__}"

    def __reduce__(self) -> tuple[Any, ...]:
        return pkgutil.resolve_name, (self.path,)


class _Constructor(functools.partial[Any]):
    """`partial(function, cls)`. `copy` calls it directly; `pickle` stores the public path."""

    def __reduce__(self) -> tuple[Any, ...]:
        return functools.partial, (self.func, _ClassReference(self.args[0]))


def reduce_by_public_name(instance: object, protocol: SupportsIndex, /) -> str | tuple[Any, ...]:
    """Implement `__reduce_ex__` for a class that its public package exports."""
    cls = type(instance)
    if not cls.__module__.startswith("gpuclust.") or cls.__name__.startswith("_"):
        return object.__reduce_ex__(instance, protocol)
    reduced: Any = object.__reduce_ex__(instance, 2)
    create_instance, (_, *arguments), *state = reduced
    return _Constructor(create_instance, cls), tuple(arguments), *state


def pickle_by_public_name[ClassT: type](cls: ClassT) -> ClassT:
    """Make instances of `cls` pickle through `reduce_by_public_name`."""
    setattr(cls, "__reduce_ex__", reduce_by_public_name)  # noqa: B010
    return cls
