"""The local steps of locally linear embedding and its variants, on batches of neighborhoods.

A variant gives each neighborhood some *constraints*: zero-sum vectors over its rows, to which the
embedding's coordinates should be orthogonal.
"""

from collections.abc import Callable

import numpy as np
import scipy.linalg

from gpuclust._arrays import Array, Csr, get_device, get_namespace, map_blocks, to_host
from gpuclust._arrays.lapack import call_linalg
from gpuclust._arrays.sparse import compact_columns, take_rows, to_dense

_BLOCK_ENTRIES = 2**17


def _take_dense_rows(points: Array | Csr, rows: Array) -> Array:
    block = to_dense(take_rows(points, rows.reshape(-1)))
    return block.astype(np.float64, copy=False).reshape(*rows.shape, points.shape[1])


def _compute_sparse_offsets(X: Csr, points: Csr, row: int, neighbors: Array) -> Array:
    """Return one row's dense offsets to its neighbors, in the columns that any of them stores."""
    xp = get_namespace(neighbors)
    center, others = take_rows(X, xp.arange(row, row + 1)), take_rows(points, neighbors)
    stacked = Csr(
        xp.concatenate([center.data, others.data]),
        xp.concatenate([center.indices, others.indices]),
        xp.concatenate([center.indptr[:1], others.indptr + len(center.data)]),
        (len(neighbors) + 1, points.shape[1]),
    )
    dense = to_dense(compact_columns(stacked)[0]).astype(np.float64, copy=False)
    return dense[1:] - dense[0]


def _map_products(
    function: Callable[[Array], Array], X: Array | Csr, points: Array | Csr, indices: Array
) -> Array:
    """Concatenate `function` of the Gram matrices of each query's offsets to its neighbors."""
    xp, (n_rows, k) = get_namespace(indices), indices.shape

    def map_block(rows: slice) -> Array:
        is_wide = k * points.shape[1] > _BLOCK_ENTRIES
        if is_wide and isinstance(points, Csr) and isinstance(X, Csr):
            span = range(rows.start, rows.stop)
            offsets = (_compute_sparse_offsets(X, points, row, indices[row]) for row in span)
            return function(xp.stack([matrix @ matrix.T for matrix in offsets]))
        centers = _take_dense_rows(X, xp.arange(rows.start, rows.stop))
        diffs = _take_dense_rows(points, indices[rows]) - centers[:, None]
        return function(xp.matmul(diffs, diffs.transpose(0, 2, 1)))

    size = _BLOCK_ENTRIES // (k * max(k, points.shape[1])) + 1
    return xp.concatenate(map_blocks(map_block, indices, n_rows, size))


def _solve_weights(gram: Array, reg: float) -> Array:
    xp, k = get_namespace(gram), gram.shape[1]
    traces = xp.trace(gram, axis1=1, axis2=2)[:, None, None]
    # With more neighbors than features, the system is singular at reg=0, so reg has a minimum.
    systems = gram / (traces + (traces == 0)) + max(reg, 1e-13) * xp.eye(k)
    weights = xp.linalg.solve(systems, xp.ones((len(gram), k, 1)))[:, :, 0]
    return weights / weights.sum(axis=1, keepdims=True)


def compute_weights(X: Array | Csr, points: Array | Csr, indices: Array, reg: float) -> Array:
    """Return the weights, summing to 1, that best reconstruct each query from its neighbors."""
    return _map_products(lambda gram: _solve_weights(gram, reg), X, points, indices)


def _add_self_weight(weights: Array) -> Array:
    self_weights = -weights.sum(axis=1, keepdims=True)
    return get_namespace(weights).concatenate([self_weights, weights], axis=1)


def build_standard(points: Array | Csr, indices: Array, reg: float) -> Array:
    """Return one constraint per row: that its weights reconstruct it from its neighbors."""
    return _add_self_weight(compute_weights(points, points, indices, reg)[:, :, None])


def build_tangent(points: Array | Csr, indices: Array, n_dims: int) -> Array:
    """Return each neighborhood's orthogonal complement of constants and tangent coordinates."""
    xp, k = get_namespace(indices), indices.shape[1]
    contrasts = get_device(indices).put(scipy.linalg.helmert(k).T)

    def find_complement(gram: Array) -> Array:
        vectors = xp.linalg.eigh(xp.matmul(xp.matmul(contrasts.T, gram), contrasts))[1]
        return xp.matmul(contrasts, vectors[:, :, : k - 1 - n_dims])

    return _map_products(find_complement, take_rows(points, indices[:, 0]), points, indices)


def build_modified(
    points: Array | Csr, indices: Array, n_dims: int, reg: float, tol: float
) -> Array:
    """Return several weight vectors for each row (Zhang and Wang, 2006), padded with zeros."""
    xp, k = get_namespace(indices), indices.shape[1]
    gram = _map_products(lambda gram: gram, points, points, indices)
    values, vectors = call_linalg("eigh", gram)
    rank = min(k, points.shape[1])
    # Column j: the sum of the eigenvalues after the j + 1 largest, divided by the sum of those.
    cumulative = np.cumsum(np.maximum(to_host(values)[:, ::-1][:, :rank], 0), axis=1)
    ratios = (cumulative[:, -1:] - cumulative) / np.maximum(cumulative, 1e-300)
    sizes = (ratios[:, :-1] < np.median(ratios[:, n_dims - 1])).sum(axis=1) + k - rank
    # A row without a weight vector would be unconstrained.
    sizes = xp.asarray(np.maximum(sizes, 1))[:, None]
    used = xp.arange(k) < sizes
    vectors = vectors * used[:, None]
    sums = vectors.sum(axis=1)
    alpha = xp.sqrt((sums * sums).sum(axis=1, keepdims=True) / sizes)
    # A reflection equalizes the sums of the lowest eigenvectors; the LLE weights raise them to 1.
    normal = alpha * used - sums
    length = xp.linalg.norm(normal, axis=1, keepdims=True)
    normal *= (length >= tol) / xp.maximum(length, 1e-300)
    reflected = vectors - 2 * xp.matmul(vectors, normal[:, :, None]) * normal[:, None]
    correction = (1 - alpha) * _solve_weights(gram, reg)
    return _add_self_weight(reflected + correction[:, :, None] * used[:, None])
