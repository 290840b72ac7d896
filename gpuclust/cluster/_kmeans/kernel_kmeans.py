"""The kernel k-means estimator."""

from collections.abc import Callable
from typing import Any, ClassVar, Self

import numpy as np
from sklearn.base import ClusterMixin

from gpuclust._arrays import Array, Cost, Csr, Device, to_csr_matrix, to_host
from gpuclust._arrays.sparse import take_rows
from gpuclust._base import (
    Estimator,
    check_choice,
    check_integer,
    check_real,
    restore_points,
    to_output_array,
)
from gpuclust._base.cluster_count import warn_if_fewer_clusters
from gpuclust._base.progress import track_progress
from gpuclust._base.sampling import check_weights, get_random_state
from gpuclust._base.state import ArraySpec, StateSpecs
from gpuclust._search.exact.sparse import densify_if_narrow
from gpuclust._solvers.pca.centered_operator import center_points
from gpuclust.cluster._kmeans.kernel_lloyd import (
    KernelFunction,
    KernelMeans,
    KernelResult,
    init_labels,
    run_kernel_lloyd,
)
from gpuclust.metrics import pairwise_distances, pairwise_kernels
from gpuclust.metrics._kernels import KERNELS

# The `n_init` runs share the kernel matrix of a sample of this size.
_SAMPLE_ROWS, _SAMPLE_ROWS_PER_CLUSTER = 2048, 8
_INNER_PRODUCT_KERNELS = ("poly", "polynomial", "sigmoid")


class KernelKMeans(ClusterMixin, Estimator):  # type: ignore[misc]
    """k-means in the feature space of a kernel, whose clusters need not be convex.

    The `n_init` runs use a sample of 2,048 rows, and the best continues on all rows. Kernel values
    are computed in blocks, and after one pass only for rows that change cluster. So memory is
    linear in the number of rows, and time is quadratic.
    Parameters and attributes without a description are as in `KMeans`.

    Parameters
    ----------
    n_clusters : int, default=8
        The number of clusters.
    kernel : str or callable, default="rbf"
        As `metric` in `gpuclust.metrics.pairwise_kernels`. With "precomputed", `fit` takes a
        symmetric matrix, and `predict` the kernel between new rows and the training rows.
    gamma : float, optional
        Larger values resolve finer shapes. With v the sum of the feature variances, the default
        is 1 / v for "rbf" and 1 / √(v × n_features) for "laplacian". It is 1 over the rows' mean
        squared norm for "poly" and "sigmoid", and 1 for "chi2".
    degree, coef0 : float, default=3 and 1
        For the kernels that take them.
    n_init : int, default=10
        The number of runs, each initialized by k-means++ in the feature space.
    max_iter : int, default=300
        The maximum number of iterations per run. A run ends earlier if no label changes.
    verbose : int or bool, default=0
    random_state : int, RandomState, Generator or None, default=None
    device : {"auto", "cpu", "cuda", "cuda:N"} or None, default=None
    n_jobs : int or None, default=None

    Attributes
    ----------
    labels_ : array of shape (n_samples,)
        Each row's nearest mean in the feature space, as `predict` gives it.
    inertia_ : float
        The weighted sum of squared distances to those means.
    gamma_ : float or None
        The value that was used.
    X_fit_ : array, sparse matrix or None
        A copy of the training rows, unless the kernel is precomputed.
    n_iter_ : int
    n_features_in_ : int
    feature_names_in_ : ndarray of str
    device_ : str

    Examples
    --------
    >>> from gpuclust.cluster import KernelKMeans
    >>> model = KernelKMeans(2, random_state=0).fit([[0], [1], [10], [11]])
    >>> bool(model.predict([[9]])[0] == model.labels_[2] != model.labels_[0])
    True
    """

    _cost = Cost.GRAPH

    _state_specs: ClassVar[StateSpecs] = {"X_fit_": ArraySpec((None, "n_features"), any_dtype=True)}

    def __init__(
        self,
        n_clusters: int = 8,
        *,
        kernel: str | Callable[..., float] = "rbf",
        gamma: float | None = None,
        degree: float = 3,
        coef0: float = 1,
        n_init: int = 10,
        max_iter: int = 300,
        verbose: int = 0,
        random_state: Any = None,
        device: str | None = None,
        n_jobs: int | None = None,
    ) -> None:
        self.n_clusters = n_clusters
        self.kernel = kernel
        self.gamma = gamma
        self.degree = degree
        self.coef0 = coef0
        self.n_init = n_init
        self.max_iter = max_iter
        self.verbose = verbose
        self.random_state = random_state
        self.device = device
        self.n_jobs = n_jobs

    def fit(self, X: Any, y: Any = None, sample_weight: Any = None) -> Self:
        """Cluster the rows of `X`. `y` is ignored."""
        for name in ("n_clusters", "n_init", "max_iter"):
            check_integer(name, getattr(self, name), 1)
        check_real("degree", self.degree)
        check_real("coef0", self.coef0, -np.inf)
        if not callable(self.kernel):
            check_choice("kernel", self.kernel, KERNELS)
        k, random = int(self.n_clusters), get_random_state(self.random_state)
        with self._enter_fit(X) as device:
            points = self._read_points(X, device, reset=True)
            if (n_rows := points.shape[0]) < k:
                raise ValueError(f"n_samples={n_rows} should be >= n_clusters={k}.")
            is_precomputed = self.kernel == "precomputed"
            if is_precomputed:
                _check_gram(points)
            weights = check_weights(sample_weight, n_rows, device)
            self.gamma_ = self._resolve_gamma(points)
            kernel = self._make_kernel(points, points, device)
            result = self._fit_means(kernel, weights, random, device)
            means, labels, self.inertia_, self.n_iter_ = result
            self._means, self.labels_ = tuple(means), to_output_array(labels.copy(), X)
            self.X_fit_ = None if is_precomputed else to_output_array(points, X).copy()
        return self

    def predict(self, X: Any) -> Array:
        """Return each row's nearest mean in the feature space. Ties go to the lowest index."""
        with self._enter_inference() as device:
            points = self._read_points(X, device, reset=False)
            stored, row_count = self.X_fit_, len(self._means[0])
            if stored is not None:
                if stored.shape[0] != row_count:
                    raise ValueError(f"X_fit_ has {stored.shape[0]} rows; expected {row_count}.")
                stored = restore_points(stored, device)
            means = KernelMeans(*map(device.put, self._means))
            kernel = self._make_kernel(stored, points, device)
            return to_output_array(means.find_nearest(kernel, points.shape[0]), X)

    def _read_points(self, X: Any, device: Device, *, reset: bool) -> Any:
        return densify_if_narrow(
            self._validate_points(X, device, reset=reset, sparse=self.kernel != "precomputed")
        )

    def _resolve_gamma(self, points: Array) -> float | None:
        if self.gamma is not None:
            return check_real("gamma", self.gamma, above=True)
        if self.kernel not in ("rbf", "laplacian", *_INNER_PRODUCT_KERNELS):
            return None
        data = center_points(points)
        square = data.total / points.shape[0]
        if self.kernel in _INNER_PRODUCT_KERNELS:
            square += float((data.mean**2).sum())
        length = np.sqrt(square) / data.scale or 1.0
        if self.kernel == "laplacian":
            return float(1 / (length * np.sqrt(points.shape[1])))
        return float(length**-2)

    def _make_kernel(self, stored: Array | None, queries: Array, device: Device) -> KernelFunction:
        options: dict[str, Any] = {"device": device.name, "n_jobs": self.n_jobs}
        if not (callable(self.kernel) or self.kernel == "linear"):
            options |= {"degree": self.degree, "coef0": self.coef0, "filter_params": True}
            options |= {} if self.gamma_ is None else {"gamma": self.gamma_}
        # Inner-product kernels suffer cancellation when they are converted to distances.
        is_inner_product = self.kernel in (*_INNER_PRODUCT_KERNELS, "cosine")
        needs_float64 = is_inner_product or not 1e-30 < (self.gamma_ or 1) < 1e30

        def take_subset(points: Array, rows: Array) -> Any:
            taken = (
                to_csr_matrix(take_rows(points, rows)) if isinstance(points, Csr) else points[rows]
            )
            return taken.astype(np.float64) if needs_float64 else taken

        def compute_block(rows: Array, columns: Array) -> Array:
            if self.kernel == "precomputed":
                return queries[columns[None, :], rows[:, None]]
            assert stored is not None
            pair = take_subset(stored, rows), take_subset(queries, columns)
            if self.kernel == "linear":
                # This gives the same feature-space distances, and is invariant to offsets.
                return -0.5 * pairwise_distances(*pair, "sqeuclidean", **options)
            return pairwise_kernels(*pair, self.kernel, **options)

        return compute_block

    def _fit_means(
        self, kernel: KernelFunction, weights: Array, random: np.random.RandomState, device: Device
    ) -> KernelResult:
        k, n_rows, sample = int(self.n_clusters), len(weights), np.flatnonzero(to_host(weights))
        if len(sample) > (size := max(_SAMPLE_ROWS, _SAMPLE_ROWS_PER_CLUSTER * k)):
            sample = np.sort(random.choice(sample, size, replace=False))
        rows = device.put(sample)
        matrix, row_weights = device.put(kernel(rows, rows)), weights[rows]
        if not np.isfinite(float(abs(matrix).max())):
            raise ValueError(f"kernel={self.kernel!r} gives NaN or infinity. Rescale the data.")
        runs = track_progress(range(self.n_init), "Runs", self.verbose)
        inits = (init_labels(matrix, row_weights, k, random) for _ in runs)
        fits = (run_kernel_lloyd(matrix, init, row_weights, k, self.max_iter) for init in inits)
        best = min(fits, key=lambda fit: fit.inertia)
        if len(rows) < n_rows:
            labels = best.means.find_nearest(lambda i, columns: kernel(rows[i], columns), n_rows)
            best = run_kernel_lloyd(kernel, labels, weights, k, self.max_iter, self.verbose)
        warn_if_fewer_clusters(best.labels, k)
        return best

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.pairwise = self.kernel == "precomputed"
        tags.input_tags.sparse = not tags.input_tags.pairwise
        return tags


def _check_gram(matrix: Array) -> None:
    if matrix.shape[0] != matrix.shape[1]:
        raise ValueError(f"A precomputed kernel must be square; got shape {matrix.shape}.")
    limit = 1e-4 * max(float(matrix.max()), -float(matrix.min()))
    for start in range(0, len(matrix), 256):
        if float(abs(matrix[start : start + 256] - matrix[:, start : start + 256].T).max()) > limit:
            raise ValueError("A precomputed kernel must be symmetric.")
