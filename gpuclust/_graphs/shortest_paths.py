"""Geodesic distances: shortest paths in a neighbor graph whose components are first joined."""

import dataclasses

import numpy as np
from scipy.sparse.csgraph import depth_first_order, minimum_spanning_tree

from gpuclust._arrays import Array, Csr, Tuning, get_namespace, map_blocks, to_csr_matrix, to_host
from gpuclust._arrays.sparse import pad_columns
from gpuclust._arrays.synchronization import get_check_interval
from gpuclust._distances.core.metric_dataset import MetricDataset
from gpuclust._distances.metric_resolution import resolve_metric
from gpuclust._graphs.undirected import make_undirected
from gpuclust._search.exact.dispatch import build_exact_search
from gpuclust._search.exact.precomputed import PrecomputedSearch
from gpuclust_kernels.graphs import shortest_paths
from gpuclust_kernels.graphs.laplacian import Edges
from gpuclust_kernels.runtime.kernel import get_target

# A CPU relaxes one source per SIMD lane from a queue. A queue would leave most GPU threads idle,
# so a GPU relaxes all edges in each round.
_USE_QUEUE = Tuning(cpu=True, gpu=False)
_SOURCES_PER_BLOCK = 8
# The step of delta-stepping, in mean edge lengths.
_DELTA = 0.5


def to_edges(graph: Csr) -> Edges:
    """Return the arrays of a CSR matrix, with float64 values, for a kernel."""
    return Edges(graph.data.astype(np.float64, copy=False), graph.indices, graph.indptr)


def symmetrize_lengths(graph: Csr) -> Csr:
    """Return the undirected graph, with the shorter of two lengths. Zero lengths remain edges."""
    return make_undirected(MetricDataset(graph, resolve_metric("precomputed"))).points


def _find_nearest(dataset: MetricDataset, inside: Array, others: Array) -> tuple[Array, Array]:
    if dataset.metric_spec.metric is None:
        queries = MetricDataset(dataset.points[others[:, None], inside], dataset.metric_spec)
        return PrecomputedSearch(queries).find_nearest(queries, 1)
    search = build_exact_search(dataset.take_subset(inside), len(others))
    return search.find_nearest(dataset.take_subset(others), 1)


def connect_components(graph: Csr, dataset: MetricDataset, roots: Array) -> Csr:
    """Add an edge between the closest rows of each pair of components, selected on the host."""
    xp = dataset.xp
    _, labels, sizes = np.unique(to_host(roots), return_inverse=True, return_counts=True)
    # Largest first, so that large components are searched and small ones are the queries.
    labels = np.argsort(np.argsort(-sizes, kind="stable"))[labels]
    rows = np.argsort(labels, kind="stable")
    offsets = np.searchsorted(labels[rows], np.arange(len(sizes) + 1))
    edges = [[to_host(part) for part in (graph.get_entry_rows(), graph.indices, graph.data)]]
    for label in range(len(sizes) - 1):
        inside, others = rows[offsets[label] : offsets[label + 1]], rows[offsets[label + 1] :]
        nearest = _find_nearest(dataset, xp.asarray(inside), xp.asarray(others))
        lengths, nearest_rows = (to_host(part)[:, 0] for part in nearest)
        best = np.lexsort((lengths, labels[others]))[offsets[label + 1 : -1] - offsets[label + 1]]
        edges.append([others[best], inside[nearest_rows[best]], lengths[best]])
    sources, targets, lengths = map(np.concatenate, zip(*edges, strict=True))
    order = np.argsort(sources, kind="stable")
    indptr = np.searchsorted(sources[order], np.arange(dataset.n_rows + 1))
    joined = Csr(lengths[order], targets[order].astype(np.int32), indptr, graph.shape)
    return symmetrize_lengths(joined.map_arrays(xp.asarray))


def _compute_lengths(edges: Edges, sources: Array, delta: np.float64) -> Array:
    """Return float64 lengths by vertex and source, possibly with padding columns."""
    xp, n_vertices, lanes = get_namespace(sources), len(edges.indptr) - 1, get_target(sources).LANES
    initial = xp.broadcast_to(xp.full(1, np.inf), (n_vertices, max(lanes, len(sources))))
    lengths = pad_columns(initial, 1, np.dtype(np.float64))
    lengths[sources, xp.arange(len(sources))] = 0
    if _USE_QUEUE.get_for(sources):
        queue = xp.empty(1 << n_vertices.bit_length(), np.int32)
        dirty = xp.zeros(n_vertices, np.int32)
        shortest_paths.relax_from_queue(1, edges, sources, delta, lengths, queue, dirty)
        return lengths
    changed = xp.ones(1, np.int32)
    while int(changed[0]):
        for _ in range(get_check_interval(lengths)):
            changed.fill(0)
            shortest_paths.relax_all_edges(lengths.size, edges, lengths, changed)
    return lengths


def _traverse_tree(graph: Csr) -> np.ndarray:
    """Return the vertices in depth-first order of the minimum spanning tree."""
    # SciPy treats a length of zero as a missing edge.
    lengths = to_csr_matrix(dataclasses.replace(graph, data=graph.data.astype(np.float64) + 1e-300))
    return depth_first_order(minimum_spanning_tree(lengths), 0, False, False)


def compute_path_lengths(graph: Csr, sources: Array, out: Array) -> None:
    """Write a connected, undirected graph's path lengths to `out`, by vertex and unique source."""
    xp, edges, block_size = get_namespace(graph), to_edges(graph), _SOURCES_PER_BLOCK
    columns, delta = xp.arange(len(sources)), np.float64(_DELTA * float(edges.data.mean()))
    if _USE_QUEUE.get_for(sources):
        # Nearby sources share a SIMD register, so that their frontiers advance together.
        columns = np.argsort(np.argsort(_traverse_tree(graph))[sources])
        block_size = get_target(sources).LANES
    sources = sources[columns].astype(np.int32)

    def fill_block(block: slice) -> None:
        lengths = _compute_lengths(edges, sources[block], delta)
        out[:, columns[block]] = lengths[:, : block.stop - block.start]

    map_blocks(fill_block, sources, len(sources), block_size)
