"""The assignment step for dense rows on a GPU, where scoring all centers is faster than bounds."""

import numpy as np

from gpuclust._arrays import Array
from gpuclust._solvers.kmeans.dense_dataset import DenseDataset
from gpuclust_kernels.cluster.kmeans.refinement import make_best_two_tile, make_label_refiner
from gpuclust_kernels.distances.prefilter import PART_COUNT, BestTwo, Panels, Plan

_MIN_WARP_FEATURES = 32


class ExhaustiveAssignment:
    """Labels rows exactly, in three launches that allocate nothing."""

    def __init__(self, dataset: DenseDataset, centers: Array) -> None:
        xp, row_count, k = dataset.xp, dataset.n_rows, len(centers)
        self._dataset, self._encoding = dataset, dataset.encoding
        self._indices = xp.arange(k, dtype=np.int32)
        self._encoded_centers = self._encoding.prefilter.allocate_rows(k)
        task_size = dataset.target.TILE_QUERIES
        offsets = xp.minimum(xp.arange(0, row_count + task_size, task_size), row_count)
        self._plan = Plan(xp.arange(row_count), offsets, xp.arange(2) * k)
        best, second = xp.empty((2, row_count, PART_COUNT), np.float32)
        self._scores = BestTwo(best, second, xp.empty(best.shape, np.int32))
        self._labels = xp.empty(row_count, np.int32)
        overestimate, self._margins = dataset.get_upper_bound_function(centers), dataset.margins
        if overestimate is not dataset.distance:
            # Avoids float64 arithmetic for rows without a near tie.
            self._margins = self._margins._replace(stretch=np.float32(self._margins.stretch))
        by_warp = dataset.n_features >= _MIN_WARP_FEATURES
        self._refine = make_label_refiner(dataset.metric, dataset.distance, overestimate, by_warp)

    def __call__(self, centers: Array) -> Array:
        """Return the labels, in an array that the next call overwrites."""
        encoding, pairs = self._encoding, self._dataset.make_pairs(centers)
        encoding.prefilter.encode_into(pairs.stored, self._indices, self._encoded_centers)
        panels = Panels(*self._encoded_centers[:3], self._indices)
        arguments = self._plan, encoding.encoded, panels, encoding.limits, self._scores
        make_best_two_tile(encoding.prefilter.score)(len(self._plan.offsets) - 1, *arguments)
        self._refine(len(self._labels), pairs, self._margins, self._scores, self._labels)
        return self._labels
