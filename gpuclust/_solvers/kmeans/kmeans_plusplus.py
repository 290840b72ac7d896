"""Initial centers for Lloyd's algorithm: greedy k-means++, or random rows."""

import itertools
import math
from collections.abc import Iterator

import numpy as np

from gpuclust._arrays import Array, to_host
from gpuclust._arrays.allocation import get_remaining_bytes
from gpuclust._base.progress import track_progress
from gpuclust._solvers.kmeans.blockwise_kmeans_plusplus import BlockPotentials, gather_rows
from gpuclust._solvers.kmeans.blockwise_lloyd import BlockDataset
from gpuclust._solvers.kmeans.dataset import KMeansDataset
from gpuclust._solvers.kmeans.dense_dataset import prepare_dataset
from gpuclust._solvers.kmeans.greedy_selection import count_trials, create_selection, select_centers
from gpuclust._solvers.kmeans.potentials import Potentials, find_quantiles
from gpuclust_kernels.distances.metrics import SQUARED_EUCLIDEAN

type Dataset = KMeansDataset | BlockDataset

# A round raises the number of centers by this factor, and to at least `_FIRST_ROUND_CENTERS`.
_GROWTH_FACTOR, _FIRST_ROUND_CENTERS = 4, 32
# Each of the first few centers holds much of the potential, so it gets more draws.
_DRAWS_PER_CENTER, _EXTRA_DRAWS_PER_CENTER, _MAX_EXTRA_DRAWS = 16, 112, 896
# Up to this product of rows, centers and features, a pass for each center on the host takes about
# a millisecond, which neither sampling nor a GPU improves on.
_MAX_SMALL_WORK, _MIN_EFFECTIVE_FEATURES = 2**21, 16
# Once a sample's potential has fallen to this fraction, it is no longer representative.
_MIN_POTENTIAL_FRACTION = 1 / 8
# The peak memory of a selection from gathered blocks.
_GATHERED_COPIES, _SELECTION_BYTES_PER_ROW = 4, 200


def draw_random_rows(weights: Array, k: int, random: np.random.RandomState) -> np.ndarray:
    """Draw `k` different rows in proportion to their weights, on the host."""
    weights = to_host(weights)
    if np.count_nonzero(weights) < k:
        return np.argsort(-weights, kind="stable")[:k]
    return random.choice(len(weights), k, replace=False, p=weights / weights.sum())


def _count_draws(center_count: int) -> int:
    extra_draws = min(_EXTRA_DRAWS_PER_CENTER * center_count, _MAX_EXTRA_DRAWS)
    return _DRAWS_PER_CENTER * center_count + extra_draws


def _is_small(dataset: Dataset, n_clusters: int) -> bool:
    """Return whether to make scikit-learn's draws, one step at a time, on the host.

    The result must not depend on the device, sparsity or streaming, or the centers would too.
    """
    if isinstance(dataset, KMeansDataset) and dataset.metric is not SQUARED_EUCLIDEAN:
        return False
    work = dataset.n_rows * n_clusters * max(dataset.n_features, _MIN_EFFECTIVE_FEATURES)
    return bool(work <= _MAX_SMALL_WORK)


def _expand_counts(center_counts: Iterator[int]) -> Iterator[int]:
    """Yield once for each center, for the progress bar."""
    for start, stop in itertools.pairwise(itertools.chain([0], center_counts)):
        yield from range(start, stop)


def _select_from_all_rows(
    dataset: Dataset, weights: Array, centers: Array, random: np.random.RandomState
) -> Iterator[int]:
    """Fill `centers` in one round, whose sample is all rows. Yield the center count."""
    is_small = _is_small(dataset, len(centers))
    if isinstance(dataset, BlockDataset):
        dataset = gather_rows(dataset, np.arange(dataset.n_rows), len(centers))
    elif is_small:
        dataset = prepare_dataset(to_host(dataset.points), dataset.metric, len(centers))
    weights = to_host(weights)
    selection = create_selection(
        weights,
        weights,
        distances=1.0,
        centers=centers,
        center_count=0,
        n_clusters=len(centers),
        min_potential=-math.inf,
        random=random,
        is_stepwise=is_small,
    )
    return select_centers(dataset, selection)


def _select_by_passes(
    dataset: Dataset, weights: Array, centers: Array, random: np.random.RandomState
) -> Iterator[int]:
    """Make the draws of a small problem without gathering its blocks. Yield the center count."""
    assert isinstance(dataset, BlockDataset)
    potentials = BlockPotentials(dataset, weights, len(centers))
    centers[:] = to_host(find_quantiles(weights, random.random_sample(1)))
    yield 1
    all_quantiles = random.random_sample((len(centers) - 1, count_trials(len(centers))))
    for index, quantiles in enumerate(all_quantiles, 1):
        if not 0 < potentials.add_centers(centers[index - 1 : index]) < math.inf:
            return
        trials = potentials.draw_rows(np.sort(quantiles)).rows[quantiles.argsort().argsort()]
        centers[index] = trials[potentials.compute_trial_totals(trials).argmin()]
        yield index + 1


def _select_from_samples(
    dataset: Dataset, weights: Array, centers: Array, random: np.random.RandomState
) -> Iterator[int]:
    """Fill `centers` in rounds of one pass and one sample each. Yield the center count."""
    if isinstance(dataset, KMeansDataset):
        potentials: Potentials | BlockPotentials = Potentials(dataset, weights)
    else:
        potentials = BlockPotentials(dataset, weights, len(centers))
    centers[:] = to_host(find_quantiles(weights, random.random_sample(1)))
    yield 1
    previous_count, center_count = 0, 1
    while previous_count < center_count < len(centers):
        total = potentials.add_centers(centers[previous_count:center_count])
        if not 0 < total < math.inf:
            return
        stop = min(max(_GROWTH_FACTOR * center_count, _FIRST_ROUND_CENTERS), len(centers))
        draw_count = _count_draws(stop)
        # Stratified, so a row with 2 / draw_count of the potential is always drawn.
        quantiles = (np.arange(draw_count) + random.random_sample(draw_count)) / draw_count
        draws = potentials.draw_rows(quantiles)
        rows, indices, repeats = np.unique(draws.rows, return_index=True, return_counts=True)
        # Importance weights: each draw represents an equal part of the total.
        distances = draws.distances[indices]
        selection = create_selection(
            repeats * (total / draw_count) / distances,
            draws.weights[indices],
            distances,
            centers=np.empty(stop, np.int32),
            center_count=center_count,
            n_clusters=len(centers),
            min_potential=total * _MIN_POTENTIAL_FRACTION,
            random=random,
            is_stepwise=False,
        )
        previous_count = center_count
        for center_count in select_centers(potentials.take_rows(rows), selection):
            added = slice(previous_count, center_count)
            centers[added] = rows[selection.centers[added]]
            yield center_count


def select_initial_rows(
    dataset: Dataset,
    weights: Array,
    n_clusters: int,
    random: np.random.RandomState,
    verbose: object = False,
) -> Array:
    """Select `n_clusters` rows by greedy k-means++, in a logarithmic number of passes.

    Each pass draws an importance sample, on which the host selects a batch of centers. If fewer
    distinct rows have weight, the first center is repeated.
    """
    centers = np.empty(n_clusters, np.int32)
    # Above this, the smaller samples of the early rounds save more time than their passes cost.
    max_unsampled_rows = _count_draws(math.ceil(n_clusters / _GROWTH_FACTOR))
    uses_all_rows = dataset.n_rows <= max_unsampled_rows or _is_small(dataset, n_clusters)
    select = _select_from_all_rows if uses_all_rows else _select_from_samples
    if isinstance(dataset, BlockDataset) and _is_small(dataset, n_clusters):
        row_bytes = _GATHERED_COPIES * dataset.n_features * dataset.points.dtype.itemsize
        if dataset.n_rows * (row_bytes + _SELECTION_BYTES_PER_ROW) > get_remaining_bytes(None):
            select = _select_by_passes
    center_counts = select(dataset, weights, centers, random)
    steps = _expand_counts(center_counts) if verbose else center_counts
    for _ in track_progress(steps, "Seeding", verbose, {"total": n_clusters}):
        pass
    return dataset.xp.asarray(centers)
