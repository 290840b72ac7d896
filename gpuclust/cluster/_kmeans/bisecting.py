"""The bisecting k-means estimator."""

from typing import Any, NamedTuple

import numpy as np

from gpuclust._arrays import Array, Cost
from gpuclust._arrays.synchronization import fetch_scalars
from gpuclust._base import check_choice, check_flag, check_integer, to_output_array
from gpuclust._base.progress import track_progress
from gpuclust._solvers.kmeans.assignment import find_nearest_centers
from gpuclust._solvers.kmeans.center_update import MeanUpdater
from gpuclust._solvers.kmeans.dataset import KMeansDataset
from gpuclust._solvers.kmeans.driver import KMeansResult
from gpuclust.cluster._kmeans.kmeans import BaseMeanKMeans, KMeans

_INDIVISIBLE = -np.inf


class _Leaf(NamedTuple):
    rows: Array
    center: Array
    score: float


class BisectingKMeans(BaseMeanKMeans):
    """Divisive clustering of dense or sparse rows: 2-means splits one cluster at a time.

    Parameters
    ----------
    n_clusters : int, default=8
        The number of clusters.
    init : {"random", "k-means++"} or callable, default="random"
        The initialization of each bisection, as in `KMeans`.
    n_init : int, default=1
        Runs per bisection. The run with the lowest inertia is kept.
    random_state : int, RandomState, Generator or None, default=None
        Seeds the initializations.
    max_iter : int, default=300
        The maximum number of iterations per run.
    verbose : int or bool, default=0
        Show a progress bar over the bisections.
    tol : float, default=1e-4
        A run stops when the sum of its centers' squared shifts is at most `tol` times the
        smaller of 1 and the mean feature variance.
    copy_x : bool, default=True
        Has no effect: the input is never modified.
    algorithm : {"lloyd", "elkan"}, default="lloyd"
        Has no effect: both algorithms give the same result.
    bisecting_strategy : {"biggest_inertia", "largest_cluster"}, default="biggest_inertia"
        Which cluster is bisected next. A cluster whose rows are all equal is skipped.
    device : {"auto", "cpu", "cuda", "cuda:N"} or None, default=None
    n_jobs : int or None, default=None

    Attributes
    ----------
    cluster_centers_ : array of shape (n_clusters, n_features_in_)
        The centers of the tree's leaves, from left to right.
    labels_ : array of shape (n_samples,)
        Each row's leaf, as `predict` gives it. Another leaf's center may be nearer.
    inertia_ : float
        The weighted sum of squared distances from rows to their leaves' centers.
    n_iter_ : int
        The largest number of iterations of a run that was kept.
    n_features_in_ : int
    feature_names_in_ : ndarray of str
    device_ : str

    Examples
    --------
    >>> from gpuclust.cluster import BisectingKMeans
    >>> model = BisectingKMeans(3, random_state=0).fit([[0], [1], [10], [11], [40], [41]])
    >>> sorted(model.cluster_centers_.ravel().tolist())
    [0.5, 10.5, 40.5]
    """

    _cost = Cost.SEQUENTIAL

    def __init__(
        self,
        n_clusters: int = 8,
        *,
        init: Any = "random",
        n_init: int = 1,
        random_state: Any = None,
        max_iter: int = 300,
        verbose: int = 0,
        tol: float = 1e-4,
        copy_x: bool = True,
        algorithm: str = "lloyd",
        bisecting_strategy: str = "biggest_inertia",
        device: str | None = None,
        n_jobs: int | None = None,
    ) -> None:
        self.n_clusters = n_clusters
        self.init = init
        self.n_init = n_init
        self.random_state = random_state
        self.max_iter = max_iter
        self.verbose = verbose
        self.tol = tol
        self.copy_x = copy_x
        self.algorithm = algorithm
        self.bisecting_strategy = bisecting_strategy
        self.device = device
        self.n_jobs = n_jobs

    def predict(self, X: Any) -> Array:
        """Return the leaf that each row reaches by taking the nearer center at every split."""
        with self._enter_inference() as device:
            dataset = self._prepare_dataset(X, device, reset=False)
            leaves = [dataset.rows]
            for index, centers in self._splits:
                rows = sides = leaves[index]
                if len(rows):
                    sides = find_nearest_centers(dataset, device.put(centers), rows)
                children = [rows[dataset.xp.flatnonzero(sides == side)] for side in (0, 1)]
                leaves[index : index + 1] = children
            return to_output_array(_label_leaves(dataset, leaves), X)

    def _check_parameters(self) -> None:
        if not callable(self.init):
            check_choice("init", self.init, ("random", "k-means++"))
        check_integer("n_init", self.n_init, 1)
        super()._check_parameters()
        check_flag("copy_x", self.copy_x)
        check_choice("algorithm", self.algorithm, ("lloyd", "elkan"))
        strategies = "biggest_inertia", "largest_cluster"
        check_choice("bisecting_strategy", self.bisecting_strategy, strategies)

    def _compute_tolerance(self, dataset: KMeansDataset) -> float:
        # With scikit-learn's absolute tolerance, runs on small values would stop after one step.
        return min(self.tol, super()._compute_tolerance(dataset))

    def _find_best_run(
        self,
        dataset: KMeansDataset,
        weights: Array,
        tol: float,
        random: np.random.RandomState,
        like: Any,
    ) -> KMeansResult:
        xp, n_iter = dataset.xp, 1
        bisector = KMeans(2, init=self.init, n_init=self.n_init, max_iter=self.max_iter)
        zero_labels, start = (
            xp.zeros(dataset.n_rows, np.int32),
            dataset.take_dense(dataset.rows[:1]),
        )
        leaves = [_Leaf(dataset.rows, MeanUpdater(dataset, weights, 1)(zero_labels, start)[0], 0)]
        self._splits: list[tuple[int, Array]] = []
        for _ in track_progress(range(self.n_clusters - 1), "Splits", self.verbose):
            while (leaf := leaves[index := _select_leaf(leaves)]).score > _INDIVISIBLE:
                subset = dataset.take_subset(leaf.rows) if len(leaves) > 1 else dataset
                subset_weights = weights[leaf.rows]
                result = bisector._find_best_run(subset, subset_weights, tol, random, like)
                if children := self._make_children(leaf.rows, subset, subset_weights, result):
                    leaves[index : index + 1], n_iter = children, max(n_iter, result.n_iter)
                    self._splits.append((index, result.centers))
                    break
                leaves[index] = leaf._replace(score=_INDIVISIBLE)
        labels = _label_leaves(dataset, [leaf.rows for leaf in leaves])
        # With too few distinct rows, the remaining clusters repeat the last center.
        leaves += leaves[-1:] * (self.n_clusters - len(leaves))
        centers = xp.stack([leaf.center for leaf in leaves])
        inertia = dataset.compute_inertia(centers, labels, weights)
        return KMeansResult(centers, labels, inertia, n_iter)

    def _make_children(
        self, rows: Array, subset: KMeansDataset, weights: Array, result: KMeansResult
    ) -> list[_Leaf]:
        """Return the two children of a bisection, or an empty list if one has no weight."""
        costs, children = subset.compute_distances(result.centers, result.labels) * weights, []
        for side in range(2):
            # Indexing is faster than masking, whose branches are mispredicted.
            inside = subset.xp.flatnonzero(result.labels == side)
            totals = [costs[inside].sum(), (weights[inside] > 0).sum(dtype=np.float64)]
            inertia, n_weighted = fetch_scalars(totals).tolist()
            if not n_weighted:
                return []
            child_rows = rows[inside]
            score = inertia if self.bisecting_strategy == "biggest_inertia" else len(child_rows)
            score = score if n_weighted > 1 else _INDIVISIBLE
            children.append(_Leaf(child_rows, result.centers[side], score))
        return children


def _select_leaf(leaves: list[_Leaf]) -> int:
    return max(range(len(leaves)), key=lambda index: leaves[index].score)


def _label_leaves(dataset: KMeansDataset, leaves: list[Array]) -> Array:
    labels = dataset.xp.empty(dataset.n_rows, np.int32)
    for label, rows in enumerate(leaves):
        labels[rows] = label
    return labels
