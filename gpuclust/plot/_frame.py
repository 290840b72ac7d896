"""Frames the bulk of the points, and marks the points outside the view on its border."""

from typing import Any

import numpy as np
from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.collections import PathCollection
from matplotlib.markers import MarkerStyle
from matplotlib.text import Annotation
from matplotlib.transforms import Affine2D, IdentityTransform

from gpuclust._base.text_formatting import format_count
from gpuclust.plot._canvas import FOREGROUND, LITERAL

_TAIL_FRACTION = 0.02
# The frame extends beyond the quantiles by at most this fraction of their range.
_MAX_EXTENSION = 0.08
# Cropping must remove at least a third of the area.
_MAX_CROPPED_AREA = 2 / 3
_MARKER_SIZE = 5
# Above this aspect ratio, a plot with equal scales would be too narrow.
_MAX_ASPECT_RATIO = 5


def find_extent(points: np.ndarray) -> np.ndarray:
    """Return the minimum and maximum of each coordinate, as `[[x0, x1], [y0, y1]]`."""
    return np.array([[column.min(), column.max()] for column in points.T], float)


def has_equal_scales(extent: np.ndarray) -> bool:
    """Return whether both axes of `extent` should have the same scale."""
    spans = np.ptp(extent, axis=1)
    return bool(spans.max() <= _MAX_ASPECT_RATIO * spans.min())


def find_bulk_extent(points: np.ndarray) -> np.ndarray:
    """Return the extent without distant points, or the full extent if they take little space."""
    full_extent = find_extent(points)
    extent, tail_count = full_extent.copy(), int(_TAIL_FRACTION * len(points))
    ranks = [tail_count, len(points) - 1 - tail_count]
    for axis, column in enumerate(points.T):
        low, high = np.partition(column, ranks)[ranks].astype(float)
        if extension := _MAX_EXTENSION * (high - low):
            inside = column[(column >= low - extension) & (column <= high + extension)]
            extent[axis] = inside.min(), inside.max()
    spans, full_spans = np.ptp(extent, axis=1), np.ptp(full_extent, axis=1)
    area_ratio = np.prod(spans[full_spans > 0] / full_spans[full_spans > 0])
    return extent if area_ratio <= _MAX_CROPPED_AREA else full_extent


class OutsideMarkers(Artist):
    """Triangles on the border that point to the points outside the current view, and a count."""

    zorder = 2.5

    def __init__(self, ax: Axes, points: np.ndarray, colors: np.ndarray) -> None:
        super().__init__()
        self._ax, self._points, self._colors = ax, points, colors
        self.set_in_layout(False)
        self.markers = PathCollection(
            [], [_MARKER_SIZE**2], offset_transform=ax.transAxes, linewidths=0
        )
        self.markers.set(figure=ax.figure, transform=IdentityTransform())
        box = {"boxstyle": "square,pad=0.2", "facecolor": "white", "linewidth": 0, "alpha": 0.8}
        self.note = Annotation("", (0, 0), (9, 9), ax.transAxes, "offset points", bbox=box)
        self.note.set(figure=ax.figure, fontsize="x-small", color=FOREGROUND, **LITERAL)

    def draw(self, renderer: Any) -> None:
        positions = (self._ax.transScale + self._ax.transLimits).transform(self._points) - 0.5
        distances = np.maximum(abs(positions[:, 0]), abs(positions[:, 1]))
        rows = np.flatnonzero((distances > 0.5) & np.isfinite(distances))
        self.note.set_text(f"{format_count(len(rows), 'point')} outside the frame")
        if not (self.get_visible() and len(rows)):
            return
        marker_size = renderer.points_to_pixels(_MARKER_SIZE) / np.array(self._ax.bbox.size)
        # Where the ray from the center to each point meets the border.
        offsets = positions[rows] / distances[rows, None] * (0.5 - 0.7 * marker_size)
        # One marker for each cell of a grid, so that their number is bounded.
        cells = np.round(offsets / (1.5 * marker_size)) @ [1, 1j]
        indices = np.unique(cells, return_index=True)[1]
        triangle = MarkerStyle(">")
        path = triangle.get_path().transformed(triangle.get_transform())
        angles = np.angle(offsets[indices] * self._ax.bbox.size @ [1, 1j])
        self.markers.set_paths([path.transformed(Affine2D().rotate(angle)) for angle in angles])
        self.markers.set(
            offsets=offsets[indices] + 0.5, facecolor=self._colors[rows[indices]] / 255
        )
        self.markers.draw(renderer)
        self.note.draw(renderer)
