"""Plots for density-based clustering."""

from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.ticker import StrMethodFormatter

from gpuclust._arrays import to_host
from gpuclust.plot._canvas import FOREGROUND, label_axes, require_attribute
from gpuclust.plot._groups import BLUE, ORANGE, Groups

_MAX_BARS = 2000


def _format_row_axis(ax: Axes) -> None:
    ax.xaxis.set_major_formatter(StrMethodFormatter("{x:,.0f}"))
    ax.locator_params(axis="x", integer=True, nbins=5)


def k_distance(curve: Any, *, ax: Axes | None = None) -> Axes:
    """Plot the result of `gpuclust.cluster.k_distance_curve`, with its knee and `eps`."""
    distances = to_host(require_attribute(curve, "distances", "the result of k_distance_curve"))
    ax = label_axes(ax, "k-distance curve", "Rows, sorted by distance", "Distance to kth neighbor")
    ax.plot(distances, color=BLUE)
    ax.axhline(curve.eps, color=FOREGROUND, linestyle="--", linewidth=0.8)
    ax.plot(curve.knee, curve.eps, "o", color=ORANGE)
    note, blend = f"knee: eps = {curve.eps:.3g}", ax.get_yaxis_transform()
    ax.annotate(note, (0, curve.eps), (6, 4), blend, "offset points", color=FOREGROUND)
    ax.set_ylim(bottom=0)
    _format_row_axis(ax)
    return ax


def reachability(model: Any, labels: Any = None, *, ax: Axes | None = None) -> Axes:
    """Plot the reachability distances of a fitted `OPTICS`, colored by `labels` or `labels_`.

    An unreachable row has a bar of full height. Above 2,000 rows, each bar is the maximum of
    several rows, so that no peak between clusters is lost.
    """
    order = to_host(require_attribute(model, "ordering_", "a fitted OPTICS"))
    groups = Groups(model.labels_ if labels is None else labels, len(order))
    heights = to_host(model.reachability_)[order]
    top = 1.08 * heights[np.isfinite(heights)].max(initial=0) or 1
    step = -(-len(order) // _MAX_BARS)
    edges = np.append(np.arange(0, len(order), step), len(order))
    bars = np.minimum(np.maximum.reduceat(heights, edges[:-1]), top)
    codes = groups.codes[order[(edges[:-1] + edges[1:]) // 2]]
    colors = np.array(groups.colors)[codes]
    ax = label_axes(ax, "Reachability", "Rows, in cluster order", "Reachability distance")
    for color in np.unique(colors):
        values = np.where(colors == color, bars, np.nan)
        # The outline keeps a bar visible when it is thinner than a pixel.
        ax.stairs(values, edges, fill=True, facecolor=color, edgecolor=color, linewidth=0.5)
    ax.set(xlim=(-0.01 * len(order), len(order)), ylim=(0, top))
    _format_row_axis(ax)
    groups.add_legend(ax, "Cluster")
    return ax
