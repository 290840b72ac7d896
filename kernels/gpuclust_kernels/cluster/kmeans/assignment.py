"""Finds each row's nearest center, with bounds that exclude whole groups of centers.

Bounds are in prefilter units: the highest score that an unsquared distance can have. They only
select which distances are computed. Labels change on exact distances, with ties to the lowest.
"""

import functools
from typing import NamedTuple

import numpy as np

from gpuclust_kernels.distances.metrics import Metric, Pairs
from gpuclust_kernels.distances.prefilter import HITS, Plan, Score, get_no_parameter
from gpuclust_kernels.neighbors.candidate_handlers import Margins
from gpuclust_kernels.runtime.kernel import Kernel, TileKernel, item_kernel
from gpuclust_kernels.runtime.primitives import (
    LANES,
    Array,
    Function,
    Lanes,
    Scalar,
    broadcast,
    find_lsb,
    fma,
    load,
    maximum,
    minimum,
    pack_mask,
    read_lane,
    reduce_max,
    reduce_sum,
    select,
    sqrt,
    store,
    to_float32,
    to_float64,
)

#: Above any bound, but small enough to be squared.
MAX_BOUND = np.float32(1e18)
#: Each group has a bit in an int64.
MAX_GROUPS = 64
#: Factors that exceed the rounding error of a few float32 operations.
ROUND_UP, ROUND_DOWN = np.float32(1 + 2**-20), np.float32(1 - 2**-20)
_MIN_SCORE = np.float32(-1e37)
# Per feature, at least twice the relative error that `bound_distance` allows for.
_SHRINK_STEP = np.float32(-(2.0**-21))


class AssignmentState(NamedTuple):
    """Each row's label, an `upper` bound for its center, and a `lower` bound for each group's rest.

    Center `c` is in slot `slots[c]` and in group `slots[c] >> group_bits`. While a row is
    searched, `estimates` holds an upper bound on the distance to its center, in the metric's units.
    """

    pairs: Pairs
    margins: Margins
    labels: Array
    estimates: Array
    upper: Array
    lower: Array
    slots: Array
    group_bits: int


def _make_bound_function(metric: Metric) -> Function:
    length = metric.length

    def to_bound(margins: Margins, row: int, distance: Scalar) -> Scalar:
        bound = length(distance) * margins.stretch + margins.slack[row]
        return minimum(to_float32(bound), MAX_BOUND)

    return to_bound


@functools.cache
def make_upper_bound_function(metric: Metric) -> Function:
    """Return a fast upper bound on an additive distance between dense float32 rows."""
    step = metric.step

    def bound_distance(pairs: Pairs, row: int, index: int) -> Scalar:
        x, y, n_features = pairs.queries.values, pairs.stored.values, pairs.stored.values.shape[1]
        offset, other, column = row * n_features, index * n_features, 0
        even = odd = broadcast(np.float32(0))
        while column + 2 * LANES <= n_features:
            even = step(even, load(x, offset + column), load(y, other + column), 0)
            odd = step(odd, load(x, offset + column + LANES), load(y, other + column + LANES), 0)
            column += 2 * LANES
        if column + LANES <= n_features:
            even = step(even, load(x, offset + column), load(y, other + column), 0)
            column += LANES
        total = reduce_sum(even + odd)
        while column < n_features:
            total = step(total, x[row, column], y[index, column], 0)
            column += 1
        # The last term covers squares that underflow.
        growth = fma(np.float32(n_features + 16), np.float32(2.0**-23), np.float32(1))
        return fma(total, growth, np.float32(1e-30))

    return bound_distance


def make_comparison_functions(
    distance: Function, bound_distance: Function
) -> tuple[Function, Function]:
    """Return `underestimate` and `is_nearer`, which take results of `bound_distance`."""
    is_exact = bound_distance is distance

    def underestimate(pairs: Pairs, estimate: Scalar) -> Scalar:
        """Return a lower bound on the distance whose upper bound is `estimate`."""
        if is_exact:
            return estimate
        shrink = fma(np.float32(pairs.stored.values.shape[1] + 16), _SHRINK_STEP, np.float32(1))
        # A float32 sum that overflowed is at least 1e38.
        lower = fma(minimum(to_float32(estimate), np.float32(1e38)), shrink, np.float32(-1e-29))
        return maximum(lower, np.float32(0))

    def is_nearer(
        pairs: Pairs, row: int, center: int, estimate: Scalar, label: int, label_estimate: Scalar
    ) -> Scalar:
        """Return whether `center` replaces `label`. Only a near tie takes exact distances."""
        if underestimate(pairs, maximum(estimate, label_estimate)) > minimum(
            estimate, label_estimate
        ):
            return estimate < label_estimate
        exact, current = distance(pairs, row, center), distance(pairs, row, label)
        return exact < current or (exact == current and center < label)

    return underestimate, is_nearer


@functools.cache
def make_bounds_updater(metric: Metric, bound_distance: Function) -> Kernel:
    """Return the kernel that widens the bounds by the centers' shifts and masks groups to score."""
    to_bound = _make_bound_function(metric)

    def update_bounds(
        item: int,
        first: int,
        state: AssignmentState,
        drifts: Array,
        group_drifts: Array,
        masks: Array,
    ) -> None:
        row, n_groups = first + item, state.lower.shape[1]
        label = state.labels[row]
        upper = minimum((state.upper[row] + drifts[label]) * ROUND_UP, MAX_BOUND)
        near = mask = 0
        group = 0
        while group < n_groups:
            offset = row * n_groups + group
            lower = fma(load(state.lower, offset), ROUND_DOWN, -load(group_drifts, group))
            store(state.lower, offset, lower)
            near |= pack_mask(lower <= upper)
            group += LANES
        if near:
            state.estimates[row] = estimate = bound_distance(state.pairs, row, label)
            upper = to_bound(state.margins, row, estimate) * ROUND_UP
            group = 0
            while group < n_groups:
                lower = load(state.lower, row * n_groups + group)
                mask |= pack_mask(lower <= upper) << group
                if LANES == 1 and mask >> group & 1:
                    # The search lowers this bound. On the CPU, it overwrites it instead.
                    state.lower[row, group] = MAX_BOUND
                group += LANES
        state.upper[row] = upper
        masks[item] = mask

    return Kernel(update_bounds)


@item_kernel
def plan_masked_groups(
    task: int, first: int, size: int, masks: Array, rows: Array, plan: Plan
) -> None:
    """List the masked groups of `size` rows as task `2 * task`. Overwrites `masks` and `rows`.

    Each task has capacity for every visit, so no counting pass is needed. The tasks' ranges are
    in reverse order, so that the odd tasks, which would span the unused capacity, are empty.
    """
    n_groups, n_tasks = plan.list_offsets.shape[0] - 1, plan.offsets.shape[0] // 2
    begin = end = task * size
    for index in range(begin, minimum(begin + size, masks.shape[0])):
        mask = masks[index]
        masks[end], rows[end] = mask, first + index
        end += 1 if mask != 0 else 0
    cursor = (n_tasks - 1 - task) * (size * n_groups + 1)
    plan.offsets[2 * task] = cursor
    for group in range(n_groups):
        for index in range(begin, end):
            plan.visits[cursor] = (group << 32) | rows[index]
            cursor += (masks[index] >> group) & 1
    plan.offsets[2 * task + 1] = cursor


@functools.cache
def make_score_consumer(metric: Metric, distance: Function, bound_distance: Function) -> Function:
    """Return the consumer that compares candidates with a row's center, and bounds the others.

    It must receive every score of a masked group: in slot order on the CPU, in any order on a GPU.
    """
    to_bound, squared = _make_bound_function(metric), metric.norm == 2
    underestimate, is_nearer = make_comparison_functions(distance, bound_distance)

    def tighten_bound(state: AssignmentState, row: int, slot: int, bound: Scalar) -> None:
        group = slot >> state.group_bits
        state.lower[row, group] = minimum(state.lower[row, group], bound)

    def compare_candidate(state: AssignmentState, row: int, candidate: int) -> None:
        label, current = state.labels[row], state.estimates[row]
        estimate = to_float64(bound_distance(state.pairs, row, candidate))
        if is_nearer(state.pairs, row, candidate, estimate, label, current):
            state.labels[row], state.estimates[row] = candidate, estimate
            state.upper[row] = to_bound(state.margins, row, estimate) * ROUND_UP
            candidate, estimate = label, current
        bound = to_bound(state.margins, row, underestimate(state.pairs, estimate))
        tighten_bound(state, row, state.slots[candidate], bound)

    def consume_scores(
        state: AssignmentState, _limits: Array, row: int, indices: Array, slot: int, scores: Lanes
    ) -> None:
        upper = state.upper[row]
        ceiling = upper * upper if squared else upper
        min_score = -reduce_max(select(scores > ceiling, -scores, _MIN_SCORE))
        bound = minimum(sqrt(min_score) if squared else min_score, MAX_BOUND)
        if LANES > 1 and slot & ((1 << state.group_bits) - 1) == 0:
            # A group's first scores overwrite its bound, which avoids a load.
            state.lower[row, slot >> state.group_bits] = bound
        else:
            tighten_bound(state, row, slot, bound)
        label_lane = state.slots[state.labels[row]] - slot
        label_bit = (1 if label_lane >> 5 == 0 else 0) << (label_lane & 31)
        hits = pack_mask(scores <= ceiling) & ~label_bit
        while hits:
            index = find_lsb(hits)
            hits &= hits - 1
            upper, score = state.upper[row], read_lane(scores, index)
            if score > (upper * upper if squared else upper):
                tighten_bound(state, row, slot, sqrt(score) if squared else score)
            else:
                compare_candidate(state, row, indices[slot + index])

    return consume_scores


@functools.cache
def make_assignment_tile(
    score: Score, metric: Metric, distance: Function, bound_distance: Function
) -> Kernel:
    """Return the CPU's tile that updates `AssignmentState`. Its limits must be infinite."""
    consume_scores = make_score_consumer(metric, distance, bound_distance)
    return TileKernel(score, consume_scores, get_no_parameter, HITS)


@functools.cache
def make_label_distance_kernel(distance: Function) -> Kernel:
    """Return the kernel that computes the distance from each row to stored row `labels[row]`."""

    def compute_label_distance(row: int, pairs: Pairs, labels: Array, out: Array) -> None:
        out[row] = distance(pairs, row, labels[row])

    return Kernel(compute_label_distance)
