"""Leading singular vectors of uncentered data, computed with the PCA solvers."""

import dataclasses
from typing import Any, NamedTuple

import numpy as np

from gpuclust._arrays import Array, Csr, get_device
from gpuclust._base.memory import require_memory
from gpuclust._solvers.eigen.iterative import get_lanczos_size
from gpuclust._solvers.pca.centered_operator import CenteredDense, CenteredOperator, CenteredSparse
from gpuclust._solvers.pca.driver import compute_axes, list_attempts, run_attempts, select_solver
from gpuclust._solvers.pca.svd_solvers import Solver

_FALLBACK_ITERATIONS = 30


class SingularAxes(NamedTuple):
    """Right singular vectors as float64 `rows` on the device, and their `values` on the host.

    `deviation` is the root of the summed variances of the columns, with divisor n.
    """

    rows: Array
    values: Array
    deviation: float


class _UncenteredDense(CenteredDense):
    is_centered = False

    def get_block(self, span: slice) -> Array:
        block = self.points[:, span].T if self.is_wide else self.points[span]
        return block.astype(self.precision, copy=False)


class _UncenteredSparse(CenteredSparse):
    is_centered = False


def _create_operator(points: Array | Csr, _k: int, name: str, precision: Any) -> CenteredOperator:
    if isinstance(points, Csr):
        return _UncenteredSparse(points)
    return _UncenteredDense(points, precision, name == "covariance_eigh")


def _select_method(points: Array | Csr, k: int, solver: Solver) -> str:
    if solver.name != "randomized":
        return select_solver(points, k)
    short, long = sorted(points.shape)
    products = (solver.iterations + 1) * (150 + 4 * (k + solver.n_oversamples))
    # The exact solver is sometimes cheaper than the randomized approximation.
    is_cheaper = not isinstance(points, Csr) and short + 20 * short**2 / long < products
    return "covariance_eigh" if is_cheaper else "randomized"


def compute_singular_axes(points: Array | Csr, k: int, solver: Solver) -> SingularAxes:
    """Return the leading `k` axes, which are converged unless the solver is "randomized".

    A large mean makes the first singular value dominate. If another is within rounding error,
    the solve is repeated in float64, and then by a method that does not square the values.
    """
    solver = dataclasses.replace(solver, name=_select_method(points, k, solver))
    n_bytes = 24 * (min(points.shape) * get_lanczos_size(k) + max(points.shape) * k)
    subject = f"Computing {k:,} singular vectors"
    require_memory(get_device(points), n_bytes, subject, "Ask for a smaller n_components.")
    attempts = list_attempts(points, solver)
    if attempts[-1][0].name not in ("full", "randomized"):
        probes = Solver("randomized", n_oversamples=k + 10, iterations=_FALLBACK_ITERATIONS)
        attempts.append((probes, np.float64))
    op, spectrum = run_attempts(_create_operator, points, k, attempts)
    values = np.sqrt(spectrum.squares) / op.scale
    deviation = float(np.sqrt(op.centered_total / op.shape[0]) / op.scale)
    return SingularAxes(compute_axes(op, spectrum).T, values, deviation)
