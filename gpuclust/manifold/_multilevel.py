"""Transfers embeddings between a graph and a coarsened copy, which is much cheaper to lay out."""

from typing import NamedTuple

import numpy as np

from gpuclust._arrays import Array, Csr, get_namespace
from gpuclust._graphs.coarsening import contract_graph, group_by_heaviest_edge, sum_by_label
from gpuclust._graphs.sliced_ell import SlicedGraph

# An optimizer unfolds a graph of this size in its usual number of steps, without coarsening.
_MAX_SINGLE_LEVEL_ROWS = 6000
# A level is rejected if it has fewer vertices than this, as when a few hubs absorb all others.
_MIN_COARSE_VERTICES = 100
# A level is rejected if it keeps more than this fraction of the vertices: most are isolated.
_MAX_KEPT_FRACTION = 0.8
_SMOOTHING_SWEEPS = 2
_FIXED_POINT_SCALE = 2**30


class CoarseGraph(NamedTuple):
    """Row `i` of the original graph is in vertex `labels[i]`, and `sizes` counts those rows."""

    graph: Csr
    labels: Array
    sizes: Array

    def build_sliced_graph(self) -> SlicedGraph:
        """Return `graph` in sliced form. Its numbering already has the original's locality."""
        order = get_namespace(self.sizes).arange(len(self.sizes), dtype=np.int32)
        return SlicedGraph(self.graph, order)

    def restrict_embedding(self, embedding: Array) -> Array:
        """Return the mean coordinates of each vertex's rows."""
        # Integer sums do not depend on the order of the additions.
        unit = (float(abs(embedding).max()) or 1.0) / _FIXED_POINT_SCALE
        columns = [(column.astype(np.float64) / unit).astype(np.int64) for column in embedding.T]
        sums = [sum_by_label(column, self.labels, len(self.sizes)) for column in columns]
        means = get_namespace(embedding).stack(sums, axis=1) / self.sizes[:, None]
        return (means * unit).astype(np.float32)

    def prolong_embedding(self, embedding: Array, fine_graph: SlicedGraph) -> Array:
        """Give each row its vertex's coordinates, and average them over `fine_graph`'s edges."""
        packed = fine_graph.pack_rows(embedding[self.labels])
        is_isolated = fine_graph.slices.totals[: fine_graph.size, None] == 0
        for _ in range(_SMOOTHING_SWEEPS):
            smoothed = packed * is_isolated
            fine_graph.average_neighbors(packed, packed, (1, 0, 1), smoothed)
            packed = smoothed
        return fine_graph.unpack_rows(packed, embedding.shape[1])


def coarsen_graph(graph: Csr, order: Array, max_vertices: int, seed: int) -> CoarseGraph | None:
    """Contract heavy edges until at most `max_vertices` remain, or until that fails.

    Return None for a small graph, or if no level was built. `order` lists the rows so that
    neighbors are close.
    """
    if len(order) <= _MAX_SINGLE_LEVEL_ROWS:
        return None
    xp, coarse = get_namespace(order), None
    sizes = xp.ones(len(order), np.int64)
    while len(sizes) > max_vertices:
        groups, group_count = group_by_heaviest_edge(graph, sizes, order, seed)
        if not _MIN_COARSE_VERTICES <= group_count <= _MAX_KEPT_FRACTION * len(sizes):
            break
        graph = contract_graph(graph, groups, group_count)
        if not len(graph.data):
            break
        sizes = sum_by_label(sizes, groups, group_count)
        coarse = CoarseGraph(graph, groups if coarse is None else groups[coarse.labels], sizes)
        order = xp.arange(group_count, dtype=np.int32)
    return coarse
