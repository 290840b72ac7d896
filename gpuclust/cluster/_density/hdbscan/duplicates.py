"""Tie-breaking in HDBSCAN's spanning tree that keeps duplicate rows together, on the host."""

import numpy as np

from gpuclust._arrays import to_host
from gpuclust._distances.core.metric_dataset import MetricDataset
from gpuclust._distances.core.unique_rows import find_unique_rows
from gpuclust._graphs.boruvka import Edges
from gpuclust_kernels.cluster.hierarchical.linkage_matrix import mark_tree_edges

# The cosine distance between multiples of one row is below this, but seldom exactly zero.
_ANGULAR_ROUNDING = 1e-14


def group_duplicate_merges(edges: Edges, dataset: MetricDataset) -> Edges:
    """Return a minimum spanning tree in which the duplicates of a row merge consecutively.

    Each duplicate attaches to its first occurrence, directly after that row's first merge. Every
    merge between them then adds a single row, so no cluster can split there.
    """
    sources, targets, weights = map(to_host, edges)
    if dataset.metric_spec.metric is not None and dataset.metric_spec.metric.angular:
        weights = np.where(weights < _ANGULAR_ROUNDING, 0, weights)
    first_rows, inverse = map(to_host, find_unique_rows(dataset.points))
    row_count = len(inverse)
    if len(first_rows) == row_count:
        return Edges(sources, targets, weights)
    representatives = first_rows[inverse].astype(np.int32)
    copies = np.flatnonzero(representatives != np.arange(row_count)).astype(np.int32)
    owners = representatives[copies]
    sources, targets = representatives[sources], representatives[targets]
    is_tree_edge = np.empty(len(weights), bool)
    mark_tree_edges(1, sources, targets, np.arange(row_count, dtype=np.int32), is_tree_edge)
    is_owner = np.zeros(row_count, bool)
    is_owner[owners] = True
    incident = np.flatnonzero(is_owner[sources] | is_owner[targets])

    def find_first_edges(candidates: np.ndarray) -> np.ndarray:
        first_edges = np.full(row_count, len(weights))
        for ends in sources, targets:
            np.minimum.at(first_edges, ends[candidates], candidates)
        return first_edges[owners]

    # Edges are sorted, so a row's first edge has its lowest weight, which its copies share.
    copy_weights, tree_edges = weights[find_first_edges(incident)], np.flatnonzero(is_tree_edge)
    ends = np.r_[sources[tree_edges], owners], np.r_[targets[tree_edges], copies]
    merged = Edges(*ends, np.r_[weights[tree_edges], copy_weights])
    positions = np.r_[tree_edges, find_first_edges(incident[is_tree_edge[incident]])]
    order = np.lexsort((positions, merged.weights))
    return Edges(*(part[order] for part in merged))
