"""The steps of one round of Borůvka's algorithm.

Edges are ordered by weight, then by their lower and their higher endpoint. That makes the tree
unique, so it depends neither on thread timing nor on which points were searched from.
"""

import functools
import math
from typing import NamedTuple

from gpuclust_kernels.common.union_find import find_root, merge_sets
from gpuclust_kernels.distances.metrics import Pairs
from gpuclust_kernels.runtime.kernel import item_kernel
from gpuclust_kernels.runtime.primitives import (
    Array,
    Function,
    Scalar,
    atomic_min,
    maximum,
    minimum,
    to_int64,
)
from gpuclust_kernels.topk.sorted_lists import INVALID_INDEX, TopK, precedes

NO_EDGE = 2**63 - 1


class Forest(NamedTuple):
    """Each point's component, identified by its lowest point, and lightest known outgoing edge.

    Each point has a lower bound on that edge's weight, and a flag that the edge is final. `bounds`
    holds an upper bound on the weight of each component's lightest outgoing edge.
    """

    components: Array
    core: Array
    weights: Array
    targets: Array
    lower_bounds: Array
    is_final: Array
    bounds: Array


class EdgeSearch(NamedTuple):
    """State for finding each query's lightest edge to another component."""

    pairs: Pairs
    forest: Forest


def _update_edge(forest: Forest, point: int, other: Scalar, distance: Scalar) -> None:
    weight = maximum(distance, maximum(forest.core[point], forest.core[other]))
    if weight < math.inf and precedes(weight, other, forest.weights[point], forest.targets[point]):
        forest.weights[point], forest.targets[point] = weight, other


@functools.cache
def make_edge_handler(distance: Function) -> Function:
    def add_candidate(state: EdgeSearch, position: int, index: int) -> Scalar:
        forest, point = state.forest, state.pairs.rows[position]
        component = forest.components[point]
        radius = minimum(forest.weights[point], forest.bounds[component])
        if forest.components[index] != component and forest.core[index] <= radius:
            _update_edge(forest, point, index, distance(state.pairs, position, index))
        return minimum(forest.weights[point], radius)

    return add_candidate


@item_kernel
def scan_neighbors(point: int, topk: TopK, forest: Forest) -> None:
    """Record the lightest edge to a kNN neighbor. It is final if no other can be lighter."""
    farthest, last = topk.values[point, topk.k - 1], topk.indices[point, topk.k - 1]
    if not forest.is_final[point]:
        for column in range(topk.k):
            other = topk.indices[point, column]
            if other != INVALID_INDEX and forest.components[other] != forest.components[point]:
                _update_edge(forest, point, other, topk.values[point, column])
        beyond = precedes(farthest, last, forest.weights[point], forest.targets[point])
        forest.is_final[point] = 0 if beyond else 1
        forest.lower_bounds[point] = maximum(forest.lower_bounds[point], farthest)


@item_kernel
def update_bound(point: int, components: Array, weight_bits: Array, bound_bits: Array) -> None:
    """Lower a component's bound to a point's weight. Non-negative floats order as their bits."""
    if weight_bits[point] < bound_bits[components[point]]:
        atomic_min(bound_bits, components[point], weight_bits[point])


@item_kernel
def select_edge(point: int, forest: Forest, edges: Array) -> None:
    """Store each component's lightest edge in `edges`, as `low << 32 | high` endpoints."""
    component, target = forest.components[point], to_int64(forest.targets[point])
    if target != INVALID_INDEX and forest.weights[point] == forest.bounds[component]:
        atomic_min(edges, component, minimum(point, target) << 32 | maximum(point, target))


@item_kernel
def merge_root(
    item: int, roots: Array, components: Array, edges: Array, parents: Array, joined: Array
) -> None:
    """Merge a component along its edge. Of two that chose the same edge, the lower adds it."""
    root, edge = roots[item], edges[roots[item]]
    joined[item] = 0
    if edge != NO_EDGE:
        low, high = components[edge >> 32], components[edge & 0xFFFFFFFF]
        other = high if low == root else low
        if edges[other] != edge or root < other:
            joined[item] = 1 if merge_sets(parents, root, other) else 0


@item_kernel
def relabel_component(point: int, parents: Array, components: Array) -> None:
    """Replace a point's component by its union-find root."""
    components[point] = find_root(parents, components[point])


@item_kernel
def drop_internal_edge(point: int, forest: Forest) -> None:
    """Drop a point's edge if both endpoints are now in one component."""
    target = forest.targets[point]
    if target != INVALID_INDEX and forest.components[target] == forest.components[point]:
        forest.weights[point], forest.targets[point] = math.inf, INVALID_INDEX
        forest.is_final[point] = 0
