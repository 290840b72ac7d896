"""The approximate graph of `Blocks`.

Rows are regrouped into *shards* of nearby rows, and each shard is partitioned into IVF lists. A
shard's rows probe their nearest lists: first in their own shard, then in the other shards.
If they are streamed, NN-descent may then improve the graph.
"""

import collections
import operator
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

from gpuclust._arrays import Array, Device, Tuning, to_host
from gpuclust._base.blocks import Block, Blocks, concatenate_blocks
from gpuclust._base.progress import track_progress
from gpuclust._base.streaming import StreamedBlocks
from gpuclust._distances.core.blockwise_dataset import BlockwiseDataset, get_block_dataset
from gpuclust._distances.core.metric_dataset import MetricDataset
from gpuclust._distances.core.metric_spec import MetricSpec
from gpuclust._distances.prefilter.encoder import Normalization, Prefilter
from gpuclust._distances.prefilter.packed_database import PackedDatabase, group_by_label
from gpuclust._search.approximate import ivf_graph
from gpuclust._search.approximate.candidate_index import count_extra_candidates
from gpuclust._search.approximate.ivf_graph import ProbeStatistics
from gpuclust._search.approximate.nn_descent import DescentGraph
from gpuclust._search.approximate.recall_estimation import RecallSample, draw_sample
from gpuclust._search.exact import ivf
from gpuclust._search.exact.base import Search, split_rows
from gpuclust._search.exact.dense import DenseSearch
from gpuclust._search.sharded import exact
from gpuclust._search.sharded.exact import PartialTopK, ShardResults, download_topk, merge_topk
from gpuclust._search.sharded.nn_descent import StreamedDescent
from gpuclust_kernels.distances.prefilter import Score
from gpuclust_kernels.topk.sorted_lists import INVALID_INDEX, TopK

_REGIONS_PER_SHARD = 16
# As for rows in memory, but a round loads and encodes each row several times.
_STREAMED_DESCENT_COST = Tuning(cpu=24, gpu=512)


class _Encoding(NamedTuple):
    """The prefilter settings that all blocks share, so that they can use the same centers."""

    spec: MetricSpec
    score: Score
    normalization: Normalization

    def prepare_block(self, block: Block) -> tuple[MetricDataset, Prefilter]:
        dataset = get_block_dataset(block, self.spec)
        return dataset, block.get_or_compute(
            ("prefilter", self.score), lambda: Prefilter(dataset, *self[1:])
        )


class _Partition(NamedTuple):
    """A shard's rows, each row's list within the shard, and the global index of its first list."""

    rows: Array
    labels: Array
    first: int


class _Task(NamedTuple):
    """The settings of one shard's queries. `n_extra` candidates are refined in addition to `k`.

    If `n_extra` is None, none are refined, and the results hold scores instead of distances.
    """

    encoding: _Encoding
    partition: _Partition
    k: int
    n_extra: int | None


class _LocalResult(NamedTuple):
    """Each row's nearest lists in all shards, and its neighbors in its own shard."""

    probes: Array
    topk: TopK


def _build_quantizer(block: Block, prefilter: Prefilter, centers: Array) -> ivf.IvfIndex:
    return ivf.build_quantizer(prefilter, block.device.put(centers), np.random.default_rng(0))


def _train_ivf(
    block: Block, spec: MetricSpec, n_lists: int, seed: int, coarse: Normalization | None
) -> tuple[_Encoding, Array]:
    """Choose a prefilter for a block's rows, and train IVF centers on them."""
    dataset = get_block_dataset(block, spec)
    search = DenseSearch.build_fastest(dataset, n_lists, seed, exact=False, normalization=coarse)
    fitted = Normalization(to_host(search.prefilter.center), search.prefilter.scale)
    return _Encoding(spec, search.prefilter.score, fitted), to_host(search.ivf.centers)


def _assign_regions(block: Block, encoding: _Encoding, centers: Array) -> Array:
    dataset, prefilter = encoding.prepare_block(block)
    encoded = prefilter.encode_rows(dataset, dataset.all_rows)
    return to_host(ivf.assign_lists(_build_quantizer(block, prefilter, centers), encoded))


def _partition_shard(
    shard: Block, encoding: _Encoding, rows: Array, first: int, n_lists: int, seed: int
) -> tuple[_Partition, Array, Array]:
    """Return a shard's partition, its centers, and each row's global list index."""
    dataset = get_block_dataset(shard, encoding.spec)
    search = DenseSearch(dataset, encoding.score, n_lists, seed, encoding.normalization)
    labels = to_host(search.database.labels)
    return _Partition(rows, labels, first), to_host(search.ivf.centers), labels + first


def _rank_lists(block: Block, encoding: _Encoding, centers: Array, batches: Any, k: int) -> Array:
    """Return each row's `k` nearest lists."""
    dataset, prefilter = encoding.prepare_block(block)
    quantizer = _build_quantizer(block, prefilter, centers)
    list_indices = np.empty((dataset.n_rows, min(k, len(centers))), np.int32)
    for rows in batches:
        encoded = prefilter.encode_rows(dataset, block.device.put(rows))
        list_indices[rows] = to_host(quantizer.rank_rows(encoded, list_indices.shape[1]))
    return list_indices


def _split_queries(rows: Array, block: Block, k: int, n_probes: int) -> list[Array]:
    """Split queries so that their results and plans take no more memory than the block."""
    n_rows, n_features = block.points.shape
    max_bytes = min(2**27, 8 * n_rows * (n_features + k))
    return split_rows(rows, max(256, max_bytes // (48 * (k + n_probes) + 8 * n_features)))


def _search_shard(
    stored: Block, part: _Partition, shard: Block, task: _Task, local: _LocalResult
) -> list[PartialTopK]:
    """Search the lists of `part`, whose rows are `stored`, for the rows of `shard`."""
    dataset, prefilter = task.encoding.prepare_block(stored)
    queries = get_block_dataset(shard, task.encoding.spec)
    put, n_lists, k = stored.device.put, int(part.labels.max()) + 1, task.k
    database = PackedDatabase(
        prefilter, prefilter.encode_rows(dataset, dataset.all_rows), put(part.labels), n_lists
    )
    is_here = (local.probes >= part.first) & (local.probes < part.first + n_lists)
    order = group_by_label(np, task.partition.labels, 0)[0]
    order = order[is_here.any(axis=1)[order]]
    search, results = Search(dataset), []
    for rows in _split_queries(order, shard, k + (task.n_extra or 0), is_here.shape[1]):
        probes = put(np.where(is_here[rows], local.probes[rows] - part.first, INVALID_INDEX))
        radius, query_rows = put(local.topk.values[rows, k - 1]), put(rows)
        encoded = prefilter.encode_rows(queries, query_rows)
        if task.n_extra is None:
            topk = database.select_candidates(encoded, k, probes, radius.astype(np.float32))
            topk = topk._replace(values=topk.values.astype(np.float64))
        else:
            limits = prefilter.compute_limits(prefilter.compute_margins(encoded), radius)
            candidates = database.select_candidates(encoded, k + task.n_extra, probes, limits)
            topk = search.refine_candidates(queries, query_rows, candidates, k)
        results.append(download_topk(rows, topk, part.rows))
    return results


def _search_own_shard(shard: Block, task: _Task, centers: Array, n_probes: int) -> _LocalResult:
    encoding, partition, k, _ = task
    batches = _split_queries(group_by_label(np, partition.labels, 0)[0], shard, 0, n_probes)
    probes = _rank_lists(shard, encoding, centers, batches, n_probes)
    local = _LocalResult(probes, merge_topk((len(probes), k)))
    topk = merge_topk(local.topk, _search_shard(shard, partition, shard, task, local))
    incomplete = np.flatnonzero(topk.indices[:, k - 1] == INVALID_INDEX).astype(np.int32)
    if len(incomplete) and task.n_extra is not None:
        # Their lists in this shard held fewer than k rows, and those in other shards may too.
        dataset, put = get_block_dataset(shard, encoding.spec), shard.device.put
        search = DenseSearch.build_fastest(dataset, 1, exact=True)
        topk.values[incomplete], topk.indices[incomplete] = np.inf, INVALID_INDEX
        results = (
            download_topk(rows, search.find_topk(dataset, put(rows), k), partition.rows)
            for rows in _split_queries(incomplete, shard, k, 0)
        )
        topk = merge_topk(topk, results)
    return _LocalResult(probes, topk)


def _find_probed_lists(local: _LocalResult, n_lists: int) -> Array:
    probed = np.zeros(n_lists + 1, bool)
    probed[np.minimum(local.probes, n_lists)] = True
    return np.flatnonzero(probed[:-1])


def _find_list_rows(partition: _Partition, list_indices: Array) -> Array:
    return np.flatnonzero(np.isin(partition.labels, list_indices - partition.first, kind="table"))


def _search_subset(
    stored: Block, full: _Partition, positions: Array, *query_args: Any
) -> list[PartialTopK]:
    part = _Partition(full.rows[positions], full.labels[positions], full.first)
    return _search_shard(stored, part, *query_args)


def _merge_results(
    local: _LocalResult, task: _Task, dtype: Any, *results: list[PartialTopK]
) -> tuple[Array, Array]:
    return exact.finalize_topk(merge_topk(local.topk, *results), task.partition.rows, dtype)


def _take_distances(result: tuple[Array, Array], positions: Array) -> Array:
    return result[0][positions]


def _concatenate_arrays(*parts: Array) -> Array:
    return np.concatenate(parts)


class _Shards:
    """The shards of a dataset, and their IVF lists."""

    def __init__(self, dataset: BlockwiseDataset, n_shards: int, list_size: int, seed: int) -> None:
        self.groups, coarse = self._group_rows(dataset, n_shards, seed)
        self.blocks = blocks = dataset.points.regroup_rows(self.groups)
        # Only a full shard shows the neighbor distances, which determine the prefilter's precision.
        arguments = blocks.handles[0], dataset.metric_spec, 1, seed, coarse.normalization
        self.encoding = blocks.run_task(_train_ivf, *arguments)[0]
        counts = [len(rows) // list_size for rows in self.groups]
        self._firsts = np.cumsum([0, *counts]).tolist()
        shards = zip(blocks.handles, self.groups, self._firsts, counts, strict=False)
        partitioned = [
            blocks.submit(_partition_shard, shard, self.encoding, *shard_args, seed)
            for shard, *shard_args in shards
        ]
        self._partitions, centers, labels = (
            [blocks.submit(operator.getitem, each, index) for each in partitioned]
            for index in range(3)
        )
        self.centers = blocks.submit(_concatenate_arrays, *centers)
        self.labels = np.empty(dataset.n_rows, np.int32)
        for rows, part in zip(self.groups, blocks.fetch_results(labels), strict=True):
            self.labels[rows] = part
        self.sizes = np.bincount(self.labels, minlength=self._firsts[-1])

    @staticmethod
    def _group_rows(
        dataset: BlockwiseDataset, n_shards: int, seed: int
    ) -> tuple[list[Array], _Encoding]:
        blocks, n_regions = dataset.points, _REGIONS_PER_SHARD * n_shards
        size = min(n_regions * ivf.TRAINING_ROWS_PER_LIST, dataset.n_rows // n_shards)
        rows = np.random.default_rng([seed, 3]).choice(dataset.n_rows, size, replace=False)
        sample = blocks.regroup_rows([np.sort(rows)]).handles[0]
        n_lists = min(n_regions, size // 4)
        encoding, centers = blocks.run_task(
            _train_ivf, sample, dataset.metric_spec, n_lists, seed, None
        )
        regions = concatenate_blocks(blocks.map(_assign_regions, encoding, centers), dataset.n_rows)
        order = group_by_label(np, regions, 0)[0]
        return [np.sort(rows) for rows in np.array_split(order, n_shards)], encoding

    def _submit_remote_searches(
        self, index: int, probed: Array, task: Any, local: Any
    ) -> Iterator[Any]:
        blocks, probed = self.blocks, probed[self.sizes[probed] > 0]
        by_shard = np.split(probed, np.searchsorted(probed, self._firsts[1:-1]))
        for other, partition in enumerate(self._partitions):
            if other != index and len(by_shard[other]):
                positions = blocks.submit(_find_list_rows, partition, by_shard[other])
                stored, shard = (
                    blocks.select_rows(blocks.handles[other], positions),
                    blocks.handles[index],
                )
                yield blocks.submit(
                    _search_subset, stored, partition, positions, shard, task, local
                )

    def iter_results(
        self, k: int, n_extra: int | None, n_probes: int, verbose: object
    ) -> Iterator[Any]:
        """Yield each shard's handle to its rows' `k` nearest others in their `n_probes` lists."""
        blocks, submit = self.blocks, self.blocks.submit
        tasks = [submit(_Task, self.encoding, part, k + 1, n_extra) for part in self._partitions]
        pending: collections.deque[Any] = collections.deque()

        def submit_local_searches() -> Iterator[Any]:
            for shard, task in zip(blocks.handles, tasks, strict=True):
                pending.append(submit(_search_own_shard, shard, task, self.centers, n_probes))
                yield submit(_find_probed_lists, pending[-1], len(self.sizes))

        # Streamed shards run one at a time, to hold only one's lists. Dask workers run ahead.
        probed_lists = blocks.fetch_results(submit_local_searches())
        for index in track_progress(range(len(tasks)), "Neighbors", verbose):
            probed, local = next(probed_lists), pending.popleft()
            remote = self._submit_remote_searches(index, probed, tasks[index], local)
            yield submit(_merge_results, local, tasks[index], blocks.dtype, *remote)

    def get_distances(self, results: ShardResults, rows: Array) -> Array:
        """Return the neighbor distances of `rows`."""
        shard_ids = np.searchsorted(self._firsts, self.labels[rows], side="right") - 1
        positions = [np.searchsorted(g, rows[shard_ids == i]) for i, g in enumerate(self.groups)]
        pairs = zip(results.handles, positions, strict=True)
        parts = [self.blocks.submit(_take_distances, *pair) for pair in pairs]
        by_shard = np.concatenate(list(self.blocks.fetch_results(parts)))
        return by_shard[np.argsort(np.argsort(shard_ids, kind="stable"))]


def _descend_until_target(
    dataset: BlockwiseDataset,
    shards: _Shards,
    statistics: ProbeStatistics,
    sample: RecallSample,
    verbose: object,
) -> ShardResults | None:
    """Return the graph from a few probes and NN-descent, or None if more probes are better."""
    # On a cluster, the graph must stay distributed among the workers.
    if not isinstance(dataset.points, StreamedBlocks):
        return None
    cost = _STREAMED_DESCENT_COST.get_for(dataset.points.device.xp.empty(0))
    if not (degrees := statistics.choose_degrees(cost, Device(), 24 * sample.k)):
        return None
    k, n_extra = sample.k, count_extra_candidates(sample.k, shards.encoding.score)
    size = max(k + n_extra, degrees[0])
    graph = DescentGraph(group_by_label(np, shards.labels, 0)[0], size)
    results = shards.iter_results(size, None, statistics.initial_probes, verbose)
    for rows, (scores, indices) in zip(shards.groups, results, strict=True):
        graph.insert_topk(rows, TopK(scores.astype(np.float32), indices, size))
    descent = StreamedDescent(dataset, graph, shards.encoding.prepare_block)

    def estimate_recall() -> float:
        parts = descent.refine_rows(sample.rows, k, n_extra).handles
        return sample.estimate_recall(np.concatenate([distances for distances, _ in parts]))

    if not graph.run_rounds(
        descent.join_rows, estimate_recall, statistics.target, degrees, verbose
    ):
        return None
    refined = descent.refine_rows(graph.order, k, n_extra)
    is_complete = all(indices.max() != INVALID_INDEX for _, indices in refined.handles)
    return refined if is_complete else None


def build_approximate_shards(
    dataset: BlockwiseDataset, k: int, target: float, seed: int, verbose: object
) -> tuple[ShardResults, Array] | None:
    """Return the graph and each row's IVF list, or None if exact search is cheaper."""
    blocks: Blocks = dataset.points
    n_shards, list_size = blocks.get_shard_count(), ivf_graph.choose_list_size(dataset.n_rows, k)
    if dataset.n_rows < max(2 * n_shards, ivf_graph.MIN_LISTS) * list_size:
        return None
    rows = draw_sample(dataset, target, seed)
    queries = blocks.regroup_rows(np.array_split(rows, -(-len(rows) * n_shards // dataset.n_rows)))
    searched = exact.submit_exact_search(dataset, queries, k + 1)
    shards = _Shards(dataset, n_shards, list_size, seed)
    truth = [*zip(*blocks.fetch_results(searched), strict=True)]
    sample = RecallSample(rows, TopK(np.concatenate(truth[0]), np.concatenate(truth[1]), k + 1))
    ranked = np.concatenate(list(queries.map(_rank_sample, shards.encoding, shards.centers)))
    statistics = ProbeStatistics(ranked, shards.labels[sample.indices], shards.sizes, target)
    if (results := _descend_until_target(dataset, shards, statistics, sample, verbose)) is not None:
        return results, shards.labels
    # A failed attempt costs a full graph here, so the first one uses more candidates.
    min_extra = 2 * count_extra_candidates(k, shards.encoding.score)
    for n_extra, n_probes in statistics.iter_attempts(min_extra):
        handles = list(shards.iter_results(k, n_extra, n_probes, verbose))
        results = ShardResults(shards.blocks, handles, shards.groups)
        if sample.estimate_recall(shards.get_distances(results, rows)) >= target:
            return results, shards.labels
    return None


def _rank_sample(block: Block, encoding: _Encoding, centers: Array) -> Array:
    rows = np.arange(len(block.points), dtype=np.int32)
    batches = np.array_split(rows, -(-len(rows) // 128))
    return _rank_lists(block, encoding, centers, batches, ivf_graph.MAX_PROBES)
