"""The k-modes estimator."""

from typing import Any, ClassVar

from gpuclust._arrays import Array, Csr, Device
from gpuclust._base import to_output_array
from gpuclust._base.features import read_with_features
from gpuclust._base.state import ArraySpec, StateSpecs
from gpuclust._solvers.kmeans.center_update import CenterUpdater
from gpuclust._solvers.kmeans.dataset import KMeansDataset
from gpuclust._solvers.kmeans.dense_dataset import prepare_dataset
from gpuclust._solvers.kmeans.modes import ModeUpdater
from gpuclust.cluster._categorical_encoding import (
    decode_categories,
    encode_categories,
    fit_categories,
    read_categories,
)
from gpuclust.cluster._kmeans.base import BaseKMeans
from gpuclust_kernels.distances.derived_metrics import HAMMING
from gpuclust_kernels.distances.metrics import keep_total

# The mismatch count obeys the triangle inequality, and is additive like a 1-norm.
_MISMATCHES = HAMMING._replace(finish=keep_total, norm=1)


class KModes(BaseKMeans):
    """Clustering of categorical rows about their modes, by the number of columns that differ.

    Columns may hold strings, numbers, booleans or a data frame's categoricals. Every distinct
    value is a category, and one that `fit` did not see differs from every center.
    Parameters and attributes without a description are as in `KMeans`.

    Parameters
    ----------
    n_clusters : int, default=8
    init : {"k-means++", "random"}, array or callable, default="k-means++"
        As in `KMeans`, but "k-means++" draws rows in proportion to their unsquared distance,
        and explicit centers must consist of categories that occur in the data.
    n_init : int or "auto", default="auto"
        The number of runs, of which the best is kept. "auto" is 1 for explicit centers and
        otherwise 10, because k-modes often converges to a poor local optimum.
    max_iter : int, default=100
    verbose : int or bool, default=0
    random_state : int, RandomState, Generator or None, default=None
    device : {"auto", "cpu", "cuda", "cuda:N"} or None, default=None
    n_jobs : int or None, default=None

    Attributes
    ----------
    cluster_centers_ : array of shape (n_clusters, n_features_in_)
        Each cluster's weighted mode in each column. Ties go to the first in `categories_`.
    categories_ : list of ndarray
        Each column's distinct values, sorted.
    labels_ : array of shape (n_samples,)
    inertia_ : float
        The weighted number of values that differ from their center's.
    n_iter_ : int
    n_features_in_ : int
    feature_names_in_ : ndarray of str
    device_ : str

    Examples
    --------
    >>> from gpuclust.cluster import KModes
    >>> rows = [["red", "S"], ["red", "S"], ["red", "M"], ["blue", "L"], ["blue", "L"]]
    >>> sorted(KModes(2, random_state=0).fit(rows).cluster_centers_.tolist())
    [['blue', 'L'], ['red', 'S']]
    """

    _state_specs: ClassVar[StateSpecs] = {
        "cluster_centers_": ArraySpec(("n_clusters", "n_features"), any_dtype=True)
    }
    _PLUSPLUS_N_INIT = 10

    def __init__(
        self,
        n_clusters: int = 8,
        *,
        init: Any = "k-means++",
        n_init: int | str = "auto",
        max_iter: int = 100,
        verbose: int = 0,
        random_state: Any = None,
        device: str | None = None,
        n_jobs: int | None = None,
    ) -> None:
        self.n_clusters = n_clusters
        self.init = init
        self.n_init = n_init
        self.max_iter = max_iter
        self.verbose = verbose
        self.random_state = random_state
        self.device = device
        self.n_jobs = n_jobs

    def _prepare_dataset(self, X: Any, device: Device, *, reset: bool) -> KMeansDataset:
        columns = read_with_features(self, X, read_categories, reset=reset)
        if reset:
            self.categories_ = fit_categories(columns)
        codes = encode_categories(columns, self.categories_, device)
        return prepare_dataset(codes, _MISMATCHES, self.n_clusters, is_categorical=True)

    def _make_updater(self, dataset: KMeansDataset, weights: Array) -> CenterUpdater:
        return ModeUpdater(dataset, weights, self.n_clusters, list(map(len, self.categories_)))

    def _encode_centers(self, centers: Any, device: Device, name: str) -> Array:
        codes = encode_categories(read_categories(centers, name), self.categories_, device)
        if float(codes.min()) < 0:
            raise ValueError(f"{name} holds a category that does not occur in its column of X.")
        return codes

    def _decode_centers(self, centers: Array | Csr, like: Any) -> Array:
        assert not isinstance(centers, Csr)
        return to_output_array(decode_categories(centers, self.categories_), like)

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.categorical = tags.input_tags.string = True
        tags.transformer_tags.preserves_dtype = ["float32"]
        return tags
