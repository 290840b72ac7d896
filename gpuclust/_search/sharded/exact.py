"""Exact search among `Blocks`: searches all pairs of blocks, and merges results on the host."""

import itertools
from collections.abc import Iterable
from typing import Any, NamedTuple

import numpy as np
import scipy.sparse

from gpuclust._arrays import Array, Csr, get_device, to_csr_matrix, to_host
from gpuclust._arrays.allocation import exempt_host_bytes, suspend_limit
from gpuclust._base.blocks import Block, Blocks
from gpuclust._base.memory import check_capacity, get_host_memory
from gpuclust._base.progress import track_progress
from gpuclust._base.streaming import StreamedBlocks
from gpuclust._distances.core.blockwise_dataset import BlockwiseDataset
from gpuclust._distances.core.metric_dataset import allocate_topk
from gpuclust._distances.core.metric_spec import MetricSpec
from gpuclust._search.exact.base import BYTES_PER_PAIR, RADIUS_HINT, exempt_neighbor_lists
from gpuclust._search.exact.dispatch import InMemoryIndex
from gpuclust_kernels.neighbors.candidate_handlers import merge_sorted
from gpuclust_kernels.topk.sorted_lists import INVALID_INDEX, TopK


class PartialTopK(NamedTuple):
    """Host results for `rows` of a query block, with global indices of the stored rows."""

    rows: Array
    values: Array
    indices: Array


class ShardResults(NamedTuple):
    """Handles to `(distances, indices)`, for the sorted rows in each of `groups`."""

    blocks: Blocks
    handles: list[Any]
    groups: list[Any]

    def gather_results(self) -> tuple[Array, Array]:
        """Return the full result on the host, and release the handles."""
        out: list[Array] = []
        for rows in self.groups:
            (parts,) = self.blocks.fetch_results([self.handles.pop(0)])
            out = out or [np.empty((len(self.blocks), p.shape[1]), p.dtype) for p in parts]
            for full, part in zip(out, parts, strict=True):
                full[rows] = part
        return out[0], out[1]


def download_topk(rows: Array, topk: TopK, global_indices: Array) -> PartialTopK:
    """Download the non-empty results, and map each stored row `i` to `global_indices[i]`."""
    rows, values, indices = to_host(rows), to_host(topk.values), to_host(topk.indices)
    filled = np.flatnonzero(indices[:, 0] != INVALID_INDEX)
    indices = indices[filled, : topk.k]
    mapped = np.where(indices == INVALID_INDEX, indices, global_indices.take(indices, mode="clip"))
    return PartialTopK(rows[filled], values[filled, : topk.k], mapped.astype(np.int32))


def merge_topk(topk: TopK | tuple[int, int], *batches: Iterable[PartialTopK]) -> TopK:
    """Merge `batches` into a copy of `topk`, or into an empty `TopK` of that shape."""
    if isinstance(topk, TopK):
        topk = TopK(topk.values.copy(), topk.indices.copy(), topk.k)
    else:
        topk = allocate_topk(np.empty(0), *topk, np.float64)
    for result in (result for batch in batches for result in batch):
        merge_sorted(len(result.rows), *result, topk, cost=10 * topk.k)
    return topk


def finalize_topk(topk: TopK, query_indices: Any, dtype: Any) -> tuple[Array, Array]:
    """Return distances and indices, excluding each query's entry in `query_indices`, if given."""
    values, indices = topk.values[:, : topk.k], topk.indices[:, : topk.k]
    if query_indices is None:
        return values.astype(dtype), indices.copy()
    is_other = indices != query_indices[:, None]
    is_other[:, -1] &= ~is_other.all(axis=1)
    shape = len(is_other), topk.k - 1
    return values[is_other].reshape(shape).astype(dtype), indices[is_other].reshape(shape)


def _prepare_pair(stored: Block, queries: Block, spec: MetricSpec) -> Any:
    index = stored.get_or_compute("index", lambda: InMemoryIndex(stored.points, spec))
    return index.prepare_search(None if queries is stored else queries.points)


def _search_pair(
    stored: Block, queries: Block, spec: MetricSpec, first: int, k: int, known: TopK | None
) -> list[PartialTopK]:
    search, dataset = _prepare_pair(stored, queries, spec)
    global_indices, result = np.arange(first, first + search.n_rows), []
    radius = None if known is None else stored.device.put(known.values[:, k - 1])
    for rows in search.split_queries(dataset, k):
        batch_radius = None if radius is None else radius[rows]
        topk = search.find_topk(dataset, rows, min(k, search.n_rows), batch_radius)
        result.append(download_topk(rows, topk, global_indices))
    return result


def submit_exact_search(
    dataset: BlockwiseDataset, queries: Blocks, k: int, verbose: object = False
) -> list[Any]:
    """Return handles to the `k` nearest stored rows of each query block."""
    blocks, query_blocks = dataset.points, queries.handles
    topk: list[Any] = [(span.stop - span.start, k) for span in queries.get_row_slices()]
    pairs = list(itertools.product(range(len(blocks.handles)), range(len(query_blocks))))
    # Similar rows are often stored together, so a block's own results prune most other blocks.
    pairs.sort(key=lambda pair: queries is blocks and pair[0] != pair[1])
    started = set()
    for index, query in track_progress(pairs, "Neighbors", verbose):
        # A single query block does not wait for earlier results, so that workers run in parallel.
        known = topk[query] if query in started and len(query_blocks) > 1 else None
        first = int(blocks.offsets[index])
        arguments = blocks.handles[index], query_blocks[query], dataset.metric_spec, first
        result = blocks.submit(_search_pair, *arguments, k, known)
        topk[query] = blocks.submit(merge_topk, topk[query], result)
        started.add(query)
    return topk


def build_exact_shards(
    dataset: BlockwiseDataset, queries: Blocks | None, k: int, verbose: object
) -> ShardResults:
    """Find each query's `k` nearest rows or, if `queries` is None, each row's nearest others."""
    blocks = dataset.points
    query_blocks = blocks if queries is None else queries
    subject = f"Finding {k:,} neighbors for {len(query_blocks):,} rows"
    hint = "Request fewer neighbors."
    check_capacity(
        24 * len(query_blocks) * k, blocks.get_result_capacity(), "the host", subject, hint
    )
    topk = submit_exact_search(dataset, query_blocks, k + (queries is None), verbose)
    dtype = np.result_type(blocks.dtype, query_blocks.dtype)
    groups = [
        np.arange(span.start, span.stop, dtype=np.int32) for span in query_blocks.get_row_slices()
    ]
    handles = [
        blocks.submit(finalize_topk, topk.pop(0), rows if queries is None else None, dtype)
        for rows in groups
    ]
    return ShardResults(query_blocks, handles, groups)


def _search_radius_pair(stored: Block, queries: Block, spec: MetricSpec, radius: float) -> Any:
    search, dataset = _prepare_pair(stored, queries, spec)
    pairs = search.find_in_radius(dataset, radius)
    with suspend_limit():
        return to_csr_matrix(to_host(pairs)).copy()


class ShardedSearch:
    """The part of the `Search` interface that estimators use, for streamed rows."""

    def __init__(self, dataset: BlockwiseDataset) -> None:
        self.dataset, self.n_rows = dataset, dataset.n_rows

    def wrap_queries(self, points: Array | Csr) -> BlockwiseDataset:
        """Wrap rows that are on the device as a single block."""
        source = to_csr_matrix(points) if isinstance(points, Csr) else points
        blocks = StreamedBlocks(source, get_device(points), [slice(0, points.shape[0])])
        return BlockwiseDataset(blocks, self.dataset.metric_spec)

    def find_nearest(
        self, queries: BlockwiseDataset | None, k: int, verbose: object = False
    ) -> tuple[Array, Array]:
        """See `Search`. With `queries=None`, the result stays on the host."""
        exempt_neighbor_lists((queries or self.dataset).n_rows, k)
        if queries is None:
            return build_exact_shards(self.dataset, None, k, verbose).gather_results()
        shards = build_exact_shards(self.dataset, queries.points, k, verbose)
        distances, indices = shards.gather_results()
        return queries.points.device.put(distances), queries.points.device.put(indices)

    def find_in_radius(self, queries: BlockwiseDataset, radius: float) -> Csr:
        """See `Search`. The result is on the host."""
        blocks, spec = self.dataset.points, self.dataset.metric_spec
        grid: list[list[Any]] = []
        pair_count, available_bytes = 0, get_host_memory()
        for query_block in queries.points.handles:
            grid.append([])
            for part in blocks.map(_search_radius_pair, query_block, spec, radius):
                grid[-1].append(part)
                pair_count += part.nnz
                size, subject = BYTES_PER_PAIR * pair_count, f"A result of {pair_count:,} pairs"
                check_capacity(size, available_bytes, "the host", subject, RADIUS_HINT)
        exempt_host_bytes(BYTES_PER_PAIR * pair_count)
        matrix = scipy.sparse.block_array(grid, format="csr")
        matrix.sort_indices()
        indices, offsets = matrix.indices.astype(np.int32), matrix.indptr.astype(np.int64)
        return Csr(matrix.data, indices, offsets, matrix.shape)
