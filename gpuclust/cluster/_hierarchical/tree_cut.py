"""Flat clusters from a linkage matrix, on the host."""

import heapq

import numpy as np

from gpuclust_kernels.cluster.hierarchical.linkage_matrix import propagate_labels


def count_at_height(heights: np.ndarray, height: float) -> int:
    """Count the clusters that remain if no merge is made at `height` or above."""
    return int(np.count_nonzero(heights >= height)) + 1


def cut_tree(children: np.ndarray, n_clusters: int, *, by_node: bool = False) -> np.ndarray:
    """Label the clusters that exist before the last `n_clusters - 1` merges.

    Labels match scikit-learn's: they follow the positions in a heap of the tree's nodes, or the
    node indices (`by_node`) where it would have stopped merging early.
    """
    n_rows = len(children) + 1
    n_merges, heap = n_rows - n_clusters, [2 - 2 * n_rows]
    for first, second in children[n_merges:][::-1].tolist():
        heapq.heappush(heap, -first)
        heapq.heapreplace(heap, -second)
    roots, labels = -np.array(heap), np.empty(2 * n_rows - 1, np.int32)
    labels[np.sort(roots) if by_node else roots] = np.arange(n_clusters)
    propagate_labels(1, int(n_merges), np.ascontiguousarray(children, np.int64), labels)
    return labels[:n_rows].copy()
