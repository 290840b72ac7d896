"""Linear, logarithmic and percentile color scales for continuous values."""

import functools
import itertools
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.cm import ScalarMappable
from matplotlib.colors import FuncNorm, LogNorm, Normalize

from gpuclust.plot._canvas import LITERAL

COLOR_SCALES = ("auto", "linear", "log", "percentile")
# Values are skewed if their central 80% take less than this fraction of the colors.
_MIN_CENTRAL_RANGE = 0.25
_QUANTILES = np.linspace(0, 1, 201)


def _is_skewed(quantiles: np.ndarray) -> bool:
    low, high = np.interp([0.1, 0.9], _QUANTILES, quantiles)
    return bool(high - low < _MIN_CENTRAL_RANGE * np.ptp(quantiles))


def _choose_scale(quantiles: np.ndarray) -> str:
    if not _is_skewed(quantiles) or len(np.unique(quantiles)) < 3:
        return "linear"
    return "log" if quantiles[0] > 0 and not _is_skewed(np.log(quantiles)) else "percentile"


def _format_ticks(ticks: np.ndarray) -> list[str]:
    """Return distinct numbers as the shortest distinct texts."""
    for precision in range(3, 18):
        texts = [f"{float(f'{tick:.{precision}g}'):,.{precision + 4}g}" for tick in ticks]
        if len(set(texts)) == len(texts):
            break
    return texts


class ColorScale:
    """Maps finite `values` to viridis. `kind` is one of `COLOR_SCALES`."""

    def __init__(self, values: np.ndarray, kind: str) -> None:
        quantiles = np.quantile(values, _QUANTILES, method="nearest")
        low, high = quantiles[[0, -1]]
        if kind == "log" and low <= 0:
            raise ValueError(f"color_scale='log' needs positive labels; the minimum is {low:g}.")
        self.kind = _choose_scale(quantiles) if kind == "auto" or low == high else kind
        # Ties, such as the zeros of sparse counts, get one color and no range of their own.
        self._knots = np.unique(quantiles)
        norm = LogNorm(low, high) if self.kind == "log" else Normalize(low, high)
        if self.kind == "percentile":
            ranks = np.linspace(0, 1, len(self._knots))
            forward = functools.partial(np.interp, xp=self._knots, fp=ranks)
            inverse = functools.partial(np.interp, xp=ranks, fp=self._knots)
            norm = FuncNorm((forward, inverse), low, high)
        self._norm, self.mappable = norm, ScalarMappable(norm, "viridis")

    def bin_values(
        self, values: np.ndarray, n_bins: int
    ) -> tuple[np.ndarray, list[str], list[Any]]:
        """Return each value's bin, and the range and color of each of at most `n_bins` bins."""
        edges = np.unique(self._norm.inverse(np.linspace(0, 1, n_bins + 1)))
        texts = _format_ticks(edges)
        names = [f"{low} to {high}" for low, high in itertools.pairwise(texts)] or texts
        colors = self.mappable.cmap(np.linspace(0, 1, len(names)))
        return (
            np.searchsorted(edges[1:-1], values, "right"),
            names,
            list(map(tuple, colors.tolist())),
        )

    def add_color_bar(self, ax: Axes, name: str) -> None:
        """Add a color bar in the units of the values, whose label names a nonlinear scale."""
        bar = ax.figure.colorbar(self.mappable, ax=ax, shrink=0.7)
        if self.kind == "percentile":
            ticks = np.unique(np.quantile(self._knots, np.linspace(0, 1, 6), method="nearest"))
            bar.set_ticks(ticks.tolist(), labels=_format_ticks(ticks))
        suffix = "" if self.kind == "linear" else f" ({self.kind} scale)"
        bar.set_label(f"{name}{suffix}".lstrip(), **LITERAL)
