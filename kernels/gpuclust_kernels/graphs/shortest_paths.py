"""Shortest paths from many sources at once, with one source per lane.

`lengths[v, s]` decreases monotonically to the minimum rounded sum over all paths from source `s`,
so the result is bitwise independent of the order in which edges are relaxed.
"""

import numpy as np

from gpuclust_kernels.graphs.laplacian import Edges
from gpuclust_kernels.runtime.kernel import item_kernel
from gpuclust_kernels.runtime.primitives import LANES, Array, load, minimum, pack_mask, store


@item_kernel
def relax_from_queue(
    _: int, graph: Edges, sources: Array, delta: float, lengths: Array, queue: Array, dirty: Array
) -> None:
    """Compute the lengths from up to `LANES` distinct sources by delta-stepping.

    A vertex is requeued until an improved length is within a bound, which grows by `delta` on each
    pass over the queue; without the bound, distant vertices would be relaxed repeatedly. The size
    of `queue` is a power of two above the vertex count. `dirty`, initially zero, has a bit for each
    lane whose length has improved.
    """
    head, tail, mask = 0, sources.shape[0], queue.shape[0] - 1
    for lane in range(tail):
        queue[lane], dirty[sources[lane]] = sources[lane], 1 << lane
    bound, stride, pass_end = delta, delta, tail
    while head < tail:
        if head == pass_end:
            # The stride doubles after a pass without progress, to cross long edges quickly.
            bound, stride, pass_end = bound + stride, stride + stride, tail
        vertex, head = queue[head & mask], head + 1
        length = load(lengths, vertex * LANES)
        if dirty[vertex] & pack_mask(length <= bound) == 0:
            queue[tail & mask], tail = vertex, tail + 1
            continue
        dirty[vertex], stride = 0, delta
        for entry in range(graph.indptr[vertex], graph.indptr[vertex + 1]):
            other = graph.indices[entry]
            current, candidate = load(lengths, other * LANES), length + graph.data[entry]
            store(lengths, other * LANES, minimum(current, candidate))
            # Branch-free, because improvements are unpredictable.
            improved, queue[tail & mask] = pack_mask(candidate < current), other
            tail += np.int64((improved != 0) & (dirty[other] == 0))
            dirty[other] |= improved


@item_kernel
def relax_all_edges(item: int, graph: Edges, lengths: Array, changed: Array) -> None:
    """Relax the edges of one vertex for one source, and set `changed` if the length decreased."""
    vertex = item // lengths.shape[1]
    source = item - vertex * lengths.shape[1]
    shortest = lengths[vertex, source]
    for entry in range(graph.indptr[vertex], graph.indptr[vertex + 1]):
        shortest = minimum(shortest, lengths[graph.indices[entry], source] + graph.data[entry])
    if shortest < lengths[vertex, source]:
        lengths[vertex, source], changed[0] = shortest, 1


@item_kernel
def project_distances(item: int, links: Edges, lengths: Array, axes: Array, out: Array) -> None:
    """Add `axes[s]` times a new row's squared distance to `s` to `out`, for a split of the sources.

    Paths start with one of the row's `links`. `out` has shape (rows, splits, n_components).
    """
    n_splits = out.shape[1]
    row, source = item // n_splits, item % n_splits
    while source < lengths.shape[1]:
        shortest = np.inf
        for entry in range(links.indptr[row], links.indptr[row + 1]):
            shortest = minimum(shortest, links.data[entry] + lengths[links.indices[entry], source])
        for axis in range(axes.shape[1]):
            out[row, item - row * n_splits, axis] += shortest * shortest * axes[source, axis]
        source += n_splits
