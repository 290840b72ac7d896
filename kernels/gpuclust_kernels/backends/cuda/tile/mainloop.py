"""Accumulates one chunk of a tile: on tensor cores, or by a metric's step for each word.

Both are `accumulate(totals, stages, query_stage, slot_stage, word_count, slot_count, p)`, where
`stages` is the shared array with its address, and the two stages are byte offsets in it.
"""

from typing import Any

import numpy as np

from gpuclust_kernels.backends.cuda.tile.layout import (
    CHUNK_BYTES,
    MIN_ASYNC_CAPABILITY,
    PANEL,
    VECTOR_BYTES,
    TileShape,
    get_lane,
    get_quad,
    get_quad_lane,
    get_query_offset,
    get_slot_offset,
    get_warp_start,
    load_four,
    load_two,
)
from gpuclust_kernels.distances.metrics import add_power
from gpuclust_kernels.runtime.primitives import (
    CUDA,
    Array,
    Function,
    Scalar,
    consteval,
    mma_float16,
)

_PANEL_BYTES = PANEL * CHUNK_BYTES
#: The bytes of a row that one matrix instruction consumes: 16 float16.
_STEP_BYTES = 32


def _load_matrices(address: int) -> Any:
    return CUDA.experimental.inline_ptx(
        "ldmatrix.sync.aligned.m8n8.x4.shared.b16 {%0, %1, %2, %3}, [%4];",
        "=r", np.int32, "=r", np.int32, "=r", np.int32, "=r", np.int32, "r", np.int32(address),
    )  # fmt: skip


def _multiply_once(a: Any, b0: Scalar, b1: Scalar, c: Any) -> Any:
    return CUDA.experimental.inline_ptx(
        "mma.sync.aligned.m16n8k16.row.col.f32.f16.f16.f32"
        " {%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, {%10, %11, %12, %13};",
        "=f", np.float32, "=f", np.float32, "=f", np.float32, "=f", np.float32,
        "r", a[0], "r", a[1], "r", a[2], "r", a[3], "r", b0, "r", b1,
        "f", c[0], "f", c[1], "f", c[2], "f", c[3],
    )  # fmt: skip


def _multiply_twice(a: Any, b0: Scalar, b1: Scalar, c: Any) -> Any:
    """Emulate `m16n8k16` with two of sm_75's `m16n8k8` instructions."""
    d = mma_float16(a[0], a[1], b0, c[0], c[1], c[2], c[3])
    return mma_float16(a[2], a[3], b1, d[0], d[1], d[2], d[3])


def _make_tensor_mainloop(shape: TileShape) -> Function:
    multiply = _multiply_once if shape.capability >= MIN_ASYNC_CAPABILITY else _multiply_twice

    def multiply_into(totals: Array, index: int, a: Any, b0: Scalar, b1: Scalar) -> None:
        c = totals[index], totals[index + 1], totals[index + 4], totals[index + 5]
        d = multiply(a, b0, b1, c)
        totals[index], totals[index + 1], totals[index + 4], totals[index + 5] = d

    def multiply_panel(totals: Array, panel: int, upper: Any, lower: Any, address: int) -> None:
        b = _load_matrices(address + panel * _PANEL_BYTES)
        multiply_into(totals, 16 * panel, upper, b[0], b[1])
        multiply_into(totals, 16 * panel + 8, lower, b[0], b[1])
        multiply_into(totals, 16 * panel + 2, upper, b[2], b[3])
        multiply_into(totals, 16 * panel + 10, lower, b[2], b[3])

    def multiply_panels(totals: Array, first: int, upper: Any, lower: Any, address: int) -> None:
        for panel in consteval(range(4)):
            multiply_panel(totals, first + panel, upper, lower, address)

    def accumulate_chunk(
        totals: Array,
        stages: tuple[Array, int],
        query_stage: int,
        slot_stage: int,
        _word_count: int,
        slot_count: int,
        _p: Scalar,
    ) -> None:
        lane, base = get_lane(), stages[1]
        query, query_byte = get_warp_start() + (lane & 15), (lane >> 4) * VECTOR_BYTES
        # The instruction gives a thread two columns of each of two matrices. This order of the
        # slots makes them four consecutive ones.
        slot = (lane & 6) * 2 + (lane >> 4) * 2 + (lane & 1)
        slot_byte = ((lane >> 3) & 1) * VECTOR_BYTES
        a0 = base + query_stage + get_query_offset(query, query_byte)
        a1 = base + query_stage + get_query_offset(query, query_byte + _STEP_BYTES)
        b0 = base + slot_stage + get_slot_offset(slot, slot_byte)
        b1 = base + slot_stage + get_slot_offset(slot, slot_byte + _STEP_BYTES)
        upper0, lower0 = _load_matrices(a0), _load_matrices(a0 + 16 * CHUNK_BYTES)
        upper1, lower1 = _load_matrices(a1), _load_matrices(a1 + 16 * CHUNK_BYTES)
        multiply_panels(totals, 0, upper0, lower0, b0)
        multiply_panels(totals, 0, upper1, lower1, b1)
        if slot_count > 4 * PANEL:
            multiply_panels(totals, 4, upper0, lower0, b0)
            multiply_panels(totals, 4, upper1, lower1, b1)

    return accumulate_chunk


def _load_one(array: Array, offset: Scalar) -> Any:
    # The compiler cannot return a tuple of one.
    return array[np.uint64(offset)], array[np.uint64(offset)]


def _make_word_steps(shape: TileShape, step: Function, word_count: int) -> Function:
    """Return the function that accumulates `word_count` consecutive words."""
    load_words, word_bytes = {1: _load_one, 2: load_two, 4: load_four}[word_count], shape.word_bytes

    def step_pair(total: Scalar, x: Any, y: Any, p: Scalar) -> Scalar:
        for word in consteval(range(word_count)):
            total = step(total, x[word], y[word], p)
        return total

    def step_slot(totals: Array, index: int, queries: Any, y: Any, p: Scalar) -> None:
        for i in consteval(range(4)):
            totals[index + 4 * i] = step_pair(totals[index + 4 * i], queries[i], y, p)

    def load_query(stages: Array, stage: int, i: int, byte: int) -> Any:
        offset = get_query_offset(get_warp_start() + get_quad(), byte) + 8 * i * CHUNK_BYTES
        return load_words(stages, np.uint32(stage + offset) // word_bytes)

    def step_words(
        totals: Array, stages: Array, query_stage: int, slot_stage: int, word: int, p: Scalar
    ) -> None:
        byte = word * word_bytes
        queries = (
            load_query(stages, query_stage, 0, byte),
            load_query(stages, query_stage, 1, byte),
            load_query(stages, query_stage, 2, byte),
            load_query(stages, query_stage, 3, byte),
        )
        first = np.uint32(slot_stage + get_slot_offset(4 * get_quad_lane(), byte)) // word_bytes
        for panel in consteval(range(2)):
            for j in consteval(range(4)):
                y = load_words(stages, first + (PANEL * panel + j) * CHUNK_BYTES // word_bytes)
                step_slot(totals, 16 * panel + j, queries, y, p)

    return step_words


def _make_stepped_mainloop(shape: TileShape, step: Function) -> Function:
    vector_words = VECTOR_BYTES // shape.word_bytes
    step_word, step_vector = (_make_word_steps(shape, step, n) for n in (1, vector_words))
    # `add_power` is so long that further unrolling would only slow compilation.
    is_vectorized = step is not add_power

    def accumulate_chunk(
        totals: Array,
        stages: tuple[Array, int],
        query_stage: int,
        slot_stage: int,
        word_count: int,
        _slot_count: int,
        p: Scalar,
    ) -> None:
        word = 0
        while is_vectorized and word + vector_words <= word_count:
            step_vector(totals, stages[0], query_stage, slot_stage, word, p)
            word += vector_words
        while word < word_count:
            step_word(totals, stages[0], query_stage, slot_stage, word, p)
            word += 1

    return accumulate_chunk


def make_mainloop(shape: TileShape, step: Function) -> Function:
    """Return `accumulate` for a score's step."""
    if shape.uses_tensor_cores:
        return _make_tensor_mainloop(shape)
    return _make_stepped_mainloop(shape, step)
