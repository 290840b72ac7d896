"""Selects the top-k container: sorted lists for a small k, unsorted buffers for a large one."""

import numpy as np

from gpuclust._arrays import Array, get_namespace
from gpuclust._distances.core.metric_dataset import allocate_topk
from gpuclust_kernels.runtime.primitives import Function
from gpuclust_kernels.topk.buffered_selection import RUN, TopKBuffer, append_entry, sort_buffer
from gpuclust_kernels.topk.sorted_lists import INVALID_INDEX, TopK, insert_sorted

MAX_SORTED_K = 64


class TopKSelector:
    """A kernel calls `insert(state, position, value, index)`, at most once per index."""

    def __init__(self, like: Array, n_rows: int, k: int, dtype: type) -> None:
        self.insert: Function
        self.state: TopK | TopKBuffer
        if k <= MAX_SORTED_K:
            self.insert, self.state = insert_sorted, allocate_topk(like, n_rows, k, dtype)
            return
        xp, shape = get_namespace(like), (n_rows, 2 * RUN * -(-k // RUN))
        entries = xp.empty(shape, dtype), xp.empty(shape, np.int32)
        bounds = xp.full(n_rows, np.inf, dtype), xp.full(n_rows, INVALID_INDEX, np.int32)
        self.insert = append_entry
        self.state = TopKBuffer(*entries, int(k), xp.zeros(n_rows, np.int64), *bounds)

    def to_topk(self) -> TopK:
        """Sort the entries if necessary, and return them."""
        state = self.state
        if isinstance(state, TopKBuffer):
            sort_buffer(len(state.counts), state, cost=20 * state.k)
        return TopK(state.values, state.indices, state.k)
