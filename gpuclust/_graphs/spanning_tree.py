"""Exact minimum spanning trees in linear memory."""

import functools

import numpy as np

from gpuclust._arrays import Array, to_host
from gpuclust._distances.core.metric_dataset import MetricDataset
from gpuclust._graphs.boruvka import Edges, build_boruvka_tree, update_bounds
from gpuclust._graphs.undirected import make_undirected
from gpuclust._search.exact.base import Search
from gpuclust._search.exact.bvh import TreeSearch
from gpuclust._search.exact.dispatch import build_exact_search
from gpuclust_kernels.graphs import boruvka
from gpuclust_kernels.graphs.boruvka import EdgeSearch, Forest
from gpuclust_kernels.neighbors.bvh_traversal import EdgeSearchState, make_lightest_edge_kernel
from gpuclust_kernels.topk.sorted_lists import TopK

_N_NEIGHBORS = 16
_MAX_KNN_ENTRIES = 2**25
_PROBE_STRIDE = 64


def _search_edges(search: Search, forest: Forest, mask: Array) -> None:
    """Search from the points in a mask that could still lower their component's bound."""
    dataset, xp = search.dataset, search.xp
    handler = boruvka.make_edge_handler(dataset.distance)
    can_improve = (forest.is_final == 0) & (forest.lower_bounds <= forest.bounds[forest.components])
    for rows in search.split_masked_rows(mask & can_improve):
        radius = forest.bounds[forest.components[rows]]
        state = EdgeSearch(dataset.make_pairs(dataset, rows), forest)
        search.visit_candidates(dataset, rows, handler, state, radius)
        weights = forest.weights[rows]
        forest.is_final[rows] = (weights <= radius).astype(np.int32)
        forest.lower_bounds[rows] = xp.minimum(weights, radius)
    update_bounds(forest)


def _find_edges_from_knn(search: Search, topk: TopK, forest: Forest) -> None:
    points = search.xp.arange(search.n_rows)
    boruvka.scan_neighbors(search.n_rows, topk, forest, cost=3 * topk.k)
    # Skip the largest component: it is the most expensive, and the others find edges to it.
    forest.bounds[int(np.bincount(to_host(forest.components)).argmax())] = -1
    update_bounds(forest)
    # A probe sample gives a finite bound to components whose nearest neighbors are all internal.
    is_probe = (points == forest.components) | (points % _PROBE_STRIDE == 0)
    _search_edges(search, forest, is_probe & (forest.bounds[forest.components] == np.inf))
    _search_edges(search, forest, points >= 0)


def _find_edges_in_bvh(search: TreeSearch, cores: Array, forest: Forest) -> None:
    update_bounds(forest)
    state = EdgeSearchState(
        forest, search.tree.nodes, search.compute_node_ranges(forest.components), cores
    )
    make_lightest_edge_kernel(*search.specialization)(
        search.n_rows, search.tree, state, cost=search.traversal_cost
    )


def _build_tree_in_bvh(search: TreeSearch, core_totals: Array) -> Edges:
    find_edges = functools.partial(
        _find_edges_in_bvh, search, search.compute_node_ranges(core_totals)
    )
    sources, targets, totals = build_boruvka_tree(core_totals, find_edges)
    return Edges(search.order[sources], search.order[targets], search.to_distances(totals))


def build_tree_from_knn(search: Search, core: Array, topk: TopK) -> Edges:
    """Return the spanning tree of a symmetric dataset, given each row's nearest neighbors."""
    return build_boruvka_tree(core, functools.partial(_find_edges_from_knn, search, topk))


def build_spanning_tree(dataset: MetricDataset) -> Edges:
    """Return the n - 1 edges of a minimum spanning tree, as `build_boruvka_tree` does."""
    search, core = (
        build_exact_search(make_undirected(dataset), dataset.n_rows),
        dataset.xp.zeros(dataset.n_rows),
    )
    if isinstance(search, TreeSearch):
        return _build_tree_in_bvh(search, core)
    return build_tree_from_knn(
        search, core, search.find_self_topk(min(_N_NEIGHBORS, dataset.n_rows))
    )


def compute_reachability_tree(search: Search, k: int, alpha: float = 1) -> tuple[Array, Edges]:
    """Return core distances, and the minimum spanning tree of mutual reachability.

    The dataset must be symmetric. `k` counts the row itself, and `alpha` divides pair distances.
    """
    if alpha == 1 and isinstance(search, TreeSearch):
        totals = search.compute_kth_totals(k)
        return search.to_row_order(search.to_distances(totals)), _build_tree_in_bvh(search, totals)
    # Neighbors beyond the core distance determine most edges without another search.
    n_neighbors = min(k + _N_NEIGHBORS, search.n_rows)
    if n_neighbors * search.n_rows <= _MAX_KNN_ENTRIES or n_neighbors <= 4 * _N_NEIGHBORS:
        topk = search.find_self_topk(n_neighbors)
        core = topk.values[:, k - 1].copy()
    else:
        topk, core = search.find_self_topk(_N_NEIGHBORS), search.compute_kth_distances(k)
    sources, targets, weights = build_tree_from_knn(search, core * alpha, topk)
    return core, Edges(sources, targets, weights / alpha)
