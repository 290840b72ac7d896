"""`cupy.linalg` and `cupyx.scipy.linalg`."""

import contextlib

import numpy as np
import scipy.linalg

from .mirror import mirror_all, mirror_function

ASYNCHRONOUS = (
    "norm(x! ord axis keepdims) qr(a! mode) cholesky(a!) solve(a! b!) inv(a!) det(a!) slogdet(a!)"
)
# cuSOLVER's iterative routines wait for the device.
SYNCHRONIZING = """
    eigh(a! UPLO) eigvalsh(a! UPLO) svd(a! full_matrices compute_uv) pinv(a! rcond)
    lstsq(a! b! rcond)
"""


def emulate_cusolver(function):
    """Wrap `function` to return Fortran order and, like cuSOLVER, raise no `LinAlgError`."""

    def to_fortran_order(part):
        return np.asfortranarray(part) if np.ndim(part) == 2 else part

    def call_solver(*args, **keywords):
        try:
            result = function(*args, **keywords)
        except np.linalg.LinAlgError as error:
            raise AssertionError(f"CuPy would silently return invalid values: {error}") from error
        return (
            tuple(map(to_fortran_order, result))
            if isinstance(result, tuple)
            else to_fortran_order(result)
        )

    return call_solver


def factor_cholesky(a):
    """A batch fails silently, as in `potrfBatched`; the invalid factor is finite and plausible."""
    if a.ndim == 2:
        return emulate_cusolver(np.linalg.cholesky)(a)
    factors = np.tril(a)
    for index in np.ndindex(a.shape[:-2]):
        with contextlib.suppress(np.linalg.LinAlgError):
            factors[index] = np.linalg.cholesky(a[index])
    return factors


def solve_triangular(a, b, lower=False):
    """Like `trsmBatched`, accept singular matrices and return each solution in Fortran order."""
    if not (a.ndim == b.ndim == 3 and a.shape[:2] == b.shape[:2]):
        raise ValueError("a and b must be equally long batches of matrices")
    solutions = [
        scipy.linalg.blas.dtrsm(1, matrix, right, lower=lower).T
        for matrix, right in zip(a, b, strict=True)
    ]
    return np.stack(solutions).transpose(0, 2, 1)


SOLVERS = {
    name: emulate_cusolver(getattr(np.linalg, name))
    for name in ("qr", "solve", "inv", "eigh", "eigvalsh", "svd")
} | {"cholesky": factor_cholesky}
SCIPY_LINALG = {
    "solve_triangular": mirror_function("solve_triangular", "a! b! * lower", solve_triangular)
}
LINALG = {
    "LinAlgError": np.linalg.LinAlgError,
    **mirror_all(ASYNCHRONOUS, np.linalg, SOLVERS),
    **mirror_all(SYNCHRONIZING, np.linalg, SOLVERS, synchronizations=1),
}
