"""Selection of `n_components` from the full variance spectrum, on the host."""

import numpy as np
from scipy.special import gammaln

from gpuclust._arrays import Array

_NEGLIGIBLE = 1e-15


def select_rank_by_variance(variances: Array, ratio: float) -> int:
    """Return the smallest number of components that explains more than `ratio` of the variance."""
    cumulative = np.cumsum(variances)
    rank = int(np.searchsorted(cumulative, ratio * cumulative[-1], side="right")) + 1
    return min(rank, max(1, int(np.count_nonzero(variances))))


def select_rank_by_mle(variances: Array, n: int) -> int:
    """Return the rank with the highest evidence, by Laplace's approximation (Minka, 2000)."""
    n_features = len(variances)
    max_rank = min(n_features - 1, int(np.count_nonzero(variances)))
    if not max_rank:
        return 0
    variances = variances / variances[0]

    def sum_logs(values: Array) -> float:
        return float(np.log(np.maximum(values, _NEGLIGIBLE**2)).sum())

    evidence, top_terms = [], 0.0
    for rank in range(1, max_rank + 1):
        top, rest, half = variances[:rank], variances[rank:], (n_features - rank + 1) / 2
        noise = max(rest.mean(), _NEGLIGIBLE)
        # The prior, likelihood and curvature terms of the newest axis hold for all higher ranks.
        top_terms += gammaln(half) - half * np.log(np.pi) - np.log(2) - n / 2 * np.log(top[-1])
        top_terms -= (sum_logs(top[-1] - rest) + sum_logs(1 / top[-1] - 1 / top[:-1])) / 2
        noise_terms = -len(rest) / 2 * (n * np.log(noise) + sum_logs(1 / noise - 1 / top))
        parameters = n_features * rank - rank * (rank - 1) / 2
        evidence.append(top_terms + noise_terms + parameters / 2 * np.log(2 * np.pi / n))
    return int(np.argmax(evidence)) + 1
