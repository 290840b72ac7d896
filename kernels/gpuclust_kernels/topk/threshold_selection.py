"""Handles the candidates with the lowest scores first, so that few exact distances are needed.

In index order, about k (1 + ln(n / k)) candidates would enter the top k at some point.
"""

import functools
import math
from typing import Any, NamedTuple

import numpy as np

from gpuclust_kernels.runtime.primitives import (
    LANES,
    Array,
    Function,
    Scalar,
    broadcast,
    find_lsb,
    load,
    maximum,
    minimum,
    pack_mask,
    reduce_max,
    reduce_sum,
    select,
    store,
)
from gpuclust_kernels.topk.buffered_selection import trim_buffer

_MAX_BISECTIONS = 16
_ZERO, _HALF = np.float32(0), np.float32(0.5)


class GroupMinima(NamedTuple):
    """Each worker's buffer for the minimum score of each group of rows, in a search for `k` rows.

    With g groups, about k (1 + k / 2g) scores are at most the k-th smallest of these minima.
    """

    minima: Array
    k: int


@functools.cache
def _make_threshold_function(word: Any) -> Function:
    def find_threshold(
        scores: Array, start: int, n_slots: int, minima: Array, worker: int, k: int
    ) -> Scalar:
        """Return a threshold that slightly more than `k` scores do not exceed."""
        n_groups, infinity = minima.shape[1], word(math.inf)
        first, lows, highs, group = worker * n_groups, broadcast(infinity), broadcast(-infinity), 0
        while group < n_groups:
            lowest, offset = broadcast(infinity), group
            while offset < n_slots:
                value = load(scores, start + offset)
                lowest, offset = select(value < lowest, value, lowest), offset + n_groups
            store(minima, first + group, lowest)
            lows = minimum(lows, lowest)
            highs = maximum(highs, select(lowest < infinity, lowest, -infinity))
            group += LANES
        low, high = -reduce_max(-lows), reduce_max(highs)
        for _ in range(_MAX_BISECTIONS):
            middle, counts, group = (low + high) * _HALF, broadcast(word(0)), 0
            while group < n_groups:
                counts += select(load(minima, first + group) <= middle, broadcast(word(1)), _ZERO)
                group += LANES
            below = reduce_sum(counts)
            low, high = select(below < k, middle, low), select(below < k, high, middle)
            if (below >= k) & (below <= k + 1 + (k >> 5)):
                break
        return high

    return find_threshold


def _get_buffer_radius(state: Any, position: int) -> Scalar:
    # A buffer's k-th value is known only after it is trimmed.
    return trim_buffer(state.topk, position)


def _get_infinite_radius(_state: Any, _position: int) -> Scalar:
    return math.inf


@functools.cache
def make_threshold_selection(
    handler: Function, get_limit: Function, word: Any, is_buffered: bool
) -> Function:
    """Return the function that passes each row within the score limit to the handler once.

    `get_limit(margins, position, distance)` is the highest score of a row within `distance`. The
    scores are padded with NaN to full registers. If `k` is 0, rows are handled in index order.
    `is_buffered` means that `state.topk` is a `TopKBuffer`.
    """
    find_threshold = _make_threshold_function(word)
    get_radius = _get_buffer_radius if is_buffered else _get_infinite_radius

    def select_rows(
        state: Any, margins: Any, position: int, scores: Array, row: int, groups: GroupMinima
    ) -> None:
        n_slots = scores.shape[1]
        start, previous = row * n_slots, word(math.nan)
        threshold = limit = word(math.inf)
        if groups.k > 0:
            # The first pass includes all rows at distance 0, so that they arrive in index order.
            threshold = find_threshold(scores, start, n_slots, groups.minima, row, groups.k)
            threshold = maximum(get_limit(margins, position, 0.0), threshold)
        needs_pass = True
        while needs_pass:
            offset = 0
            while offset < n_slots:
                value = load(scores, start + offset)
                hits = pack_mask(value <= minimum(threshold, limit))
                if hits:
                    hits -= hits & pack_mask(value <= previous)
                while hits:
                    index = offset + find_lsb(hits)
                    hits &= hits - 1
                    if scores[row, index] <= limit:
                        radius = handler(state, position, index)
                        limit = minimum(limit, get_limit(margins, position, radius))
                offset += LANES
            limit = minimum(limit, get_limit(margins, position, get_radius(state, position)))
            needs_pass = limit > threshold
            previous, threshold = threshold, limit

    return select_rows
