"""Projects wide rows onto their leading principal axes, if those hold most of the variance."""

from typing import NamedTuple

import numpy as np

from gpuclust._arrays import Array, Tuning, get_device, map_blocks, matmul
from gpuclust._distances.core.metric_dataset import MetricDataset
from gpuclust._distances.core.metric_spec import resolve_builtin_metric
from gpuclust._distances.prefilter.encoder import Prefilter
from gpuclust._solvers.eigen.iterative import orthonormalize_columns
from gpuclust_kernels.distances.prefilter import PRODUCTS

# With fewer rows, or on tensor cores, the projection costs more than it saves.
_MIN_ROWS = Tuning(cpu=20_000, gpu=2**31)
_MIN_FEATURES, _MAX_COMPONENTS, _FEATURES_PER_COMPONENT = 256, 256, 4
_MIN_EXPLAINED_VARIANCE = 0.92
_TRAINING_ROWS, _TEST_ROWS, _POWER_ITERATIONS = 2048, 256, 2
_BLOCK_ROWS = 256


class Projection(NamedTuple):
    """The projected rows, and each row's squared distance from its projection."""

    dataset: MetricDataset
    residuals: Array


def _fit_axes(sample: Array, n_components: int) -> Array:
    """Return orthonormal columns close to the leading principal axes, by subspace iteration."""
    xp, transposed = get_device(sample).xp, sample.T
    axes = xp.ascontiguousarray(transposed[:, :n_components])
    for _ in range(_POWER_ITERATIONS):
        axes = orthonormalize_columns(matmul(transposed, matmul(sample, axes))).astype(np.float32)
    return axes


def project_rows(dataset: MetricDataset, seed: int) -> Projection | None:
    """Return narrower rows whose Euclidean neighbors resemble the dataset's, or None."""
    assert dataset.metric is not None
    is_large = dataset.n_rows >= _MIN_ROWS.get_for(dataset.points)
    if not is_large or dataset.n_features < _MIN_FEATURES or dataset.metric.norm != 2:
        return None
    n_components = min(dataset.n_features // _FEATURES_PER_COMPONENT // 8 * 8, _MAX_COMPONENTS)
    prefilter, rng = Prefilter(dataset, PRODUCTS), np.random.default_rng([seed, 4])
    sampled = rng.permutation(dataset.n_rows)[: _TEST_ROWS + _TRAINING_ROWS].astype(np.int32)
    sample = prefilter.normalize_rows(dataset, get_device(dataset.points).put(sampled))
    if not float(abs(sample).max()) < 1e6:
        return None  # Outliers would overflow the float32 products.
    test_rows, axes = sample[:_TEST_ROWS], _fit_axes(sample[_TEST_ROWS:], n_components)
    explained, total = (float((rows**2).sum()) for rows in (matmul(test_rows, axes), test_rows))
    if not explained > _MIN_EXPLAINED_VARIANCE * total:
        return None
    xp, n_rows, all_rows = dataset.xp, dataset.n_rows, dataset.all_rows
    scores, residuals = xp.empty((n_rows, n_components), np.float32), xp.empty(n_rows, np.float32)

    def project_block(rows: slice) -> None:
        normalized = prefilter.normalize_rows(dataset, all_rows[rows])
        scores[rows] = normalized @ axes
        squares = [prefilter.compute_squared_norms(part) for part in (normalized, scores[rows])]
        residuals[rows] = xp.maximum(squares[0] - squares[1], 0)

    map_blocks(project_block, scores, n_rows, _BLOCK_ROWS)
    return Projection(MetricDataset(scores, resolve_builtin_metric("euclidean")), residuals)
