"""Builds a bounding volume hierarchy (BVH) over low-dimensional rows in Morton order."""

import math
from typing import NamedTuple

from gpuclust_kernels.runtime.kernel import item_kernel
from gpuclust_kernels.runtime.primitives import (
    Array,
    Scalar,
    atomic_add,
    count_leading_zeros,
    maximum,
    minimum,
    to_float64,
    to_int64,
)

LEAF_SIZE = 16
#: The fields of a node. Its children are `LEFT` and `LEFT + 1`; in a leaf, `LEFT` is 0.
START, STOP, LEFT, AXIS = range(4)
#: From this level on, nodes with equal Morton codes are split in the middle, to bound the depth.
MAX_SPATIAL_LEVEL = 64
#: The bits of a coordinate that one table lookup interleaves.
LOOKUP_BITS = 8


class Tree(NamedTuple):
    """`columns[axis, slot]` holds the sorted rows, and each node covers a range of slots.

    `boxes[node]` holds the minimum and maximum of each axis in turn. A coordinate above
    `splits[node]` on the node's axis is closer to the right child.
    """

    columns: Array
    nodes: Array
    boxes: Array
    splits: Array


class Grid(NamedTuple):
    """A key has `bits` per axis above `index_bits`. `lookup` is the bit interleaving table."""

    corner: Array
    scale: Scalar
    bits: int
    index_bits: int
    lookup: Array


@item_kernel
def compute_morton_key(row: int, points: Array, grid: Grid, keys: Array) -> None:
    """Compute a row's sort key: its Morton code, followed by its index."""
    n_features, code = points.shape[1], 0
    last = to_float64((1 << grid.bits) - 1)
    for axis in range(n_features):
        coordinate = (points[row, axis] - grid.corner[axis]) * grid.scale
        cell, shift = to_int64(minimum(maximum(coordinate, 0.0), last)), axis
        while cell > 0:
            code |= grid.lookup[cell & ((1 << LOOKUP_BITS) - 1)] << shift
            cell, shift = cell >> LOOKUP_BITS, shift + LOOKUP_BITS * n_features
    keys[row] = code << grid.index_bits | row


def _find_first_with_bit(keys: Array, start: int, stop: int, bit: int) -> int:
    while start < stop:
        middle = (start + stop) >> 1
        is_set = (keys[middle] >> bit) & 1
        start, stop = start if is_set else middle + 1, middle if is_set else stop
    return start


def _split_equal_codes(points: Array, order: Array, workspace: Array, start: int, stop: int) -> int:
    """Stably partition rows with equal Morton codes along their longest axis."""
    longest, threshold, split_axis = 0.0, 0.0, 0
    for axis in range(points.shape[1]):
        low, high = math.inf, -math.inf
        for slot in range(start, stop):
            value = to_float64(points[order[slot], axis])
            low, high = minimum(low, value), maximum(high, value)
        if high - low > longest:
            middle = (low + high) / 2
            longest, threshold, split_axis = high - low, middle if middle < high else low, axis
    if longest == 0.0:
        return (start + stop) >> 1
    left_end = right_end = start
    for slot in range(start, stop):
        row = order[slot]
        if points[row, split_axis] <= threshold:
            order[left_end] = row
            left_end += 1
        else:
            workspace[right_end] = row
            right_end += 1
    for slot in range(left_end, stop):
        order[slot] = workspace[start + slot - left_end]
    return left_end


class SortedRows(NamedTuple):
    """Rows in the `order` of their `keys`, with a workspace of the same length."""

    points: Array
    keys: Array
    index_bits: int
    order: Array
    workspace: Array


@item_kernel
def split_node(
    item: int,
    rows: SortedRows,
    depth: int,
    level: Array,
    first_child: int,
    children: Array,
    used: Array,
) -> None:
    """Split one node of a level. Children are numbered from `first_child`."""
    start, stop = to_int64(level[item, START]), to_int64(level[item, STOP])
    level[item, LEFT] = 0
    if stop - start > LEAF_SIZE:
        differing, middle = rows.keys[start] ^ rows.keys[stop - 1], (start + stop) >> 1
        if differing >> rows.index_bits > 0:
            middle = _find_first_with_bit(
                rows.keys, start, stop, 63 - count_leading_zeros(differing)
            )
        elif depth < MAX_SPATIAL_LEVEL:
            middle = _split_equal_codes(rows.points, rows.order, rows.workspace, start, stop)
        left = atomic_add(used, 0, 2)
        level[item, LEFT] = first_child + left
        children[left, START], children[left, STOP] = start, middle
        children[left + 1, START], children[left + 1, STOP] = middle, stop


@item_kernel
def gather_columns(slot: int, points: Array, rows: Array, columns: Array) -> None:
    """Gather and transpose rows. Padding slots repeat the last row."""
    row = rows[minimum(slot, rows.shape[0] - 1)]
    for axis in range(points.shape[1]):
        columns[axis, slot] = points[row, axis]


@item_kernel
def compute_node_range(item: int, first: int, nodes: Array, values: Array, ranges: Array) -> None:
    """Compute a node's minimum and maximum of each row of `values`, after its children's."""
    node = first + item
    left = nodes[node, LEFT]
    for row in range(values.shape[0]):
        if left:
            low = minimum(ranges[left, 2 * row], ranges[left + 1, 2 * row])
            high = maximum(ranges[left, 2 * row + 1], ranges[left + 1, 2 * row + 1])
        else:
            low = high = values[row, nodes[node, START]]
            for slot in range(nodes[node, START], nodes[node, STOP]):
                low, high = minimum(low, values[row, slot]), maximum(high, values[row, slot])
        ranges[node, 2 * row], ranges[node, 2 * row + 1] = low, high


@item_kernel
def find_split(node: int, tree: Tree) -> None:
    """Find an axis that separates a node's children. Without one, the left is visited first."""
    left = tree.nodes[node, LEFT]
    tree.nodes[node, AXIS], tree.splits[node] = 0, math.inf
    for axis in range(tree.columns.shape[0] if left else 0):
        before, after = tree.boxes[left, 2 * axis + 1], tree.boxes[left + 1, 2 * axis]
        if before < after:
            tree.nodes[node, AXIS], tree.splits[node] = axis, (before + after) / 2
