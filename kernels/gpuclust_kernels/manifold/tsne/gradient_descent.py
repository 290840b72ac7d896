"""t-SNE's passes over the affinity graph: the gradient descent step and the KL divergence."""

import functools
from typing import Any, NamedTuple

import numpy as np

from gpuclust_kernels.common.lane_arrays import (
    ONE,
    ZERO,
    add_to_slot,
    clear_slots,
    fma_slot,
    gather_coords,
    get_slot,
    load_coords,
    set_slot,
    store_coords,
)
from gpuclust_kernels.graphs.sliced_ell import SlicedEll, get_edge_range, sum_partials
from gpuclust_kernels.manifold.tsne.exact_repulsion import get_dof
from gpuclust_kernels.runtime.kernel import Kernel
from gpuclust_kernels.runtime.primitives import (
    LANES,
    SLICE,
    Array,
    Function,
    Lanes,
    Scalar,
    broadcast,
    fast_divide,
    fma,
    load,
    make_lanes,
    maximum,
    minimum,
    select,
    sqrt,
    store,
    to_float32,
)

_GAIN_INCREMENT, _GAIN_DECAY, _MIN_GAIN = np.float32(0.2), np.float32(0.8), np.float32(0.01)
# Bounds that keep squares within float32.
_TINY, _HUGE = np.float32(1e-18), np.float32(1e15)


class StepParams(NamedTuple):
    """The float32 parameters of a step. `sum_scale` multiplies the sums of similarities."""

    exaggeration: Scalar
    rate: Scalar
    momentum: Scalar
    max_step_norm: Scalar
    sum_scale: Scalar


class MomentumState(NamedTuple):
    """Each coordinate's last step and gain, with shape (n_dims, vertices)."""

    velocities: Array
    gains: Array


def _compute_diffs(
    graph: SlicedEll, offset: int, ref: Array, coords: Array, slot: int, n_dims: int, diffs: Array
) -> Lanes:
    """Store the differences from the edges' targets in `diffs`, and return their squared norms."""
    gather_coords(ref, graph.indices, offset, n_dims, diffs)
    sq_dist = broadcast(ZERO)
    for axis in range(n_dims):
        diff = get_slot(coords, slot + axis) - get_slot(diffs, axis)
        set_slot(diffs, axis, diff)
        sq_dist = fma(diff, diff, sq_dist) if axis else diff * diff
    return sq_dist


def _update_velocity(
    state: MomentumState, offset: int, gradient: Lanes, params: StepParams
) -> Lanes:
    velocity, gain = load(state.velocities, offset), load(state.gains, offset)
    downhill = select(velocity > ZERO, gradient, -gradient) < ZERO
    gain = select(downhill, gain + _GAIN_INCREMENT, fma(gain, _GAIN_DECAY, _MIN_GAIN))
    store(state.gains, offset, gain)
    velocity = velocity * params.momentum - gain * gradient * params.rate
    return minimum(maximum(velocity, -_HUGE), _HUGE)


def _sum_attraction(
    graph: SlicedEll,
    first: int,
    ref: Array,
    n_dims: int,
    groups: int,
    coords: Array,
    attraction: Array,
    diffs: Array,
) -> None:
    """Sum the attraction along the edges of `groups * LANES` vertices, starting at `first`."""
    n_slots, dof = n_dims + n_dims % 2, to_float32(get_dof(n_dims))
    clear_slots(attraction, groups * n_slots)
    offset, stop = get_edge_range(graph, first)
    while offset < stop:
        for group in range(groups):
            edge, slot = offset + group * LANES, group * n_slots
            sq_dist = _compute_diffs(graph, edge, ref, coords, slot, n_dims, diffs)
            strength = fast_divide(load(graph.weights, edge), sq_dist + dof)
            for axis in range(n_dims):
                fma_slot(attraction, slot + axis, get_slot(diffs, axis), strength)
        offset += SLICE


@functools.cache
def build_attraction_kernel(n_dims: int, groups: int) -> Kernel:
    """Return the kernel that stores the attraction of `groups * LANES` vertices or segments.

    Item 0 starts at `first_vertex`, and `out` starts at `out_vertex`.
    """
    n_slots = n_dims + n_dims % 2
    total_slots = groups * n_slots

    def store_attraction(
        item: int,
        first_vertex: int,
        graph: SlicedEll,
        embedding: Array,
        ref: Array,
        out_vertex: int,
        out: Array,
    ) -> None:
        coords = make_lanes(total_slots, np.float32)
        attraction = make_lanes(total_slots, np.float32)
        diffs, first = make_lanes(n_slots, np.float32), first_vertex + item * groups * LANES
        for group in range(groups):
            gather_coords(embedding, graph.owners, first + group * LANES, n_dims, diffs)
            for slot in range(n_slots):
                set_slot(coords, group * n_slots + slot, get_slot(diffs, slot))
        _sum_attraction(graph, first, ref, n_dims, groups, coords, attraction, diffs)
        for group in range(groups):
            vertex = first + group * LANES - out_vertex
            store_coords(out, vertex, n_dims, attraction, group * n_slots)

    return Kernel(store_attraction)


def load_repulsion(forces: Array, _embedding: Array, vertex: int, n_dims: int, out: Array) -> None:
    """Read the repulsive forces that an earlier kernel stored."""
    load_coords(forces, vertex, n_dims, out)


@functools.cache
def build_step_kernel(n_dims: int, fused: bool, independent: bool, read_forces: Function) -> Kernel:
    """Return the gradient descent step for vertices whose edges point into `ref`.

    If `fused` the kernel sums the attraction; otherwise `out` holds it on entry. `read_forces`
    reads from `source`. `forces` receives the gradient: the exaggerated attraction minus the
    repulsion divided by the scaled `sums[0]`, or by `sums[vertex]` if `independent`.
    """
    n_slots, dof = n_dims + n_dims % 2, np.float32(get_dof(n_dims))

    def take_step(
        vertex: int,
        graph: SlicedEll,
        embedding: Array,
        ref: Array,
        partials: Array,
        source: Any,
        forces: Array,
        sums: Array,
        state: MomentumState,
        params: StepParams,
        out: Array,
    ) -> None:
        coords, attraction = make_lanes(n_slots, np.float32), make_lanes(n_slots, np.float32)
        work = make_lanes(n_slots, np.float32)
        load_coords(embedding, vertex, n_dims, coords)
        if fused:
            _sum_attraction(graph, vertex, ref, n_dims, 1, coords, attraction, work)
        else:
            load_coords(out, vertex, n_dims, attraction)
        for pair in range(n_slots // 2):
            x, y = sum_partials(graph, partials, pair, vertex)
            add_to_slot(attraction, 2 * pair, x)
            add_to_slot(attraction, 2 * pair + 1, y)
        total = load(sums, vertex) if independent else broadcast(sums[0])
        total = maximum(total * params.sum_scale, _TINY)
        read_forces(source, embedding, vertex, n_dims, work)
        sq_norm = broadcast(_TINY)
        for axis in range(n_dims):
            scaled = get_slot(attraction, axis) * (params.exaggeration * dof)
            set_slot(work, axis, scaled - get_slot(work, axis) / total)
            offset = axis * embedding.shape[1] + vertex
            velocity = _update_velocity(state, offset, get_slot(work, axis), params)
            set_slot(attraction, axis, velocity)
            sq_norm = fma(velocity, velocity, sq_norm)
        store_coords(forces, vertex, n_dims, work, 0)
        shrink = minimum(params.max_step_norm / sqrt(sq_norm), ONE)
        for axis in range(n_dims):
            velocity = get_slot(attraction, axis) * shrink
            store(state.velocities, axis * embedding.shape[1] + vertex, velocity)
            add_to_slot(coords, axis, velocity)
        store_coords(out, vertex, n_dims, coords, 0)

    return Kernel(take_step, across_lanes=True)


def _compute_log(values: Lanes) -> Lanes:
    """Accurate to five digits on [1e-9, 1e9], and finite at zero. Unlike `log`, it vectorizes."""
    root = sqrt(sqrt(sqrt(sqrt(sqrt(values)))))
    ratio = (root - ONE) / (root + ONE)
    squared = ratio * ratio
    series = fma(fma(squared, np.float32(1 / 7), np.float32(1 / 5)), squared, np.float32(1 / 3))
    return fma(series, squared, ONE) * ratio * np.float32(64)


@functools.cache
def build_divergence_kernel(n_dims: int) -> Kernel:
    """Return the kernel that sums `p * log(p / similarity)` over each vertex or segment."""
    n_slots, dof = n_dims + n_dims % 2, get_dof(n_dims)
    power = np.float32((dof + 1) / 2)

    def sum_divergence(vertex: int, graph: SlicedEll, embedding: Array, out: Array) -> None:
        coords, diffs = make_lanes(n_slots, np.float32), make_lanes(n_slots, np.float32)
        gather_coords(embedding, graph.owners, vertex, n_dims, coords)
        total = broadcast(ZERO)
        offset, stop = get_edge_range(graph, vertex)
        while offset < stop:
            sq_dist = _compute_diffs(graph, offset, embedding, coords, 0, n_dims, diffs)
            weight, inverse = load(graph.weights, offset), sq_dist / to_float32(dof) + ONE
            if dof == 1:
                total += weight * _compute_log(weight * inverse)
            else:
                total += weight * fma(_compute_log(inverse), power, _compute_log(weight))
            offset += SLICE
        store(out, vertex, total)

    return Kernel(sum_divergence, across_lanes=True)
