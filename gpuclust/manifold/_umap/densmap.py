"""densMAP: local radii, and the term that correlates the embedding's radii with the data's."""

from typing import NamedTuple

import numpy as np

from gpuclust._arrays import Array, Csr, get_namespace
from gpuclust._arrays.segments import split_rows
from gpuclust._arrays.sparse import sum_segments
from gpuclust._graphs.sliced_ell import SlicedGraph
from gpuclust._search.knn_graph import Graph
from gpuclust_kernels.graphs.laplacian import Edges
from gpuclust_kernels.graphs.sliced_ell import SlicedEll
from gpuclust_kernels.manifold.umap import densmap
from gpuclust_kernels.manifold.umap.layout_epoch import GradientParams

_RADIUS_OF_DUPLICATES = 1e-8
_TINY = np.float32(1e-20)


class DensityParams(NamedTuple):
    """UMAP's `dens_lambda`, `dens_frac` and `dens_var_shift`."""

    weight: float
    fraction: float
    variance_shift: float


def compute_log_radii(graph: Csr, knn: Graph, power: int = 2) -> Array:
    """Return the log of each row's mean `distance ** power` along its edges; NaN if it has none.

    Rows whose neighbors are all duplicates get the minimum radius of the other rows.
    """
    xp, (n_rows, k) = get_namespace(graph), knn.indices.shape
    segments, lengths = split_rows(graph.indptr, n_rows), knn.distances.astype(np.float64) ** power
    edges = Edges(graph.data, graph.indices, segments.indptr)
    sums = xp.empty((len(segments.rows), 2))
    cost = 20 + 2 * k * k
    densmap.sum_edge_values(len(sums), segments.rows, edges, knn.indices, lengths, sums, cost=cost)
    totals, masses = sum_segments(segments, sums).T
    means = xp.where(masses > 0, totals / (masses + (masses == 0)), -1)
    positive = means[means > 0]
    minimum = positive.min() if len(positive) else _RADIUS_OF_DUPLICATES
    return xp.where(means < 0, np.nan, xp.log(xp.maximum(means, minimum))).astype(np.float32)


class DensityTerm:
    """Provides edge weights whose attraction also increases the correlation of log radii."""

    def __init__(self, graph: SlicedGraph, radii: Array, params: DensityParams) -> None:
        self.graph, self.params = graph, params
        xp, radii = graph.xp, radii[graph.rows]
        known = xp.zeros(graph.size, np.float32)
        known[: graph.n_vertices] = xp.isfinite(radii)
        self._known, self._n_known = known, max(float(known.sum(dtype=np.float64)), 1.0)
        self._target = xp.zeros(graph.size, np.float32)
        self._target[: graph.n_vertices] = xp.where(xp.isfinite(radii), radii, np.float32(0))
        self._target = self._center_values(self._target)
        # The minimum avoids amplifying radii that differ only by rounding.
        self._target /= xp.maximum(self._compute_mean(self._target**2) ** 0.5, np.float32(1e-3))
        # The mean degree puts the term on the scale of the attraction.
        mean_degree = self._compute_mean(graph.slices.totals[: graph.size])
        self._scale = np.float32(params.weight / 2) * mean_degree
        self._edges = xp.zeros_like(graph.slices.weights)
        # The vertices' sums, followed by their segments'.
        self._sums = xp.zeros((graph.size + graph.allocate_partials(1).shape[1], 2), np.float32)

    def _compute_mean(self, values: Array) -> np.floating:
        return (values.sum(dtype=np.float64) / self._n_known).astype(np.float32)

    def _center_values(self, values: Array) -> Array:
        return (values - self._compute_mean(values * self._known)) * self._known

    def update_graph(self, embedding: Array, params: GradientParams) -> SlicedEll:
        """Return the graph, reweighted for one epoch that starts from `embedding`."""
        graph, xp, sums = self.graph, self.graph.xp, self._sums[: self.graph.size]
        n_items, cost = graph.size + graph.segment_count, graph.mean_degree + 4
        slices = graph.slices
        densmap.compute_edge_lengths(
            n_items, slices, embedding, params, self._edges, self._sums, cost=cost
        )
        if graph.segment_count:
            partials = self._sums[None, graph.size :]
            densmap.add_segment_sums(graph.size, slices, partials, sums, cost=2)
        sums += _TINY
        radii = self._center_values(xp.log(sums[:, 0] / sums[:, 1]))
        shift = np.float32(self.params.variance_shift + 1e-12)
        variance = self._compute_mean(radii * radii) + shift
        residuals = self._target - radii * (self._compute_mean(radii * self._target) / variance)
        gains = (residuals * (self._scale / xp.sqrt(variance)))[:, None] / xp.maximum(sums, 1e-8)
        densmap.update_weights(n_items, slices, params, gains, self._edges, cost=cost)
        return slices._replace(weights=self._edges)
