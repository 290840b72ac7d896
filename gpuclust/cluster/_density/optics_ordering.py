"""The OPTICS ordering, from a sparse graph that contains every edge that it can use.

An edge from p to q costs max(core(p), d(p, q)). If d is below either core distance, one row is
among the other's nearest neighbors. Otherwise the cost is their mutual reachability, and the
cheapest such edge out of any set of rows is in the spanning tree. No other pair is needed.
"""

from typing import NamedTuple

import numpy as np

from gpuclust._arrays import Array, Csr, Device, to_host
from gpuclust._base.memory import require_memory
from gpuclust._distances.core.metric_dataset import MetricDataset
from gpuclust._distances.prefilter.packed_database import group_by_label
from gpuclust._graphs.spanning_tree import build_tree_from_knn, compute_reachability_tree
from gpuclust._graphs.undirected import add_self_loops, make_undirected
from gpuclust._search.exact.base import check_result_memory
from gpuclust._search.exact.bvh import TreeSearch
from gpuclust._search.exact.dispatch import build_exact_search
from gpuclust_kernels.cluster.density.optics import UNSEEN, Heap, order_rows
from gpuclust_kernels.topk.sorted_lists import INVALID_INDEX

# Extra neighbors determine most of the spanning tree, and let ties go to the lowest index.
_EXTRA_NEIGHBORS = 12
_MAX_DENSE_ROWS = 500


class Ordering(NamedTuple):
    """Host arrays. All except `ordering` are indexed by row."""

    ordering: np.ndarray
    core_distances: np.ndarray
    reachability: np.ndarray
    predecessors: np.ndarray


def _build_graph(dataset: MetricDataset, k: int) -> tuple[Array, Csr]:
    """Return the core distances and the sparse graph."""
    xp, n_rows = dataset.xp, dataset.n_rows
    if dataset.metric_spec.metric is None and isinstance(graph := dataset.points, Csr):
        return build_exact_search(add_self_loops(dataset), n_rows).compute_kth_distances(k), graph
    n_neighbors = n_rows if n_rows <= _MAX_DENSE_ROWS else min(k + _EXTRA_NEIGHBORS, n_rows)
    description = f"Storing {n_neighbors:,} neighbors for {n_rows:,} rows"
    require_memory(Device(), 100 * n_rows * n_neighbors, description, "Lower min_samples.")
    check_result_memory(dataset, 6 * n_neighbors)
    search = build_exact_search(make_undirected(dataset), n_rows)
    topk = search.find_self_topk(n_neighbors)
    core = topk.values[:, k - 1].copy()
    if isinstance(search, TreeSearch):
        edges = compute_reachability_tree(search, k)[1]
    else:
        edges = build_tree_from_knn(search, core, topk)
    # A tree edge's weight exceeds its distance only if the pair is also in the kNN graph.
    rows = xp.repeat(xp.arange(n_rows, dtype=np.int32), n_neighbors)
    others = topk.indices.reshape(-1)
    others = xp.where(others == INVALID_INDEX, rows, others)
    sources = xp.concatenate([rows, edges.sources, others, edges.targets])
    order, indptr = group_by_label(xp, sources, n_rows)
    targets = xp.concatenate([others, edges.targets, rows, edges.sources])[order]
    lengths = xp.concatenate([topk.values.reshape(-1), edges.weights])
    return core, Csr(lengths[order % len(lengths)], targets, indptr, (n_rows, n_rows))


def compute_ordering(dataset: MetricDataset, k: int, max_eps: float) -> Ordering:
    """Return the ordering. The graph is built on the device, and traversed on the host."""
    core, graph = map(to_host, _build_graph(dataset, k))
    core[core > max_eps] = np.inf
    n_rows = dataset.n_rows
    heap = Heap(np.empty(n_rows, np.int64), np.full(n_rows, UNSEEN), np.full(n_rows, np.inf))
    ordering, predecessors = np.empty(n_rows, np.int64), np.full(n_rows, -1)
    csr_arrays = graph.indptr, graph.indices, graph.data.astype(np.float64, copy=False)
    order_rows(1, *csr_arrays, core, np.float64(max_eps), heap, ordering, predecessors)
    return Ordering(ordering, core, heap.reachability, predecessors)
