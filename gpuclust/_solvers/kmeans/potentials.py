"""Samples of the rows in proportion to their potential: weight times distance to a center."""

from typing import NamedTuple

import numpy as np

from gpuclust._arrays import Array, get_namespace, to_host
from gpuclust._solvers.kmeans.assignment import find_nearest_centers
from gpuclust._solvers.kmeans.dataset import KMeansDataset

_FIXED_POINT_SCALE = 2.0**61
# Keeps quantile 1 below the total after rounding.
_BELOW_ONE = 1 - 2.0**-50


class Draws(NamedTuple):
    """Drawn rows, with their weights and their distances to the nearest center, on the host."""

    rows: np.ndarray
    weights: np.ndarray
    distances: np.ndarray


def find_quantiles(potentials: Array, quantiles: np.ndarray) -> Array:
    """Return the index at each quantile of `potentials`, whose sum must be positive."""
    xp = get_namespace(potentials)
    # A GPU's floating-point scan is neither reproducible nor monotonic.
    cumulative = (potentials / potentials.sum() * _FIXED_POINT_SCALE).astype(np.int64).cumsum()
    targets = (xp.asarray(quantiles * _BELOW_ONE) * cumulative[-1]).astype(np.int64)
    return cumulative.searchsorted(targets, side="right")


def update_distances(dataset: KMeansDataset, centers: Array, distances: Array | None) -> Array:
    """Return each row's distance to the nearest of `centers`, or `distances` where smaller."""
    xp = dataset.xp
    is_single = len(centers) == 1
    labels = (
        xp.zeros(dataset.n_rows, np.int32) if is_single else find_nearest_centers(dataset, centers)
    )
    new_distances = dataset.compute_distances(centers, labels)
    if distances is not None:
        xp.minimum(new_distances, distances, out=new_distances)
    return new_distances


class Potentials:
    """The potentials of rows in memory."""

    def __init__(self, dataset: KMeansDataset, weights: Array) -> None:
        self._dataset, self._weights = dataset, weights
        self._distances: Array | None = None

    def add_centers(self, rows: np.ndarray) -> float:
        """Add `rows` as centers, in one pass, and return the total potential."""
        centers = self._dataset.take_dense(self._dataset.xp.asarray(rows))
        self._distances = update_distances(self._dataset, centers, self._distances)
        self._potentials = self._weights * self._distances
        return float(self._potentials.sum())

    def draw_rows(self, quantiles: np.ndarray) -> Draws:
        """Return the rows at ascending `quantiles` of the potentials."""
        assert self._distances is not None
        rows = find_quantiles(self._potentials, quantiles)
        return Draws(*map(to_host, (rows, self._weights[rows], self._distances[rows])))

    def take_rows(self, rows: np.ndarray) -> KMeansDataset:
        """Return `rows`, prepared for comparison with centers."""
        return self._dataset.take_subset(self._dataset.xp.asarray(rows))
