"""The distance concentration plot."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from scipy.spatial.distance import squareform

from gpuclust._arrays import Cost, resolve_device, use_device
from gpuclust._base import check_integer, draw_seed
from gpuclust.metrics import distance_contrast
from gpuclust.metrics._input import read_dataset
from gpuclust.metrics._pairwise import MetricName
from gpuclust.metrics._tendency import compute_sample_distances
from gpuclust.plot._canvas import add_side_legend, label_axes, shorten_name
from gpuclust.plot._groups import get_palette

_BINS = 40


def distance_concentration(
    data: Any,
    *,
    ax: Axes | None = None,
    metric: MetricName = "euclidean",
    metric_params: Mapping[str, Any] | None = None,
    sample_size: int = 1000,
    random_state: Any = 0,
) -> Axes:
    """Plot the distribution of distances between rows. A narrow peak means concentrated distances.

    Parameters
    ----------
    data : array, data frame, or dict of str to either
        A dict gives a named curve for each value. The legend shows each `distance_contrast`.
    ax : Axes, optional
        Where to draw; by default, on a new figure.
    metric, metric_params
        As for `distance_contrast`.
    sample_size : int, default=1000
        The maximum number of rows used for the histogram and the contrast.
    random_state : int, RandomState, Generator or None, default=0
        Seeds the sample.
    """
    size, seed = check_integer("sample_size", sample_size, 3), draw_seed(random_state)
    curves, names = [], []
    for name, X in (data if isinstance(data, Mapping) else {None: data}).items():
        with use_device(resolve_device(None, X, Cost.LINEAR)) as device:
            dataset = read_dataset(X, metric, metric_params, device)
            rows = np.random.default_rng(seed).permutation(dataset.n_rows)[:size]
            distances = compute_sample_distances(dataset, rows).astype(np.float64)
        contrast = f"contrast {distance_contrast(squareform(distances), metric='precomputed'):.3g}"
        names.append(contrast if name is None else f"{shorten_name(name)}\n{contrast}")
        ratios = distances / distances.mean()
        # Bins have a positive width even if all distances are equal.
        ends = min(ratios.min(), 0.99), max(ratios.max(), 1.01)
        curves.append(np.histogram(ratios, _BINS, ends, density=True))
    if not curves:
        raise ValueError("data must contain at least one dataset.")
    ax = label_axes(ax, "Distances between rows", "Distance / mean distance", "Density")
    handles = []
    for (heights, edges), color in zip(curves, get_palette(len(curves)), strict=True):
        centers = (edges[:-1] + edges[1:]) / 2
        handles += ax.plot(centers, heights, color=color)
        ax.fill_between(centers, heights, color=color, alpha=0.15, linewidth=0)
    add_side_legend(ax, handles, names)
    ax.set_xlim(left=0)
    ax.set_ylim(bottom=0)
    return ax
