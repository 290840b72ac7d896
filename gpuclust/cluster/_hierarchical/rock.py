"""The ROCK estimator."""

import dataclasses
import math
import warnings
from typing import Any, Self

import numpy as np
from sklearn.base import ClusterMixin
from sklearn.exceptions import ConvergenceWarning

from gpuclust._arrays import Array, Cost, Csr, Device, get_namespace, is_sparse, matmul, to_host
from gpuclust._arrays.allocation import charge_host_bytes
from gpuclust._arrays.sparse import filter_entries, take_rows, to_csr
from gpuclust._base import Estimator, restore_points, to_output_array
from gpuclust._base.cluster_count import warn_if_fewer_clusters
from gpuclust._base.features import read_with_features
from gpuclust._base.memory import require_memory
from gpuclust._base.parameters import check_choice, check_integer, check_real
from gpuclust._base.sampling import get_random_state
from gpuclust._distances.core.metric_dataset import MetricDataset
from gpuclust._distances.core.metric_spec import MetricSpec
from gpuclust._distances.pairwise.base import DistanceMatrix
from gpuclust._distances.pairwise.dispatch import make_distance_matrix
from gpuclust.cluster._categorical_encoding import read_categories
from gpuclust.cluster._hierarchical import transaction_encoding
from gpuclust_kernels.cluster.hierarchical.rock import STALE, LinkState, merge_linked
from gpuclust_kernels.distances.derived_metrics import JACCARD

# Encoding holds two columns at a time as lists of Python objects.
_KEY_BYTES = 64
_HINT = "Lower max_samples: the other rows are labeled in linear memory."
# A similarity of exactly theta counts, regardless of float32 rounding.
_ROUNDING = 2e-7
_NEIGHBOR_FRACTION, _MAX_AUTO_THETA, _MIN_AUTO_THETA = 0.1, 0.9, 1e-3
_RADIUS_QUANTILE, _MIN_CLUSTER_FRACTION = 0.9, 0.1
_MERGES_PER_LAUNCH = 512


class ROCK(ClusterMixin, Estimator):  # type: ignore[misc]
    """Shared-neighbor clustering of baskets and categorical data (Guha, Rastogi and Shim).

    Rows are neighbors if their Jaccard similarity is at least `theta`, and two rows have one link
    per common neighbor. On a random sample, the clusters with the most links relative to their
    sizes merge. Each other row joins the cluster in which it has the most neighbors relative to
    that cluster's size. Item encoding and merging run on the host.

    Parameters
    ----------
    n_clusters : int, default=2
        The target number of clusters. More remain if no links join them, and fewer if this many
        never reach `min_cluster_size`.
    theta : float in (0, 0.999] or "auto", default="auto"
        "auto" is the highest value, up to 0.9, at which 90% of the rows have at least a tenth of
        the mean cluster size as neighbors.
    min_cluster_size : int, optional
        Clusters of fewer sampled rows are not counted, and their rows are reassigned. By default,
        a tenth of the mean size, and at least 2.
    max_samples : int or None, default=2500
        The sample size, or None for all rows. Memory is quadratic in it, and time cubic.
    input_type : {"auto", "baskets", "categories", "flags"}, default="auto"
        "baskets" are sets or lists of hashable items. In a table of "categories" each pair of a
        column and a value is an item, except None and NaN. In a matrix of "flags" each column
        that is not zero is an item. "auto" takes sparse matrices and tables of only 0 and 1 as
        flags; and sets, lists of unequal lengths, and lists of strings or integers none of which
        repeats an item, as baskets.
    random_state : int, RandomState or Generator, optional
        Selects the sample.
    device : {"auto", "cpu", "cuda", "cuda:N"}, optional
    n_jobs : int, optional

    Attributes
    ----------
    labels_ : array of shape (n_samples,)
        -1 for a row without a neighbor in any cluster.
    n_clusters_ : int
    exponent_ : float
        A row is expected to have `cluster_size ** exponent_` neighbors. For a given theta it is
        the paper's (1 - theta) / (1 + theta); for "auto" it is estimated from the sample.
    theta_ : float
    input_type_ : str
    sample_indices_ : array of int
        The rows that were merged.
    n_features_in_ : int
        Not set for baskets.
    feature_names_in_ : array of str
    device_ : str

    Examples
    --------
    >>> from gpuclust.cluster import ROCK
    >>> baskets = [{"tea", "jam"}, {"tea", "bun"}, {"jam", "bun"}, {1, 2}, {1, 3}, {2, 3}, {"saw"}]
    >>> ROCK(2, theta=0.3).fit_predict(baskets).tolist()
    [0, 0, 0, 1, 1, 1, -1]
    """

    _cost = Cost.SEQUENTIAL

    def __init__(
        self,
        n_clusters: int = 2,
        *,
        theta: float | str = "auto",
        min_cluster_size: int | None = None,
        max_samples: int | None = 2500,
        input_type: str = "auto",
        random_state: Any = None,
        device: str | None = None,
        n_jobs: int | None = None,
    ) -> None:
        self.n_clusters = n_clusters
        self.theta = theta
        self.min_cluster_size = min_cluster_size
        self.max_samples = max_samples
        self.input_type = input_type
        self.random_state = random_state
        self.device = device
        self.n_jobs = n_jobs

    def fit(self, X: Any, y: Any = None) -> Self:
        """Cluster the rows or baskets of `X`. `y` is ignored."""
        k = check_integer("n_clusters", self.n_clusters, 1)
        random = get_random_state(self.random_state)
        if self.theta != "auto":
            check_real("theta", self.theta, 0, 0.999, above=True)
        for name, min_size in (("min_cluster_size", 1), ("max_samples", k)):
            if getattr(self, name) is not None:
                check_integer(name, getattr(self, name), min_size)
        with self._enter_fit(X) as device:
            self.input_type_ = self._resolve_input_type(X)
            self._items: dict[Any, int] = {}
            sets = self._encode_sets(X, device, self._items, reset=True)
            if (n_rows := sets.shape[0]) < k:
                raise ValueError(f"n_samples={n_rows} should be >= n_clusters={k}.")
            size = min(n_rows, self.max_samples or n_rows)
            for target in (device, Device()):
                require_memory(target, 20 * size**2, f"ROCK on a sample of {size:,} rows", _HINT)
            rows = device.put(np.sort(random.choice(n_rows, size, replace=False)))
            self._sample = sample = take_rows(sets, rows)
            self._sample_labels = assigned = self._cluster_sample(sample)
            self.n_clusters_ = int(assigned.max()) + 1
            if not self.n_clusters_:
                message = f"No cluster forms at theta={self.theta_:.3g}. Lower it, or bin numbers."
                warnings.warn(message, ConvergenceWarning, stacklevel=2)
            else:
                hint = "Lower min_cluster_size, or change theta."
                warn_if_fewer_clusters(assigned[assigned >= 0], k, hint, self.n_clusters_)
            labels = self._label_rows(sets, sample, device)
            labels[rows[device.put(assigned >= 0)]] = device.put(assigned[assigned >= 0])
            self.labels_ = to_output_array(labels, X)
            self.sample_indices_ = to_output_array(rows, X)
        return self

    def predict(self, X: Any) -> Array:
        """Label rows by their sampled neighbors. For a sampled row, `labels_` may differ."""
        with self._enter_inference() as device:
            sets = self._encode_sets(X, device, dict(self._items), reset=False)
            labels = self._label_rows(sets, restore_points(self._sample, device), device)
            return to_output_array(labels, X)

    def _resolve_input_type(self, X: Any) -> str:
        if check_choice("input_type", self.input_type, transaction_encoding.INPUT_TYPES) != "auto":
            return self.input_type
        if transaction_encoding.is_basket_data(X):
            return "baskets"
        is_flags = is_sparse(X) or transaction_encoding.has_binary_columns(
            read_categories(X).arrays
        )
        return "flags" if is_flags else "categories"

    def _encode_sets(self, X: Any, device: Device, items: dict[Any, int], *, reset: bool) -> Csr:
        if self.input_type_ == "flags":
            points = self._validate_points(X, device, reset=reset)
            sets = points if isinstance(points, Csr) else to_csr(points)
            return dataclasses.replace(sets, data=(sets.data != 0).astype(np.float32))
        if self.input_type_ == "baskets":
            return device.put(transaction_encoding.encode_baskets(X, items))
        columns = read_with_features(self, X, read_categories, reset=reset).arrays
        charge_host_bytes(_KEY_BYTES * len(columns[0]))
        return device.put(transaction_encoding.encode_categories(columns, items))

    def _cluster_sample(self, sample: Csr) -> np.ndarray:
        xp, size, k = get_namespace(sample), sample.shape[0], int(self.n_clusters)
        distances = _make_jaccard_matrix(sample, sample).compute_full(_HINT)
        distances[~_has_items(sample)] = 1
        xp.fill_diagonal(distances, 1)
        if isinstance(self.theta, str):
            rank = min(max(2, int(_NEIGHBOR_FRACTION * size / k)), size) - 1
            radii = np.sort(to_host(xp.partition(distances, rank, axis=1)[:, rank]))
            theta = 1 - float(radii[int(_RADIUS_QUANTILE * (radii < 1).sum())])
            self.theta_ = min(max(theta, _MIN_AUTO_THETA), _MAX_AUTO_THETA)
            mean_degree = float(self._mark_neighbors(distances).sum(dtype=np.float64)) / size
            self.exponent_ = min(math.log(max(mean_degree, 2)) / math.log(max(size / k, 2)), 1.0)
        else:
            self.theta_ = float(self.theta)
            self.exponent_ = (1 - self.theta_) / (1 + self.theta_)
        adjacency = self._mark_neighbors(distances)
        links = to_host(matmul(adjacency, adjacency)).astype(np.float64)
        merges = compute_merges(links, self.exponent_)
        min_size = self.min_cluster_size or max(2, int(_MIN_CLUSTER_FRACTION * size / k))
        return cut_merges(merges, size, k, min_size)

    def _mark_neighbors(self, distances: Array) -> Array:
        return ((distances <= 1 - self.theta_ + _ROUNDING) & (distances < 1)).astype(np.float32)

    def _label_rows(self, sets: Csr, sample: Csr, device: Device) -> Array:
        labels = device.xp.full(sets.shape[0], -1, np.int32)
        if not self.n_clusters_:
            return labels
        one_hot = self._sample_labels[:, None] == np.arange(self.n_clusters_)
        expected = device.put((one_hot.sum(axis=0) + 1.0) ** self.exponent_)
        one_hot = device.put(one_hot.astype(np.float32))
        # New items have columns beyond those of the fit.
        sample = dataclasses.replace(sample, shape=(len(one_hot), sets.shape[1]))
        for span, distances in _make_jaccard_matrix(sets, sample).iter_blocks():
            scores = matmul(self._mark_neighbors(distances), one_hot) / expected
            best = scores.argmax(axis=1).astype(np.int32)
            labels[span] = device.xp.where(scores.any(axis=1), best, labels[span])
        labels[~_has_items(sets)] = -1
        return labels

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        inputs = tags.input_tags
        inputs.categorical = inputs.string = inputs.sparse = inputs.allow_nan = True
        return tags


def _has_items(sets: Csr) -> Array:
    return get_namespace(sets).diff(filter_entries(sets, sets.data != 0).indptr) > 0


def _make_jaccard_matrix(queries: Csr, stored: Csr) -> DistanceMatrix:
    spec = MetricSpec("jaccard", JACCARD)
    return make_distance_matrix(MetricDataset(queries, spec), MetricDataset(stored, spec))


def compute_merges(links: np.ndarray, exponent: float) -> np.ndarray:
    """Return the first rows of the two clusters in each merge. `links` is overwritten."""
    n_rows = len(links)
    powers = np.arange(2 * n_rows + 1.0) ** (1 + 2 * exponent)
    bounds, nearest = np.full(n_rows, np.inf), np.full(n_rows, STALE, np.int64)
    state = LinkState(links, np.ones(n_rows, np.int64), powers, bounds, nearest)
    merges = np.full((n_rows - 1, 2), -1, np.int64)
    for first in range(0, n_rows - 1, _MERGES_PER_LAUNCH):
        merge_linked(1, state, merges[first : first + _MERGES_PER_LAUNCH])
    return merges[merges[:, 0] >= 0]  # type: ignore[no-any-return]


def cut_merges(merges: np.ndarray, n_rows: int, k: int, min_size: int) -> np.ndarray:
    """Label the clusters of at least `min_size` rows at the last step with `k`, or the most."""
    sizes, counts = [1] * n_rows, [n_rows * (min_size == 1)]
    for target, source in merges.tolist():
        before = (sizes[target] >= min_size) + (sizes[source] >= min_size)
        sizes[target] += sizes[source]
        counts.append(counts[-1] + (sizes[target] >= min_size) - before)
    n_merges = np.flatnonzero(np.array(counts) >= min(k, max(counts)))[-1]
    roots = np.arange(n_rows)
    roots[merges[:n_merges, 1]] = merges[:n_merges, 0]
    while not np.array_equal(above := roots[roots], roots):
        roots = above
    is_large = np.bincount(roots, minlength=n_rows) >= min_size
    return np.where(is_large, is_large.cumsum() - 1, -1)[roots].astype(np.int32)  # type: ignore[no-any-return]
