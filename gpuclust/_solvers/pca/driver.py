"""Full-accuracy PCA: solver selection, retries at higher precision, and post-processing."""

import dataclasses
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from gpuclust._arrays import Array, Csr, get_device, to_host
from gpuclust._arrays.lapack import run_solver
from gpuclust._base.blocks import Blocks
from gpuclust._base.memory import get_usable_memory, require_memory
from gpuclust._solvers.eigen.iterative import (
    get_lanczos_size,
    normalize_signs,
    orthonormalize_columns,
    project_out,
)
from gpuclust._solvers.pca.blockwise_operator import CenteredBlocks
from gpuclust._solvers.pca.centered_operator import CenteredOperator, Points, center_points
from gpuclust._solvers.pca.svd_solvers import Solver, Spectrum, compute_spectrum

# "auto" accepts a variance of at least this many times its estimated rounding error.
_MIN_VALUE_TO_ERROR = 1000
# Below this many multiplications, float32 saves no time, so the more accurate float64 is used.
_SMALL_PROBLEM = 2**20
# Up to this many features, one pass for the covariance is faster than the many passes of Lanczos.
_MAX_COVARIANCE_FEATURES = 4096


#: A solver and its accumulation dtype.
Attempt = tuple[Solver, Any]


class Axes(NamedTuple):
    """Principal axes as float64 `rows` on the device, and the data's `mean`.

    On the host: the standard `deviations` along the axes, the root of the `total` variance, and
    each axis's `resolution`, the deviation that rounding error alone could produce.
    """

    rows: Array
    mean: Array
    deviations: Array
    total: float
    resolution: Array


def select_solver(points: Points, k: int) -> str:
    """Return the name of the fastest solver that converges."""
    if isinstance(points, Blocks):
        n_features = points.shape[1]
        is_narrow = n_features <= _MAX_COVARIANCE_FEATURES and not points.sparse
        n_bytes = 160 * n_features**2
        is_narrow = is_narrow and n_bytes <= get_usable_memory(points.device, n_bytes)
        return "covariance_eigh" if is_narrow or n_features <= 2 * get_lanczos_size(k) else "arpack"
    # Lanczos takes about 3 * basis size products, which are thin and so slower per operation.
    factor = 2 if isinstance(points, Csr) else 12
    return "arpack" if min(points.shape) > factor * get_lanczos_size(k) else "covariance_eigh"


def _create_operator(points: Points, k: int, name: str, precision: Any) -> CenteredOperator:
    """Check that solver `name` fits in memory, and return the centered operator."""
    (short, long), device = sorted(points.shape), get_device(points)
    if isinstance(points, Blocks):
        short, long, device = points.shape[1], 0, points.device
    if name in ("covariance_eigh", "full"):
        values, contents = 5 * short**2, f"a {short:,} × {short:,} matrix and its factors"
    else:
        values, contents = 3 * short * get_lanczos_size(k), f"{k:,} components"
    n_bytes = 8 * (values + (3 * long * k if long > points.shape[0] else 0))
    hint = "Ask for a smaller integer n_components, with svd_solver='arpack' or 'randomized'."
    require_memory(device, n_bytes, f"PCA with svd_solver={name!r}, which holds {contents},", hint)
    if isinstance(points, Blocks):
        return CenteredBlocks(points, precision, name == "covariance_eigh")
    return center_points(points, precision, with_scatter=name == "covariance_eigh")


def _count_components(op: CenteredOperator, spectrum: Spectrum, ratio: float) -> int:
    return 1 + int((np.cumsum(spectrum.squares) <= ratio * op.total).sum())


def _is_resolved(op: CenteredOperator, spectrum: Spectrum, ratio: float) -> bool:
    """Return whether the axes that explain `ratio` are well above rounding error."""
    rank = min(op.shape[0] - 1, int(op.xp.count_nonzero(op.squares)))
    if ratio < 1:
        rank = min(rank, _count_components(op, spectrum, ratio))
    return bool((spectrum.squares >= _MIN_VALUE_TO_ERROR * spectrum.errors)[:rank].all())


def list_attempts(points: Points, solver: Solver) -> list[Attempt]:
    """Return attempts by increasing accuracy: `solver`, the same in float64, then the full SVD."""
    attempts: list[Attempt] = [(solver, np.float64)]
    if isinstance(points, Csr) or getattr(points, "sparse", False):
        return attempts
    is_small = points.shape[0] * points.shape[1] * min(points.shape) < _SMALL_PROBLEM
    if points.dtype == np.float32 and not is_small:
        attempts.insert(0, (solver, np.float32))
    if solver.name == "covariance_eigh":
        attempts.append((Solver("full"), np.float64))
    return attempts


def run_attempts[PointsT: Points](
    create_operator: Callable[[PointsT, int, str, Any], CenteredOperator],
    points: PointsT,
    k: int,
    attempts: list[Attempt],
    ratio: float = 1.0,
) -> tuple[CenteredOperator, Spectrum]:
    """Run `attempts` until one resolves the axes that explain `ratio` of the variance.

    `create_operator(points, k, solver name, precision)` returns the operator.
    """

    def run_all() -> tuple[CenteredOperator, Spectrum]:
        for attempt, (solver, precision) in enumerate(attempts, 1):
            op = create_operator(points, k, solver.name, precision)
            spectrum = compute_spectrum(op, k, solver)
            if attempt == len(attempts) or _is_resolved(op, spectrum, ratio):
                break
        return op, spectrum

    # The short side sets the duration of one block's BLAS or LAPACK call. `Blocks` have state.
    operation_count = 0 if isinstance(points, Blocks) else min(points.shape) ** 3
    return run_solver(run_all, points, operation_count)


def compute_axes(op: CenteredOperator, spectrum: Spectrum) -> Array:
    """Return the axes as columns, each with its largest loading positive."""
    if not op.is_wide:
        return normalize_signs(spectrum.vectors)
    xp, is_null = op.xp, spectrum.squares <= spectrum.errors
    if not is_null.any():
        return normalize_signs(orthonormalize_columns(op.to_long_side(spectrum.vectors)))
    # The data does not determine a null axis: any direction orthogonal to the others is valid.
    null, non_null = (xp.asarray(np.flatnonzero(mask)) for mask in (is_null, ~is_null))
    completion = xp.asarray(np.random.default_rng(0).standard_normal((op.long, len(null))))
    axes = xp.empty((op.long, len(is_null)))
    if len(non_null):
        basis = orthonormalize_columns(op.to_long_side(spectrum.vectors[:, non_null]))
        axes[:, non_null] = basis
        completion = project_out(orthonormalize_columns(project_out(completion, basis)), basis)
    axes[:, null] = orthonormalize_columns(completion)
    return normalize_signs(axes)


def compute_pca(points: Points, k: int, solver: Solver, ratio: float = 1.0) -> Axes:
    """Return the leading `k` axes of at least two rows.

    Only axes within `ratio` of the variance are guaranteed to have `rows` and, with
    "auto", to be accurate. `Blocks` give host arrays and treat "randomized" as the no worse "auto".
    """
    if solver.name == "auto" or (solver.name == "randomized" and isinstance(points, Blocks)):
        fastest = dataclasses.replace(solver, name=select_solver(points, k))
        attempts = list_attempts(points, fastest)
    else:
        attempts = [(solver, np.float64 if solver.name == "full" else None)]
    op, spectrum = run_attempts(_create_operator, points, k, attempts, ratio)
    n_rows = op.shape[0]
    # Rounding in the input also gives a null axis some variance.
    rounding = float(np.finfo(op.dtype).eps) ** 2 * (16 * op.squares + n_rows * op.mean**2)
    floors, n_axes = np.zeros(k), k
    if ratio < 1 and op.is_wide:
        # Each axis of wide data is expensive, and a dropped one is needed only if it may be null.
        floors += float(rounding.max())
        excess = spectrum.squares - 4 * spectrum.errors
        n_needed = _count_components(op, spectrum, ratio) + 1
        if (excess > floors)[(excess > 0) | (np.arange(k) < n_needed)].all():
            n_axes = n_needed
    axes = compute_axes(op, Spectrum(*(part[..., :n_axes] for part in spectrum)))
    floors[:n_axes] = to_host(rounding @ axes**2)
    unit = 1 / (op.scale * np.sqrt(n_rows - 1))
    return Axes(
        rows=axes.T,
        mean=op.mean / op.scale,
        deviations=np.sqrt(spectrum.squares) * unit,
        total=float(np.sqrt(op.total) * unit),
        resolution=np.sqrt(4 * spectrum.errors + floors) * unit,
    )
