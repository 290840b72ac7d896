"""Splits reductions over many rows, because one GPU thread per output would leave most idle."""

import numpy as np

from gpuclust._arrays import Array, Tuning, get_namespace
from gpuclust._arrays.synchronization import get_check_interval
from gpuclust_kernels.cluster.kmeans.center_update import Groups, partition_splits

_MIN_SPLIT_ROWS = 512
_MAX_SPLITS = Tuning(cpu=1, gpu=512)
_MIN_OUTPUT_BUDGET = 2**20
# With fewer splits per group, merging them takes longer than splitting saves.
_MIN_GROUP_SPLITS = 8


def count_splits(like: Array, n_rows: int, n_outputs: int, budget: int = 0) -> int:
    """Return how often to split `n_rows`, if each split stores `n_outputs` of `budget` values."""
    affordable = max(budget, _MIN_OUTPUT_BUDGET) // n_outputs
    return max(1, min(n_rows // _MIN_SPLIT_ROWS, affordable, _MAX_SPLITS.get_for(like)))


def count_group_splits(rows: Array, n_groups: int, n_features: int) -> int:
    """Return the number of splits of each of the `n_groups` groups that `rows` form."""
    n_splits = count_splits(rows, len(rows) // n_groups, n_groups * n_features)
    return n_splits if n_splits >= _MIN_GROUP_SPLITS else 1


def split_offsets(offsets: Array, n_splits: int) -> Array:
    """Return the offsets of the splits, if each group is divided into `n_splits` equal ones."""
    if n_splits == 1:
        return offsets
    xp = get_namespace(offsets)
    inner = offsets[:-1, None] + xp.diff(offsets)[:, None] * xp.arange(n_splits) // n_splits
    return xp.concatenate([inner.reshape(-1), offsets[-1:]])


def compute_split_medians(values: Array, groups: Groups, n_splits: int) -> Array:
    """Compute the result of `find_medians`, with one launch per bisection pass."""
    xp, shape = get_namespace(values), (len(groups.offsets) - 1, values.shape[1])
    groups = groups._replace(offsets=split_offsets(groups.offsets, n_splits))
    out = xp.empty((3, shape[0], n_splits, shape[1]))

    def partition_at(pivots: Array) -> tuple[Array, Array, Array]:
        partition_splits(out.size // 3, values, groups, pivots, out)
        return out[0].sum(axis=1), out[1].max(axis=1), out[2].min(axis=1)

    total, high, _ = partition_at(xp.full(shape, np.inf))
    low, half = partition_at(xp.full(shape, -np.inf))[2], total / 2
    while bool((low < high).any()):
        for _ in range(get_check_interval(values)):
            middle = (low + high) / 2
            weights, below, above = partition_at(xp.where(middle < high, middle, low))
            is_enough = weights >= half
            low, high = xp.where(is_enough, low, above), xp.where(is_enough, below, high)
    weights, _, above = partition_at(low)
    return xp.where(weights == half, (low + above) / 2, low)
