"""The nearest-neighbor chain algorithm for reducible linkages, on the host.

It compares *scores*, which increase monotonically with the merge height.
"""

import functools
import math
from typing import NamedTuple

from gpuclust_kernels.cluster.hierarchical import nearest_cluster
from gpuclust_kernels.cluster.hierarchical.nearest_cluster import History, combine_mean
from gpuclust_kernels.cluster.hierarchical.priority_queue_linkage import NONE, MergeLog, log_merge
from gpuclust_kernels.runtime.kernel import Kernel
from gpuclust_kernels.runtime.primitives import (
    LANES,
    Array,
    Function,
    Scalar,
    broadcast,
    find_lsb,
    fma,
    load,
    pack_mask,
    reduce_max,
    select,
)


class Chain(NamedTuple):
    """`links[d]` is nearest to `links[d - 1]`, at `scores[d]`. `depth[0]` of them are in use.

    By cluster: its position in the chain or `NONE`, one of its rows, and its size.
    """

    links: Array
    scores: Array
    depth: Array
    positions: Array
    rows: Array
    sizes: Array


class MatrixState(NamedTuple):
    """A matrix under the first `n_earlier` merges of `history`, followed by those in the log.

    A pair scores `(entry - variances[a] - variances[b]) / (units[a] + units[b])`. For Ward linkage,
    entries are mean squared distances, and units are `scale / size`. Otherwise `scale` is 0.
    """

    matrix: Array
    history: History
    n_earlier: int
    variances: Array
    units: Array
    scale: Scalar


class CentroidState(NamedTuple):
    """One row per feature, with the active clusters first. The other clusters' units are NaN."""

    columns: Array
    units: Array
    total: int
    scale: Scalar


def _update_minimum(totals: Scalar, units: Scalar, first: int, low: Scalar, best: int) -> Scalar:
    # Multiplication is much faster than division, and few lanes pass the test.
    hits = totals < units * low
    if pack_mask(hits):
        scores = select(hits, totals / units, broadcast(math.inf))
        lowest = 0.0 - reduce_max(0.0 - scores)
        if lowest < low:
            return lowest, first + find_lsb(pack_mask(scores == lowest))
    return low, best


def _make_chain_kernel(find_nearest: Function, merge_pair: Function) -> Kernel:
    def run_chain(_item: int, scans: int, chain: Chain, state: Array, log: MergeLog) -> None:
        depth, start = chain.depth[0], 0
        while scans > 0 and log.size[0] < len(log.heights):
            if depth == 0:
                while chain.sizes[start] == 0:
                    start += 1
                chain.links[0], chain.scores[0] = start, math.inf
                chain.positions[start], depth = 0, 1
            score, other = find_nearest(state, chain, depth - 1, log.size[0])
            scans -= 1
            # Only rounding can lead back into the chain.
            if other != NONE and chain.positions[other] == NONE:
                chain.links[depth], chain.scores[depth] = other, score
                chain.positions[other] = depth
                depth += 1
                continue
            depth -= 2
            first, second = chain.links[depth], chain.links[depth + 1]
            i, j = min(first, second), max(first, second)
            chain.positions[i] = chain.positions[j] = NONE
            ratio = chain.sizes[j] / (chain.sizes[i] + chain.sizes[j])
            chain.sizes[i], chain.sizes[j] = chain.sizes[i] + chain.sizes[j], 0.0
            log_merge(log, chain.rows[i], chain.rows[j], chain.scores[depth + 1])
            merge_pair(state, chain, depth, i, j, ratio, log.size[0] - 1)
        chain.depth[0] = depth

    return Kernel(run_chain)


@functools.cache
def make_matrix_kernel(combine: Function) -> Kernel:
    """Return the NN-chain kernel for a `MatrixState`."""
    replay = nearest_cluster.make_replay_kernel(combine).function
    combine_part = nearest_cluster.make_combine_kernel(combine).function

    def find_nearest(state: MatrixState, chain: Chain, top: int, n_merges: int) -> Scalar:
        replay(top, chain.links, state.n_earlier + n_merges, state.history, state.matrix)
        row, size, low, best = chain.links[top], len(state.matrix), chain.scores[top], NONE
        variance, unit, simd_stop = state.variances[row], state.units[row], size - size % LANES
        for column in range(0, simd_stop, LANES):
            variances = load(state.variances, column) + variance
            totals = load(state.matrix, row * size + column) - variances
            low, best = _update_minimum(totals, load(state.units, column) + unit, column, low, best)
        for column in range(simd_stop, size):
            total = state.matrix[row, column] - (state.variances[column] + variance)
            score = total / (state.units[column] + unit)
            if score < low:
                low, best = score, column
        return low, best

    def merge_pair(
        state: MatrixState, chain: Chain, depth: int, i: int, j: int, ratio: Scalar, n_merges: int
    ) -> None:
        history, step, variances = state.history, state.n_earlier + n_merges, state.variances
        replay(depth, chain.links, step, history, state.matrix)
        if state.scale > 0:
            squared = chain.scores[depth + 1] * (state.units[i] + state.units[j])
            variances[i] = combine_mean(variances[i], variances[j], ratio)
            variances[i] += ratio * (1 - ratio) * squared
            state.units[i] = state.scale / chain.sizes[i]
        history.targets[step], history.sources[step], history.ratios[step] = i, j, ratio
        combine_part(0, 1, step, history, state.matrix)

    return _make_chain_kernel(find_nearest, merge_pair)


def _find_nearest_centroid(state: CentroidState, chain: Chain, top: int, n_merges: int) -> Scalar:
    columns, query, low, best = state.columns, chain.links[top], chain.scores[top], NONE
    unit, state.units[query] = state.units[query], math.nan
    for index in range(0, state.total - n_merges, LANES):
        step = load(columns, index) - columns[0, query]
        totals = step * step
        for column in range(1, len(columns)):
            step = load(columns, column * columns.shape[1] + index) - columns[column, query]
            totals = fma(step, step, totals)
        low, best = _update_minimum(totals, load(state.units, index) + unit, index, low, best)
    state.units[query] = unit
    return low, best


def _merge_centroids(
    state: CentroidState, chain: Chain, _depth: int, i: int, j: int, ratio: Scalar, n_merges: int
) -> None:
    columns, last = state.columns, state.total - n_merges - 1
    for column in range(len(columns)):
        columns[column, i] = combine_mean(columns[column, i], columns[column, j], ratio)
        columns[column, j] = columns[column, last]
    state.units[i] = state.scale / chain.sizes[i]
    state.units[j], state.units[last] = state.units[last], math.nan
    chain.rows[j], chain.sizes[j] = chain.rows[last], chain.sizes[last]
    chain.positions[j] = chain.positions[last]
    if chain.positions[j] != NONE:
        chain.links[chain.positions[j]] = j


#: The kernel for Ward's linkage on `CentroidState`.
run_centroid_chain = _make_chain_kernel(_find_nearest_centroid, _merge_centroids)
