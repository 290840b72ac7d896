"""Decides from a sample whether an exact search is faster on int8 codes than on floats.

Codes are scored about three times as fast, but their looser bounds admit more candidates.
"""

import math

import numpy as np

from gpuclust._arrays import Array, matmul, to_host
from gpuclust._distances.core.metric_dataset import MetricDataset
from gpuclust._distances.prefilter.encoder import Prefilter, list_scores
from gpuclust._search.exact.dense import DenseSearch
from gpuclust_kernels.distances.prefilter import INT8_PRODUCTS, PRODUCTS

# With less work than this, the trial costs more than the codes can save.
_MIN_QUERIES, _MIN_VALUES = 1024, 200_000
_TRIAL_ERROR_RATIO, _MAX_ERROR_RATIO = 0.05, 0.5
_MAX_SAMPLE_SIZE, _MIN_SAMPLE_STEP = 1024, 8
# Refining one candidate takes as long as the codes save on this many pairs.
_PAIRS_PER_CANDIDATE = 25
# The IVF lists that survive pruning hold about as many rows as lie within this many radii.
_SCANNED_RADII = 2
_NORM_SAMPLE_SIZE, _NORM_QUANTILE, _MAX_NORM_RATIO = 128, 0.95, 2


def should_try_int8(dataset: MetricDataset, n_queries: int) -> bool:
    """Return whether `build_int8_search` is worth its cost, for a dataset with a prefilter."""
    is_large = n_queries >= _MIN_QUERIES and dataset.n_rows * dataset.n_features >= _MIN_VALUES
    return is_large and INT8_PRODUCTS in list_scores(dataset, exact=False)


def has_similar_norms(dataset: MetricDataset, queries: MetricDataset) -> bool:
    """Return whether the queries lie about as near to the dataset's center as its own rows.

    A query's quantization error grows with that distance, until the codes reject no candidates.
    """
    prefilter, squared_norms = Prefilter(dataset, PRODUCTS), []
    for source in dataset, queries:
        step = -(-source.n_rows // _NORM_SAMPLE_SIZE)
        rows = source.xp.arange(0, source.n_rows, step, dtype=np.int32)
        sample = to_host(prefilter.encode_rows(source, rows).bias)
        squared_norms.append(np.quantile(sample, _NORM_QUANTILE))
    return bool(squared_norms[1] <= _MAX_NORM_RATIO**2 * squared_norms[0])


def _normalize_sample(trial: DenseSearch, rows: Array) -> tuple[Array, Array]:
    """Return normalized rows in float64, and the expected norms of their quantization errors."""
    normalized = trial.prefilter.normalize_rows(trial.dataset, rows)
    steps = to_host(trial.prefilter.encode_normalized(normalized).unit).astype(np.float64)
    return to_host(normalized).astype(np.float64), steps * math.sqrt(normalized.shape[1] / 12)


def _estimate_error_ratio(dataset: MetricDataset, is_pruned: bool) -> float | None:
    """Return the prefilter's `error_ratio`, or None if codes would admit too many candidates."""
    trial = DenseSearch(dataset, INT8_PRODUCTS, 1, 0, error_ratio=_TRIAL_ERROR_RATIO)
    prefilter, (rows, distances) = trial.prefilter, trial.sample_radii()
    margins = prefilter.compute_margins(prefilter.encode_rows(dataset, rows))
    limits = to_host(prefilter.compute_limits(margins, distances)).astype(np.float64)[:, None]
    size = min(dataset.n_rows // _MIN_SAMPLE_STEP + 1, _MAX_SAMPLE_SIZE)
    sampled = np.random.default_rng(0).choice(dataset.n_rows, size, replace=False)
    queries, query_errors = _normalize_sample(trial, rows)
    stored, stored_errors = _normalize_sample(trial, dataset.xp.asarray(sampled.astype(np.int32)))
    error_ratio = float(np.median(query_errors / np.sqrt(limits[:, 0] + 1e-300)))
    if not 0 < error_ratio < _MAX_ERROR_RATIO:
        return None
    squares = np.einsum("ij,ij->i", queries, queries)[:, None] - 2 * matmul(queries, stored.T)
    squares += np.einsum("ij,ij->i", stored, stored)
    squared_errors = query_errors[:, None] ** 2 + stored_errors**2
    scores = squares / (1 + 2 * error_ratio) - squared_errors / error_ratio
    false_positive_count = np.count_nonzero((scores <= limits) & (squares > limits))
    is_scanned = (squares <= _SCANNED_RADII**2 * limits) | (not is_pruned)
    # Adding one rejects a sample with too few scanned pairs for an estimate.
    is_faster = (false_positive_count + 1) * _PAIRS_PER_CANDIDATE <= np.count_nonzero(is_scanned)
    return error_ratio if is_faster else None


def build_int8_search(dataset: MetricDataset, n_lists: int) -> DenseSearch | None:
    """Return an exact search on int8 codes, or None if floats would be faster."""
    error_ratio = _estimate_error_ratio(dataset, n_lists > 1)
    if error_ratio is None:
        return None
    return DenseSearch(dataset, INT8_PRODUCTS, n_lists, 0, error_ratio=error_ratio)
