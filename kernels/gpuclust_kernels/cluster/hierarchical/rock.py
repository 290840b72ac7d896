"""ROCK's merges, as one item on the host that repeatedly merges the pair of greatest goodness."""

from typing import NamedTuple

from gpuclust_kernels.runtime.kernel import item_kernel
from gpuclust_kernels.runtime.primitives import Array, Scalar

#: The `nearest` entry of a cluster whose bound may be too high.
STALE = -1


class LinkState(NamedTuple):
    """Clusters, identified by their first rows. One of `size` rows expects `powers[size]` links.

    `bounds` is an upper bound on the goodness with later clusters, attained by `nearest` if set.
    """

    links: Array
    sizes: Array
    powers: Array
    bounds: Array
    nearest: Array


def _compute_goodness(state: LinkState, first: int, second: int) -> Scalar:
    a, b = state.sizes[first], state.sizes[second]
    expected = state.powers[a + b] - (state.powers[a] + state.powers[b])
    return state.links[first, second] / expected if a > 0 and b > 0 else 0.0


def _find_nearest(state: LinkState, cluster: int) -> None:
    best, nearest = 0.0, cluster
    for other in range(cluster + 1, state.sizes.shape[0]):
        goodness = _compute_goodness(state, cluster, other)
        if goodness > best:
            best, nearest = goodness, other
    state.bounds[cluster], state.nearest[cluster] = best, nearest


def _merge_pair(state: LinkState, target: int, source: int) -> None:
    state.sizes[target] += state.sizes[source]
    state.sizes[source], state.bounds[source], state.nearest[target] = 0, 0.0, STALE
    state.bounds[target] = 1e300
    for other in range(state.sizes.shape[0]):
        if state.sizes[other] > 0 and other != target:
            state.links[target, other] += state.links[source, other]
            state.links[other, target] = state.links[target, other]
            if state.nearest[other] == target or state.nearest[other] == source:
                state.nearest[other] = STALE
            goodness = _compute_goodness(state, target, other)
            if other < target and goodness >= state.bounds[other]:
                state.bounds[other], state.nearest[other] = goodness, STALE


@item_kernel
def merge_linked(_item: int, state: LinkState, merges: Array) -> None:
    """Fill `merges` with (target, source) while links remain. Ties go to the lowest pair."""
    n_merges = 0
    while n_merges < merges.shape[0]:
        best = 0
        for cluster in range(state.sizes.shape[0]):
            if state.bounds[cluster] > state.bounds[best]:
                best = cluster
        if state.bounds[best] <= 0.0:
            return
        if state.nearest[best] == STALE:
            _find_nearest(state, best)
        else:
            merges[n_merges, 0], merges[n_merges, 1] = best, state.nearest[best]
            _merge_pair(state, best, merges[n_merges, 1])
            n_merges += 1
