"""The scree plot."""

from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.ticker import PercentFormatter

from gpuclust._arrays import to_host
from gpuclust._base import check_real
from gpuclust.plot._canvas import FOREGROUND, add_legend, label_axes, require_attribute
from gpuclust.plot._groups import BLUE, ORANGE

_MAX_BARS = 60


def scree(model: Any, *, ax: Axes | None = None, threshold: float | None = None) -> Axes:
    """Plot the explained variance ratio of each component of a fitted `PCA`, and its running sum.

    With a `threshold` such as 0.9, show how many components are needed to reach it.
    """
    ratios = to_host(require_attribute(model, "explained_variance_ratio_", "a fitted PCA"))
    if threshold is not None:
        check_real("threshold", threshold, 0, 1, above=True)
    numbers, totals = np.arange(1, len(ratios) + 1), np.cumsum(ratios, dtype=np.float64)
    ax = label_axes(ax, "Scree plot", "Component", "Explained variance")
    is_small = len(ratios) <= _MAX_BARS
    bars = ax.bar(numbers, ratios, 0.8 if is_small else 1, color=BLUE, antialiased=is_small)
    (line,) = ax.plot(numbers, totals, color=ORANGE, marker="o" if is_small else "", markersize=4)
    handles, names = [line, bars[0]], ["Cumulative", "Each component"]
    if threshold is not None:
        handles.append(ax.axhline(threshold, color=FOREGROUND, linestyle="--", linewidth=0.8))
        enough = numbers[totals >= threshold - 1e-6]
        names.append(f"{100 * threshold:g}%: {f'{enough[0]} needed' if len(enough) else 'not met'}")
    add_legend(ax, handles, names, loc="best")
    ax.set(xlim=(0.4, len(ratios) + 0.6), ylim=(0, 1.03))
    ax.locator_params(axis="x", integer=True, min_n_ticks=1)
    ax.yaxis.set_major_formatter(PercentFormatter(1))
    return ax
