"""Greedy k-means++ on a weighted sample of the rows, as one sequential loop on the host.

Proposals are drawn in batches, so that a device can compute their distances at once. A proposal
becomes a trial with probability `current distance / distance when drawn`. This rejection step
makes each trial an exact draw from the current potentials (weight times distance).
"""

from typing import Any, NamedTuple

import numpy as np

from gpuclust_kernels.common.counter_rng import draw_below
from gpuclust_kernels.distances.simd_euclidean import (
    SCRATCH_REGISTERS,
    begin_batch,
    compute_two_distances,
)
from gpuclust_kernels.runtime.kernel import Kernel, item_kernel
from gpuclust_kernels.runtime.primitives import (
    LANES,
    Array,
    Function,
    Scalar,
    broadcast,
    fma,
    load,
    make_lanes,
    maximum,
    minimum,
    reduce_sum,
    store,
)

#: Indices into `Selection.counters`: centers selected, proposals pending and proposals drawn.
CENTER_COUNT, PENDING_COUNT, DRAW_COUNT = 0, 1, 2
#: A batch has proposals for as many steps as there are centers, and at least this many.
MIN_BATCH_STEPS = 8
_RANDOM_RANGE = 2**31
# Gains within float32 rounding are ties, so that every device and dtype selects the same trial.
_TIE_TOLERANCE = 2.0**-16
# Above 2 + ln k for any int32 k.
_MAX_TRIALS = 24


class Selection(NamedTuple):
    """The loop's state. `distances` holds each sample row's distance to its nearest center.

    `weights` are importance weights, and `row_weights` those of the rows in the whole input.
    `centers` receives sample rows. A proposal is rejected once its row's distance is at most its
    entry in `thresholds`. `trials` indexes `proposals`. The loop ends early if `potential[0]`,
    the weighted sum of `distances`, falls to `min_potential`. Draws consume `uniforms`, one step
    in each batch, and then hashes of `seed`.
    """

    weights: Array
    row_weights: Array
    distances: Array
    cumulative_potentials: Array
    proposals: Array
    thresholds: Array
    trials: Array
    gains: Array
    centers: Array
    counters: Array
    potential: Array
    min_potential: Scalar
    uniforms: Array
    seed: int


class Improvements(NamedTuple):
    """In CSR form, the sample rows to which each proposal is nearer than their center."""

    offsets: Array
    rows: Array
    distances: Array


class TrialDistances(NamedTuple):
    """The dense sample rows, and their `distances[trial]`, padded in both dimensions."""

    values: Array
    rows: Array
    distances: Array


def _hash_uniform(selection: Selection, counter: int) -> Scalar:
    return draw_below(selection.seed, counter, _RANDOM_RANGE) / _RANDOM_RANGE


def _draw_proposals(selection: Selection, center_count: int) -> Any:
    """Draw a batch in proportion to the potentials, and return its size: 0 if there are none."""
    cumulative, total = selection.cumulative_potentials, 0.0
    for row in range(cumulative.shape[0]):
        total += selection.weights[row] * selection.distances[row]
        cumulative[row] = total
    selection.potential[0] = total
    if not 0.0 < total < np.inf:
        return 0
    # Twice the remaining steps, to allow for rejections.
    remaining_steps = 2 * (selection.centers.shape[0] - center_count) - 1
    step_count = minimum(maximum(center_count, MIN_BATCH_STEPS), remaining_steps)
    first_draw, uniforms = selection.counters[DRAW_COUNT], selection.uniforms
    if first_draw < uniforms.shape[0]:
        step_count = 1
    proposal_count = step_count * selection.trials.shape[0] if center_count else 1
    for proposal in range(proposal_count):
        draw = first_draw + proposal
        uniform = uniforms[draw] if draw < uniforms.shape[0] else _hash_uniform(selection, 2 * draw)
        target, row, span = uniform * total, 0, cumulative.shape[0]
        while span > 1:
            half = span >> 1
            row += half if cumulative[row + half - 1] <= target else 0
            span -= half
        threshold = _hash_uniform(selection, 2 * draw + 1) * selection.distances[row]
        selection.proposals[proposal], selection.thresholds[proposal] = row, threshold
    selection.counters[DRAW_COUNT] += proposal_count
    return proposal_count


@item_kernel
def draw_first_center(_item: int, selection: Selection) -> None:
    """Fill `centers` with one row, drawn by weight, and make it trial 0. `distances` must be 1."""
    selection.proposals[0] = 0
    selection.trials[0] = 0
    _draw_proposals(selection, 0)
    for index in range(selection.centers.shape[0]):
        selection.centers[index] = selection.proposals[0]
    selection.counters[CENTER_COUNT] = 1


def _is_accepted(selection: Selection, proposal: int) -> Any:
    return selection.thresholds[proposal] < selection.distances[selection.proposals[proposal]]


def _accept_trials(selection: Selection, start: int, stop: int) -> int:
    """Fill `trials` from a range of proposals. Return the end of those used, or 0 if too few."""
    trial_count = 0
    for proposal in range(start, stop):
        if _is_accepted(selection, proposal):
            selection.trials[trial_count] = proposal
            trial_count += 1
            if trial_count == selection.trials.shape[0]:
                return proposal + 1
    return 0


def _compact_proposals(selection: Selection, start: int, stop: int) -> int:
    """Move the proposals of a range that are not yet rejected to the front, and count them."""
    pending_count = 0
    for proposal in range(start, stop):
        if _is_accepted(selection, proposal):
            selection.proposals[pending_count] = selection.proposals[proposal]
            selection.thresholds[pending_count] = selection.thresholds[proposal]
            pending_count += 1
    return pending_count


def _find_best_trial(selection: Selection) -> int:
    best_trial, best_gain = 0, -np.inf
    for trial in range(selection.trials.shape[0]):
        # A trial's own row is always in the sample, so its importance weight would bias the gain.
        row = selection.proposals[selection.trials[trial]]
        bias = (selection.weights[row] - selection.row_weights[row]) * selection.distances[row]
        gain = selection.gains[trial] - bias
        if gain > best_gain + _TIE_TOLERANCE * selection.gains[trial]:
            best_trial, best_gain = trial, gain
    return best_trial


def build_selection_kernel(compute_gains: Function, apply_trial: Function) -> Kernel:
    """Return the one-item kernel that selects centers, given two functions of a distance source.

    It returns with proposals pending if it has used `max_proposals` of them, or has drawn a batch
    while `may_continue` is 0. Where it is interrupted does not change the centers.
    """

    def select_centers(
        _item: int, selection: Selection, source: Any, max_proposals: int, may_continue: int
    ) -> None:
        counters, start = selection.counters, 0
        stop = counters[PENDING_COUNT]
        while counters[CENTER_COUNT] < selection.centers.shape[0]:
            end = _accept_trials(selection, start, stop)
            if end == 0:
                max_proposals = (max_proposals - start) * may_continue
                start, stop = 0, _draw_proposals(selection, counters[CENTER_COUNT])
                if stop == 0:
                    break
                continue
            if end > max_proposals:
                counters[PENDING_COUNT] = _compact_proposals(selection, start, stop)
                return
            compute_gains(selection, source, selection.trials.shape[0])
            trial = _find_best_trial(selection)
            apply_trial(selection, source, trial)
            row = selection.proposals[selection.trials[trial]]
            selection.centers[counters[CENTER_COUNT]], selection.distances[row] = row, 0.0
            counters[CENTER_COUNT] += 1
            selection.potential[0] -= selection.gains[trial]
            if selection.potential[0] <= selection.min_potential:
                break
            start = end
        counters[PENDING_COUNT] = 0

    return Kernel(select_centers)


def _compute_listed_gains(selection: Selection, improvements: Improvements, n_trials: int) -> None:
    for trial in range(n_trials):
        proposal, gain = selection.trials[trial], 0.0
        for entry in range(improvements.offsets[proposal], improvements.offsets[proposal + 1]):
            row = improvements.rows[entry]
            decrease = maximum(selection.distances[row] - improvements.distances[entry], 0.0)
            gain += selection.weights[row] * decrease
        selection.gains[trial] = gain


def _apply_listed_trial(selection: Selection, improvements: Improvements, trial: int) -> None:
    proposal = selection.trials[trial]
    for entry in range(improvements.offsets[proposal], improvements.offsets[proposal + 1]):
        row = improvements.rows[entry]
        selection.distances[row] = minimum(selection.distances[row], improvements.distances[entry])


select_from_improvements = build_selection_kernel(_compute_listed_gains, _apply_listed_trial)


@item_kernel
def group_by_proposal(_item: int, indices: Array, distances: Array, out: Improvements) -> None:
    """Counting-sort entries of a rows x proposals matrix, given by ascending flat `indices`.

    `out.offsets` starts as zeros.
    """
    proposal_count = out.offsets.shape[0] - 1
    for entry in range(indices.shape[0]):
        out.offsets[indices[entry] % proposal_count] += 1
    for proposal in range(proposal_count):
        out.offsets[proposal + 1] += out.offsets[proposal]
    for entry in range(indices.shape[0] - 1, -1, -1):
        row = indices[entry] // proposal_count
        proposal = indices[entry] - row * proposal_count
        out.offsets[proposal] -= 1
        out.rows[out.offsets[proposal]] = row
        out.distances[out.offsets[proposal]] = distances[entry]


def _compute_dense_gains(selection: Selection, source: TrialDistances, trial_count: int) -> None:
    """Fill `source.distances` and `selection.gains` for the first `trial_count` trials."""
    offsets, workspace = make_lanes(1, np.int64), make_lanes(SCRATCH_REGISTERS, np.float64)
    gains, values = make_lanes(_MAX_TRIALS, np.float64), source.values
    trial_rows, distances = make_lanes(_MAX_TRIALS, np.int64), source.distances
    row_count, stride = values.shape[0], distances.shape[1]
    for trial in range(trial_count + 1):
        # An odd count is completed with a repeat of the last trial.
        trial_rows[trial] = selection.proposals[selection.trials[minimum(trial, trial_count - 1)]]
        store(gains, trial * LANES, broadcast(0.0))
    for start in range(0, row_count, LANES):
        lane_count = begin_batch(values, source.rows, start, row_count, offsets, workspace)
        current, weights = load(selection.distances, start), load(selection.weights, start)
        for trial in range(0, trial_count, 2):
            row_a, row_b, offset = trial_rows[trial], trial_rows[trial + 1], trial * LANES
            a, b = compute_two_distances(
                values, lane_count, offsets, workspace, values, row_a, row_b
            )
            store(distances, trial * stride + start, a)
            store(distances, (trial + 1) * stride + start, b)
            store(gains, offset, fma(weights, maximum(current - a, 0.0), load(gains, offset)))
            offset += LANES
            store(gains, offset, fma(weights, maximum(current - b, 0.0), load(gains, offset)))
    for trial in range(trial_count):
        selection.gains[trial] = reduce_sum(load(gains, trial * LANES))


def _apply_dense_trial(selection: Selection, source: TrialDistances, trial: int) -> None:
    for start in range(0, source.values.shape[0], LANES):
        distances = load(source.distances, trial * source.distances.shape[1] + start)
        store(selection.distances, start, minimum(load(selection.distances, start), distances))


_draw_first_center = draw_first_center.function
_select_from_trials = build_selection_kernel(_compute_dense_gains, _apply_dense_trial).function


@item_kernel
def select_from_dense_rows(
    item: int, selection: Selection, source: TrialDistances, max_proposals: int
) -> None:
    """Run greedy k-means++, computing each trial's distances when they are needed."""
    if selection.counters[CENTER_COUNT] == 0:
        _draw_first_center(item, selection)
        _compute_dense_gains(selection, source, 1)
        for row in range(source.values.shape[0]):
            selection.distances[row] = source.distances[0, row]
    _select_from_trials(item, selection, source, max_proposals, 1)
