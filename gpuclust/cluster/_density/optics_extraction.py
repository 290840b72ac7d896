"""Cluster extraction from a reachability plot, on the host."""

import dataclasses
from collections.abc import Iterator

import numpy as np

from gpuclust.cluster._density.optics_ordering import Ordering


def extract_dbscan(result: Ordering, eps: float) -> np.ndarray:
    """Return DBSCAN labels. A row of reachability above `eps` starts a cluster, or is noise."""
    # Infinite reachability must exceed every threshold, including an infinite one.
    eps = min(eps, float(np.finfo(float).max))
    above, core = result.reachability > eps, result.core_distances <= eps
    labels = np.empty(len(core), np.int64)
    labels[result.ordering] = np.cumsum((above & core)[result.ordering]) - 1
    return np.where(above & ~core, -1, labels)


@dataclasses.dataclass
class _SteepArea:
    """A steep area. If it is downward, `mib` is the maximum since (the paper's "mib" value)."""

    first: int
    last: int
    is_down: bool
    mib: float = 0


def _find_steep_areas(plot: np.ndarray, ratio: float, max_flat: int) -> Iterator[_SteepArea]:
    """Yield the monotonic steep areas with at most `max_flat` consecutive non-steep points."""
    with np.errstate(divide="ignore", invalid="ignore", over="ignore"):
        ratios = plot[:-1] / plot[1:]
        steep_down, steep_up = ratios >= 1 / np.float64(ratio), ratios <= ratio
    resume = 0
    for first in np.flatnonzero(steep_down | steep_up).tolist():
        if first < resume:
            continue
        is_down, last, index = bool(steep_down[first]), first, first + 1
        steep = steep_down if is_down else steep_up
        while index < len(ratios) and index - last <= max_flat + 1:
            if steep[index]:
                last = index
            elif ratios[index] < 1 if is_down else ratios[index] > 1:
                break
            index += 1
        resume = last + 1
        yield _SteepArea(first, last, is_down)


def _find_cluster(
    plot: list[float], sources: list[int] | None, down: _SteepArea, up: _SteepArea, ratio: float
) -> tuple[int, int] | None:
    """Return the first and last index between two steep areas, trimmed to similar heights."""
    first, last = down.first, up.last
    left, right = plot[first], plot[last + 1]
    if right * ratio < down.mib:
        return None
    if left * ratio >= right:
        while first < down.last and plot[first + 1] > right:
            first += 1
    elif right * ratio >= left:
        while last > up.first and plot[last - 1] > left:
            last -= 1
    # Predecessor correction: trailing rows that were reached from outside are excluded.
    while sources and first < last and plot[last] >= plot[first] and sources[last] < first:
        last -= 1
    return (first, last) if last >= up.first else None


def extract_xi(
    result: Ordering, xi: float, min_samples: int, min_size: int, correction: bool
) -> np.ndarray:
    """Return each cluster's first and last index, sorted by the last, inner clusters first."""
    heights, ratio = np.append(result.reachability[result.ordering], np.inf), 1 - xi
    positions = np.append(np.argsort(result.ordering), -1)
    predecessors = positions[result.predecessors[result.ordering]].tolist() if correction else None
    plot, resume = heights.tolist(), 0
    downs: list[_SteepArea] = []
    ranges: list[tuple[int, int]] = []
    for area in _find_steep_areas(heights, ratio, min_samples):
        mib, resume = max(plot[resume : area.first + 1]), area.last + 1
        downs = [down for down in downs if mib <= plot[down.first] * ratio and mib < np.inf]
        for down in downs:
            down.mib = max(down.mib, mib)
        if area.is_down:
            downs.append(area)
            continue
        spans = (_find_cluster(plot, predecessors, down, area, ratio) for down in reversed(downs))
        ranges += [span for span in spans if span and span[1] - span[0] + 1 >= min_size]
    return np.array(ranges, np.int64).reshape(-1, 2)


def label_innermost(ordering: np.ndarray, ranges: np.ndarray) -> np.ndarray:
    """Label the clusters that contain no earlier one."""
    ordered_labels, label = np.full(len(ordering), -1), 0
    for first, last in ranges.tolist():
        if ordered_labels[first : last + 1].max() < 0:
            ordered_labels[first : last + 1], label = label, label + 1
    labels = np.empty_like(ordered_labels)
    labels[ordering] = ordered_labels
    return labels
