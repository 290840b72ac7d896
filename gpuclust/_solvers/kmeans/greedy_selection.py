"""Greedy k-means++ on a sample: its device computes distances, and the host selects centers."""

import math
from collections.abc import Iterator

import numpy as np

from gpuclust._arrays import Tuning, to_host
from gpuclust._solvers.kmeans.dataset import KMeansDataset
from gpuclust._solvers.kmeans.potentials import update_distances
from gpuclust_kernels.cluster.kmeans import kmeans_plusplus as kernels
from gpuclust_kernels.cluster.kmeans.kmeans_plusplus import (
    CENTER_COUNT,
    PENDING_COUNT,
    Improvements,
    Selection,
)
from gpuclust_kernels.distances.metrics import SQUARED_EUCLIDEAN
from gpuclust_kernels.runtime.primitives import SLICE

# Entries in one rows x proposals matrix: enough to amortize the tile's setup.
_MAX_ENTRIES = Tuning(cpu=2**23, gpu=2**25)
# A multiple of the tile's panel size, and more than the trials of one step.
_CHUNK_MULTIPLE = 64
# For small samples or few features, a distance is computed faster than a matrix entry is stored.
_MAX_ON_DEMAND_VALUES, _MAX_ON_DEMAND_FEATURES = Tuning(cpu=2**20, gpu=0), 16
# Limits a launch to about 0.1 s, for Ctrl-C and the progress bar.
_MAX_LAUNCH_VALUES = 2**27


def count_trials(n_clusters: int) -> int:
    """Return the number of candidates for each center."""
    return 2 + int(math.log(n_clusters))


def create_selection(
    weights: np.ndarray,
    row_weights: np.ndarray,
    distances: np.ndarray | float,
    *,
    centers: np.ndarray,
    center_count: int,
    n_clusters: int,
    min_potential: float,
    random: np.random.RandomState,
    is_stepwise: bool,
) -> Selection:
    """Return the state for filling `centers[center_count:]` with indices into the sample.

    If `is_stepwise`, each batch is one step, and `random` is consumed as scikit-learn does.
    """
    trial_count = count_trials(n_clusters)
    uniforms = random.random_sample(1 + (n_clusters - 1) * trial_count if is_stepwise else 0)
    row_count, capacity = len(weights), trial_count * max(len(centers), kernels.MIN_BATCH_STEPS)
    # The padding has weight 0, so SIMD loops need no remainder.
    padded = np.zeros((3, row_count + SLICE))
    padded[0, :row_count], padded[1, :row_count] = weights, row_weights
    padded[2, :row_count] = distances
    return Selection(
        weights=padded[0],
        row_weights=padded[1],
        distances=padded[2],
        cumulative_potentials=np.empty(row_count),
        proposals=np.empty(capacity, np.int32),
        thresholds=np.empty(capacity),
        trials=np.empty(trial_count, np.int64),
        gains=np.empty(trial_count),
        centers=centers,
        counters=np.array([center_count, 0, 0], np.int64),
        potential=np.empty(1),
        min_potential=np.float64(min_potential),
        uniforms=uniforms,
        seed=0 if is_stepwise else int(random.random_sample() * 2**31),
    )


def _find_improvements(
    sample: KMeansDataset, distances: np.ndarray, proposals: np.ndarray
) -> Improvements:
    """List the rows whose `distances` each proposal lowers. Only those entries reach the host."""
    xp, is_squared = sample.xp, sample.metric.norm == 2
    matrix = sample.compute_distance_matrix(sample.take_dense(xp.asarray(proposals)))
    limits = np.sqrt(distances) if is_squared else distances
    limits = np.minimum(limits, np.finfo(matrix.dtype).max).astype(matrix.dtype)
    indices = xp.flatnonzero(matrix < xp.asarray(limits[:, None]))
    values = to_host(matrix.ravel()[indices]).astype(np.float64, copy=False)
    offsets = np.zeros(len(proposals) + 1, np.int64)
    out = Improvements(offsets, np.empty(len(values), np.int32), np.empty(len(values)))
    kernels.group_by_proposal(1, to_host(indices), values * values if is_squared else values, out)
    return out


def _select_in_chunks(sample: KMeansDataset, selection: Selection) -> Iterator[int]:
    counters = selection.counters
    # Proposals are dense, even if the rows are sparse.
    max_chunk_size = _MAX_ENTRIES.get_for(sample.rows) // max(sample.n_rows, sample.n_features)
    max_chunk_size = max(max_chunk_size // _CHUNK_MULTIPLE, 1) * _CHUNK_MULTIPLE
    if counters[CENTER_COUNT] == 0:
        kernels.draw_first_center(1, selection)
        first_center = sample.take_dense(sample.xp.asarray(selection.centers[:1]))
        selection.distances[: sample.n_rows] = to_host(update_distances(sample, first_center, None))
    # Without distances, the kernel only draws the first batch of proposals.
    empty = Improvements(np.zeros(1, np.int64), np.empty(0, np.int32), np.empty(0))
    kernels.select_from_improvements(1, selection, empty, 0, 0)
    while pending_count := int(counters[PENDING_COUNT]):
        proposals = selection.proposals[: min(pending_count, max_chunk_size)]
        improvements = _find_improvements(sample, selection.distances[: sample.n_rows], proposals)
        kernels.select_from_improvements(1, selection, improvements, len(proposals), 0)
        yield int(counters[CENTER_COUNT])


def _select_on_demand(sample: KMeansDataset, selection: Selection) -> Iterator[int]:
    trial_count, values, is_pending = len(selection.trials), sample.operand.values, True
    distances = np.empty((trial_count + 1, sample.n_rows + SLICE))
    source = kernels.TrialDistances(values, sample.rows, distances)
    max_proposals = trial_count * math.ceil(_MAX_LAUNCH_VALUES / (trial_count * values.size))
    while is_pending:
        kernels.select_from_dense_rows(1, selection, source, max_proposals)
        is_pending = selection.counters[PENDING_COUNT] > 0
        yield int(selection.counters[CENTER_COUNT])


def select_centers(sample: KMeansDataset, selection: Selection) -> Iterator[int]:
    """Return an iterator that runs `selection`, and yields the center count after each launch."""
    size = sample.n_rows * (sample.n_features if sample.n_features > _MAX_ON_DEMAND_FEATURES else 1)
    is_supported = sample.metric is SQUARED_EUCLIDEAN and not sample.is_sparse
    if is_supported and size <= _MAX_ON_DEMAND_VALUES.get_for(sample.rows):
        return _select_on_demand(sample, selection)
    return _select_in_chunks(sample, selection)
