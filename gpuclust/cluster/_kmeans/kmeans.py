"""The k-means estimator."""

from typing import Any

from gpuclust._arrays import Array, Device
from gpuclust._base import check_choice, check_flag, to_output_array
from gpuclust._base.memory import Footprint
from gpuclust._base.validation import check_values
from gpuclust._search.exact.sparse import densify_if_narrow
from gpuclust._solvers.kmeans.assignment import find_nearest_centers
from gpuclust._solvers.kmeans.blockwise_lloyd import BlockSteps
from gpuclust._solvers.kmeans.center_update import CenterUpdater
from gpuclust._solvers.kmeans.dataset import KMeansDataset
from gpuclust._solvers.kmeans.driver import make_mean_dataset, make_mean_updater
from gpuclust._solvers.kmeans.hamerly import label_unchecked_rows
from gpuclust.cluster._kmeans.base import BaseKMeans


class BaseMeanKMeans(BaseKMeans):
    """The base class of estimators whose centers are means of dense or sparse rows."""

    _INIT_NAMES = ("k-means++", "random", "intelligent")

    def predict(self, X: Any) -> Array:
        """Return each row's nearest center. Ties go to the lowest index."""
        with self._enter_inference() as device:
            points = self._validate_points(X, device, reset=False, checked=False)
            dataset = make_mean_dataset(densify_if_narrow(points), self.n_clusters)
            centers = self._get_centers(device)
            # With few centers, a separate validation pass would add about 50% to the time.
            if (labels := label_unchecked_rows(dataset, centers)) is None:
                check_values(points, "X", self)
                labels = find_nearest_centers(dataset, centers)
            return to_output_array(labels, X)

    def _prepare_dataset(self, X: Any, device: Device, *, reset: bool) -> KMeansDataset:
        footprint = self._get_footprint() if reset else None
        points = self._validate_points(X, device, reset=reset, stream=footprint)
        return make_mean_dataset(densify_if_narrow(points), self.n_clusters)  # type: ignore[no-any-return]

    def _get_footprint(self) -> Footprint | None:
        """Return the memory footprint of a fit, or None if it cannot stream."""
        return None

    def _make_updater(self, dataset: KMeansDataset, weights: Array) -> CenterUpdater | BlockSteps:
        return make_mean_updater(dataset, weights, self.n_clusters)

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = True
        return tags


class KMeans(BaseMeanKMeans):
    """k-means clustering of dense or sparse rows by Lloyd's algorithm.

    Bounds and low-precision scores skip most distances, but every label is that of the nearest
    center by exact differences of the original values. Ties go to the lowest index.

    Parameters
    ----------
    n_clusters : int, default=8
        The number of clusters.
    init : {"k-means++", "random", "intelligent"}, array or callable, default="k-means++"
        The initial centers: rows selected by greedy k-means++, random rows, an array of shape
        (n_clusters, n_features), or the result of `init(X, n_clusters, random_state=...)`.
        "intelligent" takes the centers of Mirkin's largest anomalous patterns. It is
        deterministic, so there is one run.
    n_init : int or "auto", default="auto"
        The number of runs, of which the one with the lowest inertia is kept. "auto" is 10 for
        "random" and for a callable, and otherwise 1.
    max_iter : int, default=300
        The maximum number of iterations per run.
    tol : float, default=1e-4
        Stop when the sum of the centers' squared shifts is at most `tol` times the mean feature
        variance.
    verbose : int or bool, default=0
        Show progress bars.
    random_state : int, RandomState, Generator or None, default=None
        Seeds the initialization.
    copy_x : bool, default=True
        Has no effect: the input is never modified.
    algorithm : {"lloyd", "elkan"}, default="lloyd"
        Has no effect: both algorithms give the same result.
    device : {"auto", "cpu", "cuda", "cuda:N"} or None, default=None
        Where to compute. None follows the configuration.
    n_jobs : int or None, default=None
        CPU threads; None follows the configuration. Results do not depend on it.

    Attributes
    ----------
    cluster_centers_ : array of shape (n_clusters, n_features_in_)
        The centers.
    labels_ : array of shape (n_samples,)
        Each row's nearest center, as `predict` gives it.
    inertia_ : float
        The weighted sum of squared distances from rows to their centers.
    n_iter_ : int
        The number of iterations of the run that was kept.
    n_features_in_ : int
        The number of columns.
    feature_names_in_ : ndarray of str
        Column names, if the input had them.
    device_ : str
        Where the fit ran.

    Examples
    --------
    >>> from gpuclust.cluster import KMeans
    >>> model = KMeans(2, random_state=0).fit([[50, 8, 5], [3, 1, 0], [45, 7, 4], [5, 2, 0]])
    >>> model.labels_, model.inertia_
    (array([0, 1, 0, 1], dtype=int32), 16.0)
    """

    def __init__(
        self,
        n_clusters: int = 8,
        *,
        init: Any = "k-means++",
        n_init: int | str = "auto",
        max_iter: int = 300,
        tol: float = 1e-4,
        verbose: int = 0,
        random_state: Any = None,
        copy_x: bool = True,
        algorithm: str = "lloyd",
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
        self.copy_x = copy_x
        self.algorithm = algorithm
        self.device = device
        self.n_jobs = n_jobs

    def _check_parameters(self) -> None:
        super()._check_parameters()
        check_flag("copy_x", self.copy_x)
        check_choice("algorithm", self.algorithm, ("lloyd", "elkan"))

    def _get_footprint(self) -> Footprint | None:
        if callable(self.init) or (isinstance(self.init, str) and self.init == "intelligent"):
            return None
        return Footprint(2.5, 200, model_rows=16 * self.n_clusters, block_factor=1.5)
