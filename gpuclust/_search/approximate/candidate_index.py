"""The IVF index that proposes a graph's candidates, on the rows or on a projection of them."""

from typing import NamedTuple

import numpy as np

from gpuclust._arrays import Array, to_host
from gpuclust._distances.core.metric_dataset import MetricDataset
from gpuclust._search.approximate.projection import project_rows
from gpuclust._search.approximate.recall_estimation import RecallSample
from gpuclust._search.exact.base import Search
from gpuclust._search.exact.dense import DenseSearch
from gpuclust_kernels.distances.prefilter import INT8_PRODUCTS, Encoded, Score
from gpuclust_kernels.topk.sorted_lists import TopK

#: The expected recall that low-precision scores lose within the probed lists.
PREFILTER_RECALL_LOSS = 0.002
# A projection may need this many times `k` candidates, and is validated on several times more.
_MAX_CANDIDATE_FACTOR, _VALIDATION_FACTOR = 4, 4
# With more neighbors, refinement takes most of the time, and a projection only adds to it.
_MAX_PROJECTED_K = 32
# Two residuals add their full squared norms to a squared distance if orthogonal, and none if equal.
_RESIDUAL_WEIGHT, _MAX_BIAS = 0.5, 1e30


class CandidateIndex(NamedTuple):
    """`coarse` scores candidates; `exact` refines `n_extra` more of them than are returned.

    `biases`, if given, holds each row's additional term in a score.
    """

    coarse: DenseSearch
    exact: Search
    n_extra: int
    biases: Array | None = None

    def encode_rows(self, rows: Array) -> Encoded:
        """Return the codes of stored rows."""
        encoded = self.coarse.prefilter.encode_rows(self.coarse.dataset, rows)
        if self.biases is not None:
            encoded.bias[...] += self.biases[rows]
        return encoded

    def refine_candidates(self, rows: Array, candidates: TopK, k: int) -> TopK:
        """Return the `k` nearest of each row's candidates, by exact distance."""
        return self.exact.refine_candidates(self.exact.dataset, rows, candidates, k)

    def probe_lists(self, rows: Array, k: int, n_probes: int) -> TopK:
        """Return each row's `k` nearest within its `n_probes` nearest lists."""
        encoded = self.encode_rows(rows)
        candidates = self.coarse.ivf.select_candidates(encoded, k + self.n_extra, n_probes)
        return self.refine_candidates(rows, candidates, k)

    def scan_lists(self, rows: Array, k: int) -> TopK:
        """Like `probe_lists`, for all lists."""
        candidates = self.coarse.database.select_candidates(
            self.encode_rows(rows), 2 * k + self.n_extra
        )
        return self.refine_candidates(rows, candidates, k)


def count_extra_candidates(k: int, score: Score) -> int:
    """Return the number of candidates beyond `k` to refine, since int8 scores are inexact."""
    return max(8, k // 4) if score == INT8_PRODUCTS else 0


def _build_projected(
    dataset: MetricDataset, n_lists: int, rows: Array, k: int, seed: int
) -> tuple[CandidateIndex, RecallSample] | None:
    """Return None unless the projection ranks nearly all neighbors of `rows` near the top."""
    if k > _MAX_PROJECTED_K or (projection := project_rows(dataset, seed)) is None:
        return None
    coarse = DenseSearch.build_fastest(projection.dataset, n_lists, seed, exact=False)
    biases = projection.residuals * np.float64(_RESIDUAL_WEIGHT * coarse.prefilter.scale**2)
    biases = biases.clip(0, _MAX_BIAS).astype(np.float32)
    # A padding slot keeps its NaN bias.
    coarse.database.panels.bias[...] += biases[coarse.database.panels.indices]
    index, max_candidates = (
        CandidateIndex(coarse, Search(dataset), 0, biases),
        _MAX_CANDIDATE_FACTOR * (k + 1),
    )
    size = _VALIDATION_FACTOR * max_candidates
    candidates = coarse.database.select_candidates(index.encode_rows(rows), size)
    sample = RecallSample(rows, index.refine_candidates(rows, candidates, k + 1))
    ranked = to_host(candidates.indices[:, :max_candidates])
    hits = [np.isin(*pair) for pair in zip(ranked, to_host(sample.indices), strict=True)]
    recalls = np.mean(hits, axis=0).cumsum() / k
    n_candidates = int(np.searchsorted(recalls, 1 - PREFILTER_RECALL_LOSS)) + 1
    if n_candidates > max_candidates:
        return None
    return index._replace(n_extra=max(n_candidates - k - 1, 0)), sample


def build_candidate_index(
    dataset: MetricDataset, n_lists: int, rows: Array, k: int, seed: int
) -> tuple[CandidateIndex, RecallSample]:
    """Return the fastest index that resolves the neighbors, and the `k` nearest of `rows`."""
    if (projected := _build_projected(dataset, n_lists, rows, k, seed)) is not None:
        return projected
    search = DenseSearch.build_fastest(dataset, n_lists, seed, exact=False)
    index = CandidateIndex(search, search, count_extra_candidates(k, search.prefilter.score))
    return index, RecallSample(rows, search.scan_all(dataset, rows, k + 1))
