"""NN-descent: compares the neighbors of each row with each other (the *local join*).

A row's neighbors are a sorted list of int64 keys, `score bits << 32 | index << 1 | is_new`, into
which any thread may insert. The list ends as the lowest distinct keys that were offered, in
whatever order they arrived, so the graph does not depend on the schedule. That requires a pair's
score to have the same bits in both directions.
"""

import functools
from typing import NamedTuple

import numpy as np

from gpuclust_kernels.common.counter_rng import draw_below
from gpuclust_kernels.distances.metrics import Pairs
from gpuclust_kernels.distances.prefilter import UNORDERED, Plan, Score, get_no_parameter
from gpuclust_kernels.runtime.kernel import Kernel, TileKernel, item_kernel
from gpuclust_kernels.runtime.primitives import (
    LANES,
    Array,
    Function,
    Lanes,
    Scalar,
    atomic_add,
    atomic_min,
    find_lsb,
    float_as_int,
    int_as_float,
    load,
    load_panel,
    maximum,
    minimum,
    pack_mask,
    read_lane,
    to_float32,
    to_int32,
    to_int64,
)
from gpuclust_kernels.topk.sorted_lists import INVALID_INDEX, TopK

#: The key of an empty slot: an infinite score and `INVALID_INDEX`.
EMPTY_KEY = 0x7F800000_FFFFFFFF
_ZERO = np.float32(0)


class NeighborLists(NamedTuple):
    """Each row's sorted keys, a multiple of `LANES`, and an upper bound on its last score."""

    keys: Array
    bounds: Array


class Neighborhoods(NamedTuple):
    """Each row's neighbors and reverse neighbors, in `members[offsets[row]:offsets[row + 1]]`.

    The segment starts with `counts[row, 1]` new members and ends with `counts[row, 0]` old ones.
    Their order is arbitrary.
    """

    members: Array
    offsets: Array
    counts: Array


class Sampling(NamedTuple):
    """Selects the first `degree` neighbors of each row, and about `max_reverse` reverse ones.

    `bounds` holds the score in column `degree - 1`, and `in_degrees` counts reverse neighbors.
    """

    degree: int
    max_reverse: int
    seed: int
    bounds: Array
    in_degrees: Array


class JoinBatch(NamedTuple):
    """Rows to join, with the offsets of their slots, which need not start at 0."""

    rows: Array
    slot_offsets: Array
    list_size: int


class JoinState(NamedTuple):
    """The lists, and the bound of the row in each slot."""

    lists: NeighborLists
    slot_bounds: Array


def _make_key(score: Scalar, index: Scalar) -> Scalar:
    bits = float_as_int(score if score > _ZERO else _ZERO)
    return to_int64(bits) << 32 | to_int64(index) << 1 | 1


def _get_index(key: Scalar) -> Scalar:
    return (key >> 1) & INVALID_INDEX


def _get_score(key: Scalar) -> Scalar:
    return int_as_float(to_int32(key >> 32))


def _contains_key(keys: Array, row: int, key: Scalar) -> bool:
    matches, offset = 0, row * keys.shape[1]
    while offset < (row + 1) * keys.shape[1]:
        matches |= pack_mask(load(keys, offset) | 1 == key)
        offset += LANES
    return matches != 0


def _insert_neighbor(lists: NeighborLists, row: int, score: Scalar, index: Scalar) -> None:
    keys, key, size = lists.keys, _make_key(score, index), lists.keys.shape[1]
    if _contains_key(keys, row, key):
        return
    # Keys only decrease, so even a stale read proves that a column precedes `key`.
    column = 0
    while column < size and keys[row, column] | 1 < key:
        column += 1
    while column < size and key != EMPTY_KEY:
        previous = atomic_min(keys, row * size + column, key)
        key = EMPTY_KEY if previous | 1 == key | 1 else maximum(previous, key)
        column += 1
    # Threads may race here, but each of them writes a valid bound.
    lists.bounds[row] = minimum(lists.bounds[row], _get_score(keys[row, size - 1]))


def _insert_pair(lists: NeighborLists, first: int, second: int, score: Scalar) -> None:
    if score <= lists.bounds[first]:
        _insert_neighbor(lists, first, score, second)
    if score <= lists.bounds[second]:
        _insert_neighbor(lists, second, score, first)


@item_kernel
def import_topk(position: int, rows: Array, topk: TopK, ranks: Array, lists: NeighborLists) -> None:
    """Insert a row's candidates in both directions, with all indices renumbered by `ranks`."""
    row = to_int64(ranks[rows[position]])
    for column in range(topk.k):
        index = topk.indices[position, column]
        if index != INVALID_INDEX and ranks[index] != row:
            _insert_pair(
                lists, row, to_int64(ranks[index]), to_float32(topk.values[position, column])
            )


@item_kernel
def import_keys(position: int, keys: Array, rows: Array, lists: NeighborLists) -> None:
    """Insert the keys of another graph, whose row `i` is `rows[i]`, in both directions."""
    for column in range(keys.shape[1]):
        key = keys[position, column]
        if key != EMPTY_KEY:
            row, index = to_int64(rows[position]), to_int64(rows[_get_index(key)])
            _insert_pair(lists, row, index, _get_score(key))


@item_kernel
def export_indices(position: int, rows: Array, keys: Array, order: Array, out: Array) -> None:
    """Write a row and then its first neighbors to `out`, renumbered by `order`."""
    row = rows[position]
    out[position, 0] = order[row]
    for column in range(1, out.shape[1]):
        index = _get_index(keys[row, column - 1])
        out[position, column] = INVALID_INDEX if index == INVALID_INDEX else order[index]


@item_kernel
def read_bounds(row: int, keys: Array, sampling: Sampling) -> None:
    """Set `sampling.bounds`."""
    sampling.bounds[row] = _get_score(keys[row, sampling.degree - 1])


def _is_one_way(key: Scalar, sampling: Sampling) -> bool:
    # Pairs are inserted in both directions, so an edge within its target's bound is mutual.
    return key != EMPTY_KEY and _get_score(key) > sampling.bounds[_get_index(key)]


@item_kernel
def count_reverse_neighbors(row: int, keys: Array, sampling: Sampling) -> None:
    """Add a row's edges to `sampling.in_degrees`, except the mutual ones."""
    for column in range(sampling.degree):
        if _is_one_way(keys[row, column], sampling):
            atomic_add(sampling.in_degrees, _get_index(keys[row, column]), 1)


def _add_member(out: Neighborhoods, row: int, member: int, is_new: int) -> None:
    position = atomic_add(out.counts, 2 * row + is_new, 1)
    offset = out.offsets[row] + position if is_new else out.offsets[row + 1] - 1 - position
    out.members[offset] = member


@item_kernel
def fill_neighborhoods(row: int, keys: Array, sampling: Sampling, out: Neighborhoods) -> None:
    """Add a row's edges to the neighborhoods of both ends, and mark them as old."""
    degree = sampling.degree
    for column in range(degree):
        key = keys[row, column]
        if key != EMPTY_KEY:
            index = _get_index(key)
            keys[row, column] = key & ~1
            _add_member(out, row, index, key & 1)
            if _is_one_way(key, sampling):
                # A hub keeps the rows that rank it highest; the jitter splits equal ranks.
                in_degree = to_int64(sampling.in_degrees[index])
                jitter = draw_below(sampling.seed, row * degree + column, in_degree)
                if column * in_degree + jitter < sampling.max_reverse * degree:
                    _add_member(out, index, row, key & 1)


def _get_member(neighborhoods: Neighborhoods, row: int, position: int) -> Scalar:
    """Return the member at `position`, counting the new ones first."""
    members, offsets, counts = neighborhoods
    old_position = position - counts[row, 1]
    is_new = old_position < 0
    return to_int64(
        members[offsets[row] + position if is_new else offsets[row + 1] - 1 - old_position]
    )


@item_kernel
def plan_join(
    position: int,
    batch: JoinBatch,
    neighborhoods: Neighborhoods,
    state: JoinState,
    indices: Array,
    plan: Plan,
) -> None:
    """Put a row's new members in slots, and let each member visit the slots before its own.

    The slots form lists of `batch.list_size`, which have a start and an end in `list_offsets`.
    """
    row = to_int64(batch.rows[position])
    new_count = to_int64(neighborhoods.counts[row, 1])
    first_slot = batch.slot_offsets[position] - batch.slot_offsets[0]
    slot_count = batch.slot_offsets[position + 1] - batch.slot_offsets[position]
    for slot in range(slot_count):
        index = _get_member(neighborhoods, row, slot) if slot < new_count else -1
        indices[first_slot + slot] = index
        state.slot_bounds[first_slot + slot] = state.lists.bounds[maximum(index, 0)]
    visit = plan.offsets[position]
    start = 0
    while start < slot_count:
        group = first_slot + start
        plan.list_offsets[group] = group
        plan.list_offsets[group + 1] = first_slot + minimum(start + batch.list_size, slot_count)
        for member in range(start + 1, new_count + neighborhoods.counts[row, 0]):
            plan.visits[visit] = group << 32 | _get_member(neighborhoods, row, member)
            visit += 1
        start += batch.list_size


def _insert_hits(
    state: JoinState, _limits: Array, row: int, indices: Array, slot: int, scores: Lanes
) -> None:
    bounds = maximum(load_panel(state.slot_bounds, slot), state.lists.bounds[row])
    # If the row is in this panel, the later slots visit it themselves.
    hits = pack_mask(scores <= bounds) & (pack_mask(load_panel(indices, slot) == to_int32(row)) - 1)
    while hits:
        lane = find_lsb(hits)
        _insert_pair(
            state.lists, to_int64(row), to_int64(indices[slot + lane]), read_lane(scores, lane)
        )
        hits &= hits - 1


@functools.cache
def make_join_tile(score: Score) -> Kernel:
    """Return the tile kernel that inserts each pair into the lists of both rows."""
    return TileKernel(score, _insert_hits, get_no_parameter, UNORDERED)


def _contains_index(keys: Array, row: int, index: Scalar) -> bool:
    matches, offset = 0, row * keys.shape[1]
    while offset < (row + 1) * keys.shape[1]:
        matches |= pack_mask((load(keys, offset) >> 1) & INVALID_INDEX == index)
        offset += LANES
    return matches != 0


@functools.cache
def make_exact_kernels(distance: Function) -> tuple[Kernel, Kernel]:
    """Return the kernels that insert candidates, and run the local join, on exact distances.

    `pairs.rows` is the graph's row order, and `ranks` its inverse.
    """

    def add_pair(pairs: Pairs, lists: NeighborLists, row: int, other: int) -> None:
        # A pair in either list has already been offered to both.
        is_known = _contains_index(lists.keys, row, other) or _contains_index(
            lists.keys, other, row
        )
        if row != other and not is_known:
            # A fixed argument order gives both directions the same rounding.
            value = distance(pairs, minimum(row, other), pairs.rows[maximum(row, other)])
            _insert_pair(lists, row, other, to_float32(value))

    def add_candidates(
        row: int, candidates: TopK, ranks: Array, pairs: Pairs, lists: NeighborLists
    ) -> None:
        for column in range(candidates.k):
            index = candidates.indices[row, column]
            if index != INVALID_INDEX:
                add_pair(pairs, lists, to_int64(row), to_int64(ranks[index]))

    def join_members(
        position: int, rows: Array, neighborhoods: Neighborhoods, pairs: Pairs, lists: NeighborLists
    ) -> None:
        row = to_int64(rows[position])
        new_count = to_int64(neighborhoods.counts[row, 1])
        for first in range(new_count):
            member = _get_member(neighborhoods, row, first)
            for second in range(first + 1, new_count + neighborhoods.counts[row, 0]):
                add_pair(pairs, lists, member, _get_member(neighborhoods, row, second))

    return Kernel(add_candidates), Kernel(join_members)
