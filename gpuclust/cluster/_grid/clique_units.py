"""Operations on CLIQUE's lists of units, on the host.

A unit is a row of ascending items, each `column * n_intervals + interval`. Lists are sorted.
"""

import numpy as np
import scipy.sparse
from scipy.sparse.csgraph import connected_components

from gpuclust._arrays import Array


def _to_keys(units: np.ndarray) -> np.ndarray:
    # Big-endian bytes sort in the rows' lexicographic order.
    return np.ascontiguousarray(units, ">u4").view(f"S{4 * units.shape[1]}")[:, 0]


def find_units(units: np.ndarray, queries: np.ndarray) -> np.ndarray:
    """Return the index of each query unit in `units`, or -1."""
    keys, query_keys = _to_keys(units), _to_keys(queries)
    indices = np.searchsorted(keys, query_keys).clip(max=len(keys) - 1)
    return np.where(keys[indices] == query_keys, indices, -1)


def find_join_ranges(units: np.ndarray, n_intervals: int) -> tuple[np.ndarray, np.ndarray]:
    """Return the start and length of each unit's join range: same prefix, later last column."""
    runs = np.append(0, (units[1:, :-1] != units[:-1, :-1]).any(axis=1).cumsum())
    keys = runs << 32 | units[:, -1] // n_intervals
    firsts = np.searchsorted(keys, keys, side="right")
    return firsts, np.searchsorted(runs, runs, side="right") - firsts


def generate_candidates(units: np.ndarray, firsts: np.ndarray, counts: np.ndarray) -> np.ndarray:
    """Return the units of the next dimension whose projections are all in `units`."""
    others = np.arange(counts.sum()) + (firsts - counts.cumsum() + counts).repeat(counts)
    joined = np.column_stack([units.repeat(counts, axis=0), units[others, -1]])
    for dropped in range(units.shape[1] - 1):
        joined = joined[find_units(units, np.delete(joined, dropped, axis=1)) >= 0]
    return joined


def prune_subspaces(units: np.ndarray, counts: np.ndarray, n_intervals: int) -> np.ndarray:
    """Return the mask of units whose subspaces survive minimum description length pruning."""
    subspaces = np.unique(_to_keys(units // n_intervals), return_inverse=True)[1]
    coverage = np.bincount(subspaces, counts)
    values, repeats = np.unique(coverage, return_counts=True)

    def count_bits(part: slice) -> float:
        if not repeats[part].any():
            return 0.0
        mean = np.ceil(np.average(values[part], weights=repeats[part]))
        return float(np.log2(mean) + np.log2(abs(values[part] - mean).clip(1)) @ repeats[part])

    cut = min(range(len(values)), key=lambda i: count_bits(slice(i)) + count_bits(slice(i, None)))
    return coverage[subspaces] >= values[cut]  # type: ignore[no-any-return]


def label_components(units: np.ndarray, n_intervals: int) -> np.ndarray:
    """Label the components of units that share faces, in the order of their first units."""
    sources, targets = [], []
    for step in np.eye(units.shape[1], dtype=units.dtype):
        above = find_units(units, units + step)
        has_face = (above >= 0) & ((units @ step + 1) % n_intervals > 0)
        sources.append(np.flatnonzero(has_face))
        targets.append(above[has_face])
    edges = np.concatenate(sources), np.concatenate(targets)
    graph = scipy.sparse.coo_matrix((np.ones(len(edges[0])), edges), (len(units),) * 2)
    return connected_components(graph, directed=False)[1]  # type: ignore[no-any-return]


def find_minimal_cover(units: np.ndarray) -> list[tuple[np.ndarray, np.ndarray]]:
    """Cover cells by maximal boxes, each as its first and last corner, none of them redundant."""

    def is_inside(first: np.ndarray, last: np.ndarray) -> Array:
        return ((units >= first) & (units <= last)).all(axis=1)

    boxes, covers = [], np.zeros(len(units), int)
    while not covers.all():
        first = last = units[covers.argmin()]
        for step in np.eye(units.shape[1], dtype=int):
            while is_inside(first - step, last).sum() == (last - first + step + 1).prod():
                first = first - step
            while is_inside(first, last + step).sum() == (last - first + step + 1).prod():
                last = last + step
        boxes.append((first, last))
        covers += is_inside(first, last)
    cover = []
    for box in sorted(boxes, key=lambda box: is_inside(*box).sum()):
        if covers[is_inside(*box)].min() > 1:
            covers -= is_inside(*box)
        else:
            cover.append(box)
    return cover[::-1]
