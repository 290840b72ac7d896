"""Estimates an approximate graph's recall from the true neighbors of a sample."""

import numpy as np

from gpuclust._arrays import Array, get_device, to_host
from gpuclust._distances.core.blockwise_dataset import AnyDataset
from gpuclust_kernels.topk.sorted_lists import TopK

_MIN_SAMPLE_SIZE = 512
_MAX_SAMPLE_SIZE = 4096
_STANDARD_ERRORS = 1.65


def draw_sample(dataset: AnyDataset, target: float, seed: int) -> Array:
    """Sample enough rows to observe the few misses that `target` allows."""
    size = np.clip(5 / max(1 - target, 1e-9), _MIN_SAMPLE_SIZE, _MAX_SAMPLE_SIZE)
    rng = np.random.default_rng([seed, 1])
    rows = rng.choice(dataset.n_rows, min(dataset.n_rows, int(size)), replace=False)
    return get_device(dataset.points).put(np.sort(rows).astype(np.int32))


class RecallSample:
    """Sampled rows and their exact neighbors. In `truth`, each row is its own first neighbor."""

    def __init__(self, rows: Array, truth: TopK) -> None:
        self.rows, self.k = rows, truth.k - 1
        self.indices = truth.indices[:, 1 : truth.k]
        self._kth_distances = truth.values[:, truth.k - 1 : truth.k]

    @staticmethod
    def compute_lower_bound(recalls: np.ndarray) -> float:
        """Return the 95% lower confidence bound on the mean of `recalls`."""
        return float(recalls.mean() - _STANDARD_ERRORS * recalls.std() / np.sqrt(len(recalls)))

    def estimate_recall(self, distances: Array) -> float:
        """Return the recall's lower bound from the rows' distances in a graph. Ties are hits."""
        is_hit = distances <= self._kth_distances.astype(distances.dtype)
        return self.compute_lower_bound(to_host(is_hit.mean(axis=1)))

    def estimate_topk_recall(self, topk: TopK) -> float:
        """Like `estimate_recall`, for lists that start with the row itself."""
        return self.estimate_recall(topk.values[:, 1 : self.k + 1])
