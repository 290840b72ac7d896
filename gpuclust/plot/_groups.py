"""Converts labels to groups, each with a name and a color."""

import re
from collections.abc import Mapping
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.lines import Line2D
from scipy.spatial.distance import cdist

from gpuclust._arrays import to_host
from gpuclust._base.frames import is_missing
from gpuclust.plot._canvas import add_side_legend, count_legend_rows, shorten_name

# Palettes for color-blind readers: Okabe and Ito's, and Paul Tol's "muted" with black.
SMALL_PALETTE = ("#0072B2", "#E69F00", "#009E73", "#CC79A7", "#56B4E9", "#D55E00")
BLUE, ORANGE, _, _, LIGHT_BLUE, RED = SMALL_PALETTE
LARGE_PALETTE = (
    *("#332288", "#CC6677", "#117733", "#88CCEE", "#882255"),
    *("#DDCC77", "#44AA99", "#AA4499", "#999933", "#000000"),
)
GRAY = "#BBBBBB"
MAX_LEGEND_ENTRIES = 30
_ROWS_FOR_ANCHOR = 200
_MAX_ANCHORS = 1000
_MAX_MULTICOLUMN_LENGTH = 12


def get_palette(n_colors: int) -> list[str]:
    """Return `n_colors` colors, which repeat after ten."""
    colors = SMALL_PALETTE if n_colors <= len(SMALL_PALETTE) else LARGE_PALETTE
    return [colors[i % len(colors)] for i in range(n_colors)]


def read_labels(labels: Any, n_rows: int, name: str = "labels") -> np.ndarray:
    """Return `n_rows` labels on the host, with None or NaN for missing values."""
    host_labels = to_host(labels)
    values = np.asarray(host_labels)
    if isinstance(host_labels, np.ma.MaskedArray):
        fill_value: Any = np.nan if values.dtype.kind in "iuf" else None
        values = np.where(np.ma.getmaskarray(host_labels), fill_value, values)
    elif values.dtype.kind in "US" and not isinstance(host_labels, np.ndarray):
        values = np.asarray(host_labels, object)  # NumPy would turn NaN into "nan"
    if values.shape not in ((n_rows,), (n_rows, 1)):
        raise ValueError(f"{name} has shape {values.shape}, but there are {n_rows} rows.")
    return values.reshape(-1)


def get_categories(labels: Any) -> list[Any]:
    """Return the categories of a pandas or polars series, in their declared order."""
    dtype: Any = getattr(labels, "dtype", None)
    return list(dtype.categories) if type(dtype).__name__ in ("CategoricalDtype", "Enum") else []


def _find_unique(values: np.ndarray) -> tuple[list[Any], np.ndarray]:
    """Return the unique values, and each row's index among them."""
    if values.dtype.kind in "biufM":
        distinct = np.unique(values)
        unique = list(distinct) if values.dtype.kind == "M" else distinct.tolist()
        return unique, np.searchsorted(distinct, values)
    # Hashing millions of strings is several times faster than sorting them.
    items = values.tolist()
    code_map = {item: i for i, item in enumerate(dict.fromkeys(items))}
    return list(code_map), np.fromiter(map(code_map.__getitem__, items), np.intp, len(items))


def _get_sort_key(label: Any) -> tuple[bool, Any]:
    """Return a key that sorts text after numbers, and "type 2" before "type 10"."""
    if not isinstance(label, str):
        return False, label
    return True, re.sub(r"\d+", lambda digits: digits[0].zfill(20), label)


def _format_label(label: Any) -> str:
    if isinstance(label, bytes):
        label = label.decode(errors="backslashreplace")
    return shorten_name(int(label) if isinstance(label, float) and label.is_integer() else label)


class Groups:
    """`codes` index `names`, `sizes` and `colors`. The last entry is for noise and missing.

    `tags` are the texts that the argument `names` has for the labels, or else the labels.
    """

    def __init__(
        self, labels: Any, n_rows: int, noise: Any = -1, names: Mapping[Any, str] | None = None
    ) -> None:
        unique, codes = _find_unique(read_labels(labels, n_rows))
        missing = [is_missing(value) for value in unique]
        indices = [i for i, value in enumerate(unique) if not (missing[i] or value == noise)]
        ranks = {category: i for i, category in enumerate(get_categories(labels))}
        indices.sort(key=lambda i: (ranks.get(unique[i], 0), _get_sort_key(unique[i])))
        code_map = np.full(len(unique), len(indices), np.int32)
        code_map[indices] = np.arange(len(indices))
        has_noise = len(indices) + sum(missing) < len(unique)
        gray_names = ["noise"] * has_noise + ["missing"] * any(missing)
        self.n_groups, self.codes = len(indices), code_map[codes]
        self.names = [*(_format_label(unique[i]) for i in indices), " or ".join(gray_names)]
        self.tags = self.names.copy()
        for code, index in enumerate(indices):
            if names and (text := names.get(unique[index])):
                self.tags[code] = shorten_name(text)
                self.names[code] += f": {self.tags[code]}"
        self.sizes = np.bincount(self.codes, minlength=self.n_groups + 1)
        self.colors = [*get_palette(self.n_groups), GRAY]

    def find_largest(self, max_count: int = MAX_LEGEND_ENTRIES) -> list[int]:
        """Return the sorted indices of the largest groups, as many as fit in a legend."""
        return sorted(np.argsort(-self.sizes[:-1], kind="stable")[:max_count].tolist())

    def find_anchors(self, points: np.ndarray) -> dict[int, np.ndarray]:
        """Return a point in the densest part of each large group, the largest group first."""
        order, offsets = np.argsort(self.codes, kind="stable"), np.cumsum(self.sizes) - self.sizes
        anchors = {}
        for code in np.argsort(-self.sizes[:-1], kind="stable")[:_MAX_ANCHORS].tolist():
            size = self.sizes[code]
            sample = points[order[offsets[code] :][: size : -(-size // _ROWS_FOR_ANCHOR)]]
            if len(sample := sample[~np.isnan(sample).any(axis=1)]):
                # The median of a curved or split group may lie in another group.
                distances, rank = cdist(sample, sample, "chebyshev"), len(sample) // 3
                anchors[code] = sample[np.partition(distances, rank)[:, rank].argmin()]
        return anchors

    def separate_colors(self, anchors: dict[int, np.ndarray]) -> None:
        """Give each group in turn the color whose nearest earlier use is the farthest."""
        positions = np.array(list(anchors.values()), float)
        distances = np.full((len(anchors), len(LARGE_PALETTE)), np.inf)
        for index, code in enumerate(anchors):
            color_index = distances[index].argmax()
            self.colors[code] = LARGE_PALETTE[color_index]
            nearest = distances[:, color_index]
            np.minimum(nearest, np.hypot(*(positions - positions[index]).T), out=nearest)

    def add_legend(self, ax: Axes, title: str | None) -> None:
        """List the largest groups and the gray one."""
        largest = self.find_largest()
        if any(len(self.names[i]) > _MAX_MULTICOLUMN_LENGTH for i in largest):
            # Fewer entries in one column, since several columns would need unreadably short names.
            max_count = max(count_legend_rows(ax, title) - 2, len(LARGE_PALETTE))
            largest = self.find_largest(min(max_count, MAX_LEGEND_ENTRIES))
        shown = largest + [self.n_groups] * bool(self.sizes[-1])
        handles = [Line2D([], [], ls="", marker="o", color=self.colors[i]) for i in shown]
        names = [self.names[i] for i in shown]
        if self.n_groups > len(largest):
            handles.insert(len(largest), Line2D([], [], ls=""))
            names.insert(len(largest), f"{self.n_groups - len(largest):,} more")
        add_side_legend(ax, handles, names, title)
