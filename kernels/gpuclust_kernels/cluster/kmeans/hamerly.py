"""The assignment step for few centers on the CPU, under the squared Euclidean distance.

Rows are read without a prefilter. The SIMD lanes hold either different rows, whose distances are
exact, or different centers, whose scores are replaced by exact distances in a near tie.
"""

import functools
from typing import NamedTuple

import numpy as np

from gpuclust_kernels.cluster.kmeans.sparse_assignment import (
    compute_sparse_distance,
    score_sparse_row,
)
from gpuclust_kernels.distances.metrics import (
    SQUARED_EUCLIDEAN,
    Pairs,
    add_square,
    make_distance_function,
)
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
    Lanes,
    Scalar,
    broadcast,
    find_lsb,
    load,
    make_lanes,
    maximum,
    minimum,
    pack_mask,
    read_lane,
    reduce_max,
    reduce_sum,
    select,
    sqrt,
    store,
    to_float64,
    to_int32,
)

_ROUND_DOWN, _ROUND_UP = 1 - 2.0**-50, 1 + 2.0**-50
_dense_distance = make_distance_function(SQUARED_EUCLIDEAN, False)


class PackedCenters(NamedTuple):
    """Centers as `values[feature, slot]`, with bounds on the error of scores up to `max_score`.

    `squares` holds squared norms for sparse rows, zeros for dense rows and inf in padding slots.
    """

    values: Array
    squares: Array
    rtol: Scalar
    atol: Scalar
    max_score: Scalar


class HamerlyBounds(NamedTuple):
    """Hamerly's bounds as one threshold per row, so that a step reads but rarely writes them.

    `drifts[c]` accumulates the shift of center `c` plus the largest shift of any other. A row's
    label is valid while its drift is below the row's threshold: the drift when it was labeled,
    plus the margin to its second nearest center. `pending` is workspace for the other rows, and
    `shifts` for the centers.
    """

    labels: Array
    thresholds: Array
    drifts: Array
    pending: Array
    shifts: Array


@item_kernel
def move_centers(
    _item: int, centers: Array, stored: Array, packed: PackedCenters, bounds: HamerlyBounds
) -> None:
    """Copy `centers` into `stored` and `packed`, and add their shifts to `bounds.drifts`."""
    largest = second = 0.0
    for center in range(centers.shape[0]):
        square = 0.0
        for feature in range(centers.shape[1]):
            value = centers[center, feature]
            square = add_square(square, to_float64(value), to_float64(stored[center, feature]), 0)
            stored[center, feature] = packed.values[feature, center] = value
        bounds.shifts[center] = shift = sqrt(square * (1 + 4 * packed.rtol) + 4 * packed.atol)
        largest, second = maximum(largest, shift), maximum(second, minimum(largest, shift))
    for center in range(centers.shape[0]):
        shift = bounds.shifts[center]
        other_shift = largest if shift < largest else second
        bounds.drifts[center] = (bounds.drifts[center] + shift + other_shift) * _ROUND_UP


def _score_dense_row(pairs: Pairs, centers: PackedCenters, row: int, slot: int) -> Lanes:
    x, y = pairs.queries.values, centers.values
    n_features, n_slots, feature, offset = y.shape[0], y.shape[1], 0, slot
    a = b = c = d = load(centers.squares, slot)
    while feature + 4 <= n_features:
        a = add_square(a, x[row, feature], load(y, offset), 0)
        b = add_square(b, x[row, feature + 1], load(y, offset + n_slots), 0)
        c = add_square(c, x[row, feature + 2], load(y, offset + 2 * n_slots), 0)
        d = add_square(d, x[row, feature + 3], load(y, offset + 3 * n_slots), 0)
        feature, offset = feature + 4, offset + 4 * n_slots
    while feature < n_features:
        a = add_square(a, x[row, feature], load(y, offset), 0)
        feature, offset = feature + 1, offset + n_slots
    return (a + b) + (c + d)


def _compute_margin(rtol: Scalar, atol: Lanes, nearest: Lanes, second: Lanes) -> Lanes:
    """Return a lower bound on `sqrt(second) - sqrt(nearest)`."""
    lower = maximum(second * (1 - 4 * rtol) - 4 * atol, 0.0)
    return sqrt(lower) - sqrt(nearest * (1 + 4 * rtol) + 4 * atol)


def _search_by_row_lanes(
    pairs: Pairs, centers: PackedCenters, rows: Array, start: int, stop: int
) -> Lanes:
    """Return the labels, squared distances and margins of up to `LANES` of `rows[start:stop]`."""
    offsets, workspace = make_lanes(1, np.int64), make_lanes(SCRATCH_REGISTERS, np.float64)
    x, y = pairs.queries.values, pairs.stored.values
    n_rows, last = begin_batch(x, rows, start, stop, offsets, workspace), y.shape[0] - 1
    labels, nearest, second = broadcast(0.0), broadcast(np.inf), broadcast(np.inf)
    for center in range(0, last + 1, 2):
        a, b = compute_two_distances(
            x, n_rows, offsets, workspace, y, center, minimum(center + 1, last)
        )
        labels = select(a < nearest, center, labels)
        nearest, second = minimum(nearest, a), minimum(second, maximum(nearest, a))
        if center < last:
            labels = select(b < nearest, center + 1, labels)
            nearest, second = minimum(nearest, b), minimum(second, maximum(nearest, b))
    return to_int32(labels), nearest, _compute_margin(centers.rtol, centers.atol, nearest, second)


def _make_center_lane_search(sparse: bool) -> Function:
    """Return the equivalent of `_search_by_row_lanes` that has one center in each lane."""
    score_row = score_sparse_row if sparse else _score_dense_row
    distance = compute_sparse_distance if sparse else _dense_distance

    def search_row(pairs: Pairs, centers: PackedCenters, row: int, atol: Scalar) -> Lanes:
        best = runner_up = abs(load(centers.squares, 0)) + np.inf
        best_slots, slot = broadcast(0), 0
        while slot < centers.values.shape[1]:
            scores = score_row(pairs, centers, row, slot)
            best_slots = select(scores < best, slot, best_slots)
            best, runner_up = minimum(best, scores), minimum(runner_up, maximum(best, scores))
            slot += LANES
        nearest = to_float64(-reduce_max(-best))
        limit = nearest * (1 + 4 * centers.rtol) + 4 * atol
        hits, ties = pack_mask(best <= limit), pack_mask(runner_up <= limit)
        second = to_float64(-reduce_max(-select(best <= limit, runner_up, best)))
        if limit < centers.max_score and (hits & (hits - 1)) | ties == 0:
            label = read_lane(best_slots, find_lsb(hits)) + find_lsb(hits)
            # A score that overflowed is at least `max_score`.
            return label, nearest, minimum(second, centers.max_score)
        label, nearest, second = 0, np.inf, np.inf
        for center in range(pairs.stored.values.shape[0]):
            exact = distance(pairs, row, center)
            label = center if exact < nearest else label
            nearest, second = minimum(nearest, exact), minimum(second, maximum(nearest, exact))
        return label, nearest, second

    def search_rows(
        pairs: Pairs, centers: PackedCenters, rows: Array, start: int, stop: int
    ) -> Lanes:
        labels, out = make_lanes(1, np.int32), make_lanes(3, np.float64)
        store(out, 0, broadcast(0.0))
        for index in range(minimum(LANES, stop - start)):
            row = rows[start + index]
            # The error of a sparse score grows with the row's squared norm.
            atol = centers.atol + (
                centers.rtol * pairs.queries.squared_norms[row] if sparse else 0.0
            )
            labels[index], out[index], out[LANES + index] = search_row(pairs, centers, row, atol)
            out[2 * LANES + index] = atol
        nearest, second, atols = load(out, 0), load(out, LANES), load(out, 2 * LANES)
        return load(labels, 0), nearest, _compute_margin(centers.rtol, atols, nearest, second)

    return search_rows


@functools.cache
def make_assignment_kernels(sparse: bool, use_row_lanes: bool) -> tuple[Kernel, Kernel]:
    """Return the kernel that labels `rows`, and the one that updates `HamerlyBounds` by chunk."""
    search = _search_by_row_lanes if use_row_lanes else _make_center_lane_search(sparse)

    def label_rows(
        start: int, pairs: Pairs, centers: PackedCenters, rows: Array, labels: Array, sums: Array
    ) -> None:
        result = search(pairs, centers, rows, start, rows.shape[0])
        store(labels, start, result[0])
        sums[start // LANES] = reduce_sum(result[1])

    def relabel_chunk(
        chunk: int, chunk_size: int, pairs: Pairs, centers: PackedCenters, bounds: HamerlyBounds
    ) -> None:
        labels, margins = make_lanes(1, np.int32), make_lanes(1, np.float64)
        first = stop = chunk * chunk_size
        for row in range(first, minimum(first + chunk_size, bounds.labels.shape[0])):
            bounds.pending[stop] = row
            # A branch would be mispredicted at most of the pending rows.
            stop += 0 if bounds.drifts[bounds.labels[row]] < bounds.thresholds[row] else 1
        for start in range(first, stop, LANES):
            result = search(pairs, centers, bounds.pending, start, stop)
            store(labels, 0, result[0])
            store(margins, 0, result[2])
            for index in range(minimum(LANES, stop - start)):
                row, label = bounds.pending[start + index], labels[index]
                bounds.labels[row] = label
                bounds.thresholds[row] = (bounds.drifts[label] + margins[index]) * _ROUND_DOWN

    return Kernel(label_rows, across_lanes=True), Kernel(relabel_chunk)


@item_kernel
def fill_dense_distances(row: int, pairs: Pairs, centers: PackedCenters, out: Array) -> None:
    """Write the Euclidean distances from a dense row to all centers."""
    for slot in range(0, out.shape[1], LANES):
        scores = _score_dense_row(pairs, centers, row, slot)
        is_accurate = pack_mask((scores > centers.atol / centers.rtol) & (scores < np.inf))
        distances = sqrt(scores)
        for index in range(minimum(LANES, out.shape[1] - slot)):
            out[row, slot + index] = read_lane(distances, index)
            if (is_accurate >> index) & 1 == 0:
                out[row, slot + index] = sqrt(_dense_distance(pairs, row, slot + index))
