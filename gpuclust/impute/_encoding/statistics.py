"""Means, medians and modes of the observed values, by column and by group."""

import functools
import math
from collections.abc import Callable
from itertools import pairwise
from typing import Any

import numpy as np

from gpuclust._arrays import Array, Csr, Tuning, get_device, get_namespace, map_blocks, to_host
from gpuclust._arrays.blocks import sum_blocks
from gpuclust._arrays.linalg import get_block_size
from gpuclust._arrays.sparse import summarize_sparse_columns
from gpuclust._base.column_transformer import get_cache_block_rows
from gpuclust._base.streaming import split_range
from gpuclust._distances.prefilter.packed_database import group_by_label
from gpuclust_kernels.impute.missing_statistics import summarize_segments

Strategy = str | Callable[[np.ndarray], Any]

_SUMMARIES = ("mean", "median", "most_frequent")
_MIN_BLOCK_COLUMNS = 8
_UINT8_MAX, _COUNT_BLOCK_SIZE = 255, 2**18
#: From this many columns, NumPy adds a mask's rows faster as uint8 than by matrix products.
_MIN_COLUMNS_FOR_UINT8 = Tuning(cpu=256, gpu=math.inf)


def count_true(mask: Array, axis: int) -> Array:
    """Count along `axis` by matrix products, which unlike `sum` are fast for any shape."""
    if mask.flags.f_contiguous and not mask.flags.c_contiguous:
        mask, axis = mask.T, 1 - axis
    xp, (n_rows, n_features) = get_namespace(mask), mask.shape
    if not axis and n_features >= _MIN_COLUMNS_FOR_UINT8.get_for(mask):
        parts = (mask[rows].view(np.uint8) for rows in split_range(n_rows, _UINT8_MAX))
        return sum((p.sum(axis=0, dtype=np.uint8) for p in parts), np.zeros(n_features, np.int64))
    dtype = np.float32 if n_features < 2**24 else np.float64

    def sum_block(rows: slice) -> Array:
        block = mask[rows].astype(dtype)
        ones = xp.ones(block.shape[axis], dtype)
        return (block @ ones if axis else ones @ block).astype(np.int64)

    size = get_block_size(n_rows, max(1, _COUNT_BLOCK_SIZE // n_features))
    counts = map_blocks(sum_block, mask, n_rows, size)
    return xp.concatenate(counts) if axis else functools.reduce(xp.add, counts)


def compute_means(values: Array) -> Array:
    """Return float64 means of dense columns; NaN for an empty one."""
    xp = get_namespace(values)

    def sum_block(rows: slice) -> Array:
        block = values[rows]
        # fmax + fmin zeroes NaN and a product sums, several times faster than a mask and `sum`.
        zeroed = (xp.fmax(block, 0) + xp.fmin(block, 0)).astype(np.float64, copy=False)
        with np.errstate(over="ignore", invalid="ignore"):
            totals = xp.ones(len(block)) @ zeroed
        return xp.stack([totals, count_true(block == block, 0).astype(np.float64)])

    size = get_cache_block_rows(values.shape[1])
    totals, counts = sum_blocks(sum_block, values, len(values), size)
    return totals / xp.where(counts > 0, counts, np.nan)


def _reduce_segments(values: Array, offsets: Array, zeros: Array, strategy: Strategy) -> Array:
    if callable(strategy):
        host_values, results = to_host(values), []
        for (start, stop), n_zeros in zip(pairwise(to_host(offsets)), to_host(zeros), strict=True):
            part = host_values[start:stop]
            observed = np.concatenate([part[part == part], np.zeros(n_zeros, part.dtype)])
            results.append(strategy(observed))
        return get_device(values).put(np.array(results, np.float64))
    out = get_namespace(values).empty((len(_SUMMARIES), len(zeros)))
    values, cost = values.astype(np.float64, copy=False), 20 + 3 * len(values) / len(zeros)
    summarize_segments(len(zeros), values, offsets, zeros, out, cost=cost)
    return out[_SUMMARIES.index(strategy)]


def _group_values(
    values: Array, groups: Array, n_groups: int, strategy: Strategy
) -> tuple[Array, Array]:
    """Return `values` ordered by group, sorted if `strategy` needs it, and the offsets."""
    xp = get_namespace(values)
    if strategy in _SUMMARIES[1:]:
        # NumPy's argsort falls back to a slow algorithm if there is a NaN.
        order = xp.argsort(xp.where(values == values, values, np.inf))
        values, groups = values[order], groups[order]
    order, offsets = group_by_label(xp, groups, n_groups)
    return values[order], offsets


def reduce_columns(values: Array | Csr, strategy: Strategy) -> Array:
    """Return a float64 statistic of each column, dense or sparse; NaN for an empty one."""
    xp, (n_rows, n_features) = get_namespace(values), values.shape
    if isinstance(values, Csr):
        if strategy == "mean":
            counts, means = summarize_sparse_columns(values)[:2]
            # An overflowing sum must not be mistaken for an empty column.
            return xp.where(counts > 0, xp.where(xp.isnan(means), np.inf, means), np.nan)
        data, offsets = _group_values(values.data, values.indices, n_features, strategy)
        return _reduce_segments(data, offsets, n_rows - xp.diff(offsets), strategy)
    if strategy == "mean":
        return compute_means(values)

    def reduce_block(columns: slice) -> Array:
        block = values[:, columns].T.copy(order="C")
        if not callable(strategy):
            block.sort(axis=1)
        offsets, zeros = xp.arange(len(block) + 1) * n_rows, xp.zeros(len(block), np.int64)
        return _reduce_segments(block.reshape(-1), offsets, zeros, strategy)

    if callable(strategy):
        # The user's function is called on the caller's thread.
        return reduce_block(slice(None))
    size = max(_MIN_BLOCK_COLUMNS, get_cache_block_rows(n_rows))
    return xp.concatenate(map_blocks(reduce_block, values, n_features, size))


def reduce_groups(column: Array, groups: Array, n_groups: int, strategy: Strategy) -> Array:
    """Return a statistic of `column` in each of the first `n_groups` groups; NaN if empty."""
    xp, observed = get_namespace(column), (column == column) & (groups < n_groups)
    values, offsets = _group_values(column[observed], groups[observed], n_groups, strategy)
    out, non_empty = xp.full(n_groups, np.nan), xp.flatnonzero(xp.diff(offsets))
    if len(non_empty):
        offsets = xp.concatenate([offsets[non_empty], offsets[-1:]])
        zeros = xp.zeros(len(non_empty), np.int64)
        out[non_empty] = _reduce_segments(values, offsets, zeros, strategy)
    return out
