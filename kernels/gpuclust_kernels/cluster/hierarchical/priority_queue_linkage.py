"""Merging of one closest pair at a time, for linkages under which a merge can reduce distances.

Each kernel is one item on the host that stops after a `budget` of work. Each cluster has a bound
in a priority queue, and no pair is nearer than the lower of its two bounds.
"""

import functools
import math
from typing import NamedTuple

from gpuclust_kernels.cluster.hierarchical.nearest_cluster import (
    combine_mean,
    compute_euclidean,
    get_ward_factor,
)
from gpuclust_kernels.distances.metrics import Pairs
from gpuclust_kernels.runtime.kernel import Kernel, item_kernel
from gpuclust_kernels.runtime.primitives import Array, Function, Scalar

#: No edge, or no cluster.
NONE = -1


class Queue(NamedTuple):
    """A tournament tree: `winners[1]` has the lowest bound; `winners[len(bounds) + c]` is `c`."""

    bounds: Array
    winners: Array


class MergeLog(NamedTuple):
    """The merges so far, each identified by one member of either cluster, and their number."""

    sources: Array
    targets: Array
    heights: Array
    size: Array


class Clusters(NamedTuple):
    """Centroids, as both sides of `pairs`, and sizes, which are 0 for absorbed clusters."""

    pairs: Pairs
    sizes: Array


class Edges(NamedTuple):
    """Edge `e` has half-edges `2e` and `2e + 1`, each in the linked list of its `ends` cluster.

    A dropped edge has a NaN length. `marks` is scratch space that holds `NONE` between merges.
    """

    ends: Array
    lengths: Array
    heads: Array
    next_half: Array
    marks: Array


def _update_winner(queue: Queue, node: int) -> None:
    left, right = queue.winners[2 * node], queue.winners[2 * node + 1]
    queue.winners[node] = right if queue.bounds[right] < queue.bounds[left] else left


@item_kernel
def fill_queue(_item: int, queue: Queue) -> None:
    """Build the tournament tree from `queue.bounds`."""
    n_clusters = len(queue.bounds)
    for cluster in range(n_clusters):
        queue.winners[n_clusters + cluster] = cluster
    for node in range(n_clusters - 1, 0, -1):
        _update_winner(queue, node)


def _set_bound(queue: Queue, cluster: int, bound: Scalar) -> None:
    queue.bounds[cluster] = bound
    node = (len(queue.bounds) + cluster) >> 1
    while node:
        _update_winner(queue, node)
        node >>= 1


def log_merge(log: MergeLog, source: int, target: int, height: Scalar) -> None:
    index = log.size[0]
    log.sources[index], log.targets[index], log.heights[index] = source, target, height
    log.size[0] = index + 1


def _merge_means(clusters: Clusters, first: int, second: int, into: int) -> None:
    means, size = clusters.pairs.stored.values, clusters.sizes[first] + clusters.sizes[second]
    ratio = clusters.sizes[second] / size
    for column in range(means.shape[1]):
        means[into, column] = combine_mean(means[first, column], means[second, column], ratio)
    clusters.sizes[first] = clusters.sizes[second] = 0.0
    clusters.sizes[into] = size


@item_kernel
def merge_centroids(
    _item: int,
    budget: int,
    used: int,
    clusters: Clusters,
    rows: Array,
    nearest: Array,
    queue: Queue,
    log: MergeLog,
) -> None:
    """Append each new cluster after the `used` ones, until the log is full.

    A cluster searches only older ones, so those near a growing cluster need not search again.
    """
    while budget > 0 and log.size[0] < len(log.heights):
        cluster = queue.winners[1]
        neighbor = nearest[cluster]
        if neighbor != NONE and clusters.sizes[neighbor] > 0:
            log_merge(log, rows[cluster], rows[neighbor], queue.bounds[cluster])
            _merge_means(clusters, cluster, neighbor, used)
            _set_bound(queue, cluster, math.inf)
            _set_bound(queue, neighbor, math.inf)
            rows[used] = rows[cluster]
            cluster, used = used, used + 1
        best, neighbor = math.inf, NONE
        for other in range(cluster):
            if clusters.sizes[other] > 0:
                distance = compute_euclidean(clusters.pairs, cluster, other)
                if distance < best:
                    best, neighbor = distance, other
        nearest[cluster] = neighbor
        _set_bound(queue, cluster, best)
        budget -= cluster + 1


def get_edge_length(_clusters: Clusters, _cluster: int, _other: int, length: Scalar) -> Scalar:
    return length


def get_centroid_height(clusters: Clusters, cluster: int, other: int, _length: Scalar) -> Scalar:
    return compute_euclidean(clusters.pairs, cluster, other)


def get_ward_height(clusters: Clusters, cluster: int, other: int, _length: Scalar) -> Scalar:
    factor = get_ward_factor(clusters.sizes[cluster], clusters.sizes[other])
    return compute_euclidean(clusters.pairs, cluster, other) * factor


def _link_half_edge(edges: Edges, half: int, cluster: int) -> None:
    edges.ends[half], edges.next_half[half] = cluster, edges.heads[cluster]
    edges.heads[cluster] = half


@item_kernel
def link_edges(_item: int, edges: Edges) -> None:
    """Build every cluster's adjacency list."""
    for half in range(len(edges.ends)):
        _link_half_edge(edges, half, edges.ends[half])


@functools.cache
def make_edge_kernel(combine: Function, height: Function) -> Kernel:
    """Return the kernel that merges adjacent clusters in a connected graph.

    Two edges that come to join the same clusters `combine` their lengths. Each edge of a new
    cluster then gets the length `height(clusters, cluster, other, length)`.
    """

    def move_edges(edges: Edges, half: int, target: int, ratio: Scalar) -> None:
        while half != NONE:
            edge, other, next_half = half >> 1, edges.ends[half ^ 1], edges.next_half[half]
            length, parallel = edges.lengths[edge], edges.marks[other]
            if length == length and parallel == NONE:
                edges.marks[other] = edge
                _link_half_edge(edges, half, target)
            elif length == length:
                edges.lengths[parallel] = combine(edges.lengths[parallel], length, ratio)
                edges.lengths[edge] = math.nan
            half = next_half

    def merge_adjacent(
        _item: int, budget: int, clusters: Clusters, edges: Edges, queue: Queue, log: MergeLog
    ) -> None:
        while budget > 0 and log.size[0] < len(log.heights):
            target, best, best_half = queue.winners[1], math.inf, NONE
            half = edges.heads[target]
            while half != NONE:
                if edges.lengths[half >> 1] < best:
                    best, best_half = edges.lengths[half >> 1], half
                half, budget = edges.next_half[half], budget - 1
            if best > queue.bounds[target]:
                _set_bound(queue, target, best)
                continue
            source, half = edges.ends[best_half ^ 1], edges.heads[target]
            log_merge(log, target, source, best)
            edges.lengths[best_half >> 1], edges.heads[target] = math.nan, NONE
            ratio = clusters.sizes[source] / (clusters.sizes[target] + clusters.sizes[source])
            move_edges(edges, half, target, ratio)
            move_edges(edges, edges.heads[source], target, ratio)
            _merge_means(clusters, target, source, target)
            best, half = math.inf, edges.heads[target]
            while half != NONE:
                other = edges.ends[half ^ 1]
                length = height(clusters, target, other, edges.lengths[half >> 1])
                edges.lengths[half >> 1], edges.marks[other] = length, NONE
                best = length if length < best else best
                half, budget = edges.next_half[half], budget - 1
            _set_bound(queue, source, math.inf)
            _set_bound(queue, target, best)

    return Kernel(merge_adjacent)
