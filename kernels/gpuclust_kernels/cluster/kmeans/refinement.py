"""Refines each row's lowest prefilter scores to its exact nearest center, on a GPU."""

import functools

import numpy as np

from gpuclust_kernels.cluster.kmeans.assignment import ROUND_UP, make_comparison_functions
from gpuclust_kernels.distances.metrics import Metric, Pairs
from gpuclust_kernels.distances.prefilter import (
    BEST_TWO,
    PART_COUNT,
    PART_RUN,
    BestTwo,
    Score,
    get_no_parameter,
)
from gpuclust_kernels.neighbors.candidate_handlers import Margins
from gpuclust_kernels.runtime.kernel import Kernel, TileKernel
from gpuclust_kernels.runtime.primitives import Array, Function, Scalar, to_float32


@functools.cache
def make_best_two_tile(score: Score) -> Kernel:
    """Return the tile that fills a `BestTwo`."""
    return TileKernel(score, None, get_no_parameter, BEST_TWO)


@functools.cache
def make_label_refiner(
    metric: Metric, distance: Function, bound_distance: Function, by_warp: bool
) -> Kernel:
    """Return the kernel that labels a row. Exact distances are computed only for near ties."""
    length, is_squared = metric.length, metric.norm == 2
    is_nearer = make_comparison_functions(distance, bound_distance)[1]

    def resolve_tie(
        row: int, pairs: Pairs, scores: BestTwo, label: Scalar, limit: Scalar
    ) -> Scalar:
        center_count, nearest = pairs.stored.values.shape[0], bound_distance(pairs, row, label)
        for part in range(PART_COUNT):
            # If a part's second score is within the limit, any of its other centers may be too.
            is_ambiguous = scores.second[row, part] <= limit
            center = np.int64(part * PART_RUN if is_ambiguous else scores.slots[row, part])
            while scores.best[row, part] <= limit and center < center_count:
                estimate = bound_distance(pairs, row, center)
                if center != label and is_nearer(pairs, row, center, estimate, label, nearest):
                    nearest, label = estimate, center
                center += 1 if is_ambiguous else center_count
                center += (PART_COUNT - 1) * PART_RUN if center % PART_RUN == 0 else 0
        return label

    def refine_label(
        row: int, pairs: Pairs, margins: Margins, scores: BestTwo, labels: Array
    ) -> None:
        winner = 0
        for part in range(1, PART_COUNT):
            winner = part if scores.best[row, part] < scores.best[row, winner] else winner
        label = np.int64(scores.slots[row, winner])
        radius = length(bound_distance(pairs, row, label)) * margins.stretch + margins.slack[row]
        limit = to_float32(radius * radius if is_squared else radius) * ROUND_UP
        is_tied = False
        for part in range(PART_COUNT):
            runner_up = scores.second[row, part] if part == winner else scores.best[row, part]
            is_tied |= runner_up <= limit
        labels[row] = resolve_tie(row, pairs, scores, label, limit) if is_tied else label

    return Kernel(refine_label, by_warp=by_warp)
