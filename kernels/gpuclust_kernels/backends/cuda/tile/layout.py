"""How a block's threads divide a tile, and where its operands lie in shared memory.

A warp owns 32 queries against all of the tile's slots. A thread accumulates queries
`get_quad() + 8 * i` against slots `4 * get_quad_lane() + j` of each panel, in
`totals[16 * panel + 4 * i + j]`. These stay in registers only while every index is a constant.
"""

from typing import Any, NamedTuple

import numpy as np

from gpuclust_kernels.distances.prefilter import Score
from gpuclust_kernels.runtime.primitives import CUDA, Array, Scalar, mma_float16

WARP_SIZE = 32
FULL_MASK = 0xFFFFFFFF
#: A block has a thread for each of its queries.
BLOCK_QUERIES = 128
PANEL = 16
#: The bytes of each row that one pipeline stage holds, and those of one vector access.
CHUNK_BYTES, VECTOR_BYTES = 64, 16
QUERY_STAGE_BYTES = BLOCK_QUERIES * CHUNK_BYTES
#: The A100, H100, B200 and B300 fit two blocks with four stages on a multiprocessor.
_LARGE_SHARED_MEMORY = 80, 90, 100, 103
MIN_ASYNC_CAPABILITY = 80


class TileShape(NamedTuple):
    """The compile-time constants of a tile."""

    word: Any
    score_type: Any
    uses_tensor_cores: bool
    capability: int
    slot_count: int
    stage_count: int

    @property
    def word_bytes(self) -> int:
        return np.dtype(self.word).itemsize

    @property
    def stage_bytes(self) -> int:
        """A stage holds a chunk of each query, and then a chunk of each slot."""
        return QUERY_STAGE_BYTES + self.slot_count * CHUNK_BYTES

    @property
    def dynamic_shared_bytes(self) -> int:
        return self.stage_count * self.stage_bytes


def choose_shape(score: Score, capability: int) -> TileShape:
    """Return the shape for a score on a GPU of compute capability `capability / 10`."""
    score_type = np.float64 if score.word is np.float64 else np.float32
    if score.step is not mma_float16:
        return TileShape(score.word, score_type, False, capability, 2 * PANEL, 2)
    stage_count = 4 if capability in _LARGE_SHARED_MEMORY else 2
    return TileShape(score.word, score_type, True, capability, 8 * PANEL, stage_count)


def get_thread() -> Scalar:
    """Return the thread's index in its block. The mask tells the compiler its range."""
    return np.int64(CUDA.threadIdx.x) & (BLOCK_QUERIES - 1)


def get_lane() -> Scalar:
    return get_thread() & (WARP_SIZE - 1)


def get_warp_start() -> Scalar:
    """Return the index of the warp's first thread, and so of its first query."""
    return get_thread() & -WARP_SIZE


def get_quad() -> Scalar:
    return get_lane() >> 2


def get_quad_lane() -> Scalar:
    return get_thread() & 3


# The two XOR swizzles distribute the eight rows of one matrix load over all banks.
def get_query_offset(query: int, byte: int) -> int:
    """Return the offset in a stage of byte `byte` of a query's chunk."""
    return query * CHUNK_BYTES + (byte ^ ((query >> 1) & 3) * VECTOR_BYTES)


def get_slot_offset(slot: int, byte: int) -> int:
    """Return the offset in a stage of byte `byte` of a slot's chunk."""
    return QUERY_STAGE_BYTES + slot * CHUNK_BYTES + (byte ^ ((slot >> 2) & 3) * VECTOR_BYTES)


def load_four(array: Array, offset: Scalar) -> Any:
    """Read four elements at once. `offset` is a multiple of four."""
    values = CUDA.vector.load(array, offset, 4, alignment=16)
    return values.x, values.y, values.z, values.w


def load_two(array: Array, offset: Scalar) -> Any:
    """Read two float64 at once. `offset` is even."""
    values = CUDA.vector.load(array, offset, 2, alignment=16)
    return values.x, values.y


def _store_four_float32(array: Array, offset: int, values: Any) -> None:
    vector = CUDA.float32x4(values[0], values[1], values[2], values[3])
    CUDA.vector.store(array, offset, vector, alignment=16)


def _store_four_float64(array: Array, offset: int, values: Any) -> None:
    vector = CUDA.float64x4(values[0], values[1], values[2], values[3])
    CUDA.vector.store(array, offset, vector, alignment=16)


#: The counterpart of `load_four`, by element type.
STORE_FOUR = {np.float32: _store_four_float32, np.float64: _store_four_float64}
