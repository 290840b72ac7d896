"""Copies a tile's operands from global to shared memory, several stages ahead of their use."""

from typing import Any, NamedTuple

import numpy as np

from gpuclust_kernels.backends.cuda.tile.layout import (
    BLOCK_QUERIES,
    CHUNK_BYTES,
    MIN_ASYNC_CAPABILITY,
    PANEL,
    VECTOR_BYTES,
    TileShape,
    get_query_offset,
    get_slot_offset,
    get_thread,
)
from gpuclust_kernels.distances.prefilter import Panels
from gpuclust_kernels.runtime.primitives import (
    CUDA,
    Array,
    Function,
    consteval,
    get_global_address,
    get_shared_address,
)

_SYNCHRONOUS_COPIES = {
    4: "{ .reg .b32 a; ld.global.nc.b32 a, [%1]; st.shared.b32 [%0], a; }",
    8: "{ .reg .b64 a; ld.global.nc.b64 a, [%1]; st.shared.b64 [%0], a; }",
    16: "{ .reg .b64 a, b; ld.global.nc.v2.b64 {a, b}, [%1]; st.shared.v2.b64 [%0], {a, b}; }",
}


class Pipeline(NamedTuple):
    """`commit()` ends a stage's copies, and `wait()` blocks until the oldest stage is complete."""

    copy_queries: Function
    copy_slots: Function
    copy_slot_terms: Function
    commit: Function
    wait: Function


def _make_copy(shape: TileShape, byte_count: int) -> Function:
    instruction = _SYNCHRONOUS_COPIES[byte_count]
    if shape.capability >= MIN_ASYNC_CAPABILITY:
        # Only whole vectors may bypass the L1 cache.
        cache = "cg" if byte_count == VECTOR_BYTES else "ca"
        instruction = f"cp.async.{cache}.shared.global [%0], [%1], {byte_count};"

    def copy_bytes(target: int, source: int, is_needed: bool) -> None:
        if is_needed:
            CUDA.experimental.inline_ptx(instruction, "r", np.int32(target), "l", source)

    return copy_bytes


def _make_fence(shape: TileShape, instruction: str) -> Function:
    def issue_fence() -> None:
        CUDA.experimental.inline_ptx(instruction)

    return issue_fence if shape.capability >= MIN_ASYNC_CAPABILITY else _skip_fence


def _skip_fence() -> None:
    pass


def make_pipeline(shape: TileShape) -> Pipeline:
    """Return the copies for a shape. `words` is a matrix's address and its bytes per row.

    Rows beyond `query_count` or `slot_count` are not copied, and hold stale data.
    """
    # Only rows of float16 are padded to whole chunks.
    is_padded = shape.uses_tensor_cores
    copy_bytes = VECTOR_BYTES if is_padded else shape.word_bytes
    threads_per_row = CHUNK_BYTES // copy_bytes
    rows_per_pass = BLOCK_QUERIES // threads_per_row
    word_bytes, tile_slots, score_type = shape.word_bytes, shape.slot_count, shape.score_type
    copy_operand, copy_term = _make_copy(shape, copy_bytes), _make_copy(shape, word_bytes)

    def copy_queries(stage: int, words: Any, rows: Array, query_count: int, chunk: int) -> None:
        (address, row_bytes), byte = words, get_thread() % threads_per_row * copy_bytes
        first, source_byte = get_thread() // threads_per_row, np.uint32(chunk * CHUNK_BYTES + byte)
        target = stage + get_query_offset(first, byte)
        remaining = np.int32(query_count - first if is_padded or source_byte < row_bytes else 0)
        for query in consteval(range(0, BLOCK_QUERIES, rows_per_pass)):
            source = address + source_byte + np.int64(rows[first + query]) * row_bytes
            copy_operand(target + query * CHUNK_BYTES, source, query < remaining)

    def copy_slots(stage: int, words: Any, first_slot: int, slot_count: int, chunk: int) -> None:
        (address, row_bytes), byte = words, get_thread() % threads_per_row * copy_bytes
        first, source_byte = get_thread() // threads_per_row, np.uint32(chunk * CHUNK_BYTES + byte)
        source = address + source_byte + np.int64(np.uint32(first_slot + first)) * row_bytes
        remaining = np.int32(slot_count - first if is_padded or source_byte < row_bytes else 0)
        for slot in consteval(range(0, tile_slots, rows_per_pass)):
            # The swizzle repeats with each panel, which leaves a constant offset.
            target = get_slot_offset(first + slot % PANEL, byte) + (slot & -PANEL) * CHUNK_BYTES
            copy_operand(stage + target, source + slot * np.int64(row_bytes), slot < remaining)

    def copy_slot_terms(
        terms: Array, offset: int, panels: Panels, first_slot: int, slot_count: int
    ) -> None:
        """Copy the slots' `bias` and then their `unit`. A NaN bias masks a slot's stale data."""
        slot = np.int32(get_thread())
        target = get_shared_address(terms) + (offset + slot) * word_bytes
        source, is_filled = np.int64(np.uint32(first_slot + slot)) * word_bytes, slot < slot_count
        copy_term(target, get_global_address(panels.bias) + source, is_filled)
        target += tile_slots * word_bytes
        copy_term(target, get_global_address(panels.unit) + source, is_filled)
        if (slot >= slot_count) & (slot < tile_slots):
            terms[np.uint32(offset + slot)] = score_type(np.nan)

    commit = _make_fence(shape, "cp.async.commit_group;")
    wait = _make_fence(shape, f"cp.async.wait_group {shape.stage_count - 2};")
    return Pipeline(copy_queries, copy_slots, copy_slot_terms, commit, wait)
