"""The PCA solvers. All operate on the short side of a centered operator."""

import dataclasses
import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from gpuclust._arrays import Array, Csr, Tuning, matmul, to_host
from gpuclust._arrays.lapack import call_linalg
from gpuclust._solvers.eigen.iterative import (
    get_lanczos_size,
    orthonormalize_columns,
    solve_lanczos,
    solve_subset,
)
from gpuclust._solvers.pca.centered_operator import CenteredOperator

_EPSILON = float(np.finfo(np.float64).eps)
#: The minimum matrix size for computing a subset of the eigenpairs, which only the host can do.
_MIN_SUBSET_SIZE = Tuning(cpu=64, gpu=math.inf)
#: Below this many components, Lanczos may use narrow blocks. GPU time depends on the step count.
_NARROW_BLOCK_LIMIT = Tuning(cpu=128, gpu=0)


@dataclasses.dataclass(frozen=True)
class Solver:
    """A solver name, as in scikit-learn, and the settings of the iterative solvers."""

    name: str = "auto"
    tolerance: float = 0.0
    n_oversamples: int = 10
    iterations: int = 7
    normalizer: str = "auto"
    seed: int = 0


class Spectrum(NamedTuple):
    """Squared singular values in decreasing order, and short-side singular vectors as columns.

    `errors` estimates the rounding error of each square. Only `vectors` is on the device.
    """

    squares: Array
    vectors: Array
    errors: Array


def _get_epsilon(op: CenteredOperator) -> float:
    return float(np.finfo(op.precision).eps)


def _make_spectrum(op: CenteredOperator, values: Array, vectors: Array, errors: Array) -> Spectrum:
    errors = errors + np.full(len(values), 8 * _EPSILON * values[0])
    if op.sparse:
        errors += _EPSILON * np.sqrt(op.shape[0] * op.total * float(op.mean @ op.mean))
    return Spectrum(np.maximum(values, 0), vectors, errors)


def _run_lanczos(
    op: CenteredOperator, apply: Callable[[Array], Array], k: int, solver: Solver, cheap: bool
) -> tuple[Array, Array]:
    """Run Lanczos, in narrow blocks if `apply` is `cheap` relative to reorthogonalization."""
    tolerance = max(solver.tolerance, 1e-5 if op.dtype == np.float32 else 1e-12)
    is_narrow = cheap and k < _NARROW_BLOCK_LIMIT.get_for(op.mean)
    block = (4 if k < 64 else 8,) if is_narrow else ()
    return solve_lanczos(apply, op.xp, op.short, k, tolerance, solver.seed, *block)


def _solve_eigh(op: CenteredOperator, k: int) -> Spectrum:
    """Diagonalize the covariance matrix or, for wide data, the Gram matrix."""
    xp, scatter = op.xp, op.compute_scatter()
    if (size := len(scatter)) > 3 * get_lanczos_size(k):
        values, vectors = _run_lanczos(op, lambda v: matmul(scatter, v), k, Solver(), cheap=True)
    else:
        if size >= max(_MIN_SUBSET_SIZE.get_for(scatter), 8 * k):
            values, vectors = solve_subset(scatter, size - k, size)
        else:
            values, vectors = call_linalg("eigh", scatter)
        values, vectors = to_host(values)[::-1][:k], vectors[:, ::-1][:, :k]
    # An inner product's error is proportional to its two factors, so column scales are harmless.
    errors = 2 * _get_epsilon(op) * to_host(xp.diagonal(scatter) @ vectors**2)
    return _make_spectrum(op, values, vectors, errors)


def _solve_lanczos(op: CenteredOperator, k: int, solver: Solver) -> Spectrum:
    """Run Lanczos on products with the data. A `tolerance` of 0 means the dtype's precision."""
    if op.short <= 2 * get_lanczos_size(k):
        return _solve_eigh(op, k)
    values, vectors = _run_lanczos(op, op.apply_scatter, k, solver, isinstance(op.points, Csr))
    return _make_spectrum(op, values, vectors, _get_epsilon(op) * values[0])


def _decompose_factor(op: CenteredOperator, factor: Array, k: int) -> Spectrum:
    _, singular, vectors = call_linalg("svd", factor, full_matrices=False)
    squares = to_host(singular)[:k] ** 2
    errors = np.full(k, 64 * _get_epsilon(op) ** 2 * squares[0])
    return Spectrum(squares, vectors[:k].T, errors)


NORMALIZERS: dict[str, Callable[[Array], Array]] = {
    "auto": orthonormalize_columns,
    "LU": orthonormalize_columns,
    "QR": lambda vectors: call_linalg("qr", vectors)[0],
    "none": lambda vectors: vectors / abs(vectors).max(),
}


def _solve_randomized(op: CenteredOperator, k: int, solver: Solver) -> Spectrum:
    """Run subspace iteration from `k + n_oversamples` random vectors (Halko et al., 2011)."""
    shape = op.short, min(k + solver.n_oversamples, op.short)
    probes = op.xp.asarray(np.random.default_rng(solver.seed).standard_normal(shape))
    for _ in range(solver.iterations):
        probes = NORMALIZERS[solver.normalizer](op.apply_scatter(probes))
    basis = orthonormalize_columns(op.to_long_side(probes))
    return _decompose_factor(op, op.to_short_side(basis).T, k)


def compute_spectrum(op: CenteredOperator, k: int, solver: Solver) -> Spectrum:
    """Return the leading `k` singular values and vectors, computed by `solver`."""
    if solver.name == "full":
        # The SVD of the R factor of a blocked QR does not square the condition number.
        return _decompose_factor(op, op.compute_factor(), k)
    if not op.total:
        return Spectrum(np.zeros(k), op.xp.eye(op.short, k), np.zeros(k))
    if solver.name == "covariance_eigh":
        return _solve_eigh(op, k)
    return (_solve_lanczos if solver.name == "arpack" else _solve_randomized)(op, k, solver)
