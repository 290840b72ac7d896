"""The CLIQUE estimator."""

from collections.abc import Iterable, Iterator
from typing import Any, ClassVar, Self

import numpy as np
from sklearn.base import ClusterMixin
from sklearn.utils.validation import check_is_fitted

from gpuclust._arrays import Array, Device, get_device, to_host
from gpuclust._arrays.allocation import charge_host_bytes
from gpuclust._base import Estimator, check_flag, check_integer, check_real, to_output_array
from gpuclust._base.memory import require_memory
from gpuclust._base.state import ArraySpec, StateSpecs, check_indices
from gpuclust.cluster._grid import clique_units
from gpuclust.cluster._grid.clique_ranking import Ranking
from gpuclust_kernels.cluster.density.clique import WORD, count_rows, label_rows, mark_intervals
from gpuclust_kernels.runtime.primitives import SLICE

# A cluster's tuple in `subspaces_` and array object in `units_`, and their temporaries.
_CLUSTER_OBJECT_BYTES = 400
_HINT = "Raise threshold, set max_dimensions or prune=True, or keep fewer columns."


class CLIQUE(ClusterMixin, Estimator):  # type: ignore[misc]
    """Grid-based subspace clustering (Agrawal, Gehrke, Gunopulos and Raghavan).

    Each feature's range is divided into equal intervals, and a unit is a product of intervals of
    distinct features. Dense units are extended by one feature at a time. A cluster is a connected
    set of dense units in one subspace, so clusters overlap, and each projection of a cluster lies
    in another. Rows are counted on the device; the lists of units stay on the host.

    Parameters
    ----------
    n_intervals : int, default=10
        The number of intervals per feature. Constant features are ignored.
    threshold : float, default=0.012
        A unit is dense if it contains more than this fraction of the samples, and at least two.
        Keep it above 1 / n_intervals², the density of uniform noise in two features.
    max_dimensions : int, optional
        The maximum number of features in a subspace.
    prune : bool, default=False
        Drop the subspaces of two or more features whose dense units cover few samples, by minimum
        description length. This saves time, and may lose clusters.
    max_candidates : int, default=2_000_000
        The search is exponential. It raises MemoryError if it needs more units than this in total.
    device : {"auto", "cpu", "cuda", "cuda:N"}, optional
    n_jobs : int, optional

    Attributes
    ----------
    subspaces_ : list of tuple
        Each cluster's feature indices, in order of increasing dimension.
    units_ : list of ndarray
        Each cluster's units, as interval indices in those features.
    sizes_ : ndarray of shape (n_clusters,)
    selected_ : ndarray of int
        The clusters that define `labels_`: first those much larger than expected for independent
        features, then those larger than expected for uniform ones. A cluster is skipped if another
        feature splits it, or if earlier ones contain half of its samples.
    labels_ : array of shape (n_samples,)
        The index in `selected_` of the first cluster that contains each sample, or -1.
    edges_ : ndarray of shape (n_features_in_, n_intervals + 1)
        The interval edges. Intervals are closed on the left, and the last also on the right.
    n_features_in_ : int
    feature_names_in_ : array of str
    device_ : str

    Examples
    --------
    >>> from gpuclust.cluster import CLIQUE
    >>> model = CLIQUE(5).fit([[x, y] for x in (0, 10) for y in range(11)])
    >>> model.predict([[0, 5], [5, 5], [10, 5]]).tolist(), model.describe(model.selected_[1])
    ([0, -1, 1], [{0: (8.0, 10.0)}])
    """

    _state_specs: ClassVar[StateSpecs] = {"edges_": ArraySpec(("n_features", "n_edges"))}

    def __init__(
        self,
        n_intervals: int = 10,
        *,
        threshold: float = 0.012,
        max_dimensions: int | None = None,
        prune: bool = False,
        max_candidates: int = 2_000_000,
        device: str | None = None,
        n_jobs: int | None = None,
    ) -> None:
        self.n_intervals = n_intervals
        self.threshold = threshold
        self.max_dimensions = max_dimensions
        self.prune = prune
        self.max_candidates = max_candidates
        self.device = device
        self.n_jobs = n_jobs

    def fit(self, X: Any, y: Any = None) -> Self:
        """Find the clusters of every subspace. `y` is ignored."""
        n_intervals = check_integer("n_intervals", self.n_intervals, 2)
        check_real("threshold", self.threshold, 0, 1)
        check_flag("prune", self.prune)
        check_integer("max_candidates", self.max_candidates, 1)
        if self.max_dimensions is not None:
            check_integer("max_dimensions", self.max_dimensions, 1)
        with self._enter_fit(X) as device:
            points = self._validate_points(X, device, reset=True, sparse=False)
            self._check_candidates(points.shape[1] * n_intervals, 1)
            low, high = (to_host(end).astype(np.float64) for end in (points.min(0), points.max(0)))
            self.edges_ = np.ascontiguousarray(np.linspace(low, high, n_intervals + 1, axis=1))
            bits = self._build_bitsets(points, device)
            intervals = np.arange(len(bits) - 1, dtype=np.int32)[:, None]
            ranking = Ranking(_count_rows(bits, intervals), n_intervals, len(points))
            self.subspaces_: list[tuple[int, ...]] = []
            self.units_: list[np.ndarray] = []
            varying = intervals[(high > low).repeat(n_intervals)]
            for units, counts in self._iter_units(bits, varying, len(points)):
                clusters = clique_units.label_components(units, n_intervals)
                order = np.argsort(clusters, kind="stable")
                offsets = np.flatnonzero(np.diff(clusters[order], prepend=-1))
                charge_host_bytes(_CLUSTER_OBJECT_BYTES * len(offsets))
                self.subspaces_ += map(tuple, (units[order[offsets]] // n_intervals).tolist())
                self.units_ += np.split(units[order] % n_intervals, offsets[1:])
                ranking.add_level(units, clusters, counts)
            self.sizes_, labels = ranking.sizes, device.xp.full(len(points), -1, np.int32)
            self.selected_ = self._select_clusters(ranking.rank_clusters(), bits, labels)
            self.labels_ = to_output_array(labels, X)
        return self

    def predict(self, X: Any) -> Array:
        """Return the index in `selected_` of the first cluster that contains each row, or -1."""
        check_is_fitted(self)
        if len(self.selected_):
            check_indices("selected_", self.selected_, len(self.units_))
        return self._label_rows(X, self.selected_)

    def contains(self, X: Any, cluster: int) -> Array:
        """Return a mask of the rows of `X` in `cluster`, an index into `subspaces_`."""
        return self._label_rows(X, [cluster]) == 0

    def describe(self, cluster: int) -> list[dict[int, tuple[float, float]]]:
        """Return a few boxes whose union is a cluster, each as {column: (low, high)}."""
        check_is_fitted(self)
        columns, edges = self.subspaces_[cluster], self.edges_.tolist()
        return [
            {c: (edges[c][a], edges[c][b + 1]) for c, a, b in zip(columns, *box, strict=True)}
            for box in clique_units.find_minimal_cover(self.units_[cluster])
        ]

    def _build_bitsets(self, points: Array, device: Device) -> Array:
        """Return a bitset of the rows in each interval, followed by that of unlabeled rows."""
        (n_rows, n_features), words = points.shape, -(-len(points) // WORD)
        shape = self.edges_[:, 1:].size + 1, -(-words // SLICE) * SLICE
        description = f"CLIQUE on {n_rows:,} rows in {shape[0] - 1:,} intervals"
        hint = "Lower n_intervals, or take a sample."
        require_memory(device, 4 * shape[0] * shape[1], description, hint)
        bits = device.xp.zeros(shape, np.int32)
        mark_intervals(words * n_features, points, device.put(self.edges_), bits, cost=10 * WORD)
        bits[-1] = -1
        return bits

    def _check_candidates(self, total: int, dimensions: int) -> None:
        if total > self.max_candidates:
            raise MemoryError(
                f"CLIQUE needs {total:,} candidate units to reach subspaces of {dimensions} "
                f"columns, and max_candidates is {self.max_candidates:,}. {_HINT}"
            )

    def _iter_units(self, bits: Array, units: Array, n_rows: int) -> Iterator[tuple[Array, Array]]:
        """Yield the dense units of each dimension, starting from 1, with their row counts."""
        total = len(units)
        while True:
            counts = _count_rows(bits, units)
            is_dense = (counts / n_rows > self.threshold) & (counts > 1)
            units, counts, dimensions = units[is_dense], counts[is_dense], units.shape[1]
            if not len(units):
                return
            if self.prune and dimensions > 1:
                mask = clique_units.prune_subspaces(units, counts, self.n_intervals)
                units, counts = units[mask], counts[mask]
            yield units, counts
            if dimensions == self.max_dimensions:
                return
            firsts, repeats = clique_units.find_join_ranges(units, self.n_intervals)
            self._check_candidates(total := total + int(repeats.sum()), dimensions + 1)
            units = clique_units.generate_candidates(units, firsts, repeats)

    def _get_items(self, cluster: int) -> np.ndarray:
        firsts = np.array(self.subspaces_[cluster]) * (self.edges_.shape[1] - 1)
        return (self.units_[cluster] + firsts).astype(np.int32)  # type: ignore[no-any-return]

    def _check_cluster(self, cluster: int) -> None:
        columns, units = self.subspaces_[cluster], self.units_[cluster]
        if np.shape(units)[1:] != (len(columns),):
            raise ValueError(f"units_[{cluster}] needs one column for each of {columns}.")
        check_indices(f"subspaces_[{cluster}]", columns, self.n_features_in_)
        check_indices(f"units_[{cluster}]", units, self.edges_.shape[1] - 1)

    def _label_cluster(self, bits: Array, cluster: int, label: int, labels: Array) -> None:
        units, words = get_device(bits).put(self._get_items(cluster)), -(-len(labels) // WORD)
        label_rows(words, bits, units, label, labels, cost=20 + units.size)

    def _select_clusters(self, ranked: np.ndarray, bits: Array, labels: Array) -> np.ndarray:
        """Fill in `labels`, and return the clusters that they refer to."""
        selected: list[int] = []
        n_unlabeled = len(labels)
        for cluster in ranked.tolist():
            if self.sizes_[cluster] < 2 * n_unlabeled:
                units = np.insert(self._get_items(cluster), 0, len(bits) - 1, axis=1)
                if 2 * (n_new := _count_rows(bits, units).sum()) > self.sizes_[cluster]:
                    self._label_cluster(bits, cluster, len(selected), labels)
                    selected.append(cluster)
                    n_unlabeled -= n_new
        return np.array(selected, np.int64)

    def _label_rows(self, X: Any, clusters: Iterable[int]) -> Array:
        with self._enter_inference() as device:
            points = self._validate_points(X, device, reset=False, sparse=False)
            bits = self._build_bitsets(points, device)
            labels = device.xp.full(len(points), -1, np.int32)
            for label, cluster in enumerate(clusters):
                self._check_cluster(cluster)
                self._label_cluster(bits, cluster, label, labels)
            return to_output_array(labels, X)


def _count_rows(bits: Array, units: np.ndarray) -> np.ndarray:
    device = get_device(bits)
    counts, cost = device.xp.empty(len(units), np.int64), bits.shape[1] * units.shape[1] / 8
    count_rows(len(units), bits, device.put(units), counts, cost=cost)
    return to_host(counts)  # type: ignore[no-any-return]
