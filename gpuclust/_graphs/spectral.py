"""A graph Laplacian's lowest eigenvectors, by Chebyshev-filtered subspace iteration.

`approximate_eigenvectors` works in float32, for initialization; `solve_chebyshev` iterates to
convergence in float64. Eigenvalues are those of the random walk: 1 minus the Laplacian's.
"""

import math
from collections.abc import Callable

import numpy as np

from gpuclust._arrays import Array, Csr, get_device, get_namespace, matmul, to_host
from gpuclust._arrays.lapack import call_linalg
from gpuclust._arrays.segments import split_rows
from gpuclust._arrays.sparse import pad_columns
from gpuclust._graphs.sliced_ell import SlicedGraph, pack_coords, unpack_coords
from gpuclust._solvers.eigen import iterative
from gpuclust._solvers.eigen.iterative import Eigenpairs, ResidualLimit, compute_gram
from gpuclust_kernels.graphs.laplacian import Edges, multiply_accumulate
from gpuclust_kernels.graphs.sliced_ell import Coefs

# The amplification beyond which a filter loses the weaker directions, in float32 and in float64.
_MAX_GAIN_F32, _MAX_GAIN_F64 = 300, 1e5
_MAX_DEGREE_F32, _MAX_DEGREE_F64 = 100, 300
# A multiple of every target's lane count.
_ALIGNMENT = 16

#: `operator(x, (a, b, c), out)` sets `out` to `a * walk(x) + b * x + c * out`.
WalkOperator = Callable[[Array, tuple[float, float, float], Array], None]


def _apply_chebyshev(
    apply_walk: WalkOperator, previous: Array, current: Array, cutoff: float, degree: int
) -> Array:
    """Apply the polynomial that is bounded by 1 up to `cutoff`, and grows fastest above it."""
    slope, shift = 2 / (1 + cutoff), (1 - cutoff) / (1 + cutoff)
    apply_walk(previous, (slope, shift, 0), current)
    for _ in range(degree - 1):
        apply_walk(current, (2 * slope, 2 * shift, -1), previous)
        previous, current = current, previous
    return current


def _compute_growth(value: float, cutoff: float) -> float:
    """Return the logarithm of the filter's amplification per degree at an eigenvalue."""
    return math.acosh((2 * value + 1 - cutoff) / (1 + cutoff))


def _solve_projected(gram: np.ndarray, projected: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return a block's Ritz values in descending order, and the Ritz vectors' coefficients."""
    lengths, axes = call_linalg("eigh", gram)
    basis = axes / np.sqrt(np.maximum(lengths, 1e-12 * lengths[-1]))
    values, rotation = call_linalg("eigh", basis.T @ projected @ basis)
    return values[::-1], basis @ rotation[:, ::-1]


def apply_low_pass(graph: SlicedGraph, block: Array, cutoff: float, degree: int) -> Array:
    """Damp the eigenvalues below `cutoff` with a polynomial of the given `degree`."""

    def apply_walk(packed: Array, weights: tuple[float, float, float], out: Array) -> None:
        graph.average_neighbors(packed, packed, weights, out)

    packed = pack_coords(block, graph.size)
    packed = _apply_chebyshev(apply_walk, packed, graph.xp.zeros_like(packed), cutoff, degree)
    return unpack_coords(packed)[: graph.n_vertices, : block.shape[1]]


def _run_rayleigh_ritz(graph: SlicedGraph, block: Array) -> tuple[np.ndarray, Array, np.ndarray]:
    """Return a block's Ritz values, vectors and residuals, excluding the constant vector."""
    degrees = graph.slices.totals[: graph.n_vertices].astype(np.float64)
    weights = degrees / degrees.sum()
    block = block.astype(np.float64)
    block -= weights @ block
    packed = pack_coords(block, graph.size)
    image = graph.xp.zeros_like(packed)
    graph.average_neighbors(packed, packed, (1, 0, 0), image)
    image = unpack_coords(image)[: graph.n_vertices, : block.shape[1]]
    both = graph.xp.concatenate([block, image], axis=1)
    products, k = to_host(both.T @ (both * weights[:, None])), block.shape[1]
    values, coefs = _solve_projected(products[:k, :k], products[:k, k:])
    images = np.einsum("ij,ik,kj->j", coefs, products[k:, k:], coefs)
    return values, block @ get_device(block).put(coefs), np.sqrt(np.maximum(images - values**2, 0))


def approximate_eigenvectors(
    graph: SlicedGraph, guess: Array, k: int, tolerance: float, max_sweeps: int
) -> Array:
    """Return the `k` lowest non-constant eigenvectors of the random-walk Laplacian, by vertex.

    `guess` has a few more than `k` independent columns. Iteration stops when each residual is at
    most `tolerance` times its Laplacian eigenvalue, or after `max_sweeps` passes over the edges.
    The projected eigenproblems are solved on the host.
    """
    values, block, residuals = _run_rayleigh_ritz(graph, guess)
    while max_sweeps > 0 and (residuals > tolerance * (1 - values))[:k].any():
        cutoff = float(np.clip(values[-1], -0.5, 1 - 1e-5))
        growth = _compute_growth(1, cutoff)
        degree = min(math.ceil(math.acosh(_MAX_GAIN_F32) / growth), _MAX_DEGREE_F32, max_sweeps)
        block = apply_low_pass(graph, block, cutoff, degree)
        values, block, residuals = _run_rayleigh_ritz(graph, block)
        max_sweeps -= degree + 1
    return block[:, :k]


def get_block_size(k: int) -> int:
    """Return the number of vectors in the block of `solve_chebyshev`."""
    return -(-(k + 4 + k // 4) // _ALIGNMENT) * _ALIGNMENT


def estimate_sweep_cost(walk: Csr, k: int) -> float:
    """Return the approximate CPU nanoseconds of one matrix product in `solve_chebyshev`."""
    return (2 * len(walk.data) + 10 * walk.shape[0]) * get_block_size(k) / _ALIGNMENT


def _build_operator(walk: Csr, k: int) -> WalkOperator:
    """Return the float64 operator for a block of `get_block_size(k)` vectors."""
    n_vectors, segments = get_block_size(k), split_rows(walk.indptr, walk.shape[1])
    cost = estimate_sweep_cost(walk, k) / (walk.shape[0] * n_vectors)
    edges = Edges(walk.data, walk.indices, segments.indptr)

    def apply_by_row(block: Array, weights: tuple[float, float, float], out: Array) -> None:
        coefs = Coefs(*map(np.float64, weights))
        multiply_accumulate(out.size, edges, block, block, coefs, out, cost=cost)

    if not segments.is_split:
        return apply_by_row
    ones = segments.build_reduction(walk.dtype)
    reduction = Edges(ones.data, ones.indices, ones.indptr)
    partials = get_namespace(walk).zeros((len(segments.rows), n_vectors))
    product_only = Coefs(*map(np.float64, (1, 0, 0)))

    def apply_by_segment(block: Array, weights: tuple[float, float, float], out: Array) -> None:
        multiply_accumulate(partials.size, edges, block, partials, product_only, partials)
        coefs = Coefs(*map(np.float64, weights))
        multiply_accumulate(out.size, reduction, partials, block, coefs, out)

    return apply_by_segment


def solve_chebyshev(
    walk: Csr, null: Array, k: int, limit: ResidualLimit, max_sweeps: float, seed: int
) -> Eigenpairs | None:
    """Return the lowest eigenpairs of `I - walk` that are orthogonal to the columns of `null`.

    `walk` is a symmetrically normalized affinity matrix. Iteration stops when residuals are at most
    `limit(values)`. The result is None if that is predicted to need over `max_sweeps` products.
    """
    xp, shape = get_namespace(walk), (walk.shape[0], get_block_size(k))
    dtype, apply_walk = np.dtype(np.float64), _build_operator(walk, k)
    block = pad_columns(xp.asarray(np.random.default_rng(seed).uniform(-1, 1, shape)), 1, dtype)
    image, n_sweeps = pad_columns(block, 1, dtype), 0
    while True:
        block[...] = iterative.project_out(block, null)
        apply_walk(block, (1, 0, 0), image)
        gram, projected = (to_host(compute_gram(block, part)) for part in (block, image))
        units = 1 / np.sqrt(np.diagonal(gram))
        scales = np.outer(units, units)
        values, coefs = _solve_projected(gram * scales, projected * scales)
        coefs, lowest = xp.asarray(coefs * units[:, None]), 1 - values[:k]
        block[...] = matmul(block, coefs)
        residuals = matmul(image, coefs[:, :k]) - block[:, :k] * xp.asarray(values[:k])
        excess = iterative.compute_norms(residuals).max() / limit(lowest)
        if excess <= 1:
            return Eigenpairs(lowest, block[:, :k])
        # The margin keeps the filter effective if a multiplicity exceeds the block size.
        cutoff = max(min(values[-1], 1 - 1.1 * lowest[-1] - 1e-12), (values[k - 1] - 1) / 2)
        cutoff = max(cutoff, -1 + 1e-6)
        growth = _compute_growth(max(values[k - 1], cutoff), cutoff)
        needed = math.log(4 * excess) / max(growth, 1e-9)
        if needed > max_sweeps or n_sweeps > 2 * max_sweeps:
            return None
        safe = math.acosh(_MAX_GAIN_F64) / _compute_growth(1, cutoff)
        degree = math.ceil(min(needed, safe, _MAX_DEGREE_F64))
        if _apply_chebyshev(apply_walk, block, image, cutoff, degree) is image:
            block, image = image, block
        n_sweeps += degree + 1
