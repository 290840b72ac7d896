"""DBSCAN's core points and clusters, computed without storing neighborhoods."""

import numpy as np

from gpuclust._arrays import Array
from gpuclust._distances.core.metric_dataset import MetricDataset
from gpuclust._graphs.undirected import add_self_loops, is_symmetric
from gpuclust._search.exact.base import Search
from gpuclust._search.exact.bvh import TreeSearch
from gpuclust._search.exact.dispatch import build_exact_search
from gpuclust_kernels.cluster.density import dbscan
from gpuclust_kernels.cluster.density.dbscan import LabelState, SumState, UnionState
from gpuclust_kernels.graphs.boruvka import relabel_component
from gpuclust_kernels.runtime.primitives import Function
from gpuclust_kernels.topk.sorted_lists import INVALID_INDEX

_NOISE = np.int32(INVALID_INDEX)
type _Result = tuple[Array, Array]


def _get_stop_weight(min_samples: int, weights: Array) -> np.float64:
    # With negative weights a partial sum can still decrease, so there is no early exit.
    return np.float64(min_samples if float(weights.min()) >= 0 else np.inf)


def _label_in_bvh(search: TreeSearch, eps: float, min_samples: int, weights: Array) -> _Result:
    xp, tree, n_rows, cost = search.xp, search.tree, search.n_rows, search.traversal_cost
    limit, sums = search.find_max_total(eps), xp.zeros(search.n_slots)
    sum_weights = dbscan.make_sum_kernel(*search.specialization)
    stop_at, weights = _get_stop_weight(min_samples, weights), weights[search.order]
    sum_weights(n_rows, tree, limit, stop_at, weights, sums, cost=cost + min_samples)
    core = sums >= min_samples
    core[n_rows:] = False
    parents = xp.arange(search.n_slots, dtype=np.int32)
    seeds = xp.where(core, parents, _NOISE)
    sets = UnionState(limit, seeds, search.compute_node_ranges(seeds), parents)
    dbscan.make_union_kernel(*search.specialization)(n_rows, tree, sets, cost=cost)
    roots, labels = parents.copy(), xp.full(search.n_slots, _NOISE)
    dbscan.label_root(n_rows, search.order, sets, roots, labels, cost=3)
    labels, final = labels[roots], xp.empty_like(labels)
    label_border = dbscan.make_border_kernel(*search.specialization)
    label_border(n_rows, tree, limit, labels, search.compute_node_ranges(labels), final, cost=cost)
    return search.to_row_order(core), search.to_row_order(final)


def _visit_rows(
    search: Search, mask: Array, handler: Function, state: SumState | LabelState
) -> None:
    dataset = search.dataset
    for rows in search.split_masked_rows(mask):
        radius = search.xp.full(len(rows), float(state.eps))
        state = state._replace(pairs=dataset.make_pairs(dataset, rows))
        search.visit_candidates(dataset, rows, handler, state, radius)


def _propagate_directed(search: Search, core: Array, state: LabelState) -> None:
    """Give each row the lowest index among the core rows from which it is density-reachable."""
    xp, labels, changed = search.xp, state.labels, core
    while bool(changed.any()):
        before = labels.copy()
        _visit_rows(search, changed, dbscan.make_directed_handler(search.dataset.distance), state)
        labeled = xp.flatnonzero(labels != _NOISE)
        labels[labeled] = labels[labels[labeled]]
        changed = core & (labels != before)


def _label_by_search(search: Search, eps: float, min_samples: int, weights: Array) -> _Result:
    xp, dataset, metric = search.xp, search.dataset, search.dataset.metric_spec.metric
    rows, sums = xp.arange(dataset.n_rows, dtype=np.int32), xp.zeros(dataset.n_rows)
    pairs, radius = dataset.make_pairs(dataset, rows), np.float64(eps)
    sum_state = SumState(pairs, radius, _get_stop_weight(min_samples, weights), weights, sums)
    _visit_rows(search, rows >= 0, dbscan.make_sum_handler(dataset.distance), sum_state)
    core = sums >= min_samples
    state = LabelState(pairs, radius, core.astype(np.int32), xp.where(core, rows, _NOISE))
    if not (is_symmetric(dataset.points, eps) if metric is None else metric.symmetric):
        _propagate_directed(search, core, state)
        return core, state.labels
    _visit_rows(search, core, dbscan.make_label_handler(dataset.distance), state)
    # With positive weights, a row whose neighborhood sum equals its own weight has no neighbor.
    is_isolated = (sums == weights) & (weights.min() > 1e-9 * min_samples) & (metric is not None)
    _visit_rows(search, ~core & ~is_isolated, dbscan.make_label_handler(dataset.distance), state)
    labeled = xp.flatnonzero(state.labels != _NOISE)
    roots = state.labels[labeled]
    relabel_component(len(roots), state.labels, roots, cost=3)
    state.labels[labeled] = roots
    return core, state.labels


def find_clusters(dataset: MetricDataset, eps: float, min_samples: int, weights: Array) -> _Result:
    """Return the mask of core rows, and labels in the order of each cluster's first core row."""
    xp, search = dataset.xp, build_exact_search(add_self_loops(dataset), dataset.n_rows)
    if isinstance(search, TreeSearch):
        core, labels = _label_in_bvh(search, eps, min_samples, weights)
    else:
        core, labels = _label_by_search(search, eps, min_samples, weights)
    first_rows = xp.flatnonzero(labels == xp.arange(dataset.n_rows, dtype=np.int32))
    codes = xp.full(dataset.n_rows + 1, -1, np.int64)
    codes[first_rows] = xp.arange(len(first_rows))
    return core, codes[xp.minimum(labels, dataset.n_rows)]
