"""Saturates a device with few queries: copies of each query scan disjoint splits of the rows."""

import numpy as np

from gpuclust._arrays import Array, Tuning, get_namespace
from gpuclust._distances.core.metric_dataset import allocate_topk
from gpuclust._distances.prefilter.packed_database import PackedDatabase
from gpuclust_kernels.distances.prefilter import Plan
from gpuclust_kernels.runtime.thread_pool import get_thread_count
from gpuclust_kernels.topk.sorted_lists import TopK

_MIN_SPLIT_SIZE, _SLOTS_PER_NEIGHBOR = 2048, 64
_MIN_SPLITS = 4
_MAX_ENTRIES = 2**22
# On the CPU, more queries already form several tasks, and a smaller split is not worth a thread.
_MAX_CPU_QUERIES, _MIN_CPU_WORDS = 12, 2**21


def _count_thread_splits(database: PackedDatabase, n_queries: int, _k: int) -> int:
    n_splits = min(get_thread_count(), database.n_slots * database.n_words // _MIN_CPU_WORDS)
    return max(n_splits, 1) if n_queries <= _MAX_CPU_QUERIES else 1


def _count_block_splits(database: PackedDatabase, n_queries: int, k: int) -> int:
    target = database.prefilter.target
    n_splits = min(
        target.TILE_TASKS // 2 // -(-n_queries // target.TILE_QUERIES),
        database.n_slots // max(_MIN_SPLIT_SIZE, _SLOTS_PER_NEIGHBOR * k),
        _MAX_ENTRIES // (n_queries * k),
    )
    return n_splits if n_splits >= _MIN_SPLITS else 1


def count_splits(database: PackedDatabase, rows: Array, k: int) -> int:
    """Return the number of splits of the database for the queries `rows`."""
    policy = Tuning(cpu=_count_thread_splits, gpu=_count_block_splits).get_for(rows)
    return policy(database, len(rows), k)


def make_split_plan(database: PackedDatabase, n_queries: int, n_splits: int) -> Plan:
    """Return the plan in which query `split * n_queries + i` scans that split."""
    if n_splits == 1:
        return database.make_full_plan(n_queries)
    xp, target = database.prefilter.xp, database.prefilter.target
    queries, panel = xp.arange(n_splits * n_queries), target.PANEL
    firsts = np.arange(n_splits)[:, None] * n_queries + np.arange(0, n_queries, target.TILE_QUERIES)
    offsets = xp.asarray(np.append(firsts, len(queries)))
    n_panels = database.n_slots // panel
    list_offsets = xp.asarray(np.arange(n_splits + 1) * n_panels // n_splits * panel)
    return Plan((queries // n_queries) << 32 | queries, offsets, list_offsets)


def merge_splits(partial: TopK, n_splits: int) -> TopK:
    """Merge the results of all copies of each query."""
    xp, n_queries, k = get_namespace(partial.values), len(partial.values) // n_splits, partial.k
    values, indices = (
        part[:, :k].reshape(-1, n_queries, k).transpose(1, 0, 2).reshape(n_queries, -1)
        for part in partial[:2]
    )
    # Ties go to the lower index.
    by_index = xp.argsort(indices, axis=1)
    by_value = xp.argsort(xp.take_along_axis(values, by_index, 1), axis=1, kind="stable")
    best = xp.take_along_axis(by_index, by_value[:, :k], 1)
    topk = allocate_topk(values, n_queries, k, np.float64)
    topk.values[:, :k] = xp.take_along_axis(values, best, 1)
    topk.indices[:, :k] = xp.take_along_axis(indices, best, 1)
    return topk
