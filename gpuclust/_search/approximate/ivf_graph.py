"""The approximate graph of dense rows: IVF probes, then NN-descent if many more would be needed."""

import functools
from collections.abc import Callable, Iterator

import numpy as np

from gpuclust._arrays import Array, Device, Tuning, get_device, to_host
from gpuclust._arrays.allocation import get_remaining_bytes
from gpuclust._base.memory import get_usable_memory
from gpuclust._base.progress import track_progress
from gpuclust._distances.core.metric_dataset import MetricDataset
from gpuclust._search.approximate.candidate_index import (
    PREFILTER_RECALL_LOSS,
    CandidateIndex,
    build_candidate_index,
)
from gpuclust._search.approximate.nn_descent import DescentGraph, estimate_row_bytes, join_on_tiles
from gpuclust._search.approximate.recall_estimation import RecallSample, draw_sample
from gpuclust_kernels.distances.prefilter import Encoded
from gpuclust_kernels.neighbors import candidate_handlers
from gpuclust_kernels.topk.sorted_lists import INVALID_INDEX, TopK

_LIST_SIZE, _MAX_ROWS_AT_BASE_SIZE = 160, 250_000
_MAX_ATTEMPTS = 6
# This many probes cost little relative to building the lists, and suffice on easy data.
_MIN_PROBES = 8
# Up to this many probes are spent on missing only a fifth of what the target allows. On MNIST, that
# raises the label purity of an embedding by 0.005.
_MAX_CHEAP_PROBES, _CHEAP_MISS_FRACTION = 14, 0.2
MIN_LISTS = 8
MAX_PROBES = 768
# Above this fraction of all pairs, exact search with pruning is about as fast.
_MAX_SCANNED_FRACTION = 0.5
# NN-descent joins this many neighbors of each row, and half as many more whenever it stalls.
_MIN_DEGREE, _MAX_DEGREE = 24, 128
# Scanning up to this many rows gains more recall per second than NN-descent, even on hard data.
_INITIAL_ROWS, _MIN_INITIAL_PROBES = 3400, 6
# NN-descent may take this fraction of the free memory.
_MEMORY_FRACTION = 2 / 3
# Rounds of degree d take as long as scanning this many rows per query, times d and the list size.
_DESCENT_COST = Tuning(cpu=4, gpu=32)

#: Returns the given rows' exact distances to their best candidates, themselves included.
type RowSearch = Callable[[Array], TopK]


def choose_list_size(n_rows: int, k: int) -> int:
    """Return the mean IVF list size for a graph of `k` neighbors."""
    # The cost of ranking the lists grows with their number, while that of scoring a row does not.
    return max(int(_LIST_SIZE * max(1, n_rows / _MAX_ROWS_AT_BASE_SIZE) ** 0.35), 2 * k)


class ProbeStatistics:
    """Predicts the recall and the cost of each number of probes, from a sample.

    `ranked` holds the sampled rows' nearest lists, `truth` the lists of their true neighbors, and
    `sizes` the size of every list. All are host arrays.
    """

    def __init__(self, ranked: Array, truth: Array, sizes: Array, target: float) -> None:
        n_lists, max_rank = len(sizes), ranked.shape[1]
        ranked = np.minimum(ranked, n_lists)
        ranks = np.full((len(ranked), n_lists + 1), max_rank, np.int16)
        np.put_along_axis(ranks, ranked, np.arange(max_rank, dtype=np.int16), axis=1)
        self._true_ranks = np.take_along_axis(ranks, truth, axis=1)
        self._scanned_rows = np.append(0, np.append(sizes, 0)[ranked].mean(axis=0).cumsum())
        self._n_rows = int(sizes.sum())
        self._exact_cost = _MAX_SCANNED_FRACTION * self._n_rows
        self._max_probes = int(np.searchsorted(self._scanned_rows[1:], self._exact_cost))
        self._goal = target + min(PREFILTER_RECALL_LOSS, (1 - target) / 2)
        self.target, self._min_probes = target, min(_MIN_PROBES, n_lists // 4)
        n_cheap = min(_MAX_CHEAP_PROBES, n_lists // 4, self._max_probes)
        n_ideal = self._count_probes(1 - _CHEAP_MISS_FRACTION * (1 - target)) or n_cheap
        self._min_probes = max(self._min_probes, min(n_ideal, n_cheap))
        n_probes = int(np.searchsorted(self._scanned_rows[1:], _INITIAL_ROWS))
        #: The number of probes that precede NN-descent.
        self.initial_probes = int(min(max(n_probes, _MIN_INITIAL_PROBES), n_lists // 4, max_rank))

    def _count_probes(self, goal: float) -> int | None:
        for n_probes in range(self._min_probes, self._max_probes + 1):
            if RecallSample.compute_lower_bound((self._true_ranks < n_probes).mean(axis=1)) >= goal:
                return n_probes
        return None

    def iter_attempts(self, n_extra: int) -> Iterator[tuple[int, int]]:
        """Yield growing numbers of extra candidates and probes, until exact search is cheaper."""
        goal = self._goal
        for attempt in range(_MAX_ATTEMPTS):
            if (n_probes := self._count_probes(goal)) is None:
                return
            yield n_extra, n_probes
            goal += (1 - goal) * (attempt + 1) / 8
            n_extra += n_extra // 2 + 4 * attempt

    def choose_degrees(self, cost: float, device: Device, extra_bytes: int) -> list[int]:
        """Return the NN-descent degrees to try, which in sum cost less than more probes would.

        `cost` is as in `_DESCENT_COST`. The graph, and `extra_bytes` per row, must fit on `device`.
        """
        n_probes = self._count_probes(self._goal)
        budget = self._exact_cost if n_probes is None else self._scanned_rows[n_probes]
        budget -= self._scanned_rows[self.initial_probes]
        k = self._true_ranks.shape[1]
        degree, degrees = max(_MIN_DEGREE, k // 2), []
        while (
            degree <= _MAX_DEGREE
            and (budget := budget - cost * degree * max(degree, k + k // 4)) > 0
        ):
            size = self._n_rows * (estimate_row_bytes(degree) + extra_bytes) / _MEMORY_FRACTION
            if size > min(get_usable_memory(device, size), get_remaining_bytes(device.gpu)):
                break
            degrees.append(degree)
            degree += degree // 2
        return degrees


def _probe_until_target(
    index: CandidateIndex, statistics: ProbeStatistics, sample: RecallSample
) -> tuple[RowSearch, int] | None:
    """Return the first probing search that reaches the target, and its entries per query."""
    for n_extra, n_probes in statistics.iter_attempts(index.n_extra):
        probe_lists = index._replace(n_extra=n_extra).probe_lists
        probe_rows = functools.partial(probe_lists, k=sample.k + 1, n_probes=n_probes)
        # A row's result does not depend on its batch, so the sample predicts the graph's recall.
        if sample.estimate_topk_recall(probe_rows(sample.rows)) >= statistics.target:
            return probe_rows, sample.k + n_extra + n_probes // 2
    return None


def _descend_until_target(
    index: CandidateIndex, statistics: ProbeStatistics, sample: RecallSample, verbose: object
) -> tuple[RowSearch, int] | None:
    """Like `_probe_until_target`, for the candidates of a graph that NN-descent has improved."""
    coarse, n_probes, k = index.coarse, statistics.initial_probes, sample.k
    order, n_candidates = coarse.database.order, k + index.n_extra
    row_bytes = 4 * coarse.database.n_words + 8 * n_candidates
    degrees = statistics.choose_degrees(_DESCENT_COST.get_for(order), get_device(order), row_bytes)
    if not degrees:
        return None
    size = max(n_candidates, degrees[0])
    graph, encoded = DescentGraph(order, size), index.encode_rows(order)
    batch_size = coarse.get_batch_size(coarse.dataset, size + n_probes // 2)
    for first in track_progress(range(0, len(order), batch_size), "Probes", verbose):
        span = slice(first, first + batch_size)
        queries = Encoded(*(part[span] for part in encoded))
        graph.insert_topk(order[span], coarse.ivf.select_candidates(queries, size + 1, n_probes))

    def refine_rows(rows: Array) -> TopK:
        return index.refine_candidates(rows, graph.get_candidates(rows, n_candidates + 1), k + 1)

    def estimate_recall() -> float:
        return sample.estimate_topk_recall(refine_rows(sample.rows))

    join = functools.partial(join_on_tiles, coarse.prefilter, encoded)
    is_reached = graph.run_rounds(join, estimate_recall, statistics.target, degrees, verbose)
    return (refine_rows, n_candidates) if is_reached else None


def build_ivf_graph(
    dataset: MetricDataset, k: int, target: float, seed: int, verbose: object
) -> tuple[Array, Array, Array] | None:
    """Return distances, indices and the rows in list order, or None if exact search is cheaper."""
    n_lists = dataset.n_rows // choose_list_size(dataset.n_rows, k)
    if n_lists < MIN_LISTS:
        return None
    rows = draw_sample(dataset, target, seed)
    index, sample = build_candidate_index(dataset, n_lists, rows, k, seed)
    coarse, database = index.coarse, index.coarse.database
    ranked = coarse.ivf.rank_lists(index.encode_rows(rows), MAX_PROBES)
    ranked, truth, offsets = map(
        to_host, (ranked, database.labels[sample.indices], database.list_offsets)
    )
    arguments = index, ProbeStatistics(ranked, truth, np.diff(offsets), target), sample
    strategy = _descend_until_target(*arguments, verbose) or _probe_until_target(*arguments)
    if strategy is None:
        return None
    search_rows, entry_count = strategy
    distances, indices = result = index.exact.allocate_result(dataset, k)
    for rows in coarse.split_queries(coarse.dataset, entry_count, verbose):
        candidate_handlers.write_result(len(rows), rows, search_rows(rows), *result, cost=3 * k)
    # The probed lists of these rows held fewer than k others.
    if len(rows := dataset.xp.flatnonzero(indices[:, -1] == INVALID_INDEX).astype(np.int32)):
        topk = index.scan_lists(rows, k + 1)
        candidate_handlers.write_result(len(rows), rows, topk, *result, cost=3 * k)
    return distances, indices, database.order
