"""The GPU's distance tile: a block scores 128 queries against 128 slots at a time.

Operands pass through a pipeline of shared-memory stages, scores stay in registers, and an epilogue
decides which of them are stored. Scores that tensor cores cannot compute take 32 slots at a time.
"""

from typing import Any

import numpy as np

from gpuclust_kernels.backends.cuda.tile.epilogue import (
    EPILOGUES,
    EXCHANGE_STRIDE,
    ROWS,
    Workspace,
    make_finisher,
)
from gpuclust_kernels.backends.cuda.tile.layout import (
    BLOCK_QUERIES,
    CHUNK_BYTES,
    TileShape,
    choose_shape,
    get_thread,
    get_warp_start,
)
from gpuclust_kernels.backends.cuda.tile.mainloop import make_mainloop
from gpuclust_kernels.backends.cuda.tile.pipeline import make_pipeline
from gpuclust_kernels.distances.prefilter import LIST_MASK, QUERY_MASK, Encoded, Panels, Plan
from gpuclust_kernels.runtime.kernel import TileKernel
from gpuclust_kernels.runtime.primitives import (
    CUDA,
    Array,
    Function,
    consteval,
    get_global_address,
    get_shared_address,
)

_EXCHANGE_SIZE = BLOCK_QUERIES * EXCHANGE_STRIDE


def _read_run(plan: Plan, visit: int, task_end: int, rows: Array) -> tuple[int, int]:
    """Load the next queries that visit one IVF list into `rows`. Return their count and list."""
    index = visit + get_thread()
    first, current = plan.visits[visit], plan.visits[min(index, task_end - 1)]
    is_in_run = (index < task_end) & (current >> 32 == first >> 32)
    rows[get_thread()] = (current if is_in_run else first) & QUERY_MASK
    return CUDA.syncthreads_count(np.int32(1 if is_in_run else 0)), (first >> 32) & LIST_MASK


def _make_scan(kernel: TileKernel, shape: TileShape) -> Function:
    """Return the function that scores a run of queries against every `stride`-th tile of slots."""
    copy_queries, copy_slots, copy_slot_terms, commit, wait = make_pipeline(shape)
    accumulate = make_mainloop(shape, kernel.score.step)
    finish_tile, parameter = make_finisher(shape, kernel.score.finish), kernel.parameter
    begin, consume_tile, end = EPILOGUES[kernel.epilogue](shape, kernel.consume)
    tile_slots, stage_count, stage_bytes = shape.slot_count, shape.stage_count, shape.stage_bytes
    word_bytes, score_type = shape.word_bytes, shape.score_type
    chunk_words = CHUNK_BYTES // word_bytes

    def clear_panel(totals: Array, panel: int) -> None:
        for index in consteval(range(16)):
            totals[16 * panel + index] = score_type(0)

    def clear_totals(totals: Array) -> None:
        for panel in consteval(range(tile_slots // 16)):
            clear_panel(totals, panel)

    def prefetch_stage(buffers: Any, operands: Any, run: Any, cursor: Any) -> Any:
        """Start the copies for `cursor`, a (slot, chunk, stage), and return the next cursor."""
        (base, terms, rows), (query_words, slot_words, panels) = buffers, operands
        (query_count, first_slot, end_slot, stride, chunk_count), (slot, chunk, stage) = run, cursor
        address, is_last = base + stage * stage_bytes, np.int32(chunk + 1) == chunk_count
        if slot < end_slot:
            slot_count = np.int32(end_slot - slot)
            # Queries that fit in the stages stay there, with chunk `c` in stage `c`.
            if (slot == first_slot) | (chunk_count > stage_count):
                copy_queries(address, query_words, rows, query_count, chunk)
            copy_slots(address, slot_words, slot, slot_count, chunk)
            if is_last:
                slot_count = min(slot_count, np.int32(tile_slots))
                copy_slot_terms(terms, 2 * stage * tile_slots, panels, slot, slot_count)
        commit()
        return (
            np.uint32(slot + stride if is_last else slot),
            np.uint32(0 if is_last else chunk + 1),
            np.uint32((stage + 1) & (stage_count - 1)),
        )

    def scan_list(
        arguments: Any, totals: Array, stages: Array, terms: Array, workspace: Workspace, span: Any
    ) -> None:
        _, queries, panels, limits, state = arguments
        query_count, first_slot, end_slot, stride = span
        n_words, p = np.int32(queries.words.shape[1]), parameter(queries)
        row_bytes, base = np.uint32(n_words * word_bytes), get_shared_address(stages)
        chunk_count = np.int32((row_bytes + CHUNK_BYTES - 1) // CHUNK_BYTES)
        query_words = get_global_address(queries.words), row_bytes
        operands = query_words, (get_global_address(panels.words), row_bytes), panels
        run = query_count, first_slot, end_slot, stride, chunk_count
        buffers, is_active = (base, terms, workspace[ROWS]), get_warp_start() < query_count
        cursor = first_slot, np.uint32(0), np.uint32(0)
        for _stage in range(stage_count - 1):
            cursor = prefetch_stage(buffers, operands, run, cursor)
        begin(workspace, query_count, limits)
        slot = first_slot
        while slot < end_slot:
            slot_count, chunk = min(np.int32(end_slot - slot), np.int32(tile_slots)), np.int32(0)
            clear_totals(totals)
            while True:
                wait()
                # After this, all threads' copies are complete, and the previous stage is free.
                CUDA.syncthreads()
                cursor = prefetch_stage(buffers, operands, run, cursor)
                stage = np.int32(cursor[2])
                query_stage = np.int32(stage if chunk_count > stage_count else chunk) * stage_bytes
                word_count = min(n_words - chunk * chunk_words, chunk_words)
                if is_active:
                    slot_stage, shared = stage * stage_bytes, (stages, base)
                    accumulate(totals, shared, query_stage, slot_stage, word_count, slot_count, p)
                chunk = np.int32(chunk + 1)
                if chunk == chunk_count:
                    break
            if is_active:
                finish_tile(totals, queries, workspace[ROWS], terms, 2 * stage * tile_slots)
                target = state, limits, panels.indices
                consume_tile(totals, workspace, query_count, slot, slot_count, target)
            slot = np.uint32(slot + stride)
        end(workspace, query_count, state)

    return scan_list


def make_entry(kernel: TileKernel, capability: int) -> Function:
    """Return the entry point. Launch it with the shape's `dynamic_shared_bytes`."""
    shape = choose_shape(kernel.score, capability)
    scan_list, word, score_type = _make_scan(kernel, shape), shape.word, shape.score_type
    tile_slots, term_count = shape.slot_count, 2 * shape.stage_count * shape.slot_count

    def run_tile(task_count: int, arguments: tuple[Plan, Encoded, Panels, Array, Any]) -> None:
        plan = arguments[0]
        stages = CUDA.shared.array(0, word, alignment=128)
        terms = CUDA.shared.array(term_count, score_type, alignment=16)
        totals = CUDA.local.array(tile_slots, score_type)
        workspace = (
            CUDA.shared.array(BLOCK_QUERIES, np.uint32),
            CUDA.shared.array(_EXCHANGE_SIZE, score_type, alignment=16),
            CUDA.local.array(tile_slots, score_type, alignment=16),
            CUDA.local.array(8, np.float32),
            CUDA.local.array(4, np.int32),
        )
        # If a task has several blocks, its tiles are distributed round-robin among them.
        split = np.uint32(CUDA.blockIdx.x) // np.uint32(task_count)
        stride = np.uint32(np.uint32(CUDA.gridDim.x) // np.uint32(task_count) * tile_slots)
        task = np.uint32(CUDA.blockIdx.x) % np.uint32(task_count)
        visit, task_end = plan.offsets[task], plan.offsets[np.int64(task) + 1]
        while visit < task_end:
            query_count, list_index = _read_run(plan, visit, task_end, workspace[ROWS])
            # 32-bit counters save the registers that the accumulators need.
            first_slot = np.uint32(plan.list_offsets[list_index] + np.int64(split) * tile_slots)
            end_slot = np.uint32(plan.list_offsets[list_index + 1])
            span = np.int32(query_count), first_slot, end_slot, stride
            scan_list(arguments, totals, stages, terms, workspace, span)
            visit += query_count
            # The next run overwrites the stages, and may give a query's state to another thread.
            CUDA.syncthreads()

    return run_tile
