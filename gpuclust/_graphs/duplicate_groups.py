"""Groups of duplicates: the connected components of the pairs within a distance threshold."""

import numpy as np

from gpuclust._arrays import Array, get_namespace
from gpuclust._distances.core.metric_dataset import MetricDataset
from gpuclust._graphs.coarsening import sum_by_label
from gpuclust._graphs.fuzzy import get_vertex_order
from gpuclust._graphs.symmetrize import find_component_roots, resolve_roots, symmetrize_graph
from gpuclust._search.exact.dispatch import build_exact_search
from gpuclust._search.knn_graph import Graph
from gpuclust_kernels.cluster.density.dbscan import LabelState, make_label_handler


def find_roots_by_search(dataset: MetricDataset, threshold: float) -> Array:
    """Return the lowest row of each row's component. Pairs are merged as found, never stored."""
    xp, search = dataset.xp, build_exact_search(dataset, dataset.n_rows)
    parents, is_core = dataset.all_rows.copy(), xp.ones(dataset.n_rows, np.int32)
    handler = make_label_handler(dataset.distance)
    for rows in search.split_queries(dataset, 1):
        pairs = dataset.make_pairs(dataset, rows)
        state = LabelState(pairs, np.float64(threshold), is_core, parents)
        search.visit_candidates(dataset, rows, handler, state, xp.full(len(rows), threshold))
    return resolve_roots(parents)


def find_roots_in_graph(knn: Graph, threshold: float) -> Array:
    """Return the lowest row of each row's component, using only the edges of `knn`."""
    weights = (knn.distances <= threshold).astype(np.float32)
    return find_component_roots(symmetrize_graph(knn.indices, weights, get_vertex_order(knn), 1, 0))


def label_duplicate_groups(roots: Array) -> Array:
    """Number the int32 `roots` that occur more than once from 0, in order. The others get -1."""
    xp = get_namespace(roots)
    is_group = sum_by_label(xp.ones(len(roots), np.int64), roots, len(roots)) > 1
    return xp.where(is_group, xp.cumsum(is_group) - 1, -1)[roots]
