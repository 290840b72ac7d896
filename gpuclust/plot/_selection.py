"""Plots of the results of `gpuclust.selection`."""

from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.lines import Line2D

from gpuclust._base import check_choice
from gpuclust.plot._canvas import (
    FOREGROUND,
    LITERAL,
    add_side_legend,
    label_axes,
    require_attribute,
    shorten_name,
)
from gpuclust.plot._groups import BLUE, LIGHT_BLUE, MAX_LEGEND_ENTRIES, RED, SMALL_PALETTE
from gpuclust.selection import KChoice, Stability
from gpuclust.selection._choice import CRITERIA

_RING_STYLE: dict[str, Any] = {"marker": "o", "markersize": 11, "fillstyle": "none", "color": RED}
_K_LABEL = "Number of clusters, k"
_BAND_HEIGHT = 0.64


def _draw_curve(ax: Axes, choice: KChoice, name: str, heights: np.ndarray) -> None:
    ax.plot(choice.ks, heights, "o-", color=BLUE, markersize=3.5)
    if (pick := choice.picks.get(name)) is not None:
        ax.plot(pick, heights[choice.ks == pick], markeredgewidth=1.8, **_RING_STYLE)


def _normalize_scores(values: np.ndarray) -> np.ndarray:
    """Scale finite values to the range from 0 to 1, and clip infinity to just above it."""
    finite = values[np.isfinite(values)]
    low, span = (finite.min(), np.ptp(finite)) if len(finite) else (0, 0)
    return np.minimum((values - low) / (span or 1), 1.15)  # type: ignore[no-any-return]


def k_scores(choice: KChoice, criterion: str | None = None, *, ax: Axes | None = None) -> Axes:
    """Plot the scores of `choose_k` against k, with a ring at each criterion's best k.

    Each criterion is scaled to fill a horizontal band. With `criterion`, only that one is plotted,
    in its own units, and the gap statistic has error bars.
    """
    picks = require_attribute(choice, "picks", "the result of choose_k")
    if criterion is not None:
        name = CRITERIA[check_choice("criterion", criterion, choice.scores)].title
        title = f"{name} picks k = {picks[criterion]}" if criterion in picks else name
        ax, values = label_axes(ax, title, _K_LABEL, name), choice.scores[criterion]
        _draw_curve(ax, choice, criterion, values)
        if criterion == "gap":
            ax.errorbar(choice.ks, values, choice.gap_errors, fmt="none", color=BLUE, capsize=2)
    else:
        title = "The criteria disagree" if choice.disagree else f"The criteria pick k = {choice.k}"
        ax = label_axes(ax, title if picks else "No criterion can choose", _K_LABEL, "")
        names = []
        for band, (name, values) in enumerate(choice.scores.items()):
            _draw_curve(ax, choice, name, _BAND_HEIGHT * (_normalize_scores(values) - 0.5) - band)
            ax.axhspan(-band - 0.47, -band + 0.47, color="#F2F2F2", linewidth=0, zorder=0)
            names.append(f"{CRITERIA[name].title}\n{CRITERIA[name].best}: {picks.get(name, '-')}")
        ax.set_yticks(-np.arange(len(names)), names, fontsize="small")
        ax.set_ylim(0.5 - len(names), 0.5)
        ax.tick_params(axis="y", length=0)
        ax.spines["left"].set_visible(False)
    ax.locator_params(axis="x", integer=True, nbins=12)
    return ax


def stability(result: Stability, *, ax: Axes | None = None, by_cluster: bool = False) -> Axes:
    """Plot the result of `gpuclust.selection.stability`: a bar for each mean, a dot for each run.

    With `by_cluster`, plot the mean Jaccard index of the 30 least stable clusters.
    """
    score_name = require_attribute(result, "measure", "the result of stability")
    if not by_cluster:
        ax = label_axes(ax, "Agreement with the reference fit", score_name, "")
        names = list(map(shorten_name, result.scores))
        for row, scores in enumerate(result.scores.values()):
            ax.barh(row, scores.mean(), 0.6, color=LIGHT_BLUE)
            ax.plot(scores, [row] * len(scores), "o", color=FOREGROUND, markersize=3, clip_on=False)
    elif result.cluster_scores:
        ax = label_axes(ax, "Stability of each cluster", "Mean Jaccard index", "Cluster (rows)")
        shown, cluster_scores = result.least_stable(MAX_LEGEND_ENTRIES), result.cluster_scores
        names = [f"{result.clusters[i]} ({result.sizes[i]:,})" for i in shown]
        thickness, handles = 0.7 / len(cluster_scores), list[Line2D]()
        for number, scores in enumerate(cluster_scores.values()):
            color = SMALL_PALETTE[number]
            rows = np.arange(len(shown)) + thickness * (number + 0.5) - 0.35
            ax.barh(rows, scores[shown], thickness, color=color)
            handles.append(Line2D([], [], ls="", marker="s", color=color))
        add_side_legend(ax, handles, list(cluster_scores))
    else:
        raise ValueError("by_cluster=True needs the stability of a clustering, not an embedding.")
    ax.set_yticks(range(len(names)), names, fontsize="small", **LITERAL)
    lowest = 0 if by_cluster else min(0, *(scores.min() for scores in result.scores.values()))
    ax.set(xlim=(lowest, 1), ylim=(len(names) - 0.5, -0.5))
    return ax
