"""Input that is processed in blocks of rows, because it exceeds memory or is distributed.

A driver keeps small state on the host and submits *tasks*: functions whose first argument is a
`Block`, and whose other arguments and result are plain values or host arrays. A task must give the
same result if it is retried in another process.
"""

import abc
import functools
import itertools
import zlib
from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence
from typing import Any, NamedTuple, Self

import numpy as np
import scipy.sparse

from gpuclust._arrays import Array, Device, get_device, get_namespace, is_sparse, to_host
from gpuclust._arrays.allocation import suspend_limit
from gpuclust._arrays.transfers import import_scipy
from gpuclust._base.frames import ColumnNames
from gpuclust._base.memory import get_host_memory, working_dtype
from gpuclust._base.validation import as_csr, check_values, restore_points

TaskFunction = Callable[..., Any]


class Block:
    """Rows that are transferred to a device on first use. `read()` returns them as stored.

    `host_cache` may hold host arrays that save computation, and `get_or_compute` caches objects on
    the device. Either cache may be lost between two tasks.
    """

    #: Whether the device cache usually survives between tasks.
    is_persistent = False
    #: For error messages, if the input was a data frame.
    column_names: ColumnNames = None

    def __init__(self, read: Callable[[], Any], device: Device) -> None:
        self.read, self.device = read, device
        self.host_cache: dict[Hashable, Any] = {}
        self._device_cache: dict[Hashable, Any] = {}

    def get_or_compute(self, key: Hashable, compute: Callable[[], Any]) -> Any:
        """Return the cached result of `compute()` for `key`."""
        if (value := self._device_cache.get(key)) is None:
            value = self._device_cache[key] = compute()
        return value

    def unload(self) -> None:
        """Free the block's device memory."""
        self._device_cache.clear()

    @property
    def values(self) -> Array:
        """The rows as float32 or float64, dense or `Csr`, not checked for NaN or infinity."""
        return self.get_or_compute("values", lambda: load_float_rows(self.read(), self.device))

    @property
    def points(self) -> Array:
        """The validated rows, as `check_points` returns them."""
        values = self.values
        if "finite" not in self.host_cache:
            check_values(values, "X", None, names=self.column_names)
            self.host_cache["finite"] = True
        return values


def load_float_rows(rows: Any, device: Device) -> Array:
    """Return stored rows on `device` in the working dtype. A kernel upcasts float16 on the CPU."""
    if device.gpu is not None or is_sparse(rows) or rows.dtype != np.float16:
        return restore_points(rows, device)
    from gpuclust_kernels.common.float16_conversion import widen_row

    rows = device.put(rows)
    out = np.empty(rows.shape, np.float32)
    widen_row(len(rows), rows.view(np.uint16), _build_float16_lookup(), out, cost=rows.shape[1] / 2)
    return out


@functools.cache
def _build_float16_lookup() -> np.ndarray:
    with np.errstate(invalid="ignore"):
        return np.arange(2**16, dtype=np.uint16).view(np.float16).astype(np.float32)


def index_rows(source: Any, rows: slice | np.ndarray) -> Any:
    """Index an array or sparse matrix of either device with a slice or host indices."""
    return source[rows if isinstance(rows, slice) else get_device(source).put(rows)]


def stack_rows(parts: Sequence[Any]) -> Any:
    """Concatenate arrays or sparse matrices along the rows."""
    if not is_sparse(parts[0]):
        return get_namespace(parts[0]).concatenate(parts)
    return import_scipy("sparse", parts[0]).vstack(parts, "csr")


def _read_stored_rows(block: Block, rows: np.ndarray) -> Any:
    return to_host(index_rows(block.read(), rows))


def _compute_checksum(block: Block) -> int:
    rows = to_host(block.read())
    if not is_sparse(rows):
        return zlib.crc32(np.ascontiguousarray(rows).data)
    matrix = as_csr(rows)
    return hash(tuple(zlib.crc32(part) for part in (matrix.data, matrix.indices, matrix.indptr)))


class PerBlock(NamedTuple):
    """An argument of `Blocks.map` that has a separate value for each block."""

    parts: Sequence[Any]


class Blocks(abc.ABC):
    """Non-empty blocks: block `i` has rows `offsets[i]:offsets[i + 1]`.

    `dtype` is the working dtype. A *handle* refers to a block or to the result of a task, and may
    be an argument of another task.
    """

    handles: list[Any]
    #: The device that the driver uses in this process.
    device: Device
    #: Each block's checksum at `fit`, if the model references rows that the caller can modify.
    checksums: list[int] | None = None
    column_names: ColumnNames = None

    def __init__(self, sizes: Iterable[int], like: Any) -> None:
        self.offsets = np.cumsum([0, *sizes])
        self.shape = int(self.offsets[-1]), int(like.shape[1])
        self.dtype, self.sparse = np.dtype(working_dtype(like.dtype)), is_sparse(like)

    @abc.abstractmethod
    def submit(self, function: TaskFunction, *arguments: Any) -> Any:
        """Start a task, and return a handle to its result."""

    @abc.abstractmethod
    def fetch_results(self, handles: Iterable[Any]) -> Iterator[Any]:
        """Yield the result of each handle, in order, holding only a few in memory at a time."""

    @abc.abstractmethod
    def regroup_rows(self, groups: Sequence[np.ndarray]) -> Self:
        """Return one block for each array of ascending row indices in `groups`."""

    @abc.abstractmethod
    def select_rows(self, block: Any, indices: Any) -> Any:
        """Return a handle to a subset of a regrouped block, given a handle to local indices."""

    def get_result_capacity(self) -> float:
        """Return the bytes available for results."""
        return get_host_memory()

    def get_shard_count(self) -> int:
        """Return the number of equally sized blocks into which to regroup the rows."""
        return len(self.handles)

    def run_task(self, function: TaskFunction, *arguments: Any) -> Any:
        """Submit a task, and wait for its result."""
        (result,) = self.fetch_results([self.submit(function, *arguments)])
        return result

    def __len__(self) -> int:
        return self.shape[0]

    def make_placeholder(self) -> Any:
        """Return a host matrix of the same shape, sparsity and dtype that allocates no memory."""
        if self.sparse:
            return scipy.sparse.coo_array(self.shape, dtype=self.dtype)
        return np.broadcast_to(self.dtype.type(0), self.shape)

    def get_row_slices(self) -> list[slice]:
        """Return each block's range of rows."""
        return [slice(*bounds) for bounds in itertools.pairwise(self.offsets.tolist())]

    def split_indices(self, rows: np.ndarray) -> list[np.ndarray]:
        """Split ascending global row indices into local indices for each block."""
        parts = np.split(rows, np.searchsorted(rows, self.offsets[1:-1]))
        return [part - start for part, start in zip(parts, self.offsets.tolist(), strict=False)]

    def scatter_rows(self, values: np.ndarray) -> PerBlock:
        """Split a host array that has one entry per row among the blocks."""
        return PerBlock([self.submit(np.asarray, values[span]) for span in self.get_row_slices()])

    def _iter_arguments(self, arguments: Sequence[Any]) -> Iterator[list[Any]]:
        for index, handle in enumerate(self.handles):
            yield [handle, *(a.parts[index] if isinstance(a, PerBlock) else a for a in arguments)]

    def map(self, function: TaskFunction, *arguments: Any) -> Iterator[Any]:
        """Yield `function(block, *arguments)` for each block, in order."""
        calls = self._iter_arguments(arguments)
        return self.fetch_results(self.submit(function, *call) for call in calls)

    def take(self, rows: np.ndarray) -> Array:
        """Return the validated rows with these indices on the host, in the given order."""
        distinct, inverse = np.unique(rows, return_inverse=True)
        points = load_float_rows(self._gather_rows(distinct)[inverse], Device())
        check_values(points, "X", None, names=self.column_names)
        return points

    def _gather_rows(self, rows: np.ndarray) -> Any:
        pairs = zip(self.handles, self.split_indices(rows), strict=True)
        parts = (self.submit(_read_stored_rows, *pair) for pair in pairs if len(pair[1]))
        return stack_rows(list(self.fetch_results(parts)))

    def compute_checksums(self) -> list[int]:
        """Return a checksum of each block's stored values."""
        return list(self.map(_compute_checksum))

    def verify_checksums(self) -> None:
        """Raise a `RuntimeError` if the rows no longer match the recorded `checksums`."""
        if self.checksums is not None and self.checksums != self.compute_checksums():
            raise RuntimeError(
                "X was modified after fit. It was too large to copy, so the model reads it in "
                "place. Restore the values of X, or fit again."
            )

    def gather_all(self) -> Any:
        """Return all rows on the host, in their stored dtype."""
        return self._gather_rows(np.arange(len(self)))


def concatenate_blocks(parts: Iterable[Any], n_rows: int) -> Any:
    """Concatenate host arrays with at most `n_rows` rows in total, consuming one at a time."""
    out: Any = None
    offset = 0
    for part in parts:
        with suspend_limit():
            out = np.empty((n_rows, *part.shape[1:]), part.dtype) if out is None else out
            # A later block may have a longer string dtype.
            out = out.astype(np.result_type(out, part), copy=False)
        out[offset : offset + len(part)] = part
        offset += len(part)
    return out if offset == n_rows else out[:offset]
