"""DBSCAN's three passes: sum neighborhood weights, unite core points, and label border points.

A cluster's label is its lowest core row, and that of noise is `INVALID_INDEX`. Each pass exists as
a candidate handler for any search, and as a BVH traversal that can process whole boxes at once.
"""

import functools
from typing import Any, NamedTuple

import numpy as np

from gpuclust_kernels.common.union_find import find_root, merge_sets
from gpuclust_kernels.distances.metrics import Pairs
from gpuclust_kernels.neighbors.bvh_build import Tree
from gpuclust_kernels.neighbors.bvh_traversal import (
    IDLE,
    LIMIT,
    load_field,
    make_traversal,
    store_field,
)
from gpuclust_kernels.runtime.kernel import Kernel, item_kernel, lanes_kernel
from gpuclust_kernels.runtime.primitives import (
    LANES,
    Array,
    Function,
    Lanes,
    Scalar,
    atomic_min,
    broadcast,
    find_lsb,
    load,
    make_lanes,
    minimum,
    pack_mask,
    relaxed_load,
    select,
    store,
    to_float64,
    to_int32,
)
from gpuclust_kernels.topk.sorted_lists import INVALID_INDEX


class SumState(NamedTuple):
    """State for summing the weights within `eps` of each row, until they reach `stop_at`."""

    pairs: Pairs
    eps: Scalar
    stop_at: Scalar
    weights: Array
    sums: Array


class LabelState(NamedTuple):
    """State for propagating labels within `eps`. While uniting, `labels` are union-find parents."""

    pairs: Pairs
    eps: Scalar
    core: Array
    labels: Array


@functools.cache
def make_sum_handler(distance: Function) -> Function:
    def add_candidate(state: SumState, position: int, index: int) -> Scalar:
        row = state.pairs.rows[position]
        if state.sums[row] < state.stop_at and distance(state.pairs, position, index) <= state.eps:
            state.sums[row] += state.weights[index]
        return state.eps if state.sums[row] < state.stop_at else IDLE

    return add_candidate


@functools.cache
def make_label_handler(distance: Function) -> Function:
    """Return the handler that unites a core query with core rows, and labels any other query."""

    def add_candidate(state: LabelState, position: int, index: int) -> Scalar:
        row, labels = state.pairs.rows[position], state.labels
        if state.core[index] and relaxed_load(labels, index) != relaxed_load(labels, row):
            label = find_root(labels, to_int32(index))
            is_new = label != find_root(labels, row) if state.core[row] else label < labels[row]
            if is_new and distance(state.pairs, position, index) <= state.eps:
                if state.core[row]:
                    merge_sets(labels, label, row)
                else:
                    labels[row] = label
        return state.eps

    return add_candidate


@functools.cache
def make_directed_handler(distance: Function) -> Function:
    """Return the handler by which a core query lowers its neighbors' labels on directed edges."""

    def add_candidate(state: LabelState, position: int, index: int) -> Scalar:
        label = relaxed_load(state.labels, state.pairs.rows[position])
        lower = label < relaxed_load(state.labels, index)
        if lower and distance(state.pairs, position, index) <= state.eps:
            atomic_min(state.labels, index, label)
        return state.eps

    return add_candidate


_VALUE = 1


def _needs_more_weight(state: Any, lane_state: Array, _node: int, _totals: Lanes) -> int:
    return pack_mask(load_field(lane_state, _VALUE) < state[1])


def _add_weight(state: Any, lane_state: Array, slot: int, totals: Lanes) -> None:
    sums, limits = load_field(lane_state, _VALUE), load_field(lane_state, LIMIT)
    store_field(lane_state, _VALUE, select(totals <= limits, sums + state[0][slot], sums))


@functools.cache
def make_sum_kernel(step: Function, n_features: int) -> Kernel:
    """Return the kernel that sums the weights within `limit`, until they reach `stop_at`."""
    traverse = make_traversal(step, n_features, _needs_more_weight, _add_weight)

    def sum_weights(
        first: int, tree: Tree, limit: Scalar, stop_at: Scalar, weights: Array, sums: Array
    ) -> None:
        lane_state = make_lanes(2, np.float64)
        store_field(lane_state, LIMIT, broadcast(limit))
        store_field(lane_state, _VALUE, broadcast(0.0))
        traverse(tree, tree.columns, first, (weights, stop_at), lane_state)
        store(sums, first, load_field(lane_state, _VALUE))

    return lanes_kernel(sum_weights)


class UnionState(NamedTuple):
    """`seeds` is a core point's slot, else `INVALID_INDEX`, and `node_seeds` its range by node."""

    limit: Scalar
    seeds: Array
    node_seeds: Array
    parents: Array


def _is_different(values: Lanes, value: Scalar) -> Lanes:
    return (values < to_float64(value)) | (values > to_float64(value))


def _unite_lanes(parents: Array, lane_state: Array, slot: Scalar, hits: int) -> Scalar:
    """Unite the queries in `hits` with `slot`, and return its root. Lanes cache recent roots."""
    root = find_root(parents, to_int32(slot))
    hits &= pack_mask(_is_different(load_field(lane_state, _VALUE), root))
    while hits:
        member = to_int32(lane_state[_VALUE * LANES + find_lsb(hits)])
        merge_sets(parents, member, root)
        roots = load_field(lane_state, _VALUE)
        is_disjoint = _is_different(roots, member) & _is_different(roots, root)
        root = minimum(root, member)
        store_field(lane_state, _VALUE, select(is_disjoint, roots, to_float64(root)))
        hits &= pack_mask(is_disjoint)
    return root


@functools.cache
def make_union_kernel(step: Function, n_features: int) -> Kernel:
    """Return the kernel that unites each core point with the core points in earlier slots.

    All core points of a box whose diagonal is within the limit join its first core point. A query
    already in that point's set can therefore skip the box, which keeps a large limit cheap.
    """

    def visit_node(state: Any, lane_state: Array, node: int, _totals: Lanes) -> int:
        sets, tree, first = state
        seed, diagonal, lanes = sets.node_seeds[node, 0], 0.0, 0
        if seed < first + LANES:
            for axis in range(n_features):
                low, high = tree.boxes[node, 2 * axis], tree.boxes[node, 2 * axis + 1]
                diagonal = step(diagonal, low, high, 0.0)
            lanes = -1
            if diagonal <= sets.limit:
                totals = broadcast(0.0)
                for axis in range(n_features):
                    x = load(tree.columns, axis * tree.columns.shape[1] + first)
                    totals = step(totals, x, tree.columns[axis, seed], 0.0)
                hits = pack_mask(totals <= load_field(lane_state, LIMIT))
                root = _unite_lanes(sets.parents, lane_state, seed, hits)
                lanes = pack_mask(_is_different(load_field(lane_state, _VALUE), root))
        return lanes

    def visit_point(state: Any, lane_state: Array, slot: int, totals: Lanes) -> None:
        sets, _, first = state
        hits = pack_mask(totals <= load_field(lane_state, LIMIT))
        if (hits != 0) & (sets.seeds[slot] < first + LANES):
            _unite_lanes(sets.parents, lane_state, slot, hits)

    traverse = make_traversal(step, n_features, visit_node, visit_point)

    def unite_cores(first: int, tree: Tree, sets: UnionState) -> None:
        lane_state, seeds = make_lanes(2, np.float64), to_float64(load(sets.seeds, first))
        store_field(lane_state, LIMIT, select(seeds < INVALID_INDEX, broadcast(sets.limit), IDLE))
        store_field(lane_state, _VALUE, seeds)
        traverse(tree, tree.columns, first, (sets, tree, first), lane_state)

    return lanes_kernel(unite_cores)


@item_kernel
def label_root(slot: int, order: Array, sets: UnionState, roots: Array, labels: Array) -> None:
    """Record a point's root, and lower the root's label to a core point's row."""
    root = roots[slot] = find_root(sets.parents, to_int32(slot))
    if sets.seeds[slot] != INVALID_INDEX and order[slot] < relaxed_load(labels, root):
        atomic_min(labels, root, order[slot])


def _has_lower_label(state: Any, lane_state: Array, node: int, _totals: Lanes) -> int:
    return pack_mask(load_field(lane_state, _VALUE) > to_float64(state[1][node, 0]))


def _take_label(state: Any, lane_state: Array, slot: int, totals: Lanes) -> None:
    labels, limits = load_field(lane_state, _VALUE), load_field(lane_state, LIMIT)
    lowered = minimum(labels, to_float64(state[0][slot]))
    store_field(lane_state, _VALUE, select(totals <= limits, lowered, labels))


@functools.cache
def make_border_kernel(step: Function, n_features: int) -> Kernel:
    """Return the kernel that gives each unlabeled point the lowest label within `limit`."""
    traverse = make_traversal(step, n_features, _has_lower_label, _take_label)

    def label_border(
        first: int, tree: Tree, limit: Scalar, labels: Array, node_labels: Array, out: Array
    ) -> None:
        lane_state, labels_in = make_lanes(2, np.float64), to_float64(load(labels, first))
        store_field(lane_state, LIMIT, select(labels_in < INVALID_INDEX, IDLE, broadcast(limit)))
        store_field(lane_state, _VALUE, labels_in)
        traverse(tree, tree.columns, first, (labels, node_labels), lane_state)
        store(out, first, to_int32(load_field(lane_state, _VALUE)))

    return lanes_kernel(label_border)
