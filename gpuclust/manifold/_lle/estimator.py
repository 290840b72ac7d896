"""The LocallyLinearEmbedding estimator."""

import warnings
from typing import Any, Self

import numpy as np
import scipy.sparse
from scipy.sparse.csgraph import connected_components

from gpuclust._arrays import Array, Csr, Device, to_csr_matrix, to_host
from gpuclust._arrays.sparse import rows_to_csr
from gpuclust._base import check_choice, check_integer, check_real, draw_seed, to_output_array
from gpuclust._base.memory import require_memory
from gpuclust._solvers.eigen.iterative import normalize_signs
from gpuclust._solvers.eigen.shift_invert import solve_shift_invert
from gpuclust.manifold._lle import local_weights
from gpuclust.manifold._neighbors_base import NeighborsTransformer

_HINT = "Raise n_neighbors or max_iter, embed a sample, or use SpectralEmbedding."


def _build_cost_matrix(groups: np.ndarray, constraints: np.ndarray, n_rows: int) -> Any:
    """Return the sum of each constraint's outer product with itself, as a sparse matrix."""
    _, size, depth = constraints.shape
    columns = np.repeat(groups, depth, axis=0).reshape(-1)
    data, indptr = constraints.transpose(0, 2, 1).reshape(-1), np.arange(0, len(columns) + 1, size)
    stacked = scipy.sparse.csr_matrix((data, columns, indptr), shape=(len(groups) * depth, n_rows))
    return stacked.T.tocsr() @ stacked


def _count_free_groups(groups: np.ndarray, costs: Any, method: str) -> int:
    """Count the groups of rows that can move independently without changing the cost."""
    if method != "standard":
        return int(connected_components(costs, connection="strong")[0])
    # With one constraint per row, incoming edges do not constrain a group.
    links = to_csr_matrix(rows_to_csr(np.ones(groups.shape), groups, len(groups)))
    n_components, labels = connected_components(links, connection="strong")
    has_outgoing_edge = (labels[groups] != labels[:, None]).any(axis=1)
    return int(n_components - len(np.unique(labels[has_outgoing_edge])))


class LocallyLinearEmbedding(NeighborsTransformer):
    """Locally linear embedding (Roweis and Saul), which preserves each neighborhood's geometry.

    Neighbors and local weights are computed on the device. The eigenvalues are so small that the
    eigensolver needs a factorization, which runs on the host.

    Parameters
    ----------
    n_neighbors : int, default=5
        Neighbors per row, excluding the row itself.
    n_components : int, default=2
        The number of coordinates.
    reg : float, default=1e-3
        The regularization of the local weights, relative to the trace of the local Gram matrix.
    eigen_solver, neighbors_algorithm : str, default="auto"
        Accepted and ignored: the solver and the exact search are chosen from the data.
    tol : float, default=1e-6
        The maximum residual, relative to the last eigenvalue.
    max_iter : int, default=100
        The maximum number of eigensolver iterations. Exceeding it raises a `ValueError`.
    method : {"standard", "modified", "ltsa", "hessian"}, default="standard"
        One weight vector per row, several, or alignment of tangent spaces. As in scikit-learn,
        "hessian" penalizes everything that is nonlinear in a tangent space, which equals "ltsa".
    hessian_tol : float, default=1e-4
        Has no effect, as in scikit-learn: it guards a division by sums that are always zero.
    modified_tol : float, default=1e-12
        For "modified", the norm below which a Householder reflection is skipped.
    random_state : int, RandomState or Generator, optional
        Seeds the eigensolver.
    n_jobs : int, optional
        CPU threads. By default, all that the process may use. Results do not depend on it.
    device : {"auto", "cpu", "cuda", "cuda:N"}, optional
        By default, the configured device.

    Attributes
    ----------
    embedding_ : array of shape (n_samples, n_components)
        Orthonormal columns, each with a mean of zero.
    reconstruction_error_ : float
        The sum of their eigenvalues.
    nbrs_ : NearestNeighbors
    n_features_in_ : int
    feature_names_in_ : array of str
    device_ : str

    Examples
    --------
    >>> from gpuclust.manifold import LocallyLinearEmbedding
    >>> model = LocallyLinearEmbedding(n_neighbors=2, n_components=1)
    >>> model.fit_transform([[0, 0], [3, 3], [1, 1], [7, 7]]).ravel().argsort().tolist()
    [0, 2, 1, 3]
    """

    def __init__(
        self,
        *,
        n_neighbors: int = 5,
        n_components: int = 2,
        reg: float = 1e-3,
        eigen_solver: str = "auto",
        tol: float = 1e-6,
        max_iter: int = 100,
        method: str = "standard",
        hessian_tol: float = 1e-4,
        modified_tol: float = 1e-12,
        neighbors_algorithm: str = "auto",
        random_state: Any = None,
        n_jobs: int | None = None,
        device: str | None = None,
    ) -> None:
        self.n_neighbors = n_neighbors
        self.n_components = n_components
        self.reg = reg
        self.eigen_solver = eigen_solver
        self.tol = tol
        self.max_iter = max_iter
        self.method = method
        self.hessian_tol = hessian_tol
        self.modified_tol = modified_tol
        self.neighbors_algorithm = neighbors_algorithm
        self.random_state = random_state
        self.n_jobs = n_jobs
        self.device = device

    def _get_search_params(self) -> dict[str, Any]:
        return {"n_neighbors": self.n_neighbors}

    def _check_parameters(self) -> tuple[int, int]:
        for name in ("n_neighbors", "n_components", "max_iter"):
            check_integer(name, getattr(self, name), 1)
        k, n_dims = int(self.n_neighbors), int(self.n_components)
        for name in ("reg", "tol", "hessian_tol", "modified_tol"):
            check_real(name, getattr(self, name))
        check_choice("eigen_solver", self.eigen_solver, ("auto", "arpack", "dense"))
        quadratic = n_dims * (n_dims + 3) // 2
        minimum = {"standard": 1, "modified": n_dims, "ltsa": n_dims + 2, "hessian": quadratic + 1}
        if k < minimum[check_choice("method", self.method, minimum)]:
            raise ValueError(
                f"For method={self.method!r}, n_neighbors must be at least {minimum[self.method]} "
                f"with n_components={n_dims}."
            )
        return k, n_dims

    def _build_constraints(self, points: Array | Csr, device: Device) -> tuple[Array, Array]:
        """Return the rows of each neighborhood, and the constraints on them."""
        xp, n_dims = device.xp, self.n_components
        indices = self.nbrs_._find_nearest(None, None, device)[1]
        rows = xp.arange(len(indices), dtype=np.int32)
        groups = xp.concatenate([rows[:, None], indices], axis=1)
        if self.method == "standard":
            return groups, local_weights.build_standard(points, indices, self.reg)
        if self.method == "modified":
            args = n_dims, self.reg, self.modified_tol
            return groups, local_weights.build_modified(points, indices, *args)
        # A row in no neighborhood would be unconstrained, so it gets one that includes it.
        uncovered = xp.ones(len(indices), bool)
        uncovered[indices.reshape(-1)] = False
        groups = xp.concatenate([indices, groups[uncovered][:, :-1]])
        return groups, local_weights.build_tangent(points, groups, n_dims)

    def fit(self, X: Any, y: Any = None) -> Self:
        """Embed the rows of `X`. `y` is ignored."""
        (k, n_dims), seed = self._check_parameters(), draw_seed(self.random_state)
        with self._enter_fit(X) as device:
            dataset = self._store_rows(X, device)
            if n_dims > min(dataset.n_features, dataset.n_rows - 1):
                raise ValueError(
                    "The output dimension must be less than or equal to input dimension, and below "
                    f"the number of rows: n_components = {n_dims}, "
                    f"n_features = {dataset.n_features}, "
                    f"n_samples = {dataset.n_rows}."
                )
            subject = f"The cost matrix of {dataset.n_rows:,} rows with {k:,} neighbors"
            row_entries = min(k * k, 2 * dataset.n_rows) if self.method == "standard" else 4 * k * k
            size = 12 * dataset.n_rows * row_entries
            require_memory(Device(), size, subject, "Lower n_neighbors.")
            groups, constraints = map(to_host, self._build_constraints(dataset.points, device))
            costs = _build_cost_matrix(groups, constraints, dataset.n_rows)
            if (n_groups := _count_free_groups(groups, costs, self.method)) > 1:
                message = (
                    f"The neighbors graph has {n_groups:,} connected components, or closed groups "
                    "without outside neighbors. The first coordinates only separate them."
                )
                warnings.warn(f"{message} Raise n_neighbors.", UserWarning, stacklevel=2)
            constant = np.full((dataset.n_rows, 1), dataset.n_rows**-0.5)
            args = self.tol, int(self.max_iter), seed, _HINT
            values, vectors = solve_shift_invert(costs, constant, n_dims, *args)
            self.reconstruction_error_ = float(np.maximum(values, 0).sum())
            embedding = normalize_signs(vectors).astype(dataset.dtype, order="C")
            self.embedding_ = to_output_array(embedding, X)
        return self

    def transform(self, X: Any) -> Array:
        """Embed each new row with the weights that best reconstruct it from its neighbors."""
        with self._enter_inference() as device:
            xp, (search, queries) = device.xp, self.nbrs_._prepare_search(X, device)
            distances, indices = search.find_nearest(queries, self.nbrs_.n_neighbors)
            points, reg = search.dataset.points, self.reg
            weights = local_weights.compute_weights(queries.points, points, indices, reg)
            weights = xp.where(distances[:, :1] == 0, xp.eye(1, indices.shape[1]), weights)
            embedding = (device.put(self.embedding_)[indices] * weights[:, :, None]).sum(axis=1)
            return to_output_array(embedding.astype(distances.dtype), X)
