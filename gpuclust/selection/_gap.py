"""The gap statistic of Tibshirani, Walther and Hastie (2001)."""

import math
from collections.abc import Iterator

import numpy as np

from gpuclust._arrays import Array, get_namespace, matmul
from gpuclust.decomposition import PCA
from gpuclust_kernels.common.counter_rng import draw_below

_RANDOM_RANGE = 2**31


def generate_references(points: Array, n_references: int, seed: int) -> Iterator[Array]:
    """Yield uniform samples of the PCA-aligned bounding box of `points`, on the same device."""
    xp, model = get_namespace(points), PCA(svd_solver="full")
    scores = model.fit_transform(points.astype(np.float64))
    low, high = scores.min(axis=0), scores.max(axis=0)
    counters = xp.arange(scores.size, dtype=np.int64).reshape(scores.shape)
    for index in range(n_references):
        uniform = draw_below(seed, counters + index * scores.size, _RANDOM_RANGE) / _RANDOM_RANGE
        # The mean is not added: it changes no distance, and would reduce float32's precision.
        yield matmul(low + uniform * (high - low), model.components_).astype(points.dtype)


def compute_gap_statistic(
    inertias: np.ndarray, expected: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Return the gaps and their standard errors. `expected` has a row for each reference."""
    with np.errstate(divide="ignore", invalid="ignore"):
        log_expected = np.log(expected)
        errors = log_expected.std(axis=0, ddof=1) * math.sqrt(1 + 1 / len(log_expected))
        return log_expected.mean(axis=0) - np.log(inertias), errors
