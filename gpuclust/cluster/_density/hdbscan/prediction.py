"""Prediction from a fitted condensed tree. Distances are on the device, the rest on the host."""

from collections.abc import Iterator

import numpy as np

from gpuclust._arrays import Array, Device, get_device, to_host
from gpuclust._base.memory import require_memory
from gpuclust._distances.core.metric_dataset import MetricDataset
from gpuclust._distances.pairwise.dispatch import make_distance_matrix
from gpuclust._search.exact.base import Search
from gpuclust.cluster._density.hdbscan.condensed_tree import (
    CondensedTree,
    divide_lambdas,
    to_lambda,
)

# Caps lambdas before they are multiplied, since the lambda of distance zero is infinite.
_MAX_LAMBDA = 1e150


def attach_queries(
    search: Search, queries: MetricDataset, core: Array, k: int, alpha: float, tree: CondensedTree
) -> tuple[np.ndarray, np.ndarray]:
    """Return each query's last cluster, and the lambda at which it would leave it.

    A query attaches to the nearest by mutual reachability among its `2 * k` nearest stored rows.
    One at distance zero from a stored row gets that row's results, regardless of rounding.
    """
    xp, n_neighbors = search.xp, min(2 * k, search.n_rows)
    nearest, weights = xp.empty(queries.n_rows, np.int32), xp.empty(queries.n_rows)
    for rows in search.split_queries(queries, n_neighbors):
        topk = search.find_topk(queries, rows, n_neighbors)
        distances = topk.values[:, :n_neighbors]
        indices = xp.minimum(topk.indices[:, :n_neighbors], search.n_rows - 1)
        costs = xp.maximum(xp.maximum(distances / alpha, distances[:, k - 1 : k]), core[indices])
        costs[:, 0] = xp.where(distances[:, 0] == 0, 0, costs[:, 0])
        best = xp.arange(len(rows)), costs.argmin(axis=1)
        nearest[rows], weights[rows] = indices[best], costs[best]
    nearest = to_host(nearest)
    lambdas = np.minimum(to_lambda(to_host(weights)), tree.point_lambdas[nearest])
    return tree.point_clusters[nearest], lambdas


def find_exemplars(tree: CondensedTree) -> tuple[np.ndarray, np.ndarray]:
    """Return the rows with the maximum lambda in each labeled leaf, and their offsets by label."""
    is_leaf = np.bincount(tree.parents[1:], minlength=len(tree.parents)) == 0
    clusters, labels = tree.point_clusters, tree.labels[tree.point_clusters]
    rows = np.flatnonzero(is_leaf[clusters] & (tree.point_lambdas == tree.deaths[clusters]))
    rows = rows[labels[rows] >= 0]
    rows = rows[np.argsort(labels[rows], kind="stable")]
    return rows, np.searchsorted(labels[rows], np.arange(len(tree.selected)))


def compute_split_lambdas(tree: CondensedTree) -> np.ndarray:
    """Return the lambda at which each cluster splits from each selected one, or inf if nested."""
    parents, labels = tree.parents, tree.labels
    is_nested = labels[:, None] == np.arange(len(tree.selected))
    for cluster in range(len(parents) - 1, 0, -1):
        is_nested[parents[cluster]] |= is_nested[cluster]
    lambdas = np.where(is_nested, np.inf, tree.births[:, None])
    for cluster in range(1, len(parents)):
        np.minimum(lambdas[cluster], lambdas[parents[cluster]], out=lambdas[cluster])
    return lambdas


def iter_distances(
    queries: MetricDataset, stored: MetricDataset | None, rows: Array
) -> Iterator[tuple[slice, Array]]:
    """Yield blocks of the distances from `queries` to the stored `rows`."""
    columns = get_device(queries.points).put(rows)
    targets = queries if stored is None else stored.take_subset(columns)
    for span, block in make_distance_matrix(queries, targets, np.float64).iter_blocks():
        yield span, to_host(block[:, columns] if stored is None else block)


def allocate_memberships(n_rows: int, tree: CondensedTree) -> np.ndarray:
    """Return a zero membership matrix, or raise MemoryError if it would not fit."""
    shape = n_rows, len(tree.selected)
    size = 9 * (shape[0] + len(tree.parents)) * shape[1]
    description = f"The membership of {shape[0]:,} rows in {shape[1]:,} clusters"
    require_memory(Device(), size, description, "Pass fewer rows, or raise min_cluster_size.")
    return np.zeros(shape)


def compute_memberships(
    queries: MetricDataset,
    stored: MetricDataset | None,
    clusters: np.ndarray,
    lambdas: np.ndarray,
    tree: CondensedTree,
) -> np.ndarray:
    """Return each query's membership vector. `stored` is None for precomputed distances."""
    memberships = allocate_memberships(queries.n_rows, tree)
    if not memberships.size:
        return memberships
    (rows, offsets), split_lambdas = find_exemplars(tree), compute_split_lambdas(tree)
    for span, distances in iter_distances(queries, stored, rows):
        merge_lambdas = np.minimum(split_lambdas[clusters[span]], lambdas[span, None])
        proximity = to_lambda(np.fmin.reduceat(distances, offsets, axis=1))
        scores = np.fmin(proximity, _MAX_LAMBDA) * np.minimum(merge_lambdas, _MAX_LAMBDA)
        scores /= np.maximum(scores.sum(axis=1, keepdims=True), np.finfo(float).tiny)
        best = scores.argmax(axis=1)
        strength = divide_lambdas(merge_lambdas.max(axis=1), tree.deaths[tree.selected[best]])
        memberships[span] = scores * strength[:, None]
    return memberships
