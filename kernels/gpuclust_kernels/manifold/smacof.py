"""The SMACOF step, and the isotonic regression of non-metric MDS.

Target distances are interleaved: the one between points `i` and `j` is at
`[i // pitch, j, i % pitch]`, so that adjacent lanes or threads read adjacent words.
"""

import functools
from typing import NamedTuple

import numpy as np

from gpuclust_kernels.common.lane_arrays import fma_slot, get_slot, set_slot
from gpuclust_kernels.runtime.kernel import Kernel, item_kernel
from gpuclust_kernels.runtime.primitives import (
    Array,
    Scalar,
    broadcast,
    fma,
    load,
    make_lanes,
    maximum,
    sqrt,
    store,
)


@functools.cache
def build_guttman_kernel(n_dims: int, dtype: type) -> Kernel:
    """Return the Guttman transform kernel for embeddings of shape (n_dims, padded points)."""

    def apply_guttman(point: int, targets: Array, Y: Array, tiny: Scalar, out: Array) -> None:
        """Write a point's unnormalized new coordinates, followed by its sum of squared errors."""
        n_samples, pitch, size = targets.shape[1], targets.shape[2], Y.shape[1]
        coords, diffs = make_lanes(n_dims, dtype), make_lanes(n_dims, dtype)
        sums = make_lanes(n_dims, dtype)
        zero = errors = broadcast(tiny - tiny)
        for axis in range(n_dims):
            set_slot(coords, axis, load(Y, axis * size + point))
            set_slot(sums, axis, zero)
        first = point // pitch * n_samples * pitch + point % pitch
        for other in range(n_samples):
            sq_dist = zero
            for axis in range(n_dims):
                diff = get_slot(coords, axis) - Y[axis, other]
                set_slot(diffs, axis, diff)
                sq_dist = fma(diff, diff, sq_dist)
            target, length = load(targets, first + other * pitch), sqrt(sq_dist)
            ratio, error = target / maximum(length, tiny), length - target
            errors = fma(error, error, errors)
            for axis in range(n_dims):
                fma_slot(sums, axis, get_slot(diffs, axis), ratio)
        for axis in range(n_dims):
            store(out, axis * size + point, get_slot(sums, axis))
        store(out, n_dims * size + point, errors)

    return Kernel(apply_guttman, across_lanes=True)


class RankedPairs(NamedTuple):
    """Point pairs by increasing dissimilarity, in chunks at `offsets` that split no group of ties.

    `is_last_tie` is 1 for the last pair of each group of ties.
    """

    firsts: Array
    seconds: Array
    is_last_tie: Array
    offsets: Array


class Pools(NamedTuple):
    """Runs of pairs with one fitted value. Chunk `c` stores `counts[c]` runs at its offset."""

    sums: Array
    sizes: Array
    counts: Array


@item_kernel
def pool_violators(chunk: int, ranked: RankedPairs, Y: Array, pools: Pools) -> None:
    """Run the pool-adjacent-violators algorithm on a chunk's distances in a float64 embedding."""
    bottom = top = ranked.offsets[chunk]
    total, size = 0.0, 0.0
    for pair in range(bottom, ranked.offsets[chunk + 1]):
        sq_dist = 0.0
        for axis in range(Y.shape[0]):
            diff = Y[axis, ranked.firsts[pair]] - Y[axis, ranked.seconds[pair]]
            sq_dist += diff * diff
        total, size = total + sqrt(sq_dist), size + 1.0
        if ranked.is_last_tie[pair] != 0:
            while top > bottom and pools.sums[top - 1] * size >= total * pools.sizes[top - 1]:
                top -= 1
                total, size = total + pools.sums[top], size + pools.sizes[top]
            pools.sums[top], pools.sizes[top] = total, size
            top, total, size = top + 1, 0.0, 0.0
    pools.counts[chunk] = top - bottom


@item_kernel
def write_targets(
    pool: int, ranked: RankedPairs, offsets: Array, values: Array, targets: Array
) -> None:
    """Write `values[pool]` to both entries of each pair in a pool. The pitch is a power of two."""
    shift, mask = 0, targets.shape[2] - 1
    while mask >> shift:
        shift += 1
    for pair in range(offsets[pool], offsets[pool + 1]):
        first, second = np.int64(ranked.firsts[pair]), np.int64(ranked.seconds[pair])
        targets[first >> shift, second, first & mask] = values[pool]
        targets[second >> shift, first, second & mask] = values[pool]
