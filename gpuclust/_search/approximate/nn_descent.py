"""NN-descent: improves a neighbor graph in rounds that compare each row's neighbors pairwise."""

import itertools
import math
from collections.abc import Callable, Iterable

import numpy as np

from gpuclust._arrays import Array, Tuning, get_device, get_namespace, to_host
from gpuclust._base.batching import scale_batch_size
from gpuclust._base.memory import limit_batch_size
from gpuclust._base.progress import track_progress
from gpuclust._distances.prefilter.encoder import Prefilter
from gpuclust_kernels.distances.prefilter import Encoded, Plan
from gpuclust_kernels.neighbors import nn_descent as kernels
from gpuclust_kernels.neighbors.nn_descent import Neighborhoods, NeighborLists
from gpuclust_kernels.runtime.kernel import get_target
from gpuclust_kernels.topk.sorted_lists import TopK

_MAX_ROUNDS = 12
# A round joins every row's neighborhood in this many interleaved parts, and can end after any.
_PARTS_PER_ROUND = 4
_REVERSE_PER_FORWARD = 2
# The rows that a batch reads stay in a CPU's cache between packing and scoring.
_BATCH_WORDS = 2**20
# Small lists let the CPU skip the upper triangle; a GPU block scores 128 slots at once.
_SLOTS_PER_LIST = Tuning(cpu=1, gpu=128)

#: Compares the members of the given rows' neighborhoods, and inserts the pairs into the lists.
type Join = Callable[[NeighborLists, Neighborhoods, Array], None]


def estimate_row_bytes(degree: int) -> int:
    """Return the peak memory per row of rounds at `degree`, with lists of that size."""
    return 16 * degree + 128


def allocate_lists(like: Array, n_rows: int, size: int) -> NeighborLists:
    """Return empty lists of at least `size` keys, on the device of `like`."""
    xp, lanes = get_namespace(like), get_target(like).LANES
    keys = xp.full((n_rows, -(-size // lanes) * lanes), kernels.EMPTY_KEY, np.int64)
    return NeighborLists(keys, xp.full(n_rows, np.inf, np.float32))


def compute_offsets(sizes: Array) -> Array:
    """Return the boundaries of consecutive segments of these sizes."""
    xp = get_namespace(sizes)
    offsets = xp.zeros(len(sizes) + 1, np.int64)
    offsets[1:] = xp.cumsum(sizes, dtype=np.int64)
    return offsets


class DescentGraph:
    """Each row's best `size` candidates so far. Rows are stored in `order`, for locality."""

    def __init__(self, order: Array, size: int) -> None:
        self.order, self.xp, self.n_rows = order, get_namespace(order), len(order)
        self.all_rows = self.xp.arange(self.n_rows, dtype=np.int32)
        #: The inverse of `order`.
        self.ranks = self.xp.empty(self.n_rows, np.int32)
        self.ranks[order] = self.all_rows
        self.lists = allocate_lists(order, self.n_rows, size)

    def insert_topk(self, rows: Array, topk: TopK) -> None:
        """Insert the candidates of `rows`, whose values must be the scores of the `Join`."""
        kernels.import_topk(len(rows), rows, topk, self.ranks, self.lists, cost=80 * topk.k)

    def get_candidates(self, rows: Array, k: int) -> TopK:
        """Return each of `rows` and its best candidates, at most `k` in all, without scores."""
        keys = self.lists.keys
        indices = self.xp.empty((len(rows), min(k, keys.shape[1] + 1)), np.int32)
        kernels.export_indices(len(rows), self.ranks[rows], keys, self.order, indices, cost=3 * k)
        return TopK(self.xp.empty((1, 1), np.float32), indices, indices.shape[1])

    def _widen_lists(self, size: int) -> None:
        keys, self.lists = self.lists.keys, allocate_lists(self.order, self.n_rows, size)
        kernels.import_keys(self.n_rows, keys, self.all_rows, self.lists, cost=80 * keys.shape[1])

    def _sample_neighborhoods(self, degree: int, seed: int) -> Neighborhoods:
        xp, n_rows, keys = self.xp, self.n_rows, self.lists.keys
        bounds, in_degrees = xp.empty(n_rows, np.float32), xp.zeros(n_rows, np.int32)
        sampling = kernels.Sampling(degree, _REVERSE_PER_FORWARD * degree, seed, bounds, in_degrees)
        kernels.read_bounds(n_rows, keys, sampling, cost=10)
        kernels.count_reverse_neighbors(n_rows, keys, sampling, cost=8 * degree)
        offsets = compute_offsets(in_degrees + degree)
        members = xp.empty(2 * degree * n_rows, np.int32)
        neighborhoods = Neighborhoods(members, offsets, xp.zeros((n_rows, 2), np.int32))
        kernels.fill_neighborhoods(n_rows, keys, sampling, neighborhoods, cost=20 * degree)
        return neighborhoods

    def run_rounds(
        self,
        join: Join,
        estimate_recall: Callable[[], float],
        target: float,
        degrees: Iterable[int],
        verbose: object,
    ) -> bool:
        """Return whether the recall reaches `target`, joining each of `degrees` until it stalls.

        The lists must hold at least the first degree.
        """
        recall = -math.inf
        for attempt, degree in enumerate(degrees):
            if attempt:
                self._widen_lists(max(degree, self.lists.keys.shape[1]))
            for index in track_progress(range(_MAX_ROUNDS), "NN-descent", verbose):
                previous, neighborhoods = recall, self._sample_neighborhoods(degree, index)
                for part in range(_PARTS_PER_ROUND):
                    join(self.lists, neighborhoods, self.all_rows[part::_PARTS_PER_ROUND].copy())
                    if (recall := estimate_recall()) >= target:
                        return True
                del neighborhoods
                # Gains about halve from round to round, so the rest sum to about the last one.
                if recall - previous < (target - recall) / 2:
                    break
        return False


def join_on_tiles(
    prefilter: Prefilter,
    encoded: Encoded,
    lists: NeighborLists,
    neighborhoods: Neighborhoods,
    rows: Array,
) -> None:
    """Run a `Join` on the distance tile: all members of a neighborhood against its new ones."""
    xp, panel, n_words = prefilter.xp, prefilter.target.PANEL, encoded.words.shape[1]
    list_size = max(_SLOTS_PER_LIST.get_for(rows), panel)
    old_counts, new_counts = neighborhoods.counts[rows].T.astype(np.int64)
    list_counts = (new_counts + (list_size - 1)) // list_size
    skipped = list_size * (list_counts - 1) // 2 + 1
    slots = compute_offsets((new_counts + (panel - 1)) // panel * panel)
    visits = compute_offsets(list_counts * (old_counts + new_counts - skipped))
    total = int(visits[-1] + slots[-1])
    entry_bytes = 4 * n_words + 32
    size = scale_batch_size(rows, _BATCH_WORDS // n_words + 1, entry_bytes, total)
    size = limit_batch_size(get_device(rows), size, entry_bytes)
    cuts = xp.searchsorted(visits + slots, xp.arange(0, total + size, size).clip(0, total))
    boundaries = to_host(xp.stack([cuts, slots[cuts], visits[cuts]], axis=1)).tolist()
    limits, tile = (
        xp.full(len(lists.keys), np.inf, np.float32),
        kernels.make_join_tile(prefilter.score),
    )
    for start, end in itertools.pairwise(boundaries):
        n_rows, n_slots, n_visits = (
            after - before for before, after in zip(start, end, strict=True)
        )
        if not n_visits:
            continue
        span = slice(start[0], end[0] + 1)
        batch = kernels.JoinBatch(rows[span], slots[span], list_size)
        indices = xp.empty(n_slots, np.int32)
        state = kernels.JoinState(lists, xp.empty(n_slots, np.float32))
        offsets = visits[span] - start[2]
        plan = Plan(xp.empty(n_visits, np.int64), offsets, xp.empty(n_slots, np.int64))
        kernels.plan_join(
            n_rows, batch, neighborhoods, state, indices, plan, cost=8 * n_visits / n_rows
        )
        cost = n_visits / n_rows * (n_words + 100)
        tile(
            n_rows, plan, encoded, prefilter.pack_panels(encoded, indices), limits, state, cost=cost
        )
