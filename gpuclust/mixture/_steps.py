"""The E and M steps, fused over row blocks so that no responsibility matrix is stored."""

import math
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from gpuclust._arrays import Array, get_namespace, map_blocks, to_host
from gpuclust._arrays.blocks import sum_blocks
from gpuclust._arrays.cholesky import invert_cholesky_factors
from gpuclust._base.blocks import Block, Blocks
from gpuclust_kernels.cluster import gaussian_mixture
from gpuclust_kernels.cluster.gaussian_mixture import COLUMNS, Responsibilities
from gpuclust_kernels.runtime.kernel import get_target
from gpuclust_kernels.runtime.primitives import SLICE

_MAX_BLOCK_ROWS, _MIN_BLOCK_ROWS = 4096, 256
# Limits a block to about half a second, so that Ctrl-C is handled promptly.
_MAX_BLOCK_PRODUCTS = 2**33
_MAX_PARTIAL_SUMS = 2**24
# exp underflows below this.
_NO_CUTOFF = -745.0

#: Returns a row block's responsibilities, indexed `[component, row]`, and its log densities.
EStep = Callable[[slice], tuple[Array, Array]]


class Mixture(NamedTuple):
    """float64 parameters on a device. `factors @ factors.T` inverts `covariances`.

    Both are matrices (one per component, or a shared one) or rows that hold the diagonals.
    """

    weights: Array
    means: Array
    covariances: Array
    factors: Array


def _round_up(value: int, multiple: int) -> int:
    return -(-value // multiple) * multiple


def _get_block_size(k: int, dim: int, is_full: bool) -> int:
    max_rows = _MAX_BLOCK_PRODUCTS // (k * dim * (dim if is_full else 1))
    return max(min(max_rows, 2**22 // k, _MAX_BLOCK_ROWS), _MIN_BLOCK_ROWS)


def _pack_panels(factors: Array) -> Array:
    """Split triangles into panels of `COLUMNS` columns, and stack those without their zero rows."""
    xp, dim = get_namespace(factors), factors.shape[1]
    padded = xp.zeros((len(factors), dim, _round_up(dim, COLUMNS)), factors.dtype)
    padded[:, :, -dim:] = factors
    depths = range((dim - 1) % COLUMNS + 1, dim + 1, COLUMNS)
    panels = [padded[:, :depth, i * COLUMNS :][:, :, :COLUMNS] for i, depth in enumerate(depths)]
    return xp.ascontiguousarray(xp.concatenate(panels, axis=1))


def _interleave_rows(rows: Array, span: int) -> Array:
    """Transpose the rows in groups of `span`, and pad the last group with zeros."""
    xp, (n_rows, dim) = get_namespace(rows), rows.shape
    whole, rest = divmod(n_rows, span)
    out = xp.empty((whole + (rest > 0), dim, span), rows.dtype)
    out[:whole] = rows[: n_rows - rest].reshape(whole, span, dim).transpose(0, 2, 1)
    if rest:
        out[whole, :, :rest], out[whole, :, rest:] = rows[n_rows - rest :].T, 0
    return out


def _prepare_distances(points: Array, mixture: Mixture) -> tuple[Callable[[slice], Array], Array]:
    """Return a function from a block to padded squared distances, and the peak log densities."""
    xp, dtype, (k, dim) = get_namespace(points), points.dtype, mixture.means.shape
    means, factors = (xp.ascontiguousarray(p, dtype) for p in (mixture.means, mixture.factors))
    is_full = factors.ndim == 3
    diagonals = xp.diagonal(mixture.factors, axis1=1, axis2=2) if is_full else mixture.factors
    with np.errstate(divide="ignore"):
        peaks = xp.log(mixture.weights) + xp.log(diagonals).sum(axis=1)
    peaks -= dim / 2 * math.log(2 * math.pi)
    kernel = gaussian_mixture.compute_diagonal_distances
    vectors, passes, cost = 1, -(-k // 4), dim / 8
    if is_full:
        vectors, passes, cost = 8 // dtype.itemsize, k, 1 + dim**2 / 40
        kernel, factors = gaussian_mixture.get_full_distance_kernel(vectors), _pack_panels(factors)

    def compute_squares(block: slice) -> Array:
        slices = _interleave_rows(points[block], vectors * SLICE)
        squares = xp.empty((k, len(slices) * vectors * SLICE), dtype)
        items = passes * len(slices) * SLICE
        kernel(items, slices, means, factors, dtype.type(0), squares, cost=cost)
        return squares

    return compute_squares, peaks


def create_e_step(points: Array, mixture: Mixture, negligible: float = 0) -> EStep:
    """Return the E step. Responsibilities below `negligible` times a row's largest become 0."""
    xp, (compute_squares, peaks) = get_namespace(points), _prepare_distances(points, mixture)
    cutoff = np.float64(math.log(negligible) if negligible else _NO_CUTOFF)

    def run_e_step(block: slice) -> tuple[Array, Array]:
        squares = compute_squares(block)
        resp, densities = xp.empty(squares.shape), xp.empty(squares.shape[1])
        arguments = squares, peaks, cutoff, resp, densities
        gaussian_mixture.compute_responsibilities(len(densities), *arguments, cost=4 * len(peaks))
        return resp, densities[: block.stop - block.start]

    return run_e_step


def predict_components(points: Array, mixture: Mixture) -> Array:
    """Return each row's most probable component."""
    xp, (compute_squares, peaks) = get_namespace(points), _prepare_distances(points, mixture)

    def predict_block(block: slice) -> Array:
        squares = compute_squares(block)
        labels = xp.empty(squares.shape[1], np.int64)
        gaussian_mixture.select_component(len(labels), squares, peaks, labels, cost=len(peaks) / 4)
        return labels[: block.stop - block.start]

    return _map_rows(predict_block, points, mixture)


def _map_rows(predict_block: Callable[[slice], Array], points: Array, mixture: Mixture) -> Array:
    size = _get_block_size(len(mixture.means), points.shape[1], mixture.factors.ndim == 3)
    return get_namespace(points).concatenate(map_blocks(predict_block, points, len(points), size))


def get_fixed_e_step(points: Array, values: Array, keys: Array | None) -> EStep:
    """Return an E step with fixed responsibilities: `values`, or `values == keys`."""
    xp = get_namespace(points)

    def run_e_step(block: slice) -> tuple[Array, Array]:
        resp = values[block].T if keys is None else values[block] == keys[:, None]
        return xp.ascontiguousarray(resp, np.float64), xp.zeros(1)

    return run_e_step


def compute_responsibilities(points: Array, mixture: Mixture) -> Array:
    """Return the posterior probabilities, indexed `[row, component]`."""
    e_step = create_e_step(points, mixture)
    return _map_rows(lambda rows: e_step(rows)[0].T[: rows.stop - rows.start], points, mixture)


def compute_log_densities(points: Array, mixture: Mixture) -> Array:
    """Return each row's log density."""
    e_step = create_e_step(points, mixture)
    return _map_rows(lambda rows: e_step(rows)[1], points, mixture)


def _compute_moments(
    points: Array, origin: Array, e_step: EStep, centers: Array, is_full: bool
) -> tuple[Array, Array]:
    """Return each component's float64 moments, and the sum of the log densities.

    `origin` is subtracted from the rows, and a leading 1 is added so that moments include sums.
    """
    xp, lanes, (k, dim) = get_namespace(points), get_target(points).LANES, centers.shape
    height = _round_up(dim + 1, COLUMNS) if is_full else 2
    shape = k, height, _round_up(max(dim + 1, height), lanes)
    means = xp.zeros((k, shape[2]))
    means[:, 1 : dim + 1] = centers
    size = _get_block_size(k, dim, is_full)
    kernel = gaussian_mixture.sum_full_moments if is_full else gaussian_mixture.sum_diagonal_moments
    items = k * (height // COLUMNS if is_full else 1) * shape[2] // lanes

    def sum_block(block: slice) -> Array:
        (values, densities), n_rows = e_step(block), block.stop - block.start
        rows = xp.empty((n_rows, shape[2]))
        rows[:, 0], rows[:, dim + 1 :] = 1, 0
        xp.subtract(points[block], origin, out=rows[:, 1 : dim + 1])
        n_splits = min(-(-n_rows // size), _MAX_PARTIAL_SUMS // math.prod(shape) + 1)
        buffers = xp.empty((k, n_rows), np.int32), xp.empty((n_splits, k), np.int32)
        resp = Responsibilities(values, *buffers, -(-n_rows // n_splits))
        gaussian_mixture.list_nonzero_rows(n_splits * k, resp, cost=n_rows)
        out = xp.zeros((n_splits, *shape))
        kernel(n_splits * items, rows, means, resp, out, cost=n_rows / 2)
        return xp.concatenate([out.sum(axis=0).reshape(-1), densities.sum(keepdims=True)])

    totals = sum_blocks(sum_block, points, len(points), size)
    return totals[:-1].reshape(shape), totals[-1]


def _compute_block_moments(
    block: Block, origin: Array, centers: Array, is_full: bool, create_step: Any, *arguments: Any
) -> tuple[Array, Array]:
    def to_device(value: Any) -> Any:
        if isinstance(value, Mixture):
            return Mixture(*map(to_device, value))
        return block.device.put(value) if isinstance(value, np.ndarray) else value

    e_step = create_step(block.points, *map(to_device, arguments))
    moments, density = _compute_moments(
        block.points, to_device(origin), e_step, to_device(centers), is_full
    )
    return to_host(moments), to_host(density)


def _sum_moments(
    points: Array, origin: Array, spec: tuple[Any, ...], centers: Array, is_full: bool
) -> tuple[Array, Array]:
    if not isinstance(points, Blocks):
        return _compute_moments(points, origin, spec[0](points, *spec[1:]), centers, is_full)
    moments = density = 0.0
    for block_sums in points.map(_compute_block_moments, origin, centers, is_full, *spec):
        moments, density = moments + block_sums[0], density + block_sums[1]
    return moments, density


def update_mixture(
    points: Array, spec: tuple[Any, ...], centers: Array, cov_type: str, reg_covar: float
) -> tuple[Mixture, Array]:
    """Run the E and M steps, and return the updated mixture and the mean log density.

    `spec` is a function that creates an `EStep`, followed by its arguments after `points`.
    Moments are taken about `centers`, which are near the new means. `reg_covar` is added to each
    variance.
    """
    xp, dim, is_full = get_namespace(points), points.shape[1], cov_type in ("full", "tied")
    origin = centers[xp.argmin(abs(centers).sum(axis=1), keepdims=True)]
    moments, density = _sum_moments(points, origin, spec, centers - origin, is_full)
    # An empty component keeps its mean, and gets a positive weight so that its log is finite.
    sizes, inner = moments[:, 0, 0] + 10 * np.finfo(np.float64).eps, slice(1, dim + 1)
    sums = moments[:, 0, inner]
    steps = sums / sizes[:, None]
    if is_full:
        correction = (centers - origin + steps)[:, :, None] * sums[:, None]
        scatter = xp.triu(moments[:, inner, inner] - correction)
        scatter = scatter + xp.triu(scatter, 1).transpose(0, 2, 1)
        if cov_type == "tied":
            covariances = scatter.sum(axis=0, keepdims=True) / sizes.sum()
        else:
            covariances = scatter / sizes[:, None, None]
        covariances += reg_covar * xp.eye(dim)
        factors = invert_cholesky_factors(covariances)
    else:
        variances = xp.maximum(moments[:, 1, inner] - sums * steps, 0)
        if cov_type == "spherical":
            variances[...] = variances.mean(axis=1, keepdims=True)
        covariances = variances / sizes[:, None] + reg_covar
        with np.errstate(divide="ignore"):
            factors = 1 / xp.sqrt(covariances)
    mixture = Mixture(sizes / sizes.sum(), centers + steps, covariances, factors)
    return mixture, density / len(points)
