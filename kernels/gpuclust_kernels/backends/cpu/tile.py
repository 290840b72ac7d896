"""The CPU's distance tile: six queries against one panel, summed in SIMD registers."""

from typing import Any

import numpy as np

from gpuclust_kernels.backends.cpu.primitives import load_panel, make_panels, splat_panel
from gpuclust_kernels.backends.cpu.simd_features import LANES, PANEL, SIMD
from gpuclust_kernels.distances.prefilter import (
    LIST_MASK,
    QUERY_MASK,
    Encoded,
    Panels,
    Plan,
    Score,
)
from gpuclust_kernels.runtime.primitives import (
    Array,
    Function,
    Lanes,
    Scalar,
    broadcast,
    find_lsb,
    load,
    minimum,
    pack_mask,
    store,
)

_ROWS = 6
# Panels are processed in blocks of this many words, which fit in the L2 cache.
_BLOCK_WORDS = 32_768


def make_tile(score: Score, consume: Function, parameter: Function) -> Function:
    """Return the kernel body, which calls `consume` on each vector with a score within limits."""
    step, finish, word = score
    score_type = np.float64 if word is np.float64 else np.float32
    # Only AVX-512 has the registers for six rows of float64 across a whole panel.
    narrow = word is np.float64 and SIMD != "AVX-512"
    span, read, splat = (LANES, load, broadcast) if narrow else (PANEL, load_panel, splat_panel)

    def run_tile(
        task: int, plan: Plan, queries: Encoded, panels: Panels, limits: Array, state: Any
    ) -> None:
        visits, n_words = plan.visits, queries.words.shape[1]
        block_size = (_BLOCK_WORDS // (n_words * PANEL) + 1) * PANEL
        buffer, p = make_panels(_ROWS, score_type), parameter(queries)
        run, task_end = plan.offsets[task], plan.offsets[task + 1]
        while run < task_end:
            group, run_end = visits[run] >> 32, run + 1
            while run_end < task_end and visits[run_end] >> 32 == group:
                run_end += 1
            first_slot = plan.list_offsets[group & LIST_MASK]
            list_end = plan.list_offsets[(group & LIST_MASK) + 1]
            visit = run
            while first_slot < list_end:
                last = minimum(visit + _ROWS, run_end) - 1
                r0 = visits[visit] & QUERY_MASK
                r1 = visits[minimum(visit + 1, last)] & QUERY_MASK
                r2 = visits[minimum(visit + 2, last)] & QUERY_MASK
                r3 = visits[minimum(visit + 3, last)] & QUERY_MASK
                r4 = visits[minimum(visit + 4, last)] & QUERY_MASK
                r5 = visits[last] & QUERY_MASK
                slot, block_end = first_slot, minimum(first_slot + block_size, list_end)
                while slot < block_end:
                    t0 = t1 = t2 = t3 = t4 = t5 = splat(word(0))
                    i, start = 0, (slot & -PANEL) * n_words + (slot & PANEL - 1)
                    while i < n_words:
                        y = read(panels.words, start + i * PANEL)
                        t0 = step(t0, queries.words[r0, i], y, p)
                        t1 = step(t1, queries.words[r1, i], y, p)
                        t2 = step(t2, queries.words[r2, i], y, p)
                        t3 = step(t3, queries.words[r3, i], y, p)
                        t4 = step(t4, queries.words[r4, i], y, p)
                        t5 = step(t5, queries.words[r5, i], y, p)
                        i += 1
                    bias, unit = read(panels.bias, slot), read(panels.unit, slot)
                    hits = store_row(buffer, 0, finish(t0, queries, r0, bias, unit), limits[r0])
                    hits |= store_row(buffer, 1, finish(t1, queries, r1, bias, unit), limits[r1])
                    hits |= store_row(buffer, 2, finish(t2, queries, r2, bias, unit), limits[r2])
                    hits |= store_row(buffer, 3, finish(t3, queries, r3, bias, unit), limits[r3])
                    hits |= store_row(buffer, 4, finish(t4, queries, r4, bias, unit), limits[r4])
                    hits |= store_row(buffer, 5, finish(t5, queries, r5, bias, unit), limits[r5])
                    hits &= (2 << (last - visit)) - 1
                    while hits:
                        index = find_lsb(hits)
                        hits &= hits - 1
                        row = visits[visit + index] & QUERY_MASK
                        scores = read(buffer, index * PANEL)
                        consume(state, limits, row, panels.indices, slot, scores)
                    slot += span
                visit += _ROWS
                if visit >= run_end:
                    visit, first_slot = run, block_end
            run = run_end

    return run_tile


def store_row(buffer: Array, index: int, scores: Lanes, limit: Scalar) -> int:
    """Store `scores` in `buffer`, and return bit `index` if any of them is at most `limit`."""
    store(buffer, index * PANEL, scores)
    return (1 << index) if pack_mask(scores <= limit) else 0
