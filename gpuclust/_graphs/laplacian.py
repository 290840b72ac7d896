"""Converged eigenvectors of a graph's normalized Laplacian, for any number of components."""

import functools
from typing import Any

import numpy as np
import scipy.sparse

from gpuclust._arrays import Array, Csr, Tuning, get_device, matmul, to_csr_matrix, to_host
from gpuclust._arrays.segments import split_rows
from gpuclust._arrays.sparse import multiply_sparse, sum_segments, take_rows
from gpuclust._base.memory import require_memory
from gpuclust._graphs.spectral import estimate_sweep_cost, get_block_size, solve_chebyshev
from gpuclust._solvers.eigen import iterative, shift_invert
from gpuclust._solvers.eigen.iterative import Eigenpairs, multiply_thin, solve_davidson
from gpuclust._solvers.eigen.shift_invert import Envelope, estimate_dense_cost, solve_shift_invert
from gpuclust_kernels.graphs import boruvka, laplacian
from gpuclust_kernels.graphs.laplacian import Edges, Segments, Vertices

TOLERANCE = 1e-7
# Iteration rarely needs fewer matrix products than the minimum, and is limited to the maximum.
_MIN_SWEEPS, _MAX_SWEEPS = 400, 30_000
# The speed of matrix products relative to the host, where factorizations run.
_PRODUCT_SPEEDUP = Tuning(cpu=1, gpu=30)
_SHIFT_INVERT_MAX_ITER = 300
_NORM = 2
# Dividing by the root of a degree below this fraction of the maximum amplifies the solver's error.
_LOW_DEGREE, _SMALL_ENTRY, _REFINEMENT_ROUNDS = 1e-6, 1e-4, 30
# Below this fraction, the error exceeds the eigenvector's entry.
_NEGLIGIBLE_DEGREE = 1e-16
_HINT = "The graph is nearly disconnected. Raise n_neighbors or lower gamma."


class Laplacian:
    """The normalized Laplacian of a symmetric, non-negative affinity matrix, dense or `Csr`.

    Self-loops are ignored, as are edges below the rounding error of both endpoints' degrees.
    `n_components` counts the connected components that have edges, and `isolated` the vertices that
    have none. An `order` that keeps adjacent vertices together affects only the speed.
    """

    _walk: Array | Csr

    def __init__(self, affinity: Array | Csr, order: Array | None = None) -> None:
        self.device, self.size = get_device(affinity), affinity.shape[0]
        self.xp = self.device.xp
        self._affinity, self._new_ids = affinity, self.xp.arange(self.size, dtype=np.int32)
        roots = self._new_ids.copy()
        if isinstance(affinity, Csr):
            self._normalize_edges(affinity, order, roots)
        else:
            self._walk = affinity.astype(np.float64)
            self.xp.fill_diagonal(self._walk, 0)
            self._vertices = self._make_vertices(self._walk.sum(axis=1), roots)
            laplacian.normalize_dense(self.size, self._vertices, self._walk, cost=3 * self.size)
        self._roots = roots.copy()
        boruvka.relabel_component(self.size, roots, self._roots, cost=3)
        self._sizes = np.bincount(to_host(self._roots))
        self.n_components = int((self._sizes > 1).sum())
        self.isolated = int((self._sizes == 1).sum())

    @functools.cached_property
    def _envelope(self) -> Envelope:
        return Envelope(to_csr_matrix(to_host(self._affinity)))

    def _make_vertices(self, degrees: Array, parents: Array) -> Vertices:
        return Vertices(degrees, 1 / self.xp.sqrt(degrees + (degrees == 0)), parents)

    def _normalize_edges(self, graph: Csr, order: Array | None, parents: Array) -> None:
        xp, size = self.xp, self.size
        edges = Edges(graph.data.astype(np.float64, copy=False), graph.indices, graph.indptr)
        if order is None:
            order = self.device.put(self._envelope.order) if size > 4096 else self._new_ids.copy()
        self._new_ids[order] = xp.arange(size, dtype=np.int32)
        reordered_indptr = xp.zeros(size + 1, np.int64)
        reordered_indptr[1:] = xp.cumsum(xp.diff(graph.indptr)[order])
        split = split_rows(reordered_indptr, size)
        entry_offsets = split.translate_offsets(graph.indptr[order])
        segments = Segments(entry_offsets, xp.diff(split.indptr), split.rows)
        n_segments = len(split.rows)
        degrees, offsets = xp.empty(n_segments), xp.zeros(n_segments + 1, np.int64)
        cost = len(graph.data) / size
        laplacian.sum_edges(n_segments, edges, segments, order, degrees, offsets[1:], cost=5 + cost)
        self._vertices = self._make_vertices(sum_segments(split, degrees[:, None])[:, 0], parents)
        offsets = xp.cumsum(offsets)
        entries = int(offsets[-1])
        out = Edges(xp.empty(entries), xp.empty(entries, np.int32), offsets)
        arguments = edges, segments, self._new_ids, self._vertices, out
        laplacian.normalize_edges(n_segments, *arguments, cost=5 + 10 * cost)
        self._walk = Csr(out.data, out.indices, offsets[split.offsets], graph.shape)

    def _build_null_vectors(self, k: int, contrasts: bool) -> Array:
        """Return up to `k` orthonormal vectors of eigenvalue zero."""
        k, degrees = min(k, self.n_components), self._vertices.degrees
        volumes = np.bincount(to_host(self._roots), to_host(degrees), len(self._sizes))
        # Volumes may differ by hundreds of orders of magnitude, so exact indicators are combined.
        sizes = volumes if contrasts else self._sizes
        components = np.argsort(-sizes, kind="stable")[: self.n_components]
        ranks, roots = np.arange(self.n_components), np.sqrt(volumes[components])[:, None]
        if contrasts:
            cosines = np.cos(np.pi / self.n_components * np.outer(ranks + 0.5, np.arange(k)))
            mix = np.linalg.qr(roots * cosines)[0]
        else:
            mix = roots * (np.minimum(ranks, k - 1)[:, None] == np.arange(k))
            mix /= np.hypot.reduce(mix, axis=0)
        values = np.zeros((len(volumes), k))
        values[components] = mix / roots
        return self.device.put(values)[self._roots] * self.xp.sqrt(degrees)[:, None]

    def _try_iteration(self, null: Array, k: int, tol: float, seed: int) -> Eigenpairs | None:
        """Solve by matrix products, or return None if a factorization would be faster."""
        walk, limit = self._walk, shift_invert.make_residual_limit(tol, _NORM)
        speedup = _PRODUCT_SPEEDUP.get_for(walk)
        if not isinstance(walk, Csr):
            max_iter = int(speedup * estimate_dense_cost(self.size) / self.size**2 / (1 + k / 16))
            args = null, k, limit, max_iter, seed
            return solve_davidson(lambda x: x - multiply_thin(walk, x), None, *args)
        max_sweeps = min(speedup * self._envelope.cost / estimate_sweep_cost(walk, k), _MAX_SWEEPS)
        if max_sweeps < _MIN_SWEEPS:
            return None
        return solve_chebyshev(walk, null, k, limit, max_sweeps, seed)

    def _solve_nonzero(self, null: Array, k: int, tol: float, seed: int) -> Eigenpairs:
        is_large = not shift_invert.is_small(self.size, k + null.shape[1])
        if is_large and (pairs := self._try_iteration(null, k, tol, seed)):
            return pairs
        walk = to_host(self._walk)
        if isinstance(walk, Csr):
            matrix = scipy.sparse.identity(self.size, format="csr") - to_csr_matrix(walk)
        else:
            matrix = -walk
            np.fill_diagonal(matrix, 1)
        args = tol, _SHIFT_INVERT_MAX_ITER, seed, _HINT
        values, vectors = solve_shift_invert(matrix, to_host(null), k, *args)
        return Eigenpairs(values, self.device.put(vectors))

    def _refine_low_degree(self, pairs: Eigenpairs) -> Array:
        """Recompute the entries of low-degree vertices from their neighbors' entries.

        The true entries are below the solver's error, and are later divided by equally small roots.
        """
        xp, degrees, vectors = self.xp, self._vertices.degrees, pairs.vectors.copy()
        low = xp.flatnonzero((degrees > 0) & (degrees < _LOW_DEGREE * degrees.max()))
        if not len(low):
            return vectors
        rows, factors = take_rows(self._walk, low), 1 - pairs.values
        multiply: Any = multiply_sparse if isinstance(rows, Csr) else matmul
        entries, usable = vectors[low], abs(factors) > _SMALL_ENTRY
        inexact = (abs(entries) < _SMALL_ENTRY) & xp.asarray(usable)
        negligible = degrees[low, None] < _NEGLIGIBLE_DEGREE * degrees.max()
        vectors[low] = xp.where(inexact & negligible, 0, entries)
        factors = xp.asarray(np.where(usable, factors, 1))
        for _ in range(_REFINEMENT_ROUNDS):
            vectors[low] = xp.where(inexact, multiply(rows, vectors) / factors, entries)
        return vectors

    def compute_eigenvectors(
        self, k: int, seed: int, tol: float = TOLERANCE, *, contrasts: bool = False
    ) -> Eigenpairs:
        """Return the `k` lowest solutions of `(D - W) u = value * D u`, with `u @ D @ u = 1`.

        Those of eigenvalue zero come first, and are exact. They are indicators of the components,
        largest first; the last one covers all remaining components. With `contrasts` they are the
        constant vector and contrasts that give each component distinct coordinates. An isolated
        vertex has eigenvalue 1. The graph must have an edge and at least `k` vertices.
        """
        size, subject = 48 * self.size * get_block_size(k), f"Finding {k:,} eigenvectors"
        require_memory(self.device, size, subject, "Lower n_components.")
        vectors = self._build_null_vectors(k, contrasts)
        values = np.zeros(vectors.shape[1])
        if len(values) < k:
            pairs = self._solve_nonzero(vectors, k - len(values), tol, seed)
            values = np.concatenate([values, pairs.values])
            vectors = self.xp.concatenate([vectors, self._refine_low_degree(pairs)], axis=1)
        vectors = (vectors * self._vertices.scales[:, None])[self._new_ids]
        return Eigenpairs(values, iterative.normalize_signs(vectors))
