"""Blocks of one array or memory map, loaded onto a single device in turn."""

import functools
from collections.abc import Iterable, Iterator, Sequence
from typing import Any, Self

import numpy as np

from gpuclust._arrays import Array, Device, is_sparse, to_host
from gpuclust._arrays.allocation import exempt_host_bytes, suspend_limit
from gpuclust._base.blocks import Block, Blocks, TaskFunction, index_rows
from gpuclust._base.frames import ColumnNames, get_column_names
from gpuclust._base.memory import Footprint, choose_block_size
from gpuclust._base.validation import check_layout, check_values, to_device

# The labels and sample weights that a streamed fit keeps on the host.
_HOST_BYTES_PER_ROW = 32


def split_range(n_rows: int, size: int) -> list[slice]:
    """Split `range(n_rows)` into slices of at most `size`."""
    return [slice(start, min(start + size, n_rows)) for start in range(0, n_rows, size)]


class _SourceBlock(Block):
    def __init__(self, source: Any, rows: Any, device: Device) -> None:
        super().__init__(functools.partial(index_rows, source, rows), device)
        self.rows = rows


class StreamedBlocks(Blocks):
    """Tasks run synchronously. Only the current task's blocks are on the device."""

    def __init__(self, source: Any, device: Device, groups: Sequence[slice | np.ndarray]) -> None:
        sizes = (g.stop - g.start if isinstance(g, slice) else len(g) for g in groups)
        super().__init__(sizes, source)
        self.source, self.device = source, device
        self.handles = [_SourceBlock(source, rows, device) for rows in groups]
        self._loaded: list[Block] = []

    def set_column_names(self, names: ColumnNames) -> None:
        """Set the column names that validation errors report."""
        self.column_names = names
        for block in self.handles:
            block.column_names = names

    def _unload_except(self, required_blocks: list[Block]) -> None:
        for block in set(self._loaded) - set(required_blocks):
            block.unload()
        self._loaded[:] = required_blocks

    def submit(self, function: TaskFunction, *arguments: Any) -> Any:
        if blocks := [argument for argument in arguments if isinstance(argument, Block)]:
            self._unload_except(blocks)
        return function(*arguments)

    def fetch_results(self, handles: Iterable[Any]) -> Iterator[Any]:
        try:
            yield from handles
        finally:
            self._unload_except([])

    def regroup_rows(self, groups: Sequence[np.ndarray]) -> Self:
        other = type(self)(self.source, self.device, groups)
        other._loaded = self._loaded
        return other

    def select_rows(self, block: Any, indices: Any) -> Any:
        return _SourceBlock(self.source, block.rows[indices], self.device)

    def _gather_rows(self, rows: np.ndarray) -> Any:
        return to_host(index_rows(self.source, rows))

    def gather_all(self) -> Any:
        return to_host(self.source)


def stream_if_large(matrix: Any, device: Device, footprint: Footprint) -> StreamedBlocks | None:
    """Return a 2D array or sparse matrix as blocks, or None if it fits in memory."""
    n_rows, size = matrix.shape[0], choose_block_size(matrix, device, footprint)
    if size >= n_rows:
        return None
    exempt_host_bytes(_HOST_BYTES_PER_ROW * n_rows)
    source = matrix.tocsr() if is_sparse(matrix) else matrix
    return StreamedBlocks(source, device, split_range(n_rows, size))


def check_points_or_stream(
    X: Any,
    device: Device,
    footprint: Footprint,
    estimator: object = None,
    *,
    any_order: bool = False,
    **rules: Any,
) -> Array | Blocks:
    """Like `check_points`, but return `Blocks` if `X` already is blocks or is too large."""
    if isinstance(X, Blocks):
        check_layout(X.make_placeholder(), estimator=estimator, **rules)
        return X
    with suspend_limit():  # A converted data frame counts as input, which is exempt.
        matrix = check_layout(X, estimator=estimator, **rules)
    if (blocks := stream_if_large(matrix, device, footprint)) is not None:
        blocks.set_column_names(get_column_names(X))
        return blocks
    points = to_device(matrix, device, "X", any_order=any_order)
    check_values(points, "X", estimator, X)
    return points
