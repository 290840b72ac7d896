"""The k-medians estimator."""

from typing import Any

from gpuclust._arrays import Array, Device
from gpuclust._solvers.kmeans.center_update import CenterUpdater, MedianUpdater
from gpuclust._solvers.kmeans.dataset import KMeansDataset
from gpuclust._solvers.kmeans.dense_dataset import prepare_dataset
from gpuclust.cluster._kmeans.base import BaseKMeans
from gpuclust_kernels.distances.metrics import MANHATTAN


class KMedians(BaseKMeans):
    """Clustering of dense rows about their medians, under the Manhattan distance.

    Medians are less sensitive to outliers than means. Each coordinate of a center is the weighted
    median of its column, or the mean of the two middle values if the weight splits evenly.
    Parameters and attributes without a description are as in `KMeans`.

    Parameters
    ----------
    n_clusters : int, default=8
    init : {"k-means++", "random"}, array or callable, default="k-means++"
        As in `KMeans`, but "k-means++" draws rows in proportion to their unsquared distance.
    n_init : int or "auto", default="auto"
    max_iter : int, default=300
    tol : float, default=0.0
        As in `KMeans`. Outliers inflate the variance, so the default runs until no center moves.
    verbose : int or bool, default=0
    random_state : int, RandomState, Generator or None, default=None
    device : {"auto", "cpu", "cuda", "cuda:N"} or None, default=None
    n_jobs : int or None, default=None

    Attributes
    ----------
    cluster_centers_ : array of shape (n_clusters, n_features_in_)
    labels_ : array of shape (n_samples,)
    inertia_ : float
        The weighted sum of Manhattan distances from rows to their centers.
    n_iter_ : int
    n_features_in_ : int
    feature_names_in_ : ndarray of str
    device_ : str

    Examples
    --------
    >>> from gpuclust.cluster import KMedians
    >>> KMedians(2, init=[[0], [20]]).fit([[0], [1], [5], [20], [21], [40]]).cluster_centers_
    array([[ 1.],
           [21.]])
    """

    def __init__(
        self,
        n_clusters: int = 8,
        *,
        init: Any = "k-means++",
        n_init: int | str = "auto",
        max_iter: int = 300,
        tol: float = 0.0,
        verbose: int = 0,
        random_state: Any = None,
        device: str | None = None,
        n_jobs: int | None = None,
    ) -> None:
        self.n_clusters = n_clusters
        self.init = init
        self.n_init = n_init
        self.max_iter = max_iter
        self.tol = tol
        self.verbose = verbose
        self.random_state = random_state
        self.device = device
        self.n_jobs = n_jobs

    def _prepare_dataset(self, X: Any, device: Device, *, reset: bool) -> KMeansDataset:
        points = self._validate_points(X, device, reset=reset, sparse=False)
        return prepare_dataset(points, MANHATTAN, self.n_clusters)

    def _make_updater(self, dataset: KMeansDataset, weights: Array) -> CenterUpdater:
        return MedianUpdater(dataset, weights, self.n_clusters)
