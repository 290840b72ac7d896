"""Orthonormal bases, and the extreme eigenpairs of symmetric operators."""

import warnings
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
import scipy.linalg
from scipy.linalg import lapack
from sklearn.exceptions import ConvergenceWarning

from gpuclust._arrays import Array, Tuning, get_namespace, map_blocks, matmul, to_host
from gpuclust._arrays.blocks import sum_blocks
from gpuclust._arrays.lapack import call_linalg
from gpuclust._arrays.linalg import multiply_transposed

_BLOCK = 16
_MAX_ITER = 3000
_N_OVERSAMPLES = 2
_BLOCK_ENTRIES = 2**16
# Up to this many multiplications, LAPACK's Householder QR is faster than Cholesky QR.
_MAX_HOUSEHOLDER_COST = Tuning(cpu=2**16, gpu=-1)
# SciPy's solver for a subset holds the GIL, which at this size delays Ctrl-C by about a second.
_MAX_SIZE_FOR_SUBSET = 1800
_EPSILON = float(np.finfo(np.float64).eps)

#: Multiplies a block of column vectors by a matrix.
type Operator = Callable[[Array], Array]
#: Returns the maximum residual norm for the current eigenvalues.
type ResidualLimit = Callable[[np.ndarray], float]


def compute_gram(a: Array, b: Array) -> Array:
    """Return `a.T @ b` for tall matrices."""
    size = max(1024, 2**23 // (a.shape[1] * b.shape[1]))
    if len(a) <= size and a.dtype == np.float64:
        return multiply_transposed(a, b)
    return sum_blocks(lambda rows: multiply_transposed(a[rows], b[rows]), a, len(a), size)


def multiply_thin(matrix: Array, block: Array) -> Array:
    """Return `matrix @ block` for a few columns, in row blocks too small for BLAS to repack."""
    block, size = get_namespace(block).ascontiguousarray(block), _BLOCK_ENTRIES // len(matrix) + 8
    parts = map_blocks(lambda rows: matrix[rows] @ block, matrix, len(matrix), size)
    return get_namespace(block).concatenate(parts)


def orthonormalize_columns(vectors: Array) -> Array:
    """Return the float64 Q of a QR factorization, by Cholesky QR where that is stable."""
    xp, vectors = get_namespace(vectors), vectors.astype(np.float64, copy=False)
    n_rows, k = vectors.shape
    if k <= n_rows and n_rows * k**2 <= _MAX_HOUSEHOLDER_COST.get_for(vectors):
        reflectors, scales = lapack.dgeqrf(vectors)[:2]
        signs = np.copysign(1, reflectors.diagonal())
        return np.multiply(lapack.dorgqr(reflectors, scales, overwrite_a=True)[0], signs, order="C")
    products = compute_gram(vectors, vectors)
    norms = xp.sqrt(xp.maximum(xp.diagonal(products), 1e-300))
    cosines = products / xp.outer(norms, norms)
    if float(((cosines - xp.eye(k)) ** 2).sum()) < _EPSILON:
        # The first-order inverse of the Cholesky factor is exact to rounding here.
        return matmul(vectors, (xp.eye(k) - xp.triu(cosines, 1)) / norms[:, None])
    independence = float(call_linalg("eigvalsh", cosines)[0])
    if independence < 1e-12:
        return call_linalg("qr", vectors)[0]
    inverse_factor = call_linalg("inv", call_linalg("cholesky", cosines))
    basis = matmul(vectors, inverse_factor.T / norms[:, None])
    return basis if independence > 1e-2 else orthonormalize_columns(basis)


def normalize_signs(axes: Array) -> Array:
    """Flip each column's sign so that its first entry of maximum magnitude is positive."""
    xp = get_namespace(axes)
    return axes * xp.sign(axes[abs(axes).argmax(axis=0), xp.arange(axes.shape[1])])


def get_lanczos_size(k: int, block: int = _BLOCK) -> int:
    """Return the maximum number of vectors that `solve_lanczos` stores for `k` eigenpairs."""
    return 2 * k + 9 * block


def solve_lanczos(
    apply: Operator, xp: Any, size: int, k: int, tol: float, seed: int, block: int = _BLOCK
) -> tuple[Array, Array]:
    """Return the `k` largest eigenvalues, on the host, and their eigenvectors as columns.

    This is block Lanczos with full reorthogonalization and thick restarts, run until each residual
    is at most `tol` times its eigenvalue. The projected eigenproblem is solved on the host.
    """
    capacity = get_lanczos_size(k, block)
    if size <= capacity + block:
        values, vectors = call_linalg("eigh", apply(xp.eye(size)))
        return to_host(values)[::-1][:k], vectors[:, ::-1][:, :k]
    rng = np.random.default_rng(seed)
    noise = xp.asarray(rng.uniform(-1, 1, (size, block)))
    basis, projected = xp.empty((size, capacity)), np.zeros((capacity, capacity))
    newest, filled, coupled = orthonormalize_columns(noise), 0, 0
    for step in range(_MAX_ITER):
        added = slice(filled, filled + block)
        basis[:, added], filled = newest, added.stop
        known, image = basis[:, :filled], apply(newest)
        # Except after a restart, the image is orthogonal to all but the last two blocks.
        weights = compute_gram(known[:, coupled:], image)
        projected[added, :coupled], projected[added, coupled:filled] = 0, to_host(weights).T
        residual, coupled = image - matmul(known[:, coupled:], weights), added.start
        is_full = filled + block > capacity
        if is_full or (step % 2 and filled > k + block):
            values, rotation = call_linalg("eigh", projected[:filled, :filled])
            values, rotation = values[::-1], rotation[:, ::-1]
            last = rotation[added, :k]
            errors = (last * (to_host(compute_gram(residual, residual)) @ last)).sum(axis=0)
            limit = tol * abs(values[:k]) + 8 * _EPSILON * values[0]
            vectors = known, xp.asarray(np.ascontiguousarray(rotation[:, :k]))
            if (errors <= limit**2).all():
                break
        # If the basis spans an invariant subspace, rounding-level noise supplies new directions.
        noise = xp.roll(noise, 1, axis=0)
        newest = orthonormalize_columns(residual + noise * (_EPSILON * projected.max() / size))
        newest = _extend_basis(newest, known)
        if is_full:
            filled, coupled = k + (capacity - k) // 3, 0
            restart = xp.asarray(np.ascontiguousarray(rotation[:, :filled]))
            basis[:, :filled] = matmul(known, restart)
            projected[:filled, :filled] = np.diag(values[:filled])
            vectors = basis[:, :k], xp.eye(k)
    else:
        message = f"The eigensolver did not converge in {_MAX_ITER} steps; raise tol."
        warnings.warn(message, ConvergenceWarning, stacklevel=2)
    # The multiplicity that a block can resolve is at most the block size.
    values, runs = values[:k], max(0, k - block)
    is_repeated = values[:runs] - values[block - 1 : -1] < limit[:runs]
    if (is_repeated & (values[:runs] > 2 * limit[:runs])).any():
        return solve_lanczos(apply, xp, size, k, tol, seed, k)
    return values, matmul(*vectors)


class Eigenpairs(NamedTuple):
    """Eigenvalues on the host, and their vectors as columns."""

    values: np.ndarray
    vectors: Array


def project_out(block: Array, basis: Array) -> Array:
    """Return the component of `block` that is orthogonal to the orthonormal columns of `basis`."""
    return block - matmul(basis, compute_gram(basis, block))


def compute_norms(block: Array) -> np.ndarray:
    """Return the Euclidean norm of each column, on the host."""
    return np.sqrt(to_host(get_namespace(block).einsum("ij,ij->j", block, block)))


def _extend_basis(block: Array, known: Array) -> Array:
    """Orthonormalize `block` against the orthonormal columns of `known`."""
    for _ in range(4):
        weights = compute_gram(known, block)
        block = orthonormalize_columns(block - matmul(known, weights))
        if float((weights**2).sum()) < 0.1:
            break
    return block


def get_davidson_size(k: int) -> int:
    """Return the maximum number of vectors that `solve_davidson` stores for `k` eigenpairs."""
    return 4 * (k + _N_OVERSAMPLES) + 24


def solve_subset(matrix: np.ndarray, first: int, stop: int) -> Eigenpairs:
    """Return a range of a symmetric host matrix's eigenpairs, counted from the lowest."""
    if len(matrix) <= _MAX_SIZE_FOR_SUBSET:
        subset = first, stop - 1
        pairs = Eigenpairs(*scipy.linalg.eigh(matrix, subset_by_index=subset, check_finite=False))
        # LAPACK may find too few if the range ends among equal eigenvalues.
        if len(pairs.values) == stop - first:
            return pairs
    values, vectors = call_linalg("eigh", matrix)
    return Eigenpairs(values[first:stop], vectors[:, first:stop])


def solve_davidson(
    apply: Operator,
    precondition: Operator | None,
    null: Array,
    k: int,
    limit: ResidualLimit,
    max_iter: int,
    seed: int,
    init: Array | None = None,
) -> Eigenpairs | None:
    """Return the lowest eigenpairs orthogonal to the columns of `null`, or None after `max_iter`.

    The basis grows by `precondition(residuals)`, an approximate inverse. Without one this is block
    Lanczos, and returns None early if it converges too slowly. It stops when residuals are at most
    `limit(values)`. Residuals are those of `apply`, so eigenvalues far below the preconditioner's
    shift stay accurate, and the block can hold any multiplicity up to `k`. The projected
    eigenproblem is solved on the host.
    """
    xp, (size, known), n_vectors = get_namespace(null), null.shape, k + _N_OVERSAMPLES
    capacity = get_davidson_size(k)
    basis, image = xp.empty((known + capacity, size)).T, xp.empty((capacity, size)).T
    basis[:, :known] = null
    projected, filled = np.zeros((capacity, capacity)), 0
    newest = xp.asarray(np.random.default_rng(seed).uniform(-1, 1, (size, n_vectors)))
    if init is not None:
        newest[:, :k] = init
    for step in range(max_iter):
        if precondition is not None:
            newest = precondition(project_out(newest, null))
        newest = newest / xp.asarray(np.maximum(compute_norms(newest), 1e-300))
        newest = _extend_basis(newest, basis[:, : known + filled])
        added = slice(filled, filled + newest.shape[1])
        basis[:, known + filled : known + added.stop], filled = newest, added.stop
        active, image[:, added] = basis[:, known : known + filled], apply(newest)
        projected[added, :filled] = to_host(compute_gram(image[:, added], active))
        values, rotation = call_linalg("eigh", projected[:filled, :filled])
        is_full = filled + n_vectors > capacity
        n_columns = capacity // 2 if is_full else n_vectors
        rotation = xp.asarray(np.ascontiguousarray(rotation[:, :n_columns]))
        vectors, images = matmul(active, rotation), matmul(image[:, :filled], rotation)
        residuals = images[:, :n_vectors] - vectors[:, :n_vectors] * xp.asarray(values[:n_vectors])
        excess = compute_norms(residuals) / limit(values[:k])
        unconverged = np.flatnonzero(excess > 1)
        if not (unconverged < k).any():
            return Eigenpairs(values[:k], vectors[:, :k])
        log_excess = np.log(excess[:k].max())
        if not step:
            initial = log_excess
        is_slow = step > max(6, max_iter / 5) and log_excess > initial * (1 - step / max_iter)
        if precondition is None and is_slow:
            break
        newest = residuals[:, xp.asarray(unconverged)]
        if is_full:
            filled = capacity // 2
            basis[:, known : known + filled], image[:, :filled] = vectors, images
            projected[:filled, :filled] = np.diag(values[:filled])
    return None
