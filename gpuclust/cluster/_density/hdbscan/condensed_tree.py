"""HDBSCAN's condensed tree and cluster selection, on the host. A lambda is 1 / distance."""

from typing import NamedTuple

import numpy as np

from gpuclust._arrays import Array
from gpuclust_kernels.cluster.density import condensed_tree
from gpuclust_kernels.cluster.density.condensed_tree import Clusters

# Large enough that rounding never equates a capped lambda with the finite one below it.
_LAMBDA_MARGIN = 1e-9


class SelectionParams(NamedTuple):
    """The validated parameters of cluster selection."""

    min_size: int
    max_size: int
    select_leaves: bool
    epsilon: float
    allow_root: bool


class CondensedTree(NamedTuple):
    """The condensed tree and the selected clusters.

    By row: its last cluster, and the lambda at which it leaves it. By cluster: its parent, its
    birth and death lambdas, the maximum lambda in its subtree, and the label of its selected
    ancestor or -1. By label: the selected cluster, and the minimum lambda of its members.
    """

    point_clusters: np.ndarray
    point_lambdas: np.ndarray
    parents: np.ndarray
    births: np.ndarray
    deaths: np.ndarray
    max_lambdas: np.ndarray
    labels: np.ndarray
    selected: np.ndarray
    min_lambdas: np.ndarray

    def assign_labels(
        self, clusters: np.ndarray, lambdas: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        """Return labels and probabilities, given rows' last clusters and their lambdas."""
        labels = self.labels[clusters]
        if not len(self.selected):
            return labels, np.zeros(len(labels))
        labels[lambdas < self.min_lambdas[labels]] = -1
        return labels, divide_lambdas(lambdas, self.deaths[self.selected][labels]) * (labels >= 0)

    def compute_outlier_scores(self) -> np.ndarray:
        """Return GLOSH scores: 1 - each row's lambda / the maximum in its cluster's subtree."""
        return 1 - divide_lambdas(self.point_lambdas, self.max_lambdas[self.point_clusters])


def divide_lambdas(lambdas: np.ndarray, max_lambdas: np.ndarray) -> np.ndarray:
    """Return the ratio of two lambdas, clipped to 1. It is 1 if both are zero or infinite."""
    with np.errstate(divide="ignore", invalid="ignore"):
        return np.fmin(lambdas / max_lambdas, 1.0)  # type: ignore[no-any-return]


def to_lambda(distances: np.ndarray) -> np.ndarray:
    """Return the inverse of distances."""
    with np.errstate(divide="ignore", over="ignore"):
        return 1 / np.abs(distances)  # type: ignore[no-any-return]


def _find_ancestors(parents: np.ndarray, marked: np.ndarray) -> np.ndarray:
    ancestors = np.empty(len(parents), np.int64)
    condensed_tree.find_marked_ancestors(1, parents, marked, ancestors)
    return ancestors


def _apply_epsilon(clusters: Clusters, ancestors: Array, params: SelectionParams) -> Array:
    """Replace clusters born at a distance below `epsilon` by their first ancestor born above."""
    parents, birth_distances = clusters.parents, to_lambda(clusters.births)
    marked = ancestors == np.arange(len(ancestors))
    pending = np.flatnonzero(marked & (birth_distances < params.epsilon))
    while len(pending):
        pending = np.unique(parents[pending])
        pending = pending if params.allow_root else pending[pending > 0]
        marked[pending] = True
        pending = pending[birth_distances[pending] <= params.epsilon]
    return _find_ancestors(parents, marked)


def _cap_lambdas(clusters: Array, lambdas: Array, tree: Clusters, params: SelectionParams) -> None:
    """Replace infinite lambdas, in place, by just over their cluster's largest finite one.

    Scores are ratios of lambdas, so an infinite one would give every other row probability 0.
    """
    if not (is_infinite := lambdas == np.inf).any():
        return
    last = tree.births.copy()
    np.maximum.at(last, clusters[~is_infinite], lambdas[~is_infinite])
    ends = np.where(last > 0, last * (1 + _LAMBDA_MARGIN), 1.0)
    if params.allow_root and params.epsilon:
        # Rows at distance zero must still pass the root's membership threshold, 1 / epsilon.
        ends = np.maximum(ends, (1 + _LAMBDA_MARGIN) / params.epsilon)
    np.copyto(tree.deaths, ends, where=tree.deaths == np.inf)
    lambdas[is_infinite] = tree.deaths[clusters[is_infinite]]


def build_condensed_tree(linkage: np.ndarray, params: SelectionParams) -> CondensedTree:
    """Condense a linkage matrix, and select clusters."""
    n_rows = len(linkage) + 1
    capacity = 2 * (n_rows // params.min_size) + 1
    clusters, lambdas = np.empty(2 * n_rows - 1, np.int32), np.empty(2 * n_rows - 1)
    tree = Clusters(*np.zeros((2, capacity), np.int64), *np.zeros((3, capacity)))
    condensed_tree.condense_tree(1, linkage, params.min_size, clusters, lambdas, tree)
    n_clusters = np.count_nonzero(tree.sizes)
    tree = Clusters(*(part[:n_clusters].copy() for part in tree))
    clusters, lambdas = clusters[:n_rows].copy(), lambdas[:n_rows].copy()
    _cap_lambdas(clusters, lambdas, tree, params)
    parents, births, deaths = tree.parents, tree.births, tree.deaths
    max_lambdas, marked, below = deaths.copy(), np.empty(n_clusters, bool), np.zeros(n_clusters)
    condensed_tree.compare_subtrees(1, tree, params.max_size, below, max_lambdas, marked)
    if params.select_leaves:
        marked = np.bincount(parents, minlength=n_clusters) == 0
    marked[0] &= params.allow_root
    ancestors = _find_ancestors(parents, marked)
    if params.epsilon:
        ancestors = _apply_epsilon(tree, ancestors, params)
    selected = np.flatnonzero(ancestors == np.arange(n_clusters))
    # The root has no birth, so its members are the rows that remain until its death or epsilon.
    root_lambda = 1 / params.epsilon if params.epsilon else deaths[0]
    min_lambdas = np.where(selected == 0, root_lambda, births[selected])
    labels = np.where(ancestors < 0, -1, np.searchsorted(selected, ancestors))
    return CondensedTree(
        clusters, lambdas, parents, births, deaths, max_lambdas, labels, selected, min_lambdas
    )


def cut_linkage(linkage: np.ndarray, distance: float, min_size: int) -> np.ndarray:
    """Label the clusters formed below `distance`. Those under the minimum size get -1."""
    n_rows = len(linkage) + 1
    # Nodes are numbered from the root, so that parents precede their children.
    parents = np.zeros(2 * n_rows - 1, np.int64)
    parents[2 * n_rows - 2 - linkage[:, :2].astype(np.int64)] = np.arange(n_rows - 1)[::-1, None]
    is_cluster = (linkage[:, 2] < distance) & (linkage[:, 3] >= min_size)
    marked = np.r_[is_cluster[::-1], np.full(n_rows, min_size <= 1)]
    ancestors = _find_ancestors(parents, marked)[::-1][:n_rows]
    groups, labels = np.unique(ancestors, return_inverse=True)
    return labels - int(groups[0] < 0)
