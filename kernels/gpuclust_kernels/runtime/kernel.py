"""Callable kernels. The arguments' arrays decide which target runs one."""

import functools
from collections.abc import Callable, Hashable
from typing import Any, NamedTuple, Protocol

import numpy as np

from gpuclust_kernels.runtime.lazy_import import import_lazily
from gpuclust_kernels.runtime.primitives import Array, Function

Runner = Callable[[int, tuple[Any, ...], float], None]


class Target(Protocol):
    """What `cpu.target` and `cuda.target` both provide."""

    LANES: int
    #: Columns in one panel of the distance tile.
    PANEL: int
    #: The rows whose words alternate in `Panels.words`.
    INTERLEAVED_ROWS: int
    #: The words of a row that one item copies into `Panels.words`.
    FILL_WORDS: int
    #: Whether `dot_bytes` is available.
    BYTE_PRODUCTS: bool
    #: The number of long items, or tile tasks, that saturates the target.
    TASKS: int
    TILE_TASKS: int
    #: A tile task's query count should be a multiple of this.
    TILE_QUERIES: int

    def load_runner(self, kernel: "Kernel", signature: tuple[Any, ...]) -> Runner:
        """Compile or load a kernel."""


@functools.cache
def _load_target(name: str) -> Any:
    return import_lazily(f"gpuclust_kernels.backends.{name}.target")


def get_target(array: Array) -> Target:
    """Return the target that holds `array`."""
    return _load_target("cpu" if isinstance(array, np.ndarray) else "cuda")


class ArrayType(NamedTuple):
    """The type of an array or, with `ndim` 0, of a scalar."""

    dtype: str
    ndim: int


class TupleType(NamedTuple):
    """The type of a named tuple."""

    cls: type
    names: tuple[str, ...]
    field_types: tuple[Hashable, ...]


def _get_argument_type(value: Any, arrays: list[Array]) -> ArrayType | TupleType:
    if isinstance(value, tuple):
        field_types = tuple([_get_argument_type(field, arrays) for field in value])
        return TupleType(type(value), value._fields, field_types)  # type: ignore[attr-defined]
    if type(value) is int:
        return ArrayType("int64", 0)
    if not isinstance(value, np.generic):
        # Kernels check nothing, so a strided array would be misread.
        if not (value.ndim and value.flags.c_contiguous):
            raise TypeError("kernel arguments must be C-contiguous arrays, ints or NumPy scalars")
        arrays.append(value)
    return ArrayType(_get_dtype_name(value.dtype), value.ndim)


@functools.cache
def _get_dtype_name(dtype: np.dtype[Any]) -> str:
    return dtype.name


def _find_first_array(values: tuple[Any, ...]) -> Array:
    for value in values:
        candidate = _find_first_array(value) if isinstance(value, tuple) else value
        if getattr(candidate, "ndim", 0):
            return candidate
    return None


@functools.cache
def _load_fingerprinter() -> Callable[[Any], bytes]:
    """Return numba's compiled type fingerprint, which is far faster than `_get_argument_type`."""
    return import_lazily("numba._dispatcher").compute_fingerprint


_host_runners: dict[tuple["Kernel", bytes], Runner] = {}


class Kernel:
    """Runs `function(i, *arguments)` for each `i` below `n_items`, in any order and in parallel.

    Arguments are C-contiguous arrays, ints, NumPy scalars, and named tuples of those. With
    `by_warp`, a GPU gives each item a warp of 32 lanes, whose reads of a row are adjacent.
    """

    def __init__(
        self, function: Function, *, across_lanes: bool = False, by_warp: bool = False
    ) -> None:
        self.function = function
        self.across_lanes, self.by_warp = across_lanes, by_warp

    def __call__(self, n_items: int, *arguments: Any, cost: float = 100) -> None:
        """Launch. `cost` estimates the nanoseconds per item, and only sets the CPU's chunk size."""
        if not n_items:
            return
        if isinstance(_find_first_array(arguments), np.ndarray):
            key = self, _load_fingerprinter()(arguments)
            if (run := _host_runners.get(key)) is None:
                run = _host_runners[key] = self._load_runner(arguments)
        else:
            run = self._load_runner(arguments)
        run(n_items, arguments, cost)

    def _load_runner(self, arguments: tuple[Any, ...]) -> Runner:
        arrays: list[Array] = []
        signature = tuple([_get_argument_type(argument, arrays) for argument in arguments])
        return get_target(arrays[0]).load_runner(self, signature)


class TileKernel(Kernel):
    """A kernel with one schedule for each target: an item on the CPU, a block on the GPU.

    It is called with `(plan, queries, panels, limits, state)`, and passes each `score` on to
    `consume(state, limits, row, indices, slot, scores)`. `parameter(queries)` is the last argument
    of the score's step, and `epilogue` one of the constants in `distances.prefilter`.
    """

    across_lanes = by_warp = False

    def __init__(self, score: Any, consume: Any, parameter: Function, epilogue: int) -> None:
        self.score, self.consume = score, consume
        self.parameter, self.epilogue = parameter, epilogue


def item_kernel(function: Function) -> Kernel:
    """Decorate a function of one item as a kernel."""
    return Kernel(function)


def lanes_kernel(function: Function) -> Kernel:
    """Decorate a function of `LANES` consecutive items as a kernel."""
    return Kernel(function, across_lanes=True)
