"""HDBSCAN's condensed tree of a single-linkage hierarchy. Each kernel is one item on the host.

A lambda is the inverse of a distance. Cluster 0 is the root, and parents precede their children.
"""

import math
from typing import NamedTuple

from gpuclust_kernels.runtime.kernel import item_kernel
from gpuclust_kernels.runtime.primitives import Array, Scalar, maximum, to_int64


class Clusters(NamedTuple):
    """Each cluster's parent, size, birth and death lambdas, and sum of `point lambda - birth`."""

    parents: Array
    sizes: Array
    births: Array
    deaths: Array
    stabilities: Array


def _get_size(linkage: Array, node: Scalar) -> Scalar:
    n_rows = linkage.shape[0] + 1
    return 1.0 if node < n_rows else linkage[node - n_rows, 3]


@item_kernel
def condense_tree(
    _item: int, linkage: Array, min_size: int, clusters: Array, lambdas: Array, out: Clusters
) -> None:
    """Record, top-down, each node's last cluster and the lambda at which it leaves it.

    A node that has not left has a negative lambda. Unused clusters keep their size of zero.
    """
    n_rows, n_clusters = linkage.shape[0] + 1, 1
    clusters[2 * n_rows - 2], lambdas[2 * n_rows - 2], out.sizes[0] = 0, -1.0, n_rows
    for merge in range(n_rows - 2, -1, -1):
        cluster, node_lambda = clusters[n_rows + merge], lambdas[n_rows + merge]
        first, second = to_int64(linkage[merge, 0]), to_int64(linkage[merge, 1])
        clusters[first] = clusters[second] = cluster
        lambdas[first] = lambdas[second] = node_lambda
        if node_lambda < 0.0:
            merge_lambda = 1.0 / linkage[merge, 2] if linkage[merge, 2] > 0.0 else math.inf
            splits = min(_get_size(linkage, first), _get_size(linkage, second)) >= min_size
            # Rows at distance zero are indistinguishable, so they all leave together.
            is_end = merge_lambda == math.inf
            splits = splits and not is_end
            lifetime = merge_lambda - out.births[cluster]
            out.deaths[cluster] = merge_lambda
            for child in (first, second):
                size = _get_size(linkage, child)
                if splits:
                    out.parents[n_clusters], out.sizes[n_clusters] = cluster, size
                    out.births[n_clusters] = merge_lambda
                    clusters[child] = n_clusters
                    n_clusters += 1
                elif size < min_size or is_end:
                    lambdas[child] = merge_lambda
                if splits or size < min_size or is_end:
                    out.stabilities[cluster] += lifetime * size


@item_kernel
def compare_subtrees(
    _item: int, tree: Clusters, max_size: int, below: Array, max_lambdas: Array, is_better: Array
) -> None:
    """Mark clusters at least as stable as their best descendants; find subtree maximum lambdas."""
    for cluster in range(below.shape[0] - 1, -1, -1):
        stability, parent = tree.stabilities[cluster], tree.parents[cluster]
        is_better[cluster] = stability >= below[cluster] and tree.sizes[cluster] <= max_size
        if cluster:
            below[parent] += stability if is_better[cluster] else below[cluster]
            max_lambdas[parent] = maximum(max_lambdas[parent], max_lambdas[cluster])


@item_kernel
def find_marked_ancestors(_item: int, parents: Array, marked: Array, ancestors: Array) -> None:
    """Find each cluster's highest marked ancestor, including itself, or -1."""
    for cluster in range(parents.shape[0]):
        above = ancestors[parents[cluster]] if cluster else -1
        ancestors[cluster] = cluster if above < 0 and marked[cluster] else above
