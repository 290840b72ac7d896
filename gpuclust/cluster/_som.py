"""The self-organizing map."""

import itertools
from typing import Any, ClassVar

import numpy as np

from gpuclust._arrays import Array, Device, map_blocks, matmul
from gpuclust._base import check_choice, check_integer, check_real, draw_seed, to_output_array
from gpuclust._base.memory import require_memory
from gpuclust._base.progress import track_progress
from gpuclust._base.sampling import check_weights
from gpuclust._base.state import ArraySpec, StateSpecs
from gpuclust._distances.core.metric_dataset import allocate_topk
from gpuclust._search.exact.sparse import densify_if_narrow
from gpuclust._solvers.kmeans.assignment import make_assignment
from gpuclust._solvers.kmeans.center_update import MeanUpdater
from gpuclust._solvers.kmeans.dataset import KMeansDataset
from gpuclust._solvers.kmeans.dense_dataset import prepare_dataset
from gpuclust._solvers.pca.approximate_pca import compute_approximate_scores
from gpuclust.cluster._kmeans.base import BaseKMeans
from gpuclust_kernels.distances.metrics import SQUARED_EUCLIDEAN
from gpuclust_kernels.neighbors.candidate_handlers import KnnState, make_knn_handler

# Adjacent units are 1 or √2 apart, and the next are at least √3 apart.
_MAX_ADJACENT_DISTANCE = 1.5
# For a wide Gaussian, a sample suffices, because each unit averages over many others.
_COARSE_FRACTION, _COARSE_ROWS, _COARSE_ROWS_PER_UNIT = 0.85, 4096, 32
_PRODUCTS_IN_BLOCK = 2**24
_TOPOLOGIES = ("rectangular", "hexagonal")


class SelfOrganizingMap(BaseKMeans):
    """Kohonen's batch self-organizing map: a grid of centers in which adjacent units are similar.

    Each epoch assigns every row to its nearest unit, and then sets each unit to the mean of all
    rows, weighted by a Gaussian of the grid distance from their units. The grid is initialized
    along the first two principal axes. Units are numbered row by row, and some may end empty.
    Parameters and attributes without a description are as in `KMeans`.

    Parameters
    ----------
    n_rows, n_columns : int, default=10
        The size of the grid.
    topology : {"rectangular", "hexagonal"}, default="rectangular"
        A unit is adjacent to eight others, or to six, with odd rows moved half a unit right.
    n_epochs : int, default=30
        Passes over the data. The first 85%, which order the map, run on a sample of 32 rows for
        each unit and at least 4,096, if there are twice as many.
    sigma : float, optional
        The Gaussian's initial standard deviation in grid units; by default, 1/4 of the longer side.
    final_sigma : float, default=0.4
        The final standard deviation, reached by geometric decay. Lower values fit the rows more
        closely, and higher values give a smoother map.
    verbose : int or bool, default=0
    random_state : int, RandomState, Generator or None, default=None
    device : {"auto", "cpu", "cuda", "cuda:N"} or None, default=None
    n_jobs : int or None, default=None

    Attributes
    ----------
    cluster_centers_ : array of shape (n_rows * n_columns, n_features_in_)
        The units' vectors.
    positions_ : array of shape (n_rows * n_columns, 2)
        The units' (x, y) on the grid, so that `positions_[labels_]` embeds the rows.
    u_matrix_ : array of shape (n_rows, n_columns)
        Each unit's mean distance to its adjacent units. High values separate clusters.
    quantization_error_ : float
        The mean distance from a row to its unit.
    topographic_error_ : float
        The fraction of rows whose two nearest units are not adjacent.
    labels_ : array of shape (n_samples,)
    inertia_ : float
    n_iter_ : int
    n_features_in_ : int
    feature_names_in_ : ndarray of str
    device_ : str

    Examples
    --------
    >>> from gpuclust.cluster import SelfOrganizingMap
    >>> SelfOrganizingMap(1, 3).fit_predict([[0], [20], [10], [1], [21], [11]]).tolist()
    [0, 2, 1, 0, 2, 1]
    """

    _state_specs: ClassVar[StateSpecs] = {
        "cluster_centers_": ArraySpec(("n_units", "n_features")),
        "positions_": ArraySpec(("n_units", None)),
    }

    def __init__(
        self,
        n_rows: int = 10,
        n_columns: int = 10,
        *,
        topology: str = "rectangular",
        n_epochs: int = 30,
        sigma: float | None = None,
        final_sigma: float = 0.4,
        verbose: int = 0,
        random_state: Any = None,
        device: str | None = None,
        n_jobs: int | None = None,
    ) -> None:
        self.n_rows = n_rows
        self.n_columns = n_columns
        self.topology = topology
        self.n_epochs = n_epochs
        self.sigma = sigma
        self.final_sigma = final_sigma
        self.verbose = verbose
        self.random_state = random_state
        self.device = device
        self.n_jobs = n_jobs

    def quantization_error(self, X: Any) -> float:
        """Return the mean distance from the rows of `X` to their nearest units."""
        return self._compute_errors(X)[0]

    def topographic_error(self, X: Any) -> float:
        """Return the fraction of the rows of `X` whose two nearest units are not adjacent."""
        return self._compute_errors(X)[1]

    def _compute_errors(self, X: Any) -> tuple[float, float]:
        with self._enter_inference() as device:
            dataset = self._prepare_dataset(X, device, reset=False)
            weights, positions = device.xp.ones(dataset.n_rows), device.put(self.positions_)
            return _evaluate_map(dataset, weights, self._get_centers(device), positions)[2:]

    def _prepare_dataset(self, X: Any, device: Device, *, reset: bool) -> KMeansDataset:
        points = densify_if_narrow(self._validate_points(X, device, reset=reset))
        return prepare_dataset(points, SQUARED_EUCLIDEAN, self.n_rows * self.n_columns)

    def _make_sigma_schedule(self) -> np.ndarray:
        last = check_real("final_sigma", self.final_sigma, above=True)
        first = max(self.n_rows / 4, self.n_columns / 4, last)
        if self.sigma is not None:
            first = check_real("sigma", self.sigma, last)
        return np.geomspace(first, last, check_integer("n_epochs", self.n_epochs, 1) + 1)

    def _fit_centers(self, X: Any, device: Device, sample_weight: Any) -> KMeansDataset:
        height = check_integer("n_rows", self.n_rows, 1)
        width = check_integer("n_columns", self.n_columns, 1)
        is_hexagonal = check_choice("topology", self.topology, _TOPOLOGIES) == "hexagonal"
        sigmas, seed = self._make_sigma_schedule(), draw_seed(self.random_state)
        dataset = self._prepare_dataset(X, device, reset=True)
        size = 80 * height * width * (dataset.n_features + 1) + 24 * (height**2 + 4 * width**2)
        require_memory(device, size, f"A map of {height:,} by {width:,}", "Use a smaller grid.")
        weights = check_weights(sample_weight, dataset.n_rows, device)
        grid = _Grid(device, height, width, is_hexagonal)
        sample, row_weights = _sample_rows(dataset, weights, height * width, seed)
        units = sample.take_dense(device.xp.zeros(height * width, np.int32))
        labels = grid.init_labels(compute_approximate_scores(sample.points, 2, seed))
        means = MeanUpdater(sample, row_weights, len(units))
        units = grid.smooth_units(means, means(labels, units), sigmas[0])
        n_coarse = 0 if sample is dataset else int(_COARSE_FRACTION * self.n_epochs)
        units = grid.train_units(sample, row_weights, units, sigmas[1 : n_coarse + 1], self.verbose)
        units = grid.train_units(dataset, weights, units, sigmas[n_coarse + 1 :], self.verbose)
        self.n_iter_ = self.n_epochs
        labels, self.inertia_, *errors = _evaluate_map(dataset, weights, units, grid.positions)
        self.quantization_error_, self.topographic_error_ = errors
        self.cluster_centers_, self.labels_ = to_output_array(units, X), to_output_array(labels, X)
        self.positions_ = to_output_array(grid.positions, X)
        self.u_matrix_ = to_output_array(grid.compute_u_matrix(units), X)
        return dataset

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = True
        return tags


class _Grid:
    """Units on a lattice. A hexagonal grid uses alternate points of a lattice twice as fine."""

    def __init__(self, device: Device, height: int, width: int, is_hexagonal: bool) -> None:
        self.xp = xp = device.xp
        self.height, self.width, subdivisions = height, width, 1 + is_hexagonal
        self.xs = xp.arange(width * subdivisions) / subdivisions
        self.ys = xp.arange(height) * (0.75**0.5 if is_hexagonal else 1.0)
        self.rows, columns = xp.arange(height * width) // width, xp.arange(height * width) % width
        self.lattice_columns = columns * subdivisions + self.rows % subdivisions
        self.positions = xp.stack([self.xs[self.lattice_columns], self.ys[self.rows]], axis=1)
        self.lattice_indices = self.rows * len(self.xs) + self.lattice_columns
        #: The distances along both axes. `x_indices` and `y_indices` index them by pair of points.
        self.axis_distances = xp.concatenate([self.xs, self.ys])
        x, y = xp.arange(len(self.xs)), xp.arange(height)
        self.x_indices = abs(x[:, None] - x)
        self.y_indices = abs(y[:, None] - y) + len(x)

    def init_labels(self, scores: Array) -> Array:
        """Distribute the rows evenly over the units, with the first score along the longer side."""
        ranks = self.xp.argsort(self.xp.argsort(scores, axis=0, kind="stable"), axis=0)
        x, y = ranks.T if self.width >= self.height else ranks.T[::-1]
        row, column = y * self.height // len(ranks), x * self.width // len(ranks)
        return (row * self.width + column).astype(np.int32)

    def train_units(
        self,
        dataset: KMeansDataset,
        weights: Array,
        units: Array,
        sigmas: np.ndarray,
        verbose: object,
    ) -> Array:
        """Run one epoch for each of `sigmas`."""
        if not len(sigmas):
            return units
        means = MeanUpdater(dataset, weights, len(units))
        assign = make_assignment(dataset, units, reused=True)
        for sigma in track_progress(sigmas, "Epochs", verbose):
            units = self.smooth_units(means, means(assign(units), units), sigma)
        return units

    def _apply_gaussian(self, values: Array, x: Array, y: Array) -> Array:
        """Apply a separable Gaussian filter to `values`, which has one row per unit."""
        xp, (height, n_points) = self.xp, (self.height, len(self.xs))
        if n_points == self.width:
            lattice = values
        else:
            lattice = xp.zeros((height * n_points, values.shape[1]))
            lattice[self.lattice_indices] = values
        lines = lattice.reshape(height, n_points, -1)
        out, size = xp.empty_like(lines), _PRODUCTS_IN_BLOCK // (n_points * lines[0].size) + 1
        map_blocks(lambda rows: xp.matmul(x, lines[rows], out=out[rows]), out, height, size)
        lattice = matmul(y, out.reshape(height, -1)).reshape(height * n_points, -1)
        return lattice if n_points == self.width else lattice[self.lattice_indices]

    def smooth_units(self, updater: MeanUpdater, means: Array, sigma: float) -> Array:
        """Return the units after one step of the batch rule, given the means of their rows."""
        xp, totals = self.xp, updater.compute_totals()[:, None]
        origin = means[totals.argmax(axis=0)].astype(np.float64)
        gaussian = xp.exp(-0.5 * xp.minimum(self.axis_distances / float(sigma), 40) ** 2)
        gaussian *= gaussian > 1e-100
        sides = gaussian[self.x_indices], gaussian[self.y_indices]
        # The last column receives the filtered weights.
        offsets = xp.empty((len(means), means.shape[1] + 1))
        xp.subtract(means, origin, out=offsets[:, :-1])
        offsets[:, -1] = 1
        offsets *= totals
        sums = self._apply_gaussian(offsets, *sides)
        is_empty = sums[:, -1:] <= 0
        smoothed = sums[:, :-1] / (sums[:, -1:] + is_empty)
        smoothed += origin
        return xp.where(is_empty, means, smoothed.astype(means.dtype, copy=False))

    def compute_u_matrix(self, units: Array) -> Array:
        """Return the U-matrix."""
        xp, indices = self.xp, self.xp.arange(len(units))
        totals, counts = xp.zeros((2, len(units)))
        for y, x in itertools.product((-1, 0, 1), repeat=2):
            row, column = self.rows + y, indices % self.width + x
            is_inside = (row >= 0) & (row < self.height) & (column >= 0) & (column < self.width)
            other = xp.where(is_inside, row * self.width + column, indices)
            is_adjacent = _are_adjacent(self.positions, indices, other) & (other != indices)
            squares = xp.square(units - units[other], dtype=np.float64).sum(axis=1)
            totals, counts = totals + xp.sqrt(squares) * is_adjacent, counts + is_adjacent
        return (totals / xp.maximum(counts, 1)).astype(units.dtype).reshape(self.height, -1)


def _sample_rows(
    dataset: KMeansDataset, weights: Array, n_units: int, seed: int
) -> tuple[KMeansDataset, Array]:
    """Return a weighted sample for the coarse epochs, or all rows if that would save little."""
    size = max(_COARSE_ROWS, _COARSE_ROWS_PER_UNIT * n_units)
    if dataset.n_rows < 2 * size:
        if weights.all():
            return dataset, weights
        # The initialization ignores weights, so rows of weight zero must be excluded.
        rows = dataset.xp.flatnonzero(weights)
        return dataset.take_subset(rows), weights[rows]
    xp, cumulative = dataset.xp, dataset.xp.cumsum(weights)
    draws = xp.asarray((np.arange(size) + np.random.default_rng(seed).random(size)) / size)
    rows = xp.searchsorted(cumulative, draws * cumulative[-1], side="right")
    return dataset.take_subset(rows.clip(0, dataset.n_rows - 1)), xp.ones(size)


def _are_adjacent(positions: Array, first: Array, second: Array) -> Array:
    return ((positions[first] - positions[second]) ** 2).sum(axis=1) < _MAX_ADJACENT_DISTANCE**2


def _evaluate_map(
    dataset: KMeansDataset, weights: Array, units: Array, positions: Array
) -> tuple[Array, float, float, float]:
    """Return the labels, the inertia, and the quantization and topographic errors."""
    xp, k = dataset.xp, min(2, len(units))
    topk = allocate_topk(weights, dataset.n_rows, k, np.float64)
    state = KnnState(dataset.make_pairs(units), topk)
    limits = xp.full(dataset.n_rows, np.inf, np.float32)
    dataset.search_centers(units, make_knn_handler(dataset.distance), state, limits)
    labels, squares = topk.indices[:, 0].copy(), topk.values[:, 0]
    is_nonadjacent = ~_are_adjacent(positions, labels, topk.indices[:, k - 1])
    inertia, total = float((squares * weights).sum()), float(weights.sum())
    quantization_error = float((xp.sqrt(squares) * weights).sum()) / total
    return labels, inertia, quantization_error, float((is_nonadjacent * weights).sum()) / total
