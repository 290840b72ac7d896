"""Construction of BIRCH's clustering feature (CF) tree, on the host."""

import numpy as np

from gpuclust._arrays import Array, Csr, Device, to_host
from gpuclust._arrays.sparse import take_rows, to_dense
from gpuclust._base.memory import require_memory
from gpuclust._distances.core.metric_dataset import MetricDataset
from gpuclust._distances.metric_resolution import resolve_metric
from gpuclust_kernels.cluster.hierarchical import birch
from gpuclust_kernels.cluster.hierarchical.birch import DEPTH, ENTRIES, NODES, NONE, CFTree

# A block is inserted within about half a second, so that Ctrl-C is seen.
_BLOCK_VALUES = 2**20
_MAX_BLOCK_ROWS = 2**15
_EXTRA_CAPACITY = 64


def make_empty_tree(n_features: int, branching_factor: int) -> CFTree:
    """Return a tree whose root is a leaf without entries."""
    counters = np.zeros(4, np.int64)
    counters[NODES] = 1
    entries = np.zeros((0, n_features)), np.zeros(0), np.zeros(0), np.zeros(0, np.int64)
    nodes = np.zeros((1, branching_factor + 1), np.int64), np.zeros(1, np.int64), np.full(1, NONE)
    return CFTree(*entries, *nodes, counters)


def _resize_tree(tree: CFTree, n_entries: int, n_nodes: int) -> CFTree:
    def resize_array(part: np.ndarray, n_rows: int) -> np.ndarray:
        copy = np.zeros((n_rows, *part.shape[1:]), part.dtype)
        copy[: len(part)] = part[:n_rows]
        return copy

    size = 8 * (n_entries * tree.means.shape[1] + n_nodes * tree.slots.shape[1])
    hint = "Raise threshold, or reduce the number of columns first."
    require_memory(Device(), size, f"A tree of {n_entries:,} subclusters", hint)
    lengths = [n_entries] * 4 + [n_nodes] * 3 + [len(tree.counters)]
    return CFTree(*map(resize_array, tree, lengths))


def _grow_tree(tree: CFTree) -> CFTree:
    extra = tree.counters[DEPTH] + _EXTRA_CAPACITY
    return _resize_tree(tree, 2 * tree.counters[ENTRIES] + extra, 2 * tree.counters[NODES] + extra)


def insert_points(tree: CFTree, points: Array | Csr, threshold: float) -> CFTree:
    """Return a copy of `tree` with `points` inserted."""
    tree, points = _grow_tree(tree), to_host(points)
    n_rows, n_features = points.shape
    size = min(_BLOCK_VALUES // n_features + 1, _MAX_BLOCK_ROWS)
    for start in range(0, n_rows, size):
        rows, n_inserted = np.arange(start, min(start + size, n_rows)), np.zeros(1, np.int64)
        block = to_dense(take_rows(points, rows))
        while True:
            means = MetricDataset(tree.means, resolve_metric("sqeuclidean"))
            pairs = means.make_pairs(means, np.arange(means.n_rows, dtype=np.int32))
            path = np.empty((len(tree.node_sizes), 2), np.int64)
            birch.insert_rows(1, block, n_inserted, np.float64(threshold), tree, pairs, path)
            if n_inserted[0] == len(block):
                break
            tree = _grow_tree(tree)
    return _resize_tree(tree, tree.counters[ENTRIES], tree.counters[NODES])


def get_leaf_entries(tree: CFTree) -> np.ndarray:
    """Return the entries of the leaves, from left to right."""
    leaves, next_leaf = [0], tree.next_leaf.tolist()
    while next_leaf[leaves[-1]] != NONE:
        leaves.append(next_leaf[leaves[-1]])
    filled = np.arange(tree.slots.shape[1]) < tree.node_sizes[leaves][:, None]
    return tree.slots[leaves][filled]  # type: ignore[no-any-return]
