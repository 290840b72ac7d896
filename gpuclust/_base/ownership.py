"""Copies the rows that a fitted model stores, if the caller could still modify them."""

import contextlib
from collections.abc import Iterator
from contextvars import ContextVar
from typing import Any

import numpy as np

from gpuclust._arrays import Array, Csr, get_device, get_namespace, is_on_gpu, is_sparse
from gpuclust._arrays.transfers import as_cupy, get_gpu
from gpuclust._base.blocks import Blocks
from gpuclust._base.memory import require_memory
from gpuclust._base.streaming import StreamedBlocks

_is_input_private: ContextVar[bool] = ContextVar("is_input_private", default=False)


@contextlib.contextmanager
def assume_private_input() -> Iterator[None]:
    """Disable the copy in `take_ownership`, for fits whose input gpuclust allocated."""
    token = _is_input_private.set(True)
    try:
        yield
    finally:
        _is_input_private.reset(token)


def _is_read_only(array: Any) -> bool:
    """Return whether `array` and every object that it is a view of are read-only."""
    while isinstance(array, np.ndarray | memoryview):
        if not array.readonly if isinstance(array, memoryview) else array.flags.writeable:
            return False
        array = array.obj if isinstance(array, memoryview) else array.base
    try:
        return array is None or memoryview(array).readonly
    except TypeError:
        return False


def _get_buffers(matrix: Any) -> list[Array]:
    if not is_sparse(matrix):
        return [matrix]
    parts: list[Any] = [getattr(matrix, name, None) for name in ("data", "indices", "indptr")]
    return [part for part in parts if isinstance(part, np.ndarray) or is_on_gpu(part)]


def _is_writable_view(array: Array, X: Any) -> bool:
    """Return whether a write to `X` may change `array`, which validation derived from it."""
    if isinstance(X, list | tuple) or get_gpu(array) != get_gpu(X) or _is_read_only(array):
        return False
    if is_on_gpu(X):
        return any(
            get_namespace(X).may_share_memory(array, as_cupy(part)) for part in _get_buffers(X)
        )
    if isinstance(X, np.ndarray) or is_sparse(X):
        return any(np.may_share_memory(array, part) for part in _get_buffers(X))
    # A data frame exports only views. Any other container may export its own array.
    return array.base is not None or not hasattr(X, "columns")


def shares_writable_memory(rows: Any, X: Any) -> bool:
    """Return whether a write to `X` may change an array or sparse matrix derived from it."""
    return any(_is_writable_view(part, X) for part in _get_buffers(rows))


def take_ownership(rows: Any, X: Any) -> Any:
    """Return `rows`, which validation derived from `X`, with any writable view of `X` copied.

    `rows` is an array, a sparse matrix or `Blocks`. Blocks are too large to copy, so their
    checksums are recorded instead: see `Blocks.verify_checksums`.
    """
    if isinstance(rows, Blocks):
        if not isinstance(rows, StreamedBlocks) or shares_writable_memory(rows.source, X):
            rows.checksums = rows.compute_checksums()
        return rows
    shared_buffers = [part for part in _get_buffers(rows) if _is_writable_view(part, X)]
    if not shared_buffers or _is_input_private.get():
        return rows
    hint = "Use fewer rows, or pass a read-only host array, which is not copied."
    size = sum(part.nbytes for part in shared_buffers)
    require_memory(get_device(rows), size, "The model's copy of X", hint)
    if isinstance(rows, Csr):
        return rows.map_arrays(
            lambda part: part.copy() if id(part) in map(id, shared_buffers) else part
        )
    return rows.copy()
