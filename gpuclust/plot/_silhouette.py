"""The silhouette plot."""

from typing import Any

import numpy as np
from matplotlib.axes import Axes

from gpuclust._base.containers import read_host_array
from gpuclust.plot._canvas import FOREGROUND, LITERAL, label_axes
from gpuclust.plot._groups import Groups

_MAX_STEPS = 2000
_SPACING = 0.015


def silhouette(values: Any, labels: Any, *, ax: Axes | None = None) -> Axes:
    """Plot the result of `gpuclust.metrics.silhouette_samples`, sorted within each cluster.

    A cluster's height is proportional to its size, and the dashed line is the mean of `values`.
    Only the 30 largest clusters are drawn.
    """
    values = read_host_array(values, "values", np.float64)
    if values.ndim != 1 or not len(values) or not (abs(values) <= 1 + 1e-6).all():
        raise ValueError("values must be a vector in the range [-1, 1], from silhouette_samples.")
    groups = Groups(labels, len(values))
    shown = groups.find_largest()
    title = f"Mean silhouette {values.mean():.3f}"
    if len(shown) < groups.n_groups:
        title += f" (the largest {len(shown)} of {groups.n_groups:,} clusters)"
    shown += [groups.n_groups] * bool(groups.sizes[-1])
    ax, total = label_axes(ax, title, "Silhouette", "Cluster (rows)"), groups.sizes[shown].sum()
    top, centers = 0.0, []
    for i in shown:
        descending = np.sort(values[groups.codes == i])[::-1]
        indices = np.linspace(0, len(descending) - 1, min(len(descending), _MAX_STEPS)).astype(int)
        edges = top + np.linspace(0, len(descending) / total, len(indices) + 1)
        color = groups.colors[i]
        ax.stairs(descending[indices], edges, orientation="horizontal", fill=True, color=color)
        centers.append((top + edges[-1]) / 2)
        top = edges[-1] + _SPACING
    names = [f"{groups.names[i]} ({groups.sizes[i]:,})" for i in shown]
    ax.set_yticks(centers, names, fontsize="small" if len(shown) < 16 else "x-small", **LITERAL)
    ax.axvline(0, color=FOREGROUND, linewidth=0.6)
    ax.axvline(values.mean(), color=FOREGROUND, linestyle="--", linewidth=1)
    ax.set(xlim=(min(values.min(), 0) - 0.05, 1), ylim=(top, -_SPACING))
    return ax
