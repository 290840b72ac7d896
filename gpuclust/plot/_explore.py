"""An interactive scatter plot for notebooks, on jupyter-scatter."""

import importlib.util
from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np

from gpuclust._base import check_integer
from gpuclust._base.columns import Column, parse_columns
from gpuclust.plot._canvas import escape_controls, shorten_name
from gpuclust.plot._frame import find_bulk_extent, has_equal_scales
from gpuclust.plot._groups import BLUE, GRAY, MAX_LEGEND_ENTRIES
from gpuclust.plot._raster import get_marker_diameter
from gpuclust.plot._scatter import PointColors, check_embedding, find_embedded
from gpuclust.selection._keywords import read_texts

_MAX_HOVER_COLUMNS = 20
MAX_TEXT_LENGTH = 400
_COLOR_BINS = 12
# In pixels. The range of each scale spans the height, and the notebook sets the width.
_MIN_NOTEBOOK_WIDTH = 750
# The visual channels of jupyter-scatter, which it would not read as columns, and our own columns.
_RESERVED_NAMES = ("x", "y", "color", "opacity", "size", "text", "order")


def _make_unique(names: Iterable[str], reserved: Iterable[str] = ()) -> list[str]:
    """Append a number to each name that is reserved or repeated."""
    used, unique_names = set(reserved), []
    for name in names:
        candidate, number = name, 1
        while candidate in used:
            candidate = f"{name} ({(number := number + 1)})"
        used.add(candidate)
        unique_names.append(candidate)
    return unique_names


def _format_values(column: Column) -> np.ndarray:
    codes, distinct = column.factorized
    texts = [f"{v:.7g}" if isinstance(v, float) else shorten_name(v) for v in distinct]
    return np.array([*texts, "missing"], object)[codes]


def _read_hover_columns(hover: Any, row_count: int) -> list[tuple[str, np.ndarray]]:
    """Return the name and the formatted values of each column."""
    parsed = parse_columns(hover, "hover")
    if parsed.shape[0] != row_count or parsed.shape[1] > _MAX_HOVER_COLUMNS:
        raise ValueError(
            f"hover must have {row_count} rows and at most {_MAX_HOVER_COLUMNS} columns; got shape "
            f"{parsed.shape}."
        )
    return [(shorten_name(column.name), _format_values(column)) for column in parsed.fields]


def _encode_colors(point_colors: PointColors) -> tuple[np.ndarray, list[str], list[Any]]:
    """Return each row's index into a list of legend entries, and into a list of colors."""
    if (groups := point_colors.groups) is not None:
        return groups.codes, groups.names, groups.colors
    # Bins, because jupyter-scatter has no percentile scale and no color for missing values.
    assert point_colors.scale is not None
    codes, names, colors = point_colors.scale.bin_values(point_colors.values, _COLOR_BINS)
    return np.where(point_colors.is_gray, len(names), codes), [*names, "missing"], [*colors, GRAY]


def explore(
    embedding: Any,
    labels: Any = None,
    texts: Any = None,
    *,
    hover: Any = None,
    names: Mapping[Any, str] | None = None,
    noise: Any = -1,
    continuous: bool | None = None,
    color_scale: str = "auto",
    height: int = 600,
) -> Any:
    """Return a notebook widget of an embedding, with zoom, hover text and lasso selection.

    It needs jupyter-scatter, which the `explore` extra installs.

    Parameters
    ----------
    embedding : array or data frame of shape (n_samples, 2)
        Rows with NaN are not drawn. The first view frames the bulk of the points.
    labels : array or series of shape (n_samples,), optional
        The groups or continuous values to color by. Up to 30 groups get a legend.
    texts : sequence or series of str of shape (n_samples,), optional
        The text of each row. Its first 400 characters head the tooltip.
    hover : data frame of shape (n_samples, n_columns), optional
        At most 20 more columns for the tooltip.
    names, noise, continuous, color_scale
        As in `scatter`.
    height : int, default=600
        The widget's height in pixels.

    Returns
    -------
    jscatter.Scatter
        A notebook displays it. Its `selection()` returns the positions of the selected rows, and
        `selection(rows)` selects them.

    Examples
    --------
    >>> from gpuclust import plot
    >>> widget = plot.explore([[0, 0], [1, 1]], [0, 1], ["tea", "bread"])  # doctest: +SKIP
    >>> widget.selection([1]).selection().tolist()  # doctest: +SKIP
    [1]
    """
    if importlib.util.find_spec("jscatter") is None:
        raise ImportError("explore needs jupyter-scatter: install gpuclust with its explore extra.")
    import jscatter
    import pandas as pd

    points, height = check_embedding(embedding), check_integer("height", height, 1)
    if texts is not None and len(texts := read_texts(texts)) != len(points):
        raise ValueError(f"texts has {len(texts)} entries, but there are {len(points)} rows.")
    point_colors = PointColors(labels, len(points), noise, continuous, names, color_scale)
    point_colors.locate_groups(points)
    columns: list[tuple[str, Any]] = [("row", np.arange(len(points)).astype(str))]
    options: dict[str, Any] = {"color": BLUE}
    if labels is not None:
        codes, entries, colors = _encode_colors(point_colors)
        categories = pd.Categorical.from_codes(codes, _make_unique(entries))
        title = "label" if point_colors.name is None else shorten_name(point_colors.name)
        is_continuous = point_colors.scale is not None
        values = (
            _format_values(Column(point_colors.values, title, "labels"))
            if is_continuous
            else categories
        )
        columns.append((title, values))
    if hover is not None:
        columns += _read_hover_columns(hover, len(points))
    properties = _make_unique((name for name, _ in columns), _RESERVED_NAMES)
    data = {name: values for name, (_, values) in zip(properties, columns, strict=True)}
    data |= {"x": points[:, 0].astype(float), "y": points[:, 1].astype(float)}
    if texts is not None:
        data["text"] = [escape_controls(text[:MAX_TEXT_LENGTH]) for text in texts]
        options |= {"tooltip_preview": "text", "tooltip_preview_text_lines": 8}
    is_embedded = find_embedded(points)
    # The index keeps the input's row positions, which `selection` takes and returns.
    frame = pd.DataFrame(data)[is_embedded]
    if labels is not None:
        frame["color"] = categories[is_embedded].remove_unused_categories()
        frame["order"] = (~point_colors.is_gray[is_embedded]).astype(float)
        used_colors = [colors[code] for code in np.unique(codes[is_embedded])]
        options = options | {"color_by": "color", "color_map": used_colors, "order_by": "order"}
        options["color_labeling"] = {"variable": title}
        options["legend"] = len(used_colors) <= MAX_LEGEND_ENTRIES + 1
    extent = find_bulk_extent(points[is_embedded])
    spans, aspect_ratio = np.ptp(extent, axis=1), _MIN_NOTEBOOK_WIDTH / height
    radii = 0.55 * np.where(has_equal_scales(extent), max(spans[0] / aspect_ratio, spans[1]), spans)
    limits = extent.mean(axis=1)[:, None] + np.outer(np.where(radii > 0, radii, 1), [-1, 1])
    return jscatter.Scatter(
        "x",
        "y",
        frame,
        data_use_index=True,
        x_scale=tuple(limits[0]),
        y_scale=tuple(limits[1]),
        axes=False,
        height=height,
        size=max(get_marker_diameter(len(frame), height**2), 2),
        tooltip=True,
        tooltip_properties=properties,
        tooltip_histograms=False,
        tooltip_size="medium",
        **options,
    )
