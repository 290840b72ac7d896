"""The update step of k-modes."""

import math

import numpy as np

from gpuclust._arrays import Array, Tuning, get_device
from gpuclust._base.memory import require_memory
from gpuclust._solvers.kmeans.center_update import CenterUpdater
from gpuclust._solvers.kmeans.dataset import KMeansDataset
from gpuclust_kernels.cluster.kmeans import modes as kernels

# The bins over all splits. The CPU's threads need only one split.
_MAX_HISTOGRAM_BINS = Tuning(cpu=0, gpu=2**23)


class ModeUpdater(CenterUpdater):
    """Weighted modes by column, where column `c` has the codes below `n_codes[c]`."""

    def __init__(self, dataset: KMeansDataset, weights: Array, k: int, n_codes: list[int]) -> None:
        super().__init__(dataset, weights, k)
        require_memory(
            get_device(weights),
            8 * k * sum(n_codes),
            f"Counting {sum(n_codes):,} categories in {k:,} clusters",
            "Drop identifier columns, or bin continuous ones.",
        )
        # The square root balances the rows per split against the splits per bin.
        max_split_count = _MAX_HISTOGRAM_BINS.get_for(weights) // (k * sum(n_codes))
        split_count = max(min(math.isqrt(dataset.n_rows), max_split_count), 1)
        self._bin_offsets = self.xp.asarray(np.cumsum([0, *n_codes]))
        self._histograms = self.xp.zeros((k, split_count, sum(n_codes)))
        self._modes = self.xp.zeros((k, len(n_codes)))

    def __call__(self, labels: Array, centers: Array) -> Array:
        groups, changed = self._group_rows(labels)
        outputs = self._histograms, self._bin_offsets
        _, split_count, bin_count = self._histograms.shape
        item_count, cost = self._modes.size * split_count, 10 + 4 * len(labels) / self.k
        kernels.count_codes(item_count, self.dataset.points, groups, changed, *outputs, cost=cost)
        if split_count > 1:
            kernels.merge_splits(self.k * bin_count, changed, self._histograms)
        kernels.select_modes(self._modes.size, *outputs, self._modes)
        return self._merge_centers(self._modes, centers)
