"""Bounds the size of a radius search's result from a sample of its queries."""

from collections.abc import Callable, Iterator

import numpy as np
from scipy.special import betaincinv

_ERROR_PROBABILITY = 1e-9
# The first sample is small because each of its queries may match every stored row.
_FIRST_SAMPLE_SIZE, _MAX_SAMPLE_SIZE = 32, 2048
_QUERIES_PER_SAMPLED_QUERY = 256


def compute_mean_lower_bound(counts: np.ndarray) -> float:
    """Return a lower confidence bound on a non-negative mean, valid for any distribution.

    It integrates the Clopper-Pearson bound on the fraction of values above each order statistic.
    """
    descending, ranks = np.sort(counts)[::-1], np.arange(1, len(counts) + 1)
    fractions = betaincinv(ranks, ranks[::-1], _ERROR_PROBABILITY / len(counts))
    return float(-np.diff(descending, append=0) @ fractions)


def sample_pair_count_bounds(
    count_neighbors: Callable[[np.ndarray], np.ndarray], query_count: int
) -> Iterator[int]:
    """Yield lower bounds on the number of pairs, from growing samples of distinct queries."""
    random = np.random.default_rng(0)
    second_size = min(query_count // _QUERIES_PER_SAMPLED_QUERY, _MAX_SAMPLE_SIZE)
    sizes = [min(_FIRST_SAMPLE_SIZE, query_count)]
    if second_size > 4 * _FIRST_SAMPLE_SIZE:
        sizes.append(second_size)
    for size in sizes:
        rows = random.choice(query_count, size, replace=False).astype(np.int32)
        yield int(query_count * compute_mean_lower_bound(count_neighbors(rows)))
