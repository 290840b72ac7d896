"""One UMAP epoch. Each vertex reads the previous embedding and writes only its own coordinates."""

import functools
from typing import NamedTuple

import numpy as np

from gpuclust_kernels.common.counter_rng import draw_below
from gpuclust_kernels.common.lane_arrays import (
    ONE,
    add_to_slot,
    clear_slots,
    gather_coords,
    get_slot,
    load_coords,
    set_slot,
    store_coords,
)
from gpuclust_kernels.graphs.sliced_ell import (
    SlicedEll,
    get_edge_range,
    get_segment_vertex,
    sum_partials,
)
from gpuclust_kernels.runtime.kernel import Kernel
from gpuclust_kernels.runtime.primitives import (
    SLICE,
    Array,
    Lanes,
    Scalar,
    broadcast,
    fast_divide,
    fast_pow,
    fma,
    gather_pairs,
    load,
    load_pairs,
    make_lanes,
    maximum,
    minimum,
    sqrt,
    store,
)

#: Adam's decay rates for the running mean and mean square of a vertex's force.
BETA1, BETA2 = np.float32(0.85), np.float32(0.98)
MIN_SQ_DIST = np.float32(1e-12)
_SOFTENING = np.float32(1e-3)
MAX_FORCE = np.float32(4)


class GradientParams(NamedTuple):
    """The curve `1 / (1 + a d**(2 b))`, and the weight of a negative sample per unit of degree."""

    a: Scalar
    b: Scalar
    gamma: Scalar


class NegativeSamples(NamedTuple):
    """A packed embedding in random order. A vertex is repelled by `n_draws` consecutive points.

    They start at a random offset below `span`, plus the vertex's entry in `keys` if it has one.
    """

    embedding: Array
    keys: Array
    span: int
    n_draws: int


class AdamState(NamedTuple):
    """Each coordinate's running mean and mean square force, with shape (n_dims, vertices)."""

    mean: Array
    mean_square: Array


def _compute_attraction(sq_dist: Lanes, params: GradientParams) -> Lanes:
    term = fast_pow(sq_dist, params.b) * params.a
    return fast_divide(term, fma(sq_dist, term, sq_dist))


def _compute_repulsion(sq_dist: Lanes, params: GradientParams) -> Lanes:
    denominator = fma(fast_pow(sq_dist, params.b), params.a, ONE)
    return fast_divide(params.b + params.b, (sq_dist + _SOFTENING) * denominator)


def _store_diffs(
    coords: Array, diffs: Array, pair: int, x: Lanes, y: Lanes, sq_dist: Lanes
) -> Lanes:
    """Store a coordinate pair's differences from (x, y), and add their squares to `sq_dist`."""
    dx, dy = get_slot(coords, 2 * pair) - x, get_slot(coords, 2 * pair + 1) - y
    set_slot(diffs, 2 * pair, dx)
    set_slot(diffs, 2 * pair + 1, dy)
    return fma(dx, dx, fma(dy, dy, sq_dist))


def _compute_adam_step(adam: AdamState, offset: int, force: Lanes, rate: Scalar) -> Lanes:
    """Return a step of about `rate` for any force, so that the large forces on hubs are stable."""
    mean = fma(load(adam.mean, offset) - force, BETA1, force)
    mean_square = fma(load(adam.mean_square, offset) - force * force, BETA2, force * force)
    store(adam.mean, offset, mean)
    store(adam.mean_square, offset, mean_square)
    return mean * rate / (sqrt(mean_square) + np.float32(1e-7))


def _add_attraction(
    graph: SlicedEll,
    vertex: int,
    ref: Array,
    params: GradientParams,
    n_pairs: int,
    coords: Array,
    diffs: Array,
    sums: Array,
) -> None:
    """Add the attraction along the edges stored at `vertex`, which is located at `coords`."""
    scale = np.float32(-2) * params.b
    offset, stop = get_edge_range(graph, vertex)
    while offset < stop:
        sq_dist = broadcast(MIN_SQ_DIST)
        for pair in range(n_pairs):
            x, y = gather_pairs(ref, pair * ref.shape[1], graph.indices, offset)
            sq_dist = _store_diffs(coords, diffs, pair, x, y, sq_dist)
        strength = _compute_attraction(sq_dist, params) * (load(graph.weights, offset) * scale)
        for axis in range(2 * n_pairs):
            add_to_slot(sums, axis, get_slot(diffs, axis) * strength)
        offset += SLICE


@functools.cache
def build_segment_kernel(n_pairs: int) -> Kernel:
    """Return the kernel that writes the attraction of the hubs' segments, before an epoch."""
    n_dims = 2 * n_pairs

    def attract_segments(
        segment: int,
        graph: SlicedEll,
        embedding: Array,
        ref: Array,
        params: GradientParams,
        out: Array,
    ) -> None:
        coords, diffs = make_lanes(n_dims, np.float32), make_lanes(n_dims, np.float32)
        sums, vertex = make_lanes(n_dims, np.float32), get_segment_vertex(graph, segment)
        gather_coords(embedding, graph.owners, vertex, n_dims, coords)
        clear_slots(sums, n_dims)
        _add_attraction(graph, vertex, ref, params, n_pairs, coords, diffs, sums)
        store_coords(out, segment, n_dims, sums, 0)

    return Kernel(attract_segments, across_lanes=True)


@functools.cache
def build_epoch_kernel(n_pairs: int, keyed: bool) -> Kernel:
    """Return the epoch kernel for `2 * n_pairs` coordinates. Edges point into `ref`.

    If `keyed`, a vertex's negative samples depend on its key instead of its index.
    """
    n_dims = 2 * n_pairs

    def run_epoch(
        vertex: int,
        graph: SlicedEll,
        embedding: Array,
        ref: Array,
        negatives: NegativeSamples,
        params: GradientParams,
        partials: Array,
        adam: AdamState,
        seed: int,
        rate: Scalar,
        out: Array,
    ) -> None:
        coords, diffs = make_lanes(n_dims, np.float32), make_lanes(n_dims, np.float32)
        sums, n_vertices = make_lanes(n_dims, np.float32), embedding.shape[1]
        load_coords(embedding, vertex, n_dims, coords)
        clear_slots(sums, n_dims)

        first = draw_below(seed, 0 if keyed else vertex // SLICE, negatives.span)
        for draw in range(negatives.n_draws):
            sq_dist = broadcast(MIN_SQ_DIST)
            for pair in range(n_pairs):
                offset = pair * negatives.embedding.shape[1] + first + draw
                if keyed:
                    x, y = gather_pairs(negatives.embedding, offset, negatives.keys, vertex)
                else:
                    x, y = load_pairs(negatives.embedding, offset + (vertex & (SLICE - 1)))
                sq_dist = _store_diffs(coords, diffs, pair, x, y, sq_dist)
            strength = _compute_repulsion(sq_dist, params)
            for axis in range(n_dims):
                repulsion = get_slot(diffs, axis) * strength
                add_to_slot(sums, axis, minimum(maximum(repulsion, -MAX_FORCE), MAX_FORCE))
        weight = load(graph.totals, vertex) * params.gamma
        for axis in range(n_dims):
            set_slot(sums, axis, get_slot(sums, axis) * weight)

        _add_attraction(graph, vertex, ref, params, n_pairs, coords, diffs, sums)
        for pair in range(n_pairs):
            x, y = sum_partials(graph, partials, pair, vertex)
            add_to_slot(sums, 2 * pair, x)
            add_to_slot(sums, 2 * pair + 1, y)

        for axis in range(n_dims):
            step = _compute_adam_step(adam, axis * n_vertices + vertex, get_slot(sums, axis), rate)
            add_to_slot(coords, axis, step)
        store_coords(out, vertex, n_dims, coords, 0)

    return Kernel(run_epoch, across_lanes=True)
