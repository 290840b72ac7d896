"""Initial embeddings, with coordinates of about unit magnitude."""

from collections.abc import Callable

import numpy as np

from gpuclust._arrays import Array, Csr, Device, get_device, to_host
from gpuclust._arrays.random import draw_uniform
from gpuclust._arrays.sums import sum_columns, sum_elements
from gpuclust._base import check_points
from gpuclust._distances.core.blockwise_dataset import BlockwiseDataset
from gpuclust._distances.core.metric_dataset import MetricDataset
from gpuclust._graphs.sliced_ell import SlicedGraph
from gpuclust._graphs.spectral import apply_low_pass, approximate_eigenvectors
from gpuclust._graphs.symmetrize import find_component_roots
from gpuclust._solvers.pca.approximate_pca import compute_approximate_scores

_SMOOTHING_CUTOFF, _SMOOTHING_SWEEPS = 0.95, 25
# Beyond this magnitude, an optimization step is lost in float32 rounding.
_MAX_INIT_VALUE = 1e6
_N_OVERSAMPLES = 2
_TOLERANCE = 0.3
# Smaller components keep their PCA coordinates, because they unfold easily from any initialization.
_MIN_COMPONENT_FRACTION = 1 / 50


def check_init(init: object, shape: tuple[int, int], device: Device) -> Array | None:
    """Return a validated `init` array, or None if `init` names a method."""
    if isinstance(init, str):
        return None
    embedding = check_points(init, device, name="init", sparse=False)
    if embedding.shape != shape:
        raise ValueError(f"init has shape {embedding.shape}, but the embedding has shape {shape}.")
    if float(abs(embedding).max()) > _MAX_INIT_VALUE:
        raise ValueError(f"init has values beyond {_MAX_INIT_VALUE:g}. Center and rescale it.")
    return embedding


def draw_random_init(like: Array, shape: tuple[int, int], seed: int) -> Array:
    """Return coordinates uniform in [-1, 1]."""
    # The complement gives a stream independent of the optimizer's, which uses `seed` itself.
    return draw_uniform(like, shape, ~seed)


def compute_pca_init(dataset: MetricDataset | BlockwiseDataset, n_dims: int, seed: int) -> Array:
    """Return approximate PCA scores, of normalized rows for an angular metric.

    The rows of a precomputed matrix serve as features. Noise separates duplicates, and fills the
    dimensions beyond the data's rank.
    """
    if isinstance(dataset, BlockwiseDataset):
        scores = compute_approximate_scores(
            dataset.points, n_dims, seed, dataset.convert_to_euclidean
        )
        scores = dataset.points.device.put(scores)
    else:
        scores = compute_approximate_scores(dataset.to_euclidean(), n_dims, seed)
    return scores + np.float32(1e-4) * draw_random_init(scores, scores.shape, seed)


def center_columns(coordinates: Array) -> Array:
    """Subtract each column's mean, keeping the dtype."""
    return coordinates - (sum_columns(coordinates) / len(coordinates)).astype(coordinates.dtype)


def normalize_scale(coordinates: Array) -> Array:
    """Center float32 coordinates, and scale them to a mean magnitude of 1."""
    centered = center_columns(coordinates)
    mean_magnitude = (sum_elements(abs(centered)) / centered.size).astype(np.float32)
    return centered / (mean_magnitude + np.float32(1e-30))


def _compute_eigenmap(
    graph: SlicedGraph, scores: Array, n_dims: int, n_sweeps: int, seed: int
) -> Array:
    """Return eigenvectors with a root mean square of 1, rotated to match the PCA `scores`."""
    guess = center_columns(scores[graph.rows].astype(np.float64))
    guess /= abs(guess).max(axis=0) + 1e-30
    guess += 1e-2 * draw_random_init(guess, guess.shape, seed + 1)
    vectors = center_columns(approximate_eigenvectors(graph, guess, n_dims, _TOLERANCE, n_sweeps))
    vectors /= (sum_columns(vectors * vectors) / len(vectors)) ** 0.5 + 1e-30
    left, _, right = np.linalg.svd(to_host(vectors.T @ guess[:, :n_dims]))
    return (vectors @ get_device(vectors).put(left @ right)).astype(np.float32)


def compute_init(
    name: str,
    compute_scores: Callable[[int], Array],
    graph: Csr,
    sliced: SlicedGraph,
    n_dims: int,
    n_sweeps: int,
    seed: int,
) -> Array:
    """Return the initialization for `name`: "random", "pca", "auto" or a spectral one.

    "auto" smooths the PCA scores over the graph, which unfolds them but keeps their arrangement. A
    spectral method gives each large component its Laplacian eigenmap, located at its PCA scores.
    `compute_scores(n)` returns the first n of those for each vertex.
    """
    if name == "random":
        return draw_random_init(sliced.rows, (sliced.n_vertices, n_dims), seed)
    if name == "pca":
        return compute_scores(n_dims)
    if name == "auto":
        scores = compute_scores(n_dims)
        smooth, rows = sliced.xp.empty_like(scores), sliced.rows
        smooth[rows] = apply_low_pass(sliced, scores[rows], _SMOOTHING_CUTOFF, _SMOOTHING_SWEEPS)
        # Smoothing alone would shrink each connected component to a point.
        return normalize_scale(smooth) + np.float32(0.1) * normalize_scale(scores)
    block = n_dims + _N_OVERSAMPLES + n_dims % 2
    scores = compute_scores(block)
    init = scores[:, :n_dims].copy()
    if sliced.n_vertices <= 2 * block:
        return init
    roots = find_component_roots(graph)
    if not bool(roots.any()):
        init[sliced.rows] = _compute_eigenmap(sliced, scores, n_dims, n_sweeps, seed)
        return init
    sizes = np.bincount(to_host(roots))
    min_size = max(2 * block, _MIN_COMPONENT_FRACTION * sliced.n_vertices)
    for root in np.flatnonzero(sizes > min_size).tolist():
        component = SlicedGraph(graph, sliced.rows[roots[sliced.rows] == root])
        center = init[component.rows].mean(axis=0)
        size = ((init[component.rows] - center) ** 2).mean() ** 0.5
        eigenmap = _compute_eigenmap(component, scores, n_dims, n_sweeps, seed)
        init[component.rows] = center + size * eigenmap
    return init
