"""Inverse Cholesky factors of a batch of matrices. Failures give non-finite factors."""

import numpy as np

from gpuclust._arrays.lapack import factor_cholesky, invert_triangular, run_solver
from gpuclust._arrays.linalg import map_blocks
from gpuclust._arrays.transfers import Array, get_namespace, is_on_gpu

# Far above the rounding error of factoring a matrix with a unit diagonal.
_MAX_RESIDUAL = 1e-9


def _invert_factors_batched(matrices: Array) -> Array:
    """Factor and invert with one cuSOLVER and one cuBLAS call, without a synchronization.

    CuPy discards cuSOLVER's status and the output of a failed factorization is unspecified, so
    each factor is verified against its matrix.
    """
    from cupyx.scipy.linalg import solve_triangular

    xp, (n_matrices, size, _) = get_namespace(matrices), matrices.shape
    scales = 1 / xp.sqrt(xp.diagonal(matrices, axis1=1, axis2=2))
    correlations = matrices * scales[:, :, None] * scales[:, None]
    lower = xp.linalg.cholesky(correlations)
    is_accurate = abs(lower @ lower.transpose(0, 2, 1) - correlations) <= _MAX_RESIDUAL
    is_accurate &= xp.diagonal(lower, axis1=1, axis2=2)[:, None] > 0
    is_valid = is_accurate.reshape(n_matrices, -1).all(axis=1)
    inverses = solve_triangular(lower, xp.eye(size) * scales[:, None], lower=True)
    factors = xp.where(is_valid[:, None, None], inverses.transpose(0, 2, 1), np.nan)
    return xp.ascontiguousarray(factors)


def invert_cholesky_factors(matrices: Array) -> Array:
    """Return upper triangular `U` with `U @ U.T` the inverse of each float64 matrix.

    The factor of a matrix that is not positive definite is not finite.
    """
    if is_on_gpu(matrices):
        return _invert_factors_batched(matrices)
    factors = np.empty_like(matrices)

    def factor_block(block: slice) -> None:
        for index in range(block.start, block.stop):
            upper, status = factor_cholesky(matrices[index], lower=False)
            factors[index] = np.nan if status else invert_triangular(upper, lower=False)

    operation_count = matrices.shape[1] ** 3
    arguments = factor_block, matrices, len(matrices), 2**23 // operation_count + 1
    run_solver(lambda: map_blocks(*arguments), matrices, operation_count)
    return factors
