"""The patterns of missing values."""

from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.colors import ListedColormap
from matplotlib.patches import Patch

from gpuclust._base import check_integer
from gpuclust.impute import MissingSummary, summarize_missing
from gpuclust.plot._canvas import LITERAL, add_side_legend, label_axes, shorten_name
from gpuclust.plot._groups import RED

_COLORS = {"present": "#DDDDDD", "missing": RED}
_MAX_COLUMNS = 30


def missing_values(X: Any, *, ax: Axes | None = None, max_patterns: int = 15) -> Axes:
    """Plot which columns are missing together: a stripe for each pattern, the most common first.

    `X` is an array, a data frame, or the result of `gpuclust.impute.summarize_missing`. With over
    30 columns, those with the most missing values are drawn.
    """
    check_integer("max_patterns", max_patterns, 1)
    summary = X if isinstance(X, MissingSummary) else summarize_missing(X, test=False)
    n_missing, counts = np.asarray(summary.n_missing), summary.counts[:max_patterns]
    columns = np.sort(np.argsort(-n_missing, kind="stable")[:_MAX_COLUMNS])
    incomplete = summary.counts[summary.patterns.any(axis=1)].sum()
    xlabel, ylabel = "Rows with this pattern", "Column (missing values)"
    if len(counts) < len(summary.counts):
        xlabel += f": the most common {len(counts)} of {len(summary.counts):,}"
    if len(columns) < len(n_missing):
        ylabel += f": {len(columns)} of {len(n_missing):,}"
    title = f"Missing values in {incomplete:,} of {summary.n_rows:,} rows"
    ax = label_axes(ax, title, xlabel, ylabel)
    patterns, colors = summary.patterns[:max_patterns, columns].T, list(_COLORS.values())
    ax.pcolormesh(patterns, cmap=ListedColormap(colors), vmin=0, vmax=1, edgecolors="white", lw=1)
    names = [f"{shorten_name(summary.names[i])} ({n_missing[i]:,})" for i in columns]
    size = "small" if len(columns) <= 20 else "x-small"
    ax.set_yticks(np.arange(len(columns)) + 0.5, names, fontsize=size, **LITERAL)
    texts = [f"{n_rows:,}" for n_rows in counts]
    rotation = 90 if len(counts) * len(texts[0]) > 30 else 0
    ax.set_xticks(np.arange(len(counts)) + 0.5, texts, fontsize="small", rotation=rotation)
    ax.set_ylim(len(columns), 0)
    ax.tick_params(length=0)
    ax.spines[:].set_visible(False)
    add_side_legend(ax, [Patch(color=color) for color in colors], list(_COLORS))
    return ax
