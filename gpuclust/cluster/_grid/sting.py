"""The STING estimator."""

import math
from typing import Any, ClassVar, Self

import numpy as np
from scipy.special import ndtr
from sklearn.base import ClusterMixin

from gpuclust._arrays import Array, Csr, Device, get_namespace, to_host
from gpuclust._arrays.sparse import multiply_sparse
from gpuclust._base import Estimator, check_integer, check_points, check_real, to_output_array
from gpuclust._base.containers import check_unmasked
from gpuclust._base.state import FEATURE_VECTOR, StateSpecs
from gpuclust._distances.core.metric_dataset import MetricDataset
from gpuclust._distances.prefilter.packed_database import group_by_label
from gpuclust._search.exact.dispatch import build_exact_search
from gpuclust.cluster._density.dbscan_labeling import find_clusters

_MAX_CELLS_PER_AXIS, _MIN_AUTO_CELLS_PER_AXIS = 2**30, 5
# Cells that share a face or an edge are 1 or √2 apart.
_ADJACENCY_RADIUS = 1.5
_SEARCH_STEPS = 9
#: One level of the hierarchy, as host arrays by name.
Level = dict[str, np.ndarray]
type _Range = tuple[float, float]


class STING(ClusterMixin, Estimator):  # type: ignore[misc]
    """Statistical information grid (Wang, Yang and Muntz), for low-dimensional data.

    One pass summarizes the samples in cubic cells, and each higher level merges two cells per
    axis. A query descends through the potentially relevant cells, on the host. A cluster is a
    region of relevant bottom cells that share a face or an edge, plus the cells adjacent to it.
    Only occupied cells are stored. All features should have the same scale.

    Parameters
    ----------
    cell_size : float or "auto", default="auto"
        The side length of a bottom cell. With "auto", the median sample's cell contains about
        4 + √n_samples / 2 samples; if there are too many features for that, `fit` raises.
    min_samples : int or "auto", default="auto"
        The minimum count of a relevant cell. "auto" is a third of the median sample's cell count.
    min_cluster_size : int or "auto", default="auto"
        A region with fewer samples in its relevant cells is dropped. "auto" is 4 × `min_samples`,
        or half of the largest region if that is less.
    device : {"auto", "cpu", "cuda", "cuda:N"}, optional
    n_jobs : int, optional

    Attributes
    ----------
    labels_ : array of shape (n_samples,)
        -1 for noise.
    levels_ : list of dict
        From the bottom cells to the root, arrays with an entry for each occupied cell: "cell", its
        integer coordinates; "count"; "parent", its index in the next level; and, if `fit` had
        an attribute, that attribute's "mean", "std", "min" and "max".
    origin_ : ndarray of shape (n_features_in_,)
        The lowest corner of cell (0, 0, ...).
    cell_size_ : float
    min_samples_, n_clusters_, n_features_in_ : int
    feature_names_in_ : array of str
    device_ : str

    Examples
    --------
    >>> from gpuclust.cluster import STING
    >>> model = STING(1.0, min_samples=2).fit([[0], [0.5], [1.2], [7], [7.1], [20]])
    >>> model.labels_.tolist()
    [0, 0, 0, 1, 1, -1]
    """

    _state_specs: ClassVar[StateSpecs] = {"origin_": FEATURE_VECTOR}

    def __init__(
        self,
        cell_size: float | str = "auto",
        *,
        min_samples: int | str = "auto",
        min_cluster_size: int | str = "auto",
        device: str | None = None,
        n_jobs: int | None = None,
    ) -> None:
        self.cell_size = cell_size
        self.min_samples = min_samples
        self.min_cluster_size = min_cluster_size
        self.device = device
        self.n_jobs = n_jobs

    def fit(self, X: Any, y: Any = None, attribute: Any = None) -> Self:
        """Build the grid and find its dense regions. `attribute` is a number for each row."""
        for name in ("min_samples", "min_cluster_size"):
            if getattr(self, name) != "auto":
                check_integer(name, getattr(self, name), 1)
        with self._enter_fit(X) as device:
            points = self._validate_points(X, device, reset=True, sparse=False)
            values = None if attribute is None else _read_attribute(attribute, len(points), device)
            self.origin_ = to_host(points.min(axis=0)).astype(np.float64)
            offsets = points - device.put(self.origin_)
            self.cell_size_ = self._choose_cell_size(offsets)
            rows, self.levels_ = _build_levels((offsets / self.cell_size_).astype(np.int64), values)
            self._row_cells, counts = to_output_array(rows, X), self.levels_[0]["count"]
            auto = math.ceil(_get_median_count(counts) / 3)
            self.min_samples_ = auto if isinstance(self.min_samples, str) else int(self.min_samples)
            self._regions = self._find_regions(self.min_samples_, None, device)
            self.n_clusters_ = int(self._regions.max()) + 1
            self.labels_ = self._label_rows(self._regions, device)
        return self

    def query(
        self, min_samples: float | None = None, attribute_range: tuple[float, float] | None = None
    ) -> Array:
        """Label the training rows under other conditions, using only the cell statistics.

        With an `attribute_range` (low, high), a cell needs `min_samples` rows in that range. Unless
        its minimum and maximum determine that count, it is estimated from a normal distribution.
        """
        with self._enter_inference() as device:
            threshold = self.min_samples_ if min_samples is None else min_samples
            threshold = check_real("min_samples", threshold, above=True)
            if (bounds := attribute_range) is not None:
                if "mean" not in self.levels_[0]:
                    raise ValueError("attribute_range needs a fit with an attribute.")
                if np.shape(bounds) != (2,) or not bounds[0] <= bounds[1]:
                    raise ValueError(f"attribute_range must be (low, high); got {bounds}.")
            return self._label_rows(self._find_regions(threshold, bounds, device), device)

    def predict(self, X: Any) -> Array:
        """Return the cluster of each row's cell, or -1."""
        with self._enter_inference() as device:
            points = self._validate_points(X, device, reset=False, sparse=False)
            with np.errstate(over="ignore"):
                cell_size = check_real("cell_size_", self.cell_size_, above=True)
                coordinates = (points - device.put(self.origin_)) / cell_size
            cells = device.xp.floor(coordinates).clip(-2, _MAX_CELLS_PER_AXIS + 2)
            return to_output_array(self._label_cells(cells, self._regions, device), X)

    def _choose_cell_size(self, offsets: Array) -> float:
        span, (n_rows, n_features) = float(offsets.max()), offsets.shape
        if self.cell_size != "auto":
            size = check_real("cell_size", self.cell_size, above=True)
            if span / size >= _MAX_CELLS_PER_AXIS:
                raise ValueError(f"cell_size={size} gives over 2**30 cells per axis. Increase it.")
            return size
        target_count = 4 + math.sqrt(n_rows) / 2
        too_small, size = 2 * span / _MAX_CELLS_PER_AXIS, span
        for _ in range(_SEARCH_STEPS if span else 0):
            middle = math.sqrt(too_small) * math.sqrt(size)
            indices = _index_cells((offsets / middle).astype(np.int64))[0]
            is_full = _get_median_count(np.bincount(to_host(indices))) >= target_count
            too_small, size = (too_small, middle) if is_full else (middle, size)
        if n_features > 3 and span and size > span / _MIN_AUTO_CELLS_PER_AXIS:
            raise ValueError(
                f"n_samples={n_rows} cannot fill a grid in {n_features} columns. Reduce them with "
                "PCA or UMAP, use CLIQUE or HDBSCAN, or set cell_size."
            )
        return min(size, span / _MIN_AUTO_CELLS_PER_AXIS) or 1.0

    def _find_regions(self, min_samples: float, bounds: _Range | None, device: Device) -> Array:
        """Return the region of each bottom cell that is relevant, and -1 for the others."""
        bottom, cells = self.levels_[0], _find_relevant_cells(self.levels_, min_samples, bounds)
        regions = np.full(len(bottom["count"]), -1, np.int32)
        if len(cells):
            dataset = _make_cell_dataset(bottom["cell"][cells], device)
            weights, size = device.xp.ones(len(cells)), self.min_cluster_size
            components = to_host(find_clusters(dataset, _ADJACENCY_RADIUS, 1, weights)[1])
            sizes = np.bincount(components, bottom["count"][cells])
            min_size = min(4 * min_samples, sizes.max() / 2) if isinstance(size, str) else size
            is_large = sizes >= min_size
            regions[cells] = np.where(is_large, is_large.cumsum() - 1, -1)[components]
        return regions

    def _label_cells(self, cells: Array, regions: np.ndarray, device: Device) -> Array:
        if (shape := self.levels_[0]["cell"].shape) != (expected := (len(regions), cells.shape[1])):
            raise ValueError(f"levels_[0]['cell'] has shape {shape}; expected {expected}.")
        if regions.max() < 0:
            return device.xp.full(len(cells), -1, np.int32)
        dataset = _make_cell_dataset(self.levels_[0]["cell"][regions >= 0], device)
        queries = _make_cell_dataset(cells, device)
        distances, nearest = build_exact_search(dataset, len(cells)).find_nearest(queries, 1)
        labels = device.put(regions[regions >= 0])[nearest[:, 0]]
        labels[distances[:, 0] > _ADJACENCY_RADIUS] = -1
        return labels

    def _label_rows(self, regions: np.ndarray, device: Device) -> Array:
        by_cell = self._label_cells(self.levels_[0]["cell"], regions, device)
        return to_output_array(by_cell[device.put(self._row_cells)], self._row_cells)


def _read_attribute(attribute: Any, n_rows: int, device: Device) -> Array:
    attribute = check_unmasked(attribute, "attribute")
    if np.shape(attribute) != (n_rows,):
        raise ValueError(f"attribute has shape {np.shape(attribute)}, but X has {n_rows} rows.")
    column = attribute[:, None] if hasattr(attribute, "reshape") else np.asarray(attribute)[:, None]
    return check_points(column, device, name="attribute", sparse=False)[:, 0].astype(np.float64)


def _make_cell_dataset(cells: Array, device: Device) -> MetricDataset:
    return MetricDataset(device.put(cells).astype(np.float64))


def _get_median_count(counts: np.ndarray) -> int:
    """Return the count of the median row's cell."""
    cumulative = (counts := np.sort(counts)).cumsum()
    return int(counts[np.searchsorted(cumulative, cumulative[-1] / 2)])


def _index_cells(cells: Array) -> tuple[Array, int]:
    """Return each row's index among the sorted unique rows of `cells`, and the number of those."""
    xp = get_namespace(cells)
    keys, bound = xp.zeros(len(cells), np.int64), 1
    for column, size in enumerate(to_host(cells.max(axis=0) + 1).tolist()):
        if bound * size >= 2**63:
            keys, bound = xp.unique(keys, return_inverse=True)[1], len(cells)
        keys, bound = keys * size + cells[:, column], bound * size
    distinct, indices = xp.unique(keys, return_inverse=True)
    return indices, len(distinct)


def _aggregate_level(below: dict[str, Array], cells: Array) -> tuple[Array, dict[str, Array]]:
    """Return the parent of each entry of a level, and the parents' statistics."""
    xp, (parents, size) = get_namespace(cells), _index_cells(cells)
    order, offsets = group_by_label(xp, parents, size)
    counts = xp.concatenate([xp.zeros(1, np.int64), xp.cumsum(below["count"][order])])
    level = {"cell": cells[order[offsets[:-1]]], "count": xp.diff(counts[offsets])}
    if "mean" in below:
        fractions = (below["count"] / level["count"][parents])[order]
        averaging = Csr(fractions, order, offsets, (size, len(cells)))
        level["min"], level["max"] = xp.full(size, np.inf), xp.full(size, -np.inf)
        xp.minimum.at(level["min"], parents, below["min"])
        xp.maximum.at(level["max"], parents, below["max"])
        above_min = (below["mean"] - level["min"][parents])[:, None]
        level["mean"] = level["min"] + multiply_sparse(averaging, above_min)[:, 0]
        squares = below["std"] ** 2 + (below["mean"] - level["mean"][parents]) ** 2
        level["std"] = xp.sqrt(multiply_sparse(averaging, squares[:, None])[:, 0])
    return parents, level


def _build_levels(cells: Array, values: Array | None) -> tuple[Array, list[Level]]:
    """Return each row's bottom cell, and the levels from there up."""
    rows = {"count": get_namespace(cells).ones(len(cells), np.int64)}
    if values is not None:
        rows |= {"mean": values, "std": 0 * values, "min": values, "max": values}
    row_cells, level = _aggregate_level(rows, cells)
    levels = [level]
    while len(level["count"]) > 1:
        levels[-1]["parent"], level = _aggregate_level(level, level["cell"] >> 1)
        levels.append(level)
    level["parent"] = np.zeros(1, np.int64)
    return row_cells, [{name: to_host(part) for name, part in level.items()} for level in levels]


def _find_relevant_cells(levels: list[Level], min_samples: float, bounds: _Range | None) -> Array:
    """Return the bottom cells with at least `min_samples` rows whose attribute is in `bounds`."""
    is_open = np.ones(1, bool)
    for level in reversed(levels):
        cells = np.flatnonzero(is_open[level["parent"]])
        cells = cells[level["count"][cells] >= min_samples]
        if bounds is not None:
            cells = cells[(level["max"][cells] >= bounds[0]) & (level["min"][cells] <= bounds[1])]
        is_open = np.zeros(len(level["count"]), bool)
        is_open[cells] = True
    if bounds is None:
        return cells
    mean, std, low, high = (level[name][cells] for name in ("mean", "std", "min", "max"))
    std = np.where(std > 0, std, 1)
    up_to_high = np.where(high <= bounds[1], 1, ndtr((bounds[1] - mean) / std))
    below_low = np.where(low >= bounds[0], 0, ndtr((bounds[0] - mean) / std))
    return cells[level["count"][cells] * (up_to_high - below_low) >= min_samples]  # type: ignore[no-any-return]
