"""k-means on small random batches, or on a stream of them."""

import copy
import dataclasses
import math
import warnings
from types import SimpleNamespace
from typing import Any, Self

import numpy as np

from gpuclust._arrays import Array, Cost, Device, get_device, to_host
from gpuclust._base import check_flag, check_integer, check_real, draw_seed, to_output_array
from gpuclust._base.cluster_count import warn_if_fewer_clusters
from gpuclust._base.progress import track_progress
from gpuclust._base.sampling import check_weights, get_random_state
from gpuclust._solvers.kmeans.assignment import find_nearest_centers
from gpuclust._solvers.kmeans.center_update import MeanUpdater
from gpuclust._solvers.kmeans.dataset import KMeansDataset
from gpuclust._solvers.kmeans.lloyd import sum_squared_shifts
from gpuclust.cluster._kmeans.kmeans import BaseMeanKMeans

# Low-weight centers are reassigned each time this many rows per center have been processed.
_REASSIGNMENT_INTERVAL = 10


@dataclasses.dataclass
class _EarlyStopping:
    """Counts the steps since an exponential moving average last reached a new minimum."""

    rate: float
    average: float | None = None
    lowest: float = math.inf
    steps: int = 0

    def add_value(self, value: float) -> int:
        before = value if self.average is None else self.average
        self.average = before + self.rate * (value - before)
        self.steps = 0 if self.average < self.lowest else self.steps + 1
        self.lowest = min(self.lowest, self.average)
        return self.steps


def _evaluate_centers(
    dataset: KMeansDataset, weights: Array, centers: Array
) -> tuple[Array, float]:
    labels = find_nearest_centers(dataset, centers)
    return labels, dataset.compute_inertia(centers, labels, weights)


class MiniBatchKMeans(BaseMeanKMeans):
    """k-means in which each step moves the centers toward the means of one batch of rows.

    A center is the mean of all rows that were ever assigned to it.
    Parameters and attributes without a description are as in `KMeans`.

    Parameters
    ----------
    n_clusters : int, default=8
    init : {"k-means++", "random", "intelligent"}, array or callable, default="k-means++"
    max_iter : int, default=100
        The maximum number of rows to draw, as a multiple of n_samples.
    batch_size : int, default=1024
        Rows per batch. They are drawn with replacement, in proportion to their weights.
    compute_labels : bool, default=True
        Whether to label all rows at the end. If not, `inertia_` is an estimate.
    tol : float, default=0.0
        As in `KMeans`, for one step. 0 disables this criterion.
    max_no_improvement : int or None, default=10
        Stop after this many steps without a new minimum of the smoothed inertia. None disables it.
    init_size : int or None, default=None
        Rows sampled for initialization. None is `3 * batch_size`. A size below `n_clusters`
        becomes `3 * n_clusters`.
    n_init : int or "auto", default="auto"
        Initializations that are compared on a sample; only the best is run. "auto" is 3 for
        "random" and for a callable, and otherwise 1.
    reassignment_ratio : float, default=0.01
        A center whose accumulated weight is below this fraction of the largest is moved to a
        random row.
    verbose : int or bool, default=0
    random_state : int, RandomState, Generator or None, default=None
    device : {"auto", "cpu", "cuda", "cuda:N"} or None, default=None
    n_jobs : int or None, default=None

    Attributes
    ----------
    cluster_centers_ : array of shape (n_clusters, n_features_in_)
    labels_ : array of shape (n_samples,)
    inertia_ : float
        After `partial_fit`, this and `labels_` refer to the last batch.
    n_steps_ : int
        The number of batches processed.
    n_iter_ : int
        The number of passes over the data in `fit`, rounded up.
    n_features_in_ : int
    feature_names_in_ : ndarray of str
    device_ : str
    """

    _cost = Cost.SEQUENTIAL

    _RANDOM_N_INIT = 3
    _history: SimpleNamespace

    def __init__(
        self,
        n_clusters: int = 8,
        *,
        init: Any = "k-means++",
        max_iter: int = 100,
        batch_size: int = 1024,
        verbose: int = 0,
        compute_labels: bool = True,
        random_state: Any = None,
        tol: float = 0.0,
        max_no_improvement: int | None = 10,
        init_size: int | None = None,
        n_init: int | str = "auto",
        reassignment_ratio: float = 0.01,
        device: str | None = None,
        n_jobs: int | None = None,
    ) -> None:
        self.n_clusters = n_clusters
        self.init = init
        self.max_iter = max_iter
        self.batch_size = batch_size
        self.verbose = verbose
        self.compute_labels = compute_labels
        self.random_state = random_state
        self.tol = tol
        self.max_no_improvement = max_no_improvement
        self.init_size = init_size
        self.n_init = n_init
        self.reassignment_ratio = reassignment_ratio
        self.device = device
        self.n_jobs = n_jobs

    def partial_fit(self, X: Any, y: Any = None, sample_weight: Any = None) -> Self:
        """Take one step with the rows of `X`. The first call also initializes from them."""
        is_first = not hasattr(self, "cluster_centers_")
        with self._enter_fit(X) if is_first else self._enter_inference() as device:
            if is_first:
                batch, weights = self._prepare_fit(X, device, sample_weight)
                centers, self.n_steps_ = self._select_initial_centers(batch, weights, X), 0
            else:
                self._check_parameters()
                batch = self._prepare_dataset(X, device, reset=False)
                centers = self._get_centers(device)
                weights = check_weights(sample_weight, batch.n_rows, device)
                # An interrupted step must leave the previous history intact.
                self._history = copy.copy(self._history)
            centers = self._run_step(batch, weights, centers, batch.n_rows)[0]
            self.n_steps_ += 1
            self._store_results(batch, weights, centers, X)
        return self

    def _check_parameters(self) -> None:
        super()._check_parameters()
        check_integer("batch_size", self.batch_size, 1)
        check_flag("compute_labels", self.compute_labels)
        check_real("reassignment_ratio", self.reassignment_ratio)
        if self.max_no_improvement is not None:
            check_integer("max_no_improvement", self.max_no_improvement, 0)
        if self.init_size is not None:
            check_integer("init_size", self.init_size, 1)

    def _resolve_init_size(self) -> int:
        size = self.init_size or 3 * self.batch_size
        return size if size >= self.n_clusters else 3 * self.n_clusters

    def _select_initial_centers(self, dataset: KMeansDataset, weights: Array, like: Any) -> Array:
        """Reset the history, and return the initial centers with the lowest inertia on a sample."""
        random = get_random_state(draw_seed(self.random_state))
        # Each center's accumulated weight. SimpleNamespace keeps private classes out of pickles.
        counts = np.zeros(self.n_clusters)
        self._history = SimpleNamespace(counts=counts, random=random, rows_since_review=0)
        size = self._resolve_init_size()
        if self.init_size is not None and size != self.init_size:
            message = f"init_size={self.init_size} should be larger than n_clusters; using {size}."
            warnings.warn(message, RuntimeWarning, stacklevel=4)
        weighted_rows = np.flatnonzero(to_host(weights))

        def draw_sample() -> tuple[KMeansDataset, Array]:
            if size >= len(weighted_rows):
                return dataset, weights
            rows = get_device(weights).put(random.choice(weighted_rows, size, replace=False))
            return dataset.take_subset(rows), weights[rows]

        inits = [
            self._init_centers(*draw_sample(), random, like) for _ in range(self._resolve_n_init())
        ]
        if len(inits) == 1:
            return inits[0]
        validation_sample = draw_sample()
        return min(inits, key=lambda centers: _evaluate_centers(*validation_sample, centers)[1])

    def _run_step(
        self, batch: KMeansDataset, weights: Array, centers: Array, size: int
    ) -> tuple[Array, float]:
        """Return the new centers, and the batch's inertia for the old ones. `size` counts draws."""
        history, device = self._history, get_device(weights)
        updater = MeanUpdater(batch, weights, len(centers))
        labels = find_nearest_centers(batch, centers)
        means = updater(labels, centers)
        inertia = batch.compute_inertia(centers, labels, weights)
        batch_totals = to_host(updater.compute_totals())
        history.counts = history.counts + batch_totals
        rates = batch_totals / np.where(batch_totals > 0, history.counts, 1)
        moved = centers + (means - centers) * device.put(rates.astype(centers.dtype))[:, None]
        history.rows_since_review += size
        is_due = history.rows_since_review >= _REASSIGNMENT_INTERVAL * len(centers)
        if is_due or not history.counts.all():
            self._reassign_centers(batch, weights, moved)
        return moved, inertia

    def _reassign_centers(self, batch: KMeansDataset, weights: Array, centers: Array) -> None:
        """Move low-weight centers to random rows of the batch, using at most half of its rows."""
        history, put = self._history, get_device(weights).put
        counts, history.rows_since_review = history.counts, 0
        is_low = counts < self.reassignment_ratio * counts.max()
        if not is_low.any():
            return
        order = np.argsort(counts, kind="stable")[:-1]
        reassigned = order[is_low[order]]
        weighted_rows = np.flatnonzero(to_host(weights))
        reassigned = reassigned[: len(weighted_rows) // 2]
        rows = history.random.choice(weighted_rows, len(reassigned), replace=False)
        centers[put(reassigned)] = batch.take_dense(put(rows)).astype(centers.dtype)
        # With a lower count, they would be reassigned again immediately.
        counts[reassigned] = np.delete(counts, reassigned).min()

    def _store_results(
        self, dataset: KMeansDataset, weights: Array, centers: Array, like: Any
    ) -> None:
        self.cluster_centers_ = to_output_array(centers, like)
        if self.compute_labels:
            labels, self.inertia_ = _evaluate_centers(dataset, weights, centers)
            self.labels_ = to_output_array(labels, like)

    def _fit_centers(self, X: Any, device: Device, sample_weight: Any) -> KMeansDataset:
        dataset, weights = self._prepare_fit(X, device, sample_weight)
        centers = self._select_initial_centers(dataset, weights, X)
        tolerance = self._compute_tolerance(dataset)
        n_rows, size = dataset.n_rows, min(self.batch_size, dataset.n_rows)
        cumulative = np.cumsum(to_host(weights))
        stopping, limit = _EarlyStopping(min(1, 2 * size / (n_rows + 1))), self.max_no_improvement
        for step in track_progress(range(self.max_iter * n_rows // size), "Batches", self.verbose):
            targets = self._history.random.random_sample(size) * cumulative[-1]
            targets.sort()
            # A row that is drawn twice is read once, at twice the weight.
            rows = cumulative[:-1].searchsorted(targets, "right")
            rows, counts = np.unique(rows, return_counts=True)
            batch, previous = dataset.take_subset(device.put(rows)), centers
            centers, inertia = self._run_step(
                batch, device.put(counts.astype(float)), centers, size
            )
            # The first inertia is that of the initial centers, so it does not measure progress.
            if step == 0:
                continue
            if stopping.add_value(inertia / size) >= (math.inf if limit is None else max(limit, 1)):
                break
            if tolerance and float(sum_squared_shifts(previous, centers)) <= tolerance:
                break
        self.n_steps_, self.n_iter_ = step + 1, -(-(step + 1) * size // n_rows)
        self.inertia_ = float((inertia / size if step == 0 else stopping.average) * cumulative[-1])
        self._store_results(dataset, weights, centers, X)
        if self.compute_labels:
            warn_if_fewer_clusters(device.put(self.labels_), self.n_clusters)
        return dataset
