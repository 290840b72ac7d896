"""Barnes-Hut on a complete tree over points that are sorted along a space-filling curve.

A leaf is `LEAF_SIZE` consecutive points, and the children of node `i` start at `FANOUT * i + 1`.
The shape depends only on the point count, so building needs no locks and duplicates cannot deepen
the tree. A node is a row: its center, `MASS`, `RADIUS`, `TRACE` and, from `MOMENTS`, a covariance.
"""

import functools
from typing import NamedTuple

import numpy as np

from gpuclust_kernels.common.lane_arrays import (
    ONE,
    ZERO,
    clear_slots,
    fma_slot,
    gather_coords,
    get_slot,
    set_slot,
)
from gpuclust_kernels.manifold.tsne.exact_repulsion import (
    add_repulsion,
    compute_similarity,
    get_dof,
    subtract_row,
)
from gpuclust_kernels.runtime.kernel import Kernel
from gpuclust_kernels.runtime.primitives import (
    LANES,
    Array,
    Lanes,
    Scalar,
    broadcast,
    fma,
    make_lanes,
    maximum,
    minimum,
    pack_mask,
    select,
    sqrt,
    to_float32,
    to_int64,
)

LEAF_SIZE, FANOUT = 16, 4
MASS, RADIUS, TRACE, MOMENTS, NODE_SIZE = 3, 4, 5, 6, 16
INDEX_BITS = 31
# A traversal stacks FANOUT - 1 nodes per level, and 2**31 points give 14 levels.
_STACK_SIZE = 48


class Tree(NamedTuple):
    """`points` are the sorted rows. Empty nodes are all zero. `ratio` is the opening criterion."""

    points: Array
    nodes: Array
    first_leaf: int
    ratio: Scalar


@functools.cache
def build_key_kernel(n_dims: int) -> Kernel:
    """Return the kernel that packs a point's Hilbert code above its index in a sort key.

    Unlike Morton order, the curve has no jumps, which would stretch nodes across the embedding.
    """

    def compute_key(
        point: int, embedding: Array, corner: Array, scale: Scalar, bits: int, keys: Array
    ) -> None:
        grid = make_lanes(n_dims, np.int64)
        for axis in range(n_dims):
            position = (embedding[axis >> 1, point, axis & 1] - corner[axis]) * scale
            grid[axis] = minimum(to_int64(maximum(position, ZERO)), (1 << bits) - 1)
        key = parity = 0
        for level in range(bits):
            bit = bits - 1 - level
            for axis in range(n_dims):
                upper = (grid[axis] >> bit) & 1
                parity ^= upper
                key = key << 1 | parity
                # Mirror or swap the lower bits, so that the sub-cell's curve joins the next.
                swapped = (grid[0] ^ grid[axis]) & (upper - 1) & ((1 << bit) - 1)
                grid[axis] ^= swapped
                grid[0] ^= swapped ^ (-upper & ((1 << bit) - 1))
        keys[point] = key << INDEX_BITS | point

    return Kernel(compute_key)


def _summarize_node(
    parts: Array, first: int, stop: int, are_nodes: bool, n_dims: int, nodes: Array, node: int
) -> None:
    """Compute a node's statistics from the points or child nodes in `parts[first:stop]`."""
    center, moments = make_lanes(3, np.float32), make_lanes(9, np.float32)
    mass = radius = trace = ZERO
    for axis in range(n_dims):
        center[axis] = ZERO
        for other in range(n_dims):
            moments[axis * n_dims + other] = ZERO
    for part in range(first, stop):
        weight = parts[part, MASS] if are_nodes else ONE
        mass += weight
        for axis in range(n_dims):
            center[axis] += weight * (parts[part, axis] - parts[first, axis])
    if mass == ZERO:
        return
    for axis in range(n_dims):
        center[axis] = parts[first, axis] + center[axis] / mass
    for part in range(first, stop):
        weight, sq_dist = parts[part, MASS] if are_nodes else ONE, ZERO
        for axis in range(n_dims):
            diff = parts[part, axis] - center[axis]
            sq_dist += diff * diff
            for other in range(n_dims):
                entry = axis * n_dims + other
                product = diff * (parts[part, other] - center[other])
                if are_nodes:
                    product += parts[part, MOMENTS + entry]
                moments[entry] += weight * product
        if weight > ZERO:
            extent = sqrt(sq_dist) + parts[part, RADIUS] if are_nodes else sqrt(sq_dist)
            radius = maximum(radius, extent)
    for axis in range(n_dims):
        nodes[node, axis] = center[axis]
        trace += moments[axis * n_dims + axis]
        for other in range(n_dims):
            nodes[node, MOMENTS + axis * n_dims + other] = moments[axis * n_dims + other] / mass
    nodes[node, MASS], nodes[node, RADIUS], nodes[node, TRACE] = mass, radius, trace / mass


@functools.cache
def build_leaf_kernel(n_dims: int) -> Kernel:
    """Return the kernel that copies a leaf's points into the tree and computes its statistics."""

    def fill_leaf(leaf: int, embedding: Array, order: Array, tree: Tree) -> None:
        first, stop = leaf * LEAF_SIZE, minimum(leaf * LEAF_SIZE + LEAF_SIZE, tree.points.shape[0])
        for point in range(first, stop):
            for axis in range(n_dims):
                tree.points[point, axis] = embedding[axis >> 1, order[point], axis & 1]
        _summarize_node(tree.points, first, stop, False, n_dims, tree.nodes, tree.first_leaf + leaf)

    return Kernel(fill_leaf)


@functools.cache
def build_branch_kernel(n_dims: int) -> Kernel:
    """Return the kernel that summarizes node `first + item` and `depth - 1` levels below it."""

    def fill_branch(item: int, first: int, depth: int, nodes: Array) -> None:
        start, n_nodes = first + item, 1
        for _ in range(depth - 1):
            start, n_nodes = FANOUT * start + 1, FANOUT * n_nodes
        for _ in range(depth):
            for node in range(start, start + n_nodes):
                child = FANOUT * node + 1
                _summarize_node(nodes, child, child + FANOUT, True, n_dims, nodes, node)
            start, n_nodes = (start - 1) // FANOUT, n_nodes // FANOUT

    return Kernel(fill_branch)


def _add_node_repulsion(
    nodes: Array, node: int, diffs: Array, sq_dist: Lanes, weight: Lanes, n_dims: int, force: Array
) -> Lanes:
    """Like `add_repulsion`, with a second-order Taylor expansion about the node's center."""
    dof = get_dof(n_dims)
    cov_diff, quadratic, inverse = make_lanes(3, np.float32), broadcast(ZERO), ONE / sq_dist
    for axis in range(n_dims):
        row = get_slot(diffs, 0) * nodes[node, MOMENTS + axis * n_dims]
        for other in range(1, n_dims):
            row = fma(get_slot(diffs, other), nodes[node, MOMENTS + axis * n_dims + other], row)
        set_slot(cov_diff, axis, row)
        diff = get_slot(diffs, axis)
        quadratic = fma(row, diff, quadratic) if axis else row * diff
    power = to_float32(dof + 1) * np.float32(0.5)
    closeness = inverse * to_float32(dof)
    weighted = compute_similarity(closeness, dof) * (weight * nodes[node, MASS])
    quadratic = quadratic * inverse
    curvature = fma(quadratic, to_float32(dof + 3), -nodes[node, TRACE]) * inverse
    radial = fma(quadratic, to_float32(dof + 5), -nodes[node, TRACE]) * inverse
    radial, tangential = fma(radial, power + ONE, ONE), inverse * to_float32(-dof - 3)
    for axis in range(n_dims):
        direction = fma(get_slot(cov_diff, axis), tangential, get_slot(diffs, axis) * radial)
        fma_slot(force, axis, direction, weighted * closeness)
    return weighted * fma(curvature, power, ONE)


@functools.cache
def build_traversal_kernel(n_dims: int, independent: bool) -> Kernel:
    """Return the kernel that writes the repulsion and similarity sum of the vertices in `order`.

    A node approximates its points if its radius is at most `ratio * sqrt(dof + d**2)`, the scale on
    which the similarity is smooth. The lanes share one traversal, and all open a node if any must.
    If `independent`, each lane uses only the nodes that a traversal of its own would use.
    """
    n_slots = n_dims + n_dims % 2

    def traverse_tree(
        offset: int, tree: Tree, embedding: Array, order: Array, forces: Array, sums: Array
    ) -> None:
        coords, diffs = make_lanes(n_slots, np.float32), make_lanes(n_slots, np.float32)
        force, total = make_lanes(n_slots, np.float32), broadcast(ZERO)
        stack, masks = make_lanes(_STACK_SIZE, np.int32), make_lanes(_STACK_SIZE, np.float32)
        gather_coords(embedding, order, offset, n_dims, coords)
        clear_slots(force, n_slots)
        stack[0], top, nodes = np.int32(0), 1, tree.nodes
        sq_ratio = tree.ratio * tree.ratio
        set_slot(masks, 0, broadcast(ONE))
        while top > 0:
            top -= 1
            node = to_int64(stack[top])
            active = get_slot(masks, top) if independent else broadcast(ONE)
            if node >= tree.first_leaf:
                first = (node - tree.first_leaf) * LEAF_SIZE
                for point in range(first, minimum(first + LEAF_SIZE, tree.points.shape[0])):
                    sq_dist = subtract_row(coords, tree.points, point, n_dims, diffs)
                    total += add_repulsion(diffs, sq_dist, active, n_dims, force)
                continue
            for child in range(FANOUT * node + 1, FANOUT * node + FANOUT + 1):
                sq_dist = subtract_row(coords, nodes, child, n_dims, diffs)
                is_near = sq_dist * sq_ratio < nodes[child, RADIUS] * nodes[child, RADIUS]
                opening = select(is_near, active, broadcast(ZERO))
                if pack_mask(opening > ZERO):
                    stack[top] = np.int32(child)
                    if independent:
                        set_slot(masks, top, opening)
                    top += 1
                    if not independent:
                        continue
                weight = active - opening if independent else active
                total += _add_node_repulsion(nodes, child, diffs, sq_dist, weight, n_dims, force)
        # Memory, unlike registers, can be indexed by a variable lane.
        for axis in range(n_dims):
            set_slot(masks, axis, get_slot(force, axis))
        # Unless `independent`, each vertex is in the tree, so its self-similarity is subtracted.
        set_slot(masks, n_dims, total if independent else total - ONE)
        for position in range(LANES):
            vertex = order[offset + position]
            for axis in range(n_dims):
                forces[axis >> 1, vertex, axis & 1] = masks[axis * LANES + position]
            sums[vertex] = masks[n_dims * LANES + position]

    return Kernel(traverse_tree, across_lanes=True)
