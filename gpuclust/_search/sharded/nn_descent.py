"""NN-descent on streamed rows: the graph stays on the host, and each batch loads its own rows."""

from collections.abc import Callable, Iterator

import numpy as np

from gpuclust._arrays import Array, to_host
from gpuclust._base.blocks import Block
from gpuclust._distances.core.blockwise_dataset import BlockwiseDataset, get_block_dataset
from gpuclust._distances.core.metric_dataset import MetricDataset
from gpuclust._distances.core.metric_spec import MetricSpec
from gpuclust._distances.prefilter.encoder import Prefilter
from gpuclust._search.approximate.nn_descent import (
    DescentGraph,
    allocate_lists,
    compute_offsets,
    join_on_tiles,
)
from gpuclust._search.exact.base import Search
from gpuclust._search.sharded.exact import ShardResults, finalize_topk
from gpuclust_kernels.neighbors import nn_descent as kernels
from gpuclust_kernels.neighbors.nn_descent import Neighborhoods, NeighborLists
from gpuclust_kernels.topk.sorted_lists import INVALID_INDEX, TopK

# The first batch assumes that each row reads this many others.
_ROWS_PER_NEIGHBORHOOD = 32

type _Prepare = Callable[[Block], tuple[MetricDataset, Prefilter]]


def _join_block(
    block: Block, prepare: _Prepare, neighborhoods: Neighborhoods, bounds: Array, size: int
) -> Array:
    """Return the keys of the pairs within `bounds`. All indices refer to the block's rows."""
    (dataset, prefilter), put = prepare(block), block.device.put
    lists = allocate_lists(dataset.all_rows, dataset.n_rows, size)._replace(bounds=put(bounds))
    encoded = prefilter.encode_rows(dataset, dataset.all_rows)
    rows = dataset.xp.arange(len(neighborhoods.counts), dtype=np.int32)
    join_on_tiles(prefilter, encoded, lists, Neighborhoods(*map(put, neighborhoods)), rows)
    return to_host(lists.keys)


def _refine_block(block: Block, spec: MetricSpec, candidates: Array, k: int) -> TopK:
    """Return the `k` nearest of each row of `candidates` to its first one."""
    dataset, put = get_block_dataset(block, spec), block.device.put
    unscored = TopK(dataset.xp.empty((1, 1), np.float32), put(candidates), candidates.shape[1])
    topk = Search(dataset).refine_candidates(dataset, put(candidates[:, 0].copy()), unscored, k)
    return TopK(to_host(topk.values), to_host(topk.indices), k)


def _gather_members(neighborhoods: Neighborhoods, rows: Array) -> Array:
    """Concatenate the new and then the old members of each of `rows`."""
    counts = neighborhoods.counts[rows]
    starts = np.stack([neighborhoods.offsets[rows], neighborhoods.offsets[rows + 1] - counts[:, 0]])
    sizes = counts[:, ::-1].reshape(-1)
    shifts = np.repeat(starts.T.reshape(-1) - compute_offsets(sizes)[:-1], sizes)
    return neighborhoods.members[np.arange(len(shifts)) + shifts]


class StreamedDescent:
    """The steps of NN-descent that read rows, for a host `graph` of a streamed dataset."""

    def __init__(self, dataset: BlockwiseDataset, graph: DescentGraph, prepare: _Prepare) -> None:
        self._blocks, self._spec = dataset.points, dataset.metric_spec
        self._graph, self._prepare = graph, prepare
        self._max_rows = int(np.diff(self._blocks.offsets).max())

    def _iter_batches(
        self, rows: Array, get_indices: Callable[[Array], Array]
    ) -> Iterator[tuple[Array, Block, Array, Array]]:
        """Split `rows` so that the stored rows `get_indices(batch)` fit in a block.

        Yield each batch, that block, the block's sorted rows, and the indices relative to those.
        """
        start, size = 0, self._max_rows // _ROWS_PER_NEIGHBORHOOD + 1
        positions = np.empty(self._graph.n_rows, np.int32)
        while start < len(rows):
            indices = get_indices(batch := rows[start : start + size])
            is_valid, is_loaded = indices != INVALID_INDEX, np.zeros(len(positions), bool)
            is_loaded[indices[is_valid]] = True
            loaded = np.flatnonzero(is_loaded).astype(np.int32)
            if len(loaded) > self._max_rows and size > 1:
                size //= 2
                continue
            positions[loaded] = np.arange(len(loaded))
            local = np.where(is_valid, positions.take(indices, mode="clip"), indices)
            yield batch, self._blocks.regroup_rows([loaded]).handles[0], loaded, local
            start += size
            if 3 * len(loaded) < 2 * self._max_rows:
                size = min(size + size // 3 + 1, self._max_rows // 4 + 1)

    def join_rows(self, lists: NeighborLists, neighborhoods: Neighborhoods, rows: Array) -> None:
        """Run a `Join`."""
        order, size = self._graph.order, lists.keys.shape[1]
        batches = self._iter_batches(
            rows[neighborhoods.counts[rows, 1] > 0],
            lambda batch: order[_gather_members(neighborhoods, batch)],
        )
        for batch, block, loaded, members in batches:
            counts, ranks = neighborhoods.counts[batch], self._graph.ranks[loaded]
            local = Neighborhoods(members, compute_offsets(counts.sum(axis=1)), counts)
            arguments = block, self._prepare, local, lists.bounds[ranks], size
            keys = self._blocks.run_task(_join_block, *arguments)
            kernels.import_keys(len(keys), keys, ranks, lists, cost=20 * size)

    def refine_rows(self, rows: Array, k: int, n_extra: int) -> ShardResults:
        """Return the `k` nearest of each row's `k + n_extra` best candidates."""
        results = ShardResults(self._blocks, [], [])
        for batch, block, loaded, candidates in self._iter_batches(
            rows, lambda batch: self._graph.get_candidates(batch, k + 1 + n_extra).indices
        ):
            topk = self._blocks.run_task(_refine_block, block, self._spec, candidates, k + 1)
            distances, local = finalize_topk(topk, candidates[:, 0], self._blocks.dtype)
            indices = np.where(local == INVALID_INDEX, local, loaded.take(local, mode="clip"))
            by_row = np.argsort(batch)
            results.handles.append((distances[by_row], indices[by_row]))
            results.groups.append(batch[by_row])
        return results
