"""The base class of the spectral estimators, and their affinity matrices."""

import warnings
from typing import Any, NamedTuple

import numpy as np

from gpuclust._arrays import Array, Cost, Csr, get_device, get_namespace, to_csr_matrix, to_host
from gpuclust._arrays.sparse import map_stored_values
from gpuclust._arrays.transfers import get_stored_values
from gpuclust._base import Estimator, check_choice, check_points, check_real, to_output_array
from gpuclust._base.memory import require_memory
from gpuclust._base.ownership import take_ownership
from gpuclust._distances.metric_resolution import resolve_metric
from gpuclust._graphs.laplacian import TOLERANCE, Laplacian
from gpuclust._graphs.symmetrize import symmetrize_graph
from gpuclust._graphs.undirected import is_symmetric
from gpuclust._search.exact.dispatch import make_dataset
from gpuclust._search.exact.precomputed import PrecomputedSearch
from gpuclust._search.knn_graph import build_graph
from gpuclust.metrics._kernels import pairwise_kernels
from gpuclust_kernels.runtime.thread_pool import get_thread_count

PRECOMPUTED_AFFINITIES = ("precomputed", "precomputed_nearest_neighbors")
_SPARSE_HINT = "Use affinity='nearest_neighbors' with n_neighbors of 10 to 50."
_BYTES_PER_NEIGHBOR = 60
# A kernel is uninformative if the number of connected components exceeds this fraction of the rows.
_MAX_COMPONENT_FRACTION, _MIN_ROWS_FOR_CHECK = 0.05, 200


class Affinity(NamedTuple):
    """A symmetric matrix, and optionally a row order in which linked rows are close."""

    matrix: Array | Csr
    order: Array | None = None


class SpectralEstimator(Estimator):
    """An estimator that takes the eigenvectors of the graph that `affinity` selects."""

    _cost = Cost.GRAPH
    affinity: Any
    eigen_solver: str | None
    eigen_tol: float | str
    target_recall: float

    def _check_solver_params(self) -> float:
        """Check the parameters of the neighbor search and the solver, and return the tolerance."""
        check_real("target_recall", self.target_recall, 0, 1, above=True)
        if self.eigen_solver is not None:
            check_choice("eigen_solver", self.eigen_solver, ("arpack", "lobpcg", "amg"))
        if isinstance(self.eigen_tol, str) and self.eigen_tol == "auto":
            return TOLERANCE
        return check_real("eigen_tol", self.eigen_tol)

    def _build_knn_affinity(self, points: Array, k: int, seed: int) -> Affinity:
        """Link each row to its `k` nearest, itself included: weight 1 if mutual, and else 1/2."""
        xp, n_rows = get_namespace(points), points.shape[0]
        if k > n_rows:
            raise ValueError(
                f"Expected n_neighbors <= n_samples, but n_neighbors = {k}, n_samples = {n_rows}"
            )
        subject = f"A graph of {k:,} neighbors for each of {n_rows:,} rows"
        require_memory(get_device(points), _BYTES_PER_NEIGHBOR * n_rows * k, subject, _SPARSE_HINT)
        metric = "precomputed" if self.affinity in PRECOMPUTED_AFFINITIES else "euclidean"
        dataset = make_dataset(points, resolve_metric(metric))
        rows = xp.arange(n_rows, dtype=np.int32)
        indices, order = rows[:, None], None
        if metric == "precomputed":
            indices = PrecomputedSearch(dataset).find_nearest(dataset, k)[1]
        elif k > 1:
            graph = build_graph(dataset, k - 1, "auto", self.target_recall, seed)
            indices, order = xp.concatenate([indices, graph.indices], axis=1), graph.order
        ones = xp.ones(indices.shape, np.float32)
        indices = xp.ascontiguousarray(indices)
        matrix = symmetrize_graph(indices, ones, rows if order is None else order, 0.5, 0)
        return Affinity(cast_matrix(matrix, points.dtype), order)

    def _store_affinity(self, matrix: Array | Csr, X: Any) -> None:
        is_input = self.affinity == "precomputed"
        matrix = take_ownership(matrix, X) if is_input else matrix
        self.affinity_matrix_ = to_output_array(matrix, X)

    def __sklearn_tags__(self) -> Any:
        tags, is_precomputed = super().__sklearn_tags__(), self.affinity in PRECOMPUTED_AFFINITIES
        tags.input_tags.sparse = True
        tags.input_tags.pairwise = tags.input_tags.positive_only = is_precomputed
        return tags


def cast_matrix(matrix: Array | Csr, dtype: Any) -> Array | Csr:
    """Return `matrix` with values of type `dtype`."""
    return map_stored_values(matrix, lambda values: values.astype(dtype, copy=False))


def require_dense_memory(points: Array | Csr) -> None:
    """Raise `MemoryError` if a dense affinity matrix and its Laplacian do not fit in memory."""
    n_rows = points.shape[0]
    description = f"The {n_rows:,} × {n_rows:,} affinity matrix, with its Laplacian,"
    require_memory(get_device(points), 16 * n_rows**2, description, _SPARSE_HINT)


def build_kernel_affinity(points: Array | Csr, kernel: Any, parameters: dict[str, Any]) -> Affinity:
    """Return the kernel matrix in float64, since small affinities would underflow in float32."""
    require_dense_memory(points)
    X = to_csr_matrix(cast_matrix(points, np.float64))
    options: dict[str, Any] = {"n_jobs": get_thread_count(), "device": get_device(points).name}
    matrix = pairwise_kernels(X, metric=kernel, filter_params=True, **options, **parameters)
    _check_signs(matrix)
    return Affinity(matrix)


def _check_signs(matrix: Array | Csr) -> None:
    values = get_stored_values(matrix)
    if values.size and not float(values.min()) >= 0:
        raise ValueError(
            "Negative values in data or NaN among the affinities, which are edge weights: "
            "choose a kernel such as 'rbf', or clip or shift them."
        )
    if values.size and float(values.max()) == np.inf:
        raise ValueError("Some affinities are infinite. Rescale the data.")


def check_affinity(matrix: Array | Csr, n_samples: int) -> Affinity:
    """Check a validated matrix. An asymmetric one is averaged with its transpose, on the host."""
    if matrix.shape != (n_samples, n_samples):
        raise ValueError(
            f"The affinity array must be 2-dimensional and square, with a row for each of the "
            f"{n_samples} samples; its shape is {tuple(matrix.shape)}."
        )
    _check_signs(matrix)
    if not isinstance(matrix, Csr):
        require_dense_memory(matrix)
    if is_symmetric(matrix):
        return Affinity(matrix)
    host = to_csr_matrix(to_host(matrix))
    mean = (host + host.T) / 2
    if abs(host - mean).max() > 1e3 * np.finfo(host.dtype).eps * mean.max():
        message = "The affinity array is not symmetric; it is averaged with its transpose."
        warnings.warn(message, UserWarning, stacklevel=4)
    return Affinity(check_points(mean, get_device(matrix), name="affinity"))


def build_laplacian(affinity: Affinity, n_vectors: int, *, allow_disconnected: bool) -> Laplacian:
    """Return the Laplacian, and warn or raise if the graph is disconnected.

    With `allow_disconnected`, a dense matrix may have one connected component per eigenvector.
    """
    n_samples, is_dense = affinity.matrix.shape[0], not isinstance(affinity.matrix, Csr)
    if n_vectors > n_samples:
        raise ValueError(
            f"n_samples = {n_samples} is too few for {n_vectors} eigenvectors; lower "
            "n_components or n_clusters."
        )
    graph = Laplacian(*affinity)
    n_components = graph.n_components + graph.isolated
    hint = "Lower gamma, or scale the data." if is_dense else "Raise n_neighbors, or add edges."
    max_parts = max(2 * n_vectors, _MAX_COMPONENT_FRACTION * n_samples)
    is_fragmented = n_samples >= _MIN_ROWS_FOR_CHECK and n_components > max_parts
    if not graph.n_components or (is_dense and is_fragmented):
        raise ValueError(
            f"The affinities are so small that the graph of {n_samples:,} samples has "
            f"{n_components:,} connected components. {hint}"
        )
    if graph.isolated or n_components > (n_vectors if allow_disconnected and is_dense else 1):
        message = (
            f"Graph is not fully connected: it has {n_components:,} components, {graph.isolated:,} "
            f"of them single rows. Distances between components are not meaningful. {hint}"
        )
        warnings.warn(message, UserWarning, stacklevel=3)
    return graph
