"""Ranking of CLIQUE's overlapping clusters for a flat labeling, on the host."""

import numpy as np
from scipy.special import rel_entr

from gpuclust._arrays import Array
from gpuclust.cluster._grid.clique_units import find_units


class Ranking:
    """Compares each cluster's size with its expectation under independent or uniform features."""

    def __init__(self, interval_counts: np.ndarray, n_intervals: int, n_rows: int) -> None:
        self._fractions = interval_counts / n_rows
        self._n_intervals, self._n_rows = n_intervals, n_rows
        self._evidence, self._is_split = np.empty((2, 0)), np.empty(0, bool)
        self.sizes, self._divergence = np.empty(0, np.int64), np.empty(0)

    def add_level(self, units: np.ndarray, clusters: np.ndarray, counts: np.ndarray) -> None:
        """Add the clusters of the next dimension, given each unit's cluster and row count."""
        sizes, n_units = np.bincount(clusters, counts), np.bincount(clusters)
        dimensions, observed = units.shape[1], sizes / self._n_rows
        independent = np.bincount(clusters, self._fractions[units].prod(axis=1))
        uniform = n_units * float(self._n_intervals) ** -dimensions
        expected = np.stack([independent, uniform]).clip(1e-300, 1 - 1e-15)
        # Log-likelihood ratios, with a penalty for the choice of features and units.
        log_ratios = rel_entr(observed, expected) + rel_entr(1 - observed, 1 - expected)
        gains = self._n_rows * log_ratios * (observed > expected)
        evidence = gains - dimensions * np.log(len(self._fractions)) - n_units
        divergence = rel_entr(observed, expected[1])
        if dimensions > 1:
            examples, mask = units[np.unique(clusters, return_index=True)[1]], evidence[1] > 0
            self._mark_split(examples[mask], divergence[mask])
        self._previous_level: tuple[Array, Array] = units, clusters + np.int64(len(self.sizes))
        self._divergence = np.append(self._divergence, divergence)
        self._evidence = np.hstack([self._evidence, evidence])
        self._is_split = np.pad(self._is_split, (0, len(sizes)))
        self.sizes = np.append(self.sizes, sizes.astype(np.int64))

    def _mark_split(self, examples: np.ndarray, divergence: np.ndarray) -> None:
        """Mark clusters that another feature splits into parts of greater total divergence."""
        (units, clusters), n_dims = self._previous_level, examples.shape[1]
        parents = [clusters[find_units(units, np.delete(examples, i, 1))] for i in range(n_dims)]
        keys = np.concatenate(parents) << 32 | (examples // self._n_intervals).T.ravel()
        keys, groups, n_parts = np.unique(keys, return_inverse=True, return_counts=True)
        gains = np.bincount(groups, np.tile(divergence, n_dims)) - self._divergence[keys >> 32]
        self._is_split[keys[(n_parts > 1) & (gains > 0)] >> 32] = True

    def rank_clusters(self) -> np.ndarray:
        """Return the clusters that have positive evidence and are not split, best first."""
        of_dependence, of_density = self._evidence
        order = np.lexsort([-of_density, -of_dependence.clip(0)])
        mask = (np.maximum(of_dependence, of_density) > 0) & ~self._is_split
        return order[mask[order]]  # type: ignore[no-any-return]
