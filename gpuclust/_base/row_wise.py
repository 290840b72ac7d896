"""Runs row-wise methods such as `predict` in blocks, if the whole input does not fit."""

import contextlib
import functools
import importlib
import inspect
import itertools
import math
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
from sklearn.utils import _safe_indexing

from gpuclust._arrays import get_device, is_on_gpu, is_sparse, resolve_device, to_csr_matrix
from gpuclust._arrays.allocation import suspend_limit
from gpuclust._base.blocks import Blocks, concatenate_blocks, stack_rows
from gpuclust._base.containers import unwrap_array
from gpuclust._base.memory import check_capacity, choose_block_size, get_host_memory
from gpuclust._base.streaming import split_range
from gpuclust._config import get_config

ROW_WISE_METHODS = (
    "inverse_transform",
    "kneighbors",
    "predict",
    "predict_proba",
    "score_samples",
    "transform",
    "_compute_row_inertias",
)


def _concatenate_results(parts: Iterator[Any], n_rows: int, size: int) -> Any:
    """Concatenate the arrays, sparse matrices, frames or tuples from blocks of `size` rows."""
    first = next(parts)
    parts = itertools.chain([first], parts)
    if isinstance(first, tuple):
        columns = zip(*parts, strict=True)
        return tuple(_concatenate_results(iter(column), n_rows, size) for column in columns)
    if isinstance(first, np.ndarray):
        total, hint = first.nbytes * n_rows / size, "Pass fewer rows at a time."
        check_capacity(total, get_host_memory(), "the host", "The result", hint)
        return concatenate_blocks(parts, n_rows)
    if is_sparse(first) or is_on_gpu(first):
        return stack_rows(list(parts))
    library = importlib.import_module(type(first).__module__.partition(".")[0])
    return library.concat(list(parts))


def _is_splittable(X: Any) -> bool:
    is_known = isinstance(X, np.ndarray) or hasattr(X, "columns") or is_sparse(X) or is_on_gpu(X)
    return is_known and len(X.shape) == 2 and X.shape[0] > 1


def is_single_block(model: Any, points: Any) -> bool:
    """Return whether a newly fitted model can transform its training `points` in one block."""
    if isinstance(points, Blocks):
        return False
    X = to_csr_matrix(points)
    return bool(choose_block_size(X, get_device(X), model._get_query_footprint()) >= X.shape[0])


def _call_in_blocks(model: Any, method: Callable[[Any], Any], X: Any) -> Any:
    """Return `method(X)` for a fitted model, computed in blocks of rows if necessary."""
    if not (_is_splittable(X) and "device_" in vars(model)):
        return method(X)
    device = resolve_device(model.device_)
    try:
        size = choose_block_size(X, device, model._get_query_footprint())
    except MemoryError:
        unwrap_array(X, "X")  # A malformed `indptr` inflates the estimate.
        raise
    while size > 1 and get_config()["memory_limit"] < math.inf:
        # A footprint is an estimate, and no row's result depends on the block size.
        with contextlib.suppress(MemoryError):
            return _map_row_blocks(method, X, size, device.gpu)
        size = max(size // 4, 1)
    return _map_row_blocks(method, X, size, device.gpu)


def _map_row_blocks(method: Callable[[Any], Any], X: Any, size: int, gpu: int | None) -> Any:
    if size >= (n_rows := X.shape[0]):
        return method(X)
    X = unwrap_array(X, "X").tocsr() if is_sparse(X) else X
    slice_rows = _safe_indexing if hasattr(X, "columns") else lambda matrix, rows: matrix[rows]
    results = (method(slice_rows(X, rows)) for rows in split_range(n_rows, size))
    with suspend_limit(gpu):  # The full result is exempt. Each block's call has its own limit.
        return _concatenate_results(results, n_rows, size)


def make_blockwise(method: Callable[..., Any]) -> Callable[..., Any]:
    """Make a method of `(self, X, ...)` stream `X`, unless another argument is array-like."""
    name = list(inspect.signature(method).parameters)[1]

    @functools.wraps(method)
    def wrapper(self: Any, *arguments: Any, **options: Any) -> Any:
        if not arguments and name in options:
            arguments = (options.pop(name),)
        others = (*arguments[1:], *options.values())
        if not arguments or not all(other is None or np.isscalar(other) for other in others):
            return method(self, *arguments, **options)
        X, *rest = arguments
        return _call_in_blocks(self, lambda rows: method(self, rows, *rest, **options), X)

    return wrapper
