"""Removes the duplicates that cannot be any row's neighbor, whose cost would be quadratic."""

import numpy as np

from gpuclust._arrays import Array
from gpuclust._distances.core.metric_dataset import MetricDataset
from gpuclust._distances.core.unique_rows import find_unique_rows
from gpuclust._distances.prefilter.packed_database import group_by_label

_MIN_ROWS = 8192
# Duplicates are removed if a sample of this size holds this many copies of one row.
_SAMPLE_SIZE, _MIN_COPIES = 1024, 8


def has_many_duplicates(dataset: MetricDataset) -> bool:
    """Return whether, judging by a sample, one dense row makes up about 1% or more of all rows."""
    if dataset.n_rows < _MIN_ROWS:
        return False
    xp, rng = dataset.xp, np.random.default_rng(0)
    sample = dataset.points[xp.asarray(rng.choice(dataset.n_rows, _SAMPLE_SIZE, replace=False))]
    digests = xp.sort((sample * xp.asarray(rng.random(dataset.n_features))).sum(axis=1))
    return bool((digests[_MIN_COPIES - 1 :] == digests[: 1 - _MIN_COPIES]).any())


def select_first_copies(dataset: MetricDataset, k: int) -> tuple[Array, Array]:
    """Return the first `k + 1` copies of each row, and each row's representative among them.

    Ties go to the lower index, so all later copies have the `k` neighbors of copy `k + 1`.
    """
    xp = dataset.xp
    firsts, inverse = find_unique_rows(dataset.points)
    order, offsets = group_by_label(xp, inverse, len(firsts))
    positions = xp.minimum(xp.arange(dataset.n_rows), offsets[inverse[order]] + k)
    representatives = xp.empty(dataset.n_rows, np.int32)
    representatives[order] = order[positions]
    is_retained = representatives == xp.arange(dataset.n_rows)
    new_indices = xp.cumsum(is_retained) - 1
    return xp.flatnonzero(is_retained).astype(np.int32), new_indices[representatives]
