"""A Dask array as `Blocks`. Dask schedules and retries the tasks."""

import copy
import functools
import itertools
import math
import operator
import uuid
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any, Self

import dask
import dask.array
import numpy as np
from dask.distributed import Future, get_client
from dask.sizeof import sizeof
from sklearn.utils import get_tags

from gpuclust._arrays import Cost, Device, get_device_name, is_on_gpu, resolve_device, use_device
from gpuclust._arrays.devices import should_use_gpu
from gpuclust._base import Estimator
from gpuclust._base.blocks import Block, Blocks, TaskFunction, index_rows, stack_rows
from gpuclust.distributed._validation import check_block_shape, check_training_block

_GATHER_BATCH_SIZE = 64
# An argument is embedded in each block's task, unless its copies would exceed this many bytes.
_MAX_INLINE_BYTES = 2**22
_MIN_SHARD_ROWS, _MAX_SHARDS = 2**13, 256


class _WorkerBlock(Block):
    is_persistent = True

    def __init__(self, rows: Any, device: str) -> None:
        super().__init__(lambda: rows, resolve_device(device, rows))
        self.device_name = device

    def __reduce__(self) -> tuple[Any, ...]:
        return _WorkerBlock, (self.read(), self.device_name)

    def __sizeof__(self) -> int:
        return int(sizeof(self.read()))


class _Task:
    """A function and its non-future arguments, hidden from Dask's search for nested tasks."""

    def __init__(self, function: TaskFunction, arguments: Sequence[Any]) -> None:
        self.function = function
        self.constants = {i: a for i, a in enumerate(arguments) if not isinstance(a, Future)}

    def __call__(self, results: Sequence[Any]) -> Any:
        arguments = list(results)
        for index, value in self.constants.items():
            arguments.insert(index, value)
        device = next((a.device for a in arguments if isinstance(a, Block)), Device())
        # Dask runs one task on each of a worker's threads.
        with use_device(device, 1):
            return self.function(*arguments)


def _select_rows(block: _WorkerBlock, indices: np.ndarray) -> _WorkerBlock:
    return _WorkerBlock(index_rows(block.read(), indices), block.device_name)


def _merge_blocks(*parts: _WorkerBlock) -> _WorkerBlock:
    return _WorkerBlock(stack_rows([part.read() for part in parts]), parts[0].device_name)


def select_worker_device(X: Any, device: str | None, model: Any = None) -> str:
    """Return the `device` argument for the workers that run `model`, or a neighbor search, on `X`.

    The size rule is applied once, to the whole array, so that all blocks use one kind of device.
    """
    name = get_device_name(device)
    if name != "auto" or is_on_gpu(X._meta):
        return name
    if isinstance(model, Estimator):
        return model._select_device_name(X, name)
    return name if should_use_gpu(X, Cost.PAIRWISE) else "cpu"


def rechunk_by_rows(X: Any, check: Callable[..., Any] = check_block_shape) -> Any:
    """Return `X` as a 2D Dask array whose blocks have all columns and known sizes.

    Each block passes through `check` when it is computed.
    """
    if not isinstance(X, dask.array.Array):
        raise TypeError(f"X must be a Dask array, not {type(X).__name__}. See `to_dask_array`.")
    if X.ndim != 2:
        raise ValueError(f"Expected a 2D array, got a Dask array of shape {X.shape}.")
    if any(map(math.isnan, X.shape)):
        X = X.copy().compute_chunk_sizes()
    if 0 in X.shape:
        raise ValueError(f"X has {X.shape[0]} sample(s) and {X.shape[1]} feature(s).")
    # Rechunking a block of the wrong shape would mix up rows, so the check comes first.
    return X.map_blocks(check, dtype=X.dtype, meta=X._meta).rechunk({1: -1})


class DaskBlocks(Blocks):
    """The non-empty blocks of a Dask array. They are computed once, and stay on the workers."""

    device = Device()

    def __init__(self, X: Any, device: str | None, model: Estimator | None = None) -> None:
        check = functools.partial(
            check_training_block,
            is_declared_sparse=hasattr(getattr(X, "_meta", None), "tocsr"),
            allow_nan=model is not None and get_tags(model).input_tags.allow_nan,
        )
        self.array = X = rechunk_by_rows(X, check)
        if X.dtype.kind not in "biuf":
            raise ValueError(f"X must hold real numbers, not {X.dtype}.")
        super().__init__(filter(None, X.chunks[0]), X)
        self.sparse = hasattr(X._meta, "tocsr")
        self._client, self.device_name = get_client(), select_worker_device(X, device, model)
        chunks = self._client.compute(list(X.to_delayed().flat))
        # No task reads the blocks that are declared empty, so their checks are awaited here.
        empty_chunks = list(itertools.compress(chunks, map(operator.not_, X.chunks[0])))
        self._client.gather(self._client.map(operator.attrgetter("shape"), empty_chunks))
        chunks = itertools.compress(chunks, X.chunks[0])
        self.handles = [self.submit(_WorkerBlock, chunk, self.device_name) for chunk in chunks]

    def _submit_all(self, function: TaskFunction, calls: Sequence[Sequence[Any]]) -> list[Future]:
        """Submit, in one message, calls that differ only in their futures."""
        futures = [[value for value in call if isinstance(value, Future)] for call in calls]
        name = dask.utils.funcname(function).strip("_")
        keys = [f"{name}-{uuid.uuid4().hex}" for _ in calls]
        # Scattered data would be lost with its worker, whereas data in the graph is recomputed.
        with dask.config.set({"distributed.admin.large-graph-warning-threshold": "1 PB"}):
            return self._client.map(_Task(function, calls[0]), futures, key=keys)  # type: ignore[no-any-return]

    def submit(self, function: TaskFunction, *arguments: Any) -> Future:
        return self._submit_all(function, [arguments])[0]

    def fetch_results(self, handles: Iterable[Any]) -> Iterator[Any]:
        futures = list(handles)
        while futures:
            yield from self._client.gather(futures[:_GATHER_BATCH_SIZE])
            del futures[:_GATHER_BATCH_SIZE]

    def map(self, function: TaskFunction, *arguments: Any) -> Iterator[Any]:
        max_bytes = _MAX_INLINE_BYTES / len(self.handles)
        shared = [
            self.submit(np.asarray, a) if isinstance(a, np.ndarray) and a.nbytes > max_bytes else a
            for a in arguments
        ]
        return self.fetch_results(self._submit_all(function, list(self._iter_arguments(shared))))

    def regroup_rows(self, groups: Sequence[np.ndarray]) -> Self:
        other = copy.copy(self)
        other.offsets = np.cumsum([0, *map(len, groups)])
        other.shape, other.handles = (int(other.offsets[-1]), self.shape[1]), []
        for rows in groups:
            pairs = zip(self.handles, self.split_indices(rows), strict=True)
            parts = [self.select_rows(block, indices) for block, indices in pairs if len(indices)]
            other.handles.append(self.submit(_merge_blocks, *parts))
        return other

    def select_rows(self, block: Any, indices: Any) -> Future:
        return self.submit(_select_rows, block, indices)

    def get_result_capacity(self) -> float:
        return math.inf

    def get_shard_count(self) -> int:
        return max(1, min(len(self.handles), len(self) // _MIN_SHARD_ROWS, _MAX_SHARDS))
