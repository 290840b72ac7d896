"""Distance-tile components that find the nearest donor rows for each missing value."""

import functools
import math
from typing import NamedTuple

import numpy as np

from gpuclust_kernels.distances.metrics import Metric, Pairs, keep_total, make_distance_function
from gpuclust_kernels.distances.prefilter import Encoded, Score
from gpuclust_kernels.runtime.primitives import (
    Array,
    Function,
    Lanes,
    Scalar,
    fma,
    maximum,
    select,
    sqrt,
    to_int32,
)
from gpuclust_kernels.topk.sorted_lists import TopK, insert_sorted


class DonorState(NamedTuple):
    """Query `q` is missing `columns[offsets[q]:offsets[q + 1]]`, each with its own top-k list.

    `observed` and `query_observed` mask the observed values of the donors and the queries.
    """

    pairs: Pairs
    offsets: Array
    columns: Array
    observed: Array
    query_observed: Array
    topk: TopK


def _add_observed_square(total: Lanes, x: Lanes, y: Lanes, _p: Scalar) -> Lanes:
    difference = y - x
    return select(difference == difference, fma(difference, difference, total), total)


def _count_observed(total: Lanes, x: Lanes, y: Lanes, _p: Scalar) -> Lanes:
    difference = y - x
    return select(difference == difference, total + 1.0, total)


def _scale_lower_bound(total: Lanes, queries: Encoded, row: int, bias: Lanes, unit: Lanes) -> Lanes:
    # Two rows share no more columns than either has. An empty slot's bias makes the score NaN.
    return fma(bias, np.float32(0), total * maximum(unit, queries.unit[row]))


#: A lower bound on the squared NaN-Euclidean distance, if `unit` is n_features / n_observed.
NAN_EUCLIDEAN_BOUND = Score(_add_observed_square, _scale_lower_bound)

_sum_squares = make_distance_function(Metric(_add_observed_square, keep_total), False)
_count_shared = make_distance_function(Metric(_count_observed, keep_total), False)


def compute_distance(pairs: Pairs, position: int, index: int) -> Scalar:
    """Return the distance over shared columns, scaled up to all; infinity if there are none."""
    shared = _count_shared(pairs, position, index)
    if shared == 0.0:
        return math.inf
    return sqrt(_sum_squares(pairs, position, index) * pairs.queries.values.shape[1] / shared)


def _penalize_low_overlap(state: DonorState, position: int, index: int, distance: Scalar) -> Scalar:
    """If a donor has under half of the query's columns, count each that it lacks as a mismatch."""
    observed_count = shared_count = 0.0
    for column in range(state.observed.shape[1]):
        if state.query_observed[position, column] != 0:
            observed_count += 1.0
            if state.observed[index, column] != 0:
                shared_count += 1.0
    if 0.0 < 2.0 * shared_count < observed_count:
        return 1.0 - (1.0 - distance) * shared_count / observed_count
    return distance


@functools.cache
def make_donor_handler(distance: Function, penalizes_low_overlap: bool) -> Function:
    """Return the candidate handler that keeps the nearest donors for each missing value.

    `penalizes_low_overlap` requires a Gower distance.
    """

    def add_donor(state: DonorState, position: int, index: int) -> Scalar:
        value, search_radius = distance(state.pairs, position, index), 0.0
        is_penalty_pending = penalizes_low_overlap
        for entry in range(state.offsets[position], state.offsets[position + 1]):
            kth_distance = state.topk.values[entry, state.topk.k - 1]
            # The penalty only increases a distance, so rejected rows do not need it.
            if is_penalty_pending and value < kth_distance:
                value = _penalize_low_overlap(state, position, index, value)
                is_penalty_pending = False
            # Candidates arrive in index order, so a tie never replaces an entry.
            if value < kth_distance and state.observed[index, state.columns[entry]] != 0:
                kth_distance = insert_sorted(state.topk, entry, value, to_int32(index))
            search_radius = maximum(search_radius, kth_distance)
        return search_radius if search_radius > 0.0 else -1.0

    return add_donor
