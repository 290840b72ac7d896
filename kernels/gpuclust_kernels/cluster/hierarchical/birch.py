"""Sequential insertion into BIRCH's clustering feature (CF) tree, on the host."""

import math
from typing import NamedTuple

from gpuclust_kernels.cluster.hierarchical.nearest_cluster import combine_mean
from gpuclust_kernels.distances.metrics import SQUARED_EUCLIDEAN, Pairs, make_distance_function
from gpuclust_kernels.runtime.kernel import item_kernel
from gpuclust_kernels.runtime.primitives import Array, Scalar

NONE = -1
#: Indices into `CFTree.counters`.
ENTRIES, NODES, ROOT, DEPTH = range(4)

_compute_squared = make_distance_function(SQUARED_EUCLIDEAN, False)


class CFTree(NamedTuple):
    """An entry summarizes rows by their count, mean and, in a leaf, squared deviations from it.

    Unlike raw sums of squares, those keep their precision at a large offset. Node `n` holds the
    entries `slots[n, :node_sizes[n]]`, with one overflow slot. The leaves are linked from node 0.
    """

    means: Array
    counts: Array
    scatters: Array
    children: Array
    slots: Array
    node_sizes: Array
    next_leaf: Array
    counters: Array


def _allocate_index(tree: CFTree, kind: int) -> int:
    tree.counters[kind] += 1
    return tree.counters[kind] - 1  # type: ignore[no-any-return]


def _append_entry(tree: CFTree, node: int, entry: int) -> None:
    tree.slots[node, tree.node_sizes[node]] = entry
    tree.node_sizes[node] += 1


def _merge_entry(tree: CFTree, entry: int, added: int) -> None:
    tree.counts[entry] += tree.counts[added]
    ratio, means = tree.counts[added] / tree.counts[entry], tree.means
    for column in range(means.shape[1]):
        means[entry, column] = combine_mean(means[entry, column], means[added, column], ratio)


def _summarize_node(tree: CFTree, entry: int, node: int) -> None:
    tree.children[entry], tree.counts[entry] = node, 0.0
    for column in range(tree.means.shape[1]):
        tree.means[entry, column] = 0.0
    for slot in range(tree.node_sizes[node]):
        _merge_entry(tree, entry, tree.slots[node, slot])


def _split_node(tree: CFTree, pairs: Pairs, parent: int, entry: int, node: int) -> None:
    """Split a node around its two farthest entries, and add an entry to `parent`."""
    size, a, b, largest = tree.node_sizes[node], tree.slots[node, 0], tree.slots[node, 0], 0.0
    for slot in range(size):
        for later in range(slot + 1, size):
            squared = _compute_squared(pairs, tree.slots[node, slot], tree.slots[node, later])
            if squared > largest:
                a, b, largest = tree.slots[node, slot], tree.slots[node, later], squared
    sibling = _allocate_index(tree, NODES)
    tree.node_sizes[node] = tree.node_sizes[sibling] = 0
    tree.next_leaf[sibling], tree.next_leaf[node] = tree.next_leaf[node], sibling
    for slot in range(size):
        item = tree.slots[node, slot]
        is_nearer_a = item == a or _compute_squared(pairs, item, a) < _compute_squared(
            pairs, item, b
        )
        _append_entry(tree, node if is_nearer_a else sibling, item)
    summary = _allocate_index(tree, ENTRIES)
    _summarize_node(tree, entry, node)
    _summarize_node(tree, summary, sibling)
    _append_entry(tree, parent, summary)


def _find_nearest(tree: CFTree, pairs: Pairs, node: int, entry: int) -> tuple[int, Scalar]:
    nearest, best = NONE, math.inf
    for slot in range(tree.node_sizes[node]):
        squared = _compute_squared(pairs, entry, tree.slots[node, slot])
        if squared < best:
            nearest, best = tree.slots[node, slot], squared
    return nearest, best


def _insert_entry(tree: CFTree, pairs: Pairs, path: Array, threshold: Scalar) -> None:
    """Insert the first free entry, which holds one row."""
    new, node, depth = tree.counters[ENTRIES], tree.counters[ROOT], tree.counters[DEPTH]
    for level in range(depth):
        entry = _find_nearest(tree, pairs, node, new)[0]
        _merge_entry(tree, entry, new)
        path[level, 0], path[level, 1], node = node, entry, tree.children[entry]
    entry, squared = _find_nearest(tree, pairs, node, new)
    if entry != NONE:
        size = tree.counts[entry] + 1.0
        scatter = tree.scatters[entry] + squared * (tree.counts[entry] / size)
        if scatter / size <= threshold * threshold:
            tree.scatters[entry] = scatter
            _merge_entry(tree, entry, new)
            return
    _append_entry(tree, node, _allocate_index(tree, ENTRIES))
    while tree.node_sizes[node] == tree.slots.shape[1]:
        if depth:
            depth -= 1
            parent, entry = path[depth, 0], path[depth, 1]
        else:
            parent, entry = _allocate_index(tree, NODES), _allocate_index(tree, ENTRIES)
            tree.node_sizes[parent], tree.counters[ROOT] = 0, parent
            tree.counters[DEPTH] += 1
            _append_entry(tree, parent, entry)
        _split_node(tree, pairs, parent, entry, node)
        node = parent


@item_kernel
def insert_rows(
    _item: int,
    rows: Array,
    cursor: Array,
    threshold: Scalar,
    tree: CFTree,
    pairs: Pairs,
    path: Array,
) -> None:
    """Insert the rows from `cursor[0]` on, until the tree may lack capacity for another."""
    while cursor[0] < len(rows):
        new, extra = tree.counters[ENTRIES], tree.counters[DEPTH] + 3
        if new + extra > len(tree.counts) or tree.counters[NODES] + extra > len(tree.node_sizes):
            return
        for column in range(rows.shape[1]):
            tree.means[new, column] = rows[cursor[0], column]
        tree.counts[new], tree.scatters[new] = 1.0, 0.0
        _insert_entry(tree, pairs, path, threshold)
        cursor[0] += 1
