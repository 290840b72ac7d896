"""The dendrogram."""

from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.collections import LineCollection
from scipy.cluster import hierarchy

from gpuclust._arrays import to_host
from gpuclust._base import check_integer
from gpuclust._base.containers import read_host_array
from gpuclust.plot._canvas import FOREGROUND, LITERAL, label_axes, require_attribute, shorten_name
from gpuclust.plot._groups import Groups, read_labels

_MIXED = -1
_MAX_LEAVES = 300  # SciPy's layout recurses once or twice for each tree level.
_MAX_LABELED_LEAVES = 80


def _find_node_groups(matrix: np.ndarray, groups: Groups) -> list[int]:
    """Return the group of each node's leaves, ignoring noise, or `_MIXED` if there are several."""
    codes, noise = groups.codes.tolist(), groups.n_groups
    for first, second in matrix[:, :2].astype(np.intp).tolist():
        one, other = codes[first], codes[second]
        codes.append(one if other in (one, noise) else other if one == noise else _MIXED)
    return codes  # type: ignore[no-any-return]


def dendrogram(
    tree: Any,
    labels: Any = None,
    *,
    ax: Axes | None = None,
    names: Any = None,
    max_leaves: int = 30,
) -> Axes:
    """Plot the top of a hierarchy, with branches colored by cluster.

    Parameters
    ----------
    tree : fitted estimator or array of shape (n_samples - 1, 4)
        Anything with `linkage_matrix_`, or a linkage matrix in SciPy's format.
    labels : array of shape (n_samples,), optional
        The clusters; by default the estimator's. A branch with several clusters is dark gray.
    ax : Axes, optional
        Where to draw; by default, on a new figure.
    names : sequence of length n_samples, optional
        The labels of the leaves; by default, the row indices.
    max_leaves : int, default=30
        Lower merges are collapsed into leaves, which show their sizes in parentheses. At most 300.
    """
    if hasattr(tree, "fit"):
        matrix = require_attribute(tree, "linkage_matrix_", "a fitted hierarchy or linkage matrix")
        # HDBSCAN excludes non-finite rows from its tree, and labels them below -1.
        is_in_tree = to_host(tree.labels_) >= -1
        labels = tree.labels_ if labels is None else labels
    else:
        matrix = read_host_array(tree, "tree")
        is_in_tree = np.ones(len(matrix) + 1, bool)
    matrix = np.array(matrix, np.float64)
    hierarchy.is_valid_linkage(matrix, throw=True, name="tree")
    if check_integer("max_leaves", max_leaves, 2) > _MAX_LEAVES:
        raise ValueError(f"max_leaves must be at most {_MAX_LEAVES}; got {max_leaves}.")
    n_rows, rows, heights = len(matrix) + 1, np.flatnonzero(is_in_tree), matrix[:, 2]
    names = rows if names is None else read_labels(names, len(is_in_tree), "names")[rows]
    # Disconnected components are drawn as merging above all finite heights.
    heights[np.isinf(heights)] = 1.2 * heights[np.isfinite(heights)].max(initial=0) or 1
    groups, colors = None, [FOREGROUND] * (2 * n_rows)
    if labels is not None:
        labels = labels if is_in_tree.all() else read_labels(labels, len(is_in_tree))[rows]
        groups = Groups(labels, n_rows)
        codes = _find_node_groups(matrix, groups)
        colors = [FOREGROUND if code == _MIXED else groups.colors[code] for code in codes]
    layout = hierarchy.dendrogram(
        matrix, max_leaves, "lastp", no_plot=True, link_color_func=colors.__getitem__
    )
    leaves, is_truncated = layout["leaves"], n_rows > max_leaves
    xlabel = "Row, or (number of rows)" if is_truncated else ""
    ax = label_axes(ax, f"Dendrogram of {n_rows:,} rows", xlabel, "Height")
    links = np.stack([layout["icoord"], layout["dcoord"]], axis=2)
    ax.add_collection(LineCollection(list(links), colors=layout["color_list"], linewidths=1.3))
    positions = 5 + 10 * np.arange(len(leaves))
    if groups is not None:
        # A collapsed leaf may be a whole cluster, which then has no branch to color.
        leaf_colors = [colors[leaf] for leaf in leaves]
        ax.scatter(positions, 0 * positions, 14, leaf_colors, marker="s", clip_on=False, zorder=3)
        groups.add_legend(ax, "Cluster")
    texts = [
        shorten_name(names[leaf]) if leaf < n_rows else f"({matrix[leaf - n_rows, 3]:,.0f})"
        for leaf in leaves
    ]
    shown = len(leaves) if len(leaves) <= _MAX_LABELED_LEAVES else 0
    size = "small" if len(leaves) <= 25 else "x-small" if len(leaves) <= 45 else "xx-small"
    ax.set_xticks(positions[:shown], texts[:shown], rotation=90, fontsize=size, **LITERAL)
    ax.set(xlim=(0, 10 * len(leaves)), ylim=(0, 1.05 * heights.max() or 1))
    ax.tick_params(axis="x", length=0, pad=5)
    ax.spines["bottom"].set_visible(False)
    return ax
