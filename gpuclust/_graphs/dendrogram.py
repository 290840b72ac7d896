"""Linkage matrices in SciPy's format."""

import numpy as np

from gpuclust._arrays import Array, to_host
from gpuclust_kernels.cluster.hierarchical.linkage_matrix import link_merges


def check_linkage_matrix(matrix: Array, leaf_count: int) -> np.ndarray:
    """Check that `linkage_matrix_` is a tree with `leaf_count` leaves; return it on the host."""
    linkage = np.asarray(to_host(matrix), np.float64)
    if linkage.shape != (expected := (leaf_count - 1, 4)):
        raise ValueError(f"linkage_matrix_ has shape {linkage.shape}; expected {expected}.")
    children, nodes = linkage[:, :2], np.arange(leaf_count, 2 * leaf_count - 1)
    is_ordered = ((children >= 0) & (children < nodes[:, None])).all()
    if not is_ordered or np.bincount(children.astype(np.intp).reshape(-1)).max() > 1:
        raise ValueError("linkage_matrix_ must merge each node once, after that node is formed.")
    return linkage


def build_linkage_matrix(sources: Array, targets: Array, weights: Array) -> np.ndarray:
    """Return the host linkage matrix of n - 1 ordered merges, each given by one point per side."""
    n_leaves = len(weights) + 1
    linkage, parents = np.empty((n_leaves - 1, 4)), np.empty(n_leaves, np.int32)
    linkage[:, 2] = to_host(weights)
    ends = (np.ascontiguousarray(to_host(end), np.int32) for end in (sources, targets))
    link_merges(1, *ends, parents, np.empty((n_leaves, 2), np.int64), linkage)
    return linkage
