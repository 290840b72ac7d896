"""Rasterizes millions of points, again for each view, so that zooming shows more detail."""

from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.image import AxesImage

_BLOCK_SIZE = 2**16
_MIN_ALPHA = 0.55


def get_marker_diameter(n_points: int, area: float) -> float:
    """Return the marker diameter for `n_points` markers in `area`. Units are typographic points."""
    return float(np.clip(0.4 * np.sqrt(area / max(n_points, 1)), 0.6, 6))


class PointImage(AxesImage):
    """Each pixel has the color of its last point. With `shaded`, sparse pixels are lighter."""

    def __init__(
        self, ax: Axes, points: np.ndarray, colors: np.ndarray, size: float | None, shaded: bool
    ) -> None:
        super().__init__(ax, origin="lower", interpolation="nearest", transform=ax.transAxes)
        self._points, self._diameter, self._shaded = points, size, shaded
        self._colors = np.ascontiguousarray(colors).view(np.uint32).ravel()
        self._view: object = None
        self.set_data(np.zeros((1, 1, 4), np.uint8))
        self.set_mouseover(False)

    def get_extent(self) -> tuple[float, float, float, float]:
        return 0, 1, 0, 1

    def get_window_extent(self, renderer: Any = None) -> Any:
        return self.axes.bbox

    def _find_visible(self) -> tuple[np.ndarray, np.ndarray]:
        """Return the visible points, in Axes coordinates from 0 to 1, and their colors."""
        to_axes, positions, colors = self.axes.transScale + self.axes.transLimits, [], []
        for start in range(0, len(self._points), _BLOCK_SIZE):
            block = slice(start, start + _BLOCK_SIZE)
            transformed = to_axes.transform(self._points[block]).astype(np.float32)
            inside = (transformed >= 0) & (transformed < 1)
            inside = inside[:, 0] & inside[:, 1]
            positions.append(transformed.compress(inside, axis=0))
            colors.append(self._colors[block][inside])
        return np.concatenate(positions), np.concatenate(colors)

    def _render_pixels(self, pixels: np.ndarray, per_point: float) -> np.ndarray:
        positions, colors = self._find_visible()
        area = pixels.prod() / per_point**2
        diameter = self._diameter or get_marker_diameter(len(positions), area)
        width, height = np.maximum(pixels // max(1, round(diameter * per_point)), 1).astype(int)
        offsets = (positions[:, 1] * height).astype(np.intp) * width
        offsets += (positions[:, 0] * width).astype(np.intp)
        flat = np.zeros(width * height, np.uint32)
        flat[offsets] = colors
        image = flat.view(np.uint8).reshape(-1, 4)
        if self._shaded and len(offsets):
            counts = np.bincount(offsets, minlength=len(flat))
            max_log_count = np.log(np.quantile(counts[counts > 0], 0.9))
            if max_log_count > 0:
                opacity = np.minimum(np.log(np.maximum(counts, 1)) / max_log_count, 1)
                image[:, 3] = image[:, 3] * (_MIN_ALPHA + (1 - _MIN_ALPHA) * opacity)
        return image.reshape(height, width, 4)

    def make_image(self, renderer: Any, magnification: float = 1.0, unsampled: bool = False) -> Any:
        axes, pixels = self.axes, np.floor(np.multiply(self.axes.bbox.size, magnification))
        per_point = renderer.points_to_pixels(1) * magnification
        view = axes.viewLim.bounds, axes.get_xscale(), axes.get_yscale(), *pixels, per_point
        if view != self._view:
            self._view = view
            self.set_data(self._render_pixels(pixels, per_point))
        return super().make_image(renderer, magnification, unsampled)
