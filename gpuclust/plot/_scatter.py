"""The scatter plot of an embedding."""

import numbers
from collections.abc import Mapping
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.colors import to_rgba_array

from gpuclust._arrays import Device
from gpuclust._base import check_choice, check_flag, check_real
from gpuclust._base.frames import get_column_names
from gpuclust._distances.core.metric_adapter import check_points_with_nan
from gpuclust.plot._canvas import LITERAL, get_axes, shorten_name
from gpuclust.plot._color_scale import COLOR_SCALES, ColorScale
from gpuclust.plot._frame import OutsideMarkers, find_bulk_extent, find_extent, has_equal_scales
from gpuclust.plot._groups import (
    GRAY,
    LARGE_PALETTE,
    MAX_LEGEND_ENTRIES,
    SMALL_PALETTE,
    Groups,
    get_categories,
    read_labels,
)
from gpuclust.plot._raster import PointImage, get_marker_diameter
from gpuclust.plot._tags import add_tags

_MAX_MARKERS = 50_000
# The size of a new plot with tags, in inches and square inches.
_AREA_PER_TAG, _MIN_AREA, _LEGEND_WIDTH = 2.4, 24, 2.8


def check_embedding(embedding: Any, name: str = "embedding") -> np.ndarray:
    """Return rows of two coordinates on the host, with NaN for rows that are not embedded."""
    points: np.ndarray = check_points_with_nan(embedding, Device(), name)
    if (n_columns := points.shape[1]) != 2:
        raise ValueError(f"{name} must have 2 columns; got {n_columns}. Select or embed into 2.")
    if not find_embedded(points).any():
        n_rows = f"{len(points):,}"
        raise ValueError(f"{name} contains NaN in {n_rows} of {n_rows} rows: nothing to draw.")
    return points


def find_embedded(points: np.ndarray) -> np.ndarray:
    """Return a mask of the rows without NaN, which UMAP gives to disconnected rows."""
    return ~(np.isnan(points[:, 0]) | np.isnan(points[:, 1]))  # type: ignore[no-any-return]


def _is_continuous(labels: Any, values: np.ndarray) -> bool:
    """Return whether `values` are continuous, and not integer labels with missing values."""
    if values.dtype.kind != "f" or "int" in str(getattr(labels, "dtype", "")).lower():
        return False
    known = values[np.isfinite(values)]
    return bool((known != np.round(known)).any()) or len(np.unique(known)) > MAX_LEGEND_ENTRIES


def _to_rgba_bytes(colors: Any) -> np.ndarray:
    return np.round(to_rgba_array(colors) * 255).astype(np.uint8)  # type: ignore[no-any-return]


def _set_limits(ax: Axes, extent: np.ndarray, columns: Any) -> None:
    """Set the limits. An embedding's axes have no units, so they get equal scales and no ticks."""
    ax.update_datalim(extent.T)
    ax.autoscale_view()
    if has_equal_scales(extent):
        ax.set_aspect("equal")
        if columns is None:
            ax.set(xticks=[], yticks=[])
    if columns is not None:
        ax.set_xlabel(shorten_name(columns[0]), **LITERAL)
        ax.set_ylabel(shorten_name(columns[1]), **LITERAL)


class PointColors:
    """A color for each row, from categorical or continuous labels."""

    def __init__(
        self,
        labels: Any,
        n_rows: int,
        noise: Any = -1,
        continuous: bool | None = None,
        names: Mapping[Any, str] | None = None,
        color_scale: str = "auto",
    ) -> None:
        check_choice("color_scale", color_scale, COLOR_SCALES)
        if not (names is None or isinstance(names, Mapping)):
            raise TypeError(f"names must be a dict of label to text; got {type(names).__name__}.")
        if names and (labels is None or continuous):
            raise ValueError("names needs labels that are groups, and not continuous values.")
        self.name = getattr(labels, "name", None)
        self.groups: Groups | None = None
        self.scale: ColorScale | None = None
        self.anchors: dict[int, np.ndarray] = {}
        self._has_names = bool(names)
        if labels is None:
            self.colors = _to_rgba_bytes(SMALL_PALETTE[0]).repeat(n_rows, 0)
            self.is_gray = np.zeros(n_rows, bool)
            return
        self.values = values = read_labels(labels, n_rows)
        has_categories = bool(get_categories(labels))
        if continuous is None:
            continuous = not (has_categories or names) and _is_continuous(labels, values)
        if not check_flag("continuous", continuous):
            self.groups = groups = Groups(
                labels if has_categories else values, n_rows, noise, names
            )
            self.colors = _to_rgba_bytes(groups.colors).take(groups.codes, axis=0)
            self.is_gray = groups.codes == groups.n_groups
            return
        if values.dtype.kind not in "biuf":
            raise TypeError(f"Continuous labels must be numbers; got {values.dtype}.")
        self.is_gray = ~np.isfinite(values)
        values = values.astype(np.float64)
        known = np.zeros(1) if self.is_gray.all() else values[~self.is_gray]
        self.scale = ColorScale(known, color_scale)
        self.colors = self.scale.mappable.to_rgba(
            np.where(self.is_gray, known[0], values), bytes=True
        )
        self.colors[self.is_gray] = _to_rgba_bytes(GRAY)

    def locate_groups(self, points: np.ndarray) -> None:
        """Find `anchors` if groups have names or repeated colors, and recolor adjacent groups."""
        if (groups := self.groups) is None:
            return
        has_repeated_colors = groups.n_groups > len(LARGE_PALETTE)
        if has_repeated_colors or self._has_names:
            self.anchors = groups.find_anchors(points)
        if has_repeated_colors:
            groups.separate_colors(self.anchors)
            self.colors = _to_rgba_bytes(groups.colors).take(groups.codes, axis=0)

    def draw_points(
        self,
        ax: Axes,
        points: np.ndarray,
        size: float | None = None,
        columns: Any = None,
        crop: bool = True,
    ) -> None:
        """Draw gray points first, and the rest shuffled so that no group hides another."""
        order = np.random.default_rng(0).permutation(len(points))
        if not (is_embedded := find_embedded(points)).all():
            order = order[is_embedded[order]]
        beneath = self.is_gray[order]
        order = np.concatenate([order[beneath], order[~beneath]])
        points, colors = points.take(order, axis=0), self.colors.take(order, axis=0)
        full_extent = find_extent(points)
        extent = find_bulk_extent(points) if crop else full_extent
        _set_limits(ax, extent, columns)
        if (extent != full_extent).any():
            ax.add_artist(OutsideMarkers(ax, points, colors))
        if len(points) > _MAX_MARKERS:
            ax.add_image(PointImage(ax, points, colors, size, shaded=self.scale is None))
            return
        area = ax.bbox.width * ax.bbox.height * (72 / ax.figure.dpi) ** 2
        diameter = size or max(get_marker_diameter(len(points), area), 1.2)
        data_limits = ax.dataLim.get_points().copy()
        ax.scatter(points[:, 0], points[:, 1], s=diameter**2, c=colors / 255, linewidths=0)
        ax.dataLim.set_points(data_limits)  # `scatter` extends them to the cropped points

    def add_legend(self, ax: Axes, name: str | None = None) -> None:
        """Add a legend or a color bar."""
        name = self.name if name is None else name
        name = "" if name is None else shorten_name(name)
        if self.groups is not None:
            self.groups.add_legend(ax, name)
        elif self.scale is not None:
            self.scale.add_color_bar(ax, name)


def _choose_figure_size(points: np.ndarray, crop: bool, n_groups: int) -> tuple[float, float]:
    """Return a size with the shape of the frame, and with space for tags and a legend."""
    extent = (find_bulk_extent if crop else find_extent)(points[find_embedded(points)])
    width, height = np.ptp(extent, axis=1)
    ratio = np.clip(width / height, 0.8, 2.2) if height and has_equal_scales(extent) else 1.3
    area = max(_AREA_PER_TAG * min(n_groups, MAX_LEGEND_ENTRIES), _MIN_AREA)
    return np.sqrt(area * ratio) + _LEGEND_WIDTH, np.sqrt(area / ratio) + 0.5


def _format_title(title: str | None, scores: Mapping[str, float] | None) -> str:
    parts = []
    for name, value in (scores or {}).items():
        is_whole = isinstance(value, numbers.Integral)
        parts.append(f"{name} {value:,}" if is_whole else f"{name} {float(value):.3f}")
    return "\n".join(filter(None, [title, ", ".join(parts)]))


def scatter(
    embedding: Any,
    labels: Any = None,
    *,
    ax: Axes | None = None,
    title: str | None = None,
    scores: Mapping[str, float] | None = None,
    legend: bool | str = True,
    noise: Any = -1,
    continuous: bool | None = None,
    size: float | None = None,
    names: Mapping[Any, str] | None = None,
    crop: bool = True,
    color_scale: str = "auto",
) -> Axes:
    """Plot a two-dimensional embedding, colored by cluster, class or a continuous value.

    Above 50,000 points it is rasterized, again for each zoom level and each saved file.

    Parameters
    ----------
    embedding : array or data frame of shape (n_samples, 2)
        On the host or on a GPU. A frame's column names label the axes. Rows with NaN, such as those
        that UMAP disconnects, are not drawn.
    labels : array or series of shape (n_samples,), optional
        Integers, text, categories or continuous values. Missing labels are gray. Above 10 groups
        colors repeat, so the 30 largest groups are also annotated in the plot.
    ax : Axes, optional
        Where to draw; by default, on a new figure.
    title : str, optional
    scores : dict of str to float, optional
        Written under the title.
    legend : bool or str, default=True
        Whether to add a legend or color bar. A string is its title; by default, the series' name.
    noise : label or None, default=-1
        The label to draw in gray, beneath the other points.
    continuous : bool, optional
        Whether `labels` are continuous. By default floats are, unless they are at most 30 integers.
    size : float, optional
        The marker diameter in points. By default it decreases with `n_samples`.
    names : dict of label to str, optional
        A text for each label, such as its keywords. It follows the label in the legend, and
        annotates the group in the plot, even with `legend=False`.
    crop : bool, default=True
        Whether to frame the bulk of the points if distant ones would take most of the area.
        Triangles on the border then point to the others, and a note counts them.
    color_scale : {"auto", "linear", "log", "percentile"}, default="auto"
        For continuous labels. "auto" is linear unless they are skewed.

    Examples
    --------
    >>> from matplotlib.figure import Figure
    >>> from gpuclust import plot
    >>> ax = plot.scatter([[0, 0], [1, 0], [0, 1]], [0, 1, -1], ax=Figure().subplots())
    >>> [text.get_text() for text in ax.get_legend().get_texts()]
    ['0', '1', 'noise']
    """
    points, heading = check_embedding(embedding), _format_title(title, scores)
    size = None if size is None else check_real("size", size, above=True)
    crop = check_flag("crop", crop)
    point_colors = PointColors(labels, len(points), noise, continuous, names, color_scale)
    point_colors.locate_groups(points)
    has_tags = bool(point_colors.anchors and (legend or names))
    figsize = None
    if has_tags and ax is None:
        figsize = _choose_figure_size(points, crop, len(point_colors.anchors))
    ax = get_axes(ax, figsize)
    columns = get_column_names(embedding) or [0]
    axis_names = columns if isinstance(columns[0], str) else None
    point_colors.draw_points(ax, points, size, axis_names, crop)
    if has_tags and point_colors.groups is not None:
        add_tags(ax, points, point_colors.groups, point_colors.anchors)
    if heading:
        ax.set_title(heading, fontsize="medium", **LITERAL)
    if legend:
        point_colors.add_legend(ax, legend if isinstance(legend, str) else None)
    return ax
