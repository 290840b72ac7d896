"""FasterPAM's two steps on a matrix whose entry [point, candidate] is a distance."""

from typing import NamedTuple

import numpy as np

from gpuclust_kernels.runtime.kernel import item_kernel
from gpuclust_kernels.runtime.primitives import LANES, Array, fma, load, minimum, store, to_float64


class Ranking(NamedTuple):
    """Each point's two nearest medoids, as indices into `medoids`, and their distances."""

    medoids: Array
    nearest: Array
    second: Array
    to_nearest: Array
    to_second: Array


@item_kernel
def compute_swap_costs(
    item: int, n_items: int, first: int, matrix: Array, weights: Array, ranking: Ranking, out: Array
) -> None:
    """Sum, over one chunk of points, the cost with each candidate of the batch from `first`.

    `out[chunk, -1]` receives the cost if the candidate is added, and `out[chunk, m]` the increase
    if medoid `m` is then removed. `n_items` items share the candidates of a chunk.
    """
    chunk, part = item // n_items, item % n_items
    n_points, (n_chunks, n_slots, batch) = matrix.shape[0], out.shape
    add_offset = (chunk * n_slots + n_slots - 1) * batch
    for point in range(chunk * n_points // n_chunks, (chunk + 1) * n_points // n_chunks):
        near, far, weight = ranking.to_nearest[point], ranking.to_second[point], weights[point]
        slot = ranking.nearest[point]
        remove_offset, index = (chunk * n_slots + slot) * batch, part * LANES
        while index + LANES <= batch:
            distances = to_float64(load(matrix, point * n_points + first + index))
            costs = minimum(distances, near)
            extra = minimum(distances, far) - costs
            store(out, add_offset + index, fma(costs, weight, load(out, add_offset + index)))
            store(out, remove_offset + index, fma(extra, weight, load(out, remove_offset + index)))
            index += n_items * LANES
        while index < batch:
            distance = to_float64(matrix[point, first + index])
            cost = minimum(distance, near)
            out[chunk, n_slots - 1, index] += cost * weight
            out[chunk, slot, index] += (minimum(distance, far) - cost) * weight
            index += 1


@item_kernel
def rank_medoids(point: int, changed: int, n_medoids: int, matrix: Array, ranking: Ranking) -> None:
    """Update a point's two nearest among the first `n_medoids`, after slot `changed` was set."""
    nearest, second = ranking.nearest[point], ranking.second[point]
    near, far = ranking.to_nearest[point], ranking.to_second[point]
    start, stop = changed, changed + 1
    if nearest == changed or second == changed:
        start, stop, near, far = 0, n_medoids, np.inf, np.inf
    for slot in range(start, stop):
        distance = to_float64(matrix[point, ranking.medoids[slot]])
        if distance < near:
            nearest, second, near, far = slot, nearest, distance, near
        elif distance < far:
            second, far = slot, distance
    ranking.nearest[point], ranking.second[point] = nearest, second
    ranking.to_nearest[point], ranking.to_second[point] = near, far
