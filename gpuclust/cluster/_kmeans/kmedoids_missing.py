"""Prevents a row from becoming a medoid only because it has many missing values.

Gower and NaN-Euclidean distances skip the columns that either row lacks, so a nearly empty row
is close to every row. A column that a candidate lacks and the other row has therefore counts as
the largest difference that any value of that column could give.
"""

import numpy as np

from gpuclust._arrays import Array, get_device, map_blocks, matmul
from gpuclust._arrays.extremes import compute_column_extremes
from gpuclust._distances.core.metric_dataset import MetricDataset

#: The metrics that skip missing values.
SKIPS_MISSING = ("gower", "nan_euclidean")
_ENTRIES_PER_BLOCK = 2**16


class MissingValuePenalty:
    """The penalty for the rows of a dataset whose metric is "gower" or "nan_euclidean"."""

    def __init__(self, dataset: MetricDataset) -> None:
        self._is_gower, self._xp = dataset.metric_spec.name == "gower", dataset.xp
        self._low, self._high = compute_column_extremes(dataset.points)
        weights = dataset.xp.ones(dataset.n_features)
        if self._is_gower:
            assert dataset.metric_spec.adapter is not None
            weights = dataset.metric_spec.adapter.get_step_argument(dataset)
        # Gower marks an asymmetric column, where two zeros are not compared, by a negative weight.
        self._weights, self._is_asymmetric = abs(weights), weights < 0

    def apply(self, distances: Array, points: Array, candidates: Array) -> None:
        """Update in place the distances from `points` (rows) to `candidates` (columns)."""
        xp, device = self._xp, get_device(distances)
        incomplete = xp.flatnonzero(xp.isnan(candidates).any(axis=1))
        if not len(incomplete):
            return
        candidates = candidates[incomplete].T
        is_absent = device.put(xp.isnan(candidates).astype(np.float64))
        is_zero = device.put((candidates == 0).astype(np.float64))

        def update_block(rows: slice) -> None:
            block = points[rows]
            is_known = block == block
            known_weights = is_known * self._weights
            worst = xp.where(is_known, xp.maximum(block - self._low, self._high - block), 0)
            # Both metrics are monotone in a weighted mean over the compared columns.
            means = distances[rows][:, incomplete].astype(np.float64)
            if self._is_gower:
                worst = xp.minimum(worst, 1)
            else:
                worst, means = worst**2, means**2 / block.shape[1]
            skipped_weight = matmul((block == 0) * self._is_asymmetric * self._weights, is_zero)
            total_weight = known_weights.sum(axis=1, keepdims=True) - skipped_weight
            absent_weight = matmul(known_weights, is_absent)
            shared_sum = xp.nan_to_num(means) * (total_weight - absent_weight)
            penalized = shared_sum + matmul(worst * self._weights, is_absent)
            penalized /= xp.where(total_weight > 0, total_weight, 1)
            if not self._is_gower:
                penalized = xp.sqrt(xp.maximum(penalized, 0) * block.shape[1])
            distances[rows][:, incomplete] = penalized.astype(distances.dtype)

        block_size = _ENTRIES_PER_BLOCK // max(len(incomplete), points.shape[1]) + 1
        map_blocks(update_block, points, len(points), block_size)


def make_penalty(dataset: MetricDataset) -> MissingValuePenalty | None:
    """Return the penalty, or None if the metric skips no value of these rows."""
    if dataset.metric_spec.name in SKIPS_MISSING and bool(dataset.xp.isnan(dataset.points).any()):
        return MissingValuePenalty(dataset)
    return None
