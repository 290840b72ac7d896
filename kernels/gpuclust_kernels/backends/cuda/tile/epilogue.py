"""What a warp does with a tile's scores, which are in registers. Thread `t` owns query `t`."""

from typing import Any, NamedTuple

import numpy as np

from gpuclust_kernels.backends.cuda.tile.layout import (
    FULL_MASK,
    PANEL,
    STORE_FOUR,
    WARP_SIZE,
    TileShape,
    get_lane,
    get_quad,
    get_quad_lane,
    get_thread,
    get_warp_start,
    load_four,
)
from gpuclust_kernels.distances.prefilter import (
    BEST_TWO,
    HITS,
    PANEL_SUMS,
    UNORDERED,
    BestTwo,
    Encoded,
)
from gpuclust_kernels.runtime.primitives import (
    CUDA,
    Array,
    Function,
    Scalar,
    consteval,
    find_lsb,
    float_as_int,
    int_as_float,
)

#: The stride between queries in `exchange`: aligned for vector access, without bank conflicts.
EXCHANGE_STRIDE = PANEL + 4
_INFINITY, _NAN = np.float32(np.inf), np.float32(np.nan)
#: The low bits of a score that `BEST_TWO` replaces by its index among the thread's scores.
_INDEX_MASK = 31
#: The arrays of a workspace, a plain tuple because kernels cannot construct a named one. The first
#: two are shared, the queue is in thread-local memory, and the rest are in registers.
ROWS, EXCHANGE, QUEUE, RUNNING_SCORES, RUNNING_SLOTS = range(5)
type Workspace = tuple[Array, Array, Array, Array, Array]


class Epilogue(NamedTuple):
    """Hooks for a run of queries against an IVF list.

    `begin(workspace, query_count, limits)` and `end(workspace, query_count, state)` enclose a
    `consume_tile(totals, workspace, query_count, first_slot, slot_count, (state, limits, indices))`
    for each tile.
    """

    begin: Function
    consume_tile: Function
    end: Function


def _do_nothing(_workspace: Workspace, _query_count: int, _argument: Any) -> None:
    pass


def make_finisher(shape: TileShape, finish: Function) -> Function:
    """Return the function that turns totals into scores, in place."""
    panel_count, slot_count = shape.slot_count // PANEL, shape.slot_count

    def finish_query(totals: Array, index: int, queries: Encoded, row: Scalar, terms: Any) -> None:
        bias, unit = terms
        for j in consteval(range(4)):
            totals[index + j] = finish(totals[index + j], queries, row, bias[j], unit[j])

    def finish_panel(totals: Array, panel: int, queries: Encoded, rows: Any, terms: Any) -> None:
        for i in consteval(range(4)):
            finish_query(totals, 16 * panel + 4 * i, queries, np.int64(rows[i]), terms)

    def finish_tile(
        totals: Array, queries: Encoded, rows: Array, terms: Array, offset: int
    ) -> None:
        query, first = get_warp_start() + get_quad(), offset + 4 * get_quad_lane()
        quad_rows = rows[query], rows[query + 8], rows[query + 16], rows[query + 24]
        for panel in consteval(range(panel_count)):
            bias = load_four(terms, first + PANEL * panel)
            unit = load_four(terms, first + PANEL * panel + slot_count)
            finish_panel(totals, panel, queries, quad_rows, (bias, unit))

    return finish_tile


def _make_transposer(shape: TileShape) -> Function:
    """Return the function that writes a panel's scores to `exchange`, one row per query."""
    store_four = STORE_FOUR[shape.score_type]

    def transpose_panel(totals: Array, panel: int, exchange: Array) -> None:
        first = (get_warp_start() + get_quad()) * EXCHANGE_STRIDE + 4 * get_quad_lane()
        CUDA.syncwarp()
        for i in consteval(range(4)):
            index = 16 * panel + 4 * i
            scores = totals[index], totals[index + 1], totals[index + 2], totals[index + 3]
            store_four(exchange, first + 8 * i * EXCHANGE_STRIDE, scores)
        CUDA.syncwarp()

    return transpose_panel


def _has_hit(totals: Array, index: int, limit: Scalar) -> bool:
    first_pair = (totals[index] <= limit) | (totals[index + 1] <= limit)
    return first_pair | (totals[index + 2] <= limit) | (totals[index + 3] <= limit)


def _load_limit(workspace: Workspace, query_count: int, limits: Array) -> None:
    is_live = get_thread() < query_count
    workspace[RUNNING_SCORES][0] = limits[workspace[ROWS][get_thread()]] if is_live else _NAN


def _make_hits_epilogue(shape: TileShape, consume: Function) -> Epilogue:
    """A panel leaves the registers only if a score is within its query's limit."""
    panel_count, store_four = shape.slot_count // PANEL, STORE_FOUR[shape.score_type]
    transpose_panel = _make_transposer(shape)

    def queue_panel(totals: Array, panel: int, workspace: Workspace, quad_limits: Any) -> int:
        """Return a bit for each of the panel's slots that is within the owned query's limit."""
        is_hit, hits, limit = False, 0, workspace[RUNNING_SCORES][0]
        for i in consteval(range(4)):
            is_hit |= _has_hit(totals, 16 * panel + 4 * i, quad_limits[i])
        if CUDA.any_sync(FULL_MASK, is_hit):
            transpose_panel(totals, panel, workspace[EXCHANGE])
            for part in range(PANEL // 4):
                scores = load_four(workspace[EXCHANGE], get_thread() * EXCHANGE_STRIDE + 4 * part)
                store_four(workspace[QUEUE], PANEL * panel + 4 * part, scores)
                low = (1 if scores[0] <= limit else 0) | (2 if scores[1] <= limit else 0)
                high = (4 if scores[2] <= limit else 0) | (8 if scores[3] <= limit else 0)
                hits |= (low | high) << 4 * part
        return hits

    def drain_queue(
        workspace: Workspace, low: int, high: int, first_slot: int, target: Any
    ) -> None:
        state, limits, indices = target
        row, limit = np.int64(workspace[ROWS][get_thread()]), workspace[RUNNING_SCORES][0]
        while (low | high) != 0:
            # Hits that a tighter limit has since excluded are skipped in a loop of their own, so
            # that the warp's threads reach `consume` together.
            slot, score = 0, _NAN
            while ((low | high) != 0) & (not score <= limit):
                slot = find_lsb(low) if low != 0 else 64 + find_lsb(high)
                low, high = low & (low - 1), high if low != 0 else high & (high - 1)
                score = workspace[QUEUE][np.uint64(slot)]
            if score <= limit:
                consume(state, limits, row, indices, first_slot + slot, score)
                limit = limits[row]
        workspace[RUNNING_SCORES][0] = limit

    def consume_tile(
        totals: Array, workspace: Workspace, _count: int, first_slot: int, _slots: int, target: Any
    ) -> None:
        limit, low, high = workspace[RUNNING_SCORES][0], 0, 0
        quad_limits = (
            CUDA.shfl_sync(FULL_MASK, limit, get_quad()),
            CUDA.shfl_sync(FULL_MASK, limit, get_quad() + 8),
            CUDA.shfl_sync(FULL_MASK, limit, get_quad() + 16),
            CUDA.shfl_sync(FULL_MASK, limit, get_quad() + 24),
        )
        for panel in consteval(range(min(panel_count, 4))):
            low |= queue_panel(totals, panel, workspace, quad_limits) << PANEL * panel
        for panel in consteval(range(4, panel_count)):
            high |= queue_panel(totals, panel, workspace, quad_limits) << PANEL * (panel - 4)
        # The accumulators are dead by now, which leaves their registers to `consume`.
        drain_queue(workspace, low, high, first_slot, target)
        CUDA.syncwarp()

    return Epilogue(_load_limit, consume_tile, _do_nothing)


def _make_panel_epilogue(shape: TileShape, consume_panel: Function) -> Epilogue:
    panel_count, transpose_panel = shape.slot_count // PANEL, _make_transposer(shape)

    def consume_tile(
        totals: Array,
        workspace: Workspace,
        query_count: int,
        first_slot: int,
        slot_count: int,
        target: Any,
    ) -> None:
        for panel in consteval(range(panel_count)):
            if PANEL * panel < slot_count:
                transpose_panel(totals, panel, workspace[EXCHANGE])
                consume_panel(workspace, query_count, first_slot + PANEL * panel, target)

    return Epilogue(_do_nothing, consume_tile, _do_nothing)


def _make_sums_epilogue(shape: TileShape, consume: Function) -> Epilogue:
    def consume_panel(workspace: Workspace, query_count: int, slot: int, target: Any) -> None:
        if get_thread() < query_count:
            # A panel's first slot is never empty.
            total = workspace[EXCHANGE][get_thread() * EXCHANGE_STRIDE]
            for index in range(1, PANEL):
                score = workspace[EXCHANGE][get_thread() * EXCHANGE_STRIDE + index]
                total = total + score if score == score else total
            row = np.int64(workspace[ROWS][get_thread()])
            consume(target[0], target[1], row, target[2], slot, total)

    return _make_panel_epilogue(shape, consume_panel)


def _make_unordered_epilogue(shape: TileShape, consume: Function) -> Epilogue:
    def consume_panel(workspace: Workspace, query_count: int, slot: int, target: Any) -> None:
        # Adjacent threads take adjacent slots, so that their stores coalesce.
        query, index = get_warp_start() + get_lane() // PANEL, get_lane() % PANEL
        while query < min(query_count, get_warp_start() + WARP_SIZE):
            score = workspace[EXCHANGE][query * EXCHANGE_STRIDE + index]
            row = np.int64(workspace[ROWS][query])
            consume(target[0], target[1], row, target[2], slot + index, score)
            query += WARP_SIZE // PANEL

    return _make_panel_epilogue(shape, consume_panel)


def _reset_best_two(workspace: Workspace, _query_count: int, _limits: Array) -> None:
    for i in consteval(range(4)):
        workspace[RUNNING_SCORES][2 * i] = workspace[RUNNING_SCORES][2 * i + 1] = _INFINITY
        workspace[RUNNING_SLOTS][i] = 0


def _make_key(score: Scalar, index: int) -> Scalar:
    # `score & mask | index`, for which the compiler would take two instructions.
    key = CUDA.experimental.inline_ptx(
        "lop3.b32 %0, %1, %2, %3, 0xEA;",
        "=r", np.int32, "r", float_as_int(score), "r", np.int32(~_INDEX_MASK), "r", np.int32(index),
    )  # fmt: skip
    return int_as_float(key)


def _rank_four(totals: Array, index: int, first_key: int, best: Scalar, second: Scalar) -> Any:
    """Update the two lowest keys. A key is a score with its index in the low bits."""
    for j in consteval(range(4)):
        key = _make_key(totals[index + j], first_key + j)
        # In this order, a NaN changes neither.
        best, second = min(best, key), max(best, min(second, key))
    return best, second


def _clear_index(key: Scalar) -> Scalar:
    # This rounds a positive score down, the direction in which scores may err.
    return int_as_float(np.int32(float_as_int(key) & ~_INDEX_MASK))


def _store_best_two(workspace: Workspace, query_count: int, out: BestTwo) -> None:
    for i in consteval(range(4)):
        query, part = get_warp_start() + get_quad() + 8 * i, get_quad_lane()
        if query < query_count:
            row = np.int64(workspace[ROWS][query])
            out.slots[row, part] = workspace[RUNNING_SLOTS][i]
            out.best[row, part] = _clear_index(workspace[RUNNING_SCORES][2 * i])
            out.second[row, part] = _clear_index(workspace[RUNNING_SCORES][2 * i + 1])


def _make_best_two_epilogue(shape: TileShape, _consume: None) -> Epilogue:
    """Each thread ranks its own slots, so no score leaves the registers before the run ends."""
    panel_count = shape.slot_count // PANEL

    def rank_query(totals: Array, i: int, workspace: Workspace, first_slot: int) -> None:
        previous, second = workspace[RUNNING_SCORES][2 * i], workspace[RUNNING_SCORES][2 * i + 1]
        best = previous
        for panel in consteval(range(panel_count)):
            best, second = _rank_four(totals, 16 * panel + 4 * i, 4 * panel, best, second)
        workspace[RUNNING_SCORES][2 * i], workspace[RUNNING_SCORES][2 * i + 1] = best, second
        if best < previous:
            index = float_as_int(best) & _INDEX_MASK
            slot = first_slot + (index >> 2) * PANEL + 4 * get_quad_lane() + (index & 3)
            workspace[RUNNING_SLOTS][i] = slot

    def consume_tile(
        totals: Array, workspace: Workspace, _count: int, first_slot: int, _slots: int, _target: Any
    ) -> None:
        for i in consteval(range(4)):
            rank_query(totals, i, workspace, first_slot)

    return Epilogue(_reset_best_two, consume_tile, _store_best_two)


#: Factories that take `(shape, consume)`, by the constant that names the epilogue.
EPILOGUES: dict[int, Function] = {
    HITS: _make_hits_epilogue,
    UNORDERED: _make_unordered_epilogue,
    PANEL_SUMS: _make_sums_epilogue,
    BEST_TWO: _make_best_two_epilogue,
}
