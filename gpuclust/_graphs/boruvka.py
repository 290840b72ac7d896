"""Borůvka's algorithm, parameterized by the search for each component's lightest outgoing edge."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from gpuclust._arrays import Array, get_namespace
from gpuclust_kernels.graphs import boruvka
from gpuclust_kernels.graphs.boruvka import NO_EDGE, Forest
from gpuclust_kernels.topk.sorted_lists import INVALID_INDEX


class Edges(NamedTuple):
    """An edge list, with int32 endpoints and float64 weights."""

    sources: Array
    targets: Array
    weights: Array


def update_bounds(forest: Forest) -> None:
    """Lower each component's bound to the weight of its lightest known outgoing edge."""
    bits = forest.weights.view(np.int64), forest.bounds.view(np.int64)
    boruvka.update_bound(len(forest.core), forest.components, *bits, cost=2)


def _argsort_stable(weights: Array) -> Array:
    """Return the stable order. Two SIMD sorts take a third of the time of NumPy's stable sort."""
    xp = get_namespace(weights)
    order = xp.argsort(weights)
    sorted_weights = weights[order]
    order[1:] |= xp.cumsum(sorted_weights[1:] != sorted_weights[:-1]) << 32
    return xp.sort(order) & 0xFFFFFFFF


def build_boruvka_tree(core: Array, find_edges: Callable[[Forest], None]) -> Edges:
    """Return the minimum spanning tree, sorted by weight and then by endpoints.

    `find_edges` finds each component's lightest outgoing edge, or skips the component by setting a
    negative bound. Disconnected components are joined by edges of infinite weight.
    """
    xp, n_points = get_namespace(core), len(core)
    roots, parents = xp.arange(n_points, dtype=np.int32), xp.arange(n_points, dtype=np.int32)
    targets, is_final = xp.full(n_points, INVALID_INDEX, np.int32), xp.zeros(n_points, np.int32)
    best_weights, bounds = xp.full((2, n_points), np.inf)
    forest = Forest(roots.copy(), core, best_weights, targets, core.copy(), is_final, bounds)
    edges, tree_edges, weights = xp.full(n_points, NO_EDGE, np.int64), [], []
    while len(roots) > 1:
        find_edges(forest)
        update_bounds(forest)
        boruvka.select_edge(n_points, forest, edges, cost=3)
        joined = xp.empty(len(roots), np.int32)
        boruvka.merge_root(len(roots), roots, forest.components, edges, parents, joined, cost=20)
        merged_roots = roots[xp.flatnonzero(joined != 0)]
        if not len(merged_roots):
            break
        tree_edges.append(edges[merged_roots])
        weights.append(forest.bounds[merged_roots])
        boruvka.relabel_component(n_points, parents, forest.components, cost=3)
        boruvka.drop_internal_edge(n_points, forest, cost=3)
        roots = roots[xp.flatnonzero(forest.components[roots] == roots)]
        edges[roots], forest.bounds[roots] = NO_EDGE, np.inf
    # Codes are `low << 32 | high`. The first root is 0, so each other root codes its edge to it.
    codes = xp.concatenate([*tree_edges, roots[1:].astype(np.int64)])
    edge_weights = xp.concatenate([*weights, xp.full(len(roots) - 1, np.inf)])
    order = xp.argsort(codes)
    order = order[_argsort_stable(edge_weights[order])]
    codes = codes[order]
    return Edges((codes >> 32).astype(np.int32), codes.astype(np.int32), edge_weights[order])
