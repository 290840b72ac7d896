"""A graph in sliced ELLPACK format, for kernels that iterate over its edges many times."""

import math

import numpy as np

from gpuclust._arrays import Array, Csr, get_namespace
from gpuclust_kernels.graphs import sliced_ell as kernels
from gpuclust_kernels.graphs.sliced_ell import Coefs, SlicedEll
from gpuclust_kernels.runtime.primitives import SLICE

# Vertices are sorted by degree within windows, which reduces padding and preserves locality.
_WINDOW_BITS = 10
# A vertex is a hub if its degree is above both this and twice the mean degree.
_MIN_HUB_DEGREE = 256
_MIN_SEGMENT_LENGTH = 64


def _pad_to_slices(n_vertices: int) -> int:
    return -(-n_vertices // SLICE) * SLICE


class SlicedGraph:
    """Rows `order` of a float32 CSR graph, renumbered 0, 1, ... in approximately that order.

    With `closed`, edges point to those same rows and are renumbered too; otherwise columns keep
    their indices. `rows[v]` is vertex v's row, and `size` is `n_vertices` padded to whole slices.
    `segment_count` is the number of the hubs' segments, padded likewise. With
    `heavy_edges_first`, each vertex's edges of at least its mean weight precede the others.
    """

    def __init__(
        self, graph: Csr, order: Array, *, closed: bool = True, heavy_edges_first: bool = False
    ) -> None:
        self.xp = xp = get_namespace(graph)
        self.n_vertices = n_vertices = len(order)
        self.size = size = _pad_to_slices(n_vertices)
        degrees = xp.diff(graph.indptr)[order]
        ranks = xp.arange(n_vertices)
        window = (1 << _WINDOW_BITS) - 1
        keys = (ranks & ~window) << 31 | (2**31 - 1 - degrees) << _WINDOW_BITS | ranks & window
        by_degree = ranks & ~window | xp.sort(keys) & window
        self.rows = order[by_degree]
        new_ids = xp.arange(graph.shape[1], dtype=np.int32)
        if closed:
            new_ids[self.rows] = ranks.astype(np.int32)
        row_degrees, row_offsets = xp.zeros((2, size), np.int64)
        row_degrees[:n_vertices] = degrees[by_degree]
        row_offsets[:n_vertices] = graph.indptr[self.rows]
        entry_ranges, stored_degrees, owners, segment_offsets = self._split_hubs(
            row_offsets, row_degrees, len(graph.data) // graph.shape[0]
        )
        offsets = xp.zeros(len(owners) // SLICE + 1, np.int64)
        offsets[1:] = xp.cumsum(stored_degrees[::SLICE] * SLICE)
        entries = int(offsets[-1])
        self.slices = SlicedEll(
            offsets,
            stored_degrees.astype(np.int32),
            xp.zeros(entries, np.int32),
            xp.zeros(entries, np.float32),
            xp.empty(len(owners), np.float32),
            owners.astype(np.int32),
            segment_offsets.astype(np.int32),
        )
        self.mean_degree = entries / size
        source = entry_ranges, graph.indices, graph.data, new_ids, int(heavy_edges_first)
        kernels.fill_slices(len(owners), *source, self.slices, cost=4 * self.mean_degree)
        if self.segment_count:
            kernels.add_segment_totals(size, self.slices, cost=2)

    def _split_hubs(self, begins: Array, degrees: Array, mean_degree: int) -> tuple[Array, ...]:
        """Return the CSR entry ranges, degrees, owners and segment offsets of `SlicedEll`."""
        xp, max_degree = self.xp, int(degrees.max())
        hub_degree, stops = max(_MIN_HUB_DEGREE, 2 * mean_degree), begins + degrees
        vertices, offsets = xp.arange(self.size), xp.zeros(self.size + 1, np.int64)
        # The square root balances the edges of a segment against the segments of a hub.
        self.segment_length = length = max(_MIN_SEGMENT_LENGTH, math.isqrt(max_degree))
        self.segment_count, self._partial_count = 0, 1
        if max_degree <= hub_degree:
            return xp.stack([begins, stops]), degrees, vertices, offsets
        base_degrees = xp.minimum(degrees, hub_degree)
        offsets[1:] = xp.cumsum((degrees - base_degrees + (length - 1)) // length)
        used_count = int(offsets[-1])
        self.segment_count = _pad_to_slices(used_count)
        self._partial_count = self.segment_count + max_degree // length + 1
        # Padding segments continue beyond the last hub's edges, so their ranges are empty.
        segments = xp.arange(self.segment_count)
        hubs = xp.searchsorted(offsets, xp.minimum(segments, used_count - 1), side="right") - 1
        segment_begins = begins[hubs] + hub_degree + (segments - offsets[hubs]) * length
        segment_ranges = [segment_begins, xp.minimum(segment_begins + length, stops[hubs])]
        ranges = [xp.stack([begins, begins + base_degrees]), xp.stack(segment_ranges)]
        degrees = xp.concatenate([base_degrees, xp.full(self.segment_count, length, np.int64)])
        return xp.concatenate(ranges, axis=1), degrees, xp.concatenate([vertices, hubs]), offsets

    def split_edges(self, fraction: float) -> tuple[SlicedEll, SlicedEll]:
        """Return views of the first `fraction` of each slice's edges, and of the other edges."""
        slices = self.slices
        head_lengths = (slices.degrees[::SLICE] * fraction).astype(np.int32)
        head_degrees = self.xp.minimum(slices.degrees, self.xp.repeat(head_lengths, SLICE))
        tail_offsets = slices.offsets.copy()
        tail_offsets[:-1] += head_lengths * SLICE
        tail = slices._replace(offsets=tail_offsets, degrees=slices.degrees - head_degrees)
        return slices._replace(degrees=head_degrees), tail

    def allocate_partials(self, n_pairs: int) -> Array:
        """Return a packed array for the segments' partial sums."""
        return self.xp.zeros((n_pairs, self._partial_count, 2), np.float32)

    def average_neighbors(
        self, reference: Array, packed: Array, weights: tuple[float, float, float], out: Array
    ) -> None:
        """Set `out` to a weighted sum of the neighbors' mean in `reference`, `packed` and `out`."""
        partials = self.allocate_partials(len(packed))
        coefs = Coefs(*map(np.float32, weights))
        inputs, edge_cost = (self.slices, reference, partials), len(packed) / 2
        segment_cost = self.segment_length * edge_cost
        kernels.sum_segment_neighbors(self.segment_count, *inputs, cost=segment_cost)
        cost = (self.mean_degree + 4) * edge_cost
        kernels.average_neighbors(self.size, *inputs, packed, coefs, out, cost=cost)

    def pack_rows(self, by_row: Array) -> Array:
        """Return the vertices' packed coordinates, from those of all rows of the CSR graph."""
        return pack_coords(by_row[self.rows], self.size)

    def unpack_rows(self, packed: Array, n_dims: int) -> Array:
        """Return coordinates by row. The graph must contain every row."""
        by_row = self.xp.empty((self.n_vertices, n_dims), np.float32)
        by_row[self.rows] = unpack_coords(packed)[: self.n_vertices, :n_dims]
        return by_row


def pack_coords(columns: Array, size: int) -> Array:
    """Return float32 coordinates with shape (coordinate pairs, size, 2), padded with zeros."""
    xp, (n_vertices, n_dims) = get_namespace(columns), columns.shape
    padded = xp.zeros((size, n_dims + n_dims % 2), np.float32)
    padded[:n_vertices, :n_dims] = columns
    return xp.ascontiguousarray(padded.reshape(size, -1, 2).transpose(1, 0, 2))


def unpack_coords(packed: Array) -> Array:
    """Invert `pack_coords`, keeping the padding."""
    return packed.transpose(1, 0, 2).reshape(packed.shape[1], -1)
