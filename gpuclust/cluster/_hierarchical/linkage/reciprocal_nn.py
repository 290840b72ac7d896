"""Parallel merging of reciprocal nearest neighbors, for reducible linkages.

No merge brings clusters nearer, so all reciprocal pairs can merge in one round. When rounds merge
too few pairs, as at the end or on a curve with growing spacing, the host's NN-chain takes over.
"""

from collections.abc import Iterator
from typing import Protocol

import numpy as np

from gpuclust._arrays import Array, Tuning, get_namespace
from gpuclust.cluster._hierarchical.linkage.merges import Merges

# The fixed cost of a round, excluding its searches.
_ROUND_NANOSECONDS = 2e5
# Added to the round count: even a small tree takes 30 rounds, and a GPU gets 100 rounds for free.
_ROUND_OFFSET = Tuning(cpu=30, gpu=-100)
# The chain takes over this much sooner if, at their recent merge rate, rounds would cost more.
_STALL_FACTOR = Tuning(cpu=8, gpu=1)


class Linkage(Protocol):
    """Clusters with fixed indices. `sizes` is 0 for those that were merged into another."""

    sizes: Array
    #: The nanoseconds that a round spends on each cluster, even if it merges nothing.
    cluster_cost: float

    def find_nearest(self, clusters: Array) -> tuple[Array, Array]:
        """Return the merge height to each cluster's nearest other cluster, and its index."""

    def merge_pairs(self, targets: Array, sources: Array, ratios: Array) -> None:
        """Merge pairs. `sizes` is already updated, and `ratios` is each source's fraction of it."""

    def estimate_chain_cost(self, n_active: int) -> float:
        """Return roughly the nanoseconds that `run_chain` would take."""

    def run_chain(self) -> Iterator[Merges]:
        """Yield all remaining merges, using the NN-chain algorithm."""


def merge_in_rounds(linkage: Linkage) -> Iterator[Merges]:
    """Yield each round's merges. A round synchronizes with the device at most three times."""
    sizes = linkage.sizes
    xp, n_rows = get_namespace(sizes), len(sizes)
    ids, n_active = xp.arange(n_rows, dtype=np.int32), n_rows
    rounds, stall_factor = _ROUND_OFFSET.get_for(sizes), _STALL_FACTOR.get_for(sizes)
    heights, last_heights, nearest = xp.zeros(n_rows), xp.full(n_rows, -np.inf), ids.copy()
    merge_rate = float(n_rows)
    is_valid, queries = xp.zeros(n_rows, bool), ids
    while n_active > 1:
        # Waiting until the rounds have cost as much as the chain would at most doubles the time.
        round_cost = _ROUND_NANOSECONDS + linkage.cluster_cost * n_rows
        max_rounds = linkage.estimate_chain_cost(n_active) / round_cost
        is_stalled = merge_rate * max_rounds < n_active
        if rounds * (stall_factor if is_stalled else 1) > max_rounds:
            yield from linkage.run_chain()
            return
        rounds += 1
        if len(queries):
            heights[queries], nearest[queries] = linkage.find_nearest(queries)
            is_valid[queries] = True
            mutual = is_valid & is_valid[nearest] & (nearest[nearest] == ids) & (ids < nearest)
            targets = xp.flatnonzero(mutual).astype(np.int32)
        else:
            # Ties have left only cycles, whose globally closest pair is safe to merge.
            targets = xp.where(is_valid, heights, np.inf).argmin(keepdims=True).astype(np.int32)
        merge_rate += (len(targets) - merge_rate) / 4
        if len(targets):
            sources, n_active = nearest[targets], n_active - len(targets)
            # Rounding must not make a merge lower than its children.
            child_heights = xp.maximum(last_heights[targets], last_heights[sources])
            last_heights[targets] = xp.maximum(heights[targets], child_heights)
            yield Merges(targets, sources, last_heights[targets])
            added = sizes[sources]
            sizes[targets], sizes[sources] = sizes[targets] + added, 0
            linkage.merge_pairs(targets, sources, added / sizes[targets])
            changed = sizes == 0
            changed[targets] = True
            is_valid &= ~(changed | changed[nearest])
        # A cluster whose neighbor has merged searches again only once it is another's nearest.
        # Otherwise every outlier would search each time that a large cluster absorbed one of them.
        is_needed = xp.zeros(n_rows + 1, bool)
        is_needed[xp.where(is_valid, nearest, n_rows)] = True
        is_needed[targets] = True
        queries = xp.flatnonzero(is_needed[:n_rows] & ~is_valid).astype(np.int32)
