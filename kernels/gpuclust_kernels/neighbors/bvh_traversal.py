"""Packet traversal of a BVH, with `LANES` nearby queries at once.

Traversals compare *totals*: a metric's sums before its `finish`. A box's total is computed by the
same steps as a point's, so even after rounding it is a lower bound for the points inside.
"""

import functools
import math
from typing import Any, NamedTuple

import numpy as np

from gpuclust_kernels.distances.metrics import Metric
from gpuclust_kernels.graphs.boruvka import Forest
from gpuclust_kernels.neighbors.bvh_build import AXIS, LEFT, MAX_SPATIAL_LEVEL, START, STOP, Tree
from gpuclust_kernels.runtime.kernel import Kernel, lanes_kernel
from gpuclust_kernels.runtime.primitives import (
    LANES,
    SLICE,
    Array,
    Function,
    Lanes,
    Scalar,
    broadcast,
    find_lsb,
    load,
    make_lanes,
    maximum,
    minimum,
    pack_mask,
    select,
    store,
    to_float64,
)
from gpuclust_kernels.topk.sorted_lists import precedes

_MAX_DEPTH = MAX_SPATIAL_LEVEL + 32
#: Field 0 of `lane_state` is the largest total that each query accepts; `IDLE` accepts none.
LIMIT, IDLE = 0, -1.0


def load_field(lane_state: Array, field: int) -> Lanes:
    """Read one field of the per-query traversal state."""
    return load(lane_state, field * LANES)


def store_field(lane_state: Array, field: int, values: Lanes) -> None:
    """Write one field of the per-query traversal state."""
    store(lane_state, field * LANES, values)


def make_traversal(
    step: Function, n_features: int, needs_node: Function, visit_point: Function
) -> Function:
    """Return the traversal function for the queries in `queries[:, first:first + LANES]`.

    `needs_node(state, lane_state, node, totals)` returns the bit mask of queries that need a node
    within their limit. `visit_point(state, lane_state, slot, totals)` gets the leaves' points.
    """

    def traverse_tree(
        tree: Tree, queries: Array, first: int, state: Any, lane_state: Array
    ) -> None:
        point, stack = make_lanes(n_features, np.float64), make_lanes(_MAX_DEPTH, np.int32)
        for axis in range(n_features):
            store_field(point, axis, load(queries, axis * queries.shape[1] + first))
        stack[0], top = 0, 1
        while top > 0:
            top -= 1
            node, totals = stack[top], broadcast(0.0)
            for axis in range(n_features):
                low, high = tree.boxes[node, 2 * axis], tree.boxes[node, 2 * axis + 1]
                x = load_field(point, axis)
                totals = step(totals, x, minimum(maximum(x, low), high), 0.0)
            lanes = pack_mask(totals <= load_field(lane_state, LIMIT))
            if lanes:
                lanes &= needs_node(state, lane_state, node, totals)
            left = tree.nodes[node, LEFT]
            if lanes != 0 and left != 0:
                # The first query that needs the node decides which child is visited first.
                coordinate = queries[tree.nodes[node, AXIS], first + find_lsb(lanes)]
                nearer = 1 if coordinate > tree.splits[node] else 0
                stack[top], stack[top + 1] = left + 1 - nearer, left + nearer
                top += 2
            elif lanes != 0:
                for slot in range(tree.nodes[node, START], tree.nodes[node, STOP]):
                    totals = broadcast(0.0)
                    for axis in range(n_features):
                        x = load_field(point, axis)
                        totals = step(totals, x, tree.columns[axis, slot], 0.0)
                    visit_point(state, lane_state, slot, totals)

    return traverse_tree


def _needs_any_node(_state: Any, _lane_state: Array, _node: int, _totals: Lanes) -> int:
    return -1


@functools.cache
def make_candidate_kernel(metric: Metric, n_features: int, handler: Function) -> Kernel:
    """Return the kernel that handles the rows in each search radius, duplicates in index order."""
    length, squared = metric.length, metric.norm == 2

    def get_limit(distance: Scalar) -> Scalar:
        radius = length(distance) * (1 + 1e-12)
        return IDLE if distance < 0.0 else radius * radius if squared else radius

    def visit_point(state: Any, lane_state: Array, slot: int, totals: Lanes) -> None:
        inner, order, first = state
        hits = pack_mask(totals <= load_field(lane_state, LIMIT))
        while hits:
            i = find_lsb(hits)
            limit = get_limit(handler(inner, first + i, order[slot]))
            lane_state[i] = minimum(lane_state[i], limit)
            hits &= hits - 1

    traverse_tree = make_traversal(metric.step, n_features, _needs_any_node, visit_point)

    def visit_packet(
        first: int, tree: Tree, order: Array, queries: Array, radius: Array, state: Any
    ) -> None:
        lane_state = make_lanes(1, np.float64)
        for i in range(LANES):
            is_active = first + i < radius.shape[0]
            lane_state[i] = get_limit(radius[first + i]) if is_active else IDLE
        traverse_tree(tree, queries, first, (state, order, first), lane_state)

    return lanes_kernel(visit_packet)


def _is_below_limit(_state: Any, lane_state: Array, _node: int, totals: Lanes) -> int:
    return pack_mask(totals < load_field(lane_state, LIMIT))


def _keep_smallest(state: Any, lane_state: Array, _slot: int, totals: Lanes) -> None:
    smallest, bottom, k = state
    if pack_mask(totals < load_field(lane_state, LIMIT)):
        rank, top = k - 1, bottom + (k - 1) * SLICE
        upper = load(smallest, top)
        while rank > 0:
            lower = load(smallest, bottom + (rank - 1) * SLICE)
            store(smallest, bottom + rank * SLICE, minimum(upper, maximum(lower, totals)))
            upper, rank = lower, rank - 1
            if rank & 7 == 7 and pack_mask(totals < lower) == 0:
                break
        store(smallest, bottom + rank * SLICE, minimum(upper, totals) if rank == 0 else upper)
        store_field(lane_state, LIMIT, load(smallest, top))


@functools.cache
def make_kth_total_kernel(step: Function, n_features: int) -> Kernel:
    """Return the kernel that computes the total to the k-th neighbor, for slots from `offset`.

    `smallest` is a workspace of shape (n_slices, k, SLICE).
    """
    traverse_tree = make_traversal(step, n_features, _is_below_limit, _keep_smallest)

    def find_kth_total(item: int, offset: int, tree: Tree, smallest: Array, out: Array) -> None:
        lane_state, k = make_lanes(1, np.float64), smallest.shape[1]
        bottom = item // SLICE * SLICE * k + item % SLICE
        for rank in range(k):
            store(smallest, bottom + rank * SLICE, broadcast(math.inf))
        store_field(lane_state, LIMIT, broadcast(math.inf))
        traverse_tree(tree, tree.columns, offset + item, (smallest, bottom, k), lane_state)
        store(out, offset + item, load_field(lane_state, LIMIT))

    return lanes_kernel(find_kth_total)


@functools.cache
def make_finish_kernel(finish: Function) -> Kernel:
    """Return the kernel that converts totals to distances."""

    def finish_total(item: int, totals: Array, distances: Array) -> None:
        distances[item] = finish(totals[item], 0.0, 0.0, 2.0)

    return Kernel(finish_total)


class EdgeSearchState(NamedTuple):
    """A forest over slots with totals as weights, and each node's component and core ranges."""

    forest: Forest
    nodes: Array
    components: Array
    cores: Array


_WEIGHT, _TARGET, _COMPONENT, _CORE = range(1, 5)


def _is_lighter_edge(lane_state: Array, weights: Lanes, slot: Scalar, component: Scalar) -> Lanes:
    best, target = load_field(lane_state, _WEIGHT), load_field(lane_state, _TARGET)
    earlier = precedes(weights, broadcast(to_float64(slot)), best, target)
    source = load_field(lane_state, _COMPONENT)
    outside = (source < component) | (source > component)
    return earlier & outside & (weights <= load_field(lane_state, LIMIT))


def _can_contain_edge(state: EdgeSearchState, lane_state: Array, node: int, totals: Lanes) -> int:
    lower_bound = maximum(totals, maximum(load_field(lane_state, _CORE), state.cores[node, 0]))
    lowest = state.components[node, 0]
    owner = to_float64(lowest) if lowest == state.components[node, 1] else -1.0
    return pack_mask(_is_lighter_edge(lane_state, lower_bound, state.nodes[node, START], owner))


def _try_edge(state: EdgeSearchState, lane_state: Array, slot: int, totals: Lanes) -> None:
    weights = maximum(totals, maximum(load_field(lane_state, _CORE), state.forest.core[slot]))
    better = _is_lighter_edge(lane_state, weights, slot, to_float64(state.forest.components[slot]))
    store_field(lane_state, LIMIT, select(better, weights, load_field(lane_state, LIMIT)))
    store_field(lane_state, _WEIGHT, select(better, weights, load_field(lane_state, _WEIGHT)))
    target = select(better, to_float64(slot), load_field(lane_state, _TARGET))
    store_field(lane_state, _TARGET, target)


@functools.cache
def make_lightest_edge_kernel(step: Function, n_features: int) -> Kernel:
    """Return the kernel that searches from each point that could improve its component's edge."""
    traverse_tree = make_traversal(step, n_features, _can_contain_edge, _try_edge)

    def find_lightest_edge(first: int, tree: Tree, state: EdgeSearchState) -> None:
        lane_state, forest = make_lanes(5, np.float64), state.forest
        n_rows = forest.core.shape[0]
        for i in range(LANES):
            point = minimum(first + i, n_rows - 1)
            bound, weight = forest.bounds[forest.components[point]], forest.weights[point]
            is_active = (first + i < n_rows) & (forest.is_final[point] == 0)
            can_improve = is_active & (forest.lower_bounds[point] <= bound)
            lane_state[i] = minimum(bound, weight) if can_improve else IDLE
            lane_state[_WEIGHT * LANES + i] = weight
            lane_state[_TARGET * LANES + i] = forest.targets[point]
            lane_state[_COMPONENT * LANES + i] = forest.components[point]
            lane_state[_CORE * LANES + i] = forest.core[point]
        traverse_tree(tree, tree.columns, first, state, lane_state)
        searched = pack_mask(load_field(lane_state, LIMIT) >= 0.0)
        while searched:
            i = find_lsb(searched)
            point, limit, weight = first + i, lane_state[i], lane_state[_WEIGHT * LANES + i]
            forest.weights[point], forest.targets[point] = weight, lane_state[_TARGET * LANES + i]
            forest.lower_bounds[point], forest.is_final[point] = limit, 1 if weight <= limit else 0
            # This update can race; a lost one leaves a looser bound, which only costs time.
            if weight < forest.bounds[forest.components[point]]:
                forest.bounds[forest.components[point]] = weight
            searched &= searched - 1

    return lanes_kernel(find_lightest_edge)
