"""Mean-centered data as a linear operator. Sparse data is centered implicitly."""

import abc
import functools
import math
from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np

from gpuclust._arrays import Array, Csr, get_namespace, map_blocks, matmul
from gpuclust._arrays.blocks import sum_blocks
from gpuclust._arrays.lapack import call_linalg
from gpuclust._arrays.linalg import multiply_transposed
from gpuclust._arrays.sparse import (
    compute_gram_matrix,
    map_stored_values,
    multiply_sparse,
    transpose_csr,
)
from gpuclust._base.blocks import Blocks
from gpuclust._base.overflow import get_max_magnitude

_CACHE_BLOCK_SIZE = 2**17
# With a total sum of squares in this range, float32 products neither overflow nor underflow.
_SAFE_TOTAL_RANGE = 1e-16, 1e24
_SPARSE_BLOCK_COLUMNS = 16
_MAX_OFFSET_RATIO = 8

type Points = Array | Csr | Blocks


def get_cache_rows(n_features: int) -> int:
    """Return the number of rows in a block that fits in the CPU cache."""
    return max(8, _CACHE_BLOCK_SIZE // n_features)


def _get_block_rows(n_rows: int, n_features: int) -> int:
    """Return a block size large enough for BLAS and small enough for accurate float32 sums."""
    blocks = 4 * -(-n_rows // (4 * 4096))
    return max(-(-n_rows // blocks), min(4096, 2**24 // n_features**2), 256)


def _subtract_origin(block: Array, origin: Array) -> Array:
    """Subtract into a C-ordered array, so that results do not depend on the input's layout."""
    xp = get_namespace(block)
    return xp.subtract(block, origin, out=xp.empty(block.shape, origin.dtype))


class CenteredOperator(abc.ABC):
    """The matrix `points * scale - mean`, where `scale` is a power of two that prevents overflow.

    `mean`, the per-column sums of `squares` and their `total` are float64, in scaled units.
    Products accumulate in the dtype `precision`. The *short side* is the feature axis, or the
    sample axis if `is_wide`. `as_tall` forces `is_wide` to be False.
    """

    #: If False, `mean` is zero, and only `centered_total` is relative to the true mean.
    is_centered = True
    _scatter: Array | None = None

    def __init__(self, points: Points, precision: Any, as_tall: bool = False) -> None:
        self.xp, self.shape, self.dtype = get_namespace(points), points.shape, points.dtype
        self.points, self.scale, self.precision = points, 1.0, np.dtype(precision)
        self.is_wide = self.shape[1] > self.shape[0] and not as_tall
        self.long: int = self.shape[1 if self.is_wide else 0]
        self.short: int = self.shape[0 if self.is_wide else 1]
        self.sparse = isinstance(points, Csr)
        self._update_moments()
        if not _SAFE_TOTAL_RANGE[0] < self.total < _SAFE_TOTAL_RANGE[1]:
            self._rescale_points()

    def _update_moments(self) -> None:
        with np.errstate(over="ignore", invalid="ignore"):
            mean, squares = self._compute_moments()
            self.centered_total = float(squares.sum())
            if not self.is_centered:
                if self._scatter is not None:
                    self._scatter += self.shape[0] * self.xp.outer(mean, mean)
                mean, squares = self.xp.zeros_like(mean), squares + self.shape[0] * mean**2
            self.mean, self.squares = mean, squares
            self.total = float(self.squares.sum())

    def _rescale_points(self) -> None:
        points = self.points
        assert not isinstance(points, Blocks)
        peak = get_max_magnitude(points)
        # Prefer the norm of the centered data: the peak may belong to a constant column.
        size = max(math.sqrt(self.total), peak * 1e-30) if 0 < self.total < math.inf else peak
        exponent = -math.frexp(size)[1]
        self.points = map_stored_values(points, lambda values: self.xp.ldexp(values, exponent))
        self.scale = 2.0**exponent
        self._update_moments()

    @abc.abstractmethod
    def _compute_moments(self) -> tuple[Array, Array]:
        """Return `mean` and `squares`."""

    def compute_factor(self) -> Array:
        """Return a short matrix with the same scatter matrix, computed without squaring."""
        raise NotImplementedError

    @abc.abstractmethod
    def compute_scatter(self) -> Array:
        """Return the float64 scatter matrix, or the Gram matrix of the rows if `is_wide`."""

    def to_long_side(self, vectors: Array) -> Array:
        """Multiply vectors of the short side by the matrix or its transpose."""
        raise NotImplementedError

    def to_short_side(self, vectors: Array) -> Array:
        """Multiply vectors of the long side by the matrix or its transpose."""
        raise NotImplementedError

    def apply_scatter(self, vectors: Array) -> Array:
        """Return the scatter matrix times `vectors`, without forming that matrix."""
        return self.to_short_side(self.to_long_side(vectors))


class CenteredDense(CenteredOperator):
    """Dense rows. `with_scatter` computes the scatter matrix in the same pass as the moments."""

    points: Array

    def __init__(
        self, points: Array, precision: Any, with_scatter: bool = False, *, as_tall: bool = False
    ) -> None:
        self._with_scatter = with_scatter
        super().__init__(points, precision, as_tall)

    def _compute_moments(self) -> tuple[Array, Array]:
        xp, points, (n_rows, n_features) = self.xp, self.points, self.shape
        # Summing relative to a point near the mean avoids cancellation, and is exact for constants.
        sample = points[:: max(1, n_rows // 128)].astype(self.precision, order="C")
        self._origin = sample[0] + (sample - sample[0]).sum(axis=0) / len(sample)
        fused = self._with_scatter and not self.is_wide

        def compute_sums(rows: slice) -> Array:
            block = _subtract_origin(points[rows], self._origin)
            out = xp.empty((1 + (n_features if fused else 1), n_features), block.dtype)
            out[0] = xp.ones(len(block), block.dtype) @ block
            if fused:
                xp.matmul(block.T, block, out=out[1:])
            else:
                out[1] = xp.einsum("ij,ij->j", block, block)
            return out

        size = _get_block_rows(*self.shape) if fused else min(4096, get_cache_rows(n_features))
        totals = sum_blocks(compute_sums, points, n_rows, size)
        self._offset = totals[0] / n_rows
        if fused:
            self._scatter = totals[1:] - xp.outer(totals[0], self._offset)
        second = xp.diagonal(totals[1:]) if fused else totals[1]
        return self._origin + self._offset, xp.maximum(second - totals[0] * self._offset, 0)

    def get_block(self, span: slice) -> Array:
        """Return a slice of the long side, centered, with shape (slice length, `short`)."""
        rows, columns = (slice(None), span) if self.is_wide else (span, slice(None))
        block = _subtract_origin(self.points[rows, columns], self._origin[columns])
        block -= self._offset[columns].astype(self.precision)
        return block.T if self.is_wide else block

    @functools.cached_property
    def _tall(self) -> Array:
        return self.get_block(slice(None))

    def to_long_side(self, vectors: Array) -> Array:
        return matmul(self._tall, vectors.astype(self.precision, copy=False))

    def to_short_side(self, vectors: Array) -> Array:
        tall, vectors = self._tall, vectors.astype(self.precision, copy=False)
        size = _get_block_rows(*tall.shape)
        return sum_blocks(lambda s: multiply_transposed(tall[s], vectors[s]), tall, len(tall), size)

    def compute_scatter(self) -> Array:
        def compute_products(span: slice) -> Array:
            block = self.get_block(span)
            return block.T @ block

        if self._scatter is not None:
            return self._scatter
        size = _get_block_rows(self.long, self.short)
        return sum_blocks(compute_products, self.points, self.long, size)

    def compute_factor(self) -> Array:
        xp, size, max_rows = self.xp, max(8 * self.short, 2048), 1.5 * self.short

        def run_qr(read: Callable[[slice], Array], n: int) -> Array:
            parts = map_blocks(lambda s: call_linalg("qr", read(s), mode="r"), self.points, n, size)
            return xp.concatenate(parts)

        is_long = self.long > max_rows
        factor = run_qr(self.get_block, self.long) if is_long else self.get_block(slice(None))
        while len(factor) > max_rows:
            factor = run_qr(factor.__getitem__, len(factor))
        return factor


class CenteredSparse(CenteredOperator):
    """`Csr` rows, centered after each product. That causes cancellation, so it uses float64."""

    points: Csr

    def __init__(self, points: Csr, *, as_tall: bool = False) -> None:
        super().__init__(points, np.float64, as_tall)

    def _compute_moments(self) -> tuple[Array, Array]:
        n_rows, columns = self.shape[0], transpose_csr(self.points)
        self._columns = columns
        ones, n_stored = self.xp.ones((n_rows, 1)), self.xp.diff(columns.indptr)

        def compute_sums(data: Array) -> Array:
            return multiply_sparse(replace(columns, data=data), ones)[:, 0]

        origin = compute_sums(columns.data) / n_rows
        deviations = columns.data - self.xp.repeat(origin, n_stored)
        first = compute_sums(deviations) - (n_rows - n_stored) * origin
        second = compute_sums(deviations**2) + (n_rows - n_stored) * origin**2
        return origin + first / n_rows, self.xp.maximum(second - first**2 / n_rows, 0)

    def to_long_side(self, vectors: Array) -> Array:
        return self._multiply_vectors(vectors.astype(np.float64, copy=False), self.is_wide)

    def to_short_side(self, vectors: Array) -> Array:
        return self._multiply_vectors(vectors.astype(np.float64, copy=False), not self.is_wide)

    def _multiply_vectors(self, vectors: Array, transposed: bool) -> Array:
        product = multiply_sparse(self._columns if transposed else self.points, vectors)
        if self.is_centered and transposed:
            product -= self.xp.outer(self.mean, self.xp.ones(len(vectors)) @ vectors)
        elif self.is_centered:
            product -= self.mean @ vectors
        return product

    def compute_scatter(self) -> Array:
        size, n_rows = self.short, self.shape[0]
        # If the means are small, centering the products afterwards cancels only a few bits.
        is_near_zero = bool((n_rows * self.mean**2 <= _MAX_OFFSET_RATIO * self.squares).all())
        if is_near_zero and not self.is_wide and len(self.points.data) < n_rows * size / 4:
            products = compute_gram_matrix(self.points, self._columns)
            return products - n_rows * self.xp.outer(self.mean, self.mean)
        out = self.xp.eye(size)
        for start in range(0, size, _SPARSE_BLOCK_COLUMNS):
            columns = slice(start, start + _SPARSE_BLOCK_COLUMNS)
            out[:, columns] = self.apply_scatter(out[:, columns])
        return out


def center_points(
    points: Array | Csr, precision: Any = None, *, with_scatter: bool = False, as_tall: bool = False
) -> CenteredOperator:
    """Compute the moments of dense or `Csr` points, and return the centered operator."""
    if isinstance(points, Csr):
        return CenteredSparse(points, as_tall=as_tall)
    return CenteredDense(points, precision or points.dtype, with_scatter, as_tall=as_tall)
