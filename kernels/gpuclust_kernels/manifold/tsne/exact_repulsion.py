"""t-SNE's Student-t similarity, and the exact sum of the repulsive forces.

With `dof` degrees of freedom, a pair's *closeness* is `dof / (dof + d**2)` and its *similarity* is
the closeness to the power `(dof + 1) / 2`. A point's repulsive force is the sum, over the other
points, of similarity times closeness times the coordinate difference. Embeddings are packed.
"""

import functools

import numpy as np

from gpuclust_kernels.common.lane_arrays import (
    ONE,
    ZERO,
    clear_slots,
    fma_slot,
    get_slot,
    load_coords,
    set_slot,
    store_coords,
)
from gpuclust_kernels.runtime.kernel import Kernel
from gpuclust_kernels.runtime.primitives import (
    Array,
    Lanes,
    broadcast,
    fma,
    load,
    make_lanes,
    select,
    sqrt,
    store,
    to_float32,
)


def get_dof(n_dims: int) -> int:
    """Return the degrees of freedom that scikit-learn uses for `n_dims` dimensions."""
    return n_dims - 1 if n_dims > 1 else 1


def compute_similarity(closeness: Lanes, dof: int) -> Lanes:
    """Raise `closeness` to the power `(dof + 1) / 2`, where `dof` is a compile-time constant."""
    value = closeness if dof & 1 else sqrt(closeness)
    for _ in range(dof // 2):
        value = value * closeness
    return value


def subtract_row(coords: Array, rows: Array, row: int, n_dims: int, diffs: Array) -> Lanes:
    """Store `coords - rows[row, :n_dims]` in `diffs`, and return `dof + d**2`."""
    sq_dist = broadcast(to_float32(get_dof(n_dims)))
    for axis in range(n_dims):
        diff = get_slot(coords, axis) - rows[row, axis]
        set_slot(diffs, axis, diff)
        sq_dist = fma(diff, diff, sq_dist)
    return sq_dist


def add_repulsion(diffs: Array, sq_dist: Lanes, weight: Lanes, n_dims: int, force: Array) -> Lanes:
    """Add one point's weighted repulsion to `force`, and return its weighted similarity."""
    dof = get_dof(n_dims)
    closeness = to_float32(dof) / sq_dist
    similar = compute_similarity(closeness, dof) * weight
    for axis in range(n_dims):
        fma_slot(force, axis, get_slot(diffs, axis), similar * closeness)
    return similar


@functools.cache
def build_exact_kernel(n_dims: int) -> Kernel:
    """Return the kernel that sums over all rows of `sources` except `skipped[vertex]`."""
    n_slots = n_dims + n_dims % 2

    def sum_repulsion(
        vertex: int, embedding: Array, sources: Array, skipped: Array, forces: Array, sums: Array
    ) -> None:
        coords, diffs = make_lanes(n_slots, np.float32), make_lanes(n_slots, np.float32)
        force, total = make_lanes(n_slots, np.float32), broadcast(ZERO)
        load_coords(embedding, vertex, n_dims, coords)
        clear_slots(force, n_slots)
        excluded = load(skipped, vertex)
        for source in range(sources.shape[0]):
            sq_dist = subtract_row(coords, sources, source, n_dims, diffs)
            weight = select(excluded == source, broadcast(ZERO), broadcast(ONE))
            total += add_repulsion(diffs, sq_dist, weight, n_dims, force)
        store_coords(forces, vertex, n_dims, force, 0)
        store(sums, vertex, total)

    return Kernel(sum_repulsion, across_lanes=True)
