"""The Isomap estimator."""

import dataclasses
import warnings
from collections.abc import Callable
from typing import Any, ClassVar, Self

import numpy as np
from sklearn.utils import Bunch
from sklearn.utils.validation import check_is_fitted

from gpuclust._arrays import Array, Csr, Device, Tuning, get_device, get_namespace, to_host
from gpuclust._arrays.sparse import rows_to_csr
from gpuclust._base import check_choice, check_integer, check_real, draw_seed, to_output_array
from gpuclust._base.memory import require_memory
from gpuclust._base.state import ArraySpec, StateSpecs, check_indices
from gpuclust._distances.core.metric_dataset import MetricDataset
from gpuclust._distances.input_validation import check_finite_distances, set_metric_tags
from gpuclust._distances.pairwise.base import mirror_triangle
from gpuclust._graphs import shortest_paths
from gpuclust._graphs.symmetrize import find_component_roots
from gpuclust._graphs.undirected import is_stored_graph
from gpuclust.manifold._mds import classical
from gpuclust.manifold._mds.classical import compute_scales, map_squared
from gpuclust.manifold._neighbors_base import NeighborsTransformer
from gpuclust_kernels.graphs.shortest_paths import project_distances
from gpuclust_kernels.runtime.primitives import SLICE

# Each pair of components gets an edge, so the cost is quadratic.
_MAX_COMPONENTS = 2000
# The work items among which `transform` divides a row's landmarks.
_LANDMARK_SPLITS = Tuning(cpu=1, gpu=SLICE)


class Isomap(NeighborsTransformer):
    """Isomap (Tenenbaum, de Silva and Langford): classical scaling of geodesic distances.

    Parameters
    ----------
    n_neighbors : int or None, default=5
        Neighbors per row, excluding the row itself. Must be None if `radius` is given.
    radius : float, optional
        Connect the rows within this distance instead.
    n_components : int, default=2
        The number of coordinates. A coordinate whose eigenvalue is not positive is zero.
    eigen_solver, path_method, neighbors_algorithm : str, default="auto"
        Accepted and ignored: paths and neighbors are exact, and eigenvectors converged.
    tol : float, default=0
        The maximum residual, relative to each eigenvalue. 0 means full precision.
    max_iter : int, optional
        Accepted and ignored.
    n_jobs : int, optional
        CPU threads. By default, all that the process may use. Results do not depend on it.
    metric, p, metric_params : str or callable, float and dict, default="minkowski", 2 and None
        As for `NearestNeighbors`.
    n_landmarks : int, optional
        Compute paths from only this many random rows, and embed all rows by their distances to them
        (de Silva and Tenenbaum). Memory is then linear in `n_samples`. A few hundred suffice.
    random_state : int, RandomState or Generator, optional
        Seeds the choice of landmarks.
    device : {"auto", "cpu", "cuda", "cuda:N"}, optional
        By default, the configured device.

    Attributes
    ----------
    embedding_ : array of shape (n_samples, n_components)
    dist_matrix_ : array of shape (n_samples, n_landmarks)
        The length of the shortest path from each row to each landmark.
    landmark_indices_ : array of shape (n_landmarks,)
        In ascending order. By default every row is a landmark.
    kernel_pca_ : Bunch
        The `eigenvalues_` and `eigenvectors_` of the landmarks' scaling.
    nbrs_ : NearestNeighbors
    n_features_in_ : int
    feature_names_in_ : array of str
    device_ : str

    Examples
    --------
    >>> from gpuclust.manifold import Isomap
    >>> corner = [[0, 0], [1, 0], [1, 2], [1, 8]]
    >>> Isomap(n_neighbors=1, n_components=1).fit_transform(corner).round(6).ravel().tolist()
    [-3.25, -2.25, -0.25, 5.75]
    """

    _state_specs: ClassVar[StateSpecs] = {
        "_fit_X": ArraySpec(("n_samples", None), any_dtype=True),
        "_projection": ArraySpec(("n_landmarks", None)),
        "dist_matrix_": ArraySpec(("n_samples", "n_landmarks")),
    }

    def __init__(
        self,
        *,
        n_neighbors: int | None = 5,
        radius: float | None = None,
        n_components: int = 2,
        eigen_solver: str = "auto",
        tol: float = 0,
        max_iter: int | None = None,
        path_method: str = "auto",
        neighbors_algorithm: str = "auto",
        n_jobs: int | None = None,
        metric: str | Callable[..., float] = "minkowski",
        p: float = 2,
        metric_params: dict[str, Any] | None = None,
        n_landmarks: int | None = None,
        random_state: Any = None,
        device: str | None = None,
    ) -> None:
        self.n_neighbors = n_neighbors
        self.radius = radius
        self.n_components = n_components
        self.eigen_solver = eigen_solver
        self.tol = tol
        self.max_iter = max_iter
        self.path_method = path_method
        self.neighbors_algorithm = neighbors_algorithm
        self.n_jobs = n_jobs
        self.metric = metric
        self.p = p
        self.metric_params = metric_params
        self.n_landmarks = n_landmarks
        self.random_state = random_state
        self.device = device

    def _get_search_params(self) -> dict[str, Any]:
        names = "n_neighbors", "radius", "metric", "p", "metric_params"
        return {name: getattr(self, name) for name in names}

    def _check_parameters(self) -> None:
        min_landmarks = check_integer("n_components", self.n_components, 1) + 1
        for name, low in ("n_neighbors", 1), ("max_iter", 1), ("n_landmarks", min_landmarks):
            if getattr(self, name) is not None:
                check_integer(name, getattr(self, name), low)
        if self.radius is not None and self.radius != np.inf:
            check_real("radius", self.radius)
        if self.n_neighbors is not None and self.radius is not None:
            raise ValueError("Both n_neighbors and radius are provided. Set one of them to None.")
        if self.n_neighbors is None and self.radius is None:
            raise ValueError("Neither n_neighbors nor radius is provided.")
        check_real("tol", self.tol)
        check_choice("eigen_solver", self.eigen_solver, ("auto", "arpack", "dense"))
        check_choice("path_method", self.path_method, ("auto", "FW", "D"))

    def _search_neighbors(self, X: Any, device: Device) -> Csr:
        """Return the graph of distances from `X`, or from the training rows if it is None."""
        search = self.nbrs_
        if search.n_neighbors is None:
            return search._find_in_radius(X, None, False, device)
        distances, indices = search._find_nearest(X, None, device)
        check_finite_distances(distances, search._resolve_metric())
        return rows_to_csr(distances, indices, search.n_samples_fit_)

    def _build_graph(self, dataset: MetricDataset, device: Device) -> Csr:
        graph = shortest_paths.symmetrize_lengths(self._search_neighbors(None, device))
        roots = find_component_roots(graph)
        if (n_parts := int((roots == device.xp.arange(dataset.n_rows)).sum())) == 1:
            return graph
        problem = f"The number of connected components of the neighbors graph is {n_parts} > 1."
        hint = "Raise n_neighbors or radius."
        if is_stored_graph(dataset):
            raise RuntimeError(f"{problem} Sparse precomputed distances cannot join them. {hint}")
        if n_parts > _MAX_COMPONENTS:
            raise ValueError(f"{problem} At most {_MAX_COMPONENTS} are joined. {hint}")
        message = f"{problem} Each pair is joined by its closest rows. {hint}"
        warnings.warn(message, UserWarning, stacklevel=3)
        graph = shortest_paths.connect_components(graph, dataset, roots)
        check_finite_distances(graph.data, dataset.metric_spec)
        return graph

    def _compute_paths(self, dataset: MetricDataset, device: Device) -> tuple[Array, Array]:
        """Return the landmarks, and each row's geodesic distances to them."""
        xp, n_rows = device.xp, dataset.n_rows
        n_landmarks = min(int(self.n_landmarks or n_rows), n_rows)
        subject = f"Isomap's matrix of {n_rows:,} × {n_landmarks:,} paths"
        hint = "Set n_landmarks to a few hundred."
        require_memory(device, n_rows * n_landmarks * dataset.dtype.itemsize, subject, hint)
        graph, landmarks = self._build_graph(dataset, device), np.arange(n_rows)
        if n_landmarks < n_rows:
            rng = np.random.default_rng(draw_seed(self.random_state))
            landmarks = np.sort(rng.choice(n_rows, n_landmarks, replace=False))
        landmarks, lengths = device.put(landmarks), xp.empty((n_rows, n_landmarks), dataset.dtype)
        # The full matrix is symmetric, and rows are faster to write than columns.
        out = lengths if n_landmarks < n_rows else lengths.T
        shortest_paths.compute_path_lengths(graph, landmarks, out)
        if n_landmarks == n_rows:
            mirror_triangle(lengths)
        return landmarks, lengths

    def fit(self, X: Any, y: Any = None) -> Self:
        """Embed the rows of `X`. `y` is ignored."""
        self._check_parameters()
        with self._enter_fit(X) as device:
            xp, dataset = device.xp, self._store_rows(X, device)
            classical.check_n_components(self.n_components, dataset.n_rows)
            landmarks, lengths = self._compute_paths(dataset, device)
            is_full = len(landmarks) == dataset.n_rows
            distances = lengths if is_full else lengths[landmarks]
            k = int(self.n_components)
            self._eigenvalues, self._eigenvectors = classical.solve_scaling(distances, k, self.tol)
            means = map_squared(lambda _, squares: squares.mean(axis=1), distances)
            roots, axes = self._set_axes(means, lengths.dtype, device), self._projection
            embedding = self._eigenvectors * xp.asarray(roots)
            if not is_full:
                embedding = map_squared(lambda _, squares: squares @ axes, lengths) - self._offset
            self.embedding_ = to_output_array(embedding.astype(dataset.dtype, order="C"), X)
            self.dist_matrix_ = to_output_array(lengths, X)
            self.landmark_indices_ = to_output_array(landmarks, X)
        return self

    def _set_axes(self, means: Array, dtype: np.dtype, device: Device) -> Array:
        """Set the projection of squared distances from their `means`. Return the axes' lengths."""
        roots = compute_scales(self._eigenvalues, dtype)
        centered = self._eigenvectors - self._eigenvectors.mean(axis=0)
        factors = -0.5 / np.where(roots > 0, roots, np.inf)
        self._projection = device.put(centered * device.xp.asarray(factors))
        self._offset, self._derived["means"] = means @ self._projection, means
        return roots

    def transform(self, X: Any) -> Array:
        """Embed new rows by their distances to the landmarks, through their nearest neighbors."""
        with self._enter_inference() as device:
            links, lengths = self._search_neighbors(X, device), self.dist_matrix_
            if get_device(lengths) != device:
                # Only the neighbors' rows are uploaded.
                rows, indices = np.unique(to_host(links.indices), return_inverse=True)
                lengths = lengths[get_device(lengths).put(rows)]
                links = dataclasses.replace(links, indices=device.put(indices.astype(np.int32)))
            lengths = device.put(lengths)
            xp, n_rows, axes = get_namespace(lengths), links.shape[0], device.put(self._projection)
            if len(isolated := xp.flatnonzero(xp.diff(links.indptr) == 0)):
                raise ValueError(f"Row {int(isolated[0])} has no training row within the radius.")
            n_splits = _LANDMARK_SPLITS.get_for(lengths)
            sums = xp.zeros((n_rows, n_splits, axes.shape[1]))
            cost = len(axes) * (axes.shape[1] + len(links.data) / n_rows)
            edges = shortest_paths.to_edges(links)
            project_distances(n_rows * n_splits, edges, lengths, axes, sums, cost=cost)
            embedding = sum(sums[:, split] for split in range(n_splits)) - device.put(self._offset)
            return to_output_array(embedding.astype(links.dtype), X)

    @property
    def kernel_pca_(self) -> Bunch:
        """Copies of the eigenvalues and eigenvectors, under scikit-learn's names."""
        check_is_fitted(self)
        values = to_output_array(self._eigenvalues, self.embedding_).copy()
        vectors = to_output_array(self._eigenvectors, self.embedding_).copy()
        return Bunch(eigenvalues_=values, eigenvectors_=vectors)

    def reconstruction_error(self) -> float:
        """Return the root mean square error of the landmarks' embedded inner products."""
        with self._enter_inference() as device:
            distances = device.put(self.dist_matrix_)
            if distances.shape[0] > distances.shape[1]:
                check_indices("landmark_indices_", self.landmark_indices_, len(distances))
                distances = distances[device.put(self.landmark_indices_)]
            means = map_squared(lambda _, squares: squares.mean(axis=1), distances)
            vectors, offsets = device.put(self._eigenvectors), means - means.mean()
            scaled = vectors * device.put(compute_scales(self._eigenvalues, distances.dtype) ** 2)

            def compute_errors(rows: slice, squares: Array) -> Array:
                residuals = (means[rows, None] + offsets - squares) / 2 - scaled[rows] @ vectors.T
                return (residuals * residuals).sum(axis=1)

            return float(map_squared(compute_errors, distances).sum()) ** 0.5 / len(distances)

    def __sklearn_tags__(self) -> Any:
        return set_metric_tags(super().__sklearn_tags__(), self.metric)
