"""Approximate PCA scores, for initializing embeddings and for coarse neighbor searches."""

from collections.abc import Callable
from typing import Any

import numpy as np

from gpuclust._arrays import Array, Csr, Device, get_namespace, map_blocks, matmul, to_host
from gpuclust._arrays.sparse import compact_columns, multiply_sparse, take_rows
from gpuclust._base.blocks import Block, Blocks, concatenate_blocks
from gpuclust._base.memory import limit_batch_size
from gpuclust._solvers.eigen.iterative import compute_gram, normalize_signs, orthonormalize_columns
from gpuclust._solvers.pca.centered_operator import Points, center_points, get_cache_rows

_SAMPLE_ROWS, _MIN_SAMPLE_ROWS = 3000, 64
_MAX_EXACT_SIZE = 128

Prepare = Callable[[Any], Array | Csr]


def _whiten_columns(vectors: Array) -> Array:
    """Return orthonormal columns by decreasing singular value, and zeros for dependent ones."""
    xp = get_namespace(vectors)
    vectors = vectors.astype(np.float64, copy=False)
    squares, rotation = xp.linalg.eigh(compute_gram(vectors, vectors))
    squares, rotation = squares[::-1], rotation[:, ::-1]
    is_valid = squares > squares[0] * 1e-11
    return matmul(vectors, rotation * (is_valid / xp.sqrt(xp.where(is_valid, squares, 1))))


def _project_rows(points: Array | Csr, mean: Array, axes: Array) -> Array:
    xp = get_namespace(points)
    if isinstance(points, Csr):
        return multiply_sparse(points, axes) - mean @ axes
    origin, cast_axes = mean.astype(points.dtype), xp.ascontiguousarray(axes, points.dtype)
    offset = ((mean - origin) @ axes).astype(points.dtype)

    def project_block(rows: slice) -> Array:
        with np.errstate(over="ignore", invalid="ignore"):
            return (points[rows] - origin) @ cast_axes - offset

    return xp.concatenate(map_blocks(project_block, points, len(points), get_cache_rows(len(mean))))


def _compute_scores(points: Array | Csr, mean: Array, axes: Array) -> Array:
    """Project in the dtype of `points`, and again in float64 if that overflows."""
    scores = _project_rows(points, mean, axes)
    if isinstance(points, Csr) or np.isfinite(float(abs(scores).max())):
        return scores
    return _project_rows(points.astype(np.float64), mean, axes)


def _score_block(block: Block, prepare: Prepare, mean: Array, axes: Array) -> Array:
    put = block.device.put
    return to_host(_compute_scores(prepare(block.points), put(mean), put(axes)))


def _sample_rows(points: Points, rng: np.random.Generator) -> Array | Csr:
    n_rows = points.shape[0]
    if n_rows <= _SAMPLE_ROWS and not isinstance(points, Blocks):
        return points
    size = _SAMPLE_ROWS
    if isinstance(points, Blocks) and not points.sparse:
        row_bytes = points.shape[1] * points.dtype.itemsize
        size = limit_batch_size(Device(), size, row_bytes, _MIN_SAMPLE_ROWS)
    rows = np.arange(min(n_rows, size))
    if n_rows > size:
        rows = np.sort(rng.choice(n_rows, size, replace=False))
    if isinstance(points, Blocks):
        return points.take(rows)
    return take_rows(points, get_namespace(points).asarray(rows))


def compute_approximate_scores(
    points: Points, n_components: int, seed: int, prepare: Prepare = lambda rows: rows
) -> Array:
    """Return float32 scores on approximate leading axes, scaled to a largest magnitude of 1.

    The axes are fitted on a row sample, and columns beyond its rank are zero. Dense input needs
    no compiled kernel. For `Blocks`, `prepare` is applied per block and the result is on the host.
    """
    xp, n_rows, rng = get_namespace(points), points.shape[0], np.random.default_rng(seed)
    points = compact_columns(points)[0] if isinstance(points, Csr) else points
    op = center_points(prepare(_sample_rows(points, rng)))
    probes = xp.asarray(rng.standard_normal((op.short, min(n_components + 8, op.short))))
    if op.short <= _MAX_EXACT_SIZE:
        probes = xp.linalg.eigh(op.compute_scatter())[1][:, ::-1][:, : probes.shape[1]]
    else:
        for _ in range(2):
            probes = orthonormalize_columns(op.apply_scatter(probes))
    axes = _whiten_columns(op.to_long_side(probes))
    if not op.is_wide:
        axes = _whiten_columns(op.to_short_side(axes))
    axes = normalize_signs(axes[:, :n_components])
    if isinstance(points, Blocks):
        parts = points.map(_score_block, prepare, op.mean / op.scale, axes)
        scores = concatenate_blocks(parts, n_rows)
    else:
        scores = _compute_scores(points, op.mean / op.scale, axes)
    out = xp.zeros((n_rows, n_components), np.float32)
    if op.total and (peak := float(abs(scores).max())):
        out[:, : axes.shape[1]] = scores / peak
    return out
