"""Centered `Blocks` as a linear operator on the host. Each product is one pass over the data."""

import math
from typing import Any

import numpy as np

from gpuclust._arrays import Array, to_host
from gpuclust._arrays.lapack import call_linalg
from gpuclust._base.blocks import Block, Blocks
from gpuclust._solvers.pca.centered_operator import CenteredDense, CenteredOperator, center_points


def _summarize_block(block: Block, precision: Any, with_scatter: bool) -> tuple[int, Array, Array]:
    """Return the row count, the mean, and the scatter matrix or only its diagonal."""
    op = center_points(block.points, precision, with_scatter=with_scatter, as_tall=True)
    scatter = to_host(op.compute_scatter() if with_scatter else op.squares)
    return (op.shape[0], to_host(op.mean) / op.scale, scatter / op.scale / op.scale)


def _apply_block_scatter(block: Block, precision: Any, mean: Array, vectors: Array) -> Array:
    op = block.get_or_compute(
        ("centered", precision), lambda: center_points(block.points, precision, as_tall=True)
    )
    product = to_host(op.apply_scatter(block.device.put(vectors))) / op.scale / op.scale
    offset = to_host(op.mean) / op.scale - mean
    return product + op.shape[0] * np.outer(offset, offset @ vectors)


def _factorize_block(block: Block, mean: Array) -> Array:
    op = CenteredDense(block.points, np.float64, as_tall=True)
    offset = to_host(op.mean) / op.scale - mean
    return np.vstack([to_host(op.compute_factor()) / op.scale, math.sqrt(op.shape[0]) * offset])


class CenteredBlocks(CenteredOperator):
    """The short side is always the feature axis, so no array grows with the number of rows."""

    points: Blocks

    def __init__(self, blocks: Blocks, precision: Any = None, with_scatter: bool = False) -> None:
        self._with_scatter = with_scatter
        super().__init__(blocks, np.float64 if blocks.sparse else precision or blocks.dtype, True)
        self.sparse = blocks.sparse

    def _compute_moments(self) -> tuple[Array, Array]:
        summaries = iter(self.points.map(_summarize_block, self.precision, self._with_scatter))
        n_rows, mean, scatter = next(summaries)
        for n_new, other_mean, other_scatter in summaries:
            delta, ratio = other_mean - mean, n_new / (n_rows + n_new)
            between = np.outer(delta, delta) if self._with_scatter else delta**2
            scatter = scatter + other_scatter + n_rows * ratio * between
            n_rows, mean = n_rows + n_new, mean + ratio * delta
        self._mean, self._second_moments = mean, scatter
        return mean, np.diagonal(scatter) if self._with_scatter else scatter

    def _rescale_points(self) -> None:
        self.scale = scale = 2.0 ** -math.frexp(math.sqrt(self.total))[1]
        self.mean, self.squares = self.mean * scale, self.squares * scale * scale
        self.total = float(self.squares.sum())

    def compute_scatter(self) -> Array:
        if self._with_scatter:
            return self._second_moments * self.scale * self.scale
        return self.apply_scatter(np.eye(self.short))

    def apply_scatter(self, vectors: Array) -> Array:
        parts = self.points.map(_apply_block_scatter, self.precision, self._mean, vectors)
        return sum(parts, np.zeros(vectors.shape)) * self.scale * self.scale

    def compute_factor(self) -> Array:
        factor: Array = np.empty((0, self.short))
        for part in self.points.map(_factorize_block, self._mean):
            factor = call_linalg("qr", np.vstack([factor, part]), mode="r")
        return factor * self.scale
