"""Annotates groups with their names, positioned for each view so that no two overlap."""

import textwrap
from typing import Any

import numpy as np
from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.text import Annotation, Text
from matplotlib.transforms import Bbox

from gpuclust.plot._canvas import FOREGROUND, LITERAL
from gpuclust.plot._frame import OutsideMarkers
from gpuclust.plot._groups import Groups

_LINE_LENGTH = 18
_MAX_COVERED_FRACTION = 0.25
_PADDING = 2.5
# Moving a tag by this many typographic points costs as much as covering its area with markers.
_OFFSET_PER_COVERAGE = 70
_CELL_SIZE = 4
_MAX_SAMPLE_SIZE = 20_000
# Candidate offsets from the anchor in typographic points, the nearest first.
_RINGS = np.outer(np.arange(6, 61, 6), np.exp(2j * np.pi * (np.arange(16) / 16 + 0.25))).ravel()
_OFFSETS = np.vstack([[0, 0], np.column_stack([_RINGS.real, _RINGS.imag])])


class TagLayout(Artist):
    """Moves `tags` before they are drawn. Earlier ones have priority; the rest may be hidden."""

    zorder = 2.75

    def __init__(self, ax: Axes, tags: list[Annotation], points: np.ndarray) -> None:
        super().__init__()
        self._ax, self._tags, self._points = ax, tags, points
        self.set_in_layout(False)

    def _find_marked_cells(self, cell_size: float) -> np.ndarray:
        """Return the centers, in pixels, of the grid cells that contain points."""
        cells = np.unique(
            np.round(self._ax.transData.transform(self._points) / cell_size) @ [1, 1j]
        )
        return np.column_stack([cells.real, cells.imag]) * cell_size

    def draw(self, renderer: Any) -> None:
        frame, pixels_per_point = self._ax.bbox, renderer.points_to_pixels(1)
        free_area = _MAX_COVERED_FRACTION * frame.width * frame.height
        cell_size = _CELL_SIZE * pixels_per_point
        cells = self._find_marked_cells(cell_size)
        notes = (artist.note for artist in self._ax.artists if isinstance(artist, OutsideMarkers))
        occupied = [note.get_window_extent(renderer) for note in notes]
        for tag in self._tags:
            tag.set_visible(True)
            size = Text.get_window_extent(tag, renderer).size + 2 * _PADDING * pixels_per_point
            anchor = self._ax.transData.transform(tag.xy)
            lower = anchor + _OFFSETS * pixels_per_point - size / 2
            upper = lower + size
            is_free = ((lower >= frame.min) & (upper <= frame.max)).all(axis=1)
            for box in occupied:
                is_free &= ((lower >= box.max) | (upper <= box.min)).any(axis=1)
            tag.set_visible(frame.contains(*anchor) and is_free.any() and size.prod() <= free_area)
            if tag.get_visible():
                nearby = cells[
                    ((cells > lower.min(axis=0)) & (cells < upper.max(axis=0))).all(axis=1)
                ]
                is_covered = ((nearby > lower[:, None]) & (nearby < upper[:, None])).all(axis=2)
                costs = is_covered.sum(axis=1) * cell_size**2 / size.prod()
                costs += np.hypot(*_OFFSETS.T) / _OFFSET_PER_COVERAGE
                index = np.where(is_free, costs, np.inf).argmin()
                tag.xyann = tuple(_OFFSETS[index])
                occupied.append(Bbox([lower[index], upper[index]]))
                free_area -= size.prod()


def add_tags(ax: Axes, points: np.ndarray, groups: Groups, anchors: dict[int, np.ndarray]) -> None:
    """Annotate each group of the legend near its anchor, where the tag covers few groups."""
    style: dict[str, Any] = {"ha": "center", "va": "center", "fontsize": "x-small", **LITERAL}
    line = {"arrowstyle": "-", "color": FOREGROUND, "linewidth": 0.6, "shrinkA": 0, "shrinkB": 0}
    box = {"boxstyle": "round,pad=0.2", "facecolor": (1, 1, 1, 0.85), "linewidth": 0.8}
    tags = {
        index: ax.annotate(
            textwrap.fill(groups.tags[index], _LINE_LENGTH),
            tuple(anchors[index]),
            (0, 0),
            textcoords="offset points",
            arrowprops=line,
            bbox=box | {"edgecolor": groups.colors[index]},
            color=FOREGROUND,
            in_layout=False,
            **style,
        )
        for index in groups.find_largest()
        if index in anchors
    }
    by_size = sorted(tags, key=lambda index: -groups.sizes[index])
    rows = np.flatnonzero(groups.codes < groups.n_groups)
    sample = points[rows[:: len(rows) // _MAX_SAMPLE_SIZE + 1]]
    ax.add_artist(TagLayout(ax, [tags[index] for index in by_size], sample))
