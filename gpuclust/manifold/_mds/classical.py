"""Classical scaling (Torgerson, Gower): eigenvectors of the centered squared distances."""

import warnings
from collections.abc import Callable

import numpy as np

from gpuclust._arrays import Array, Csr, get_namespace, map_blocks
from gpuclust._arrays.sparse import compact_columns
from gpuclust._distances.core.metric_dataset import MetricDataset
from gpuclust._distances.input_validation import check_finite_distances
from gpuclust._distances.pairwise.dispatch import make_distance_matrix
from gpuclust._solvers.eigen.iterative import Eigenpairs, normalize_signs, solve_lanczos
from gpuclust._solvers.pca.driver import Solver, compute_pca
from gpuclust.decomposition._projection import apply_affine
from gpuclust_kernels.distances.metrics import EUCLIDEAN

_CACHED_ENTRIES = 2**16
_BLOCK = 8


def check_n_components(n_components: int, n_samples: int) -> None:
    """Raise a `ValueError` if there are more coordinates than rows."""
    if n_components > n_samples:
        raise ValueError(f"n_components={n_components} exceeds n_samples={n_samples}.")


def map_squared(function: Callable[[slice, Array], Array], distances: Array) -> Array:
    """Concatenate `function(rows, distances[rows] ** 2)` over row blocks, squared in float64."""
    xp, (n_rows, n_columns) = get_namespace(distances), distances.shape

    def map_block(rows: slice) -> Array:
        return function(rows, xp.square(distances[rows], dtype=np.float64))

    size = _CACHED_ENTRIES // n_columns + 8
    return xp.concatenate(map_blocks(map_block, distances, n_rows, size))


def _get_threshold(values: np.ndarray, dtype: np.dtype) -> float:
    return max(float(np.finfo(dtype).eps), 1e-14) * float(values[0])


def solve_scaling(distances: Array, k: int, tolerance: float = 0) -> Eigenpairs:
    """Return the largest eigenpairs of `-J D**2 J / 2`, for symmetric D and centering matrix J."""
    xp, size, peak = get_namespace(distances), len(distances), float(distances.max())
    if not peak:
        return Eigenpairs(np.zeros(k), xp.eye(size, k))

    def apply_gram(block: Array) -> Array:
        block = (block - block.mean(axis=0)) / peak
        image = map_squared(lambda _, squares: squares @ block, distances)
        return (image - image.mean(axis=0)) / (-2 * peak)

    tolerance = tolerance or (1e-7 if distances.dtype == np.float32 else 1e-12)
    values, vectors = solve_lanczos(apply_gram, xp, size, k, tolerance, 0, _BLOCK)
    if (negative := int((values < -10 * _get_threshold(values, distances.dtype)).sum())) > 0:
        message = (
            f"{negative} of the first {k} eigenvalues are negative, because the distances are "
            "not Euclidean. Their coordinates are zero; lower n_components."
        )
        warnings.warn(message, UserWarning, stacklevel=4)
    return Eigenpairs(values * peak**2, normalize_signs(vectors))


def compute_scales(values: np.ndarray, dtype: np.dtype) -> np.ndarray:
    """Return the roots of eigenvalues, or zero for those that are negative or negligible."""
    return np.sqrt(np.where(values > _get_threshold(values, dtype), values, 0))


def compute_pcoa(dataset: MetricDataset, k: int, hint: str) -> Eigenpairs:
    """Return `k` eigenvalues and their coordinates: by PCA for the Euclidean metric."""
    check_n_components(k, dataset.n_rows)
    xp, points = dataset.xp, dataset.points
    if dataset.metric_spec.metric is not EUCLIDEAN:
        distances = make_distance_matrix(dataset, dataset).compute_full(hint)
        check_finite_distances(distances.max(), dataset.metric_spec)
        values, vectors = solve_scaling(distances, k)
        coords = vectors * xp.asarray(compute_scales(values, distances.dtype))
        return Eigenpairs(values, coords.astype(dataset.dtype, order="C"))
    points = compact_columns(points)[0] if isinstance(points, Csr) else points
    rank = min(k, points.shape[1])
    axes = compute_pca(points, rank, Solver())
    origin = axes.mean.astype(points.dtype)
    scores = apply_affine(points, origin, axes.rows.T, (origin - axes.mean) @ axes.rows.T)
    values, coords = np.zeros(k), xp.zeros((dataset.n_rows, k), dataset.dtype)
    values[:rank] = axes.deviations**2 * (dataset.n_rows - 1)
    coords[:, :rank] = normalize_signs(scores) * xp.asarray(axes.deviations > axes.resolution)
    return Eigenpairs(values, coords)
