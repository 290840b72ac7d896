"""The lowest eigenpairs of a positive semi-definite matrix, by a factorization on the host.

This is for eigenvalues that are too small or too clustered for matrix products to resolve.
"""

import contextlib
import functools
import itertools
from collections.abc import Iterator
from typing import Any

import numpy as np
import scipy.linalg
import scipy.sparse
from scipy.sparse.csgraph import reverse_cuthill_mckee
from scipy.sparse.linalg import splu

from gpuclust._arrays import Array, Device, map_blocks
from gpuclust._arrays.allocation import reserve_host_bytes
from gpuclust._arrays.lapack import factor_cholesky, run_solver, solve_cholesky
from gpuclust._arrays.sparse import multiply_sparse
from gpuclust._base.memory import require_memory
from gpuclust._base.validation import as_csr
from gpuclust._solvers.eigen import iterative
from gpuclust._solvers.eigen.iterative import Eigenpairs, Operator, ResidualLimit, project_out

_EPSILON = float(np.finfo(np.float64).eps)
# A fraction of the maximum diagonal entry, just above the rounding error.
_SHIFT = 1e-12
_MAX_DENSE_SIZE = 220
_LANCZOS_BLOCK = 4
_BYTES_PER_FACTOR_ENTRY = 10
# LAPACK factors a matrix of the first size in about a second.
_MAX_UNBLOCKED_SIZE, _PANEL = 5000, 512


class Envelope:
    """A symmetric sparse pattern in band order, which bounds the cost of a factorization.

    Costs are approximate nanoseconds, and include the subsequent solves.
    """

    def __init__(self, matrix: Any) -> None:
        self._matrix, self._dense_cost = matrix, estimate_dense_cost(matrix.shape[0])

    @functools.cached_property
    def order(self) -> np.ndarray:
        """The reverse Cuthill-McKee order of the rows."""
        return reverse_cuthill_mckee(self._matrix, symmetric_mode=True)

    @functools.cached_property
    def bandwidths(self) -> np.ndarray:
        """Each row's distance from its first entry to the diagonal."""
        matrix, new_ids = self._matrix, np.empty(len(self.order), np.int32)
        new_ids[self.order] = np.arange(len(new_ids))
        filled = np.flatnonzero(np.diff(matrix.indptr))
        firsts = np.minimum.reduceat(new_ids[matrix.indices], matrix.indptr[filled])
        return np.maximum(new_ids[filled] - firsts, 0).astype(np.float64)

    @property
    def cost(self) -> float:
        """The minimum of the costs of a sparse and a dense factorization."""
        cost: float = 5000 * self._matrix.shape[0] + 300 * self._matrix.nnz
        if cost < self._dense_cost:
            cost += 0.15 * float(self.bandwidths @ self.bandwidths)
        return min(cost, self._dense_cost)

    @property
    def is_narrow(self) -> bool:
        """Whether a sparse factorization is faster."""
        return self.cost < self._dense_cost


def estimate_dense_cost(size: int) -> float:
    """Return the approximate nanoseconds of `solve_shift_invert` for a dense matrix."""
    return size**3 / 120 + 30.0 * size**2


def is_small(size: int, k: int) -> bool:
    """Return whether a full eigendecomposition is the fastest way to find `k` eigenpairs."""
    return size <= max(_MAX_DENSE_SIZE, 3 * iterative.get_davidson_size(k))


def make_residual_limit(tolerance: float, norm: float) -> ResidualLimit:
    """Limit residuals to `tolerance` times the last eigenvalue, plus the rounding error."""
    return lambda values: tolerance * abs(float(values[-1])) + 16 * _EPSILON * norm


def _copy_dense(matrix: Any, hint: str) -> np.ndarray:
    size = matrix.shape[0]
    require_memory(Device(), 8 * size**2, f"Factoring a {size:,} × {size:,} matrix", hint)
    copy: np.ndarray = matrix.toarray() if scipy.sparse.issparse(matrix) else matrix.copy()
    # The transpose is the same matrix, in the order that LAPACK can overwrite.
    return copy if copy.flags.f_contiguous else copy.T


def _factor_panel(matrix: np.ndarray, columns: slice) -> None:
    """Overwrite the next `columns` with those of the Cholesky factor, using all threads."""
    factored, below = matrix[columns, : columns.start], matrix[columns.stop :]
    corner = matrix[columns, columns] - factored @ factored.T
    matrix[columns, columns] = corner = scipy.linalg.cholesky(corner, True, check_finite=False)

    def solve_rows(rows: slice) -> None:
        rest = below[rows, columns].T - factored @ below[rows, : columns.start].T
        below[rows, columns] = scipy.linalg.blas.dtrsm(1, corner, rest.T, 1, True, True)

    if len(below):
        map_blocks(solve_rows, below, len(below), _PANEL)


@contextlib.contextmanager
def _factor_shifted(matrix: Any, hint: str) -> Iterator[Operator]:
    """Yield the function that solves systems with a slightly shifted `matrix`."""
    size, shift = matrix.shape[0], _SHIFT * matrix.diagonal().max()
    if scipy.sparse.issparse(matrix) and (envelope := Envelope(matrix)).is_narrow:
        estimated_bytes = 4 * envelope.bandwidths.sum()
        require_memory(Device(), estimated_bytes, f"Factoring the graph of {size:,} rows", hint)
        with reserve_host_bytes(estimated_bytes):
            shifted = (matrix + shift * scipy.sparse.identity(size)).tocsc()
            # Without pivoting, the factors keep the low fill-in of the symmetric ordering.
            factors = splu(shifted, "MMD_AT_PLUS_A", 0, options={"SymmetricMode": True})
            del shifted
        with reserve_host_bytes(_BYTES_PER_FACTOR_ENTRY * factors.nnz):
            yield factors.solve
        return
    shifted = _copy_dense(matrix, hint)
    shifted[np.diag_indices(size)] += shift
    if size <= _MAX_UNBLOCKED_SIZE:
        shifted, status = factor_cholesky(shifted, lower=True, overwrite=True)
        if status:
            raise np.linalg.LinAlgError(f"Leading minor {status} is not positive definite.")
    else:
        for start in range(0, size, _PANEL):
            _factor_panel(shifted, slice(start, min(start + _PANEL, size)))
    yield functools.partial(solve_cholesky, shifted)


class _StalledError(Exception):
    pass


def _compute_init(inverse: Operator, null: Array, k: int, seed: int) -> Array | None:
    """Run Lanczos, with a third of Davidson's solves. Return None if tiny eigenvalues stall it."""
    calls = itertools.count()

    def apply_matrix(block: np.ndarray) -> np.ndarray:
        if next(calls) > 20 + 2 * k:
            raise _StalledError
        return project_out(inverse(project_out(block, null)), null)

    try:
        return iterative.solve_lanczos(apply_matrix, np, len(null), k, 1e-8, seed, _LANCZOS_BLOCK)[
            1
        ]
    except _StalledError:
        return None


def solve_shift_invert(
    matrix: Any, null: np.ndarray, k: int, tolerance: float, max_iter: int, seed: int, hint: str
) -> Eigenpairs:
    """Return a host matrix's lowest eigenpairs that are orthogonal to its `null` vectors.

    `matrix` is a SciPy or NumPy matrix. `hint` is appended to memory and convergence errors.
    """

    # SuperLU's factors must be created and freed in one thread, so all steps run together.
    def solve_lowest() -> Eigenpairs:
        is_sparse = scipy.sparse.issparse(matrix)
        norm = float(abs(matrix).sum(axis=1).max() if is_sparse else scipy.linalg.norm(matrix.T, 1))
        if is_small(matrix.shape[0], k + null.shape[1]):
            deflated = _copy_dense(matrix, hint) + (2 * norm * null) @ null.T
            return iterative.solve_subset(deflated, 0, k)
        apply_matrix = functools.partial(iterative.multiply_thin, matrix)
        if is_sparse:
            apply_matrix = functools.partial(multiply_sparse, as_csr(matrix))
        limit, is_many = make_residual_limit(tolerance, norm), is_sparse and k > 3 * _LANCZOS_BLOCK
        with _factor_shifted(matrix, hint) as inverse:
            init = _compute_init(inverse, null, k, seed) if is_many else None
            pairs = iterative.solve_davidson(
                apply_matrix, inverse, null, k, limit, max_iter, seed, init
            )
        if pairs is None:
            raise ValueError(f"The eigenvectors did not converge in {max_iter} iterations. {hint}")
        return pairs

    return run_solver(solve_lowest, null, matrix.shape[0] ** 3 / 8)
