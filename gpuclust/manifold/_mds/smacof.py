"""SMACOF (de Leeuw): stress majorization, the iteration of MDS."""

import math
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
from scipy.optimize import isotonic_regression

from gpuclust._arrays import Array, Tuning, get_namespace, to_host
from gpuclust._arrays.synchronization import get_check_interval
from gpuclust._base.progress import track_progress
from gpuclust._distances.input_validation import check_finite_distances
from gpuclust._distances.pairwise.base import DistanceMatrix
from gpuclust_kernels.manifold import smacof
from gpuclust_kernels.manifold.smacof import Pools, RankedPairs
from gpuclust_kernels.runtime.kernel import get_target
from gpuclust_kernels.runtime.primitives import SLICE

_CHUNK = 1024
_BLOCK_ROWS = 8 * SLICE
# Rows are interleaved for one SIMD register of a CPU, or for one warp of a GPU.
_THREADS_PER_BLOCK = Tuning(cpu=1, gpu=SLICE)


class Solution(NamedTuple):
    """An embedding, its raw stress and sum of squared distances, and the iteration count."""

    embedding: Array
    stress: float
    squares: float
    n_iter: int

    @property
    def normalized_stress(self) -> float:
        """Kruskal's Stress-1."""
        return math.sqrt(self.stress / self.squares) if self.squares else 0.0


class Targets:
    """The target distances in multiples of `unit`: the only n × n array of a metric fit."""

    def __init__(self, matrix: DistanceMatrix) -> None:
        xp, n_samples = matrix.xp, matrix.shape[0]
        self.xp, self.n_samples, self.dtype = xp, n_samples, matrix.dtype
        like = xp.empty(0)
        pitch = get_target(like).LANES * _THREADS_PER_BLOCK.get_for(like)
        self.packed = xp.zeros((-(-n_samples // pitch), n_samples, pitch), self.dtype)
        for span, block in matrix.iter_blocks(_BLOCK_ROWS):
            for start in range(0, len(block), pitch):
                rows = block[start : start + pitch]
                self.packed[(span.start + start) // pitch, :, : len(rows)] = rows.T
        check_finite_distances(peak := self.packed.max(), matrix.stored.metric_spec)
        self.unit = 2.0 ** (math.frexp(float(peak))[1] - 1)
        self.packed /= self.unit

    def apply_guttman(self, embedding: Array) -> tuple[Array, Array]:
        """Return a centered embedding's Guttman transform, stress and sum of squared distances."""
        xp, (n_dims, size), n_samples = self.xp, embedding.shape, self.n_samples
        out, tiny = xp.empty((n_dims + 1, size), self.dtype), np.sqrt(np.finfo(self.dtype).tiny)
        kernel = smacof.build_guttman_kernel(n_dims, self.dtype.type)
        kernel(size, self.packed, embedding, 8 * tiny, out, cost=n_samples * (4 + n_dims) / 6)
        stress = out[n_dims, :n_samples].sum(dtype=np.float64) / 2
        squares = n_samples * xp.square(embedding[:, :n_samples]).sum(dtype=np.float64)
        return out[:n_dims] / n_samples, xp.stack([stress, squares])

    def iter_steps(self, embedding: Array) -> Iterator[tuple[Array, Array]]:
        """Yield each iteration's embedding, with its stress and sum of squared distances."""
        updated, _ = self.apply_guttman(embedding)
        while True:
            embedding, (updated, sums) = updated, self.apply_guttman(updated)
            yield embedding, sums


class RankedTargets(Targets):
    """Targets that preserve only the order of the dissimilarities. Zeros stay zero.

    Tied dissimilarities get equal targets. The last merges of the regression run on the host.
    """

    def __init__(self, matrix: DistanceMatrix) -> None:
        super().__init__(matrix)
        xp, n_samples, pitch = self.xp, self.n_samples, self.packed.shape[2]
        self.unit, parts = 1.0, []
        for index, block in enumerate(self.packed):
            start = index * pitch
            rows, columns = xp.nonzero(xp.tril(block[start:], -1))
            pairs = (rows + start).astype(np.int32), (columns + start).astype(np.int32)
            parts.append((block[start:][rows, columns], *pairs))
        values, firsts, seconds = map(xp.concatenate, zip(*parts, strict=True))
        del parts
        order = xp.argsort(values)
        self.values, size = values[order], len(order)
        is_last_tie = xp.ones(size, np.int8)
        is_last_tie[:-1] = self.values[1:] != self.values[:-1]
        offsets = xp.unique(xp.searchsorted(self.values, self.values[::_CHUNK]))
        offsets = xp.concatenate([offsets, xp.full(1, size)])
        self.ranked = RankedPairs(firsts[order], seconds[order], is_last_tie, offsets)
        self.pools = Pools(xp.empty(size), xp.empty(size), xp.empty(len(offsets) - 1, np.int64))
        self.total = n_samples * (n_samples - 1) / 2

    def _write_targets(self, offsets: Array, values: Array) -> None:
        """Set runs of pairs to values, scaled to a mean square of 1 over all pairs."""
        squares = float((self.xp.square(values, dtype=np.float64) * self.xp.diff(offsets)).sum())
        if squares:
            values = (values * math.sqrt(self.total / squares)).astype(self.dtype, copy=False)
            cost = 8 * len(self.values) / len(values)
            smacof.write_targets(len(values), self.ranked, offsets, values, self.packed, cost=cost)

    def _fit_isotonic(self, embedding: Array) -> None:
        xp, ranked, pools = self.xp, self.ranked, self.pools
        coords = embedding.astype(np.float64)
        smacof.pool_violators(len(pools.counts), ranked, coords, pools, cost=15 * _CHUNK)
        counts = to_host(pools.counts)
        shifts = to_host(ranked.offsets)[:-1] - (np.cumsum(counts) - counts)
        used = xp.asarray(np.repeat(shifts, counts) + np.arange(counts.sum()))
        sums, sizes = to_host(pools.sums[used]), to_host(pools.sizes[used])
        fitted = isotonic_regression(sums / sizes, weights=sizes).x
        offsets = np.concatenate([[0], np.cumsum(sizes)]).astype(np.int64)
        self._write_targets(xp.asarray(offsets), xp.asarray(fitted))

    def iter_steps(self, embedding: Array) -> Iterator[tuple[Array, Array]]:
        self._write_targets(self.xp.arange(len(self.values) + 1), self.values)
        while True:
            embedding, _ = self.apply_guttman(embedding)
            yield embedding, self.apply_guttman(embedding)[1]
            if len(self.values):
                self._fit_isotonic(embedding)


def run_smacof(targets: Targets, init: Array, max_iter: int, eps: float, verbose: int) -> Solution:
    """Iterate until the stress decreases by less than `eps` times the sum of squared distances."""
    xp, n_samples, unit = get_namespace(init), targets.n_samples, targets.unit
    # The Guttman transform is invariant to translation and scale.
    init = init - init.mean(axis=0, dtype=np.float64)
    n_blocks, _, pitch = targets.packed.shape
    embedding = xp.zeros((init.shape[1], n_blocks * pitch), targets.dtype)
    embedding[:, :n_samples] = init.T / (float(abs(init).max()) or 1)
    steps, batch, last = targets.iter_steps(embedding), get_check_interval(embedding), math.inf
    for n_completed in track_progress(range(0, max_iter, batch), "SMACOF", verbose):
        n_steps = min(batch, max_iter - n_completed)
        embeddings, sums = zip(*(next(steps) for _ in range(n_steps)), strict=True)
        for index, (stress, squares) in enumerate(to_host(xp.stack(sums)).tolist()):
            if last - stress < eps * squares or not squares or n_completed + index + 1 == max_iter:
                embedding = xp.ascontiguousarray(embeddings[index][:, :n_samples].T * unit)
                return Solution(
                    embedding, stress * unit**2, squares * unit**2, n_completed + index + 1
                )
            last = stress
    raise AssertionError("max_iter is at least 1")
